import json
import pickle
from datetime import timedelta

import pytest
import yaml

from sensorleak_dagster import LeakageInputError, Policy

FULL = Policy(
    time="t",
    gap="90min",
    horizon=timedelta(days=2, microseconds=5),
    entity=["subject", ["site", "unit"]],
    order=[0, 1],
    generalize_to="future",
    known_at={"badge": "granted"},
    severities={"entity_overlap": "error"},
    tolerances={"duplicate_rows": 0.01},
)


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_a_policy_is_the_same_in_a_file(tmp_path, dump):
    (tmp_path / "policy").write_text(dump(FULL.to_dict()))
    assert Policy.from_file(tmp_path / "policy") == FULL


def test_a_policy_is_a_frozen_value():
    assert {pickle.loads(pickle.dumps(FULL)), FULL.replace(gap=timedelta(hours=1.5))} == {FULL}
    assert FULL.replace(gap="2 weeks").gap == timedelta(days=14)
    with pytest.raises(AttributeError):
        FULL.time = "other"
    with pytest.raises(TypeError, match="frozen"):
        FULL.tolerances["duplicate_rows"] = 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"entitiy": "id"}, "Did you mean `entity`"),
        ({"entity": "id", "generalize_to": "new_entity"}, "Did you mean `new_entities`"),
        ({"severities": {"entity_overlaps": "warn"}}, "Did you mean `entity_overlap`"),
        ({"severities": {"entity_overlap": "fatal"}}, "`warn` and `error`"),
        ({"tolerances": {"duplicate_rows": 5}}, "share from 0 to 1"),
        ({"generalize_to": "future"}, "needs `time`"),
        ({"lat": "y"}, "needs `lon`"),
        ({"lat": "y", "lon": "y"}, "same column"),
        ({"window_end": "e"}, "needs `window_start`"),
        ({"gap": "1h"}, "needs `time`"),
        ({"time": "t", "time_scope": "per_entity"}, "needs `entity`"),
        ({"time": "t", "gap": "a while"}, "length of time"),
        ({"time": "t", "gap": "-1h"}, "length of time"),
        ({"time": "t", "gap": -1}, "from 0 up"),
        ({"time": ["a", "b"]}, "one piece of text"),
        ({"entity": 3}, "names as text"),
        ({"radius_km": float("nan")}, "from 0 up"),
        ({"order": "train"}, "two or more"),
        ({"features": []}, "empty"),
    ],
)
def test_a_wrong_policy_is_refused_when_built(fields, message):
    with pytest.raises(LeakageInputError, match=message):
        Policy(**fields)

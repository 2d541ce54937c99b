import pandas as pd
import pytest

from tests.support import finding

SHARED = pd.DataFrame({"id": list("abac"), "t": range(4), "split": ["train", "train", "test", "test"]})
WITH_NULL = SHARED.assign(id=["a", "b", None, "c"])
ONLY_MIDDLE = SHARED.assign(split=["train", "train", "val", "test"])
NEW = {"generalize_to": "new_entities"}
FUTURE = {"generalize_to": "future"}


@pytest.mark.parametrize(
    ("frame", "policy", "status", "severity"),
    [
        (SHARED, {}, "leak", "warn"),
        (SHARED, NEW, "leak", "error"),
        (SHARED, FUTURE, "allowed", "warn"),
        (SHARED, {"severities": {"entity_overlap": "error"}}, "leak", "error"),
        (SHARED, {**NEW, "severities": {"entity_overlap": "warn"}}, "leak", "warn"),
        (SHARED, {**NEW, "tolerances": {"entity_overlap": 0.5}}, "allowed", "error"),
        (SHARED, {**NEW, "tolerances": {"entity_overlap": 0.49}}, "leak", "error"),
        (SHARED.assign(id=list("abcd")), NEW, "clean", "error"),
        (ONLY_MIDDLE, NEW, "leak", "warn"),
        (ONLY_MIDDLE.assign(id=list("abcc")), NEW, "leak", "error"),
        (ONLY_MIDDLE.assign(id=["a", None, "a", "c"]), NEW, "leak", "error"),
        (WITH_NULL, NEW, "unchecked", "error"),
        (WITH_NULL.fillna(""), NEW, "unchecked", "error"),
        (WITH_NULL, FUTURE, "allowed", "warn"),
        (WITH_NULL, {**NEW, "on_missing": "skip"}, "clean", "error"),
        (SHARED.assign(id=["a", None, "a", "c"]), NEW, "leak", "error"),
        (SHARED.assign(id=["a", None, "a", "c"]), {**NEW, "tolerances": {"entity_overlap": 1}}, "unchecked", "error"),
        (SHARED.assign(id=["a", "b", None, None]), {**NEW, "on_missing": "skip"}, "unchecked", "error"),
    ],
)
def test_status_and_severity_follow_the_policy(frame, policy, status, severity):
    found = finding("entity_overlap", frame, entity="id", time="t", **policy)
    assert (found.status, found.severity) == (status, severity)
    assert found.metrics.get("missing_rows", 0) == (frame["id"].fillna("") == "").sum()


@pytest.mark.parametrize(
    ("test_time", "policy", "status", "severity"),
    [
        (15, {}, "leak", "error"),
        (15, FUTURE, "leak", "warn"),
        (15, {**FUTURE, "horizon": 2}, "allowed", "error"),
        (11, {**FUTURE, "horizon": 2}, "leak", "error"),
    ],
)
def test_a_forecast_may_look_back_into_train(test_time, policy, status, severity):
    frame = pd.DataFrame({"t": [10, test_time], "start": [0, test_time - 10], "split": ["train", "test"]})
    found = finding("window_overlap", frame, time="t", window_start="start", window_end="t", **policy)
    assert (found.status, found.severity) == (status, severity)


@pytest.mark.parametrize("check", ["temporal_order", "entity_overlap", "spatial_proximity", "window_overlap"])
@pytest.mark.parametrize("empty", [["train"], ["test"], ["train", "test"]])
def test_a_side_of_nulls_is_never_green(check, empty):
    row = {"t": [1], "id": ["a"], "lat": [1.0], "lon": [1.0], "end": [2]}
    data = {
        side: pd.DataFrame({name: [None] if side in empty else row[name] for name in row}) for side in ("train", "test")
    }
    roles = {"time": "t", "entity": "id", "lat": "lat", "lon": "lon", "window_start": "t", "window_end": "end"}
    found = finding(check, data, on_missing="skip", **roles)
    assert found.status == "unchecked"
    assert "nothing to examine" in found.summary

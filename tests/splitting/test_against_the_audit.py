"""For any table and policy, a split passes the exact checks or is refused in plain words."""

import numpy as np
import pytest

from sensorleak_dagster import LeakageInputError, Policy, PolicyCV, audit, make_split
from tests.checks.roles.oracles import random_table

EXACT = {
    "temporal_order": "time",
    "entity_overlap": "entity",
    "spatial_proximity": "lat",
    "window_overlap": "window_start",
    "duplicate_rows": "features",
}


def random_case(seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.integers(5, 300))
    table = random_table(rng, rows).assign(
        device=rng.integers(0, rng.choice([4, 2000]), rows),
        plate=rng.integers(0, 9, rows),
        label=rng.integers(0, 3, rows),
    )
    roles = {
        "future": {"time": "t", "gap": int(rng.integers(0, 3))},
        "new_entities": {"entity": ["id", ["id", "device"], [["id", "device"]]][rng.integers(3)]},
        "new_locations": {"lat": "lat", "lon": "lon", "radius_km": float(rng.choice([0.1, 0.6]))},
        "new_batches": {"batch": "plate"},
        "windows": {"window_start": "start", "window_end": "end"},
        "classes": {"target": "label"},
    }
    given = [name for name in roles if rng.random() < 0.45]
    fields = {field: value for name in given for field, value in roles[name].items()}
    if "time" in fields and "entity" in fields and rng.random() < 0.4:
        fields["time_scope"] = "per_entity"
    goals = [name for name in given if name not in ("windows", "classes") and rng.random() < 0.6]
    return table, Policy(**fields, features=["x", "y", "z"], generalize_to=goals, row_id="device"), rng


def assert_obeys(policy, table, cv=None):
    report = audit(table, policy, checks=[check for check, role in EXACT.items() if getattr(policy, role)], cv=cv)
    assert report.passed, report
    if policy.window_start:
        assert report["window_overlap"].status == "clean"


def refusals(cases, attempt):
    refused = 0
    for seed in cases:
        try:
            table, policy, cv = attempt(*random_case(seed))
        except LeakageInputError:
            refused += 1
            continue
        assert_obeys(policy, table, cv)
    return refused


@pytest.mark.parametrize("first", range(0, 120, 40))
def test_splits_pass(first):
    def split(table, policy, rng):
        made = make_split(table, policy, val_size=rng.choice([0, 0.2]), stable=rng.random() < 0.25)
        if policy.batch and (not policy.goals or "new_batches" in policy.goals):
            assert made.groupby("plate")["split"].nunique().max() == 1
        return made, policy, None

    assert refusals(range(first, first + 40), split) <= 16


@pytest.mark.parametrize("first", range(200, 260, 30))
def test_folds_pass(first):
    def fold(table, policy, _):
        return table, policy, list(PolicyCV(policy, 3).split(table))

    assert refusals(range(first, first + 30), fold) <= 12

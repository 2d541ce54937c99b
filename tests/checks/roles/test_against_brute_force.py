import math
from itertools import product

import pytest

from sensorleak_dagster import Policy, audit
from tests.checks.roles.oracles import haversine_km, heldout_keys, known, leaking_pairs, random_case, rows_missing

pytestmark = pytest.mark.parametrize("seed", range(48))


def run(case, check):
    return audit(case.data, Policy(**case.policy), checks=[check], cv=case.cv)[check]


def assert_agrees(found, case, pairs, columns):
    assert found.affected_rows == len(heldout_keys(pairs))
    assert found.heldout_rows == len({row["key"] for _, heldout in case.pairs for row in heldout})
    assert found.metrics.get("missing_rows", 0) == rows_missing(case, columns)
    assert (found.status == "clean") == (not pairs and not rows_missing(case, columns))
    assert len(found.evidence) == len(found.details(limit=20)) == min(20, len(found.details()))


def assert_lists_pairs(found, pairs):
    listed = found.details()[["train_row", "test_row"]].itertuples(index=False, name=None)
    expected = sorted((one["row"], other["row"]) for one, other in pairs)
    assert sorted(listed) == expected
    assert {(row["train_row"], row["test_row"]) for row in found.evidence} <= set(expected)
    assert found.metrics["pairs"] == len(pairs)


def test_temporal_order(seed):
    case = random_case(seed)
    gap, scoped = case.policy["gap"], case.policy["time_scope"] == "per_entity"
    columns = ["t", "id"] if scoped else ["t"]

    def comparable(one, other):
        return known(one, *columns) and known(other, *columns) and (not scoped or one["id"] == other["id"])

    pairs = leaking_pairs(case, columns, lambda one, other: comparable(one, other) and other["t"] <= one["t"] + gap)
    tied = {
        row["key"]
        for train, heldout in case.pairs
        for row in heldout
        if max((one["t"] for one in train if comparable(one, row)), default=math.nan) + gap == row["t"]
    }
    found = run(case, "temporal_order")
    assert_agrees(found, case, pairs, columns)
    assert found.metrics["tied_rows"] == len(tied)
    assert set(found.details()["test_row"]) == {other["row"] for _, other in pairs}


def test_entity_overlap(seed):
    case = random_case(seed)
    pairs = leaking_pairs(case, ["id"], lambda one, other: one["id"] == other["id"])
    found = run(case, "entity_overlap")
    assert_agrees(found, case, pairs, ["id"])
    assert found.metrics["shared_entities"] == len({other["id"] for _, other in pairs})
    details = found.details()
    assert (details["train_rows"] * details["test_rows"]).sum() == len(pairs)


def test_spatial_proximity(seed):
    case = random_case(seed)
    case.policy["radius_km"] = radius = [0, 0.3, 1][seed // 6 % 3]
    columns = ["lat", "lon"]
    # At the pole, one place has many longitudes.
    pairs = leaking_pairs(case, columns, lambda one, other: haversine_km(one, other) <= radius + 1e-9)
    found = run(case, "spatial_proximity")
    assert_agrees(found, case, pairs, columns)
    assert_lists_pairs(found, pairs)
    least = min(haversine_km(*pair) for pair in leaking_pairs(case, columns, lambda *_: True))
    assert found.metrics["min_distance_km"] == pytest.approx(least, abs=1e-8)


def test_window_overlap(seed):
    case = random_case(seed)
    columns = ["id", "start", "end"]

    def shared_time(one, other):
        return min(one["end"], other["end"]) - max(one["start"], other["start"])

    pairs = leaking_pairs(case, columns, lambda one, other: one["id"] == other["id"] and shared_time(one, other) > 0)
    found = run(case, "window_overlap")
    assert_agrees(found, case, pairs, columns)
    assert_lists_pairs(found, pairs)
    assert sorted(found.details()["overlap_duration"]) == sorted(shared_time(*pair) for pair in pairs)


def is_held_across_the_cut(case, one, other):
    """Whether two rows are their entity's last in train and its first after that."""

    def times(rows):
        return [row["t"] for row in rows if row["id"] == one["id"] and row["t"] is not None]

    return one["id"] == other["id"] is not None and any(
        one["t"] == max(times(train), default=math.inf) < min(times(heldout), default=-math.inf) == other["t"]
        for train, heldout in case.pairs
    )


def test_duplicate_rows(seed):
    case = random_case(seed)
    pairs = [
        (one, other)
        for train, heldout in case.pairs
        for one, other in product(train, heldout)
        if all(repr(one[column]) == repr(other[column]) for column in "xyz")
    ]
    found = run(case, "duplicate_rows")
    held = {other["key"] for one, other in pairs if is_held_across_the_cut(case, one, other)}
    assert_agrees(found, case, [(one, other) for one, other in pairs if other["key"] not in held], [])
    assert found.metrics["matching_rows"] == len(heldout_keys(pairs))
    listed = set(found.details()[["train_row", "test_row"]].itertuples(index=False, name=None))
    assert listed <= {(one["row"], other["row"]) for one, other in pairs}

import numpy as np
import pandas as pd
import pytest

from sensorleak_dagster import Policy, make_split
from sensorleak_dagster.render.picture import picture_uri
from tests.history.tables import POLICY, holding_out, readings

CHECK = "split_churn"


def shuffled(table, seed):
    return table.assign(split=np.random.default_rng(seed).permutation(table["split"]))


@pytest.mark.parametrize("policy", [POLICY, Policy(entity="sensor")], ids=["unique ids", "shared ids"])
def test_a_split_drawn_anew_is_counted_against_every_earlier_one(audit, policy):
    tables = [shuffled(readings(), seed) for seed in range(3)]
    first, second, third = (table["split"] == "train" for table in tables)
    found = audit(*tables, policy=policy)[CHECK]
    assert (found.status, found.severity, found.heldout_rows) == ("leak", "warn", 10)
    assert found.details()["row"].tolist() == np.flatnonzero((first | second) & ~third).tolist()
    assert picture_uri(found)


def test_new_rows_of_an_entity_that_was_trained_on_count(audit):
    tables = holding_out(readings(), "s0"), holding_out(readings(20, start=10), "s0", "s1")
    found = audit(*tables)[CHECK]
    assert found.summary == "An earlier audit trained on 1 test id in `sensor` (10 of 20 test rows)."
    assert (found.columns, found.metrics) == (["sensor"], {"moved_rows": 0, "moved_entities": 1})
    assert audit(tables[1], policy=POLICY.replace(generalize_to="future")).passed


def test_a_rolling_origin_is_clean(audit):
    assert all(audit(readings(days, start=days - 8)).passed for days in range(10, 15))


def test_a_stable_split_that_grows_is_clean(audit):
    policy = POLICY.replace(generalize_to="new_entities")
    table = pd.concat([readings().assign(sensor=lambda rows, n=n: rows["sensor"] + str(n)) for n in range(12)])
    assert audit(*(make_split(table[:rows], policy, stable=True) for rows in (300, 450, 600)), policy=policy).passed


def test_equal_rows_that_stay_on_both_sides_have_not_moved(audit):
    table = pd.concat([readings(), readings().assign(split="test")])
    assert audit(table, table[::-1]).passed


def test_a_finding_stays_until_it_is_accepted(audit, history):
    found = audit(holding_out(readings(), "s0"), *(holding_out(readings(days), "s1") for days in (11, 12)))[CHECK]
    assert (found.affected_rows, found.metrics["moved_rows"]) == (12, 10)
    history.accept("readings")
    assert audit(holding_out(readings(13), "s1")).passed
    assert not audit(holding_out(readings(13), "s0")).passed


def test_a_validation_split_is_held_out_too(audit):
    table = readings()
    table.loc[:4, "split"] = "validation"
    assert [row["split"] for row in audit(readings(), table)[CHECK].evidence] == ["validation"] * 5


def test_folds_train_on_every_row_by_design(audit):
    report = audit(readings(), policy=POLICY.replace(fold="split"))
    assert report.not_run == {CHECK: "split"}
    assert report.passed

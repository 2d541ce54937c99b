import numpy as np
import polars as pl
import pytest

from sensorleak_dagster import History, LeakageInputError, Policy
from sensorleak_dagster.render.picture import picture_uri
from tests.history.tables import POLICY, readings

CHECK = "holdout_reuse"


def score(history, times):
    for _ in range(times):
        history.record_scoring("readings")


def test_one_scoring_too_many_is_a_leak(audit, history):
    audit(readings())
    score(history, 3)
    assert audit(readings())[CHECK].status == "clean"
    score(history, 1)
    found = audit(readings())[CHECK]
    assert (found.status, found.severity, found.metrics, found.affected_rows) == ("leak", "warn", {"scorings": 4}, 10)
    assert len(found.evidence) == 4
    assert picture_uri(found)
    assert audit(readings(), policy=POLICY.replace(max_scorings=4)).passed


def test_audits_score_nothing(audit):
    assert audit(*(readings().assign(extra=1).iloc[start:] for start in range(6)))[CHECK].metrics == {"scorings": 0}


def test_only_fresh_rows_start_a_new_count(audit, history):
    audit(readings())
    score(history, 4)
    history.accept("readings")
    assert audit(readings(11, test_days=3).assign(extra=1))[CHECK].status == "leak"
    assert audit(readings(12))[CHECK].metrics == {"scorings": 0}
    assert audit(readings())[CHECK].status == "leak"


def test_a_validation_split_is_there_to_be_reused(audit, history):
    for days in range(10, 15):
        table = readings(days, test_days=1)
        table.loc[:29, "split"] = "validation"
        assert audit(table)[CHECK].metrics == {"scorings": 0}
        score(history, 1)


@pytest.mark.parametrize(("shift", "scorings", "exact"), [(0, 1, True), (13_000, 1, False), (17_000, 0, False)])
def test_large_sets_are_compared_by_a_sample(audit, history, shift, scorings, exact):
    def table(start):
        return pl.DataFrame({"id": np.arange(30_001) + start, "split": ["train", *["test"] * 30_000]})

    audit(table(0), policy=Policy(row_id="id"))
    score(history, 1)
    found = audit(table(shift), policy=Policy(row_id="id"))[CHECK]
    assert (found.metrics["scorings"], found.exact) == (scorings, exact)


def test_a_limit_that_the_store_could_never_reach_is_refused(tmp_path):
    with pytest.raises(LeakageInputError, match="keep_scorings"):
        History(tmp_path).audit(readings(), POLICY.replace(max_scorings=100), key="readings")

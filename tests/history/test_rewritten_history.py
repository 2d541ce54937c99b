from collections import Counter

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

from sensorleak_dagster import History, LeakageInputError, Policy
from sensorleak_dagster.render.picture import picture_uri
from tests.history.tables import POLICY, moved, readings

CHECK = "rewritten_history"
BY_SENSOR = Policy(entity="sensor", ignore="day")


def test_the_first_audit_says_that_it_is_the_baseline(audit):
    report = audit(readings())
    assert report.passed
    assert "baseline" in report[CHECK].summary
    assert "baseline" in report["split_churn"].summary


def test_dates_that_stop_being_ambiguous_are_not_rewritten(audit):
    later = readings(12)
    later["serviced"] = ["03/02/2026"] * len(readings()) + ["13/02/2026"] * (len(later) - len(readings()))
    assert audit(readings().assign(serviced="03/02/2026"), later)[CHECK].status == "clean"


def test_an_overwritten_address_is_named(audit):
    found = audit(readings(), moved(readings(12)))[CHECK]
    assert (found.status, found.severity, found.columns) == ("leak", "warn", ["address"])
    assert found.summary == "10 of 50 rows seen before now have other values in `address`."
    assert found.details()["row"].tolist() == list(range(1, 50, 5))
    assert found.evidence[0].items() >= {"split": "train", "row": 1, "changed": "address"}.items()
    assert found.evidence[0]["row_id"].endswith("/ s1")
    assert picture_uri(found)


def test_a_badge_granted_later_counts(audit):
    before = readings().assign(badge=None)
    after = before.assign(badge=["gold", *[None] * 49])
    found = audit(before, after)[CHECK]
    assert (found.affected_rows, found.columns) == (1, ["badge"])


HARMLESS = {
    "appended": lambda table: readings(14),
    "reordered": lambda table: table.sample(frac=1, random_state=0).iloc[:, ::-1],
    "oldest dropped": lambda table: table.iloc[10:45],
    "column added": lambda table: table.assign(extra=1),
    "column dropped": lambda table: table.drop(columns="level"),
    "narrower types": lambda table: table.astype({"level": "float32", "visits": "int8", "address": "category"}),
    "other types": lambda table: table.astype({"visits": float, "sensor": "category", "day": "datetime64[s]"}),
    "rounding noise": lambda table: table.assign(level=table["level"] * (1 + 2e-16) / 3 * 3),
    "dates as text": lambda table: table.astype({"day": str}),
    "polars": pl.DataFrame,
    "duckdb": duckdb.from_df,
    "mapping": lambda table: dict(list(table.groupby("split"))),
}


@pytest.mark.parametrize("policy", [POLICY, BY_SENSOR], ids=["unique ids", "shared ids"])
@pytest.mark.parametrize("change", HARMLESS)
def test_clean_twins(audit, change, policy):
    table = HARMLESS[change](readings())
    report = audit(readings(9, 1), table, policy=policy)
    assert report.passed
    assert report[CHECK].metrics["compared_rows"] >= 35


def test_spark_sees_what_pandas_saw(audit, spark, tmp_path):
    table = readings().astype({"day": str})
    moved(table).to_parquet(tmp_path / "table.parquet")
    found = audit(table, spark.read.parquet(str(tmp_path / "table.parquet")))[CHECK]
    assert (found.columns, found.details()["row"].tolist()) == (["address"], list(range(1, 50, 5)))


def test_a_remote_table_past_the_limit_is_refused_before_it_is_fetched(audit):
    huge = duckdb.sql("SELECT range AS day, 1 AS sensor, if(range < 9, 'train', 'test') AS split FROM range(1000000)")
    with pytest.raises(LeakageInputError, match="at most 100,000,000 from DuckDB"):
        audit(huge.project("*, " + ", ".join(f"0 AS x{number}" for number in range(99))))


@pytest.mark.parametrize("policy", [POLICY, BY_SENSOR], ids=["unique ids", "shared ids"])
def test_auditing_again_gives_the_same_answer(audit, policy):
    for table in (readings(), readings(12).assign(extra=1), moved(readings(14, 8))):
        assert audit(table, policy=policy).to_dict() == audit(table, policy=policy).to_dict()


def test_a_finding_stays_until_it_is_accepted(audit, history):
    assert audit(readings(), moved(readings(11)), moved(readings(12)), moved(readings(13)))[CHECK].affected_rows == 10
    history.accept("readings")
    assert "baseline" in audit(moved(readings(13)))[CHECK].summary
    assert audit(moved(readings(14))).passed


def test_a_change_just_after_accepting_is_found(audit, history):
    audit(readings(), moved(readings()))
    history.accept("readings")
    assert audit(moved(moved(readings()), "s2"))[CHECK].details()["row"].tolist() == list(range(2, 50, 5))


def test_restoring_the_values_clears_the_finding(audit):
    assert audit(readings(), moved(readings()), readings(11)).passed


def test_rows_and_columns_that_came_later_are_watched_too(audit):
    grown = readings(12).assign(extra=1)
    found = audit(readings(), grown, grown.assign(extra=[1] * 59 + [2]))[CHECK]
    assert (found.affected_rows, found.columns) == (1, ["extra"])


def test_rows_and_columns_that_were_away_are_remembered(audit):
    found = audit(readings(), readings(start=5).drop(columns="address"), moved(readings()))[CHECK]
    assert found.affected_rows == 10


def test_a_tolerance_is_a_share_of_all_rows(audit):
    assert audit(readings(), moved(readings()), policy=POLICY.replace(tolerances={CHECK: 0.19}))[CHECK].status == "leak"
    assert audit(moved(readings()), policy=POLICY.replace(tolerances={CHECK: 0.2}))[CHECK].status == "allowed"


def test_rows_without_an_id_cannot_be_cleared(audit):
    table = readings()
    table.loc[3, "sensor"] = None
    assert {found.status for found in audit(table).findings} == {"unchecked"}
    assert audit(table, policy=POLICY.replace(on_missing="skip")).passed


def test_other_id_columns_are_no_silent_baseline(audit, history):
    audit(readings())
    assert audit(readings(11), readings(12), policy=BY_SENSOR)[CHECK].status == "unchecked"
    history.accept("readings")
    assert audit(readings(13), policy=BY_SENSOR).passed


def test_a_policy_must_identify_rows(audit):
    with pytest.raises(LeakageInputError, match="row_id"):
        audit(readings(), policy=Policy())


def test_shared_ids_blame_only_the_column_that_changed(audit):
    found = audit(readings(), moved(readings(12)).sample(frac=1, random_state=0), policy=BY_SENSOR)[CHECK]
    assert (found.affected_rows, found.columns) == (10, ["address"])


def test_a_sliding_window_without_a_time_is_not_called_rewritten(audit):
    found = audit(readings(), readings(11, start=1), policy=BY_SENSOR)[CHECK]
    assert (found.status, found.affected_rows) == ("unchecked", 0)
    assert "Name `time` or `row_id`" in found.summary
    found = audit(moved(readings(12, start=2)), policy=BY_SENSOR)[CHECK]
    assert (found.status, found.columns) == ("leak", ["address"])


def test_old_rows_under_new_ids_are_not_cleared(audit):
    found = audit(readings(), readings().assign(sensor=lambda table: table["sensor"].str.upper()))[CHECK]
    assert found.status == "unchecked"
    assert "under other ids" in found.summary


def test_a_table_of_wholly_new_rows_is_clean(audit):
    assert audit(readings(), readings(20, start=10)).passed


LOAD_TIMES = {
    "timestamp": lambda now: now,
    "text": str,
    "epoch": pd.Timestamp.timestamp,
    "one for each split": lambda now: [now] * 40 + [now + pd.Timedelta("1s")] * 10,
}


@pytest.mark.parametrize("kind", LOAD_TIMES)
def test_a_load_time_is_no_rewriting_unless_it_is_a_named_feature(audit, kind):
    tables = [readings().assign(loaded=LOAD_TIMES[kind](now)) for now in pd.date_range("2025-01-01", periods=2)]
    found = audit(*tables)[CHECK]
    assert found.status == "clean"
    assert found.summary.endswith("Left out as the time of loading: `loaded`.")
    assert audit(tables[1], policy=POLICY.replace(features=["level", "loaded"]))[CHECK].columns == ["loaded"]


def test_a_time_that_varies_is_a_feature(audit):
    before = readings().assign(serviced=pd.Timestamp("2023-01-01"))
    after = before.assign(serviced=before["serviced"].mask(before["sensor"] == "s1", pd.Timestamp("2025-01-01")))
    found = audit(before, after)[CHECK]
    assert (found.affected_rows, found.columns) == (10, ["serviced"])


@pytest.mark.parametrize("seed", range(25))
def test_shared_ids_compare_as_multisets(tmp_path, seed):
    random = np.random.default_rng(seed)
    old, new = (
        pd.DataFrame(random.integers(0, 3, (rows, 3)), columns=["id", "a", "b"]) for rows in (14, 12 + seed % 5)
    )
    expected = 0
    for number in range(3):
        before, after = (Counter(map(tuple, table[table["id"] == number].to_numpy())) for table in (old, new))
        expected += min((before - after).total(), (after - before).total())
    reports = [
        History(tmp_path).audit({"train": table[:9], "test": table[9:]}, Policy(row_id="id"), key="table")
        for table in (old, new, new)
    ]
    assert [report[CHECK].affected_rows for report in reports] == [0, expected, expected]


def test_coverage_says_what_could_be_compared(audit):
    first = audit(readings())
    assert [finding.coverage.applies for finding in first.findings] == [False, False, True]
    assert "1 clean, 2 not applicable" in str(first)
    later = audit(readings(12).assign(added=range(60), loaded=pd.Timestamp("2026-05-01")))
    rewritten, churn = (later[check].coverage for check in (CHECK, "split_churn"))
    assert (rewritten.applies, rewritten.rows, churn.applies) == (True, 60, True)
    assert rewritten.skipped == {"added": "was in no earlier audit", "loaded": "is the time of loading"}
    assert {"level", "address"} <= set(rewritten.columns) & set(churn.skipped)
    assert set(churn.columns) == {POLICY.time, *POLICY.entity_columns}
    assert not audit(readings(30, start=20))[CHECK].coverage.applies

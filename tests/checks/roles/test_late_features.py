import numpy as np
import pandas as pd
import pytest

from sensorleak_dagster import LeakageInputError, Policy, audit
from tests.checks.columns.support import assert_same_on_duckdb, mechanisms
from tests.support import fifth, finding

POLICY = {"time": "time", "known_at": {"badge": "granted"}}


def table(delays, badge=1.0):
    time = pd.date_range("2024-01-01", periods=len(delays), freq="D")
    return fifth(pd.DataFrame({"time": time, "badge": badge, "granted": time + pd.to_timedelta(delays, unit="s")}))


def check(data, **policy):
    return finding("late_features", data, **(POLICY | policy))


def test_known_at_or_before_the_row_is_clean():
    assert check(table([0, -1, -86_400, 0, 0])).status == "clean"


@pytest.mark.parametrize("seed", range(5))
def test_late_rows_against_brute_force(seed):
    rng = np.random.default_rng(seed)
    data = table(rng.integers(-3, 3, 200), rng.choice([0, 1, np.nan], 200))
    late = (data.granted > data.time) & data.badge.notna()
    found = check(data)
    assert (mechanisms(found), found.severity) == ({"badge": "known_late"}, "error")
    assert f"has {late.sum()} values" in found.summary
    assert list(found.details().test_row) == list(data.index[late & (data.split == "test")])
    assert found.affected_rows == len(found.details())
    assert check(data.assign(fold=data.index % 3), fold="fold").affected_rows == late.sum()


def test_one_late_train_row_is_a_leak():
    found = check(table([1, 0, 0, 0, 0]))
    assert (found.status, found.affected_rows) == ("leak", 0)


def test_a_late_value_that_was_blanked_is_clean():
    assert check(table([9, 0, 0, 0, 9], [None, "gold", "gold", "gold", None])).status == "clean"


@pytest.mark.parametrize(("badge", "status"), [(1, "unchecked"), (0, "clean"), (None, "clean")])
def test_a_value_without_its_time(badge, status):
    data = table([0, 0, np.nan, 0, 0], [1, 1, badge, 1, 1])
    assert check(data).status == status
    assert check(data, on_missing="skip").status == "clean"


def test_text_and_numeric_times():
    data = table([0, 0, 0, 0, 1])
    assert check(data.assign(granted=data.granted.dt.strftime("%Y-%m-%d %H:%M:%S"))).affected_rows == 1
    assert check(data.assign(time=range(5), granted=[0, 1, 2, 3, 4.5])).affected_rows == 1


def test_zoned_against_naive_is_refused():
    data = table([0] * 5)
    with pytest.raises(LeakageInputError, match="zone"):
        check(data.assign(granted=data.granted.dt.tz_localize("UTC")))


def test_after_target_needs_no_time():
    data, known_at = table([0] * 5), {"badge": "after_target"}
    assert mechanisms(check(data, time=None, known_at=known_at)) == {"badge": "after_target"}
    assert check(data, known_at=known_at, ignore="badge").status == "clean"


def test_a_dated_feature_needs_the_time():
    assert audit(table([0] * 5), Policy(known_at={"badge": "granted"})).not_run["late_features"] == "time"


def test_duckdb_agrees():
    assert_same_on_duckdb("late_features", table([0, 5, np.nan, -2] * 30), **POLICY)

from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from sensorleak_dagster import LeakageInputError
from tests.support import finding


def order(train, test, **policy):
    return finding(
        "temporal_order", {"train": pd.DataFrame({"t": train}), "test": pd.DataFrame({"t": test})}, time="t", **policy
    )


MOMENTS = pd.to_datetime(["2026-01-25 09:30", "2026-02-03 14:05", "2026-02-01 00:00", "2026-03-02 23:59"])


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%f",
        " %Y/%m/%d %H:%M ",
        "%d/%m/%Y %H.%M.%S",
        "%m/%d/%Y %I:%M %p",
        "%-m/%-d/%y %-H:%M",
        "%d.%m.%Y %H:%M",
        "%d\u2013%m\u2013%Y %H:%M",
        "%d-%b-%Y %H:%M",
        "%B %d, %Y %H:%M",
        "%A, %B %-d, %Y %H:%M",
        "%a %b %e %H:%M:%S %Y",
        "%Y-%m-%d %H:%M:%S,000",
        "%Y%m%d_%H%M%S",
        "%d%b%Y:%H:%M:%S",
    ],
)
def test_date_text_gives_the_result_of_timestamps(spelling):
    texts = MOMENTS.strftime(spelling)
    assert order(texts[:2], texts[2:]).evidence == order(MOMENTS[:2], MOMENTS[2:]).evidence != []


def test_spellings_may_differ_within_a_column():
    found = order(["2026-02-03", "2026-02-03 10:00:00.123456789"], ["2026-02-03T10:00", "3 Feb 2026 10:01", "NaT"])
    assert (found.affected_rows, found.metrics["missing_rows"]) == (1, 1)


def test_an_ambiguous_date_is_refused_until_the_format_is_given():
    train, test = ["03/02/2026"], ["02/03/2026"]
    with pytest.raises(LeakageInputError, match=r'ambiguous.*`time_format` to "%d/%m/%Y" or "%m/%d/%Y"'):
        order(train, test)
    assert order(train, test, time_format="%d/%m/%Y").status == "clean"
    assert order(train, test, time_format="%m/%d/%Y").status == "leak"


@pytest.mark.parametrize(
    ("train", "test", "policy", "message"),
    [
        (["2026-01-01"], ["soon"], {}, "Cannot read `soon`"),
        (["13/01/2026"], ["01/13/2026"], {}, "Cannot read"),
        (["2026-02-30"], ["2026-03-01"], {}, "Cannot read `2026-02-30`"),
        (["2026-01-01"], ["2026-01-02"], {"time_format": "%d/%m/%Y"}, "does not fit `time_format`"),
        (MOMENTS.tz_localize("UTC"), MOMENTS, {}, "zoned times.*naive times.*tz_localize"),
        (["2026-01-01 10:00Z"], ["2026-01-02 10:00"], {}, "mixes zoned and naive"),
        (["2026-01-01 10:00Z"], MOMENTS, {}, "zoned times.*naive times"),
        ([datetime(2026, 1, 1), datetime(2026, 1, 1, tzinfo=UTC)], MOMENTS, {}, "mixes zoned and naive"),
        ([1], MOMENTS, {}, "numbers.*naive times"),
        ([20260113], ["2026-01-12"], {}, "numbers.*naive times"),
        ([True], [False], {}, "not times"),
        ([1], [2], {"gap": "1h"}, "plain number"),
        (MOMENTS, MOMENTS, {"gap": 5}, "a unit"),
    ],
)
def test_times_that_cannot_be_compared_are_refused(train, test, policy, message):
    with pytest.raises(LeakageInputError, match=message):
        order(train, test, **policy)


@pytest.mark.parametrize("as_text", [False, True])
def test_zoned_times_compare_as_instants(as_text):
    train = [pd.Timestamp("2026-06-01 12:00", tz="Europe/Berlin")]
    test = [pd.Timestamp(f"2026-06-01 {clock}", tz="America/New_York") for clock in ("06:00", "06:01")]
    found = order(*([list(map(str, side)) for side in (train, test)] if as_text else (train, test)))
    assert (found.affected_rows, found.metrics["tied_rows"]) == (1, 1)


def test_gap_and_horizon_add_up():
    start = pd.Timestamp("2026-01-01")
    found = order([start], start + pd.to_timedelta([89, 90, 91], "min"), gap="1h", horizon=timedelta(minutes=30))
    assert (found.affected_rows, found.metrics["tied_rows"]) == (2, 1)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        (pd.to_datetime([10**18]), pd.to_datetime([10**18, 10**18 + 1])),
        (pd.to_datetime([10**18]).as_unit("s"), pd.to_datetime([10**18, 10**18 + 1])),
        ([2**60], [2**60, 2**60 + 1]),
        ([3], [2.5, 3.5]),
        (["9"], ["8", "10"]),
        (["March 2026"], ["February 2026", "April 2026"]),
        (["2026-03"], ["2026-02", "2026-04"]),
        (["Mon, 05 Jan 2026 10:00:00 GMT"], ["2026-01-05T11:00+01:00", "2026-01-05T10:01Z"]),
        ([date(2026, 1, 2)], pd.to_datetime(["2026-01-02 00:00", "2026-01-02 00:01"])),
        (pd.to_timedelta([5], "s"), pd.to_timedelta([5, 6], "s")),
        (pd.period_range("2026-01", periods=1, freq="M"), pd.period_range("2026-01", periods=2, freq="M")),
    ],
)
def test_every_kind_of_time_keeps_its_precision(train, test):
    found = order(train, test)
    assert [row["test_row"] for row in found.evidence] == [0]
    assert found.chart().spans


SECONDS = 1_700_000_000 + 3_600 * np.arange(6)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        (SECONDS, SECONDS * 1_000),
        (SECONDS * 1_000, SECONDS * 10**9),
        (SECONDS + 0.5, (SECONDS * 1_000).astype(str)),
        ([0, *SECONDS], [SECONDS[0], SECONDS[1] * 1_000]),
        (pd.to_datetime(SECONDS), pd.to_datetime(SECONDS, unit="s")),
    ],
)
def test_epoch_times_in_two_units_are_refused(train, test):
    with pytest.raises(LeakageInputError, match="different units, such as seconds and milliseconds"):
        order(train, test)


@pytest.mark.parametrize("ticks", [np.arange(1, 2_000) * 10**9, np.geomspace(1, 1e18, 50), SECONDS * 1_000])
def test_a_counter_over_many_powers_of_ten_has_one_unit(ticks):
    assert order(ticks[:-3], ticks[-3:]).status == "clean"


def test_a_refusal_names_the_field_to_set():
    with pytest.raises(LeakageInputError) as refusal:
        order(["03/02/2026"], ["02/03/2026"])
    assert refusal.value.field == "time_format"


def test_a_format_also_reads_whole_numbers():
    assert order([20260131], ["20260201"], time_format="%Y%m%d", gap="1 day").metrics["tied_rows"] == 1


def test_a_time_index_can_be_named():
    frame = pd.DataFrame({"split": ["train", "train", "test", "test"]}, index=MOMENTS.rename("t"))
    assert finding("temporal_order", frame, time="t").affected_rows == 1

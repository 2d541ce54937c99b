import numpy as np
import pandas as pd
import pytest

from tests.checks.columns.support import STORAGE, assert_same_on_duckdb, mechanisms, skewed, with_awkward_columns
from tests.support import fifth, finding

POLICY = {"time": "time", "entity": "sensor"}


def readings(rows=240, sensors=3, columns=3, step="h"):
    data = skewed(rows * sensors, columns).rolling(3, min_periods=1).mean()
    data["time"] = np.tile(pd.date_range("2024-03-27", periods=rows, freq=step), sensors)
    data["sensor"] = np.repeat([f"S{number}" for number in range(sensors)], rows)
    data["raw"] = data.x1.mask(skewed(len(data), 1, seed=1).x0 > 24)
    data["split"] = np.where(data.time < data.time.quantile(0.8), "train", "test")
    return data.drop(columns="x1")


def check(data, **policy):
    return finding("future_features", data, **(POLICY | policy))


def along(function, column="x0"):
    return lambda data: data.groupby("sensor")[column].transform(function)


def per(period, statistic):
    return lambda data: data.groupby(["sensor", data.time.dt.floor(period)]).x0.transform(statistic)


def of_yesterday(statistic):
    return lambda data: per("D", statistic)(data).groupby(data.sensor).shift(24)


LEAKS = {
    "the sum of `x0` per `sensor` and calendar day, later rows included": per("D", "sum"),
    "the maximum of `x0` per `sensor` and calendar day": per("D", "max"),
    "the minimum of `x0` per `sensor` and calendar day": per("D", "min"),
    "the standard deviation of `x0` per `sensor` and calendar day": per("D", "std"),
    "the mean of `x0` per `sensor` and run of equal values": per("8h", "mean"),
    "the mean of `raw` per `sensor`, later": along("mean", "raw"),
    "the mean of `x0` per calendar day": lambda data: data.groupby(data.time.dt.date).x0.transform("mean"),
    "the mean of `x0` over a centred window of 5 rows": along(lambda x: x.rolling(5, center=True).mean()),
    "the mean of `raw` over a centred window of 24": along(lambda x: x.rolling(24, 1, center=True).mean(), "raw"),
    "the sum of `x0` over this and the next 5 rows": along(lambda x: x[::-1].rolling(6).sum()[::-1]),
    "the mean of `x0` over the next 12 rows": along(lambda x: x.rolling(12).mean().shift(-12)),
    "the maximum of `x0` over a centred window of 3 rows": along(lambda x: x.rolling(3, center=True).max()),
    "the minimum of `raw` over a centred window of 12": along(lambda x: x.rolling(12, 1, center=True).min(), "raw"),
    "the median of `x0` over a centred window of 24 rows": along(lambda x: x.rolling(24, center=True).median()),
    "the median of `x0` over the next 7 rows": along(lambda x: x.rolling(7).median().shift(-7)),
    "the standard deviation of `x0` over this and the next 5 rows": along(lambda x: x[::-1].rolling(6).std()[::-1]),
    "`x0` from 2 rows later per `sensor`": along(lambda x: x.shift(-2)),
    "`x0` from 1 row later": lambda data: data.x0.shift(-1),
    "the present value less `x0` from 1 row later": along(lambda x: x.diff(-1)),
    "`raw` with its gaps filled from the next value": along("bfill", "raw"),
    "`raw` with its gaps interpolated": along(lambda x: x.interpolate(), "raw"),
}
HONEST = {
    "trailing": along(lambda x: x.rolling(5).mean()),
    "trailing before": along(lambda x: x.shift().rolling(7).sum()),
    "trailing median": along(lambda x: x.rolling(9).median()),
    "trailing maximum": along(lambda x: x.rolling(12).max()),
    "trailing deviation": along(lambda x: x.rolling(6, 1).std()),
    "expanding": along(lambda x: x.expanding().mean()),
    "total": along("cumsum"),
    "record": along("cummax"),
    "lag 1": along("shift"),
    "lag 3": along(lambda x: x.shift(3)),
    "lag 24": along(lambda x: x.shift(24)),
    "change": along("diff"),
    "forward fill": along("ffill", "raw"),
    "yesterday's total": of_yesterday("sum"),
    "yesterday's peak": of_yesterday("max"),
    "opening value": per("D", "first"),
    "rating": lambda data: data.sensor.map({"S0": 21.5, "S1": 19.25, "S2": 23.0}),
    "clipped at the rating": lambda data: np.minimum(data.x2, data.rating),
    "hour": lambda data: data.time.dt.hour,
    "hour ahead": lambda data: (data.hour + 3) % 24,
    "sine": lambda data: np.sin(data.hour * np.pi / 12),
    "days in the month": lambda data: data.time.dt.days_in_month,
    "rows per day": lambda data: 24,
}


@pytest.mark.parametrize("store", STORAGE.values(), ids=STORAGE)
@pytest.mark.parametrize("formula", LEAKS)
def test_names_the_formula(formula, store):
    found = check(store(readings().assign(suspect=LEAKS[formula])))
    assert (found.status, found.severity, found.columns) == ("leak", "error", ["suspect"])
    assert f"`suspect` is {formula}" in found.summary


@pytest.mark.parametrize("store", STORAGE.values(), ids=STORAGE)
@pytest.mark.parametrize("thin", [lambda data: data, lambda data: data.dropna(subset="lag 24"), pd.DataFrame.dropna])
def test_causal_features_are_clean(store, thin):
    found = check(store(thin(readings().assign(**HONEST))))
    assert found.status == "clean", found.summary


COARSE = {
    "counts": lambda rng, rows: rng.poisson(4, rows),
    "faults": lambda rng, rows: rng.random(rows) < 0.05,
    "rain": lambda rng, rows: (rng.gamma(1, 3, rows) * (rng.random(rows) < 0.3)).round(1),
    "level": lambda rng, rows: rng.normal(size=rows).cumsum().round(1),
}


@pytest.mark.parametrize("thin", [lambda data: data, pd.DataFrame.dropna])
@pytest.mark.parametrize("draw", COARSE.values(), ids=COARSE)
def test_lags_and_trailing_windows_of_coarse_values_beside_a_category(draw, thin):
    rng = np.random.default_rng(0)
    data = readings(500)[["time", "sensor", "split"]]
    data = data.assign(x0=draw(rng, 1_500) * 1.0, mode=rng.choice(list("abc"), 300).repeat(5), idle=0.0)
    data = data.assign(lag=along("shift"), lag2=along(lambda x: x.shift(2)), change=along("diff"))
    for width in (2, 3, 5, 7):
        data[f"sum of {width}"] = along(lambda x, width=width: x.rolling(width).sum())(data)
    found = check(thin(data.assign(mean=along(lambda x: x.rolling(3).mean()))))
    assert found.status == "clean", found.summary
    assert check(thin(data.assign(ahead=along(lambda x: x.rolling(9, center=True).sum())))).columns == ["ahead"]


def stream(**columns):
    data = pd.DataFrame(columns)
    return data.assign(time=data.index, sensor="S0", split=np.where(data.index < 0.8 * len(data), "train", "test"))


STATISTICS = {"max": "maximum", "min": "minimum", "median": "median", "std": "standard deviation"}


@pytest.mark.parametrize("least", [None, 1])
@pytest.mark.parametrize("per_sensor", [True, False])
@pytest.mark.parametrize("statistic", STATISTICS)
def test_centred_statistics_after_dropna(statistic, per_sensor, least):
    def centred(values):
        return values.rolling(10, least, center=True).agg(statistic)

    data = readings().drop(columns="raw").round({"x0": 1}).sort_values("time", kind="stable")
    found = check(data.assign(suspect=along(centred) if per_sensor else centred(data.x0)).dropna())
    assert mechanisms(found) == {"suspect": "centred_window"}
    assert f"is the {STATISTICS[statistic]} of `x0` over a centred window of 10 rows" in found.summary


RESTING = COARSE | {
    "plateaus": lambda rng, rows: rng.integers(5, size=rows).repeat(rng.integers(1, 20, rows))[:rows],
    "slow": lambda rng, rows: np.convolve(rng.normal(size=rows), np.hanning(60), "same").round(),
    "cycle": lambda rng, rows: np.resize(rng.normal(size=12), rows),
    "counter": lambda rng, rows: rng.poisson(3, rows).cumsum(),
}


@pytest.mark.parametrize("least", [None, 1])
@pytest.mark.parametrize("draw", RESTING.values(), ids=RESTING)
def test_trailing_statistics_are_no_windows_ahead_in_each_other(draw, least):
    """The maximum of 5 rows is also the centred maximum of 3 of the maximum of the 3 rows before."""
    values = pd.Series(draw(np.random.default_rng(0), 1_000) * 1.0)
    trailing = {
        f"{statistic} of {width} until {lag} ago": values.shift(lag).rolling(width, least).agg(statistic)
        for statistic in STATISTICS
        for width, lag in [(2, 0), (3, 1), (4, 0), (5, 0)]
    }
    found = check(stream(x=values, lag=values.shift(2), **trailing).dropna())
    assert found.status == "clean", found.summary


@pytest.mark.parametrize(
    ("name", "column"), [("occupancy", "Temperature"), ("occupancy", "Humidity"), ("cmapss_fd001", "s6")]
)
@pytest.mark.parametrize("first", range(0, 6_000, 1_000))
def test_trailing_statistics_of_real_readings(data_dir, name, column, first):
    values = pd.read_parquet(data_dir / f"{name}.parquet")[column][first : first + 300].reset_index(drop=True)
    trailing = {
        f"{statistic} of {width}": values.shift().rolling(width).agg(statistic)
        for statistic in [*STATISTICS, "mean"]
        for width in (3, 5, 24)
    }
    found = check(stream(x=values, lag=values.shift(3), **trailing).dropna())
    assert found.status == "clean", found.summary


def test_the_maximum_of_a_rising_signal():
    values = pd.Series(np.random.default_rng(0).normal(1, 1.5, 500).cumsum())
    assert check(stream(x=values, peak=values.rolling(5, 1, center=True).max())).columns == ["peak"]


@pytest.mark.parametrize("seed", range(4))
def test_random_flags_are_no_lead_of_the_target(seed):
    """In time order, a flag that is mostly on for one sensor and off for the other alternates, as the target may."""
    rng, rows = np.random.default_rng(seed), 50
    rates = np.c_[[0.9, 0.1], rng.choice([0.9, 0.5, 0.1, 0.02], (2, 300))]
    flags = pd.DataFrame(rng.random((2 * rows, 301)) < rates.repeat(rows, axis=0)).add_prefix("flag")
    assert check(readings(rows, 2)[["time", "sensor", "split"]].join(flags), target="flag0").status == "clean"


@pytest.mark.parametrize("hold", [1, 50])
def test_a_true_lead_of_a_binary_target(hold):
    y = pd.Series(np.random.default_rng(0).integers(2, size=1_500 // hold).repeat(hold))
    assert check(stream(y=y, ahead=y.shift(-12)).dropna(), target="y").columns == ["ahead"]


def test_a_lag_of_a_cycle_is_no_lead_of_the_target():
    y = pd.Series(5 * np.sin(np.arange(150) * np.pi / 50)).round(1)
    assert check(stream(y=y, lag=y.shift(2)), target="y").status == "clean"


def test_a_level_of_a_switch_is_no_summary_of_another():
    data = stream(rare=(np.arange(40) % 27 == 2) / 3, always=1 / 3)
    assert check(data.assign(time=pd.date_range("2024-01-01", periods=40, freq="h")), entity=None).status == "clean"


SPARSE = {
    "minimum before": lambda rain: {"low": rain.shift().rolling(2).min().fillna(0)},
    "sum before": lambda rain: {"total": rain.shift().rolling(2).sum().fillna(0)},
    "mean beside a lag": lambda rain: {"lag": rain.shift(), "mean": rain.rolling(4).mean()},
    "peak beside a mean": lambda rain: {"peak": rain.rolling(7).max(), "mean": rain.shift().rolling(5).mean()},
}


@pytest.mark.parametrize("share", [0.03, 0.3])
@pytest.mark.parametrize("derive", SPARSE.values(), ids=SPARSE)
def test_trailing_windows_of_showers(derive, share):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        rain = pd.Series((rng.gamma(1, 3, 800) * (rng.random(800) < share)).round(1))
        assert check(stream(rain=rain, **derive(rain))).status == "clean", seed


def test_a_slow_state_is_no_fill_of_its_lag():
    state = pd.Series(np.arange(1_000) // 40 % 5 * 1.0)
    assert check(stream(state=state, lag=state.shift(2).mask(state.index % 80 == 1))).status == "clean"


def test_an_idle_column_is_no_summary_of_standard_scores():
    data = readings(sensors=1).assign(idle=0.0, one=1.0, score=along(lambda x: (x - x.mean()) / x.std()))
    assert check(data).status == "clean"


@pytest.mark.parametrize("dash", "-\N{EN DASH}")
@pytest.mark.parametrize("entity", ["user_id", None])
def test_the_smallest_case(dash, entity):
    dates = [day.replace("-", dash) for day in ("03-03-2019", "14-03-2019", "26-03-2019")]
    data = pd.DataFrame({"user_id": 1, "time": dates, "price": [22, 40, 13], "split": ["train", "train", "test"]})
    found = check(data.assign(month_total=75), entity=entity)
    assert mechanisms(found) == {"month_total": "summary"}
    per_user = "`user_id` and " if entity else ""
    assert found.summary == f"`month_total` is the sum of `price` per {per_user}calendar month, later rows included."
    assert check(data.assign(month_total=[22, 62, 75]), entity=entity).status == "clean"
    assert check(data.assign(last_month=68), entity=entity).status == "clean"


def test_the_number_of_events_per_month():
    data = readings(400, step="D").sample(frac=0.4, random_state=0).sort_values("time")
    groups = data.groupby(["sensor", data.time.dt.to_period("M")]).x0
    assert (
        "the number of rows per `sensor` and calendar month" in check(data.assign(n=groups.transform("size"))).summary
    )
    assert check(data.assign(n=groups.cumcount() + 1)).status == "clean"


def test_days_are_those_of_the_time_zone():
    data = readings().assign(time=lambda data: data.time.dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin"))
    assert "calendar day" in check(data.assign(suspect=per("D", "mean"))).summary


def test_a_target_that_is_a_lead():
    data = readings().assign(y=along(lambda x: x.shift(-6)), past=along("shift")).drop(columns="raw")
    assert check(data, target="y").status == check(data.dropna(), target="y").status == "clean"
    leaky = data.assign(
        later=along(lambda x: x.shift(-2), "y"), smooth=along(lambda x: x.rolling(5, center=True).mean())
    )
    assert mechanisms(check(leaky.drop(columns="smooth").dropna(), target="y")) == {"later": "lead"}
    assert mechanisms(check(leaky.drop(columns="later").dropna(), target="y")) == {"smooth": "centred_window"}


def test_a_sensor_that_fell_silent_is_no_lead_of_its_lag():
    data = readings(sensors=1)
    data.loc[data.index[-2:], "x0"] = np.nan
    assert check(data.assign(lag=data.x0.shift(2))).status == "clean"


def test_a_source_that_is_not_a_feature():
    data = readings().assign(suspect=per("D", "sum"))
    assert check(data, features=["suspect", "x2"]).columns == ["suspect"]


def test_an_undeclared_entity():
    data = readings().assign(total=per("D", "sum"), smooth=along(lambda x: x.rolling(3, center=True).mean()))
    assert check(data.sort_values("time"), entity=None).columns == ["total", "smooth"]


def test_a_mean_of_train_rows_is_honest():
    data = readings(sensors=12, rows=40)
    data = data[(data.split == "train") | (data.sensor < "S2")]
    means = data[data.split == "train"].groupby("sensor").x0.mean()
    assert check(data.assign(usual=data.sensor.map(means))).status == "clean"


@pytest.mark.parametrize(("rows", "columns"), [(30, 3), (120, 2_000)])
def test_tiny_wide_and_awkward_tables(rows, columns):
    data = with_awkward_columns(readings(rows, 1, columns))
    assert check(data).status == "clean"
    leaky = data.assign(smooth=data.x0.rolling(3, center=True).mean(), total=per("6h", "sum"))
    assert check(leaky).columns == ["smooth", "total"]


def test_centred_statistics_in_a_wide_table():
    data = readings(400, 1, 1_000).copy()
    leaky = data.join(data.x999.rolling(7, center=True).agg(list(STATISTICS)))
    assert check(leaky).columns == list(STATISTICS)


def test_long_streams_are_sampled_alike_on_duckdb():
    data = readings(15_000, 3, 40, "min")
    data = data.assign(usual=along("mean"), smooth=along(lambda x: x.rolling(9, center=True).mean()))
    found = check(data)
    assert (found.columns, found.exact) == (["usual", "smooth"], False)
    assert found.coverage.rows == len(data)  # A summary per sensor takes all of its rows.
    assert_same_on_duckdb("future_features", data, **POLICY)


def test_folds():
    data = readings().assign(suspect=per("D", "sum"), fold=lambda data: data.index % 3)
    assert check(data, fold="fold").affected_rows == len(data)


def test_a_null_time_is_not_cleared():
    data = readings()
    data.loc[5, "time"] = pd.NaT
    assert check(data).status == "unchecked"
    assert check(data, on_missing="skip").status == "clean"


@pytest.mark.parametrize(
    ("name", "policy", "column"),
    [
        ("occupancy", {"time": "date", "entity": None, "target": "Occupancy"}, "Temperature"),
        ("cmapss_fd001", {"time": "cycle", "entity": [["file", "unit"]]}, "s2"),
        ("parkinsons_telemonitoring", {"time": "test_time", "entity": "subject#"}, "Shimmer"),
    ],
)
def test_public_data(data_dir, name, policy, column):
    data = fifth(pd.read_parquet(data_dir / f"{name}.parquet")).sort_values(policy["time"], kind="stable")
    key = np.ravel(policy["entity"]).tolist() if policy["entity"] else np.zeros(len(data))
    values = data.groupby(key)[column]
    honest = data.assign(
        lag=values.shift(3),
        total=values.cumsum(),
        mean=values.transform(lambda x: x.rolling(5).mean()),
        median=values.transform(lambda x: x.rolling(9).median()),
    )
    assert check(honest, **policy).status == "clean"
    leaky = honest.assign(smooth=values.transform(lambda x: x.rolling(7, center=True).mean()))
    assert check(leaky, **policy).columns == ["smooth"]
    leaky = honest.assign(peak=values.transform(lambda x: x.rolling(7, center=True).max()))
    assert check(leaky, **policy).columns == ["peak"]

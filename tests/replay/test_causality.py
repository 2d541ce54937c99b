import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.signal import butter, filtfilt, lfilter
from sklearn.feature_selection import SelectKBest
from sklearn.preprocessing import StandardScaler

from sensorleak_dagster import LeakageInputError, Policy, check_causality, make_split
from tests.splitting.cases import noise
from tests.support import fifth

POLICY = Policy(time="time", entity="sensor", target="label")
FILTER = butter(2, 0.2)


def readings():
    rng, step = np.random.default_rng(0), np.repeat(np.arange(120), 2)
    table = pd.DataFrame(
        {
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(step, "min"),
            "sensor": ["a", "b"] * 120,
            "value": rng.normal(size=240),
            "gappy": np.where(step == 17, np.nan, rng.normal(size=240)),
            "split": np.where(step < 90, "train", "test"),
        }
    )
    return table.assign(label=table["value"] > 0).set_axis(np.arange(240) * 3)


def per_sensor(feature, column="value"):
    return lambda rows: rows.groupby("sensor")[column].transform(feature)


def train_scaled(rows):
    return rows["value"] - rows.loc[rows["split"] == "train", "value"].mean()


LEAKY = {
    "centred": per_sensor(lambda x: x.rolling(3, center=True).mean()),
    "lead": per_sensor(lambda x: x.shift(-1)),
    "zero phase": per_sensor(lambda x: filtfilt(*FILTER, x)),
    "rank": per_sensor("rank"),
    "back-fill": per_sensor("bfill", "gappy"),
    "interpolation": per_sensor(lambda x: x.interpolate(), "gappy"),
    "pooled": lambda rows: rows["value"] / rows["value"].std(),
    "hourly": lambda rows: rows.groupby(rows["time"].dt.floor("h"))["value"].transform("mean"),
    "train-fitted lead": lambda rows: train_scaled(rows).shift(-2),
}
HONEST = {
    "trailing": per_sensor(lambda x: x.rolling(5).std()),
    "expanding": per_sensor(lambda x: x.expanding().mean()),
    "lag": per_sensor(lambda x: x.shift(2)),
    "causal filter": per_sensor(lambda x: lfilter(*FILTER, x)),
    "forward fill": per_sensor("ffill", "gappy"),
    "train-fitted": train_scaled,
}
SHAPES = {
    "assigned": lambda rows, new: rows.assign(new=new),
    "alone": lambda rows, new: new.rename("new"),
    "tidied": lambda rows, new: rows.assign(new=new).dropna(subset="new").sort_values("value", ignore_index=True),
}


@pytest.mark.parametrize("name", [*LEAKY, *HONEST])
@pytest.mark.parametrize("shape", SHAPES)
def test_columns_that_read_the_future_are_named(name, shape):
    found = check_causality(lambda rows: SHAPES[shape](rows, (LEAKY | HONEST)[name](rows)), readings(), POLICY)
    assert (found.status, found.columns) == (("leak", ["new"]) if name in LEAKY else ("clean", []))


@pytest.mark.parametrize(("edge", "status"), [("left", "leak"), ("right", "clean")])
def test_a_resampler_is_honest_only_if_a_bin_is_stamped_at_its_end(edge, status):
    def resample(rows):
        return rows.set_index("time").groupby("sensor")["value"].resample("2min", label=edge, closed=edge).mean()

    assert check_causality(resample, readings(), POLICY).status == status


def test_the_target_may_look_ahead():
    def label(rows):
        return rows.assign(label=LEAKY["lead"](rows)).dropna()

    assert check_causality(label, readings(), POLICY).status == "clean"
    assert check_causality(per_sensor("mean", "label"), readings(), POLICY).status == "leak"


def test_the_function_may_make_the_target():
    meter = pd.DataFrame({"time": range(300), "load": np.random.default_rng(0).normal(size=300)})
    policy = Policy(time="time", target="ahead", horizon=6)

    def shifted_by(rows):
        return lambda table: table.assign(ahead=table.load.shift(-6), recent=table.load.shift(rows - 6))

    assert check_causality(shifted_by(1), meter, policy).columns == ["recent"]
    assert check_causality(shifted_by(6), meter, policy).status == "clean"
    with pytest.raises(LeakageInputError, match="`ahed` is in neither"):
        check_causality(shifted_by(6), meter, policy.replace(target="ahed"))


def test_make_split_keeps_its_sides_though_the_labels_that_it_balances_are_altered():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sensor": rng.integers(20, size=600), "x": rng.normal(size=600), "y": rng.normal(size=600)})
    policy = Policy(entity="sensor", target="y", generalize_to="new_entities")
    table = make_split(table, policy)
    assert check_causality(lambda rows: make_split(rows, policy), table, policy).status == "clean"
    centred = check_causality(lambda rows: make_split(rows.assign(x=rows.x - rows.x.mean()), policy), table, policy)
    assert (centred.status, centred.columns) == ("leak", ["x"])


def test_selection_on_all_rows_shows_without_time():
    def select(rows):
        return SelectKBest(k=5).set_output(transform="pandas").fit_transform(rows.filter(like="gene"), rows["label"])

    table, policy = fifth(noise(columns=200)), Policy(target="label")
    found = check_causality(select, table, policy)
    assert (found.status, found.evidence[0]["changes_when"]) == ("leak", "the held-out rows are removed")
    assert check_causality(lambda rows: rows.filter(like="gene").to_numpy() ** 2, table, policy).status == "clean"


def test_other_kinds_of_data(tmp_path):
    table = readings()
    table.to_parquet(tmp_path / "readings.parquet")
    mapping = {label: rows.drop(columns="split") for label, rows in table.groupby("split")}
    for data in (table.drop(columns="split"), mapping, tmp_path / "readings.parquet"):
        assert check_causality(LEAKY["centred"], data, POLICY).status == "leak"
        assert check_causality(HONEST["lag"], data, POLICY).status == "clean"

    def shifts(rows):
        return rows.with_columns(lag=pl.col("value").shift(2), lead=pl.col("value").shift(-2))

    for data in (pl.from_pandas(table), pl.from_pandas(table).lazy()):
        assert check_causality(shifts, data, POLICY).columns == ["lead"]


def test_the_data_is_safe_from_a_function_that_changes_its_input():
    def in_place(rows):
        rows["value"] = rows["value"].cumsum()
        return rows

    table = readings()
    assert check_causality(in_place, table, POLICY).status == "clean"
    pd.testing.assert_frame_equal(table, readings())


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda rows: rows["absent"], "KeyError"),
        (lambda rows: rows.assign(jitter=np.random.default_rng().random(len(rows))), "seed the function"),
        (lambda rows: rows.sort_values(["sensor", "time"])["value"].to_numpy(), "cannot be matched"),
        (lambda rows: rows.groupby("sensor")["value"].mean(), "cannot be matched"),
        (lambda rows: rows.assign(value=rows["value"]).head(0), "cannot be matched"),
    ],
)
def test_what_cannot_be_compared_is_unchecked(function, cause):
    found = check_causality(function, readings(), POLICY)
    assert found.status == "unchecked"
    assert cause in found.summary


def test_bad_input_is_named():
    with pytest.raises(LeakageInputError, match="takes a function"):
        check_causality("features", readings(), POLICY)
    with pytest.raises(LeakageInputError, match="must return a table"):
        check_causality(lambda rows: None, readings(), POLICY)
    with pytest.raises(LeakageInputError, match="needs `time` or a split column"):
        check_causality(abs, readings()[["value"]], Policy())


def stream(rows, seed=0):
    level = np.random.default_rng(seed).normal(size=rows).cumsum()
    split = np.where(np.arange(rows) < 0.8 * rows, "train", "test")
    return pd.DataFrame({"time": pd.date_range("2024-01-01", periods=rows, freq="min"), "level": level, "split": split})


def joined(rows, period, direction):
    slow = rows.loc[::period, ["time", "level"]].rename(columns={"level": "slow"})
    return pd.merge_asof(rows, slow, on="time", direction=direction)


def test_a_nearest_value_join_shows_at_every_table_length():
    for rows in range(1000, 1040):
        period = (3, 5, 10, 15, 60)[rows % 5]
        found = check_causality(
            lambda t, period=period: joined(t, period, "nearest"), stream(rows), Policy(time="time")
        )
        assert found.columns == ["slow"], rows
    assert check_causality(lambda t: joined(t, 10, "backward"), stream(1000), Policy(time="time")).status == "clean"


def test_the_finding_says_how_far_a_column_reads_and_draws_it():
    def centred(rows):
        return rows.assign(smooth=rows["level"].rolling(7, center=True).mean())

    found = check_causality(centred, stream(500), Policy(time="time"))
    assert "reads up to 3 min ahead" in found.summary
    assert [len(trace.x) for trace in found.chart().traces if trace.tone == "leak"] == [3]
    assert (found.coverage.rows, found.coverage.columns) == (500, ["level", "smooth"])


def centred_up_to_a_date(rows):
    return rows.assign(level=rows["level"] - rows["level"][rows["time"] < "2024-01-01 06:00"].mean())


def windows(rows, smooth):
    values = smooth(rows["level"]).to_numpy()
    return np.lib.stride_tricks.sliding_window_view(values[:-1], 16)[::2], values[16::2]


def on_a_grid(rows, fill):
    return fill(rows.set_index("time")[["level"]].resample("1min").mean())


# Each has the leaky function, its honest twin, and changes to the policy.
TWINS = {
    "own target": (
        lambda t: t.assign(recent=t["level"].rolling(3).mean()),
        lambda t: t.assign(recent=t["level"].shift().rolling(3).mean()),
        {"target": "level"},
    ),
    "label made from the target column": (
        lambda t: t.assign(now=t["level"].shift(-1), level=t["level"].shift(-2)),
        lambda t: t.assign(now=t["level"], level=t["level"].shift(-2)),
        {"target": "level"},
    ),
    "horizon": (
        lambda t: t.assign(now=t["level"], level=t["level"].shift(-5)),
        lambda t: t.assign(now=t["level"], level=t["level"].shift(-2)),
        {"target": "level", "horizon": "2min"},
    ),
    "fit up to a date": (lambda t: t.assign(level=t["level"] / t["level"].max()), centred_up_to_a_date, {}),
    "share of life": (lambda t: t.assign(age=t.index / len(t)), lambda t: t.assign(age=t.index), {}),
    "outliers dropped": (
        lambda t: t[(t["level"] - t["level"].mean()).abs() < 1.5 * t["level"].std()],
        lambda t: t[t["level"].abs() < 15],
        {},
    ),
    "missing rows": (lambda t: on_a_grid(t, pd.DataFrame.interpolate), lambda t: on_a_grid(t, pd.DataFrame.ffill), {}),
    "sentinel": (
        lambda t: t.assign(level=t["level"].replace(-999, np.nan).interpolate()),
        lambda t: t.assign(level=t["level"].replace(-999, np.nan).ffill()),
        {},
    ),
    "windows": (
        lambda t: windows(t, lambda x: x.rolling(9, center=True, min_periods=1).mean()),
        lambda t: windows(t, lambda x: x.rolling(9, min_periods=1).mean()),
        {},
    ),
    "train alone": (
        lambda t: t.assign(level=t["level"].mask(t["split"] == "train", t["level"].rolling(5, center=True).mean())),
        lambda t: t.assign(level=t["level"].mask(t["split"] == "train", t["level"].rolling(5).mean())),
        {},
    ),
    "estimator": (
        lambda t: StandardScaler().fit(t[["level"]]),
        lambda t: StandardScaler().fit(t.loc[t["split"] == "train", ["level"]]),
        {},
    ),
}


@pytest.mark.parametrize("name", TWINS)
def test_a_leak_is_told_from_its_honest_twin(name):
    leaky, honest, changes = TWINS[name]
    table = stream(500)
    if name == "missing rows":
        table = table.drop(range(50, 56))
    if name == "sentinel":
        table.loc[50, "level"] = -999
    policy = Policy(time="time", **changes)
    assert [check_causality(each, table, policy).status for each in (leaky, honest)] == ["leak", "clean"]


def test_arrays_go_in_and_come_out():
    trials = np.random.default_rng(0).normal(size=(60, 3, 40))
    data = {"X_train": trials[:40], "X_test": trials[40:]}

    def centred(sides, on):
        mean = np.concatenate([sides[name] for name in on])[:, 1].mean()
        return {name: each - np.array([0, mean, 0])[:, None] for name, each in sides.items()}

    assert check_causality(lambda sides: centred(sides, sides), data, Policy()).columns == ["X[1]"]
    assert check_causality(lambda sides: centred(sides, ["X_train"]), data, Policy()).status == "clean"


def test_a_function_that_rejects_every_altered_table_is_not_cleared():
    table = stream(200)

    def strict(rows):
        assert rows["level"].equals(table["level"])
        return rows

    found = check_causality(strict, table, Policy(time="time"))
    assert (found.status, found.severity) == ("unchecked", "error")
    assert "With altered rows" in found.summary


def test_a_large_table_is_cut_to_stretches_and_coverage_says_so():
    table = pd.concat([stream(10_000, seed).assign(sensor=seed) for seed in range(10)], ignore_index=True)
    policy = Policy(time="time", entity="sensor")
    found = check_causality(per_sensor(lambda x: x.shift(-1), "level"), table, policy)
    assert (found.status, found.exact) == ("leak", False)
    assert 15_000 < found.coverage.rows < 25_000
    assert f"{found.coverage.rows:,} of the 100,000 source rows" in found.summary

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.signal import butter, filtfilt, lfilter
from sklearn.feature_selection import SelectKBest

from sensorleak_dagster import LeakageInputError, Policy, check_causality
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

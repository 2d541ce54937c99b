"""Features that read later rows, or that became known late. Each twin has the causal form of the same feature."""

import numpy as np
import pandas as pd

from benchmarks.detection.forms import Case, form, log_uniform
from benchmarks.detection.signals import recording, size
from benchmarks.detection.storage import stored

_POLICY = {"time": "time", "entity": "sensor", "generalize_to": "future"}


def _sensors(rng, step="h"):
    """One to six sensors on a regular clock, with honest lags, trailing means and a site attribute."""
    sensors, rows, columns = rng.integers(1, 7), size(rng, 200, 900), size(rng, 3, 12)
    values = np.vstack([recording(rng, rows, columns) for _ in range(sensors)])
    values = 20 + 8 * (values + rng.uniform(0.05, 0.5) * rng.normal(size=values.shape))
    table = pd.DataFrame(values.round(rng.choice([1, 2, 12]))).add_prefix("x")
    table["time"] = np.tile(pd.date_range("2024-02-10", periods=rows, freq=step), sensors)
    table["sensor"] = np.repeat([f"S{number}" for number in range(sensors)], rows)
    table["altitude"] = np.repeat(rng.integers(5, 900, sensors), rows)
    table["hour"] = table["time"].dt.hour
    for lag in rng.choice([1, 2, 3, 6, 24], rng.integers(3), replace=False):
        table[f"x0_lag_{lag}"] = _per_sensor(table, lambda values, rows=lag: values.shift(rows))
    width = rng.integers(2, 30)
    table["x0_trailing"] = _per_sensor(table, lambda values: values.rolling(width).mean())
    return table


def _per_sensor(table, function, column="x0"):
    return table.groupby("sensor")[column].transform(function)


def _case(rng, table, suspect, *, complete=False, most_dropped=0.02, **policy):
    table = table.assign(suspect=suspect)
    table = table.dropna() if complete else table
    table["split"] = np.where(table["time"] < table["time"].quantile(0.8), "train", "test")
    return Case(stored(rng, table, most_dropped), _POLICY | policy)


def _purchases(rng):
    rows = size(rng, 200, 3_000)
    seconds = np.sort(rng.integers(rng.integers(100, 400) * 86_400, size=rows))
    return pd.DataFrame(
        {
            "time": pd.Timestamp("2023-01-01") + pd.to_timedelta(seconds, unit="s"),
            "sensor": rng.integers(size(rng, 5, rows // 20), size=rows),
            "x0": rng.lognormal(3, 0.8, rows).round(rng.choice([0, 2])),
            "x1": rng.normal(size=rows),
            "x2": rng.normal(size=rows),
        }
    )


@form("future_features")
def summary_of_a_period(rng, leak):
    """The twin has the summary so far, or that of the period before."""
    table, period = (_sensors(rng), "D") if rng.random() < 0.5 else (_purchases(rng), "M")
    statistic = rng.choice(["sum", "mean", "min", "max", *["count"] * (period == "M")])
    keys = [table["sensor"], table["time"].dt.to_period(period)]
    groups = table["x0"].groupby(keys)
    if leak:
        suspect = groups.transform(statistic)
    elif rng.random() < 0.5:
        suspect = groups.transform(lambda values: values.expanding().agg(statistic))
    else:
        suspect = groups.agg(statistic).reindex(pd.MultiIndex.from_arrays([keys[0], keys[1] - 1])).to_numpy()
    return _case(rng, table, suspect)


@form("future_features")
def summary_of_an_entity(rng, leak):
    table, statistic = _purchases(rng), rng.choice(["sum", "mean", "min", "max", "count"])
    suspect = _per_sensor(table, statistic if leak else lambda values: values.expanding().agg(statistic), "x1")
    return _case(rng, table, suspect, most_dropped=0 if leak else 0.02)


@form("future_features")
def centred_mean(rng, leak):
    table, width, least = _sensors(rng), size(rng, 3, 49), rng.choice([None, 1])
    suspect = _per_sensor(table, lambda values: values.rolling(width, least, center=leak).mean())
    return _case(rng, table, suspect, complete=rng.random() < 0.5)


@form("future_features")
def forward_window(rng, leak):
    table, width, skip, statistic = _sensors(rng), size(rng, 2, 49), rng.integers(2), rng.choice(["mean", "sum"])
    shift = 1 - width - skip if leak else skip
    suspect = _per_sensor(table, lambda values: values.rolling(width).agg(statistic).shift(shift))
    return _case(rng, table, suspect, complete=rng.random() < 0.5)


def _extreme_or_spread(rng, rolling):
    """`rolling(values, width, least)` makes the windows of one sensor."""
    table, width, least = _sensors(rng), size(rng, 3, 49), rng.choice([None, 1])
    statistic = rng.choice(["max", "min", "median", "std"])
    suspect = _per_sensor(table, lambda values: rolling(values, width, least).agg(statistic).sort_index())
    return _case(rng, table, suspect, complete=rng.random() < 0.5)


@form("future_features")
def centred_extreme_median_or_deviation(rng, leak):
    return _extreme_or_spread(rng, lambda values, *span: values.rolling(*span, center=leak))


@form("future_features")
def forward_extreme_median_or_deviation(rng, leak):
    skip = rng.integers(2)
    return _extreme_or_spread(rng, lambda values, *span: values[:: -1 if leak else 1].shift(skip).rolling(*span))


@form("future_features")
def lead(rng, leak):
    table, rows = _sensors(rng), size(rng, 1, 24)
    suspect = table.groupby("sensor")["x1"].shift(-rows if leak else rows)
    return _case(rng, table, suspect, complete=not leak and rng.random() < 0.5, most_dropped=0.01)


@form("future_features")
def future_of_the_target(rng, leak):
    """The target is itself a lead, as in any forecast. The twin's feature is a past value of it."""
    table, ahead, rows = _sensors(rng), size(rng, 1, 12), size(rng, 1, 12)
    table["label"] = table.groupby("sensor")["x0"].shift(-ahead)
    suspect = table.groupby("sensor")["label"].shift(-rows if leak else ahead + rows)
    return _case(rng, table, suspect, complete=True, target="label")


@form("future_features")
def filled_gaps(rng, leak):
    table, method = _sensors(rng), rng.choice(["bfill", "interpolate"])
    outage = np.repeat(rng.random(len(table)) < rng.uniform(0.08, 0.3), rng.integers(1, 4))[: len(table)]
    table["x1"] = table["x1"].mask(outage)
    return _case(rng, table, _per_sensor(table, lambda values: getattr(values, method if leak else "ffill")(), "x1"))


def _noted(rng, leak):
    """Rows with a value and the time it became known. In a leak, that is too late for one row or many."""
    table = _sensors(rng)
    delay = -pd.to_timedelta(rng.exponential(3, len(table)).astype(int), unit="h")
    late = rng.permutation(len(table)) < log_uniform(rng, 1, len(table)) * leak
    table["noted_at"] = table["time"] + delay.where(~late, pd.Timedelta(seconds=size(rng, 1, 10**6)))
    return table, late


@form("late_features")
def value_known_late(rng, leak):
    table, _ = _noted(rng, leak)
    if rng.random() < 0.5:
        table["noted_at"] = table["noted_at"].dt.strftime("%Y-%m-%d %H:%M:%S")
    return _case(rng, table, rng.gamma(2, 90, len(table)), most_dropped=0, known_at={"suspect": "noted_at"})


@form("late_features")
def note_known_late(rng, leak):
    """Most rows have no note. The twin's late notes are blanked, as a join by time would leave them."""
    table, late = _noted(rng, True)
    noted = np.where(late, leak, rng.random(len(table)) < 0.1)
    suspect = pd.Series(rng.choice(["seal replaced", "recalibrated"], len(table))).where(noted)
    table["noted_at"] = table["noted_at"].where(noted | late)
    return _case(rng, table, suspect, most_dropped=0, known_at={"suspect": "noted_at"})


@form("late_features")
def known_after_the_target(rng, leak):
    """The twin keeps the column out of the model."""
    table = _sensors(rng)
    policy = {"known_at": {"suspect": "after_target"}, "ignore": None if leak else "suspect"}
    return _case(rng, table, rng.gamma(2, 90, len(table)), **policy)

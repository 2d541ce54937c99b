"""Gaps that were filled with the mean or the median of all rows: one value comes too often, and at the very centre."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import narwhals as nw
import numpy as np

from sensorleak_dagster.arrays import Array
from sensorleak_dagster.charts import Plot, Trace
from sensorleak_dagster.checks.common.coincidence import FALSE_ALARMS
from sensorleak_dagster.checks.common.culprits import Culprit
from sensorleak_dagster.checks.pooled_preprocessing.pools import Numbers, Pool

# The different values on each side of a spike that show how common a value is thereabouts.
_NEIGHBOURS = 6
# The train mean must miss the value by this many times what rounding explains.
_CLEAR_MISS = 20


@dataclass(frozen=True)
class _Spike:
    """`ties` is how many rows of the sample would hold `value` anyway. It is None if the value is not that common."""

    at: int
    value: float
    ties: float | None


def imputation(numbers: Numbers, pool: Pool) -> Iterator[Culprit]:
    spikes = numbers.splits.shared("spikes", lambda: _spikes(numbers))
    for statistic, find in (("mean", _at_the_mean), ("median", _at_the_median)):
        for spike in find(numbers, pool, spikes) if spikes else ():
            yield pool.culprit(
                numbers.columns[spike.at],
                f"{statistic}_imputation",
                f"filled in with a {statistic} taken",
                f"a much repeated value is the {statistic} with them, and not without",
                partial(_chart, numbers, spike),
            )


def _spikes(numbers: Numbers) -> list[_Spike]:
    """Inner values that are repeated beyond chance, or that lie between the steps of a sensor."""
    from scipy.special import pdtrc

    ordered = np.sort(numbers.matrix, axis=0)
    spikes = []
    for at in np.flatnonzero((ordered[1:] == ordered[:-1]).any(axis=0)).tolist():
        values, sizes = np.unique(numbers.values(at), return_counts=True)
        if len(values) < 3:
            continue
        step, slack = numbers.precision.step[at], numbers.precision.slack[at]
        middle = np.searchsorted(np.cumsum(sizes), sizes.sum() / 2)
        reach = 4 * numbers.deviation[at] / np.sqrt(sizes.sum()) + slack
        central = np.flatnonzero(np.abs(values - numbers.mean[at]) <= reach)
        nearest = np.abs(values - numbers.mean[at]).argmin()
        for place in {
            middle,
            nearest,
            *central[np.argsort(-sizes[central], kind="stable")[:1]],
            *_odd(values, central),
        }:
            if sizes[place] < 2 or place in (0, len(values) - 1) or _is_round(values[place], step):
                continue
            around = np.r_[max(place - _NEIGHBOURS, 0) : place, place + 1 : min(place + _NEIGHBOURS + 1, len(values))]
            ties = _usual_ties(sizes, place, around)
            if len(values) > 2 * _NEIGHBOURS and pdtrc(sizes[place] - 2, 2 * ties) <= FALSE_ALARMS:
                spikes.append(_Spike(at, values[place], ties))
            elif _off_grid(values, place, around, slack):
                spikes.append(_Spike(at, values[place], None))
    return spikes


def _odd(values: Array, central: Array) -> Array:
    """The inner value that is hemmed in most closely, as one between two steps of a sensor is."""
    inner = central[(central > 0) & (central < len(values) - 1)]
    return inner[np.argsort(values[inner + 1] - values[inner - 1], kind="stable")[:1]]


def _is_round(value: float, step: float) -> bool:
    """A value such as 21.50 or 300 is a set point, or a constant that someone chose."""
    coarse = 50 * step or 1e-3
    return bool(abs(value / coarse - round(value / coarse)) < 1e-4)


def _usual_ties(sizes: Array, place: int, around: Array) -> float:
    """How many more rows a value has, once it occurs."""
    repeats = (sizes.sum() - sizes[place] - len(sizes) + 1.5) / len(sizes)
    return float(max(sizes[around].max() - 1, repeats))


def _off_grid(values: Array, place: int, around: Array, slack: float) -> bool:
    gaps = np.diff(values[around])
    step = gaps.min() if len(gaps) else 0
    steps = (values[place] - values[place - 1]) / max(step, 1e-300)
    return bool(step > 100 * slack and abs(steps - round(steps)) * step > 4 * slack)


def _at_the_mean(numbers: Numbers, pool: Pool, spikes: list[_Spike]) -> Iterator[_Spike]:
    """Filling with the mean leaves the mean as it was."""
    chosen = np.array([spike.at for spike in spikes])
    rows, totals = (numbers.power_sums(chosen, power) for power in range(2))
    values, slack = np.array([spike.value for spike in spikes]), 1.2 * numbers.precision.slack[chosen]

    def misses(cells: list[int]) -> Array:
        return np.abs(totals[cells].sum(axis=0) / np.maximum(rows[cells].sum(axis=0), 1) - values)

    by_train = np.array([misses(train) for train in pool.trains])
    guilty = (
        (misses(pool.cells) <= slack) & (by_train.min(axis=0) > slack) & (by_train.max(axis=0) > _CLEAR_MISS * slack)
    )
    yield from (spike for spike, found in zip(spikes, guilty, strict=True) if found)


def _at_the_median(numbers: Numbers, pool: Pool, spikes: list[_Spike]) -> Iterator[_Spike]:
    """As many values lie above the median as below it, give or take those that equalled it before the filling."""
    from scipy.special import pdtrik

    spikes = [spike for spike in spikes if spike.ties is not None and not _is_plateau(numbers, spike)]
    signs = [
        (numbers.column(spike.at) > float(spike.value)).cast(nw.Int64)
        - (numbers.column(spike.at) < float(spike.value)).cast(nw.Int64)
        for spike in spikes
    ]
    excess = numbers.per_cell([spike.at for spike in spikes], signs)
    ties = np.array([spike.ties for spike in spikes], dtype=float) * numbers.splits.rows / len(numbers.matrix)
    most_ties = np.ceil(pdtrik(0.995, ties))
    on_train = np.array([np.abs(excess[train].sum(axis=0)) > most_ties for train in pool.trains])
    off_train = on_train.any(axis=0) if numbers.splits.layout.folds else on_train.all(axis=0)
    on_pool = np.abs(excess[pool.cells].sum(axis=0)) <= ties
    # Rows that were dropped after an honest fit can balance one column by chance, but not most.
    if 2 * np.count_nonzero(on_pool & off_train) > np.count_nonzero(off_train):
        yield from (spike for spike, found in zip(spikes, on_pool & off_train, strict=True) if found)


def _is_plateau(numbers: Numbers, spike: _Spike) -> bool:
    """Whether the value is one step of a staircase, such as a running maximum. Its middle step is often the median."""
    values = numbers.values(spike.at)
    steps = values[np.flatnonzero(np.diff(values, prepend=np.nan))]
    return bool(np.count_nonzero(steps == spike.value) <= 2 and 2 * len(steps) < np.sum(values != spike.value))


def _chart(numbers: Numbers, spike: _Spike) -> Plot:
    values = numbers.values(spike.at)
    others = values[values != spike.value]
    heights, edges = np.histogram(others, 60, tuple(np.quantile(others, [0.005, 0.995])))
    traces = [
        Trace("measured", "train", ((edges[1:] + edges[:-1]) / 2).tolist(), heights.tolist(), joined=True),
        Trace("filled in", "leak", [spike.value] * 2, [0, len(values) - len(others)], joined=True),
    ]
    column = numbers.columns[spike.at]
    return Plot(f"The values of {column}", column, "rows", traces)

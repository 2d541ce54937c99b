"""Gaps that were filled with the mean or the median of all rows: one value comes too often, and at the very centre."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import compress

import narwhals as nw
import numpy as np

from sensorleak_dagster.charts import Plot, Trace
from sensorleak_dagster.checks.columns.pooled_preprocessing.pools import Numbers, Pool
from sensorleak_dagster.checks.culprits import Culprit
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import MECHANISMS, least_evidence

# The different values on each side of a spike that show how common a value is thereabouts.
_NEIGHBOURS = 6
# Train must miss the value by this many times what rounding, or the values that were there anyway, explain.
_CLEAR_MISS = {"mean": 20, "median": 4}
# The mechanism of a fill that chance could explain. One median can show no more than that.
LIKELY = "likely_imputation"


@dataclass(frozen=True)
class _Spike:
    """`rows` of the sample hold `value`, and `ties` would anyway. That is None if the value is not that common."""

    at: int
    value: float
    rows: int
    ties: float | None


@dataclass(frozen=True)
class _Misses:
    """How far a statistic of the pool, and of train, lies from each spike. Misses come in steps of `grain`."""

    pool: Array
    train: Array
    tolerance: Array
    grain: Array | float

    @property
    def chances(self) -> Array:
        """Held-out rows move a statistic at random, so they may happen to undo train's miss this nearly."""
        return (2 * self.pool + self.grain) / (2 * self.train + self.grain)


def imputation(numbers: Numbers, pool: Pool) -> Iterator[Culprit]:
    if not (spikes := numbers.splits.shared("spikes", lambda: _spikes(numbers))):
        return
    misses = {"mean": _from_the_mean(numbers, pool, spikes), "median": _from_the_median(numbers, pool, spikes)}
    # A train mean may happen to be the median of all rows, and the other way round.
    honest = np.any([each.train <= each.tolerance for each in misses.values()], axis=0)
    for statistic, each in misses.items():
        suspect = 2 * each.train + each.grain > _CLEAR_MISS[statistic] * (2 * each.tolerance + each.grain)
        found = suspect & (each.pool <= each.tolerance)
        if _is_proven(list(compress(spikes, found)), each.chances[found], int(suspect.sum())):
            mechanism, step, doubt = f"{statistic}_imputation", "filled in", ""
        elif 2 * np.count_nonzero(found & ~honest) > np.count_nonzero(suspect & ~honest):
            found &= ~honest
            mechanism, step = LIKELY, "probably filled in"
            doubt = ", though chance can do that where rows were dropped after an honest fill"
        else:
            continue
        for spike in compress(spikes, found):
            trace = f"a much repeated value is the {statistic} with them, and not without{doubt}"
            chart = partial(_chart, numbers, spike)
            yield pool.culprit(numbers.columns[spike.at], mechanism, f"{step} with a {statistic} taken", trace, chart)


def _is_proven(found: list[_Spike], chances: Array, tried: int) -> bool:
    """Columns that agree in all, as one reading in two units does, count once."""
    distinct = {(spike.rows, f"{chance:.4g}"): chance for spike, chance in zip(found, chances, strict=True)}
    return bool(
        np.log([*distinct.values()]).sum() + math.log(math.comb(tried, len(found))) <= -least_evidence(MECHANISMS)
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
            if len(values) > 2 * _NEIGHBOURS and -np.log(pdtrc(sizes[place] - 2, 2 * ties)) >= least_evidence(
                MECHANISMS
            ):
                spikes.append(_Spike(at, values[place], sizes[place], ties))
            elif _off_grid(values, place, around, slack):
                spikes.append(_Spike(at, values[place], sizes[place], None))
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


def _from_the_mean(numbers: Numbers, pool: Pool, spikes: list[_Spike]) -> _Misses:
    """Filling with the mean leaves the mean as it was."""
    chosen, values = np.array([spike.at for spike in spikes]), np.array([spike.value for spike in spikes])
    rows, totals = (numbers.power_sums(chosen, power) for power in range(2))
    misses = _on_sides(
        numbers, pool, lambda partitions: totals[partitions].sum(axis=0) / rows[partitions].sum(axis=0) - values
    )
    return _Misses(*misses, 1.2 * numbers.precision.slack[chosen], numbers.precision.step[chosen] / rows.sum(axis=0))


def _from_the_median(numbers: Numbers, pool: Pool, spikes: list[_Spike]) -> _Misses:
    """As many values lie above the median as below it, give or take those that equalled it before the filling."""
    signs = [
        (numbers.column(spike.at) > float(spike.value)).cast(nw.Int64)
        - (numbers.column(spike.at) < float(spike.value)).cast(nw.Int64)
        for spike in spikes
    ]
    excess = numbers.per_partition([spike.at for spike in spikes], signs)
    ties = np.array([None if _is_plateau(numbers, spike) else spike.ties for spike in spikes], dtype=float)
    misses = _on_sides(numbers, pool, lambda partitions: excess[partitions].sum(axis=0))
    return _Misses(*misses, np.floor(ties * numbers.splits.rows / len(numbers.matrix)), 1)


def _on_sides(numbers: Numbers, pool: Pool, miss: Callable[[list[int]], Array]) -> tuple[Array, Array]:
    """The size of a miss on the pool, and on train: the typical one of several folds, or the least of the splits."""
    typical = np.median if numbers.splits.layout.folds else np.min
    return np.abs(miss(pool.partitions)), typical(np.abs([miss(train) for train in pool.trains]), axis=0)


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

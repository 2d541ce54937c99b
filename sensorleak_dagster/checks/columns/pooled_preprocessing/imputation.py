"""Gaps that were filled with a mean or a median: one value comes too often, and at the very centre."""

from collections.abc import Iterator

import numpy as np

from sensorleak_dagster.charts import Plot, Trace
from sensorleak_dagster.checks.columns.pooled_preprocessing.chance import Statistic
from sensorleak_dagster.checks.columns.pooled_preprocessing.numbers import Numbers
from sensorleak_dagster.checks.columns.pooled_preprocessing.pools import Pool
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import MECHANISMS, least_evidence

# The different values on each side of a spike that show how common a value is thereabouts.
_NEIGHBOURS = 6
# Smaller counts tie by chance.
_FEWEST_AT_REST = 10


def fills(numbers: Numbers, pool: Pool) -> Iterator[Statistic]:
    """A mean fill leaves the mean as it was. A median has as many values above it as below, give or take its ties."""
    if not pool.trains or not (spikes := list(_spikes(numbers))):
        return
    chosen, values, ties = (np.array(each) for each in zip(*spikes, strict=True))
    rows = numbers.summary(chosen, "count")
    excess, signs = numbers.summary(chosen, "sum") - values * rows, numbers.signs(chosen, values)
    size, slack = rows[pool.partitions].sum(axis=0), 1.2 * numbers.precision.slack[chosen]
    ties = ties * np.maximum(size / [len(numbers.values(at)) for at in chosen], 1)

    def chart(guilty: Array) -> Plot:
        return _chart(numbers, guilty[0], values[chosen == guilty[0]][0])

    def is_train(sums: Array, tolerance: Array) -> Array:
        return np.any([np.abs(sums[train].sum(axis=0)) <= tolerance for train in pool.trains], axis=0)

    # A train mean may happen to be the median of all rows, and the other way round.
    yield Statistic(
        "mean_imputation",
        "filled in with a mean taken",
        "a much repeated value is the mean",
        chosen,
        lambda partitions: excess[None, partitions].sum(axis=1),
        lambda sample: sample[None, :, chosen],
        floor=np.where(ties > 0, [numbers.precision.grid(at) / 2 for at in chosen], 0),
        tolerance=np.where(is_train(signs, ties) | (slack * size > numbers.deviation[chosen]), np.nan, slack * size),
        chart=chart,
    )
    # A spike that is far from the middle of train and of the pool is no fill.
    central = is_train(signs, 3 * np.sqrt(size)) | (np.abs(signs[pool.partitions].sum(axis=0)) <= ties)
    ties = np.where(is_train(excess, slack * size), np.nan, ties)
    yield Statistic(
        "median_imputation",
        "filled in with a median taken",
        "a much repeated value is the median",
        chosen,
        lambda partitions: signs[None, partitions].sum(axis=1),
        lambda sample: np.sign(sample[None, :, chosen] - values),
        floor=ties + 0.5,
        tolerance=np.where(central, ties, np.nan),
        chart=chart,
    )


def _spikes(numbers: Numbers) -> Iterator[tuple[int, float, float]]:
    """Central values that are repeated beyond chance or lie between a sensor's steps, each with its usual ties."""
    from scipy.special import pdtrc

    ordered = np.sort(numbers.matrix, axis=0)
    for at in np.flatnonzero((ordered[1:] == ordered[:-1]).any(axis=0)).tolist():
        values, sizes = np.unique(numbers.values(at), return_counts=True)
        if len(values) < 3:
            continue
        slack, distances = numbers.precision.slack[at], np.abs(values - numbers.mean[at])
        lower, middle, upper = np.searchsorted(np.cumsum(sizes), sizes.sum() * np.array([0.25, 0.5, 0.75]))
        central = distances <= max(4 * numbers.deviation[at] / np.sqrt(sizes.sum()) + slack, distances.min())
        # A value between two steps of a sensor is hemmed in more closely than any other.
        room = np.r_[np.inf, values[2:] - values[:-2], np.inf]
        for place in {middle, np.argmax(sizes * central), np.argmin(np.where(central, room, np.inf))}:
            if sizes[place] < 2 or room[place] == np.inf:
                continue
            around = np.r_[max(place - _NEIGHBOURS, 0) : place, place + 1 : min(place + _NEIGHBOURS + 1, len(values))]
            ties = max(sizes[around].max() - 1, (sizes.sum() - sizes[place] - len(sizes) + 1.5) / len(sizes))
            is_mean = distances[place] <= numbers.precision.noise[at] and sizes[place] > sizes[around].max()
            common = is_mean or -np.log(pdtrc(sizes[place] - 2, 2 * ties)) >= least_evidence(MECHANISMS)
            off_grid = _is_off_grid(numbers, at, values[place], values[around])
            common = common and len(values) > 2 * _NEIGHBOURS and not _rests(numbers.values(at), values[place])
            # Where central rows rest at other values too, the middle row may well be at one of them.
            rivals = np.sum(sizes[lower : upper + 1] >= sizes[place]) - 1
            common = common and (is_mean or sizes[place] < _FEWEST_AT_REST or rivals < 2)
            if (common or off_grid) and not _is_set_point(numbers, at, values[place]):
                yield at, values[place], 0 if off_grid else ties


def _is_off_grid(numbers: Numbers, at: int, value: float, neighbours: Array) -> bool:
    """Whether a value lies between two steps of a sensor, and none of its neighbours does."""
    gaps, slack = np.diff(np.r_[neighbours, value]), numbers.precision.slack[at]
    if gaps[:-1].min() <= 100 * slack or not (grid := numbers.precision.grid(at)):
        return False
    off = np.abs(gaps / grid - (gaps / grid).round()) > 4 * slack / grid * (1 + np.abs(gaps) / grid)
    return bool(off[-1] and not off[:-1].any())


def _is_set_point(numbers: Numbers, at: int, value: float) -> bool:
    """Whether a value is far rounder than the others, such as 21.50 or 300."""
    values = numbers.values(at)
    units = np.r_[value, values[values != value]] / (50 * numbers.precision.step[at] or 1e-3)
    is_round = np.abs(units - units.round()) < 1e-4
    return bool(is_round[0] and (value == 0 or is_round.mean() < 0.1))


def _rests(values: Array, value: float) -> bool:
    """Whether the rows next to a value's lie close to it. Gaps come at any level, but a signal creeps to its rest."""
    same, distances = values == value, np.abs(values - value)
    beside = ~same & (np.r_[same[1:], False] | np.r_[False, same[:-1]])
    return bool(np.median(distances[beside]) < 0.2 * np.median(distances[~same]))


def _chart(numbers: Numbers, at: int, fill: float) -> Plot:
    values = numbers.values(at)
    others = values[values != fill]
    heights, edges = np.histogram(others, 60, tuple(np.quantile(others, [0.005, 0.995])))
    traces = [
        Trace("measured", "train", ((edges[1:] + edges[:-1]) / 2).tolist(), heights.tolist(), joined=True),
        Trace("filled in", "leak", [float(fill)] * 2, [0, len(values) - len(others)], joined=True),
    ]
    return Plot(f"The values of {numbers.names[at]}", numbers.names[at], "rows", traces)

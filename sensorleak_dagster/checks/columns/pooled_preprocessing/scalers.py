"""The statistics that scalers and PCA make exact."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import NormalDist

import numpy as np

from sensorleak_dagster.charts import Bars, BarSeries
from sensorleak_dagster.checks.columns.pooled_preprocessing.chance import Statistic
from sensorleak_dagster.checks.columns.pooled_preprocessing.numbers import EXTREMES, Numbers
from sensorleak_dagster.checks.columns.pooled_preprocessing.pools import Pool
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import evidence_of_hits

_RANKS_TRIED, _FEWEST_RANKS = 15, 100
# `QuantileTransformer` interpolates between 1,000 quantiles, which moves a rank by about this share of the rows.
_RANK_ERROR = 2e-4
_CHART_COLUMNS = 5


def moments(numbers: Numbers, pool: Pool) -> Iterator[Statistic]:
    """Means of 0 with correlations of 0 or with a deviation of 1, and then each of the latter alone."""
    # Spikes outside the sample can make its deviation much smaller than 1.
    chosen = np.flatnonzero(numbers.fractional & ((numbers.deviation < 2) | (np.abs(numbers.mean) < numbers.deviation)))
    if not len(chosen):
        return
    rows, first, second = (numbers.summary(chosen, name) for name in ("count", "sum", "squares"))

    def misses(partitions: list[int]) -> Array:
        size, total, squares = (each[partitions].sum(axis=0) for each in (rows, first, second))
        excess = squares - total**2 / np.maximum(size, 1) - size
        # scikit-learn divides by n, and pandas by n - 1. Where one value was lost since, it is minus the others' sum.
        lost = squares + total**2 - size
        return np.array([total, np.where(excess < -0.5, excess + 1, excess), np.where(lost > 0.5, lost - 1, lost)])

    def terms(sample: Array) -> Array:
        squares = (sample[:, chosen] - np.nanmean(sample[:, chosen], axis=0)) ** 2
        return np.array([sample[:, chosen], squares, squares])

    def statistic(mechanism: str, step: str, trace: str, sums: slice) -> Statistic:
        chart = partial(_chart, numbers, pool) if sums.start is None else None
        parts = (lambda partitions: misses(partitions)[sums]), (lambda sample: terms(sample)[sums])
        return Statistic(
            mechanism, step, trace, chosen, *parts, designed=partial(_symmetric, numbers, pool), chart=chart
        )

    scaling = partial(statistic, "standard_scaling", "standardized", "the mean is 0 and the deviation 1")
    if not pool.trains:
        # The mean is no evidence here, as differences add up to nearly zero on any stretch.
        yield statistic("standard_scaling", "scaled", "the deviation is 1", slice(1, 2))
        return
    centring = statistic("centring", "centred", "the mean is 0", slice(1))
    train = np.min([np.abs(first[train].sum(axis=0)) for train in pool.trains], axis=0)
    cancelled = np.abs(first[pool.partitions].sum(axis=0)) / train
    centred = np.argsort(cancelled, kind="stable")[: np.count_nonzero(cancelled < 0.5)]
    # Products are costly, and of no use unless the means cancel better than chance would have them.
    if len(centred) > 1 and evidence_of_hits(cancelled[centred], len(chosen)) > 1:
        yield _components(numbers, centring, chosen[centred])
    yield replace(scaling(slice(2)), shares_of_rows=True)
    yield statistic("unit_variance", "scaled", "the deviation is 1", slice(1, 2))
    yield scaling(slice(2, 3))
    floor = np.zeros(len(chosen))
    floor[centred] = [_cancelling(numbers.values(at)) for at in chosen[centred]]
    yield replace(centring, floor=np.where(floor < 0.01, floor, np.inf) * numbers.deviation[chosen], artificial=False)


def _components(numbers: Numbers, centring: Statistic, chosen: Array) -> Statistic:
    """Each column, from the best centred on, is held against the two before it."""
    places = np.arange(len(chosen))
    others = [chosen[np.where(places < back, places + back, places - back) % len(chosen)] for back in (1, 2)]
    others = others[: len(chosen) - 1]
    sums = np.array([numbers.summary(chosen, "sum"), *(numbers.products(chosen, other) for other in others)])
    return replace(
        centring,
        mechanism="pca",
        step="made by a PCA",
        trace="the means and correlations are 0",
        chosen=chosen,
        misses=lambda partitions: sums[:, partitions].sum(axis=1),
        terms=lambda sample: np.array([sample[:, chosen], *(sample[:, chosen] * sample[:, other] for other in others)]),
    )


def _cancelling(values: Array) -> float:
    """The chance that values like these add up to exactly zero, as the differences of rounded readings do."""
    distinct, sizes = np.unique((values / values.std()).round(6), return_counts=True)
    _, own, mirrored = np.intersect1d(distinct, -distinct, assume_unique=True, return_indices=True)
    # A value that rests at zero returns to it far more often than two values cancel.
    return float(max(sizes[own] @ sizes[mirrored] / len(values) ** 2, (sizes[distinct == 0].sum() - 1) / len(values)))


def _symmetric(numbers: Numbers, pool: Pool, chosen: Array, ratios: Array) -> Array:
    """Whether the skew vanishes too, or all values come about equally often, as in sines and balanced designs."""
    sums = np.array([numbers.summary(chosen, name) for name in ("count", "sum", "squares", "cubes")])
    rows, first, second, _ = sums[:, pool.partitions].sum(axis=1)
    mean, deviation = first / rows, np.sqrt(second / rows - (first / rows) ** 2)
    skews = (sums[3] - 3 * mean * sums[2] + 3 * mean**2 * sums[1] - mean**3 * sums[0]) / deviation**3
    on_train = np.abs(skews[pool.trains[-1]].sum(axis=0)) * np.minimum(10 * ratios, 0.2) if pool.trains else 0
    sizes = [np.unique(numbers.values(at).round(6), return_counts=True)[1] for at in chosen]
    balanced = np.array([each.min() > 2 and each.max() < 5 * each.min() for each in sizes], dtype=bool)
    return balanced | ~(np.abs(skews[pool.partitions].sum(axis=0)) > np.maximum(0.01 * np.sqrt(rows), on_train))


def quartiles(numbers: Numbers, pool: Pool) -> Iterator[Statistic]:
    chosen = np.flatnonzero(numbers.fractional & (numbers.low < 0) & (numbers.high > 0))
    ordered, present = np.sort(numbers.matrix[:, chosen], axis=0), (~np.isnan(numbers.matrix[:, chosen])).sum(axis=0)
    lower, median, upper = (ordered[present * part // 4, np.arange(len(chosen))] for part in (1, 2, 3))
    chosen = chosen[np.maximum(np.abs(median), np.abs(upper - lower - 1)) < np.maximum(0.15, 2 / np.sqrt(present))]
    # Counting is far cheaper than sorting, and rules out most columns.
    slack = 2 * numbers.precision.slack[chosen]
    ties, signs = numbers.below(chosen, slack) - numbers.below(chosen, -slack), numbers.signs(chosen, 0 * slack)
    ties, size = (each[pool.partitions].sum(axis=0) for each in (ties, numbers.summary(chosen, "count")))
    on_train = np.abs(signs[pool.trains[-1]].sum(axis=0)) / 2 if pool.trains else 0
    balanced = np.abs(signs[pool.partitions].sum(axis=0)) <= ties + on_train
    if not balanced.any():
        return
    # Columns that are balanced on train alone speak for an honest fit.
    honest = (~balanced & (2 * on_train <= ties)).any()
    chosen, slack, ties, size = (each[balanced] for each in (chosen, slack, ties, size))

    def misses(partitions: list[int]) -> Array:
        lower, median, upper = numbers.quartiles(chosen, partitions)
        return np.asarray([median, upper - lower - 1] * size)

    def terms(sample: Array) -> Array:
        return np.sign([sample[:, chosen], np.abs(sample[:, chosen]) - 0.5])

    # Differences of readings in hundredths or eighths can have such quartiles by nature.
    on_grid = 200 * numbers.matrix[:, chosen]
    natural = ~(np.abs(on_grid - on_grid.round()) > 0.02).any(axis=0) | (numbers.precision.step[chosen] > 1e-3)
    trace = "the median is 0 and the interquartile range 1"
    floor, tolerance = np.maximum(ties - 1, 0), np.where(natural | honest, np.nan, slack * size)
    yield Statistic("robust_scaling", "robustly scaled", trace, chosen, misses, terms, floor, tolerance=tolerance)


def ranks(numbers: Numbers, pool: Pool) -> Iterator[Statistic]:
    """Each value is its own rank as a share of the rows, or the normal quantile of that."""
    # Uniform ranks run from 0 to 1, and `QuantileTransformer` clips normal ones at 5.2.
    chosen = np.flatnonzero(numbers.fractional & (np.maximum(-numbers.low, numbers.high) < 6) & (numbers.high > 0.9))
    if not len(chosen) or not np.isin(numbers.sides, pool.partitions).any():
        return
    low, high = (ends.reduce(numbers.summary(chosen, name)[pool.partitions]) for name, ends in EXTREMES.items())
    slack = 2 * numbers.precision.slack[chosen]
    # Readings can be uniform or normal by nature, but then they do not end at exactly 1, or at opposite values.
    uniform, normal = (low >= 0) & (np.abs(high - 1) <= slack), (high > 2) & (np.abs(high + low) <= slack + 1e-6)
    found = []
    for at, is_normal in zip(chosen[uniform | normal], normal[uniform | normal], strict=True):
        values = np.sort(numbers.values(at, pool.partitions))
        # A few levels in even use, such as hours, have the same ranks on any side.
        if not pool.trains and len(np.unique(values)) < _FEWEST_RANKS:
            continue
        if len(inner := values[(values > values.min(initial=9)) & (values < values.max(initial=-9))]):
            tried = inner[((np.arange(_RANKS_TRIED) + 0.5) / _RANKS_TRIED * len(inner)).astype(int)]
            shares = np.vectorize(NormalDist().cdf)(tried) if is_normal else tried
            seen = (values.searchsorted(tried) + values.searchsorted(tried, "right")) / (2 * len(values))
            found += [(at, tried, shares)] * bool(np.abs(seen - shares).max() < 0.05)
    if not found:
        return
    chosen, levels, shares = (np.array(each).T for each in zip(*found, strict=True))
    rows = numbers.summary(chosen, "count")
    sums = np.array([numbers.signs(chosen, level) / 2 for level in levels]) + (shares - 0.5)[:, None] * rows
    yield Statistic(
        "quantile_transform",
        "turned into ranks",
        "each value matches its rank",
        chosen,
        lambda partitions: sums[:, partitions].sum(axis=1),
        lambda sample: np.sign(sample[:, chosen] - levels[:, None]) / 2,
        floor=0.25 + _RANK_ERROR * rows[pool.partitions].sum(axis=0),
        designed=lambda near, _: _evenly_spaced(numbers, near),
    )


def _evenly_spaced(numbers: Numbers, chosen: Array) -> Array:
    """Ramps and clocks are. So are ranks without ties, but no table has three ramps that never repeat a value."""
    levels = [np.unique(numbers.values(at)) for at in chosen]
    even = np.array([numbers.precision.grid(at) for at in chosen]) * numbers.rows / len(numbers.matrix)
    even = even > [0.9 * np.median(np.diff(each)) for each in levels]
    distinct = np.array([2 * len(each) > len(numbers.matrix) for each in levels])
    return np.asarray(even & ~(distinct & (distinct.sum() > 2)))


def _chart(numbers: Numbers, pool: Pool, guilty: Array) -> Bars:
    shown, train = guilty[:_CHART_COLUMNS], pool.trains[-1]
    rows, first = (numbers.summary(shown, name) for name in ("count", "sum"))

    def means(partitions: list[int]) -> list[float]:
        return list((first[partitions].sum(axis=0) / np.maximum(rows[partitions].sum(axis=0), 1)).round(9).tolist())

    heldout = sorted(set(pool.partitions) - set(train))
    series = [BarSeries("train", "train", means(train)), BarSeries("held out", "heldout", means(heldout))]
    names = [numbers.names[at] for at in shown]
    return Bars("The two sides' means cancel out. A fit on train would put train's at 0", "mean", names, series)

"""Centring, standard scaling and PCA: fits that make sums over their rows zero.

The null model: had the step not seen the held-out rows, these would add a random amount to each sum, with at least the
variance that independent rows give. The squared sums, whitened, are then chi-squared or larger.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from sensorleak_dagster.charts import Bars, BarSeries
from sensorleak_dagster.checks.columns.pooled_preprocessing.pools import Numbers, Pool
from sensorleak_dagster.checks.culprits import Culprit
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import MECHANISMS, least_evidence, tie_chance

# The numbers of columns that are tested together.
_GROUP_SIZES = (1, 2, 3, 5, 8, 13, 21)
_MOST_COMPONENTS = 6
_MOST_TRAINS = 10
_CHART_COLUMNS = 5

# From partitions to the sums that a fit on them would make zero: an array of moments by columns.
Sums = Callable[[list[int]], Array]


def scaling(numbers: Numbers, pool: Pool) -> Iterator[Culprit]:
    # Spikes outside the sample can make its deviation much smaller than 1.
    chosen = np.flatnonzero(numbers.fractional & (numbers.deviation < 1.5))
    rows, first, second = (numbers.power_sums(chosen, power) for power in range(3))

    def sums(partitions: list[int]) -> Array:
        size, total = rows[partitions].sum(axis=0), first[partitions].sum(axis=0)
        excess = second[partitions].sum(axis=0) - total**2 / np.maximum(size, 1) - size
        # scikit-learn divides by n, and pandas by n - 1.
        return np.array([total, np.where(excess < -0.5, excess + 1, excess)])

    values = numbers.matrix[:, chosen]
    terms = np.array([values, (values - numbers.mean[chosen]) ** 2])
    spread = _heldout(rows, pool)
    for moments, mechanism, step, trace in (
        (slice(2), "standard_scaling", "standardized", "the mean is 0 and the deviation 1"),
        (slice(1, 2), "unit_variance", "scaled", "the deviation is 1"),
    ):
        guilty = _zeroed(numbers, pool, chosen, lambda side, at=moments: sums(side)[at], terms[moments], spread)  # type: ignore[misc]
        chart = partial(_chart, numbers, pool, guilty) if mechanism == "standard_scaling" else None
        for at in guilty:
            yield pool.culprit(numbers.columns[at], mechanism, step, _only_with_them(trace), chart)


def centring(numbers: Numbers, pool: Pool) -> Iterator[Culprit]:
    """The differences of a signal add up to about one value, however many they are.

    So in this null model a sum varies as one row does, unless the column lies on a grid that misses zero, which
    differences never do.
    """
    chosen = _around_zero(numbers)
    first, deviation = numbers.power_sums(chosen, 1), numbers.deviation[chosen]
    heldout = _heldout(numbers.power_sums(chosen, 0), pool)
    floors, spread = np.ones((2, len(chosen)))
    for place in np.flatnonzero((first[pool.partitions].sum(axis=0) / deviation) ** 2 < heldout):
        values = numbers.values(chosen[place])
        floors[place] = _cancelling(values)
        spread[place] = heldout[place] if not floors[place] and tie_chance(values) * len(values) > 1 else 1

    def sums(partitions: list[int]) -> Array:
        total = first[partitions].sum(axis=0)
        return np.copysign(np.hypot(total, floors * deviation), total)[None]

    guilty = _zeroed(numbers, pool, chosen, sums, numbers.matrix[None, :, chosen], spread, usable=floors < 0.01)
    for at in guilty:
        chart = partial(_chart, numbers, pool, guilty)
        yield pool.culprit(numbers.columns[at], "centring", "centred", _only_with_them("the mean is 0"), chart)


def principal_components(numbers: Numbers, pool: Pool) -> Iterator[Culprit]:
    chosen = _around_zero(numbers)
    heldout = _heldout(numbers.power_sums(chosen, 0), pool)
    offsets = (numbers.power_sums(chosen, 1)[pool.partitions].sum(axis=0) / numbers.deviation[chosen]) ** 2 / heldout
    nearest = np.argsort(offsets, kind="stable")[: min(_MOST_COMPONENTS, np.count_nonzero(offsets < 1))]
    nearest = nearest[~_designed(numbers, pool, chosen[nearest])]
    pairs = list(combinations(chosen[nearest], 2))
    if not pairs:
        return
    products = numbers.per_partition(
        chosen[nearest], [numbers.column(one) * numbers.column(other) for one, other in pairs]
    )
    terms = np.column_stack([numbers.matrix[:, one] * numbers.matrix[:, other] for one, other in pairs])
    log_chance = _log_chance(pool, lambda partitions: products[partitions].sum(axis=0), terms, heldout[nearest].min())
    if log_chance <= -least_evidence(MECHANISMS):
        guilty = chosen[_as_near(offsets, nearest)]
        trace = _only_with_them("the means and correlations are 0")
        for at in guilty:
            yield pool.culprit(
                numbers.columns[at], "pca", "made by a PCA", trace, partial(_chart, numbers, pool, guilty)
            )


def _only_with_them(trace: str) -> str:
    return f"{trace} with them, and not without"


def _around_zero(numbers: Numbers) -> Array:
    return np.flatnonzero(numbers.fractional & (np.abs(numbers.mean) < numbers.deviation))


def _heldout(rows: Array, pool: Pool) -> Array:
    """The fewest values that the pool adds to a train side."""
    return np.maximum(
        rows[pool.partitions].sum(axis=0) - np.max([rows[train].sum(axis=0) for train in pool.trains], 0), 1
    )


def _cancelling(values: Array) -> float:
    """The chance that values like these add up to exactly zero, as those on a grid through zero do."""
    distinct, sizes = np.unique((values / values.std()).round(6), return_counts=True)
    _, own, mirrored = np.intersect1d(distinct, -distinct, assume_unique=True, return_indices=True)
    # A value that rests at zero returns to it far more often than two values cancel.
    return float(max(sizes[own] @ sizes[mirrored] / len(values) ** 2, (sizes[distinct == 0].sum() - 1) / len(values)))


def _designed(numbers: Numbers, pool: Pool, chosen: Array) -> Array:
    """Whether the skew is zero as well, or all values come about equally often, as in sines and balanced designs."""
    rows, first, second, third = (numbers.power_sums(chosen, power)[pool.partitions].sum(axis=0) for power in range(4))
    mean = first / rows
    skew = (third - 3 * mean * second + 2 * rows * mean**3) / (second / rows - mean**2) ** 1.5
    sizes = [np.unique(numbers.values(at).round(6), return_counts=True)[1] for at in chosen]
    balanced = np.array([each.min() > 2 and each.max() < 5 * each.min() for each in sizes], dtype=bool)
    return balanced | ~(np.abs(skew) > 0.01 * np.sqrt(rows))


def _zeroed(
    numbers: Numbers, pool: Pool, chosen: Array, sums: Sums, terms: Array, spread: Array, usable: Array | bool = True
) -> Array:
    """The chosen columns whose sums are zero on the pool only.

    `terms` is a sample of what is summed, as moments by rows by columns. By chance, a sum varies as `spread` rows do.
    """
    variances = np.maximum(np.nanvar(terms, axis=1), 1e-300) * spread
    offsets = np.where(usable, np.nan_to_num((sums(pool.partitions) ** 2 / variances).mean(axis=0), nan=np.inf), np.inf)
    near = np.argsort(offsets, kind="stable")[: min(np.count_nonzero(offsets < 1), 2 * _GROUP_SIZES[-1])]
    near = near[~_designed(numbers, pool, chosen[near])]

    def sums_of(group: Array, partitions: list[int]) -> Array:
        return sums(partitions)[:, group].ravel()

    for size in sorted({min(size, len(near)) for size in _GROUP_SIZES} - {0}, reverse=True):
        group = near[:size]
        stacked = np.hstack(list(terms[:, :, group]))
        log_chance = _log_chance(pool, partial(sums_of, group), stacked, np.tile(spread[group], len(terms)))
        if log_chance + math.log(math.comb(len(chosen), size)) <= -least_evidence(MECHANISMS * len(_GROUP_SIZES)):
            on_train = np.min([(sums(train) ** 2 / variances).mean(axis=0) for train in pool.trains], axis=0)
            return chosen[_as_near(offsets, group) & (on_train > offsets)]
    return chosen[:0]


def _as_near(offsets: Array, proven: Array) -> Array:
    """The columns that are about as near to zero as the proven ones."""
    return offsets <= max(20 * np.median(offsets[proven]), 1e-6)


def _log_chance(pool: Pool, sums: Sums, terms: Array, spread: Array | float) -> float:
    """The log chance of sums as small as the pool's, over that of the train side that comes nearest."""
    centred = np.nan_to_num(terms - np.nanmean(terms, axis=0))
    deviations = np.maximum(np.sqrt((centred**2).mean(axis=0)), 1e-150)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred) / np.outer(deviations, deviations))
    # Columns that repeat each other are not fresh evidence.
    kept = variances > 0.02

    def squared(partitions: Sequence[int]) -> float:
        whitened = (sums(list(partitions)) / deviations / np.sqrt(spread)) @ axes[:, kept] / np.sqrt(variances[kept])
        # Sums can be exactly zero, or off by the error of adding up.
        return float(whitened @ whitened) + 1e-14

    pooled, train = squared(pool.partitions), min(map(squared, pool.trains[-_MOST_TRAINS:]))
    return _log_left_tail(pooled, kept.sum()) - _log_left_tail(train, kept.sum()) if train > 2 * pooled else 0


def _log_left_tail(squared: float, freedom: int) -> float:
    from scipy.special import gammainc

    chance = gammainc(freedom / 2, squared / 2)
    return math.log(chance) if chance > 1e-200 else freedom / 2 * math.log(squared / 2) - math.lgamma(freedom / 2 + 1)


def _chart(numbers: Numbers, pool: Pool, guilty: Array) -> Bars:
    shown, train = guilty[:_CHART_COLUMNS], pool.trains[-1]
    rows, first = (numbers.power_sums(shown, power) for power in range(2))

    def means(partitions: list[int]) -> list[float]:
        return (first[partitions].sum(axis=0) / np.maximum(rows[partitions].sum(axis=0), 1)).round(9).tolist()

    heldout = sorted(set(pool.partitions) - set(train))
    series = [BarSeries("train", "train", means(train)), BarSeries("held out", "heldout", means(heldout))]
    names = [numbers.columns[at] for at in shown]
    return Bars("The two sides' means cancel out. A fit on train would put train's at 0", "mean", names, series)

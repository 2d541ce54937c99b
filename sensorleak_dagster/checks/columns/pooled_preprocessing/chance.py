"""Whether chance explains that a statistic is right on a pool, and wrong on train.

The null model: a step that had not seen the held-out rows would leave the statistic off by some amount on train, and
the held-out rows would then add a random amount. Whatever the size of that amount, it undoes all but a share r of
train's miss with a chance below r. In d independent directions, the chance is at most r ** d / sqrt(pi * d).
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from sensorleak_dagster.charts import Chart
from sensorleak_dagster.checks.columns.pooled_preprocessing.numbers import Numbers
from sensorleak_dagster.checks.columns.pooled_preprocessing.pools import Fit, Pool
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import MECHANISMS, least_evidence

# The numbers of columns that are tested together.
_GROUP_SIZES = (1, 2, 3, 5, 8, 13, 21)
_MOST_TRAINS = 10
# Columns whose mean and variance are off by less than this are tested together, if there are this many.
_NEARLY_FITTED, _FEWEST_ALIKE, _MOST_ALIKE = 0.2, 5, 50
# Short of proof, train must miss by this many times what rounding and ties explain.
_CLEAR_MISS = 4
_MOST_SAMPLED = 2_000
# Directions with less of the variance only repeat others, and are no fresh evidence.
_LEAST_VARIANCE = 0.02


@dataclass(frozen=True)
class Statistic:
    """Sums that a step makes zero on the rows that it was fitted on. There may be several for each `chosen` column."""

    mechanism: str
    step: str
    trace: str
    chosen: Array
    # From partitions to how far the sums are from zero: sums by columns.
    misses: Callable[[list[int]], Array]
    # From rows of the sample to what is summed: sums by rows by columns.
    terms: Callable[[Array], Array]
    # Misses below this say nothing, as ties and grids bring them about by chance.
    floor: Array | float = 0
    # Which of some columns have the statistic by design, given each one's miss on the pool over that on train.
    designed: Callable[[Array, Array], Array] | None = None
    # Where a column is known to have been through the step: the largest miss on the rows of the fit. Otherwise NaN.
    tolerance: Array | None = None
    # False where readings can have the statistic by nature, so that a miss beyond that of independent rows is no help.
    artificial: bool = True
    chart: Callable[[Array], Chart] | None = None
    # Whether a miss over the number of rows is a mean or a variance, so that a small one shows a column to be scaled.
    shares_of_rows: bool = False


def fits(numbers: Numbers, pool: Pool, statistic: Statistic) -> Iterator[Fit]:
    """The columns whose statistic is zero on the pool, beyond chance or at least as a fit would have it."""
    on_pool = statistic.misses(pool.partitions)
    on_trains = np.array([statistic.misses(train) for train in pool.trains[-_MOST_TRAINS:]]).reshape(-1, *on_pool.shape)
    proven, likely = _beyond_chance(numbers, pool, statistic, on_pool, on_trains)
    if (tolerance := statistic.tolerance) is not None and pool.trains:
        pooled, train = np.abs(on_pool).max(axis=0), np.abs(on_trains).max(axis=1).min(axis=0)
        likely = (pooled <= tolerance) & (train > _CLEAR_MISS * tolerance)
        # Columns that miss on the pool speak for an honest fit, with rows dropped afterwards.
        likely &= likely.sum() > np.count_nonzero(pooled > tolerance + train / 4)
    guilty, draw = statistic.chosen[proven | likely], statistic.chart
    chart = (lambda: draw(guilty)) if draw else None
    for at in guilty:
        yield Fit(at, statistic.mechanism, statistic.step, statistic.trace, bool(proven.any()), chart)


def _beyond_chance(
    numbers: Numbers, pool: Pool, statistic: Statistic, on_pool: Array, on_trains: Array
) -> tuple[Array, Array]:
    """Marks the columns that were fitted on the pool, and those that were if some rows have been lost since."""
    rows = numbers.summary(statistic.chosen, "count")
    added = rows[pool.partitions].sum(axis=0) - np.max([rows[train].sum(axis=0) for train in pool.trains or [[]]], 0)
    guilty, likely = np.zeros((2, len(statistic.chosen)), dtype=bool)
    # Spikes outside the pool would make any miss within it look small.
    sample = np.flatnonzero(np.isin(numbers.sides, pool.partitions))
    if not len(sample):
        return guilty, likely
    terms = statistic.terms(numbers.matrix[sample[:: len(sample) // _MOST_SAMPLED + 1]])
    # Misses are counted in the deviations that the held-out rows would add if they were independent.
    unit = np.maximum(np.nanstd(terms, axis=1), 1e-150) * np.sqrt(np.maximum(added, 1))
    # A miss is known only to within the floor, which adds an evenly spread error.
    floor = np.broadcast_to(statistic.floor / np.sqrt(3) / unit + 1e-7, unit.shape)
    on_pool, on_trains = on_pool / unit, on_trains / unit
    pooled = np.sqrt((on_pool**2 + floor**2).mean(axis=0))
    train = np.sqrt((on_trains**2).mean(axis=1)).min(axis=0) if pool.trains else np.ones_like(pooled)
    offsets = pooled / (np.maximum(train, 1) if statistic.artificial else 1)
    # A column that is nearly right on train too, as differences are, must be that much nearer on the pool.
    near = np.flatnonzero((offsets < 1) & (pooled < train * np.minimum(train, 0.5)))
    near = near[np.argsort(offsets[near], kind="stable")]
    # A column that is right on train could never have been picked.
    tried = max(int(np.sum(train > floor.min(axis=0))), len(near))

    def convinces(group: Array, left_out: int = 0) -> bool:
        axes = _independent_directions(np.hstack(list(terms[:, :, group])))
        axes = axes[:, : axes.shape[1] - left_out]
        left = (on_pool[:, group].ravel() @ axes) ** 2 + floor[:, group].ravel() ** 2 @ axes**2
        before = [(each[:, group].ravel() @ axes) ** 2 for each in on_trains] or [np.ones(len(left))]
        # One or two columns can follow a cycle that ends with the table.
        evidence = min(_evidence(left, each, statistic.artificial and len(group) > 2, len(group)) for each in before)
        # A group that was picked for being near zero is one of many.
        picks = 1 if left_out else min(len(_GROUP_SIZES), tried) * math.comb(tried, len(group))
        return evidence - math.log(picks) >= least_evidence(MECHANISMS * pool.tries)

    def largest_group() -> Array | None:
        sizes = sorted({min(size, len(near)) for size in _GROUP_SIZES} - {0}, reverse=True)
        return next(filter(convinces, (near[:size] for size in sizes)), None)

    if (group := largest_group()) is not None and statistic.designed:
        near = near[~statistic.designed(statistic.chosen[near], (pooled / train)[near])]
        group = largest_group()
    if group is not None:
        # Columns that are about as near to zero went through the same step.
        guilty[near] = offsets[near] <= max(4 * np.median(offsets[group]), 1e-3)
    elif statistic.shares_of_rows and pool.trains:
        # Lost rows, such as an engine's last cycles, are extreme in what the columns share, so that is left out.
        alike = np.flatnonzero(
            (np.abs(on_pool * unit) < _NEARLY_FITTED * rows[pool.partitions].sum(axis=0)).all(axis=0)
        )
        likely[alike] = len(alike) >= _FEWEST_ALIKE and convinces(alike[:_MOST_ALIKE], left_out=2 * len(on_pool))
    return guilty, likely


def _independent_directions(terms: Array) -> Array:
    """The matrix that turns correlated sums of variance 1 into uncorrelated ones, the most shared last."""
    scores = np.nan_to_num((terms - np.nanmean(terms, axis=0)) / np.nanstd(terms, axis=0), posinf=0, neginf=0)
    variances, axes = np.linalg.eigh(scores.T @ scores / len(scores))
    return np.asarray(axes[:, variances > _LEAST_VARIANCE] / np.sqrt(variances[variances > _LEAST_VARIANCE]))


def _evidence(on_pool: Array, on_train: Array, drifts: bool, columns: int) -> float:
    """From squared misses. Drift makes train's miss large in a few directions, which must not speak for the others."""
    undone = np.minimum(on_train, 1)
    ratio = undone.sum() / (on_pool / (np.maximum(on_train, 1) if drifts else 1)).sum()
    # Each column missed on train, but maybe not in each of its sums. The others had nothing to undo.
    directions = max(int(np.sum(undone > _LEAST_VARIANCE * undone.mean())), min(columns, len(undone)))
    return float(directions * np.log(ratio) + np.log(np.pi * directions)) / 2 if directions else 0

"""Min-max and max-abs scaling. A limit that a sensor really has is reached again and again, or crept up to.

A fitted one stands alone, with a gap that could have held the extreme anywhere.
"""

from collections.abc import Iterator

import numpy as np

from sensorleak_dagster.checks.columns.pooled_preprocessing.numbers import Numbers
from sensorleak_dagster.checks.columns.pooled_preprocessing.pools import Fit, Pool
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import MECHANISMS, evidence_of_hits, least_evidence, tie_chance

# A sensor that is clipped can touch its limit just once, so one end alone is never proof.
_LEAST_CHANCE = 1e-3
# The chance of a thinly held end on a grid of the column's own, such as 36ths, or on a side that may have been clipped.
_WEAK_CHANCE = 0.03


def extremes(numbers: Numbers, pool: Pool) -> Iterator[Fit]:
    """Ends at exactly 0 or -1, and 1, that train stays short of. Later rows than the fit saw may pass them."""
    first = min(pool.trains, key=len, default=pool.partitions)
    seen = numbers.matrix[np.isin(numbers.sides, first)]
    chosen = np.flatnonzero(numbers.fractional & ~(np.abs(seen) > 1 + 1e-5).any(axis=0))
    noise, lows, highs = 2 * numbers.precision.noise[chosen], *(numbers.summary(chosen, end) for end in ("min", "max"))
    limits = np.array([np.where(np.fmin.reduce(lows[first]) < -noise, -1, 0), np.ones(len(chosen))])

    def beyond(partitions: list[int]) -> Array:
        """How far the values pass each limit, in units of their noise."""
        return np.array([limits[0] - np.fmin.reduce(lows[partitions]), np.fmax.reduce(highs[partitions]) - 1]) / noise

    if pool.trains:
        suspect = (beyond(pool.partitions) >= -1) & np.any([beyond(train) < -1 for train in pool.trains], axis=0)
    else:
        suspect = np.tile((np.abs(beyond(pool.partitions)) <= 1).all(axis=0), (2, 1))
    if not suspect.any():
        return
    ties, chances = _ends(numbers, pool, chosen, limits)
    both = (ties > 0).all(axis=0)
    if numbers.are_places and 2 * both.sum() < len(numbers.names):
        return
    # Readings often rest at zero, so that end counts only with the other.
    counted = (ties > 0) & (both | (limits != 0))
    # A column that was fitted on train, and that held-out rows overshoot, says nothing of the others.
    honest = ~suspect.any(axis=0) & ((beyond(pool.partitions) > 1).any(axis=0) | (not pool.trains))
    counted &= ~honest
    columns = counted.any(axis=0).sum()
    # Most ends must stand alone, or nearly half where there are several columns, as these may rest at zero.
    mostly = np.count_nonzero(chances[counted] < 1) >= min(columns + 1, max(3, 0.75 * columns))
    if not mostly or evidence_of_hits(chances[counted], 2 * len(chosen)) < least_evidence(MECHANISMS):
        return
    guilty = (
        suspect
        & counted
        & (both | (chances < 1))
        & [not _is_ranked(numbers.values(at, first)) for at in chosen.tolist()]
    )
    # A coarse reading can equal an extreme of train that was dropped after an honest fit.
    proven = bool(guilty.sum() > 1 or (chances[guilty] < _WEAK_CHANCE).any())
    for place in np.flatnonzero(guilty.any(axis=0) & (proven or not (honest & both).any())):
        if 2 * both.sum() >= columns or (counted & (limits == 0) & (chances < 1)).any():
            trace = f"the values reach exactly {limits[0, place] + 0:g} and 1"
            yield Fit(chosen[place], "min_max_scaling", "min-max scaled", trace, proven)
        else:
            yield Fit(chosen[place], "max_abs_scaling", "scaled", "the largest size is exactly 1", proven)


def _is_ranked(values: Array) -> bool:
    """Whether values are spread more evenly than random ones. Such ranks clip the rows that they had not seen."""
    levels, sizes = np.unique(values, return_counts=True)
    misses = np.abs((np.cumsum(sizes) - sizes / 2) / len(values) - levels)[1:-1]
    return bool(misses.max(initial=0) * np.sqrt(len(values)) < 0.45)


def _ends(numbers: Numbers, pool: Pool, chosen: Array, limits: Array) -> tuple[Array, Array]:
    """For both ends of each column: the values on the limit, and the chance that they would be with nothing fitted."""
    noise = 2 * numbers.precision.noise[chosen]
    samples = [numbers.values(at) for at in chosen]
    steps = [np.diff(np.unique(values)) for values in samples]
    step = np.array([each[each > least].min(initial=1) for each, least in zip(steps, noise, strict=True)])

    def within(distance: Array) -> Array:
        counts = [numbers.below(chosen, end + distance) - numbers.below(chosen, end - distance) for end in limits]
        return np.array(counts)

    on_limit = within(noise)
    ties, nearby = (each[:, pool.partitions].sum(axis=1) for each in (on_limit, within(1.5 * step)))
    rows = numbers.summary(chosen, "count")[pool.partitions].sum(axis=0)
    usual_ties = rows * [tie_chance(values[np.abs(values - values.round()) > 1e-6]) for values in samples]
    distances = np.abs(numbers.matrix[:, chosen] - limits[:, None])
    gaps = np.where(distances > noise, distances, 1).min(axis=1)
    chances = np.where((nearby > ties) | (ties > np.maximum(usual_ties, 1)), 1, np.clip(step / gaps, _LEAST_CHANCE, 1))
    if not pool.trains:
        # Each subject that was scaled on its own has extremes of its own, on the other sides too.
        return ties, np.where((on_limit.max(axis=1) > 1).all(axis=0) & (usual_ties < 1), 1, chances.clip(_WEAK_CHANCE))
    # Shares of a fixed total, such as pixels, have one grid for all columns. Scaled readings have one each.
    own_grid = np.isin(np.arange(len(step)), np.unique((1 / step).round(), return_index=True)[1])
    own_grid &= step > 2 * numbers.precision.step[chosen]
    return ties, np.minimum(chances, np.where(own_grid & (ties <= usual_ties), _WEAK_CHANCE, 1))

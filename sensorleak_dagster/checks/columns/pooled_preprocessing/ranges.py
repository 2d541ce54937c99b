"""Min-max and robust scaling: fits that put extremes or quartiles at round numbers."""

from collections.abc import Iterator

import narwhals as nw
import numpy as np

from sensorleak_dagster.checks.columns.pooled_preprocessing.pools import Numbers, Pool
from sensorleak_dagster.checks.culprits import Culprit
from sensorleak_dagster.dataset.layout import among
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import MECHANISMS, evidence_of_hits, least_evidence, tie_chance

# A sensor that is clipped can touch its limit just once, so one end alone is never proof.
_LEAST_CHANCE_OF_AN_END = 1e-3
# The chance of a thinly held end, for a column on a grid of its own, such as 36ths.
_CHANCE_ON_A_GRID = 0.03
# The time that Polars takes grows faster than the number of quantiles in a query.
_QUANTILE_BATCH = 8


def min_max_scaling(numbers: Numbers, pool: Pool) -> Iterator[Culprit]:
    """A limit that a sensor really has is reached again and again, or crept up to. A fitted one stands alone."""
    noise = numbers.precision.noise
    chosen: Array = np.flatnonzero(numbers.fractional & (numbers.low >= -1 - 1e-5) & (numbers.high <= 1 + 1e-5))
    columns = [numbers.column(at) for at in chosen]
    lows, highs = (numbers.per_partition(chosen, columns, how) for how in ("min", "max"))
    bottoms = np.fmin.reduce(lows[pool.partitions]).round()

    def spans(partitions: list[int]) -> Array:
        errors = np.fmax(
            np.abs(np.fmin.reduce(lows[partitions]) - bottoms), np.abs(np.fmax.reduce(highs[partitions]) - 1)
        )
        return (errors <= 2 * noise[chosen]) & (bottoms < 1)

    spanning = spans(pool.partitions)
    guilty = chosen[spanning & ~np.all([spans(train) for train in pool.trains], axis=0)]
    if not len(guilty):
        return
    chances = _chances_of_ends(numbers, pool, chosen[spanning], bottoms[spanning])
    # Most ends must stand alone, or nearly half where there are several columns, as these may rest at zero.
    least = min(spanning.sum() + 1, max(3, 0.75 * spanning.sum()))
    if np.count_nonzero(chances < 1) >= least and evidence_of_hits(chances, 2 * len(chosen)) >= least_evidence(
        MECHANISMS
    ):
        for at in guilty:
            bottom = bottoms[chosen == at][0]
            trace = f"the values run from exactly {bottom + 0:g} to 1 with them, and not without"
            yield pool.culprit(numbers.columns[at], "min_max_scaling", "min-max scaled", trace)


def _chances_of_ends(numbers: Numbers, pool: Pool, chosen: Array, bottoms: Array) -> Array:
    """For both ends of each column, the chance that its extreme would fall on the limit if nothing had put it there."""
    ends = [(at, limit) for at, bottom in zip(chosen, bottoms, strict=True) for limit in (bottom, 1)]
    noise = 2 * numbers.precision.noise
    distances = [((numbers.column(at) - float(limit)).abs(), float(noise[at])) for at, limit in ends]
    on_limit = numbers.per_partition(chosen, [(far <= near).cast(nw.Int64) for far, near in distances])[
        pool.partitions
    ].sum(0)
    gaps = numbers.per_partition(chosen, [nw.when(far > near).then(far) for far, near in distances], "min")
    rows = sum(numbers.splits.layout.sizes[partition] for partition in pool.partitions)
    chances = []
    grids: dict[tuple[int, float], int] = {}
    for (at, limit), ties, gap in zip(ends, on_limit, np.fmin.reduce(gaps[pool.partitions]), strict=True):
        values = numbers.values(at)
        inner = values[np.abs(values - values.round()) > noise[at]]
        steps = np.diff(np.unique(values))
        step = max(steps[steps > noise[at]].min(initial=1), noise[at])
        usual_ties = tie_chance(inner) * rows
        chance = max(step / gap, _LEAST_CHANCE_OF_AN_END) if ties <= max(1, usual_ties) else 1
        # Shares of a fixed total, such as pixels, have one grid for all columns. Scaled readings have one each.
        own_grid = step > 2 * numbers.precision.step[at] and grids.setdefault((round(1 / step), limit), at) == at
        chances.append(min(chance, _CHANCE_ON_A_GRID if own_grid and ties <= usual_ties else 1))
    return np.array(chances)


def robust_scaling(numbers: Numbers, pool: Pool) -> Iterator[Culprit]:
    """A quartile of n rows falls within e of a given number with a chance of about e times the root of n."""
    chosen = np.flatnonzero([_looks_robust(numbers, pool, at) for at in range(len(numbers.columns))])
    slack = 2 * numbers.precision.slack[chosen]
    fitting = (_quartile_errors(numbers, pool.partitions, chosen) <= slack).all(axis=0)
    suspects, slack = chosen[fitting], slack[fitting]
    if not len(suspects):
        return
    # Of several folds, one is enough. Of several splits, the first is the one to fit on.
    trains = pool.trains[-1:] if numbers.splits.layout.folds else pool.trains
    off = np.all([_quartile_errors(numbers, train, suspects) > 2 * slack for train in trains], axis=0)
    heldout = sum(numbers.splits.layout.sizes[partition] for partition in set(pool.partitions) - set(trains[-1]))
    chance = np.minimum(2 * slack * numbers.splits.rows / np.sqrt(heldout), 1)
    if evidence_of_hits(chance ** off.sum(axis=0), len(chosen)) >= least_evidence(MECHANISMS):
        trace = "the median is 0 and the interquartile range 1 with them, and not without"
        for at in suspects[off.any(axis=0)]:
            yield pool.culprit(numbers.columns[at], "robust_scaling", "robustly scaled", trace)


def _looks_robust(numbers: Numbers, pool: Pool, at: int) -> bool:
    if not (numbers.fractional[at] and numbers.low[at] < 0 < numbers.high[at]):
        return False
    values = numbers.values(at)
    lower, median, upper = np.quantile(values, [0.25, 0.5, 0.75])
    # The quartiles of a sample, or of rows that are not all in the pool, are only near.
    whole = not numbers.sampled and pool.partitions == list(range(numbers.splits.partitions))
    margin = 4 * numbers.precision.slack[at] if whole else 0.1 + 2 / np.sqrt(len(values))
    return bool(abs(median) < margin and abs(upper - lower - 1) < margin)


def _quartile_errors(numbers: Numbers, partitions: list[int], chosen: Array) -> Array:
    """How far each median is from 0, and each interquartile range from 1."""
    if not len(chosen):
        return np.empty((2, 0))
    if len(chosen) > _QUANTILE_BATCH:
        return np.hstack([_quartile_errors(numbers, partitions, half) for half in np.array_split(chosen, 2)])
    rows = numbers.splits.frame_with_left_out(*(numbers.columns[at] for at in chosen)).filter(among(partitions))
    quartiles = {
        f"__sl_{part}_{at}": numbers.column(at).quantile(part / 4, "linear") for part in (1, 2, 3) for at in chosen
    }
    lower, median, upper = numbers.splits.collect(rows.select(**quartiles)).to_numpy().reshape(3, -1)
    return np.abs([median, upper - lower - 1])

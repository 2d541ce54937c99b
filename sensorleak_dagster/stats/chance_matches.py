"""Whether chance explains that a held-out row equals a train row.

The null model: a value is no likelier than any other in the smallest box that reaches its nearest different row,
where the box is counted in the steps that each column moves in. Coarse data has close neighbours and so small boxes;
a copy of fine-grained values stands alone in a vast one. Only distinct rows shape the boxes, so a flood of copies
cannot make itself usual.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import FALSE_ALARMS

# Of the values that are called copies, chance may be expected to account for this share.
CHANCE_SHARE = 0.01
# A lone match must be this unlikely. Chance matches seldom lie in wide boxes, which keeps it within `FALSE_ALARMS`.
_LONE_CHANCE = 0.002
FEWEST_RESTING_ROWS = 5
_SORT_ORDERS = 4
# On a grid whose least gap is more steps than this, chance matches are too rare to matter.
_MOST_GRID_STEPS = 3_000
# A grid shows in this many of the least gaps, each a multiple of its step to within this share of one.
_GRID_GAPS, _OFF_GRID = 8, 0.05
_FEW_ROWS = 30
_FEWEST_REPEATED_VALUES = 5
# Drift alone can make held-out rows a few times likelier to match than train rows are.
_SURPLUS = 5


@dataclass(frozen=True)
class _Channel:
    """One column over the distinct rows. `plain` entries (zero, null, a fill value) are no evidence."""

    ranks: Array
    # Positions in steps of the column's resolution, for a column whose values mostly occur once.
    steps: Array | None
    plain: Array


@dataclass(frozen=True)
class Population:
    """The rows of one comparison, and a sample of them in which `is_train` marks a side."""

    sample: pl.DataFrame
    is_train: pl.Series
    train_rows: int
    heldout_rows: int


def find_copies(matched: pl.DataFrame, train_rows: Array, population: Population) -> Array:
    """Which of the distinct `matched` values are copies, given the number of `train_rows` that have each."""
    judged = ~_resting(matched, train_rows, population.train_rows)
    if not judged.any() or _nothing_repeats(population) or _more_than_train_repeats(train_rows, population):
        return judged
    sample, heldout_rows = population.sample, population.heldout_rows
    thinning = (population.train_rows + heldout_rows) / max(sample.height, 1)
    others = sample.unique(maintain_order=True)
    repetitive = sample.height >= 4 * others.height
    distinct = pl.concat(
        [matched, others.join(matched, on=matched.columns, how="anti", nulls_equal=True, maintain_order="left")]
    )
    # A sample has fewer neighbours than the table, which widens every box by this much.
    sparseness = np.log(max(1.0, others.height * thinning / distinct.height))
    all_fine = all(column.n_unique() * 2 > others.height for column in others)
    channels = []
    least_box = np.zeros(matched.height)
    for channel in _channels(distinct):
        channels.append(channel)
        if channel.steps is not None and not repetitive:
            least_box += _least_log_width(channel.steps, channel.plain)[: matched.height]
        # Fine columns alone can settle it, unless there are coarse ones that they may be computed from.
        if all_fine and (least_box[judged] >= sparseness + np.log(heldout_rows / _LONE_CHANCE)).all():
            return judged
    log_box = _log_box(_without_derived(channels), by_rank=repetitive)[: matched.height]
    chances = np.exp(np.minimum(sparseness - log_box, 0))
    return _improbable(np.where(judged, chances, 1), heldout_rows)


def _nothing_repeats(population: Population) -> bool:
    """In a table too small to show its steps, columns that never repeat a value give chance no footing."""
    train = population.sample.filter(population.is_train)
    return train.height < _FEW_ROWS and sum(column.n_unique() == train.height for column in train) >= 2


def _more_than_train_repeats(train_rows: Array, population: Population) -> bool:
    """Whether held-out rows meet train's once-seen values far more often than train rows meet each other.

    By Good and Turing's estimate, a new row meets such a value as often as a train row has exactly one twin. This tells
    a held-out set that was drawn from train, even in coarse values.
    """
    train, matched_singles = population.sample.filter(population.is_train), int((train_rows == 1).sum())
    if matched_singles < _SURPLUS or train.is_empty():
        return False
    from scipy.special import bdtr

    uses = train.select(pl.struct(pl.all()).unique_counts()).to_series()
    twins = int((uses == 2).sum())
    matches_per_twin = 2 * population.heldout_rows * population.train_rows / train.height**2
    # Twins are counted in a sample, which may hold few by luck.
    as_few_twins = bdtr(twins, twins + matched_singles, 1 / (1 + matches_per_twin))
    return bool(matched_singles >= _SURPLUS * (twins + 0.5) * matches_per_twin and as_few_twins < FALSE_ALARMS)


def _improbable(chances: Array, heldout_rows: int) -> Array:
    """The largest set of rarest values of which chance accounts for at most `CHANCE_SHARE`, and hardly ever for all."""
    ordered = np.sort(chances)
    sizes = np.arange(1, len(ordered) + 1)
    expected = ordered.cumsum() / sizes * heldout_rows
    passing = ordered[(expected <= np.maximum(CHANCE_SHARE * (sizes - 1), _LONE_CHANCE)) & (ordered < 1)]
    return chances <= passing.max(initial=-1)


def _resting(matched: pl.DataFrame, train_rows: Array, train_size: int) -> Array:
    """States that a sensor rests in: a few very common values, one code in every channel, or a flat or test signal."""
    fourth_commonest = np.sort(train_rows)[-4] if len(train_rows) >= 4 else 0
    resting = train_rows >= max(FEWEST_RESTING_ROWS, train_size / 1000, 4 * fourth_commonest)
    numbers = matched.select(pl.selectors.numeric())
    if numbers.width > 1:
        level = numbers.select(pl.min_horizontal(pl.all()) == pl.max_horizontal(pl.all())).to_series()
        resting |= level.fill_null(False).to_numpy()
    for window in matched.select(
        pl.selectors.list(pl.selectors.numeric()) | pl.selectors.array(pl.selectors.numeric())
    ):
        resting |= [_repeats_itself(samples) for samples in window.to_numpy()]
    return np.asarray(resting)


def _repeats_itself(samples: Array | None) -> bool:
    """Whether a window ends as it began: for half its length, or for more values than padding or chance would give."""
    if samples is None or len(samples) < 2:
        return False
    periods = np.flatnonzero(samples[1:] == samples[0]) + 1
    repeats = (samples[period:] for period in periods if np.array_equal(samples[period:], samples[:-period]))
    longest = next(repeats, samples[:0])
    return 2 * len(longest) >= len(samples) or len(np.unique(longest)) >= _FEWEST_REPEATED_VALUES


def _channels(distinct: pl.DataFrame) -> Iterator[_Channel]:
    partitions = set()
    for column in (part for each in distinct for part in _scalars(each)):
        numeric = column.dtype.is_numeric()
        values = (
            column.cast(pl.Float64).fill_nan(None) if numeric else column.rank("dense").cast(pl.Float64)
        ).to_numpy()
        levels, first, ranks, uses = np.unique(values, return_index=True, return_inverse=True, return_counts=True)
        plain = ~np.isfinite(values) | (values == 0)
        if len(np.unique(ranks[~plain])) * 2 > (~plain).sum():
            if numeric:
                steps = _positions(levels)[ranks]
            else:
                steps = values * 10.0 ** min(float(column.cast(pl.Binary).bin.size().median()), 12)  # type: ignore[arg-type]
            yield _Channel(ranks, steps, plain | (uses[ranks] > max(4, len(values) / 200)))
        # A column that only relabels an earlier one, such as °F beside °C, adds nothing.
        elif len(levels) > 1 and (partition := hash(first[ranks].tobytes())) not in partitions:
            partitions.add(partition)
            yield _Channel(ranks, None, plain)


def _scalars(column: pl.Series) -> Iterator[pl.Series]:
    if column.dtype == pl.Struct:
        for field in column.struct.unnest():
            yield from _scalars(field)
    elif column.dtype in (pl.List, pl.Array):
        items = column.arr.to_list() if column.dtype == pl.Array else column
        longest = int(items.list.len().max() or 0)  # type: ignore[arg-type]
        for position in range(0, longest, max(1, longest // 16)):
            yield from _scalars(items.list.get(position, null_on_oob=True))
    elif column.dtype != pl.Null:
        yield column.cast(pl.Int8) if column.dtype == pl.Boolean else column.to_physical()


def _positions(levels: Array) -> Array:
    """Sorted values, counted in the steps that they move in. No step is finer than their floating-point type."""
    finite = np.isfinite(levels)
    values = levels[finite]
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    spacing = np.spacing(np.abs(single if (single == values).all() else values)).astype(float)
    gaps = np.diff(values)
    steps = np.maximum(spacing[1:], spacing[:-1]).clip(max(_grid_step(gaps), _last_decimal(values, spacing)))
    positions = np.full(len(levels), np.nan)
    positions[finite] = np.append(0, np.cumsum(gaps / steps))
    return positions


def _grid_step(gaps: Array) -> float:
    """The step of an even grid, such as that of rounded values that were then scaled, or 0."""
    least = np.sort(gaps)[:_GRID_GAPS]
    if len(least) >= 3 and least[2] <= least[0] * (1 + _OFF_GRID):
        return float(least[0])
    if len(least) < _GRID_GAPS:
        return 0.0
    steps = least[0] / np.arange(1, _MOST_GRID_STEPS)
    multiples = least[:, None] / steps
    return float(steps[(np.abs(multiples - multiples.round()) <= _OFF_GRID).all(axis=0)].max(initial=0))


def _last_decimal(values: Array, spacing: Array) -> float:
    """The last decimal place of rounded values, or 0."""
    some = slice(None, None, len(values) // 200 + 1)
    for decimals in range(12):
        if (np.abs(values[some].round(decimals) - values[some]) <= 4 * spacing[some]).all():
            return 10.0**-decimals
    return 0.0


def _log_width(distance: Array, plain: Array) -> Array:
    return np.where(plain, 0, np.log(2 * np.nan_to_num(np.abs(distance), nan=1.0) + 1))


def _least_log_width(steps: Array, plain: Array) -> Array:
    """A bound on one side of every box, from this column alone."""
    order = np.argsort(steps)
    gaps = np.nan_to_num(np.diff(steps[order]), nan=0.0)
    nearest = np.empty(len(order))
    nearest[order] = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps)) if len(gaps) else 0
    return _log_width(nearest, plain)


def _log_box(channels: list[_Channel], *, by_rank: bool) -> Array:
    """The box around each row, to the nearest of its neighbours in a few sort orders."""
    if not channels:
        return np.zeros(1)
    boxes = np.where(np.all([channel.plain for channel in channels], axis=0), 0, np.inf)
    ranks = pl.DataFrame({str(number): channel.ranks for number, channel in enumerate(channels)})
    for turn in {len(channels) * each // _SORT_ORDERS for each in range(_SORT_ORDERS)}:
        order = ranks.select(pl.arg_sort_by(ranks.columns[turn:] + ranks.columns[:turn])).to_series().to_numpy()
        for own, neighbour in ((order[1:], order[:-1]), (order[:-1], order[1:])):
            box = np.zeros(len(own))
            for channel in channels:
                positions = channel.ranks if by_rank or channel.steps is None else channel.steps
                box += _log_width(positions[own] - positions[neighbour], channel.plain[own])
            boxes[own] = np.minimum(boxes[own], box)
    return boxes


def _without_derived(channels: list[_Channel]) -> list[_Channel]:
    """Drop fine columns that were computed from coarse ones, as a dew point is from temperature and humidity.

    If they were measured, rows that are crowded in the coarse columns would often agree in those alone.
    """
    coarse = [channel for channel in channels if channel.steps is None]
    if not coarse or len(coarse) == len(channels):
        return channels
    ranks = pl.DataFrame({str(number): channel.ranks for number, channel in enumerate(coarse)})
    crowded = (_log_box(coarse, by_rank=True) <= np.log(9.5)).sum()
    agreeing = ranks.height - ranks.n_unique()
    return coarse if crowded >= 10 * len(coarse) ** 2 * (agreeing + 1) else channels

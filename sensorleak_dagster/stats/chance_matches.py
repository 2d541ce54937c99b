"""Whether chance explains that a held-out row equals a train row.

The null model: a value is no likelier than any other in the smallest box that reaches its nearest different row. The
box is counted in the values that each column can take, seen or not. Coarse data has close neighbours and so small
boxes; a copy of fine-grained values stands alone in a vast one. Only distinct rows shape the boxes, so a flood of
copies cannot make itself usual.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import least_evidence
from sensorleak_dagster.stats.rounding import Precision

# Of the values that are called copies, chance may be expected to account for this share.
CHANCE_SHARE = 0.01
FEWEST_RESTING_ROWS = 5
_SORT_ORDERS = 4
# This many columns, and this many values of a window, show how fine the rows are.
_MOST_CHANNELS, _MOST_SAMPLES = 64, 16
# The values between two neighbouring ones, in a column where no two rows agree.
_COUNTLESS = 1e9
_FEWEST_REPEATED_VALUES = 5
# Drift alone can make held-out rows a few times likelier to match than train rows are.
_SURPLUS = 5


@dataclass(frozen=True)
class _Channel:
    """One column over the distinct rows. `plain` entries (zero, null, a fill value) are no evidence."""

    values: Array
    ranks: Array
    # How many values the column could take for each one that it does.
    fineness: float
    plain: Array


@dataclass(frozen=True)
class Population:
    """The rows of one comparison, and a sample of them in which `is_train` marks a side."""

    sample: pl.DataFrame
    is_train: pl.Series
    train_rows: int
    heldout_rows: int


def find_copies(matched: pl.DataFrame, train_rows: Array, population: Population) -> tuple[Array, Array]:
    """Which of the distinct `matched` values are copies, and which may yet be states that a machine rests in.

    `train_rows` is the number of train rows that have each value.
    """
    fourth_commonest = np.sort(train_rows)[-4] if len(train_rows) >= 4 else 0
    common = train_rows >= max(FEWEST_RESTING_ROWS, population.train_rows / 1000, 4 * fourth_commonest)
    # A few common values are resting states, unless the table holds little else.
    little_else = train_rows[common].sum() > 0.9 * population.train_rows
    judged = ~_without_signal(matched) & (~common | little_else)
    if not judged.any() or _more_than_train_repeats(train_rows, population):
        return judged, common
    sample, heldout_rows = population.sample, population.heldout_rows
    sample = sample.with_columns(__sl_train=population.is_train).unique(sample.columns, maintain_order=True)
    others = sample.join(matched, on=matched.columns, how="anti", nulls_equal=True, maintain_order="left")
    distinct = pl.concat([matched, others.select(matched.columns)])
    thinning = (population.train_rows + heldout_rows) / max(population.sample.height, 1)
    # A sample has fewer neighbours than the table, which widens every box by this much.
    sparseness = max(1.0, sample.height * thinning / distinct.height)
    # Where the usual value comes many times, there are few values that no row has.
    all_seen = population.sample.height >= 4 * sample.height and not little_else
    channels = _without_derived(list(_channels(distinct, all_seen)))
    chances = np.exp(-_log_box(channels))
    # Augmentation may fill the gaps of a grid in train, so the held-out rows are also looked at alone.
    heldout = np.append(np.ones(matched.height, bool), ~others["__sl_train"].to_numpy())
    on_grid = max(_offset_ties(channels, rows) / rows.mean() for rows in (heldout, np.ones_like(heldout)))
    chances = np.maximum(chances, on_grid if on_grid > np.median(chances) else 0)[: matched.height] * sparseness
    return _improbable(np.where(judged, chances.clip(max=1), 1), heldout_rows), common


def _more_than_train_repeats(train_rows: Array, population: Population) -> bool:
    """Whether held-out rows meet train's once-seen values far more often than train rows meet each other.

    By Good and Turing's estimate, a new row meets such a value as often as a train row has exactly one twin. This tells
    a held-out set that was drawn from train, even in coarse values.
    """
    train, matched_singles = population.sample.filter(population.is_train), int((train_rows == 1).sum())
    if matched_singles < _SURPLUS or train.is_empty():
        return False
    from scipy.special import bdtr

    twins = int((train.hash_rows().unique_counts() == 2).sum())
    matches_per_twin = 2 * population.heldout_rows * population.train_rows / train.height**2
    # Twins are counted in a sample, which may hold few by luck.
    as_few_twins = bdtr(twins, twins + matched_singles, 1 / (1 + matches_per_twin))
    return matched_singles >= _SURPLUS * (twins + 0.5) * matches_per_twin and as_few_twins < np.exp(-least_evidence())


def _improbable(chances: Array, heldout_rows: int) -> Array:
    """The largest set of rarest values of which chance accounts for at most `CHANCE_SHARE`, and hardly ever for all."""
    ordered = np.sort(chances)
    sizes = np.arange(1, len(ordered) + 1)
    expected = ordered.cumsum() / sizes * heldout_rows
    passing = ordered[(expected <= np.maximum(CHANCE_SHARE * (sizes - 1), np.exp(-least_evidence()))) & (ordered < 1)]
    return chances <= passing.max(initial=-1)


def _without_signal(matched: pl.DataFrame) -> Array:
    """Rows with one code in every channel, or with a flat or test signal."""
    numbers, empty = matched.select(pl.selectors.numeric()), np.zeros(matched.height, bool)
    if numbers.width > 1:
        level = numbers.select(pl.min_horizontal(pl.all()) == pl.max_horizontal(pl.all())).to_series()
        empty |= level.fill_null(False).to_numpy()
    for window in matched.select(
        pl.selectors.list(pl.selectors.numeric()) | pl.selectors.array(pl.selectors.numeric())
    ):
        empty |= [samples is not None and _repeats_itself(samples) for samples in window.to_numpy()]
    return empty


def _repeats_itself(samples: Array) -> bool:
    """Whether a window ends as it began: for half its length, or for more values than padding or chance would give."""
    periods = np.flatnonzero(samples[1:] == samples[:1]) + 1
    repeats = (samples[period:] for period in periods if np.array_equal(samples[period:], samples[:-period]))
    longest = next(repeats, samples[:0])
    return 2 * len(longest) >= len(samples) > 1 or len(np.unique(longest)) >= _FEWEST_REPEATED_VALUES


def _channels(distinct: pl.DataFrame, all_seen: bool) -> Iterator[_Channel]:
    groupings: set[int | None] = set()
    columns = [part for each in distinct for part in _scalars(each)]
    for column in sorted(columns, key=lambda column: -column.head(200).n_unique())[:_MOST_CHANNELS]:
        numbers = column if column.dtype.is_numeric() else column.rank("dense")
        values = numbers.cast(pl.Float64).to_numpy()
        levels, first, ranks, uses = np.unique(values, return_index=True, return_inverse=True, return_counts=True)
        plain = ~np.isfinite(values) | (values == 0)
        once, twice = np.count_nonzero(uses == 1), np.count_nonzero(uses == 2)
        if 2 * once >= (~plain).sum() > 0 and not all_seen:
            # Chao's estimate of the values that no row has.
            fineness = 1 + once**2 / (2 * twice * len(levels)) if twice else _COUNTLESS
            places = values if column.dtype.is_numeric() else np.zeros(len(values))
            yield _Channel(places, ranks, fineness, plain | (uses[ranks] > max(4, len(values) / 200)))
        # A column that only relabels an earlier one, such as °F beside °C, adds nothing.
        elif len(levels) > 1 and (grouping := hash(first[ranks].tobytes())) not in groupings:
            groupings.add(grouping if once < len(values) else None)
            yield _Channel(values, ranks, 1, plain)


def _scalars(column: pl.Series) -> Iterator[pl.Series]:
    if column.dtype == pl.Struct:
        for field in column.struct.unnest():
            yield from _scalars(field)
    elif column.dtype in (pl.List, pl.Array):
        items = column.arr.to_list() if column.dtype == pl.Array else column
        longest = int(items.list.len().fill_null(0).to_numpy().max(initial=0))
        for position in range(0, longest, longest // _MOST_SAMPLES + 1):
            yield from _scalars(items.list.get(position, null_on_oob=True))
    elif column.dtype != pl.Null:
        yield column.cast(pl.Int8) if column.dtype == pl.Boolean else column.to_physical()


def _orders(ranks: list[Array]) -> Iterator[Array]:
    """A few sort orders of the rows. Rows that follow each other in one are neighbours."""
    table = pl.DataFrame(ranks)
    for turn in sorted({len(ranks) * each // _SORT_ORDERS for each in range(_SORT_ORDERS)}):
        yield table.select(pl.arg_sort_by(table.columns[turn:] + table.columns[:turn])).to_series().to_numpy()


def _log_box(channels: list[_Channel]) -> Array:
    """The box around each row, to the nearest of its neighbours."""
    if not channels:
        return np.zeros(1)
    boxes = np.where(np.all([channel.plain for channel in channels], axis=0), 0, np.inf)
    for order in _orders([channel.ranks for channel in channels]):
        sides = np.zeros((2, len(order) - 1))
        for channel in channels:
            width, counts = (
                np.log1p(2 * channel.fineness * np.abs(np.diff(channel.ranks[order]))),
                ~channel.plain[order],
            )
            sides += width * counts[1:], width * counts[:-1]
        for own, box in zip((order[1:], order[:-1]), sides, strict=True):
            boxes[own] = np.minimum(boxes[own], box)
    return boxes


def _offset_ties(channels: list[_Channel], rows: Array) -> float:
    """The chance that two pairs of neighbours lie the same way apart. No offset at all is about as likely.

    This shows a grid that no single column does, as after scaling or PCA.
    """
    if not channels or rows.sum() < 3:
        return 0.0
    values = np.nan_to_num(np.column_stack([channel.values[rows] for channel in channels]), posinf=0, neginf=0)
    noise, ties = Precision(values).noise + np.finfo(np.float32).tiny, 0.0
    for order in _orders([channel.ranks[rows] for channel in channels]):
        offsets = (np.abs(np.diff(values[order], axis=0)) / noise).round()
        uses = pl.DataFrame(offsets[offsets.any(axis=1)]).hash_rows().unique_counts().to_numpy().astype(float)
        # One tie may be luck.
        ties = max(ties, ((uses * (uses - 1)).sum() - 2) / len(order) ** 2)
    return ties


def _without_derived(channels: list[_Channel]) -> list[_Channel]:
    """Drop fine columns that were computed from coarse ones, as a dew point is from temperature and humidity.

    If they were measured, rows that are crowded in the coarse columns would often agree in those alone.
    """
    coarse = [channel for channel in channels if channel.fineness == 1]
    if not coarse or len(coarse) == len(channels):
        return channels
    ranks = pl.DataFrame([channel.ranks for channel in coarse])
    crowded = (_log_box(coarse) <= np.log(9.5)).sum()
    return coarse if crowded >= 10 * len(coarse) ** 2 * (ranks.height - ranks.n_unique() + 1) else channels

"""What kind of values each feature holds. The kind decides which checks read it, and which must doubt it."""

import math
from collections.abc import Sequence
from enum import Enum
from typing import Any

import narwhals as nw
import polars as pl

from sensorleak_dagster.dataset.column_names import names_rows
from sensorleak_dagster.dataset.columns import Columns
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.stats.evidence import least_evidence

HEAD_ROWS = 2_000
PROBES = 200
_DATE_TEXT = r"^\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})"
# Seconds since the epoch from 2001 to 2049.
_EPOCH_SECONDS = (1e9, 2.5e9)
# Row numbers span at most this many times the row count, even after filtering.
_WIDEST_NUMBERING = 20
# In fewer rows, a run such as 1, 2, 3 in each split may well be data.
_FEWEST_NUMBERED_TWICE = 20
# Only sorted columns, or those with up to this many values, may mark the side.
_MOST_MARKS = 50
# Longer byte strings are content, such as an encoded recording, and not an id or a hash.
_LONGEST_BINARY_ID = 64


class Kind(Enum):
    """Each value completes "The column holds …"."""

    NUMBER = "measurements"
    WINDOW = "lists of numbers"
    DURATION = "durations or times of day"
    TEXT = "text"
    TAGS = "lists of text"
    OPAQUE = "nested or encoded values"
    EMPTY = "no values"
    # These four tell rows apart without measuring anything.
    COUNTER = "row numbers or epoch times"
    MARK = "numbers whose ranges on two sides do not meet"
    ID = "ids that no two sides share"
    TIME = "times"


NUMERIC = (Kind.NUMBER, Kind.COUNTER, Kind.MARK)
BOOKKEEPING = (Kind.COUNTER, Kind.MARK, Kind.ID, Kind.TIME)


def kinds_of(data: Columns) -> dict[str, Kind]:
    """The kind of each feature."""

    def decide() -> dict[str, Kind]:
        with data.recording():
            head = head_rows(data, data.features).get_columns() if data.features else []
            kinds = {column.name: _kind(data, column) for column in head}
            if isinstance(data, Splits):
                numbers = [column for column in head if kinds[column.name] is Kind.NUMBER]
                kinds |= dict.fromkeys(_side_marks(data, numbers), Kind.MARK)
            return kinds | dict.fromkeys(_empty(data, head), Kind.EMPTY)

    return data.shared("kinds", decide)


def features_of(data: Columns, *kinds: Kind) -> list[str]:
    """The features of some kinds, in the table's order."""
    return data.shared(kinds, lambda: [column for column, kind in kinds_of(data).items() if kind in kinds])


def compared_columns(data: Columns) -> list[str]:
    """The features in which copies agree: all but bookkeeping, unless that leaves none."""
    return features_of(data, *(kind for kind in Kind if kind not in (*BOOKKEEPING, Kind.EMPTY))) or data.features


def head_rows(data: Columns, columns: Sequence[str]) -> pl.DataFrame:
    """A few rows from which to guess what is worth verifying."""
    return data.collect(data.frame(*columns).head(HEAD_ROWS))[:, list(columns)]


def _kind(data: Columns, head: pl.Series) -> Kind:
    policy, dtype = data.policy, head.dtype
    if dtype.is_nested():
        leaves, is_list = _leaves(dtype), "Struct" not in str(dtype)
        if leaves == [pl.Null]:
            return Kind.EMPTY
        if all(leaf in (pl.String, pl.Categorical, pl.Enum) for leaf in leaves):
            return Kind.TAGS
        return Kind.WINDOW if is_list and (leaves[0].is_numeric() or leaves[0] == pl.Boolean) else Kind.OPAQUE
    is_time = head.name in (policy.time, policy.window_start, policy.window_end)
    present = head.drop_nulls()
    # A column that is mostly null names no rows.
    dense = 2 * len(present) >= len(head)
    if dtype.is_numeric() or dtype == pl.Boolean:
        return (
            Kind.COUNTER if is_time or (dense and dtype != pl.Boolean and _is_counter(data, present)) else Kind.NUMBER
        )
    if is_time or dtype in (pl.Date, pl.Datetime):
        return Kind.TIME
    if dtype.is_temporal():
        return Kind.DURATION
    if dtype == pl.String and dense and present.str.contains(_DATE_TEXT).all():
        return Kind.TIME
    if dtype not in (pl.String, pl.Binary) or (dtype == pl.Binary and (present.bin.size() > _LONGEST_BINARY_ID).any()):
        return Kind.OPAQUE
    return Kind.ID if dense and not _is_prose(present) and _never_crosses(data, present) else Kind.TEXT


def _leaves(dtype: Any) -> list[Any]:
    if dtype == pl.Struct:
        return [leaf for field in dtype.fields for leaf in _leaves(field.dtype)]
    return _leaves(dtype.inner) if dtype.is_nested() else [dtype]


def _empty(data: Columns, head: Sequence[pl.Series]) -> list[str]:
    if not (suspects := [column.name for column in head if column.null_count() == len(column)]):
        return []
    counts = data.collect(data.frame(*suspects).select(nw.col(suspects).count()))
    return [column for column in suspects if not counts[column].item()]


def _side_marks(splits: Splits, head: Sequence[pl.Series]) -> list[str]:
    """Numbers, such as `is_train` or a year, whose ranges on two sides do not meet, so that no row could match."""
    suspects = [column.name for column in head if column.n_unique() <= _MOST_MARKS or column.is_sorted()]
    if not suspects:
        return []
    values = nw.col(suspects).cast(nw.Float64)
    by_partition = splits.frame(*suspects).with_columns(values).group_by(splits.partition)
    ends = splits.collect(by_partition.agg(nw.col(suspects).min(), nw.col(suspects).max().name.suffix(" __sl_max")))
    marks = set()
    for pair in splits.pairs:
        # In a few rows, ranges lie apart by chance.
        log_arrangements = math.lgamma(pair.train_rows + pair.heldout_rows + 1)
        log_arrangements -= math.lgamma(pair.train_rows + 1) + math.lgamma(pair.heldout_rows + 1)
        if log_arrangements >= least_evidence(2 * len(suspects) * len(splits.pairs)):
            sides = (ends.filter(pl.col(splits.partition).is_in(side)) for side in (pair.train, pair.heldout))
            (low, high), (other_low, other_high) = (
                (side[:, 1 : len(suspects) + 1].min().to_numpy()[0], side[:, -len(suspects) :].max().to_numpy()[0])
                for side in sides
            )
            marks |= {suspects[at] for at in ((high < other_low) | (other_high < low)).nonzero()[0]}
    return list(marks)


def _is_counter(data: Columns, head: pl.Series) -> bool:
    """Whether numbers are epoch times or number the rows."""
    numbers = head.to_numpy().astype(float)
    low, high = numbers.min(), numbers.max()
    if any(_EPOCH_SECONDS[0] <= low / scale and high / scale <= _EPOCH_SECONDS[1] for scale in (1, 1e3, 1e6, 1e9)):
        return True
    # A table of several splits may number each from zero, so values can come once per split.
    whole = bool((numbers == numbers.round()).all())
    return whole and head.n_unique() * data.partitions >= len(head) and _is_row_number(data, head)


def _is_prose(head: pl.Series) -> bool:
    """Free text is a feature and not an id, even if it is unique."""
    if head.dtype != pl.String:
        return False
    words = head.filter(head.str.contains(r"\pL\W*\s\W*\pL")).str.replace_all(r"\S*\d\S*", "")
    return words.n_unique() * 2 > len(head)


def _never_crosses(data: Columns, head: pl.Series) -> bool:
    """Text that no two splits share, such as a UUID or a file name, could only hide a copy."""
    values = data.frame(data.partition, head.name).drop_nulls()
    sampled = values.filter(nw.col(head.name).is_in(head.unique(maintain_order=True).head(PROBES).to_list()))
    # The first rows may show too few of a category's values to speak for the rest.
    for rows in [sampled] if head.n_unique() * 2 > len(head) else [sampled, values]:
        spread = rows.group_by(head.name).agg(low=nw.col(data.partition).min(), high=nw.col(data.partition).max())
        crossing = spread.select(values=nw.len(), crossing=(nw.col("low") != nw.col("high")).cast(nw.Int64).sum())
        distinct, shared = data.collect(crossing).row(0)
        # Up to a tenth of the ids may cross, since copied rows keep theirs.
        if shared * 10 > distinct:
            return False
    return True


def _is_row_number(data: Columns, head: pl.Series) -> bool:
    column = nw.col(head.name)
    rows = data.frame(head.name).drop_nulls()
    named = names_rows(head.name)
    # The uses of some values tell whether values repeat, without holding all of them in memory.
    probes = head.unique(maintain_order=True).head(PROBES).to_list()
    rows = rows.with_columns(column.is_in(probes).cast(nw.Int64).alias("__sl_probed"))
    stats = {
        "rows": nw.len(),
        "uses": nw.col("__sl_probed").sum().cast(nw.Int64),
        "low": column.min(),
        "high": column.max(),
    }
    size, uses, low, high = data.collect(rows.select(**stats)).row(0)
    if uses == len(probes):
        return named or high - low <= _WIDEST_NUMBERING * size or high - low > 2**40 or head.is_sorted()
    if data.partitions == 1 or (size < _FEWEST_NUMBERED_TWICE and not named):
        return False
    sides = data.collect(rows.group_by(data.partition).agg(**stats)).select(list(stats)).iter_rows()
    return all(
        uses <= len(probes) and (named or (low <= 1 and high - low + 1 == size)) for size, uses, low, high in sides
    )

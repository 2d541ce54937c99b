"""Columns that tell rows apart without measuring anything: row numbers, UUIDs, ingest times."""

import re
from collections.abc import Sequence

import narwhals as nw
import polars as pl

from sensorleak_dagster.dataset.columns import Columns

HEAD_ROWS = 2_000
PROBES = 200
_ID_NAME = re.compile(r"(^|[\W_])(id|uid|uuid|guid|key|idx|index|row|rownum|seq|serial)($|[\W_\d])|^unnamed", re.I)
_DATE_TEXT = r"^\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})"
# Seconds since the epoch from 2001 to 2049.
_EPOCH_SECONDS = (1e9, 2.5e9)
# Row numbers stay this dense after rows are filtered out; a measurement that dense would repeat values.
_WIDEST_NUMBERING = 20
# In fewer rows, a run such as 1, 2, 3 in each split may well be data.
_FEWEST_NUMBERED_TWICE = 20


def head_rows(data: Columns, columns: Sequence[str]) -> pl.DataFrame:
    """A few rows from which to guess what is worth verifying."""
    return data.collect(data.frame(*columns).head(HEAD_ROWS))[:, list(columns)]


def bookkeeping_columns(data: Columns) -> list[str]:
    """The features that are timestamps, identify their row, or only say which split it came from."""

    def find() -> list[str]:
        head = head_rows(data, data.features)
        return [column for column in data.features if _is_bookkeeping(data, head[column])]

    return data.shared("bookkeeping", find)


def compared_columns(data: Columns) -> list[str]:
    """The features in which copies agree: all but bookkeeping, unless that leaves none."""
    left_out = set(bookkeeping_columns(data))
    return [column for column in data.features if column not in left_out] or data.features


def _is_bookkeeping(data: Columns, head: pl.Series) -> bool:
    policy = data.policy
    if head.name in (policy.time, policy.window_start, policy.window_end) or head.dtype in (pl.Date, pl.Datetime):
        return True
    if head.null_count() * 2 > len(head):
        return False
    head = head.drop_nulls()
    if head.dtype in (pl.String, pl.Binary):
        if head.dtype == pl.String and head.str.contains(_DATE_TEXT).all():
            return True
        return not _is_prose(head) and _never_crosses(data, head)
    if not head.dtype.is_numeric():
        return False
    numbers = head.to_numpy().astype(float)
    low, high = numbers.min(), numbers.max()
    if any(_EPOCH_SECONDS[0] <= low / scale and high / scale <= _EPOCH_SECONDS[1] for scale in (1, 1e3, 1e6, 1e9)):
        return True
    # A table of several splits may number each from zero, so values can come once per split.
    whole = bool((numbers == numbers.round()).all())
    return whole and head.n_unique() * data.partitions >= len(head) and _numbers_rows(data, head)


def _is_prose(head: pl.Series) -> bool:
    """Names and notes differ in their words, and rows that differ in them are different rows."""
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
        # Copies that kept their id must not make the column pass for a feature.
        if shared * 10 > distinct:
            return False
    return True


def _numbers_rows(data: Columns, head: pl.Series) -> bool:
    column = nw.col(head.name)
    rows = data.frame(head.name).drop_nulls()
    named = bool(_ID_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", head.name)))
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

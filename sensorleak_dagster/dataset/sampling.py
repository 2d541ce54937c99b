"""Random samples of rows. A draw depends on positions alone, so every engine gives the same one."""

from collections.abc import Sequence

import narwhals as nw
import polars as pl

from sensorleak_dagster.dataset.layout import PARTITION, among
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.engines import Frame
from sensorleak_dagster.inputs.tables import ROW

_PRIME = 2**31 - 1
# This share of a sample is divided equally among the partitions, so that a small one is not missed.
_EQUAL_SHARE = 0.1
BLOCK, _BLOCKS = "__sl_block", 5


def random_rows(
    splits: Splits, *columns: str, rows: int, where: nw.Expr | None = None, of: int | None = None
) -> pl.DataFrame:
    """`PARTITION`, `ROW` and `columns` of about `rows` rows to examine, in table order; all if there are no more.

    `where` narrows the draw to `of` rows.
    """
    frame, population = splits.frame(ROW, *columns), splits.rows if of is None else of
    frame = frame if where is None else frame.filter(where)
    if population > rows:
        mixed = (nw.col(ROW) % _PRIME * 1_103_515_245 + nw.col(PARTITION).cast(nw.Int64) * 40_503 + 12_345) % _PRIME
        frame = frame.filter(mixed * mixed % _PRIME < _limit(splits, _PRIME * rows // population))
    drawn = collect_sample(splits, frame, thinned=population > rows)
    # Rows in memory keep their order, and a sort would copy them.
    return drawn if splits.in_memory else drawn.sort(splits.table_order)


def survey(
    splits: Splits, *columns: str, rows: int, where: nw.Expr | None = None, of: int | None = None
) -> pl.DataFrame:
    """`random_rows` for planning or for charts. They do not count as examined."""
    with splits.recording():
        return random_rows(splits, *columns, rows=rows, where=where, of=of)


def survey_side(splits: Splits, partitions: Sequence[int], *columns: str, rows: int) -> pl.DataFrame:
    """`survey`, of `pair.train` or `pair.heldout`."""
    size = sum(splits.layout.sizes[partition] for partition in partitions)
    return survey(splits, *columns, rows=rows, where=among(partitions), of=size)


def unbroken_rows(splits: Splits, *columns: str, along: str, rows: int, where: nw.Expr | None = None) -> pl.DataFrame:
    """About `rows` rows in a few blocks that are spread along the numbers in `along`, with the `BLOCK` of each.

    Along `ROW`, separate tables give one block: the same share of their first rows.
    """
    key, size = nw.col(along), splits.rows
    frame = splits.frame(ROW, along, *columns).filter(~key.is_null(), *([] if where is None else [where]))
    size = size if where is None else splits.collect(frame.select(nw.len())).item()
    block = nw.lit(0)
    if size > rows and along == ROW and len(splits.tables) > 1:
        sizes = nw.col(PARTITION).replace_strict(dict(enumerate(splits.layout.sizes)), default=0, return_dtype=nw.Int64)
        frame = frame.filter(key * size < sizes * rows)
    elif size > rows:
        # Every so many rows mark where the blocks start and end. Positions alone choose them, whatever the split.
        every = max(rows // (10 * _BLOCKS), 1) | 1
        marks = splits.collect(frame.filter(nw.col(ROW) % every == 0).select(along))[along].sort()
        width = len(marks) * rows // (size * _BLOCKS)
        starts = [(len(marks) - 1 - width) * at // (_BLOCKS - 1) for at in range(_BLOCKS) if len(marks)]
        # A value that very many rows share would make its block as large.
        starts = [at for at in starts if at - marks.search_sorted(marks[at], "left") <= width]
        blocks = [key.is_between(marks[at], marks[at + width], "left") for at in starts]
        frame = frame.filter(nw.any_horizontal(*blocks or [key.is_null()], ignore_nulls=True))
        block = nw.sum_horizontal(block, *((key >= marks[at]).cast(nw.Int32) for at in starts))
    return collect_sample(splits, frame.with_columns(block.alias(BLOCK)), thinned=size > rows or where is not None)


def collect_sample(splits: Splits, frame: Frame, *, thinned: bool) -> pl.DataFrame:
    """Collect the rows that a sampler chose, and record them as examined."""
    rows = splits.collect(frame)
    names = rows.select(PARTITION, ROW)
    splits.reads.samples[id(names)] = names
    splits.reads.thinned |= thinned
    return rows


def _limit(splits: Splits, usual: int) -> nw.Expr | int:
    """The random number below which a row is drawn: `usual`, or more in a small partition."""
    least_size = _EQUAL_SHARE * splits.rows / splits.partitions
    small = {at: int(usual * least_size / size) for at, size in enumerate(splits.layout.sizes) if 0 < size < least_size}
    return nw.col(PARTITION).replace_strict(small, default=usual, return_dtype=nw.Int64) if small else usual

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
    return collect_sample(splits, frame, thinned=population > rows).sort(splits.table_order)


def survey(
    splits: Splits, *columns: str, rows: int, where: nw.Expr | None = None, of: int | None = None
) -> pl.DataFrame:
    """`random_rows` to plan with or to draw. They do not count as examined."""
    with splits.recording():
        return random_rows(splits, *columns, rows=rows, where=where, of=of)


def survey_side(splits: Splits, partitions: Sequence[int], *columns: str, rows: int) -> pl.DataFrame:
    """`survey`, of `pair.train` or `pair.heldout`."""
    size = sum(splits.layout.sizes[partition] for partition in partitions)
    return survey(splits, *columns, rows=rows, where=among(partitions), of=size)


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

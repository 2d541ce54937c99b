"""Samples of consecutive rows, for leaks between neighbours, which a thinned sample would hide."""

from collections.abc import Sequence

import narwhals as nw
import polars as pl

from sensorleak_dagster.dataset.layout import PARTITION, among
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.engines import Frame, first_rows
from sensorleak_dagster.inputs.tables import ROW

RUN_ROWS = 20
ROWS_PER_UNIT = 100
MOST_SORTED = 500_000
_STRETCHES, _FEWEST_STRETCHES = 400, 20
# However rare the held-out rows or the ends of streams, this share of the draw goes to the groups that hold some.
_RESERVED = 0.2
# A stretch this many times too long, as bursts of rows or a stray time make it, is cut again.
_TOO_LONG, _MOST_CUTS = 3, 3
# Multiples of the golden ratio cover a range evenly, and fall in step with no period in the data.
_GOLDEN, _PRIME = 618_034, 1_000_003
# The number of a row's stretch within its stream, and whether that stretch is the stream's first, or its last.
STRETCH, OPENS, CLOSES = (f"__sl_{name}" for name in ("stretch", "opens", "closes"))
_RUN, _ONE, _STRATUM, _NUMBER, _SIZE, _PIECE = (
    f"__sl_{name}" for name in ("run", "one", "stratum", "number", "size", "piece")
)


def stretches(
    splits: Splits, rows: Frame, streams: Sequence[str], time: str, most: int, shortest: int, longest: int
) -> pl.DataFrame:
    """`PARTITION`, `ROW`, `STRETCH`, `OPENS` and `CLOSES` of about `most` of `rows`, in unbroken stretches of time.

    They spread over the streams and the time, and reach every side and both ends of a stream. The more streams there
    are, the shorter the stretches, down to `shortest` rows. Shorter streams stay whole.
    """
    count = _count(splits, rows, streams)
    length = max(shortest, min(longest, most // count))
    drawn = _some_stretches(splits, rows, streams, time, most, length).select(PARTITION, ROW, STRETCH, OPENS, CLOSES)
    # Rows of one instant cannot be cut apart, however many they are.
    return splits.collect(first_rows(drawn, 10 * most, ROW, PARTITION))


def neighbourhoods(splits: Splits, rows: Frame, units: Sequence[str], order: Sequence[str], most: int) -> pl.DataFrame:
    """`PARTITION` and `ROW` of about `most` of `rows`: some whole `units` and, of those, short runs in `order`."""
    held = among(splits.heldout_partitions).cast(nw.Int64).alias(_STRATUM)
    if units:
        wanted = most / min(splits.rows / _count(splits, rows, units), ROWS_PER_UNIT)
        rows = _some(splits, rows.with_columns(held), units, wanted)
    if splits.rows > MOST_SORTED and (size := splits.collect(rows.select(nw.len())).item()) > MOST_SORTED:
        column = splits.policy.time or splits.policy.window_start
        length = min(size // _STRETCHES, MOST_SORTED // _FEWEST_STRETCHES)
        rows = _some_stretches(splits, rows, [], splits.times(column)[1][0] if column else ROW, MOST_SORTED, length)
    position = nw.col(_ONE).cum_sum().over(order_by=list(dict.fromkeys([*units, *order, *splits.table_order])))
    runs = rows.with_columns(nw.lit(1).alias(_ONE), held).with_columns(position.cast(nw.Int64).alias(_RUN))
    runs = splits.engine.keep(runs.select(PARTITION, ROW, _STRATUM, nw.col(_RUN) // RUN_ROWS))
    return splits.collect(_some(splits, runs, [_RUN], most / RUN_ROWS).select(PARTITION, ROW))


def _count(splits: Splits, rows: Frame, by: Sequence[str]) -> int:
    return max(splits.collect(rows.select(by).unique().select(nw.len())).item(), 1) if by else 1


def _some_stretches(splits: Splits, rows: Frame, streams: Sequence[str], time: str, most: int, length: int) -> Frame:
    """Cut each stream into equal spans of time that hold about `length` rows, and keep some. Nothing is sorted."""
    whole = {STRETCH: nw.lit(0, nw.Int64), OPENS: nw.lit(True), CLOSES: nw.lit(True)}
    rows, by, wanted = rows.with_columns(**whole), list(streams), most / length
    for _ in range(_MOST_CUTS):
        along = nw.col(time).cast(nw.Float64)
        first, last, size = (each.over(by) if by else each for each in (along.min(), along.max(), along.count()))
        rows = rows.with_columns(__sl_from=first, __sl_to=last, **{_SIZE: (size.cast(nw.Int64) // length).clip(1)})
        span = nw.col("__sl_to") - nw.col("__sl_from")
        share = (along - nw.col("__sl_from")) / nw.when(span > 0).then(span).otherwise(1)
        piece, final = nw.col(_PIECE), nw.col(_SIZE) - 1
        rows = rows.with_columns((share * nw.col(_SIZE) * (1 - 1e-12)).floor().cast(nw.Int64).alias(_PIECE))
        # The numbers of a stretch's pieces must not meet those of another's.
        number = nw.col(STRETCH) % 2**31 * (splits.rows // length + 1) + piece
        rows = rows.with_columns(
            number.alias(STRETCH),
            (nw.col(OPENS) & (piece == 0)).alias(OPENS),
            (nw.col(CLOSES) & ((piece == final) | (span == 0))).alias(CLOSES),
        ).drop("__sl_from", "__sl_to", _SIZE, _PIECE)
        # Each side, and within it the first and the last stretches of cut streams, get a share of their own.
        ends = nw.col(OPENS).cast(nw.Int64) + 2 * nw.col(CLOSES).cast(nw.Int64)
        rows = rows.with_columns((4 * nw.col(PARTITION).cast(nw.Int64) + ends % 3).alias(_STRATUM))
        by = [*streams, STRETCH]
        rows = splits.engine.keep(_some(splits, splits.engine.keep(rows), by, wanted, rows_wanted=most))
        sizes = splits.collect(rows.group_by(by).agg(nw.len()).select(nw.col("len").max())).item()
        if (sizes or 0) <= _TOO_LONG * length:
            break
    return rows


def _some(splits: Splits, rows: Frame, by: Sequence[str], wanted: float, rows_wanted: int | None = None) -> Frame:
    """The rows of about `wanted` groups, or of as many as hold `rows_wanted` with the first of each `_STRATUM`."""
    groups = splits.engine.keep(rows.group_by(by).agg(nw.col(_STRATUM).max(), nw.len().alias(_SIZE)))
    strata = splits.collect(groups.group_by(_STRATUM).agg(nw.len(), nw.col(_SIZE).sum().cast(nw.Int64)))
    share = rows_wanted / max(sum(strata[_SIZE]), 1) if rows_wanted else wanted / max(sum(strata["len"]), 1)
    if share >= 1:
        return rows
    reserved = _RESERVED * wanted / max(strata.height - 1, 1)
    shares = {stratum: max(share, reserved / count if stratum else 0) for stratum, count, _ in strata.iter_rows()}
    bounds = {stratum: int(share * _PRIME) + 1 for stratum, share in shares.items()}
    numbered = groups.with_columns(nw.col(_STRATUM).cum_count().over(_STRATUM, order_by=list(by)).alias(_NUMBER))
    place = (nw.col(_NUMBER).cast(nw.Int64) - (1 if rows_wanted else 0)) * _GOLDEN % _PRIME
    chosen = numbered.filter(place < nw.col(_STRATUM).replace_strict(bounds, default=0, return_dtype=nw.Int64))
    return rows.join(splits.engine.keep(chosen.select(by)), on=list(by), how="semi")

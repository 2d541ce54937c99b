"""A sample that keeps neighbouring rows together, since thinning them would hide a leak between them."""

from collections.abc import Sequence

import narwhals as nw
import polars as pl

from sensorleak_dagster.dataset.layout import PARTITION, among
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.engines import Frame
from sensorleak_dagster.inputs.tables import ROW

RUN_ROWS = 20
ROWS_PER_UNIT = 100
MOST_SORTED = 500_000
_STRETCHES, _FEWEST_STRETCHES = 400, 20
# However rare the held-out rows, this share of the draw goes to the units and runs that hold some.
_LEAST_HELDOUT = 0.2
# Multiples of the golden ratio cover a range evenly, and fall in step with no period in the data.
_GOLDEN, _PRIME = 618_034, 1_000_003
_RUN, _ONE, _HELD, _NUMBER = (f"__sl_{name}" for name in ("run", "one", "held", "number"))


def neighbourhoods(splits: Splits, rows: Frame, units: Sequence[str], order: Sequence[str], most: int) -> pl.DataFrame:
    """`PARTITION` and `ROW` of about `most` of `rows`: some whole `units` and, of those, short runs in `order`."""
    rows = rows.with_columns(nw.lit(1).alias(_ONE), among(splits.heldout_partitions).cast(nw.Int64).alias(_HELD))
    if units:
        count = splits.collect(rows.select(units).unique().select(nw.len())).item()
        rows = _some(splits, rows, units, most / min(splits.rows / max(count, 1), ROWS_PER_UNIT))
    if splits.rows > MOST_SORTED:
        rows = _some_stretches(splits, rows)
    position = nw.col(_ONE).cum_sum().over(order_by=list(dict.fromkeys([*units, *order, *splits.table_order])))
    runs = rows.with_columns(position.cast(nw.Int64).alias(_RUN)).select(
        PARTITION, ROW, _HELD, nw.col(_RUN) // RUN_ROWS
    )
    return splits.collect(_some(splits, splits.engine.keep(runs), [_RUN], most / RUN_ROWS).select(PARTITION, ROW))


def _some_stretches(splits: Splits, rows: Frame) -> Frame:
    """Few enough rows to sort, from stretches all along the time or, without one, the table."""
    column = splits.policy.time or splits.policy.window_start
    along = nw.col(splits.times(column)[1][0] if column else ROW).cast(nw.Float64)
    size, first, last = splits.collect(rows.select(nw.len(), first=along.min(), last=along.max())).row(0)
    if size <= MOST_SORTED or first == last:
        return rows
    rows = rows.with_columns(((along - first) / (last - first) * _STRETCHES).floor().alias(_RUN))
    return _some(splits, rows, [_RUN], max(_STRETCHES * MOST_SORTED / size, _FEWEST_STRETCHES))


def _some(splits: Splits, rows: Frame, by: Sequence[str], wanted: float) -> Frame:
    """The rows of about `wanted` groups."""
    groups = splits.engine.keep(rows.group_by(by).agg(nw.col(_HELD).max()))
    counts = dict(splits.collect(groups.group_by(_HELD).agg(nw.len())).iter_rows())
    if (total := sum(counts.values())) <= wanted:
        return rows
    share = wanted / total
    heldout_share = max(share, _LEAST_HELDOUT * wanted / counts.get(1, 1))
    bound = nw.when(nw.col(_HELD) == 1).then(heldout_share * _PRIME).otherwise(share * _PRIME)
    numbered = groups.with_columns(nw.col(_HELD).cum_count().over(_HELD, order_by=list(by)).alias(_NUMBER))
    chosen = numbered.filter(nw.col(_NUMBER).cast(nw.Int64) * _GOLDEN % _PRIME < bound)
    return rows.join(splits.engine.keep(chosen.select(by)), on=list(by), how="semi")

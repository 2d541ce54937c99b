"""The orders in which the rows may have been recorded, and the rows that are neighbours in each."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import narwhals as nw

from sensorleak_dagster.dataset.column_names import names_rows, names_time
from sensorleak_dagster.dataset.kinds import Kind, kinds_of
from sensorleak_dagster.dataset.layout import PARTITION, Pair
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.engines import Frame
from sensorleak_dagster.inputs.tables import INDEX, ROW
from sensorleak_dagster.wording import quote

_BEFORE, _AFTER = ("__sl_partition_before", "__sl_row_before"), ("__sl_partition_after", "__sl_row_after")


@dataclass(frozen=True)
class Order:
    """`key` names numbers to sort by, and `words` completes "In the order of …"."""

    key: str
    words: str
    column: str | None = None


def orders(splits: Splits) -> Iterator[Order]:
    """The index, each column of times or row numbers, and the table's own order."""
    tables, policy, kinds = splits.tables, splits.policy, kinds_of(splits)
    if all(table.has_index for table in tables):
        yield Order(INDEX, "the index")
    taken = {policy.split, policy.fold, *policy.targets, *policy.stream_columns, *policy.entity_columns}
    for column in sorted(set.intersection(*(set(table.columns) for table in tables)) - taken):
        kind, stored = kinds.get(column), tables[0].dtype(column) if column not in kinds else None
        counts = kind in (Kind.COUNTER, Kind.MARK) or column == policy.window_start or (stored and names_rows(column))
        counts = counts or column in tables[0].index_columns or names_time(column)
        if not (counts or kind in (Kind.TIME, Kind.DURATION) or (stored and not stored.is_numeric())):
            continue
        # A column that cannot be read as times orders nothing.
        with suppress(LeakageInputError):
            dtype = splits.dtypes(column)[column]
            if dtype.is_numeric() and counts:
                yield Order(column, quote(column), column)
            elif kind is Kind.TIME or dtype in (nw.Date, nw.Datetime, nw.Duration):
                yield Order(splits.times(column)[1][0], quote(column), column)
    if all(table.is_ordered for table in tables):
        yield Order(ROW, "the table" if len(tables) == 1 else "the tables, merged by their values")


def beside_train(splits: Splits, order: Order) -> dict[Pair, Frame]:
    """For each pair, the held-out rows that come right after or before a train row of their stream."""
    stream, keys = splits.ids(*splits.policy.stream_columns), list(dict.fromkeys([order.key, *splits.table_order]))
    neighbours = {
        name: nw.col(source).shift(lag).over(*stream, order_by=keys)
        for names, lag in ((_BEFORE, 1), (_AFTER, -1))
        for name, source in zip(names, (PARTITION, ROW), strict=True)
    }
    rows = splits.frame(ROW, *stream, *keys).drop_nulls(order.key).with_columns(**neighbours)
    rows = splits.engine.keep(rows.select(PARTITION, ROW, *neighbours))

    def beside(pair: Pair) -> Frame:
        before, after = (nw.col(name).is_in(list(pair.train)).fill_null(False) for name, _ in (_BEFORE, _AFTER))
        partition, row = (nw.when(before).then(one).otherwise(two) for one, two in zip(_BEFORE, _AFTER, strict=True))
        chosen = rows.filter(pair.is_heldout, before | after)
        return chosen.select(PARTITION, ROW, train_partition=partition, train_row=row)

    return {pair: beside(pair) for pair in splits.pairs}

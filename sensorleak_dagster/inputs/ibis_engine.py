"""A warehouse, through Ibis. Every query is a plain `SELECT`, so read rights suffice."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

import ibis
import narwhals as nw
import polars as pl
from ibis.expr import operations as ops

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.engines import Frame
from sensorleak_dagster.inputs.ibis_dialects import portable, ticks
from sensorleak_dagster.inputs.ibis_order import NUMBER, with_row_numbers
from sensorleak_dagster.inputs.remote_engines import RemoteEngine
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.wording import quote

_COMPARED_COLUMNS = 20
_WHOLE = "decimal(38, 0)"


class IbisEngine(RemoteEngine):
    recomputes = True
    # What these texts mean goes back to the database inside a query.
    most_distinct_texts = 200_000

    def __init__(self, table: Any, policy: Policy, backend: Any = None) -> None:
        """`backend` runs the queries, if the table has none."""
        if table.op().find(ops.Impure):
            raise LeakageInputError("The table draws random values, so each query would see other rows. Store it.")
        try:
            self._table, self._backend = table, backend or table.get_backend()
        except ibis.IbisError as error:
            raise LeakageInputError("The Ibis table must come from one connection, as by `con.table(name)`.") from error
        self.name = f"{self._backend.name} through Ibis"
        self._numbering = cache(
            partial(with_row_numbers, database=self._backend.name, policy=policy, fetch=self._to_arrow)
        )

    def adapt_table(self, native: Any) -> Any:
        """With types that Polars has. A decimal of any precision keeps its digits if it may be an id."""
        schema = native.schema()
        types = {name: "string" for name, dtype in schema.items() if _is_special_text(dtype)}
        records = {name: "binary" for name, dtype in schema.items() if dtype.is_json()}
        if decimals := [name for name, dtype in schema.items() if dtype.is_decimal() and not dtype.scale]:
            unlike = {name: (native[name] % 1 != 0).any().fill_null(False) for name in decimals}
            fractional = self._to_arrow(native.aggregate(**unlike)).row(0, named=True)
            types |= {name: "float64" if fractional[name] else _WHOLE for name in decimals}
        return native.cast(types).cast(records) if types else native

    def require_joinable(self, other: Any) -> None:
        """All queries go through this connection, in which another's table name may mean other rows, or none."""
        if other._backend is self._backend:
            return
        table = other._table
        plain = [name for name, dtype in table.schema().items() if dtype.is_numeric() or dtype.is_string()]
        figures = table.aggregate([table.count(), *(table[name].max() for name in plain[:_COMPARED_COLUMNS])])
        own = other._to_arrow(figures)
        with suppress(Exception):
            if self._to_arrow(figures).equals(own):
                return
        raise LeakageInputError("The splits live in different databases. Read them through one Ibis connection.")

    def numbered(self, native: Any, name: str) -> Any:
        numbered, _ = self._numbering(native)
        return numbered.rename({name: NUMBER})

    def is_ordered(self, native: Any) -> bool:
        return self._numbering(native)[1]

    def ticks(self, frame: Frame, column: str, unit: Any) -> Frame:
        table = frame.to_native()
        return nw.from_native(table.mutate(**{column: ticks(table[column], unit, self._backend.name)}))

    def upload(self, rows: pl.DataFrame) -> Frame:
        # As texts in the query: a table would need write rights, and a literal for each value compiles slowly.
        if any(dtype.is_nested() for dtype in rows.dtypes):
            raise LeakageInputError(
                f"A column holds lists as text, such as {quote(rows.to_series().max())}. "
                "Cast it to an array, or list it in `ignore`."
            )
        types, cells = ibis.Schema.from_polars(rows.cast({pl.UInt32: pl.Int64}).schema), rows.cast(pl.String)
        marks = _marks_not_in(cells)
        null, comma = next(marks), next(marks)
        texts = cells.select((pl.all().fill_null(null) + comma).str.join() + null).row(0, named=True)
        # The last row keeps a text from being empty, and is dropped: it could join with nothing.
        lists = {name: ibis.literal(text).split(comma).unnest() for name, text in texts.items()}
        table = ibis.literal(1).name("one").as_table().select(**lists)
        table = table.select(**{name: table[name].nullif(null).cast(dtype) for name, dtype in types.items()})
        return nw.from_native(table.drop_null(how="all"))

    def keep(self, frame: Frame) -> Frame:
        return frame

    def _to_arrow(self, native: Any) -> pl.DataFrame:
        database = self._backend.name
        # Polars has no type for intervals of months, days and nanoseconds.
        spans = [name for name, dtype in native.schema().items() if dtype.is_interval()]
        native = native.mutate(**{name: ticks(native[name], "us", database) for name in spans})
        rows = pl.DataFrame(self._backend.to_pyarrow(portable(native, database)))
        return rows.cast(dict.fromkeys(spans, pl.Duration("us")))


def _is_special_text(dtype: Any) -> bool:
    return dtype.is_uuid() or dtype.is_json() or dtype.is_inet() or dtype.is_macaddr() or dtype.is_unknown()


def _marks_not_in(cells: pl.DataFrame) -> Iterator[str]:
    for mark in map(chr, range(0x2400, 0xD000)):
        if not any(column.str.contains(mark, literal=True).any() for column in cells):
            yield mark

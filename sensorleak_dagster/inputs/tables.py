"""One input table, whose columns are read only when they are used."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cached_property
from types import MappingProxyType
from typing import Any

import narwhals as nw
import polars as pl
from narwhals.dtypes import DType

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.engines import POLARS, Engine, Frame
from sensorleak_dagster.wording import listing

ROW = "__sl_row"
# The name under which Parquet stores a pandas index that has none.
INDEX = "__index_level_0__"


class Table(ABC):
    """`index_columns` may take a role, but are never features by default."""

    engine: Engine = POLARS
    # Whether `INDEX` can be read although it is no column. It tells the order that rows had before a shuffle.
    has_index = False
    # For numbers that the table holds as text, where they leave it open.
    decimal_mark = "."
    # The columns that may hold structs, known without converting any.
    structs: Sequence[str] = ()
    from_arrays = False
    # The columns that came as `y`, which are the targets unless the policy names others.
    labels: Sequence[str] = ()
    # Each column that was cut from a matrix → the matrix.
    parts: Mapping[str, str] = MappingProxyType({})

    def __init__(self, columns: Sequence[str], index_columns: Sequence[str] = ()) -> None:
        if repeated := [name for name, uses in Counter(columns).items() if uses > 1]:
            raise LeakageInputError(f"The table has more than one column named {listing(repeated)}. Rename them.")
        self.columns = list(columns)
        self.index_columns = [*index_columns, *(name for name in columns if name.startswith("__index_level_"))]

    @property
    def is_ordered(self) -> bool:
        """Whether `ROW` is an order that the rows came with. In a warehouse it may only name them."""
        return True

    @property
    @abstractmethod
    def rows(self) -> int: ...

    @abstractmethod
    def dtype(self, column: str) -> DType: ...

    @abstractmethod
    def select(self, sources: Mapping[str, str], *, numbered: bool = False) -> Frame:
        """The columns `sources.values()` under the names `sources.keys()`, with `ROW` if `numbered`."""


class MemoryTable(Table):
    """A table that fits in memory, converted to Polars one column at a time."""

    def __init__(
        self, columns: Sequence[str], rows: int, read: Callable[[str], pl.Series], index_columns: Sequence[str] = ()
    ) -> None:
        super().__init__(columns, index_columns)
        self._rows = rows
        self._read = read
        self._converted: dict[str, pl.Series] = {}

    @property
    def rows(self) -> int:
        return self._rows

    def series(self, column: str) -> pl.Series:
        if column not in self._converted:
            self._converted[column] = self._read(column)
        return self._converted[column]

    def dtype(self, column: str) -> DType:
        return nw.from_native(self.series(column), series_only=True).dtype

    def select(self, sources: Mapping[str, str], *, numbered: bool = False) -> Frame:
        columns = {name: self.series(source) for name, source in sources.items()}
        if numbered:
            columns[ROW] = pl.int_range(self.rows, eager=True)
        return nw.from_native(pl.DataFrame(columns).lazy())


class LazyTable(Table):
    """A table that stays in its files or its engine."""

    def __init__(self, native: Any, engine: Engine) -> None:
        self.engine = engine
        self._native = engine.adapt_table(native)
        try:
            self._schema = nw.from_native(self._native).collect_schema()
        except RecursionError:
            raise LeakageInputError(
                "The table has cells nested hundreds of levels deep. Flatten or drop them."
            ) from None
        super().__init__(self._schema.names())
        self.structs = [name for name, dtype in self._schema.items() if dtype == nw.Struct]

    @cached_property
    def rows(self) -> int:
        return int(self.engine.collect(nw.from_native(self._native).select(nw.len())).item())

    @property
    def is_ordered(self) -> bool:
        return self.engine.is_ordered(self._native)

    @cached_property
    def _numbered(self) -> Any:
        return self.engine.numbered(self._native, ROW)

    def dtype(self, column: str) -> DType:
        return self._schema[column]

    def select(self, sources: Mapping[str, str], *, numbered: bool = False) -> Frame:
        frame: Frame = nw.from_native(self._numbered if numbered else self._native)
        return frame.select(*[ROW] * numbered, **{name: nw.col(source) for name, source in sources.items()})


class ScannedTable(MemoryTable):
    """Reads the columns of one query together, since each read of a wide file must parse its whole footer."""

    def __init__(self, scan: Table) -> None:
        super().__init__(scan.columns, scan.rows, lambda column: self._fetch([column])[0])
        self._scan, self.structs = scan, scan.structs

    def dtype(self, column: str) -> DType:
        return self._scan.dtype(column)

    def select(self, sources: Mapping[str, str], *, numbered: bool = False) -> Frame:
        if unread := [column for column in dict.fromkeys(sources.values()) if column not in self._converted]:
            self._converted.update(zip(unread, self._fetch(unread), strict=True))
        return super().select(sources, numbered=numbered)

    def _fetch(self, columns: Sequence[str]) -> list[pl.Series]:
        return POLARS.collect(self._scan.select({column: column for column in columns})).rechunk().get_columns()


class FetchedTable(ScannedTable):
    """A warehouse's table in memory. Columns may come in separate queries, since `ROW` aligns them."""

    @property
    def is_ordered(self) -> bool:
        return self._scan.is_ordered

    def _fetch(self, columns: Sequence[str]) -> list[pl.Series]:
        rows = self._scan.engine.collect(self._scan.select({column: column for column in columns}, numbered=True))
        return rows.sort(ROW).drop(ROW).rechunk().get_columns()


def with_constants(table: Table, values: Mapping[str, Any]) -> Table:
    """The table with those columns of one value that it lacks."""
    columns = [name for name in values if name not in table.columns]
    if not columns or not isinstance(table, MemoryTable):
        return table
    wider = copy(table)
    wider.columns = [*table.columns, *columns]
    wider._converted = table._converted | {name: pl.repeat(values[name], table.rows, eager=True) for name in columns}
    return wider

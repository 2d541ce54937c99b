"""The rows of a SQL batch, read into memory. `records` is what GX's engine gives for a domain."""

from collections.abc import Callable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

import pandas as pd
import polars as pl
from great_expectations.compatibility.sqlalchemy import sqlalchemy as sa  # type: ignore[attr-defined]
from great_expectations.execution_engine.sqlalchemy_execution_engine import SqlAlchemyExecutionEngine

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.from_pandas import to_series
from sensorleak_dagster.inputs.tables import MemoryTable
from sensorleak_dagster.wording import count

ROWS_PER_FETCH = 20_000
MOST_VALUES = 1_000_000_000


def read(engine: SqlAlchemyExecutionEngine, records: Any, is_used: Callable[[str], bool]) -> MemoryTable:
    """A table that knows the names of all columns, and holds those in use."""
    source = from_clause(records)
    columns = _fetch(engine, sa.select(sa.text("*")).select_from(source).where(sa.false())).columns
    used = list(filter(is_used, columns)) or columns[:1]
    most_rows = MOST_VALUES // len(used)
    head = sa.select(sa.literal_column("1").label("one")).select_from(source).limit(most_rows + 1).subquery()
    if _fetch(engine, sa.select(sa.func.count()).select_from(head)).item() > most_rows:
        raise LeakageInputError(
            f"A SQL batch is read into memory, up to {count(most_rows, 'row')} of {count(len(used), 'column')}. "
            "Name fewer `features`, use a smaller batch, or audit the table as Parquet or in Spark."
        )
    # One query, since two need not give their rows in the same order.
    frame = _fetch(engine, sa.select(*map(sa.column, used)).select_from(source))
    return MemoryTable(columns, frame.height, frame.get_column)


def distinct(engine: SqlAlchemyExecutionEngine, records: Any, column: str) -> pl.DataFrame:
    return _fetch(engine, sa.select(sa.column(column)).distinct().select_from(from_clause(records)))


def from_clause(records: Any) -> Any:
    return records if isinstance(records, sa.FromClause) else records.subquery()


def _fetch(engine: SqlAlchemyExecutionEngine, query: Any) -> pl.DataFrame:
    """In pieces, since rows as Python objects take many times their size."""
    with engine.get_connection() as connection:
        rows = connection.execute(query, execution_options={"yield_per": ROWS_PER_FETCH})
        names = list(rows.keys())
        pieces = [
            pl.DataFrame({name: _series(values) for name, values in zip(names, zip(*piece, strict=True), strict=True)})
            for piece in rows.partitions()
        ]
    return pl.concat(pieces, how="vertical_relaxed", rechunk=True) if pieces else pl.DataFrame(schema=names)


def _series(values: Sequence[Any]) -> pl.Series:
    first = next((value for value in values if value is not None), None)
    if isinstance(first, datetime):
        # A database never mixes zoned with naive times in a column, so Polars may read them.
        return pl.Series(values)
    if isinstance(first, Decimal) and any(value and value.as_tuple().exponent for value in values):
        # SQL's fractions can have more digits than Polars holds. Whole numbers may be ids, and keep theirs.
        return pl.Series([None if value is None else float(value) for value in values])
    return to_series(pd.Series(values, dtype=object))

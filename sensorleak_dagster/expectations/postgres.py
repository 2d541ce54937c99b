"""A PostgreSQL batch as an Ibis table. Its queries go through GX's connection, with that role and search path."""

from typing import Any

import ibis
import pyarrow as pa
from great_expectations.compatibility.sqlalchemy import sqlalchemy as sa  # type: ignore[attr-defined]
from great_expectations.execution_engine.sqlalchemy_execution_engine import SqlAlchemyExecutionEngine
from ibis.backends.sql.datatypes import PostgresType

from sensorleak_dagster.expectations.sql import ROWS_PER_FETCH, from_clause
from sensorleak_dagster.inputs.ibis_engine import IbisEngine
from sensorleak_dagster.inputs.tables import LazyTable
from sensorleak_dagster.policy import Policy

_BATCH = "__sl_batch"


class PostgresBatch:
    """What `IbisEngine` needs of a back end."""

    name = "postgres"

    def __init__(self, engine: SqlAlchemyExecutionEngine, records: Any) -> None:
        self._engine, self._records = engine, sa.select(sa.text("*")).select_from(from_clause(records))

    def table(self, policy: Policy) -> LazyTable:
        none = self._records.limit(0).subquery()
        with self._engine.get_connection() as connection:
            names = list(connection.execute(self._records.limit(0)).keys())
            types = sa.select(*(sa.cast(sa.func.pg_typeof(sa.column(name)), sa.Text) for name in names))
            row = connection.execute(types.select_from(sa.select(sa.null()).subquery().outerjoin(none, sa.true())))
            table = ibis.table(list(zip(names, map(PostgresType.from_string, row.one()), strict=True)), _BATCH)
        return LazyTable(table, IbisEngine(table, policy, self))

    def to_pyarrow(self, query: Any) -> Any:
        text = str(ibis.to_sql(query, self.name, pretty=False))
        records: Any = self._records
        if '"ctid"' in text:
            records = sa.sql.visitors.replacement_traverse(records, {}, _with_places)
        batch = records.cte(_BATCH).prefix_with("NOT MATERIALIZED")
        result = sa.text(text.replace(":", r"\:")).columns().subquery()
        schema = query.schema().as_struct().to_pyarrow()
        with self._engine.get_connection() as connection:
            rows = connection.execute(sa.select(sa.text("*")).select_from(result).add_cte(batch))
            pieces = [pa.array(list(map(tuple, piece)), schema) for piece in rows.partitions(ROWS_PER_FETCH)]
        return pa.Table.from_struct_array(pa.chunked_array(pieces or [[]], schema))


def _with_places(element: Any, **_: Any) -> Any:
    """A stored table with the hidden column by which its rows are numbered."""
    if isinstance(element, sa.TableClause):
        return sa.select(sa.text("*, ctid")).select_from(element).subquery()
    return None

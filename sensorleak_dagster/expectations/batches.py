"""A GX batch as `Splits`. pandas and Spark frames are taken as they are; SQL is read into memory."""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from itertools import chain
from typing import Any

import pandas as pd
import polars as pl
from great_expectations.compatibility.sqlalchemy import sqlalchemy as sa  # type: ignore[attr-defined]
from great_expectations.execution_engine.execution_engine import ExecutionEngine
from great_expectations.execution_engine.sqlalchemy_execution_engine import SqlAlchemyExecutionEngine

from sensorleak_dagster.checks.base import Check
from sensorleak_dagster.data.from_pandas import to_series
from sensorleak_dagster.data.layout import USUAL_LABELS
from sensorleak_dagster.data.splits import Splits
from sensorleak_dagster.data.tables import MemoryTable, Table, open_table
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.wording import listing

ROWS_PER_FETCH = 20_000


class Batch:
    """The rows that `domain` selects, read once for all the checks in `uses`."""

    def __init__(
        self, engine: ExecutionEngine[Any], domain: dict[str, Any], uses: Sequence[tuple[Policy, Check]]
    ) -> None:
        self._engine, self._domain, self._uses = engine, domain, uses

    def splits(self, policy: Policy) -> Splits:
        splits = Splits(self._table, policy)
        if self._domain.get("row_condition") and not policy.order:
            self._refuse_lost_splits(policy)
        return splits

    @cached_property
    def _table(self) -> Table:
        records = self._engine.get_domain_records(self._domain)
        if not isinstance(self._engine, SqlAlchemyExecutionEngine):
            return open_table(records, self._uses[0][0])
        source = _from_clause(records)
        columns = _fetch(self._engine, sa.select(sa.text("*")).select_from(source).where(sa.false())).columns
        used = [column for column in columns if any(_reads(*use, column) for use in self._uses)]
        # One query, since two need not give their rows in the same order.
        frame = _fetch(self._engine, sa.select(*map(sa.column, used or columns[:1])).select_from(source))
        return MemoryTable(columns, frame.height, frame.get_column)

    def _refuse_lost_splits(self, policy: Policy) -> None:
        """With `test` filtered away, train against validation would pass for the whole audit."""
        lost = self._labels(policy, {"batch_id": self._domain["batch_id"]}) - self._labels(policy, self._domain)
        if lost := lost if policy.fold else lost & set(chain(*USUAL_LABELS)):
            raise LeakageInputError(
                f"The `row_condition` leaves no row of the split {listing(sorted(lost))}. "
                "Widen it, or list the splits to compare in `order`."
            )

    def _labels(self, policy: Policy, domain: dict[str, Any]) -> set[str]:
        records, column = self._engine.get_domain_records(domain), policy.fold or policy.split
        if isinstance(self._engine, SqlAlchemyExecutionEngine):
            records = _fetch(self._engine, sa.select(sa.column(column)).distinct().select_from(_from_clause(records)))
        table = open_table(records, policy)
        labels = table.engine.collect(table.select({"label": column}).drop_nulls().unique()).to_series()
        return {str(label).strip().casefold() for label in labels}


def _reads(policy: Policy, check: Check, column: str) -> bool:
    if column == (policy.fold or policy.split) or column in policy.role_columns:
        return True
    is_feature = column not in (policy.ignore or ()) and (not policy.features or column in policy.features)
    return check.reads_features and (is_feature or column in (policy.known_at or ()))


def _from_clause(records: Any) -> Any:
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
    # A database never mixes zoned with naive times in a column, so Polars may read them.
    if isinstance(next((value for value in values if value is not None), None), datetime):
        return pl.Series(values)
    return to_series(pd.Series(values, dtype=object))

"""A GX batch as `Splits`. pandas and Spark frames are taken as they are; PostgreSQL needs Ibis for that."""

import re
from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from itertools import chain
from typing import Any

from great_expectations.execution_engine.execution_engine import ExecutionEngine
from great_expectations.execution_engine.sqlalchemy_execution_engine import SqlAlchemyExecutionEngine

from sensorleak_dagster.checks.base import Check
from sensorleak_dagster.dataset.layout import USUAL_LABELS
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.expectations import sql
from sensorleak_dagster.inputs.opening import open_table
from sensorleak_dagster.inputs.tables import Table
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.wording import listing

# A query that sorts its rows, or may choose others each time, is read once.
_READ_ONCE = re.compile(r"(?i)\b(order\s+by|limit|fetch|random|tablesample|now|current_timestamp)\b")


class Batch:
    """The rows that `domain` selects, read once for all the checks in `uses`."""

    def __init__(
        self, engine: ExecutionEngine[Any], domain: dict[str, Any], uses: Sequence[tuple[Policy, Check]]
    ) -> None:
        self._engine, self._domain, self._uses = engine, domain, uses

    def splits(self, policy: Policy) -> Splits:
        table = self._in_database(policy) or self._table
        splits = Splits(table, policy)
        if self._domain.get("row_condition") and not policy.order:
            self._refuse_lost_splits(table, policy)
        return splits

    def _in_database(self, policy: Policy) -> Table | None:
        engine = self._engine
        if not (isinstance(engine, SqlAlchemyExecutionEngine) and engine.dialect_name == "postgresql"):
            return None
        records = engine.get_domain_records(self._domain)
        if not find_spec("ibis") or _READ_ONCE.search(str(records)):
            return None
        from sensorleak_dagster.expectations.postgres import PostgresBatch

        return PostgresBatch(engine, records).table(policy)

    @cached_property
    def _table(self) -> Table:
        records = self._engine.get_domain_records(self._domain)
        if isinstance(self._engine, SqlAlchemyExecutionEngine):
            return sql.read(self._engine, records, lambda column: any(_reads(*use, column) for use in self._uses))
        return open_table(records, Policy())

    def _refuse_lost_splits(self, table: Table, policy: Policy) -> None:
        """If the condition removes `test`, train and validation alone could pass the audit."""
        column = policy.fold or policy.split
        unfiltered = self._engine.get_domain_records({"batch_id": self._domain["batch_id"]})
        if isinstance(self._engine, SqlAlchemyExecutionEngine):
            unfiltered = sql.distinct(self._engine, unfiltered, column)
        lost = _labels(open_table(unfiltered, policy), column) - _labels(table, column)
        if lost := lost if policy.fold else lost & set(chain(*USUAL_LABELS)):
            raise LeakageInputError(
                f"The `row_condition` leaves no row of the split {listing(sorted(lost))}. "
                "Widen it, or list the splits to compare in `order`."
            )


def _labels(table: Table, column: str) -> set[str]:
    labels = table.engine.collect(table.select({"label": column}).drop_nulls().unique()).to_series()
    return {str(label).strip().casefold() for label in labels}


def _reads(policy: Policy, check: Check, column: str) -> bool:
    if column == (policy.fold or policy.split) or column in policy.role_columns:
        return True
    is_feature = column not in (policy.ignore or ()) and (not policy.features or column in policy.features)
    return check.reads_features and (is_feature or column in (policy.known_at or ()))

"""The columns that a splitter reads, in this process."""

import polars as pl

from sensorleak_dagster.dataset.columns import Columns
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.tables import ROW, Table
from sensorleak_dagster.policy import Policy


def read_columns(table: Table, policy: Policy) -> tuple[pl.DataFrame, Policy]:
    """The role and feature columns in table order, and the policy that describes just those."""
    columns = Columns({"the table": table}, policy)
    names = list(dict.fromkeys([*columns.roles, *columns.features]))
    if not names:
        raise LeakageInputError("There is nothing to split by: the table has no features, and no column has a role.")
    rows = columns.collect(columns.tables[0].select({name: name for name in names}, numbered=True))
    rows = rows if columns.in_memory else rows.sort(ROW)
    return rows.drop(ROW), policy.replace(
        features=columns.features or None,
        target=columns.targets,
        stream=columns.policy.stream,
        ignore=None,
        known_at=None,
    )

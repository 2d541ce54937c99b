"""What the checks on objects share: the rows that an object is tried on, and the way to a finding."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sensorleak_dagster.checks.base import Check
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.finding import Finding
from sensorleak_dagster.inputs.tables import ROW, open_table
from sensorleak_dagster.policy import Policy, require_policy
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.verdict import run_checks
from sensorleak_dagster.wording import count, listing

MOST_ROWS = 20_000_000


def open_splits(data: Any, policy: Policy) -> Splits:
    """A table with no split column becomes one comparison of all rows with themselves; `is_split` tells."""
    policy, cv = require_policy(policy), None
    if not isinstance(data, Mapping) and not policy.fold and policy.split == Policy().split:
        table = open_table(data, policy)
        if policy.split not in table.columns and table.rows <= MOST_ROWS:
            cv = [(np.arange(table.rows),) * 2]
    splits = Splits(data, policy, cv)
    if splits.rows > MOST_ROWS:
        raise LeakageInputError(
            f"This check reads every row into memory, and takes at most {MOST_ROWS:,}, not {splits.rows:,}. "
            "Fit and check on a part of the data."
        )
    return splits


def is_split(splits: Splits) -> bool:
    return splits.pairs[0].train != splits.pairs[0].heldout


def finding_of(check: Check, splits: Splits) -> Finding:
    return next(run_checks(splits, [check], raise_bad_input=True))


@dataclass(frozen=True)
class Examples:
    """All rows in table order, as a fitted estimator takes them. `inputs` is a pandas frame."""

    inputs: Any
    labels: Array | None
    partitions: Array
    named: bool

    def rows_in(self, partitions: tuple[int, ...]) -> Array:
        return np.flatnonzero(np.isin(self.partitions, partitions))

    def take(self, rows: Array) -> tuple[Any, Array | None]:
        """`X` and `y`, the former without names if the estimator was fitted so."""
        inputs = self.inputs.iloc[rows]
        return inputs if self.named else inputs.to_numpy(), None if self.labels is None else self.labels[rows]


def examples_for(estimator: Any, splits: Splits) -> Examples:
    target = splits.policy.target
    names = getattr(estimator, "feature_names_in_", None)
    columns = splits.features if names is None else list(names)
    for table in splits.tables:
        for column in columns:
            if column not in table.columns:
                raise LeakageInputError(
                    f"The estimator was fitted with the column {listing([column])}, which the data lacks. "
                    "Give the table that it was fitted from."
                )
    if (width := getattr(estimator, "n_features_in_", len(columns))) != len(columns):
        raise LeakageInputError(
            f"The estimator was fitted on {count(width, 'column')}, and the features are {listing(columns)}. "
            "Name its inputs, in their order, in the policy's `features`."
        )
    rows = splits.collect(splits.frame(ROW, *columns, *filter(None, [target]))).sort(splits.table_order)
    labels = rows[target].to_numpy() if target else None
    named = names is not None or not hasattr(estimator, "n_features_in_")
    return Examples(rows.select(columns).to_pandas(), labels, rows[PARTITION].to_numpy(), named)

"""What the checks on objects share: the rows that an object is tried on, and the way to a finding."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sensorleak_dagster.checks.base import Check
from sensorleak_dagster.dataset.kinds import Kind, features_of
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.numeric import as_array
from sensorleak_dagster.dataset.sides import sides_of
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.finding import Finding
from sensorleak_dagster.inputs.arrays import INPUTS
from sensorleak_dagster.inputs.opening import open_table
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.policy import Policy, require_policy
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.verdict import run_checks
from sensorleak_dagster.wording import count, listing

MOST_ROWS = 20_000_000


def open_splits(data: Any, policy: Policy) -> Splits:
    """With no split column, all rows are both train and test. `is_split` tells."""
    policy, cv = require_policy(policy), None
    if sides_of(data, policy) is None and not policy.fold and policy.split == Policy().split:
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
    """All rows in table order, as a fitted estimator takes them. `inputs` is a pandas frame or an array."""

    inputs: Any
    labels: Array | None
    partitions: Array
    # Set where the estimator was fitted on windows laid flat: a row for each window, or for each step of one.
    width: int | None = None

    def rows_in(self, partitions: tuple[int, ...]) -> Array:
        return np.flatnonzero(np.isin(self.partitions, partitions))

    def take(self, rows: Array) -> tuple[Any, Array | None]:
        """`X` and `y`."""
        inputs = self.inputs[rows] if isinstance(self.inputs, np.ndarray) else self.inputs.iloc[rows]
        inputs = inputs.reshape(-1, self.width) if self.width else inputs
        return inputs, None if self.labels is None else self.labels[rows].repeat(len(inputs) // len(rows), axis=0)


def examples_for(estimator: Any, splits: Splits) -> Examples:
    names = getattr(estimator, "feature_names_in_", None)
    # A column of `X` that has the name of the labels is held as `X.y`.
    own = {name.removeprefix(f"{INPUTS}."): name for name in splits.features}
    columns = splits.features if names is None else [own.get(name, name) for name in names]
    if absent := [column for table in splits.tables for column in columns if column not in table.columns]:
        raise LeakageInputError(
            f"The estimator was fitted with the column {listing(absent[:1])}, which the data lacks. "
            "Give the table that it was fitted from."
        )
    rows = splits.collect(splits.frame(ROW, *columns, *splits.targets)).sort(splits.table_order)
    labels = [
        as_array(rows[name]) if rows[name].dtype.is_nested() else rows[name].to_numpy() for name in splits.targets
    ]
    y = np.column_stack(labels) if len(labels) > 1 else next(iter(labels), None)
    partitions, width = rows[PARTITION].to_numpy(), getattr(estimator, "n_features_in_", None)
    if names is None and columns == features_of(splits, Kind.WINDOW)[:1]:
        windows = as_array(rows[columns[0]])
        if width not in (None, windows[0].size, windows.shape[-1]) and width in windows.shape[1:]:
            windows = np.moveaxis(windows, windows.shape.index(width, 1), -1)
        return Examples(windows, y, partitions, width if width in (windows[0].size, windows.shape[-1]) else None)
    if width not in (None, len(columns)):
        raise LeakageInputError(
            f"The estimator was fitted on {count(width, 'column')}, and the features are {listing(columns)}. "
            "Name its inputs, in their order, in the policy's `features`.",
            "features",
        )
    inputs = rows.select(columns).to_pandas().set_axis(columns if names is None else list(names), axis=1)
    return Examples(inputs.to_numpy() if names is None and width else inputs, y, partitions)

"""Cross-validation folds for scikit-learn."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.dataset.layout import MOST_FOLDS
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.tables import MemoryTable, Table, open_table
from sensorleak_dagster.policy import Policy, require_policy
from sensorleak_dagster.splitting.reading import read_columns
from sensorleak_dagster.splitting.splitter import Fold, Splitter
from sensorleak_dagster.wording import count, listing, quote

_LABELS, _INPUTS = "__sl_y", "__sl_x"


@dataclass(eq=False)
class PolicyCV:
    """A scikit-learn splitter whose folds obey a policy.

    Args:
        policy: The roles of the columns, and the goals to meet. With the goal `future`, the folds chain forward.
        n_splits: The number of folds.
        data: A table with the role columns that `X` lacks, row for row. If both are pandas frames, `X` may hold
            only some of the rows, as it does in nested cross-validation; they are then matched by index.
        seed: Chooses among equally good folds.
    """

    policy: Policy
    n_splits: int = 5
    data: Any = field(default=None, repr=False)
    seed: int = 0

    def __post_init__(self) -> None:
        require_policy(self.policy)
        if not isinstance(self.n_splits, int | np.integer) or not 2 <= self.n_splits <= MOST_FOLDS:
            raise LeakageInputError(
                f"`n_splits` must be a whole number from 2 to {MOST_FOLDS:,}, not {quote(self.n_splits)}."
            )

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(self, X: Any = None, y: Any = None, groups: Any = None) -> Iterator[Fold]:
        """The positions of each fold's train and test rows. `groups` is unused: the policy says what a group is."""
        policy, table = self.policy, self._table(X, y)
        target = next((name for name in (policy.target, _LABELS) if name in table.columns), None)
        features, ignore = (
            [name for name in names or () if name in table.columns] for names in (policy.features, policy.ignore)
        )
        policy = policy.replace(target=target, features=features or None, ignore=ignore, known_at=None)
        if absent := [column for column in policy.role_columns if column not in table.columns]:
            raise LeakageInputError(
                f"`PolicyCV` finds no column {listing(absent)}. Pass the table that holds the role columns as `data`."
            )
        yield from Splitter(*read_columns(table, policy), self.seed).folds(self.n_splits)

    def _table(self, X: Any, y: Any) -> Table:
        """The columns of `data`, then the others of `X`, then `y` if neither holds the target."""
        is_table = isinstance(nw.from_native(X, pass_through=True), nw.DataFrame)
        tables = [open_table(X, self.policy)] if is_table else []
        rows = None if X is None else X.shape[0] if hasattr(X, "shape") else len(X)
        if self.data is not None:
            tables.append(open_table(self._rows_of(X), self.policy))
            if rows not in (None, tables[-1].rows):
                raise LeakageInputError(
                    f"`X` has {count(rows or 0, 'row')} and `data` has {tables[-1].rows:,}. Give the same rows in "
                    "both, or pandas frames with a common index."
                )
            rows = tables[-1].rows
        homes = {column: table for table in tables for column in table.columns}
        extras = {}
        if self.policy.target not in homes and y is not None and np.ndim(y) == 1:
            extras[_LABELS] = pl.Series(np.asarray(y).tolist(), strict=False)
        roles = {self.policy.split, *self.policy.role_columns}
        if isinstance(X, np.ndarray) and X.size and X.dtype.kind in "fiub" and homes.keys() <= roles:
            extras[_INPUTS] = pl.Series(X.reshape(len(X), -1))

        def read(column: str) -> pl.Series:
            if column in extras:
                return extras[column]
            table = homes[column]
            return table.engine.collect(table.select({"values": column})).to_series()

        return MemoryTable([*homes, *extras], rows or 0, read, [name for each in tables for name in each.index_columns])

    def _rows_of(self, X: Any) -> Any:
        data = self.data
        if not all(map(nw.dependencies.is_pandas_dataframe, (X, data))) or X.index.equals(data.index):
            return data
        if not (data.index.is_unique and X.index.isin(data.index).all()):
            return data
        if len(X) == len(data):
            raise LeakageInputError(
                "`X` and `data` have the same index in another order, so it is unclear which rows belong together. "
                "Pass `data.loc[X.index]`, or reset both indexes."
            )
        return data.loc[X.index]

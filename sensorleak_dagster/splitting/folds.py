"""Cross-validation folds for scikit-learn."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series

from sensorleak_dagster.dataset.layout import MOST_FOLDS
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.opening import open_table
from sensorleak_dagster.inputs.tables import MemoryTable, Table
from sensorleak_dagster.policy import Policy, require_policy
from sensorleak_dagster.splitting.alignment import alignment, identifies_rows
from sensorleak_dagster.splitting.reading import read_columns
from sensorleak_dagster.splitting.splitter import Fold, Splitter
from sensorleak_dagster.wording import count, listing, quote

_LABELS, _INPUTS = "__sl_y", "__sl_x"
# Enough to tell rows apart, and quick on a wide table.
_COMPARED_COLUMNS = 20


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
        targets = [name for name in (*policy.targets, _LABELS) if name in table.columns]
        features, ignore = (
            [name for name in names or () if name in table.columns] for names in (policy.features, policy.ignore)
        )
        policy = policy.replace(target=targets or None, features=features or None, ignore=ignore, known_at=None)
        if absent := [column for column in policy.role_columns if column not in table.columns]:
            raise LeakageInputError(
                f"`PolicyCV` finds no column {listing(absent)}. Pass the table that holds the role columns as `data`."
            )
        yield from Splitter(*read_columns(table, policy), self.seed).folds(self.n_splits)

    def _table(self, X: Any, y: Any) -> Table:
        """The columns of `data`, then the others of `X`, then `y` if neither holds the target."""
        tables = [open_table(X, self.policy)] if _is_table(X) else []
        rows = None if X is None else X.shape[0] if hasattr(X, "shape") else len(X)
        if self.data is not None:
            tables.append(self._data_for(X, y, rows))
            rows = tables[-1].rows
        homes = {column: table for table in tables for column in table.columns}
        extras = {}
        if homes.keys().isdisjoint(self.policy.targets) and y is not None and np.ndim(y) == 1:
            extras[_LABELS] = _series(y)
        roles = {self.policy.split, *self.policy.role_columns}
        if isinstance(X, np.ndarray) and X.size and X.dtype.kind in "fiub" and homes.keys() <= roles:
            extras[_INPUTS] = pl.Series(X.reshape(len(X), -1))

        def read(column: str) -> pl.Series:
            return extras[column] if column in extras else _column(homes[column], column)

        return MemoryTable([*homes, *extras], rows or 0, read, [name for each in tables for name in each.index_columns])

    def _data_for(self, X: Any, y: Any, rows: int | None) -> Table:
        """The rows of `data` that belong to those of `X`."""
        data = open_table(self.data, self.policy)
        if rows is None:
            return data
        positions = self._positions(X, rows, data.rows)
        found = alignment(self._counterparts(X, data), positions)
        if found == "different":
            raise LeakageInputError(
                "`X` holds values of `data` in other rows, as after filtering or sorting and then `reset_index`. "
                "Keep the index, or filter and sort `data` in the same way.",
                field="data",
            )
        if rows == data.rows:
            return data
        # Labels that differ prove nothing: a permutation test shuffles them.
        if found == "unknown" and self.policy.target in data.columns and y is not None and np.ndim(y) == 1:
            found = alignment([(_series(y), _column(data, self.policy.target))], positions)
        if found != "same" and _is_reset(X.index):
            raise LeakageInputError(
                f"`X` has {count(rows, 'row')} numbered from 0, as after `reset_index`, and no column shows which of "
                f"the {data.rows:,} rows of `data` they are. Filter `data` in the same way or, for nested "
                "cross-validation, include the columns of `X` in `data`.",
                field="data",
            )
        return open_table(self.data.iloc[positions], self.policy)

    def _positions(self, X: Any, rows: int, data_rows: int) -> np.ndarray:
        """Where each row of `X` is in `data`: by index if both are pandas objects, and else row for row."""
        data = self.data
        is_indexed = is_pandas_dataframe(data) and (is_pandas_dataframe(X) or is_pandas_series(X))
        if is_indexed and not X.index.equals(data.index) and data.index.is_unique and X.index.isin(data.index).all():
            if rows != data_rows:
                return data.index.get_indexer(X.index)
            raise LeakageInputError(
                "`X` and `data` have the same index in another order, so it is unclear which rows belong together. "
                "Pass `data.loc[X.index]`.",
                field="data",
            )
        if rows != data_rows:
            raise LeakageInputError(
                f"`X` has {count(rows, 'row')} and `data` has {data_rows:,}. Give the same rows in both, or pandas "
                "frames with a common index.",
                field="data",
            )
        return np.arange(rows)

    def _counterparts(self, X: Any, data: Table) -> list[tuple[pl.Series, pl.Series]]:
        """Pairs of a column of `X` and the column of `data` that it may come from."""
        if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "fiu":
            given = [pl.Series(column) for column in X.T[:_COMPARED_COLUMNS]]
        elif _is_table(X := X.to_frame() if is_pandas_series(X) else X):
            table = open_table(X, self.policy)
            if shared := [name for name in table.columns if name in data.columns]:
                return [(_column(table, name), _column(data, name)) for name in shared[:_COMPARED_COLUMNS]]
            given = [_column(table, name) for name in table.columns[:_COMPARED_COLUMNS]]
        else:
            return []
        # Without names, only readings that seldom repeat can be recognized.
        own = [_column(data, name) for name in data.columns[:_COMPARED_COLUMNS]]
        given, own = (
            [each for each in side if each.dtype.is_float() and identifies_rows(each)] for side in (given, own)
        )
        return list(product(given[:3], own))


def _is_reset(index: Any) -> bool:
    import pandas as pd

    return isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index)))


def _is_table(X: Any) -> bool:
    return isinstance(nw.from_native(X, pass_through=True), nw.DataFrame)


def _column(table: Table, name: str) -> pl.Series:
    return table.engine.collect(table.select({"values": name})).to_series()


def _series(y: Any) -> pl.Series:
    return pl.Series(np.asarray(y).tolist(), strict=False)

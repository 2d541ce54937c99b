"""One train, validation and test split of a table."""

import logging
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.tables import ROW, Table, open_table
from sensorleak_dagster.policy import Policy, require_policy
from sensorleak_dagster.splitting.reading import read_columns
from sensorleak_dagster.splitting.splitter import dropped_rows
from sensorleak_dagster.splitting.verifying import verified_split
from sensorleak_dagster.wording import count, quote

logger = logging.getLogger("sensorleak_dagster")


@dataclass(frozen=True)
class SplitLabels:
    """Each input row's split label, null where the row is dropped; and the rows dropped for each reason."""

    labels: pl.Series
    dropped: Counter[str]

    def __str__(self) -> str:
        sizes = self.labels.drop_nulls().rename("label").value_counts(sort=True)
        sides = ", ".join(f"{rows:,} {quote(label)}" for label, rows in sizes.iter_rows())
        return f"Split {count(len(self.labels), 'row')}: {sides}. Dropped {dropped_rows(self.dropped) or 'none'}."


def make_split(
    data: Any, policy: Policy, *, test_size: float = 0.2, val_size: float = 0, stable: bool = False, seed: int = 0
) -> Any:
    """The same kind of table with the split column filled in, less the rows that had to be dropped.

    Args:
        data: A table, or a mapping of splits to pool and split anew. It is never changed. A path gives a pandas frame.
        policy: The roles of the columns, and the goals to meet. With no goal stated, every role given is honoured.
        test_size: The share of the kept rows to test on.
        val_size: The share of the kept rows to validate on.
        stable: Keep each entity on its side when the data grows, at the cost of exact shares and class balance.
        seed: Chooses among equally good splits.

    Raises:
        LeakageInputError: The data cannot meet a goal, or dropping rows would hide a leak from the audit.
    """
    data = pooled(data) if isinstance(data, Mapping) else data
    table = open_table(data, require_policy(policy))
    split = _split_table(table, policy, test_size, val_size, stable, seed)
    logger.log(logging.WARNING if split.dropped else logging.INFO, "%s", split)
    return _labelled(data, table, split.labels)


def split_labels(
    data: Any, policy: Policy, *, test_size: float = 0.2, val_size: float = 0, stable: bool = False, seed: int = 0
) -> SplitLabels:
    """The split that `make_split` makes of a table or path, without applying it."""
    return _split_table(open_table(data, require_policy(policy)), policy, test_size, val_size, stable, seed)


def _split_table(
    table: Table, policy: Policy, test_size: float, val_size: float, stable: bool, seed: int
) -> SplitLabels:
    if policy.fold:
        raise LeakageInputError("The policy names `fold`. Make folds with `PolicyCV`, or leave that field out.")
    if policy.split in policy.role_columns or policy.split in (policy.features or ()):
        raise LeakageInputError(f"The split would overwrite {quote(policy.split)}. Name another column in `split`.")
    shares = _shares(test_size, val_size)
    names = policy.order or (("train", "validation", "test") if val_size else ("train", "test"))
    if len(names) != len(shares):
        raise LeakageInputError(
            f"`order` lists {len(names)} labels for {len(shares)} sides. Give three labels with `val_size`, and two "
            "without.",
            field="val_size",
        )
    sides, dropped = verified_split(*read_columns(table, policy), shares, seed, stable=stable)
    labels = pl.Series(policy.split, [None, *names], strict=False).gather(sides + 1)
    return SplitLabels(labels, dropped)


def _shares(test_size: Any, val_size: Any) -> Any:
    numbers = isinstance(test_size, Real) and isinstance(val_size, Real)
    if not (numbers and test_size > 0 and val_size >= 0 and test_size + val_size < 1):
        raise LeakageInputError(
            f"`test_size` and `val_size` are shares of the rows, such as 0.2, and must leave some for train: "
            f"{quote(test_size)} and {quote(val_size)} do not fit.",
            field="test_size",
        )
    return np.array([1 - test_size - val_size, *([val_size] if val_size else []), test_size], dtype=float)


def pooled(splits: Mapping[Any, Any]) -> Any:
    """The rows of all splits in one table of their kind."""
    try:
        return nw.concat([nw.from_native(table) for table in splits.values()], how="diagonal").to_native()
    except (TypeError, ValueError, pl.exceptions.PolarsError, nw.exceptions.NarwhalsError) as error:
        raise LeakageInputError(f"Cannot pool the splits: {error} Concatenate them into one table.") from error


def _labelled(data: Any, table: Table, labels: pl.Series) -> Any:
    kept, name = labels.is_not_null(), labels.name
    if nw.dependencies.is_pandas_dataframe(data):
        frame: Any = data[kept.to_numpy()] if labels.has_nulls() else data
        return frame.assign(**{name: labels.drop_nulls().to_pandas().array})
    if isinstance(data, pl.DataFrame):
        return data.with_columns(labels).filter(kept)
    if nw.dependencies.is_pyarrow_table(data):
        column = nw.new_series(name, labels.to_numpy(), backend="pyarrow")
        return nw.from_native(data).with_columns(column).to_native().filter(kept.to_arrow())
    others = {column: column for column in table.columns if column != name}
    placed = table.engine.upload(labels.to_frame().with_row_index(ROW).cast({ROW: pl.Int64}).drop_nulls())
    rows = table.select(others, numbered=True).join(placed, on=ROW).sort(ROW)
    result = rows.select(*dict.fromkeys([*table.columns, name])).to_native()
    return result.collect().to_pandas() if isinstance(data, str | os.PathLike) else result

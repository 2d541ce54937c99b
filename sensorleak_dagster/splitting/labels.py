"""One train, validation and test split of a table."""

import logging
import os
from collections import Counter
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from sensorleak_dagster.dataset.sides import sides_of
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.files import NUMPY, open_path
from sensorleak_dagster.inputs.opening import open_table
from sensorleak_dagster.inputs.tables import Table
from sensorleak_dagster.policy import Policy, require_policy
from sensorleak_dagster.splitting.containers import labelled, pooled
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
            Arrays, such as `(X, y)`, give a mapping from split label to arrays of the same form.
        policy: The roles of the columns, and the goals to meet. With no goal stated, every role given is honoured.
        test_size: The share of the kept rows to test on.
        val_size: The share of the kept rows to validate on.
        stable: Keep each entity on its side when the data grows, at the cost of exact shares and class balance.
        seed: Chooses among equally good splits.

    Raises:
        LeakageInputError: The data cannot meet a goal, or dropping rows would hide a leak from the audit.
    """
    if isinstance(data, str | os.PathLike) and os.fspath(data).lower().endswith(NUMPY):
        data = open_path(data, policy)
    sides = sides_of(data, require_policy(policy))
    data = data if sides is None else pooled(sides, policy)
    table = open_table(data, policy)
    split = _split_table(table, policy, test_size, val_size, stable, seed)
    logger.log(logging.WARNING if split.dropped else logging.INFO, "%s", split)
    return labelled(data, table, split.labels, policy)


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

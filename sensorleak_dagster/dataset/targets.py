"""Whether the target holds class labels or numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import narwhals as nw

from sensorleak_dagster.dataset.columns import Columns
from sensorleak_dagster.dataset.recipes import is_nested

MOST_CLASSES = 10_000
# Whole numbers are class codes where they are few, and each comes several times.
MOST_CODES = 20
_LEAST_ROWS_PER_CODE = 4
_ROWS = "__sl_rows"


@dataclass(frozen=True)
class Target:
    """`name` is the normalized form of `column`. `classes` maps each label to its rows, the commonest first.

    The kind "other" is a list, a struct, or text with more than `MOST_CLASSES` values.
    """

    column: str
    name: str
    kind: Literal["classes", "numbers", "other"]
    classes: Mapping[Any, int]


def target_of(columns: Columns) -> Target:
    """The policy's target, judged from all rows that have one."""
    return columns.shared("target", lambda: _examine(columns, str(columns.policy.target)))


def _examine(columns: Columns, column: str) -> Target:
    dtype = columns.dtypes(column)[column]
    if is_nested(dtype):
        return Target(column, column, "other", {})
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        return Target(column, columns.times(column)[1][0], "numbers", {})
    labels = columns.frame(column).drop_nulls()
    # The first rows usually settle it, which spares grouping a million different numbers.
    if dtype.is_numeric() and columns.collect(labels.head(1_000))[column].n_unique() > MOST_CODES:
        return Target(column, column, "numbers", {})
    sizes = columns.collect(labels.group_by(column).agg(nw.len().alias(_ROWS)).head(MOST_CLASSES + 1))
    classes = dict(sizes.sort(_ROWS, column, descending=[True, False]).iter_rows())
    if dtype.is_numeric() and not _are_codes(classes):
        return Target(column, column, "numbers", {})
    if len(classes) > MOST_CLASSES:
        return Target(column, column, "other", {})
    return Target(column, column, "classes", classes)


def _are_codes(sizes: Mapping[Any, int]) -> bool:
    few = len(sizes) <= min(MOST_CODES, sum(sizes.values()) / _LEAST_ROWS_PER_CODE)
    return len(sizes) <= 2 or (few and all(value % 1 == 0 for value in sizes))

"""Whether the target holds class labels or numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import narwhals as nw

from sensorleak_dagster.checks.counting import ROWS
from sensorleak_dagster.data.recipes import is_nested
from sensorleak_dagster.data.splits import Splits

MOST_CLASSES = 10_000
# Whole numbers are class codes where they are few, and each comes several times.
MOST_CODES = 20
_LEAST_ROWS_PER_CODE = 4


@dataclass(frozen=True)
class Target:
    """`name` is the settled form of `column`. `classes` maps each label to its rows, the commonest first.

    The kind "other" is a list, a struct, or text with more than `MOST_CLASSES` values.
    """

    column: str
    name: str
    kind: Literal["classes", "numbers", "other"]
    classes: Mapping[Any, int]


def target_of(splits: Splits) -> Target:
    """The policy's target, judged from all rows that have one."""
    return splits.shared("target", lambda: _examine(splits, str(splits.policy.target)))


def _examine(splits: Splits, column: str) -> Target:
    dtype = splits.dtypes(column)[column]
    if is_nested(dtype):
        return Target(column, column, "other", {})
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        return Target(column, splits.times(column)[1][0], "numbers", {})
    labels = splits.frame(column).drop_nulls()
    # The first rows usually settle it, which spares grouping a million different numbers.
    if dtype.is_numeric() and splits.collect(labels.head(1_000))[column].n_unique() > MOST_CODES:
        return Target(column, column, "numbers", {})
    sizes = splits.collect(labels.group_by(column).agg(nw.len().alias(ROWS)).head(MOST_CLASSES + 1))
    classes = dict(sizes.sort(ROWS, column, descending=[True, False]).iter_rows())
    if dtype.is_numeric() and not _are_codes(classes):
        return Target(column, column, "numbers", {})
    if len(classes) > MOST_CLASSES:
        return Target(column, column, "other", {})
    return Target(column, column, "classes", classes)


def _are_codes(sizes: Mapping[Any, int]) -> bool:
    few = len(sizes) <= min(MOST_CODES, sum(sizes.values()) / _LEAST_ROWS_PER_CODE)
    return len(sizes) <= 2 or (few and all(value % 1 == 0 for value in sizes))

"""Whether the target holds class labels or numbers."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, cast

import narwhals as nw
import numpy as np

from sensorleak_dagster.dataset.columns import Columns
from sensorleak_dagster.dataset.kinds import NUMERIC, Kind, features_of
from sensorleak_dagster.dataset.numeric import as_array
from sensorleak_dagster.dataset.sampling import survey
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import quietly

MOST_CLASSES = 10_000
# Whole numbers are class codes where they are few, and each comes several times.
MOST_CODES = 20
_LEAST_ROWS_PER_CODE = 4
_FIRST_ROWS = 1_000
# Each item of a sequence is examined as a target of its own, which takes as long again.
_MOST_ITEMS = 12
_SCREENED_ROWS = 300
_ROWS = "__sl_rows"


@dataclass(frozen=True)
class Target:
    """`column` is for sentences, and `name` for `frame`. `classes` maps each label to its rows, the commonest first.

    The kind "other" is a struct, a list of text, or text with more than `MOST_CLASSES` values.
    """

    column: str
    name: str
    kind: Literal["classes", "numbers", "other"]
    classes: Mapping[Any, int]


def target_of(columns: Columns) -> Target:
    """The policy's target, judged from all rows that have one."""
    column, item = str(columns.policy.target), columns.target_item
    return columns.shared("target", lambda: _examine(columns, *_one_value(columns, column, item)))


def target_items(columns: Splits, column: str) -> tuple[list[tuple[int, ...]], int]:
    """The positions to examine in a target that holds lists of numbers, and how many it has. Others have only `()`."""
    if (labels := _first_lists(columns, column)) is None or _is_one_hot(labels):
        return [()], 1
    items = list(np.ndindex(labels.shape[1:]))
    if len(items) <= _MOST_ITEMS:
        return items, len(items)
    suspects = np.argsort(-_likeness(columns, column)[: len(items)], kind="stable")[: _MOST_ITEMS // 2]
    spread = np.linspace(0, len(items) - 1, _MOST_ITEMS // 2).round().astype(int)
    return [items[at] for at in np.union1d(suspects, spread)], len(items)


def _likeness(columns: Splits, column: str) -> Array:
    """For each item of the target, its closest correlation with any feature, so that no copy is passed over."""
    with columns.recording():
        features = features_of(columns, *NUMERIC, Kind.WINDOW)
        rows = survey(columns, column, *features, rows=_SCREENED_ROWS)
    labels = _standardized(as_array(rows[column]))
    best = np.zeros(labels.shape[1])
    for feature in features:
        best = np.maximum(best, np.abs(labels.T @ _standardized(as_array(rows[feature]))).max(axis=1, initial=0))
    return best


def _standardized(values: Array) -> Array:
    with quietly():
        flat = values.reshape(len(values), -1).astype(float)
        return np.nan_to_num((flat - np.nanmean(flat, axis=0)) / np.nanstd(flat, axis=0), posinf=0, neginf=0)


def _first_lists(columns: Columns, column: str) -> Array | None:
    """Some labels as an array, if they are lists of numbers."""
    dtype = inner = columns.dtypes(column)[column]
    while inner in (nw.List, nw.Array):
        inner = inner.inner  # type: ignore[attr-defined]
    if inner is dtype or not (inner.is_numeric() or inner == nw.Boolean):
        return None
    labels = as_array(columns.collect(columns.frame(column).drop_nulls().head(_FIRST_ROWS))[column])
    return labels if labels.size else None


def _is_one_hot(labels: Array) -> bool:
    return bool(
        labels.ndim == 2 and labels.size > 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()
    )


def _one_value(columns: Columns, column: str, item: tuple[int, ...]) -> tuple[str, str]:
    """What to call the target, and the column that gives one value of it for each row."""
    if (labels := _first_lists(columns, column)) is None:
        return column, column
    lists = functools.reduce(lambda inner, _: nw.List(inner), labels.shape[1:], cast(Any, nw.Float64()))

    def pick(values: nw.Expr) -> nw.Expr:
        values = values.cast(lists)
        if _is_one_hot(labels):
            return nw.sum_horizontal(values.list.get(at) * at for at in range(labels.shape[1])).cast(nw.Int64)
        for at in item:
            values = nw.when(values.list.len() > at).then(values).list.get(at)
        return values.fill_nan(None)

    item = item or (0,) * (labels.ndim - 1)
    label = column if _is_one_hot(labels) or labels[0].size == 1 else f"{column}{list(item)}"
    return label, columns.derived(
        f"__sl_target_{columns.targets.index(column)}_{'_'.join(map(str, item))}", column, pick
    )


def _examine(columns: Columns, label: str, column: str) -> Target:
    dtype = columns.dtypes(column)[column]
    if dtype.is_nested():
        return Target(label, column, "other", {})
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        return Target(label, columns.times(column)[1][0], "numbers", {})
    labels = columns.frame(column).drop_nulls()
    # The first rows usually decide it, which spares grouping a million different numbers.
    if dtype.is_numeric() and columns.collect(labels.head(_FIRST_ROWS))[column].n_unique() > MOST_CODES:
        return Target(label, column, "numbers", {})
    sizes = columns.collect(labels.group_by(column).agg(nw.len().alias(_ROWS)).head(MOST_CLASSES + 1))
    classes = dict(sizes.sort(_ROWS, column, descending=[True, False]).iter_rows())
    if dtype.is_numeric() and not _are_codes(classes):
        return Target(label, column, "numbers", {})
    if len(classes) > MOST_CLASSES:
        return Target(label, column, "other", {})
    return Target(label, column, "classes", classes)


def _are_codes(sizes: Mapping[Any, int]) -> bool:
    few = len(sizes) <= min(MOST_CODES, sum(sizes.values()) / _LEAST_ROWS_PER_CODE)
    return len(sizes) <= 2 or (few and all(value % 1 == 0 for value in sizes))

"""The features that are numbers, and collected rows of them as a matrix."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import polars as pl

from sensorleak_dagster.dataset.kinds import NUMERIC, features_of
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.stats.arrays import Array

T = TypeVar("T")


def numeric_features(splits: Splits) -> list[str]:
    """The features that hold one number or flag per row."""
    return features_of(splits, *NUMERIC)


def as_matrix(rows: pl.DataFrame) -> Array:
    """Numeric columns as float64, with NaN for nulls and infinities."""
    if not rows.width:
        return np.empty((rows.height, 0))
    matrix = rows.cast(pl.Float64).to_numpy(writable=True)
    matrix[np.isinf(matrix)] = np.nan
    return matrix


def as_array(column: pl.Series) -> Array:
    """A column of numbers or nested lists as float64, with one more axis for each level. NaN pads short lists."""
    if not column.dtype.is_nested():
        return as_matrix(column.to_frame())[:, 0]
    lists = column.arr.to_list() if column.dtype == pl.Array else column
    lengths = lists.list.len().fill_null(0).to_numpy()
    items = as_array(lists.filter(lengths > 0).explode())
    array = np.full((len(lengths), lengths.max(initial=0), *items.shape[1:]), np.nan)
    array[np.arange(array.shape[1]) < lengths[:, None]] = items
    return array


def centred(values: Array, groups: Array) -> Array:
    """Each row of a matrix less the mean of its group. Groups are numbered from zero."""
    sizes = np.bincount(groups)
    sums = np.zeros((len(sizes), values.shape[1]))
    np.add.at(sums, groups, values)
    return np.asarray(values - sums[groups] / sizes[groups, None])


def evenly(items: Sequence[T], most: int) -> list[T]:
    """At most `most` of the items, evenly spaced."""
    return list(items) if len(items) <= most else [items[len(items) * step // most] for step in range(most)]

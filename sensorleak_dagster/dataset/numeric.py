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
    """A column of numbers as float64, or of nested lists with one more axis for each level. NaN pads short lists.

    Lists of float32 stay float32. The result may be a read-only view of the column.
    """
    return _unpacked(column) if column.dtype.is_nested() else as_matrix(column.to_frame())[:, 0]


def _unpacked(column: pl.Series) -> Array:
    if not column.dtype.is_nested():
        values = (column if column.dtype == pl.Float32 else column.cast(pl.Float64)).to_numpy()
        infinite = np.isinf(values)
        return np.where(infinite, np.nan, values) if infinite.any() else values
    lengths = (column.arr if column.dtype == pl.Array else column.list).len().fill_null(0).to_numpy()
    items = _unpacked((column if lengths.all() else column.filter(lengths > 0)).explode(empty_as_null=False))
    shape = (len(lengths), int(lengths.max(initial=0)), *items.shape[1:])
    if len(items) == shape[0] * shape[1]:
        return items.reshape(shape)
    array = np.full(shape, np.nan, items.dtype)
    array[np.arange(shape[1]) < lengths[:, None]] = items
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

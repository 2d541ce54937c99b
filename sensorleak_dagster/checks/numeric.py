"""The features that are numbers, and collected rows of them as a matrix."""

from typing import Any

import narwhals as nw
import numpy as np
import numpy.typing as npt
import polars as pl

from sensorleak_dagster.checks.bookkeeping import bookkeeping_columns
from sensorleak_dagster.data.splits import Splits

Array = npt.NDArray[Any]


def numeric_features(splits: Splits) -> list[str]:
    """The features that hold one number or flag per row."""

    def find() -> list[str]:
        dtypes = splits.dtypes(*splits.features)
        return [column for column, dtype in dtypes.items() if dtype.is_numeric() or dtype == nw.Boolean]

    return splits.shared("numeric features", find)


def measured_features(splits: Splits) -> list[str]:
    """The numeric features, less row numbers and timestamps."""
    left_out = set(bookkeeping_columns(splits))
    return [column for column in numeric_features(splits) if column not in left_out]


def as_matrix(rows: pl.DataFrame) -> Array:
    """Numeric columns as float64, with NaN for nulls and infinities."""
    if not rows.width:
        return np.empty((rows.height, 0))
    matrix = rows.cast(pl.Float64).to_numpy(writable=True)
    matrix[np.isinf(matrix)] = np.nan
    return matrix

"""NumPy arrays of any type, and values as whole numbers."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import polars as pl

Array: TypeAlias = npt.NDArray[Any]
_SAMPLE_SIZE = 5_000


def codes(*columns: Array | pl.Series) -> Array:
    """Number the distinct values, in their sorted order. Null is a value."""
    frame = pl.DataFrame({str(number): column for number, column in enumerate(columns)})
    first, sample = frame["0"], frame["0"].gather_every(frame.height // _SAMPLE_SIZE + 1)
    if frame.width == 1 and first.dtype.is_numeric() and not first.has_nulls() and sample.n_unique() > _SAMPLE_SIZE / 2:
        return (first.rank("dense").cast(pl.Int64) - 1).to_numpy()
    # Sorting only the distinct values is up to fifty times as fast, unless they are many numbers.
    rows, names = frame.lazy(), frame.columns
    numbered = rows.unique().sort(names).with_row_index("code")
    coded = rows.join(numbered, on=names, how="left", nulls_equal=True, maintain_order="left")
    return coded.select(pl.col("code").cast(pl.Int64)).collect().to_series().to_numpy()


def ranges(firsts: Array, sizes: Array) -> Array:
    """The whole numbers of several ranges, one range after another."""
    numbers: Array = np.arange(sizes.sum()) + np.repeat(firsts - (np.cumsum(sizes) - sizes), sizes)
    return numbers

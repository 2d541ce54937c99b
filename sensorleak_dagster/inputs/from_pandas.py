"""pandas columns as Polars series, whatever Python objects they hold."""

from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from sensorleak_dagster.inputs.nested import from_arrow, refuse_deep

_ARROW_READS = {"string", "bytes", "integer", "floating", "decimal", "boolean", "date", "time", "timedelta", "empty"}


def to_series(column: "pd.Series | pd.Index") -> pl.Series:
    """Convert one column, without a copy where the layout allows."""
    values = pd.Series(column, copy=False) if isinstance(column, pd.Index) else column
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        return pl.Series(values.to_numpy(np.float32 if dtype == np.float16 else dtype.newbyteorder("=")))
    if isinstance(dtype, np.dtype) and dtype.kind == "M" and values.dt.unit != "s":
        ticks = pl.Series(values.to_numpy().view(np.int64))
        present = ticks.set(ticks == pd.NaT.value, None) if ticks.min() == pd.NaT.value else ticks
        return present.cast(pl.Datetime(values.dt.unit))
    if isinstance(dtype, pd.CategoricalDtype):
        codes = pl.Series(values.cat.codes.to_numpy())
        return to_series(dtype.categories).gather(codes.set(codes < 0, None))
    if isinstance(dtype, pd.PeriodDtype):
        return to_series(values.dt.to_timestamp())
    if isinstance(dtype, pd.SparseDtype):
        return to_series(pd.Series(np.asarray(values)))
    if dtype.kind == "c" or isinstance(dtype, pd.IntervalDtype):
        return _as_text(values)
    return _from_objects(values) if dtype == np.dtype(object) else _through_arrow(values)


def holds_dicts(values: pd.Series) -> bool:
    """Judged by the first cell that is not missing."""
    present = values.head(1).dropna() if values.head(1).notna().any() else values.dropna()
    return len(present) > 0 and isinstance(present.iloc[0], dict)


def _through_arrow(values: pd.Series) -> pl.Series:
    array = pa.array(values, from_pandas=True)
    # Polars has no decimals of over 38 digits. Whole ones may be ids, which must keep them all.
    if pa.types.is_decimal256(array.type):
        array = array.cast(pa.float64() if array.type.scale else pa.string())
    return from_arrow(array, str(values.name))


def _from_objects(values: pd.Series) -> pl.Series:
    kind = pd.api.types.infer_dtype(values, skipna=True)
    try:
        if kind in _ARROW_READS or kind == "mixed-integer-float":
            return _through_arrow(values)
        present = values.dropna()
        if kind == "datetime" and all(value.tzinfo is None for value in present.to_numpy()):
            return _through_arrow(values)
        _refuse_deep_cells(present)
        first = present.iloc[0]
        if isinstance(first, np.ndarray) and first.ndim > 1:
            return _from_matrices(values)
        if isinstance(first, list | tuple | dict | np.ndarray):
            return _through_arrow(values)
    except (pa.ArrowException, OverflowError, IndexError):
        pass
    # Arrow would also read a mix of zoned and naive datetimes, and lose the difference.
    return _as_text(values)


def _refuse_deep_cells(values: pd.Series) -> None:
    """Arrow and `str` follow a cell down by recursion. Of a list, only the first item is looked at."""
    cells, levels = values.to_list(), 0
    while nested := [cell for cell in cells if isinstance(cell, (list, tuple, dict))]:
        refuse_deep(levels := levels + 1, str(values.name))
        cells = [item for cell in nested for item in (cell.values() if isinstance(cell, dict) else cell[:1])]


def _from_matrices(values: pd.Series) -> pl.Series:
    if len({np.shape(value) for value in values}) == 1:
        return pl.Series(np.stack(values.to_list()))
    return _through_arrow(values.map(lambda matrix: np.asarray(matrix).tolist(), na_action="ignore"))


def _as_text(values: pd.Series) -> pl.Series:
    texts = [None if absent else value_text(value) for value, absent in zip(values, values.isna(), strict=True)]
    return pl.Series(texts, dtype=pl.String)


def value_text(value: object) -> str:
    """One spelling for `7`, `7.0` and `"7"`."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return value.isoformat() if isinstance(value, datetime) else str(value)

"""Pooling the sides of a split, and giving a new split back in the kind of container that the data came in."""

import os
from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.arrays import INPUTS, is_array, is_frame, is_pair, named_arrays, to_numpy
from sensorleak_dagster.inputs.files import is_paths, open_path
from sensorleak_dagster.inputs.opening import open_table
from sensorleak_dagster.inputs.tables import ROW, Table
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.wording import listing


def pooled(splits: Mapping[Any, Any], policy: Policy) -> Any:
    """The rows of all splits in one container of their kind. Arrays of any library become NumPy's."""
    sides = [loaded(side, policy) for side in splits.values()]
    try:
        if all(map(is_frame, sides)) or all(map(is_array, sides)):
            return _concatenated(sides)
        named = [named_arrays(side, policy) or {} for side in sides]
        names = dict.fromkeys(name for side in named for name in side)
        if partial := [name for name in names if not all(name in side for side in named)]:
            raise ValueError(f"only some have {listing(partial)}.")
        columns = {name: _concatenated([side[name] for side in named]) for name in names}
    except (TypeError, ValueError, pl.exceptions.PolarsError, nw.exceptions.NarwhalsError) as error:
        raise LeakageInputError(f"Cannot pool the splits: {error} Concatenate them into one table.") from error
    return tuple(columns.values()) if is_pair(sides[0]) else columns


def loaded(side: Any, policy: Policy) -> Any:
    """A side with its files read, as pandas frames or arrays, and with the lazy frames among its arrays collected."""
    if isinstance(side, tuple) and is_pair(side):
        return tuple(_part(each, policy) for each in side)
    if isinstance(side, dict):
        return {name: _part(each, policy) for name, each in side.items()}
    return _part(side, policy) if is_paths(side) else side


def _part(value: Any, policy: Policy) -> Any:
    if not isinstance(value, str | os.PathLike):
        return value.collect() if isinstance(value, pl.LazyFrame) else value
    stored = open_path(value, policy)
    if isinstance(stored, np.ndarray | dict):
        return stored
    table = open_table(stored, policy)
    return table.engine.collect(table.select({name: name for name in table.columns})).to_pandas()


def _concatenated(parts: list[Any]) -> Any:
    if all(map(is_frame, parts)):
        return nw.concat([nw.from_native(table) for table in parts], how="diagonal").to_native()
    return np.concatenate([to_numpy(part) for part in parts])


def labelled(data: Any, table: Table, labels: pl.Series, policy: Policy) -> Any:
    """A table gets a split column. Arrays have no room for one, so they become a mapping from label to side."""
    kept, name = labels.is_not_null(), labels.name
    if table.from_arrays:
        side, order = loaded(data, policy), policy.order or ("train", "validation", "test")
        rows = {label: (labels == label).arg_true().to_numpy().astype(np.int64) for label in order}
        return {label: _rows_of(side, chosen, policy) for label, chosen in rows.items() if len(chosen)}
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
    joined = table.select(others, numbered=True).join(placed, on=ROW).sort(ROW)
    result = joined.select(*dict.fromkeys([*table.columns, name])).to_native()
    return result.collect().to_pandas() if is_paths(data) else result


def _rows_of(side: Any, rows: Array, policy: Policy) -> Any:
    if hasattr(side, "with_format"):
        return side.select(rows)
    if hasattr(side, "isel"):
        first = next(iter(side.values())) if isinstance(side, Mapping) else side
        return side.isel({first.dims[0]: rows})
    if hasattr(side, "iloc"):
        return side.iloc[rows]
    if is_frame(side):
        return nw.from_native(side)[rows].to_native()
    if hasattr(side, "tocsr"):
        return side.tocsr()[rows]
    if is_array(side):
        return side[rows] if hasattr(side, "shape") else to_numpy(side)[rows]
    if isinstance(side, Mapping):
        return {name: _rows_of(each, rows, policy) for name, each in side.items() if name != policy.split}
    if isinstance(side, tuple) and is_pair(side):
        return tuple(_rows_of(part, rows, policy) for part in side)
    if isinstance(side, list) and not is_pair(side):
        return [side[row] for row in rows]
    columns = _rows_of(named_arrays(side, policy), rows, policy)
    return columns if INPUTS not in columns else tuple(columns.values()) if len(columns) > 1 else columns[INPUTS]

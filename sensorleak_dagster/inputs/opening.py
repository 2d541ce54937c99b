"""Any supported value or path as a table."""

import os
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.arrays import (
    LABELS,
    common_length,
    coordinates,
    is_frame,
    is_pair,
    named_arrays,
    to_column,
    to_numpy,
)
from sensorleak_dagster.inputs.engines import POLARS
from sensorleak_dagster.inputs.files import is_paths, open_path
from sensorleak_dagster.inputs.nested import from_arrow
from sensorleak_dagster.inputs.remote_engines import DuckDBEngine, SparkEngine
from sensorleak_dagster.inputs.sheets import Sheet
from sensorleak_dagster.inputs.tables import INDEX, LazyTable, MemoryTable, ScannedTable, Table
from sensorleak_dagster.inputs.text_values import decimal_mark, exact_ids, exact_values, tidy
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.wording import quote

# Of smaller files, the columns in use are kept in memory; larger ones are scanned by each query.
MOST_VALUES_IN_MEMORY = 150_000_000
# A wider matrix is read as windows, since thousands of columns slow every query.
_WIDEST_MATRIX = 1_000
_TIME_ROLES = ("time", "window_start", "window_end", "known_at")


def open_table(data: Any, policy: Policy) -> Table:
    """Wrap a table of any supported kind, or the file or folder at a path."""
    if isinstance(data, Table):
        return data
    # A tuple of NumPy files is `(X, y)`.
    if is_paths(data) and not (isinstance(data, tuple) and is_pair(data)):
        data = open_path(data, policy)
    if isinstance(data, Sheet):
        return _from_sheet(data, policy)
    if isinstance(data, nw.DataFrame | nw.LazyFrame):
        data = data.to_native()
    if isinstance(data, pl.DataFrame):
        return _from_polars(data)
    if isinstance(data, pl.LazyFrame):
        return _from_scan(data)
    if nw.dependencies.is_pandas_dataframe(data):
        return _from_pandas(data)
    if nw.dependencies.is_pyarrow_table(data):
        return _from_arrow(data)
    if nw.dependencies.is_duckdb_relation(data):
        return LazyTable(data, DuckDBEngine(data))
    if nw.dependencies.is_pyspark_dataframe(data) or nw.dependencies.is_pyspark_connect_dataframe(data):
        return LazyTable(data, SparkEngine(data))
    if nw.dependencies.is_ibis_table(data):
        from sensorleak_dagster.inputs.ibis_engine import IbisEngine

        return LazyTable(data, IbisEngine(data, policy))
    if hasattr(data, "with_format"):
        # A Hugging Face data set, in the order of its indices.
        table = _from_arrow(data.with_format("arrow")[:])
        table.labels = [LABELS] * (LABELS in table.columns)
    elif (arrays := named_arrays(data, policy)) is not None:
        table = _from_arrays(arrays, coordinates(data), policy)
    else:
        raise LeakageInputError(
            f"Cannot audit a value of type {quote(type(data).__name__)}. Give a pandas, Arrow, Polars, DuckDB, Spark "
            "or Ibis table, arrays, a path, or a mapping from split label to one of those."
        )
    table.from_arrays = True
    return table


def _from_arrays(given: Mapping[str, Any], row_names: Mapping[str, Any], policy: Policy) -> Table:
    """`row_names` are no features. A matrix gets a column such as `X[3]` for each of its own."""
    given = {name: open_path(each, policy) if _is_path(each) else each for name, each in given.items()}
    labels = {LABELS, *policy.targets}
    frames = {
        name: open_table(each, policy)
        for name, each in given.items()
        if isinstance(each, Sheet) or (is_frame(each) and (name not in labels or _has_own_labels(each, policy)))
    }
    arrays = {name: to_numpy(each) for name, each in (row_names | given).items() if name not in frames}  # type: ignore[operator]
    rows = common_length(
        {name: frame.rows for name, frame in frames.items()}
        | {name: len(np.atleast_1d(each)) for name, each in arrays.items()}
    )
    label_columns = [column for name in frames if name in labels for column in frames[name].columns]
    readers: list[tuple[str, Callable[[], pl.Series]]] = []
    for name, frame in frames.items():
        taken = () if name in labels else {*arrays, *label_columns}
        readers += [(_own_name(name, each, taken, policy), partial(_series, frame, each)) for each in frame.columns]
    whole = {LABELS, *policy.role_columns, *(policy.ignore or ()), *(policy.known_at or ())}
    parts: dict[str, str] = {}
    for name, array in arrays.items():
        if array.ndim == 2 and 1 < array.shape[1] <= _WIDEST_MATRIX and name not in whole:
            parts |= (own := {f"{name}[{at}]": name for at in range(array.shape[1])})
            readers += [(part, partial(to_column, array[:, at])) for at, part in enumerate(own)]
        else:
            readers.append((name, partial(to_column, array[:, 0] if array.shape[1:] == (1,) else array)))
    indexes = [column for name, frame in frames.items() if name not in labels for column in frame.index_columns]
    reader_of = dict(readers)
    table = MemoryTable(
        [name for name, _ in readers], rows, lambda name: reader_of[name](), [*row_names, *indexes, *label_columns]
    )
    table.parts = parts
    table.labels = label_columns or [LABELS] * (LABELS in arrays)
    # `train_test_split` leaves the order of the recording in the index of each frame or series.
    if indexed := next((frame for frame in frames.values() if frame.has_index), None):
        table.has_index, reader_of[INDEX] = True, partial(_series, indexed, INDEX)
    return table


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _has_own_labels(frame: Any, policy: Policy) -> bool:
    """Whether a frame of labels holds several targets, and not one that is one-hot or a sequence."""
    schema = nw.from_native(frame).collect_schema()
    return not set(policy.targets).isdisjoint(schema) or len(set(schema.values())) > 1


def _own_name(frame: str, column: str, taken: Collection[str], policy: Policy) -> str:
    """An accelerometer's `y` beside the labels `y` becomes `X.y`."""
    if column not in taken:
        return column
    name = f"{frame}.{column}"
    if column in (*(policy.features or ()), *(policy.ignore or ())):
        raise LeakageInputError(
            f"{quote(column)} names both an array and a column of {quote(frame)}. Call that column {quote(name)} in "
            "the policy."
        )
    return name


def _series(table: Table, column: str) -> pl.Series:
    return table.engine.collect(table.select({"values": column})).to_series()


def _from_sheet(sheet: Sheet, policy: Policy) -> Table:
    """Cells become numbers or flags only where that loses nothing. Units and stray words are read as in any frame."""
    text, roles = sheet.cells.to_dict(), policy.role_columns
    ids = {policy.split, policy.fold, policy.batch, *policy.entity_columns, *policy.stream_columns}
    ids.update(column for column, role in roles.items() if role == "row_id")
    values = set(policy.features or text).difference(policy.ignore or ()).union(roles) - ids
    values -= {column for column, role in roles.items() if policy.time_format and role in _TIME_ROLES}
    mark = decimal_mark(pl.DataFrame([text[name] for name in text if name in values]), sheet.separator)

    def read(name: str) -> pl.Series:
        column = (
            exact_ids(text[name])
            if name in ids
            else exact_values(text[name], mark)
            if name in values
            else tidy(text[name])
        )
        # Text takes several times the memory of its numbers.
        del text[name]
        return column

    table = MemoryTable(list(text), sheet.cells.height, read, sheet.added)
    table.decimal_mark = mark
    return table


def _from_polars(frame: pl.DataFrame) -> Table:
    def read(name: str) -> pl.Series:
        if frame[name].dtype != pl.Object:
            return frame[name]
        from sensorleak_dagster.inputs.from_pandas import to_series

        return to_series(frame[name].to_pandas())

    table = MemoryTable(frame.columns, frame.height, read)
    table.structs = [name for name, dtype in frame.schema.items() if dtype == pl.Struct]
    return table


def _from_arrow(arrow: Any) -> Table:
    table = MemoryTable(arrow.column_names, arrow.num_rows, lambda name: from_arrow(arrow[name], name))
    table.structs = [field.name for field in arrow.schema if type(field.type).__name__ == "StructType"]
    return table


def _from_scan(scan: pl.LazyFrame) -> Table:
    table = LazyTable(scan, POLARS)
    if table.rows * len(table.columns) > MOST_VALUES_IN_MEMORY:
        return table
    if any(step in scan.explain(optimized=False) for step in ("JOIN", "AGGREGATE", "UNIQUE", "SORT")):
        # Such plans may give their rows in another order each time, so all columns must come from one run.
        return _from_polars(scan.collect())
    return ScannedTable(table)


def _from_pandas(frame: Any) -> Table:
    from sensorleak_dagster.inputs.from_pandas import holds_dicts, to_series

    # A shallow copy keeps `details()` true to the audited rows if the caller later reassigns columns.
    frame = frame.copy(deep=False)
    labels = {str(label): label for label in frame.columns}
    default_index = nw.dependencies.get_pandas().RangeIndex(len(frame))
    levels = {str(name): name for name in frame.index.names if name is not None and str(name) not in labels}

    def read(name: str) -> pl.Series:
        if name == INDEX and name not in labels:
            return to_series(frame.index).to_physical()
        return to_series(frame[labels[name]] if name in labels else frame.index.get_level_values(levels[name]))

    table = MemoryTable([*map(str, frame.columns), *levels], len(frame), read, list(levels))
    table.has_index = not levels and frame.index.dtype.kind in "iufMm" and not frame.index.equals(default_index)
    table.structs = [
        str(label) for label, dtype in frame.dtypes.items() if dtype.kind in "OV" and holds_dicts(frame[label])
    ]
    return table

"""Whatever a step takes or returns, read as blocks of rows that can be told apart from run to run."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, fields, is_dataclass
from numbers import Real
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl

from sensorleak_dagster.dataset.columns import Columns
from sensorleak_dagster.dataset.layout import USUAL_LABELS
from sensorleak_dagster.dataset.sides import column_and_label, sides_of
from sensorleak_dagster.inputs.arrays import INPUTS, LABELS, is_array, is_frame, is_pair, to_numpy
from sensorleak_dagster.inputs.opening import open_table
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.stats.arrays import Array

# The way to a table or an array inside tuples and mappings.
Path = tuple[Any, ...]
TIME = "__sl_time"
_MOST_CHANNELS = 256
# What `train_test_split` returns is at most this long. A longer list of arrays is one array.
_LONGEST_TUPLE = 9


@dataclass
class Block:
    """A table, or arrays of one length. A fitted object or a lone value `is_state`, and has one row."""

    rows: int
    is_state: bool = False
    # The tables and arrays that it was read from, each array with its name.
    leaves: dict[Path, str] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)
    # Ids and `TIME` as floats, NaN where unknown. `borrowed` if they are those of the rows that went in.
    keys: dict[str, Array] = field(default_factory=dict)
    borrowed: bool = False
    dated: bool = False
    index: Any = None
    # Each row's split, counted from 0 for train, or -1 for none. `labelled` if the value itself says so.
    sides: Array | None = None
    labelled: bool = False

    def values(self, name: str) -> Array:
        """A column as floats. Text and other objects are stood in for by their hashes."""
        if not (isinstance(column := self.columns[name], np.ndarray) and column.dtype.kind == "f"):
            self.columns[name] = _floats(as_array(column))
        return self.columns[name]


def map_leaves(value: Any, change: Callable[[Path, Any], Any], path: Path = ()) -> Any:
    """The same tuples, lists, mappings and dataclasses around changed contents."""
    if (parts := _fields(value)) is not value:
        value = copy(value)
        for name, each in map_leaves(parts, change, path).items():
            object.__setattr__(value, name, each)
        return value
    if isinstance(value, Mapping):
        return {key: map_leaves(each, change, (*path, key)) for key, each in value.items()}
    if isinstance(value, tuple | list) and (len(value) <= _LONGEST_TUPLE or is_frame(value[0])):
        parts = [map_leaves(each, change, (*path, at)) for at, each in enumerate(value)]
        return value._make(parts) if hasattr(value, "_make") else type(value)(parts)
    return change(path, value)


def _fields(value: Any) -> Any:
    """A dataclass that holds tables as a mapping. Anything else as it is."""
    parts = {each.name: getattr(value, each.name, None) for each in fields(value)} if is_dataclass(value) else {}
    return parts if any(is_frame(each) or is_array(each) for each in parts.values()) else value


def to_pandas(leaf: Any) -> Any:
    """A pandas table or series, a NumPy array, or None for what has no rows."""
    if isinstance(leaf, pd.DataFrame | pd.Series):
        return leaf
    if isinstance(leaf, pl.Series):
        return leaf.to_pandas()
    if is_frame(leaf):
        return nw.from_native(leaf).lazy().collect().to_pandas()
    if isinstance(leaf, tuple | list):
        return as_array(pd.Series(leaf, dtype=object).infer_objects())
    return array if is_array(leaf) and (array := to_numpy(leaf)).ndim else None


def as_array(column: Any) -> Array:
    """Numbers with NaN for null, and cells that hold windows stacked."""
    if isinstance(column, np.ndarray):
        return column
    if column.dtype.kind in "iuf":
        return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.to_numpy(float, na_value=np.nan)
    if isinstance(column.dtype, pd.CategoricalDtype):
        # pandas itself would turn whole numbers into floats as soon as one row is null.
        return np.array([*column.cat.categories, None], object)[column.cat.codes]
    if column.dtype == object and len(column) and isinstance(column.iloc[0], np.ndarray | list):
        cells = [np.array(list(cell)) if np.ndim(cell) else np.empty(0) for cell in column]
        if len({cell.shape for cell in cells}) == 1:
            return np.stack(cells)
    return column.to_numpy()


def _floats(values: Array) -> Array:
    if values.dtype.kind in "biuf":
        return values if values.dtype.kind == "f" else values.astype(np.float64)
    if values.dtype.kind == "c":
        return np.stack([values.real, values.imag], axis=-1)
    if values.dtype.kind == "O" and pd.api.types.infer_dtype(values.ravel()) in ("floating", "boolean", "integer"):
        return np.where(pd.isna(values), np.nan, values).astype(np.float64)
    return _hashes(values.ravel()).reshape(values.shape)


def factorize(values: Any) -> tuple[Array, Any]:
    """Each value's number among the distinct ones, -1 for null; and the distinct ones."""
    try:
        return pd.factorize(values)
    except TypeError:
        return pd.factorize(np.array([repr(cell.tolist() if is_array(cell) else cell) for cell in values], object))


def _spelling(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _hashes(values: Any) -> Array:
    codes, distinct = factorize(values)
    hashes = pd.util.hash_array(np.array([_spelling(each) for each in distinct], object)) >> np.uint64(12)
    return np.append(hashes.astype(np.float64), np.nan)[codes]


def _state(value: Any, seen: dict[int, Any]) -> Iterator[Array]:
    """The numbers in any object, found the way that pickling finds them."""
    if isinstance(value, Real | np.bool_ | str | bytes | None):
        yield _floats(np.array([value]))
    elif id(value) not in seen and not isinstance(value, type | BuiltinFunctionType | ModuleType):
        seen[id(value)] = value
        if isinstance(value, np.ndarray) and value.dtype != object:
            yield from (_floats(value[name] if name else value).ravel() for name in value.dtype.names or [""])
            return
        for part in _parts(value).values():
            yield from _state(part, seen)


def _parts(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, list | tuple | np.ndarray | set):
        return dict(enumerate(value.ravel() if isinstance(value, np.ndarray) else value))
    if is_frame(value) or is_array(value):
        return {"values": to_numpy(value)}
    if isinstance(value, FunctionType):
        captured = inspect.getclosurevars(value).nonlocals
        return {**captured, "defaults": (value.__defaults__, value.__kwdefaults__)}
    if not isinstance(value, Mapping):
        try:
            recipe = value.__reduce_ex__(4)
        except TypeError:
            return getattr(value, "__dict__", {})
        state = recipe[2] if len(recipe) > 2 else None
        value = {**(state if isinstance(state, Mapping) else {"state": state}), "arguments": recipe[1]}
    # scikit-learn's searches record how long each fit took.
    return {key: each for key, each in value.items() if not str(key).endswith(("fit_time", "score_time", "fit_time_"))}


@dataclass
class Reader:
    """`side_of` maps each split label, in lower case, to its number."""

    policy: Policy
    side_of: Mapping[str, int]

    def __post_init__(self) -> None:
        policy = self.policy
        self.split = policy.fold or policy.split
        self.ids = list(dict.fromkeys([*policy.stream_columns, *policy.entity_columns]))
        self.targets = set(policy.targets or [LABELS])
        self.roles = {self.split, *policy.role_columns} - self.targets

    def read(self, value: Any, title: str, label: Any, *, holds_split: bool) -> dict[Path, Block]:
        """`title` is the value's name, and `label` the split of all of it.

        With `holds_split`, a tuple may be what `train_test_split` returns.
        """
        blocks: dict[Any, Block] = {}
        title = title.rpartition("/")[2].partition(" [")[0]
        title = (column_and_label(title, list(self.side_of)) or [title])[0]
        # A bare array in an asset such as `labels` or `y_train` is the target.
        root = next(iter(self.policy.targets), LABELS) if title in (*self.targets, LABELS, "labels") else INPUTS
        sides = sides_of(value, self.policy) if holds_split and isinstance(value, tuple | list) else None
        by_position = {
            id(part): (side, LABELS if at == 1 else INPUTS if at == 0 else str(at))
            for side, parts in (sides or {}).items()
            for at, part in enumerate(parts if isinstance(parts, tuple) else [parts])
        }

        def add(path: Path, leaf: Any) -> None:
            side, name = by_position.get(id(leaf)) or self._side_and_name(value, path, label, root)
            table = to_pandas(leaf)
            is_table = isinstance(table, pd.DataFrame)
            group = path if table is None or is_table else (path[:-1], side, len(table))
            block = blocks.setdefault(group, Block(1 if table is None else len(table), is_state=table is None))
            if isinstance(table, pd.Series) and table.name is not None:
                name = str(table.name)
            name = f"{name} {path[-1]}" if name in block.leaves.values() else name
            block.leaves[path] = name
            if table is None:
                is_plain = isinstance(leaf, Real | np.bool_ | str | bytes | None)
                for key, part in ({name if path else "value": leaf} if is_plain else _parts(leaf)).items():
                    block.columns[str(key)] = np.concatenate([np.empty(0), *_state(part, {})])[None]
            else:
                self._add_columns(block, table, name)
            if side is not None:
                block.sides, block.labelled = np.full(block.rows, self.side_of.get(str(side).casefold(), -1)), True

        map_leaves(value, add)
        return {next(iter(block.leaves)): self._with_keys(block) for block in blocks.values()}

    def _side_and_name(self, value: Any, path: Path, side: Any, name: str) -> tuple[Any, str]:
        labels = [*self.side_of, *(each for usual in USUAL_LABELS for each in usual)]
        for key in path:
            value = _fields(value)
            if isinstance(value, Mapping) and str(key).casefold() in labels:
                side = key
            elif isinstance(value, Mapping):
                name, side = column_and_label(str(key), labels) or (str(key), side)
            elif is_pair(value):
                name = [INPUTS, next(iter(self.policy.targets), LABELS), "extra"][key]
            value = value[key]
        return side, name

    def _add_columns(self, block: Block, table: Any, name: str) -> None:
        if isinstance(table, np.ndarray):
            # Windows have more steps than channels, along whichever axis.
            axis = 1 + int(np.argmin(table.shape[1:])) if table.ndim > 1 else 0
            if axis and table.shape[axis] <= _MOST_CHANNELS:
                block.columns |= {f"{name}[{at}]": each for at, each in enumerate(np.moveaxis(table, axis, 0))}
            else:
                block.columns[name] = table
            return
        index = table.index
        for at, level in enumerate(index.names):
            is_time = level is None and index.nlevels == 1 and isinstance(index, pd.DatetimeIndex)
            if level is not None or (is_time and self.policy.time):
                block.columns[str(level or self.policy.time)] = pd.Series(index.get_level_values(at))
        # A grouped window puts its groups in front of the index.
        block.index = index.get_level_values(-1)
        block.columns |= {name: table} if isinstance(table, pd.Series) else {str(k): v for k, v in table.items()}

    def _with_keys(self, block: Block) -> Block:
        policy, columns = self.policy, block.columns
        if block.is_state:
            return block
        # A window may read up to its end. A second source may have its own name for the time.
        dates = [name for name, column in columns.items() if column.dtype.kind == "M" and name not in self.roles]
        names = [policy.window_end, policy.time, *(dates if policy.time and len(dates) == 1 else [])]
        if time := next((name for name in names if name in columns), None):
            block.keys[TIME], block.dated = self._seconds(pd.Series(columns.pop(time)))
        ids = [name for name in (*self.ids, *(policy.row_id or ())) if name in columns]
        block.keys |= {name: _hashes(columns[name]) for name in ids}
        if self.split in columns:
            codes, labels = factorize(columns[self.split])
            numbers = [self.side_of.get(_spelling(label).strip().casefold(), -1) for label in labels]
            block.sides, block.labelled = np.array([*numbers, -1])[codes], True
        block.columns = {name: column for name, column in columns.items() if name not in self.roles}
        return block

    def _seconds(self, times: "pd.Series[Any]") -> tuple[Array, bool]:
        """Times in a unit that does not depend on their type, and whether they are dates."""
        if times.dtype.kind == "M":
            return (times - pd.Timestamp(0, tz=times.dt.tz)).dt.total_seconds().to_numpy(float, na_value=math.nan), True
        if times.dtype.kind in "iuf" and not self.policy.time_format:
            return times.to_numpy(float, na_value=math.nan), False
        policy = Policy(time="time", time_format=self.policy.time_format)
        columns = Columns({"the table": open_table(pd.DataFrame({"time": times.array}), policy)}, policy)
        clock, (name,) = columns.times("time")
        seconds = columns.collect(columns.frame(ROW, name)).select(clock.length(pl.col(name)).cast(pl.Float64))
        return seconds.to_series().to_numpy(), clock.kind.endswith("times")


def stem(column: str) -> str:
    """`X` for the channel `X[3]`."""
    return column.rpartition("[")[0] if column.endswith("]") and column.rpartition("[")[2][:-1].isdigit() else column

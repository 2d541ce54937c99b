"""Copies of a value in which some rows are altered or removed."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl

from sensorleak_dagster.replay.blocks import Block, Path, as_array, factorize, map_leaves, to_pandas
from sensorleak_dagster.stats.arrays import Array

# `up` and `down` leave the column's range, which moves every statistic. `mild` stays among its ordinary values, for
# steps that reject or drop the others. `gap` puts in its oddest value: a null, or else the likeliest sentinel.
# `swap` puts in values of the other rows, which pass any validation and leave no extreme of its own.
Style = Literal["up", "down", "mild", "swap", "gap", "null", "remove"]
_FEW_VALUES = 12


def altered(
    value: Any, blocks: Mapping[Path, Block], rows: Mapping[Path, Array], style: Style, wanted: Callable[[str], bool]
) -> Any:
    """`rows` has a mask for each of the value's `blocks` that is to change. Only `wanted` columns do."""
    chosen = {leaf: (mask, name) for path, mask in rows.items() for leaf, name in blocks[path].leaves.items()}
    random = np.random.default_rng(sum(int(mask.sum()) for mask in rows.values()))

    def change(path: Path, leaf: Any) -> Any:
        if path not in chosen:
            return leaf
        mask, name = chosen[path]
        if isinstance(leaf, pl.LazyFrame):
            return change(path, leaf.collect()).lazy()
        if isinstance(leaf, pd.Series | pl.Series):
            table = change(path, leaf.to_frame(name))
            return table[name].rename(leaf.name)
        if isinstance(leaf, list | tuple):
            return type(leaf)(change(path, to_pandas(leaf)))
        if isinstance(leaf, np.ndarray):
            if style == "remove":
                return leaf[~mask]
            return _altered(leaf, mask, style, random) if wanted(name) else leaf
        if style == "remove":
            return _without(leaf, mask)
        table = to_pandas(leaf)
        columns = {key: (as_array(each), each) for key, each in table.items() if wanted(str(key))}
        new = {
            key: _altered(old, mask, style, random) for key, (old, each) in columns.items() if each.dtype.kind != "M"
        }
        return _with_columns(leaf, new, mask)

    return map_leaves(value, change)


def can_alter(leaf: Any) -> bool:
    kinds = (np.ndarray, pd.DataFrame, pd.Series, pl.DataFrame, pl.LazyFrame, pl.Series, list, tuple)
    return isinstance(leaf, kinds) or nw.dependencies.is_pyarrow_table(leaf)


def _without(table: Any, mask: Array) -> Any:
    if not isinstance(table, pd.DataFrame):
        return table.filter(~mask)
    # A step may well count on the default index.
    return table[~mask].reset_index(drop=True) if table.index.equals(pd.RangeIndex(len(table))) else table[~mask]


def _with_columns(table: Any, new: Mapping[Any, Array], mask: Array) -> Any:
    """Other rows, and every type, stay exactly as they were."""
    cells = {name: pd.Series(list(each[mask]) if each.ndim > 1 else each[mask]) for name, each in new.items()}
    if isinstance(table, pd.DataFrame):
        table = table.copy()
        for name, values in cells.items():
            column = table[name].array.copy()
            column[mask] = (
                _within(values, getattr(column.dtype, "numpy_dtype", column.dtype)).astype(column.dtype).array
            )
            table[name] = pd.Series(column, table.index, table[name].dtype)
        return table
    frame = pl.DataFrame(table)
    order = np.where(mask, len(mask) + np.cumsum(mask) - 1, np.arange(len(mask)))
    frame = frame.with_columns(
        pl.concat([frame[name], pl.from_pandas(_within(values, frame[name].dtype)).cast(frame[name].dtype)]).gather(
            order
        )
        for name, values in cells.items()
    )
    return frame if isinstance(table, pl.DataFrame) else frame.to_arrow().cast(table.schema)


def _within(values: "pd.Series[Any]", dtype: object) -> "pd.Series[Any]":
    """Whole numbers with nulls were altered as floats, and may have left their type's range."""
    if values.dtype.kind != "f" or not re.fullmatch(r"u?int(8|16|32|64)", name := str(dtype).lower()):
        return values
    return values.clip(np.iinfo(name).min, min(np.iinfo(name).max, 2**53))


def _altered(values: Array, mask: Array, style: Style, random: np.random.Generator) -> Array:
    """Nulls stay where they are."""
    new, kind = np.array(values), values.dtype.kind
    if kind == "c":
        return _altered(values.real, mask, style, random) + 1j * values.imag
    present = ~pd.isna(values) if kind != "f" else np.isfinite(values)
    cells = present & mask.reshape(-1, *[1] * (values.ndim - 1))
    if not cells.any():
        return new
    known = values[present]
    codes, distinct = factorize(known)
    is_coded = kind not in "iuf" or (2 <= len(distinct) <= _FEW_VALUES and not (known % 1).any())
    if style == "gap":
        if kind in "iuf" and not is_coded:
            new[cells] = np.nan if not present.all() else known[np.argmax(np.abs(known - np.median(known)))]
    elif style == "null":
        new[cells] = np.nan
    elif style == "swap":
        others = values[present & ~cells]
        new[cells] = random.choice(others if len(others) else known, cells.sum())
    elif is_coded:
        # Each class, flag or name becomes the next. A mild change spares them, as steps filter and stratify by them.
        examples = known[np.unique(codes, return_index=True)[1]]
        new[cells] = examples[(codes[cells[present]] + (style != "mild")) % len(examples)]
    elif style == "mild":
        # The rows' own values have passed the steps' filters.
        known = values[cells] if len(np.unique(values[cells])) > _FEW_VALUES else known
        low, middle, high = np.quantile(known, [0.05, 0.5, 0.95])
        cells &= (values > low) & (values < high)
        if len(ordinary := known[(known >= middle) & (known < high)]):
            new[cells] = random.choice(ordinary, cells.sum())
    else:
        # Each channel moves by an amount of its own, so that any ranking of them changes.
        sizes = np.broadcast_to(random.uniform(1, 3, (2, 1, *values.shape[1:])), (2, *values.shape))[:, cells]
        middle, reach = float(np.median(known)), float(known.max()) - float(known.min()) or 1.0
        moved = middle + (random.choice(known, cells.sum()) - middle) * sizes[0]
        # Steps may sort by a counter, so one that rises must not fall.
        rises = values.ndim == 1 and (known[1:] > known[:-1]).mean() > 0.95
        moved += (1 if style == "up" or rises else -1) * reach * sizes[1]
        moved = np.maximum(moved, known.max()) if rises else moved
        limits = np.finfo(values.dtype) if kind == "f" else np.iinfo(values.dtype)
        new[cells] = np.clip(moved if kind == "f" and (known % 1).any() else moved.round(), limits.min, limits.max)
    return new

"""Arrays, tensors and data sets as named columns. No library is imported for it: each is known by its protocol."""

import os
import zipfile
from collections.abc import Mapping, Sized
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.wording import count, quote

INPUTS, LABELS = "X", "y"
# A data set that cuts its windows on demand can stand for far more values than memory holds.
MOST_GATHERED_VALUES = 2 * 10**9


def is_frame(value: object) -> bool:
    return isinstance(nw.from_native(value, pass_through=True), nw.DataFrame | nw.LazyFrame)


def is_array(value: object) -> bool:
    return (hasattr(value, "__array__") or hasattr(value, "toarray")) and not (
        is_frame(value) or isinstance(value, Mapping)
    )


def is_pair(value: Any) -> bool:
    """Whether it is `(X, y)`, perhaps with a third array, and not a list of windows."""
    is_short = isinstance(value, tuple | list) and 2 <= len(value) <= 3
    return is_short and all(
        is_array_file(part) or is_frame(part) or (isinstance(part, Sized) and not isinstance(part, str))
        for part in value
    )


def is_array_file(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and os.fspath(value).lower().endswith(".npy")


def named_arrays(side: Any, policy: Policy) -> dict[str, Any] | None:
    """The columns of one side, or None if it holds no arrays. A frame among them stands for its own columns."""
    if is_array(side):
        return {INPUTS: side}
    if isinstance(side, Mapping):
        # An xarray `Dataset` may also hold variables that do not run along its rows.
        along = next(iter(getattr(next(iter(side.values()), None), "dims", ())), None)
        if hasattr(side, "data_vars"):
            return {str(name): each.transpose(along, ...) for name, each in side.items() if along in each.dims}
        return {str(name): values for name, values in side.items()}
    if is_pair(side):
        label = policy.targets[0] if len(policy.targets) == 1 else LABELS
        return dict(zip([INPUTS, label, "extra"], side, strict=False))
    if isinstance(side, Sized) and hasattr(side, "__getitem__") and not isinstance(side, str | bytes):
        return _gathered(side, policy)
    return None


def coordinates(side: Any) -> dict[str, Any]:
    """xarray's labels of the rows."""
    first = next(iter(side.values()), None) if isinstance(side, Mapping) else side
    labels = getattr(side, "coords", {})
    return {str(name): values for name, values in labels.items() if values.dims == first.dims[:1]}  # type: ignore[union-attr]


def _gathered(dataset: Any, policy: Policy) -> dict[str, Any]:
    """A map-style data set, item by item."""

    def item(position: int) -> dict[str, Any]:
        value = dataset[position]
        if isinstance(value, tuple):
            names = [INPUTS, policy.targets[0] if len(policy.targets) == 1 else LABELS]
            value = dict(zip([*names, *(f"extra_{at}" for at in range(1, len(value) - 1))], value, strict=False))
        return {
            str(name): to_numpy(part)
            for name, part in (value if isinstance(value, Mapping) else {INPUTS: value}).items()
        }

    first = item(0) if len(dataset) else {INPUTS: np.empty(0)}
    if (values := len(dataset) * sum(part.size for part in first.values())) > MOST_GATHERED_VALUES:
        raise LeakageInputError(
            f"The data set holds {values:,} values, and at most {MOST_GATHERED_VALUES:,} are gathered in memory. "
            "Save it as .npy files, which are memory-mapped."
        )
    items = [item(position) for position in range(len(dataset))]
    return {name: _stacked([each[name] for each in items]) for name in first}


def _stacked(parts: list[Array]) -> Array:
    if len({part.shape for part in parts}) == 1:
        return np.stack(parts)
    return np.fromiter(parts, dtype=object, count=len(parts))


def to_numpy(values: Any) -> Array:
    """Without a copy where the memory can be shared."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if "bfloat" in str(values.dtype) else values
    if isinstance(values, list | tuple) and values and (is_array(values[0]) or isinstance(values[0], list)):
        return _stacked([to_numpy(each) for each in values])
    return np.asarray(values.toarray() if hasattr(values, "toarray") else values)


def to_column(array: Array) -> pl.Series:
    """One row for each entry along the first axis."""
    from sensorleak_dagster.inputs.from_pandas import to_series

    if array.ndim == 1:
        import pandas as pd

        return to_series(pd.Series(array, copy=False))
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    kind = np.float32 if array.dtype == np.float16 else array.dtype.newbyteorder("=")
    return pl.Series(np.ascontiguousarray(array, kind))


def common_length(lengths: Mapping[str, int]) -> int:
    if len(set(lengths.values())) != 1:
        found = (
            ", ".join(f"{quote(name)} has {count(rows, 'row')}" for name, rows in lengths.items()) or "there is none"
        )
        raise LeakageInputError(f"The arrays of one side must have equally many rows along their first axis: {found}.")
    return next(iter(lengths.values()))


def read_numpy(path: Path) -> Array | dict[str, Array]:
    """A .npy file is memory-mapped. A .npz file is read, since its arrays are compressed or unaligned."""
    try:
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return stored
        with stored:
            return dict(stored)
    except (ValueError, zipfile.BadZipFile) as error:
        raise LeakageInputError(
            f"it is damaged or holds Python objects, which are not unpickled ({quote(error)}). Save plain arrays."
        ) from error

"""Raw windows, whether stored as lists, as arrays of several channels, or as numbered columns."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.dataset.kinds import Kind, features_of
from sensorleak_dagster.dataset.numeric import as_array, as_matrix, numeric_features
from sensorleak_dagster.dataset.sampling import survey
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.stats.arrays import Array

SHORTEST_RUN = 8
_MEASURED_ROWS = 200


def window_columns(splits: Splits) -> list[list[str]]:
    """Each list column on its own, and each series of columns whose names differ in one number, in its order."""
    series = defaultdict(list)
    for column in numeric_features(splits):
        for number in re.finditer(r"\d+", column):
            series[column[: number.start()], column[number.end() :]].append((int(number[0]), column))
    windows, taken = [[column] for column in features_of(splits, Kind.WINDOW)], set[str]()
    # In `ch3_t17`, either number could count the samples. There are more samples than channels.
    for numbered in sorted(series.values(), key=len, reverse=True):
        columns = [column for _, column in sorted(numbered)]
        if len(columns) > SHORTEST_RUN and taken.isdisjoint(columns):
            windows.append(columns)
            taken.update(columns)
    return windows


def values_per_row(splits: Splits, columns: Sequence[str]) -> int:
    """How many numbers a row holds in `columns`, judged from a sample where they hold lists."""

    def measure() -> dict[str, int]:
        lists = features_of(splits, Kind.WINDOW)
        rows = survey(splits, *lists, rows=_MEASURED_ROWS) if lists else pl.DataFrame()
        return {column: math.prod(as_array(rows[column]).shape[1:]) for column in lists}

    sizes = splits.shared("window sizes", measure)
    return max(sum(sizes.get(column, 1) for column in columns), 1)


def values_copied(splits: Splits, columns: Sequence[str]) -> int:
    """`values_per_row` without the array columns in memory, which can be read where they are."""
    dtypes = splits.dtypes(*set(columns).intersection(features_of(splits, Kind.WINDOW))) if splits.in_memory else {}
    return values_per_row(splits, [column for column in columns if dtypes.get(column) != nw.Array])


def window_label(columns: Sequence[str]) -> str:
    """The name of one of `window_columns` in a sentence."""
    return columns[0] if len(columns) == 1 else f"{columns[0]} … {columns[-1]}"


def window_array(rows: pl.DataFrame) -> Array:
    """Collected rows of one of `window_columns`, with an axis for the rows and one for each level of a window."""
    return as_matrix(rows) if rows.width > 1 else as_array(rows.to_series())


def channels(windows: Array, time_axis: int) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each channel's index, and a view of it as rows by steps. Nothing tells which axis is time: try each."""
    windows = np.moveaxis(windows, time_axis, -1)
    return ((index, windows[:, *index]) for index in np.ndindex(windows.shape[1:-1]))


def channel_label(columns: Sequence[str], index: Sequence[int], time_axis: int) -> str:
    """A channel as NumPy would pick it from one window, such as `X[:, 3]`."""
    parts = [*map(str, index[: time_axis - 1]), ":", *map(str, index[time_axis - 1 :])]
    return window_label(columns) + (f"[{', '.join(parts)}]" if index else "")

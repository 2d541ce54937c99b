"""Rows as points in a space where every feature weighs alike, and no spike or null rules a distance."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np
import polars as pl

from sensorleak_dagster.dataset.kinds import Kind, features_of
from sensorleak_dagster.dataset.numeric import as_array, as_matrix, evenly
from sensorleak_dagster.dataset.raw_windows import window_array, window_columns
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import quietly
from sensorleak_dagster.stats.neighbours import FARTHEST

MOST_AXES = 96
_SCALING_ROWS, _SCALING_VALUES = 5_000, 500_000
# The level and the power of a channel are told from this many steps or more.
_SHORTEST_CHANNEL = 24
# Beyond this, the single steps of windows are thinned. Each still counts in its channel's level and power.
_MOST_STEP_VALUES = 4_000_000
_CODE_GAP = 3
_BULK = (0.1, 0.9)


@dataclass(frozen=True)
class Points:
    """`values` has one row per point. `sources` names the feature behind each axis, and `origin` is their zero."""

    values: Array
    sources: list[str]
    origin: Array


def as_points(rows: pl.DataFrame, most: int = MOST_AXES) -> Points:
    """Scale each column that varies. A null, or a code for one, takes the median. Windows give about `most` axes."""
    windows = [column for column in rows if column.dtype.is_nested()]
    numbers = rows.drop(column.name for column in windows)
    parts, sources = [as_matrix(numbers)], numbers.columns
    for column in windows:
        samples = as_array(column).reshape(rows.height, -1)
        parts.append(samples[:, evenly(range(samples.shape[1]), max(most // len(windows), 1))])
        sources += [column.name] * parts[-1].shape[1]
    return _scaled(np.hstack(parts) if windows else parts[0], sources)


def with_channels(splits: Splits, rows: pl.DataFrame) -> Points:
    """`as_points` of all measurements and windows, and of the level and the log power of each channel of a window."""
    points = [as_points(rows[:, features_of(splits, Kind.NUMBER, Kind.WINDOW)], _MOST_STEP_VALUES // rows.height)]
    present = set(rows.columns)
    for columns in ([name for name in window if name in present] for window in window_columns(splits)):
        windows = window_array(rows[:, columns]) if columns else np.empty(0)
        # Nothing tells which axis is time, so each long one is taken for it.
        for axis in (axis for axis in range(1, windows.ndim) if windows.shape[axis] >= _SHORTEST_CHANNEL):
            with quietly():
                summaries = np.stack([np.nanmean(windows, axis), np.log(np.nanvar(windows, axis))], axis=-1)
            summaries = np.where(np.isinf(summaries), np.nan, summaries).reshape(rows.height, -1)
            points.append(_scaled(summaries, columns[:1] * summaries.shape[1]))
    values = np.hstack([each.values for each in points], dtype=np.float32)
    return Points(values, [name for each in points for name in each.sources], np.hstack([p.origin for p in points]))


def _scaled(values: Array, sources: list[str]) -> Points:
    some = values[:: max(len(values) // _SCALING_ROWS, values.size // _SCALING_VALUES) + 1]
    for codes in _fill_values(some):
        if not np.isnan(codes).all():
            values[values == codes] = np.nan
    centre, spread = _centre_and_spread(some)
    varies = spread > 0
    values, centre, spread = values if varies.all() else values[:, varies], centre[varies], spread[varies]
    values -= centre
    values /= spread
    values[np.isnan(values)] = 0
    values.clip(-FARTHEST, FARTHEST, out=values)
    return Points(values, list(compress(sources, varies)), (-centre / spread).clip(-FARTHEST, FARTHEST))


def nearest(values: Array, queries: Array, allowed: Array) -> Array:
    """For each of a few points, the nearest of those that its row of `allowed` marks."""
    values = values.astype(np.float32, copy=False)
    return np.where(allowed, (values**2).sum(axis=1) - 2 * values[queries] @ values.T, np.inf).argmin(axis=1)


def _fill_values(values: Array) -> Iterator[Array]:
    """The lowest and then the highest value of each column where it is a code such as -999, far from all others."""
    for sign in (1, -1):
        lowest = np.fmin.reduce(sign * values, axis=0)
        rest = np.where(sign * values > lowest, sign * values, np.nan)
        low, high = np.fmin.reduce(rest, axis=0), np.fmax.reduce(rest, axis=0)
        is_code = (low < high) & (low - lowest > _CODE_GAP * (high - low))
        # A flag's 1 is also far from its 0s, once a few of those are jittered.
        for column in np.flatnonzero(is_code):
            is_code[column] = np.ptp(np.nanquantile(rest[:, column], _BULK)) > 0
        yield np.where(is_code, sign * lowest, np.nan)


def _centre_and_spread(values: Array) -> tuple[Array, Array]:
    """The median, and the deviation without the outermost 1% at each end, unless the bulk has one value."""
    ordered = np.sort(values, axis=0)
    last = np.maximum(np.isfinite(values).sum(axis=0) - 1, 0)
    ends = np.ceil(last / 100).astype(int)
    low, centre, high = np.take_along_axis(ordered, np.stack([ends, last // 2, last - ends]), axis=0)
    bulk = np.take_along_axis(ordered, np.outer(_BULK, last).round().astype(int), axis=0)
    inner = np.where(bulk[0] < bulk[1], ordered.clip(low, high), ordered)
    return centre, np.sqrt((np.nan_to_num(inner - centre) ** 2).sum(axis=0) / (last + 1))

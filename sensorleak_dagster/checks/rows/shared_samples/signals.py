"""The signals in raw windows that an overlap could show in: each channel and a mix of them, along each axis."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from sensorleak_dagster.dataset.numeric import evenly
from sensorleak_dagster.dataset.raw_windows import SHORTEST_RUN, channel_label, window_array, window_label
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import quietly

# `shapes` gives one number for each four samples in a row.
SHAPE_LOSS = 3
# Channels together convince in fewer steps than one does.
_SHORTEST_MIXED_RUN = 4
# Along the longest axis this many channels are searched, and this many are mixed. Otherwise a few are searched.
_MOST_CHANNELS, _MOST_MIXED, _FEW_CHANNELS = 32, 16, 2
# Shapes are told apart to three digits. No simple fraction lies on the edge between two of these levels.
_SHAPE_LEVELS = 1_000.318
_BLOCK_VALUES = 500_000


@dataclass(frozen=True)
class Signal:
    """Some channels along one axis, mixed. `scaled` gives their shapes in place of their values."""

    axis: int
    channels: Sequence[int]
    scaled: bool

    @property
    def shortest_run(self) -> int:
        return SHORTEST_RUN if len(self.channels) == 1 else _SHORTEST_MIXED_RUN

    def of(self, windows: Array) -> Array:
        """As rows by steps."""
        windows = np.moveaxis(windows, (0, self.axis), (-2, -1))
        parts = [windows[np.unravel_index(channel, windows.shape[:-2])] for channel in self.channels]
        parts = [shapes(part) for part in parts] if self.scaled else parts
        if len(parts) == 1:
            return np.ascontiguousarray(parts[0])
        return np.sum([np.nan_to_num(part) * np.log(place + 2.3) for place, part in enumerate(parts)], axis=0)


class Windows:
    """A list column, or series of numbered columns that are equally long and so taken for channels."""

    def __init__(self, rows: pl.DataFrame, series: list[list[str]]) -> None:
        self.series, self.numbered = series, len(series[0]) > 1
        self._rows = rows[:, series[0]]
        # An array column is read a block at a time, since it may be larger than memory.
        self._whole = None
        if self._rows.dtypes[0] != pl.Array:
            arrays = [window_array(rows[:, columns]) for columns in series]
            self._whole = np.stack(arrays, axis=1) if len(arrays) > 1 else arrays[0]
        self.shape = self.at(slice(1)).shape[1:]

    def at(self, rows: Array | slice) -> Array:
        """The windows of a slice or a mask. Picking rows by position would make Polars copy the whole column."""
        if self._whole is not None:
            return self._whole[rows]
        return window_array(self._rows[rows] if isinstance(rows, slice) else self._rows.filter(rows))

    def signal(self, signal: Signal) -> Array:
        size = _BLOCK_VALUES // math.prod(self.shape) + 1
        return np.concatenate([signal.of(self.at(slice(at, at + size))) for at in range(0, self._rows.height, size)])

    def signals(self, some: Array) -> Iterator[tuple[Signal, bool]]:
        """Each signal to try, and whether it is the most promising of its axis, judged from `some` windows."""
        for axis, steps in enumerate(self.shape, start=1):
            if steps <= _SHORTEST_MIXED_RUN or not some.size:
                continue
            values = np.sort(by_channel(some, axis).swapaxes(0, 1).reshape(-1, len(some) * steps))
            varied = np.argsort(-(values[:, 1:] > values[:, :-1]).sum(axis=1), kind="stable").tolist()
            is_usual = axis == len(self.shape) if self.numbered else steps == max(self.shape)
            most = _FEW_CHANNELS if not is_usual else None if self.numbered else _MOST_CHANNELS
            mixed = [evenly(range(len(varied)), _MOST_MIXED)] * (len(varied) > 1)
            for scaled in (False, True):
                alone = [[channel] for channel in varied[: _FEW_CHANNELS if scaled else most]]
                for place, channels in enumerate(mixed + alone if steps < 2 * SHORTEST_RUN else alone + mixed):
                    signal = Signal(axis, channels, scaled)
                    if steps - SHAPE_LOSS * scaled >= signal.shortest_run:
                        yield signal, not (place or scaled)

    def label(self, axis: int, channel: int) -> str:
        if self.numbered and axis == len(self.shape):
            return window_label(self.series[channel])
        if self.numbered:
            return window_label([columns[channel] for columns in self.series])
        index = np.unravel_index(channel, np.delete(self.shape, axis - 1).tolist())
        return channel_label(self.series[0], list(map(int, index)), axis)


def by_channel(windows: Array, axis: int) -> Array:
    """As rows by channels by steps."""
    return np.moveaxis(windows, axis, -1).reshape(len(windows), -1, windows.shape[axis])


def shapes(values: Array) -> Array:
    """How each step compares with the two beside it, which no shift or scaling of the window changes.

    It is constant along a line, an exponential or a sine wave, so those are no evidence of anything.
    """
    with quietly():
        steps = np.diff(values)
        own, beside = steps[..., 1:-1], steps[..., 2:] + steps[..., :-2]
        size = np.abs(beside) + np.abs(own) + np.finfo(values.dtype).tiny
        return np.asarray((beside * np.sign(own) / size * _SHAPE_LEVELS).round())

"""Windows as columns of numbers, in each way that a scaler may have seen them. They are read in blocks."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import takewhile

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from sensorleak_dagster.checks.columns.pooled_preprocessing.numbers import (
    EXTREMES,
    MOST_ROWS,
    MOST_VALUES,
    POWERS,
    Numbers,
    least_sentinel,
    without_sentinels,
)
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.raw_windows import channel_label, values_per_row, window_array, window_label
from sensorleak_dagster.dataset.sampling import random_rows, survey
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.stats.arrays import Array

# Windows that must be copied or fetched are sampled down to this many values.
_MOST_COPIED = 20_000_000
_BLOCK = 1_000_000
_PROBES, _KEY_VALUES, _PROBED_VALUES = 200, 64, 50_000


def window_views(splits: Splits, windows: list[list[str]]) -> Iterator["View"]:
    """Each channel's steps, counted once and as often as windows hold them; each place in a window; all values."""
    for group, blocks, sides in _read(splits, [columns for columns in windows if _worth_reading(splits, columns)]):
        if not blocks[0].size:
            continue
        read = Windows(group, blocks, sides, splits.partitions)
        axes = tuple(range(1, blocks[0].ndim - (len(group) > 1)))
        times = [axis for axis in axes if read.stride(axis)][:1]
        if times:
            yield View(read, tuple(times), read.stride(*times))
        for over in dict.fromkeys([*((axis,) for axis in times or axes), axes, *[()] * (len(group[0]) == 1)]):
            yield View(read, over)


def _worth_reading(splits: Splits, columns: list[str]) -> bool:
    """Numbered columns were each examined already. Many rows of them are copied only if they follow on as steps do."""
    if len(columns) == 1 or len(columns) * splits.rows <= _BLOCK:
        return True
    steps = window_array(survey(splits, *columns, rows=_PROBED_VALUES // len(columns) + 30)[columns])
    above = np.sign(steps - np.nanmedian(steps, axis=0))
    agreeing = np.nan_to_num(above[:, 1:] * above[:, :-1])
    return bool(abs(agreeing.sum()) > 3 * math.sqrt(np.count_nonzero(agreeing)))


def _read(splits: Splits, windows: list[list[str]]) -> Iterator[tuple[list[list[str]], list[Array], Array]]:
    """Window columns of one shape are taken for channels of one recording, on a last axis, if they fit in memory."""
    by_size = defaultdict(list)
    for columns in windows:
        size = values_per_row(splits, columns)
        by_size[size, len(columns), size * splits.rows * len(windows) > _MOST_COPIED and columns[0]].append(columns)
    for (size, *_), group in by_size.items():
        names, most = [name for columns in group for name in columns], _MOST_COPIED // (size * len(group))
        step = _BLOCK // (size * len(group)) + 1
        rows = splits.collect(splits.frame_with_left_out(*names)) if splits.in_memory or splits.rows <= most else None
        if rows is not None and rows.height > most and "Float" in str(rows.dtypes[-1]):
            # Blocks of floats are views of the column, unless windows differ in length.
            shape = window_array(rows[:1, names]).shape[1:]
            blocks = list(takewhile(lambda x: x.shape[1:] == shape, map(window_array, rows[names].iter_slices(step))))  # noqa: B023
            if sum(map(len, blocks)) == rows.height:
                yield group, blocks, rows[PARTITION].to_numpy()
                continue
        rows = rows if rows is not None and splits.rows <= most else random_rows(splits, *names, rows=most)
        by_shape = defaultdict(list)
        for columns in group:
            array = window_array(rows[columns])
            by_shape[array.shape].append((columns, array))
        for alike, arrays in (zip(*each, strict=True) for each in by_shape.values()):
            array = np.stack(arrays, axis=-1) if len(arrays) > 1 else arrays[0]
            yield list(alike), [array[at : at + step] for at in range(0, len(array), step)], rows[PARTITION].to_numpy()


class Windows:
    """The blocks of some window columns, and a random sample of their rows."""

    def __init__(self, group: list[list[str]], blocks: list[Array], sides: Array, partitions: int) -> None:
        self.group, self.blocks, self.sides, self.partitions = group, blocks, sides, partitions + 1
        self.starts = np.cumsum([0, *map(len, blocks)])
        size = min(MOST_ROWS, max(MOST_VALUES // 4 // blocks[0][0].size, 30))
        self.sampled = np.random.default_rng(0).random(len(sides)) < size / len(sides)
        self.sample = np.concatenate([block[self.sampled[at:][: len(block)]] for at, block in self._each()])
        self._sentinel = least_sentinel(self.sample).max()
        # Whether a window begins within another, one stride after it.
        self.continues = np.zeros(len(sides), dtype=bool)
        self.stride, self.summary = cache(self._stride), cache(self._summary)

    def _each(self) -> Iterator[tuple[int, Array]]:
        return zip(self.starts, self.blocks, strict=False)

    def _stride(self, axis: int) -> int:
        """The steps from one window to the next, if most windows overlap along this axis, in whatever order. Or 0."""
        steps = self.sample.shape[axis]
        length = min(steps // 4, _KEY_VALUES * steps // self.sample[0].size + 1)
        if not length or self.continues.any():
            return 0

        def keys(windows: Array, first: int = 0, last: int | None = None) -> Array:
            """A hash of the few steps from each offset on."""
            part = np.moveaxis(windows, axis, 1)[:, first:last].astype(np.float32, order="C").view(np.uint32)
            part = part.reshape(*part.shape[:2], -1)
            weights = np.random.default_rng(0).integers(2**63, size=part.shape[2] + length, dtype=np.uint64)
            return np.asarray(sliding_window_view(part @ weights[length:], length, axis=1) @ weights[:length])

        def at_offset(first: int) -> pl.Series:
            return pl.Series(np.concatenate([keys(block, first, first + length)[:, 0] for block in self.blocks]))

        heads, probes = at_offset(0), keys(self.sample[:: len(self.sample) // _PROBES + 1], 1)
        hits = np.isin(probes, heads.filter(heads.is_in(pl.Series(probes.ravel()).implode()))).mean(axis=0)
        if hits.max() < 0.5:
            return 0
        # Multiples of the stride are hit about as often.
        stride = int(np.argmax(hits >= 0.9 * hits.max())) + 1
        self.continues = heads.is_in(at_offset(stride).implode()).to_numpy()
        return stride

    def scan(self, reduce: Callable[[Array], Array], combine: np.ufunc = np.add) -> Array:
        """Reduce the windows of each partition, those that continue another apart from the rest."""
        empty = reduce(np.full_like(self.sample[:1], np.nan)).astype(float)
        totals = np.tile(empty, (2 * self.partitions, *[1] * empty.ndim))
        groups = self.sides % self.partitions * 2 + self.continues
        for (at, block), is_plain in zip(self._each(), self._plain, strict=True):
            values = block if is_plain else without_sentinels(block, self._sentinel)
            own = groups[at : at + len(block)]
            for group in (present := np.flatnonzero(np.bincount(own))):
                totals[group] = combine(totals[group], reduce(values if len(present) == 1 else values[own == group]))
        return totals

    @cached_property
    def _plain(self) -> list[bool]:
        """Whether each block is free of sentinels and nulls."""
        return [-self._sentinel <= block.min() <= block.max() <= self._sentinel for block in self.blocks]

    def _summary(self, name: str) -> Array:
        if name in EXTREMES:
            return self.scan(EXTREMES[name].reduce, EXTREMES[name])
        if name in POWERS:
            return self.scan(lambda x: _total(math.prod([x] * (POWERS[name] - 1), start=x)))
        return self.scan(lambda x: _total(~np.isnan(x)))


def _total(terms: Array) -> Array:
    total = terms.sum(axis=0, dtype=np.int32 if terms.dtype == bool else None)
    return np.asarray(np.nansum(terms, axis=0) if np.isnan(total).any() else total)


class View(Numbers):
    """Windows with the `axes` run together as rows, and a column for each place on the others.

    With a `stride`, a window that continues another adds only its last steps.
    """

    def __init__(self, windows: Windows, axes: tuple[int, ...], stride: int = 0) -> None:
        self.windows, self._axes, self.are_places = windows, axes, not axes
        sample, shape, group = self._arranged(windows.sample), windows.sample.shape, windows.group
        self._is_new = np.arange(sample.shape[1]) >= sample.shape[1] - (stride or sample.shape[1])
        # Whether steps come several times, so that ties mean nothing.
        self.repeats = bool(axes) and not stride and windows.continues.any()
        rows, steps = np.nonzero(self._kept(windows.sampled))
        some = np.random.default_rng(0).random(len(rows)) < MOST_ROWS / len(rows)
        # The last axis of a group counts its columns.
        places = [(*place, 0) if len(group) == 1 else place for place in np.ndindex(*np.delete(shape, [0, *axes]))]
        self.columns = [group[place[-1]] for place in places]
        names = [_label(group[place[-1]], place[:-1], axes) for place in places]
        total = len(windows.sides) * len(self._is_new) - windows.continues.sum() * (~self._is_new).sum()
        matrix = sample[rows[some], steps[some]].astype(float)
        super().__init__(names, matrix, windows.sides[windows.sampled][rows[some]], total)

    def _arranged(self, windows: Array) -> Array:
        """Windows by steps by columns."""
        moved = np.moveaxis(windows, self._axes, range(1, len(self._axes) + 1))
        return moved.reshape(len(windows), np.prod(moved.shape[1 : len(self._axes) + 1], dtype=int), -1)

    def _kept(self, rows: Array | slice) -> Array:
        """Which steps of some windows count."""
        return np.asarray(self._is_new | ~self.windows.continues[rows, None])

    def _by_partition(self, totals: Array, combine: np.ufunc = np.add) -> Array:
        return np.asarray(combine.reduce(np.hstack([totals[::2], totals[1::2, self._is_new]]), axis=1))

    def _sums(self, chosen: Array, term: Callable[[Array], Array]) -> Array:
        if not len(chosen):
            return np.zeros((self.windows.partitions, 0))
        return self._by_partition(self.windows.scan(lambda x: _total(term(self._arranged(x)))))

    def summary(self, chosen: Array, name: str) -> Array:
        if not len(chosen):
            return np.zeros((self.windows.partitions, 0))
        return self._by_partition(self._arranged(self.windows.summary(name))[..., chosen], EXTREMES.get(name, np.add))

    def below(self, chosen: Array, limits: Array) -> Array:
        return self._sums(chosen, lambda x: x[..., chosen] < limits)

    def products(self, chosen: Array, others: Array) -> Array:
        return self._sums(chosen, lambda x: x[..., chosen] * x[..., others])

    def quartiles(self, chosen: Array, partitions: list[int]) -> Array:
        inside, quartiles = np.isin(self.windows.sides, partitions), []
        for some in np.array_split(chosen, min(len(chosen), len(chosen) * self.rows // _MOST_COPIED + 1)):
            parts = (
                self._arranged(block)[..., some][self._kept(rows) & inside[rows, None]]
                for block, rows in zip(
                    self.windows.blocks, map(slice, self.windows.starts, self.windows.starts[1:]), strict=True
                )
            )
            quartiles.append(np.nanquantile(np.concatenate(list(parts)), [0.25, 0.5, 0.75], 0, overwrite_input=True))
        return np.hstack(quartiles)


def _label(columns: list[str], place: tuple[int, ...], axes: tuple[int, ...]) -> str:
    return channel_label(columns, place, *axes) if len(axes) == 1 else window_label(columns) + str(list(place) or "")

"""How finely numbers are stored, and so how exactly they can match a formula or each other."""

import numpy as np

from sensorleak_dagster.stats.arrays import Array

_MOST_DECIMALS = 8
_SAMPLE_SIZE = 500
# Several steps of arithmetic in each precision, relative to the size of the values.
_SINGLE, _DOUBLE = 4e-7, 1e-11
# A value this many times the median size is a sentinel, which says nothing about the others' error.
_SENTINEL = 1e4
# A grid whose closest values are more steps apart than this is too fine to matter.
_MOST_STEPS = 3_000
# A gap is a whole number of steps if it is off by at most this share of a step. One in ten is by chance.
_OFF_GRID = 0.05
_GAPS_TRIED = 12


class Precision:
    """How each column of a matrix is stored.

    `step` is its last decimal place: 1 for whole numbers, 0.01 for cents, 0 if it is not rounded.
    `noise` is the error of its floating-point type. `slack` is how far a value may lie from the number that it
    stands for; whole numbers count as exact.
    """

    def __init__(self, matrix: Array) -> None:
        self._matrix = matrix
        self._grids: dict[int, float] = {}
        sample = np.nan_to_num(matrix[:: len(matrix) // _SAMPLE_SIZE + 1].astype(float), posinf=0, neginf=0)
        self.step = np.zeros(matrix.shape[1])
        with np.errstate(all="ignore"):
            single = (sample.astype(np.float32) == sample).all(axis=0)
            error = np.abs(sample) * np.where(single, 2.0**-23, 2.0**-50)
            for decimals in range(_MOST_DECIMALS + 1):
                # A grid finer than the type's own error would fit any value.
                fits = np.abs(sample - sample.round(decimals)) <= error * (error < 0.1 * 10.0**-decimals)
                self.step[(self.step == 0) & fits.all(axis=0)] = 10.0**-decimals
                if self.step.all():
                    break
        self.whole = self.step == 1
        self.noise = 4 * _usual_size(sample) * np.where(single & ~self.whole, _SINGLE, _DOUBLE)
        self.slack = np.where(self.whole, 0, self.step / 2) + self.noise

    def grid(self, column: int) -> float:
        """The step of the even grid that a column lies on, in any unit: at least `step`, and 0 if there is none.

        Rounded readings keep their grid when they are scaled. A few values off it, such as a fill, do not hide it.
        """
        if column not in self._grids:
            values = self._matrix[:, column]
            gaps = np.sort(np.diff(np.unique(values[np.isfinite(values)]).astype(float)))
            gaps = gaps[gaps > self.noise[column] / 4]
            self._grids[column] = max(_common_step(gaps, 2 * self.slack[column]), float(self.step[column]))
        return self._grids[column]


def grid_step(values: Array) -> float:
    """`Precision.grid` of one column."""
    return Precision(values[:, None]).grid(0)


def _usual_size(sample: Array) -> Array:
    """The mean size of the values other than zero, sentinels aside."""
    sizes, present = np.sort(np.abs(sample), axis=0), np.count_nonzero(sample, axis=0)
    median = sizes[-1 - present // 2, np.arange(sizes.shape[1])] if len(sizes) else 0
    return np.asarray(np.where(sizes / _SENTINEL > median, median, sizes).sum(axis=0) / np.maximum(present, 1))


def _common_step(gaps: Array, error: float) -> float:
    """The largest step of which nearly all of the ascending `gaps` are multiples, each give or take `error`."""

    def multiples(some: Array, gap: float, parts: Array) -> Array:
        """The share of some gaps that are multiples of `gap`, divided into each number of parts."""
        steps = some[:, None] / gap * parts
        allowed = np.minimum(_OFF_GRID, error * (1 + some[:, None] / gap) * parts / gap)
        return np.asarray(((np.abs(steps - steps.round()) <= allowed) & (steps > 0.5)).mean(axis=0))

    if not len(gaps):
        return 0.0
    # Where most points of the grid are taken, the usual gap is one step.
    usual = gaps[(len(gaps) - 1) // 2]
    if multiples(gaps, usual, np.ones(1))[0] >= 0.7:
        return float(usual)
    # Otherwise a small gap is a whole number of steps. One value off the grid spoils two gaps, maybe the smallest.
    few = len(gaps) < _GAPS_TRIED
    least, parts = gaps[:_GAPS_TRIED], np.arange(1, 2 if few else _MOST_STEPS)
    steps = [gap / parts[multiples(least, gap, parts) >= (1 if few else 0.8)] for gap in least[:3:2]]
    return float(np.concatenate(steps).max(initial=0))

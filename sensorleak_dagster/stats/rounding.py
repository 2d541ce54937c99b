"""How finely numbers are stored, and so how exactly they can match a formula."""

import numpy as np

from sensorleak_dagster.stats.arrays import Array

_MOST_DECIMALS = 8
_SAMPLE_SIZE = 500
# Several steps of arithmetic in each precision, relative to the size of the values.
_SINGLE, _DOUBLE = 4e-7, 1e-11


class Precision:
    """How each column of a matrix is stored.

    `step` is its last decimal place: 1 for whole numbers, 0.01 for cents, 0 if it is not rounded.
    `noise` is the error of its floating-point type. `slack` is how far a value may lie from the number that it
    stands for; whole numbers count as exact.
    """

    def __init__(self, matrix: Array) -> None:
        sample = np.nan_to_num(matrix[:: len(matrix) // _SAMPLE_SIZE + 1])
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
        size = np.abs(sample).sum(axis=0) / np.maximum(np.count_nonzero(sample, axis=0), 1)
        self.noise = 4 * size * np.where(single & ~self.whole, _SINGLE, _DOUBLE)
        self.slack = np.where(self.whole, 0, self.step / 2) + self.noise

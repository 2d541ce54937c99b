"""How exactly stored numbers can match a formula, and how often they would by chance."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from sensorleak_dagster.arrays import Array

# The chance of a false alarm that one mechanism may take on one table.
FALSE_ALARMS = 1e-4
_MOST_DECIMALS = 8
_GLIMPSE = 500
# Several steps of arithmetic in each precision, relative to the size of the values.
_SINGLE, _DOUBLE = 4e-7, 1e-11


class Precision:
    """How each column of a matrix is stored.

    `step` is its last decimal place: 1 for whole numbers, 0.01 for cents, 0 if it is not rounded.
    `noise` is the error of its floating-point type. `slack` is how far a value may lie from the number that it
    stands for; whole numbers count as exact.
    """

    def __init__(self, matrix: Array) -> None:
        glimpse = np.nan_to_num(matrix[:: len(matrix) // _GLIMPSE + 1])
        self.step = np.zeros(matrix.shape[1])
        with np.errstate(all="ignore"):
            single = (glimpse.astype(np.float32) == glimpse).all(axis=0)
            error = np.abs(glimpse) * np.where(single, 2.0**-23, 2.0**-50)
            for decimals in range(_MOST_DECIMALS + 1):
                # A grid finer than the type's own error would fit any value.
                fits = np.abs(glimpse - glimpse.round(decimals)) <= error * (error < 0.1 * 10.0**-decimals)
                self.step[(self.step == 0) & fits.all(axis=0)] = 10.0**-decimals
                if self.step.all():
                    break
        self.whole = self.step == 1
        size = np.abs(glimpse).sum(axis=0) / np.maximum(np.count_nonzero(glimpse, axis=0), 1)
        self.noise = 4 * size * np.where(single & ~self.whole, _SINGLE, _DOUBLE)
        self.slack = np.where(self.whole, 0, self.step / 2) + self.noise


@contextmanager
def quietly() -> Iterator[None]:
    """Empty, constant and infinite columns give NaN, which passes no test and needs no warning."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        yield


def beyond_chance(chances: Array, tried: int, budget: float = FALSE_ALARMS) -> bool:
    """Whether `tried` independent trials would hardly give hits that are each as unlikely as these."""
    logs = np.log(np.clip(np.sort(chances), 1e-300, 1))[:tried]
    hits = np.arange(1, len(logs) + 1)
    ways = np.cumsum(np.log((tried - hits + 1) / hits))
    return bool((ways + hits * logs <= math.log(budget)).any())


def tie_chance(values: Array) -> float:
    """The chance that two rows hold the same value."""
    sizes = np.unique(values, return_counts=True)[1].astype(float)
    return float((sizes * (sizes - 1)).sum() / max(len(values) * (len(values) - 1), 1))

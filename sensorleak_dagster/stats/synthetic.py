"""Rows that were computed, as jitter and SMOTE compute them, among rows that were measured.

A sensor gives rounded readings, and arithmetic gives numbers that use every digit. A table that has both in the same
columns, row by row, has been augmented.
"""

import numpy as np

from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import quietly

# A multiple of 1 to 10, so that the mean of a few readings, or a value interpolated between two, counts as rounded.
_FRACTIONS = 2_520
_LEAST_MEASURED, LEAST_COMPUTED = 0.2, 0.05
# Fewer rounded values may be the limits or codes of a column that is not rounded.
_FEWEST_LEVELS = 10


def computed_and_measured(values: Array) -> tuple[Array, Array]:
    """Which of some distinct rows are computed, and which measured. None is if the table does not hold both kinds."""
    rounded = _is_rounded(values)
    columns = np.flatnonzero((rounded.mean(axis=0) >= _LEAST_MEASURED) & (values != values[0]).any(axis=0))
    mixed, levels = [], 0
    for column in columns[rounded[:, columns].mean(axis=0) <= 1 - LEAST_COMPUTED]:
        _, first, level, uses = np.unique(values[:, column], return_index=True, return_inverse=True, return_counts=True)
        # A value that comes twice is a fill, or a reading in another unit.
        if (computed := ~rounded[:, column] & (uses[level] == 1)).mean() >= LEAST_COMPUTED:
            mixed.append(computed)
            levels = max(levels, rounded[first, column].sum())
    if 2 * len(mixed) < len(columns) or levels < _FEWEST_LEVELS:
        return np.zeros(len(values), bool), np.zeros(len(values), bool)
    return np.mean(mixed, axis=0) >= 0.5, ~np.any(mixed, axis=0)


def _is_rounded(values: Array) -> Array:
    """Whether each number has ten digits or fewer, or fits a float32."""
    with quietly():
        scaled = values * _FRACTIONS * 10.0 ** (9 - np.floor(np.log10(np.abs(values))))
        return np.asarray(
            ~(np.abs(scaled - scaled.round()) > np.abs(scaled) * 2.0**-50) | (values.astype(np.float32) == values)
        )

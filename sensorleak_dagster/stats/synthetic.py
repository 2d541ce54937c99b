"""Rows that were computed, as jitter and SMOTE compute them, among rows that were measured.

A sensor gives rounded readings, and arithmetic gives numbers that use every digit. A table that has both in the same
columns, row by row, has been augmented.
"""

import numpy as np

from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import quietly

# A multiple of 1 to 10, so that the mean of a few readings, or a value interpolated between two, counts as rounded.
_FRACTIONS = 2_520
_LEAST_MEASURED, _LEAST_COMPUTED = 0.2, 0.1
# Fewer rounded values may be the limits or codes of a column that is not rounded.
_FEWEST_LEVELS = 10


def computed_rows(values: Array) -> Array:
    """Which of some distinct rows are computed. None is, unless there are many of both kinds."""
    rounded = _is_rounded(values, _FRACTIONS)
    columns = np.flatnonzero((rounded.mean(axis=0) >= _LEAST_MEASURED) & (values != values[0]).any(axis=0))
    mixed, levels = [], 0
    for column in columns[rounded[:, columns].mean(axis=0) <= 1 - _LEAST_COMPUTED]:
        _, first, level, uses = np.unique(values[:, column], return_index=True, return_inverse=True, return_counts=True)
        # A value that comes twice is a fill, or a reading in another unit.
        if (computed := ~rounded[:, column] & (uses[level] == 1)).mean() >= _LEAST_COMPUTED:
            mixed.append(computed)
            levels = max(levels, _is_rounded(values[first, column], 1).sum())
    if 2 * len(mixed) < len(columns) or levels < _FEWEST_LEVELS:
        return np.zeros(len(values), bool)
    rows = np.mean(mixed, axis=0) >= 0.5
    return np.asarray(rows & (rows.mean() >= _LEAST_COMPUTED) & ((~np.any(mixed, axis=0)).mean() >= _LEAST_MEASURED))


def _is_rounded(values: Array, multiple: int) -> Array:
    """Whether a multiple of each number has ten digits or fewer. Nulls and float32 values count as rounded."""
    with quietly():
        scaled = values * multiple * 10.0 ** (9 - np.floor(np.log10(np.abs(values))))
        return np.asarray(
            ~(np.abs(scaled - scaled.round()) > np.abs(scaled) * 2.0**-50) | (values.astype(np.float32) == values)
        )

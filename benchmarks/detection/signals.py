"""Honest raw material: independent readings and recordings, with the faults of real sensors."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from benchmarks.detection.forms import log_uniform


def size(rng: np.random.Generator, low: int = 200, high: int = 4_000) -> int:
    return round(log_uniform(rng, low, high))


def readings(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """Independent rows of about unit spread: correlated, and normal, heavy-tailed, skewed, even or clustered."""
    shape = (rows, columns)
    values = [
        rng.normal(size=shape),
        rng.standard_t(3, size=shape),
        rng.lognormal(sigma=0.7, size=shape),
        rng.uniform(-1.7, 1.7, size=shape),
        rng.normal(size=(4, columns))[rng.integers(4, size=rows)] + 0.6 * rng.normal(size=shape),
    ][rng.integers(5)]
    return values + rng.uniform(0, 0.8) * values[:, :1]


def recording(rng: np.random.Generator, rows: int, columns: int, least_memory: float = 10) -> np.ndarray:
    """Channels of about unit spread that remember `least_memory` samples or more, and may drift or cycle."""
    memory = log_uniform(rng, least_memory, 30 * least_memory)
    shocks = rng.standard_t(rng.choice([3, 30]), size=(rows + 500, columns))
    values = lfilter([1], [1, -np.exp(-1 / memory)], shocks, axis=0)
    if rng.random() < 0.3:
        values = lfilter([1], [1, -0.8], values, axis=0)
    values = values[500:] / values[500:].std(axis=0)
    clock = np.arange(rows)[:, None]
    values += rng.choice([0, 2]) * rng.normal(size=columns) * clock / rows
    values += rng.choice([0, 1]) * np.sin(2 * np.pi * (clock / rng.uniform(50, 300) + rng.random(columns)))
    # An exact unit deviation would itself be a fit on all rows.
    return values / values.std(axis=0) * rng.uniform(0.8, 1.25, columns)


def as_table(rng: np.random.Generator, values: np.ndarray, decimals: int | None = None) -> pd.DataFrame:
    """Columns in units of their own, perhaps as float32."""
    values = values if decimals is None else values.round(decimals)
    values = (values + rng.uniform(-5, 20, values.shape[1])) * 10.0 ** rng.integers(-1, 3, values.shape[1])
    return pd.DataFrame(values.astype(rng.choice([np.float64, np.float32]))).add_prefix("x")


def spoiled(rng: np.random.Generator, values: np.ndarray) -> np.ndarray:
    """Perhaps with dropouts, and perhaps with spikes."""
    values = values + rng.choice([0, 1_000]) * (rng.random(values.shape) < 0.002)
    return np.where(rng.random(values.shape) < rng.choice([0, 0.02]), np.nan, values)


def group_split(rng: np.random.Generator, groups: np.ndarray) -> np.ndarray:
    """A fifth of the groups is held out whole."""
    return np.where(np.isin(groups, rng.permutation(np.unique(groups))[::5]), "test", "train")

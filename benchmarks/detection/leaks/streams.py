"""Recordings that were split row by row, or cut into overlapping windows before the split."""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.detection.forms import Case, block_split, form, log_uniform, random_split
from benchmarks.detection.signals import as_table, readings, recording, size, spoiled


def _windows(rng, leak, channels=1, spoil=lambda signal: signal, shortest=24):
    """Overlapping windows split at random. The twin's do not overlap, or are cut after the recording is split."""
    rows, length = size(rng, 60, 600), size(rng, shortest, 256)
    stride = round(length * rng.uniform(0.05, 0.6))
    cut_after_split = rng.random() < 0.5
    if not leak and not cut_after_split:
        stride = length
    signal = spoil(recording(rng, rows * stride + 2 * length, channels, least_memory=2))
    starts, split = np.arange(rows) * stride, random_split(rng, rows)
    if not leak and cut_after_split:
        split = block_split(rows)
        starts += length * (split == "test")
    order = rng.permutation(rows)
    return sliding_window_view(signal, length, axis=0)[starts[order]], split[order]


def _as_lists(windows, split):
    return Case(pd.DataFrame({"signal": list(windows[:, 0]), "split": split}))


@form("shared_samples")
def list_windows(rng, leak):
    return _as_lists(*_windows(rng, leak, spoil=lambda signal: spoiled(rng, signal)))


@form("shared_samples")
def numbered_columns(rng, leak):
    """Each channel has columns of its own, or all are laid end to end."""
    windows, split = _windows(rng, leak, rng.integers(1, 4), lambda signal: signal.round(3).astype(np.float32))
    _, channels, length = windows.shape
    names = [f"{axis}_{sample}" for axis in "xyz"[:channels] for sample in range(length)]
    columns = names if rng.random() < 0.5 else list(map(str, range(len(names))))
    return Case(pd.DataFrame(windows.reshape(len(split), -1), columns=columns).assign(split=split))


@form("shared_samples")
def arrays_of_channels(rng, leak):
    windows, split = _windows(rng, leak, rng.integers(2, 7))
    windows = windows if rng.random() < 0.5 else windows.transpose(0, 2, 1)
    return Case(pd.DataFrame({"imu": list(windows), "split": split}))


@form("shared_samples")
def coarse_and_clipped_windows(rng, leak):
    steps, limit = log_uniform(rng, 4, 100), rng.uniform(1, 3)
    return _as_lists(*_windows(rng, leak, 1, lambda signal: (signal.clip(-limit, limit) * steps).round(), shortest=64))


@form("shared_samples")
def windows_with_flat_and_periodic_stretches(rng, leak):
    def spoil(signal):
        tone, span = rng.normal(size=(size(rng, 3, 40), 1)), len(signal) // 40
        for start in rng.integers(len(signal) - span, size=8):
            signal[start : start + span] = np.resize(tone, (span, 1)) if rng.random() < 0.5 else 0
        return signal

    return _as_lists(*_windows(rng, leak, spoil=spoil))


@form("shuffled_stream")
def random_rows_of_a_recording(rng, leak):
    rows = size(rng, 100, 8_000)
    values = recording(rng, rows, size(rng, 1, 30))
    values = spoiled(rng, values + rng.uniform(0, 0.1) * rng.normal(size=values.shape))
    split = random_split(rng, rows, rng.uniform(0.15, 0.4)) if leak else block_split(rows)
    return Case(as_table(rng, values, rng.choice([1, 2, 6])).assign(split=split))


@form("shuffled_stream")
def every_fifth_row(rng, leak):
    """The twin's rows are independent, and sorted by their class."""
    rows, columns, classes = size(rng, 100), size(rng, 2, 20), rng.integers(2, 7)
    label = np.sort(rng.integers(classes, size=rows))
    values = (recording if leak else readings)(rng, rows, columns) + rng.normal(size=(classes, columns))[label]
    table = as_table(rng, values).assign(label=label, split=np.where(np.arange(rows) % 5 == 4, "test", "train"))
    return Case(table, {"target": "label"})


@form("shuffled_stream")
def few_smooth_channels(rng, leak):
    """The twin's rows are independent, and sorted by a feature."""
    rows, smooth = size(rng, 300), rng.integers(2, 5)
    values = readings(rng, rows, smooth + size(rng, 3, 30))
    values = values[np.argsort(values[:, 0])]
    if leak:
        values = np.hstack([recording(rng, rows, smooth, least_memory=30), rng.permutation(values[:, smooth:])])
    return Case(as_table(rng, values).assign(split=random_split(rng, rows)))


@form("shuffled_stream")
def several_devices(rng, leak):
    """Devices report in turn. The twin holds out a few long blocks of each."""
    devices, steps, columns = rng.integers(2, 10), size(rng, 200, 800), size(rng, 2, 10)
    values = np.stack([recording(rng, steps, columns) for _ in range(devices)], axis=1).reshape(-1, columns)
    blocks = np.where(np.arange(steps) * 10 // steps % 5 == 4, "test", "train").repeat(devices)
    table = as_table(rng, values, 3).assign(device=np.tile(np.arange(devices), steps))
    return Case(table.assign(split=random_split(rng, len(table)) if leak else blocks), {"stream": "device"})

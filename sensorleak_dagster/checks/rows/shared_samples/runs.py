"""Runs of samples that two windows share, beyond what chance or repetition explains.

The null model: each sample is drawn on its own, as a value or as a step from the one before, whichever is commoner.
A sample's surprise is -log of that chance. Hashes only propose a run; the values decide.
"""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from sensorleak_dagster.stats.arrays import Array

_BLOCK_VALUES = 100_000
_TABLE_BITS = 18
_MIXER = np.uint64(0x9E3779B97F4A7C15)
# Steps are told apart to three digits, so that rounding errors do not make equal steps look rare.
_STEP_MASK = np.uint64(2**64 - 2**42)


def shared_runs(
    windows: Array,
    heldout: Array,
    crosses: Callable[[Array, Array], Array],
    least: float,
    shortest: int,
    tolerance: int,
) -> pl.DataFrame:
    """The `samples` that a `heldout` window shares with a `train` window, and the `shift` between their starts.

    Two windows of one length overlap at their ends, so only a held-out window's first and last informative run are
    looked up. Where the `shortest` run could match by chance, its length is doubled, again and again. A run needs
    `least` evidence against one place in one window. Values that differ by `tolerance` or less do not end it.
    """
    surprise = _Surprise(windows)
    informative = np.log(windows.size)
    convincing = informative + least
    length, waiting = shortest, heldout
    found = [pl.DataFrame(schema=dict.fromkeys(["heldout", "train", "shift", "samples"], pl.Int64))]
    while len(waiting) and length <= windows.shape[1]:
        probes, waiting = _probes(windows, waiting, surprise, length, informative)
        proposed = _proposals(probes, _occurrences(windows, probes, length), crosses) if probes.height else probes
        for block in _blocks(proposed.height, windows):
            found.append(_verified(windows, proposed[block], surprise, convincing, shortest, tolerance))
        length *= 2
    return pl.concat(found)


class _Surprise:
    def __init__(self, windows: Array) -> None:
        sample = windows[:: windows.size // _BLOCK_VALUES + 1]
        known = ~np.isnan(sample)
        counts = (np.bincount(slots[known], minlength=2**_TABLE_BITS) for slots in self._slots(sample)[:2])
        self._values, self._steps = (np.maximum(each, 1, dtype=np.float32) for each in counts)
        self._total = np.float32(known.sum() + 1)

    def of(self, windows: Array) -> Array:
        """For each sample. Nulls and the samples of a flat or straight stretch are no surprise."""
        values, steps, informative = self._slots(windows)
        return np.log(self._total / np.maximum(self._values[values], self._steps[steps])) * informative

    @staticmethod
    def _slots(windows: Array) -> tuple[Array, Array, Array]:
        steps = np.diff(windows.astype(float, copy=False), axis=1, prepend=0)
        step_slots = _slot(_mixed(steps.view(np.uint64) + np.uint64(2**41) & _STEP_MASK))
        informative = ~np.isnan(steps)
        informative[:, 1:] &= step_slots[:, 1:] != step_slots[:, :-1]
        return _slot(_mixed(_bits(windows))), step_slots, informative


def _bits(values: Array) -> Array:
    # Adding zero takes the sign off -0.0.
    return np.asarray(np.add(values, 0.0, dtype=float).view(np.uint64))


def _mixed(bits: Array) -> Array:
    mixed = (bits ^ bits >> np.uint64(32)) * _MIXER
    return np.asarray(mixed ^ mixed >> np.uint64(29))


def _slot(hashes: Array) -> Array:
    return (hashes >> np.uint64(64 - _TABLE_BITS)).view(np.int64)


def _blocks(rows: int, windows: Array) -> Iterator[slice]:
    """Slices of rows that are small enough for the processor's cache."""
    size = _BLOCK_VALUES // windows.shape[1] + 1
    return (slice(start, start + size) for start in range(0, rows, size))


def _run_hashes(windows: Array, length: int) -> Array:
    """The hash of the run that starts at each sample. `length` is a power of two."""
    hashes, span = _mixed(_bits(windows)), 1
    while span < length:
        hashes = hashes[:, :-span] * np.uint64(pow(int(_MIXER), span, 2**64)) + hashes[:, span:]
        span *= 2
    return hashes


def _probes(
    windows: Array, waiting: Array, surprise: _Surprise, length: int, informative: float
) -> tuple[pl.DataFrame, Array]:
    """The first and last informative run of each waiting window, and the windows whose ends need longer runs."""
    parts, unsettled = [], []
    for block in _blocks(len(waiting), windows):
        rows = waiting[block]
        totals = np.pad(surprise.of(windows[rows]).cumsum(axis=1), ((0, 0), (1, 0)))
        tells = totals[:, length:] - totals[:, :-length] >= informative
        unsettled.append(rows[~(tells[:, 0] & tells[:, -1])])
        rows, tells = rows[tells.any(axis=1)], tells[tells.any(axis=1)]
        starts = np.column_stack([tells.argmax(axis=1), tells.shape[1] - 1 - tells[:, ::-1].argmax(axis=1)])
        hashes = np.take_along_axis(_run_hashes(windows[rows], length), starts, axis=1)
        parts.append((rows.repeat(2), starts.ravel(), hashes.ravel()))
    columns = map(np.concatenate, zip(*parts, strict=True))
    return pl.DataFrame(list(columns), ["heldout", "start", "hash"]), np.concatenate(unsettled)


def _occurrences(windows: Array, probes: pl.DataFrame, length: int) -> pl.DataFrame:
    """Every place that holds a probed run, if that run can be one moment of a recording."""
    # Sixteen slots for each probe, so that few runs are passed on by mistake.
    unused_bits = np.uint64(60 - probes.height.bit_length())
    wanted = np.zeros(2 ** (64 - int(unused_bits)), dtype=bool)
    wanted[probes["hash"].to_numpy() >> unused_bits] = True
    parts = []
    for block in _blocks(len(windows), windows):
        hashes = _run_hashes(windows[block], length)
        rows, starts = np.divmod(np.flatnonzero(wanted[(hashes >> unused_bits).view(np.int64)]), hashes.shape[1])
        parts.append((rows + block.start, starts, hashes[rows, starts]))
    places = pl.DataFrame(list(map(np.concatenate, zip(*parts, strict=True))), ["train", "train_start", "hash"])
    # A sliding window meets a moment once, and each window meets it at another place. A pattern recurs otherwise.
    uses = pl.col("uses")
    runs = places.group_by("hash").agg(pl.col("train", "train_start").n_unique(), uses=pl.len())
    moments = runs.filter(uses > 1, pl.col("train") == uses, (pl.col("train_start") == uses) | (uses == 2))
    return places.join(moments.select("hash", "uses"), on="hash")


def _proposals(probes: pl.DataFrame, places: pl.DataFrame, crosses: Callable[[Array, Array], Array]) -> pl.DataFrame:
    """For each probe, the train window that would overlap it most."""
    parts = []
    for some in probes.iter_slices(_BLOCK_VALUES):
        pairs = some.join(places, on="hash").filter(pl.col("heldout") != pl.col("train"))
        pairs = pairs.filter(crosses(pairs["heldout"].to_numpy(), pairs["train"].to_numpy()))
        pairs = pairs.with_columns(shift=pl.col("train_start") - pl.col("start"))
        loss = pl.col("shift").abs() * 2**32 + pl.col("train")
        parts.append(pairs.filter(loss == loss.min().over("heldout", "start")))
    return pl.concat(parts)


def _verified(
    windows: Array, pairs: pl.DataFrame, surprise: _Surprise, convincing: float, shortest: int, tolerance: int
) -> pl.DataFrame:
    """The pairs that agree up to both ends of their overlap, or in a far less likely run that no third window has."""
    start, shift = (pairs[name].to_numpy()[:, None] for name in ("start", "shift"))
    own, places = _unpadded(windows[pairs["heldout"]]), np.arange(windows.shape[1])
    facing = places + shift
    other = np.take_along_axis(_unpadded(windows[pairs["train"]]), facing % len(places), axis=1)
    overlap = (facing >= 0) & (facing < len(places)) & ~np.isnan(own + other)
    differs = overlap & (np.abs(own - other) > tolerance)
    stretches = differs.cumsum(axis=1)
    run = overlap & ~differs & (stretches == np.take_along_axis(stretches, start, axis=1))
    evidence = (np.minimum(surprise.of(own), _most_surprise(own)) * (run & (own == other))).sum(axis=1)
    # Channels that are laid end to end differ at their joints, so only the ends of the overlap must agree.
    depth = overlap.cumsum(axis=1)
    at_ends = (depth <= shortest) | (depth > depth[:, -1:] - shortest)
    aligned = ~(differs & at_ends).any(axis=1) & (evidence >= convincing)
    spliced = (pairs["uses"].to_numpy() == 2) & (shift[:, 0] != 0) & (evidence >= 2 * convincing)
    pairs = pairs.select("heldout", "train", "shift", samples=(overlap & ~differs).sum(axis=1))
    return pairs.filter((aligned | spliced) & (run.sum(axis=1) >= shortest))


def _most_surprise(windows: Array) -> Array:
    """A window that keeps returning to a few values can only choose among those, however rare they are elsewhere."""
    levels = 1 + (np.diff(np.sort(windows), axis=1) > 0).sum(axis=1, keepdims=True)
    visits = 1 + (np.abs(np.diff(windows, axis=1)) > 0).sum(axis=1, keepdims=True)
    return np.where(visits > 1.5 * levels, np.log(levels), np.inf)


def _unpadded(windows: Array) -> Array:
    """With NaN for the zeros that may fill up a short window."""
    return np.where(np.logical_and.accumulate(windows[:, ::-1] == 0, axis=1)[:, ::-1], np.nan, windows)

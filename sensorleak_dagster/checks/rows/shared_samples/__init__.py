"""Raw windows on both sides that were cut from the same stretch of a recording."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from sensorleak_dagster.charts import Plot, Trace
from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.checks.counting import share_of_heldout
from sensorleak_dagster.checks.rows.matches import (
    affected_by,
    crosses,
    details_of,
    first_matches,
    is_heldout,
    match_table,
)
from sensorleak_dagster.checks.rows.shared_samples.runs import shared_runs
from sensorleak_dagster.checks.rows.shared_samples.signals import SHAPE_LOSS, Signal, Windows, by_channel, shapes
from sensorleak_dagster.dataset.kinds import Kind
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.numeric import evenly
from sensorleak_dagster.dataset.raw_windows import values_copied, window_columns, window_label
from sensorleak_dagster.dataset.sampling import random_rows
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import least_evidence
from sensorleak_dagster.wording import listing, verb

# Rows are sampled where reading them would copy more values than this.
MOST_VALUES = 50_000_000
# All but the most promising signals are first tried on this many values, and on all rows only if they overlap there.
SCREENED_VALUES = 1_000_000
CHART_SAMPLES = 400
_PAIRS_INSPECTED = 30


@dataclass(frozen=True)
class _Overlaps:
    """What one signal shares. `example` holds one channel of a held-out window and of its train window."""

    columns: list[str]
    channels: list[str]
    matches: pl.DataFrame
    example: Array
    scaled: bool
    # False if most channels differ, as they do where windows only have a calendar or the weather in common.
    proven: bool


class SharedSamples(Check):
    name = "shared_samples"
    kind = "proof"
    claim = "no held-out window holds raw samples of a train window"
    remedy = "Split the recordings first, by entity or by time, and then cut each side into windows."
    expectation = "ExpectSplitWindowsToShareNoSamples"
    can_hide_in = (Kind.WINDOW, Kind.OPAQUE)
    looks_back = True

    def samples_every_row(self, splits: Splits) -> bool:
        return bool(window_columns(splits))

    def measure(self, splits: Splits) -> Measurement:
        if not (windows := window_columns(splits)):
            summary = "The table holds no raw windows, as lists or as numbered columns, that could share samples."
            return Measurement(found=False, applies=False, summary=summary, metrics={"longest_overlap": 0})
        every = [column for columns in windows for column in columns]
        rows = random_rows(splits, *every, rows=MOST_VALUES // values_copied(splits, every))
        groups = defaultdict(list)
        for columns in windows:
            groups[len(columns) if len(columns) > 1 else columns[0]].append(columns)
        found = [
            each for series in groups.values() for each in _search(splits, rows, Windows(rows, series), len(groups))
        ]
        if not found:
            summary = (
                f"No {splits.heldout_name} row shares a run of samples with {splits.train_row} in "
                f"{listing(map(window_label, windows))}, beyond what chance or repetition explains."
            )
            return Measurement(found=False, summary=summary, metrics={"longest_overlap": 0})
        found.sort(key=lambda each: not each.proven)
        matches = first_matches([each.matches for each in found])
        affected = affected_by(splits, matches, *[rows[PARTITION].to_numpy()] * 2)
        longest = int(matches["shared_samples"].to_numpy().max())
        summary = (
            f"{share_of_heldout(splits, matches.height, affected.out_of)} {verb(matches.height, 'shares', 'share')} "
            f"up to {longest:,} samples with {splits.train_row} in "
            f"{listing(dict.fromkeys(channel for each in found for channel in each.channels))}"
            f"{', apart from a shift or scaling of each window' * found[0].scaled}."
            f"{' Most other channels differ there.' * (not found[0].proven)}"
        )
        return Measurement(
            found=True,
            summary=summary,
            affected=affected,
            columns=list(dict.fromkeys(column for each in found for column in each.columns)),
            metrics={"longest_overlap": longest},
            proven=found[0].proven,
            details=details_of(splits, matches),
            chart=lambda: _chart(found[0]),
        )


def _search(splits: Splits, rows: pl.DataFrame, windows: Windows, groups: int) -> Iterator[_Overlaps]:
    partitions = rows[PARTITION].to_numpy()
    waiting, every = is_heldout(splits, partitions), np.arange(rows.height)
    # Among a few times the square root of the rows, shuffled windows already overlap in dozens of pairs.
    size = max(SCREENED_VALUES // max(math.prod(windows.shape), 1), 8 * math.isqrt(rows.height))
    drawn = np.random.default_rng(0).permutation(every)
    screened = np.union1d(drawn[:size], drawn[waiting[drawn]][: size // 5]) if size < rows.height else every
    some = windows.at(np.isin(every, screened))
    signals = list(windows.signals(some[:: len(some) // 50 + 1]))
    least = least_evidence(2 * max(waiting.sum() * len(signals), 1) * groups)

    def runs_of(signal: Signal, values: Array, among: Array) -> pl.DataFrame:
        runs = shared_runs(
            values,
            np.flatnonzero(waiting[among]),
            lambda own, other: crosses(splits, partitions[among[own]], partitions[among[other]]),
            # Neighbouring shapes of one channel have steps in common, and so say less than they seem to.
            least * (2 if signal.scaled and len(signal.channels) == 1 else 1),
            signal.shortest_run,
            tolerance=int(signal.scaled),
        )
        # Only a row that is another one, shifted, shows that an axis is time, and not `sensor_1` to `sensor_21`.
        is_time = len(windows.shape) == 1 and not (windows.numbered or signal.scaled)
        return runs if is_time or runs["shift"].abs().max() else runs.clear()

    for signal, promising in signals:
        if screened is every:
            runs = runs_of(signal, signal.of(some), every)
        elif waiting.any() and (promising or runs_of(signal, signal.of(some), screened).height):
            runs = runs_of(signal, windows.signal(signal), every)
        else:
            continue
        if not runs.height:
            continue
        overlaps = _describe(rows, windows, signal, runs)
        # Where the other channels differ, a coarse one that agrees in a few rows does so by chance.
        is_fine = len(np.unique(overlaps.example[0])) > 0.9 * overlaps.example.shape[1] and not signal.scaled
        if overlaps.proven or is_fine or 4 * runs.height > waiting.sum():
            yield overlaps
            waiting[runs["heldout"]] = not overlaps.proven


def _describe(rows: pl.DataFrame, windows: Windows, signal: Signal, runs: pl.DataFrame) -> _Overlaps:
    """Tell from a few of the pairs which channels they share."""
    runs = runs.sort("samples", "heldout", "train", "shift", descending=[True, False, False, False])
    shares, example = [], None
    for own, other, shift, _ in runs.gather_every(runs.height // _PAIRS_INSPECTED + 1).iter_rows():
        pair = by_channel(np.vstack([windows.at(slice(row, row + 1)) for row in (own, other)]), signal.axis)
        example = pair if example is None else example
        first, second = shapes(pair) if signal.scaled else pair
        first, second = first[:, max(-shift, 0) :], second[:, max(shift, 0) :]
        steps = min(first.shape[1], second.shape[1])
        gaps, moves = np.abs(first[:, :steps] - second[:, :steps]), (np.abs(np.diff(first[:, :steps])) > 0).any(axis=1)
        shares.append([moves & ((gaps > signal.scaled).mean(axis=1) <= 0.1), moves])
    agreeing, moving = np.sum(shares, axis=0)
    shared = np.flatnonzero(2 * agreeing > moving).tolist() or list(signal.channels)
    labels = [windows.label(signal.axis, channel) for channel in shared]
    named = [windows.series[at] for at in shared] if signal.axis == 2 and windows.numbered else windows.series
    facts = {"shared_samples": runs["samples"] + SHAPE_LOSS * signal.scaled, "shift": runs["shift"]}
    matches = match_table(rows, runs["heldout"].to_numpy(), runs["train"].to_numpy(), window=pl.lit(labels[0]), **facts)
    columns = [column for series in named for column in series]
    proven = bool(2 * len(shared) >= np.count_nonzero(moving))
    return _Overlaps(columns, labels, matches, np.asarray(example)[:, shared[0]], signal.scaled, proven)


def _chart(overlaps: _Overlaps) -> Plot:
    match = overlaps.matches.row(0, named=True)
    heldout, train = overlaps.example
    places = np.array(evenly(range(len(train)), CHART_SAMPLES))
    shifted = places + match["shift"]
    shared = (
        (shifted >= 0) & (shifted < len(train)) & (overlaps.scaled | (heldout[places] == train[shifted % len(train)]))
    )
    traces = [
        Trace(f"train row {match['train_row']}", "train", places.tolist(), train[places].tolist(), joined=True),
        Trace(f"held-out row {match['test_row']}", "heldout", shifted.tolist(), heldout[places].tolist(), joined=True),
        Trace("in both", "leak", shifted[shared].tolist(), heldout[places][shared].tolist()),
    ]
    return Plot(f"Two windows of {match['window']}", "sample of the train window", "value", traces)

"""Raw windows on both sides that were cut from the same stretch of a recording."""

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
from sensorleak_dagster.dataset.kinds import Kind
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.numeric import evenly
from sensorleak_dagster.dataset.raw_windows import (
    SHORTEST_RUN,
    channels,
    values_per_row,
    window_array,
    window_columns,
    window_label,
)
from sensorleak_dagster.dataset.sampling import random_rows
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import FALSE_ALARMS
from sensorleak_dagster.wording import listing, verb

MOST_VALUES = 50_000_000
CHART_SAMPLES = 400


@dataclass(frozen=True)
class _Overlaps:
    """What one channel shares, with the values of one held-out window and its train window."""

    columns: list[str]
    matches: pl.DataFrame
    example: Array


class SharedSamples(Check):
    name = "shared_samples"
    kind = "proof"
    claim = "no held-out window holds raw samples of a train window"
    remedy = "Split the recordings first, by entity or by time, and then cut each side into windows."
    expectation = "ExpectSplitWindowsToShareNoSamples"
    can_hide_in = (Kind.WINDOW, Kind.OPAQUE)
    looks_back = True

    def measure(self, splits: Splits) -> Measurement:
        if not (windows := window_columns(splits)):
            summary = "The table holds no raw windows, as lists or as numbered columns, that could share samples."
            return Measurement(found=False, applies=False, summary=summary, metrics={"longest_overlap": 0})
        every = [column for columns in windows for column in columns]
        rows = random_rows(splits, *every, rows=MOST_VALUES // values_per_row(splits, every))
        series = [
            (columns, np.ascontiguousarray(channel, float))
            for columns in windows
            for array in [window_array(rows.select(columns))]
            for _, channel in channels(array, 1 + int(np.argmax(array.shape[1:])))
            if channel.shape[1] >= SHORTEST_RUN
        ]
        found = [overlaps for each in series if (overlaps := _search(splits, rows, *each, FALSE_ALARMS / len(series)))]
        if not found:
            summary = (
                f"No {splits.heldout_name} row shares a run of {SHORTEST_RUN} or more samples with "
                f"{splits.train_row} in {listing(map(window_label, windows))}, "
                "beyond what chance or repetition explains."
            )
            return Measurement(found=False, summary=summary, metrics={"longest_overlap": 0})
        matches = first_matches([each.matches for each in found])
        affected = affected_by(splits, matches, *[rows[PARTITION].to_numpy()] * 2)
        longest = int(matches["shared_samples"].to_numpy().max())
        summary = (
            f"{share_of_heldout(splits, matches.height, affected.out_of)} {verb(matches.height, 'shares', 'share')} "
            f"up to {longest:,} samples with {splits.train_row} in "
            f"{listing(dict.fromkeys(window_label(each.columns) for each in found))}."
        )
        return Measurement(
            found=True,
            summary=summary,
            affected=affected,
            columns=list(dict.fromkeys(column for each in found for column in each.columns)),
            metrics={"longest_overlap": longest},
            details=details_of(splits, matches),
            chart=lambda: _chart(found[0]),
        )


def _search(
    splits: Splits, rows: pl.DataFrame, columns: list[str], windows: Array, false_alarms: float
) -> _Overlaps | None:
    partitions = rows[PARTITION].to_numpy()
    heldout = np.flatnonzero(is_heldout(splits, partitions))
    runs = shared_runs(
        windows, heldout, lambda own, other: crosses(splits, partitions[own], partitions[other]), false_alarms
    )
    # Columns such as `sensor_1` to `sensor_21` are known to be a window only once some row is another one, shifted.
    if runs.is_empty() or (len(columns) > 1 and not runs["shift"].abs().max()):
        return None
    runs = runs.sort("samples", "heldout", "train", "shift", descending=[True, False, False, False])
    own, other = runs["heldout"].to_numpy(), runs["train"].to_numpy()
    matches = match_table(
        rows, own, other, window=pl.lit(window_label(columns)), shared_samples=runs["samples"], shift=runs["shift"]
    )
    return _Overlaps(columns, matches, windows[[own[0], other[0]]])


def _chart(overlaps: _Overlaps) -> Plot:
    match = overlaps.matches.row(0, named=True)
    heldout, train = overlaps.example
    places = np.array(evenly(range(len(train)), CHART_SAMPLES))
    shifted = places + match["shift"]
    shared = heldout[places] == np.where((shifted >= 0) & (shifted < len(train)), train[shifted % len(train)], np.nan)
    traces = [
        Trace(f"train row {match['train_row']}", "train", places.tolist(), train[places].tolist(), joined=True),
        Trace(f"held-out row {match['test_row']}", "heldout", shifted.tolist(), heldout[places].tolist(), joined=True),
        Trace("in both", "leak", shifted[shared].tolist(), heldout[places][shared].tolist()),
    ]
    return Plot(f"Two windows of {match['window']}", "sample of the train window", "value", traces)

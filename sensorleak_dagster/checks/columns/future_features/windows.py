"""Raw windows that read ahead: along their own steps, or into later rows of the table."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from sensorleak_dagster.checks.columns.future_features.direction import lags, stated_lag
from sensorleak_dagster.checks.columns.future_features.filters import filters
from sensorleak_dagster.checks.columns.future_features.sample import MOST_VALUES, as_streams, draw, rows_of, sources
from sensorleak_dagster.checks.columns.future_features.streams import LookAhead, Streams, spread
from sensorleak_dagster.dataset.raw_windows import (
    SHORTEST_RUN,
    channel_label,
    channels,
    values_per_row,
    window_array,
    window_columns,
)
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.wording import count

_FEWEST_WINDOWS, _MOST_VALUES = 100, 150_000
_STEPS = 32
Channels = dict[str, tuple[Sequence[str], Array]]


def windows(splits: Splits) -> Iterator[LookAhead]:
    if not (found := window_columns(splits)):
        return
    key, packed = splits.policy.stream_columns, dict.fromkeys(column for columns in found for column in columns)
    scalars = [column for column in splits.shared("sources", lambda: sources(splits)) if column not in packed]
    most = max(_FEWEST_WINDOWS, MOST_VALUES // values_per_row(splits, [*packed, *scalars]))
    rows = draw(splits, key, [*packed, *scalars], most) if len(found[0]) == 1 else rows_of(splits, key)
    # Channels of equal length may be filters of each other, whichever columns hold them. Any axis may be time.
    by_length: dict[tuple[int, int], Channels] = defaultdict(dict)
    for columns in found:
        array = window_array(rows.select(columns))
        for axis in (axis for axis in range(1, array.ndim) if array.shape[axis] > 1):
            for index, channel in channels(array, axis):
                by_length[axis, array.shape[axis]][channel_label(columns, index, axis)] = columns, channel
    table = as_streams(splits, key, rows, scalars)
    for (_, length), group in by_length.items():
        if len(group) > 1 and length > SHORTEST_RUN:
            yield from _along_the_steps(table, group)
        if scalars and len(rows) > SHORTEST_RUN and len(group) <= max(length, 4 * SHORTEST_RUN):
            yield from _into_later_rows(table, group, length)


def _along_the_steps(table: Streams, group: Channels) -> Iterator[LookAhead]:
    """Each window as a stream of its own, with its channels as the columns."""
    arrays, length = [channel for _, channel in group.values()], next(iter(group.values()))[1].shape[1]
    rows = spread(table.row, max(_MOST_VALUES // (length * len(group)), 4))
    values = np.array([channel[rows].ravel() for channel in arrays], float).T
    step, ends = np.tile(np.arange(length), len(rows)), np.zeros(len(values), bool)
    owners = {label: columns for label, (columns, _) in group.items()}
    partition, features = table.partition[rows].repeat(length), np.arange(len(group))
    steps = Streams(table.splits, (), list(group), features, values, step, partition, step == 0, ends, ends, owners)
    for culprit in filters(steps, set()):
        # A filter that ran within each window cannot have read past its last step.
        known, last = np.nan_to_num(arrays[culprit.source][:, -_STEPS:]), np.nan_to_num(arrays[culprit.feature][:, -1])
        design = np.column_stack([known, np.ones(len(last))])
        errors = last - design @ np.linalg.lstsq(design, last, rcond=None)[0]
        within = len(last) > 2 * _STEPS and errors.std() < 0.02 * np.std(np.diff(known))
        where = "within each window" if within else "along the window"
        yield replace(culprit, description=f"{culprit.description}, {where}", proven=culprit.proven and not within)


def _into_later_rows(table: Streams, group: Channels, length: int) -> Iterator[LookAhead]:
    """The two ends of each channel as columns beside the table's own."""
    ends = {
        f"{label} at its {end} step": (columns, channel[:, at])
        for label, (columns, channel) in group.items()
        for end, at in (("last", -1), ("first", 0))
    }
    values = np.column_stack([table.values, *(values for _, values in ends.values())])
    features = len(table.columns) + np.arange(len(ends))
    owners = {label: columns for label, (columns, _) in ends.items()}
    columns = [*table.columns, *ends]
    both = replace(table, columns=columns, features=features, values=np.asfortranarray(values), windows=owners)
    yield from filters(both, {label for label in ends if len(owners[label]) > 1})
    # A window that is centred on its row, or starts there. The reading beside it could also be a lag, so this warns.
    for feature in features[::2].tolist() if not table.splits.policy.window_end else ():
        agreement = both.correlations(feature)[1][: len(table.columns), 1:].max(axis=1)
        for source in np.flatnonzero(agreement > 0.5).tolist():
            behind = lags(both, source)
            is_present = not stated_lag(both, source) and min(behind, default=0) >= len(table.columns)
            if is_present and (length - 1) // 2 <= behind.get(feature, -1) <= length:
                formula = f"{both.name(source)} from {count(behind[feature], 'row')} later"
                yield both.culprit(feature, "lead", formula, source, 0, proven=False)

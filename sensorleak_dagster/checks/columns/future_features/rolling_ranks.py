"""Centred and forward rolling maxima, minima and medians.

Such a feature rests between its moves, and moves towards the value that enters its window. That suggests its sources.
A count of the values above and below it then gives the window, and only that one is computed in full.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from sensorleak_dagster.checks.columns.future_features.rolling_windows import MOST_PAIRS, Window, shapes
from sensorleak_dagster.checks.columns.future_features.shifts import closing_nulls
from sensorleak_dagster.checks.columns.future_features.streams import Streams, spread
from sensorleak_dagster.checks.culprits import Culprit
from sensorleak_dagster.stats.arrays import Array

_METHODS = {"maximum": "max", "minimum": "min", "median": "median"}
_PROBES, _MOST_SOURCES = 32, 4
# The search for sources compares this many values at each probe, over all features.
_MOST_COMPARED = 1_500_000
# Rows that were dropped afterwards spoil some probes.
_MOST_AGAINST, _LEAST_HITS = 0.2, 0.5


def rolling_ranks(streams: Streams) -> Iterator[Culprit]:
    if not len(features := _resting_features(streams)):
        return
    first, last = shapes(streams, passes=len(features) // 5 + 1)
    offsets, by_row = np.unique(last), np.ascontiguousarray(streams.values)
    probes = {
        at: _moves(streams, at)
        for at in features[: _MOST_COMPARED // len(streams.columns) // len(offsets) + 1].tolist()
    }
    pairs = [pair for feature, rows in probes.items() for pair in _sources(streams, by_row, feature, rows, offsets)]
    found = set()
    for _, feature, source in sorted(pairs)[:MOST_PAIRS]:
        window = None if feature in found else _best_window(streams, feature, source, probes[feature], first, last)
        if window and _reads_ahead(window, len(streams.columns) ** 2 * len(first)):
            found.add(feature)
            yield window.culprit()


def _resting_features(streams: Streams) -> Array:
    """The features that repeat the row before more often than a far one, the most striking first."""
    values = streams.values[:, : len(streams.features)]
    near, far = (np.count_nonzero(values[rows:] == values[:-rows], axis=0) for rows in (1, len(values) // 3 + 1))
    surplus = (near - 1.5 * far) / np.sqrt(far + 1)
    return np.argsort(-surplus, kind="stable")[: np.count_nonzero(surplus > 3)]


def _moves(streams: Streams, feature: int) -> Array:
    """Some rows where the feature moves into a rest or out of one. On a smooth slope, many windows are alike."""
    steps = np.where(streams.starts, np.nan, np.diff(streams.values[:, feature], prepend=np.nan))
    beside_a_rest = (np.roll(steps, 1) == 0) | (np.roll(steps, -1) == 0)
    return spread(np.flatnonzero((np.abs(steps) > 2 * streams.precision.noise[feature]) & beside_a_rest), _PROBES)


def _sources(
    streams: Streams, by_row: Array, feature: int, rows: Array, offsets: Array
) -> list[tuple[float, int, int]]:
    """The columns whose values at one offset lie on the side that the feature moves to, each after its sort key."""
    against, reached = np.zeros((2, len(offsets), len(streams.columns)), dtype=np.int8)
    for row in rows:
        before, after = by_row[row - 1 : row + 1, feature]
        entering = by_row[row + offsets[offsets < streams.end[row] - row]]
        against[: len(entering)] += entering <= before if after > before else entering >= before
        reached[: len(entering)] += entering == after
    scores = np.where(against <= _MOST_AGAINST * len(rows), len(rows) - against + reached, 0).max(axis=0)
    scores[feature] = 0
    best = np.argsort(-scores, kind="stable")[:_MOST_SOURCES]
    return [(-scores[source] / len(rows), feature, int(source)) for source in best if scores[source]]


def _slack(streams: Streams, feature: int, source: int) -> float:
    """How far a feature may lie from the source's value that it picked. Rounding both alike keeps them equal."""
    precision = streams.precision
    coarser = precision.step[feature] > precision.step[source]
    return float((precision.slack if coarser else precision.noise)[feature] + precision.noise[source])


def _best_window(streams: Streams, feature: int, source: int, moves: Array, first: Array, last: Array) -> Window | None:
    """The window in which the feature has the rank of a statistic, before and after most of its moves."""
    rows = np.append(moves - 1, moves)
    near = rows + np.arange(first.min() - 1, last.max() + 1)[:, None]
    inside = (near >= streams.first[rows]) & (near < streams.end[rows])
    values = np.where(inside, streams.values[:, source].take(near, mode="clip"), np.nan)
    gaps, slack = values - streams.values[rows, feature], _slack(streams, feature, source)
    counts = np.cumsum([gaps > slack, gaps < -slack, ~np.isnan(gaps)], axis=1, dtype=np.int16)
    above, below, sizes = counts[:, last - first.min() + 1] - counts[:, first - first.min()]
    fits = (
        (above == 0) & (below < sizes),
        (below == 0) & (above < sizes),
        (2 * np.maximum(above, below) < sizes) | ((2 * above == sizes) & (above == below) & (sizes > 0)),
    )
    hits = np.reshape(fits, (len(fits), len(first), 2, -1)).all(axis=2).mean(axis=2)
    statistic, shape = np.unravel_index(hits.argmax(), hits.shape)
    if hits[statistic, shape] < _LEAST_HITS:
        return None
    return Window(streams, feature, source, list(_METHODS)[statistic], int(first[shape]), int(last[shape]))


def _computed(window: Window, first: int, last: int) -> Array:
    """The window's statistic at each row, from `first` to `last` rows later in its stream."""
    streams = window.streams
    place = streams.row + np.cumsum(streams.starts) * (window.width + 1)
    frame = pl.DataFrame({"place": place, "value": streams.values[:, window.source]}, nan_to_null=True)
    rolling = frame.rolling("place", period=f"{last - first + 1}i", offset=f"{first - 1}i")
    return rolling.agg(getattr(pl.col("value"), _METHODS[window.statistic])())["value"].to_numpy()


def _reads_ahead(window: Window, tried: int) -> bool:
    streams, feature, first, last = window.streams, window.feature, window.first, window.last
    values = streams.values[:, window.source]
    averaged = window.statistic == "median" and window.width % 2 == 0
    slack = streams.slack(feature, window.source) if averaged else _slack(streams, feature, window.source)
    formula = _computed(window, first, last)

    def differs(*rivals: Array) -> Array:
        return np.all([np.abs(formula - rival) > 2 * slack for rival in rivals], axis=0)

    # On a slope the statistic is a mere shift, which may as well be a lag the other way. So it must fit elsewhere too.
    middle = (streams.shifted(values, (first + last) // 2) + streams.shifted(values, (first + last + 1) // 2)) / 2
    shifts = streams.shifted(values, first), middle, streams.shifted(values, last)
    # After a peak, the later rows add nothing to a trailing maximum. So it must also fit where the newest row counts.
    rivals = *shifts, _computed(window, first, last - 1)
    if not all(window.is_exact(np.where(differs(rival), formula, np.nan), slack) for rival in rivals):
        return False
    # Only a move is fresh evidence.
    informative = differs(values, streams.shifted(formula, -1), _computed(window, first - last, 0))
    if not streams.follows(feature, formula, (first, last), informative, slack, tried):
        return False
    # The maximum that reads ahead in an earlier trailing maximum is a wider trailing one, and a minimum undoes it.
    # On a long slope, the feature itself passes for a column that its source runs behind.
    return closing_nulls(streams, feature) == last or (
        window.source_turns_sharply() and not window.holds_nothing_new(besides=streams.columns[feature])
    )

"""Centred and forward rolling means and sums.

Every window of every column is computed at a few rows and looked up among the features' values there. Only the pairs
that this suggests are compared in full.
"""

from collections.abc import Iterator

import numpy as np

from sensorleak_dagster.arrays import Array
from sensorleak_dagster.checks.common.culprits import Culprit
from sensorleak_dagster.checks.future_features.shifts import closing_nulls, lags
from sensorleak_dagster.checks.future_features.streams import Streams, spread
from sensorleak_dagster.wording import count, quote

# The likeliest first, as wide tables get only the first ones.
_USUAL = (3, 5, 7, 2, 4, 6, 10, 12, 24, 9, 11, 15, 20, 21, 25, 30, 8, 14, 31, 48, 50, 60, 100)
_LONG = (
    101,
    120,
    121,
    128,
    144,
    150,
    168,
    180,
    200,
    201,
    240,
    250,
    256,
    288,
    300,
    336,
    360,
    365,
    500,
    600,
    720,
    1000,
    1440,
)
WIDTHS = tuple(dict.fromkeys((*_USUAL, *range(2, 100), *_LONG)))
_PROBES, _CLOSER_PROBES, _MOST_PAIRS = 24, 48, 60
_MOST_WINDOW_COLUMNS = 100_000


class _Windows:
    """Windows by the offsets of their first and last row, over running totals. They are cut at a stream's ends."""

    def __init__(self, streams: Streams) -> None:
        self.streams = streams
        longest = (streams.end - streams.first).max()
        widths = [width for width in WIDTHS if width <= longest]
        widths = widths[: max(len(_USUAL), _MOST_WINDOW_COLUMNS // (4 * len(streams.columns)))]
        shapes = [
            (first, first + width - 1) for width in widths for first in (-(width // 2), -((width - 1) // 2), 0, 1)
        ]
        self.first, self.last = np.array([shape for shape in dict.fromkeys(shapes) if shape[1] > 0]).reshape(-1, 2).T
        present = ~np.isnan(streams.values)
        # Totals about a typical value keep their precision.
        self._base = np.nan_to_num(streams.values[present.argmax(axis=0), np.arange(present.shape[1])])
        self._totals, self._counts = np.zeros((2, len(present) + 1, present.shape[1]))
        np.cumsum(np.where(present, streams.values - self._base, 0), axis=0, out=self._totals[1:])
        np.cumsum(present, axis=0, out=self._counts[1:])

    def at(self, rows: Array | int, first: Array | int, last: Array | int, source: int | slice = slice(None)) -> Array:
        """The means, then the sums."""
        bounds = self.streams.first[rows], self.streams.end[rows]
        start, end = np.clip(rows + first, *bounds), np.clip(rows + last + 1, *bounds)
        sizes = self._counts[end, source] - self._counts[start, source]
        means = (self._totals[end, source] - self._totals[start, source]) / sizes + self._base[source]
        return np.array([means, means * sizes])


def windows(streams: Streams) -> Iterator[Culprit]:
    every = _Windows(streams)
    found = [match for pair in _suggested_pairs(every) if (match := _best_window(every, *pair))]
    for feature, source, summed, first, last in found:
        if _reads_ahead(every, feature, source, summed, first, last):
            what = f"the {'sum' if summed else 'mean'} of {quote(streams.columns[source])}"
            if first < 0:
                span = f"a centred window of {last - first + 1:,} rows"
            else:
                span = f"{'this and ' * (first == 0)}the next {count(last, 'row')}"
            row = int(np.isfinite(streams.values[:, feature]).argmax())
            mechanism = "centred_window" if first < 0 else "forward_window"
            yield streams.culprit(feature, mechanism, f"{what} over {span}{streams.per_key}", source, row)


def _suggested_pairs(every: _Windows) -> list[tuple[int, int]]:
    """Features and sources, by how surprising it is that one window of the source gave the feature again and again."""
    streams = every.streams
    columns, features = len(streams.columns), len(streams.features)
    candidates = 2 * len(every.first) * columns
    slack = 2 * streams.precision.slack[:features]
    votes, weights = [], []
    for row in spread(streams.row, _PROBES):
        computed = every.at(row, every.first, every.last).ravel()
        order = np.argsort(np.nan_to_num(computed, nan=np.inf))
        values, ordered = streams.values[row, :features], computed[order]
        low, high = np.searchsorted(ordered, values - slack), np.searchsorted(ordered, values + slack, "right")
        # A value that very many windows give says nothing.
        sizes = np.where(np.isnan(values) | (high - low > max(30, 12_000 // features)), 0, high - low)
        voters = np.repeat(np.arange(features), sizes)
        votes.append(
            voters * candidates + order[np.repeat(low - np.cumsum(sizes) + sizes, sizes) + np.arange(len(voters))]
        )
        weights.append(np.log(candidates / sizes[voters]))
    cast, which, repeats = np.unique(np.concatenate(votes), return_inverse=True, return_counts=True)
    scores = np.bincount(which, np.concatenate(weights))[repeats > 1]
    ranked = cast[repeats > 1][np.argsort(-scores, kind="stable")]
    pairs = ranked // candidates * columns + ranked % columns
    suggested: dict[int, list[int]] = {}
    for pair in pairs[np.sort(np.unique(pairs, return_index=True)[1])]:
        feature, source = divmod(int(pair), columns)
        if feature != source:
            suggested.setdefault(feature, []).append(source)
    return [(feature, source) for feature, sources in suggested.items() for source in sources[:2]][:_MOST_PAIRS]


def _best_window(every: _Windows, feature: int, source: int) -> tuple[int, int, bool, int, int] | None:
    streams = every.streams
    values = streams.values[:, feature]
    rows = spread(np.flatnonzero(np.abs(np.diff(values)) > 0), _CLOSER_PROBES)
    errors = np.abs(every.at(rows[:, None], every.first, every.last, source) - values[rows, None])
    # Rounding errors grow with the root of their number, and two such deviations cover most.
    slack = [[[streams.slack(feature, source)]], [[streams.slack(feature, source, 2)]]]
    hits = np.count_nonzero(errors <= slack, axis=1) - np.nan_to_num(np.nanmean(errors / (errors + slack), axis=1))
    summed, shape = np.unravel_index(hits.argmax(), hits.shape)
    if hits[summed, shape] < max(1, len(rows) / 8):
        return None
    return feature, source, bool(summed), int(every.first[shape]), int(every.last[shape])


def _reads_ahead(every: _Windows, feature: int, source: int, summed: bool, first: int, last: int) -> bool:
    streams, width = every.streams, last - first + 1
    values, scale = streams.values[:, source], width if summed else 1
    slack = streams.slack(feature, source, np.sqrt(scale))
    formula = every.at(streams.row, first, last, source)[int(summed)]
    # On smooth stretches the window is also its middle value, the present one, or a trailing window.
    # Where the sensor rests, it is also a window that ends sooner.
    rivals = (
        scale * values,
        scale * streams.shifted(values, (first + last) // 2),
        every.at(streams.row, 1 - width, 0, source)[int(summed)],
        every.at(streams.row, first, last - 1, source)[int(summed)],
    )
    telling = ~np.any([np.abs(formula - rival) <= 2 * slack for rival in rivals], axis=0) & ~np.isnan(values)
    newest, previous, older = (streams.shifted(values, last - back) for back in range(3))
    telling &= np.abs(newest - 2 * previous + older) > 4 * streams.precision.slack[source]
    tried = len(streams.columns) ** 2 * len(every.first)
    if not streams.follows(feature, formula, (first, last), telling, slack, tried):
        return False
    return _stops_short(streams, feature, formula, last, slack) or not _is_lag(streams, source, first, last)


def _stops_short(streams: Streams, feature: int, formula: Array, last: int, slack: float) -> bool:
    """Whether the feature runs out of rows at a stream's end, which proves that it looks ahead."""
    ends = np.flatnonzero(streams.row == streams.end - 1)
    values = streams.values[:, feature]
    moving = ends[np.abs(values[ends] - values[ends - 1]) > slack]
    cut_short = np.abs(values - formula)[moving] <= slack
    return closing_nulls(streams, feature) == last or (len(moving) > 2 and cut_short.mean() > 0.9)


def _is_lag(streams: Streams, source: int, first: int, last: int) -> bool:
    """Whether the source runs so far behind another column that the window holds nothing new."""
    behind = lags(streams, source)
    # A forecast's target is a lead of its source, which looks the same as a source that is a lag of the target.
    # So the window must be one that people take of past labels: up to the row before, or not centred.
    target = behind.pop(streams.splits.policy.target or "", 0)
    return max(behind.values()) >= last or target == last + 1 or (target > last and first >= 0)

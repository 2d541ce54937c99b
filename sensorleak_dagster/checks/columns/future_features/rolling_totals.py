"""Centred and forward rolling means, sums and standard deviations.

Every window of every column is computed at a few rows and looked up among the features' values there. Only the pairs
that this suggests are compared in full.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from sensorleak_dagster.checks.columns.future_features.rolling_windows import MOST_PAIRS, Window, shapes
from sensorleak_dagster.checks.columns.future_features.shifts import closing_nulls
from sensorleak_dagster.checks.columns.future_features.streams import Streams, spread
from sensorleak_dagster.checks.culprits import Culprit
from sensorleak_dagster.stats.arrays import Array

_CLOSER_PROBES = 48
_MOST_DESPITE_ROUNDING = 0.8
# Running totals of squares lose this share of a deviation, here and wherever the feature was computed.
_ERROR_OF_A_DEVIATION = 1e-5


class _Totals(ABC):
    """Statistics of windows, from the running totals of some terms. Windows are cut at a stream's ends."""

    statistics: tuple[str, ...]
    probes: int

    def __init__(self, streams: Streams, features: Array, terms: Sequence[Array], error: Array | float = 0) -> None:
        """`features` may hold these statistics, computed to within `error`."""
        self.streams, self.features = streams, features
        self.error = np.broadcast_to(error, len(streams.columns))
        self.first, self.last = shapes(streams)
        present = ~np.isnan(streams.values)
        self._totals = np.zeros((1 + len(terms), len(present) + 1, present.shape[1]))
        for term, totals in zip((present, *terms), self._totals, strict=True):
            np.copyto(totals[1:], term, where=present)
        np.cumsum(self._totals, axis=1, out=self._totals)

    def at(self, rows: Array | int, first: Array | int, last: Array | int, source: int | slice = slice(None)) -> Array:
        bounds = self.streams.first[rows], self.streams.end[rows]
        start, end = np.clip(rows + first, *bounds), np.clip(rows + last + 1, *bounds)
        columns = (totals[:, source] for totals in self._totals)
        return self._from_totals(source, *(totals[end] - totals[start] for totals in columns))

    @abstractmethod
    def _from_totals(self, source: int | slice, sizes: Array, *totals: Array) -> Array: ...


class _Means(_Totals):
    statistics, probes = ("mean", "sum"), 24

    def __init__(self, streams: Streams) -> None:
        values = streams.values
        # Totals about a typical value keep their precision.
        self._base = np.nan_to_num(values[np.isnan(values).argmin(axis=0), np.arange(values.shape[1])])
        super().__init__(streams, np.array(streams.features), [values - self._base])

    def _from_totals(self, source: int | slice, sizes: Array, *totals: Array) -> Array:
        means = totals[0] / sizes + self._base[source]
        return np.array([means, means * sizes])


class _Deviations(_Totals):
    # Deviations are seldom equal by chance, so fewer rows tell.
    statistics, probes = ("standard deviation",), 10

    def __init__(self, streams: Streams, features: Array) -> None:
        values, starts = streams.values, np.flatnonzero(streams.starts)
        above = values - np.fmin.reduceat(values, starts)[np.cumsum(streams.starts) - 1]
        super().__init__(streams, features, [above, above**2], _ERROR_OF_A_DEVIATION * np.nanmean(values, axis=0))

    def _from_totals(self, source: int | slice, sizes: Array, *totals: Array) -> Array:
        squares = np.maximum(totals[1] - totals[0] ** 2 / sizes, 0)
        return np.sqrt(squares / np.where(sizes > 1, sizes - 1, np.nan))[None]


def rolling_means(streams: Streams) -> Iterator[Culprit]:
    return _search(_Means(streams))


def rolling_deviations(streams: Streams) -> Iterator[Culprit]:
    low, high = np.fmin.reduce(streams.values), np.fmax.reduce(streams.values)
    possible = (low >= 0) & (low < high) & ~streams.precision.whole
    if len(features := np.flatnonzero(possible[streams.features])):
        yield from _search(_Deviations(streams, features))


def _search(every: _Totals) -> Iterator[Culprit]:
    for pair in _suggested_pairs(every):
        if (window := _best_window(every, *pair)) and _reads_ahead(every, window):
            yield window.culprit()


def _suggested_pairs(every: _Totals) -> list[tuple[int, int]]:
    """Features and sources, by how surprising it is that one window of the source gave the feature again and again."""
    streams = every.streams
    columns, features = len(streams.columns), every.features
    candidates = len(every.statistics) * len(every.first) * columns
    slack = 2 * (streams.precision.slack + every.error)[features]
    votes, weights = [], []
    for row in spread(streams.row, every.probes):
        computed, values = every.at(row, every.first, every.last).ravel(), streams.values[row, features]
        order = np.flatnonzero((computed >= np.nanmin(values - slack)) & (computed <= np.nanmax(values + slack)))
        order = order[np.argsort(computed[order])]
        ordered = computed[order]
        low, high = np.searchsorted(ordered, values - slack), np.searchsorted(ordered, values + slack, "right")
        # A value that very many windows give says nothing.
        sizes = np.where(np.isnan(values) | (high - low > max(30, 12_000 // len(features))), 0, high - low)
        voters = np.repeat(features, sizes)
        votes.append(
            voters * candidates + order[np.repeat(low - np.cumsum(sizes) + sizes, sizes) + np.arange(len(voters))]
        )
        weights.append(np.log(candidates / np.repeat(sizes, sizes)))
    cast, which, repeats = np.unique(np.concatenate(votes), return_inverse=True, return_counts=True)
    scores = np.bincount(which, np.concatenate(weights))[repeats > 1]
    ranked = cast[repeats > 1][np.argsort(-scores, kind="stable")]
    pairs = ranked // candidates * columns + ranked % columns
    suggested: dict[int, list[int]] = {}
    for pair in pairs[np.sort(np.unique(pairs, return_index=True)[1])]:
        feature, source = divmod(int(pair), columns)
        if feature != source:
            suggested.setdefault(feature, []).append(source)
    return [(feature, source) for feature, sources in suggested.items() for source in sources[:2]][:MOST_PAIRS]


def _slack(every: _Totals, feature: int, source: int, terms: float) -> float:
    return every.streams.slack(feature, source, terms) + float(every.error[feature])


def _best_window(every: _Totals, feature: int, source: int) -> Window | None:
    values = every.streams.values[:, feature]
    rows = spread(np.flatnonzero(np.abs(np.diff(values)) > 0), _CLOSER_PROBES)
    errors = np.abs(every.at(rows[:, None], every.first, every.last, source) - values[rows, None])
    # Rounding errors grow with the root of their number, and two such deviations cover most.
    slack = [[[_slack(every, feature, source, 2 if name == "sum" else 1)]] for name in every.statistics]
    hits = np.count_nonzero(errors <= slack, axis=1) - np.nan_to_num(np.nanmean(errors / (errors + slack), axis=1))
    statistic, shape = np.unravel_index(hits.argmax(), hits.shape)
    if hits[statistic, shape] < max(1, len(rows) / 8):
        return None
    first, last = int(every.first[shape]), int(every.last[shape])
    return Window(every.streams, feature, source, every.statistics[statistic], first, last)


def _reads_ahead(every: _Totals, window: Window) -> bool:
    streams, feature, source, first, last = every.streams, window.feature, window.source, window.first, window.last
    values, scale = streams.values[:, source], window.width if window.statistic == "sum" else 1
    slack = _slack(every, feature, source, np.sqrt(scale))

    def over(start: int, stop: int) -> Array:
        return np.asarray(every.at(streams.row, start, stop, source)[every.statistics.index(window.statistic)])

    formula = over(first, last)
    # Most suggestions are far off, and need no more work.
    if (agreement := window.agreement(formula, slack).mean()) < 1 / 3:
        return False
    # On smooth stretches the window is also its middle value, the present one, or a trailing window.
    # Where the sensor rests, it is also a window that ends sooner.
    rivals = (
        scale * values,
        scale * streams.shifted(values, (first + last) // 2),
        over(first - last, 0),
        over(first, last - 1),
    )
    informative = ~np.any([np.abs(formula - rival) <= 2 * slack for rival in rivals], axis=0) & ~np.isnan(values)
    newest, previous, older = (streams.shifted(values, last - back) for back in range(3))
    informative &= np.abs(newest - 2 * previous + older) > 4 * streams.precision.slack[source]
    tried = len(streams.columns) ** 2 * len(every.first)
    if not streams.follows(feature, formula, (first, last), informative, slack, tried):
        return False
    # A trailing median or extreme is a lag on every slope, so that its windows fit trailing ones in many rows.
    # So misses need another cause: rounding, or dropped rows, which an irregular clock hides.
    excused = window.source_turns_sharply() and (agreement >= _MOST_DESPITE_ROUNDING or streams.tick is streams.row)
    return _stops_short(streams, feature, formula, last, slack) or (
        (excused or window.is_exact(formula, slack)) and not window.holds_nothing_new()
    )


def _stops_short(streams: Streams, feature: int, formula: Array, last: int, slack: float) -> bool:
    """Whether the feature runs out of rows at a stream's end, which proves that it looks ahead."""
    ends = np.flatnonzero(streams.row == streams.end - 1)
    values = streams.values[:, feature]
    moving = ends[(np.abs(values[ends] - values[ends - 1]) > slack) & (np.abs(values[ends]) > slack)]
    cut_short = np.abs(values - formula)[moving] <= slack
    return closing_nulls(streams, feature) == last or (len(moving) > 2 and cut_short.mean() > 0.9)

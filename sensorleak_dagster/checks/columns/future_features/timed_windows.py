"""Means and sums over a span of time, as in `rolling("30min")`. On an uneven clock their rows vary in number."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from sensorleak_dagster.checks.columns.future_features.direction import reads_ahead
from sensorleak_dagster.checks.columns.future_features.streams import LookAhead, Streams, spread
from sensorleak_dagster.stats.arrays import Array

_SPANS = (
    *(f"{size}{unit}" for unit in ("s", "min") for size in (1, 2, 3, 5, 10, 15, 20, 30, 45)),
    *("90min", *(f"{hours}h" for hours in (1, 2, 3, 4, 6, 8, 12)), *(f"{days}D" for days in (1, 2, 3, 5, 7, 14, 30))),
)
_PROBES, _MOST_PAIRS, _FEWEST_ODD = 40, 200, 10
_LEAST_CLOSENESS, _LEAST_SHARE = 0.3, 0.8


def timed_windows(streams: Streams, explained: set[str]) -> Iterator[LookAhead]:
    """A window that is centred on its row or, of the target, ends with it."""
    clock, steps = streams.splits.times(str(streams.splits.policy.time))[0], np.diff(streams.time)[~streams.starts[1:]]
    if clock.numeric or not len(steps) or np.ptp(steps) == 0:
        return
    import pandas as pd

    every = {span: clock.ticks(pd.Timedelta(span)) for span in _SPANS}
    spans = {span: ticks for span, ticks in every.items() if np.median(steps) < ticks < steps.sum() / 4}
    # One axis of time for all stretches, with more than any span between them.
    gaps = np.where(streams.starts, max(spans.values(), default=0), np.diff(streams.time, prepend=streams.time[:1]))
    axis = np.cumsum(gaps)
    for feature, source in _pairs(streams) if spans else ():
        moves = np.flatnonzero(streams.changes(feature))
        if streams.columns[feature] in explained or len(moves) < _PROBES:
            continue
        totals, probes = _Totals(streams, feature, source), spread(moves, _PROBES)
        for (span, ticks), centred in product(spans.items(), [True, False][: 1 + (source == streams.target)]):
            if not (name := totals.fitting(probes, *_bounds(axis, probes, ticks, centred))):
                continue
            # A lag of the source fits a centred window of rows too, so the rows where time and rows part decide.
            first, end = _bounds(axis, moves, ticks, centred)
            back, on = (int(np.median(each - moves)) for each in (first, end))
            odd = (first - moves != back) | (end - moves != on)
            if odd.sum() < _FEWEST_ODD or not totals.fitting(moves[odd], first[odd], end[odd]):
                continue
            if reads_ahead(streams, feature, source, max(on - 1, 1)):
                place = "centred on its row" if centred else "up to its row, the row's own label included"
                formula = f"the {name} of {streams.name(source)} over the {span} {place}{streams.per_key}"
                mechanism = "centred_window" if centred else "own_label"
                yield streams.culprit(feature, mechanism, formula, source, int(probes[_PROBES // 2]))
                break


def _bounds(axis: Array, rows: Array, ticks: float, centred: bool) -> tuple[Array, Array]:
    """The first row of each window, and the row after its last."""
    first = axis.searchsorted(axis[rows] - (ticks // 2 if centred else ticks), "right")
    return first, axis.searchsorted(axis[rows] + ticks // 2, "right") if centred else rows + 1


def _pairs(streams: Streams) -> list[tuple[int, int]]:
    """Each feature with the rougher columns that stay closest to it, the closest pairs first."""
    features = streams.features
    roughness = np.nanmean(np.abs(np.diff(streams.values, axis=0)), axis=0) / np.nanstd(streams.values, axis=0)
    closeness = streams.closeness(features) * (roughness[features, None] < roughness)
    pairs = [(at, source) for at in range(len(features)) for source in np.argsort(-closeness[at])[:3].tolist()]
    pairs = sorted((pair for pair in pairs if closeness[pair] > _LEAST_CLOSENESS), key=lambda pair: -closeness[pair])
    return [(int(features[at]), source) for at, source in pairs[:_MOST_PAIRS]]


class _Totals:
    """Running totals of a source, which give any window of it."""

    def __init__(self, streams: Streams, feature: int, source: int) -> None:
        self._own, self._values = streams.values[:, feature], streams.values[:, source]
        self._slack = partial(streams.slack, feature, source)
        self._sums, self._sizes = (
            np.r_[0, np.cumsum(each)] for each in (np.nan_to_num(self._values), ~np.isnan(self._values))
        )

    def fitting(self, rows: Array, first: Array, end: Array) -> str | None:
        """The statistic of these windows that gives the feature in most of the rows."""
        total, size = self._sums[end] - self._sums[first], self._sizes[end] - self._sizes[first]
        for name, formula, terms in (("mean", total / size, 1), ("sum", total, float(size.max()) ** 0.5)):
            slack = self._slack(terms)
            # Where the window holds one value, any window would fit.
            informative = np.abs(total / size - self._values[rows]) > 2 * slack
            if np.mean((np.abs(self._own[rows] - formula) <= slack) & informative) >= _LEAST_SHARE:
                return name
        return None

"""Means and sums over a span of time, as in `rolling("30min")`. On an uneven clock their rows vary in number."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd

from sensorleak_dagster.checks.columns.future_features.streams import LookAhead, Streams, spread
from sensorleak_dagster.stats.arrays import Array

_SPANS = (
    *(f"{size}{unit}" for unit in ("s", "min") for size in (1, 2, 3, 5, 10, 15, 20, 30, 45)),
    *("90min", *(f"{hours}h" for hours in (1, 2, 3, 4, 6, 8, 12)), *(f"{days}D" for days in (1, 2, 3, 5, 7, 14, 30))),
)
_PROBES, _MOST_PAIRS = 40, 200
_LEAST_CLOSENESS, _LEAST_SHARE = 0.3, 0.8


def timed_windows(streams: Streams, explained: set[str]) -> Iterator[LookAhead]:
    """A window that is centred on its row or, of the target, ends with it."""
    clock, steps = streams.splits.times(str(streams.splits.policy.time))[0], np.diff(streams.time)[~streams.starts[1:]]
    if clock.numeric or not len(steps) or np.ptp(steps) == 0:
        return
    every = {span: clock.ticks(pd.Timedelta(span)) for span in _SPANS}
    spans = {span: ticks for span, ticks in every.items() if np.median(steps) < ticks < steps.sum() / 4}
    # One axis of time for all stretches, with more than any span between them.
    gaps = np.where(streams.starts, max(spans.values(), default=0), np.diff(streams.time, prepend=streams.time[:1]))
    axis = np.cumsum(gaps)
    for feature, source in _pairs(streams) if spans else ():
        rows = spread(np.flatnonzero(streams.changes(feature)), _PROBES)
        if streams.columns[feature] in explained or len(rows) < _PROBES:
            continue
        values, now = streams.values[:, source], axis[rows]
        sums, sizes = (np.r_[0, np.cumsum(each)] for each in (np.nan_to_num(values), ~np.isnan(values)))
        for (span, ticks), centred in product(spans.items(), [True, False][: 1 + (source == streams.target)]):
            first = axis.searchsorted(now - (ticks // 2 if centred else ticks), "right")
            end = axis.searchsorted(now + ticks // 2, "right") if centred else rows + 1
            total, size = sums[end] - sums[first], sizes[end] - sizes[first]
            # A lag of the source would fit a window of a fixed number of rows just as well.
            if len(np.unique(end - first)) > 1 and (name := _fitting(streams, feature, source, rows, total, size)):
                place = "centred on its row" if centred else "up to its row, the row's own label included"
                formula = f"the {name} of {streams.name(source)} over the {span} {place}{streams.per_key}"
                mechanism = "centred_window" if centred else "own_label"
                yield streams.culprit(feature, mechanism, formula, source, int(rows[len(rows) // 2]))
                break


def _pairs(streams: Streams) -> list[tuple[int, int]]:
    """Each feature with the rougher columns that stay closest to it, the closest pairs first."""
    features = streams.features
    roughness = np.nanmean(np.abs(np.diff(streams.values, axis=0)), axis=0) / np.nanstd(streams.values, axis=0)
    closeness = streams.closeness(features) * (roughness[features, None] < roughness)
    pairs = [(at, source) for at in range(len(features)) for source in np.argsort(-closeness[at])[:3].tolist()]
    pairs = sorted((pair for pair in pairs if closeness[pair] > _LEAST_CLOSENESS), key=lambda pair: -closeness[pair])
    return [(int(features[at]), source) for at, source in pairs[:_MOST_PAIRS]]


def _fitting(streams: Streams, feature: int, source: int, rows: Array, total: Array, size: Array) -> str | None:
    own = streams.values[rows, feature]
    for name, formula, terms in (("mean", total / size, 1), ("sum", total, float(size.max()) ** 0.5)):
        slack = streams.slack(feature, source, terms)
        # Where the window holds one value, any window would fit.
        informative = np.abs(total / size - streams.values[rows, source]) > 2 * slack
        if np.mean((np.abs(own - formula) <= slack) & informative) >= _LEAST_SHARE:
            return name
    return None

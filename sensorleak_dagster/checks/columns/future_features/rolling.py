"""Rolling statistics that read ahead and are no linear filter: extremes, medians, deviations, and means that skip gaps.

Every window of every column is computed at a few rows and looked up among the features' values there. Only the pairs
that this suggests are compared in full.
"""

from collections.abc import Iterator
from itertools import takewhile

import numpy as np
import polars as pl

from sensorleak_dagster.checks.columns.future_features.direction import ends_early, reads_ahead
from sensorleak_dagster.checks.columns.future_features.filters import window_formula, with_the_target
from sensorleak_dagster.checks.columns.future_features.streams import LookAhead, Streams, spread
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import MECHANISMS, evidence_of_hits, least_evidence

# The likeliest first, as wide tables, and keys other than the stream's, get only the first ones.
_USUAL = (3, 5, 7, 2, 4, 6, 10, 12, 24, 9, 11, 15, 20, 21, 25, 30, 8, 14, 31, 48, 50, 60, 100)
_LONG = (101, 120, 121, 128, 144, 150, 168, 180, 200, 201, 240, 250, 256, 288, 300, 336, 360, 365, 500, 600, 720, 1440)
_WIDTHS = tuple(dict.fromkeys((*_USUAL, *range(2, 100), *_LONG, 1000)))
_MOST_WINDOWS = 25_000
_METHODS = {"mean": "mean", "sum": "sum", "standard deviation": "std", "maximum": "max", "minimum": "min"}
_METHODS["median"] = "median"
_LOOKUPS, _PROBES = 12, 20
# Running totals of squares lose this share of a deviation, here and wherever the feature was computed.
_DEVIATION_ERROR = 1e-5


def rolling(streams: Streams) -> Iterator[LookAhead]:
    widths = [width for width in _WIDTHS if width <= (streams.end - streams.first).max()]
    most = _MOST_WINDOWS // len(streams.columns) if streams.key == streams.splits.policy.stream_columns else 0
    widths = widths[: max(len(_USUAL), most)]
    every = [
        (first, first + width - 1)
        for width in widths
        for first in (1 - width, -(width // 2), -((width - 1) // 2), 0, 1)
    ]
    first, last = np.array(list(dict.fromkeys(every))).T
    settled = set()
    resting = list(_resting(streams))
    looked_up = list(_looked_up(streams, first, last, extremes=bool(resting)))
    # A window of class labels takes few values, which no lookup tells apart.
    for feature, source in dict.fromkeys([*looked_up, *resting, *(pair[:2] for pair in with_the_target(streams))]):
        # Medians are only sought in windows of up to a year of days, as each pair costs time.
        tried = last - first < 365 if (feature, source) not in looked_up else slice(None)
        if feature in settled or not (best := _best_window(streams, feature, source, first[tried], last[tried])):
            continue
        statistic, start, stop = best
        if (stop > 0 or source == streams.target) and (row := _proof(streams, feature, source, *best)) is not None:
            settled.add(feature)
            mechanism, formula = window_formula(statistic, streams.name(source), start, stop)
            yield streams.culprit(feature, mechanism, formula + streams.per_key, source, row)


def _statistics(near: Array, first: Array, last: Array, *, extremes: bool = True) -> Array:
    """All statistics but the median of each window, where `near` holds rows from `first.min() - 1` rows later on."""
    here, present = 1 - first.min(), ~np.isnan(near)
    # Totals about a typical value keep their precision.
    base = np.nan_to_num(np.fmax(near[here], near[here + 1]))
    above = np.where(present, near - base, 0)
    totals = (np.cumsum(terms, axis=0, dtype=float) for terms in (present, above, above**2))
    sizes, sums, squares = (each[here + last] - each[here + first - 1] for each in totals)
    means = sums / sizes
    statistics = [means + base, sums + base * sizes, np.sqrt(np.abs(squares - sums * means) / (sizes - 1))]
    for pick in (np.fmax, np.fmin) if extremes else ():
        # Outwards from the row itself, after a null for the windows that do not reach that way.
        back, on = (
            pick.accumulate(np.vstack([near[:1] * np.nan, part])) for part in (near[here::-1], near[here + 1 :])
        )
        statistics.append(pick(back[1 - first], on[last]))
    return np.array(statistics)


def _near(streams: Streams, values: Array, rows: Array | int, first: Array, last: Array) -> Array:
    there = np.add.outer(np.arange(first.min() - 1, last.max() + 1), rows)
    near = values[there.clip(0, len(values) - 1)]
    near[(there < streams.first[rows]) | (there >= streams.end[rows])] = np.nan
    return near


def _looked_up(streams: Streams, first: Array, last: Array, *, extremes: bool) -> Iterator[tuple[int, int]]:
    """Features and sources, where one window of the source gave the feature surprisingly often."""
    columns, features = len(streams.columns), streams.features
    slack = 2 * streams.precision.slack[features]
    candidates, votes, weights = (len(_METHODS) - 1) * len(first) * columns, [], []
    # Each feature draws the rows to where it moves, however seldom that is.
    draws = np.cumsum(streams.differs[:, features] @ (1 / np.maximum(streams.differs[:, features].sum(axis=0), 1)))
    for row in np.searchsorted(draws, draws[-1] * (np.arange(_LOOKUPS) + 0.5) / _LOOKUPS):
        computed = _statistics(_near(streams, streams.values, row, first, last), first, last, extremes=extremes).ravel()
        values = streams.values[row, features]
        room = slack + _DEVIATION_ERROR / 10 * np.abs(values)
        order = np.flatnonzero((computed >= np.nanmin(values - room)) & (computed <= np.nanmax(values + room)))
        order = order[np.argsort(computed[order])]
        low, high = np.searchsorted(computed[order], [values - room, values + room])
        # A value that very many windows give says nothing.
        sizes = np.where(np.isnan(values) | (high - low > max(60, 12_000 // len(features))), 0, high - low)
        voters = np.repeat(features, sizes)
        chosen = order[np.repeat(low - np.cumsum(sizes) + sizes, sizes) + np.arange(len(voters))]
        others = chosen % columns != voters
        votes.append((voters * candidates + chosen)[others])
        weights.append(np.log(candidates / np.repeat(sizes, sizes))[others])
    cast, which, repeats = np.unique(np.concatenate([np.arange(0), *votes]), return_inverse=True, return_counts=True)
    scores = np.bincount(which, np.concatenate([np.zeros(0), *weights])) * (repeats > 1)
    suggested: dict[int, dict[int, bool]] = {}
    for vote in cast[np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > np.log(candidates) + 5)]].tolist():
        if len(sources := suggested.setdefault(vote // candidates, {})) < 3:
            ahead = last[vote // columns % len(first)] > 0
            sources.setdefault(vote % columns, ahead or vote % columns == streams.target)
    # Sources that fit worse than a trailing window need no closer look.
    return ((feature, source) for feature, each in suggested.items() for source in takewhile(each.get, each))


def _resting(streams: Streams) -> Iterator[tuple[int, int]]:
    """Features that rest between moves, as a rolling median does, with the columns that stay closest to them."""
    values = streams.values[spread(streams.row[1:], 500)[:, None] - [0, 1]]
    near, far = (np.count_nonzero(values[:, 0] == other, axis=0) for other in (values[:, 1], values[::-1, 0]))
    features = streams.features[((near - 1.5 * far) / np.sqrt(far + 1))[streams.features] > 3]
    low, high = np.fmin.reduce(streams.values), np.fmax.reduce(streams.values)
    slack, closeness = streams.precision.slack, streams.closeness(features)
    for feature, close in zip(features.tolist(), closeness, strict=True):
        close *= (
            (low <= low[feature] + slack[feature]) & (high >= high[feature] - slack[feature]) & (near < near[feature])
        )
        yield from ((feature, source) for source in np.argsort(-close)[:2].tolist() if close[source] > 0.1)


def _slacks(streams: Streams, feature: int, source: int, width: float) -> list[float]:
    """How far the feature may lie from each statistic. Rounding a value and its source alike keeps them equal."""
    precision, usual = streams.precision, streams.slack(feature, source)
    picked = (precision.slack if precision.step[feature] > precision.step[source] else precision.noise)[feature]
    picked += precision.noise[source]
    deviation = usual + _DEVIATION_ERROR * abs(np.nanmean(streams.values[:, feature]))
    return [
        usual,
        streams.slack(feature, source, width**0.5),
        deviation,
        picked,
        picked,
        picked if width % 2 else usual,
    ]


def _best_window(streams: Streams, feature: int, source: int, first: Array, last: Array) -> tuple[str, int, int] | None:
    """The statistic and window that give the feature before and after most of some moves."""
    moves = spread(np.flatnonzero(streams.changes(feature)), _PROBES)
    rows = np.append(moves - 1, moves)
    near, own = _near(streams, streams.values[:, source], rows, first, last), streams.values[rows, feature]
    slack = np.array(_slacks(streams, feature, source, 4))
    errors = np.abs(_statistics(near, first, last) - own) / slack[:-1, None, None]
    counts = np.cumsum([near > own + slack[-2], near < own - slack[-2], ~np.isnan(near)], axis=1, dtype=np.int16)
    above, below, sizes = counts[:, 1 - first.min() + last] - counts[:, first - first.min()]
    median = (2 * np.maximum(above, below) < sizes) | ((2 * above == sizes) & (above == below) & (sizes > 0))
    # Of the windows that fit within rounding, the closest wins.
    fits = np.vstack([np.where(errors <= 1, 1 - errors / 100, 0), 0.98 * median[None]])
    hits = np.minimum(fits[..., : len(moves)], fits[..., len(moves) :]).sum(axis=2)
    statistic, shape = np.unravel_index(hits.argmax(), hits.shape)
    if hits[statistic, shape] < max(1.9, len(moves) / 8):
        return None
    return list(_METHODS)[statistic], int(first[shape]), int(last[shape])


def _proof(streams: Streams, feature: int, source: int, statistic: str, first: int, last: int) -> int | None:
    """A row that shows the feature to be this window's statistic, beyond chance and beyond any simpler formula."""
    own, values, width = streams.values[:, feature], streams.values[:, source], last - first + 1
    slack = _slacks(streams, feature, source, width)[list(_METHODS).index(statistic)]
    # Nulls between the stretches keep each window within its own.
    padding = min(width, int((streams.end - streams.first).max())) + 1
    place = streams.row + (streams.stretch + 1) * padding
    padded = np.full(place[-1] + padding + 1, np.nan)
    padded[place] = values

    def over(start: int, stop: int) -> Array:
        method = getattr(pl.Series(padded, nan_to_null=True), f"rolling_{_METHODS[statistic]}")
        return np.asarray(method(max(stop - start + 1, 1), min_samples=1).to_numpy().take(place + stop, mode="clip"))

    formula = over(first, last)
    agrees, rows = np.abs(own - formula) <= slack, streams.unbroken(first, last) & ~np.isnan(own + formula)
    moves = rows & (np.abs(formula - streams.shifted(formula, -1)) > 2 * slack)
    # A trailing extreme or median often equals a centred one. Means seldom do, and may miss where rows were dropped.
    picks = statistic in ("maximum", "minimum", "median")
    least = (
        0.98
        if picks
        else 0.8
        if streams.lost[-1] or len(np.unique(np.diff(streams.time[~streams.starts]))) < 4
        else 0.5
    )
    if not np.mean(agrees[moves]) >= least:
        # The leak may be confined to some streams, or to one side.
        part = streams.stretch * streams.splits.partitions + streams.partition
        rows &= (np.bincount(part, agrees & moves) >= np.maximum(0.98 * np.bincount(part, moves), _PROBES))[part]
    scale = width if statistic == "sum" else 1
    middle = (streams.shifted(values, (first + last) // 2) + streams.shifted(values, (first + last + 1) // 2)) / 2
    # On a slope the statistic is a mere shift, and after a peak a window that ends sooner. It must fit elsewhere too.
    shifts = [scale * each for each in (middle, streams.shifted(values, first), streams.shifted(values, last))]
    for rival in (*shifts, over(first, last - 1)) if (rows & moves).any() else (formula,):
        distinct = agrees[rows & ~(np.abs(formula - rival) <= 2 * slack)]
        if distinct.sum() < max(6, least * len(distinct)):
            return None
    trials = np.flatnonzero(
        rows & moves & ~(np.abs(formula - over(first - max(last, 1), last - max(last, 1))) <= 2 * slack)
    )
    chance = max(
        np.mean(np.abs(own[np.roll(trials, len(trials) // 3)] - formula[trials]) <= slack), 1 / (len(trials) + 2)
    )
    tried = MECHANISMS * len(streams.columns) ** 2 * len(_WIDTHS)
    if not evidence_of_hits(np.full(agrees[trials].sum(), chance), len(trials)) >= least_evidence(tried):
        return None
    if (
        picks
        and source != streams.target
        and not (ends_early(streams, feature, source, last) or _turns_sharply(streams, source, statistic))
    ):
        return None
    return int(trials[agrees[trials]][0]) if reads_ahead(streams, feature, source, max(last, 1)) else None


def _turns_sharply(streams: Streams, source: int, statistic: str) -> bool:
    """Whether a column has peaks and troughs of a single row. If not, it may be a trailing extreme or median itself."""
    values = streams.values[:, source]
    steps = values - streams.shifted(values, -1)
    moves = np.flatnonzero(np.abs(steps) > 0)
    rising, lone = steps[moves] > 0, (np.diff(moves) == 1) & streams.unbroken(-2, 0)[moves[1:]]
    peaks, troughs = lone[rising[:-1] > rising[1:]].mean(), lone[rising[:-1] < rising[1:]].mean()
    # A sensor that rests at one end, as a rain gauge does, has few such turns there.
    picked = {"maximum": peaks, "minimum": troughs}.get(statistic, min(peaks, troughs))
    return bool(peaks > 0 and troughs > 0 and picked >= 0.3)

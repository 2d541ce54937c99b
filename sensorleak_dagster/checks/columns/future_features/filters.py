"""Linear filters that read ahead: leads, centred means, `filtfilt`, gradients, and filters of a row's own label.

A feature is regressed on the rows either side of a source. It reads ahead if that fits far better than the source's
past does, and the source is not merely late. Every pair of columns is screened, and the likeliest are fitted.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from sensorleak_dagster.checks.columns.future_features.direction import ends_early, missing_at_the_end, reads_ahead
from sensorleak_dagster.checks.columns.future_features.regression import Regression
from sensorleak_dagster.checks.columns.future_features.streams import LookAhead, Streams, unit
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import MECHANISMS, least_evidence
from sensorleak_dagster.wording import count

# How many times smaller the error must be with later rows than without: where only rounding is left of it, to be
# reported otherwise, and to be proof then.
_ROUNDED, _SUSPECT, _PROOF = 3, 10, 30
# A weight below this share of the largest is taken for none.
_NEGLIGIBLE = 0.02
_SEGMENT, _BLOCK = 128, 256
# Screens pass the pairs that agree by this many standard errors.
_SCREEN = 4
# A segment that agrees this well is worth a regression of its own.
_STANDS_OUT = 0.4


def filters(streams: Streams, explained: set[str]) -> Iterator[LookAhead]:
    """Columns in `explained` are passed over."""
    pairs = [*with_the_target(streams), *_ending_early(streams), *_in_phase(streams), *_smooth(streams)]
    # A filter may be undone by another. Then the column that was added later is blamed.
    for pair in sorted(dict.fromkeys(pairs), key=lambda pair: streams.target != pair.source > pair.feature):
        feature, source = pair.feature, pair.source
        if streams.columns[max(feature, source)] in explained or streams.columns[feature] in explained:
            continue
        judged = filter(None, (_judge(streams, feature, source, each) for each in _regressions(streams, pair)))
        if feature != source and (culprit := max(judged, key=lambda culprit: culprit.proven, default=None)):
            explained = explained | {streams.columns[feature]} if culprit.proven else explained
            yield culprit


class Pair(NamedTuple):
    """`also` are further offsets to fit, and `row` is where the two agree far better than elsewhere."""

    feature: int
    source: int
    also: tuple[int, ...] = ()
    row: int | None = None
    spacing: int = 1


def _regressions(streams: Streams, pair: Pair) -> Iterator[Regression]:
    regression = partial(Regression, streams, pair.feature, pair.source, also=pair.also, spacing=pair.spacing)
    regression = partial(regression, recursive=pair.also[:1] == (0,))
    yield regression()
    if pair.also and np.nanmin(streams.values[:, pair.source]) > 0 > np.nanmin(streams.values[:, pair.feature]):
        yield regression(relative=True)
    if pair.row is not None:
        # The leak may be confined to one stream, side or time.
        part = (streams.partition == streams.partition[pair.row]) & (streams.stretch == streams.stretch[pair.row])
        yield regression(rows=streams.partition > 0)
        distance = np.abs(streams.row - pair.row)
        yield regression(rows=part & (distance <= np.sort(distance[part])[: 3 * _SEGMENT // 4][-1]))


def _smooth(streams: Streams) -> Iterator[Pair]:
    """Features so smooth that few frequencies are left, with the rougher columns that they follow most closely."""
    smoothness = streams.smoothness
    features = streams.features[smoothness[streams.features] > 0.5]
    for feature, closeness in zip(features.tolist(), streams.closeness(features), strict=True):
        for source in np.argsort(-closeness * (smoothness < 0.5))[:2].tolist():
            if closeness[source] > 0.2:
                yield from (Pair(feature, source, spacing=spacing) for spacing in (1, 5))


def with_the_target(streams: Streams) -> Iterator[Pair]:
    """Features that agree with the label of their own or a later row, and the offsets at which they do."""
    if (target := streams.target) is None:
        return
    later, earlier = streams.correlations(target)
    least = max(0.12, (_SCREEN + 3) / math.sqrt(len(streams.row)))
    for feature in streams.features[later[streams.features].max(axis=1) > least]:
        ahead, back = int(later[feature].argmax()), int(earlier[feature, 2:].argmax()) + 2
        if later[feature, ahead] > 0.4 * earlier[feature, back]:
            also = (ahead, -back) if earlier[feature, back] > 0.4 * later[feature, ahead] else (ahead,)
            agreement = streams.bends[feature] * np.roll(streams.bends[target], -ahead)
            yield Pair(feature, target, also, _standing_out(np.add.reduceat(agreement, streams.row[::_SEGMENT])))


def _ending_early(streams: Streams) -> Iterator[Pair]:
    """Features that lack their last k rows, with the columns that they resemble k rows later."""
    last = streams.values[(streams.row == streams.end - 1) & streams.closes][:, streams.features]
    marked = (np.isnan(last) | (last == 0)).any(axis=0) | (2 * np.sum(last[1:] == last[:-1], axis=0) >= len(last))
    for feature in streams.features[marked].tolist():
        if rows := missing_at_the_end(streams, feature):
            agreement = np.abs(streams.bends[:, rows:] @ streams.bends[feature, :-rows])
            for source in np.argsort(-agreement)[:3].tolist():
                if agreement[source] > 0.1 and ends_early(streams, feature, source, rows):
                    yield Pair(feature, source, (rows,))


def _standing_out(segments: Array) -> int | None:
    """The middle row of the segment that agrees best, if most others agree far less."""
    sizes = np.abs(segments)
    best = int(sizes[:-1].argmax()) if len(sizes) > 1 else 0
    stands_out = sizes[best] > max(_STANDS_OUT, 1.5 * np.quantile(sizes, 0.25))
    return best * _SEGMENT + _SEGMENT // 2 if stands_out else None


def _in_phase(streams: Streams) -> Iterator[Pair]:
    """Pairs whose spectra keep in phase, over all rows or within one segment of them.

    A centred filter leaves each frequency's phase as it is or turns it by a right angle, so doubled phases agree. Any
    other filter turns neighbouring frequencies alike, so the differences of their phases agree.
    """
    length = min(_SEGMENT, len(streams.row))
    segments = streams.bends[:, : len(streams.row) // length * length].reshape(len(streams.columns), -1, length)
    spectra = np.fft.rfft(segments.swapaxes(0, 1) * np.hanning(length).astype(np.float32)).astype(np.complex64)
    # Weak frequencies hold little but rounding, and count for less.
    sizes = np.abs(spectra) + 1e-12
    phases = spectra / (sizes**0.5 * sizes**0.25)
    errors = (_SCREEN + math.log10(len(streams.columns)) / 3) * 1.5 / math.sqrt(length)
    doubled, differences = (
        unit(np.ascontiguousarray(turns - turns.mean(axis=2, keepdims=True)).view(np.float32))
        for turns in (phases * phases, phases[..., 2:] * phases[..., :-2].conj())
    )
    # Each comes with the least mean agreement, and the most sources to try. Causal filters agree in the second too.
    for vectors, share, most in ((doubled, 0.15, 2), (differences, 0.4, 1)):
        least = max(share, errors / math.sqrt(len(vectors)))
        for at in range(0, len(streams.features), _BLOCK):
            features = streams.features[at : at + _BLOCK]
            scores = vectors[:, features] @ vectors.swapaxes(1, 2)
            best = np.maximum(np.abs(scores.mean(axis=0)) / least, scores.max(axis=0) / errors)
            best[np.arange(len(features)), features] = 0
            for number in np.flatnonzero(best.max(axis=1) > 1):
                for source in np.argsort(-best[number])[:most].tolist():
                    if best[number, source] > 1:
                        segments = np.sum(doubled[:, features[number]] * doubled[:, source], axis=1)
                        yield Pair(features[number], source, row=_standing_out(segments))


def _judge(streams: Streams, feature: int, source: int, regression: Regression) -> LookAhead | None:
    is_label, offsets = source == streams.target, regression.offsets
    known = -1 if is_label else 0
    if not regression.solvable or regression.fit(known, rounds=1).error < 1.2 * regression.fit(rounds=1).error:
        return None
    fit = regression.fit()
    past = regression.fit(known, after=fit)
    gain, exact = past.error / fit.error, fit.error <= 2 * regression.floor
    used = np.abs(fit.weights) > _NEGLIGIBLE * np.abs(fit.weights).max()
    # Each move of the feature beyond the number of weights is a trial, in which chance would not shrink the error.
    trials = min(regression.moves, past.rows if used.sum() > 2 else math.inf)
    trials -= 2 * (used.sum() if exact else len(offsets))
    evidence = trials * math.log(min(gain, _PROOF))
    if gain < (_ROUNDED if exact else _SUSPECT) or evidence < least_evidence(MECHANISMS * len(streams.columns) ** 2):
        return None
    reach, name, row = int(offsets[used][-1]), streams.name(source), int(regression.rows[0])
    proven = exact or gain >= _PROOF
    if is_label and regression.fit(0, after=fit).error < _ROUNDED * fit.error:
        # A copy of the label, however good, is for `target_leakage` to report.
        copy = np.corrcoef(regression.design[:, :-2][:, offsets == 0].ravel(), regression.observed)[0, 1]
        if not proven or (1 - copy**2) * regression.observed.var() < (_SUSPECT * fit.error) ** 2:
            return None
        formula = f"a rolling mean, change or other filter of {name} that takes in the row's own label"
        return streams.culprit(feature, "own_label", formula, source, row)
    mirrored = [np.interp(centre - offsets, offsets, fit.weights, 0, 0) for centre in (0, -1, 1)]
    lopsided = min(regression.size(fit.weights - each) for each in (*mirrored, -mirrored[0]))
    centred = lopsided < past.error / 3 and (offsets[used][0] < 0 or reach == 1)
    weights = fit.weights[used]
    forward = offsets[used][0] in (0, 1) and len(weights) > 1 and abs(weights.sum()) > 0.95 * np.abs(weights).sum()
    if missing := missing_at_the_end(streams, feature):
        reach = missing if regression.fit(missing).error <= 2 * fit.error else reach
    # Any other shape is as well explained by a source that is late.
    if not (centred or forward or is_label or ends_early(streams, feature, source, reach)):
        return None
    # Smoothing can be undone, so a reading is also a filter of what was smoothed from it.
    if len(weights) > 2 and not forward and streams.smoothness[source] > streams.smoothness[feature] + 0.1:
        return None
    # A smooth source may itself sum up a trailing window, and then nearly gives any other summary of it.
    if (
        reach < 1
        or (not exact and streams.smoothness[source] > -0.3 and gain < 3 * _PROOF)
        or not reads_ahead(streams, feature, source, reach, fit.error)
    ):
        return None
    mechanism, formula = _formula(name, offsets[used], weights, centred, regression.relative)
    return streams.culprit(feature, mechanism, formula + streams.per_key, source, row, proven=proven)


def _formula(name: str, offsets: Array, weights: Array, centred: bool, relative: bool) -> tuple[str, str]:
    """The mechanism, and the words for a filter with these weights."""
    first, last = int(offsets[0]), int(offsets[-1])
    later = f"{name} from {count(last, 'row')} later"
    if len(weights) == 1:
        return "lead", later
    if len(weights) == 2 and first == 0 and abs(weights.sum()) < _NEGLIGIBLE * abs(weights[0]):
        change = f"the {'relative ' * relative}change from now to {later}"
        return "lead", change if weights[1] > 0 else f"the present value less {later}"
    if len(weights) == last - first + 1 and np.ptp(weights) < 5 * _NEGLIGIBLE * abs(weights[0]):
        return window_formula("sum" if abs(weights[0] - 1) < _NEGLIGIBLE else "mean", name, first, last)
    kind = "a centred filter" if centred else "a filter"
    return "filter", f"{kind} of {name} that reads {count(last, 'row')} ahead"


def window_formula(statistic: str, name: str, first: int, last: int) -> tuple[str, str]:
    """The mechanism, and the words for a statistic of the rows from `first` to `last` rows later."""
    if last == 0:
        mechanism, span = "own_label", f"the last {1 - first:,} rows, the row's own label included"
    elif first < 0:
        mechanism, span = "centred_window", f"a centred window of {last - first + 1:,} rows"
    else:
        rows = count(last + 1 - max(first, 1), "row")
        mechanism, span = "forward_window", f"the next {rows}" if first else f"this and the next {rows}"
    return mechanism, f"the {statistic} of {name} over {span}"

"""Back-fills and interpolations, seen beside the column whose gaps they fill or, where that is gone, by their shape."""

from collections.abc import Iterator

import numpy as np

from sensorleak_dagster.checks.columns.future_features.direction import has_echo, is_trailing_mean
from sensorleak_dagster.checks.columns.future_features.streams import LookAhead, Streams, spread
from sensorleak_dagster.stats.evidence import MECHANISMS, evidence_of_hits, least_evidence, tie_chance
from sensorleak_dagster.stats.rounding import grid_step

_PROBES = 16
# Rows that were dropped afterwards change the neighbours of some gaps.
_LEAST_SHARE = 0.7
# The share of measured values that a fill may have replaced as well, such as spikes.
_MOST_ALTERED = 0.02


def fills(streams: Streams) -> Iterator[LookAhead]:
    values, slack = streams.values, streams.precision.slack
    absent = np.isnan(values)
    nulls = absent.sum(axis=0)
    for source in np.flatnonzero((nulls > 0) & (nulls < len(values) - 1)).tolist():
        probes = spread(np.flatnonzero(~absent[:, source]), _PROBES)
        same = (np.abs(values[probes] - values[probes, source, None]) <= slack + slack[source]).mean(axis=0) > 0.8
        for feature in streams.features[(same & (nulls < nulls[source]))[streams.features]].tolist():
            yield from _filled(streams, feature, source)
    steps = np.diff(values, axis=0)
    moving = np.abs(steps) > streams.precision.noise
    in_a_row, apart = (np.sum(moving[n:] & (np.abs(steps[n:] - steps[:-n]) <= 3 * slack), axis=0) for n in (1, 2))
    # A run of k equal steps has k - 1 pairs in a row, and one fewer with a step between.
    for feature in streams.features[(in_a_row > apart + 2 + np.sqrt(apart) / 2)[streams.features]].tolist():
        yield from _interpolated_in_place(streams, feature)


def _filled(streams: Streams, feature: int, source: int) -> Iterator[LookAhead]:
    raw, filled, row = streams.values[:, source], streams.values[:, feature], streams.row
    present, slack = ~np.isnan(raw), streams.slack(feature, source)
    before = np.maximum.accumulate(np.where(present, row, -1))
    after = np.minimum.accumulate(np.where(present, row, len(row))[::-1])[::-1]
    # One row of each gap, as the others are no fresh evidence: the last, which a limited back-fill reaches too.
    gaps = np.flatnonzero((after == row + 1) & (before >= streams.first) & (after < streams.end) & ~np.isnan(filled))
    gaps = gaps[
        (np.abs(raw[after[gaps]] - raw[before[gaps]]) > 4 * slack) & (streams.time[after[gaps]] > streams.time[gaps])
    ]
    # A slow sensor mostly equals its lag and its trailing mean, but only a fill does so where those move.
    moving = present & (streams.changes(source) | streams.changes(feature))
    if not len(gaps) or np.mean(np.abs(filled - raw)[moving] > slack) > _MOST_ALTERED:
        return
    before, after = before[gaps], after[gaps]
    rise, time = raw[after] - raw[before], streams.time
    formulas = {
        "filled from the next value": ("back_fill", raw[after]),
        "interpolated": ("interpolation", raw[before] + rise * (gaps - before) / (after - before)),
        "interpolated in time": (
            "interpolation",
            raw[before] + rise * (time[gaps] - time[before]) / (time[after] - time[before]),
        ),
    }
    # A counter that was complete all along lies on the line too, but so it does outside the gaps.
    on_line = np.abs(np.diff(raw, 2))
    straight = np.nanmean(np.where(np.isnan(on_line), np.nan, on_line <= 4 * slack))
    by_chance = max(tie_chance(raw[present]), 4 * slack / np.median(np.abs(rise)))
    for words, (mechanism, formula) in formulas.items():
        informative = np.abs(formula - raw[before]) > 2 * slack
        hits = informative & (np.abs(filled[gaps] - formula) <= slack)
        chance = np.fmax(by_chance, straight) if mechanism == "interpolation" else by_chance
        if hits.sum() >= _LEAST_SHARE * informative.sum() and evidence_of_hits(
            np.full(hits.sum(), chance), len(gaps)
        ) >= least_evidence(MECHANISMS):
            description = f"{streams.name(source)} with its gaps {words}{streams.per_key}"
            yield streams.culprit(feature, mechanism, description, source, int(gaps[hits.argmax()]))


def _interpolated_in_place(streams: Streams, feature: int) -> Iterator[LookAhead]:
    """Straight runs between two readings, whose inner values are off the sensor's grid."""
    values, precision = streams.values[:, feature], streams.precision
    steps = values - streams.shifted(values, -1)
    bends, second, third = (np.abs(np.roll(steps, -rows) - steps) for rows in (1, 2, 3))
    for slack in {precision.noise[feature], 3 * precision.slack[feature]}:
        sloped = np.abs(steps) > 10 * slack
        inner = sloped & (bends <= slack)
        first, last = (np.flatnonzero(inner & ~np.roll(inner, shift)) for shift in (1, -1))
        if len(first) < 3:
            continue
        # Readings on a grid line up by chance, but then their slope is on the grid too.
        grid = grid_step(values[~inner])
        if gridded := grid > 10 * slack:
            sloped &= np.abs(steps - np.round(steps / grid) * grid) > max(slack, grid / 20)
        corners = np.minimum(bends[first - 1], bends[(last + 1) % len(bends)])
        runs = sloped[first] & (corners > np.maximum(10 * slack, np.abs(steps[first]) / 10))
        # Whatever the grid, a value that is also a reading elsewhere was not computed.
        runs &= ~np.isin(values[first], values[~inner])
        # By chance, equal steps come nearly as often with another between them as in a row.
        apart = (bends > slack) & (second <= slack), inner & (second > slack) & (third <= slack)
        for length, rivals in enumerate(apart):
            slopes = np.abs(steps[first[runs & (last - first >= length)]])
            found, expected = len(slopes if gridded else np.unique(slopes // (5 * slack))), np.sum(rivals & sloped)
            # A curve that is nearly straight in many places is straight to within rounding in some.
            expected += np.sum(sloped & (bends > slack) & (bends <= 3 * slack)) if not gridded else 0
            evidence = evidence_of_hits(np.full(found, 3 * (expected + 0.3) / len(values)), len(values))
            if evidence < least_evidence(MECHANISMS * len(streams.features)):
                continue
            # Counters, totals and trailing means of a held value are straight wherever they move.
            rare = 2 * inner.sum() + len(first) < streams.changes(feature).sum()
            rare &= gridded or np.nanmin(steps) < 0
            if rare and not (has_echo(streams, feature) or is_trailing_mean(streams, feature)):
                formula = "interpolated in place, in straight lines that lead to a later reading"
                yield streams.culprit(feature, "interpolation", formula, feature, int(first[runs][0]))
            return

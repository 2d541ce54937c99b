"""Features that add up to the label, as casual and registered riders do to all riders."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from sensorleak_dagster.checks.columns.target_leakage.labelled import Labelled
from sensorleak_dagster.checks.culprits import Culprit
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import tie_chance
from sensorleak_dagster.stats.rounding import Precision
from sensorleak_dagster.wording import quote

# Sums of three or more are solved for among this many values: those that correlate most with the label.
MOST_UNKNOWNS = 100
_PROBES, _ROWS_PER_BLEND = 48, 4
# Records have errors.
_LEAST_AGREEMENT = 0.98

Terms = dict[int, int]


def sums(rows: Labelled) -> Iterator[Culprit]:
    y, lines = rows.numbers, np.flatnonzero(rows.is_number)
    if y is None or len(lines) < 2:
        return
    # Spread over the labels, so that rare ones count.
    unusual = rows.by_label[y[rows.by_label] != np.median(y)]
    probes = np.concatenate([each[:: len(each) // (_PROBES // 2) + 1] for each in (rows.by_label, unusual)])
    some = slice(None, None, len(y) // (20 * MOST_UNKNOWNS) + 1)
    for found in (*_pairs(rows.values[:, probes][lines], y[probes]), *_solved(rows.values[lines, some], y[some])):
        terms = {int(lines[at]): sign for at, sign in sorted(found.items(), key=lambda term: (-term[1], term[0]))}
        total = list(terms.values()) @ rows.values[list(terms)]
        if _adds_up(rows, terms, total, y):
            formula = " ".join(f"{'+' if sign > 0 else '-'} {quote(rows.name(at))}" for at, sign in terms.items())
            what = f"{{is}} in a sum that is the target: {quote(rows.target.column)} is {formula.removeprefix('+ ')}"
            for at in terms:
                yield Culprit(rows.sources[at], "sum", what, partial(rows.scatter, "the sum", total))


def _pairs(values: Array, y: Array) -> Iterator[Terms]:
    """The pairs whose sum and difference come nearest to the label, without trying every pair.

    What adds up in each row also adds up in a random blend of rows, where a binary search finds each line's partner.
    Each blend is of a few rows, so that nulls spoil only some.
    """
    rng, every = np.random.default_rng(0), np.arange(len(values))
    rest = y - values
    # A copy of the label would pair with any line of zeros.
    useful = (np.abs(values) > 0).any(axis=1) & (np.abs(rest) > 0).any(axis=1)
    for sign in (1, -1):
        tried = []
        for probes in rng.integers(len(y), size=(_PROBES // _ROWS_PER_BLEND, _ROWS_PER_BLEND)):
            weights = rng.normal(size=len(probes))
            blends = np.where(useful, sign * values[:, probes] @ weights, np.nan)
            order = np.argsort(blends)
            midpoints = (blends[order[1:]] + blends[order[:-1]]) / 2
            partners = order[np.searchsorted(midpoints, rest[:, probes] @ weights)]
            misses = np.abs(rest - sign * values[partners])
            valid = useful & (partners != every) & (np.isfinite(misses).sum(axis=1) >= len(y) / 4)
            errors = np.where(valid, np.nanmean(misses, axis=1), np.inf)
            tried.append((errors.min(), errors.argmin(), partners[errors.argmin()]))
        error, first, second = min(tried)
        if error < np.inf:
            yield {int(first): 1, int(second): sign}


def _solved(values: Array, y: Array) -> Iterator[Terms]:
    """The terms that least squares gives a weight of plus or minus one."""
    usable = np.flatnonzero(np.isnan(values).mean(axis=1) < 0.2)
    if len(usable) > (most := max(min(MOST_UNKNOWNS, len(y) - 2), 0)):
        deviations = np.nan_to_num(values[usable] - np.nanmean(values[usable], axis=1, keepdims=True))
        usable = usable[np.argsort(-np.abs(deviations @ y) / np.linalg.norm(deviations, axis=1))[:most]]
    complete = ~np.isnan(values[usable]).any(axis=0)
    if len(usable) <= complete.sum() - 2:
        weights = np.linalg.lstsq(values[usable].T[complete], y[complete], rcond=None)[0].round()
        terms = {int(at): int(weight) for at, weight in zip(usable, weights, strict=True) if abs(weight) == 1}
        if len(terms) > 2:
            yield terms


def _adds_up(rows: Labelled, terms: Terms, total: Array, y: Array) -> bool:
    present = ~np.isnan(total)
    slack = Precision(np.vstack([rows.values[list(terms)], y]).T).slack.sum()
    equal = np.abs(total - y)[present] <= slack
    if not present.any() or equal.mean() < _LEAST_AGREEMENT:
        return False
    # Zero plus zero is zero in any table, so the label's usual value is no evidence.
    unusual = y[present] != np.median(y)
    if not unusual.any() or equal[unusual].mean() < _LEAST_AGREEMENT:
        return False
    # A term that hardly varies is no part of the leak.
    if (np.ptp(rows.values[list(terms)][:, present], axis=1) <= 2 * slack).any():
        return False
    chance = min(1, max(tie_chance(y[present][unusual]) / 2, 2 * slack / y.std(), 1e-12))
    other_sums = (len(terms) - 1) * math.log(2 * len(rows.values))
    return rows.convinces(-equal[unusual].sum() * math.log(chance) - other_sums)

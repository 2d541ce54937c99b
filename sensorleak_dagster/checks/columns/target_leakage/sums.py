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

# Sums of any length are solved for among this many columns. Wider tables are searched for pairs.
MOST_UNKNOWNS = 100
_PROBES = 48
# Records have errors.
_LEAST_AGREEMENT = 0.98

Terms = dict[int, int]


def sums(rows: Labelled) -> Iterator[Culprit]:
    if rows.numbers is None or len(rows.numeric) < 2:
        return
    y = rows.numbers
    # Spread over the labels, so that rare ones count.
    by_label = np.argsort(y, kind="stable")
    unusual = by_label[y[by_label] != np.median(y)]
    probes = np.concatenate([each[:: len(each) // (_PROBES // 2) + 1] for each in (by_label, unusual)])
    for terms in (*_pairs(rows.matrix[probes], y[probes]), *_solved(rows.matrix, y)):
        total = rows.matrix[:, list(terms)] @ list(terms.values())
        if _adds_up(rows, terms, total, y):
            signed = sorted(terms.items(), key=lambda term: -term[1])
            formula = " ".join(f"{'+' if sign > 0 else '-'} {quote(rows.numeric[at])}" for at, sign in signed)
            description = (
                f"{{is}} in a sum that is the target: {quote(rows.target.column)} is {formula.removeprefix('+ ')}"
            )
            for at in terms:
                yield Culprit(rows.numeric[at], "sum", description, partial(rows.scatter, "the sum", total))


def _pairs(matrix: Array, y: Array) -> Iterator[Terms]:
    """The pairs whose sum and difference come nearest to the label, from three matrix products each."""
    present = ~np.isnan(matrix)
    values, rest = np.where(present, matrix, 0), np.where(present, y[:, None] - matrix, 0)
    shared = present.T.astype(float) @ present
    squares, products = (rest**2).T @ present + present.T @ values**2, 2 * rest.T @ values
    # A copy of the label would pair with any column of zeros.
    idle = ~(values.any(axis=0) & rest.any(axis=0))
    for sign in (1, -1):
        errors = (squares - sign * products) / np.maximum(shared, 1)
        errors[(shared < len(y) / 4) | ~np.isfinite(errors)] = errors[idle] = errors[:, idle] = np.inf
        np.fill_diagonal(errors, np.inf)
        first, second = divmod(int(errors.argmin()), len(errors))
        if first != second:
            yield dict(sorted({first: 1, second: 1}.items())) if sign > 0 else {first: 1, second: -1}


def _solved(matrix: Array, y: Array) -> Iterator[Terms]:
    """The terms that least squares gives a weight of plus or minus one."""
    step = len(y) // (20 * MOST_UNKNOWNS) + 1
    usable = np.flatnonzero(np.isnan(matrix).mean(axis=0) < 0.2)
    values = matrix[::step, usable]
    complete = ~np.isnan(values).any(axis=1)
    if len(usable) <= min(MOST_UNKNOWNS, complete.sum() - 2):
        weights = np.linalg.lstsq(values[complete], y[::step][complete], rcond=None)[0].round()
        terms = {int(at): int(weight) for at, weight in zip(usable, weights, strict=True) if abs(weight) == 1}
        if len(terms) > 2:
            yield terms


def _adds_up(rows: Labelled, terms: Terms, total: Array, y: Array) -> bool:
    present = ~np.isnan(total)
    slack = rows.precision.slack[list(terms)].sum() + Precision(y[:, None]).slack[0]
    equal = np.abs(total - y)[present] <= slack
    if not present.any() or equal.mean() < _LEAST_AGREEMENT:
        return False
    # Zero plus zero is zero in any table, so the label's usual value is no evidence.
    unusual = y[present] != np.median(y)
    if not unusual.any() or equal[unusual].mean() < _LEAST_AGREEMENT:
        return False
    # A term that hardly varies is no part of the leak.
    if (np.ptp(rows.matrix[:, list(terms)][present], axis=0) <= 2 * slack).any():
        return False
    chance = min(1, max(tie_chance(y[present][unusual]) / 2, 2 * slack / y.std(), 1e-12))
    return rows.unlikely(equal[unusual].sum() * math.log(chance) + (len(terms) - 1) * math.log(2 * len(rows.numeric)))

"""Features that are the label again: as it is, recoded, rescaled, binned or slightly blurred."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from sensorleak_dagster.checks.columns.target_leakage.labelled import Labelled, log_orderings
from sensorleak_dagster.checks.culprits import Culprit
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.wording import quote

# A near copy errs in at most this share of the rows, kept within these shares of the errors of guessing.
NEAR_COPY_ERRORS, OF_GUESSING = 0.03, (0.05, 0.1)
# A blurred copy varies about its label by at most this share of the spread of a number, or of the gap between classes.
BLUR_OF_NUMBERS, BLUR_OF_CLASSES = 0.02, 0.06
# Noise about the label's own numbers may be larger, as no sensor centres on those.
BLUR_OF_CODES = 0.15
# The label's very values need less evidence, as few columns hold only those.
_LITERAL_CHANCE = 0.02
_LEAST_ROWS = 4
# A blurred copy of a number is this many times closer to it than an honest lag is.
_CLOSER_THAN_LAG = 10
# The screen takes some rows from each of some classes or ranges of the label, which explain this much of any copy.
_BINS, _ROWS_PER_BIN, _LEAST_EXPLAINED = 8, 30, 0.15
_FEW_LEVELS = 20


class Match(NamedTuple):
    mechanism: str
    # Goes between "is" and the target's name.
    words: str
    evidence: float


def copies(rows: Labelled) -> Iterator[Culprit]:
    for at in _suspects(rows):
        values = rows.values[at]
        kept = rows.by_label[~np.isnan(values[rows.by_label])]
        found, aside = _convincing(rows, at, kept), ""
        if not found and rows.is_number[at] and (code := _sentinel(values[kept])) is not None:
            found, aside = _convincing(rows, at, kept[values[kept] != code]), f", except where it is {code:g}"
        if found:
            chart = partial(rows.scatter, rows.name(at), values) if rows.is_number[at] else None
            yield rows.culprit(at, found.mechanism, f"{found.words} {quote(rows.target.column)}{aside}", chart)


def matches(rows: Labelled, at: int, kept: Array) -> Iterator[Match]:
    """The ways in which a line repeats the label in the rows `kept`, which are in the order of their labels."""
    x, y = rows.values[at, kept], rows.y[kept]
    if len(x) < _LEAST_ROWS or y[0] == y[-1] or x.min() == x.max():
        return
    sizes = _group_sizes(y)
    if _is_literal(rows, at, kept):
        yield Match("copy", "a copy of", log_orderings(sizes))
    exact, blurred = (_recoded_class, _blurred_class) if rows.labels else (_monotone, _blurred_number)
    for find in (exact, blurred) if rows.is_number[at] else (exact,):
        if match := find(rows, at, x, y, sizes):
            yield match


def _convincing(rows: Labelled, at: int, kept: Array) -> Match | None:
    for match in matches(rows, at, kept):
        if rows.convinces(match.evidence):
            return match
        if match.mechanism == "copy":
            alike = 1 if rows.numbers is None else np.isin(rows.values[:, :100], rows.numbers).all(axis=1).sum()
            if match.evidence >= math.log(max(alike, 1) / _LITERAL_CHANCE):
                return match
    return None


def _suspects(rows: Labelled) -> list[int]:
    """The lines whose ranks go with the label in a few rows, and those with too many nulls or ties to tell."""
    y = rows.y[rows.by_label]
    starts = np.flatnonzero(np.diff(y, prepend=np.nan))
    bins = np.split(np.arange(len(y)), starts[1:])[:_BINS] if rows.labels else np.array_split(starts, _BINS)
    bins = [each[:: len(each) // _ROWS_PER_BIN + 1] for each in bins if len(each)]
    sizes = np.array(list(map(len, bins)))
    some = rows.values[:, rows.by_label[np.concatenate(bins)]]
    order, quarter = some.argsort(axis=1), sizes.sum() // 4 + 1
    ranks, ordered = order.argsort(axis=1) - (sizes.sum() - 1) / 2, np.take_along_axis(some, order, axis=1)
    explained = (np.add.reduceat(ranks, sizes.cumsum() - sizes, axis=1) ** 2 / sizes).sum(axis=1)
    unclear = ~(ordered[:, quarter:] > ordered[:, :-quarter]).all(axis=1)
    return np.flatnonzero(unclear | (explained >= _LEAST_EXPLAINED * (ranks**2).sum(axis=1))).tolist()


def _sentinel(x: Array) -> float | None:
    """The value that most breaks the run of `x` along the labels, unless it is just one level of a coarse scale."""
    values, codes = np.unique(x, return_inverse=True)
    if len(values) < 3:
        return None
    jumps = np.diff(x, prepend=x[0], append=x[-1]) ** 2
    worst = np.bincount(codes, jumps[1:] + jumps[:-1]).argmax()
    code, rest = float(values[worst]), np.delete(values, worst)
    return code if len(rest) > _FEW_LEVELS or code < 0 <= rest[0] or np.abs(rest - code).min() > np.ptp(rest) else None


def _group_sizes(ordered: Array) -> Array:
    return np.diff(np.flatnonzero(np.diff(ordered)), prepend=-1, append=len(ordered) - 1)


def _is_literal(rows: Labelled, at: int, kept: Array) -> bool:
    if rows.is_number[at] and rows.numbers is not None:
        x, y = rows.values[at, kept], rows.numbers[kept]
        return bool(((x == y) | (x == y.astype(np.float32)) | (x.astype(np.float32) == y)).all())
    values, labels = rows.rows[rows.sources[at]], rows.rows[rows.target.name]
    return values.dtype == labels.dtype and bool((values[kept] == labels[kept]).all())


def _recoded_class(rows: Labelled, at: int, x: Array, y: Array, sizes: Array) -> Match | None:
    """Each class has one value of its own, or shares it with whole other classes."""
    if len(np.unique(x[:: len(x) // (8 * len(sizes) + 100) + 1])) > len(sizes):
        return None
    values, codes, value_sizes = np.unique(x, return_inverse=True, return_counts=True)
    if len(values) > len(sizes):
        return None
    pairs, counts = np.unique(y * len(values) + codes, return_counts=True)
    classes = pairs // len(values)
    # Shuffled labels give this very table with its hypergeometric chance.
    evidence = log_orderings(value_sizes) - math.lgamma(len(values) + 1) * (len(values) == len(sizes))
    if len(pairs) == len(sizes):
        # Classes of one row each would be a function of anything.
        merged = len(sizes) * math.log(len(values)) * (len(values) < len(sizes))
        return Match("recoding", "a recoding of", evidence - merged)
    weighted = counts * (rows.class_sizes / np.maximum(np.bincount(rows.y, minlength=len(rows.labels)), 1))[classes]
    best = np.zeros(len(values))
    np.maximum.at(best, pairs % len(values), weighted)
    errors, guessing = weighted.sum() - best.sum(), weighted.sum() - np.bincount(classes, weighted).max()
    allowed = np.clip(NEAR_COPY_ERRORS * weighted.sum() / guessing, *OF_GUESSING) * guessing
    if not errors <= allowed or rows.lag_error(at) < 1:
        return None
    evidence -= sum(log_orderings(counts[classes == code]) for code in np.unique(classes))
    return Match("near_copy", f", in {best.sum() / weighted.sum():.1%} of rows, a copy of", evidence)


def _blurred_class(rows: Labelled, at: int, x: Array, y: Array, sizes: Array) -> Match | None:
    if len(sizes) * 2 > len(x):
        return None
    means = np.add.reduceat(x, np.cumsum(sizes) - sizes) / sizes
    blur = np.abs(x - np.repeat(means, sizes))
    gap = np.diff(np.sort(means)).min()
    spread = math.sqrt((blur @ blur) / (len(x) - len(sizes)))
    slight = spread <= BLUR_OF_CLASSES * gap and blur.max() < gap / 2
    if not slight and rows.numbers is not None and spread <= BLUR_OF_CODES * gap and blur.max() < 6 * spread:
        codes = np.array(rows.labels, dtype=float)[np.unique(y)]
        slight = rows.lag_error(at) == 1 and (np.abs(means - codes) <= 4 * spread / np.sqrt(sizes)).all()
    evidence = log_orderings(sizes) - math.lgamma(len(sizes) + 1)
    return Match("near_copy", ", but for slight noise, a recoding of", evidence) if slight else None


def _monotone(rows: Labelled, at: int, x: Array, y: Array, sizes: Array) -> Match | None:
    """No two rows are ordered one way by the feature and the other way by the label."""
    starts = np.cumsum(sizes) - sizes
    low, high = np.minimum.reduceat(x, starts), np.maximum.reduceat(x, starts)
    if not ((low[1:] >= high[:-1]).all() or (high[1:] <= low[:-1]).all()):
        return None
    value_sizes = _group_sizes(np.sort(x))
    # A switch that is on for every large label and for some others is a cause, not a function.
    if (low != high).any() and len(value_sizes) * 2 < len(sizes):
        return None
    # A running total or a countdown is a monotone function of any clock.
    steps = np.diff(rows.y)
    if rows.splits.policy.time and ((steps >= 0).all() or (steps <= 0).all()) and _unexplained(x, y) > 1e-6:
        return None
    # Numbers may rise or fall with the label. Texts, such as the names of its bins, may come in any order.
    is_text = not (rows.is_number[at] or rows.rows[rows.sources[at]].dtype.is_temporal())
    orders = math.lgamma(len(value_sizes) + 1) if is_text else math.log(2)
    return Match("monotone", "a monotone function of", min(log_orderings(sizes), log_orderings(value_sizes)) - orders)


def _blurred_number(rows: Labelled, at: int, x: Array, y: Array, sizes: Array) -> Match | None:
    # Rows that share a label, such as zero, can agree with an honest feature.
    informative = np.repeat(sizes < sizes.max() if sizes.max() > 1 else sizes > 0, sizes)
    if informative.sum() < _LEAST_ROWS:
        return None
    x, y = x[informative], y[informative]
    evidence = -(len(y) - 2) * math.log(BLUR_OF_NUMBERS * 5)
    equal, blur = np.mean(np.abs(x - y) <= 1e-6 * np.abs(y)), _unexplained(x, y)
    if equal >= 0.5 and len(sizes) * 10 > len(y) and rows.lag_error(at) == 1:
        return Match("near_copy", f", in {equal:.0%} of rows, a copy of", evidence)
    if blur > BLUR_OF_NUMBERS or blur > rows.lag_error(at) / _CLOSER_THAN_LAG:
        return None
    # A few huge values can make the line fit, but not the ranks.
    slight = _unexplained(pl.Series(x).rank().to_numpy(), pl.Series(y).rank().to_numpy()) <= 5 * BLUR_OF_NUMBERS
    return Match("near_copy", ", but for slight noise, a copy of", evidence) if slight else None


def _unexplained(x: Array, y: Array) -> float:
    """The spread about the best line, as a share of the whole."""
    x, y = x - x.mean(), y - y.mean()
    scale = (x @ x) * (y @ y)
    return math.sqrt(max(1 - (x @ y) ** 2 / scale, 0)) if scale else 1

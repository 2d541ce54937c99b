"""Features that are the label again: as it is, recoded, rescaled, binned or slightly blurred."""

import math
from collections.abc import Iterator
from functools import partial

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

Verdict = tuple[str, str] | None


def copies(rows: Labelled) -> Iterator[Culprit]:
    by_label = np.argsort(rows.y, kind="stable")
    position = {column: index for index, column in enumerate(rows.numeric)}
    for column in rows.features:
        values = rows.matrix[:, position[column]] if column in position else _as_numbers(rows, column)
        if values is None:
            continue
        kept = by_label[~np.isnan(values[by_label])]
        x, y = values[kept], rows.y[kept]
        if len(x) < _LEAST_ROWS or y[0] == y[-1] or x.min() == x.max():
            continue
        if _is_literal(rows, column, y):
            verdict: Verdict = ("copy", "{is} a copy of")
        elif rows.labels:
            verdict = _recoded_class(rows, x, y) or (_blurred_class(rows, x, y) if column in position else None)
        else:
            verdict = _monotone(rows, x, y, is_text=rows.rows[column].dtype == pl.String)
            verdict = verdict or (_blurred_number(rows, x, y) if column in position else None)
        if verdict:
            chart = partial(rows.scatter, column, values) if column in position else None
            yield Culprit(column, verdict[0], f"{verdict[1]} {quote(rows.target.column)}", chart)


def _as_numbers(rows: Labelled, column: str) -> Array | None:
    """Times as ticks, and texts as their places in the order of their first labels."""
    values = rows.rows[column]
    if values.dtype.is_temporal():
        return values.to_physical().cast(pl.Float64).to_numpy()
    if values.dtype != pl.String:
        return None
    texts = values.gather(np.argsort(rows.y, kind="stable")).drop_nulls().unique(maintain_order=True)
    return values.cast(pl.Enum(texts)).to_physical().cast(pl.Float64).to_numpy()


def _group_sizes(ordered: Array) -> Array:
    return np.diff(np.flatnonzero(np.diff(ordered)), prepend=-1, append=len(ordered) - 1)


def _is_literal(rows: Labelled, column: str, y: Array) -> bool:
    values, labels = rows.rows[column], rows.rows[rows.target.name]
    if column in rows.numeric and rows.numbers is not None:
        common = pl.Float32 if pl.Float32 in (values.dtype, labels.dtype) else pl.Float64
        values, labels = values.cast(common), labels.cast(common)
    if values.dtype != labels.dtype or not (values == labels).all():
        return False
    alike = 1 if rows.numbers is None else np.isin(rows.matrix[:100], rows.numbers).all(axis=0).sum()
    return math.log(max(alike, 1)) - log_orderings(_group_sizes(y)) <= math.log(_LITERAL_CHANCE)


def _recoded_class(rows: Labelled, x: Array, y: Array) -> Verdict:
    """Each class has one value of its own, or shares it with whole other classes."""
    sizes = _group_sizes(y)
    if len(np.unique(x[:: len(x) // (8 * len(sizes) + 100) + 1])) > len(sizes):
        return None
    values, codes, value_sizes = np.unique(x, return_inverse=True, return_counts=True)
    if len(values) > len(sizes):
        return None
    pairs, counts = np.unique(y * len(values) + codes, return_counts=True)
    classes = pairs // len(values)
    # Shuffled labels give this very table with its hypergeometric chance.
    log_chance = (
        sum(log_orderings(counts[classes == code]) for code in np.unique(classes)) if len(pairs) > len(sizes) else 0
    )
    log_chance += log_orderings(np.ones(len(values))) * (len(values) == len(sizes)) - log_orderings(value_sizes)
    if len(pairs) == len(sizes):
        # Classes of one row each would be a function of anything.
        merged = len(sizes) * math.log(len(values)) * (len(values) < len(sizes))
        return ("recoding", "{is} a recoding of") if rows.unlikely(log_chance + merged) else None
    weighted = counts * (rows.class_sizes / np.maximum(np.bincount(rows.y, minlength=len(rows.labels)), 1))[classes]
    best = np.zeros(len(values))
    np.maximum.at(best, pairs % len(values), weighted)
    errors, guessing = weighted.sum() - best.sum(), weighted.sum() - np.bincount(classes, weighted).max()
    allowed = np.clip(NEAR_COPY_ERRORS * weighted.sum() / guessing, *OF_GUESSING) * guessing
    if errors <= allowed and not rows.persists and rows.unlikely(log_chance):
        return "near_copy", f"{{is}}, in {best.sum() / weighted.sum():.1%} of rows, a copy of"
    return None


def _blurred_class(rows: Labelled, x: Array, y: Array) -> Verdict:
    sizes = _group_sizes(y)
    means = np.add.reduceat(x, np.cumsum(sizes) - sizes) / sizes
    blur = np.abs(x - np.repeat(means, sizes))
    gap = np.diff(np.sort(means)).min()
    if len(sizes) * 2 > len(x):
        return None
    spread = math.sqrt((blur @ blur) / (len(x) - len(sizes)))
    slight = spread <= BLUR_OF_CLASSES * gap and blur.max() < gap / 2
    if not slight and rows.numbers is not None and spread <= BLUR_OF_CODES * gap and blur.max() < 6 * spread:
        codes = np.array(rows.labels, dtype=float)[np.unique(y)]
        slight = not rows.persists and (np.abs(means - codes) <= 4 * spread / np.sqrt(sizes)).all()
    if slight and rows.unlikely(log_orderings(np.ones(len(sizes))) - log_orderings(sizes)):
        return "near_copy", "{is}, but for slight noise, a recoding of"
    return None


def _monotone(rows: Labelled, x: Array, y: Array, *, is_text: bool) -> Verdict:
    """No two rows are ordered one way by the feature and the other way by the label."""
    sizes = _group_sizes(y)
    starts = np.cumsum(sizes) - sizes
    low, high = np.minimum.reduceat(x, starts), np.maximum.reduceat(x, starts)
    if not ((low[1:] >= high[:-1]).all() or (high[1:] <= low[:-1]).all()):
        return None
    value_sizes = _group_sizes(np.sort(x))
    # A switch that is on for every large label and for some others is a cause, not a function.
    if (low != high).any() and len(value_sizes) * 2 < len(sizes):
        return None
    if rows.only_rises and np.abs(np.corrcoef(x, y)[0, 1]) < 1 - 1e-12:
        return None
    # Numbers may rise or fall with the label. Texts, such as the names of its bins, may come in any order.
    log_orders = math.lgamma(len(value_sizes) + 1) if is_text else math.log(2)
    unlikely = rows.unlikely(log_orders - min(log_orderings(sizes), log_orderings(value_sizes)))
    return ("monotone", "{is} a monotone function of") if unlikely else None


def _blurred_number(rows: Labelled, x: Array, y: Array) -> Verdict:
    sizes = _group_sizes(y)
    # Rows that share a label, such as zero, can agree with an honest feature.
    informative = np.repeat(sizes < sizes.max() if sizes.max() > 1 else sizes > 0, sizes)
    if informative.sum() < _LEAST_ROWS:
        return None
    x, y = x[informative], y[informative]
    equal = np.mean(np.abs(x - y) <= 1e-6 * np.abs(y))
    if equal >= 0.5 and len(sizes) * 10 > len(y) and not rows.persists:
        verdict = "near_copy", f"{{is}}, in {equal:.0%} of rows, a copy of"
    elif (
        _unexplained(x, y) <= min(BLUR_OF_NUMBERS, rows.error_of_lag / _CLOSER_THAN_LAG)
        and _unexplained(_ranks(x), _ranks(y)) <= 5 * BLUR_OF_NUMBERS
    ):
        verdict = "near_copy", "{is}, but for slight noise, a copy of"
    else:
        return None
    return verdict if rows.unlikely((len(y) - 2) * math.log(BLUR_OF_NUMBERS * 5)) else None


def _ranks(values: Array) -> Array:
    return pl.Series(values).rank().to_numpy()


def _unexplained(x: Array, y: Array) -> float:
    """The spread about the best line, as a share of the whole."""
    x, y = x - x.mean(), y - y.mean()
    scale = (x @ x) * (y @ y)
    return math.sqrt(max(1 - (x @ y) ** 2 / scale, 0)) if scale else 1

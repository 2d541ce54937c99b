"""Features that are an exact function of the label on one side, or in some streams, and not elsewhere.

A good sensor is exact in a few rows by luck. So besides shuffled labels there is a second null model: the feature
follows the label equally well everywhere, and rows are dealt to the parts at random.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import narwhals as nw
import numpy as np

from sensorleak_dagster.checks.columns.target_leakage.label_copies import matches
from sensorleak_dagster.checks.columns.target_leakage.labelled import Labelled
from sensorleak_dagster.checks.culprits import Culprit
from sensorleak_dagster.dataset.layout import PARTITION, among
from sensorleak_dagster.stats.arrays import Array, codes
from sensorleak_dagster.wording import count, listing, quote


def partial_copies(rows: Labelled) -> Iterator[Culprit]:
    partitions = rows.rows[PARTITION].to_numpy()
    for at, words, inside in _exact_parts(rows, codes(partitions), are_sides=True):
        sides = np.unique(partitions[inside]).tolist()
        names = listing(dict.fromkeys(rows.splits.layout.labels[side] for side in sides))
        yield _culprit(rows, at, f"{words} in the rows of {names}", inside, among(sides))
    streams = codes(*rows.rows[:, rows.streams]) if rows.streams else np.zeros_like(partitions)
    for at, words, inside in _exact_parts(rows, streams, are_sides=False):
        ids = rows.rows[:, rows.streams].filter(inside).unique(maintain_order=True)
        where = nw.all_horizontal(
            *(nw.col(key.name).is_in(key.drop_nulls().to_list()) for key in ids), ignore_nulls=False
        )
        examples = listing((", ".join(map(str, key)) for key in ids.iter_rows()), 3)
        what = f"{words} in {ids.height:,} of {count(streams.max() + 1, 'stream')} ({examples})"
        yield replace(_culprit(rows, at, what, inside, where), reads=rows.streams)


def _culprit(rows: Labelled, at: int, what: str, inside: Array, where: nw.Expr) -> Culprit:
    chart = partial(rows.scatter, rows.name(at), np.where(inside, rows.values[at], np.nan))
    return rows.culprit(at, "partial_copy", what, chart if rows.is_number[at] else None, where)


def _exact_parts(rows: Labelled, parts: Array, *, are_sides: bool) -> Iterator[tuple[int, str, Array]]:
    """Each line that repeats the label in some parts, with the words for how, and the rows of those parts."""
    if not parts.any():
        return
    wrong, steps = _wrong_steps(rows, rows.values, parts)
    suspects = np.flatnonzero(((wrong == 0) & (steps > 1)).any(axis=1))
    by_chance, of = _wrong_steps(rows, rows.values[suspects], np.random.default_rng(0).permutation(parts))
    per_step = -np.log1p(-by_chance.sum(axis=1) / (of.sum(axis=1) + 1))
    evidence = (steps * (wrong == 0))[suspects] * per_step[:, None] - np.log(parts.max() + 1)
    for at, each in zip(suspects.tolist(), evidence, strict=True):
        # A part counts if hardly any of so many would be exact by luck.
        exact = each > np.log(100)
        if each[exact].sum() < rows.least:
            continue
        # Each stream may have a function of its own. So has any clock of a countdown, which only times can rule out.
        for inside in [exact[parts], parts == each.argmax()][: 2 if rows.splits.policy.time else 1]:
            kept = rows.by_label[(inside & ~np.isnan(rows.values[at]))[rows.by_label]]
            match = next(matches(rows, at, kept), None)
            # The label's very values convince even if it persists. But in one of many streams, or at a single change
            # of class, an honest alarm may go off at just the right row.
            trusted = not rows.labels or (are_sides and np.count_nonzero(np.diff(rows.y[inside])) > 1)
            literal = match and match.mechanism == "copy" and trusted and match.evidence >= rows.least
            if match and (literal or rows.convinces(match.evidence, inside)):
                yield at, f"{match.words} {quote(rows.target.column)}", exact[parts]
                break


def _wrong_steps(rows: Labelled, values: Array, parts: Array) -> tuple[Array, Array]:
    """For each line and part: how many steps from one label to the next no exact function would take, of how many.

    Such a step changes the value within a class, or goes against the others along a numeric label.
    """
    order = rows.by_label[np.argsort(parts[rows.by_label], kind="stable")]
    firsts = np.diff(parts[order], prepend=-1) > 0
    counted = ~firsts & ((np.diff(rows.y[order], prepend=0) == 0) == bool(rows.labels))
    ordered = values.take(order, axis=1)
    before = np.roll(ordered, 1, axis=1)
    up, down, level = (
        np.add.reduceat(step(ordered, before) & counted, np.flatnonzero(firsts), axis=1, dtype=np.int32)
        for step in (np.greater, np.less, np.equal)
    )
    return (up + down, up + down + level) if rows.labels else (np.minimum(up, down), up + down)

"""Fields that are filled, and flags that are raised, for one outcome only."""

from collections.abc import Iterator
from functools import partial

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.charts import Bars, BarSeries
from sensorleak_dagster.checks.columns.target_leakage.labelled import Labelled, log_orderings
from sensorleak_dagster.checks.culprits import Culprit
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.wording import count, quote

# Records have errors. Other outcomes may come this often, as a share of how often they come in all rows.
FILLED_EXCEPTIONS, FLAG_EXCEPTIONS = 0.05, 0.02
# A flag has one value in more than this share of the commonest class.
_RESTING = 0.8
_CHART_OUTCOMES = 6


def filled_for_one_outcome(rows: Labelled) -> Iterator[Culprit]:
    gaps = np.isnan(rows.values)
    for column, lines in rows.lines.items():
        # A window is filled if any of it is, since its length may honestly go with the class.
        filled = ~gaps[lines.ravel()].all(axis=0)
        if filled.all() or not filled.any():
            continue
        dtype, at = rows.rows[column].dtype, int(lines.min())
        where = (nw.col(column) != "").fill_null(False) if dtype == pl.String else ~nw.col(column).is_null()
        if not rows.labels:
            if description := _filled_at_one_end(rows, at, filled):
                yield Culprit(column, "filled_for_outcome", description, where=where)
            continue
        for state, marked, marks in (("filled", filled, where), ("empty", ~filled, ~where)):
            sizes = _pure_sizes(rows, at, marked, None if dtype.is_nested() else marks, FILLED_EXCEPTIONS)
            # Warm-up rows and outages also leave gaps in one class, but not in nearly all of it.
            least = 0 if state == "filled" else 1 - FILLED_EXCEPTIONS
            if sizes is not None and sizes.max() >= least * rows.class_sizes[sizes.argmax()]:
                chart = partial(_chart, rows, f"{column} is {state}", sizes)
                yield Culprit(
                    column, f"{state}_for_outcome", f"{{is}} {state} {_only_where(rows, sizes)}", chart, where
                )


def flags(rows: Labelled) -> Iterator[Culprit]:
    """Values that rest, and move only for a rare class."""
    # Of two classes the smaller is rare; of more, one with under half of an even share.
    rare = rows.class_sizes / rows.class_sizes.sum() <= 0.5 / (len(rows.labels) if len(rows.labels) > 2 else 1)
    if not rare.any():
        return
    ordinary = np.flatnonzero(rows.y == rows.y.min())
    ordinary = ordinary[:: len(ordinary) // 50 + 1]
    sample = rows.values[:, ordinary]
    present = np.count_nonzero(~np.isnan(sample), axis=1)
    resting = sample == np.sort(sample, axis=1)[np.arange(len(sample)), present // 2, None]
    for at in np.flatnonzero(resting.sum(axis=1) > _RESTING * present).tolist():
        column, row = rows.rows[rows.sources[at]], int(ordinary[resting[at].argmax()])
        raised = np.abs(rows.values[at] - rows.values[at, row]) > 0
        if column.dtype.is_temporal() or not raised.any():
            continue
        usual = (
            rows.values[at, row]
            if column.dtype.is_nested() and rows.is_number[at]
            else column[row : row + 1].to_list()[0]
        )
        where = None if column.dtype.is_nested() else (nw.col(column.name) != usual).fill_null(False)
        sizes = _pure_sizes(rows, at, raised, where, FLAG_EXCEPTIONS)
        if sizes is not None and rare[sizes.argmax()]:
            chart = partial(_chart, rows, f"{rows.name(at)} is not {usual}", sizes)
            yield rows.culprit(at, "flag", f"other than {quote(usual)} {_only_where(rows, sizes)}", chart, where)


def _evidence(marked: Array, outcome: Array) -> float:
    """From the chance that shuffled labels put this many marked rows in the outcome. Purer tables add little to it."""
    table = np.bincount(outcome * 2 + marked, minlength=4).reshape(2, 2)
    return log_orderings(table.sum(axis=0)) - log_orderings(table[0]) - log_orderings(table[1])


def _is_pure(marked_sizes: Array, sizes: Array, exceptions: float) -> bool:
    code = marked_sizes.argmax()
    return bool(1 - marked_sizes[code] / marked_sizes.sum() <= exceptions * (1 - sizes[code] / sizes.sum()))


def _pure_sizes(rows: Labelled, at: int, marked: Array, where: nw.Expr | None, exceptions: float) -> Array | None:
    """The marked rows of each class in the whole table, if they are of one class beyond chance.

    They are counted by `where`, or else estimated from the sample.
    """
    classes = len(rows.labels)
    sizes, drawn = np.bincount(rows.y[marked], minlength=classes), np.bincount(rows.y, minlength=classes)
    # A sample may hold more than its share of the exceptions.
    if not _is_pure(sizes, drawn, exceptions * (3 if rows.sampled else 1)):
        return None
    if not rows.convinces(_evidence(marked, rows.y == sizes.argmax()) - np.log(classes)):
        return None
    if where is None:
        sizes = (sizes * rows.class_sizes / np.maximum(drawn, 1)).round().astype(int)
    elif rows.sampled:
        name = rows.target.name
        marked_rows = rows.splits.frame(rows.sources[at], name).filter(where).drop_nulls([name])
        counted = rows.splits.collect(marked_rows.group_by(name).agg(nw.len().alias("__sl_rows")))
        sizes = np.bincount(rows.codes(counted[name]), counted["__sl_rows"], classes).astype(int)
    # The previous value of a persistent label has few exceptions too, and is honest.
    return sizes if _is_pure(sizes, rows.class_sizes, exceptions * (rows.lag_error(at) == 1)) else None


def _only_where(rows: Labelled, sizes: Array) -> str:
    outcome = f"{quote(rows.target.column)} is {quote(rows.labels[sizes.argmax()])}"
    if sizes.max() == sizes.sum():
        return f"only where {outcome} ({count(sizes.sum(), 'row')})"
    return f"almost only where {outcome} ({sizes.max():,} of {count(sizes.sum(), 'such row')})"


def _filled_at_one_end(rows: Labelled, at: int, filled: Array) -> str | None:
    """For numbers, the outcome is the upper or the lower half of the labels, or less."""
    for sign, side in ((1, "at least"), (-1, "at most")):
        y = sign * rows.y
        bound = np.quantile(y[filled], FLAG_EXCEPTIONS, method="lower")
        outcome = y >= bound
        # Where the field marks the outcome exactly, its size does not matter, but warm-up rows can do that too.
        narrow = outcome.mean() <= 0.5 or ((outcome == filled).all() and rows.lag_error(at) == 1)
        if narrow and rows.convinces(_evidence(filled, outcome) - np.log(2 * filled.sum())):
            only = "only" if outcome[filled].all() else "almost only"
            return f"{{is}} filled {only} where {quote(rows.target.column)} is {side} {sign * bound:.4g}"
    return None


def _chart(rows: Labelled, condition: str, sizes: Array) -> Bars:
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_CHART_OUTCOMES])
    shares = (100 * sizes / rows.class_sizes)[shown].tolist()
    names = [f"{rows.target.column} = {rows.labels[code]}" for code in shown]
    return Bars(f"Rows in which {condition}", "% of the class", names, [BarSeries(condition, "leak", shares)])

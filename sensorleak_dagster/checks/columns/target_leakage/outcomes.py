"""Fields that are filled, and flags that are raised, for one outcome only."""

from collections.abc import Iterator
from functools import partial
from typing import Any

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
_CHART_OUTCOMES = 6


def filled_for_one_outcome(rows: Labelled) -> Iterator[Culprit]:
    for column in rows.features:
        values = rows.rows[column]
        text = values.dtype == pl.String
        if not (text or values.has_nulls()):
            continue
        filled = (values != "").fill_null(False).to_numpy() if text else values.is_not_null().to_numpy()
        if filled.all() or not filled.any():
            continue
        where = (nw.col(column) != "").fill_null(False) if text else ~nw.col(column).is_null()
        if not rows.labels:
            if description := _filled_at_one_end(rows, filled):
                yield Culprit(column, "filled_for_outcome", description, where=where)
            continue
        for state, marked, marks in (("filled", filled, where), ("empty", ~filled, ~where)):
            sizes = _pure_sizes(rows, column, marked, marks, FILLED_EXCEPTIONS)
            # Warm-up rows and outages also leave gaps in one class, but not in nearly all of it.
            least = 0 if state == "filled" else 1 - FILLED_EXCEPTIONS
            if sizes is not None and sizes.max() >= least * rows.class_sizes[sizes.argmax()]:
                chart = partial(_chart, rows, f"{column} is {state}", sizes)
                yield Culprit(
                    column, f"{state}_for_outcome", f"{{is}} {state} {_only_where(rows, sizes)}", chart, where
                )


def flags(rows: Labelled) -> Iterator[Culprit]:
    """Columns that rest at one value, and leave it only for a rare class."""
    if not rows.labels:
        return
    # Of two classes the smaller is rare; of more, one with under half of an even share.
    rare = rows.class_sizes / rows.class_sizes.sum() <= (0.5 if len(rows.labels) == 2 else 0.5 / len(rows.labels))
    ordinary = np.flatnonzero(rows.y == 0)
    sample = rows.rows[ordinary[:: len(ordinary) // 50 + 1]]
    for column in rows.features if rare.any() else ():
        values = rows.rows[column]
        if not (column in rows.numeric or values.dtype == pl.String):
            continue
        usual = _resting_value(sample[column])
        if usual is None:
            continue
        raised, where = (values != usual).fill_null(False).to_numpy(), (nw.col(column) != usual).fill_null(False)
        sizes = _pure_sizes(rows, column, raised, where, FLAG_EXCEPTIONS) if raised.any() else None
        if sizes is not None and rare[sizes.argmax()]:
            description = f"{{is}} other than {quote(usual)} {_only_where(rows, sizes)}"
            yield Culprit(column, "flag", description, partial(_chart, rows, f"{column} is not {usual}", sizes), where)


def _resting_value(values: pl.Series) -> Any:
    present = values.drop_nulls().to_list()
    usual = max(present[:5], key=present.count, default=None)
    return usual if present.count(usual) > 0.8 * len(present) else None


def _log_chance(marked: Array, outcome: Array) -> float:
    """The chance that shuffled labels put this many marked rows in the outcome. Purer tables add next to nothing."""
    table = np.bincount(outcome * 2 + marked, minlength=4).reshape(2, 2)
    return log_orderings(table[0]) + log_orderings(table[1]) - log_orderings(table.sum(axis=0))


def _is_pure(marked_sizes: Array, sizes: Array, exceptions: float) -> bool:
    code = marked_sizes.argmax()
    return bool(1 - marked_sizes[code] / marked_sizes.sum() <= exceptions * (1 - sizes[code] / sizes.sum()))


def _pure_sizes(rows: Labelled, column: str, marked: Array, where: nw.Expr, exceptions: float) -> Array | None:
    """The marked rows of each class in the whole table, if they are of one class beyond chance."""
    classes = len(rows.labels)
    # The previous value of a persistent label has few exceptions too, and is honest.
    exceptions = 0 if rows.persists else exceptions
    sizes = np.bincount(rows.y[marked], minlength=classes)
    # A sample may hold more than its share of the exceptions.
    if not _is_pure(sizes, np.bincount(rows.y, minlength=classes), exceptions * (3 if rows.sampled else 1)):
        return None
    if not rows.unlikely(_log_chance(marked, rows.y == sizes.argmax()) + np.log(classes)):
        return None
    if rows.sampled:
        name = rows.target.name
        marked_rows = rows.splits.frame(column, name).filter(where).drop_nulls([name])
        counted = rows.splits.collect(marked_rows.group_by(name).agg(nw.len().alias("__sl_rows")))
        sizes = np.bincount(rows.codes(counted[name]), counted["__sl_rows"], classes).astype(int)
    return sizes if _is_pure(sizes, rows.class_sizes, exceptions) else None


def _only_where(rows: Labelled, sizes: Array) -> str:
    outcome = rows.outcome(int(sizes.argmax()))
    if sizes.max() == sizes.sum():
        return f"only where {outcome} ({count(sizes.sum(), 'row')})"
    return f"almost only where {outcome} ({sizes.max():,} of {count(sizes.sum(), 'such row')})"


def _filled_at_one_end(rows: Labelled, filled: Array) -> str | None:
    """For numbers, the outcome is the upper or the lower half of the labels, or less."""
    for sign, side in ((1, "at least"), (-1, "at most")):
        y = sign * rows.y
        bound = np.quantile(y[filled], FLAG_EXCEPTIONS, method="lower")
        outcome = y >= bound
        # Where the field marks the outcome exactly, its size does not matter, but warm-up rows can do that too.
        narrow = outcome.mean() <= 0.5 or ((outcome == filled).all() and not rows.persists)
        if narrow and rows.unlikely(_log_chance(filled, outcome) + np.log(2 * filled.sum())):
            only = "only" if outcome[filled].all() else "almost only"
            return f"{{is}} filled {only} where {quote(rows.target.column)} is {side} {sign * bound:.4g}"
    return None


def _chart(rows: Labelled, condition: str, sizes: Array) -> Bars:
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_CHART_OUTCOMES])
    shares = (100 * sizes / rows.class_sizes)[shown].tolist()
    names = [f"{rows.target.column} = {rows.labels[code]}" for code in shown]
    return Bars(f"Rows in which {condition}", "% of the class", names, [BarSeries(condition, "leak", shares)])

"""Guilty columns, each with its mechanism, as one measurement."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product

import narwhals as nw
import polars as pl

from sensorleak_dagster.charts import Chart
from sensorleak_dagster.checks.base import Affected, Measurement
from sensorleak_dagster.checks.counting import count_affected, gather_details
from sensorleak_dagster.dataset.layout import Pair, among
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.engines import Frame, first_rows
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.wording import count, listing, verb

MOST_SENTENCES = 4
_DETAILS = ["test_row", "column", "value", "mechanism", "explanation"]
# Query planners take very long over one condition on thousands of columns.
_BATCH = 20


@dataclass(frozen=True)
class Culprit:
    """`description` completes a sentence about the column. `{is}`, `{was}` and `{has}` at its start agree in number.

    The rows that carry the leak are those that have a value, narrowed by `where`, which may read `reads` too.
    """

    column: str
    mechanism: str
    description: str
    chart: Callable[[], Chart] | None = None
    where: nw.Expr | None = None
    reads: Sequence[str] = ()
    # False where the evidence is short of proof.
    proven: bool = True
    # Where in a window the leak is, such as `X[:, 3]`.
    places: Sequence[str] = ()

    @property
    def carried(self) -> nw.Expr:
        present = ~nw.col(self.column).is_null()
        return present if self.where is None else present & self.where


def blame(splits: Splits, culprits: Iterable[Culprit], cleared: str) -> Measurement:
    """Each feature is blamed for the first of its descriptions. `cleared` is the summary if none is guilty."""
    first: dict[str, Culprit] = {}
    places: dict[str, list[str]] = {}
    for culprit in culprits:
        first.setdefault(culprit.column, culprit)
        places.setdefault(culprit.column, []).extend(culprit.places)
    guilty = [first[column] for column in splits.features if column in first]
    batches = [guilty[at : at + _BATCH] for at in range(0, len(guilty), _BATCH)]
    parts = list(product(splits.pairs, batches))
    return Measurement(
        found=bool(guilty),
        summary=_summary(guilty) or cleared,
        affected=_affected(splits, batches),
        proven=any(culprit.proven for culprit in guilty),
        columns=[culprit.column for culprit in guilty],
        places=places,
        metrics={"leaking_columns": len(guilty)},
        details=lambda limit: gather_details(parts, lambda part, most: _details(splits, *part, most), limit, _DETAILS),
        chart=next((culprit.chart for culprit in guilty if culprit.chart), None),
    )


def _sentence(columns: Sequence[str], description: str) -> str:
    for singular, plural in (("is", "are"), ("was", "were"), ("has", "have")):
        if description.startswith(marker := f"{{{singular}}}"):
            description = verb(len(columns), singular, plural) + description.removeprefix(marker)
    return f"{listing(columns)} {description}."


def _summary(guilty: Sequence[Culprit]) -> str:
    by_description: dict[str, list[str]] = {}
    for culprit in guilty:
        by_description.setdefault(culprit.description, []).append(culprit.column)
    sentences = [_sentence(columns, description) for description, columns in by_description.items()][:MOST_SENTENCES]
    if rest := sum(map(len, list(by_description.values())[MOST_SENTENCES:])):
        sentences.append(f"The details name {count(rest, 'more column')}.")
    return " ".join(sentences)


def _carriers(splits: Splits, guilty: Sequence[Culprit], side: nw.Expr) -> Frame:
    """The rows of one side that carry any of the leaks."""
    columns = [column for culprit in guilty for column in (culprit.column, *culprit.reads)]
    carried = nw.any_horizontal(*(culprit.carried for culprit in guilty), ignore_nulls=False)
    return splits.frame(ROW, *columns).filter(side, carried)


def _affected(splits: Splits, batches: Sequence[Sequence[Culprit]]) -> Affected:
    def among_these(chosen: Sequence[Sequence[Culprit]]) -> Affected:
        return count_affected(splits, [_carriers(splits, batch, among(splits.heldout_partitions)) for batch in chosen])

    # The first columns usually account for every row already.
    affected = among_these(batches[:1])
    return affected if len(batches) < 2 or affected.rows == splits.heldout_rows else among_these(batches)


def _details(splits: Splits, pair: Pair, guilty: Sequence[Culprit], limit: int | None) -> pl.DataFrame:
    flags = {f"__sl_carried_{number}": culprit.carried for number, culprit in enumerate(guilty)}
    frame = _carriers(splits, guilty, pair.is_heldout)
    rows = splits.collect(first_rows(frame.with_columns(**flags), limit, ROW))
    parts = [
        rows.filter(flag).select(
            test_row=ROW,
            column=pl.lit(culprit.column),
            value=pl.lit(None, pl.String) if rows[culprit.column].dtype.is_nested() else _text(rows, culprit.column),
            mechanism=pl.lit(culprit.mechanism),
            explanation=pl.lit(_sentence([culprit.column], culprit.description)),
        )
        for flag, culprit in zip(flags, guilty, strict=True)
    ]
    return splits.labelled(pl.concat(parts).sort("test_row", maintain_order=True), pair)


def _text(rows: pl.DataFrame, column: str) -> pl.Expr:
    values = pl.col(column)
    return values.dt.to_string("polars") if rows[column].dtype == pl.Duration else values.cast(pl.String, strict=False)

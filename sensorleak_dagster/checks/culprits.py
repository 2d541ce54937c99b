"""Guilty columns, each with its mechanism, as one measurement."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

import narwhals as nw
import polars as pl

from sensorleak_dagster.charts import Chart
from sensorleak_dagster.checks.base import Measurement
from sensorleak_dagster.checks.counting import affected_in, gather_details
from sensorleak_dagster.data.engines import first_rows
from sensorleak_dagster.data.layout import CELL, Pair, among
from sensorleak_dagster.data.splits import Splits
from sensorleak_dagster.data.tables import ROW
from sensorleak_dagster.wording import count, listing, verb

MOST_SENTENCES = 4
_DETAILS = ["test_row", "column", "value", "mechanism", "explanation"]
# DuckDB limits the depth of an expression, so a long chain of ORs is built from short ones.
_LONGEST_CHAIN = 50


@dataclass(frozen=True)
class Culprit:
    """`deed` completes a sentence about the column. `{is}`, `{was}` and `{has}` at its start agree in number.

    The rows that carry the leak are those that have a value, narrowed by `where`, which may read `reads` too.
    """

    column: str
    mechanism: str
    deed: str
    chart: Callable[[], Chart] | None = None
    where: nw.Expr | None = None
    reads: Sequence[str] = ()

    @property
    def carried(self) -> nw.Expr:
        present = ~nw.col(self.column).is_null()
        return present if self.where is None else present & self.where


def blame(splits: Splits, culprits: Iterable[Culprit], cleared: str, *, sampled: str | None = None) -> Measurement:
    """Each column is blamed for the first of its deeds. `sampled` says which rows were read, if not all."""
    first: dict[str, Culprit] = {}
    for culprit in culprits:
        first.setdefault(culprit.column, culprit)
    guilty = [first[column] for column in splits.features if column in first]
    rows = _rows_by_cell(splits, guilty) if guilty else {}
    return Measurement(
        found=bool(guilty),
        summary=" ".join(filter(None, [_summary(guilty) or cleared, sampled])),
        affected=affected_in(splits, rows),
        columns=[culprit.column for culprit in guilty],
        metrics={"leaking_columns": len(guilty)},
        exact=sampled is None,
        details=lambda limit: gather_details(
            splits.pairs if guilty else [], lambda pair, most: _details(splits, guilty, pair, most), limit, _DETAILS
        ),
        chart=next((culprit.chart for culprit in guilty if culprit.chart), None),
    )


def _sentence(columns: Sequence[str], deed: str) -> str:
    for singular, plural in (("is", "are"), ("was", "were"), ("has", "have")):
        if deed.startswith(marker := f"{{{singular}}}"):
            deed = verb(len(columns), singular, plural) + deed.removeprefix(marker)
    return f"{listing(columns)} {deed}."


def _summary(guilty: Sequence[Culprit]) -> str:
    by_deed: dict[str, list[str]] = {}
    for deed, culprits in groupby(guilty, lambda culprit: culprit.deed):
        by_deed.setdefault(deed, []).extend(culprit.column for culprit in culprits)
    sentences = [_sentence(columns, deed) for deed, columns in by_deed.items()][:MOST_SENTENCES]
    if rest := sum(map(len, list(by_deed.values())[MOST_SENTENCES:])):
        sentences.append(f"The details name {count(rest, 'more column')}.")
    return " ".join(sentences)


def _any(conditions: Sequence[nw.Expr]) -> nw.Expr:
    if len(conditions) > _LONGEST_CHAIN:
        conditions = [_any(conditions[at : at + _LONGEST_CHAIN]) for at in range(0, len(conditions), _LONGEST_CHAIN)]
    return nw.any_horizontal(*conditions, ignore_nulls=False)


def _columns(guilty: Sequence[Culprit]) -> list[str]:
    return [column for culprit in guilty for column in (culprit.column, *culprit.reads)]


def _rows_by_cell(splits: Splits, guilty: Sequence[Culprit]) -> dict[int, int]:
    rows = splits.frame(*_columns(guilty)).filter(among(splits.heldout_cells), _any([each.carried for each in guilty]))
    return dict(splits.collect(rows.group_by(CELL).agg(nw.len())).iter_rows())


def _details(splits: Splits, guilty: Sequence[Culprit], pair: Pair, limit: int | None) -> pl.DataFrame:
    # The first row of each of that many columns already fills the limit.
    guilty = guilty[:limit]
    flags = {f"__sl_carried_{number}": culprit.carried for number, culprit in enumerate(guilty)}
    frame = splits.frame(ROW, *_columns(guilty)).filter(pair.is_heldout, _any(list(flags.values())))
    rows = splits.collect(first_rows(frame.with_columns(**flags), limit, ROW))
    parts = [
        rows.filter(flag).select(
            test_row=ROW,
            column=pl.lit(culprit.column),
            value=pl.lit(None, pl.String) if rows[culprit.column].dtype.is_nested() else _text(rows, culprit.column),
            mechanism=pl.lit(culprit.mechanism),
            explanation=pl.lit(_sentence([culprit.column], culprit.deed)),
        )
        for flag, culprit in zip(flags, guilty, strict=True)
    ]
    return splits.labelled(pl.concat(parts).sort("test_row", maintain_order=True), pair)


def _text(rows: pl.DataFrame, column: str) -> pl.Expr:
    values = pl.col(column)
    return values.dt.to_string("polars") if rows[column].dtype == pl.Duration else values.cast(pl.String, strict=False)

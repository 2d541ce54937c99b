"""`--export`: the leaking rows of all checks, as one CSV file."""

from pathlib import Path

import narwhals as nw
import polars as pl

from sensorleak_dagster.checks.base import Check
from sensorleak_dagster.checks.spanning import GROUP
from sensorleak_dagster.cli.outputs import is_formula, writing
from sensorleak_dagster.cli.terminal import say
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.finding import Finding
from sensorleak_dagster.inputs.engines import Frame
from sensorleak_dagster.inputs.tables import ROW, Table

MOST_LINES = 1_000_000
_PLACE = ["test_split", "test_row"]
FIRST_COLUMNS = ["check", *_PLACE]


def export_leaks(splits: Splits, leaks: list[tuple[Check, Finding]], output: Path) -> None:
    """Each check has its own evidence columns, which are empty in the lines of other checks."""
    parts = [pl.DataFrame(schema=dict.fromkeys(FIRST_COLUMNS, pl.String))]
    for check, finding in leaks:
        lines = _lines(splits, check, finding)
        parts.append(lines.with_columns(check=pl.lit(check.name)))
        if lines.height == MOST_LINES:
            say(f"Only the first {MOST_LINES:,} rows of {check.name} are exported.", stderr=True)
    table = _with_values(splits, pl.concat(parts, how="diagonal"))
    # The header can hold a formula too, so it is escaped as a row.
    cells = pl.concat([pl.DataFrame({name: [name] for name in table.columns}), table])
    safe = pl.DataFrame([column.str.replace("^", "'").zip_with(is_formula(column), column) for column in cells])
    with writing(output) as stream:
        safe.write_csv(stream, include_header=False)


def _lines(splits: Splits, check: Check, finding: Finding) -> pl.DataFrame:
    """Each leaking row beside its first piece of evidence, or else the evidence alone."""
    evidence = pl.from_pandas(finding.details(MOST_LINES).astype("string"))
    units = check.measurement(splits).affected.units
    # Hidden groups are inferred and have no column, so its rows cannot be looked up.
    if units is None or GROUP in units.collect_schema():
        return evidence
    # The evidence may list ids, or so many pairs that it ends before the last leaking row.
    rows = _rows_of(splits, units)
    if "test_row" not in evidence.columns:
        return rows
    return rows.join(evidence.unique(_PLACE, keep="first"), on=_PLACE, how="left", maintain_order="left")


def _rows_of(splits: Splits, units: Frame) -> pl.DataFrame:
    keys = units.collect_schema().names()
    rows = splits.frame(ROW, *keys).to_native().join(units.to_native(), on=keys, how="semi", nulls_equal=True)
    first = rows.sort(PARTITION, ROW).head(MOST_LINES).collect()
    return pl.DataFrame([pl.Series(splits.layout.labels).gather(first[PARTITION]), first[ROW].cast(pl.String)], _PLACE)


def _with_values(splits: Splits, lines: pl.DataFrame) -> pl.DataFrame:
    """Add the values that each line's held-out row has in its file."""
    places = lines.select(_PLACE).drop_nulls().unique()
    if len(splits.tables) == 1:
        values = [_values(splits.tables[0], places)]
    else:
        by_label = zip(splits.layout.labels, splits.tables, strict=True)
        values = [_values(table, places.filter(test_split=label)) for label, table in by_label]
    every = pl.concat(values, how="diagonal").drop(ROW)
    return lines.join(every, on=_PLACE, how="left", suffix=" (data)", maintain_order="left")


def _values(table: Table, places: pl.DataFrame) -> pl.DataFrame:
    """The rows at `places` as text, without the lists and bytes that CSV cannot hold."""
    plain = [name for name in table.columns if not table.dtype(name).is_nested() and table.dtype(name) != nw.Binary]
    wanted = places.with_columns(pl.col("test_row").cast(pl.Int64).alias(ROW))
    rows = table.select({name: name for name in plain}, numbered=True).filter(nw.col(ROW).is_in(wanted[ROW].to_list()))
    text = pl.DataFrame([_as_text(column) if column.name != ROW else column for column in table.engine.collect(rows)])
    return wanted.join(text, on=ROW, suffix=" (data)")


def _as_text(column: pl.Series) -> pl.Series:
    return column.dt.to_string() if column.dtype == pl.Duration else column.cast(pl.String)

"""`sensorleak split`: a copy of a file with a split column, and every other value as it was."""

from pathlib import Path
from typing import Any

import polars as pl

from sensorleak_dagster.cli.outputs import is_formula, replacing, require_safe
from sensorleak_dagster.cli.terminal import progress, say, sentence
from sensorleak_dagster.data.files import open_path
from sensorleak_dagster.data.sheets import Sheet
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.splitting import split_labels
from sensorleak_dagster.wording import listing, quote


def split_file(file: str, output: Path, policy: Policy, **settings: Any) -> None:
    """`settings` are those of `make_split`."""
    require_safe(output, [".csv", ".tsv", ".parquet", ".feather"], [file])
    suffix = output.suffix.lower()
    with progress() as bar, replacing(output) as draft:
        task = bar.add_task("Reading")
        stored = open_path(file, policy)
        table = stored.typed(policy) if isinstance(stored, Sheet) else stored
        bar.update(task, description="Splitting")
        split = split_labels(table, policy, **settings)
        bar.update(task, description="Writing")

        def labelled(rows: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
            return rows.lazy().collect().with_columns(split.labels).filter(split.labels.is_not_null())

        if suffix == ".parquet":
            labelled(table).write_parquet(draft)
        elif suffix == ".feather":
            labelled(table).write_ipc(draft, compat_level=pl.CompatLevel.oldest())
        else:
            sheet = stored if isinstance(stored, Sheet) else Sheet(stored.collect())
            _write_text(labelled(sheet.cells), sheet, draft)
    replaced = f" The new labels replace those in {quote(policy.split)}." * (policy.split in table.collect_schema())
    say(sentence(f"{split}{replaced} Wrote {quote(output.name)}."))


def _write_text(rows: pl.DataFrame, source: Sheet, path: Path) -> None:
    """Cells from a text file go back as they were written, in its encoding and, for CSV, with its separator."""
    if source.separator is None:
        texts = rows.select(pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String))
        risky = [column.name for column in texts.select(is_formula(pl.all()).any()) if column[0]]
        risky += pl.Series(rows.columns).to_frame("name").filter(is_formula(pl.col("name")))["name"]
        if risky:
            raise LeakageInputError(
                f"A spreadsheet would run text in {listing(risky)} as a formula, and a split changes no value. "
                "Write a .parquet file."
            )
    separator = "\t" if path.suffix.lower() == ".tsv" else (source.separator or ",").replace("\t", ",")
    path.write_bytes(rows.write_csv(separator=separator).encode(source.encoding))

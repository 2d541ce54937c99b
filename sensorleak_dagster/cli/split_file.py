"""`sensorleak split`: a copy of a file with a split column, and every other value as it was."""

from codecs import iterencode
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from sensorleak_dagster.cli.outputs import has_content, is_formula, not_our_file, require_safe, writing
from sensorleak_dagster.cli.terminal import progress, say, sentence
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.files import TEXT, open_path
from sensorleak_dagster.inputs.opening import open_table
from sensorleak_dagster.inputs.sheets import Sheet
from sensorleak_dagster.inputs.tables import Table
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.splitting import split_labels
from sensorleak_dagster.wording import listing, quote


def split_file(files: Sequence[str], output: Path, policy: Policy, **settings: Any) -> None:
    """`settings` are those of `make_split`."""
    require_safe(output, [".csv", ".tsv", ".parquet", ".feather"], files)
    suffix = output.suffix.lower()
    with progress() as bar, writing(output) as stream:
        task = bar.add_task("Reading")
        stored = open_path(files[0] if len(files) == 1 else files, policy)
        if isinstance(stored, Sheet) and len(files) > 1 and not set(stored.added) & set(policy.role_columns):
            # These files are the sides of an old split, and no recordings.
            stored = replace(stored, cells=stored.cells.drop(stored.added), added=())
        table = open_table(stored, policy)
        if table.from_arrays:
            raise LeakageInputError("Arrays have no room for a split column. Split them in Python, with `make_split`.")
        bar.update(task, description="Splitting")
        split = split_labels(table, policy, **settings)
        bar.update(task, description="Writing")
        source = stored if isinstance(stored, Sheet) else Sheet(stored.collect())
        rows = source.cells
        if isinstance(stored, Sheet) and suffix not in TEXT:
            typed = table.engine.collect(table.select({name: name for name in table.columns}))
            # Numbers take their types; text keeps its spaces and its spelling.
            rows = rows.with_columns(column for column in typed if column.dtype != pl.String)
        rows = rows.with_columns(split.labels).filter(split.labels.is_not_null())
        if suffix in TEXT:
            _write_text(rows.rename(source.written_names()), source, suffix, stream)
        elif suffix == ".parquet":
            rows.write_parquet(stream)
        else:
            rows.write_ipc(stream, compat_level=pl.CompatLevel.oldest())
        if has_content(output) and not _is_earlier_split(output, table, policy):
            raise not_our_file(output)
    replaced = f" The new labels replace those in {quote(policy.split)}." * (policy.split in source.cells.columns)
    say(sentence(f"{split}{replaced} Wrote {quote(output.name)}."))
    if not (policy.time or policy.entity or policy.lat or policy.batch or policy.window_start):
        say(
            "No --time, --entity, --lat, --batch or --window-start was given, so rows were drawn at random.",
            stderr=True,
        )


def _is_earlier_split(output: Path, table: Table, policy: Policy) -> bool:
    """Whether `output` holds an earlier split of `table`, and so no data of its own."""
    try:
        earlier = open_table(output, policy)
        shared = [name for name in earlier.columns if name in table.columns and name != policy.split]
        if policy.split not in earlier.columns or not shared:
            return False
        if policy.split not in table.columns:
            return True
        # The input has labels, so other files of its kind would too. Only the rows can tell.
        alike = [name for name in shared if earlier.dtype(name) == table.dtype(name)]
        old, new = (each.engine.collect(each.select({name: name for name in alike})) for each in (earlier, table))
    except LeakageInputError:
        return False
    return bool(alike) and old.hash_rows().is_in(new.hash_rows().implode()).all()


def _write_text(rows: pl.DataFrame, source: Sheet, suffix: str, stream: BinaryIO) -> None:
    """Cells from a text file go back as they were written, in its encoding and, for CSV, with its separator."""
    if source.separator is None:
        texts = rows.select(pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String))
        risky = [column.name for column in texts if is_formula(column).any()]
        risky.extend(compress(rows.columns, is_formula(pl.Series(rows.columns))))
        if risky:
            raise LeakageInputError(
                f"A spreadsheet would run text in {listing(risky)} as a formula, and a split changes no value. "
                "Write a .parquet file."
            )
    separator = "\t" if suffix == ".tsv" else (source.separator or ",").replace("\t", ",")
    parts = enumerate(rows.iter_slices())
    lines = (part.write_csv(separator=separator, include_header=number == 0) for number, part in parts)
    stream.writelines(iterencode(lines, source.encoding))

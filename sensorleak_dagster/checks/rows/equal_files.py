"""The rows of a manifest whose recordings are the same file, or files with the same bytes."""

import hashlib
import stat
from collections import Counter
from pathlib import Path

import narwhals as nw
import polars as pl

from sensorleak_dagster.checks.base import Missing
from sensorleak_dagster.checks.counting import count_missing
from sensorleak_dagster.checks.rows.equal_rows import TWIN, TWINS, Matches
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.tables import ROW

_CONTENT = "__sl_content"


def file_matches(splits: Splits) -> tuple[list[Matches], Missing, list[str]]:
    """The copies in each pair, the rows that name no file, and the paths that could not be read."""
    column, start = str(splits.policy.file), splits.policy.window_start
    # Rows with a span are parts of their file, and other parts are no copies.
    part = splits.times(start)[1] if start else []
    rows = splits.frame(ROW, column, *part).with_columns(nw.col(column).cast(nw.String)).drop_nulls(column)
    paths = splits.collect(rows.select(column).unique())[column].sort().to_list()
    contents = content_ids(paths)
    table = pl.DataFrame(
        [paths, [contents.get(path, f"at {path}") for path in paths]], {column: str, _CONTENT: str}, orient="col"
    )
    rows, matches = rows.join(splits.engine.upload(table), on=column), []
    for pair in splits.pairs:
        train = rows.filter(pair.is_train).with_columns(splits.row_number.alias(TWIN))
        twins = train.group_by(_CONTENT, *part).agg(nw.col(TWIN).min(), nw.len().cast(nw.Int64).alias(TWINS))
        copies = rows.filter(pair.is_heldout).join(twins, on=[_CONTENT, *part]).select(PARTITION, ROW, TWIN, TWINS)
        matches.append(Matches(pair, kept := splits.engine.keep(copies), kept))
    return matches, count_missing(splits, {column: column}), [path for path in paths if path not in contents]


def content_ids(paths: list[str]) -> dict[str, str]:
    """A text for each readable local file, which is equal where the bytes are. Only files of equal size are read."""
    sizes = {path: size for path in paths if (size := _size(path))}
    uses, contents = Counter(sizes.values()), {}
    for path, size in sizes.items():
        try:
            with Path(path).open("rb") as file:
                contents[path] = hashlib.file_digest(file, "sha256").hexdigest() if uses[size] > 1 else str(size)
        except OSError:
            continue
    return contents


def _size(path: str) -> int:
    """Zero for all but regular files: reading a pipe or a device may never end."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return 0
    return status.st_size if stat.S_ISREG(status.st_mode) else 0

"""The table in a file or a folder."""

import os
import zlib
from pathlib import Path

import polars as pl

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.folders import is_parquet, parquet_files
from sensorleak_dagster.inputs.sheets import Sheet, read_text, read_workbook
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.wording import LONGEST_QUOTE, quote

PARQUET = (".parquet", ".pq", ".parq", "")
FEATHER = (".feather", ".arrow", ".ipc")
TEXT = (".csv", ".tsv", ".txt", ".tab", ".dat")
WORKBOOK = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def open_path(location: str | os.PathLike[str], policy: Policy) -> pl.LazyFrame | Sheet:
    """The table at a path, as it is stored. A folder's Parquet files are read in the order of their paths."""
    path, sheet_name = path_and_sheet(location)
    suffix = path.suffix.lower()
    try:
        if not path.exists():
            raise LeakageInputError("there is no such file or folder. Check the path.")
        if Path(path.name.lower().removesuffix(".gz")).suffix in TEXT and not path.is_dir():
            return read_text(path, policy)
        if suffix in WORKBOOK:
            return read_workbook(path, sheet_name, policy)
        scan = _scan(path, suffix)
        scan.collect_schema()
    except (LeakageInputError, pl.exceptions.PolarsError, OSError, EOFError, zlib.error) as error:
        raise LeakageInputError(f"Cannot read {quote(_ending(location))}: {error}") from error
    return scan


def path_and_sheet(location: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """Take `book.xlsx#Sheet` apart. Any other location is a path alone."""
    book, _, sheet_name = os.fspath(location).rpartition("#")
    if Path(book).suffix.lower() in WORKBOOK:
        return Path(book).expanduser(), sheet_name
    return Path(location).expanduser(), None


def _ending(location: str | os.PathLike[str]) -> str:
    """A long path is known by its end."""
    text = os.fspath(location)
    return text if len(text) <= LONGEST_QUOTE else f"…{text[1 - LONGEST_QUOTE :]}"


def _scan(path: Path, suffix: str) -> pl.LazyFrame:
    if path.is_dir():
        return pl.scan_parquet(parquet_files(path), glob=False, hive_partitioning=True)
    if suffix in FEATHER:
        return pl.scan_ipc(path, glob=False, hive_partitioning=False)
    if suffix in PARQUET or is_parquet(path):
        return pl.scan_parquet(path, glob=False, hive_partitioning=False)
    raise LeakageInputError("its name must end in .parquet, .feather, .csv, .tsv or .xlsx, to tell its format.")

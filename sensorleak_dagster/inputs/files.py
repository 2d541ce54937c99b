"""The table in a file or a folder."""

import os
import zlib
from collections.abc import Sequence
from glob import glob
from pathlib import Path
from typing import Any, TypeAlias

import polars as pl

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.arrays import read_numpy
from sensorleak_dagster.inputs.folders import data_files, is_parquet
from sensorleak_dagster.inputs.recordings import joined
from sensorleak_dagster.inputs.sheets import Sheet, read_text, read_workbook
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.wording import LONGEST_QUOTE, quote

PARQUET = (".parquet", ".pq", ".parq", "")
FEATHER = (".feather", ".arrow", ".ipc")
TEXT = (".csv", ".tsv", ".txt", ".tab", ".dat")
NUMPY = (".npy", ".npz")
WORKBOOK = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

Location: TypeAlias = str | os.PathLike[str]


def is_paths(data: object) -> bool:
    """Whether it is a path, a glob, or a list of paths."""
    paths = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def open_path(locations: Location | Sequence[Location], policy: Policy) -> Any:
    """What a file, a folder, a glob or a list of them holds, as it is stored. Matches are read in order of path."""
    if isinstance(locations, str | os.PathLike):
        path = path_and_sheet(locations)[0]
        if path.exists() or not (matches := sorted(glob(str(path), recursive=True))):  # noqa: PTH207
            return _open_file(locations, policy)
        locations = matches
    stored = {os.fspath(location): open_path(location, policy) for location in locations}
    if all(isinstance(each, Sheet) for each in stored.values()):
        return joined(stored)
    if all(isinstance(each, pl.LazyFrame) for each in stored.values()):
        return pl.concat(stored.values(), how="diagonal_relaxed")
    raise LeakageInputError("Several files are read as one table only if all are text, or all are Parquet or Feather.")


def _is_text(path: Path) -> bool:
    return Path(path.name.lower().removesuffix(".gz")).suffix in TEXT and not path.is_dir()


def _open_file(location: Location, policy: Policy) -> Any:
    path, sheet_name = path_and_sheet(location)
    suffix = path.suffix.lower()
    try:
        if not path.exists():
            raise LeakageInputError("there is no such file or folder. Check the path.")
        if suffix in NUMPY:
            return read_numpy(path)
        if _is_text(path):
            return read_text(path, policy)
        if suffix in WORKBOOK:
            return read_workbook(path, sheet_name, policy)
        files = data_files(path) if path.is_dir() else []
        if files and all(map(_is_text, files)):
            return open_path(files, policy)
        scan = _scan_folder(files) if path.is_dir() else _scan(path, suffix)
        scan.collect_schema()
    except (LeakageInputError, pl.exceptions.PolarsError, OSError, EOFError, zlib.error) as error:
        raise LeakageInputError(f"Cannot read {quote(_ending(location))}: {error}") from error
    return scan


def path_and_sheet(location: Location) -> tuple[Path, str | None]:
    """Take `book.xlsx#Sheet` apart. Any other location is a path alone."""
    book, _, sheet_name = os.fspath(location).rpartition("#")
    if Path(book).suffix.lower() in WORKBOOK:
        return Path(book).expanduser(), sheet_name
    return Path(location).expanduser(), None


def _ending(location: Location) -> str:
    """A long path is known by its end."""
    text = os.fspath(location)
    return text if len(text) <= LONGEST_QUOTE else f"…{text[1 - LONGEST_QUOTE :]}"


def _scan_folder(files: list[Path]) -> pl.LazyFrame:
    if not files:
        raise LeakageInputError("the folder holds no Parquet or CSV file. Check the path.")
    if other := next((file for file in files if not is_parquet(file)), None):
        raise LeakageInputError(
            f"{quote(other.name)} in it may hold data, but is no Parquet file. Convert it, or move it away."
        )
    return pl.scan_parquet(files, glob=False, hive_partitioning=True)


def _scan(path: Path, suffix: str) -> pl.LazyFrame:
    if suffix in FEATHER:
        return pl.scan_ipc(path, glob=False, hive_partitioning=False)
    if suffix in PARQUET or is_parquet(path):
        return pl.scan_parquet(path, glob=False, hive_partitioning=False)
    raise LeakageInputError(
        "its name must end in .parquet, .feather, .csv, .tsv, .xlsx, .npy or .npz, to tell its format."
    )

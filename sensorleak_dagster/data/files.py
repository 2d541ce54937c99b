"""The table in a file or a folder."""

import os
from pathlib import Path

import polars as pl

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.wording import quote


def read_path(location: str | os.PathLike[str], policy: Policy) -> pl.LazyFrame | pl.DataFrame:
    """Scan a Parquet file, or a folder of them in the order of their paths."""
    path = Path(location).expanduser()
    if not path.exists():
        raise LeakageInputError(f"There is no file or folder at {quote(location)}. Check the path.")
    files = _data_files(path) if path.is_dir() else [path]
    if not files:
        raise LeakageInputError(f"The folder {quote(location)} holds no Parquet file. Check the path.")
    try:
        scan = pl.scan_parquet(files, glob=False, hive_partitioning=path.is_dir())
        scan.collect_schema()
    except (pl.exceptions.PolarsError, OSError) as error:
        raise LeakageInputError(f"Cannot read {quote(location)} as Parquet: {error}") from error
    return scan


def _data_files(folder: Path) -> list[Path]:
    # Writers keep their bookkeeping (_SUCCESS, .crc, _temporary) under such names.
    return sorted(
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in (".parquet", ".pq", ".parq", "")
        and file.is_file()
        and not any(part.startswith((".", "_")) for part in file.relative_to(folder).parts)
    )

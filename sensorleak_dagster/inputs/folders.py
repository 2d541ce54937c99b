"""The data files of a folder. A file that may hold data is read or refused, never skipped."""

import re
from collections.abc import Iterator
from pathlib import Path

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.wording import quote

# In these table formats, only a log says which of the files belong to the current version.
_TABLE_FORMATS = {
    "_delta_log": ("a Delta table", "`polars.scan_delta(path)`"),
    "metadata/*.metadata.json*": ("an Iceberg table", "`polars.scan_iceberg(table)`"),
    ".hoodie": ("a Hudi table", '`spark.read.format("hudi").load(path)`'),
}
# What writers keep for themselves, even where it is in Parquet's format.
_WRITERS_OWN = re.compile(r"\..*|_(temporary|metadata|common_metadata|spark_metadata)")
_NOT_DATA = re.compile(
    r"(?i)_[^.]*(\.json)?|(readme|licen[cs]e|manifest).*|.*(meta|schema|info|stat|config).*\.json"
    r"|.*\.(crc|md|rst|pdf|html|png|jpg|svg|ya?ml|toml|ini|log|py|ipynb|sql|md5|sha256)|thumbs\.db"
)


def is_parquet(file: Path) -> bool:
    """By its first bytes, since writers end its name in `.parquet.gzip`, `.c000` or nothing at all."""
    with file.open("rb") as content:
        return content.read(4) == b"PAR1"


def data_files(folder: Path) -> list[Path]:
    """Every file in and below `folder` that may hold data, in the order of their paths."""
    for parent in folder.resolve().parents[:3]:
        _refuse_table_format(parent)
    return sorted(_walk(folder, ()))


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    if folder.resolve() in above:
        raise LeakageInputError(f"the link {quote(folder.name)} leads back to a folder above it. Remove the link.")
    _refuse_table_format(folder)
    for path in folder.iterdir():
        if _WRITERS_OWN.fullmatch(path.name):
            continue
        if path.is_dir():
            yield from _walk(path, (*above, folder.resolve()))
        elif not path.is_file():
            raise LeakageInputError(f"{quote(path.name)} in it leads to no file. Restore its target, or remove it.")
        elif (
            is_parquet(path)
            or ".parq" in path.name.lower().removesuffix(".crc")
            or (path.stat().st_size and not _NOT_DATA.fullmatch(path.name))
        ):
            yield path


def _refuse_table_format(folder: Path) -> None:
    for log, (kind, reader) in _TABLE_FORMATS.items():
        if any(folder.glob(log)):
            raise LeakageInputError(
                f"{quote(folder.name)} is {kind}, whose files include overwritten and deleted rows. "
                f"Pass its current version, as from {reader}, or export that to Parquet."
            )

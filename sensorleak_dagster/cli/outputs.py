"""Writing files without harm to the user's data, or to whoever opens the result in a spreadsheet."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import polars as pl

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.files import path_and_sheet
from sensorleak_dagster.storage import explaining, open_location, replacing
from sensorleak_dagster.wording import listing, quote


def require_safe(output: Path, suffixes: Sequence[str], inputs: Iterable[str], opening: bytes = b"") -> None:
    """Refuse, before any work, an output of the wrong kind, or one that would replace or join an input.

    An earlier output starts with `opening`, white space aside. Any other file is the user's: an option whose value
    was left out takes the next file's name, as in `--export train.csv val.csv test.csv`.
    """
    if output.suffix.lower() not in suffixes:
        raise LeakageInputError(f"Cannot write {quote(output.name)}: the name must end in one of {listing(suffixes)}.")
    with explaining(f"Cannot write {quote(output.name)}"):
        target = output.resolve()
        for source in (path_and_sheet(location)[0] for location in inputs):
            if source.exists() and any(path.exists() and path.samefile(source) for path in (target, *target.parents)):
                raise LeakageInputError(f"Writing {quote(output.name)} would change the input. Write somewhere else.")
        if has_content(output):
            with output.open("rb") as file:
                if not b"".join(file.read(1_000).split()).startswith(opening):
                    raise not_our_file(output)


def has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def not_our_file(output: Path) -> LeakageInputError:
    return LeakageInputError(
        f"{quote(output.name)} is given as an output, but holds other data than this command writes. "
        "Name another output file, or delete this one first."
    )


@contextmanager
def writing(output: Path) -> Iterator[BinaryIO]:
    """`storage.replacing`, with every failure as a message."""
    failure = f"Cannot write {quote(output.name)}"
    try:
        with explaining(failure), replacing(*open_location(output)) as stream:
            yield stream
    except (UnicodeError, pl.exceptions.PolarsError) as error:
        raise LeakageInputError(f"{failure}: {error}") from error


def is_formula(text: pl.Series) -> pl.Series:
    """Whether a spreadsheet would run each cell."""
    return text.str.contains(r"^\s*[=+\-@].|^[\t\r]") & text.cast(pl.Float64, strict=False).is_null()

"""Writing files without harm to the inputs, or to whoever opens the result in a spreadsheet."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.files import path_and_sheet
from sensorleak_dagster.wording import listing, quote


def require_safe(output: Path, suffixes: Sequence[str], inputs: Iterable[str]) -> None:
    """Refuse, before any work, an output of the wrong kind, or one that would replace or join an input."""
    if output.suffix.lower() not in suffixes:
        raise LeakageInputError(f"Cannot write {quote(output.name)}: the name must end in one of {listing(suffixes)}.")
    target = output.expanduser().resolve()
    for source in (path_and_sheet(location)[0] for location in inputs):
        if source.exists() and any(path.exists() and path.samefile(source) for path in (target, *target.parents)):
            raise LeakageInputError(f"Writing {quote(output.name)} would change the input. Write somewhere else.")


@contextmanager
def replacing(output: Path) -> Iterator[Path]:
    """A path to write, which takes the place of `output` only once it is whole."""
    target = output.expanduser().resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent, prefix=".") as folder:
            draft = Path(folder, target.name)
            yield draft
            draft.replace(target)
    except (OSError, UnicodeError, pl.exceptions.PolarsError) as error:
        raise LeakageInputError(f"Cannot write {quote(output.name)}: {error}") from error


def is_formula(text: pl.Series) -> pl.Series:
    """Whether a spreadsheet would run each cell."""
    return text.str.contains(r"^\s*[=+\-@].|^[\t\r]") & text.cast(pl.Float64, strict=False).is_null()

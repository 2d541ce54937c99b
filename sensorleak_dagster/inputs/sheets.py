"""The table in a text file or a workbook. Both are read as a grid of text, in which the policy finds the header."""

import gzip
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from itertools import islice
from pathlib import Path

import polars as pl

from sensorleak_dagster.errors import LeakageInputError, suggest
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.wording import count, listing, quote

MOST_TEXT_BYTES = 2 * 10**9
MOST_WORKBOOK_BYTES = 2 * 10**8
MOST_COLUMNS = 20_000
HEAD_ROWS = 200
_SNIFFED_LETTERS = 30_000
# Among more code pages, two files could get different guesses, and an id that they share would no longer match.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
_QUOTED_CELL = re.compile(r'(?<![^,;\t|\n]) *("(?:[^"]++|"")*+(?:"|\Z))')
# Saving a file again with another separator leaves cells of bare separators, which count as empty.
_VALUE = r"[^\s,;]"


@dataclass(frozen=True)
class Sheet:
    """Named columns of cells, as they are written. A workbook has no `separator`."""

    cells: pl.DataFrame
    header: Sequence[str] = ()
    separator: str | None = None
    encoding: str = "utf-8"
    # Columns that were not in the file, and are no features.
    added: Sequence[str] = ()

    def written_names(self) -> dict[str, str]:
        """Each column that took the policy's spelling → the header's own."""
        written, columns = {name.strip() for name in self.header}, set(self.cells.columns)
        own = {_loose(name): name for name in written - columns}
        return {column: own.get(_loose(column), column) for column in columns - written}


def read_text(path: Path, policy: Policy) -> Sheet:
    """Read a CSV or TSV file, which may be gzipped."""
    import clevercsv

    text, encoding = _decoded(path)
    lines = (match[0] for match in re.finditer(rf"(?m)^.*{_VALUE}.*\n?", text))
    head = _QUOTED_CELL.sub("x", "".join(islice(lines, HEAD_ROWS)))
    if "\0" in head:
        raise LeakageInputError("it holds NUL bytes, as UTF-16 without a byte-order mark does. Save it as UTF-8.")
    dialect = clevercsv.Sniffer().sniff(head[:_SNIFFED_LETTERS] or "x", delimiters=[",", ";", "\t", "|"])
    if dialect is None:
        raise LeakageInputError("no one separator divides its rows. Save it as comma-separated CSV.")
    separator, mark = dialect.delimiter or ",", dialect.quotechar or '"'
    width = 1 + max(line.count(separator) for line in head.split("\n"))
    _refuse_wide(width)
    # Polars takes a quote after a space for text, and an inch mark for the start of a quote.
    text = _QUOTED_CELL.sub(r"\1", text) if '"' in text and ' "' in text else text
    is_quoted = mark in text and (text[0] == mark or f"\n{mark}" in text or separator + mark in text)
    try:
        grid = pl.read_csv(
            text.encode(),
            has_header=False,
            separator=separator,
            quote_char=mark if is_quoted else None,
            # The spare columns show in which row values have no name.
            schema={str(position): pl.String for position in range(width + 3)},
            missing_columns="insert",
        )
    except pl.exceptions.PolarsError as error:
        raise LeakageInputError(
            f"it is not well-formed CSV ({quote(error)}). Look for a stray quote or separator: a value that holds "
            'one must be quoted, as in "2"" pipe".'
        ) from error
    cells, header = _table_in(grid, policy)
    if cells.width == 1 and cells.height and cells.to_series().str.contains(r"[\d.]\s+[-+.]?\d[\d.eE+-]*(\s|$)").all():
        raise LeakageInputError(
            "it was read as one column, since no comma, semicolon, tab or bar divides its rows. Save it as CSV."
        )
    return Sheet(cells, header, separator, encoding)


def _decoded(path: Path) -> tuple[str, str]:
    import chardet

    _refuse_large(path.stat().st_size, MOST_TEXT_BYTES)
    data = path.read_bytes()
    if path.suffix.lower() == ".gz":
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MOST_TEXT_BYTES + 1)
        _refuse_large(len(data), MOST_TEXT_BYTES)
    # chardet reads only the start of what it gets, and ASCII tells it nothing.
    start = len(data) if data.isascii() else next(re.finditer(rb"[\x80-\xff]", data)).start()
    encoding = chardet.detect(data[start : start + 10**6], include_encodings=_ENCODINGS)["encoding"] or "utf-8"
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding).read(), encoding
    except UnicodeError as error:
        raise LeakageInputError("it is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.") from error


def read_workbook(path: Path, sheet_name: str | None, policy: Policy) -> Sheet:
    """Read the named sheet, or else the one that has the policy's columns."""
    from python_calamine import CalamineError, CalamineWorkbook

    _refuse_large(path.stat().st_size, MOST_WORKBOOK_BYTES)
    try:
        with CalamineWorkbook.from_path(path) as book:
            if sheet_name and sheet_name not in book.sheet_names:
                raise LeakageInputError(f"it has no such sheet. {suggest(sheet_name, book.sheet_names)}")
            wanted = [sheet_name] if sheet_name else book.sheet_names
            sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in wanted}
    except CalamineError as error:
        raise LeakageInputError(f"it does not open as a workbook ({quote(error)}). Save it again.") from error
    matches = {
        name: max(_matches(sheet.to_python(nrows=HEAD_ROWS), policy), default=-1) for name, sheet in sheets.items()
    }
    best, *rivals = (name for name in sheets if matches[name] == max(matches.values()))
    if rivals and matches[best] >= 0:
        raise LeakageInputError(
            f"the sheets {listing([best, *rivals])} fit the policy equally. "
            f"Name one, as in {quote(f'{path.name}#{best}')}."
        )
    _refuse_wide(sheets[best].width)
    columns = zip(*sheets[best].to_python(), strict=True)
    return Sheet(*_table_in(pl.DataFrame([_as_written(column) for column in columns]), policy))


def _as_written(values: Sequence[object]) -> pl.Series:
    """A workbook's cells as text, with every digit."""
    from sensorleak_dagster.inputs.from_pandas import value_text

    if datetime in map(type, values):
        # Midnight comes as a date.
        values = [datetime.combine(value, time()) if type(value) is date else value for value in values]
    return pl.Series([value_text(value) or None for value in values], dtype=pl.String)


def _refuse_large(size: int, most: int) -> None:
    if size > most:
        raise LeakageInputError(f"it is larger than {most // 10**6:,} MB. Save it as Parquet, which has no limit.")


def _refuse_wide(width: int) -> None:
    if width > MOST_COLUMNS:
        raise LeakageInputError(f"it has more than {MOST_COLUMNS:,} columns. Save it as Parquet, which has no limit.")


def _loose(name: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().replace("_", " ").split())


def _policy_names(policy: Policy) -> list[str]:
    lists = (policy.features, policy.ignore, policy.known_at)
    return [policy.fold or policy.split, *policy.role_columns, *(name for names in lists for name in names or ())]


def _matches(rows: Sequence[Sequence[object]], policy: Policy) -> list[int]:
    """How many of the policy's column names each row holds."""
    names = set(map(_loose, _policy_names(policy)))
    return [len(names.intersection(map(_loose, set(row)))) for row in rows]


def _has_values(column: pl.Series) -> bool:
    return column.null_count() < len(column) and bool(column.str.contains(_VALUE).any())


def _table_in(grid: pl.DataFrame, policy: Policy) -> tuple[pl.DataFrame, list[str]]:
    """The rows below the header, under its names; and the header as it is written."""
    head = [[cell or "" for cell in row] for row in grid.head(HEAD_ROWS).rows()]
    widths = [next((end for end in range(len(row), 0, -1) if re.search(_VALUE, row[end - 1])), 0) for row in head]
    if not any(widths):
        raise LeakageInputError("it is empty. Check the step that wrote it.")
    # Among rows with equally many of the policy's names, the header is the first that is about as wide as the table.
    matches, least = _matches(head, policy), max(max(widths) - 1, min(max(widths), 2))
    at = max(range(len(head)), key=lambda row: (matches[row], widths[row] >= least))
    header, body = head[at][: widths[at]], grid[at + 1 :].get_columns()
    if set(widths[at + 1 :]) - {0} == {len(header) + 1}:
        # R writes no name above its row names.
        header = ["", *header]
    for spare in filter(_has_values, body[len(header) :]):
        raise LeakageInputError(
            f"row {at + 2 + spare.str.contains(_VALUE).arg_true()[0]:,} has more values than the header's "
            f"{count(len(header), 'name')}. Put quotes around values that hold the separator."
        )
    return _without_empty_rows(_named(body, header, policy)), header


def _named(body: Sequence[pl.Series], header: Sequence[str], policy: Policy) -> list[pl.Series]:
    """The columns that have a name or values, in the policy's spelling where it has one."""
    written = [name.strip() if re.search(_VALUE, name) else "" for name in header]
    respelt = {_loose(name): name for name in _policy_names(policy) if name not in written}
    columns = [
        column.alias(respelt.get(_loose(name), name) or f"Unnamed: {position}")
        for position, (name, column) in enumerate(zip(written, body, strict=False))
        if name or _has_values(column)
    ]
    if repeated := [name for name, uses in Counter(column.name for column in columns).items() if uses > 1]:
        raise LeakageInputError(f"it has more than one column named {listing(repeated)}. Rename them.")
    if patterns := [name for name in written if re.fullmatch(r"\*|\^.*\$", name)]:
        raise LeakageInputError(f"Polars reads the column name {listing(patterns)} as a pattern. Rename it.")
    return columns


def _without_empty_rows(columns: list[pl.Series]) -> pl.DataFrame:
    filled = pl.repeat(False, len(columns[0]), eager=True)
    for column in columns:
        if not filled.all():
            filled |= column.str.contains(_VALUE).fill_null(False)
    return pl.DataFrame(columns).filter(filled)

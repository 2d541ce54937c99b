"""The table in a text file or a workbook, found by the policy's column names."""

import csv
import gzip
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, TextIO

import polars as pl

from sensorleak_dagster.errors import LeakageInputError, suggest
from sensorleak_dagster.inputs.cell_types import typed_reader
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.wording import count, listing, quote

MOST_TEXT_BYTES = 2 * 10**9
MOST_WORKBOOK_BYTES = 2 * 10**8
MOST_COLUMNS = 20_000
HEAD_ROWS = 200
_DIALECT_SAMPLE = 30_000
# Together more than chardet examines, so that it knows the sample's last letter may be cut.
_BLOCK, _ENCODING_BLOCKS = 2**16, 4
# Among more code pages, two files could get different guesses, and an id that they share would no longer match.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
# Saving a file again with another separator leaves cells of bare separators.
_VALUE = r"[^\s,;]"

Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Sheet:
    """Named columns of cells, as they are written. A workbook has no `separator`."""

    cells: pl.DataFrame
    header: Sequence[str] = ()
    separator: str | None = None
    encoding: str = "utf-8"

    def typed(self, policy: Policy) -> pl.DataFrame:
        return pl.DataFrame(list(map(typed_reader(self.cells, policy, self.separator), self.cells.columns)))

    def written_names(self) -> dict[str, str]:
        """Each column that took the policy's spelling → the header's own."""
        written, columns = {name.strip() for name in self.header}, set(self.cells.columns)
        own = {_loose(name): name for name in written - columns}
        return {column: own.get(_loose(column), column) for column in columns - written}


def read_text(path: Path, policy: Policy) -> Sheet:
    """Read a CSV or TSV file, which may be gzipped."""
    import clevercsv

    try:
        with _open_text(path) as text:
            sample = "".join(line for line in io.StringIO(text.read(_DIALECT_SAMPLE)) if re.search(_VALUE, line))
            dialect = clevercsv.Sniffer().sniff(sample, delimiters=[",", ";", "\t", "|"])
            if dialect is None:
                raise LeakageInputError("no one separator divides its rows. Save it as comma-separated CSV.")
            # A sample without quotes says nothing of the rows below it.
            separator, quote_char = dialect.delimiter or ",", dialect.quotechar or '"'
            rows = csv.reader(_from_line(text, 0), delimiter=separator, quotechar=quote_char, skipinitialspace=True)
            head = [(row, rows.line_num) for row in islice(rows, HEAD_ROWS)]
            at = _header_position([row for row, _ in head], policy)
            header, last_line = head[at]
            data = _plainly_quoted(_from_line(text, last_line), separator, quote_char)
        body = pl.read_csv(
            data,
            has_header=False,
            skip_lines=1,
            separator=separator,
            quote_char=quote_char,
            # The spare columns show in which row values have no name.
            schema={str(position): pl.String for position in range(max(len(row) for row, _ in head[at:]) + 3)},
            missing_columns="insert",
        )
    except UnicodeError as error:
        raise LeakageInputError("it is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.") from error
    except (csv.Error, clevercsv.Error, pl.exceptions.PolarsError) as error:
        raise LeakageInputError(
            f"it is not well-formed CSV ({quote(error)}). Look for a stray quote or separator."
        ) from error
    # R writes no name above its row names.
    widths = {len(row) for row, _ in head[at + 1 :] if row}
    if widths == {len(header) + 1} and _has_values(body[:, len(header)]):
        header = ["", *header]
    return Sheet(_named(body, header, at, policy), header, separator, text.encoding)


def _open_text(path: Path) -> TextIO:
    import chardet

    _refuse_large(path.stat().st_size, MOST_TEXT_BYTES)
    file: BinaryIO = path.open("rb")
    if path.suffix.lower() == ".gz":
        with file, gzip.open(file) as packed:
            file = io.BytesIO(packed.read(MOST_TEXT_BYTES + 1))
        _refuse_large(len(file.getvalue()), MOST_TEXT_BYTES)
    # ASCII tells chardet nothing, and the first other letter may come far down.
    telling = (block for block in iter(partial(file.read, _BLOCK), b"") if not block.isascii())
    sample = b"".join(islice(telling, _ENCODING_BLOCKS))
    file.seek(0)
    return io.TextIOWrapper(file, chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"] or "utf-8")


def _from_line(text: TextIO, line: int) -> TextIO:
    text.seek(0)
    for _ in range(line):
        text.readline()
    return text


def _plainly_quoted(text: TextIO, separator: str, mark: str) -> bytes:
    """An empty line, then the rest of `text` in UTF-8.

    Polars misreads a quote that is not first in its cell, as in `a, "b"` or `2" pipe`. The slower `csv` does not.
    """
    data = io.BytesIO()
    data.write(b"\n")
    data.writelines(map(str.encode, iter(partial(text.read, _BLOCK), "")))
    plain = rf"(?:[^{mark}]*+(?<=[{separator}\n{mark}]){mark}[^{mark}]*+{mark})*+[^{mark}]*+"
    if mark.encode() not in data.getvalue() or re.fullmatch(plain.encode(), data.getvalue()):
        return data.getvalue()
    data.seek(0)
    rows = csv.reader(map(bytes.decode, data), delimiter=separator, quotechar=mark, skipinitialspace=True, strict=True)
    rewritten = io.StringIO()
    csv.writer(rewritten, rows.dialect, lineterminator="\n", skipinitialspace=False).writerows(rows)
    return rewritten.getvalue().encode()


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
    heads = {
        name: [_written(row).fill_null("").to_list() for row in sheet.to_python(nrows=HEAD_ROWS)]
        for name, sheet in sheets.items()
    }
    names = _policy_names(policy)
    matches = {name: max((_matches(row, names) for row in head), default=-1) for name, head in heads.items()}
    best, *rivals = (name for name in heads if matches[name] == max(matches.values()))
    at = _header_position(heads[best], policy)
    if rivals:
        raise LeakageInputError(
            f"the sheets {listing([best, *rivals])} fit the policy equally. "
            f"Name one, as in {quote(f'{path.name}#{best}')}."
        )
    rows = sheets[best].to_python()[at + 1 :]
    columns = {str(position): _written([row[position] for row in rows]) for position in range(len(heads[best][at]))}
    return Sheet(_named(pl.DataFrame(columns), heads[best][at], at, policy), heads[best][at])


def _written(values: Sequence[object]) -> pl.Series:
    """A workbook's cells as text, with every digit."""
    from sensorleak_dagster.inputs.from_pandas import value_text

    if datetime in map(type, values):
        # Midnight comes as a date.
        values = [datetime.combine(value, time()) if type(value) is date else value for value in values]
    return pl.Series([value_text(value) or None for value in values], dtype=pl.String)


def _refuse_large(size: int, most: int) -> None:
    if size > most:
        raise LeakageInputError(f"it is larger than {most // 10**6:,} MB. Save it as Parquet, which has no limit.")


def _loose(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def _policy_names(policy: Policy) -> list[str]:
    lists = (policy.features, policy.ignore, policy.known_at)
    return [policy.fold or policy.split, *policy.role_columns, *(name for names in lists for name in names or ())]


def _matches(row: Sequence[str], names: Sequence[str]) -> int:
    return len(set(map(_loose, names)).intersection(map(_loose, row)))


def _header_position(head: Rows, policy: Policy) -> int:
    """The row with most of the policy's names; among equals, the first that is as wide as the table."""
    if max(map(len, head), default=0) > MOST_COLUMNS:
        raise LeakageInputError(f"it has more than {MOST_COLUMNS:,} columns. Save it as Parquet, which has no limit.")
    widths = [next((end for end in range(len(row), 0, -1) if row[end - 1].strip()), 0) for row in head]
    if not any(widths):
        raise LeakageInputError("it is empty. Check the step that wrote it.")
    # A header may be one name short, but a title is no header.
    least = max(max(widths) - 1, min(max(widths), 2))
    names = _policy_names(policy)
    return max(range(len(head)), key=lambda at: (_matches(head[at], names), widths[at] >= least))


def _has_values(column: pl.Series) -> bool:
    return bool(column.str.contains(_VALUE).any())


def _named(body: pl.DataFrame, header: Sequence[str], header_position: int, policy: Policy) -> pl.DataFrame:
    """Name the columns, in the policy's spelling where it has one, and drop the empty rows and nameless columns."""
    for spare in body[:, len(header) :]:
        if _has_values(spare):
            row = header_position + 2 + spare.str.contains(_VALUE).arg_true()[0]
            raise LeakageInputError(
                f"row {row:,} has more values than the header's {count(len(header), 'name')}. "
                "Put quotes around values that hold the separator."
            )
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
    cells = pl.DataFrame(columns)
    filled = pl.repeat(False, cells.height, eager=True)
    for column in columns:
        if not filled.all():
            filled |= column.str.contains(_VALUE).fill_null(False)
    return cells.filter(filled)

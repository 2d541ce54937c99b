"""What a column of text really holds: numbers, flags, lists or dates. One rule for all sides and sources."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import narwhals as nw
import polars as pl
from narwhals.dtypes import DType

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.date_text import TEXT, Spelling, find_spelling, format_of
from sensorleak_dagster.inputs.engines import Frame
from sensorleak_dagster.inputs.nested import refuse_deep
from sensorleak_dagster.inputs.tables import Table
from sensorleak_dagster.inputs.text_values import DIGITS, SAMPLE_CELLS, amounts, as_flags, as_lists, as_numbers
from sensorleak_dagster.wording import count, listing, quote

# Measurements have at least this many different values for each different word or unit among them.
_FRACTIONS_PER_WORD, _NUMBERS_PER_WORD = 4, 10
# How a number, a flag, a list or a date can start.
_START = (
    r"(?i)^\s*([^\w<>≤≥]{0,4}\d|[\[{]|\(np\.|array\(|(true|false)\s*$"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)[a-z]*,? .*\d)"
)
_LIST_START = r"(?s)^(?:array\()?((?:\[\s*(?:array\()?)+|\(.*, )"
_RECORD = r"""^\[?\{\s*["'].*["']\s*:\s*(array\()?[\[\d-]"""
# What instruments write in place of a reading: surely, and perhaps.
_FAULT = r"(?i)\b(err|error|off-?line|lo[dq])\b"
_REMARK = r"^([<>\u2264\u2265].*|\D{2,})$"
_USUAL_UNIT = (
    r"^([GMkhcm\u03bcun]?(g|m|s|l|L|Pa|Wh?|Hz|bar|V)|[km]A|lbs?|oz|t|min|h|ft|in|mi|psi|\u00b0[CF]|km/h|m/s|mph)$"
)


@dataclass(frozen=True)
class Reading:
    """An expression of `TEXT` for each table that holds the column as text, and the type that they give."""

    dtype: DType
    expressions: Mapping[Table, pl.Expr | nw.Expr]
    note: str | None = None

    def apply(self, table: Table, frame: Frame, name: str) -> Frame:
        if table not in self.expressions:
            return frame
        frame, expression = frame.rename({name: TEXT}), self.expressions[table]
        if isinstance(expression, nw.Expr):
            return frame.with_columns(expression.alias(TEXT)).rename({TEXT: name})
        return table.engine.rewrite(frame, TEXT, expression).rename({TEXT: name})


def is_text(dtype: DType) -> bool:
    return dtype in (nw.String, nw.Categorical, nw.Enum)


def read_text_column(tables: Sequence[Table], source: str, time_format: str | None) -> Reading | None:
    """How to read the column `source`, or None if it is no text or really is text."""
    if not any(is_text(table.dtype(source)) for table in tables):
        return None
    tables = [table for table in tables if is_text(table.dtype(source)) or table.dtype(source).is_numeric()]
    sample = pl.concat(_sample(table, source) for table in tables).str.strip_chars()

    def is_mostly(found: pl.Series) -> bool:
        return 2 * found.sum() > len(sample)

    if is_mostly(sample.str.contains(_RECORD)):
        # No check can look into these, and as bytes they are reported so.
        texts = [table for table in tables if is_text(table.dtype(source))]
        return Reading(nw.Binary(), dict.fromkeys(texts, _text().cast(pl.Binary)))
    if is_mostly(sample.str.contains(_LIST_START)):
        return _lists(tables, source, sample)
    if len(sample) and "%d" in (format_of(sample[0]) or "") and (dates := read_dates(tables, source, time_format)):
        return dates
    if as_flags(sample) is not None:
        cells = _distinct(tables, source)
        return None if (flags := as_flags(cells["trimmed"])) is None else _reading_of(tables, source, cells, flags)
    return _numbers(tables, source) if is_mostly(amounts(sample, ".")["number"].is_not_null()) else None


def read_dates(tables: Sequence[Table], source: str, time_format: str | None) -> Reading | None:
    """Date text as naive timestamps, in UTC if it is zoned. None unless every value is a date in one way."""
    texts = [table for table in tables if is_text(table.dtype(source))]
    values = pl.concat(table.engine.values(table.select({TEXT: source})).select(_text()) for table in texts)
    spelling = date_spelling(values, None) or (date_spelling(values, time_format) if time_format else None)
    # Without a century, `1.13.10` may as well be a version.
    if not spelling or not all(
        "%Y" in each or "%B" in each or "%M" in each or spelling.given for each in spelling.formats
    ):
        return None
    return Reading(nw.Datetime("us"), dict.fromkeys(texts, spelling.parse(TEXT).cast(pl.Datetime("us"))))


def date_spelling(values: pl.LazyFrame, time_format: str | None) -> Spelling | None:
    """`find_spelling`, for text that need not hold dates."""
    try:
        spelling = find_spelling(values, TEXT, time_format)
    except LeakageInputError:
        return None
    return spelling if spelling.formats else None


def _text() -> pl.Expr:
    return pl.col(TEXT).cast(pl.String)


def _as_strings(table: Table, source: str) -> Frame:
    return table.select({TEXT: source}).select(nw.col(TEXT).cast(nw.String)).drop_nulls()


def _sample(table: Table, source: str) -> pl.Series:
    """The first cells that could be something else than text. A long run of `ERR` above them hides nothing."""
    return table.engine.collect(
        _as_strings(table, source).filter(nw.col(TEXT).str.contains(_START)).head(SAMPLE_CELLS)
    )[TEXT]


def _distinct(tables: Sequence[Table], source: str) -> pl.DataFrame:
    """Each different text of each `table`, with its `uses`. A side that holds numbers only gives some examples."""
    parts = []
    for position, table in enumerate(tables):
        cells = _as_strings(table, source)
        cells = cells if is_text(table.dtype(source)) else cells.head(SAMPLE_CELLS**2)
        counted = table.engine.values(cells.group_by(TEXT).agg(uses=nw.len()))
        parts.append(counted.cast({"uses": pl.Int64}).with_columns(table=position).collect().sort(TEXT))
    return pl.concat(parts).with_columns(trimmed=pl.col(TEXT).str.strip_chars().replace("", None))


def _reading_of(
    tables: Sequence[Table], source: str, cells: pl.DataFrame, values: pl.Series, strays: pl.DataFrame | None = None
) -> Reading:
    dtype = nw.from_native(values, series_only=True).dtype
    expressions: dict[Table, pl.Expr | nw.Expr] = {}
    for position, table in enumerate(tables):
        if is_text(table.dtype(source)):
            own = (cells["table"] == position).arg_true()
            lookup = _text().replace_strict(cells[TEXT][own], own, default=None, return_dtype=own.dtype)
            cast = _as_cast(cells[TEXT][own], values[own], dtype) if dtype.is_numeric() else None
            expressions[table] = pl.lit(values).gather(lookup) if cast is None else cast
    note = None
    if strays is not None and strays.height:
        words = listing(strays["trimmed"].unique(maintain_order=True), most=3)
        note = f"Read as missing in {quote(source)}: {count(int(strays['uses'].sum()), 'cell')} holding {words}."
    return Reading(dtype, expressions, note)


def _as_cast(text: pl.Series, values: pl.Series, dtype: DType) -> nw.Expr | None:
    """A cast, if it gives the same `values`. It runs where the data lives, many times as fast as a lookup."""
    cells = nw.col(TEXT).cast(nw.String)
    cast = nw.when(cells.str.contains(f"^[+-]?{DIGITS}$")).then(cells).cast(dtype)
    if dtype.is_integer() and text.str.contains(r"\d[.,eE]|[.,]\d").any():
        return None
    return (
        cast
        if nw.from_native(text.to_frame()).select(cast).to_native().to_series().equals(values.fill_nan(None))
        else None
    )


def _lists(tables: Sequence[Table], source: str, sample: pl.Series) -> Reading | None:
    depth = max(int(sample.str.extract(_LIST_START).str.count_matches(r"\[").max() or 0), 1)  # type: ignore[arg-type]
    refuse_deep(depth, source)
    cells = _distinct(tables, source)
    if cells["trimmed"].str.contains(r"\d[.\]]*,?\s+\.\.\.,?\s+[\[\d-]").any():
        raise LeakageInputError(
            f"The lists in {quote(source)} were cut short with `...` when they were printed. Save the table as "
            "Parquet, or list the column in `ignore`.",
            field="ignore",
        )
    lists = as_lists(cells["trimmed"], depth)
    strays = cells.filter(
        lists.is_null(),
        amounts(cells["trimmed"].set(lists.is_not_null(), None), ".")["is_word"]
        | pl.col("trimmed").str.contains(r"\d"),
    )
    # Intervals such as `(0, 10]` and lists of words stay text.
    is_lists = lists.count() > strays.height and not strays["trimmed"].str.contains(r"^(\(.*\]|\[.*\))$").any()
    return _reading_of(tables, source, cells, lists, strays) if is_lists else None


def _numbers(tables: Sequence[Table], source: str) -> Reading | None:
    cells = _distinct(tables, source)
    marks = [table.decimal_mark if is_text(table.dtype(source)) else "." for table in tables]
    parts = (amounts(cells.filter(table=position)["trimmed"], mark) for position, mark in enumerate(marks))
    cells = cells.hstack(pl.concat(parts))
    numbers, strays = cells.drop_nulls("number"), cells.filter("is_word")
    if not _in_one_unit(numbers, source) or (strays.height and not _are_readings(numbers, strays)):
        return None
    values = as_numbers(cells["number"])
    return None if values is None else _reading_of(tables, source, cells, values, strays)


def _are_fractions(numbers: pl.DataFrame) -> bool:
    return 3 * numbers["number"].str.contains(".", literal=True).sum() >= numbers.height


def _are_readings(numbers: pl.DataFrame, strays: pl.DataFrame) -> bool:
    """Whether numbers among words are readings among remarks, and not ids or categories."""
    levels, words = numbers["number"].n_unique(), strays["trimmed"].unique()
    readings, remarks = int(numbers["uses"].sum()), int(strays["uses"].sum())
    if words.str.contains(_FAULT).all() or (remarks == 1 and readings >= _FRACTIONS_PER_WORD):
        return True
    if _are_fractions(numbers):
        return levels >= _FRACTIONS_PER_WORD * len(words) or readings >= 100 * remarks
    # Among whole numbers, `B` and `C17` are codes of another series.
    return levels >= _NUMBERS_PER_WORD * len(words) and 2 * words.str.contains(_REMARK).sum() > len(words)


def _in_one_unit(numbers: pl.DataFrame, source: str) -> bool:
    """Measurements in several units are refused. Other numbers with several endings are names: `12A`, `2nd`."""
    # Zero is the same in any unit, and a side with no unit at all is taken to be in that of the others.
    counted = numbers.filter(pl.col("number").str.contains("[1-9]"), pl.col("unit").is_not_null().any().over("table"))
    counted = counted.with_columns(pl.col("unit").str.replace(r"^(\pL{3,})s$", "$1"))
    units = counted["unit"].unique()
    if len(units) <= 1:
        return True
    are_measured = _are_fractions(counted) or (units.count() > 1 and units.str.contains(_USUAL_UNIT).all())
    one_a_side = counted.select("table", "unit").n_unique() == counted["table"].n_unique()
    if are_measured and (one_a_side or counted["number"].n_unique() >= _NUMBERS_PER_WORD * len(units)):
        one, other = counted.filter(pl.col("unit").is_first_distinct())["trimmed"][:2]
        raise LeakageInputError(
            f"{quote(one)} and {quote(other)} in {quote(source)} are not in the same unit. "
            "Write the column in one unit, or list it in `ignore`.",
            field="ignore",
        )
    return False

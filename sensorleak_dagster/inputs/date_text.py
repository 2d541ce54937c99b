"""Dates written as text. A column that can be read in two ways is refused, never guessed."""

import re
from dataclasses import dataclass
from datetime import datetime
from itertools import combinations, product

import polars as pl

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.wording import quote

TEXT = "text"
_BLANKS = ["", "NA", "N/A", "NaN", "nan", "NaT", "null", "NULL", "None"]
_NAMED_MONTHS = [
    *(f"%d{mark}{month}{mark}{year}" for mark, month, year in product([*" -/", ""], ("%b", "%B"), ("%Y", "%y"))),
    *(f"{month} %d{comma} %Y" for month, comma in product(("%b", "%B"), (",", ""))),
]
_PLAIN_DATES = [
    *(f"%Y{mark}%m{mark}%d" for mark in ("-", "/", ".", "")),
    *(weekday + date for weekday, date in product(("", "%a, ", "%A, "), _NAMED_MONTHS)),
    *("%Y-%m", "%b %Y", "%B %Y", "%a %b %d %H:%M:%S %Y"),
]
_READINGS = [
    [f"%d{mark}%m{mark}{year}" for mark, year in product("/-.", ("%Y", "%y"))],
    [f"%m{mark}%d{mark}{year}" for mark, year in product("/-.", ("%Y", "%y"))],
    ["%y-%m-%d"],
]
_CLOCKS = ["%H:%M:%S", "%H:%M:%S.%f", "%H:%M:%S,%f", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%H.%M.%S", "%H%M%S"]
# Polars reads a plain Z several times as fast as an offset.
_ZONES = ["", "Z", "%z", " %z", " UTC", " GMT"]
_ENDINGS = ["", *map("".join, product((" ", "T", ", ", "_", ":"), _CLOCKS, _ZONES))]


@dataclass(frozen=True)
class Spelling:
    """The `strptime` formats that read every value of a column. None at all means plain numbers."""

    formats: tuple[str, ...]
    # A format that the user gave also applies to whole numbers, such as 20260131.
    given: bool = False

    @property
    def zoned(self) -> bool:
        return any(map(_is_zoned, self.formats))

    def parse(self, column: str) -> pl.Expr:
        """Microseconds since the epoch, or the number itself; null where the text does not fit."""
        if not self.formats:
            return _tidy(column).cast(pl.Float64, strict=False)
        return pl.coalesce(_microseconds(_trimmed(column), each) for each in self.formats)


def find_spelling(texts: pl.LazyFrame, column: str, time_format: str | None) -> Spelling:
    """Settle how the values of `texts` (one column, `TEXT`) are written."""
    if time_format:
        spelling = Spelling((time_format,), given=True)
        try:
            unread = _first_unread(texts, spelling)
        except pl.exceptions.PolarsError as error:
            raise LeakageInputError(f"`time_format` {quote(time_format)} cannot be used: {error}") from error
        if unread is None:
            return spelling
        raise LeakageInputError(
            f"{quote(unread)} in {quote(column)} does not fit `time_format` {quote(time_format)}. "
            "Correct the value or the format."
        )
    first = texts.select(_tidy(TEXT)).drop_nulls().head(1).collect()
    if first.is_empty() or (_is_number(first.item()) and _first_unread(texts, Spelling(())) is None):
        return Spelling(())
    spelling, unread = _extend(texts, Spelling(()), first.item(), _PLAIN_DATES)
    if unread is not None:
        spelling = _only_reading(texts, column, spelling, unread)
    if len(set(map(_is_zoned, spelling.formats))) > 1:
        raise LeakageInputError(
            f"{quote(column)} mixes zoned and naive times, which cannot be compared. Give every value a time zone."
        )
    return spelling


def _only_reading(texts: pl.LazyFrame, column: str, start: Spelling, unread: str) -> Spelling:
    attempts = [_extend(texts, start, unread, dates + _PLAIN_DATES) for dates in _READINGS]
    complete = [spelling for spelling, left in attempts if left is None]
    if not complete:
        best, left = max(attempts, key=lambda attempt: len(attempt[0].formats))
        like = " in the same way as the other values" if best.formats else ""
        raise LeakageInputError(
            f"Cannot read {quote(left)} in {quote(column)} as a date{like}. "
            'Correct it, or set `time_format`, as in "%d/%m/%Y %H:%M".'
        )
    for one, other in combinations(complete, 2):
        differing = texts.filter(one.parse(TEXT) != other.parse(TEXT)).head(1).collect()
        if differing.height:
            position = len(start.formats)
            raise LeakageInputError(
                f"The dates in {quote(column)} are ambiguous: in {quote(differing.item())}, day and month can be "
                f'read in two ways. Set `time_format` to "{one.formats[position]}" or "{other.formats[position]}".'
            )
    return complete[0]


def _extend(
    texts: pl.LazyFrame, spelling: Spelling, unread: str | None, dates: list[str]
) -> tuple[Spelling, str | None]:
    """Add formats until every value is read. Also gives the value that stopped it, if one did."""
    while unread is not None:
        found = next((date + end for date, end in product(dates, _ENDINGS) if _fits(unread, date, end)), None)
        if found is None or found in spelling.formats:
            break
        spelling = Spelling((*spelling.formats, found))
        unread = _first_unread(texts, spelling)
    return spelling, unread


def _fits(value: str, date: str, ending: str) -> bool:
    # Trying a format is slow, so most are ruled out by their punctuation and their need of a month's name.
    pattern = date + ending
    if (ending and "%H" in date) or any(pattern.count(mark) > value.count(mark) for mark in "-/.,: _T"):
        return False
    if "%b" in date.lower() and not re.search("[A-Za-z]{3}", value):
        return False
    # Python reads at most six digits of a fraction; Polars reads nine.
    whole, point, rest = value.rpartition(".")
    digits = len(rest) - len(rest.lstrip("0123456789"))
    try:
        datetime.strptime(whole + point + rest[max(digits - 6, 0) :] if point else value, pattern)
    except ValueError:
        return False
    return True


def _first_unread(texts: pl.LazyFrame, spelling: Spelling) -> str | None:
    unread = texts.filter(spelling.parse(TEXT).is_null()).select(_tidy(TEXT)).drop_nulls().head(1).collect()
    return unread.item() if unread.height else None


def _is_number(text: str) -> bool:
    return pl.Series([text]).cast(pl.Float64, strict=False).null_count() == 0


def _is_zoned(time_format: str) -> bool:
    return any(mark in time_format for mark in ("%z", "%:z", "%#z", "UTC", "GMT", "%+")) or time_format.endswith("Z")


def _trimmed(column: str) -> pl.Expr:
    return pl.col(column).cast(pl.String).str.strip_chars().str.replace_many(["\u2013", "\u2011", "\u2212"], ["-"])


def _tidy(column: str) -> pl.Expr:
    text = _trimmed(column)
    return pl.when(~text.is_in(_BLANKS)).then(text)


def _microseconds(text: pl.Expr, time_format: str) -> pl.Expr:
    chrono = time_format.replace(".%f", "%.f").replace(",%f", ",%3f").replace("%z", "%#z")
    ticks = text.str.to_datetime(chrono, time_unit="us", strict=False).to_physical()
    # Polars lets %Y read two digits, which would put 03/02/26 in the year 26. A `when` would parse the text twice.
    end_of_999 = -30_610_224_000 * 10**6 - 1
    return ticks.clip(lower_bound=end_of_999).replace(end_of_999, None)

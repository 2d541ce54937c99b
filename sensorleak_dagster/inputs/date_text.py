"""Dates written as text. A column that can be read in two ways is refused, never guessed."""

import re
from dataclasses import dataclass
from itertools import combinations

import polars as pl

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.wording import quote

TEXT = "__sl_text"
_BLANKS = ["", "NA", "N/A", "NaN", "nan", "NaT", "null", "NULL", "None"]
# Applied in turn, these make a date into its format, except for the short numbers whose order is open.
_DIRECTIVES = [
    (r"(\d(?:[ T_:]|, ))\d\d?([:.])\d\d\2\d\d(?!\d)", r"\1%H\2%M\2%S"),
    (r"(\d(?:[ T_:]|, ))\d\d?:\d\d", r"\1%H:%M"),
    (r"(\d(?:[ T_:]|, ))\d{6}", r"\1%H%M%S"),
    (r"%S([.,])\d+", r"%S\1%f"),
    (r"%H(.*?)(?i:[AP]M)", r"%I\1%p"),
    (r"(%[MSfp] ?)[+-]\d\d(:?\d\d)?$", r"\1%z"),
    (r"^\d{8}", "%Y%m%d"),
    (r"\d{4}", "%Y"),
    (r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*", "%A"),
    (r"(?i)(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*", "%B"),
]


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
    """Work out how the values of `texts` (one column, `TEXT`) are written."""
    if time_format:
        spelling = Spelling((time_format,), given=True)
        try:
            if (unread := _first_unread(texts, spelling)) is None:
                return spelling
        except pl.exceptions.PolarsError as error:
            raise _refusal(f"`time_format` {quote(time_format)} cannot be used: {error}") from error
        raise _refusal(
            f"{quote(unread)} in {quote(column)} does not fit `time_format` {quote(time_format)}. "
            "Correct the value or the format."
        )
    if (first := _first_unread(texts, Spelling(()))) is None:
        return Spelling(())
    attempts = [_formats_in_order(texts, first, "dmy")]
    if any(re.search("%d.%m", each) for each in attempts[0][0].formats) or attempts[0][1] is not None:
        attempts += [_formats_in_order(texts, first, order) for order in ("mdy", "ymd")]
    complete = [spelling for spelling, unread in attempts if unread is None]
    if not complete:
        best, unread = max(attempts, key=lambda attempt: len(attempt[0].formats))
        like = " in the same way as the other values" if best.formats else ""
        raise _refusal(
            f"Cannot read {quote(unread)} in {quote(column)} as a date{like}. "
            'Correct it, or set `time_format`, as in "%d/%m/%Y %H:%M".'
        )
    for one, other in combinations(dict.fromkeys(complete), 2):
        if (differing := texts.filter(one.parse(TEXT) != other.parse(TEXT)).head(1).collect()).height:
            first_way, second_way = next(
                pair for pair in zip(one.formats, other.formats, strict=False) if pair[0] != pair[1]
            )
            raise _refusal(
                f"The dates in {quote(column)} are ambiguous: in {quote(differing.item())}, day and month can be "
                f'read in two ways. Set `time_format` to "{first_way}" or "{second_way}".'
            )
    if len(set(map(_is_zoned, complete[0].formats))) > 1:
        raise LeakageInputError(
            f"{quote(column)} mixes zoned and naive times, which cannot be compared. Give every value a time zone."
        )
    return complete[0]


def format_of(date: str, order: str = "dmy") -> str | None:
    """The `strptime` format that `date` looks like, if its day, month and year are in `order` where that is open."""
    if "%" in date or len(date) > 60:
        return None
    for pattern, directive in _DIRECTIVES:
        date = re.sub(pattern, directive, date, count=1)
    if "%B" in date or date.startswith("%Y"):
        order = "dy" if "%B" in date else "md"
    elif order == "ymd" and not re.match(r"\d\d-\d\d-\d\d(?!\d)", date):
        return None
    for field in order:
        date = re.sub(r"\d\d?", f"%{field}", date, count=1)
    is_whole = re.search("%[Yy]", date) and re.search("%[mB]", date) and len(re.findall("%[Yy]", date)) == 1
    return date if is_whole and re.fullmatch(r"(%\w|[-/.,:_ T])+(Z|UTC|GMT)?", date) else None


def _refusal(message: str) -> LeakageInputError:
    return LeakageInputError(message, field="time_format")


def _formats_in_order(texts: pl.LazyFrame, unread: str | None, order: str) -> tuple[Spelling, str | None]:
    """Add formats until every value is read. Also gives the value that stopped it, if one did."""
    spelling = Spelling(())
    while unread is not None and (found := format_of(unread, order)) and found not in spelling.formats:
        try:
            spelling, unread = (more := Spelling((*spelling.formats, found))), _first_unread(texts, more)
        except pl.exceptions.PolarsError:
            break
    return spelling, unread


def _first_unread(texts: pl.LazyFrame, spelling: Spelling) -> str | None:
    for part in (texts.head(100), texts):
        unread = part.filter(spelling.parse(TEXT).is_null()).select(_tidy(TEXT)).drop_nulls().head(1).collect()
        if unread.height:
            return unread.item()
    return None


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

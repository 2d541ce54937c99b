"""Columns of text as numbers, flags or text. Dates stay text, for `date_text` to settle."""

from collections.abc import Callable
from functools import cache

import polars as pl

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.wording import quote

_SAMPLE_CELLS = 50_000
_GLIMPSE_CELLS = 200
_FEWEST_NUMBERS, _LEVELS_PER_WORD = 4, 10
_TIME_ROLES = ("time", "window_start", "window_end", "known_at")
_USUAL_MARKS = {",": ".,", ";": ",."}
# What people write in place of a number. With no number beside them, these words are categories.
_UNKNOWN = (
    r"(?i)^(n\.a\.?|unk|missing|no[ _]?(data|value)"
    r"|(un|not[ _])(known|defined|specified|assigned|available|applicable|recorded|measured|set))$"
)
# Those, and what R, pandas, databases and spreadsheets write.
_NO_NUMBER = _UNKNOWN + r"|^(n/?a|nan|null|none|<na>|\\N|[-\u2013\u2014?.]|#[a-z/0]+[!?]?)$"
# What instruments write in place of a reading: surely, and perhaps.
_FAULT = r"(?i)\b(err|error|off-?line|lo[dq])\b"
_REMARK = r"^([<>\u2264\u2265].*|\D{2,})$"
# A currency sign before a number, or a short name after it: `kg`, `%`, `deg F`, `m/s2`, `l/100km`.
_UNIT = (
    r"(?<currency>\p{Sc})\s?"
    r"|(?<digits>\d([eE][+-]?\d+)?)\s?(?<name>( 1/)?[\pL\p{Sc}\p{So}%\u2030]\D{0,11}(\d{1,3}\pL{0,2})?)$"
)
_NEGATIVE = r"^\u2212(.+)|^\((.+)\)$|^(.+)-$"
_GROUPED = r"^[+-]?[1-9]\d{0,2}([, '\u2019]\d{3})+(\.\d*)?$"


def typed_reader(cells: pl.DataFrame, policy: Policy, separator: str | None) -> Callable[[str], pl.Series]:
    """A function that types the named column by all of its cells, less their outer spaces."""
    ids, used = _uses(policy, cells.columns)
    values, written = used - ids, cells.to_dict()
    marks = _decimal_marks(pl.DataFrame([column for column in cells if column.name in values]), separator)

    def convert(column: pl.Series) -> pl.Series:
        if column.name in values and (fractions := _plain_fractions(column, marks[0])) is not None:
            return fractions
        text = column.str.strip_chars().replace("", None)
        if text.null_count() == len(text):
            return pl.Series(text.name, [None] * len(text))
        if text.name in ids:
            return _as_ids(text)
        if text.name not in values:
            return text
        column = _as_values(text, marks)
        # In a time or a coordinate, `PM` and `W` are part of the value.
        is_quantity = text.name == policy.target or text.name not in policy.role_columns
        return _without_unit(column, marks) if column.dtype == pl.String and is_quantity else column

    @cache
    def read(name: str) -> pl.Series:
        column = convert(written[name])
        # Text takes several times the memory of its numbers.
        del written[name]
        return column

    return read


def _uses(policy: Policy, columns: list[str]) -> tuple[set[str | None], set[str]]:
    """The columns of ids and labels; and the columns in use, less those that `time_format` will read."""
    roles = policy.role_columns
    ids = {policy.split, policy.fold, policy.batch, *policy.entity_columns, *policy.stream_columns}
    ids.update(column for column, role in roles.items() if role == "row_id")
    used = set(policy.features or columns).difference(policy.ignore or ()).union(roles)
    return ids, used - {column for column, role in roles.items() if policy.time_format and role in _TIME_ROLES}


def _plain_fractions(text: pl.Series, mark: str) -> pl.Series | None:
    """Clean measurements, which most columns are, need no closer look."""
    numbers = _with_point(text, mark).cast(pl.Float64, strict=False)
    return numbers if numbers.null_count() == text.null_count() and (numbers != numbers.floor()).any() else None


def _with_point(text: pl.Series, mark: str) -> pl.Series:
    return text if mark == "." else text.str.replace_many([",", "."], [".", ","])


def _as_ids(text: pl.Series) -> pl.Series:
    """Whole numbers only where no spelling is lost: `7.0` is 7, but `007` and `NA` stay as they are."""
    if text.str.contains(r"^(0|-?[1-9][0-9]{0,17})(\.0+)?$").all():
        return text.str.replace(r"\.0+$", "").cast(pl.Int64)
    return _as_text(text)


def _as_text(text: pl.Series) -> pl.Series:
    """One spelling for what looks the same."""
    if text.str.len_bytes().sum() == text.str.len_chars().sum():
        return text
    return text.str.normalize("NFC").str.replace_all("\u00a0", " ", literal=True)


def _as_values(text: pl.Series, marks: str) -> pl.Series:
    glimpse = _glimpse(text)
    if all(cells.str.contains("(?i)^(true|false)$").all() for cells in (glimpse, text)):
        return text.str.to_lowercase() == "true"
    if len(_strays(glimpse, marks)) * 2 <= len(glimpse):
        for mark in marks:
            plain = _plain(text, mark)
            if _unread(text, plain).is_empty():
                are_words = plain.null_count() == len(plain) and text.str.contains(_UNKNOWN).any()
                return text if are_words else _as_numbers(text, plain)
        _refuse_spoilt(text, marks)
    return _as_text(text)


def _glimpse(text: pl.Series) -> pl.Series:
    filled = text.drop_nulls()
    return filled.sample(min(len(filled), _GLIMPSE_CELLS), seed=0).unique()


def _without_unit(text: pl.Series, marks: str) -> pl.Series:
    """Where all numbers carry one unit, the column is read as if they had none."""
    glimpse = _glimpse(text)
    if len(_strays(glimpse.str.replace(_UNIT, "$digits"), marks)) == len(_strays(glimpse, marks)):
        return text
    amounts, found = text.str.replace(_UNIT, "$digits"), text.str.extract_groups(_UNIT).struct.unnest()
    words = _strays(amounts, marks).unique()
    # Zero is the same in any unit, and is often written with none.
    counted = amounts.str.contains("[1-9]") & ~amounts.is_in(words.implode())
    units = found["name"].fill_null(found["currency"]).fill_null("").filter(counted)
    levels = amounts.filter(counted).unique()
    if units.n_unique() <= 1:
        # A category loses its unit too, to match a file of another split that lacks its word.
        return _as_values(amounts, marks) if len(levels) >= len(words) else text
    # Whole numbers with letters after them are often names: `12A`, `2nd`, `5870 RW`.
    if _are_fractions(levels) and len(levels) >= _LEVELS_PER_WORD * units.n_unique():
        one, other = text.filter(counted).filter(units.is_first_distinct())[:2]
        raise LeakageInputError(
            f"{quote(one)} and {quote(other)} in {quote(text.name)} are not in the same unit. "
            "Write the column in one unit, or list it in `ignore`."
        )
    return text


def _as_numbers(text: pl.Series, plain: pl.Series) -> pl.Series:
    if plain.str.contains("[^0-9+-]").any():
        return plain.cast(pl.Float64)
    whole = plain.cast(pl.Int64, strict=False)
    # Leading zeros make digits a code, and so do more digits than an integer holds.
    is_code = whole.null_count() > plain.null_count() or text.str.contains(r"^0\d").any()
    return text if is_code else whole


def _plain(text: pl.Series, mark: str) -> pl.Series:
    """The numbers that have `mark` before their decimals, as Polars reads them; null in place of other cells."""
    plain = _with_point(text, mark)
    odd = (plain.cast(pl.Float64, strict=False).is_null() & plain.is_not_null()).arg_true()
    if odd.is_empty():
        return plain
    cells = plain[odd].str.normalize("NFKC").str.replace(_NEGATIVE, "-${1}${2}${3}")
    cells = cells.str.replace_all(r"[^\d.+-]", "").zip_with(cells.str.contains(_GROUPED), cells)
    return plain.clone().scatter(odd, cells.set(cells.cast(pl.Float64, strict=False).is_null(), None))


def _unread(text: pl.Series, plain: pl.Series) -> pl.Series:
    """The cells that neither are a number nor stand for a missing one."""
    others = text.filter(plain.is_null())
    return others.filter(~others.str.contains(_NO_NUMBER))


def _strays(text: pl.Series, marks: str) -> pl.Series:
    """The cells that no decimal mark reads."""
    for mark in marks:
        text = _unread(text, _plain(text, mark))
    return text


def _refuse_spoilt(text: pl.Series, marks: str) -> None:
    """Bad cells must not turn measurements into text, which most checks pass over."""
    strays = _strays(text, marks)
    numeric = text.filter(text.str.contains(r"\d"))
    if len(numeric) >= _FEWEST_NUMBERS and _are_readings(numeric.filter(~numeric.is_in(strays.implode())), strays):
        first = (strays if len(strays) else _unread(text, _plain(text, marks[0])))[0]
        raise LeakageInputError(
            f"{quote(first)} in {quote(text.name)} is not a number like the others in that column. "
            "Correct or empty such cells, or list the column in `ignore` or, if it holds ids, in `entity`."
        )


def _are_readings(numbers: pl.Series, strays: pl.Series) -> bool:
    """Whether the cells of a column are readings and remarks, and not ids or categories."""
    levels, words = numbers.unique(), strays.unique()
    if len(strays) <= 1 or words.str.contains(_FAULT).all():
        return True
    if _are_fractions(levels):
        return len(levels) >= _FEWEST_NUMBERS * len(words) or len(numbers) >= 100 * len(strays)
    # Among whole numbers, `B` and `C17` are codes of another series.
    return len(levels) >= _LEVELS_PER_WORD * len(words) and 2 * words.str.contains(_REMARK).sum() > len(words)


def _are_fractions(levels: pl.Series) -> bool:
    return 3 * levels.str.contains("[.,]").sum() >= len(levels)


def _decimal_marks(text: pl.DataFrame, separator: str | None) -> str:
    """Point and comma, the file's own first. It decides whether `1,234` is above a thousand."""
    # `gather_every` is slow on thousands of columns.
    rows = range(0, text.height, 1 + text.height * text.width // _SAMPLE_CELLS)
    cells = pl.Series([cell for row in text[list(rows)].rows() for cell in row], dtype=pl.String).str.strip_chars()
    by_point, by_comma = (_plain(cells, mark).is_not_null() for mark in ".,")
    if by_point.sum() != by_comma.sum():
        return ".," if by_point.sum() > by_comma.sum() else ",."
    doubtful = cells.filter(by_point & by_comma & cells.str.contains(","))
    if doubtful.is_empty():
        return ".,"
    if separator not in _USUAL_MARKS:
        raise LeakageInputError(
            f"The comma in {quote(doubtful[0])} may mark decimals or thousands, and no other number tells which. "
            "Save the numbers with a decimal point and no thousands separator."
        )
    return _USUAL_MARKS[separator]

"""Numbers, flags and lists that are written as text, whether in a file or in a frame."""

import polars as pl

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.wording import quote

SAMPLE_CELLS = 200
_MARK_SAMPLE_CELLS = 50_000
# What R, pandas, databases and spreadsheets write for a missing value.
_NULL = r"(?i)^(n/?a|nan|null|none|<na>|\\N|[-\u2013\u2014?.]|#[a-z/0]+[!?]?)$"
# What people write for one. With no number beside them, these words are categories.
_UNKNOWN = (
    r"(?i)^(n\.a\.?|unk|missing|no[ _]?(data|value)"
    r"|(un|not[ _])(known|defined|specified|assigned|available|applicable|recorded|measured|set))$"
)
_NEGATIVE = r"^\u2212(.+)|^\((.+)\)$|^(.+)-$"
DIGITS = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
# A number with a currency before it, or a short unit after it: `kg`, `%`, `deg F`, `m/s2`, `1/min`, `l/100km`.
_AMOUNT = (
    r"^(?<sign>[+-]?)(?<currency>\p{Sc})?\s?"
    rf"(?<digits>-?(?:[1-9]\d{{0,2}}(?:[, '\u2019]\d{{3}})+(?:\.\d*)?|{DIGITS}))"
    r"(?:(?:\s?|\s1/)(?<unit>[\pL\p{Sc}\p{So}%\u2030][^\d\s]{0,11}(?: \S{1,2})?(?:\d{1,3}\pL{0,2})?))?$"
)
_ITEM = rf"[+-]?(?:{DIGITS}|inf)|nan|NaN|None|null"


def tidy(text: pl.Series) -> pl.Series:
    """One spelling for text that looks the same. Empty text is null, and a column of nulls has no type."""
    text = text.str.strip_chars().replace("", None)
    if text.null_count() == len(text):
        return pl.Series(text.name, [None] * len(text))
    if text.str.len_bytes().sum() == text.str.len_chars().sum():
        return text
    return text.str.normalize("NFC").str.replace_all("\u00a0", " ", literal=True)


def exact_ids(text: pl.Series) -> pl.Series:
    """Whole numbers only where no spelling is lost: `7.0` is 7, but `007` and `NA` stay as they are."""
    text = tidy(text)
    if text.dtype == pl.String and text.str.contains(r"^(0|-?[1-9][0-9]{0,17})(\.0+)?$").all():
        return text.str.replace(r"\.0+$", "").cast(pl.Int64)
    return text


def exact_values(text: pl.Series, mark: str) -> pl.Series:
    """Numbers or flags where every cell is just that or is missing, and otherwise text."""
    # Clean measurements, which most columns are, need no closer look.
    plain = _with_point(text, mark)
    if plain.head(SAMPLE_CELLS).cast(pl.Float64, strict=False).count():
        numbers = plain.cast(pl.Float64, strict=False)
        if numbers.count() == text.count():
            values = numbers if (numbers != numbers.floor()).any() else as_numbers(plain)
            return text if values is None else values
    text = tidy(text)
    if text.dtype != pl.String:
        return text
    if (flags := as_flags(text)) is not None:
        return flags
    for part in (text.drop_nulls().head(SAMPLE_CELLS), text):
        cells = amounts(part, mark)
        if cells["is_word"].any() or cells["unit"].is_not_null().any():
            return text
    if cells["number"].is_null().all():
        return pl.Series(text.name, [None] * len(text)) if text.str.contains(_NULL).all() else text
    values = as_numbers(cells["number"])
    return text if values is None else values.alias(text.name)


def decimal_mark(text: pl.DataFrame, separator: str | None) -> str:
    """The mark that reads more of a file's numbers. It decides whether `1,234` is above a thousand."""
    # `gather_every` is slow on thousands of columns.
    rows = range(0, text.height, 1 + text.height * text.width // _MARK_SAMPLE_CELLS)
    cells = pl.Series([cell for row in text[list(rows)].rows() for cell in row], dtype=pl.String).str.strip_chars()
    by_point, by_comma = (_amounts_with(cells, mark)["number"].is_not_null() for mark in ".,")
    if by_point.sum() != by_comma.sum():
        return "." if by_point.sum() > by_comma.sum() else ","
    doubtful = cells.filter(by_point & by_comma & cells.str.contains(","))
    if len(doubtful) and separator not in (",", ";"):
        raise LeakageInputError(
            f"The comma in {quote(doubtful[0])} may mark decimals or thousands, and no other number tells which. "
            "Save the numbers with a decimal point and no thousands separator."
        )
    return "," if len(doubtful) and separator == ";" else "."


def amounts(text: pl.Series, mark: str) -> pl.DataFrame:
    """Each cell's `number` in plain digits, its `unit`, and whether it `is_word`: neither a number nor missing.

    The decimal mark is the one that reads more cells, or else `mark`. The other one reads what is left.
    """
    cells = _amounts_with(text, mark)
    if cells["number"].null_count() > text.null_count():
        other = _amounts_with(text, "," if mark == "." else ".")
        first, second = sorted([cells, other], key=lambda each: each["number"].null_count())
        cells = pl.DataFrame([first[name].fill_null(second[name]) for name in first.columns])
    unread = text.set(cells["number"].is_not_null(), None)
    return cells.with_columns(is_word=~unread.str.contains(f"{_NULL}|{_UNKNOWN}").fill_null(True))


def as_numbers(number: pl.Series) -> pl.Series | None:
    """The `number`s of `amounts`, unless they are codes: whole, with leading zeros or beyond 64 bits."""
    if number.str.contains("[^0-9+-]").any():
        return number.cast(pl.Float64)
    whole = number.cast(pl.Int64, strict=False)
    return None if whole.null_count() > number.null_count() or number.str.contains(r"^0\d").any() else whole


def as_flags(text: pl.Series) -> pl.Series | None:
    """`true` and `false` as booleans, if every other cell is missing."""
    for part in (text.drop_nulls().head(SAMPLE_CELLS), text):
        flags = part.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)
        if not part.filter(flags.is_null()).str.contains(_NULL).all():
            return None
    return flags if flags.is_not_null().any() else None


def as_lists(text: pl.Series, depth: int) -> pl.Series:
    """Lists of numbers as JSON, Python or NumPy print them, `depth` levels deep. Other cells are null."""
    text = text.str.replace_all(r"np\.\w+\(([^()]*)\)", "$1").str.replace_all(r"array\(|,\s*dtype=\w+", "")
    text = text.str.replace(r"^\((.*, .*)\)$", "[$1]").str.replace_all(r"\]\)", "]")
    pattern = f"(?:{_ITEM})"
    for _ in range(depth):
        pattern = rf"\[\s*(?:{pattern}(?:(?:\s*,\s*|\s+){pattern})*)?\s*\]"
    text = text.set(~text.str.contains(f"^{pattern}$").fill_null(False), None)
    # As JSON strings, numbers may keep spellings such as `1.` and `nan`.
    quoted = text.str.replace_all(_ITEM, '"$0"').str.replace_all(r'(["\]])\s+(["\[])', "$1,$2")
    number = pl.Float64() if text.str.contains("[.eEnN]").any() else pl.Int64()
    return quoted.str.json_decode(_nested(pl.String(), depth)).cast(_nested(number, depth), strict=False)


def _nested(item: pl.DataType, depth: int) -> pl.DataType:
    return pl.List(_nested(item, depth - 1)) if depth else item


def _with_point(text: pl.Series, mark: str) -> pl.Series:
    return text if mark == "." else text.str.replace_many([",", "."], [".", ","])


def _amounts_with(text: pl.Series, mark: str) -> pl.DataFrame:
    number, unit = _with_point(text, mark).clone(), text.clear(len(text))
    odd = (number.cast(pl.Float64, strict=False).is_null() & number.is_not_null()).arg_true()
    if len(odd):
        cells = number[odd].str.normalize("NFKC").str.replace(_NEGATIVE, "-${1}${2}${3}")
        parts = cells.str.extract_groups(_AMOUNT).struct.unnest()
        plain = parts["sign"] + parts["digits"].str.replace_all(r"[, '\u2019]", "")
        number.scatter(odd, plain.set(plain.cast(pl.Float64, strict=False).is_null(), None))
        unit.scatter(odd, parts["unit"].fill_null(parts["currency"]))
    return pl.DataFrame({"number": number, "unit": unit})

"""The undeclared columns, and parts of ids, that could name a subject or a device."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from sensorleak_dagster.dataset.column_names import names_category, names_groups

# A dozen values or fewer make a category, such as a month or a product type, unless they look like ids.
FEWEST_GROUPS, FEWEST_IDS = 13, 5
MOST_PARTS = 6
# Ids in equal use have an evenness of 1, and a bell-shaped reading about 0.6.
_EVEN = 0.8
# Sixteen subjects in uneven use count for about this many in even use, and a small count or rating for fewer.
_FEWEST_IN_EFFECT = 9
_DATE = r"^\s*\d{1,4}([-/.]\d\d?[-/.]\d|:\d\d)"
_PART = r"\pL*\d+|\pL+"


@dataclass(frozen=True)
class Grouping:
    """A column's values or, where there is a `pattern`, the part of them that it captures."""

    column: str
    # Whether the column's name says that it holds ids.
    named: bool
    # Whether it holds text with digits, as codes do and names do not.
    coded: bool = False
    # Whether the rows of each value lie together, as they do where recordings were stacked.
    stacked: bool = False
    # Whether it is a number that does not look like an id, and whose values are used as unevenly as a reading's.
    may_be_reading: bool = False
    pattern: str | None = None

    @property
    def groups(self) -> pl.Expr:
        column = pl.col(self.column)
        return column.str.extract(self.pattern) if self.pattern else column

    @property
    def like_id(self) -> bool:
        return self.named or self.stacked


def groupings_of(column: pl.Series, was_text: bool, tables: int) -> Iterator[Grouping]:
    """From a sample of a column, in the order in which the rows of so many `tables` came."""
    column, is_text = column.drop_nulls(), column.dtype == pl.String
    if column.is_empty() or not (is_text or _holds_whole_numbers(column)) or names_category(column.name):
        return
    values = column.unique(maintain_order=True)
    if is_text and values.head(1_000).str.contains(_DATE).all():
        return
    coded = values.head(1_000).str.contains(r"\d").sum() * 2 >= min(len(values), 1_000) if is_text else was_text
    runs = (column != column.shift()).sum() + 1
    stacked = runs <= min(1.1 * len(values) * tables, len(column) / 2)
    whole = Grouping(column.name, names_groups(column.name), coded, stacked)
    if not (is_text or coded or whole.like_id):
        in_effect = len(column) ** 2 / (column.unique_counts().cast(pl.Float64) ** 2).sum()
        if in_effect < _FEWEST_IN_EFFECT:
            return
        whole = replace(whole, may_be_reading=in_effect < _EVEN * len(values))
    if len(values) >= (FEWEST_IDS if whole.like_id else FEWEST_GROUPS):
        yield whole
    if is_text and coded:
        yield from parts_of(values, whole)


def parts_of(ids: pl.Series, whole: Grouping, *, leading_only: bool = False) -> Iterator[Grouping]:
    """Each leading stretch of some distinct ids and each single part, unless it groups them as another one does."""
    ids = ids.head(1_000)
    parts = min(int(ids.str.count_matches(_PART).median() or 0), MOST_PARTS)  # type: ignore[arg-type]
    step = rf"(?:[^\pL\d]*(?:{_PART}))"
    patterns = [f"^({step}{{{count}}})" for count in range(1, parts + 1)]
    patterns += [rf"^{step}{{{count}}}[^\pL\d]*({_PART})" for count in range(1, parts) if not leading_only]
    seen = {tuple(range(len(ids)))}
    for pattern in patterns:
        values = ids.str.extract(pattern)
        firsts = tuple(values.is_first_distinct().arg_true())
        # A few words in an id, such as `walk` and `run`, are a category.
        coded = bool(values.str.contains(r"\d").all())
        if firsts not in seen and len(firsts) >= (FEWEST_IDS if whole.named and coded else FEWEST_GROUPS):
            seen.add(firsts)
            yield Grouping(whole.column, whole.named and coded, coded, pattern=pattern)


def _holds_whole_numbers(column: pl.Series) -> bool:
    whole = column.dtype.is_float() and column[0] % 1 == 0 and (column == column.floor()).all()
    return whole or column.dtype.is_integer()

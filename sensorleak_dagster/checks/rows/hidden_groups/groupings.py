"""The undeclared columns, and parts of ids, that could name a subject or a device."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from sensorleak_dagster.stats.arrays import Array

# A dozen values or fewer make a category, such as a month or a product type, unless the name says otherwise.
FEWEST_GROUPS = 13
FEWEST_NAMED_GROUPS = 5
MOST_PARTS = 6
# Ids in equal use have an evenness of 1, and a bell-shaped reading about 0.6.
_EVEN = 0.8
# Sixteen subjects in uneven use count for about this many in even use, and a small count or rating for fewer.
_FEWEST_IN_EFFECT = 9
_ENTITY_WORDS = """
    id uid uuid guid pid serial sn subject subj patient participant person user customer speaker writer author driver
    athlete volunteer donor animal mouse device sensor machine engine unit asset meter node station site vehicle turbine
    bearing battery specimen sample recording record session trial run file filename path batch plate lot group
    individual household family firm company
"""
_CATEGORY_WORDS = """
    type kind class category label target y species sex gender mode state status activity gesture model brand make
    manufacturer colour color level grade count age year month week day weekday hour minute date time timestamp
"""
_PART = r"\pL*\d+|\pL+"
_DATE = r"^\s*\d{1,4}[-/.:]\d\d?[-/.:]\d"


@dataclass(frozen=True)
class Grouping:
    """A column's values or, where there is a `pattern`, the part of them that it captures."""

    column: str
    # Whether the column's name says that it holds ids.
    named: bool
    pattern: str | None = None
    # Whether it is text that mostly holds digits, as codes do and names do not.
    coded: bool = False
    # Whether it is a number that is not called an id, and whose values are used as unevenly as a reading's are.
    may_be_reading: bool = False

    @property
    def groups(self) -> pl.Expr:
        column = pl.col(self.column)
        return column.str.extract(self.pattern) if self.pattern else column

    @property
    def fewest(self) -> int:
        return FEWEST_NAMED_GROUPS if self.named else FEWEST_GROUPS

    def describes_rows(self, sizes: Array) -> bool:
        """Whether it is a name or a number that most rows have to themselves, as with towns or incomes."""
        return not (self.named or self.coded) and bool(2 * (sizes == 1).sum() > sizes.sum())


def groupings(sample: pl.DataFrame, stored_as_text: Sequence[str]) -> list[Grouping]:
    """Those with enough groups in a sample of the undeclared columns, the likeliest first."""
    found = [each for column in sample for each in _groupings_of(column.drop_nulls(), column.name in stored_as_text)]
    return [grouping for _, grouping in sorted(found, key=lambda each: (not each[1].named, -each[0]))]


def _groupings_of(column: pl.Series, was_text: bool) -> Iterator[tuple[float, Grouping]]:
    """Each with a score from 0 to 1: text is likelier an id than a number is, and so are numbers of even use."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", column.name).lower())
    last_word = words[-1] if words else ""
    if last_word in _CATEGORY_WORDS.split() or (last_word == "id" and words[-2:][0] in _CATEGORY_WORDS.split()):
        return
    # `sensor_3` is a channel and `machine_speed` a reading, but `unit_no` is an id.
    named = words[-2:][0] if last_word in ("no", "nr", "num", "number", "name", "code") else last_word
    whole = Grouping(column.name, named in _ENTITY_WORDS.split() and not column.name[-1].isdigit())
    if column.dtype == pl.String:
        some = column.unique(maintain_order=True).head(1_000)
        whole = replace(whole, coded=some.str.contains(r"\d").sum() * 2 >= len(some))
        yield from ((1, each) for each in (whole, *_parts(some, whole)) if _are_enough(column, each))
    elif was_text and column.dtype.is_integer() and _are_enough(column, whole):
        yield 1, replace(whole, coded=True)
    elif _holds_whole_numbers(column) and _are_enough(column, whole):
        uses = column.unique_counts().to_numpy() / len(column)
        evenness = 1 / (uses**2).sum() / len(uses)
        whole = replace(whole, may_be_reading=evenness < _EVEN and not whole.named)
        if not whole.may_be_reading or evenness * len(uses) >= _FEWEST_IN_EFFECT:
            yield evenness, whole


def _holds_whole_numbers(column: pl.Series) -> bool:
    return column.dtype.is_integer() or (column.dtype.is_float() and (column == column.floor()).all())


def _are_enough(column: pl.Series, grouping: Grouping) -> bool:
    return bool(column.to_frame().select(grouping.groups.drop_nulls().n_unique()).item() >= grouping.fewest)


def _parts(some: pl.Series, whole: Grouping) -> Iterator[Grouping]:
    """Each leading stretch of an id and each single part of it, unless it groups the rows as another one does."""
    if some.is_empty() or some.str.contains(_DATE).all() or not whole.coded:
        return
    parts = min(int(some.str.count_matches(_PART).median()), MOST_PARTS)  # type: ignore[arg-type]
    step = rf"(?:[^\pL\d]*(?:{_PART}))"
    patterns = [f"^({step}{{{count}}})" for count in range(1, parts + 1)]
    patterns += [rf"^{step}{{{count}}}[^\pL\d]*({_PART})" for count in range(1, parts)]
    seen = {tuple(range(len(some)))}
    for pattern in patterns:
        values = some.str.extract(pattern)
        if (partition := tuple(values.is_first_distinct().arg_true())) not in seen:
            seen.add(partition)
            # A few words in an id, such as `walk` and `run`, are a category.
            yield replace(whole, named=whole.named and bool(values.str.contains(r"\d").all()), pattern=pattern)

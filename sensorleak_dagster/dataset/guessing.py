"""The roles that columns are likely to have, from their names and values."""

from collections.abc import Iterator
from dataclasses import dataclass

import narwhals as nw
import polars as pl

from sensorleak_dagster.dataset.column_names import BATCHES, TIMES, names_category, names_groups, words_of
from sensorleak_dagster.dataset.columns import Columns
from sensorleak_dagster.dataset.kinds import Kind, head_rows, kinds_of
from sensorleak_dagster.dataset.layout import USUAL_LABELS
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.wording import count, quote

_WORDS = {
    "time": f"{TIMES} cycles",
    "batch": BATCHES,
    "target": "target label labels class outcome activity rul y",
    "lat": "lat latitude",
    "lon": "lon lng long longitude",
    "window_start": "start begin",
    "window_end": "end stop",
}
# Clocks repeat a time now and then, as when daylight saving ends.
_NEARLY_ALL = 0.99
PAIRED_ROLES = {"lat": "lon", "window_start": "window_end"}


@dataclass(frozen=True)
class Guess:
    role: str
    column: str
    reason: str


def guesses(data: Columns) -> list[Guess]:
    """For each role, the columns without one that might have it, the likeliest first."""
    found: dict[tuple[str, str], Guess] = {}
    with data.recording():
        for find in (_split, _pairs, _times, _groups, _streams, _targets):
            for guess in find(data, _candidates(data)):
                found.setdefault((guess.role, guess.column), guess)
    return list(found.values())


def likeliest(data: Columns) -> dict[str, Guess]:
    """One column for each role that the policy lacks, and one role for each column."""
    chosen: dict[str, Guess] = {}
    for guess in guesses(data):
        is_open = guess.role == "split" or not getattr(data.policy, guess.role)
        # A window's start is its time as well.
        taken = {each.column for each in chosen.values() if (each.role, guess.role) != ("window_start", "time")}
        if is_open and guess.column not in taken:
            chosen.setdefault(guess.role, guess)
    return chosen


def _mentions(column: str, role: str) -> bool:
    return not set(words_of(column)).isdisjoint(_WORDS[role].split())


def _candidates(data: Columns) -> list[str]:
    """The features, and the named levels of an index."""
    everywhere = set.intersection(*(set(table.index_columns) for table in data.tables))
    levels = [name for name in data.tables[0].index_columns if name in everywhere and not name.startswith("__")]
    scalars = [
        name for name, kind in kinds_of(data).items() if kind not in (Kind.WINDOW, Kind.TAGS, Kind.OPAQUE, Kind.EMPTY)
    ]
    return [*scalars, *(name for name in levels if name not in data.roles)]


def _distinct(data: Columns, column: str) -> tuple[int, int]:
    """How many different values a column has, and in how many rows."""
    values = data.frame(column).drop_nulls(column)
    return data.collect(values.select(nw.col(column).n_unique(), nw.len().alias("__sl_rows"))).row(0)


def _split(data: Columns, columns: list[str]) -> Iterator[Guess]:
    if len(data.tables) > 1 or data.policy.split in data.tables[0].columns:
        return
    labels = {label for labels in USUAL_LABELS for label in labels}
    for column in head_rows(data, columns) if columns else ():
        if column.dtype == pl.String and column.str.to_lowercase().is_in(labels).all(ignore_nulls=False):
            yield Guess("split", column.name, "holds split labels")


def _pairs(data: Columns, columns: list[str]) -> Iterator[Guess]:
    for first, second in PAIRED_ROLES.items():
        one, other = (next((name for name in columns if _mentions(name, role)), None) for role in (first, second))
        if one and other and one != other and _fit_together(data, first, one, other):
            reason = (
                "has a fitting name, and holds degrees"
                if first == "lat"
                else "has a fitting name, and each start is before its end"
            )
            yield from (Guess(first, one, reason), Guess(second, other, reason))


def _fit_together(data: Columns, role: str, one: str, other: str) -> bool:
    if role == "lat":
        if not all(dtype.is_float() for dtype in data.dtypes(one, other).values()):
            return False
        wrong = (nw.col(one).abs() > 90) | ~nw.col(other).is_between(-180, 360)
    elif names := _as_times(data, one, other):
        one, other = names
        wrong = nw.col(one) >= nw.col(other)
    else:
        return False
    return data.collect(data.frame(one, other).filter(wrong).head(1)).is_empty()


def _as_times(data: Columns, *columns: str) -> list[str]:
    try:
        return data.times(*columns)[1]
    except LeakageInputError:
        return []


def _times(data: Columns, columns: list[str]) -> Iterator[Guess]:
    kinds, dtypes = kinds_of(data), data.dtypes(*columns) if columns else {}
    dated = [name for name in columns if kinds.get(name) is Kind.TIME or dtypes[name] in (nw.Date, nw.Datetime)]
    # `time_in_cycles` is a clock, and `charge_time` is a reading.
    named = [name for name in columns if name not in dated and _mentions("".join(words_of(name)[:1]), "time")]
    for group, reason in ((dated, "holds dates"), (named, "has a fitting name, and holds numbers")):
        readable = [name for name in group if _as_times(data, name)]
        # The finest clock is the likeliest.
        for name in sorted(readable, key=lambda name: (not _mentions(name, "time"), -_distinct(data, name)[0])):
            yield Guess("time", name, reason)


def _groups(data: Columns, columns: list[str]) -> Iterator[Guess]:
    for role in ("entity", "batch"):
        ids = [name for name in columns if names_groups(name) and not names_category(name)]
        named = [name for name in ids if (role == "batch") == _mentions(name, "batch")]
        sizes = {name: _distinct(data, name) for name in named}
        # Subjects are fewer than their recordings, and holding out subjects holds out recordings too.
        for name, (values, rows) in sorted(sizes.items(), key=lambda item: item[1][0]):
            head = head_rows(data, [name]).to_series()
            if 2 <= values <= rows / 2 and not (head.dtype.is_float() and (head != head.floor()).any()):
                yield Guess(role, name, f"is named like an id, and has {count(values, 'value')} that repeat")


def _streams(data: Columns, columns: list[str]) -> Iterator[Guess]:
    """Whatever its name: text that tells apart the rows of one time."""
    kinds = kinds_of(data)
    texts = [name for name in columns if kinds.get(name) is Kind.TEXT and not names_category(name)]
    time = texts and (data.policy.time or next((guess.column for guess in _times(data, columns)), None))
    if not time or 2 * (times := _distinct(data, time))[0] > times[1]:
        return
    for name in texts:
        moments = data.collect(data.frame(name, time).select(name, time).unique().select(nw.len())).item()
        if moments >= _NEARLY_ALL * times[1] >= 2 * _distinct(data, name)[0]:
            yield Guess("entity", name, f"tells apart the rows of one {quote(time)}")


def _targets(data: Columns, columns: list[str]) -> Iterator[Guess]:
    # Beside `x`, `y` is an axis.
    has_axes = any(name.casefold() == "x" for name in data.features)
    for name in columns:
        words = words_of(name)
        if len(words) == 1 and _mentions(name, "target") and not (words == ["y"] and has_axes):
            yield Guess("target", name, "is named like a label")

"""Pieces of sentences. Users' text enters a sentence only through `quote` or `listing`."""

from collections.abc import Iterable
from datetime import timedelta

LONGEST_QUOTE = 60
# Stands in for a dot inside an engine that would read `pm2.5` as the field `5` of `pm2`.
SAFE_DOT = "\u2024"


def original(name: str) -> str:
    """A column's name as the user wrote it."""
    return name.replace(SAFE_DOT, ".")


def quote(text: object, longest: int = LONGEST_QUOTE) -> str:
    """One short line in backticks, which every renderer shows literally."""
    line = "".join(char if char.isprintable() else " " for char in original(str(text))).replace("`", "'")
    if len(line) > longest:
        line = line[: longest - 1] + "…"
    return f"`{line or ' '}`"


def cause(error: BaseException) -> str:
    """An error's type and the start of its message, which may hold users' text."""
    return quote(f"{type(error).__name__}: {' '.join(str(error).split())}".removesuffix(": "), longest=300)


def listing(names: Iterable[object], most: int = 5) -> str:
    """Quoted names joined as in prose, cut short after `most`."""
    every = list(names)
    shown = [quote(name) for name in every[:most]]
    if len(every) > most:
        shown.append(f"{len(every) - most:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def count(number: int, noun: str, plural: str | None = None) -> str:
    """For example "1 row" or "1,200 rows"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(length: timedelta | float) -> str:
    """For example "90 min" or "2 days"; a plain number stays one."""
    if not isinstance(length, timedelta):
        return f"{length:g}"
    seconds = length.total_seconds()
    if seconds % 86_400 == 0:
        return count(int(seconds // 86_400), "day")
    return next(
        (f"{seconds / size:g} {unit}" for unit, size in (("h", 3_600), ("min", 60)) if seconds % size == 0),
        f"{seconds:g} s",
    )


def verb(number: int, singular: str, plural: str) -> str:
    """The form of a verb that agrees with `number`."""
    return singular if number == 1 else plural

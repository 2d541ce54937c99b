"""Time columns as plain numbers on one clock, so that every engine compares them alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

import narwhals as nw
import polars as pl

from sensorleak_dagster.charts import Span, Tone
from sensorleak_dagster.dataset.recipes import Recipe
from sensorleak_dagster.dataset.text_columns import is_text
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.date_text import TEXT, Spelling, find_spelling
from sensorleak_dagster.inputs.engines import Frame
from sensorleak_dagster.inputs.tables import Table
from sensorleak_dagster.wording import listing, quote

Kind = Literal["whole numbers", "numbers", "durations", "naive times", "zoned times"]
_NANOSECONDS = {"us": 1_000, "ns": 1}
# Seconds since 1970, from 1976 to 2096. Each finer unit has these numbers times a thousand.
_EPOCH_SECONDS = (2e8, 4e9)


@dataclass(frozen=True)
class Clock:
    """What the numbers in a normalized time column mean."""

    kind: Kind
    unit: Literal["us", "ns"] = "us"
    zone: str | None = None

    @property
    def numeric(self) -> bool:
        return self.kind in ("whole numbers", "numbers")

    def ticks(self, *durations: Any) -> float:
        """The sum of a policy's durations on this clock, rounded down where ticks are whole."""
        for duration in filter(None, durations):
            if isinstance(duration, timedelta) == self.numeric:
                fix = "a plain number in the column's own unit" if self.numeric else 'a unit, as in "90min"'
                raise LeakageInputError(
                    f"The time column holds {self.kind}, which {quote(duration)} does not fit. "
                    f"Give `gap` and `horizon` {fix}.",
                    field="gap" if duration is durations[0] else "horizon",
                )
        if self.numeric:
            total: float = sum(durations)
            return total if self.kind == "numbers" else math.floor(total)
        return int(sum(duration.value for duration in durations if duration) // _NANOSECONDS[self.unit])

    def restore(self, ticks: pl.Expr) -> pl.Expr:
        """Normalized numbers as the times that users know."""
        if self.numeric:
            return ticks
        if self.kind == "durations":
            return ticks.cast(pl.Duration(self.unit))
        moments = ticks.cast(pl.Datetime(self.unit))
        return moments.dt.replace_time_zone("UTC").dt.convert_time_zone(self.zone) if self.zone else moments

    def length(self, ticks: pl.Expr) -> pl.Expr:
        """A difference of normalized numbers in seconds or, for numeric time, in the column's own unit."""
        return ticks if self.numeric else ticks / (10**9 // _NANOSECONDS[self.unit])

    def positions(self, ticks: Sequence[float] | pl.Series) -> list[Any]:
        """Normalized numbers as positions on a chart's axis."""
        column = pl.col("ticks")
        shown = self.length(column) if self.kind == "durations" else self.restore(column)
        return pl.DataFrame({"ticks": ticks}).select(shown).to_series().to_list()

    def span(self, lane: str, start: float, end: float, tone: Tone) -> Span:
        """Two normalized numbers as a span on a timeline."""
        first, last = self.positions([start, end])
        return Span(lane, first, last, tone)


def time_recipes(
    tables: Sequence[Table], columns: Sequence[str], time_format: str | None
) -> tuple[Clock, list[Recipe]]:
    """Put `columns` on one clock, or say why they cannot be compared."""
    spellings = {column: _spelling(tables, column, time_format) for column in columns}
    clocks = [
        (column, _clock_of(table, column, spellings[column]))
        for column in columns
        for table in tables
        if table.dtype(column) != nw.Unknown
    ]
    clock = _common_clock(clocks)
    recipes = [_recipe(column, spellings[column], clock) for column in columns]
    # Date text names its own unit.
    counted = [each for each in recipes if not getattr(spellings[str(each.source)], "formats", None)]
    if counted and clock.kind != "durations":
        _refuse_mixed_units(tables, counted, clock)
    return clock, recipes


def _refuse_mixed_units(tables: Sequence[Table], recipes: Sequence[Recipe], clock: Clock) -> None:
    """Epoch times in seconds all come before those in milliseconds, whatever their true order."""
    time, collect = nw.col("time"), tables[0].engine.collect
    times = nw.concat([recipe.column_of(table, "time") for recipe in recipes for table in tables])
    first, last = _EPOCH_SECONDS
    low, high = collect(times.select(low=time.min(), high=time.max())).row(0)
    if low is not None and low < first:
        times = times.filter(time >= int(first))
        low, high = collect(times.select(low=time.min(), high=time.max())).row(0)
    if low is None or high < low * 1000 * first / last:
        return
    # A counter that runs through several powers of a thousand also takes the values between these ranges.
    value = time.cast(nw.Float64)
    ranges = (value.is_between(first * 1000**power, last * 1000**power) for power in range(4))
    if collect(times.filter(~nw.any_horizontal(*ranges, ignore_nulls=True)).head(1)).is_empty():
        low, high = pl.DataFrame({"time": [low, high]}).select(clock.restore(pl.col("time"))).to_series()
        raise LeakageInputError(
            f"The times {quote(low)} and {quote(high)} in {listing(recipe.source for recipe in recipes)} count from "
            "1970 in different units, such as seconds and milliseconds. Convert them to one unit."
        )


def _is_written(table: Table, column: str, formatted: bool) -> bool:
    return is_text(table.dtype(column)) or (formatted and table.dtype(column).is_integer())


def _spelling(tables: Sequence[Table], column: str, time_format: str | None) -> Spelling | None:
    texts = [
        table.engine.values(table.select({TEXT: column})).select(pl.col(TEXT).cast(pl.String))
        for table in tables
        if _is_written(table, column, bool(time_format))
    ]
    return find_spelling(pl.concat(texts), column, time_format) if texts else None


def _clock_of(table: Table, column: str, spelling: Spelling | None) -> Clock:
    dtype = table.dtype(column)
    if spelling and _is_written(table, column, spelling.given):
        if not spelling.formats:
            return Clock("numbers")
        return Clock("zoned times", zone="UTC") if spelling.zoned else Clock("naive times")
    unit: Literal["us", "ns"] = "ns" if getattr(dtype, "time_unit", None) == "ns" else "us"
    if zone := getattr(dtype, "time_zone", None):
        return Clock("zoned times", unit, zone)
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        return Clock("durations" if dtype == nw.Duration else "naive times", unit)
    if dtype.is_numeric():
        return Clock("whole numbers" if dtype.is_integer() else "numbers")
    raise LeakageInputError(
        f"{quote(column)} holds values of type {dtype}, which are not times. "
        "Use a column of timestamps, dates, date text or numbers."
    )


def _common_clock(clocks: list[tuple[str, Clock]]) -> Clock:
    if not clocks:
        return Clock("numbers")
    first_column, first = clocks[0]
    for column, clock in clocks:
        if clock.kind != first.kind and not (clock.numeric and first.numeric):
            where = "in another split" if column == first_column else f"{quote(column)} holds"
            zones = {clock.kind, first.kind} == {"naive times", "zoned times"}
            fix = "Give the naive times their zone, as with `tz_localize`." if zones else "Convert them to one type."
            raise LeakageInputError(
                f"{quote(first_column)} holds {first.kind}, and {where} {clock.kind}: they cannot be compared. {fix}"
            )
    if any(clock.kind == "numbers" for _, clock in clocks):
        return Clock("numbers")
    return Clock(first.kind, "ns" if any(clock.unit == "ns" for _, clock in clocks) else "us", first.zone)


def _recipe(source: str, spelling: Spelling | None, clock: Clock) -> Recipe:
    def prepare(table: Table, frame: Frame, name: str) -> Frame:
        if spelling and _is_written(table, source, spelling.given):
            scale = 1_000 if clock.unit == "ns" else 1
            return table.engine.rewrite(frame, name, spelling.parse(name) * scale)
        return table.engine.ticks(frame, name, clock.unit) if table.dtype(source).is_temporal() else frame

    def convert(_: Table, column: nw.Expr) -> nw.Expr:
        return column.cast(nw.Float64).fill_nan(None) if clock.kind == "numbers" else column.cast(nw.Int64)

    return Recipe(source, convert, prepare)

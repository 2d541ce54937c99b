"""The few steps that Narwhals does not offer on every engine."""

import math
from itertools import pairwise
from typing import Any, TypeAlias

import narwhals as nw
import polars as pl

from sensorleak_dagster.policy import Policy

Frame: TypeAlias = "nw.LazyFrame[Any]"
# About 1.5 GB in a sort or a grouping.
MOST_VALUES_AT_ONCE = 50_000_000


def first_rows(frame: Frame, limit: int | None, *by: str) -> Frame:
    """The first rows in an order that every engine agrees on."""
    ordered = frame.sort(*by, nulls_last=True)
    return ordered if limit is None else ordered.head(limit)


class Engine:
    """Polars, in this process."""

    name = "Polars"
    # Whether `keep` can store nothing, so that each query computes all its steps again.
    recomputes = False

    def adapt_policy(self, policy: Policy) -> Policy:
        """The policy with its columns named as in `adapt_table`."""
        return policy

    def adapt_table(self, native: Any) -> Any:
        """The table with column names that Narwhals can use on this engine."""
        return native

    def require_joinable(self, other: Any) -> None:
        """Refuse a table of another engine of this kind, if one query cannot read both."""

    def numbered(self, native: Any, name: str) -> Any:
        """Add each row's 0-based position."""
        return native.with_row_index(name).with_columns(pl.col(name).cast(pl.Int64))

    def is_ordered(self, native: Any) -> bool:
        """Whether `numbered` follows an order that the rows came with."""
        return True

    def ticks(self, frame: Frame, column: str, unit: Any) -> Frame:
        """Turn a date, timestamp or duration column into whole `unit`s since the epoch."""
        native = frame.to_native()
        dtype = native.collect_schema()[column]
        target = pl.Duration(unit) if dtype == pl.Duration else pl.Datetime(unit, getattr(dtype, "time_zone", None))
        return nw.from_native(native.with_columns(pl.col(column).cast(target).to_physical()))

    def rewrite(self, frame: Frame, column: str, expression: pl.Expr) -> Frame:
        """Replace a column by a Polars expression of it."""
        return nw.from_native(frame.to_native().with_columns(expression.alias(column)))

    def values(self, frame: Frame) -> pl.LazyFrame:
        """The values of a one-column frame, each at least once, for Polars to examine."""
        return frame.to_native()

    def upload(self, rows: pl.DataFrame) -> Frame:
        """Hand a small table to the engine, to be joined there."""
        return nw.from_native(rows.lazy())

    def slices(self, frame: Frame, column: str, values: int) -> list[Frame]:
        """Cut `frame` by a numeric column, so that work on so many `values` fits in memory one part at a time."""
        parts = math.ceil(values / MOST_VALUES_AT_ONCE)
        if parts < 2:
            return [frame]
        native, value = frame.to_native(), pl.col(column)
        some = native.select(value.gather_every(max(1, values // 10**6))).collect().to_series().sort()
        edges = some.gather_every(len(some) // parts + 1)[1:].unique(maintain_order=True)
        below = [pl.lit(False), *(value < edge for edge in edges), pl.lit(True)]
        return [nw.from_native(native.filter(upper & ~lower)) for lower, upper in pairwise(below)]

    def keep(self, frame: Frame) -> Frame:
        """Compute a frame once, where it lives, because several queries will read it."""
        return nw.from_native(self.collect(frame).lazy())

    def collect(self, frame: Frame) -> pl.DataFrame:
        """Bring a reduced result into this process."""
        return frame.to_native().collect()


POLARS = Engine()

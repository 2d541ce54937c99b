"""Held-out windows that cover some of the same time as a train window of their stream."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.charts import Timeline
from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.checks.counting import (
    count_affected,
    count_missing,
    gather_details,
    share_of_heldout,
)
from sensorleak_dagster.checks.identities import id_label, lookalike_doubt
from sensorleak_dagster.dataset.layout import PARTITION, Pair
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.engines import Frame, first_rows
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.stats.arrays import Array, codes, ranges
from sensorleak_dagster.wording import count, listing, quote, verb

DETAILS = ["entity", "train_row", "test_row", "overlap_start", "overlap_end", "overlap_duration"]
CHART_WINDOWS = 8
_SWEPT_COLUMNS = 5
_WHOLE_TABLE, _NUMBER = "__sl_whole_table", "__sl_number"


@dataclass(frozen=True)
class _Overlapping:
    """The leaking windows of one pair, each with the number of train windows that it `meets`."""

    pair: Pair
    windows: Frame
    pairs: int


class WindowOverlap(Check):
    name = "window_overlap"
    kind = "proof"
    claim = "no held-out window overlaps a train window of its stream"
    remedy = "Split the recordings before cutting windows, or drop the windows that cross the boundary"
    resplits = True
    expectation = "ExpectSplitWindowsToNotOverlap"
    needs = ("window_start", "window_end")
    reads_features = False
    looks_back = True

    def measure(self, splits: Splits) -> Measurement:
        windows = _Windows(splits)
        overlapping = [found for pair in splits.pairs if (found := windows.overlapping(pair))]
        affected = count_affected(splits, [each.windows for each in overlapping])
        pairs = sum(each.pairs for each in overlapping)
        stream = splits.policy.stream_columns
        scope = splits.train_row + (f" with the same {listing(stream)}" if stream else "")
        summary = f"No {splits.heldout_name} row overlaps the window of {scope}."
        if pairs:
            overlap = verb(affected.rows, "overlaps", "overlap")
            summary = (
                f"{share_of_heldout(splits, affected.rows)} {overlap} the window of {scope} ({count(pairs, 'pair')})."
            )
        needed = dict(zip([windows.start, windows.end, *windows.ids], [*windows.columns, *stream], strict=True))
        return Measurement(
            found=pairs > 0,
            summary=summary,
            affected=affected,
            columns=windows.columns,
            metrics={"pairs": pairs},
            missing=count_missing(splits, needed),
            doubt=lookalike_doubt(splits, [stream] if stream else []),
            details=lambda limit: gather_details(overlapping, windows.details, limit, DETAILS),
            detail_rows=pairs,
            headings={"entity": " / ".join(stream)},
            chart=(lambda: windows.chart(overlapping[0])) if overlapping else None,
        )


class _Windows:
    def __init__(self, splits: Splits) -> None:
        self.splits = splits
        self.columns = [str(splits.policy.window_start), str(splits.policy.window_end)]
        self.clock, (self.start, self.end) = splits.times(*self.columns)
        self.ids = splits.ids(*splits.policy.stream_columns)
        self.stream = self.ids or [_WHOLE_TABLE]
        every = splits.frame(ROW, self.start, self.end, *self.ids)
        self._refuse_reversed(every)
        every = every.drop_nulls([self.start, self.end, *self.ids])
        self.rows = every if self.ids else every.with_columns(nw.lit(0).alias(_WHOLE_TABLE))
        extents = self.rows.group_by(PARTITION, *self.stream).agg(nw.col(self.start, ROW).min(), nw.col(self.end).max())
        # A stream is numbered after one of its rows, since windows sort twice as fast by a number as by text.
        self.extents = splits.engine.keep(extents.with_columns(splits.row_number.alias(_NUMBER)))

    @cached_property
    def _has_spare_bit(self) -> bool:
        low, high = self._bounds(self.extents)
        return isinstance(high, int) and max(-low, high) < 2**62

    def _bounds(self, rows: Frame) -> tuple[Any, Any]:
        return self.splits.collect(rows.select(nw.col(self.start).min(), nw.col(self.end).max())).row(0)

    def _refuse_reversed(self, rows: Frame) -> None:
        first = self.splits.collect(first_rows(rows.filter(nw.col(self.start) >= nw.col(self.end)), 1, PARTITION, ROW))
        if first.height:
            start, end = first.select(self.clock.restore(pl.col(self.start, self.end))).row(0)
            label = self.splits.layout.labels[first[PARTITION].item()]
            raise LeakageInputError(
                f"The window of row {first[ROW].item()} (in {quote(label)}) "
                f"starts at {start} and ends at {end}. {quote(self.columns[0])} must be before "
                f"{quote(self.columns[1])}, which is exclusive: check that the two are not swapped."
            )

    def _extent(self, rows: Frame, *others: nw.Expr) -> Frame:
        return rows.group_by(self.stream).agg(*others, low=nw.col(self.start).min(), high=nw.col(self.end).max())

    def _within(self, rows: Frame, extents: Frame) -> Frame:
        inside = (nw.col(self.end) > nw.col("low")) & (nw.col(self.start) < nw.col("high"))
        return rows.join(extents, on=self.stream).filter(inside).drop("low", "high")

    def overlapping(self, pair: Pair) -> _Overlapping | None:
        splits = self.splits
        # Only the stretch of a stream that both sides cover can hold an overlap.
        train = self._extent(self.extents.filter(pair.is_train))
        heldout = self._extent(self.extents.filter(pair.is_heldout), nw.col(_NUMBER).min())
        contested = train.join(heldout, on=self.stream).select(
            *self.stream,
            _NUMBER,
            low=nw.max_horizontal("low", "low_right"),
            high=nw.min_horizontal("high", "high_right"),
        )
        contested = splits.engine.keep(contested.filter(nw.col("low") < nw.col("high")))
        if splits.collect(contested.head(1)).is_empty():
            return None
        rows = self._within(self.rows, contested)
        windows = nw.concat([splits.engine.keep(self._sweep(*sides)) for sides in self._slices(rows, pair)])
        pairs = splits.collect(windows.select(nw.col("meets").sum().cast(nw.Int64))).item()
        return _Overlapping(pair, windows, pairs) if pairs else None

    def _slices(self, rows: Frame, pair: Pair) -> Iterator[tuple[Frame, Frame]]:
        """The train and held-out windows, in stretches of time where they would not fit in memory at once."""
        engine = self.splits.engine
        train, heldout = rows.filter(pair.is_train), rows.filter(pair.is_heldout)
        stretches = engine.slices(heldout, self.start, (pair.train_rows + pair.heldout_rows) * _SWEPT_COLUMNS)
        if len(stretches) == 1:
            yield train, heldout
            return
        for stretch in stretches:
            some = engine.keep(stretch)
            low, high = self._bounds(some)
            if low is None:
                continue
            # Plain bounds let a scan skip the rest of the table before any join.
            near = self.rows.filter(pair.is_train, nw.col(self.end) > low, nw.col(self.start) < high)
            yield self._within(near, engine.keep(self._extent(some, nw.col(_NUMBER).min()))), some

    def _sweep(self, train: Frame, heldout: Frame) -> Frame:
        """A window meets the train windows that start before its end, less those that end by its start."""
        start, end = nw.col(self.start), nw.col(self.end)
        train = train.with_columns(train=nw.lit(1), heldout=nw.lit(0), opens=start, closes=end)
        heldout = heldout.with_columns(train=nw.lit(0), heldout=nw.lit(1), opens=end, closes=start)
        both, orders = nw.concat([train, heldout]), [["opens", "train"], ["closes", "heldout"]]
        if self._has_spare_bit:
            # One number sorts twice as fast as two, so the side that breaks ties becomes the time's last bit.
            both = both.with_columns(nw.col(time) * 2 + nw.col(side) for time, side in orders)
            orders = [order[:1] for order in orders]
        opened, closed = (nw.col("train").cum_sum().over(_NUMBER, order_by=order).cast(nw.Int64) for order in orders)
        leaking = both.with_columns(meets=opened - closed).filter(nw.col("heldout") == 1, nw.col("meets") > 0)
        return leaking.select(PARTITION, ROW, *self.stream, self.start, self.end, "meets")

    def _sides(self, found: _Overlapping, limit: int | None) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Enough leaking windows for `limit` pairs, and the train windows around them."""
        splits = self.splits
        heldout = splits.collect(first_rows(found.windows, limit, *self.stream, self.start, ROW))
        if limit is not None:
            heldout = heldout.filter(pl.col("meets").cum_sum() - pl.col("meets") < limit)
        around = self._extent(splits.engine.upload(heldout))
        return splits.collect(self._within(self.rows.filter(found.pair.is_train), around)), heldout

    def details(self, found: _Overlapping, limit: int | None) -> pl.DataFrame:
        train, heldout = self._sides(found, limit)
        in_train, in_heldout = _overlapping_pairs(train, heldout, self.stream, self.start, self.end)
        others = train.select(train_partition=PARTITION, train_row=ROW, low=self.start, high=self.end)[in_train]
        start, end = pl.max_horizontal("low", self.start), pl.min_horizontal("high", self.end)
        rows = (
            heldout[in_heldout]
            .hstack(others)
            .select(
                "train_partition",
                "train_row",
                entity=id_label(self.ids),
                test_row=ROW,
                overlap_start=self.clock.restore(start),
                overlap_end=self.clock.restore(end),
                overlap_duration=self.clock.length(end - start),
            )
        )
        return self.splits.labelled(
            rows.sort("test_row", "train_partition", "train_row"), found.pair, "train_partition"
        )

    def chart(self, found: _Overlapping) -> Timeline:
        train, heldout = self._sides(found, 1)
        row, start, end = heldout.select(ROW, self.start, self.end).row(0)
        spans = [self.clock.span(f"{found.pair.name} row {row}", start, end, "heldout")]
        shown = train.sort(self.start, PARTITION, ROW).gather_every(-(-train.height // CHART_WINDOWS))
        for partition, other, low, high in shown.select(PARTITION, ROW, self.start, self.end).iter_rows():
            lane = f"{self.splits.layout.labels[partition]} row {other}"
            spans += [
                self.clock.span(lane, low, high, "train"),
                self.clock.span(lane, max(low, start), min(high, end), "leak"),
            ]
        return Timeline("One held-out window, and train windows that overlap it", " to ".join(self.columns), spans)


def _overlapping_pairs(
    train: pl.DataFrame, heldout: pl.DataFrame, stream: list[str], start: str, end: str
) -> tuple[Array, Array]:
    """Positions of all overlapping pairs, in time that grows with their number: one starts inside the other."""
    edges = pl.concat([side.select(*stream, at=edge) for side in (train, heldout) for edge in (start, end)])
    ranks = codes(*edges)
    train_starts, train_ends, starts, ends = np.split(ranks, np.cumsum([train.height, train.height, heldout.height]))
    outer_heldout, inner_train = _starting_inside(starts, ends, train_starts)
    outer_train, inner_heldout = _starting_inside(train_starts + 1, train_ends, starts)
    return np.concatenate([inner_train, outer_train]), np.concatenate([outer_heldout, inner_heldout])


def _starting_inside(lows: Array, highs: Array, starts: Array) -> tuple[Array, Array]:
    order = np.argsort(starts)
    first, last = np.searchsorted(starts[order], lows), np.searchsorted(starts[order], highs)
    return np.repeat(np.arange(len(lows)), last - first), order[ranges(first, last - first)]

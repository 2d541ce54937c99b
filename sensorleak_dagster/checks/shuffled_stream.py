"""A recording without a time column whose rows were dealt out to the splits one by one.

The null model: rows come in any order, apart from sorting. The next row in the table is then as likely to be farther
from a row as to be nearer to it than a row some way off.
"""

from dataclasses import dataclass

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.charts import Plot, Trace
from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.checks.counting import count_affected, gather_details, share_of_heldout
from sensorleak_dagster.checks.matches import FALSE_ALARMS, crosses, is_heldout, sampling_note
from sensorleak_dagster.checks.numeric import Array, as_array, evenly
from sensorleak_dagster.checks.points import as_points, point_features
from sensorleak_dagster.data.engines import Frame, first_rows
from sensorleak_dagster.data.layout import CELL, Pair
from sensorleak_dagster.data.splits import Splits
from sensorleak_dagster.data.tables import ROW
from sensorleak_dagster.data.targets import target_of
from sensorleak_dagster.wording import listing, verb

STRETCHES, STRETCH_ROWS = 5, 4_000
MOST_SEAMS = 1_000
# How often the next row must be the nearer one: halfway from chance to always.
FOLLOWING = 0.75
CHART_ROWS = 120
_NEAR_LAGS = np.array([-11, -9, -7, -5, 4, 6, 8, 10])
# Of a share of wins over the rows at those lags: a uniform rank, and the sampling of it.
_VARIANCE = (1 + 2 / len(_NEAR_LAGS)) / 12
_SORTED_SHARE = 0.9
_BEFORE, _AFTER = ("__sl_cell_before", "__sl_row_before"), ("__sl_cell_after", "__sl_row_after")


@dataclass(frozen=True)
class _Following:
    """How often the next row is the nearer one, and the features in which it is, the closest first."""

    share: float = 0.5
    columns: tuple[str, ...] = ()


class ShuffledStream(Check):
    name = "shuffled_stream"
    kind = "sign"
    claim = "the splits do not interleave along a recording that has no time column"
    remedy = (
        "Hold out whole stretches: add the row's position or time as a column, name it in `time`, and split with "
        "`make_split(data, policy)`."
    )
    expectation = "ExpectSplitsToNotInterleave"

    def measure(self, splits: Splits) -> Measurement:
        if reason := _reason_it_cannot_leak(splits):
            return Measurement(found=False, summary=reason)
        sample = _Sample(splits)
        note = sampling_note(splits, sample.rows.height)
        if not sample.interleaves():
            return Measurement(found=False, summary=f"The splits lie in blocks of the table.{note}", exact=not note)
        following = sample.following()
        metrics = {"nearer_share": following.share}
        if not following.columns:
            summary = f"The splits interleave, but neighbouring rows do not follow each other closely.{note}"
            return Measurement(found=False, summary=summary, metrics=metrics, exact=not note)

        beside = _beside_train(splits)
        affected = count_affected(splits, list(beside.values()))
        summary = (
            f"The rows follow each other closely in {listing(following.columns, 3)}, as in a recording, and "
            f"{share_of_heldout(splits, affected.rows)} {verb(affected.rows, 'is', 'are')} next to {splits.train_row}."
        )

        def rows_of(pair: Pair, limit: int | None) -> pl.DataFrame:
            rows = splits.collect(first_rows(beside[pair], limit, ROW))
            return splits.labelled(rows.rename({ROW: "test_row"}), pair, "train_cell")

        return Measurement(
            found=True,
            summary=summary + note,
            affected=affected,
            columns=following.columns,
            metrics=metrics,
            exact=not note,
            details=lambda limit: gather_details(splits.pairs, rows_of, limit, ["train_row", "test_row"]),
            chart=lambda: sample.chart(following.columns[0]),
        )


def _reason_it_cannot_leak(splits: Splits) -> str | None:
    if splits.policy.time:
        return "The rows have times, so their order is for `temporal_order` to judge."
    if len(splits.tables) > 1:
        return "The splits are separate tables, so there is no common row order in which they could interleave."
    return None if point_features(splits) else "The table has no numeric feature in which rows could follow each other."


class _Sample:
    """A few unbroken stretches of the table, one stream after the other."""

    def __init__(self, splits: Splits) -> None:
        self.splits, self.features = splits, point_features(splits)
        stream = splits.ids(*splits.policy.stream_columns)
        self.target = target_of(splits) if splits.policy.target else None
        labels = [self.target.name] if self.target else []
        period = max(splits.tables[0].rows // STRETCHES, STRETCH_ROWS)
        stretches = splits.frame(ROW, *stream, *labels, *self.features).filter(nw.col(ROW) % period < STRETCH_ROWS)
        self.rows = splits.collect(stretches).sort(*stream, ROW)
        self.cells = self.rows[CELL].to_numpy()
        stretch = (pl.col(ROW) // period * (period > STRETCH_ROWS)).alias(CELL)
        self.streams = self.classes = self._codes(stretch, *stream)
        if self.target and self.target.kind == "classes":
            self.classes = self._codes(stretch, *stream, *labels)
        # A seam is a held-out row and a train row next to it.
        first = np.flatnonzero(self.streams[1:] == self.streams[:-1])
        own, other = np.append(first, first + 1), np.append(first + 1, first)
        crossing = crosses(splits, self.cells[own], self.cells[other])
        self.own, self.other = own[crossing], other[crossing]

    def interleaves(self) -> bool:
        """Whether at least half as many held-out rows are next to train as after a random split."""
        splits = self.splits
        by_chance = np.mean([1 - (1 - pair.train_rows / splits.rows) ** 2 for pair in splits.pairs])
        return bool(2 * len(np.unique(self.own)) > by_chance * is_heldout(splits, self.cells).sum())

    def following(self) -> _Following:
        """Compare each seam with rows of the same stream and class, first a few places off and then a long way."""
        from scipy.special import ndtri

        values, sources = self._unsorted_values()
        alike = self.classes[self.own] == self.classes[self.other]
        # Under cross-validation each seam comes from both ends, and counts once.
        _, seams = np.unique(np.minimum(self.own, self.other)[alike], return_index=True)
        own, other = (side[alike][evenly(seams.tolist(), MOST_SEAMS)] for side in (self.own, self.other))
        best = _Following()
        for stride in sorted({1, int(np.median(np.bincount(self.streams)[self.streams])) // 400 + 1}):
            far = own[:, None] + _NEAR_LAGS * stride
            valid = (far >= 0) & (far < len(values)) & (self.classes[far % len(values)] == self.classes[own, None])
            if not (valid.any() and sources):
                continue
            steps = [np.abs(values[own, None] - values[rows % len(values)]) for rows in (other[:, None], far)]
            to_next, to_far = (np.concatenate([step.sum(axis=2, keepdims=True), step], axis=2) for step in steps)
            overall, *shares = (np.sign(to_far - to_next)[valid].mean(axis=0) + 1) / 2
            spread = np.sqrt(_VARIANCE * len(_NEAR_LAGS) / valid.sum())
            # Half of the false alarms go to the features together and half to single ones, for each of two strides.
            together, alone = np.maximum(FOLLOWING, 0.5 - spread * ndtri(FALSE_ALARMS / 4 / np.array([1, len(shares)])))
            ranked = sorted(zip(shares, sources, strict=True), key=lambda each: -each[0])
            close = [source for share, source in ranked if share >= alone]
            # One feature alone may be a second sort key.
            if len(close) < 2:
                close = [source for share, source in ranked if share > 0.5] if overall >= together else []
            found = _Following(float(overall), tuple(dict.fromkeys(close)))
            best = max(best, found, key=lambda each: (bool(each.columns), each.share))
        return best

    def chart(self, column: str) -> Plot:
        start = max(self.own.min() - CHART_ROWS // 10, 0)
        rows = self.rows[start : start + CHART_ROWS]
        values = as_array(rows[column].cast(pl.Int8) if rows[column].dtype == pl.Boolean else rows[column])
        places, values = rows[ROW].to_numpy(), values.reshape(rows.height, -1)[:, 0]
        heldout = np.isin(rows[CELL], self.splits.pairs[-1].heldout)
        traces = [
            Trace("other rows", "train", places[~heldout].tolist(), values[~heldout].tolist()),
            Trace(self.splits.pairs[-1].name, "leak", places[heldout].tolist(), values[heldout].tolist()),
        ]
        return Plot("A stretch of the table", "row", column, traces)

    def _codes(self, *keys: pl.Expr | str) -> Array:
        return self.rows.select(pl.struct(keys).rank("dense")).to_series().to_numpy()

    def _unsorted_values(self) -> tuple[Array, list[str]]:
        """The features that the table is not sorted by, less what the sort keys explain of them."""
        points = as_points(self.rows.select(self.features))
        columns = points.values
        if self.target and self.target.kind == "numbers":
            columns = np.hstack([columns, as_points(self.rows.select(self.target.name)).values])
        directions = np.sign(np.diff(columns, axis=0)[self.streams[1:] == self.streams[:-1]])
        is_key = np.abs(directions.sum(axis=0)) >= (2 * _SORTED_SHARE - 1) * np.abs(directions).sum(axis=0)
        free = np.flatnonzero(~is_key[: len(points.sources)])
        keys, values = (part - part.mean(axis=0) for part in (columns[:, is_key], columns[:, free]))
        return values - keys @ np.linalg.lstsq(keys, values, rcond=None)[0], [points.sources[axis] for axis in free]


def _beside_train(splits: Splits) -> dict[Pair, Frame]:
    """For each pair, the held-out rows that come right after or before a train row of their stream."""
    stream = splits.ids(*splits.policy.stream_columns)
    neighbours = {
        name: nw.col(source).shift(lag).over(*stream, order_by=ROW)
        for names, lag in ((_BEFORE, 1), (_AFTER, -1))
        for name, source in zip(names, (CELL, ROW), strict=True)
    }
    rows = splits.engine.keep(splits.frame(ROW, *stream).with_columns(**neighbours).drop(stream))

    def beside(pair: Pair) -> Frame:
        before, after = (nw.col(cell).is_in(list(pair.train)).fill_null(False) for cell, _ in (_BEFORE, _AFTER))
        cell, row = (
            nw.when(before).then(nw.col(one)).otherwise(nw.col(other))
            for one, other in zip(_BEFORE, _AFTER, strict=True)
        )
        return rows.filter(pair.is_heldout, before | after).select(CELL, ROW, train_cell=cell, train_row=row)

    return {pair: beside(pair) for pair in splits.pairs}

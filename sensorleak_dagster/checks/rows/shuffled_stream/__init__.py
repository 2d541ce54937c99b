"""A recording without a time column whose rows were dealt out to the splits one by one."""

from dataclasses import replace
from functools import partial

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.charts import Plot, Trace
from sensorleak_dagster.checks.base import Check, Details, Measurement
from sensorleak_dagster.checks.counting import count_affected, gather_details, share_of_heldout
from sensorleak_dagster.checks.rows.matches import affected_by, details_of, first_matches, match_table
from sensorleak_dagster.checks.rows.points import point_features
from sensorleak_dagster.checks.rows.shuffled_stream.seams import Seams
from sensorleak_dagster.dataset.kinds import Kind
from sensorleak_dagster.dataset.layout import PARTITION, Pair
from sensorleak_dagster.dataset.numeric import as_array
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.engines import Frame, first_rows
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.wording import listing, verb

CHART_ROWS = 120
_BEFORE, _AFTER = ("__sl_partition_before", "__sl_row_before"), ("__sl_partition_after", "__sl_row_after")


class ShuffledStream(Check):
    name = "shuffled_stream"
    kind = "sign"
    claim = "the splits do not interleave along a recording that has no time column"
    remedy = "Add the row's position or time as a column, name it in `time`, and hold out whole stretches"
    resplits = True
    expectation = "ExpectSplitsToNotInterleave"
    can_hide_in = (Kind.NUMBER, Kind.WINDOW, Kind.OPAQUE)

    def measure(self, splits: Splits) -> Measurement:
        if splits.policy.time:
            summary = "The rows have times, so `temporal_order` judges their order."
            irrelevant = dict.fromkeys(splits.features, "the times give the order")
            return Measurement(found=False, applies=False, summary=summary, irrelevant=irrelevant)
        if not point_features(splits):
            summary = "The table has no numeric feature that could run on from row to row."
            return Measurement(found=False, applies=False, summary=summary)
        seams = Seams(splits)
        note = ""
        following = seams.following() if seams.interleave() else None
        if not (following and following.columns):
            summary = _clean_summary(seams, interleave=following is not None)
            metrics = {"nearer_share": following.share} if following else {}
            return Measurement(found=False, summary=summary, metrics=metrics)

        details: Details
        if seams.one_table:
            beside = _beside_train(splits)
            affected = count_affected(splits, list(beside.values()))
            details = partial(
                gather_details, splits.pairs, partial(_rows_of, splits, beside), columns=["train_row", "test_row"]
            )
        else:
            matches = first_matches([match_table(seams.rows, seams.own, seams.other)])
            partitions = seams.rows[PARTITION].to_numpy()
            affected = replace(affected_by(splits, matches, partitions[seams.tried], partitions), seen_share=1)
            details = details_of(splits, matches)
            note = " The tables were fitted together by their values."
        summary = (
            f"The rows follow each other closely in {listing(following.columns, 3)}, as in a recording, and "
            f"{share_of_heldout(splits, affected.rows, affected.out_of)} {verb(affected.rows, 'is', 'are')} "
            f"next to {splits.train_row}."
        )
        return Measurement(
            found=True,
            summary=summary + note,
            affected=affected,
            columns=following.columns,
            metrics={"nearer_share": following.share},
            exact=not note,
            details=details,
            chart=lambda: _chart(seams, following.columns[0]),
        )


def _clean_summary(seams: Seams, *, interleave: bool) -> str:
    if not seams.one_table:
        return "In the order that their rows have, the separate tables do not fit together as one recording."
    if interleave:
        return "The splits interleave, but neighbouring rows do not follow each other closely."
    return "The splits lie in blocks of the table."


def _chart(seams: Seams, column: str) -> Plot:
    """The first train rows, and the held-out rows where they fall among them."""
    values = as_array(seams.rows[column]).reshape(seams.rows.height, -1)[:, 0]
    partitions = seams.rows[PARTITION].to_numpy()[seams.own]
    shown = (seams.other < seams.other.min() + CHART_ROWS) & (partitions == partitions[seams.other.argmin()])
    own, other = seams.own[shown], seams.other[shown]
    train = np.setdiff1d(np.arange(other.min(), other.max() + 1), own)
    rows = seams.rows[ROW].to_numpy()
    places = rows[own] if seams.one_table else rows[other] - 0.5
    traces = [
        Trace("train", "train", rows[train].tolist(), values[train].tolist()),
        Trace("held out", "leak", places.tolist(), values[own].tolist()),
    ]
    return Plot("A stretch of the rows", "row", column, traces)


def _rows_of(splits: Splits, beside: dict[Pair, Frame], pair: Pair, limit: int | None) -> pl.DataFrame:
    rows = splits.collect(first_rows(beside[pair], limit, ROW))
    return splits.labelled(rows.rename({ROW: "test_row"}), pair, "train_partition")


def _beside_train(splits: Splits) -> dict[Pair, Frame]:
    """For each pair, the held-out rows that come right after or before a train row of their stream."""
    stream = splits.ids(*splits.policy.stream_columns)
    neighbours = {
        name: nw.col(source).shift(lag).over(*stream, order_by=ROW)
        for names, lag in ((_BEFORE, 1), (_AFTER, -1))
        for name, source in zip(names, (PARTITION, ROW), strict=True)
    }
    rows = splits.engine.keep(splits.frame(ROW, *stream).with_columns(**neighbours).drop(stream))

    def beside(pair: Pair) -> Frame:
        before, after = (
            nw.col(partition).is_in(list(pair.train)).fill_null(False) for partition, _ in (_BEFORE, _AFTER)
        )
        partition, row = (
            nw.when(before).then(nw.col(one)).otherwise(nw.col(other))
            for one, other in zip(_BEFORE, _AFTER, strict=True)
        )
        return rows.filter(pair.is_heldout, before | after).select(
            PARTITION, ROW, train_partition=partition, train_row=row
        )

    return {pair: beside(pair) for pair in splits.pairs}

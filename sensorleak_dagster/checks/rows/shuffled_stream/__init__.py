"""A recording without a declared time whose rows were dealt out to the splits one by one."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from sensorleak_dagster.charts import Plot, Trace
from sensorleak_dagster.checks.base import Check, Details, Measurement
from sensorleak_dagster.checks.counting import count_affected, gather_details, share_of_heldout
from sensorleak_dagster.checks.rows.matches import affected_by, details_of, first_matches, match_table
from sensorleak_dagster.checks.rows.shuffled_stream.orders import Order, beside_train, orders
from sensorleak_dagster.checks.rows.shuffled_stream.recording import Following, Recording
from sensorleak_dagster.dataset.kinds import Kind, features_of
from sensorleak_dagster.dataset.layout import Pair
from sensorleak_dagster.dataset.numeric import as_array
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.finding import Cure
from sensorleak_dagster.inputs.engines import first_rows
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.wording import listing, quote, verb

CHART_ROWS = 120
WHOLE_RECORDINGS = Cure("Hold out whole recordings or stretches of them", resplit=True)


class ShuffledStream(Check):
    name = "shuffled_stream"
    kind = "sign"
    claim = "the splits do not interleave along a recording that has no declared time"
    remedy = "Put each row's time or position in a column, name it in `time`, and hold out the latest rows."
    expectation = "ExpectSplitsToNotInterleave"
    can_hide_in = (Kind.NUMBER, Kind.WINDOW, Kind.OPAQUE)

    def measure(self, splits: Splits) -> Measurement:
        if splits.policy.time:
            summary = "The rows have times, so `temporal_order` judges their order."
            irrelevant = dict.fromkeys(splits.features, "the times give the order")
            return Measurement(found=False, applies=False, summary=summary, irrelevant=irrelevant)
        if not features_of(splits, Kind.NUMBER, Kind.WINDOW):
            summary = "The table has no numeric feature that could run on from row to row."
            return Measurement(found=False, applies=False, summary=summary)
        shares, order = [], None
        for order in orders(splits):
            if (recording := Recording(splits, order.key)).interleaves:
                if (following := recording.following()).columns:
                    return _found(splits, order, recording, following)
                shares.append(following.share)
        if order is None:
            doubt = "Name their `time`, or sort the table with `order_by`."
            return Measurement(found=False, summary="The database keeps these rows in no order.", doubt=doubt)
        if shares:
            summary = "The splits interleave, but neighbouring rows do not follow each other closely."
        elif len(splits.tables) > 1:
            summary = "The tables do not look like shuffled parts of one recording."
        else:
            summary = "The splits do not interleave: each lies in blocks of consecutive rows."
        return Measurement(found=False, summary=summary, metrics={"nearer_share": max(shares)} if shares else {})


def _found(splits: Splits, order: Order, recording: Recording, following: Following) -> Measurement:
    details: Details
    if recording.by_value:
        matches, partitions = (
            first_matches([match_table(recording.rows, recording.own, recording.other)]),
            recording.partitions,
        )
        affected = replace(affected_by(splits, matches, partitions[recording.tried], partitions), seen_share=1)
        details = details_of(splits, matches)
    else:
        beside = beside_train(splits, order)

        def rows_of(pair: Pair, limit: int | None) -> pl.DataFrame:
            rows = splits.collect(first_rows(beside[pair], limit, ROW))
            return splits.labelled(rows.rename({ROW: "test_row"}), pair, "train_partition")

        affected = count_affected(splits, list(beside.values()))
        details = partial(gather_details, splits.pairs, rows_of, columns=["train_row", "test_row"])
    summary = (
        f"In the order of {order.words}, the rows follow each other closely in {listing(following.columns, 3)}, as in "
        f"a recording, and {share_of_heldout(splits, affected.rows, affected.out_of)} "
        f"{verb(affected.rows, 'is', 'are')} next to {splits.train_row}."
    )
    return Measurement(
        found=True,
        summary=summary,
        affected=affected,
        columns=following.columns,
        metrics={"nearer_share": following.share},
        exact=not recording.by_value,
        cure=_cure(splits, order),
        details=details,
        chart=partial(_chart, recording, following.columns[0]),
    )


def _cure(splits: Splits, order: Order) -> Cure | None:
    if splits.policy.group_keys or splits.policy.window_start or splits.policy.lat:
        return WHOLE_RECORDINGS
    if order.column:
        advice = f"Name {quote(order.column)} in `time`, and hold out the latest rows"
        return Cure(advice, resplit=True, goal="future", field="time", settings={"time": order.column})
    return None


def _chart(recording: Recording, column: str) -> Plot:
    """The first rows in their order, with the held-out ones marked."""
    values = as_array(recording.rows[column]).reshape(recording.rows.height, -1)[:, 0]
    places = np.arange(len(values), dtype=float)
    if recording.by_value:
        places[recording.own] = recording.other - 0.5
    shown, heldout = places < CHART_ROWS, np.isin(recording.partitions, recording.splits.pairs[-1].heldout)
    train, leak = ((places[side].tolist(), values[side].tolist()) for side in (shown & ~heldout, shown & heldout))
    traces = [Trace("train", "train", *train), Trace("held out", "leak", *leak)]
    return Plot("A stretch of the rows", "position", column, traces)

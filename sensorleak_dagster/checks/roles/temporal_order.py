"""Held-out rows that are not later than the train rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import narwhals as nw
import polars as pl

from sensorleak_dagster.charts import Span, Timeline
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
from sensorleak_dagster.finding import Cure
from sensorleak_dagster.inputs.engines import Frame, first_rows
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.wording import duration, quote, verb

CHART_LANES = 6
_PER_ENTITY = Cure(
    'The rows are in order within each entity. If entities are forecast one by one, set `time_scope` to "per_entity". '
    "If they influence each other, cut them all at one time.",
    field="time_scope",
    settings={"time_scope": "per_entity"},
)


@dataclass(frozen=True)
class _Early:
    """The leaking rows of one pair, with the `training_end` and `train_partition` that each falls short of."""

    pair: Pair
    ids: Sequence[str]
    rows: Frame
    # The last time in train, where one holds for all entities.
    end: float = 0


class TemporalOrder(Check):
    name = "temporal_order"
    kind = "goal"
    goal = "future"
    claim = "every held-out row is later than the train rows"
    remedy = "Hold out the latest rows"
    resplits = True
    expectation = "ExpectSplitsToBeTimeOrdered"
    needs = ("time",)
    reads_features = False

    def measure(self, splits: Splits) -> Measurement:
        policy = splits.policy
        keys = policy.entity_keys if policy.time_scope == "per_entity" else ()
        order = _Order(splits)
        early = [found for pair in splits.pairs for key in keys or [()] if (found := order.early(pair, key))]
        affected = count_affected(splits, [each.rows for each in early])
        ties = [each.rows.filter(nw.col(order.time) == nw.col("training_end") + order.margin) for each in early]
        tied_rows = count_affected(splits, ties).rows if affected.rows else 0
        scoped = policy.entity_columns if keys else ()
        needed = dict(zip([order.time, *splits.ids(*scoped)], [order.column, *scoped], strict=True))
        return Measurement(
            found=affected.rows > 0,
            summary=_summary(splits, affected.rows, tied_rows),
            affected=affected,
            columns=[order.column],
            metrics={"tied_rows": tied_rows},
            missing=count_missing(splits, needed),
            cure=_PER_ENTITY if affected.rows and not keys and order.holds_within_entities(early[-1]) else None,
            doubt=lookalike_doubt(splits, keys),
            details=lambda limit: gather_details(
                early, order.details, limit, ["test_row", "test_time", "training_end"]
            ),
            headings={"test_time": order.column, "training_end": f"last {order.column} in train"},
            chart=lambda: order.chart(early),
        )


class _Order:
    def __init__(self, splits: Splits) -> None:
        self.splits = splits
        self.column = str(splits.policy.time)
        self.clock, (self.time,) = splits.times(self.column)
        self.margin = self.clock.ticks(splits.policy.gap, splits.policy.horizon)

    def spans(self, ids: Sequence[str]) -> Frame:
        """The first and last time of each partition, for each id."""

        def reduce() -> Frame:
            groups = self.splits.frame(self.time, *ids).group_by(PARTITION, *ids)
            spans = groups.agg(first=nw.col(self.time).min(), last=nw.col(self.time).max())
            return self.splits.engine.keep(spans.drop_nulls())

        return self.splits.shared(("time spans", *ids), reduce)

    def early(self, pair: Pair, key: Sequence[str]) -> _Early | None:
        splits, ids = self.splits, self.splits.ids(*key)
        heldout = splits.frame(ROW, self.time, *ids).filter(pair.is_heldout)
        if ids:
            train = self.spans(ids).filter(pair.is_train)
            train = train.select(*ids, train_partition=nw.col(PARTITION), training_end=nw.col("last"))
            latest = train.filter(nw.col("training_end") == nw.col("training_end").max().over(*ids))
            ends = latest.group_by(*ids).agg(nw.col("train_partition", "training_end").max())
            rows = heldout.join(ends, on=ids).filter(nw.col(self.time) <= nw.col("training_end") + self.margin)
        else:
            time, train = nw.col(self.time), splits.frame(self.time).filter(pair.is_train)
            if (end := splits.collect(train.select(time.max())).item()) is None:
                return None
            partition = pair.train[0]
            if len(pair.train) > 1:
                partition = splits.collect(train.filter(time == end).select(nw.col(PARTITION).max())).item()
            rows = heldout.filter(time <= end + self.margin).with_columns(
                train_partition=nw.lit(partition), training_end=nw.lit(end, splits.dtypes(self.time)[self.time])
            )
        # Past memory, a second scan of two columns costs less than holding every early row.
        return _Early(pair, ids, splits.engine.keep(rows) if splits.in_memory else rows, 0 if ids else end)

    def holds_within_entities(self, early: _Early) -> bool:
        """Whether entities have rows on both sides, and no held-out row comes before its own entity's train rows."""
        splits, pair = self.splits, early.pair

        def has_rows(frame: Frame) -> bool:
            return not splits.collect(frame.head(1)).is_empty()

        with splits.recording():
            for key in splits.policy.entity_keys:
                rows = splits.frame(self.time, *(ids := splits.ids(*key))).drop_nulls()
                # One leaking row usually settles it, which spares grouping all rows.
                leaking = rows.filter(pair.is_heldout, nw.col(self.time) <= early.end + self.margin)
                for row in splits.collect(leaking.head(1)).iter_rows(named=True):
                    own = rows.filter(*(nw.col(name) == nw.lit(row[name]) for name in ids), pair.is_train)
                    if has_rows(own.filter(nw.col(self.time) >= row[self.time])):
                        return False
                spans = self.spans(ids)
                both = spans.filter(pair.is_train).join(spans.filter(pair.is_heldout), on=ids)
                if has_rows(both.filter(nw.col("first_right") <= nw.col("last") + self.margin)) or not has_rows(both):
                    return False
        return bool(splits.policy.entity)

    def details(self, early: _Early, limit: int | None) -> pl.DataFrame:
        rows = self.splits.collect(first_rows(early.rows, limit, ROW)).select(
            "train_partition",
            test_row=ROW,
            test_time=self.clock.restore(pl.col(self.time)),
            training_end=self.clock.restore(pl.col("training_end")),
        )
        return self.splits.labelled(rows, early.pair, "train_partition")

    def chart(self, early: list[_Early]) -> Timeline:
        splits = self.splits
        leaking = (each for each in early if splits.collect(each.rows.head(1)).height)
        first = next(leaking, None)
        if first and first.ids:
            shown = first_rows(first.rows.select(first.ids).unique(), CHART_LANES // 2, *first.ids)
            spans = splits.collect(self.spans(first.ids).join(shown, on=list(first.ids), how="semi"))
            by_id = spans.with_columns(name=id_label(first.ids)).sort("name").group_by("name", maintain_order=True)
            lanes = [span for (name,), own in by_id for span in self._lanes(own, first.pair, f"{name}: ")]
        else:
            spans = splits.collect(self.spans([]))
            pairs = [first.pair if first else splits.pairs[-1]] if splits.layout.folds else splits.pairs
            lanes = [span for pair in pairs[:CHART_LANES] for span in self._lanes(spans, pair, "", pair is pairs[0])]
        return Timeline("When each split was measured", self.column, lanes)

    def _lanes(self, spans: pl.DataFrame, pair: Pair, prefix: str, with_train: bool = True) -> list[Span]:
        train, heldout = (
            spans.filter(pl.col(PARTITION).is_in(partitions)) for partitions in (pair.train, pair.heldout)
        )
        if train.is_empty() or heldout.is_empty():
            return []
        (train_start, train_end), (start, end) = (
            side.select(pl.min("first"), pl.max("last")).row(0) for side in (train, heldout)
        )
        span, lane = self.clock.span, prefix + pair.name
        lanes = [span(f"{prefix}train", train_start, train_end, "train")] if with_train else []
        lanes.append(span(lane, start, end, "heldout"))
        if start <= train_end + self.margin:
            lanes.append(span(lane, start, min(end, train_end + self.margin), "leak"))
        return lanes


def _summary(splits: Splits, rows: int, tied_rows: int) -> str:
    policy = splits.policy
    margins = [
        f"the {name} of {duration(getattr(policy, name))}" for name in ("gap", "horizon") if getattr(policy, name)
    ]
    owner = "its entity's" if rows <= 1 else "their entity's"
    boundary = (
        f"{owner if policy.time_scope == 'per_entity' else 'the'} last {quote(policy.time)} in {splits.train_name}"
    )
    boundary += f" plus {' and '.join(margins)}" if margins else ""
    if not rows:
        return f"No {splits.heldout_name} row is at or before {boundary}."
    ties = f" ({tied_rows:,} exactly at it)" if tied_rows else ""
    return f"{share_of_heldout(splits, rows)} {verb(rows, 'is', 'are')} at or before {boundary}{ties}."

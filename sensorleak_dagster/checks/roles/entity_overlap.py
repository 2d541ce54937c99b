"""Subjects, devices or samples with rows on both sides."""

from collections.abc import Sequence
from dataclasses import dataclass

import narwhals as nw
import polars as pl

from sensorleak_dagster.charts import Bars, BarSeries
from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.checks.counting import (
    ROWS,
    count_affected,
    count_missing,
    gather_details,
    share_of_heldout,
)
from sensorleak_dagster.checks.identities import id_label, lookalike_doubt, rows_per_id
from sensorleak_dagster.checks.roles.restarting_ids import restarting_ids
from sensorleak_dagster.dataset.layout import PARTITION, Pair, among
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.engines import Frame, first_rows
from sensorleak_dagster.wording import count, listing, verb

CHART_ENTITIES = 12


@dataclass(frozen=True)
class _Key:
    """One entity column or composite key, with the held-out units that each pair shares."""

    columns: Sequence[str]
    ids: list[str]
    shared: dict[Pair, Frame]
    shared_entities: int
    heldout_entities: int


class EntityOverlap(Check):
    name = "entity_overlap"
    kind = "goal"
    goal = "new_entities"
    claim = "no subject, device or other entity is on both sides"
    remedy = "Hold out whole entities"
    resplits = True
    expectation = "ExpectSplitsToHaveDisjointEntities"
    needs = ("entity",)
    reads_features = False

    def measure(self, splits: Splits) -> Measurement:
        policy = splits.policy
        every_id = splits.ids(*policy.entity_columns)
        keys = [_compare(splits, columns) for columns in policy.entity_keys]
        leaking = [key for key in keys if key.shared_entities]
        affected = count_affected(splits, [units for key in leaking for units in key.shared.values()], every_id)
        parts = [(key, pair) for key in leaking for pair in splits.pairs]
        shown = [*["entity_column"] * (len(keys) > 1), "entity", "train_rows", "test_rows"]
        last = splits.pairs[-1]
        # Ids that restart are mostly on both sides.
        first = next((key for key in leaking if 2 * key.shared_entities > key.heldout_entities), None)
        with splits.recording():
            cure = restarting_ids(splits, first.columns, first.shared[last], last) if first else None
        return Measurement(
            found=bool(leaking),
            summary=_summary(splits, keys, affected.rows),
            affected=affected,
            columns=list(dict.fromkeys(column for key in leaking or keys for column in key.columns)),
            metrics={
                "shared_entities": sum(key.shared_entities for key in keys),
                "heldout_entities": sum(key.heldout_entities for key in keys),
            },
            missing=count_missing(splits, dict(zip(every_id, policy.entity_columns, strict=True))),
            cure=cure,
            doubt=lookalike_doubt(splits, policy.entity_keys),
            details=lambda limit: gather_details(parts, lambda part, most: _details(splits, *part, most), limit, shown),
            headings={"entity": " / ".join(keys[0].columns)} if len(keys) == 1 else {},
            chart=lambda: _chart(splits, (leaking or keys)[0]),
        )


def _units(splits: Splits, ids: list[str]) -> Frame:
    return rows_per_id(splits, splits.policy.entity_columns).drop_nulls(ids)


def _compare(splits: Splits, columns: Sequence[str]) -> _Key:
    ids = splits.ids(*columns)
    units = _units(splits, ids)
    shared = {
        pair: splits.engine.keep(units.filter(pair.is_heldout).join(units.filter(pair.is_train), on=ids, how="semi"))
        for pair in splits.pairs
    }
    shared_entities, heldout_entities = (
        splits.collect(frame.select(ids).unique().select(nw.len())).item()
        for frame in (nw.concat(list(shared.values())), units.filter(among(splits.heldout_partitions)))
    )
    return _Key(columns, ids, shared, shared_entities, heldout_entities)


def _rows_on_both_sides(splits: Splits, key: _Key, pair: Pair, train_partition: nw.Expr) -> Frame:
    total = nw.col(ROWS).sum().cast(nw.Int64)
    train = _units(splits, key.ids).filter(pair.is_train).with_columns(train_partition=train_partition)
    heldout = key.shared[pair].group_by(key.ids).agg(test_rows=total)
    return train.group_by("train_partition", *key.ids).agg(train_rows=total).join(heldout, on=key.ids)


def _details(splits: Splits, key: _Key, pair: Pair, limit: int | None) -> pl.DataFrame:
    # With `cv`, all partitions bear one label, so an entity's train rows belong on one line.
    train_partition = nw.col(PARTITION) if len(set(splits.layout.labels)) > 1 else nw.lit(0)
    sides = _rows_on_both_sides(splits, key, pair, train_partition)
    entity = id_label(key.ids) if len(splits.policy.entity_keys) == 1 else id_label(key.ids).cast(pl.String)
    rows = splits.collect(first_rows(sides, limit, *key.ids, "train_partition"))
    return splits.labelled(
        rows.with_columns(entity_column=pl.lit(" / ".join(key.columns)), entity=entity), pair, "train_partition"
    )


def _chart(splits: Splits, key: _Key) -> Bars:
    pair = next(
        (pair for pair in reversed(splits.pairs) if splits.collect(key.shared[pair].head(1)).height), splits.pairs[-1]
    )
    train, heldout = (nw.col(ROWS).cast(nw.Int64) * side.cast(nw.Int64) for side in (pair.is_train, pair.is_heldout))
    sides = _units(splits, key.ids).with_columns(train=train, heldout=heldout)
    sides = sides.group_by(key.ids).agg(nw.col("train", "heldout").sum().cast(nw.Int64))
    sides = sides.with_columns(shared=(nw.col("train") > 0) & (nw.col("heldout") > 0), rank=-nw.col("heldout"))
    top = splits.collect(
        first_rows(sides.with_columns(apart=~nw.col("shared")), CHART_ENTITIES, "apart", "rank", *key.ids)
    )
    series = [
        BarSeries("train", "train", top["train"].to_list()),
        BarSeries(pair.name, "heldout", (top["heldout"] * ~top["shared"]).to_list()),
        BarSeries(f"{pair.name}, also in train", "leak", (top["heldout"] * top["shared"]).to_list()),
    ]
    names = top.select(id_label(key.ids).cast(pl.String)).to_series().to_list()
    title = f"Rows per {' / '.join(key.columns)}" + (f" ({len(names)} shown)" if len(names) == CHART_ENTITIES else "")
    return Bars(title, "rows", names, [each for each in series if any(each.values)], stacked=True)


def _summary(splits: Splits, keys: list[_Key], rows: int) -> str:
    def entities(key: _Key) -> str:
        return f"{count(key.heldout_entities, f'{splits.heldout_name} id')} in {listing(key.columns)}"

    leaking = [key for key in keys if key.shared_entities]
    if not leaking:
        return f"None of the {' and '.join(map(entities, keys))} appears in {splits.train_name}."
    shares = " and ".join(f"{key.shared_entities:,} of {entities(key)}" for key in leaking)
    are = verb(sum(key.shared_entities for key in leaking), "is", "are")
    return f"{shares} {are} also in {splits.train_name} ({share_of_heldout(splits, rows)})."

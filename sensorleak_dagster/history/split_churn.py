"""Held-out rows and entities that an earlier split trained on."""

import json

import polars as pl

from sensorleak_dagster.charts import Bars, BarSeries
from sensorleak_dagster.checks.base import Measurement
from sensorleak_dagster.checks.counting import affected_in, share_of_heldout
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.finding import Cure
from sensorleak_dagster.history.base import HistoryCheck, Record, baseline_summary, moment
from sensorleak_dagster.history.ledger import ENTITY, Ledger
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.wording import count, listing, verb


class SplitChurn(HistoryCheck):
    name = "split_churn"
    claim = "no held-out row or entity was trained on in an earlier audit"
    remedy = "Keep each row on its side as the data grows, with `make_split(data, policy, stable=True)`."
    reads_features = False

    def missing_role(self, policy: Policy) -> str | None:
        # Cross-validation trains on every row by design.
        return "split" if policy.fold else super().missing_role(policy)

    def compare(self, splits: Splits, record: Record) -> Measurement:
        ledger, goals = record.ledger, splits.policy.goals
        present = ledger.present
        heldout = present["side"] != "train"
        own = churned = heldout & present["first_trained"].is_not_null()
        entities, columns = 0, []
        for key in ledger.entities if not goals or "new_entities" in goals else []:
            if moved := len(ids := _moved_entities(ledger, key)):
                churned = churned | present[key].is_in(ids.implode()).fill_null(False)
                entities += moved
                columns += json.loads(key.removeprefix(ENTITY))
        columns = list(dict.fromkeys(columns))
        affected = affected_in(
            splits, dict(record.snapshot.places[PARTITION].filter(churned).value_counts().iter_rows())
        )
        moved_rows = int(own.sum())
        reason = pl.when(pl.col("first_trained").is_null()).then(pl.lit("entity")).otherwise(pl.lit("row"))
        return Measurement(
            found=affected.rows > 0,
            summary=_summary(splits, ledger, affected.rows, moved_rows, entities, columns),
            applies=not ledger.is_baseline,
            affected=affected,
            columns=columns,
            metrics={"moved_rows": moved_rows, "moved_entities": entities},
            cure=Cure(f"{self.remedy} If no earlier model will be compared, {record.how_to_accept}."),
            details=lambda limit: record.details(
                splits, churned, limit, reason.alias("trained_on"), moment("first_trained")
            ),
            chart=(lambda: _chart(splits, affected.rows, moved_rows)) if affected.rows else None,
        )


def _moved_entities(ledger: Ledger, key: str) -> pl.Series:
    """Entities that are wholly held out now. One that is still trained on is a matter for `entity_overlap`."""
    in_train = pl.col("side") == "train"
    moved = pl.col("first_trained").is_not_null().any() & (~in_train).any() & ~in_train.any()
    return ledger.rows.group_by(key).agg(moved=moved).filter("moved")[key].drop_nulls()


def _summary(splits: Splits, ledger: Ledger, rows: int, moved_rows: int, entities: int, columns: list[str]) -> str:
    if ledger.is_baseline:
        return baseline_summary(ledger)
    if not rows:
        return f"No {splits.heldout_name} row was in train in an earlier audit."
    ids = f"{count(entities, f'{splits.heldout_name} id')} in {listing(columns)}"
    if rows > moved_rows:
        return f"An earlier audit trained on {ids} ({share_of_heldout(splits, rows)})."
    sentence = f"{share_of_heldout(splits, rows)} {verb(rows, 'was', 'were')} in train in an earlier audit"
    return f"{sentence}, and so {verb(entities, 'was', 'were')} {ids}." if entities else f"{sentence}."


def _chart(splits: Splits, rows: int, moved_rows: int) -> Bars:
    series = [
        BarSeries("trained on before", "leak", [moved_rows]),
        BarSeries("of an entity trained on before", "train", [rows - moved_rows]),
        BarSeries("never trained on", "heldout", [splits.heldout_rows - rows]),
    ]
    shown = [each for each in series if each.values[0]]
    return Bars("Held-out rows in earlier audits", "rows", [splits.heldout_name], shown, True)

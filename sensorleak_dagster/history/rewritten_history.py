"""Feature values of old rows that have changed since they were first seen."""

import polars as pl

from sensorleak_dagster.charts import Bars, BarSeries
from sensorleak_dagster.checks.base import Affected, Measurement
from sensorleak_dagster.data.splits import Splits
from sensorleak_dagster.history.base import HistoryCheck, Record, baseline_summary, moment
from sensorleak_dagster.history.ledger import LAST, Ledger
from sensorleak_dagster.wording import count, listing, verb

CHART_FEATURES = 12


class RewrittenHistory(HistoryCheck):
    name = "rewritten_history"
    claim = "no feature value of an old row has changed since an earlier audit"
    remedy = "Join each row to the values that held at its own time, and `ignore` columns that no model reads."

    def compare(self, splits: Splits, record: Record) -> Measurement:
        ledger = record.ledger
        present = ledger.present
        compared = [name for name in ledger.present_features if ledger.features[name] < ledger.as_of]
        counts = {name: present[LAST + name].count() for name in ledger.present_features if LAST + name in present}
        columns = sorted(counts, key=counts.__getitem__, reverse=True)
        differs = {name: pl.col(LAST + name).is_not_null() for name in columns}
        changed = present.select(pl.any_horizontal(False, *differs.values())).to_series()
        rows, old_rows = int(changed.sum()), int(((present["first_seen"] < ledger.as_of) | changed).sum())
        names = pl.concat_str(
            [pl.when(flag).then(pl.lit(name)) for name, flag in differs.items()] or [pl.lit("")],
            separator=", ",
            ignore_nulls=True,
        )
        return Measurement(
            found=rows > 0,
            summary=_changes(present, columns, rows, old_rows) if rows else _no_changes(ledger, compared, old_rows),
            affected=Affected(rows, out_of=splits.rows),
            columns=columns,
            metrics={"changed_rows": rows, "compared_rows": old_rows, "compared_features": len(compared)},
            remedy=f"{self.remedy} If the change is a correction, {record.how_to_accept}.",
            details=lambda limit: record.details(splits, changed, limit, names.alias("changed"), moment("first_seen")),
            chart=(lambda: _chart(columns[:CHART_FEATURES], counts)) if rows else None,
        )


def _changes(present: pl.DataFrame, columns: list[str], rows: int, old_rows: int) -> str:
    sentence = (
        f"{rows:,} of {count(old_rows, 'row')} seen before now {verb(rows, 'has', 'have')} other values in "
        f"{listing(columns)}."
    )
    if present["row"].n_unique() < present.height:
        sentence += " Some rows share an id, so one that merely took another's place counts too: set `row_id`."
    return sentence


def _no_changes(ledger: Ledger, compared: list[str], old_rows: int) -> str:
    if ledger.is_baseline:
        return baseline_summary(ledger)
    if not old_rows:
        return f"No row was seen before, by {listing(ledger.row_id)}, so this is the baseline for all of them."
    if not compared:
        return "The table has no feature that was seen before, so none can have been rewritten."
    sentence = f"No value has changed in the {count(old_rows, 'row')} and {count(len(compared), 'feature')} seen before"
    added = sorted(set(ledger.present_features) - set(compared))
    return f"{sentence}; {listing(added)} {verb(len(added), 'is', 'are')} new." if added else f"{sentence}."


def _chart(columns: list[str], counts: dict[str, int]) -> Bars:
    series = BarSeries("rewritten", "leak", [counts[name] for name in columns])
    return Bars("Old rows whose value has changed", "rows", columns, [series])

"""Feature values of old rows that have changed since they were first seen."""

import polars as pl

from sensorleak_dagster.charts import Bars, BarSeries
from sensorleak_dagster.checks.base import Affected, Measurement
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.finding import Cure
from sensorleak_dagster.history.base import HistoryCheck, Record, baseline_summary, moment
from sensorleak_dagster.history.ledger import FIRST, LAST, Ledger
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.wording import count, listing, verb

CHART_FEATURES = 12


class RewrittenHistory(HistoryCheck):
    name = "rewritten_history"
    claim = "no feature value of an old row has changed since an earlier audit"
    remedy = "Join each row to the values that held at its own time, and `ignore` columns that no model reads."

    def compare(self, splits: Splits, record: Record) -> Measurement:
        ledger = record.ledger
        present = ledger.present
        watched = [name for name in ledger.present_features if name not in record.snapshot.load_times]
        compared = [name for name in watched if ledger.features[name] < ledger.as_of]
        counts = {name: present[LAST + name].count() for name in watched if LAST + name in present}
        ambiguous = _ambiguous(splits.policy, ledger, list(counts))
        columns = sorted((name for name in counts if name not in ambiguous), key=counts.__getitem__, reverse=True)
        differs = {name: pl.col(LAST + name).is_not_null() for name in columns}
        changed = present.select(pl.any_horizontal(False, *differs.values())).to_series()
        rows, old_rows = int(changed.sum()), int(((present["first_seen"] < ledger.as_of) | changed).sum())
        names = pl.concat_str(
            [pl.when(flag).then(pl.lit(name)) for name, flag in differs.items()] or [pl.lit("")],
            separator=", ",
            ignore_nulls=True,
        )
        doubt = _doubt(ledger, compared, ambiguous, old_rows)
        if rows:
            summary = f"{rows:,} of {count(old_rows, 'row')} seen before now {verb(rows, 'has', 'have')} other values"
            summary += f" in {listing(columns)}."
        else:
            summary = "Not examined." if doubt else _no_changes(ledger, watched, compared, old_rows)
        if stamps := record.snapshot.load_times:
            summary += f" Left out as the time of loading: {listing(stamps)}."
        return Measurement(
            found=rows > 0,
            summary=summary,
            doubt=doubt,
            applies=bool(old_rows and compared),
            irrelevant=dict.fromkeys(stamps, "is the time of loading")
            | {name: "was in no earlier audit" for name in watched if name not in compared},
            affected=Affected(rows, out_of=splits.rows),
            columns=columns,
            metrics={"changed_rows": rows, "compared_rows": old_rows, "compared_features": len(compared)},
            cure=Cure(f"{self.remedy} If the change is a correction, {record.how_to_accept}."),
            details=lambda limit: record.details(splits, changed, limit, names.alias("changed"), moment("first_seen")),
            chart=(lambda: _chart(columns[:CHART_FEATURES], counts)) if rows else None,
        )


def _ambiguous(policy: Policy, ledger: Ledger, changed: list[str]) -> list[str]:
    """The changed features that may only be new readings, since rows are identified by their entity alone."""
    if policy.row_id or policy.time or policy.window_start:
        return []
    ids = ledger.present["row"]
    values = {name: ledger.latest(name).head(len(ids)) for name in changed}
    return [name for name in changed if pl.DataFrame([ids, values[name]]).n_unique() > ids.n_unique()]


def _doubt(ledger: Ledger, compared: list[str], ambiguous: list[str], old_rows: int) -> str | None:
    ids = listing(ledger.row_id)
    if ambiguous:
        return (
            f"Rows are matched by {ids} alone, which cannot tell new rows from changed values in {listing(ambiguous)}. "
            "Name `time` or `row_id` in the policy."
        )
    if compared and not old_rows and _are_old_values(ledger, compared):
        return f"Most rows were seen before, but under other ids in {ids}. Name a `row_id` that stays the same."
    return None


def _are_old_values(ledger: Ledger, features: list[str]) -> bool:
    values, size = ledger.rows.select(FIRST + name for name in features), ledger.present.height
    return values.head(size).unique().join(values.slice(size), on=values.columns, how="semi").height * 2 > size


def _no_changes(ledger: Ledger, watched: list[str], compared: list[str], old_rows: int) -> str:
    if ledger.is_baseline:
        return baseline_summary(ledger)
    if not old_rows:
        return f"No row was seen before, by {listing(ledger.row_id)}, so this is the baseline for all of them."
    if not compared:
        return "The table has no feature that was seen before, so none can have been rewritten."
    sentence = f"No value has changed in the {count(old_rows, 'row')} and {count(len(compared), 'feature')} seen before"
    added = sorted(set(watched) - set(compared))
    return f"{sentence}; {listing(added)} {verb(len(added), 'is', 'are')} new." if added else f"{sentence}."


def _chart(columns: list[str], counts: dict[str, int]) -> Bars:
    series = BarSeries("rewritten", "leak", [counts[name] for name in columns])
    return Bars("Old rows whose value has changed", "rows", columns, [series])

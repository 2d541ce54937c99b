"""Values that became known only after the time of their row."""

from dataclasses import replace

import narwhals as nw
import polars as pl

from sensorleak_dagster.charts import Plot, Trace
from sensorleak_dagster.checks.base import Check, Measurement, Missing
from sensorleak_dagster.checks.counting import count_missing
from sensorleak_dagster.checks.culprits import Culprit, blame
from sensorleak_dagster.dataset.sampling import survey
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.policy import AFTER_TARGET, Policy
from sensorleak_dagster.wording import count, listing, quote, verb

CHART_ROWS = 400


class LateFeatures(Check):
    name = "late_features"
    kind = "proof"
    claim = "every feature was known by the time of its row"
    remedy = (
        "Give each row the value as it stood at the row's time, as `merge_asof` does, and null where there was none "
        "yet; or take the column out of the features."
    )
    expectation = "ExpectFeaturesToBeKnownInTime"
    needs = ("known_at",)
    drops = True

    def missing_role(self, policy: Policy) -> str | None:
        dated = set((policy.known_at or {}).values()) - {AFTER_TARGET}
        return super().missing_role(policy) or ("time" if dated and not policy.time else None)

    def measure(self, splits: Splits) -> Measurement:
        known_at = splits.policy.known_at or {}
        features = [column for column in splits.features if column in known_at]
        if not features:
            summary = f"The model's inputs do not include {listing(known_at)}."
            return Measurement(found=False, applies=False, summary=summary)
        culprits = [_culprit(splits, feature, known_at[feature]) for feature in features]
        dated = {feature: known_at[feature] for feature in features if known_at[feature] != AFTER_TARGET}
        cleared = f"No value of {listing(features)} became known after the time of its row."
        return replace(blame(splits, filter(None, culprits), cleared), missing=_undated(splits, dated))


def _culprit(splits: Splits, feature: str, known_at: str) -> Culprit | None:
    if known_at == AFTER_TARGET:
        filled = splits.collect(splits.frame(feature).drop_nulls().head(1)).height
        return Culprit(feature, "after_target", "{is} known only after the target") if filled else None
    time_column = str(splits.policy.time)
    _, (time, known) = splits.times(time_column, known_at)
    late = nw.col(known) > nw.col(time)
    rows = splits.collect(splits.frame(feature, time, known).drop_nulls().filter(late).select(nw.len())).item()
    if not rows:
        return None
    description = (
        f"{{has}} {count(rows, 'value')} that became known after the row's time: {quote(known_at)} is later than "
        f"{quote(time_column)} in {verb(rows, 'that row', 'those rows')}"
    )
    return Culprit(
        feature, "known_late", description, lambda: _chart(splits, feature, known_at, rows), late, (time, known)
    )


def _undated(splits: Splits, dated: dict[str, str]) -> Missing:
    """Values that lack either time. Zero or false with no time of its own says that nothing has happened."""
    if not dated:
        return Missing()
    time_column = str(splits.policy.time)
    untimed = count_missing(splits, {splits.times(time_column)[1][0]: time_column})
    needed, read = {}, []
    for feature, dtype in splits.dtypes(*dated).items():
        _, (time, known) = splits.times(time_column, dated[feature])
        value = nw.col(feature)
        stated = value.cast(nw.Float64) != 0 if dtype.is_numeric() or dtype == nw.Boolean else ~value.is_null()
        needed[feature] = (stated & nw.col(known).is_null() & ~nw.col(time).is_null()).fill_null(False)
        read += [feature, time, known]
    flags = splits.frame(*read).select(**needed).filter(nw.any_horizontal(*needed, ignore_nulls=False))
    rows, *each = splits.collect(flags.select(nw.len().alias("__sl_rows"), nw.all().cast(nw.Int64).sum())).row(0)
    columns = dict.fromkeys(known_at for known_at, nulls in zip(dated.values(), each, strict=True) if nulls)
    return Missing(untimed.rows + rows, [*untimed.columns, *columns], untimed.whole_side)


def _chart(splits: Splits, feature: str, known_at: str, late_rows: int) -> Plot:
    time_column = str(splits.policy.time)
    clock, (time, known) = splits.times(time_column, known_at)
    late, columns = nw.col(known) > nw.col(time), (feature, time, known)

    def trace(rows: pl.DataFrame, is_late: bool) -> Trace:
        rows = rows.drop_nulls()
        delays = rows.select(clock.length(pl.col(known) - pl.col(time)) / (1 if clock.numeric else 3600)).to_series()
        label = "known late" if is_late else "known in time"
        return Trace(label, "leak" if is_late else "train", clock.positions(rows[time]), delays.to_list())

    traces = [
        trace(survey(splits, *columns, rows=CHART_ROWS, where=~late), False),
        trace(survey(splits, *columns, rows=CHART_ROWS, where=late & ~nw.col(feature).is_null(), of=late_rows), True),
    ]
    axis = "delay" if clock.numeric else "delay in hours"
    return Plot(f"When {feature} became known", time_column, axis, [trace for trace in traces if trace.y])

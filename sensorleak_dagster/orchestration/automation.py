"""Acting on results after their run: holding assets back, and telling people."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from inspect import signature
from typing import Any

import dagster as dg

from sensorleak_dagster.finding import Finding
from sensorleak_dagster.orchestration import internals
from sensorleak_dagster.orchestration.assets import Asset, AssetLike
from sensorleak_dagster.orchestration.results import AUDITED, FINDING

# A warning leaves its run green, and a run can be cancelled after its audit.
_RUN_ENDINGS: Any = (dg.DagsterEventType.RUN_SUCCESS, dg.DagsterEventType.RUN_FAILURE, dg.DagsterEventType.RUN_CANCELED)
_RUNS_PER_TICK = 100
_FIRST_TICK_LOOKS_BACK = timedelta(hours=1)


def leakage_passed() -> dg.AutomationCondition[Any]:
    """True while every blocking check has passed on each partition that the asset reads.

    Use it as `AutomationCondition.eager() & leakage_passed()`. A check with no result yet has not passed.
    """
    conditions = dg.AutomationCondition
    # `all_deps_blocking_checks_passed` would be content with any one partition of a dependency.
    uncleared = conditions.any_checks_match(~conditions.check_passed(), blocking_only=True)
    return (~conditions.any_deps_match(uncleared)).with_label("leakage checks passed")


@dataclass(frozen=True)
class LeakageAlert:
    """A failed finding. `audited` names the assets that were examined, and their partition."""

    finding: Finding
    audited: str
    run_id: str

    def __str__(self) -> str:
        return f"{self.audited}: {self.finding}"


def build_leakage_alert_sensor(
    notify: Callable[[dg.SensorEvaluationContext, LeakageAlert], object] | Callable[[LeakageAlert], object],
    *,
    name: str = "leakage_alerts",
    assets: Iterable[AssetLike] | None = None,
    required_resource_keys: set[str] | None = None,
    minimum_interval_seconds: int = 30,
    default_status: dg.DefaultSensorStatus = dg.DefaultSensorStatus.RUNNING,
) -> dg.SensorDefinition:
    """A sensor that calls `notify(context, alert)` or `notify(alert)` once for each failed finding, warnings included.

    It watches every run of the instance, or only the checks on `assets`. If `notify` raises, that alert and those
    after it wait for the next tick.
    """
    send = _with_context(notify)
    watched = None if assets is None else {Asset.of(asset).key for asset in assets}

    @dg.sensor(
        name=name,
        description="Hands each failed leakage finding to a callback.",
        required_resource_keys=required_resource_keys,
        minimum_interval_seconds=minimum_interval_seconds,
        default_status=default_status,
    )
    def alerts(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        # The cursor is the event that ended a run, and how many of that run's alerts were sent.
        last_ending, sent_before = map(int, (context.cursor or "0 0").split())
        sent = 0
        for ending in _run_endings(context.instance, last_ending):
            done = sent_before if ending.storage_id == last_ending else 0
            context.update_cursor(f"{ending.storage_id} {done}")
            for alert in _alerts(context.instance, ending.run_id, watched)[done:]:
                try:
                    send(context, alert)
                except Exception:
                    # A failed tick loses its cursor, so it may fail only once that has stopped moving.
                    if not sent and ending.storage_id == last_ending:
                        raise
                    context.log.exception("An alert could not be sent. The next tick tries again.")
                    return dg.SkipReason(f"Alerts sent before one failed: {sent}.")
                sent, done = sent + 1, done + 1
                context.update_cursor(f"{ending.storage_id} {done}")
        return dg.SkipReason(f"Alerts sent: {sent}.")

    return alerts


def _with_context(notify: Callable[..., object]) -> Callable[[dg.SensorEvaluationContext, LeakageAlert], object]:
    try:
        signature(notify).bind("context", "alert")
    except TypeError:
        return lambda _, alert: notify(alert)
    return notify


def _run_endings(instance: dg.DagsterInstance, first: int) -> list[dg.EventLogRecord]:
    since = None if first else (datetime.now(UTC) - _FIRST_TICK_LOOKS_BACK).timestamp()
    endings = [
        record
        for kind in _RUN_ENDINGS
        for record in instance.fetch_run_status_changes(
            dg.RunStatusChangeRecordsFilter(kind, after_timestamp=since, after_storage_id=max(first - 1, 0)),
            limit=_RUNS_PER_TICK,
            ascending=True,
        ).records
    ]
    return sorted(endings, key=lambda record: record.storage_id)[:_RUNS_PER_TICK]


def _alerts(instance: dg.DagsterInstance, run_id: str, watched: set[dg.AssetKey] | None) -> list[LeakageAlert]:
    alerts = {}
    for result in internals.evaluations_of_run(instance, run_id):
        entries: dict[str, Any] = {key: entry.value for key, entry in result.metadata.items()}
        if (
            not result.passed
            and {FINDING, AUDITED} <= entries.keys()
            and (watched is None or result.asset_key in watched)
        ):
            # One finding is filed on each of the splits.
            alerts[result.check_name, entries[AUDITED]] = LeakageAlert(
                Finding(**entries[FINDING]), entries[AUDITED], run_id
            )
    return list(alerts.values())

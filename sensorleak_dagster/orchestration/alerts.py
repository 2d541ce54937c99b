"""Telling people of failed findings."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from inspect import signature
from typing import Any

import dagster as dg

from sensorleak_dagster.finding import Finding
from sensorleak_dagster.orchestration import instance_storage
from sensorleak_dagster.orchestration.assets import Asset, AssetLike
from sensorleak_dagster.orchestration.results import AUDITED, FINDING, FINDINGS

# A warning leaves its run green, and a run can be cancelled after its audit.
_RUN_ENDINGS: Any = (dg.DagsterEventType.RUN_SUCCESS, dg.DagsterEventType.RUN_FAILURE, dg.DagsterEventType.RUN_CANCELED)
_RUNS_PER_TICK = 100
_FIRST_TICK_LOOKS_BACK = timedelta(hours=1)
# Dagster gives up on a tick after 60 s, so no alert is started after this many.
_SECONDS_PER_TICK = 20
# A tick that Dagster gave up on goes on sending. One that is silent for this long has died.
_SECONDS_PER_ALERT = 600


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
        progress, deadline, sent = _Progress(context, name), time.monotonic() + _SECONDS_PER_TICK, 0
        if progress.is_busy:
            return dg.SkipReason("An earlier tick is still sending an alert.")
        for ending in _run_endings(context.instance, progress.ending):
            done = progress.done if ending.storage_id == progress.ending else 0
            for alert in _alerts(context.instance, ending.run_id, watched)[done:]:
                if sent and time.monotonic() > deadline:
                    progress.save(ending.storage_id, done)
                    return dg.SkipReason(f"Alerts sent: {sent}. The rest follow on the next tick.")
                progress.save(ending.storage_id, done, busy=True)
                try:
                    send(context, alert)
                except Exception:
                    progress.save(ending.storage_id, done)
                    if not sent:
                        raise
                    context.log.exception("An alert could not be sent. The next tick tries again.")
                    return dg.SkipReason(f"Alerts sent before one failed: {sent}.")
                sent, done = sent + 1, done + 1
            progress.save(ending.storage_id, done)
        return dg.SkipReason(f"Alerts sent: {sent}.")

    return alerts


class _Progress:
    """The event that ended a run, and how many of that run's alerts were sent.

    Dagster discards the cursor of a tick that fails or takes too long, so this is stored in the instance too.
    """

    def __init__(self, context: dg.SensorEvaluationContext, sensor: str) -> None:
        origin = context.code_location_origin
        self._context, self._key = context, f"sensorleak/{origin.location_name if origin else ''}/{sensor}"
        *stored, busy_since = map(int, (instance_storage.stored_value(context.instance, self._key) or "0 0 0").split())
        self.ending, self.done = max(stored, list(map(int, (context.cursor or "0 0").split())))
        self.is_busy = time.time() < busy_since + _SECONDS_PER_ALERT

    def save(self, ending: int, done: int, *, busy: bool = False) -> None:
        instance_storage.store_value(
            self._context.instance, self._key, f"{ending} {done} {int(time.time()) if busy else 0}"
        )
        self._context.update_cursor(f"{ending} {done}")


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
    for result in instance_storage.evaluations_of_run(instance, run_id):
        entries: dict[str, Any] = {key: entry.value for key, entry in result.metadata.items()}
        if {FINDING, AUDITED} <= entries.keys() and (watched is None or result.asset_key in watched):
            for finding in (Finding(**stored) for stored in entries.get(FINDINGS, [entries[FINDING]])):
                if not finding.passed:
                    # One finding is filed on each of the splits.
                    alerts[finding.check, entries[AUDITED]] = LeakageAlert(finding, entries[AUDITED], run_id)
    return list(alerts.values())

"""The checks as Dagster asset checks."""

from sensorleak_dagster.orchestration.alerts import LeakageAlert, build_leakage_alert_sensor
from sensorleak_dagster.orchestration.automation import leakage_passed
from sensorleak_dagster.orchestration.definitions import with_leakage_checks
from sensorleak_dagster.orchestration.guard import require_leakage_passed
from sensorleak_dagster.orchestration.leakage_checks import build_leakage_checks
from sensorleak_dagster.orchestration.replay_check import build_replay_check

__all__ = [
    "LeakageAlert",
    "build_leakage_alert_sensor",
    "build_leakage_checks",
    "build_replay_check",
    "leakage_passed",
    "require_leakage_passed",
    "with_leakage_checks",
]

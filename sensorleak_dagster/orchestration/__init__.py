"""The checks as Dagster asset checks."""

from sensorleak_dagster.orchestration.automation import LeakageAlert, build_leakage_alert_sensor, leakage_passed
from sensorleak_dagster.orchestration.leakage_checks import build_leakage_checks

__all__ = ["LeakageAlert", "build_leakage_alert_sensor", "build_leakage_checks", "leakage_passed"]

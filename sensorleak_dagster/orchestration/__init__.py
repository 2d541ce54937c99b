"""The checks as Dagster asset checks."""

from sensorleak_dagster.orchestration.leakage_checks import build_leakage_checks

__all__ = ["build_leakage_checks"]

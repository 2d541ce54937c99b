"""Leakage checks for train/test splits of sensor data, in Dagster, Great Expectations and plain Python."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sensorleak_dagster.auditing import audit as audit
    from sensorleak_dagster.errors import LeakageInputError as LeakageInputError
    from sensorleak_dagster.finding import Finding as Finding
    from sensorleak_dagster.policy import Policy as Policy
    from sensorleak_dagster.report import Report as Report

# Each name is imported on first use, so that nobody waits for Dagster, GX or scikit-learn without need.
_HOMES = {
    "Finding": "finding",
    "LeakageInputError": "errors",
    "Policy": "policy",
    "Report": "report",
    "audit": "auditing",
    "make_split": "splitting",
    "PolicyCV": "splitting",
    "check_causality": "inspection",
    "check_fitted": "inspection",
    "check_search": "inspection",
    "History": "history",
    "LeakageAlert": "orchestration",
    "LeakageChecksComponent": "orchestration.component",
    "build_causality_check": "orchestration.object_checks",
    "build_fitted_check": "orchestration.object_checks",
    "build_gx_checks": "orchestration.gx_checks",
    "build_leakage_alert_sensor": "orchestration",
    "build_leakage_checks": "orchestration",
    "build_search_check": "orchestration.object_checks",
    "leakage_passed": "orchestration",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]

"""Leakage checks for train/test splits of sensor data, in Dagster, Great Expectations and plain Python."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sensorleak_dagster.auditing import audit as audit
    from sensorleak_dagster.checks.models.fitted import check_fitted as check_fitted
    from sensorleak_dagster.checks.models.search import check_search as check_search
    from sensorleak_dagster.errors import LeakageInputError as LeakageInputError
    from sensorleak_dagster.finding import Finding as Finding
    from sensorleak_dagster.history import History as History
    from sensorleak_dagster.orchestration import LeakageAlert as LeakageAlert
    from sensorleak_dagster.orchestration import build_leakage_alert_sensor as build_leakage_alert_sensor
    from sensorleak_dagster.orchestration import build_leakage_checks as build_leakage_checks
    from sensorleak_dagster.orchestration import build_replay_check as build_replay_check
    from sensorleak_dagster.orchestration import leakage_passed as leakage_passed
    from sensorleak_dagster.orchestration import require_leakage_passed as require_leakage_passed
    from sensorleak_dagster.orchestration import with_leakage_checks as with_leakage_checks
    from sensorleak_dagster.orchestration.component import LeakageChecksComponent as LeakageChecksComponent
    from sensorleak_dagster.orchestration.gx_checks import build_gx_checks as build_gx_checks
    from sensorleak_dagster.orchestration.object_checks import build_causality_check as build_causality_check
    from sensorleak_dagster.orchestration.object_checks import build_fitted_check as build_fitted_check
    from sensorleak_dagster.orchestration.object_checks import build_search_check as build_search_check
    from sensorleak_dagster.policy import Policy as Policy
    from sensorleak_dagster.replay.causality import check_causality as check_causality
    from sensorleak_dagster.report import Report as Report
    from sensorleak_dagster.splitting import PolicyCV as PolicyCV
    from sensorleak_dagster.splitting import make_split as make_split

# Each name is imported on first use, so that nobody waits for Dagster, GX or scikit-learn without need.
_HOMES = {
    "Finding": "finding",
    "History": "history",
    "LeakageAlert": "orchestration",
    "LeakageChecksComponent": "orchestration.component",
    "LeakageInputError": "errors",
    "Policy": "policy",
    "PolicyCV": "splitting",
    "Report": "report",
    "audit": "auditing",
    "build_causality_check": "orchestration.object_checks",
    "build_fitted_check": "orchestration.object_checks",
    "build_gx_checks": "orchestration.gx_checks",
    "build_leakage_alert_sensor": "orchestration",
    "build_leakage_checks": "orchestration",
    "build_replay_check": "orchestration",
    "build_search_check": "orchestration.object_checks",
    "check_causality": "replay.causality",
    "check_fitted": "checks.models.fitted",
    "check_search": "checks.models.search",
    "leakage_passed": "orchestration",
    "make_split": "splitting",
    "require_leakage_passed": "orchestration",
    "with_leakage_checks": "orchestration",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]

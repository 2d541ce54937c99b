"""Leaks that only a series of audits shows."""

from sensorleak_dagster.history.holdout_reuse import HoldoutReuse
from sensorleak_dagster.history.tracking import HISTORY_CHECKS, Events, History

__all__ = ["HISTORY_CHECKS", "Events", "History", "HoldoutReuse"]

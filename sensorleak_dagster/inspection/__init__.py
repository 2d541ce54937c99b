"""Checks on fitted objects and on functions. docs/cost.md describes each."""

from sensorleak_dagster.inspection.causality import check_causality
from sensorleak_dagster.inspection.fitted import check_fitted
from sensorleak_dagster.inspection.search import check_search

__all__ = ["check_causality", "check_fitted", "check_search"]

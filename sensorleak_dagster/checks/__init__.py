"""The list of checks. Every front end is built from it."""

from importlib import import_module
from importlib.util import find_spec

from sensorleak_dagster.checks.base import Check

_NAMES = """
    temporal_order entity_overlap spatial_proximity window_overlap duplicate_rows
    shared_samples near_duplicates shuffled_stream hidden_groups target_leakage pooled_preprocessing
    future_features late_features batch_confounding score_gap permutation_test
"""

CHECKS: tuple[type[Check], ...] = tuple(
    getattr(import_module(f"{__name__}.{name}"), name.title().replace("_", ""))
    for name in _NAMES.split()
    if find_spec(f"{__name__}.{name}")
)

# The names that a policy's `severities` and `tolerances` may use.
CHECK_NAMES = (
    *(check.name for check in CHECKS),
    *("check_fitted", "check_causality", "check_search"),
    *("rewritten_history", "split_churn", "holdout_reuse"),
)

"""Automation conditions. They use only Dagster's own operands, which its daemon can evaluate without our code."""

from typing import Any

import dagster as dg

_Condition = dg.AutomationCondition


def leakage_passed() -> dg.AutomationCondition[Any]:
    """True while every blocking check has passed on each partition that the asset reads.

    Use it as `AutomationCondition.eager() & leakage_passed()`. A check with no result yet has not passed, and the
    condition is false where no dependency has a check.
    """
    passed = _Condition.check_passed()
    # Dagster ties a result to a materialization, so a pass outlives a newly observed version.
    outdated = _on_external(_Condition.data_version_changed()).since(_Condition.newly_updated())
    # `all_deps_blocking_checks_passed` would be content with any one partition of a dependency.
    uncleared = _Condition.any_checks_match(~passed | outdated, blocking_only=True)
    has_checks = _Condition.any_checks_match(passed | ~passed)
    condition = _Condition.any_deps_match(has_checks) & ~_Condition.any_deps_match(uncleared)
    return condition.with_label("leakage checks passed")


def newly_delivered() -> dg.AutomationCondition[Any]:
    """For a check: its external asset has new data, or had unaudited data when the condition was first evaluated."""
    # `eager` would pass over a late delivery for any but the latest time window.
    backlog = _Condition.initial_evaluation() & _Condition.missing() & _on_external(~_Condition.missing())
    return (_on_external(_Condition.newly_updated()) | backlog).with_label("newly delivered")


def _on_external(condition: dg.AutomationCondition[Any]) -> dg.AutomationCondition[Any]:
    # `all` selects the assets that Dagster materializes.
    return _Condition.any_deps_match(condition).ignore(dg.AssetSelection.all())

"""Auditing with no policy: a proposed one, and which findings its guesses can carry."""

from collections.abc import Mapping
from typing import Any

from sensorleak_dagster.checks.roles.entity_overlap import EntityOverlap
from sensorleak_dagster.checks.roles.temporal_order import TemporalOrder
from sensorleak_dagster.dataset.columns import Columns
from sensorleak_dagster.dataset.guessing import likeliest
from sensorleak_dagster.dataset.sides import sides_of
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.opening import open_table
from sensorleak_dagster.inputs.tables import Table
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.verdict import run_checks
from sensorleak_dagster.wording import quote


def opened(data: Any, policy: Policy) -> Table | Mapping[Any, Table]:
    """The data as tables, to be read once under several policies."""
    sides = sides_of(data, policy)
    return (
        open_table(data, policy)
        if sides is None
        else {label: open_table(side, policy) for label, side in sides.items()}
    )


def suggest_policy(data: Any, given: Policy, cv: Any = None) -> Policy:
    """`given` with the likeliest column for each role that it lacks, and the goal that the split already meets."""
    data = opened(data, given)
    tables = (
        {f"the split {quote(label)}": table for label, table in data.items()}
        if isinstance(data, Mapping)
        else {"the table": data}
    )
    columns = Columns(tables, given)
    chosen = likeliest(columns)
    roles = {role: guess.column for role, guess in chosen.items()}
    policy = given.replace(**{"target": columns.targets} | roles)
    reasons = {role: f"{quote(guess.column)} {guess.reason}" for role, guess in chosen.items()}
    if not given.goals and (
        len(tables) > 1 or cv is not None or (policy.fold or policy.split) in columns.tables[0].columns
    ):
        checks = [check for check in (TemporalOrder(), EntityOverlap()) if not check.missing_role(policy)]
        findings = run_checks(Splits(data, policy, cv), checks) if checks else ()
        if met := [check.goal for check, found in zip(checks, findings, strict=True) if found.status == "clean"]:
            policy, reasons["generalize_to"] = policy.replace(generalize_to=met), "the split already meets it"
    return policy.with_reasons(reasons)

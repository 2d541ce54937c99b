"""Choosing checks and running them."""

from collections.abc import Iterable, Sequence
from typing import Any

from sensorleak_dagster.checks.base import Check
from sensorleak_dagster.checks.catalog import CHECKS
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.errors import LeakageInputError, suggest
from sensorleak_dagster.policy import Policy, require_policy
from sensorleak_dagster.report import Report
from sensorleak_dagster.verdict import run_checks
from sensorleak_dagster.wording import quote


def audit(
    data: Any, policy: Policy, *, checks: str | Iterable[str] | None = None, cv: Any = None, model: Any = None
) -> Report:
    """Examine a split for leaks.

    Args:
        data: A table, arrays, a path, or a mapping from split label to any of these. It is never changed.
        policy: The roles of the columns, and what the model must generalize to.
        checks: The checks to run. By default, all whose roles the policy gives.
        cv: A scikit-learn splitter or a list of (train, test) index pairs, in place of a split column.
        model: The estimator for the checks that fit one.

    Raises:
        LeakageInputError: The data or the policy cannot be audited.
    """
    splits = Splits(data, require_policy(policy), cv)
    chosen, not_run = choose_checks(splits.policy, checks, model)
    return Report(list(run_checks(splits, chosen, raise_bad_input=True)), not_run, splits.notes, policy)


def choose_checks(
    policy: Policy, names: str | Iterable[str] | None = None, model: Any = None, among: Sequence[type[Check]] = CHECKS
) -> tuple[list[Check], dict[str, str]]:
    """The checks to run and, where none are named, those that lack a role."""
    require_policy(policy)
    known = {check.name: check for check in among}
    wanted = list(known) if names is None else list(dict.fromkeys([names] if isinstance(names, str) else names))
    chosen, not_run = [], {}
    for name in wanted:
        if name not in known:
            raise LeakageInputError(f"There is no check {quote(name)}. {suggest(name, known)}", "checks")
        check = known[name](named=names is not None, model=model)
        if (role := check.missing_role(policy)) is None:
            chosen.append(check)
        elif check.named:
            raise LeakageInputError(f"The check `{name}` needs `{role}`, which the policy does not give.", "checks")
        else:
            not_run[name] = role
    if not chosen:
        raise LeakageInputError("No check can run. Name at least one in `checks`, or leave the argument out.", "checks")
    return chosen, not_run

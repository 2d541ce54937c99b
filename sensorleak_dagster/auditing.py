"""Choosing checks and running them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from sensorleak_dagster.checks.base import Check
from sensorleak_dagster.checks.catalog import CHECKS
from sensorleak_dagster.checks.rows.hidden_groups import HiddenGroups
from sensorleak_dagster.checks.rows.shared_samples import SharedSamples
from sensorleak_dagster.checks.rows.shuffled_stream import WHOLE_RECORDINGS, ShuffledStream
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.errors import LeakageInputError, suggest
from sensorleak_dagster.finding import Finding
from sensorleak_dagster.inferring import opened, suggest_policy
from sensorleak_dagster.next_steps import DataForm
from sensorleak_dagster.policy import GOAL_ROLES, Policy, require_policy
from sensorleak_dagster.report import Report
from sensorleak_dagster.splitting.roles import goals_to_meet
from sensorleak_dagster.verdict import run_checks, with_guessed_role
from sensorleak_dagster.wording import listing, quote

# The checks whose evidence in the values shows that a guessed role matters.
_SIGN_OF_GOAL: dict[str, Check] = {"new_entities": HiddenGroups(), "future": ShuffledStream()}
_SIGNS = (*_SIGN_OF_GOAL.values(), SharedSamples())


def audit(
    data: Any,
    policy: Policy | None = None,
    *,
    checks: str | Iterable[str] | None = None,
    cv: Any = None,
    model: Any = None,
) -> Report:
    """Examine a split for leaks.

    Args:
        data: A table, arrays, a path, or a mapping from split label to any of these. It is never changed.
        policy: The roles of the columns, and what the model must generalize to. Without one, roles are inferred.
        checks: The checks to run. By default, all whose roles the policy gives.
        cv: A scikit-learn splitter or a list of (train, test) index pairs, in place of a split column.
        model: The estimator for the checks that fit one.

    Raises:
        LeakageInputError: The data or the policy cannot be audited.
    """
    return Audit(data, policy, checks, cv, model).report()


class Audit:
    """The data and the checks of one audit, for a front end that shows progress or wants more than the report."""

    def __init__(
        self, data: Any, policy: Policy | None, names: str | Iterable[str] | None, cv: Any = None, model: Any = None
    ) -> None:
        self._inferred, given = policy is None, data
        if policy is None:
            data, cv = opened(data, Policy()), list(cv) if isinstance(cv, Iterator) else cv
            policy = suggest_policy(data, Policy(), cv)
        self._data, self._cv, self.policy = data, cv, require_policy(policy)
        self.splits = Splits(data, policy, cv)
        self._form = DataForm.of(given, self.splits)
        self.checks, self._not_run = choose_checks(self.splits.policy, names, model)

    def report(self, on_start: Callable[[Check], object] = lambda _: None) -> Report:
        def run(splits: Splits, check: Check) -> Finding:
            on_start(check)
            return next(run_checks(splits, [check], raise_bad_input=True))

        if self._inferred:
            return self._inferred_report(run)
        findings = [run(self.splits, check) for check in self.checks]
        return Report(findings, self._not_run, self.splits.notes, self.policy, self._form)

    def _inferred_report(self, run: Callable[[Splits, Check], Finding]) -> Report:
        """The checks that need no role go first, since they tell whether a guessed one matters."""
        policy, plain = self.policy, self.splits
        if not policy.goals:
            plain = Splits(self._data, Policy(split=policy.split, target=policy.target), self._cv)
        # Among arrays, `y` is the target by convention and no guess.
        known = policy.replace(**dict.fromkeys(policy.reasons.keys() - {"split"}))
        found = {check.name: run(plain, check) for check in self.checks if not check.missing_role(known)}
        for check in (check for check in self.checks if check.each_target and check.name in found):
            # A leak that shows only beside a guessed target rests on that guess.
            if (
                not found[check.name].passed
                and not known.target
                and run(Splits(self._data, known, self._cv), check).passed
            ):
                del found[check.name]
        signs = [sign for sign in _SIGNS if sign.name in found or not policy.goals]
        shown = [sign for sign in signs if (found.get(sign.name) or run(plain, sign)).status == "leak"]
        goals = [goal for goal, sign in _SIGN_OF_GOAL.items() if sign in shown and getattr(policy, GOAL_ROLES[goal])]
        policy = policy if policy.goals else policy.replace(generalize_to=goals[:1])
        splits = self.splits if policy == self.policy else Splits(self._data, policy, self._cv)
        if (stream := found.get(ShuffledStream.name)) and stream.status == "leak" and goals_to_meet(policy):
            # It ran with no role, and so could not know that a split by the inferred ones cures it.
            found[stream.check] = replace(stream, cure=WHOLE_RECORDINGS, remedy=str(WHOLE_RECORDINGS))
        for check in (check for check in self.checks if check.name not in found):
            finding = run(splits, check)
            is_sign = finding.status == "leak" and check.kind == "sign"
            shown_by_values = bool(check.can_hide_in or shown) or is_sign
            found[check.name] = with_guessed_role(finding, shown_by_values=shown_by_values)
        guessed = [f"{role} ({reason})" for role, reason in self.policy.reasons.items() if role != "generalize_to"]
        goal = f" The goal was taken to be {listing(policy.goals)}." if policy.goals else ""
        note = (
            f"No policy was given. Inferred: {'; '.join(guessed)}.{goal}"
            if guessed
            else "No policy was given, and no role could be inferred."
        )
        notes = [note, *splits.notes]
        return Report([found[check.name] for check in self.checks], self._not_run, notes, policy.replace(), self._form)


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

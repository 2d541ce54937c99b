"""Failed findings grouped by their cure."""

from collections.abc import Sequence
from dataclasses import dataclass

from sensorleak_dagster.finding import Finding
from sensorleak_dagster.policy import GOAL_ROLES, Policy, Severity
from sensorleak_dagster.wording import listing

_UNSEEN = {
    "future": "later times",
    "new_entities": "whole entities",
    "new_locations": "whole regions",
    "new_batches": "whole batches",
}


@dataclass(frozen=True)
class NextStep:
    """One cure, and the findings that it clears.

    `code` is Python for the names `data` and `policy`. Where the cure is a new split, `policy` is the one to split by.
    """

    advice: str
    severity: Severity
    findings: Sequence[Finding]
    cost: str | None = None
    code: str | None = None
    policy: Policy | None = None

    @property
    def checks(self) -> list[str]:
        return [finding.check for finding in self.findings]

    def __str__(self) -> str:
        return " ".join(filter(None, [self.advice, f"This cures {listing(self.checks, most=8)}.", self.cost]))


def next_steps(findings: Sequence[Finding], policy: Policy | None) -> list[NextStep]:
    """Errors before warnings, and then the cure of most findings first."""
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        if not finding.passed:
            cure = finding.cure
            # The checks that one cause has stopped all say the same.
            key = (
                "resplit"
                if cure.resplit
                else "drop"
                if cure.drop
                else (finding.remedy, finding.status == "leak" or finding.summary)
            )
            groups.setdefault(key, []).append(finding)
    steps = [_step(group, policy) for group in groups.values()]
    return sorted(steps, key=lambda step: (step.severity != "error", -len(step.findings)))


def _step(findings: list[Finding], policy: Policy | None) -> NextStep:
    first = findings[0]
    severity: Severity = "error" if any(finding.severity == "error" for finding in findings) else "warn"
    if first.cure.resplit:
        return _resplit(findings, severity, policy)
    if first.cure.drop:
        columns = list(dict.fromkeys(column for finding in findings for column in finding.columns))
        advice = f"Take {listing(columns)} out of the model, or compute from what is known at each row's time."
        return NextStep(advice, severity, findings, code=f"data = data.drop(columns={columns!r})")
    settings = ", ".join(f"{name}={value!r}" for name, value in first.cure.settings.items())
    return NextStep(first.remedy, severity, findings, code=f"policy = policy.replace({settings})" if settings else None)


def _resplit(findings: list[Finding], severity: Severity, policy: Policy | None) -> NextStep:
    goals = list(dict.fromkeys(finding.cure.goal for finding in findings if finding.cure.goal))
    settings = {name: value for finding in findings for name, value in finding.cure.settings.items()}
    advice = f"Split again, holding out {' and '.join(_UNSEEN[goal] for goal in goals)}." if goals else "Split again."
    code, cost = "data = make_split(data, policy)", None
    if policy is not None:
        policy = policy.replace(**settings)
        wanted = [goal for goal in (*policy.goals, *goals) if getattr(policy, GOAL_ROLES[goal])]
        policy = policy.replace(generalize_to=wanted if policy.goals else None)
        code = f"policy = {policy!r}\n{code}"
    for metrics in (finding.metrics for finding in findings if "given_score" in finding.metrics):
        cost = "This split scores {given_score:.2f}, and an honest one {honest_score:.2f}.".format(**metrics)
    return NextStep(advice, severity, findings, cost, code, policy)

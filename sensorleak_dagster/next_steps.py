"""Failed findings grouped by their cure."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import narwhals as nw
import polars as pl

from sensorleak_dagster.dataset.splits import Splits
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
class DataForm:
    """How the user holds the data, so that the code of a step runs on it and keeps its sides."""

    # The call that drops a list of columns from a frame, and the columns that it can drop.
    drop: str | None = None
    columns: frozenset[str] = frozenset()
    # What holds the frames, if there are several.
    sides: Literal["list", "mapping"] | None = None
    folds: int = 0
    # The arguments of `make_split` that differ from its defaults.
    sizes: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Any, splits: Splits) -> Self:
        shares = [max(round(size / splits.rows, 2), 0.01) for size in splits.layout.sizes]
        sizes = {"test_size": shares[-1], "val_size": shares[1]} if len(shares) == 3 else {}
        folds = max(len(splits.pairs), 2) if splits.layout.folds else 0
        columns = frozenset(splits.tables[0].columns) - {*splits.targets}
        if isinstance(data, Mapping):
            return cls(_drop_call(data.values()), columns, "mapping", folds, sizes)
        if isinstance(data, list | tuple):
            return cls(_drop_call(data), columns, "list", folds, sizes)
        return cls(_drop_call([data]), columns, None, folds, sizes)


def _drop_call(frames: Collection[Any]) -> str | None:
    if all(map(nw.dependencies.is_pandas_dataframe, frames)):
        return "drop(columns={})"
    return "drop({})" if all(isinstance(frame, pl.DataFrame | pl.LazyFrame) for frame in frames) else None


@dataclass(frozen=True)
class NextStep:
    """One cure, and the findings that it clears.

    `code` is Python for the names `data` and `policy`. Where the cure is a new split, `policy` and `sizes` are the
    arguments to split by.
    """

    advice: str
    severity: Severity
    findings: Sequence[Finding]
    cost: str | None = None
    code: str | None = None
    policy: Policy | None = None
    sizes: Mapping[str, float] = field(default_factory=dict)

    @property
    def checks(self) -> list[str]:
        return [finding.check for finding in self.findings]

    def __str__(self) -> str:
        return " ".join(filter(None, [self.advice, f"This cures {listing(self.checks, most=8)}.", self.cost]))


def next_steps(findings: Sequence[Finding], policy: Policy | None, form: DataForm | None = None) -> list[NextStep]:
    """Errors before warnings, and then the cure of most findings first."""
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        if not finding.passed:
            groups.setdefault(_cure_key(finding), []).append(finding)
    steps, form = [], form or DataForm()
    for group in sorted(groups.values(), key=lambda group: (_severity(group) != "error", -len(group))):
        steps.append(step := _step(group, policy, form))
        # Each step's code runs after that of the steps before it.
        if step.policy is not None:
            policy, form = step.policy, replace(form, sides=None)
        elif policy is not None and step.code:
            policy = policy.replace(**_settings(group, policy))
    return steps


def _severity(findings: Sequence[Finding]) -> Severity:
    return "error" if any(finding.severity == "error" for finding in findings) else "warn"


def _places(findings: Sequence[Finding]) -> list[str]:
    return list(dict.fromkeys(place for finding in findings for place in finding.places or finding.columns))


def _settings(findings: Sequence[Finding], policy: Policy) -> dict[str, Any]:
    """The changes to the policy, in a step that makes no new split."""
    settings, places = dict(findings[0].cure.settings), _places(findings) if findings[0].cure.drop else []
    if not set(policy.features or ()).isdisjoint(places):
        settings["features"] = [name for name in policy.features or () if name not in places] or None
    if not set(known_at := policy.known_at or {}).isdisjoint(places):
        settings["known_at"] = {name: time for name, time in known_at.items() if name not in places} or None
    return settings


def _cure_key(finding: Finding) -> object:
    if finding.cure.resplit or finding.cure.drop:
        return "resplit" if finding.cure.resplit else "drop"
    # The checks that one cause has stopped all say the same.
    return finding.remedy, finding.status == "leak" or finding.summary


def _step(findings: list[Finding], policy: Policy | None, form: DataForm) -> NextStep:
    first, severity = findings[0], _severity(findings)
    if first.cure.resplit:
        return _resplit(findings, severity, policy, form)
    if first.cure.drop:
        return _drop(findings, severity, policy, form)
    code = _replacing(first.cure.settings) if first.cure.settings else None
    return NextStep(first.remedy, severity, findings, code=code)


def _replacing(settings: Mapping[str, Any]) -> str:
    return f"policy = policy.replace({', '.join(f'{name}={value!r}' for name, value in settings.items())})"


def _drop(findings: list[Finding], severity: Severity, policy: Policy | None, form: DataForm) -> NextStep:
    places = _places(findings)
    advice = f"Take {listing(places)} out of the model, or use only what is known at each row's time."
    if form.drop is None or policy is None or not set(places) <= form.columns:
        return NextStep(advice, severity, findings)
    call, settings = form.drop.format(places), _settings(findings, policy)
    line = {
        None: f"data = data.{call}",
        "list": f"data = [side.{call} for side in data]",
        "mapping": f"data = {{label: side.{call} for label, side in data.items()}}",
    }[form.sides]
    lines = [line, *([_replacing(settings)] if settings else [])]
    return NextStep(advice, severity, findings, code="\n".join(lines))


def _resplit(findings: list[Finding], severity: Severity, policy: Policy | None, form: DataForm) -> NextStep:
    goals = list(dict.fromkeys(finding.cure.goal for finding in findings if finding.cure.goal))
    settings = {name: value for finding in findings for name, value in finding.cure.settings.items()}
    advice = f"Split again, holding out {' and '.join(_UNSEEN[goal] for goal in goals)}." if goals else "Split again."
    sizes = {} if form.folds else form.sizes
    code = f"data = make_split(data, policy{''.join(f', {name}={size}' for name, size in sizes.items())})"
    if form.folds:
        code = f"cv = PolicyCV(policy, n_splits={form.folds}, data=data)"
    if policy is not None:
        # A check that ran before the roles were inferred knows of no other entity.
        if "entity" in settings:
            known = policy.to_dict().get("entity", [])
            settings["entity"] = [*known, *(key for key in settings["entity"] if key not in known)]
        policy = policy.replace(**settings, fold=None)
        wanted = [goal for goal in (*policy.goals, *goals) if getattr(policy, GOAL_ROLES[goal])]
        policy = policy.replace(generalize_to=wanted if policy.goals else None)
        code = f"policy = {policy!r}\n{code}"
    scores = next((finding.metrics for finding in findings if "given_score" in finding.metrics), None)
    cost = scores and "This split scores {given_score:.2f}, and an honest one {honest_score:.2f}.".format(**scores)
    return NextStep(advice, severity, findings, cost or None, code, None if form.folds else policy, sizes)

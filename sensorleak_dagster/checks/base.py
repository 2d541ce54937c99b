"""What a check is, and what it gives back. Checks measure; `verdict` judges."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import polars as pl

from sensorleak_dagster.charts import Chart
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.engines import Frame
from sensorleak_dagster.policy import Goal, Policy, Severity

Kind = Literal["proof", "goal", "sign"]
Details = Callable[[int | None], pl.DataFrame]


@dataclass(frozen=True)
class Affected:
    """Held-out rows that leak. `middle_only` if none of them is in the last split."""

    rows: int = 0
    middle_only: bool = False
    # The rows that could have been affected, where these are not the held-out rows.
    out_of: int | None = None
    # Which rows, lazily: `PARTITION` with `ROW`, or with the columns that set the leaking rows apart.
    units: "Frame | None" = field(default=None, compare=False)


@dataclass(frozen=True)
class Missing:
    """Rows that lack a value which the check needs. `whole_side` if that leaves a side with no rows."""

    rows: int = 0
    columns: Sequence[str] = ()
    whole_side: bool = False


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """What a check saw, before the policy's goal and tolerance are applied."""

    found: bool
    summary: str
    affected: Affected = field(default_factory=Affected)
    columns: Sequence[str] = ()
    metrics: Mapping[str, float] = field(default_factory=dict)
    missing: Missing = field(default_factory=Missing)
    # A sentence on why the data cannot be cleared even if nothing was found.
    doubt: str | None = None
    # A sentence on why the policy allows what was found.
    excuse: str | None = None
    exact: bool = True
    # In place of the check's usual remedy and severity.
    remedy: str | None = None
    severity: Severity | None = None
    # Both are called only when wanted. `details` takes the most rows to give, or None for all.
    details: Details | None = None
    chart: Callable[[], Chart] | None = None


@dataclass(frozen=True)
class Check(ABC):
    """One kind of leak. `named` tells whether the user asked for it, and `model` is theirs, if given."""

    name: ClassVar[str]
    kind: ClassVar[Kind]
    goal: ClassVar[Goal | None] = None
    # Completes "Checks that …".
    claim: ClassVar[str]
    remedy: ClassVar[str]
    # The class name of its GX expectation, which users' stored suites depend on.
    expectation: ClassVar[str]
    # The policy fields that it cannot run without.
    needs: ClassVar[tuple[str, ...]] = ()
    # False if it reads only the split and the columns with a role, so that a database need send no more.
    reads_features: ClassVar[bool] = True
    # Whether a forecaster's first held-out rows rightly show this leak.
    looks_back: ClassVar[bool] = False

    named: bool = False
    model: Any = None

    @abstractmethod
    def measure(self, splits: Splits) -> Measurement: ...

    def missing_role(self, policy: Policy) -> str | None:
        """What the policy must also give for this check to run."""
        return next((role for role in self.needs if not getattr(policy, role)), None)

    def severity(self, policy: Policy) -> Severity:
        """The worst that a finding can be under this policy. It is known before any data is."""
        usual: Severity = "error" if self.kind == "proof" or self.goal in policy.goals else "warn"
        return (policy.severities or {}).get(self.name, usual)

    def measurement(self, splits: Splits) -> Measurement:
        """`measure`, done once per audit."""
        return splits.shared((type(self), self.named), lambda: self.measure(splits))

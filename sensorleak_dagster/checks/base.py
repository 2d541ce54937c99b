"""What a check is, and what it gives back. Checks measure; `verdict` judges."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

import polars as pl

from sensorleak_dagster.charts import Chart
from sensorleak_dagster.dataset.kinds import Kind
from sensorleak_dagster.dataset.reads import Reads
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.finding import Cure
from sensorleak_dagster.inputs.engines import Frame
from sensorleak_dagster.policy import Goal, Policy, Severity

Details = Callable[[int | None], pl.DataFrame]


@dataclass(frozen=True)
class Affected:
    """Held-out rows that leak. `middle_only` if none of them is in the last split."""

    rows: int = 0
    middle_only: bool = False
    # The rows that were examined and could have been affected, where these are not all held-out rows.
    out_of: int | None = None
    # The chance that a leaking row among those was seen: below 1 if its train row had to be in a sample too.
    seen_share: float = 1
    # Which rows, lazily: `PARTITION` with `ROW`, or with the columns that set the leaking rows apart.
    units: "Frame | None" = field(default=None, compare=False)


@dataclass(frozen=True)
class Missing:
    """Rows that lack a value which the check needs. `whole_side` if that leaves a side with no rows."""

    rows: int = 0
    columns: Sequence[str] = ()
    whole_side: bool = False
    heldout_rows: int = 0


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """What a check saw, before the policy's goal and tolerance are applied."""

    found: bool
    summary: str
    affected: Affected = field(default_factory=Affected)
    columns: Sequence[str] = ()
    # Column → the guilty places within it, such as the channel `X[:, 3]`.
    places: Mapping[str, Sequence[str]] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)
    missing: Missing = field(default_factory=Missing)
    # False where the data cannot have this leak.
    applies: bool = True
    # False where the evidence for what was found is short of proof.
    proven: bool = True
    # False where the check approximated. Sampling is recorded by itself.
    exact: bool = True
    # A sentence on why the data cannot be cleared even if nothing was found.
    doubt: str | None = None
    # A sentence on why what was found is harmless.
    excuse: str | None = None
    # Feature → reason. The first could hold the leak and were not tested, and the second need no test.
    untested: Mapping[str, str] = field(default_factory=dict)
    irrelevant: Mapping[str, str] = field(default_factory=dict)
    # In place of the check's usual remedy.
    cure: Cure | None = None
    # Both are called only when wanted. `details` takes the most rows to give, or None for all.
    details: Details | None = None
    chart: Callable[[], Chart] | None = None
    # The length of the whole evidence, where that is known without listing it.
    detail_rows: int | None = None
    # What people see in place of a column name of the evidence. A column with an empty heading is not shown.
    headings: Mapping[str, str] = field(default_factory=dict)
    # Filled in by `Check.measurement`.
    reads: Reads = field(default_factory=Reads)


@dataclass(frozen=True)
class Check(ABC):
    """One kind of leak. `named` tells whether the user asked for it, and `model` is theirs, if given."""

    name: ClassVar[str]
    kind: ClassVar[Literal["proof", "goal", "sign"]]
    goal: ClassVar[Goal | None] = None
    # Completes "Checks that …".
    claim: ClassVar[str]
    remedy: ClassVar[str]
    # Whether a new split is the cure. `remedy` then ends without a full stop, and each front end names its command.
    resplits: ClassVar[bool] = False
    # Whether taking the guilty columns out of the model is a cure.
    drops: ClassVar[bool] = False
    # The class name of its GX expectation, which users' stored suites depend on.
    expectation: ClassVar[str]
    # The policy fields that it cannot run without.
    needs: ClassVar[tuple[str, ...]] = ()
    # False if it reads only the split and the columns with a role, so that a database need send no more.
    reads_features: ClassVar[bool] = True
    # The kinds of feature that can hold this leak. One that the check does not read leaves the finding unchecked.
    can_hide_in: ClassVar[tuple[Kind, ...]] = ()
    # Whether it is run once for each of several targets. Other checks use the first.
    each_target: ClassVar[bool] = False
    # Whether a forecaster's first held-out rows rightly show this leak.
    looks_back: ClassVar[bool] = False

    named: bool = False
    model: Any = None

    @abstractmethod
    def measure(self, splits: Splits) -> Measurement: ...

    def samples_every_row(self, splits: Splits) -> bool:
        """Whether its sample is the whole of any table that memory holds with ease."""
        return False

    def missing_role(self, policy: Policy) -> str | None:
        """What the policy must also give for this check to run."""
        return next((role for role in self.needs if not getattr(policy, role)), None)

    def severity(self, policy: Policy) -> Severity:
        """The worst that a finding can be under this policy. It is known before any data is."""
        usual: Severity = "error" if self.kind == "proof" or self.goal in policy.goals else "warn"
        return (policy.severities or {}).get(self.name, usual)

    def exemption(self, policy: Policy) -> str | None:
        """A sentence on why the policy allows this leak, whatever the data holds."""
        if self.kind == "goal" and policy.goals and self.goal not in policy.goals:
            return f"This is allowed, as `{self.goal}` is not among the goals."
        return None

    def measurement(self, splits: Splits) -> Measurement:
        """`measure`, done once per audit, with the record of what it read."""
        return splits.shared((type(self), self.named), lambda: replace(self.measure(splits), reads=splits.reads))

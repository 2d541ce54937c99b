"""The verdict of one check."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from datetime import date, time, timedelta
from typing import TYPE_CHECKING, Any, Literal

from sensorleak_dagster.charts import Chart
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.policy import COLUMN_CHECKS, Severity
from sensorleak_dagster.wording import original

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

Status = Literal["clean", "allowed", "leak", "unchecked"]
Cell = str | int | float | bool | None

EVIDENCE_ROWS = 20
LONGEST_CELL = 200
# The reason for skipping a column that is too plain to print.
NOT_NEEDED = "this check does not need it"
_USUAL_ACCEPTANCE = timedelta(90)


@dataclass(frozen=True)
class Coverage:
    """What a check examined. `skipped` maps each other column to the reason why it was not."""

    rows: int = 0
    columns: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    # False where the data cannot have this leak.
    applies: bool = True


@dataclass(frozen=True)
class Cure:
    """A remedy in parts, so that each front end can name its own commands.

    `resplit` if a new split follows the `advice`, which must then meet `goal`. `drop` if the finding's columns can be
    taken out instead. `field` is the policy field to set, and `settings` holds the values where they are known.
    """

    advice: str = ""
    resplit: bool = False
    goal: str | None = None
    field: str | None = None
    drop: bool = False
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        goal = f' with the goal "{self.goal}"' if self.goal else ""
        return f"{self.advice}: `make_split(data, policy)`{goal}." if self.resplit else self.advice


@dataclass(frozen=True)
class Extract:
    """The example rows as they are shown, and the length of the whole evidence, if that is known."""

    rows: list[dict[str, Cell]]
    total: str | None

    @property
    def share(self) -> str:
        """For example "20 of 1,450"."""
        return f"{len(self.rows)} of {self.total}" if self.total else f"the first {len(self.rows)}"


@dataclass(frozen=True, kw_only=True)
class Finding:
    """What one check saw, how bad it is under the policy, and what to do."""

    check: str
    status: Status
    severity: Severity
    summary: str
    remedy: str
    affected_rows: int = 0
    heldout_rows: int = 0
    columns: list[str] = field(default_factory=list)
    # The columns again, each narrowed to its guilty parts or channels, such as `X[:, 3]`.
    places: list[str] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    evidence: list[dict[str, Cell]] = field(default_factory=list)
    exact: bool = True
    coverage: Coverage = field(default_factory=Coverage)
    cure: Cure = field(default_factory=Cure)
    # The last day on which `Policy.accepted` allows it, where that is why it passed.
    accepted_until: str | None = None
    _extract: Callable[[], Extract] | None = field(default=None, repr=False, compare=False)
    _details: "Callable[[int | None], pl.DataFrame] | None" = field(default=None, repr=False, compare=False)
    _chart: Callable[[], Chart] | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        # So that `Finding(**finding.to_dict())` is the finding again.
        for name, kind in (("coverage", Coverage), ("cure", Cure)):
            if isinstance(stored := getattr(self, name), dict):
                object.__setattr__(self, name, kind(**stored))

    @property
    def passed(self) -> bool:
        return self.status in ("clean", "allowed")

    @property
    def acceptance(self) -> dict[str, Any] | None:
        """The entry of `Policy(accepted=…)` that would accept this leak, and no worse one, once it has a reason."""
        if self.status != "leak":
            return None
        scope: dict[str, Any] = {"columns": self.places or self.columns}
        if self.check not in COLUMN_CHECKS:
            # Where no rows are counted, only a date can bound it.
            until = {} if self.affected_rows else {"until": (date.today() + _USUAL_ACCEPTANCE).isoformat()}
            scope = {"rows": self.affected_rows, **until}
        return {"check": self.check, **scope, "reason": ""}

    def details(self, limit: int | None = None) -> "pd.DataFrame":
        """The whole evidence, or `limit` rows of it, computed now from the audited data."""
        import polars as pl

        if limit is not None and limit < 0:
            raise LeakageInputError(f"`limit` must be 0 or more, or None for every row, not {limit}.")
        if self._details is not None:
            return self._details(limit).to_pandas()
        if len(self.evidence) == EVIDENCE_ROWS and (limit is None or limit > EVIDENCE_ROWS):
            raise LeakageInputError("A stored finding keeps only its example rows. Audit the data again for the rest.")
        return pl.DataFrame(self.evidence[:limit]).to_pandas()

    def extract(self) -> Extract:
        """`evidence` under the data's own column names and row ids. A stored finding no longer knows those."""
        if self._extract:
            return self._extract()
        shown = len(self.evidence)
        return Extract(self.evidence, None if shown == EVIDENCE_ROWS else str(shown))

    def chart(self) -> Chart | None:
        """The reduced data of this finding's picture, where it has one."""
        return self._chart() if self._chart else None

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON."""
        return self.__getstate__() | {"coverage": dict(vars(self.coverage)), "cure": asdict(self.cure)}

    def __getstate__(self) -> dict[str, Any]:
        # The closures hold the whole table, which must not travel with a stored report.
        return {item.name: getattr(self, item.name) for item in fields(self) if not item.name.startswith("_")}

    def __str__(self) -> str:
        return f"{self.check}: {self.status if self.coverage.applies else 'not applicable'}. {self.summary}" + (
            "" if self.passed else f" {self.remedy}"
        )


def plain_cell(value: object) -> Cell:
    """A short value that JSON can hold."""
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if value is None or isinstance(value, int | float):
        return value
    text = value.isoformat() if isinstance(value, date | time) else original(str(value))
    return text if len(text) <= LONGEST_CELL else text[: LONGEST_CELL - 1] + "…"

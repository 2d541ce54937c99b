"""What the history checks share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.checks.identities import id_label
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.finding import NOT_NEEDED
from sensorleak_dagster.history.ledger import Ledger
from sensorleak_dagster.history.snapshot import Snapshot, row_id_of
from sensorleak_dagster.history.store import Scoring
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.wording import count, listing, quote


@dataclass(frozen=True)
class Record:
    """One audit, with the ledger that now includes it."""

    key: str
    snapshot: Snapshot
    ledger: Ledger
    scorings: Sequence[Scoring]

    @property
    def how_to_accept(self) -> str:
        return f"take these rows as the baseline with `History(location).accept(key)`, for the key {quote(self.key)}"

    @property
    def gap(self) -> str | None:
        """A sentence on why earlier audits cannot be compared with this one."""
        causes = {
            "lost": "The store has lost an earlier audit. Once it is on lasting storage",
            "renamed": f"Rows once had other id columns than {listing(self.ledger.row_id)}. If that is meant",
        }
        return self.ledger.gap and f"{causes[self.ledger.gap]}, {self.how_to_accept}."

    def details(self, splits: Splits, flagged: pl.Series, limit: int | None, *columns: pl.Expr) -> pl.DataFrame:
        """Where the flagged rows are and what users call them, beside `columns` of the ledger."""
        positions = flagged.arg_true()[:limit]
        places = self.snapshot.places[positions]
        named = places.select(
            split=pl.lit(pl.Series(splits.layout.labels)).gather(pl.col(PARTITION)),
            row=ROW,
            row_id=id_label(places.drop(PARTITION, ROW).columns),
        )
        return named.hstack(self.ledger.rows[positions].select(columns))


@dataclass(frozen=True)
class HistoryCheck(Check):
    """A check that is given its `record` once the audit is stored."""

    kind = "sign"

    record: Record | None = None

    @abstractmethod
    def compare(self, splits: Splits, record: Record) -> Measurement: ...

    def missing_role(self, policy: Policy) -> str | None:
        # Raises if rows have no id: a history was asked for, so its checks must not be skipped quietly.
        row_id_of(policy)
        return None

    def measure(self, splits: Splits) -> Measurement:
        if self.record is None:
            raise LeakageInputError(f"The check `{self.name}` needs earlier audits. Run it with `History.audit`.")
        snapshot, seen = Snapshot.of(splits), self.compare(splits, self.record)
        if not self.reads_features:
            seen = replace(
                seen,
                irrelevant=dict.fromkeys(set(splits.features) - set(snapshot.row_id), NOT_NEEDED),
            )
        if gap := self.record.gap:
            seen = replace(seen, summary=seen.summary if seen.found else "Not examined.", doubt=gap)
        return replace(seen, missing=snapshot.missing)


def baseline_summary(ledger: Ledger) -> str:
    return f"This is the baseline: {count(ledger.present.height, 'row')} recorded, with no earlier audit to compare."


def moment(column: str) -> pl.Expr:
    """A column of the ledger as times."""
    return pl.col(column).cast(pl.Datetime("us", "UTC"))

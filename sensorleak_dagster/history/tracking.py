"""`History`: recording audits and scorings, and running the checks on them."""

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sensorleak_dagster.auditing import choose_checks
from sensorleak_dagster.checks.base import Check
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.finding import Finding
from sensorleak_dagster.history.base import HistoryCheck, Record
from sensorleak_dagster.history.holdout_reuse import HoldoutReuse
from sensorleak_dagster.history.ledger import Ledger
from sensorleak_dagster.history.rewritten_history import RewrittenHistory
from sensorleak_dagster.history.snapshot import Snapshot
from sensorleak_dagster.history.split_churn import SplitChurn
from sensorleak_dagster.history.store import Store
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.report import Report
from sensorleak_dagster.verdict import run_checks
from sensorleak_dagster.wording import quote

HISTORY_CHECKS = (RewrittenHistory, SplitChurn, HoldoutReuse)


@dataclass(frozen=True)
class Events:
    """What an orchestrator's log knows of a table. Times are microseconds since 1970."""

    materialized: int | None = None
    # The `as_of` of the last audit that was stored.
    audited: int | None = None
    scored: Sequence[int] = ()


@dataclass(frozen=True, repr=False)
class History:
    """Fingerprints of earlier audits, for the leaks that no single table shows.

    Args:
        location: A folder, or a URL that `pyarrow.fs` opens, such as `s3://bucket/prefix`.
        keep_rows: How many rows that have left a table are remembered, per key.
        keep_scorings: How many scorings are remembered, per key.
    """

    location: str | os.PathLike[str]
    keep_rows: int = 1_000_000
    keep_scorings: int = 100

    def __post_init__(self) -> None:
        if not isinstance(self.location, str | os.PathLike) or not str(self.location).strip():
            raise LeakageInputError(f"A history needs a folder or a URL, not {quote(repr(self.location))}.")
        for name, least in (("keep_rows", 0), ("keep_scorings", 2)):
            if not isinstance(value := getattr(self, name), int) or value < least:
                raise LeakageInputError(f"`{name}` must be a whole number from {least} up, not {quote(value)}.")

    def audit(self, data: Any, policy: Policy, *, key: str, checks: str | Iterable[str] | None = None) -> Report:
        """Record a table under `key`, and compare it with all that were recorded there since the baseline."""
        chosen, not_run = choose_checks(policy, checks, among=HISTORY_CHECKS)
        splits = Splits(data, policy)
        findings, _ = self.examine(splits, chosen, key, Events())
        return Report(findings, not_run, splits.notes, policy)

    def accept(self, key: str) -> None:
        """Take the rows of the latest audit as the new baseline. Scorings still count."""
        store = self._store(key)
        store.write_ledger(_audited(store).accepted())

    def record_scoring(self, key: str) -> None:
        """Note that a model was scored on the last split of the latest audit."""
        store = self._store(key)
        store.write_scorings([_now()], _audited(store).test_rows, self.keep_scorings)

    def examine(self, splits: Splits, checks: Sequence[Check], key: str, events: Events) -> tuple[list[Finding], int]:
        """`audit`, for an orchestrator. Also gives the `as_of` of the stored audit, for its log."""
        if splits.policy.max_scorings >= self.keep_scorings:
            raise LeakageInputError(
                f"`max_scorings` is {splits.policy.max_scorings:,}, but only {self.keep_scorings:,} scorings are kept. "
                "Use `History(location, keep_scorings=…)` with a larger number."
            )
        store, snapshot = self._store(key), Snapshot.of(splits)
        earlier = store.read_ledger()
        ledger = self._updated(earlier, snapshot, events)
        if earlier:
            self._record_scorings(store, earlier, [moment for moment in events.scored if moment < ledger.as_of])
        if ledger is not earlier:
            store.write_ledger(ledger)
        self._record_scorings(store, ledger, events.scored)
        record = Record(key, snapshot, ledger, store.read_scorings())
        given = [replace(check, record=record) for check in checks if isinstance(check, HistoryCheck)]
        return list(run_checks(splits, given)), ledger.as_of

    def _updated(self, earlier: Ledger | None, snapshot: Snapshot, events: Events) -> Ledger:
        if earlier is None:
            ledger = snapshot.ledger(events.materialized or _now())
        elif earlier.digest == snapshot.digest and (events.materialized or 0) <= earlier.as_of:
            ledger = earlier
        else:
            # Stay after the earlier audit, even if its machine's clock was ahead.
            as_of = max(events.materialized or _now(), earlier.as_of + 1)
            ledger = earlier.followed_by(snapshot.ledger(as_of)).trimmed(self.keep_rows)
        is_lost = (events.audited or 0) > (earlier.as_of if earlier else 0)
        return replace(ledger, gap="lost") if is_lost else ledger

    def _store(self, key: str) -> Store:
        return Store(str(self.location), key)

    def _record_scorings(self, store: Store, ledger: Ledger, times: Sequence[int]) -> None:
        if times := [moment for moment in times if moment >= ledger.as_of]:
            store.write_scorings(times, ledger.test_rows, self.keep_scorings)


def _now() -> int:
    return time.time_ns() // 1_000


def _audited(store: Store) -> Ledger:
    if ledger := store.read_ledger():
        return ledger
    raise LeakageInputError(
        f"The store holds no audit under the key {quote(store.key)}. Check the location and the key, or audit first."
    )

"""What each audit examined and found, kept in Dagster's event log for the guard.

Dagster's own check results will not do: no public call reads them, a planned run hides the last one, and each names
one materialization, never the other splits or an observed version.
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any

import dagster as dg

from sensorleak_dagster.orchestration import instance_storage
from sensorleak_dagster.orchestration.assets import named
from sensorleak_dagster.wording import quote

# A key of its own, since an observation of an external split would count as new data.
AUDITS = dg.AssetKey("sensorleak_audits")
_PAGE = 20


@dataclass(frozen=True)
class Version:
    """The id of a materialization event, and the data version observed since."""

    materialization: int | None
    observed: str | None


@dataclass(frozen=True)
class Part:
    """An asset, or one partition of it."""

    key: dg.AssetKey
    partition: str | None = None

    def __str__(self) -> str:
        return named(self.key) + ("" if self.partition is None else f" (partition {quote(self.partition)})")

    @property
    def label(self) -> str:
        """The partition of `AUDITS` that holds its records."""
        return self.key.to_user_string() + ("" if self.partition is None else f" [{self.partition}]")

    def materialization(self, instance: dg.DagsterInstance, before: int | None = None) -> dg.EventLogRecord | None:
        """The latest one, or the latest before the event with the id `before`."""
        return next(iter(instance.fetch_materializations(self._filter(None, before), limit=1).records), None)

    def version(self, instance: dg.DagsterInstance, before: int | None = None) -> Version:
        latest = self.materialization(instance, before)
        built = latest.storage_id if latest else None
        observations = _observations(instance, self._filter(built, before))
        observed = (each.data_version for each in observations if each.partition == self.partition)
        return Version(built, next(filter(None, observed), None))

    def _filter(self, after: int | None, before: int | None) -> dg.AssetRecordsFilter:
        partitions = None if self.partition is None else [self.partition]
        return dg.AssetRecordsFilter(self.key, partitions, after_storage_id=after, before_storage_id=before)


@dataclass(frozen=True)
class Problem:
    """Why a check holds consumers back, now or after the day `after`. `leak` is false where it could not tell."""

    text: str
    leak: bool
    after: str = ""

    @property
    def is_due(self) -> bool:
        return self.after < date.today().isoformat()


@dataclass(frozen=True)
class AuditRecord:
    """`blocking` has the settings of all the asset's blocking checks. `problems` has those that ran: None if passed."""

    examined: Mapping[Part, Version]
    blocking: Mapping[str, str]
    problems: Mapping[str, Problem | None]

    def as_event(self, part: Part, outcome: Mapping[str, Any]) -> dg.AssetObservation:
        """`outcome` is for the overview."""
        stored = {
            "outcome": outcome,
            "examined": [[each.key.path, each.partition, asdict(version)] for each, version in self.examined.items()],
            "blocking": dict(self.blocking),
            "problems": {check: problem and asdict(problem) for check, problem in self.problems.items()},
        }
        return dg.AssetObservation(AUDITS, partition=part.label, metadata={"audit": dg.MetadataValue.json(stored)})


def audit_records(instance: dg.DagsterInstance, part: Part, after: int | None = None) -> Iterator[AuditRecord]:
    """Newest first, back to the event with the id `after`."""
    wanted = dg.AssetRecordsFilter(AUDITS, [part.label], after_storage_id=after)
    for observation in _observations(instance, wanted):
        stored: Any = observation.metadata["audit"].value
        yield AuditRecord(
            {Part(dg.AssetKey(path), partition): Version(**version) for path, partition, version in stored["examined"]},
            stored["blocking"],
            {check: problem and Problem(**problem) for check, problem in stored["problems"].items()},
        )


def outcomes_since(instance: dg.DagsterInstance, after: int | None) -> Iterator[tuple[dg.EventLogRecord, Any]]:
    """Oldest first, from the event after the one with the id `after`."""
    for record in _events(instance, dg.AssetRecordsFilter(AUDITS, after_storage_id=after), ascending=True):
        observation: Any = record.asset_observation
        if "audit" in observation.metadata:
            yield record, observation.metadata["audit"].value["outcome"]


def note_split(instance: dg.DagsterInstance, key: dg.AssetKey) -> None:
    """Let other code locations know that an asset has blocking checks, even if those never run."""
    instance_storage.store_value(instance, f"sensorleak/split/{key.to_string()}", "yes")


def is_known_split(instance: dg.DagsterInstance, key: dg.AssetKey) -> bool:
    return bool(
        instance_storage.stored_value(instance, f"sensorleak/split/{key.to_string()}") or audited_parts(instance, key)
    )


def audited_parts(instance: dg.DagsterInstance, key: dg.AssetKey) -> set[Part]:
    """The parts of an asset that have a record."""
    name = Part(key).label
    labels = instance_storage.partitions_with(instance, AUDITS, dg.DagsterEventType.ASSET_OBSERVATION)
    partitions = {Part(key, label[len(name) + 2 : -1]) for label in labels if label.startswith(f"{name} [")}
    return partitions | ({Part(key)} if name in labels else set())


def delivered_parts(instance: dg.DagsterInstance, key: dg.AssetKey) -> set[Part]:
    """The partitions of an asset that were materialized or observed."""
    kinds = dg.DagsterEventType.ASSET_MATERIALIZATION, dg.DagsterEventType.ASSET_OBSERVATION
    return {
        Part(key, partition) for kind in kinds for partition in instance_storage.partitions_with(instance, key, kind)
    }


def _observations(instance: dg.DagsterInstance, wanted: dg.AssetRecordsFilter) -> Iterator[dg.AssetObservation]:
    return filter(None, (record.asset_observation for record in _events(instance, wanted)))


def _events(
    instance: dg.DagsterInstance, wanted: dg.AssetRecordsFilter, ascending: bool = False
) -> Iterator[dg.EventLogRecord]:
    page = None
    while page is None or page.has_more:
        page = instance.fetch_observations(wanted, _PAGE, page.cursor if page else None, ascending)
        yield from page.records

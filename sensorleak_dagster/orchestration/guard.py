"""Refusing to start a step that would read a split which its checks have not cleared."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from itertools import islice
from typing import Any, NoReturn

import dagster as dg

from sensorleak_dagster.orchestration import instance_storage, internals
from sensorleak_dagster.orchestration.assets import Asset, AssetLike, named
from sensorleak_dagster.orchestration.internals import Graph
from sensorleak_dagster.orchestration.marks import blocking_checks, checks_awaited_by, marked_splits
from sensorleak_dagster.orchestration.records import (
    AuditRecord,
    Part,
    audit_records,
    audited_parts,
    delivered_parts,
    is_known_split,
    note_split,
)
from sensorleak_dagster.wording import listing

_MOST_REASONS = 5
# A backfill or a sensor starts a consumer as soon as its split exists, while another run may still be auditing that.
_LONGEST_WAIT_S, _POLL_S = 120, 1


def require_leakage_passed(context: dg.AssetExecutionContext | dg.OpExecutionContext, *splits: AssetLike) -> None:
    """The guard of `with_leakage_checks`, as the first line of an asset in another code location.

    Args:
        context: The asset's context.
        splits: The dependencies that must have passed. By default, all that are known as splits, and at least one.

    Raises:
        dagster.Failure: A blocking check has found an error, or has not examined the latest data.
    """
    step: Any = context.get_step_execution_context()
    graph, parents = internals.graph_of(step), set(internals.input_assets(step))
    required = {Asset.of(split).key for split in splits} or {
        key for key in parents if blocking_checks(graph, key) or is_known_split(step.instance, key)
    }
    if unread := required - parents:
        _refuse([f"It does not depend on {_names(unread)}. Correct the key, or add it to `deps`."])
    if not required:
        _refuse([f"None of its dependencies has been audited. Run the leakage checks on {_names(parents) or 'one'}."])
    _Guard(step, graph, required).enforce()


def guard_step(step: Any) -> None:
    """Called before every step. It refuses none unless `with_leakage_checks` marked something upstream."""
    graph = internals.graph_of(step)
    required = {split for key in internals.built_by(step) for split in marked_splits(graph, key)}
    _Guard(step, graph, required).enforce()
    for key in internals.built_by(step):
        if blocking_checks(graph, key):
            note_split(step.instance, key)


def _refuse(reasons: Iterable[str]) -> NoReturn:
    raise dg.Failure("\n".join(["Not run, to keep it from reading a leaky split.", *reasons]), allow_retries=False)


def _names(keys: Iterable[dg.AssetKey]) -> str:
    return listing(sorted(key.to_user_string() for key in keys))


class _Guard:
    """Walks upstream from one step. The assets in `required` are guarded even if this graph lacks their checks."""

    def __init__(self, step: Any, graph: Graph, required: Collection[dg.AssetKey]) -> None:
        self.step, self.graph, self.required, self.instance = step, graph, required, step.instance
        self.building = internals.built_by(step)
        self.visited: set[tuple[object, ...]] = set()
        self.unaudited: set[dg.AssetKey] = set()
        # Kept while waiting: the step's inputs are loaded already, so an audit of newer data does not clear them.
        self.version = cache(lambda part, before: part.version(self.instance, before))
        self.delivered = cache(lambda key: delivered_parts(self.instance, key))
        self.audited = cache(lambda key: audited_parts(self.instance, key))
        self.checks = cache(lambda key, reader: checks_awaited_by(graph, key, reader, required=key in required))
        self.matters = cache(self._follows_an_audit)

    def enforce(self) -> None:
        deadline, audit_to_come = time.monotonic() + _LONGEST_WAIT_S, True
        while reasons := list(islice(self._reasons(), _MOST_REASONS)):
            if not (self.unaudited and audit_to_come):
                _refuse(reasons)
            # An audit that is no longer running may have ended just now, so there is one more look either way.
            audit_to_come = time.monotonic() < deadline and instance_storage.is_being_checked(self.step, self.unaudited)
            time.sleep(_POLL_S if audit_to_come else 0)
            self.visited, self.unaudited = set(), set()

    def _reasons(self) -> Iterator[str]:
        """Why the step must not run, each with what to do."""
        for key in sorted(self.building):
            if any(map(self.matters, self.graph.get(key).parent_keys)):
                partitions = internals.partitions_of_step(self.step) if self.graph.get(key).is_partitioned else [None]
                for partition in partitions:
                    yield from self._upstream_of(Part(key, partition), None)
        if self.step.assets_def is None:
            for key in filter(self.matters, internals.input_assets(self.step)):
                yield from self._read(key, internals.input_partitions(self.step, key), None, None)

    def _follows_an_audit(self, key: dg.AssetKey) -> bool:
        lineage = self.graph.get_ancestor_asset_keys(key, include_self=True) if self.graph.has(key) else ()
        return any(each in self.required or self.checks(each, None) for each in lineage)

    def _upstream_of(self, reader: Part, built: dg.EventLogRecord | None) -> Iterator[str]:
        for key in sorted(self.graph.get(reader.key).parent_keys - {reader.key, *self.building}):
            if self.matters(key):
                partitions = internals.parent_partitions(self.graph, self.instance, reader.key, reader.partition, key)
                yield from self._read(key, partitions, reader.key, built)

    def _read(
        self,
        key: dg.AssetKey,
        partitions: Iterable[str] | None,
        reader: dg.AssetKey | None,
        built: dg.EventLogRecord | None,
    ) -> Iterator[str]:
        """`built` is the materialization of an asset in between, which read `key` as it was then."""
        node, checks = self.graph.get(key), self.checks(key, reader)
        elsewhere = key in self.required and not blocking_checks(self.graph, key)
        before = built.storage_id if built else None
        for part in self._parts(key, partitions, elsewhere):
            if (part, reader, before) in self.visited:
                continue
            self.visited.add((part, reader, before))
            if checks or elsewhere:
                yield from self._leaked_into(built, part, checks) if built else self._uncleared(part, checks)
            if any(map(self.matters, node.parent_keys)):
                stored = None if node.is_virtual else part.materialization(self.instance, before)
                # A view holds no data of its own, so reading it is reading its parents.
                if stored or node.is_virtual or not node.is_materializable:
                    yield from self._upstream_of(part, stored or built)

    def _parts(self, key: dg.AssetKey, partitions: Iterable[str] | None, elsewhere: bool) -> list[Part]:
        """Those that hold data, as far as Dagster knows. Another code location's asset may be partitioned unseen."""
        if partitions is None:
            known = self.delivered(key) | self.audited(key) if elsewhere else ()
            return sorted(known, key=lambda part: part.label) or [Part(key)]
        delivered = self.delivered(key)
        parts = [Part(key, partition) for partition in partitions]
        if delivered.isdisjoint(parts):
            return parts
        return [part for part in parts if part in delivered or part in self.audited(key)]

    def _uncleared(self, part: Part, checks: Mapping[str, str]) -> Iterator[str]:
        """Without `checks`, the newest record says which are blocking."""
        rerun = f"Run the checks on {named(part.key)}, or materialize it with them."
        waiting = set(checks) or None
        for record in audit_records(self.instance, part, self.version(part, None).materialization):
            waiting = set(record.blocking) if waiting is None else waiting
            if answered := sorted(waiting & record.problems.keys()):
                if changed := self._changed(record, None):
                    self.unaudited.add(changed.key)
                    yield f"{changed} has changed since {part} was audited. {rerun}"
                    return
                if any(record.blocking[check] != checks[check] for check in answered if checks):
                    self.unaudited.add(part.key)
                    yield f"The settings of the checks have changed since {part} was audited. {rerun}"
                    return
                yield from _problems(part, record, answered)
            waiting -= set(answered)
            if not waiting:
                return
        self.unaudited.add(part.key)
        unexamined = f"examined by {listing(sorted(waiting))}" if waiting else "audited"
        yield f"The latest data of {part} has not been {unexamined}. {rerun}"

    def _leaked_into(self, built: dg.EventLogRecord, part: Part, checks: Mapping[str, str]) -> Iterator[str]:
        """Only a known leak counts here. What was built from an older, honest split stays usable."""
        waiting = set(checks)
        for record in audit_records(self.instance, part, self.version(part, built.storage_id).materialization):
            answered = sorted(waiting & record.problems.keys())
            if answered and not self._changed(record, built.storage_id):
                waiting -= set(answered)
                current = [check for check in answered if record.blocking[check] == checks[check]]
                leaks = [check for check in current if (problem := record.problems[check]) and problem.leak]
                stale = _names(filter(None, [built.asset_key]))
                for reason in _problems(part, record, leaks):
                    yield f"{reason} Then materialize {stale} again, as it was built from that data."
            if not waiting:
                return

    def _changed(self, record: AuditRecord, before: int | None) -> Part | None:
        return next((part for part, version in record.examined.items() if self.version(part, before) != version), None)


def _problems(part: Part, record: AuditRecord, checks: Iterable[str]) -> Iterator[str]:
    """One sentence for all the checks that share it, as they do when the data cannot be loaded."""
    by_text: dict[str, list[str]] = {}
    for check in checks:
        if (problem := record.problems[check]) and problem.is_due:
            by_text.setdefault(problem.text, []).append(check)
    return (f"{part} failed {listing(names)}: {text}" for text, names in by_text.items())

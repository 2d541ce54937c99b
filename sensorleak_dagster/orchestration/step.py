"""One step that examines the splits and files a result wherever Dagster will look for it."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import dagster as dg

from sensorleak_dagster.checks.base import Check
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.orchestration import instance_storage, internals, wiring
from sensorleak_dagster.orchestration.assets import Asset, SplitAssets, named
from sensorleak_dagster.orchestration.internals import Context
from sensorleak_dagster.orchestration.loading import Dataset, Loader, NeverMaterialized, datasets_of_run
from sensorleak_dagster.orchestration.marks import EXAMINES, SETTINGS, as_metadata, blocking_checks, checksum
from sensorleak_dagster.orchestration.overview import outcome, renew_overview
from sensorleak_dagster.orchestration.records import AuditRecord, Part, Problem, Version
from sensorleak_dagster.orchestration.results import CheckResult, check_result, log_line
from sensorleak_dagster.policy import Policy, Severity
from sensorleak_dagster.verdict import CRASHES, not_examined

# Takes a data set and the names of the selected checks, and gives a result for each.
Examine = Callable[[Dataset, Sequence[str]], Iterable[CheckResult]]
_MOST_ATTEMPTS = 3


@dataclass(frozen=True)
class Declared:
    """A check as it is known before any data is. `worst` is the severity that a failure can reach."""

    name: str
    description: str
    worst: Severity
    settings: str

    @classmethod
    def of(cls, check: Check, policy: Policy) -> Self:
        # Defaults are left out, so that a version of this package with one more field outdates no audit.
        given = {each.name: value for each in fields(policy) if (value := getattr(policy, each.name)) != each.default}
        settings = checksum([given, str(policy.order)])
        return cls(check.name, f"Checks that {check.claim}.", check.severity(policy), settings)


def build_check_step(
    name: str,
    splits: SplitAssets,
    checks: Sequence[Declared],
    examine: Examine,
    *,
    blocking: bool = True,
    load: Callable[..., Any] | None = None,
    on: Asset | None = None,
    overview_dir: str | os.PathLike[str] | None = None,
    reads: Sequence[dg.AssetKey] = (),
) -> list[dg.AssetChecksDefinition]:
    """Put `checks` on every split, or on the asset `on` alone. If `examine` raises, the rest are unchecked.

    `reads` are the other assets that `examine` loads.
    """
    targets, loader = [on] if on else splits.assets, Loader(load)
    if not splits.assets[0].bare:
        wiring.verify_partitions(splits, splits.assets[0].partitions_def)
    if on and splits.partitions_def != on.partitions_def:
        raise LeakageInputError("The data and the checked asset are not partitioned alike. Partition both, or neither.")
    examined = as_metadata({asset.key for asset in (*splits.assets, *targets)})
    # Dagster calls partitioned checks a preview, and the user has no other choice to make.
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        specs = [
            dg.AssetCheckSpec(
                check.name,
                asset=target.key,
                description=check.description,
                blocking=blocking and check.worst == "error",
                partitions_def=splits.partitions_def,
                metadata={EXAMINES: examined, SETTINGS: check.settings},
                # Splits do not name each other, so that Dagster can cut the step where one is made from another.
                additional_deps=[*(asset.key for asset in splits.assets if on and asset.key != on.key), *reads],
            )
            for target in targets
            for check in checks
        ]

    @dg.multi_asset_check(
        name=f"{targets[0].key.to_python_identifier()}_{name}",
        specs=specs,
        can_subset=True,
        required_resource_keys=loader.resource_keys,
    )
    def step(context: dg.AssetCheckExecutionContext) -> Iterator[Any]:
        yield from _Run(context, specs, checks, examine).events(datasets_of_run(context, splits, loader), overview_dir)

    def verify(graph: internals.Graph) -> None:
        wiring.verify_assets(graph, splits, [on] if on else [])
        if not on and any(spec.blocking for spec in specs):
            wiring.verify_blocking(graph, splits)
        wiring.verify_guardable(graph, [target.key for target in targets])

    internals.verify_on_load(step, verify)
    if len(targets) > 1 and any(target.optional for target in targets):
        # An output that is left out skips every step that waits for it.
        return [internals.only_checks_of(step, target.key) for target in targets]
    return [step]


class _Run:
    """One execution of the step."""

    def __init__(
        self, context: Context, specs: Sequence[dg.AssetCheckSpec], checks: Sequence[Declared], examine: Examine
    ) -> None:
        self.context, self.examine = context, examine
        self.instance, self.graph = context.instance, internals.whole_graph(context)
        self.selected = context.selected_asset_check_keys
        self.checks = {check.name: check for check in checks if any(key.name == check.name for key in self.selected)}
        self.specs = [spec for spec in specs if spec.name in self.checks]

    def events(self, datasets: Sequence[Dataset], overview_dir: str | os.PathLike[str] | None) -> Iterator[Any]:
        blocked = False
        blocking = {spec.name for spec in self.specs if spec.blocking}
        for dataset in datasets:
            if coming := [part.key for part in dataset.parts.values() if self._is_still_to_come(part)]:
                try:
                    self._leave_audit_to(coming, dataset)
                    continue
                except LeakageInputError as error:
                    results, versions = self._unexamined(self.checks, error), self._versions(dataset)
            else:
                results, versions = self._steady_results(dataset)
            blocked |= any(result.is_error and result.name in blocking for result in results)
            # The guard reads these, and a consumer may start as soon as Dagster has a result.
            yield from self._records(dataset, results, versions)
            yield from self._evaluations(dataset, results, versions)
            if findings := [finding for result in results for finding in result.findings]:
                log = self.context.log.info if all(result.passed for result in results) else self.context.log.warning
                log(log_line(dataset.name, findings))
        self._tidy_up(overview_dir)
        # An executor can be set to start consumers on these outputs, without waiting for the step to succeed.
        if not blocked:
            yield from (
                dg.Output(None, spec.get_python_identifier()) for spec in self.specs if spec.key in self.selected
            )

    def _tidy_up(self, overview_dir: str | os.PathLike[str] | None) -> None:
        """What only changes how results are shown must not fail the step."""
        try:
            instance_storage.drop_unpartitioned_plans(
                self.context, [spec.key for spec in self.specs if spec.partitions_def and spec.key in self.selected]
            )
            renew_overview(self.context, overview_dir)
        except CRASHES:
            self.context.log.exception("The overview of the audits could not be renewed.")

    def _leave_audit_to(self, coming: Sequence[dg.AssetKey], dataset: Dataset) -> None:
        """Where Dagster has cut the step in two, the half after the last split audits, provided that is safe."""
        splits = {part.key for part in dataset.parts.values()}
        consumers = internals.run_graph(self.context).materializable_asset_keys - splits
        guarded = {spec.asset_key for spec in self.specs if spec.blocking and spec.key in self.selected}
        for last in coming:
            if not all(self._is_checked_in_run(last, name) for name in self.checks):
                raise LeakageInputError(f"{named(last)} is built later in this run. Select its checks too.")
            for first in guarded:
                wiring.verify_waiting(self.graph, first, last, consumers)
        self.context.log.info(f"The audit follows once {named(coming[-1])} is built.")

    def _is_checked_in_run(self, key: dg.AssetKey, name: str) -> bool:
        return internals.will_execute(self.context, dg.AssetCheckKey(key, name))

    def _was_built_in_run(self, part: Part) -> bool:
        latest = part.materialization(self.instance)
        return latest is not None and latest.run_id == self.context.run.run_id

    def _is_still_to_come(self, part: Part) -> bool:
        if not internals.will_execute(self.context, part.key):
            return False
        awaited = {key.asset_key for key in self.selected}
        awaited |= {dep.asset_key for spec in self.specs for dep in spec.additional_deps}
        return not (
            any(part.key in wiring.upstream_steps(self.graph, key) for key in awaited) or self._was_built_in_run(part)
        )

    def _places(self, spec: dg.AssetCheckSpec, dataset: Dataset) -> list[Part]:
        """Where Dagster keeps the results of one check."""
        partitions = [part.partition for part in dataset.parts.values()] if spec.partitions_def else [None]
        return [Part(spec.asset_key, partition) for partition in dict.fromkeys(partitions)]

    def _versions(self, dataset: Dataset) -> dict[Part, Version]:
        places = [place for spec in self.specs for place in self._places(spec, dataset)]
        return {part: part.version(self.instance) for part in dict.fromkeys([*dataset.parts.values(), *places])}

    def _steady_results(self, dataset: Dataset) -> tuple[list[CheckResult], dict[Part, Version]]:
        """Results that hold for the latest data. A backfill builds the sides in runs that overlap in time."""
        for _ in range(_MOST_ATTEMPTS):
            versions = self._versions(dataset)
            results = self._results(dataset)
            if self._versions(dataset) == versions:
                return results, versions
        reason = "Other runs kept rebuilding the data during the audit. Run the checks once those have ended."
        return self._unexamined(self.checks, LeakageInputError(reason)), versions

    def _results(self, dataset: Dataset) -> list[CheckResult]:
        results: dict[str, CheckResult] = {}
        failure: BaseException = RuntimeError("the check gave no result")
        try:
            try:
                for result in self.examine(dataset, list(self.checks)):
                    results[result.name] = result
            finally:
                # Before any result lets a consumer start. If `load` fails only now, it may have given a part.
                examined, results = results, {}
                dataset.opened.close()
                results = examined
        except LeakageInputError as error:
            failure = error
        except CRASHES as error:
            self.context.log.exception("The audit crashed.")
            failure = error
        return [*results.values(), *self._unexamined([name for name in self.checks if name not in results], failure)]

    def _unexamined(self, names: Iterable[str], error: BaseException) -> list[CheckResult]:
        findings = [not_examined(name, self.checks[name].worst, error) for name in names]
        if not isinstance(error, NeverMaterialized):
            return [check_result(finding) for finding in findings]
        findings = [replace(finding, severity="warn", remedy="Materialize every split.") for finding in findings]
        return [replace(check_result(finding), examined=False) for finding in findings]

    def _records(
        self, dataset: Dataset, results: Sequence[CheckResult], versions: dict[Part, Version]
    ) -> Iterator[dg.AssetObservation]:
        seen = outcome(dataset, results)
        for part in versions:
            if any(spec.asset_key == part.key for spec in self.specs):
                blocking = {check.name: check.metadata[SETTINGS] for check in blocking_checks(self.graph, part.key)}
                problems = {result.name: _problem(result) for result in results if result.name in blocking}
                yield AuditRecord(versions, blocking, problems).as_event(part, seen)

    def _evaluations(
        self, dataset: Dataset, results: Sequence[CheckResult], versions: dict[Part, Version]
    ) -> Iterator[dg.AssetCheckEvaluation]:
        """Each result goes on every split, selected or not, so that none keeps an old green mark."""
        partitioned = any(spec.partitions_def for spec in self.specs)
        shown = {result.name: result.for_dagster(partitioned=partitioned, audited=dataset.name) for result in results}
        examined = {
            part: part.materialization(self.instance, before=(version.materialization or 0) + 1)
            for part, version in versions.items()
        }
        for spec in self.specs:
            for part in self._places(spec, dataset):
                if not self._has_own_step(spec, part):
                    yield internals.evaluation(shown[spec.name], spec, part.partition, examined[part])

    def _has_own_step(self, spec: dg.AssetCheckSpec, part: Part) -> bool:
        siblings = self.graph.get(part.key).assets_def.keys
        return (
            spec.key not in self.selected
            and self._is_checked_in_run(part.key, spec.name)
            and any(key.asset_key in siblings for key in self.selected)
            and self._was_built_in_run(part)
        )


def _problem(result: CheckResult) -> Problem | None:
    """A warning holds no consumer back, unless it says that nothing was examined."""
    if result.is_error or not result.examined:
        return Problem(result.text, leak=result.metadata.get("status") == "leak")
    accepted = [each for each in result.findings if each.accepted_until and each.severity == "error"]
    if ends := min(((str(each.accepted_until), each.check) for each in accepted), default=None):
        text = "The acceptance of `{1}` ended on {0}. Cure the leak or renew the entry, and run the checks again."
        return Problem(text.format(*ends), leak=False, after=ends[0])
    return None

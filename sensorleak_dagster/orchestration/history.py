"""The history checks in Dagster, whose log says when the splits were built, audited and scored."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import dagster as dg

from sensorleak_dagster.auditing import choose_checks
from sensorleak_dagster.checks.base import Check
from sensorleak_dagster.checks.catalog import CHECKS
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.finding import Finding
from sensorleak_dagster.history import HISTORY_CHECKS, Events, History, HoldoutReuse
from sensorleak_dagster.orchestration import internals
from sensorleak_dagster.orchestration.assets import Asset, AssetLike, SplitAssets, named
from sensorleak_dagster.orchestration.loading import Dataset
from sensorleak_dagster.orchestration.records import AUDITS
from sensorleak_dagster.orchestration.step import Declared, Examine, build_check_step
from sensorleak_dagster.policy import Policy

HistoryLike: TypeAlias = History | str | os.PathLike[str]
# Where the first release noted its stored audits.
_FORMER_LOG = dg.AssetKey("sensorleak_history")


class HistoryWatch:
    """What `history=` and `scored_by=` add to a set of leakage checks. Without them it adds nothing."""

    def __init__(self, history: HistoryLike | None, scored_by: AssetLike | None, assets: SplitAssets) -> None:
        self._assets = assets
        self._history = history if history is None or isinstance(history, History) else History(history)
        self._scorer = None if scored_by is None else Asset.of(scored_by)
        if self._scorer and not self._history:
            raise LeakageInputError(
                "`scored_by` needs `history`, a folder or a URL in which to keep the count.", field="scored_by"
            )
        if self._scorer and self._scorer.key in {asset.key for asset in assets.assets}:
            raise LeakageInputError(
                "`scored_by` names a split. Name the asset that scores a model on the splits.", field="scored_by"
            )
        self.checks = [
            check for check in HISTORY_CHECKS if self._history and (self._scorer or check is not HoldoutReuse)
        ]

    def choose(self, policy: Policy, names: str | Iterable[str] | None, model: Any) -> list[Check]:
        """The table checks and history checks to run."""
        among = self.checks if names is None else HISTORY_CHECKS
        chosen, _ = choose_checks(policy, names, model, among=(*CHECKS, *among))
        for check in chosen:
            if type(check) not in (*CHECKS, *self.checks):
                raise LeakageInputError(
                    f"The check `{check.name}` needs `{'scored_by' if self._history else 'history'}`. Pass that too.",
                    field="checks",
                )
        return chosen

    def run(self, dataset: Dataset, splits: Splits, checks: Sequence[Check]) -> list[Finding]:
        """Store this audit, and run `checks`, which are among `self.checks`."""
        if not (self._history and checks):
            return []
        built = filter(None, (part.materialization(dataset.context.instance) for part in dataset.parts.values()))
        label = f"history of {dataset.name}"
        noted = _last_audit(dataset, AUDITS, label)
        events = Events(
            materialized=max(map(_time_of, built), default=None),
            audited=noted or _last_audit(dataset, _FORMER_LOG, dataset.name),
            scored=_scorings(dataset, self._scorer, self._history.keep_scorings) if self._scorer else (),
        )
        findings, as_of = self._history.examine(splits, checks, dataset.name, events)
        if as_of != noted:
            stored = dg.AssetObservation(AUDITS, partition=label, metadata={"as_of": str(as_of)})
            dataset.context.op_execution_context.log_event(stored)
        return findings

    def scorer_checks(
        self, declared: Sequence[Declared], examine: Examine, load: Callable[..., Any] | None
    ) -> list[dg.AssetChecksDefinition]:
        """`holdout_reuse` on the scoring asset too, since tuning runs that asset alone."""
        reuse = [check for check in declared if check.name == HoldoutReuse.name]
        if not (reuse and self._scorer and self._scorer.partitions_def == self._assets.partitions_def):
            return []
        return build_check_step(
            HoldoutReuse.name, self._assets, reuse, examine, blocking=False, load=load, on=self._scorer
        )


def _time_of(record: dg.EventLogRecord) -> int:
    return round(record.timestamp * 1_000_000)


def _last_audit(dataset: Dataset, key: dg.AssetKey, label: str) -> int | None:
    wanted = dg.AssetRecordsFilter(key, asset_partitions=[label])
    records = dataset.context.instance.fetch_observations(wanted, limit=1).records
    observation = records[0].asset_observation if records else None
    return int(str(observation.metadata["as_of"].value)) if observation else None


def _scorings(dataset: Dataset, scorer: Asset, most: int) -> list[int]:
    """When the scoring asset was materialized. Unless both are partitioned, each time counts."""
    graph, instance = internals.whole_graph(dataset.context), dataset.context.instance
    if scorer.bare and not internals.is_defined(graph, scorer.key):
        raise LeakageInputError(f"`scored_by` names {named(scorer.key)}, which is not an asset. Check the key.")
    partitions = None
    defined = graph.get(scorer.key).partitions_def if scorer.bare else scorer.partitions_def
    if dataset.partition is not None and defined:
        if dataset.partition not in defined.get_partition_keys(dynamic_partitions_store=instance):
            raise LeakageInputError(
                f"{named(scorer.key)} has no partition for this data set, so its scorings cannot be counted. "
                "Partition it like the splits, or not at all."
            )
        partitions = [dataset.partition]
    wanted = dg.AssetRecordsFilter(scorer.key, asset_partitions=partitions)
    return list(map(_time_of, instance.fetch_materializations(wanted, limit=most).records))

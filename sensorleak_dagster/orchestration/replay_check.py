"""The check that runs a pipeline's own assets again on altered data."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import dagster as dg

from sensorleak_dagster.errors import LeakageInputError, suggest
from sensorleak_dagster.orchestration import instance_storage, internals
from sensorleak_dagster.orchestration.assets import Asset, AssetLike, SplitAssets, SplitsLike, label_of, named
from sensorleak_dagster.orchestration.loading import Dataset, Loader
from sensorleak_dagster.orchestration.records import Part
from sensorleak_dagster.orchestration.replayed import Input, ReplayedAsset
from sensorleak_dagster.orchestration.results import CheckResult, check_result
from sensorleak_dagster.orchestration.step import Declared, build_check_step
from sensorleak_dagster.policy import Policy, require_policy
from sensorleak_dagster.replay.findings import PipelineReplay
from sensorleak_dagster.replay.pipeline import Pipeline, Step
from sensorleak_dagster.replay.sandbox import replay_apart
from sensorleak_dagster.wording import listing

Steps = Mapping[dg.AssetKey, dg.AssetsDefinition]


def build_replay_check(
    steps: Iterable[dg.AssetsDefinition],
    splits: SplitsLike,
    policy: Policy,
    *,
    blocking: bool = True,
    split_partitions: bool | str | None = None,
    load: Callable[..., Any] | None = None,
) -> Sequence[dg.AssetChecksDefinition]:
    """The asset check `pipeline_replay`, which names the first asset that reads the future or the held-out rows.

    The result for the steps up to the splits is on the splits. Each step after them has its own.

    Args:
        steps: The assets that may be run again, on altered data, in a process that can neither write nor connect.
        splits: An asset with a split column, a mapping from split label to asset, or a `multi_asset` of splits.
        policy: The roles of the columns.
        blocking, split_partitions, load: As for `build_leakage_checks`. `load` reads the splits only.

    Raises:
        LeakageInputError: A step cannot be replayed.
    """
    return replay_checks(steps, {}, splits, policy, blocking=blocking, split_partitions=split_partitions, load=load)


def replay_checks(
    steps: Iterable[AssetLike],
    defined: Mapping[dg.AssetKey, Any],
    splits: SplitsLike,
    policy: Policy,
    *,
    blocking: bool = True,
    split_partitions: bool | str | None = None,
    load: Callable[..., Any] | None = None,
    **_: Any,
) -> list[dg.AssetChecksDefinition]:
    """`build_replay_check` where the other assets are `defined`, so that steps may be given by key."""
    assets = SplitAssets.of(splits, split_partitions, require_policy(policy))
    declared = Declared.of(PipelineReplay(), policy)
    given = [steps] if isinstance(steps, dg.AssetsDefinition | str) else steps
    listed = {key: step for step in (_replayable(each, defined) for each in given) for key in step.keys}
    # An asset with no inputs is where the data comes from. It is loaded, not run.
    origins = [key for key, step in listed.items() if not step.keys_by_input_name]
    listed = {key: step for key, step in listed.items() if key not in origins}
    if not listed:
        raise LeakageInputError("No step takes an input, so there is nothing to alter and replay.", field="replay")
    split_keys = {asset.key for asset in assets.assets}
    everything = {key: each for key, each in defined.items() if isinstance(each, dg.AssetsDefinition)} | listed
    before_splits = _lineage(split_keys, everything)
    after = {
        key: step
        for key, step in listed.items()
        if key not in before_splits and _lineage([key], everything) & split_keys
    }
    before = {key: step for key, step in listed.items() if key not in after}
    groups: list[tuple[Steps, dg.AssetKey | None]] = [(before, None)] if before else []
    groups += [({each: after[each] for each in _lineage([key], after) & after.keys()}, key) for key in after]
    return [
        check
        for group, on in groups
        for check in build_check_step(
            declared.name,
            assets,
            [declared],
            partial(_examine, group, on, policy, origins),
            blocking=blocking,
            load=load,
            on=Asset.of(listed[on], on) if on else None,
            reads=sorted(_inputs(group.values()) - group.keys() - split_keys),
        )
    ]


def _inputs(steps: Iterable[dg.AssetsDefinition]) -> set[dg.AssetKey]:
    return {key for step in steps for key in step.keys_by_input_name.values()}


def _lineage(keys: Iterable[dg.AssetKey], steps: Steps) -> set[dg.AssetKey]:
    """The assets, and all that `steps` make them from."""
    found = set(keys)
    while more := _inputs(steps[key] for key in found & steps.keys()) - found:
        found |= more
    return found


def _replayable(given: AssetLike, defined: Mapping[dg.AssetKey, Any]) -> dg.AssetsDefinition:
    key = min(given.keys) if isinstance(given, dg.AssetsDefinition) else Asset.of(given).key
    step = given if isinstance(given, dg.AssetsDefinition) else defined.get(key)

    def refuse(reason: str) -> NoReturn:
        raise LeakageInputError(f"{named(key)} cannot be replayed: {reason}", field="replay")

    if step is None:
        known = sorted(each.to_user_string() for each in defined)
        refuse(f"no asset has that key. {suggest(key.to_user_string(), known)}" if known else "pass the asset itself.")
    if not isinstance(step, dg.AssetsDefinition) or not step.is_materializable:
        refuse("it is external. Leave it out, and it is loaded as a source.")
    if not isinstance(step.node_def, dg.OpDefinition):
        refuse("it is a graph of ops. Leave it out, or call the ops' functions from one asset.")
    op = step.op
    if resources := sorted({*op.required_resource_keys, *filter(None, (x.input_manager_key for x in op.ins.values()))}):
        refuse(f"it uses the resource {listing(resources)}, which altered data must not reach. Leave it out.")
    if unread := [x.to_user_string() for name, x in step.keys_by_input_name.items() if internals.is_dep(op, name)]:
        refuse(f"it reads {listing(unread)} by `deps`, so it would not get the altered data. Take it as a parameter.")
    if inspect.signature(internals.function_of(op)).return_annotation in (None, "None"):
        refuse("it returns nothing. Only values can be compared.")
    return step


def _examine(
    steps: Steps, on: dg.AssetKey | None, policy: Policy, origins: Sequence[dg.AssetKey], dataset: Dataset, _: object
) -> Iterator[CheckResult]:
    stored = dataset.values(policy.order)
    splits = {label: dataset.parts[label] for label in stored}
    plan = _Plan(steps, dataset, {part: stored[label] for label, part in splits.items()})
    ends = [on] if on else [key for key in steps if key not in _inputs(steps.values())]
    results = [part for part in splits.values() if part.key in steps]
    results += [part for key in ends if all(key != part.key for part in splits.values()) for part in plan.parts_of(key)]
    for part in results:
        plan.add(part)
    pipeline = Pipeline(
        plan.steps,
        plan.sources,
        [part.label for part in results],
        policy,
        splits={part.label: label_of(label) for label, part in splits.items()},
        stored={part.label: value for part, value in plan.stored.items()},
        after_splits=on is not None,
    )
    modules = filter(None, (inspect.getmodule(internals.function_of(step.op)) for step in steps.values()))
    outcome = replay_apart(pipeline, modules, dataset.context.log.info)
    finding = PipelineReplay(model=outcome).finding(policy)
    loaded = [key.to_user_string() for key in origins if key in _inputs(steps.values())]
    notes = [f"Loaded and not replayed, for lack of inputs: {listing(loaded)}."] if loaded else []
    yield check_result(finding, notes)


class _Plan:
    """The steps that lead to some parts, one for each partition, and the stored values that they start from."""

    def __init__(self, listed: Steps, dataset: Dataset, stored: Mapping[Part, Any]) -> None:
        self.listed, self.dataset, self.stored = listed, dataset, stored
        self.graph, self.instance = internals.whole_graph(dataset.context), dataset.context.instance
        self.steps: list[Step] = []
        self.sources: dict[str, Any] = {}
        self.made: set[Part] = set()
        if unknown := [key.to_user_string() for key in listed if not internals.is_defined(self.graph, key)]:
            raise LeakageInputError(f"The step {listing(unknown)} is not among the assets of these definitions.")

    def parts_of(self, key: dg.AssetKey) -> list[Part]:
        """Those of an asset that belong to this data set."""
        partitions = self.graph.get(key).partitions_def
        if partitions is None:
            return [Part(key)]
        ours = [part for part in self.dataset.parts.values() if self.graph.get(part.key).partitions_def == partitions]
        every = instance_storage.partitions_with(self.instance, key, dg.DagsterEventType.ASSET_MATERIALIZATION)
        return [Part(key, each) for each in dict.fromkeys([part.partition for part in ours] or sorted(every))]

    def add(self, part: Part) -> None:
        if part in self.made:
            return
        asset = self.listed[part.key]
        outputs = {name: key for name, key in asset.keys_by_output_name.items() if key in self.listed}
        self.made |= {replace(part, key=key) for key in outputs.values()}
        inputs, parents = [], []
        for name, key in asset.keys_by_input_name.items():
            reader = next((each for each in asset.keys if key in self.graph.get(each).parent_keys), part.key)
            found = internals.parent_partitions(self.graph, self.instance, reader, part.partition, key)
            partitions: list[str | None] = [None] if found is None else list(found)
            inputs.append(Input(name, partitions, as_table=internals.takes_table(asset.op, name)))
            for parent in (Part(key, each) for each in partitions):
                parents.append(parent.label)
                # An asset that reads its own earlier partitions gets them as they were stored.
                if key in self.listed and key not in asset.keys:
                    self.add(parent)
                elif parent.label not in self.sources:
                    is_split = parent in self.stored
                    if not is_split and key not in asset.keys:
                        self._refuse_gap(key)
                    self.sources[parent.label] = (
                        self.stored[parent] if is_split else self.dataset.read(parent, None, Loader())
                    )
        call = ReplayedAsset(
            asset.op.name,
            internals.function_of(asset.op),
            *internals.context_and_config(asset.op, self._config(part, asset.op.name)),
            inputs,
            outputs,
            self.graph.get(part.key).partitions_def,
            part.partition,
        )
        self.steps.append(Step(parents, [replace(part, key=key).label for key in outputs.values()], call))

    def _refuse_gap(self, source: dg.AssetKey) -> None:
        """Altered data would not pass through an asset that is loaded, so its leaks would look clean."""
        ancestors = dg.AssetSelection.assets(source).upstream(include_self=False).resolve(self.graph)
        if replayed := sorted(ancestors & {*self.listed, *(part.key for part in self.stored)}):
            raise LeakageInputError(
                f"{named(source)} lies between {named(replayed[0])} and a listed step. List it too, or leave out the "
                "steps on one side of it."
            )

    def _config(self, part: Part, op: str) -> Any:
        """As in the run that last built the part."""
        built = part.materialization(self.instance)
        run = (built and self.instance.get_run_by_id(built.run_id)) or self.dataset.context.run
        return dict(run.run_config).get("ops", {}).get(op, {}).get("config")  # type: ignore[attr-defined]

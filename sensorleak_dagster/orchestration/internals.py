"""Every use of Dagster beyond its public API. Each function says what that API lacks."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import dagster as dg
from dagster._core.definitions import InputDefinition, OutputDefinition
from dagster._core.definitions.asset_checks.asset_check_evaluation import AssetCheckEvaluationTargetMaterializationData
from dagster._core.definitions.assets.graph.asset_graph import AssetGraph
from dagster._core.definitions.resource_annotation import get_resource_args
from dagster._core.execution.context.system import StepExecutionContext
from dagster._core.execution.plan.utils import build_resources_for_manager
from dagster.components.core.decl import ComponentDecl

Context: TypeAlias = dg.AssetCheckExecutionContext
Graph: TypeAlias = AssetGraph


def run_graph(context: Context) -> Graph:
    """The assets and checks of this run. A step is told of its own only."""
    return context.job_def.asset_layer.asset_graph


def whole_graph(context: Context) -> Graph:
    """The assets of the code location, as they were defined."""
    return _unabridged(run_graph(context))


def _unabridged(graph: Graph) -> Graph:
    while graph.source_asset_graph is not graph:
        graph = graph.source_asset_graph
    return graph


def verify_on_load(checks: dg.AssetChecksDefinition, verify: Callable[[Graph], None]) -> None:
    """Call `verify` whenever a job is built with `checks`. No public hook shows a definition its neighbours."""
    list_requirements = checks.op.get_resource_requirements

    def verify_and_list(handle: Any, asset_layer: Any) -> Iterator[Any]:
        if asset_layer is not None:
            verify(_unabridged(asset_layer.asset_graph))
        return list_requirements(handle, asset_layer)

    checks.op.get_resource_requirements = verify_and_list  # type: ignore[method-assign]


def is_defined(graph: Graph, key: dg.AssetKey) -> bool:
    """False for the phantom that Dagster makes of a key which nothing defines."""
    return graph.has(key) and not graph.get(key).assets_def.is_auto_created_stub


def output_of(asset: dg.AssetsDefinition, key: dg.AssetKey) -> OutputDefinition | None:
    """The output that holds an asset, which tells its type and whether it is optional."""
    return asset.node_def.output_def_named(asset.get_output_name_for_asset_key(key)) if asset.is_executable else None


def only_checks_of(checks: dg.AssetChecksDefinition, key: dg.AssetKey) -> dg.AssetChecksDefinition:
    """A step that waits for one asset alone, and can still load the others. A public dependency always waits."""
    return checks.subset_for(set(), {check for check in checks.check_keys if check.asset_key == key})  # type: ignore[return-value]


def load_stored(context: Context, key: dg.AssetKey, partition: str | None) -> Any:
    """An asset's value, through the IO manager of this run.

    `ins=` loads before the step begins, so its failure cannot become a result, and it cannot choose the partition.
    `load_asset_value` ignores the run's config and sees nothing that is kept in memory.
    """
    step, asset = context.get_step_execution_context(), whole_graph(context).get(key)
    output = output_of(asset.assets_def, key)
    kind: Any = output.dagster_type if output and not output.dagster_type.is_nothing else Any
    name = str(context.job_def.asset_layer.get_node_input_name(step.node_handle, key))
    wanted = dg.In(kind).to_definition(name)
    if partition is None or (step.entity_partitions_def and step.has_partition_key and step.partition_key == partition):
        return next(step.step.step_input_named(name).source.load_input_object(step, wanted))
    return _load_partition(step, asset, wanted, partition)


def _load_partition(step: StepExecutionContext, asset: Any, wanted: InputDefinition, partition: str) -> Any:
    manager = asset.io_manager_key
    shared: dict[str, Any] = {
        "asset_key": asset.key,
        "asset_partitions_def": asset.partitions_def,
        "partition_key": partition,
        "dagster_type": wanted.dagster_type,
        "instance": step.instance,
        "resources": build_resources_for_manager(manager, step),
        "resource_config": step.resolved_run_config.resources[manager].config,
    }
    request = dg.InputContext(
        name=wanted.name,
        upstream_output=dg.build_output_context(name=asset.key.path[-1], definition_metadata=asset.metadata, **shared),
        asset_partitions_subset=asset.partitions_def.subset_with_partition_keys([partition]),
        log_manager=step.log,
        step_context=step,
        **shared,
    )
    return getattr(step.resources, manager).load_input(request)


def evaluation(
    result: dg.AssetCheckResult, spec: dg.AssetCheckSpec, partition: str | None, examined: dg.EventLogRecord | None
) -> dg.AssetCheckEvaluation:
    """A result for any partition. An `AssetCheckResult` is filed under the run's one partition, or under none."""
    target = examined and AssetCheckEvaluationTargetMaterializationData(
        storage_id=examined.storage_id, run_id=examined.run_id, timestamp=examined.timestamp
    )
    return dg.AssetCheckEvaluation(
        asset_key=spec.asset_key,
        check_name=spec.name,
        passed=result.passed,
        metadata=result.metadata,
        target_materialization_data=target or None,
        severity=result.severity,
        description=result.description,
        blocking=spec.blocking,
        partition=partition,
    )


def evaluations_of_run(instance: dg.DagsterInstance, run_id: str) -> list[dg.AssetCheckEvaluation]:
    """A run's check results, which no public call returns."""
    entries = instance.all_logs(run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    return [entry.get_dagster_event().asset_check_evaluation_data for entry in entries]


def resource_parameters(function: Callable[..., Any]) -> set[str]:
    """The parameters that Dagster would fill with resources, were the function an asset."""
    try:
        return {parameter.name for parameter in get_resource_args(function)}
    except dg.DagsterInvalidDefinitionError:
        # Libraries annotate with names that exist only for type checkers. Such a function takes no resource.
        return set()


def assets_beside(context: dg.ComponentLoadContext, kind: type) -> dict[dg.AssetKey, Any]:
    """The assets of all components but those of `kind`, by key. The public calls need a component's path."""
    if not isinstance(context.component_decl, ComponentDecl):
        # Dagster's context for tests has no project, and would import every module in the working directory.
        return {}

    def definitions(declared: Any) -> Iterator[dg.Definitions]:
        if not any(issubclass(each.component_type, kind) for each in declared.iterate_all_component_decls()):
            yield context.build_defs(declared.loc)
        else:
            for child in declared.iterate_child_component_decls():
                yield from definitions(child)

    assets = [asset for found in definitions(context.component_tree.find_root_decl()) for asset in found.assets or ()]
    return {key: asset for asset in assets for key in getattr(asset, "keys", None) or [getattr(asset, "key", None)]}


def line_of(context: dg.ResolutionContext, *path: str) -> str:
    """Such as "defs.yaml:4: ", to start a message with. Dagster shows lines only in the errors that it words."""
    if context.source_position_tree is None:
        return ""
    position, _ = context.source_position_tree.lookup_closest_and_path([*context.path, *path], trace=None)
    return f"{position}: "

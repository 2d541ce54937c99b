"""Dagster's graphs and steps beyond its public API. Each function says what that API lacks."""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pkgutil import resolve_name
from typing import Any, NoReturn, TypeAlias

import dagster as dg

from sensorleak_dagster.errors import LeakageInputError


def _unsupported(missing: object) -> NoReturn:
    raise LeakageInputError(
        f"sensorleak-dagster {version('sensorleak-dagster')} cannot guard splits on Dagster {dg.__version__}, which "
        f"lacks `{missing}`. Install Dagster {_TESTED}, or a newer sensorleak-dagster."
    )


_TESTED = "1.13"
try:
    from dagster._check import CheckError
    from dagster._core.definitions import InputDefinition, OutputDefinition
    from dagster._core.definitions.asset_checks.asset_check_evaluation import (
        AssetCheckEvaluationTargetMaterializationData,
    )
    from dagster._core.definitions.assets.graph.asset_graph import AssetGraph
    from dagster._core.definitions.partitions.context import partition_loading_context
    from dagster._core.definitions.resource_annotation import get_resource_args
    from dagster._core.definitions.resource_invocation import resolve_bound_config
    from dagster._core.execution.context.system import StepExecutionContext
    from dagster._core.execution.plan import execute_step
    from dagster._core.execution.plan.utils import build_resources_for_manager
    from dagster._record import replace as replace
    from dagster.components.core.decl import ComponentDecl
except ImportError as error:
    _unsupported(getattr(error, "name_from", None) or error.name)

# What the guard calls only once a step runs. It is looked up when the definitions load.
_NEEDED_BY_THE_GUARD = {
    "dagster._core.execution.plan.execute_step": "execute_core_compute core_dagster_event_sequence_for_step",
    "dagster._core.execution.context.system:StepExecutionContext": (
        "assets_def repository_def asset_partitions_subset_for_input entity_partitions_def partition_key_range"
    ),
    "dagster._core.definitions.assets.graph.asset_graph:AssetGraph": (
        "source_asset_graph get_check_spec get_ancestor_asset_keys get_parent_partition_keys_for_child"
    ),
    "dagster:DagsterInstance": "get_latest_storage_id_by_partition get_run_ids all_logs",
    "dagster:AssetsDefinition": "get_attributes_dict",
    "dagster:AssetKey": "to_escaped_user_string from_escaped_user_string",
    "dagster:OpDefinition": "get_resource_requirements",
}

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


def graph_from(assets: Iterable[dg.AssetsDefinition | dg.SourceAsset | dg.AssetSpec]) -> Graph:
    """A graph of some definitions. `Definitions` resolves one only when all their resources are known."""
    distinct = {id(each): each for each in assets}.values()
    return AssetGraph.from_assets(
        [dg.AssetsDefinition(specs=[each]) if isinstance(each, dg.AssetSpec) else each for each in distinct]
    )


def map_check_specs(
    checks: dg.AssetsDefinition, change: Callable[[dg.AssetCheckSpec], dg.AssetCheckSpec]
) -> dg.AssetsDefinition:
    """A copy with other specs. `map_asset_specs` has no twin for checks."""
    given = checks.get_attributes_dict()
    specs = given["check_specs_by_output_name"]
    changed = {name: change(spec) if spec.key in checks.check_keys else spec for name, spec in specs.items()}
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        return type(checks)(**{**given, "check_specs_by_output_name": changed})


def call_before_each_step(guard: Callable[[StepExecutionContext], None]) -> None:
    """Have this process call `guard` between loading a step's inputs and running its function.

    Dagster has hooks only for after a step. Wrapping each consumer's function instead would miss those that are merged
    in later or come from other components, and would clash with every schedule that holds the original.
    """
    for owner, names in _NEEDED_BY_THE_GUARD.items():
        for name in names.split():
            if not hasattr(resolve_name(owner), name):
                _unsupported(f"{owner.replace(':', '.')}.{name}")
    # A name that is still there but no longer called would leave every step unguarded.
    if "execute_core_compute" not in execute_step.core_dagster_event_sequence_for_step.__code__.co_names:
        _unsupported("execute_core_compute")
    _wrap_compute(guard)


@cache
def _wrap_compute(guard: Callable[[StepExecutionContext], None]) -> None:
    compute = vars(execute_step)["execute_core_compute"]

    def guarded(step_context: StepExecutionContext, *arguments: Any, **keywords: Any) -> Any:
        guard(step_context)
        return compute(step_context, *arguments, **keywords)

    vars(execute_step)["execute_core_compute"] = guarded


def graph_of(step: StepExecutionContext) -> Graph:
    """The assets of a step's code location. A job of plain ops knows only its inputs, unless Dagster launched it."""
    if step.assets_def is None:
        with suppress(CheckError):
            return step.repository_def.asset_graph
    return _unabridged(step.job_def.asset_layer.asset_graph)


def built_by(step: StepExecutionContext) -> Collection[dg.AssetKey]:
    """The selected assets that a step materializes, or helps to as one op of their graph."""
    return step.assets_def.keys if step.assets_def and step.assets_def.is_materializable else ()


def partitions_of_step(step: StepExecutionContext) -> Sequence[str]:
    partitions: Any = step.entity_partitions_def
    with partition_loading_context(dynamic_partitions_store=step.instance):
        return partitions.get_partition_keys_in_range(step.partition_key_range)


def input_assets(step: StepExecutionContext) -> dict[dg.AssetKey, str | None]:
    """The assets that a step depends on. For a plain op, each with the name of its input."""
    if step.assets_def:
        return {parent: None for key in step.assets_def.keys for parent in graph_of(step).get(key).parent_keys}
    layer = step.job_def.asset_layer
    keys = {name: layer.get_asset_key_for_node_input(step.node_handle, name) for name in step.op_def.ins}
    return {key: name for name, key in keys.items() if key}


def input_partitions(step: StepExecutionContext, key: dg.AssetKey) -> Iterable[str] | None:
    """The partitions of an asset that a plain op reads."""
    name = str(input_assets(step)[key])
    if not step.has_asset_partitions_for_input(name):
        return None
    with partition_loading_context(dynamic_partitions_store=step.instance):
        return list(step.asset_partitions_subset_for_input(name).get_partition_keys())


def parent_partitions(
    graph: Graph, instance: dg.DagsterInstance, key: dg.AssetKey, partition: str | None, parent: dg.AssetKey
) -> Iterable[str] | None:
    """What one partition of an asset reads of its parent. A context tells that for the running step only."""
    if not graph.get(parent).is_partitioned:
        return None
    own = partition if graph.get(key).is_partitioned else None
    with partition_loading_context(dynamic_partitions_store=instance):
        return sorted(
            graph.get_parent_partition_keys_for_child(own, parent, key).partitions_subset.get_partition_keys()
        )


def will_execute(context: Context, key: dg.AssetKey | dg.AssetCheckKey) -> bool:
    """Whether this run has a step for an asset or check. A re-execution keeps the graph, and narrows the steps."""
    graph, steps = run_graph(context), context.run.step_keys_to_execute
    if key not in graph.materializable_asset_keys and key not in graph.asset_check_keys:
        return False
    step = str(context.job_def.asset_layer.get_op_output_handle(key).node_handle)
    return steps is None or step in steps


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


def resource_parameters(function: Callable[..., Any]) -> set[str]:
    """The parameters that Dagster would fill with resources, were the function an asset."""
    try:
        return {parameter.name for parameter in get_resource_args(function)}
    except dg.DagsterInvalidDefinitionError:
        # Libraries annotate with names that exist only for type checkers. Such a function takes no resource.
        return set()


def function_of(op: dg.OpDefinition) -> Callable[..., Any]:
    """The function as the user wrote it."""
    return op.compute_fn.decorated_fn  # type: ignore[union-attr]


def is_dep(op: dg.OpDefinition, name: str) -> bool:
    """Whether an input only orders the steps, and passes no value."""
    return op.input_def_named(name).dagster_type.is_nothing


def takes_table(op: dg.OpDefinition, name: str) -> bool:
    """Whether an input is annotated as a table."""
    return hasattr(op.input_def_named(name).dagster_type.typing_type, "columns")


def context_and_config(op: dg.OpDefinition, given: Any) -> tuple[bool, Any, dict[str, Any]]:
    """Whether the function takes a context; the op's config with its defaults; and the argument that is made of it."""
    function: Any = op.compute_fn
    config = resolve_bound_config(given, op)
    if not function.has_config_arg():
        return function.has_context_arg(), config, {}
    kind = function.get_config_arg().annotation
    made = kind(**kind._get_non_default_public_field_values_cls(config)) if issubclass(kind, dg.Config) else config
    return function.has_context_arg(), config, {"config": made}


def assets_beside(context: dg.ComponentLoadContext, kind: type) -> list[Any]:
    """The assets of all components but those of `kind`. The public calls need a component's path."""
    if not isinstance(context.component_decl, ComponentDecl):
        # Dagster's context for tests has no project, and would import every module in the working directory.
        return []

    def definitions(declared: Any) -> Iterator[dg.Definitions]:
        if not any(issubclass(each.component_type, kind) for each in declared.iterate_all_component_decls()):
            yield context.build_defs(declared.loc)
        else:
            for child in declared.iterate_child_component_decls():
                yield from definitions(child)

    return [asset for found in definitions(context.component_tree.find_root_decl()) for asset in found.assets or ()]


def line_of(context: dg.ResolutionContext, *path: str) -> str:
    """Such as "defs.yaml:4: ", to start a message with. Dagster shows lines only in the errors that it words."""
    if context.source_position_tree is None:
        return ""
    position, _ = context.source_position_tree.lookup_closest_and_path([*context.path, *path], trace=None)
    return f"{position}: "

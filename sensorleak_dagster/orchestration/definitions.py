"""Checks, guard and automatic audits added to a project's definitions in one call."""

from collections.abc import Iterable, Mapping
from typing import Any
from zlib import crc32

import dagster as dg

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.orchestration import internals, wiring
from sensorleak_dagster.orchestration.assets import Asset, SplitsLike, by_key
from sensorleak_dagster.orchestration.automation import newly_delivered
from sensorleak_dagster.orchestration.fleet import selected_splits
from sensorleak_dagster.orchestration.guard import guard_step
from sensorleak_dagster.orchestration.leakage_checks import build_leakage_checks
from sensorleak_dagster.orchestration.marks import EXAMINES, GUARDED_BY, GUARDS, as_metadata, checks_awaited_by
from sensorleak_dagster.orchestration.overview import OVERVIEW
from sensorleak_dagster.orchestration.replay_check import replay_checks
from sensorleak_dagster.policy import Policy, require_policy
from sensorleak_dagster.wording import listing, quote


def with_leakage_checks(
    defs: dg.Definitions,
    splits: SplitsLike | dg.AssetSelection | None = None,
    policy: Policy | None = None,
    **options: Any,
) -> dg.Definitions:
    """A copy of `defs` with leakage checks on `splits`, in which nothing reads a split that they have not cleared.

    However it is started, a consumer fails unless every blocking check has examined the latest data and found no
    error. Each delivery of an external split is audited automatically.

    Args:
        defs: The definitions. This package's checks that are already in them guard their assets too.
        splits: What `build_leakage_checks` takes, or a selection of many splits, which are then `combined` by default.
        policy: The roles of the columns, and what the model must generalize to. In a selection, an asset's
            metadata `sensorleak/policy` overrides its fields.
        options: The keyword arguments of `build_leakage_checks`; and `replay`, the steps of `build_replay_check`.

    Raises:
        LeakageInputError: The arguments do not fit the assets, or a consumer cannot be guarded.
    """
    if not isinstance(defs, dg.Definitions):
        raise LeakageInputError(
            f"`defs` must be a `dagster.Definitions`, not {quote(type(defs).__name__)}.", field="defs"
        )
    if splits is None:
        if given := [*(["policy"] if policy else []), *options]:
            raise LeakageInputError(f"`splits` is needed with {listing(given)}. Name the assets.", field="splits")
        if not any(map(_is_ours, [*(defs.assets or ()), *(defs.asset_checks or ())])):
            raise LeakageInputError("`defs` has no checks to guard with. Pass `splits` and `policy`.", field="splits")
        return guarded(defs)
    checks = checks_among(by_key(list(defs.assets or ())), splits, policy, **options)
    return guarded(dg.Definitions.merge(defs, dg.Definitions(asset_checks=checks)))


def checks_among(
    defined: Mapping[dg.AssetKey, Any], splits: Any, policy: Policy | None, replay: Any = None, **options: Any
) -> list[dg.AssetChecksDefinition]:
    """The checks on `splits`, whose keys or selection are looked up in `defined`."""
    if options.get("scored_by"):
        options["scored_by"] = Asset.among(defined, options["scored_by"])
    if not isinstance(splits, dg.AssetSelection):
        splits, policy = Asset.among(defined, splits), require_policy(policy)
        replays = [] if replay is None else replay_checks(replay, defined, splits, policy, **options)
        return [*build_leakage_checks(splits, policy, **options), *replays]
    if replay is not None:
        raise LeakageInputError("`replay` belongs to one split. Give that split a call of its own.", "replay")
    if options.get("scored_by"):
        raise LeakageInputError("`scored_by` belongs to one split. Give that split a call of its own.", "scored_by")
    checks: list[dg.AssetChecksDefinition] = []
    for found, own in selected_splits(splits, defined, require_policy(policy or Policy())):
        checks += build_leakage_checks(found, own, **{"combined": True, **options})
    return checks


def guarded(defs: dg.Definitions, neighbours: Iterable[Any] = ()) -> dg.Definitions:
    """Switch the guard on for our checks in `defs`. `neighbours` are assets that will be merged with them."""
    internals.call_before_each_step(guard_step)
    assets, checks = list(defs.assets or ()), list(defs.asset_checks or ())
    steps = [each for each in (*assets, *neighbours) if isinstance(each, dg.AssetsDefinition)]
    built = {key for each in steps if each.is_materializable for key in each.keys}
    external: list[dg.AssetCheckKey] = []

    def guarding(check: dg.AssetCheckSpec) -> dg.AssetCheckSpec:
        check = check.with_metadata({**check.metadata, GUARDS: True})
        if check.asset_key in built:
            return check
        external.append(check.key)
        return internals.replace(check, automation_condition=newly_delivered())

    def switch_on(definitions: list[Any]) -> list[Any]:
        # An object that is listed twice must stay one object.
        copies = {id(each): internals.map_check_specs(each, guarding) for each in definitions if _is_unguarded(each)}
        return [copies.get(id(each), each) for each in definitions]

    assets, checks = switch_on(assets), switch_on(checks)
    graph = internals.graph_from(each for each in (*assets, *checks) if isinstance(each, dg.AssetsDefinition))
    wiring.verify_guardable(graph, graph.get_all_asset_keys())
    marked = {id(each): _marked(graph, each) for each in assets}
    sensors = [*(defs.sensors or ()), *([_delivery_sensor(external)] if external else [])]
    assets = [*(marked[id(each)] for each in assets), *([] if id(OVERVIEW) in marked else [OVERVIEW])]
    return internals.replace(defs, assets=assets, asset_checks=checks, sensors=sensors)


def _is_ours(definition: object) -> bool:
    return isinstance(definition, dg.AssetsDefinition) and any(
        EXAMINES in check.metadata for check in definition.check_specs
    )


def _is_unguarded(definition: Any) -> bool:
    return _is_ours(definition) and not any(GUARDS in check.metadata for check in definition.check_specs)


def _marked(graph: internals.Graph, asset: Any) -> Any:
    """A consumer with the splits that guard it in its metadata. Any other asset stays the same object."""
    if not isinstance(asset, dg.AssetsDefinition) or not asset.is_materializable:
        return asset
    splits = {
        key: as_metadata(parent for parent in graph.get(key).parent_keys if checks_awaited_by(graph, parent, key))
        for key in asset.keys
    }
    new = {key: each for key, each in splits.items() if each != graph.get(key).metadata.get(GUARDED_BY, [])}
    if not new:
        return asset
    return asset.map_asset_specs(
        lambda spec: spec.merge_attributes(metadata={GUARDED_BY: new[spec.key]}) if spec.key in new else spec
    )


def _delivery_sensor(checks: list[dg.AssetCheckKey]) -> dg.SensorDefinition:
    """Dagster's default sensor would evaluate the checks' condition too, but it is off until someone starts it."""
    # The checksum tells apart the sensors of two calls on one asset.
    checksum = crc32(" ".join(sorted(check.to_user_string() for check in checks)).encode())
    return dg.AutomationConditionSensorDefinition(
        f"audit_{min(checks).asset_key.to_python_identifier()}_{checksum:08x}",
        target=dg.AssetSelection.checks(*checks),
        description="Runs the leakage checks on each delivery of an external asset.",
        default_status=dg.DefaultSensorStatus.RUNNING,
        emit_backfills=False,
    )

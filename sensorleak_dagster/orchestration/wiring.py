"""Refusing, when the definitions load, the set-ups in which Dagster would let a leak through."""

from collections.abc import Iterable, Sequence, Set

import dagster as dg

from sensorleak_dagster.dataset.layout import USUAL_LABELS
from sensorleak_dagster.errors import LeakageInputError, suggest
from sensorleak_dagster.orchestration.assets import Asset, SplitAssets, is_optional, named
from sensorleak_dagster.orchestration.internals import Graph, is_defined
from sensorleak_dagster.orchestration.marks import GUARDS, blocking_checks, examined_by, needed_for
from sensorleak_dagster.wording import listing, quote

_DBT_CURE = (
    "Build the splits in a second `@dbt_assets` or dbt component, by naming their models in its `select` and in the "
    "`exclude` of the first"
)


def verify_assets(graph: Graph, splits: SplitAssets, others: Sequence[Asset]) -> None:
    """The assets exist, and are partitioned as the checks are."""
    for asset in (*splits.assets, *others):
        if is_defined(graph, asset.key):
            if graph.get(asset.key).partitions_def != asset.partitions_def and splits.split_partitions is not True:
                raise _needs_definition(asset, "how it is partitioned")
        elif asset.bare:
            known = sorted(key.to_user_string() for key in graph.get_all_asset_keys() if is_defined(graph, key))
            raise LeakageInputError(
                f"{asset.line}No asset has the key {named(asset.key)}, so its checks would never run. "
                f"{suggest(asset.key.to_user_string(), known)} For an external asset, pass its `AssetSpec`. "
                "A list of strings is one key: for several assets, list the assets themselves."
            )
    first = splits.assets[0]
    verify_partitions(splits, graph.get(first.key).partitions_def or first.partitions_def)


def verify_partitions(splits: SplitAssets, partitions: "dg.PartitionsDefinition[str] | None") -> None:
    """`split_partitions` fits the asset."""
    asset, wanted = named(splits.assets[0].key), splits.split_partitions
    dimensions = {each.name: each.partitions_def for each in getattr(partitions, "partitions_defs", ())}
    if wanted and partitions is None:
        raise LeakageInputError(f"{asset} has no partitions. Drop `split_partitions`.", field="split_partitions")
    if wanted and dimensions and wanted not in dimensions:
        raise LeakageInputError(
            f"`split_partitions` must name the splits' dimension of {asset}. {suggest(wanted, dimensions)}",
            field="split_partitions",
        )
    if isinstance(wanted, str) and not dimensions:
        raise LeakageInputError(
            f"The partitions of {asset} have no dimensions. Pass `split_partitions=True`.", field="split_partitions"
        )
    for choice, each in (dimensions or {True: partitions}).items():
        if not wanted and None in splits.by_label and _are_split_labels(each):
            raise LeakageInputError(
                f"The partitions of {asset} are the splits, so each audit would see one side only. "
                f"Pass {quote(f'split_partitions={choice!r}')}.",
                field="splits",
            )


def verify_blocking(graph: Graph, splits: SplitAssets) -> None:
    """Whatever reads a split waits for the audit."""
    keys = {asset.key for asset in splits.assets}
    for asset in splits.assets:
        node = graph.get(asset.key)
        if len(keys) > 1 and is_optional(node.assets_def, asset.key):
            if not keys <= node.assets_def.keys:
                raise LeakageInputError(
                    f"{named(asset.key)} is an optional output. Whenever it is left out, Dagster skips the audit and "
                    "goes on. Make it required, or make all the splits in one `multi_asset`."
                )
            if not any(each.optional for each in splits.assets):
                raise _needs_definition(asset, "that it is an optional output")
        for derived in (_descendants(graph, asset.key) & keys) - node.assets_def.keys:
            verify_waiting(graph, asset.key, derived, graph.materializable_asset_keys - keys)


def verify_guardable(graph: Graph, keys: Iterable[dg.AssetKey]) -> None:
    """No consumer of these assets shares its step with an asset that must be built before the audit."""
    for key in keys:
        checks = {(tuple(examined_by(check)), GUARDS in check.metadata) for check in blocking_checks(graph, key)}
        for examined, guards in checks:
            needed = needed_for(graph, examined)
            for consumer in sorted(graph.get(key).child_keys & graph.materializable_asset_keys - needed):
                step, is_dbt = graph.get(consumer).assets_def, "dbt" in graph.get(consumer).kinds
                # Dagster cuts a step that can run a subset only where another step lies in between.
                shared = step.keys & (set(examined) if step.can_subset else needed)
                # dbt's graph does not show that two models share a step, so even plain checks refuse that.
                if shared and (guards or is_dbt):
                    cure = _DBT_CURE if is_dbt else "Move it to an asset of its own"
                    raise LeakageInputError(
                        f"{named(consumer)} reads {named(key)} and is made in one step with {named(min(shared))}, so "
                        f"it would run before the audit. {cure}, or pass `blocking=False`."
                    )


def verify_waiting(graph: Graph, first: dg.AssetKey, last: dg.AssetKey, consumers: Set[dg.AssetKey]) -> None:
    """The audit comes after `last`, so it can hold back a consumer of `first` only if that waits for `last` too."""
    early = (graph.get(first).child_keys & consumers) - _descendants(graph, last) - upstream_steps(graph, last)
    if early:
        raise LeakageInputError(
            f"{named(last)} is built after {named(first)}, so Dagster would start "
            f"{listing(sorted(key.to_user_string() for key in early))} before the audit. "
            f"Add {named(last)} to the `deps` of each, or pass `blocking=False`."
        )


def _descendants(graph: Graph, key: dg.AssetKey) -> Set[dg.AssetKey]:
    return dg.AssetSelection.assets(key).downstream(include_self=False).resolve(graph)


def upstream_steps(graph: Graph, key: dg.AssetKey) -> set[dg.AssetKey]:
    """The assets that are done once `key` is: its ancestors, and those made in one step with either."""
    ancestors = dg.AssetSelection.assets(key).upstream().resolve(graph)
    return {sibling for ancestor in ancestors for sibling in graph.get(ancestor).assets_def.keys}


def _are_split_labels(partitions: object) -> bool:
    if not isinstance(partitions, dg.StaticPartitionsDefinition):
        return False
    return {key.casefold() for key in partitions.get_partition_keys()} <= set().union(*USUAL_LABELS)


def _needs_definition(asset: Asset, what: str) -> LeakageInputError:
    return LeakageInputError(
        f"{asset.line}What was given for {named(asset.key)} does not tell {what}. Pass the asset itself, or use "
        "`with_leakage_checks`, which looks keys up."
    )

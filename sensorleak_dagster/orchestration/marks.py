"""Metadata that tells, from an asset graph alone, which checks are ours and whom they hold back."""

from collections.abc import Iterable, Mapping
from zlib import crc32

import dagster as dg

from sensorleak_dagster.orchestration.internals import Graph

# On each of our checks: the assets that it examines.
EXAMINES = "sensorleak/examines"
# On each of our checks: a checksum of its settings, since a pass under another policy clears nothing.
SETTINGS = "sensorleak/settings"
# On a check that went through `with_leakage_checks`.
GUARDS = "sensorleak/guards"
# On a consumer: the splits that it waits for, so that it stays guarded when it is run apart from their checks.
GUARDED_BY = "sensorleak/guarded_by"


def as_metadata(keys: Iterable[dg.AssetKey]) -> list[str]:
    return [key.to_escaped_user_string() for key in sorted(keys)]


def checksum(settings: object) -> str:
    """The same in every process. The order of a collection is ignored, as that of a set differs between them."""
    if isinstance(settings, Mapping):
        settings = [f"{name}: {checksum(value)}" for name, value in settings.items()]
    if isinstance(settings, list | tuple | set | frozenset):
        settings = sorted(map(checksum, settings))
    return f"{crc32(str(settings).encode(errors='replace')):08x}"


def examined_by(check: dg.AssetCheckSpec) -> list[dg.AssetKey]:
    return [dg.AssetKey.from_escaped_user_string(name) for name in check.metadata.get(EXAMINES, ())]


def marked_splits(graph: Graph, consumer: dg.AssetKey) -> list[dg.AssetKey]:
    return [dg.AssetKey.from_escaped_user_string(name) for name in graph.get(consumer).metadata.get(GUARDED_BY, ())]


def blocking_checks(graph: Graph, key: dg.AssetKey) -> list[dg.AssetCheckSpec]:
    """Ours, on one asset."""
    checks = map(graph.get_check_spec, sorted(graph.get(key).check_keys if graph.has(key) else ()))
    return [check for check in checks if check.blocking and EXAMINES in check.metadata]


def needed_for(graph: Graph, keys: Iterable[dg.AssetKey]) -> set[dg.AssetKey]:
    """The assets, and all that they are made from."""
    return {each for key in keys if graph.has(key) for each in graph.get_ancestor_asset_keys(key, include_self=True)}


def checks_awaited_by(
    graph: Graph, key: dg.AssetKey, reader: dg.AssetKey | None, required: bool = False
) -> dict[str, str]:
    """The checks on `key` that guard `reader`, with their settings. None guards an asset that it needs built."""
    return {
        check.name: check.metadata[SETTINGS]
        for check in blocking_checks(graph, key)
        if (required or GUARDS in check.metadata)
        and (reader is None or reader not in needed_for(graph, examined_by(check)))
    }

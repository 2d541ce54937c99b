"""The splits among a selection of assets, each with its own policy."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.orchestration import internals
from sensorleak_dagster.orchestration.assets import Asset, array_in, name_and_label, named
from sensorleak_dagster.orchestration.records import AUDITS
from sensorleak_dagster.policy import Policy

# In an asset's metadata: the fields in which its policy differs from the shared one.
POLICY = "sensorleak/policy"


def selected_splits(
    selection: dg.AssetSelection, defined: Mapping[dg.AssetKey, Any], shared: Policy
) -> Iterator[tuple[Any, Policy]]:
    """Assets whose names differ only in a split label, and in `X` or `y`, are one split. Any other is one alone."""
    graph = internals.graph_from(defined.values())
    keys = sorted(selection.resolve(graph) & defined.keys() - {AUDITS})
    if not keys:
        raise LeakageInputError(
            "The selection matches no asset, so nothing would be audited. For external assets, select with "
            "`include_sources=True`.",
            field="splits",
        )
    policies = {key: _overridden(shared, key, graph.get(key).metadata) for key in keys}
    groups: dict[object, dict[str, list[dg.AssetKey]]] = defaultdict(lambda: defaultdict(list))
    for key in keys:
        name, label = name_and_label(key.path[-1], policies[key])
        words = [word for word in name.split("_") if word and not array_in(word)]
        groups[(*key.path[:-1], "_".join(words))][label].append(key)
    for sides in groups.values():
        labelled = {label: members for label, members in sides.items() if label}
        if len(labelled) > 1:
            policy = shared
            for key in (key for members in labelled.values() for key in members):
                policy = _overridden(policy, key, graph.get(key).metadata)
            yield {label: [Asset.of(defined[key], key) for key in side] for label, side in labelled.items()}, policy
        for key in (key for label, side in sides.items() for key in side if not label or len(labelled) == 1):
            yield Asset.of(defined[key], key), policies[key]


def _overridden(policy: Policy, key: dg.AssetKey, metadata: Mapping[str, Any]) -> Policy:
    changes = metadata.get(POLICY, {})
    changes = changes.value if isinstance(changes, dg.MetadataValue) else changes
    try:
        if not isinstance(changes, Mapping):
            raise LeakageInputError('Give a mapping of policy fields, such as `{"entity": "pump"}`.')
        return policy.replace(**changes)
    except LeakageInputError as error:
        raise LeakageInputError(f"In the metadata `{POLICY}` of {named(key)}: {error}") from None

"""The assets that hold the splits: what is known of them when the checks are defined."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import dagster as dg

from sensorleak_dagster.errors import LeakageInputError, suggest
from sensorleak_dagster.orchestration import internals
from sensorleak_dagster.wording import listing, quote

AssetLike: TypeAlias = dg.AssetsDefinition | dg.AssetSpec | dg.SourceAsset | dg.AssetKey | str | Sequence[str]
SplitsLike: TypeAlias = AssetLike | Mapping[Any, AssetLike]


def named(key: dg.AssetKey) -> str:
    """An asset's name in a sentence."""
    return quote(key.to_user_string())


@dataclass(frozen=True)
class Asset:
    """`optional` if a run may leave it out. `bare` if only its key was given, perhaps mistyped, at `line` of a file."""

    key: dg.AssetKey
    partitions_def: "dg.PartitionsDefinition[str] | None" = None
    optional: bool = False
    bare: bool = False
    line: str = ""

    @classmethod
    def of(cls, given: "AssetLike | Self", label: object = None) -> Self:
        """`label`, a name or a key, picks among the assets of a `multi_asset`."""
        if isinstance(given, cls):
            return given
        if isinstance(given, dg.AssetsDefinition):
            key = label if isinstance(label, dg.AssetKey) else _pick(given, label)
            return cls(key, given.get_asset_spec(key).partitions_def, is_optional(given, key))
        if isinstance(given, dg.AssetSpec | dg.SourceAsset):
            return cls(given.key, given.partitions_def, getattr(given, "skippable", False))
        if isinstance(given, str):
            return cls(dg.AssetKey.from_user_string(given), bare=True)
        if isinstance(given, dg.AssetKey):
            return cls(given, bare=True)
        if isinstance(given, list | tuple) and given and all(isinstance(part, str) for part in given):
            return cls(dg.AssetKey(given), bare=True)
        raise LeakageInputError(
            f"A value of type {quote(type(given).__name__)} is not an asset. Give one asset with a split column, "
            'or a mapping such as `{"train": train, "test": test}`.',
            field="splits",
        )

    @classmethod
    def among(cls, defined: Mapping[dg.AssetKey, Any], given: AssetLike) -> "AssetLike | Self":
        """`given`, with what `defined` knows of it where it is a bare key."""
        if isinstance(given, dg.AssetsDefinition):
            return given
        asset = cls.of(given)
        return cls.of(defined[asset.key], asset.key) if asset.bare and asset.key in defined else asset


@dataclass(frozen=True)
class SplitAssets:
    """`by_label` has the one label None where a single asset holds every split."""

    by_label: Mapping[Any, Asset]
    split_partitions: bool | str = False

    @classmethod
    def of(cls, splits: SplitsLike, split_partitions: bool | str | None = None) -> Self:
        if isinstance(splits, dg.AssetsDefinition) and len(splits.keys) > 1:
            splits = {spec.key.path[-1]: splits for spec in splits.specs}
        if not isinstance(splits, Mapping):
            return cls({None: Asset.of(splits)}, split_partitions or False)
        if split_partitions:
            raise LeakageInputError(
                "The splits are given twice. Drop `split_partitions`, or give one asset.", field="split_partitions"
            )
        by_label = {label: Asset.of(asset, label) for label, asset in splits.items()}
        if not 2 <= len(by_label) == len({asset.key for asset in by_label.values()}):
            raise LeakageInputError(
                "`splits` must map two or more labels, each to an asset of its own.", field="splits"
            )
        if len({asset.partitions_def for asset in by_label.values() if not asset.bare}) > 1:
            raise LeakageInputError(
                f"The splits {listing(by_label)} are not partitioned alike, so no run could tell which partitions to "
                "compare. Give them one partitions definition, or audit an asset that gathers them.",
                field="splits",
            )
        return cls(by_label)

    @property
    def assets(self) -> list[Asset]:
        return list(self.by_label.values())

    @property
    def partitions_def(self) -> "dg.PartitionsDefinition[str] | None":
        """That of the checks. Where the partitions are the splits there is one audit, and so there are none."""
        given = next(filter(None, (asset.partitions_def for asset in self.assets)), None)
        return None if self.split_partitions is True else given


def by_key(assets: Sequence[Any]) -> dict[dg.AssetKey, Any]:
    """The entries of a `Definitions`' assets. One that is resolved later has no key yet, and is left out."""
    several = {key: asset for asset in assets if isinstance(asset, dg.AssetsDefinition) for key in asset.keys}
    return several | {asset.key: asset for asset in assets if isinstance(asset, dg.AssetSpec | dg.SourceAsset)}


def is_optional(asset: dg.AssetsDefinition, key: dg.AssetKey) -> bool:
    output = internals.output_of(asset, key)
    return output is not None and output.optional


def _pick(asset: dg.AssetsDefinition, label: object) -> dg.AssetKey:
    if len(asset.keys) == 1:
        return asset.key
    keys = {key.path[-1]: key for key in asset.keys}
    if str(label) not in keys or len(keys) < len(asset.keys):
        raise LeakageInputError(
            f"Cannot tell which asset of the `multi_asset` is meant by {quote(label)}. "
            f"Name it with `.get_asset_spec(key)`. {suggest(label, sorted(keys))}",
            field="splits",
        )
    return keys[str(label)]

"""The assets that hold the splits: what is known of them when the checks are defined."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import dagster as dg

from sensorleak_dagster.dataset.layout import USUAL_LABELS
from sensorleak_dagster.dataset.sides import column_and_label
from sensorleak_dagster.errors import LeakageInputError, suggest
from sensorleak_dagster.inputs.arrays import INPUTS, LABELS
from sensorleak_dagster.orchestration import internals
from sensorleak_dagster.policy import Policy, require_policy
from sensorleak_dagster.wording import listing, quote

AssetLike: TypeAlias = dg.AssetsDefinition | dg.AssetSpec | dg.SourceAsset | dg.AssetKey | str | Sequence[str]
SplitsLike: TypeAlias = AssetLike | Mapping[Any, AssetLike | Sequence[AssetLike]]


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
    def among(cls, defined: Mapping[dg.AssetKey, Any], given: Any) -> Any:
        """`given`, with what `defined` knows of each bare key in it."""
        if isinstance(given, dg.AssetsDefinition):
            return given
        if isinstance(given, Mapping):
            return {label: cls.among(defined, each) for label, each in given.items()}
        # A list of strings is the path of one key, unless only its parts are assets.
        if _are_several(given) or (
            type(given) in (list, tuple)
            and cls.of(given).key not in defined
            and all(cls.of(each).key in defined for each in given)
        ):
            return [cls.among(defined, each) for each in given]
        asset = cls.of(given)
        return cls.of(defined[asset.key], asset.key) if asset.bare and asset.key in defined else asset


class Piece(NamedTuple):
    """Stands for the label of an asset that holds only one array of a side, as `y_train` does."""

    label: Any
    column: str


def label_of(place: Any) -> Any:
    return place.label if isinstance(place, Piece) else place


def joined(values: Mapping[Any, Any]) -> Any:
    """What `audit` takes, from the value of each entry of `SplitAssets.by_label`."""
    sides = {place: value for place, value in values.items() if not isinstance(place, Piece)}
    for label in dict.fromkeys(place.label for place in values if place not in sides):
        arrays = {place.column: values[place] for place in values if isinstance(place, Piece) and place.label == label}
        # In a pair, the labels take the name that the policy gives the target.
        sides[label] = (arrays[INPUTS], arrays[LABELS]) if arrays.keys() == {INPUTS, LABELS} else arrays
    return sides.get(None, sides)


@dataclass(frozen=True)
class SplitAssets:
    """`by_label` has the one label None where a single asset holds every split, and may have a `Piece` for a label."""

    by_label: Mapping[Any, Asset]
    split_partitions: bool | str = False

    @classmethod
    def of(cls, splits: SplitsLike, split_partitions: bool | str | None = None, policy: Policy | None = None) -> Self:
        policy = require_policy(policy or Policy())
        if isinstance(splits, dg.AssetsDefinition) and len(splits.keys) > 1:
            splits = {spec.key.path[-1]: splits for spec in splits.specs}
        if not isinstance(splits, Mapping):
            return cls({None: Asset.of(splits)}, split_partitions or False)
        if split_partitions:
            raise LeakageInputError(
                "The splits are given twice. Drop `split_partitions`, or give one asset.", field="split_partitions"
            )
        by_label: dict[Any, Asset] = {}
        for label, side in _by_side(splits, policy).items():
            several = _assets(side, label)
            by_label |= _pieces(label, several, policy) if len(several) > 1 else {label: several[0]}
        labels = list(dict.fromkeys(map(label_of, by_label)))
        if len(labels) < 2 or len(by_label) > len({asset.key for asset in by_label.values()}):
            raise LeakageInputError(
                "`splits` must map two or more labels, each to an asset of its own.", field="splits"
            )
        if len({asset.partitions_def for asset in by_label.values() if not asset.bare}) > 1:
            raise LeakageInputError(
                f"The splits {listing(labels)} are not partitioned alike, so no run could tell which partitions to "
                "compare. Give them one partitions definition, or audit an asset that gathers them.",
                field="splits",
            )
        return cls(by_label)

    @property
    def assets(self) -> list[Asset]:
        return list(self.by_label.values())

    def with_target(self, policy: Policy) -> Policy:
        """The policy, with `y` as its target if an asset holds that and the policy names no other."""
        has_labels = any(isinstance(place, Piece) and place.column == LABELS for place in self.by_label)
        is_free = not policy.target and LABELS not in _named_in(policy)
        return policy.replace(target=LABELS) if has_labels and is_free else policy

    @property
    def partitions_def(self) -> "dg.PartitionsDefinition[str] | None":
        """That of the checks. Where the partitions are the splits there is one audit, and so there are none."""
        given = next(filter(None, (asset.partitions_def for asset in self.assets)), None)
        return None if self.split_partitions is True else given


def name_and_label(name: str, policy: Policy) -> tuple[str, str]:
    """The parts of an asset's name such as `X_train`. Either may be empty."""
    labels = [str(label) for label in policy.order or ()] or [label for names in USUAL_LABELS for label in names]
    return ("", name) if name.casefold() in map(str.casefold, labels) else column_and_label(name, labels) or (name, "")


def _are_several(given: Any) -> bool:
    return type(given) in (list, tuple) and not all(isinstance(part, str) for part in given)


def _assets(side: Any, label: object) -> list[Asset]:
    return list(map(Asset.of, side)) if _are_several(side) else [Asset.of(side, label)]


def _by_side(splits: Mapping[Any, Any], policy: Policy) -> Mapping[Any, Any]:
    """With entries such as `X_train` and `y_train` under their common label."""
    sides: dict[str, list[Any]] = {}
    for name in splits:
        sides.setdefault(name_and_label(str(name), policy)[1], []).append(name)
    are_arrays = all(any(array_in(name_and_label(str(name), policy)[0]) for name in names) for names in sides.values())
    if "" in sides or not are_arrays:
        return splits
    return {label: [each for name in names for each in _assets(splits[name], name)] for label, names in sides.items()}


def _pieces(label: object, assets: Sequence[Asset], policy: Policy) -> dict[Piece, Asset]:
    """An asset is the column of its name: `X`, `y` or one in the policy. Others fill `X` and `y` in turn."""
    names = [name_and_label(asset.key.path[-1], policy)[0] for asset in assets]
    known = {INPUTS, LABELS, *_named_in(policy)}
    names = [name if name in known else array_in(name) or name for name in names]
    free = [
        name for name in (INPUTS, LABELS) if name not in names and (name == INPUTS or not {*policy.targets} & {*names})
    ]
    columns = [free.pop(0) if free and name not in known else name for name in names]
    if len(set(columns)) < len(columns):
        raise LeakageInputError(f"Two assets of the split {quote(label)} have the same name.", field="splits")
    return {Piece(label, column): asset for column, asset in zip(columns, assets, strict=True)}


def array_in(name: str) -> str | None:
    """`X` or `y`, if that is a word of a name such as `pump_X`."""
    return next((array for array in (INPUTS, LABELS) if array.casefold() in name.casefold().split("_")), None)


def _named_in(policy: Policy) -> set[str]:
    return {*policy.role_columns, *(policy.features or ()), *(policy.ignore or ())}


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

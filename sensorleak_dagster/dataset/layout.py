"""Which rows are compared with which: split labels, folds and index pairs as numbered partitions."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.wording import count, listing, verb

PARTITION = "__sl_partition"
MOST_FOLDS = 1_000
USUAL_LABELS = (
    ("train", "training", "trn"),
    ("validation", "val", "valid", "validate", "dev"),
    ("test", "testing", "tst", "holdout", "hold-out", "hold_out", "heldout", "held-out", "held_out"),
)


@dataclass(frozen=True)
class Pair:
    """One comparison: the held-out partitions against the train partitions.

    A partition is a set of rows that are on the same side of every comparison: a split, or a fold.
    """

    train: tuple[int, ...]
    heldout: tuple[int, ...]
    name: str
    train_rows: int
    heldout_rows: int
    middle: bool = False

    @property
    def is_train(self) -> nw.Expr:
        return among(self.train)

    @property
    def is_heldout(self) -> nw.Expr:
        return among(self.heldout)


@dataclass(frozen=True)
class Layout:
    """`labels` and `sizes` are indexed by partition."""

    labels: Sequence[str]
    sizes: Sequence[int]
    pairs: Sequence[Pair]
    folds: bool = False
    left_out_rows: int = 0


def among(partitions: Sequence[int]) -> nw.Expr:
    """Whether a row is in one of the ascending `partitions`."""
    partition = nw.col(PARTITION)
    if len(partitions) == 1:
        return partition == partitions[0]
    return (
        partition.is_between(partitions[0], partitions[-1])
        if partitions[-1] - partitions[0] == len(partitions) - 1
        else partition.is_in(list(partitions))
    )


def arrange(sizes: dict[Any, int], policy: Policy, where: str) -> tuple[Layout, dict[Any, int]]:
    """Lay out rows by their labels, given each label's size. Also gives each kept label's partition."""
    spellings = {label: _spelling(label) for label in sizes}
    if policy.order:
        names = [str(label) for label in policy.order]
        partitions = _partitions_in_order(spellings, policy.order)
    elif policy.fold:
        names, partitions = _partitions_of_folds(spellings, sizes, where)
    else:
        names, partitions = _partitions_of_usual_labels(spellings, sizes, where)
    rows: Counter[int] = Counter()
    for label, partition in partitions.items():
        rows[partition] += sizes[label]
    if empty := [name for partition, name in enumerate(names) if not rows[partition]]:
        found = [label for label in sizes if sizes[label] and label is not None]
        raise LeakageInputError(
            f"The split {listing(empty[:1])} is empty, so there is nothing to compare: {where} has "
            f"{f'rows for {listing(found)} only' if found else 'no rows'}. "
            "Check the step that makes the split, or list the splits to compare in `order`."
        )
    partition_sizes = [rows[partition] for partition in range(len(names))]
    pairs = _pairs(names, partition_sizes, policy)
    return Layout(names, partition_sizes, pairs, bool(policy.fold), sum(sizes.values()) - rows.total()), partitions


def arrange_indices(folds: Iterable[Any], rows: int) -> tuple[Layout, Array]:
    """Lay out rows by (train, test) index pairs. Also gives each row's partition, or -1 where no fold uses it."""
    partitions = np.zeros(rows, dtype=np.int64)
    # For each partition and fold: 1 if it is trained on, 2 if it is held out, 3 if both.
    sides = np.zeros((1, 0), dtype=np.int8)
    for number, fold in enumerate(folds):
        _refuse_too_many(number + 1, "`cv`")
        if not isinstance(fold, Collection) or len(fold) != 2:
            raise LeakageInputError("`cv` must be a scikit-learn splitter, or a list of (train, test) index pairs.")
        keys = partitions * 4
        for flag, indices in enumerate(fold, start=1):
            keys[_positions(indices, rows, f"The {'train' if flag == 1 else 'test'} side of fold {number}")] |= flag
        used = np.bincount(keys) > 0
        partitions, kept = (np.cumsum(used) - 1)[keys], np.flatnonzero(used)
        sides = np.column_stack([sides[kept // 4], (kept % 4).astype(np.int8)])
    if not sides.size:
        raise LeakageInputError("`cv` gave no folds. A generator can be used only once: pass the splitter or a list.")
    unused = np.count_nonzero(sides, axis=1) == 0
    sizes = np.bincount(partitions) * ~unused
    pairs = []
    for number, column in enumerate(sides.T):
        train, heldout = (np.flatnonzero(column & flag) for flag in (1, 2))
        rows_of = int(sizes[train].sum()), int(sizes[heldout].sum())
        pairs.append(Pair(tuple(train.tolist()), tuple(heldout.tolist()), f"fold {number}", *rows_of))
    layout = Layout(["train"] * len(sizes), sizes.tolist(), pairs, True, rows - int(sizes.sum()))
    return layout, np.where(unused[partitions], -1, partitions).astype(np.int32)


def _positions(indices: Any, rows: int, side: str) -> Array:
    positions = np.asarray(indices)
    if positions.dtype == bool and positions.shape == (rows,):
        positions = np.flatnonzero(positions)
    if not positions.size:
        raise LeakageInputError(f"{side} is empty, so there is nothing to compare. Use fewer folds.")
    if positions.dtype.kind not in "iu" or positions.min() < 0 or positions.max() >= rows:
        raise LeakageInputError(
            f"{side} must hold row positions from 0 to {rows - 1:,}, "
            f"but it runs from {min(positions)} to {max(positions)}."
        )
    return positions


def _spelling(label: object) -> str | None:
    if label is None or label != label:
        return None
    return str(int(label) if isinstance(label, float) and label.is_integer() else label).strip().casefold() or None


def _partitions_in_order(spellings: dict[Any, str | None], order: Sequence[object]) -> dict[Any, int]:
    exact = {str(label): partition for partition, label in enumerate(order)}
    loose = {_spelling(label): partition for partition, label in enumerate(order)}
    return {
        label: exact.get(str(label), loose[spelling])
        for label, spelling in spellings.items()
        if spelling is not None and spelling in loose
    }


def _refuse_unlabelled(spellings: dict[Any, str | None], sizes: dict[Any, int], where: str) -> None:
    if rows := sum(sizes[label] for label, spelling in spellings.items() if spelling is None):
        raise LeakageInputError(
            f"In {where}, the label is missing for {count(rows, 'row')}. "
            "Fill it in, remove rows that are not data (such as units or totals), or list the labels in `order` to "
            "leave other rows out."
        )


def _refuse_too_many(folds: int, where: str) -> None:
    if folds > MOST_FOLDS:
        raise LeakageInputError(f"There are more than {MOST_FOLDS:,} folds in {where}. Audit a part of them.")


def _partitions_of_folds(
    spellings: dict[Any, str | None], sizes: dict[Any, int], where: str
) -> tuple[list[str], dict[Any, int]]:
    _refuse_unlabelled(spellings, sizes, where)
    names = sorted({str(spelling) for spelling in spellings.values()}, key=_natural_order)
    _refuse_too_many(len(names), where)
    if len(names) < 2:
        raise LeakageInputError(f"Cross-validation needs two folds or more, and {where} has {len(names)}.")
    return names, {label: names.index(str(spelling)) for label, spelling in spellings.items()}


def _natural_order(name: str) -> list[Any]:
    parts = re.split(r"((?:^-)?\d+)", name)
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]


def _partitions_of_usual_labels(
    spellings: dict[Any, str | None], sizes: dict[Any, int], where: str
) -> tuple[list[str], dict[Any, int]]:
    _refuse_unlabelled(spellings, sizes, where)
    stage_of = {spelling: stage for stage, usual in enumerate(USUAL_LABELS) for spelling in usual}
    if unknown := sorted(str(label) for label, spelling in spellings.items() if spelling not in stage_of):
        raise LeakageInputError(
            f"Unknown split {verb(len(unknown), 'label', 'labels')} {listing(unknown)} in {where}. Use train, "
            "validation and test, or list your labels, earliest first, in `order`. For cross-validation folds, name "
            "the column in `fold`."
        )
    named = {stage_of[spelling]: spelling for spelling in sorted(map(str, spellings.values()), reverse=True)}
    named.setdefault(0, "train")
    if len(named) == 1:
        named[2] = "test"
    stages = sorted(named)
    partitions = {label: stages.index(stage_of[str(spelling)]) for label, spelling in spellings.items()}
    return [named[stage] for stage in stages], partitions


def _pairs(names: list[str], sizes: list[int], policy: Policy) -> list[Pair]:
    against_all_others = policy.fold and "future" not in policy.goals
    pairs = []
    for partition, name in enumerate(names):
        train = [other for other in range(len(names) if against_all_others else partition) if other != partition]
        middle = not policy.fold and partition < len(names) - 1
        if train:
            pairs.append(
                Pair(tuple(train), (partition,), name, sum(sizes[other] for other in train), sizes[partition], middle)
            )
    return pairs

"""Steps and their data, run in memory. A plain function is a pipeline of one step."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from sensorleak_dagster.dataset.layout import USUAL_LABELS, arrange
from sensorleak_dagster.dataset.sides import column_and_label
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.replay.altering import altered
from sensorleak_dagster.replay.blocks import TIME, Block, Path, Reader, factorize, map_leaves, to_pandas
from sensorleak_dagster.replay.matching import (
    POSITION,
    borrow_keys,
    identifies_rows,
    last_splits,
    sides_by_keys,
    streams_of,
)
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.wording import cause, quote

# The name of a value, and the path to a block in it.
Place = tuple[str, Path]
# Some thirty runs on this many rows cost less than one run on a million.
MOST_ROWS = 20_000
_MOST_STREAMS = 6


class CannotReplay(Exception):
    """The message is a sentence on why nothing can be concluded."""


@dataclass(frozen=True)
class Step:
    """`call` takes the values named in `inputs`, and gives those named in `outputs`."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    call: Callable[..., Sequence[Any]]


@dataclass
class Run:
    values: dict[str, Any] = field(default_factory=dict)
    blocks: dict[str, dict[Path, Block]] = field(default_factory=dict)

    def of(self, names: Any) -> dict[Place, Block]:
        return {(name, path): block for name in names for path, block in self.blocks[name].items()}


@dataclass
class Pipeline:
    """`steps` are in order, and `results` are their outputs that are judged.

    `splits` gives each value that holds a split its label, or None if it holds them all. `stored` has those as they
    were really built. With `after_splits` the steps read the splits, so they may learn from all but the last.
    """

    steps: Sequence[Step]
    sources: Mapping[str, Any]
    results: Sequence[str]
    policy: Policy
    splits: Mapping[str, Any] = field(default_factory=dict)
    stored: Mapping[str, Any] = field(default_factory=dict)
    after_splits: bool = False

    def __post_init__(self) -> None:
        self.parents = {name: step.inputs for step in self.steps for name in step.outputs}
        self.span: tuple[float, ...] = ()
        self.makes_splits = bool(self.splits) and self.splits.keys() <= self.parents.keys()

    def prepare(self) -> Run:
        """Read the sources and the stored splits. Gives the sources, each row with its side where that is known."""
        self.reader = Reader(self.policy, self._side_numbers())
        run = self.start(self.sources)
        blocks = run.of(self.sources).values()
        if times := [block.keys[TIME] for block in blocks if TIME in block.keys and block.rows]:
            first, last = min(map(np.nanmin, times)), max(map(np.nanmax, times))
            self.span = (2 * first - last, 2 * last - first)
        self.known = [block for name, value in self.stored.items() for block in self._read(name, value).values()]
        for block in blocks:
            block.sides = block.sides if block.labelled else sides_by_keys(block, self.known)
        return run

    def _side_numbers(self) -> dict[str, int]:
        policy = self.policy
        if policy.fold:
            # Only the last fold is held out.
            folds = [
                fold for each in self.stored.values() for fold in factorize(to_pandas(each)[policy.fold])[1].tolist()
            ]
            layout = arrange(dict.fromkeys(folds, 1), policy, "the folds")[0]
            return {label.casefold(): int(label == layout.labels[-1]) for label in layout.labels}
        stages = [[str(label).casefold()] for label in policy.order] if policy.order else USUAL_LABELS
        return {label: number for number, labels in enumerate(stages) for label in labels}

    def _read(self, name: str, value: Any) -> dict[Path, Block]:
        holds_split = self.splits.get(name, "") is None or (self.after_splits and name in self.parents)
        blocks = self.reader.read(value, name, self.splits.get(name), holds_split=holds_split)
        for block in blocks.values() if self.span and name not in self.sources else ():
            # A step may turn the time into another unit. Its rows are then matched as if they had none.
            if TIME in block.keys and block.rows and not self.span[0] <= np.nanmedian(block.keys[TIME]) <= self.span[1]:
                del block.keys[TIME]
        return blocks

    def has_ids(self, block: Block) -> bool:
        return identifies_rows(block, self.policy.row_id)

    def start(self, values: Mapping[str, Any]) -> Run:
        """The sources alone, each row with a key."""
        run = Run(dict(values), {name: self._read(name, value) for name, value in values.items()})
        for (name, _), block in run.of(values).items():
            if not (block.is_state or self.has_ids(block)):
                borrow_keys(block, [each for each in run.blocks[name].values() if TIME in each.keys])
            if not (block.is_state or self.has_ids(block)):
                side = block.sides[0] if block.labelled and block.sides is not None and block.rows else ""
                block.keys[f"{POSITION} {block.rows} {side}"] = np.arange(block.rows, dtype=np.float64)
        return run

    def run(self, given: Run, base: Run | None = None) -> Run:
        """Run every step or, with `base`, those that follow from the values in `given`."""
        run = Run({**(base or given).values, **given.values}, {**(base or given).blocks, **given.blocks})
        changed = set(given.values)
        for step in self.steps:
            if base and changed.isdisjoint(step.inputs):
                continue
            try:
                # A step may change its input in place.
                results = step.call(*(map_leaves(run.values[name], lambda _, x: deepcopy(x)) for name in step.inputs))
                run.values |= dict(zip(step.outputs, results, strict=True))
                run.blocks |= {name: self._read(name, run.values[name]) for name in step.outputs}
            except (CannotReplay, LeakageInputError, KeyboardInterrupt):
                raise
            # Polars panics, and `sys.exit`, are no `Exception`.
            except BaseException as error:
                raise CannotReplay(f"{quote(step.outputs[0])} failed with {cause(error)}.") from error
            changed.update(step.outputs)
            for (name, _), block in run.of(step.outputs).items():
                if not (block.is_state or self.has_ids(block)):
                    donors = list(filter(self.has_ids, run.of([name, *step.inputs, *step.outputs]).values()))
                    borrow_keys(block, donors)
                    if self.after_splits and block.sides is None:
                        borrow_keys(block, last_splits(donors))
                if self.after_splits and block.sides is None and not block.is_state:
                    block.sides = self._sides_by_name(name, block)
        return run

    def _sides_by_name(self, name: str, block: Block) -> Array | None:
        """Rows that say nothing else are in the split that their asset is named after, as `test_windows` is."""
        named = column_and_label(name, list(self.reader.side_of))
        return named and np.full(block.rows, self.reader.side_of[named[1]])

    def edit(self, run: Run, rows: Mapping[Place, Array], style: Any, wanted: Callable[[str], bool]) -> Run:
        """The values of `run` that have some of `rows`, with those altered or removed."""
        edited = Run()
        for name in dict.fromkeys(name for (name, _), mask in rows.items() if mask.any()):
            masks = {path: mask for (each, path), mask in rows.items() if each == name}
            try:
                edited.values[name] = altered(run.values[name], run.blocks[name], masks, style, wanted)
            except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
                raise CannotReplay(f"{quote(name)} could not be altered: {cause(error)}.") from error
            edited.blocks[name] = self._read(name, edited.values[name])
            for path, block in edited.blocks[name].items():
                old = run.blocks[name][path]
                kept = ~masks[path] if style == "remove" and path in masks else slice(None)
                block.keys, block.dated = {key: values[kept] for key, values in old.keys.items()}, old.dated
                block.sides = None if old.sides is None else old.sides[kept]
        return edited

    def surplus_rows(self, blocks: Mapping[Place, Block]) -> dict[Place, Array]:
        """What to leave out of large sources: all but a few streams, and all but the rows where the splits meet."""
        rows = max((block.rows for block in blocks.values()), default=0)
        if rows <= MOST_ROWS:
            return {}
        main = max(blocks.values(), key=lambda block: block.rows)
        ids = [name for name in self.reader.ids if name in main.keys]
        sides = np.zeros(main.rows, np.int64) if main.sides is None else main.sides
        streams, distinct = factorize(streams_of(main, ids))
        # Streams that start on the same side are drawn from in equal shares, so the splits keep their proportions.
        sizes, first_sides = np.bincount(streams), sides[np.unique(streams, return_index=True)[1]]
        share = max(MOST_ROWS / rows, _MOST_STREAMS / len(distinct))
        chosen = np.concatenate(
            [
                (each := np.flatnonzero(first_sides == side))[: round(share * len(each)) or 1]
                for side in set(first_sides)
            ]
        )
        share, kept = min(MOST_ROWS / sizes[chosen].sum(), 1), np.isin(streams, chosen)
        at = np.flatnonzero(kept)
        at = at[np.lexsort((main.keys[TIME][at] if TIME in main.keys else at, sides[at], streams[at]))]
        for stretch in np.split(at, np.flatnonzero(np.diff(streams[at]) | np.diff(sides[at])) + 1):
            length = int(np.ceil(share * len(stretch)))
            kept[stretch[length:] if sides[stretch[0]] else stretch[:-length]] = False
        surplus = {}
        for place, block in blocks.items():
            if block.rows == rows and (block is main or TIME not in block.keys):
                surplus[place] = ~kept
            elif block.rows > MOST_ROWS and block.keys.keys() & main.keys.keys():
                # Another large source keeps the rows of the same streams and times.
                marked = Block(rows, keys=main.keys, dated=main.dated, sides=(~kept).astype(np.int64))
                if (left_out := sides_by_keys(block, [marked])) is not None:
                    surplus[place] = left_out == 1
        return surplus

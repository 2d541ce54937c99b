"""Runs on the data as it is: what is random, which split each row is in, and how another run differs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from sensorleak_dagster.replay.altering import can_alter
from sensorleak_dagster.replay.blocks import TIME, Block, map_leaves, stem
from sensorleak_dagster.replay.matching import (
    differs,
    has_repeated_key,
    names_groups,
    names_rows,
    pairs,
    sides_by_keys,
    streams_of,
)
from sensorleak_dagster.replay.pipeline import CannotReplay, Pipeline, Place, Run
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.wording import listing, quote

FUTURE, HELDOUT, LAST, OWN_TARGET, HORIZON = "future", "held-out", "last split", "own target", "horizon"
# Stands for a column where the rows themselves came or went.
ROWS = "(which rows are kept)"
UNMATCHED = (
    "The rows of {} cannot be matched from one run to the next: keep the `time` and `entity` columns in the output, "
    "or the index, or the number and order of the rows."
)
_MOST_TRACED = 24

# Picks the rows of a block that must not move, or gives None if it cannot tell.
Guard = Callable[[Block], Array | None]
Column = tuple[Place, str]


@dataclass(frozen=True)
class Move:
    """The `rows` of `before` whose `column` changed, and their new `values`. Alteration began at the time `cut`."""

    rule: str
    name: str
    column: str
    before: Block
    rows: Array
    values: Array | None = None
    cut: float | None = None
    removed: bool = False


class Baseline:
    """`base` is the unchanged run. `held` has each source's held-out rows. `doubts` say what was not examined."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.policy = pipeline, pipeline.policy
        self.base, self.runs, self.source_rows, self.rows = Run(), 0, 0, 0
        self.is_sample = self.is_split = False
        self.held: dict[Place, Array] = {}
        self.doubts: list[str] = []
        self.unaltered: list[str] = []
        # Source columns that are ids, though the policy does not name them.
        self.ids: set[str] = set()
        # Source columns that have gaps, which a sample may lack.
        self.gappy: set[str] = set()
        self.random: set[Column] = set()
        # The outputs that any alteration has changed, and those whose rows could be compared.
        self.responsive: set[str] = set()
        self.compared: set[Place] = set()

    def _run(self, given: Run, base: Run | None = None) -> Run:
        self.runs += 1
        return self.pipeline.run(given, base)

    def _run_unchanged(self) -> None:
        pipeline = self.pipeline
        self.start = pipeline.prepare()
        self.reader = pipeline.reader
        fixed: set[Place] = set()
        for name, value in pipeline.sources.items():
            map_leaves(value, lambda path, leaf, name=name: can_alter(leaf) or fixed.add((name, path)))  # type: ignore[misc,func-returns-value]
        blocks = {place: block for place, block in self.start.of(pipeline.sources).items() if not block.is_state}
        self.source_rows = sum(block.rows for block in blocks.values())
        self.ids = {name for block in blocks.values() for name, each in block.columns.items() if names_rows(each)}
        self.ids -= self.reader.targets
        self.places = [
            place for place, block in blocks.items() if fixed.isdisjoint((place[0], x) for x in block.leaves)
        ]
        if surplus := pipeline.surplus_rows({place: blocks[place] for place in self.places}):
            cut = pipeline.edit(self.start, surplus, "remove", bool)
            # Steps that count on the whole table, as by cutting at a fixed row, get the whole table.
            with suppress(CannotReplay):
                sample = Run(self.start.values | cut.values, self.start.blocks | cut.blocks)
                run = self._run(sample)
                if all(block.rows for block in run.of(pipeline.results).values()):
                    self.start, self.base, self.is_sample = sample, run, True
                    self.gappy = {
                        name
                        for block in blocks.values()
                        for name, each in block.columns.items()
                        if each.dtype.kind == "f" and pd.isna(each).any()
                    }
        self.base = self.base if self.base.values else self._run(self.start)
        self.outputs = self.base.of(pipeline.parents)
        self.sources = {place: self.base.blocks[place[0]][place[1]] for place in self.places}
        timed = [name for (name, _), block in self.outputs.items() if TIME in block.keys]
        if timed and pipeline.splits and not pipeline.span:
            raise CannotReplay(
                f"{quote(timed[0])} makes {quote(self.policy.time)} from other columns, so the later rows of its input "
                "are not known. Leave that step out."
            )
        self._note_random()
        self._forget_reordered()
        for (name, _), block in self.sources.items():
            self._take_renamed_ids(name, block)
            streams = streams_of(block, self.reader.ids)
            self.ids |= {
                each for each in block.columns if not self._is_label(each) and names_groups(block, each, streams)
            }

    def _take_renamed_ids(self, name: str, block: Block) -> None:
        """A source whose ids get the policy's names only in the first step."""
        for child in self.base.of(each for each, parents in self.pipeline.parents.items() if name in parents).values():
            for key in child.keys.keys() & set(self.reader.ids) - block.keys.keys():
                if TIME in block.keys and np.array_equal(block.keys[TIME], child.keys.get(TIME, ()), equal_nan=True):
                    block.keys[key] = child.keys[key]

    def _note_random(self) -> None:
        moves = self._compare(self.base, self._run(self.start), "", every_row)
        # A stamp such as the time of the run does no harm if it is ignored, or dropped on the way.
        counted = [move for move in moves.values() if move.column not in (self.policy.ignore or ())]
        final = {move.column for move in counted if move.name in self.pipeline.results}
        if (final or any(move.column == ROWS for move in counted)) and not self.doubts:
            name = next((move for move in counted if move.column in final), counted[0]).name
            columns = listing(dict.fromkeys(move.column for move in counted if move.name == name))
            advice = "its step" if self.pipeline.splits else "the function"
            self.doubts.append(f"Two runs on the same rows differ in {columns} of {quote(name)}: seed {advice}.")
        self.random |= moves.keys()
        if any(column == ROWS for _, column in moves):
            raise CannotReplay("Until then, no rows can be compared.")

    def _forget_reordered(self) -> None:
        """A step whose output stays the same for reversed input sorts its rows, so their places say nothing."""
        borrowed = {place: block for place, block in self.outputs.items() if block.borrowed and TIME in block.keys}
        if not borrowed or all(self._in_order(block) for block in self.sources.values()):
            return
        reverse = {name: map_leaves(self.start.values[name], _reversed) for name, _ in self.places}
        with suppress(CannotReplay):
            backwards = self._run(self.pipeline.start(self.start.values | reverse)).of(self.pipeline.parents)
            for place, block in borrowed.items():
                other = backwards.get(place, Block(0))
                if other.rows != block.rows or np.array_equal(block.keys[TIME], other.keys.get(TIME, [])):
                    continue
                values = [(block.values(name), other.values(name)) for name in block.columns if name in other.columns]
                if any(not differs(one, two).any() and differs(one, one[::-1]).any() for one, two in values):
                    self.doubts.append(UNMATCHED.format(quote(place[0])))
                    self.random |= {(place, name) for name in (*block.columns, ROWS)}

    def _in_order(self, block: Block) -> bool:
        return block.keys.keys() <= {TIME} and bool((np.diff(block.keys.get(TIME, [0])) >= 0).all())

    def _sides(self, block: Block) -> Array | None:
        if not block.labelled and (sides := sides_by_keys(block, self.known)) is not None:
            return sides
        return block.sides

    def _find_held_out(self) -> None:
        """Settle the split of every row, and which source rows may be altered."""
        pipeline = self.pipeline
        self.known = list(self.base.of(pipeline.splits).values()) if pipeline.makes_splits else pipeline.known
        labelled = [block for block in (*self.sources.values(), *self.known) if block.labelled and block.rows]
        numbers = sorted({side for block in labelled for side in np.unique(block.sides).tolist() if side >= 0})  # type: ignore[arg-type]
        self.is_split, self.numbers = len(numbers) > 1, numbers
        if pipeline.splits and not self.is_split:
            raise CannotReplay("The splits do not say which rows are train. Label them, or list the labels in `order`.")
        self.first_held = (numbers[-1 if pipeline.after_splits else 1]) if self.is_split else 0
        for block in (*self.sources.values(), *self.outputs.values()):
            block.sides = self._sides(block) if self.is_split else np.zeros(block.rows, np.int64)
        if pipeline.makes_splits and self.sources and all(block.sides is None for block in self.sources.values()):
            self._trace_sides()
        self.held = {
            place: block.sides >= self.first_held for place, block in self.sources.items() if block.sides is not None
        }
        self.rows = sum(len(mask) for mask in self.held.values())
        largest = max((block.rows for block in self.start.of(pipeline.sources).values()), default=0)
        lost = {place: block for place, block in self.start.of(pipeline.sources).items() if place not in self.held}
        self.unaltered = list(dict.fromkeys(name for (name, _), block in lost.items() if not block.is_state))
        # A small table without times is a look-up table, and cannot hold the future.
        main = [name for (name, _), block in lost.items() if 2 * block.rows >= largest]
        if main or not (pipeline.after_splits or any(mask.any() for mask in self.held.values())):
            raise CannotReplay(
                f"Cannot tell which rows of {listing(dict.fromkeys(main or pipeline.sources))} are held out. Start at "
                "a table or NumPy array that has the splits' `time`, `entity` or `row_id`, or list every step up to "
                "the splits."
            )

    def _trace_sides(self) -> None:
        """Without keys, the split is tried as one by time, then as one by stream, and then row by row."""
        main = max(self.sources.values(), key=lambda block: block.rows)
        alike = [place for place, block in self.sources.items() if block.rows == main.rows]
        order = np.argsort(main.keys.get(TIME, np.arange(main.rows)), kind="stable")
        random, sides, last = np.random.default_rng(0), np.full(main.rows, -1), self.numbers[-1]

        def traced(rows: Array) -> set[int]:
            sides[rows] = [self._side_of_row(alike, np.arange(main.rows) == row) for row in rows]
            return set(sides[rows].tolist()) - {-1}

        final = np.concatenate([block.sides for block in self.known if block.sides is not None])
        # The margin allows for windows and dropped rows, which blur where the last split starts.
        tail = order[-max(int(0.8 * main.rows * (final == last).mean()), 1) :]
        streams = streams_of(main, self.reader.ids)
        names = pd.unique(streams)[::-1][:_MOST_TRACED]
        by_stream = [traced(random.choice(order[streams[order] == each], 2)) for each in names if len(names) > 1]
        if max(map(len, by_stream), default=0) == 1 and {last} in by_stream and {self.numbers[0]} in by_stream:
            for name, found in zip(names, by_stream, strict=True):
                sides[streams == name] = min(found, default=-1)
        elif traced(random.choice(tail, 5)) == {last}:
            sides[:], sides[tail] = self.numbers[0], last
        else:
            traced(random.choice(order, _MOST_TRACED))
        for place in alike:
            self.sources[place].sides = sides
        for block in self.outputs.values():
            block.sides = sides_by_keys(block, [main]) if block.sides is None else block.sides

    def _side_of_row(self, places: list[Place], row: Array) -> int:
        """A source row is in the split of the row that changes most when it alone is altered."""
        run = self._run(self.pipeline.edit(self.base, dict.fromkeys(places, row), "up", self._is_input), self.base)
        changes = [(0.0, -1)]
        for move in self._compare(self.base, run, "", every_row).values():
            if move.name in self.pipeline.splits and move.values is not None and move.before.sides is not None:
                sizes = np.nan_to_num(np.abs(move.values - move.before.values(move.column)[move.rows]))
                sizes = sizes.reshape(len(move.rows), -1).max(axis=1)
                changes.append((sizes.max(), move.before.sides[move.rows[sizes.argmax()]]))
        return max(changes)[1]

    def _is_label(self, column: str) -> bool:
        return stem(column) in self.reader.targets

    def _is_alterable(self, column: str) -> bool:
        return column not in self.reader.roles and column not in self.ids

    def _is_input(self, column: str) -> bool:
        return self._is_alterable(column) and not self._is_label(column)

    def _compare(self, base: Run, run: Run, rule: str, guard: Guard, *, removed: bool = False) -> dict[Column, Move]:
        """What differs between two runs in the rows that `guard` picks, in the order of the steps."""
        moves, others = {}, run.of(self.pipeline.parents)
        for place, before in base.of(self.pipeline.parents).items():
            after = others.get(place, Block(0))
            if after is before:
                self.compared |= {place} if rule in (HELDOUT, LAST) else set()
                continue
            guarded = None if (place, ROWS) in self.random else guard(before)
            same = pairs(before, after) if self.pipeline.has_ids(before) or before.rows == after.rows else None
            if place[0] not in self.responsive and rule and _has_changed(before, after):
                self.responsive.add(place[0])
            if removed and guarded is not None:
                # Rows of one key may be sorted another way in a shorter table.
                guarded = guarded & ~has_repeated_key(before)
            if guarded is None or not guarded.any() or (removed and same is None):
                continue
            found = partial(Move, rule, place[0], before=before, removed=removed)
            if same is None:
                moves[place, ROWS] = found(ROWS, rows=np.flatnonzero(guarded))
                continue
            if len(same[0]) < max(before.rows, after.rows):
                after.sides = self._sides(after) if rule and self.is_split else after.sides
                lost, gained = (
                    _unpaired(each, guard(each), rows) for each, rows in zip((before, after), same, strict=True)
                )
                if len(lost) or len(gained):
                    moves[place, ROWS] = found(
                        ROWS, rows=lost if len(lost) else _nearest(before, guarded, after, gained)
                    )
            ours, theirs = (rows[guarded[same[0]]] for rows in same)
            has_place = self.pipeline.has_ids(before) or (self.is_split and before.sides is not None)
            if rule and len(ours) and (has_place or before.is_state or self.pipeline.after_splits):
                self.compared.add(place)
            for column in dict.fromkeys([*before.columns, *after.columns]):
                if (place, column) in self.random or not len(ours):
                    continue
                if column in before.columns and column in after.columns:
                    old, new = before.values(column)[ours], after.values(column)[theirs]
                    if (moved := differs(old, new, is_state=before.is_state)).any():
                        values = new[moved] if old.shape == new.shape else None
                        moves[place, column] = found(column, rows=ours[moved], values=values)
                    continue
                # A column that says nothing of these rows, such as the dummy of a later category, may come and go.
                lone = before.values(column)[ours] if column in before.columns else after.values(column)[theirs]
                if before.is_state or len(np.unique(lone)) > 1:
                    moves[place, column] = found(column, rows=ours)
        return moves

    def _has_same_train(self, base: Run, run: Run, *, labels: bool = True) -> bool:
        """A split by shares moves when rows come or go. A stratified one moves with the labels."""
        pipeline = self.pipeline
        if not self.is_split or pipeline.after_splits:
            return True
        others = run.of(pipeline.parents)
        for place, before in base.of(pipeline.results).items():
            after = others.get(place, Block(0))
            if before.is_state or before.sides is None or after is before:
                continue
            train = before.sides == self.numbers[0]
            if before.rows != after.rows and (
                not pipeline.has_ids(before) or (pipeline.splits and not before.labelled)
            ):
                return False
            if (same := pairs(before, after)) is None or len(_unpaired(before, train, same[0])):
                return False
            if before.labelled and after.sides is not None:
                now = after.sides == self.numbers[0]
                if (train[same[0]] != now[same[1]]).any() or len(_unpaired(after, now, same[1])):
                    return False
            ours, theirs = (rows[train[same[0]]] for rows in same)
            for label in filter(self._is_label, before.columns.keys() & after.columns.keys() if labels else ()):
                moved = differs(before.values(label)[ours], after.values(label)[theirs])
                # The last labels of train may reach into the altered rows. If nearly all moved, they were rescaled.
                # Rows without keys show by their classes that they were drawn anew.
                is_class = not np.nan_to_num(before.values(label) % 1).any()
                if moved.any() and (moved.mean() < 0.95 if pipeline.has_ids(before) else is_class):
                    return False
        return True


def every_row(block: Block) -> Array:
    return np.full(block.rows, True)


def _unpaired(block: Block, picked: Array | None, paired: Array) -> Array:
    left = np.full(block.rows, False) if picked is None else picked.copy()
    left[paired] = False
    for key in block.keys.values():
        left &= ~np.isnan(key)
    return np.flatnonzero(left)


def _nearest(block: Block, picked: Array, other: Block, rows: Array) -> Array:
    """The one of the `picked` rows that stands for some `rows` which only `other` has."""
    candidates = np.flatnonzero(picked)
    if TIME not in block.keys or TIME not in other.keys:
        return candidates[:1]
    return candidates[np.argsort(np.abs(block.keys[TIME][candidates] - other.keys[TIME][rows].min()))[:1]]


def _has_changed(before: Block, after: Block) -> bool:
    return (before.rows, list(before.columns)) != (after.rows, list(after.columns)) or any(
        differs(before.values(name), after.values(name), is_state=before.is_state).any() for name in before.columns
    )


def _reversed(_: object, leaf: object) -> object:
    if hasattr(leaf, "iloc"):
        return leaf.iloc[::-1].reset_index(drop=leaf.index.name is None)  # type: ignore[attr-defined]
    return leaf.reverse() if hasattr(leaf, "lazy") else leaf[::-1] if can_alter(leaf) else leaf  # type: ignore[attr-defined,index]

"""Alter some source rows, run the steps again, and see what moved that should not have."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from sensorleak_dagster.replay.altering import Style, can_alter
from sensorleak_dagster.replay.blocks import TIME, Block, map_leaves, stem
from sensorleak_dagster.replay.matching import differs, has_repeated_keys, pairs, sides_by_keys, streams_of
from sensorleak_dagster.replay.pipeline import CannotReplay, Pipeline, Place, Run
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.wording import listing, quote

FUTURE, HELDOUT, LAST, OWN_TARGET, HORIZON = "future", "held-out", "last split", "own target", "horizon"
# Stands for a column where the rows themselves came or went.
ROWS = "(which rows are kept)"
# A look-ahead may show at only some times, as a nearest-value join's does. So the cuts are a run of neighbours, then
# ever wider apart, and then at shares of the whole that no period divides.
_NEAR_CUTS = (0, 1, 2, 3, 6, 10, 17, 29)
_FAR_CUTS = (0.618, 0.854, 0.472, 0.708, 0.944, 0.562)
_MOST_TRACED = 24
_UNMATCHED = (
    "The rows of {} cannot be matched from one run to the next: keep the `time` and `entity` columns in the output, "
    "or the index, or the number and order of the rows."
)

Rows = Mapping[Place, Array]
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


@dataclass
class Trial:
    """One altered run against its base."""

    run: Run
    moves: dict[Column, Move] = field(default_factory=dict)
    # False if train itself changed, so that what is fitted on train may rightly move.
    same_train: bool = True
    # The harsher run that came first, and changed train.
    harsher: "Trial | None" = None


class Replay:
    """After `examine`: `leaks` holds what moved wrongly, and `doubts` say what could not be examined."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.policy = pipeline, pipeline.policy
        self.leaks: list[Move] = []
        self.doubts: list[str] = []
        self.unaltered: list[str] = []
        self.random: set[Column] = set()
        self.fitted: set[Column] = set()
        self.responsive: set[str] = set()
        self.compared: set[Place] = set()
        self.far_labels: list[list[Move]] = []
        self.base, self.runs, self.source_rows, self.rows, self.held = Run(), 0, 0, 0, {}
        self.cleared = self.is_sample = self.is_split = False

    def examine(self, each: Callable[[list[Callable[[], None]]], object]) -> None:
        """`each` calls the experiments in order, and shows its progress."""
        try:
            self._run_unchanged()
            self._find_held_out()
            each(list(self._experiments()))
            # Coarse randomness can agree twice by chance.
            if self.leaks:
                self._note_random()
                self.leaks = [move for move in self.leaks if (move.name, move.column) not in self._random_names]
            self._note_unexamined()
        except CannotReplay as error:
            self.doubts.append(str(error))

    def _run(self, given: Run, base: Run | None = None) -> Run:
        self.runs += 1
        return self.pipeline.run(given, base)

    def _run_unchanged(self) -> None:
        pipeline = self.pipeline
        pipeline.prepare()
        self.reader, self.start = pipeline.reader, pipeline.start(pipeline.sources)
        fixed: set[Place] = set()
        for name, value in pipeline.sources.items():
            map_leaves(value, lambda path, leaf, name=name: can_alter(leaf) or fixed.add((name, path)))  # type: ignore[misc,func-returns-value]
        blocks = {place: block for place, block in self.start.of(pipeline.sources).items() if not block.is_state}
        self.source_rows = sum(block.rows for block in blocks.values())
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
        self.base = self.base if self.base.values else self._run(self.start)
        self.outputs = self.base.of(pipeline.parents)
        self.sources = {place: self.base.blocks[place[0]][place[1]] for place in self.places}
        self._note_random()
        self._forget_reordered()

    @property
    def _random_names(self) -> set[tuple[str, str]]:
        return {(name, column) for (name, _), column in self.random}

    def _note_random(self) -> None:
        moves = self._compare(self.base, self._run(self.start), "", _every_row)
        if moves and not self.random:
            name = next(iter(moves.values())).name
            columns = listing(dict.fromkeys(move.column for move in moves.values() if move.name == name))
            advice = "its step" if self.pipeline.splits else "the function"
            self.doubts.append(f"Two runs on the same rows differ in {columns} of {quote(name)}: seed {advice}.")
        self.random |= moves.keys()
        self.fitted |= moves.keys()
        if any(column == ROWS for _, column in moves):
            self.leaks = []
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
                    self.doubts.append(_UNMATCHED.format(quote(place[0])))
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
        """Without keys, a source row is in the split of the row that changes most when it alone is altered."""
        main = max(self.sources.values(), key=lambda block: block.rows)
        order = np.argsort(main.keys.get(TIME, np.arange(main.rows)), kind="stable")
        alike = [place for place, block in self.sources.items() if block.rows == main.rows]
        final = np.concatenate([block.sides for block in self.known if block.sides is not None])
        # The margin allows for windows and dropped rows, which blur where the last split starts.
        tail = order[-max(int(0.8 * main.rows * (final == self.numbers[-1]).mean()), 1) :]
        random, sides = np.random.default_rng(0), np.full(main.rows, -1)
        for number, row in enumerate([*random.choice(tail, 5), *random.choice(order, _MOST_TRACED)]):
            if number == 5 and set(sides.tolist()) == {-1, self.numbers[-1]}:
                sides[tail] = self.numbers[-1]
                break
            rows = dict.fromkeys(alike, np.arange(main.rows) == row)
            run = self._run(self.pipeline.edit(self.base, rows, "up", self._is_input), self.base)
            largest = 0.0
            for move in self._compare(self.base, run, "", _every_row).values():
                if move.name in self.pipeline.splits and move.values is not None and move.before.sides is not None:
                    old = move.before.values(move.column)
                    sizes = np.nan_to_num(np.abs(move.values - old[move.rows])).reshape(len(move.rows), -1).max(axis=1)
                    if sizes.max() > largest:
                        largest, sides[row] = sizes.max(), move.before.sides[move.rows[sizes.argmax()]]
        for place in alike:
            self.sources[place].sides = sides

    def _is_label(self, column: str) -> bool:
        return stem(column) in self.reader.targets

    def _is_alterable(self, column: str) -> bool:
        return column not in self.reader.roles

    def _is_input(self, column: str) -> bool:
        return self._is_alterable(column) and not self._is_label(column)

    def _experiments(self) -> Iterator[Callable[[], None]]:
        if self.is_split:
            yield self._alter_train
            if not self.pipeline.splits:
                yield partial(self._hold_out, self.first_held, "remove")
            for first in sorted({self.first_held, self.numbers[-1]}):
                yield from (partial(self._hold_out, first, style) for style in ("up", "down"))
        timed = {place: self.sources[place].keys[TIME] for place in self.held if TIME in self.sources[place].keys}
        has_rows = not self.pipeline.after_splits or any(
            block.keys for block in self.base.of(self.pipeline.results).values()
        )
        if has_rows and any(self.held[place].any() for place in timed):
            yield from self._future_experiments(timed)
        if has_rows and self.policy.targets:
            yield from (partial(self._alter_own_target, share, style) for share, style in ((0.5, "up"), (0.8, "down")))

    def _future_experiments(self, times: Rows) -> Iterator[Callable[[], None]]:
        """Only held-out rows are altered, because a fit on train rightly lets later train rows change earlier ones."""
        kinds: dict[tuple[str, ...], list[Array]] = {}
        for place, each in times.items():
            kinds.setdefault(tuple(self.sources[place].columns), []).append(each[self.held[place] & ~np.isnan(each)])
        by_kind = [np.unique(np.concatenate(each))[0 if self.is_split else 1 :] for each in kinds.values()]
        moments, *sparser = sorted(by_kind, key=len, reverse=True)
        if not len(moments):
            raise CannotReplay(f"There are too few different times in {quote(self.policy.time)} to alter a future.")
        last = len(moments) - 1
        cuts = [moments[int(share * last)] for share in _FAR_CUTS]
        cuts += [moments[min(last // 4 + step, last)] for step in _NEAR_CUTS]
        cuts += [each[int(share * len(each))] for each in sparser if len(each) for share in (0.4, 0.7)]
        for number, cut in enumerate(dict.fromkeys(cuts)):
            yield partial(self._alter_future, cut, "down" if number % 2 else "up")
        yield from (partial(self._remove_future, cut) for cut in dict.fromkeys(cuts[:2]))
        # A fill or an interpolation shows only just after a gap, so gaps like the data's own are made before a cut.
        at = int(_FAR_CUTS[0] * last)
        yield partial(self._alter_after_gap, times, moments[max(at - 2, 0)], moments[at], "gap")
        steps = np.concatenate([self._steps(self.sources[place]) for place in times])
        if len(steps) and steps.max() > 1.5 * np.median(steps):
            start = max(moments[at] - steps.max(), moments[at // 2])
            yield partial(self._alter_after_gap, times, start, moments[at], "remove")

    def _steps(self, block: Block) -> Array:
        """The time from each row to the next of its stream."""
        streams = streams_of(block, self.reader.ids)
        order = np.lexsort((block.keys[TIME], streams))
        steps = np.diff(block.keys[TIME][order])[np.diff(streams[order]) == 0]
        return steps[steps > 0]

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
            if guarded is None or not guarded.any() or (removed and (same is None or has_repeated_keys(before))):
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
                    moves[place, ROWS] = found(ROWS, rows=lost if len(lost) else np.flatnonzero(guarded)[:1])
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

    def _try(
        self,
        rule: str,
        rows: Rows,
        guard: Guard,
        style: Style,
        base: Run | None = None,
        only: Callable[[str], bool] | None = None,
    ) -> Trial:
        """An altered run. If it fails, or changes which rows are train, a milder one is tried."""
        base, trials, failure = base or self.base, [], None
        for each in (style,) if style == "remove" else (style, "mild"):
            try:
                run = self._run(self.pipeline.edit(base, rows, each, only or self._is_alterable), base)
            except CannotReplay as error:
                failure = failure or error
                continue
            moves = self._compare(base, run, rule, guard, removed=each == "remove")
            trials.append(Trial(run, moves, self._has_same_train(base, run), *trials))
            if trials[-1].same_train:
                return trials[-1]
        if not trials:
            raise CannotReplay(f"With altered rows, {failure}")
        return trials[0]

    def _has_same_train(self, base: Run, run: Run) -> bool:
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
            for label in filter(self._is_label, before.columns.keys() & after.columns.keys()):
                moved = differs(before.values(label)[ours], after.values(label)[theirs])
                # The last labels of train may reach into the altered rows. If nearly all moved, they were rescaled.
                if moved.any() and (moved.mean() < 0.95 or not pipeline.has_ids(before)):
                    return False
        return True

    def _alter_train(self) -> None:
        """Learn what is fitted on train, and look for a look-ahead that only train shows."""
        train = {place: (self.sources[place].sides >= 0) & ~held for place, held in self.held.items()}  # type: ignore[operator]
        ranks = {place: self.sources[place].keys.get(TIME, np.arange(len(mask))) for place, mask in train.items()}
        every = np.concatenate([ranks[place][mask] for place, mask in train.items()])
        if not len(every):
            return
        local: list[dict[Column, Move]] = []
        start = np.nanquantile(every, 0.3, method="lower")
        for share, style in ((0.45, "up"), (0.618, "down")):
            cut = np.nanquantile(every, share, method="lower")
            rows = {place: mask & (ranks[place] >= cut) for place, mask in train.items()}
            with suppress(CannotReplay):
                moves = self._try(FUTURE, rows, partial(_before, cut), style).moves  # type: ignore[arg-type]
                near = {
                    key: replace(move, cut=cut) for key, move in moves.items() if _only_just_before(move, start, cut)
                }
                self.fitted |= moves.keys() - near.keys()
                local.append(near)
            start = cut
        if len(local) == 2:
            self._blame({key: move for key, move in local[1].items() if key in local[0] and key not in self.fitted})

    def _hold_out(self, first: int, style: Style) -> None:
        rows = {place: self.sources[place].sides >= first for place in self.held}  # type: ignore[operator]
        rule = LAST if self.pipeline.after_splits or first > self.first_held else HELDOUT

        def guard(block: Block) -> Array | None:
            if block.sides is not None:
                return (block.sides >= 0) & (block.sides < first)
            # A fitted object may learn from validation.
            return _every_row(block) if first == self.numbers[-1] else None

        with self._noting_failure(style):
            trial = self._try(rule, rows, guard, style)
            self.cleared |= trial.same_train and style != "remove"
            self._judge(trial)

    def _later(self, base: Run, cut: float) -> Rows:
        blocks = {place: base.blocks[place[0]][place[1]] for place in self.held}
        return {
            place: (block.keys[TIME] >= cut) & (block.sides >= self.first_held)  # type: ignore[operator]
            for place, block in blocks.items()
            if TIME in block.keys
        }

    def _alter_future(self, cut: float, style: Style) -> None:
        with self._noting_failure(style):
            trial = self._try(FUTURE, self._later(self.base, cut), partial(_before, cut), style)
            self.cleared |= trial.same_train
            self._judge(trial, cut)
            if horizon := self.policy.horizon:
                edge = cut - getattr(horizon, "total_seconds", lambda: horizon)()
                far = {
                    key: replace(move, rule=HORIZON, cut=cut)
                    for key, move in trial.moves.items()
                    if self._is_label(move.column) and (move.before.keys[TIME][move.rows] < edge - 1e-6).any()
                }
                self.far_labels.append(self._culprits(far, labels=True) if trial.same_train else [])

    def _remove_future(self, cut: float) -> None:
        """Shows what reads how many rows follow, and look-ahead in windows that carry no time."""
        rows = self._later(self.base, cut)
        with self._noting_failure("remove"):
            short = self._try(FUTURE, rows, partial(_before, cut), "remove")
            self._judge(short, cut)
            untimed = [place for place, block in self.outputs.items() if TIME not in block.keys and not block.is_state]
            if untimed and (trial := self._try(FUTURE, rows, _every_row, "up")).same_train:
                streams = max(len(np.unique(streams_of(self.sources[place], self.reader.ids))) for place in rows)
                self._blame(self._too_few_kept(untimed, trial, short.run, streams))

    def _too_few_kept(self, places: list[Place], trial: Trial, short: Run, streams: int) -> dict[Column, Move]:
        """As many rows as can be made without the future must stay the same when it is altered."""
        moves = {}
        for place, column in [(each, name) for each in places for name in self.outputs[each].columns]:
            alike = [each for each in places if each[0] == place[0] and column in self.outputs[each].columns]
            rows = sum(self.outputs[each].rows for each in alike)
            made = sum(short.blocks[place[0]].get(path, Block(0)).rows for _, path in alike)
            if not 0 < made < rows or any((each, ROWS) in trial.moves for each in alike):
                continue
            self.compared.add(place)
            moved = sum(len(trial.moves[each, column].rows) for each in alike if (each, column) in trial.moves)
            # Unless each source row has a window, the last one of a stream, or of a split, may be made from a part.
            slack = 0 if rows > 0.9 * self.rows and len(alike) == 1 else streams * len(alike)
            if rows - moved < made - slack and (place, column) in trial.moves:
                moves[place, column] = replace(trial.moves[place, column], values=None)
        return moves

    def _alter_after_gap(self, times: Rows, start: float, cut: float, style: Style) -> None:
        rows = {place: self.held[place] & (each >= start) & (each < cut) for place, each in times.items()}
        with self._noting_failure("remove"):
            gappy = self._run(self.pipeline.edit(self.base, rows, style, self._is_alterable), self.base)
            for block in gappy.of(self.pipeline.parents).values():
                block.sides = self._sides(block) if self.is_split else np.zeros(block.rows, np.int64)
            trial = self._try(FUTURE, self._later(gappy, cut), partial(_before, cut), "up", gappy)
            trial.same_train &= self._has_same_train(self.base, gappy)
            self._judge(trial, cut)

    def _alter_own_target(self, share: float, style: Style) -> None:
        """Alter one held-out label, in the first value that has labels."""
        holders = [
            (place, block, label)
            for place, block in (self.sources | self.outputs).items()
            for label in list(filter(self._is_label, block.columns))[:1]
            if block.sides is not None and block.keys and (block.sides >= self.first_held).any()
        ]
        if not holders:
            return
        place, origin, label = holders[0]
        known = ~np.isnan(origin.values(label)).reshape(origin.rows, -1).any(axis=1)
        if not len(rows := np.flatnonzero((origin.sides >= self.first_held) & known)):  # type: ignore[operator]
            return
        row = rows[int(share * len(rows))]

        def own(block: Block) -> Array | None:
            shared = [block.keys[name] == key[row] for name, key in origin.keys.items() if name in block.keys]
            return np.all(shared, axis=0) if len(shared) == len(origin.keys) else None

        with self._noting_failure(style):
            altered = {place: (origin.sides >= self.first_held) & own(origin)}  # type: ignore[operator]
            trial = self._try(OWN_TARGET, altered, own, style, only=self._is_label)
            every = self._compare(self.base, trial.run, OWN_TARGET, _every_row)
            labels = [move for move in every.values() if self._is_label(move.column) and not self._is_lone(move)]
            # Where a step makes the label from later values of the column, the row's own value is a fair feature.
            time = origin.keys.get(TIME, np.full(origin.rows, -np.inf))[row]
            shifted = any(
                (move.before.keys[TIME][move.rows] < time).any() for move in labels if TIME in move.before.keys
            )
            if not shifted and (labels or not self.policy.horizon):
                self._judge(trial)

    @contextmanager
    def _noting_failure(self, style: Style) -> Iterator[None]:
        """A run with fewer rows may fail and leave no doubt, as filters refuse short streams."""
        try:
            yield
        except CannotReplay as error:
            if style != "remove" and not self.doubts:
                self.doubts.append(str(error))

    def _is_lone(self, move: Move) -> bool:
        """A function's only column is its feature, though it may bear the name of the label that it was made from."""
        return not self.pipeline.splits and len(self.outputs) == len(move.before.columns) == 1

    def _judge(self, trial: Trial, cut: float | None = None) -> None:
        if trial.harsher:
            self._judge(trial.harsher, cut)
        moves = {}
        for (place, column), move in trial.moves.items():
            if column == ROWS:
                is_wrong = self._drops_by_others(move, trial, cut)
            elif trial.same_train:
                is_wrong = True
            else:
                is_wrong = cut is not None and (place, column) not in self.fitted and _touches(move, cut)
            if is_wrong:
                moves[place, column] = replace(move, cut=cut)
        self._blame(moves, early=not trial.same_train)

    def _drops_by_others(self, move: Move, trial: Trial, cut: float | None) -> bool:
        """Whether a step kept or dropped rows far from any label's reach, and not just because the split moved."""
        parents, block = self.pipeline.parents[move.name], move.before
        if move.removed or move.rule == OWN_TARGET or not self.pipeline.has_ids(block):
            return self.pipeline.after_splits and not move.removed
        if self.pipeline.makes_splits and block.labelled:
            return False
        now = trial.run.of(parents)
        if any(now.get(place, Block(0)).rows != each.rows for place, each in self.base.of(parents).items()):
            return False
        if TIME not in block.keys:
            return True
        times = block.keys[TIME]
        return cut is not None and bool((times[move.rows] < np.nanmedian(times[times < cut])).any())

    def _blame(self, moves: Mapping[Column, Move], *, early: bool = False) -> None:
        self.leaks += self._culprits(moves, early=early)

    def _culprits(self, moves: Mapping[Column, Move], *, early: bool = False, labels: bool = False) -> list[Move]:
        """The moves of the first step on the way to a result that moved. A column that is dropped later harms nothing.

        With `early`, results could not all be compared, so a column counts wherever it moved.
        """
        pipeline, policy = self.pipeline, self.policy
        results = self.base.of(pipeline.results)
        final = {column for block in results.values() for column in block.columns}
        by_name: dict[str, list[Move]] = {}
        for move in moves.values():
            is_exempt = self._is_label(move.column) and not (labels or self._is_lone(move) or move.before.is_state)
            if not is_exempt and stem(move.column) not in (policy.ignore or ()):
                by_name.setdefault(move.name, []).append(move)

        def counts(move: Move) -> bool:
            block = move.before
            if block.sides is None and TIME not in block.keys and not pipeline.after_splits:
                # A summary of all rows harms nothing until rows are made from it.
                return move.name in pipeline.results and (block.is_state or move.rule == FUTURE)
            if move.name in pipeline.results:
                features = set(policy.features or ())
                return labels or move.column in (*features, ROWS) or features.isdisjoint(block.columns)
            children = self.base.of(name for name, parents in pipeline.parents.items() if move.name in parents)
            unseen = move.rule == FUTURE and any(TIME not in x.keys and not x.is_state for x in children.values())
            return unseen or move.column == ROWS or (early and move.column in final)

        name = next((name for name, each in by_name.items() if any(map(counts, each))), None)
        while name and (parent := next((each for each in pipeline.parents[name] if each in by_name), None)):
            name = parent
        found = by_name[name] if name else []
        return [move for move in found if counts(move)] or found

    def _note_unexamined(self) -> None:
        # A label counted in rows overshoots wherever readings are missing, so it must do so at most cuts.
        if 2 * sum(map(bool, self.far_labels)) > len(self.far_labels):
            self.leaks += [move for moves in self.far_labels for move in moves]
        if self.leaks:
            return
        results = self.base.of(self.pipeline.results)
        comparable = {name for name, _ in self.compared}
        if self.is_split and not self.cleared and not self.doubts:
            self.doubts.append("Each alteration changed which rows are train. Split by time or entity, not by values.")
        elif unmatched := [name for name in self._judged(results) if name not in comparable]:
            self.doubts.append(_UNMATCHED.format(listing(unmatched)))
        elif idle := [
            name for name in self._judged(results) if name not in self.responsive and not self._is_train(name)
        ]:
            self.doubts.append(f"No alteration of its inputs changed {listing(idle)}, so it is not made from them.")

    def _is_train(self, name: str) -> bool:
        return self.pipeline.splits.get(name) is not None

    def _judged(self, results: Mapping[Place, Block]) -> list[str]:
        """The results that have rows which must not move."""
        return list(
            dict.fromkeys(
                name
                for (name, _), block in results.items()
                if block.sides is None or not block.rows or (block.sides < self.first_held).any() or not self.is_split
            )
        )


def _every_row(block: Block) -> Array:
    return np.full(block.rows, True)


def _before(cut: float, block: Block) -> Array | None:
    return block.keys[TIME] < cut if TIME in block.keys else None


def _only_just_before(move: Move, start: float, cut: float) -> bool:
    """A look-ahead moves the rows next to the cut. A fit moves rows anywhere."""
    return move.column != ROWS and move.before.keys[TIME][move.rows].min() >= start and _touches(move, cut)


def _touches(move: Move, cut: float) -> bool:
    """Whether the last row before the cut moved."""
    times = move.before.keys[TIME]
    return times[move.rows].max() == times[times < cut].max()


def _unpaired(block: Block, picked: Array | None, paired: Array) -> Array:
    left = np.full(block.rows, False) if picked is None else picked.copy()
    left[paired] = False
    for key in block.keys.values():
        left &= ~np.isnan(key)
    return np.flatnonzero(left)


def _has_changed(before: Block, after: Block) -> bool:
    return (before.rows, list(before.columns)) != (after.rows, list(after.columns)) or any(
        differs(before.values(name), after.values(name), is_state=before.is_state).any() for name in before.columns
    )


def _reversed(_: object, leaf: object) -> object:
    if hasattr(leaf, "iloc"):
        return leaf.iloc[::-1].reset_index(drop=leaf.index.name is None)  # type: ignore[attr-defined]
    return leaf.reverse() if hasattr(leaf, "lazy") else leaf[::-1] if can_alter(leaf) else leaf  # type: ignore[attr-defined,index]

"""Alter some source rows, run the steps again, and see what moved that should not have."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from sensorleak_dagster.replay.altering import Style
from sensorleak_dagster.replay.baseline import (
    FUTURE,
    HELDOUT,
    LAST,
    OWN_TARGET,
    ROWS,
    Column,
    Guard,
    Move,
    every_row,
)
from sensorleak_dagster.replay.blame import Judge, Trial, touches
from sensorleak_dagster.replay.blocks import TIME, Block, stem
from sensorleak_dagster.replay.matching import pairs, streams_of
from sensorleak_dagster.replay.pipeline import CannotReplay, Place, Run
from sensorleak_dagster.splitting.verifying import same_sides
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.wording import quote

# A look-ahead may show at only some times, as a nearest-value join's does. So the cuts are a run of neighbours, then
# ever wider apart, and then at shares of the whole that no period divides.
_NEAR_CUTS = (0, 1, 2, 3, 6, 10, 17, 29)
_FAR_CUTS = (0.618, 0.854, 0.472, 0.708, 0.944, 0.562)
_FEWEST_POOLED = 10

Rows = Mapping[Place, Array]


class Replay(Judge):
    """The experiments. After `examine`, `leaks` and `doubts` hold their results."""

    @same_sides()
    def examine(self, each: Callable[[list[Callable[[], None]]], object]) -> None:
        """`each` calls the experiments in order, and shows its progress."""
        try:
            self._run_unchanged()
            self._find_held_out()
            each(list(self._experiments()))
            # Coarse randomness can agree twice by chance.
            if leaks := self.leaks:
                self.leaks = []
                self._note_random()
                random = {(name, column) for (name, _), column in self.random}
                self.leaks = [move for move in leaks if (move.name, move.column) not in random]
            self._note_unexamined()
        except CannotReplay as error:
            self.doubts.append(str(error))

    def _experiments(self) -> Iterator[Callable[[], None]]:
        if self.is_split:
            yield self._alter_train
            if not self.pipeline.splits:
                yield partial(self._hold_out, self.first_held, "remove")
            for first in sorted({self.first_held, self.numbers[-1]}):
                yield from (partial(self._hold_out, first, style) for style in ("up", "down"))
            yield from self._partial_experiments()
        timed = {place: self.sources[place].keys[TIME] for place in self.held if TIME in self.sources[place].keys}
        has_rows = not self.pipeline.after_splits or any(
            block.keys or block.labelled for block in self.base.of(self.pipeline.results).values()
        )
        if has_rows and any(self.held[place].any() for place in timed):
            yield from self._future_experiments(timed)
        elif has_rows and self.is_split:
            yield self._alter_last_rows
        held_kinds = {tuple(self.sources[place].columns) for place in timed if self.held[place].any()}
        for place in timed if has_rows else ():
            if tuple(self.sources[place].columns) not in held_kinds:
                yield from self._shared_experiments(place)
        if has_rows and self.policy.targets:
            yield partial(self._alter_own_target, 0.5, "up")
            yield partial(self._alter_own_target, 0.8, "down")

    def _partial_experiments(self) -> Iterator[Callable[[], None]]:
        """A choice among features, models or streams may stay the same while all are altered alike."""
        names = dict.fromkeys(stem(name) for block in self.sources.values() for name in block.columns)
        inputs = list(filter(self._is_input, names))
        has_streams = any(np.ptp(streams_of(block, self.reader.ids)) for block in self.sources.values() if block.rows)
        for half in (0, 1):
            if inputs[half::2]:
                yield partial(self._hold_out, self.first_held, "up", inputs[half::2].__contains__)
            if has_streams:
                yield partial(self._hold_out, self.first_held, "down", self._is_input, half)
        if any(map(self._is_label, names)):
            yield partial(self._hold_out, self.first_held, "down", self._is_label)
        yield partial(self._hold_out, self.first_held, "swap")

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
        if self.gappy:
            yield partial(self._alter_after_gap, times, moments[max(at - 2, 0)], moments[at], "null")
        steps = np.concatenate([self._steps(self.sources[place]) for place in times])
        if len(steps) and steps.max() > 1.5 * np.median(steps):
            start = max(moments[at] - steps.max(), moments[at // 2])
            yield partial(self._alter_after_gap, times, start, moments[at], "remove")

    def _shared_experiments(self, place: Place) -> Iterator[Callable[[], None]]:
        """A source that all splits share, such as the weather, has no held-out rows. Its gaps are its own."""
        block = self.sources[place]
        times = block.keys[TIME]
        moments = np.unique(times[~np.isnan(times)])[1:]
        nulls = [np.isnan(values) for name in block.columns if (values := block.values(name)).ndim == 1]
        after_gaps = [at[len(at) // 2] for each in nulls if len(at := times[1:][each[:-1] & ~each[1:]])]

        def alter(cut: float) -> None:
            with self._noting_failure("up"):
                trial = self._try(FUTURE, {place: times >= cut}, partial(_before, cut), "up")
                self._judge(replace(trial, same_train=False), cut)

        cuts = [moments[int(share * len(moments))] for share in _FAR_CUTS[:3] if len(moments)]
        yield from (partial(alter, cut) for cut in dict.fromkeys([*cuts, *after_gaps[:3]]))

    def _steps(self, block: Block) -> Array:
        """The time from each row to the next of its stream."""
        streams = streams_of(block, self.reader.ids)
        order = np.lexsort((block.keys[TIME], streams))
        steps = np.diff(block.keys[TIME][order])[np.diff(streams[order]) == 0]
        return steps[steps > 0]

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
        base, failure = base or self.base, None
        trials: list[Trial] = []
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
                trial = self._try(FUTURE, rows, partial(_before, cut), style)  # type: ignore[arg-type]
                for moves in (trial.moves, (trial.harsher or trial).moves):
                    self.fitted |= {key for key, move in moves.items() if not _only_just_before(move, start, cut)}
                local.append({key: replace(move, cut=cut) for key, move in trial.moves.items()})
            start = cut
        if len(local) == 2:
            self._blame({key: move for key, move in local[1].items() if key in local[0] and key not in self.fitted})

    def _hold_out(
        self, first: int, style: Style, only: Callable[[str], bool] | None = None, half: int | None = None
    ) -> None:
        """Alter the splits from `first` on: `only` some columns, and one `half` of the streams."""
        rows = {place: np.asarray(self.sources[place].sides) >= first for place in self.held}
        for place, mask in rows.items():
            streams = streams_of(self.sources[place], self.reader.ids)
            if half is not None and len(names := np.unique(streams[mask])) > 1:
                mask &= np.isin(streams, names[half::2])
        rule = LAST if self.pipeline.after_splits or first > self.first_held else HELDOUT

        def guard(block: Block) -> Array | None:
            if block.sides is not None:
                return (block.sides >= 0) & (block.sides < first)
            # A fitted object may learn from validation.
            return every_row(block) if first == self.numbers[-1] else None

        with self._noting_failure(style):
            trial = self._try(rule, rows, guard, style, only=only)
            self.cleared |= trial.same_train and style != "remove" and not only
            # Windows of unknown split move in part, as the held-out ones must. Only a summary moves as a whole.
            for key, move in list(trial.moves.items()) if not self.pipeline.after_splits else ():
                if move.before.sides is None and (len(move.rows) < move.before.rows or move.column == ROWS):
                    del trial.moves[key]
            self._judge(trial)

    def _alter_last_rows(self) -> None:
        """Without times, a fit on the held-out rows alone shows in that a few of them move all the others."""
        rows = {place: mask & (mask.cumsum() > 0.9 * mask.sum()) for place, mask in self.held.items()}

        def held(block: Block) -> Array | None:
            return None if block.sides is None else block.sides >= self.first_held

        with self._noting_failure("up"):
            trial = self._try(FUTURE, rows, held, "up", only=self._is_input)
            for key, move in list(trial.moves.items()):
                last = np.asarray(move.before.sides) == np.asarray(move.before.sides)[move.rows].max()
                if move.column == ROWS or last[move.rows].sum() < max(0.95 * last.sum(), _FEWEST_POOLED):
                    del trial.moves[key]
            self._judge(replace(trial, harsher=None))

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
            self._judge(trial, cut)
            self._judge_labels(trial, cut)
            # Altering all held-out rows may have changed train, as labels that look ahead do.
            if self.is_split and trial.same_train and not self.cleared:
                self.cleared = True
                self._judge(Trial(trial.run, self._compare(self.base, trial.run, HELDOUT, self._train_rows)))

    def _train_rows(self, block: Block) -> Array | None:
        return None if block.sides is None else block.sides == self.numbers[0]

    def _remove_future(self, cut: float) -> None:
        """Shows what reads how many rows follow, and look-ahead in windows that carry no time."""
        rows = self._later(self.base, cut)
        with self._noting_failure("remove"):
            short = self._try(FUTURE, rows, partial(_before, cut), "remove")
            self._judge(short, cut)
            untimed = [place for place, block in self.outputs.items() if TIME not in block.keys and not block.is_state]
            if (
                untimed
                and all(self._ends_streams(self.sources[place], rows[place], cut) for place in rows)
                and (trial := self._try(FUTURE, rows, every_row, "up")).same_train
            ):
                streams = max(len(np.unique(streams_of(self.sources[place], self.reader.ids))) for place in rows)
                removed = sum(int(mask.sum()) for mask in rows.values())
                self._blame(self._too_few_kept(untimed, trial, short.run, streams, removed))

    def _ends_streams(self, block: Block, rows: Array, cut: float) -> bool:
        """Whether no row follows these in their streams."""
        streams = streams_of(block, self.reader.ids)
        return not np.isin(streams[~rows & (block.keys[TIME] >= cut)], streams[rows]).any()

    def _too_few_kept(
        self, places: list[Place], trial: Trial, short: Run, streams: int, removed: int
    ) -> dict[Column, Move]:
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
            slack = 0 if rows - made == removed else streams * len(alike)
            if rows - moved < made - slack and (place, column) in trial.moves:
                moves[place, column] = replace(trial.moves[place, column], values=None)
        return moves

    def _alter_after_gap(self, times: Rows, start: float, cut: float, style: Style) -> None:
        rows = {place: self.held[place] & (each >= start) & (each < cut) for place, each in times.items()}
        with self._noting_failure("remove"):
            wanted = set(filter(self._is_alterable, self.gappy)).__contains__ if style == "null" else self._is_alterable
            gappy = self._run(self.pipeline.edit(self.base, rows, style, wanted), self.base)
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
        place, origin, label = self._before_renaming(*holders[0])
        known = ~np.isnan(origin.values(label)).reshape(origin.rows, -1).any(axis=1)
        if not len(rows := np.flatnonzero((origin.sides >= self.first_held) & known)):  # type: ignore[operator]
            return
        row = rows[int(share * len(rows))]

        def own(block: Block) -> Array | None:
            shared = [block.keys[name] == key[row] for name, key in origin.keys.items() if name in block.keys]
            return np.all(shared, axis=0) if len(shared) == len(origin.keys) else None

        with self._noting_failure(style):
            altered = {place: (origin.sides >= self.first_held) & own(origin)}  # type: ignore[operator]
            trial = self._try(OWN_TARGET, altered, own, style, only=lambda name: name == label or self._is_label(name))
            every = self._compare(self.base, trial.run, OWN_TARGET, every_row)
            # The column is still the label where it has its old name.
            trial.moves = {
                key: move for key, move in trial.moves.items() if move.column != label or self._is_lone(move)
            }
            labels = [move for move in every.values() if self._is_label(move.column) and not self._is_lone(move)]
            # Where a step makes the label from later values of the column, the row's own value is a fair feature.
            time = origin.keys.get(TIME, np.full(origin.rows, -np.inf))[row]
            shifted = any(
                (move.before.keys[TIME][move.rows] < time).any() for move in labels if TIME in move.before.keys
            )
            if not shifted and (labels or not self.policy.horizon):
                self._judge(trial)

    def _before_renaming(self, place: Place, block: Block, label: str) -> tuple[Place, Block, str]:
        """The source column that a step only gave the label's name, if there is one."""
        for each, source in self.sources.items() if place not in self.sources else ():
            if source.sides is not None and (same := pairs(source, block)) and len(same[0]):
                for name in filter(self._is_input, source.columns):
                    if np.array_equal(source.values(name)[same[0]], block.values(label)[same[1]], equal_nan=True):
                        return each, source, name
        return place, block, label

    @contextmanager
    def _noting_failure(self, style: Style) -> Iterator[None]:
        """A run with fewer rows may fail and leave no doubt, as filters refuse short streams."""
        try:
            yield
        except CannotReplay as error:
            if style != "remove" and not self.doubts:
                self.doubts.append(str(error))


def _before(cut: float, block: Block) -> Array | None:
    return block.keys[TIME] < cut if TIME in block.keys else None


def _only_just_before(move: Move, start: float, cut: float) -> bool:
    """A look-ahead moves the rows next to the cut. A fit moves rows anywhere."""
    return move.column != ROWS and move.before.keys[TIME][move.rows].min() >= start and touches(move, cut)

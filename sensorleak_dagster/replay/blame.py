"""Which of the values that moved are leaks, and which step is to blame."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta

import numpy as np

from sensorleak_dagster.replay.baseline import (
    FUTURE,
    HELDOUT,
    HORIZON,
    OWN_TARGET,
    ROWS,
    UNMATCHED,
    Baseline,
    Column,
    Move,
)
from sensorleak_dagster.replay.blocks import TIME, Block, stem
from sensorleak_dagster.replay.pipeline import Pipeline, Place, Run
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.wording import listing


@dataclass
class Trial:
    """One altered run against its base."""

    run: Run
    moves: dict[Column, Move] = field(default_factory=dict)
    # False if train itself changed, so that what is fitted on train may rightly move.
    same_train: bool = True
    # The harsher run that came first, and changed train.
    harsher: "Trial | None" = None


class Judge(Baseline):
    """Gathers the `leaks` from altered runs."""

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline)
        self.leaks: list[Move] = []
        # The columns that follow a fit on train.
        self.fitted: set[Column] = set()
        # For each cut, the labels that moved beyond the horizon.
        self.far_labels: list[list[Move]] = []
        # Labels that look ahead, as they may.
        self.labels_ahead: list[Move] = []
        # Whether any alteration of held-out rows left train the same rows.
        self.cleared = False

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
                # Ids are never altered, so a fit on them is not known.
                may_be_fitted = (place, column) in self.fitted or column in self.ids
                is_wrong = cut is not None and not may_be_fitted and touches(move, cut)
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
        return _reaches_far(move, block.sides == self.numbers[0] if cut is None else times < cut)

    def _judge_labels(self, trial: Trial, cut: float) -> None:
        """A label may look ahead by `horizon`. Without one, it must still not be scaled or binned by all rows."""
        pipeline, horizon = self.pipeline, self.policy.horizon
        if not (horizon or pipeline.splits):
            return
        if trial.harsher and self._has_same_train(self.base, trial.harsher.run, labels=False):
            trial = trial.harsher
        moves = {key: replace(move, cut=cut) for key, move in trial.moves.items() if self._is_label(move.column)}
        if moves and not self._has_same_train(self.base, trial.run, labels=False):
            moves = {}
        self.labels_ahead += self._culprits(moves, labels=True)
        if horizon:
            edge = cut - (horizon.total_seconds() if isinstance(horizon, timedelta) else float(horizon)) - 1e-6
            moves = {
                key: replace(move, rule=HORIZON)
                for key, move in moves.items()
                if (move.before.keys[TIME][move.rows] < edge).any()
            }
        # A series with no other column is its own feature.
        elif not all(self._is_label(name) for each in self.base.of(pipeline.results).values() for name in each.columns):
            moves = {
                key: replace(move, rule=HELDOUT, cut=None)
                for key, move in moves.items()
                if _reaches_far(move, move.before.sides == self.numbers[0])
            }
        self.far_labels.append(self._culprits(moves, labels=True))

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
        # One that is binned by a pooled quantile may move only at those that alter in one direction.
        if sum(map(bool, self.far_labels)) > len(self.far_labels) / (2 if self.policy.horizon else 4):
            self.leaks += [move for moves in self.far_labels for move in moves]
        if self.leaks:
            return
        results = self.base.of(self.pipeline.results)
        comparable = {name for name, _ in self.compared}
        if self.is_split and not self.cleared and not self.doubts:
            self.doubts.append("Each alteration changed which rows are train. Split by time or entity, not by values.")
        elif unmatched := [name for name in self._judged(results) if name not in comparable]:
            self.doubts.append(UNMATCHED.format(listing(unmatched)))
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


def _reaches_far(move: Move, rows: Array) -> bool:
    """Whether any in the earlier half of `rows` moved."""
    times = move.before.keys[TIME]
    return bool(np.any(rows) and (rows & (times < np.nanmedian(times[rows])))[move.rows].any())


def touches(move: Move, cut: float) -> bool:
    """Whether the last row before the cut moved."""
    times = move.before.keys[TIME]
    return times[move.rows].max() == times[times < cut].max()

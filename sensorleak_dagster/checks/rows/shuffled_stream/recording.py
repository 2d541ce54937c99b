"""Whether rows in some order follow each other as in a recording, also where a held-out row is next to a train row.

The null model: rows come in any order, apart from sorting and grouping. The next row is then as likely to be farther
from a row as to be nearer to it than a row some way off. All rows are judged, so the split does not sway the result.
"""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.checks.rows.matches import crosses, is_heldout
from sensorleak_dagster.checks.rows.points import MOST_AXES, Points, as_points, nearest, with_channels
from sensorleak_dagster.dataset.kinds import Kind, features_of
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.numeric import centred, evenly
from sensorleak_dagster.dataset.raw_windows import values_per_row
from sensorleak_dagster.dataset.sampling import BLOCK, unbroken_rows
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.dataset.targets import target_of
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.stats.arrays import Array, codes
from sensorleak_dagster.stats.evidence import least_evidence

MOST_ROWS, LEAST_ROWS, MOST_VALUES = 10_000, 400, 800_000
MOST_STEPS, MOST_PLACED = 5_000, 250
# How often the next row must be the nearer one: in all features together, or in each of two smooth ones.
FOLLOWING, FOLLOWING_ALONE = 0.75, 0.7
# A feature is smooth if each value has this correlation with the next, as a normal signal that wins that often has.
SMOOTH = 0.8
_MOST_DOUBT = 0.15
_LAGS = np.array([-11, -9, -7, -5, 5, 7, 9, 11])
# Of a share of wins over the rows at those lags: a uniform rank, and the sampling of it.
_VARIANCE = (1 + 2 / len(_LAGS)) / 12
# The longer lags reach about a fiftieth of the way along a stream, and so seldom leave a block of sorted rows.
_STRIDES_PER_STREAM = 400
_SORTED_SHARE = 0.9
# Fewer jumps may coincide by chance.
_FEWEST_JUMPS = 6
# Two tables that were dealt from one recording keep pace to within this share of their length.
_IN_STEP = 0.1
_FEWEST_AXES_TO_PLACE = 3
# Of so many rows of a clock, this share repeats an earlier step. The others are its first cycle, and its gaps.
_PERIODIC_ROWS, _PREDICTED = 1_000, 0.7


@dataclass(frozen=True)
class Following:
    """How often the next row is the nearer one and, if that is convincing, in which features."""

    share: float = 0.5
    columns: tuple[str, ...] = ()


class Recording:
    """A few unbroken blocks of rows in the order of `key`. `own` and `other` are the positions of neighbours."""

    def __init__(self, splits: Splits, key: str) -> None:
        self.splits, self.by_value = splits, key == ROW and len(splits.tables) > 1
        features, stream = features_of(splits, Kind.NUMBER, Kind.WINDOW), splits.ids(*splits.policy.stream_columns)
        self._target = target_of(splits) if splits.policy.target else None
        labels = [self._target.name] if self._target else []
        size = min(MOST_ROWS, max(LEAST_ROWS, MOST_VALUES // values_per_row(splits, features)))
        rows = unbroken_rows(splits, *stream, *labels, *features, along=key, rows=size)
        # Where thousands of devices report in turn, a block holds too few rows of each. Some are then followed alone.
        if stream and splits.rows > size > 0 < rows.height < 2 * _LAGS.max() * rows[:, [BLOCK, *stream]].n_unique():
            ids = rows[stream[0]].drop_nulls().unique().sort().to_list()
            some = nw.col(stream[0]).is_in(evenly(ids, max(len(ids) * size // splits.rows, size // 200)))
            more = unbroken_rows(splits, *stream, *labels, *features, along=key, rows=size, where=some)
            rows = more if more.height > size / 10 else rows
        self.rows = rows.sort(*stream, *dict.fromkeys([PARTITION if self.by_value else key, *splits.table_order]))
        self.partitions = self.rows[PARTITION].to_numpy()
        self._streams = self._classes = codes(*self.rows[:, [BLOCK, *stream]])
        if self._target and self._target.kind == "classes":
            self._classes = codes(*self.rows[:, [BLOCK, *stream, *labels]])
        self.tried = np.flatnonzero(is_heldout(splits, self.partitions))
        first = np.flatnonzero(self._streams[1:] == self._streams[:-1])
        self.own: Array
        self.other: Array
        self.own, self.other = self._placed() if self.by_value else (first, first + 1)
        own, other = self.partitions[self.own], self.partitions[self.other]
        # Rows with one key, such as two stations at one time, do not follow each other.
        apart = (keys := self.rows[key].to_numpy())[self.own] != keys[self.other]
        forward, backward = crosses(splits, own, other), crosses(splits, other, own)
        self._seams = forward | backward
        beside = np.union1d(self.own[forward], self.other[backward & (not self.by_value)])
        by_chance = np.mean([1 - (1 - pair.train_rows / splits.rows) ** 2 for pair in splits.pairs])
        # At least half as many held-out rows are next to train as after a random split.
        self.interleaves = 2 * len(beside) > by_chance * len(self.tried) and apart[self._seams].mean() > 2 / 3

    def following(self) -> Following:
        """Compare neighbours with other rows of their stream and class, first a few places off and then a long way."""
        length = int(np.median(np.bincount(self._streams)[self._streams]))
        # Two runs of one protocol also keep pace from afar, so separate tables must agree step by step.
        strides = {1} if self.by_value else {1, length // _STRIDES_PER_STREAM + 1}
        return max(map(self._following, sorted(strides)), key=lambda each: (bool(each.columns), each.share))

    def _placed(self) -> tuple[Array, Array]:
        """A held-out row belongs after its nearest train row if that is within a step, and as far along its table."""
        own = self.tried = self.tried[evenly(range(len(self.tried)), MOST_PLACED)]
        if not len(own) or (values := self._points.values).shape[1] < _FEWEST_AXES_TO_PLACE:
            return own[:0], own[:0]
        near = nearest(values, own, crosses(self.splits, self.partitions[own, None], self.partitions))
        # The row after it was not chosen for being near, so the null model holds for it.
        other = np.minimum(near + 1, len(values) - 1)
        to_own, to_next = (np.linalg.norm(values[near] - values[rows], axis=1) for rows in (own, other))
        progress = self.rows.select(pl.col(ROW) / pl.len().over(PARTITION)).to_series().to_numpy()
        placed = (to_own <= 1.5 * to_next) & (np.abs(progress[own] - progress[near]) <= _IN_STEP)
        placed &= self.partitions[other] == self.partitions[near]
        return own[placed], other[placed]

    def _following(self, stride: int) -> Following:
        values, sources, groups, smooth = self._unsorted
        steps = np.flatnonzero(groups[self.own] == groups[self.other])
        steps = np.sort(np.random.default_rng(0).permutation(steps)[:MOST_STEPS])
        own, other, seams = self.own[steps], self.other[steps], self._seams[steps]
        wanted = other[:, None] + _LAGS * stride
        far = wanted.clip(0, len(values) - 1)
        valid = (far == wanted) & (groups[far] == groups[own, None])
        if not (valid[seams].any() and sources):
            return Following()
        # For each step and axis, the far rows that are farther less those that are nearer. The last is of all axes.
        here, wins = values[own], np.zeros((len(own), len(sources) + 1), np.float32)
        to_next = np.abs(here - values[other])
        for rows, counts in zip(far.T, valid.T[:, :, None], strict=True):
            margins = (np.abs(here - values[rows]) - to_next) * counts
            wins += np.sign(np.column_stack([margins, margins.sum(axis=1)]))
        shares, across = ((wins[some].sum(axis=0) / valid[some].sum() + 1) / 2 for some in (slice(None), seams))
        spread = np.sqrt(_VARIANCE * len(_LAGS) / valid.sum())
        # The tests are of the features together and of each alone, at two strides.
        errors = [-NormalDist().inv_cdf(np.exp(-least_evidence(4 * tests))) for tests in (1, len(sources))]
        # A list wins by its runs of like items too, but jumps between them, so without smoothness no doubt may remain.
        doubt = 0 if smooth.sum() >= min(2, len(sources)) else min(5 * spread, _MOST_DOUBT)
        together, alone = np.maximum([FOLLOWING + doubt, FOLLOWING_ALONE], 0.5 + spread * np.array(errors))
        # Small groups that were held out whole follow each other everywhere but across the seams.
        shares = np.where(across - 0.5 >= (shares - 0.5) / 2, shares, np.minimum(across, shares))
        close = (shares[:-1] >= alone) & smooth
        # One feature alone may be a second sort key.
        close = close if close.sum() > 1 else (shares[:-1] > 0.5) & (shares[-1] >= together)
        ranked = (sources[axis] for axis in np.argsort(-shares[:-1], kind="stable") if close[axis])
        return Following(float(shares[-1]), tuple(dict.fromkeys(ranked)))

    @cached_property
    def _points(self) -> Points:
        return with_channels(self.splits, self.rows)

    @cached_property
    def _unsorted(self) -> tuple[Array, list[str], Array, Array]:
        """The axes that the rows are not sorted by, less what those that they are sorted by explain.

        With them come their features, the groups within which rows are compared, and whether each axis is smooth.
        """
        columns, sources, groups = self._points.values, self._points.sources, self._classes
        if self._target and self._target.kind == "numbers":
            columns = np.hstack([columns, as_points(self.rows[:, [self._target.name]]).values], dtype=np.float32)
        directions = np.sign(np.diff(columns, axis=0))
        within = directions[self._streams[1:] == self._streams[:-1]]
        is_key = np.abs(within.sum(axis=0)) >= (2 * _SORTED_SHARE - 1) * np.abs(within).sum(axis=0)
        # A value and its logarithm rise and fall together, and count as one.
        distinct = np.unique(np.abs(np.sin(np.arange(len(directions))) @ directions).round(6), return_index=True)[1]
        free = np.intersect1d(np.flatnonzero(~(is_key | _jump_together(columns))[: len(sources)]), distinct)
        free = free[~_periodic(columns[:, free])]
        keys, values = (part - part.mean(axis=0) for part in (columns[:, is_key], columns[:, free]))
        values = values - keys @ np.linalg.lstsq(keys, values, rcond=None)[0] if is_key.any() else values
        # Smooth steps are small beside the spread. Standing still does not count, or all that goes with a key would be.
        moves = (directions[:, free] != 0) & (groups[1:] == groups[:-1])[:, None]
        squares = (np.diff(values, axis=0) ** 2 * moves).sum(axis=0)
        smooth = squares < 2 * (1 - SMOOTH) * moves.sum(axis=0) * centred(values, groups).var(axis=0)
        return np.ascontiguousarray(values), [sources[axis] for axis in free], groups, smooth


def _periodic(columns: Array) -> Array:
    """Marks the clocks, such as the sine of the hour. Their last two values give the next."""
    levels = np.round(columns[:_PERIODIC_ROWS] * 1e3).astype(np.int64)
    periodic = np.zeros(columns.shape[1], dtype=bool)
    for at in np.flatnonzero(2 * (levels[1:] != levels[:-1]).sum(axis=0) > len(levels)):
        states = levels[:-2, at] * 1_000_003 + levels[1:-1, at]
        order = np.argsort(states, kind="stable")
        again = (np.diff(states[order]) == 0) & (np.diff(levels[2:, at][order]) == 0)
        periodic[at] = again.sum() > _PREDICTED * len(states)
    return periodic


def _jump_together(columns: Array) -> Array:
    """Marks the axes that rest for long runs and move only with one another, as those of a list's regions do."""
    moves = columns[1:] != columns[:-1]
    by_chance = (columns != np.roll(columns, len(columns) // 2 + 1, axis=0)).sum(axis=0)
    rests = 2 * moves.sum(axis=0) < by_chance
    moves = moves[:, rests].astype(np.float32)
    some, counts = evenly(range(moves.shape[1]), MOST_AXES), np.maximum(moves.sum(axis=0), _FEWEST_JUMPS)
    together = moves.T @ moves[:, some] >= _SORTED_SHARE * np.minimum(counts[:, None], counts[some])
    together[some, range(len(some))] = False
    rests[rests] = together.any(axis=1)
    return np.asarray(rests)

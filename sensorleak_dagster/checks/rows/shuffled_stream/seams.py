"""Seams, where a held-out row is next to a train row, and whether the values run on across them.

The null model: rows come in any order, apart from sorting. The row across a seam is then as likely to be farther from
the held-out row as to be nearer to it than a row some way off.
"""

from dataclasses import dataclass
from functools import cached_property

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.checks.rows.matches import crosses, is_heldout
from sensorleak_dagster.checks.rows.points import Points, as_points, nearest, point_features
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.numeric import centred, evenly
from sensorleak_dagster.dataset.sampling import collect_sample
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.dataset.targets import target_of
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.stats.arrays import Array, codes
from sensorleak_dagster.stats.evidence import FALSE_ALARMS

STRETCHES, STRETCH_ROWS = 5, 4_000
MOST_SEAMS = 1_000
# How often the row across the seam must be the nearer one: halfway from chance to always.
FOLLOWING = 0.75
# A feature is smooth if each value has this correlation with the next, as a normal signal that wins that often has.
SMOOTH = 0.8
# Two smooth features are enough, even if each wins only this often.
FOLLOWING_ALONE = 0.7
_MOST_DOUBT = 0.15
_LAGS = np.array([-11, -9, -7, -5, 5, 7, 9, 11])
# Of a share of wins over the rows at those lags: a uniform rank, and the sampling of it.
_VARIANCE = (1 + 2 / len(_LAGS)) / 12
# The longer lags reach about a fiftieth of the way along a stream, and so seldom leave a block of sorted rows.
_STRIDES_PER_STREAM = 400
_SORTED_SHARE = 0.9
# Two tables that were dealt from one recording keep pace to within this share of their length.
_IN_STEP = 0.1
_FEWEST_AXES_TO_PLACE = 3


@dataclass(frozen=True)
class Following:
    """How often the row across a seam is the nearer one and, if that is convincing, in which features."""

    share: float = 0.5
    columns: tuple[str, ...] = ()


class Seams:
    """In a few unbroken stretches of the rows. `own` and `other` are positions in `rows`, the held-out one first."""

    def __init__(self, splits: Splits) -> None:
        self.splits, self.one_table = splits, len(splits.tables) == 1
        self._features, stream = point_features(splits), splits.ids(*splits.policy.stream_columns)
        self._target = target_of(splits) if splits.policy.target else None
        labels = [self._target.name] if self._target else []
        frame = splits.frame(ROW, *stream, *labels, *self._features)
        taken, stretch = self._choose_stretches()
        rows = collect_sample(splits, frame.filter(taken), thinned=splits.rows > STRETCHES * STRETCH_ROWS)
        self.rows = rows.sort(*stream, *splits.table_order)
        self._partitions = self.rows[PARTITION].to_numpy()
        self._streams = self._classes = codes(*self.rows.select(stretch, *stream))
        if self._target and self._target.kind == "classes":
            self._classes = codes(*self.rows.select(stretch, *stream, *labels))
        self.tried = np.flatnonzero(is_heldout(splits, self._partitions))
        self.own, self.other = self._by_position() if self.one_table else self._by_value()

    def interleave(self) -> bool:
        """Whether at least half as many held-out rows are next to train as after a random split."""
        by_chance = np.mean([1 - (1 - pair.train_rows / self.splits.rows) ** 2 for pair in self.splits.pairs])
        return bool(2 * len(np.unique(self.own)) > by_chance * len(self.tried))

    def following(self) -> Following:
        """Compare each seam with rows of the same stream and class, first a few places off and then a long way."""
        alike = np.flatnonzero(self._classes[self.own] == self._classes[self.other])
        # Under cross-validation each seam comes from both ends, and counts once.
        _, once = np.unique(np.minimum(self.own, self.other)[alike], return_index=True)
        seams = alike[evenly(once.tolist(), MOST_SEAMS)]
        length = int(np.median(np.bincount(self._streams)[self._streams]))
        # Two runs of one protocol also keep pace from afar, so separate tables must agree step by step.
        strides = {1, length // _STRIDES_PER_STREAM + 1} if self.one_table else {1}
        tried = (self._following(self.own[seams], self.other[seams], stride) for stride in sorted(strides))
        return max(tried, key=lambda each: (bool(each.columns), each.share))

    def _choose_stretches(self) -> tuple[nw.Expr, pl.Expr]:
        """Which rows to take, and the stretch of each. Separate tables give the same share of their first rows."""
        splits, wanted = self.splits, STRETCHES * STRETCH_ROWS
        if self.one_table and splits.rows > wanted:
            period = splits.tables[0].rows // STRETCHES + 1
            return nw.col(ROW) % period < STRETCH_ROWS, pl.col(ROW) // period
        size = nw.col(PARTITION).replace_strict(dict(enumerate(splits.layout.sizes)), default=0, return_dtype=nw.Int64)
        return nw.col(ROW) >= 0 if self.one_table else nw.col(ROW) * splits.rows < size * wanted, pl.col(ROW) * 0

    def _by_position(self) -> tuple[Array, Array]:
        first = np.flatnonzero(self._streams[1:] == self._streams[:-1])
        own, other = np.append(first, first + 1), np.append(first + 1, first)
        crossing = crosses(self.splits, self._partitions[own], self._partitions[other])
        return own[crossing], other[crossing]

    def _by_value(self) -> tuple[Array, Array]:
        """A held-out row belongs after its nearest train row if that is within a step, and as far along its table."""
        own = self.tried = self.tried[evenly(range(len(self.tried)), MOST_SEAMS // 4)]
        values = self._points.values
        if values.shape[1] < _FEWEST_AXES_TO_PLACE:
            return own[:0], own[:0]
        near = nearest(values, own, crosses(self.splits, self._partitions[own, None], self._partitions))
        # The row after it was not chosen for being near, so the null model holds for it.
        other = np.minimum(near + 1, len(values) - 1)
        to_own, to_next = (np.linalg.norm(values[near] - values[rows], axis=1) for rows in (own, other))
        progress = self.rows.select(pl.col(ROW) / pl.len().over(PARTITION)).to_series().to_numpy()
        placed = (to_own <= 1.5 * to_next) & (np.abs(progress[own] - progress[near]) <= _IN_STEP)
        placed &= self._partitions[other] == self._partitions[near]
        return own[placed], other[placed]

    def _following(self, own: Array, other: Array, stride: int) -> Following:
        from scipy.special import ndtri

        values, free = self._unsorted
        sources = [self._points.sources[axis] for axis in free]
        wanted = other[:, None] + _LAGS * stride
        far = wanted.clip(0, len(values) - 1)
        valid = (far == wanted) & (self._classes[far] == self._classes[own, None])
        if not (valid.any() and sources):
            return Following()
        steps = [np.abs(values[own, None] - values[rows]) for rows in (other[:, None], far)]
        to_other, to_far = (np.concatenate([step.sum(axis=2, keepdims=True), step], axis=2) for step in steps)
        overall, *shares = (np.sign(to_far - to_other)[valid].mean(axis=0) + 1) / 2
        spread = np.sqrt(_VARIANCE * len(_LAGS) / valid.sum())
        # A list wins by its runs of like items too, but jumps between them, so without smoothness no doubt may remain.
        doubt = 0 if self._smooth.sum() >= min(2, len(shares)) else min(3 * spread, _MOST_DOUBT)
        # Half of the false alarms go to the features together and half to single ones, for each of two strides.
        beyond_chance = 0.5 - spread * ndtri(FALSE_ALARMS / 4 / np.array([1, len(shares)]))
        together, alone = np.maximum([FOLLOWING + doubt, FOLLOWING_ALONE], beyond_chance)
        ranked = sorted(zip(shares, sources, self._smooth, strict=True), key=lambda each: -each[0])
        close = [source for share, source, smooth in ranked if share >= alone and smooth]
        # One feature alone may be a second sort key.
        if len(close) < 2:
            close = [source for share, source, _ in ranked if share > 0.5] if overall >= together else []
        return Following(float(overall), tuple(dict.fromkeys(close)))

    @cached_property
    def _smooth(self) -> Array:
        """Whether each feature moves in steps that are small beside its spread, within a stream and class.

        Standing still does not count, or whatever goes with a sort key would be smooth.
        """
        values, free = self._unsorted
        values = centred(values, self._classes)
        moves = np.diff(self._points.values[:, free], axis=0) != 0
        moves &= (self._classes[1:] == self._classes[:-1])[:, None]
        squares = (np.diff(values, axis=0) ** 2).sum(axis=0, where=moves)
        return np.asarray(squares < 2 * (1 - SMOOTH) * moves.sum(axis=0) * values.var(axis=0))

    @cached_property
    def _points(self) -> Points:
        return as_points(self.rows.select(self._features))

    @cached_property
    def _unsorted(self) -> tuple[Array, Array]:
        """The features that the table is not sorted by, less what the sort keys explain of them, and their axes."""
        columns, sources = self._points.values, self._points.sources
        if self._target and self._target.kind == "numbers":
            columns = np.hstack([columns, as_points(self.rows.select(self._target.name)).values])
        directions = np.sign(np.diff(columns, axis=0)[self._streams[1:] == self._streams[:-1]])
        is_key = np.abs(directions.sum(axis=0)) >= (2 * _SORTED_SHARE - 1) * np.abs(directions).sum(axis=0)
        free = np.flatnonzero(~is_key[: len(sources)])
        keys, values = (part - part.mean(axis=0) for part in (columns[:, is_key], columns[:, free]))
        return values - keys @ np.linalg.lstsq(keys, values, rcond=None)[0], free

"""The least-squares fit of a column on the rows around it in another: a linear filter, in any unit."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from sensorleak_dagster.checks.columns.future_features.streams import Streams, spread
from sensorleak_dagster.stats.arrays import Array

# How many rows either side are tried, the most first. Short or broken streams afford fewer.
_REACHES = (32, 12, 4)
_ROWS_PER_WEIGHT, _MOST_ROWS = 3, 500
# Sentinels, and windows that lost a row, spoil up to this share of the rows in which the column moves.
_SPOILED = 0.1
# The relative error that the normal equations can still resolve.
_RESOLUTION = 1e-6


@dataclass(frozen=True)
class Fit:
    weights: Array
    error: float
    worst: Array
    # About how many rows make up the error. A few large ones may outweigh all others.
    rows: float


class Regression:
    """`design` holds the source at each of `offsets` rows later, and `observed` the column, for some of `rows`.

    Offsets in `also` are added with their neighbours. With `recursive`, the column's own last value is a regressor.
    A wider `spacing` reaches further, by means of that many rows. `relative` fits logarithms, for relative changes.
    """

    def __init__(
        self,
        streams: Streams,
        column: int,
        source: int,
        *,
        rows: Array | bool = True,
        also: tuple[int, ...] = (),
        recursive: bool = False,
        spacing: int = 1,
        relative: bool = False,
    ) -> None:
        own, raw = _without_sentinels(streams.values[:, column]), _without_sentinels(streams.values[:, source])
        self.relative = relative
        own, raw = (np.log1p(own), np.log(raw)) if relative else (own, raw)
        own[np.isinf(own)] = np.nan
        gaps, earlier = np.isnan(raw), streams.shifted(own, -1)
        filled = raw[np.maximum.accumulate(np.where(gaps, 0, streams.row))]
        if spacing > 1:
            filled = np.convolve(filled, np.full(spacing, 1 / spacing))[spacing // 2 :][: len(raw)]
        usable = rows & ~np.isnan(own + earlier)
        # Windows with a gap or a lost row are used only if there are too few others.
        moves = usable & (np.abs(own - earlier) > streams.precision.noise[column])
        far = [offset + step for offset in also for step in (-1, 0, 1) if offset + step <= max(also)]
        for strict, reach in (*product((True, False), _REACHES), (True, 1), (False, 1)):
            self.offsets = np.unique([*range(-reach * spacing, reach * spacing + 1, spacing), *far])
            first, last = self.offsets[[0, -1]]
            inside = (streams.row + first >= streams.first) & (streams.row + last < streams.end)
            chosen = usable & (streams.unbroken(first, last, gaps) if strict else inside)
            enough = chosen.sum() >= _ROWS_PER_WEIGHT * spacing * len(self.offsets)
            if enough and np.sum(chosen & moves) >= min(moves.sum() / 3, 200):
                break
        # A source that seldom changes, as a class label does, shows only there which of its rows are read.
        changes = chosen & moves & streams.differs[:, source]
        seldom = 2 * changes.sum() < np.sum(chosen & moves)
        parts = [changes, chosen & moves & ~changes] if seldom else [chosen & moves]
        at = np.sort(np.concatenate([spread(np.flatnonzero(part), _MOST_ROWS // len(parts)) for part in parts]))
        # Rows at rest pin the weights too, where the source moves within reach of them.
        stirred = chosen & ~moves & ~streams.unbroken(first, last, streams.differs[:, source])
        at = np.append(at, spread(np.flatnonzero(stirred), _MOST_ROWS + 200 - len(at)))
        table = np.column_stack([filled[at[:, None] + self.offsets], (earlier if recursive else 0 * own)[at], own[at]])
        whole = ~np.isnan(table).any(axis=1)
        self.rows, table = at[whole], table[whole] - table[whole].mean(axis=0)
        self.moves = int(moves[self.rows].sum())
        self._spoiled = int(
            _SPOILED * (changes[self.rows].sum() if seldom and source == streams.target else self.moves)
        )
        self.solvable = len(self.rows) > 2 * len(self.offsets)
        self.design, self.observed = np.column_stack([table[:, :-1], np.ones(len(table))]), table[:, -1]
        self._gram = self.design.T @ self.design
        self.floor = max(_RESOLUTION * float(self.observed.std()), streams.precision.noise[column] / 2, 1e-300)
        # No fit is told from another below the error of rounding. A mean of ten whole numbers only looks rounded.
        if not (self.solvable and streams.precision.whole[source] and self.fit(rounds=2).error == self.floor):
            self.floor = max(self.floor, streams.precision.slack[column] / 2)

    def fit(self, newest: float = np.inf, rounds: int = 4, after: Fit | None = None) -> Fit:
        """The best filter that reads at most `newest` rows ahead.

        Each round leaves out the rows that the last one fitted worst. The first leaves out those of `after`.
        """
        used = np.append(self.offsets <= newest, [True, True])
        design, gram, observed = self.design[:, used], self._gram[used][:, used], self.observed
        ridge, weights = np.diag(gram.diagonal() * _RESOLUTION**2 / 10 + 1e-200), np.zeros(len(used))
        worst = after.worst if after else np.arange(0)
        for _ in range(rounds):
            normal = gram - design[worst].T @ design[worst] + ridge
            weights[used] = np.linalg.solve(normal, observed @ design - observed[worst] @ design[worst])
            errors = np.abs(observed - design @ weights[used])
            kept, worst = np.split(np.argsort(errors), [len(errors) - self._spoiled])
        squares = errors[kept] ** 2
        rows = 3 * squares.sum() ** 2 / np.sum(squares**2)
        return Fit(weights[:-2], max(float(np.sqrt(squares.mean())), self.floor), worst, rows)

    def size(self, weights: Array) -> float:
        """The spread of what these weights give."""
        return float((self.design[:, :-2] @ weights).std())


def _without_sentinels(values: Array) -> Array:
    """One value such as -999 would outweigh all others in a sum of squares."""
    some = np.sort(spread(values[~np.isnan(values)], 200))
    low, high = some[[len(some) // 50, -1 - len(some) // 50]] if len(some) else (0, 0)
    return np.where(np.abs(values - (low + high) / 2) > 20 * (high - low), np.nan, values) if high > low else values

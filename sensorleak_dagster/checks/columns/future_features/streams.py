"""Consecutive rows in time order, as a matrix that the detectors shift and compare."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import polars as pl

from sensorleak_dagster.charts import Plot, Trace
from sensorleak_dagster.checks.culprits import Culprit
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.rounding import Precision
from sensorleak_dagster.wording import quote

# The longest lead, lag or period of a cycle that is looked for.
LONGEST_SHIFT = 1_500
_CHART_ROWS = 60


@dataclass(frozen=True, kw_only=True)
class LookAhead(Culprit):
    """`feature` and `source` number the columns of the `Streams` in which it was found."""

    feature: int
    source: int
    reads_labels: bool


@dataclass(eq=False)
class Streams:
    """Stretches of the streams that `key` tells apart, one after another. Any column may be a feature's source.

    `starts` marks the first row of each stretch. `opens` and `closes` tell for each row whether its stretch holds the
    start, or the end, of its stream. `windows` gives the table's columns for each column that is part of a window.
    """

    splits: Splits
    key: tuple[str, ...]
    columns: list[str]
    features: Array
    values: Array
    time: Array
    partition: Array
    starts: Array
    opens: Array
    closes: Array
    windows: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.row, self.stretch = np.arange(len(self.time)), np.cumsum(self.starts) - 1
        bounds = np.append(np.flatnonzero(self.starts), len(self.time))
        # The first row, and the row after the last, of each row's stretch.
        self.first, self.end = bounds[self.stretch], bounds[self.stretch + 1]
        self.per_key = f" per {' and '.join(map(quote, self.key))}" if self.key else ""
        self._correlations: dict[int, tuple[Array, Array]] = {}
        target = self.splits.policy.target
        self.target = self.columns.index(target) if target in self.columns else None

    @cached_property
    def precision(self) -> Precision:
        return Precision(self.values)

    @cached_property
    def lost(self) -> Array:
        """How many rows a regular clock has skipped up to each row. With any other clock, none."""
        steps = np.diff(self.time, prepend=self.time[:1]).astype(float)
        ticks = np.where(self.starts, 1, steps / np.median(steps[~self.starts]))
        regular = np.mean((np.abs(ticks - ticks.round()) < 0.1) & (ticks > 0.5)) > 0.95
        return np.cumsum(ticks.round().clip(1) - 1) if regular else np.zeros(len(ticks))

    @cached_property
    def differs(self) -> Array:
        """For each row and column, whether the value differs from the one before in its stretch. Null is a value."""
        values, absent, differs = self.values, np.isnan(self.values), np.zeros(self.values.shape, bool, order="F")
        differs[1:] = (values[1:] != values[:-1]) & ~(absent[1:] & absent[:-1]) & ~self.starts[1:, None]
        return differs

    @cached_property
    def bends(self) -> Array:
        """Each column's second differences, with outliers clipped and scaled to length 1. A row for each column.

        They are nearly uncorrelated in time, so that two columns agree only at the shifts that relate them.
        """
        columns, bends = self.values.T, np.zeros(self.values.shape[::-1], np.float32)
        bends[:, 2:] = columns[:, 2:] - 2 * columns[:, 1:-1] + columns[:, :-2]
        bends[~np.isfinite(bends) | (self.row - self.first < 2)] = 0
        sizes = np.abs(bends[:, :: len(self.row) // 1_000 + 1])
        usual = (np.sqrt(sizes).sum(axis=1) / np.maximum(np.count_nonzero(sizes, axis=1), 1)) ** 2
        limit = np.where(usual > 0, 8 * usual, np.inf).astype(np.float32)[:, None]
        return unit(np.clip(bends, -limit, limit, out=bends))

    @cached_property
    def smoothness(self) -> Array:
        """How much each column's bends resemble the ones before: below 0 for noisy readings, near 1 once smoothed."""
        return np.einsum("ij,ij->i", self.bends[:, 1:], self.bends[:, :-1])

    @cached_property
    def _spectra(self) -> Array:
        return np.fft.rfft(self.bends, 2 ** (len(self.row) + min(LONGEST_SHIFT, len(self.row))).bit_length())

    def correlations(self, column: int) -> tuple[Array, Array]:
        """How strongly each column agrees with this one 0, 1, 2, … rows later, and 0, 1, 2, … rows earlier."""
        if column not in self._correlations:
            every = np.abs(np.fft.irfft(self._spectra.conj() * self._spectra[column]))
            most = min(LONGEST_SHIFT, len(self.row))
            self._correlations = {column: (every[:, :most], every[:, -np.arange(most)])}
        return self._correlations[column]

    def closeness(self, features: Array) -> Array:
        """The correlation of each of these features with each column."""
        values = self.values[spread(self.row, 500)].T
        levels = unit(np.nan_to_num(values - np.nanmean(values, axis=1, keepdims=True)))
        return levels[features] @ levels.T

    def shifted(self, values: Array, rows: int) -> Array:
        """Each row's value from `rows` rows later in its stretch, or NaN."""
        there = self.row + rows
        return np.where((there >= self.first) & (there < self.end), values.take(there, mode="clip"), np.nan)

    def unbroken(self, first: int, last: int, gaps: Array | int = 0) -> Array:
        """The rows whose window, from `first` to `last` rows later, is whole: no row is lost, or marked in `gaps`."""
        broken = self.lost + np.cumsum(np.broadcast_to(gaps, self.row.shape))
        return self.shifted(broken, last) == self.shifted(broken - gaps, min(first, 0))

    def changes(self, column: int) -> Array:
        """The rows whose value differs from the one before."""
        values = self.values[:, column]
        return np.abs(values - self.shifted(values, -1)) > 2 * self.precision.noise[column]

    def slack(self, feature: int, source: int, terms: float = 1) -> float:
        """How far a feature may lie from its formula, which adds up `terms` values of the source."""
        precision = self.precision
        # A source with fewer decimals than the feature was not rounded afterwards.
        rounded = precision.step[source] <= precision.step[feature]
        return float(precision.slack[feature] + terms * (precision.slack if rounded else precision.noise)[source])

    def name(self, column: int) -> str:
        return quote(self.columns[column])

    def culprit(
        self, feature: int, mechanism: str, formula: str, source: int, row: int, *, proven: bool = True
    ) -> LookAhead:
        """`formula` completes "The column is …". The chart shows the rows around `row`."""
        name, chart = self.columns[feature], partial(self._chart, feature, source, row)
        words = f"{{has}} {quote(name)}, which is {formula}" if name in self.windows else f"{{is}} {formula}"
        column, of_labels = self.windows.get(name, [name])[-1], source == self.target
        places = [name] if len(self.windows.get(name, ())) == 1 else []
        return LookAhead(
            column,
            mechanism,
            words,
            chart,
            proven=proven,
            places=places,
            feature=feature,
            source=source,
            reads_labels=of_labels,
        )

    def _chart(self, feature: int, source: int, row: int) -> Plot:
        rows = np.arange(max(self.first[row], row - _CHART_ROWS), min(self.end[row], row + _CHART_ROWS))
        column = str(self.splits.policy.time)
        along_window = self.columns[source] in self.windows and source != feature
        times = (rows - self.first[row]).tolist()
        times = times if along_window else self.splits.times(column)[0].positions(pl.Series(self.time[rows]))
        traces = [
            Trace(self.columns[feature], "leak", times, self.values[rows, feature].tolist(), joined=True),
            Trace(self.columns[source], "train", times, self.values[rows, source].tolist()),
        ]
        title = f"{self.columns[feature]} reads later rows"
        return Plot(title, "step" if along_window else column, "value", traces[: 1 + (source != feature)])


def unit(vectors: Array) -> Array:
    """Scaled to length 1 along the last axis."""
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-30)


def spread(rows: Array, most: int) -> Array:
    """At most `most` of the rows, evenly spread. A fixed stride could fall in step with a cycle; this ratio cannot."""
    if len(rows) <= most:
        return rows
    return rows[np.unique(((np.arange(most) + np.arange(most) * 0.618034 % 1) * len(rows) / most).astype(int))]

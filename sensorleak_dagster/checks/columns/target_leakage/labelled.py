"""The rows from which target leakage is judged, and the null model: labels shuffled over those rows."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.charts import Chart, Plot, Trace
from sensorleak_dagster.checks.culprits import Culprit
from sensorleak_dagster.dataset.kinds import NUMERIC, Kind, kinds_of
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.numeric import as_array, as_matrix
from sensorleak_dagster.dataset.raw_windows import values_per_row, window_columns
from sensorleak_dagster.dataset.sampling import random_rows
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.dataset.targets import Target
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import MECHANISMS, least_evidence
from sensorleak_dagster.wording import quote

MOST_ROWS, LEAST_ROWS, MOST_VALUES = 25_000, 300, 2_000_000
# A class with fewer rows in the sample is drawn again on its own.
_RARE_ROWS = 200
# Values persist if neighbours differ by less than this share of what random pairs do.
_PERSISTENT = 0.8
_CHART_ROWS = 400


class Labelled:
    """Rows that have a label, in the order of their streams. `y` holds numbers, or positions in `labels`.

    `values` has one line for each feature, and for each place in a window. `sources` names the feature of each line.
    """

    def __init__(self, splits: Splits, target: Target, features: list[str], most_values: int) -> None:
        self.splits, self.target, self.features = splits, target, features
        self.labels: list[Any] = list(target.classes)
        self.streams = splits.ids(*splits.policy.stream_columns)
        self._order = self.streams + (splits.times(splits.policy.time)[1] if splits.policy.time else [])
        self.wanted = min(MOST_ROWS, max(LEAST_ROWS, most_values // values_per_row(splits, features)))
        self.least = least_evidence(MECHANISMS * values_per_row(splits, splits.features))
        self.rows = self._draw(self.wanted).sort(*self._order, *splits.table_order)
        labels = self.rows[target.name]
        self.numbers = as_array(labels) if labels.dtype.is_numeric() or labels.dtype == pl.Boolean else None
        self.y = self.codes(labels) if self.labels else labels.cast(pl.Float64).to_numpy()
        self.by_label = np.argsort(self.y, kind="stable")
        self.class_sizes = np.array(list(target.classes.values()))
        kinds = kinds_of(splits)
        numeric = [column for column in features if kinds[column] in NUMERIC]
        plain = dict(zip(numeric, as_matrix(self.rows[:, numeric]).T, strict=True))
        arrays = [plain[column] if column in plain else self._as_numbers(self.rows[column]) for column in features]
        sizes = [math.prod(array.shape[1:]) for array in arrays]
        self.values = np.vstack([each.reshape(len(each), size).T for each, size in zip(arrays, sizes, strict=True)])
        self.sources = [column for column, size in zip(features, sizes, strict=True) for _ in range(size)]
        self.is_number = np.repeat([kinds[column] in (*NUMERIC, Kind.WINDOW) for column in features], sizes)
        lines = np.split(np.arange(len(self.values)), np.cumsum(sizes)[:-1])
        # For each feature, its lines in the shape of one of its cells.
        self.lines = {name: at.reshape(each.shape[1:]) for name, at, each in zip(features, lines, arrays, strict=True)}

    def codes(self, labels: pl.Series) -> Array:
        """Class labels as their positions in `labels`."""
        return labels.replace_strict(self.labels, range(len(self.labels)), return_dtype=pl.Int64).to_numpy()

    def name(self, at: int) -> str:
        """A line's feature or its place in a window, such as `X[19, 3]`, or `X[:, 3]` if all steps are equal."""
        same = [all(np.array_equal(self.values[at], self.values[to], True) for to in run) for run in self._runs(at)]
        place = np.argwhere(self.lines[self.sources[at]] == at)[0]
        index = ", ".join(":" if whole else str(step) for step, whole in zip(place, same, strict=False))
        return self.sources[at] + (f"[{index}]" if index else "")

    def culprit(
        self, at: int, mechanism: str, what: str, chart: Callable[[], Chart] | None, where: nw.Expr | None = None
    ) -> Culprit:
        """`what` completes "The value is …"."""
        column = self.sources[at]
        places = [self.name(at)] if self.lines[column].ndim else []
        start = f"{{has}} a value, {quote(places[0])}, that is" if places else "{is}"
        return Culprit(column, mechanism, start + ("" if what[0] == "," else " ") + what, chart, where, places=places)

    def lag_error(self, at: int) -> float:
        """How far an honest lag is from the label, as a share of the spread. It is 1 if labels do not persist.

        A window shows that even where the rows are shuffled: its last step is as far from the step before.
        """
        x, errors = self.values[at], [self._lag_error_of_rows]
        for run in self._runs(at):
            place = int(np.flatnonzero(run == at)[0])
            if len(run) > 1:
                steps = np.abs(x - self.values[run[place - 1 if place else 1]]) / np.nanstd(x)
                errors += [float(np.nanmedian(steps))] if np.nanmean(steps**2) < 2 * _PERSISTENT else []
        return min(errors)

    def convinces(self, evidence: float, among: Array | None = None) -> bool:
        """Whether shuffled labels would hardly do as well with any feature, in all rows or `among` some.

        Rows of one stream that repeat their label are not fresh evidence, so only the share of the others counts.
        """
        change = self._change(self.y[among]) if among is not None else self._usual_change if self._order else 1
        return evidence * min(1, change / _PERSISTENT) >= self.least

    def scatter(self, name: str, values: Array) -> Plot:
        y = self.y if self.numbers is None else self.numbers
        shown = self.by_label[~np.isnan(values[self.by_label])]
        shown = shown[np.unique(np.linspace(0, len(shown) - 1, _CHART_ROWS).astype(int))]
        axis = self.target.column + (" (classes, commonest first)" if self.numbers is None else "")
        trace = Trace("rows", "leak", y[shown].tolist(), values[shown].tolist())
        return Plot(f"{name} against the target", axis, name, [trace])

    def _runs(self, at: int) -> list[Array]:
        """The lines that lie with this one along each axis of its window."""
        lines = self._numbered.get(self.sources[at], self.lines[self.sources[at]])
        place = np.argwhere(lines == at)[0]
        return [lines[*place[:axis], :, *place[axis + 1 :]] for axis in range(lines.ndim)]

    @cached_property
    def _numbered(self) -> dict[str, Array]:
        """For each numbered column, the lines of its window."""
        windows = ([name for name in window if name in self.lines] for window in window_columns(self.splits))
        found = [(names, np.array([self.lines[name] for name in names])) for names in windows if len(names) > 1]
        return {name: lines for names, lines in found for name in names}

    @cached_property
    def _lag_error_of_rows(self) -> float:
        merely_sorted = not self._order and np.count_nonzero(np.diff(self.y)) < len(self.labels)
        persists = self._usual_change < _PERSISTENT and not merely_sorted
        return min(float(np.median(np.abs(np.diff(self.y))) / self.y.std()), _PERSISTENT) if persists else 1

    @cached_property
    def _usual_change(self) -> float:
        return self._change(self.y)

    def _change(self, y: Array) -> float:
        """How much neighbouring labels differ, as a share of how much random ones do."""
        if self.labels:
            shares = np.bincount(y) / len(y)
            return float(np.mean(np.diff(y) != 0) / (1 - shares @ shares))
        ranks = pl.Series(y).rank().to_numpy()
        return float(np.mean(np.diff(ranks) ** 2) / (2 * ranks.var()))

    def _as_numbers(self, column: pl.Series) -> Array:
        """Times become ticks, and texts are numbered in the order of their first labels. Empty text is null."""
        if kinds_of(self.splits)[column.name] is Kind.WINDOW or column.dtype.is_temporal():
            return as_array(column.to_physical()).astype(float, copy=False)
        texts = as_text(column).replace("", None)
        known = texts.gather(self.by_label).drop_nulls().unique(maintain_order=True)
        return as_array(texts.cast(pl.Enum(known)).to_physical())

    def _draw(self, size: int) -> pl.DataFrame:
        splits, name, classes = self.splits, self.target.name, self.target.classes
        columns = [name, *self._order, *self.features]
        labelled = sum(classes.values()) or splits.collect(splits.frame(name).select(nw.col(name).count())).item()
        self.sampled = labelled > size
        rows = random_rows(splits, *columns, rows=size, where=~nw.col(name).is_null(), of=labelled)
        rare = [label for label, own in classes.items() if own * size < _RARE_ROWS * labelled]
        if rare and self.sampled:
            of = sum(classes[label] for label in rare)
            more = random_rows(splits, *columns, rows=size // 4, where=nw.col(name).is_in(rare), of=of)
            rows = pl.concat([rows, more]).filter(pl.struct(PARTITION, ROW).is_first_distinct())
        return rows.filter(pl.col(name).is_finite()) if rows[name].dtype.is_float() else rows


def as_text(column: pl.Series) -> pl.Series:
    """Text as it is, bytes in hexadecimal, and lists of text as JSON without its punctuation."""
    if column.dtype.is_nested():
        json = column.to_frame("_").to_struct().struct.json_encode()
        return json.str.replace_all(r'[\[\]{}]|"\w*":|"|\bnull\b', "")
    return column.bin.encode("hex") if column.dtype == pl.Binary else column


def log_orderings(sizes: Array) -> float:
    """The log of the number of ways to deal rows into groups of these sizes."""
    return math.lgamma(sizes.sum() + 1) - sum(math.lgamma(size + 1) for size in sizes[sizes > 1].tolist())

"""The rows from which target leakage is judged, and the null model: labels shuffled over those rows."""

import math
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.charts import Plot, Trace
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.numeric import as_matrix, numeric_features
from sensorleak_dagster.dataset.sampling import random_rows
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.dataset.targets import Target
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import MECHANISMS, least_evidence
from sensorleak_dagster.stats.rounding import Precision
from sensorleak_dagster.wording import quote

MOST_ROWS, LEAST_ROWS, MOST_VALUES = 25_000, 1_000, 2_000_000
# A class with fewer rows in the sample is drawn again on its own.
_RARE_ROWS = 200
# Neighbouring labels that differ this much less than random ones persist.
_PERSISTENT = 0.8
_CHART_ROWS = 400


class Labelled:
    """Rows that have a label, in the order of their streams. `y` holds numbers, or positions in `labels`."""

    def __init__(self, splits: Splits, target: Target, features: list[str]) -> None:
        self.splits, self.target, self.features = splits, target, features
        self.numeric = [column for column in numeric_features(splits) if column != target.column]
        self.labels: list[Any] = list(target.classes)
        self._order = splits.ids(*splits.policy.stream_columns)
        self._order += splits.times(splits.policy.time)[1] if splits.policy.time else []
        size = min(MOST_ROWS, max(LEAST_ROWS, MOST_VALUES // len(self.features)))
        self.sampled = splits.rows > size
        self.rows = self._draw(size).sort(*self._order, *splits.table_order)
        labels = self.rows[target.name]
        self.y = self.codes(labels) if self.labels else labels.cast(pl.Float64).to_numpy()
        self.matrix = as_matrix(self.rows.select(self.numeric))

    def codes(self, labels: pl.Series) -> Array:
        """Class labels as their positions in `labels`."""
        return labels.replace_strict(self.labels, range(len(self.labels)), return_dtype=pl.Int64).to_numpy()

    @cached_property
    def numbers(self) -> Array | None:
        """The labels as the numbers that they are, if they are."""
        labels = self.rows[self.target.name]
        return labels.cast(pl.Float64).to_numpy() if labels.dtype.is_numeric() or labels.dtype == pl.Boolean else None

    @cached_property
    def precision(self) -> Precision:
        return Precision(self.matrix)

    @cached_property
    def class_sizes(self) -> Array:
        """The rows of each class in the whole table."""
        return np.array(list(self.target.classes.values()))

    @cached_property
    def persists(self) -> bool:
        """Whether the previous label is itself a near copy of the label, so that an honest lag would be one too."""
        merely_sorted = not self._order and np.count_nonzero(np.diff(self.y)) < len(self.labels)
        return self._change < _PERSISTENT and not merely_sorted

    @cached_property
    def error_of_lag(self) -> float:
        """The usual step from one numeric label to the next, as a share of their spread."""
        return float(np.median(np.abs(np.diff(self.y))) / self.y.std()) if self.persists else 1

    @cached_property
    def only_rises(self) -> bool:
        """Whether the label is a running total or a countdown, and so a monotone function of any clock."""
        steps = np.diff(self.y)
        return bool(self.splits.policy.time and ((steps >= 0).all() or (steps <= 0).all()))

    def unlikely(self, log_chance: float) -> bool:
        """Whether shuffled labels would hardly do as well with any feature.

        Rows of one stream that repeat their label are not fresh evidence, so the chance is scaled by their share.
        """
        share = min(1, self._change / _PERSISTENT) if self._order else 1
        return log_chance * share <= -least_evidence(MECHANISMS * len(self.features))

    def outcome(self, code: int) -> str:
        """For example "`survived` is `1`"."""
        return f"{quote(self.target.column)} is {quote(self.labels[code])}"

    def scatter(self, name: str, values: Array) -> Plot:
        y = self.y if self.numbers is None else self.numbers
        shown = np.flatnonzero(~np.isnan(values))
        shown = shown[np.argsort(y[shown], kind="stable")]
        shown = shown[np.unique(np.linspace(0, len(shown) - 1, _CHART_ROWS).astype(int))]
        axis = self.target.column + (" (classes, commonest first)" if self.numbers is None else "")
        trace = Trace("rows", "leak", y[shown].tolist(), values[shown].tolist())
        return Plot(f"{name} against the target", axis, name, [trace])

    @cached_property
    def _change(self) -> float:
        """How much neighbouring labels differ, as a share of how much random ones do."""
        if self.labels:
            shares = np.bincount(self.y) / len(self.y)
            return float(np.mean(np.diff(self.y) != 0) / (1 - shares @ shares))
        ranks = pl.Series(self.y).rank().to_numpy()
        return float(np.mean(np.diff(ranks) ** 2) / (2 * ranks.var()))

    def _draw(self, size: int) -> pl.DataFrame:
        splits, name, classes = self.splits, self.target.name, self.target.classes
        columns = [name, *self._order, *self.features]
        if not self.sampled:
            rows = random_rows(splits, *columns, rows=size)
        else:
            labelled = sum(classes.values()) or splits.collect(splits.frame(name).select(nw.col(name).count())).item()
            self.sampled = labelled > size
            rows = random_rows(splits, *columns, rows=size, where=~nw.col(name).is_null(), of=labelled)
            rare = [label for label, own in classes.items() if own * size < _RARE_ROWS * labelled]
            if rare and self.sampled:
                of = sum(classes[label] for label in rare)
                more = random_rows(splits, *columns, rows=size // 4, where=nw.col(name).is_in(rare), of=of)
                rows = pl.concat([rows, more]).unique([PARTITION, ROW])
        return rows.filter(pl.col(name).is_finite() if rows[name].dtype.is_float() else pl.col(name).is_not_null())


def log_orderings(sizes: Array) -> float:
    """The log of the number of ways to deal rows into groups of these sizes."""
    return math.lgamma(sizes.sum() + 1) - sum(math.lgamma(size + 1) for size in sizes[sizes > 1].tolist())

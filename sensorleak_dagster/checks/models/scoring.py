"""Fitting a model on some rows and scoring it on others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.checks.models import forest
from sensorleak_dagster.dataset.kinds import compared_columns
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.numeric import as_matrix
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.dataset.targets import target_of
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.splitting.splitter import Fold
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.wording import quote

MOST_GIVEN_FOLDS = 5
# The default forest's time and memory grow with each of these.
_MOST_CLASSES, _MOST_LIST_ITEMS = 50, 128
# Classes are skewed if the commonest has this many times the rows of the rarest.
_SKEW = 1.5


class CannotScore(Exception):
    """Why the data cannot be scored, as a sentence that names the fix."""


@dataclass(frozen=True)
class Score:
    """`errors` gives each predicted row's part in the error of `value`; they sum to zero."""

    value: float
    chance: float
    errors: Array

    def standard_error(self, clusters: Array | None = None) -> float:
        """With independent rows, or else with independent `clusters`."""
        sums = self.errors if clusters is None else np.bincount(clusters, self.errors)
        return math.sqrt((sums**2).sum() * len(sums) / max(len(sums) - 1, 1))


def is_estimator(model: object) -> bool:
    return hasattr(model, "fit") and not isinstance(model, type)


def require_model(model: object) -> None:
    if model is not None and not is_estimator(model) and (isinstance(model, type) or not callable(model)):
        raise LeakageInputError(
            f"`model` must be an estimator, such as `Ridge()`, or a function `(X, y) -> score`, not {quote(model)}."
        )


def seeded_clone(estimator: Any, seed: int = 0) -> Any:
    """An unfitted copy, in which each `random_state` that was left open is fixed."""
    from sklearn.base import clone

    copy = clone(estimator)
    unset = [name for name, value in copy.get_params().items() if name.endswith("random_state") and value is None]
    return copy.set_params(**dict.fromkeys(unset, seed))


def describe_failure(what: str, error: Exception) -> str:
    message = quote(" ".join(str(error).split()), longest=300)
    return f"{what} failed with {quote(type(error).__name__)}: {message}."


class Task:
    """What is predicted from what, and how that is scored. `model` is the user's, or None for the default forest."""

    def __init__(self, splits: Splits, model: Any) -> None:
        from sklearn.base import is_classifier, is_regressor

        self.splits, self.model, self.target = splits, model, target_of(splits)
        chosen = splits.features if splits.policy.features or model is not None else compared_columns(splits)
        self.features = [column for column in chosen if column != self.target.column]
        if not self.features:
            raise CannotScore("The table has no features to fit a model on: name them in `features`.")
        if self.target.kind == "other":
            raise CannotScore(f"{quote(self.target.column)} holds neither classes nor numbers: name another `target`.")
        self.classes = self.target.kind == "classes"
        if hasattr(model, "__sklearn_tags__") and (is_classifier(model) or is_regressor(model)):
            self.classes = is_classifier(model)
        sizes = self.target.classes.values() or [1]
        self.balanced = self.classes and max(sizes) > _SKEW * min(sizes)
        self.metric = "balanced accuracy" if self.balanced else "accuracy" if self.classes else "R²"

    def examples(self, rows: pl.DataFrame) -> tuple[Any, Array]:
        """Inputs and labels: a pandas frame and the labels as they are for the user's model, or else numbers."""
        labels = rows[self.target.name]
        if labels.n_unique() < 2:
            raise CannotScore(f"{quote(self.target.column)} has fewer than two different values to learn from.")
        if self.model is not None:
            return rows.select(self.features).to_pandas(), labels.to_numpy()
        inputs = forest.as_ranks(np.hstack([as_numbers(rows[column]) for column in self.features]))
        if not self.classes:
            return inputs, labels.cast(pl.Float64).to_numpy()
        common = list(self.target.classes)[:_MOST_CLASSES]
        return inputs, labels.replace_strict(common, list(range(len(common))), default=-1).to_numpy()

    def labelled(self) -> nw.Expr:
        """Whether a row has a label to learn from."""
        label = nw.col(self.target.name)
        is_float = self.splits.dtypes(self.target.name)[self.target.name].is_float()
        return ~label.is_null() & label.is_finite() if is_float else ~label.is_null()

    def given_folds(self, rows: pl.DataFrame) -> list[Fold]:
        """The last comparisons of the split as positions in `rows`. Of three splits, only the last is scored."""
        partitions = rows[PARTITION].to_numpy()
        folds = [
            (np.flatnonzero(np.isin(partitions, pair.train)), np.flatnonzero(np.isin(partitions, pair.heldout)))
            for pair in self.splits.pairs
            if not pair.middle
        ]
        if usable := [(train, heldout) for train, heldout in folds if len(train) and len(heldout)]:
            return usable[-MOST_GIVEN_FOLDS:]
        raise CannotScore(f"One side has no rows to score: fill in {quote(self.target.column)} and the role columns.")

    def predict(self, inputs: Any, labels: Array, train: Array, *others: Array) -> list[Array]:
        """Fit on the rows `train`, and predict each of the `others`."""
        if self.model is None:
            return forest.predictions(inputs, labels, train, others, classes=self.classes)
        try:
            fitted = seeded_clone(self.model).fit(inputs.iloc[train], labels[train])
            return [np.asarray(fitted.predict(inputs.iloc[rows])).reshape(len(rows)) for rows in others]
        except Exception as error:
            raise CannotScore(
                f"{describe_failure('The model', error)} It gets the columns in `features` as a pandas frame."
            ) from error

    def score(self, labels: Array, folds: Sequence[Array], predictions: Sequence[Array]) -> Score:
        """One score over the predictions for all folds, so that a fold with one class or a narrow range is fair."""
        truth, predicted = labels[np.concatenate(folds)], np.concatenate(predictions)
        if self.classes:
            _, kinds, sizes = np.unique(truth, return_inverse=True, return_counts=True)
            weights = 1 / (sizes[kinds] * len(sizes)) if self.balanced else np.full(len(truth), 1 / len(truth))
            value = (weights * (truth == predicted)).sum()
            return Score(float(value), 1 / len(sizes), weights * ((truth == predicted) - value))
        misses, spread = (truth - predicted) ** 2.0, (truth - truth.mean()) ** 2.0
        if not spread.any():
            raise CannotScore(f"{quote(self.target.column)} is constant in the held-out rows, so R² is undefined.")
        unexplained = misses.sum() / spread.sum()
        return Score(float(1 - unexplained), 0, (unexplained * spread - misses) / spread.sum())


def as_numbers(column: pl.Series) -> Array:
    """A column of any type as one or more columns of a matrix."""
    if column.dtype == pl.Struct:
        return np.hstack([as_numbers(field) for field in column.struct.unnest()])
    if column.dtype.is_nested():
        items = column.arr.to_list() if column.dtype == pl.Array else column
        longest = int(items.list.len().fill_null(0).to_numpy().max(initial=1))
        # A list of lists shares the allowance between its two levels.
        most = round(_MOST_LIST_ITEMS**0.5) if items.explode().dtype.is_nested() else _MOST_LIST_ITEMS
        positions = range(0, longest, -(-longest // most))
        return np.hstack([as_numbers(items.list.get(position, null_on_oob=True)) for position in positions])
    is_text = column.dtype in (pl.String, pl.Binary)
    return as_matrix((column.rank("dense") if is_text else column.to_physical()).to_frame())

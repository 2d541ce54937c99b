"""The default model: extremely randomized trees on ranks, which need no sorting and no tuning."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from sensorleak_dagster.stats.arrays import Array

TREES = 24
# Each tree sees as many different rows as a bootstrap draws.
_SHARE_OF_ROWS = 0.63
_MOST_COLUMNS_TRIED = 16


def columns_tried(columns: int, *, classes: bool) -> int:
    """At each node. Random thresholds need more tries than the best ones would."""
    return min(round(1.5 * math.sqrt(columns)) if classes else columns, columns, _MOST_COLUMNS_TRIED)


def as_ranks(numbers: Array) -> Array:
    """So that neither outliers nor the float32 of trees waste the random thresholds. Nulls lie below all ranks."""
    ranks = pl.DataFrame(numbers, orient="row").fill_nan(None).select(pl.all().rank().cast(pl.Float32))
    return np.ascontiguousarray(ranks.fill_null(-len(numbers) / 4).to_numpy(), np.float32)


def predictions(inputs: Array, labels: Array, train: Array, others: Sequence[Array], *, classes: bool) -> list[Array]:
    """Fit on the rows `train`, and predict each of the `others`. `inputs` come from `as_ranks`.

    scikit-learn's own forests validate and clone for each tree, which takes longer than growing a small one.
    """
    from sklearn import config_context
    from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

    known, codes = np.unique(labels[train], return_inverse=True)
    # For two classes, the variance is the Gini impurity, and a regressor is quicker.
    votes = classes and len(known) > 2
    kind, targets = ExtraTreeClassifier if votes else ExtraTreeRegressor, codes if classes else labels[train]
    asked, random = inputs[np.concatenate(others)], np.random.RandomState(0)
    totals = np.zeros((len(asked), len(known) if votes else 1))
    with config_context(skip_parameter_validation=True, assume_finite=True):
        tree = kind(max_features=columns_tried(inputs.shape[1], classes=classes), random_state=random)
        for _ in range(TREES):
            drawn = random.permutation(len(train))[: math.ceil(_SHARE_OF_ROWS * len(train))]
            tree.fit(inputs[train[drawn]], targets[drawn], check_input=False)
            if votes:
                totals[:, tree.classes_] += tree.predict_proba(asked, check_input=False)
            else:
                totals[:, 0] += tree.predict(asked, check_input=False)
    mean = totals[:, 0] / TREES
    predicted = known[totals.argmax(axis=1) if votes else (mean > 0.5).astype(int)] if classes else mean
    return np.split(predicted, np.cumsum([len(rows) for rows in others[:-1]], dtype=int))

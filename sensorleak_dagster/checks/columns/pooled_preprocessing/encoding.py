"""Target encoding: the rows that share a value have a mean label, held-out ones included, which gives that value."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.charts import Plot, Trace
from sensorleak_dagster.checks.columns.pooled_preprocessing.pools import Numbers, Pool
from sensorleak_dagster.checks.culprits import Culprit
from sensorleak_dagster.dataset.layout import PARTITION, among
from sensorleak_dagster.dataset.sampling import survey
from sensorleak_dagster.dataset.targets import Target, target_of
from sensorleak_dagster.inputs.engines import first_rows
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import MECHANISMS, evidence_of_hits, least_evidence
from sensorleak_dagster.wording import quote

MOST_CANDIDATES, MOST_CLASSES, MOST_CATEGORIES = 20, 10, 5_000
# A category counts if the pooled mean gives its value this much more nearly than chance or the train mean does.
_NEAR = 0.1
_MOST_FOLDS = 20


@dataclass(frozen=True)
class _Means:
    """The labels of each category on some rows, and of all those rows."""

    rows: Array
    mean: Array
    variance: Array
    prior: float
    prior_variance: float


def target_encoding(numbers: Numbers, pool: Pool) -> Iterator[Culprit]:
    splits = numbers.splits
    if not splits.policy.target or (target := target_of(splits)).kind == "other":
        return
    candidates = splits.shared("target encodings", lambda: _candidates(numbers, target))
    for at, label, category in candidates:
        values, (pooled, *trains) = _by_value(numbers, pool, at, target, label, category)
        if _is_encoding(values, pooled, trains, numbers.precision.slack[at], MECHANISMS * len(candidates)):
            rows = "the rows that share it" if category is None else f"the other folds of its {quote(category)}"
            trace = f"each value comes from the mean {quote(target.column)} of {rows}, on both sides"
            chart = partial(_chart, numbers.columns[at], values, pooled, trains[-1])
            yield pool.culprit(numbers.columns[at], "target_encoding", "target-encoded", trace, chart)


def _labels(numbers: Numbers, target: Target) -> list[nw.Expr]:
    """What an encoder may have averaged: the target, or whether it is a given class."""
    column, dtype = nw.col(target.name), numbers.splits.dtypes(target.name)[target.name]
    classes = [column == label for label in list(target.classes)[:MOST_CLASSES]]
    as_number = [column] if dtype.is_numeric() and len(classes) != 2 else []
    return [label.cast(nw.Float64) for label in (*as_number, *classes)]


def _candidates(numbers: Numbers, target: Target) -> list[tuple[int, nw.Expr, str | None]]:
    """The columns with repeated values that follow a label most closely, with that label and any category."""
    splits, ordered = numbers.splits, np.sort(numbers.matrix, axis=0)
    chosen = np.flatnonzero(numbers.fractional & ((ordered[1:] == ordered[:-1]).mean(axis=0) > 0.05))
    labels = _labels(numbers, target)
    if not len(chosen) or not labels:
        return []
    sample = nw.from_native(survey(splits, target.name, rows=numbers.size))
    y = sample.select(**{str(number): label for number, label in enumerate(labels)}).to_numpy()
    x = np.nan_to_num(numbers.matrix[:, chosen] - numbers.mean[chosen]) / numbers.deviation[chosen]
    y = np.nan_to_num((y - np.nanmean(y, axis=0)) / np.nanstd(y, axis=0))
    correlations = np.nan_to_num(x.T @ y)
    closest = np.argsort(-np.abs(correlations).max(axis=1), kind="stable")[:MOST_CANDIDATES]
    categories = _categories(numbers)
    found: list[tuple[int, nw.Expr, str | None]] = []
    for place in closest:
        at, best = chosen[place], correlations[place].argmax()
        nested = [category.name for category in categories if _splits_up(numbers.rows[numbers.columns[at]], category)]
        # Means follow the labels that they were taken from, by a standard error for each value, even if none is real.
        taken = (numbers.rows[numbers.columns[at]].n_unique() - 1) * len(x) / splits.rows
        least = max(np.sqrt(taken) / 2, 2 * numbers.sampled)
        found += [(at, labels[best], None)] * bool(correlations[place, best] > np.sqrt(len(x)) * least)
        found += [(at, label, category) for category in nested[:1] for label in labels]
    return found


def _categories(numbers: Numbers) -> list[pl.Series]:
    """The sample of each column that an encoder may have read."""
    splits = numbers.splits
    dtypes = splits.dtypes(*splits.policy.entity_columns, *splits.features)
    names = [name for name, dtype in dtypes.items() if dtype == nw.String or dtype.is_integer()][:MOST_CANDIDATES]
    return survey(splits, *names, rows=numbers.size).select(names).get_columns() if names else []


def _splits_up(values: pl.Series, category: pl.Series) -> bool:
    """Whether each category has a few values of its own, one for each fold."""
    distinct = values.n_unique()
    if not 1.5 * category.n_unique() <= distinct <= _MOST_FOLDS * category.n_unique():
        return False
    return pl.DataFrame({"value": values, "category": category}).n_unique() <= 1.5 * distinct


def _by_value(
    numbers: Numbers, pool: Pool, at: int, target: Target, label: nw.Expr, category: str | None
) -> tuple[Array, list[_Means]]:
    """The values of a column, and their labels on the pool and on the first and last train side.

    With a category, a value's labels are those of the category's rows that have other values.
    """
    splits = numbers.splits
    sides = [pool.partitions, *pool.trains[:-1][:1], pool.trains[-1]]
    keys = {"value": numbers.column(at)} | ({"category": nw.col(category)} if category else {})
    rows = splits.frame_with_left_out(numbers.columns[at], target.name, *filter(None, [category])).select(
        PARTITION, y=label, **keys
    )
    powers = (nw.lit(1.0), nw.col("y"), nw.col("y") * nw.col("y"))
    terms = {
        f"{side}_{power}": term * among(partitions).cast(nw.Float64)
        for side, partitions in enumerate(sides)
        for power, term in enumerate(powers)
    }
    groups = rows.drop_nulls().select(*keys, **terms).group_by(*keys).agg(nw.col(*terms).sum())
    groups = groups.with_columns(nw.col(*terms).sum().name.suffix("_all"), size=-nw.col("0_0"))
    if category:
        groups = groups.with_columns(**{term: nw.col(term).sum().over("category") - nw.col(term) for term in terms})
    table = splits.collect(first_rows(groups, MOST_CATEGORIES, "size", *keys))
    return table["value"].to_numpy(), [_means(table, side) for side in range(len(sides))]


def _means(table: pl.DataFrame, side: int) -> _Means:
    rows, first, second = (table[f"{side}_{power}"].to_numpy() for power in range(3))
    every, total, squares = (table[f"{side}_{power}_all"].head(1).to_numpy().sum() for power in range(3))
    prior = total / every
    mean = np.where(rows > 0, first / rows, prior)
    return _Means(rows, mean, np.where(rows > 0, second / rows - mean**2, 0), prior, squares / every - prior**2)


def _errors(values: Array, labels: _Means) -> Iterator[tuple[Array, int]]:
    """How far the values are from what each kind of encoder gives, with the number of settings that were solved for."""
    rows, mean, prior = labels.rows, labels.mean, labels.prior

    def shrunk(weight: Array) -> Array:
        return prior + np.nan_to_num(weight) * (mean - prior)

    smoothing = np.nan_to_num(np.nanmedian(rows * (mean - values) / (values - prior)))
    encodings = [
        (mean, 0),
        # scikit-learn's `smooth="auto"`, the defaults of category_encoders, and an m-estimate.
        (shrunk(rows * labels.prior_variance / (rows * labels.prior_variance + labels.variance)), 0),
        (shrunk(1 / (1 + np.exp((20 - rows) / 10))), 0),
        (shrunk(rows / (rows + smoothing)), 1),
    ]
    for encoding, settings in encodings:
        yield np.abs(values - encoding), settings
    for encoding, _ in encodings[:3]:
        # A scaler may have followed.
        x, y = encoding - encoding.mean(), values - values.mean()
        yield np.abs(x - y * (x @ y) / (y @ y)), 2


def _is_encoding(values: Array, pooled: _Means, trains: list[_Means], slack: float, tests: int) -> bool:
    informative = pooled.rows > trains[-1].rows
    if not informative.any() or not np.isfinite(pooled.mean).all():
        return False
    by_train = np.nan_to_num([[errors for errors, _ in _errors(values, train)] for train in trains]).min(axis=0)
    standard_error = np.sqrt(pooled.prior_variance / pooled.rows)
    # Where all rows of a value have one label, the column is a copy of the label, which is another leak.
    mixed = pooled.variance > 1e-9 * pooled.prior_variance
    # An honest forecast, such as the label's lag, misses each mean by no more than the labels of that value scatter.
    by_forecast = np.minimum(standard_error, np.sqrt(pooled.variance / pooled.rows))
    for (errors, settings), on_train in zip(_errors(values, pooled), by_train, strict=True):
        fitting = informative & (errors + slack <= _NEAR * standard_error)
        # The means of a few whole numbers often agree.
        chances = np.maximum((errors + slack) / np.minimum(by_forecast, on_train), _NEAR / pooled.rows**1.5)
        near = np.sort(chances[fitting & mixed & (chances <= _NEAR)])[settings:]
        tried = int(np.sum(informative & mixed)) - settings
        mostly = 2 * fitting.sum() >= informative.sum() and 2 * len(near) >= tried > 0
        if mostly and evidence_of_hits(near, tried) >= least_evidence(tests * len(by_train)):
            return True
    return False


def _chart(column: str, values: Array, pooled: _Means, train: _Means) -> Plot:
    shown = slice(200)
    x, on_train, on_pool = (each[shown].round(9).tolist() for each in (values, train.mean, pooled.mean))
    traces = [Trace("train rows", "train", x, on_train), Trace("with held-out rows", "leak", x, on_pool)]
    return Plot(f"The mean label at each value of {column}", column, "mean label", traces)

"""Target encoding: the rows that share a value have a mean label, held-out ones included, which gives that value."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.charts import Plot, Trace
from sensorleak_dagster.checks.columns.pooled_preprocessing.numbers import TableNumbers
from sensorleak_dagster.checks.columns.pooled_preprocessing.pools import Fit, Pool, categories
from sensorleak_dagster.dataset.layout import PARTITION, among
from sensorleak_dagster.dataset.sampling import survey
from sensorleak_dagster.dataset.targets import Target, target_of
from sensorleak_dagster.inputs.engines import first_rows
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import MECHANISMS, evidence_of_hits, least_evidence
from sensorleak_dagster.wording import quote

MOST_CLASSES, MOST_CATEGORIES = 10, 5_000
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


def target_encoding(numbers: TableNumbers, pool: Pool) -> Iterator[Fit]:
    splits = numbers.splits
    if (target := target_of(splits)).kind == "other":
        return
    candidates = splits.shared("target encodings", lambda: _candidates(numbers, target))
    for at, label, category in candidates:
        values, (pooled, *trains) = _by_value(numbers, pool, at, target, label, category)
        if _is_encoding(values, pooled, trains, numbers.precision.slack[at], MECHANISMS * len(candidates)):
            rows = "the rows that share it" if category is None else f"the other folds of its {quote(category)}"
            trace = f"each value comes from the mean {quote(target.column)} of {rows}, taken"
            chart = partial(_chart, numbers.names[at], values, pooled, trains[-1])
            yield Fit(at, "target_encoding", "target-encoded", trace, chart=chart)


def _labels(numbers: TableNumbers, target: Target) -> list[nw.Expr]:
    """What an encoder may have averaged: the target, or whether it is a given class."""
    column, dtype = nw.col(target.name), numbers.splits.dtypes(target.name)[target.name]
    classes = [column == label for label in list(target.classes)[:MOST_CLASSES]]
    as_number = [column] if dtype.is_numeric() and len(classes) != 2 else []
    return [label.cast(nw.Float64) for label in (*as_number, *classes)]


def _candidates(numbers: TableNumbers, target: Target) -> list[tuple[int, nw.Expr, str | None]]:
    """The columns with repeated values that follow a label or split up a category, with that label and category."""
    splits, labels, ordered = numbers.splits, _labels(numbers, target), np.sort(numbers.matrix, axis=0)
    chosen = np.flatnonzero(numbers.fractional & ((ordered[1:] == ordered[:-1]).mean(axis=0) > 0.05))
    if not len(chosen) or not labels:
        return []
    sample = survey(splits, target.name, *(names := categories(splits)), rows=numbers.size)
    y = nw.from_native(sample).select(**{str(number): label for number, label in enumerate(labels)}).to_numpy()
    x = np.nan_to_num(numbers.matrix[:, chosen] - numbers.mean[chosen]) / numbers.deviation[chosen]
    correlations = np.nan_to_num(x.T @ np.nan_to_num((y - np.nanmean(y, axis=0)) / np.nanstd(y, axis=0)))
    sizes = {name: sample[name].n_unique() for name in names}
    found: list[tuple[int, nw.Expr, str | None]] = []
    for at, correlation in zip(chosen.tolist(), correlations, strict=True):
        values = numbers.sample[numbers.names[at]]
        distinct = values.n_unique()
        # Means follow the labels that they were taken from, by a standard error for each value, even if none is real.
        least = max(np.sqrt((distinct - 1) * len(x) / splits.rows) / 2, 2 * (len(x) < splits.rows))
        found += [(at, labels[correlation.argmax()], None)] * bool(correlation.max() > np.sqrt(len(x)) * least)
        # Out of fold, each category has a few values of its own, one for each fold.
        coarser = (name for name, size in sizes.items() if 1.5 * size <= distinct <= _MOST_FOLDS * size)
        nested = (name for name in coarser if pl.DataFrame([values, sample[name]]).n_unique() <= 1.5 * distinct)
        found += [(at, label, category) for category in islice(nested, 1) for label in labels]
    return [each for each in found if not _fills_a_grid(numbers, each[0])]


def _fills_a_grid(numbers: TableNumbers, at: int) -> bool:
    """Whether many values lie one step apart, as readings do and means do not."""
    gaps = np.diff(np.unique(numbers.values(at)))
    return len(gaps) > _MOST_FOLDS and bool(np.quantile(gaps, 0.7) < 1.5 * numbers.precision.grid(at))


def _by_value(
    numbers: TableNumbers, pool: Pool, at: int, target: Target, label: nw.Expr, category: str | None
) -> tuple[Array, list[_Means]]:
    """The values of a column, and their labels on the pool and on the first and last train side.

    With a category, a value's labels are those of the category's rows that have other values.
    """
    splits = numbers.splits
    sides = [pool.partitions, *pool.trains[:-1][:1], pool.trains[-1]]
    keys = {"value": numbers.column(at)} | ({"category": nw.col(category)} if category else {})
    rows = numbers.floats([at], target.name, *filter(None, [category])).select(PARTITION, y=label, **keys)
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

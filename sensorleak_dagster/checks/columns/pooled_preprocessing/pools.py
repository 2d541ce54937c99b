"""The sets of rows that a step may have been fitted on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import narwhals as nw
import numpy as np

from sensorleak_dagster.charts import Chart
from sensorleak_dagster.checks.columns.pooled_preprocessing.numbers import TableNumbers
from sensorleak_dagster.dataset.layout import PARTITION, among
from sensorleak_dagster.dataset.sampling import survey
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.engines import first_rows
from sensorleak_dagster.inputs.tables import INDEX, ROW
from sensorleak_dagster.stats.arrays import Array

# Forward folds have a pool each. A fit on all rows shows in the last.
_MOST_POOLS = 3
# Running sums of this many standardized columns do not come within this distance of zero together by chance.
_RUNNING_COLUMNS, _NEAR_ZERO = 3, 0.05


@dataclass(frozen=True)
class Pool:
    """Partitions that a step may have seen, and the train sides among them that it should have been kept to.

    A side on its own has no `trains`. `tries` is the number of pools from which this one was picked.
    """

    partitions: list[int]
    trains: list[list[int]]
    words: str
    tries: int = 1


@dataclass(frozen=True)
class Fit:
    """The column `at` was `step` on a pool, for there `trace` holds."""

    at: int
    mechanism: str
    step: str
    trace: str
    proven: bool = True
    chart: Callable[[], Chart] | None = None


def pools_of(splits: Splits) -> list[Pool]:
    """All rows, with and without those in no split, and then the rows of the pairs that have fewer."""
    every = tuple(partition for partition, size in enumerate(splits.layout.sizes) if size)
    names = {every: f"{splits.heldout_name} rows"}
    for pair in reversed(splits.pairs):
        rows = "held-out rows" if splits.layout.folds else "rows of a middle split"
        names.setdefault(tuple(sorted({*pair.train, *pair.heldout})), rows)
    pools = []
    for partitions, rows in list(names.items())[:_MOST_POOLS]:
        trains = [list(pair.train) for pair in splits.pairs if set(pair.train) < set(partitions)]
        pools.append(Pool(list(partitions), trains, f"with {rows} included"))
    if splits.layout.left_out_rows:
        pools.insert(0, Pool([-1, *every], [[-1, *train] for train in pools[0].trains], pools[0].words))
    return [pool for pool in pools if pool.trains]


def heldout_sides(splits: Splits) -> list[Pool]:
    """The last held-out sides, each on its own."""
    words = f"separately on the {splits.heldout_name} rows"
    return [Pool(list(pair.heldout), [], words) for pair in splits.pairs[-2:]]


def prefix_in_time(numbers: TableNumbers) -> Iterator[tuple[TableNumbers, Pool]]:
    """Train and the first held-out rows, if standardized columns add up to zero over them."""
    splits, train = numbers.splits, list(numbers.splits.pairs[0].train)
    seen = numbers.matrix[np.isin(numbers.sides, train)]
    offsets = np.hypot(np.nanmean(seen, axis=0), np.nanstd(seen, axis=0) - 1)
    chosen = np.flatnonzero(numbers.fractional & (offsets < 1))
    sums = numbers.summary(chosen, "sum")
    # A column that adds up to zero on train, or on all rows, is explained already.
    left = np.minimum(np.abs(sums[train].sum(axis=0)), np.abs(sums.sum(axis=0))) > _NEAR_ZERO
    nearest = np.flatnonzero(left)[np.argsort(offsets[chosen[left]], kind="stable")[:_RUNNING_COLUMNS]]
    reads = splits.times(splits.policy.time)[1] if splits.policy.time and len(nearest) else [ROW]
    order = _position(splits) if reads == [ROW] else nw.col(*reads)
    start = sums[train].sum(axis=0)[nearest]
    if (end := _return_to_zero(numbers, chosen[nearest], ~among(train), order, reads, start)) is not None:
        prefix = TableNumbers(
            splits, [numbers.names[at] for at in chosen.tolist()], among(train) | (order <= end), reads
        )
        words = f"with the first {splits.heldout_name} rows included"
        yield prefix, replace(pools_of(splits)[0], trains=[[-1, *train]], words=words, tries=splits.rows)


def subjects(numbers: TableNumbers, chosen: Array) -> Iterator[TableNumbers]:
    """The train rows of what may be one subject: a category that is on one side only, or the rows up to a zero sum."""
    splits, names = numbers.splits, [numbers.names[at] for at in chosen]
    train = splits.pairs[0].is_train
    declared = [list(key) for key in splits.policy.group_keys]
    for key in [*declared, *([name] for name in categories(splits))]:
        rows = survey(splits, *key, rows=numbers.size).select(PARTITION, *key).drop_nulls()
        groups = rows.select(key).n_unique()
        # Two groups that nobody declared may be no more than the two sides.
        if groups > 2 * (key not in declared) and rows.n_unique() == groups < rows.height / 2:
            values = rows.sort(PARTITION).row(0)[1:]
            same = (nw.col(name) == value for name, value in zip(key, values, strict=True))
            yield TableNumbers(splits, names, nw.all_horizontal(*same, ignore_nulls=False), key)
    # A shuffle keeps the pandas index, and with it the order in which the subjects were stacked.
    by_index = all(table.has_index for table in splits.tables)
    order, reads = (nw.col(INDEX), [INDEX]) if by_index else (_position(splits), [ROW])
    running = chosen[:_RUNNING_COLUMNS]
    if (end := _return_to_zero(numbers, running, train, order, reads, np.zeros(len(running)))) is not None:
        part = TableNumbers(splits, names, train & (order <= end), reads)
        if part.rows < splits.pairs[0].train_rows:
            yield part


def categories(splits: Splits) -> list[str]:
    """The columns of text or whole numbers, whether or not they are features."""
    policy = splits.policy
    ignored = [name for name in policy.ignore or () if name not in (policy.split, *splits.targets)]
    ignored = [name for name in ignored if all(name in table.columns for table in splits.tables)]
    dtypes = splits.dtypes(*policy.entity_columns, *splits.features, *ignored)
    return [name for name, dtype in dtypes.items() if dtype == nw.String or dtype.is_integer()]


def _position(splits: Splits) -> nw.Expr:
    return nw.col(PARTITION).cast(nw.Int64) * (splits.rows + splits.layout.left_out_rows) + nw.col(ROW)


def _return_to_zero(
    numbers: TableNumbers, chosen: Array, rows: nw.Expr, order: nw.Expr, reads: list[str], start: Array
) -> float | None:
    """The first place in `order` at which the running sums of the chosen columns are all zero."""
    if not len(chosen):
        return None
    terms = {str(number): numbers.column(at).fill_null(0) for number, at in enumerate(chosen)}
    frame = numbers.floats(chosen, *reads).filter(rows).select(order=order, **terms)
    frame = frame.drop_nulls().with_columns(nw.col(*terms).cum_sum().over(order_by="order"))
    distance = nw.max_horizontal((nw.col(name) + float(at)).abs() for name, at in zip(terms, start, strict=True))
    near = frame.select("order", distance=distance).filter(nw.col("distance") < _NEAR_ZERO)
    # Exact zeros tie, whatever their rounding errors.
    best = first_rows(near.with_columns(nw.col("distance").clip(_NEAR_ZERO / 100)), 1, "distance", "order")
    return next(iter(numbers.splits.collect(best)["order"]), None)

"""The sets of rows that a step may have been fitted on, and the numbers that would show it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.charts import Chart
from sensorleak_dagster.checks.culprits import Culprit
from sensorleak_dagster.dataset.layout import PARTITION, among
from sensorleak_dagster.dataset.numeric import as_matrix, numeric_features
from sensorleak_dagster.dataset.sampling import random_rows
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.rounding import Precision

MOST_ROWS, LEAST_ROWS, MOST_VALUES = 10_000, 1_000, 1_000_000
# Forward folds have a pool each. A fit on all rows shows in the last.
_MOST_POOLS = 3


@dataclass(frozen=True)
class Pool:
    """Cells that a step may have seen, and the train sides among them that it should have been kept to."""

    partitions: list[int]
    trains: list[list[int]]
    words: str

    def culprit(
        self, column: str, mechanism: str, step: str, trace: str, chart: Callable[[], Chart] | None = None
    ) -> Culprit:
        return Culprit(column, mechanism, f"{{was}} {step} {self.words}: {trace}", chart, among(self.partitions))


def pools_of(splits: Splits) -> list[Pool]:
    """All rows, then the rows of the pairs that have fewer."""
    every = tuple(partition for partition, size in enumerate(splits.layout.sizes) if size)
    names = {every: splits.heldout_name}
    for pair in reversed(splits.pairs):
        names.setdefault(tuple(sorted({*pair.train, *pair.heldout})), "held-out" if splits.layout.folds else "middle")
    pools = []
    for partitions, name in list(names.items())[:_MOST_POOLS]:
        trains = [list(pair.train) for pair in splits.pairs if set(pair.train) < set(partitions)]
        rows = "rows of a middle split" if name == "middle" else f"{name} rows"
        pools.append(Pool(list(partitions), trains, f"with {rows} included"))
    if splits.layout.left_out_rows:
        pools.insert(0, Pool([-1, *pools[0].partitions], [[-1, *train] for train in pools[0].trains], pools[0].words))
    return [pool for pool in pools if pool.trains]


class Numbers:
    """A sample of the numeric features, which suggests what to test, and exact totals, which decide."""

    def __init__(self, splits: Splits) -> None:
        self.splits = splits
        self.columns = numeric_features(splits)
        self.size = min(MOST_ROWS, max(LEAST_ROWS, MOST_VALUES // len(self.columns)))
        self.sampled = splits.rows > self.size
        self.rows = random_rows(splits, *self.columns, rows=self.size)
        self.matrix = as_matrix(self.rows.select(self.columns))
        self.precision = Precision(self.matrix)
        self.low, self.high = np.fmin.reduce(self.matrix), np.fmax.reduce(self.matrix)
        # No fitted step gives whole numbers only, but designs and counts do.
        self.fractional = ~self.precision.whole & (self.low < self.high)
        self._totals: dict[tuple[int, int], Array] = {}

    @cached_property
    def mean(self) -> Array:
        return np.nansum(self.matrix, axis=0) / self._present

    @cached_property
    def deviation(self) -> Array:
        return np.sqrt(np.nansum((self.matrix - self.mean) ** 2, axis=0) / self._present)

    @cached_property
    def _present(self) -> Array:
        return np.maximum((~np.isnan(self.matrix)).sum(axis=0), 1)

    def values(self, at: int) -> Array:
        """The sample of one column, without nulls."""
        values = self.matrix[:, at]
        return values[~np.isnan(values)]

    def column(self, at: int) -> nw.Expr:
        return nw.col(self.columns[at]).cast(nw.Float64)

    def per_partition(self, reads: Sequence[int] | Array, terms: Sequence[nw.Expr], how: str = "sum") -> Array:
        """Each term reduced over each partition (rows by terms). With no value, a sum is 0 and the others NaN."""
        named = {f"__sl_term_{number}": term for number, term in enumerate(terms)}
        table = np.full((self.splits.partitions + 1, len(terms)), np.nan)
        if named:
            rows = self.splits.frame_with_left_out(*(self.columns[at] for at in reads)).select(PARTITION, **named)
            reduced = self.splits.collect(rows.group_by(PARTITION).agg(getattr(nw.col(*named), how)()))
            table[reduced[PARTITION].to_numpy()] = reduced.select(list(named)).cast(pl.Float64).to_numpy()
        return np.where(np.isnan(table), 0, table) if how in ("sum", "count") else table

    def power_sums(self, chosen: Array, power: int) -> Array:
        """The sums of a power of the chosen columns, by partition. The power 0 counts values."""
        if new := [at for at in chosen if (at, power) not in self._totals]:
            terms = [self.column(at) for at in new]
            terms = [term * term * term if power == 3 else term * term if power == 2 else term for term in terms]
            totals = self.per_partition(new, terms, "sum" if power else "count")
            self._totals.update({(at, power): total for at, total in zip(new, totals.T, strict=True)})
        return np.array([self._totals[at, power] for at in chosen]).reshape(len(chosen), self.splits.partitions + 1).T

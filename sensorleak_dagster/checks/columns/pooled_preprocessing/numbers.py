"""Columns of numbers: a sample, which suggests what to test, and exact totals, which decide."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import narwhals as nw
import numpy as np

from sensorleak_dagster.dataset.layout import PARTITION, among
from sensorleak_dagster.dataset.numeric import as_matrix
from sensorleak_dagster.dataset.sampling import random_rows
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.engines import Frame
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.rounding import Precision

MOST_ROWS, LEAST_ROWS, MOST_VALUES = 10_000, 1_000, 1_000_000
# A whole number this many times the size of most values is a sentinel such as -999, and counts as missing.
_SENTINEL = 30
# The time that Polars takes grows faster than the number of quantiles in a query.
_QUANTILE_BATCH = 8
POWERS = {"sum": 1, "squares": 2, "cubes": 3}
EXTREMES = {"min": np.fmin, "max": np.fmax}


class Numbers(ABC):
    """`matrix` is a sample of the `rows` rows, and `sides` holds the partition of each row of it.

    Totals are partitions by `chosen` columns. Their last row, that of partition -1, is for the rows in no split.
    """

    # Whether the columns are the places in a window, which a scaler treats all alike.
    are_places = False

    def __init__(self, names: Sequence[str], matrix: Array, sides: Array, rows: int) -> None:
        self.names, self.sides, self.rows = names, sides, rows
        self.sentinel = least_sentinel(matrix)
        self.matrix = without_sentinels(matrix, self.sentinel)
        self.precision = Precision(self.matrix)
        self.low, self.high = np.fmin.reduce(self.matrix), np.fmax.reduce(self.matrix)
        self.mean, self.deviation = np.nanmean(self.matrix, axis=0), np.nanstd(self.matrix, axis=0)
        # No fitted step gives whole numbers only, but designs and counts do.
        self.fractional = ~self.precision.whole & (self.low < self.high)

    def values(self, at: int, partitions: Sequence[int] | None = None) -> Array:
        """The sample of one column, without nulls."""
        values = self.matrix[:, at] if partitions is None else self.matrix[np.isin(self.sides, partitions), at]
        return np.asarray(values[~np.isnan(values)])

    def signs(self, chosen: Array, limits: Array) -> Array:
        """How many more values lie above each column's limit than below it."""
        slack = self.precision.noise[chosen]
        return self.summary(chosen, "count") - self.below(chosen, limits + slack) - self.below(chosen, limits - slack)

    @abstractmethod
    def summary(self, chosen: Array, name: str) -> Array:
        """The "count", or one of `POWERS` or `EXTREMES`. Of no values, sums are 0 and extremes NaN."""

    @abstractmethod
    def below(self, chosen: Array, limits: Array) -> Array:
        """How many values lie below each column's limit."""

    @abstractmethod
    def products(self, chosen: Array, others: Array) -> Array:
        """The sums of each column times another."""

    @abstractmethod
    def quartiles(self, chosen: Array, partitions: list[int]) -> Array:
        """The three quartiles of some partitions together, by columns."""


def least_sentinel(sample: Array) -> Array:
    sizes = np.sort(np.nan_to_num(np.abs(sample[:: len(sample) // 200 + 1])), axis=0)
    return np.asarray(_SENTINEL * np.maximum(sizes[len(sizes) * 9 // 10], 1))


def without_sentinels(values: Array, least: Array) -> Array:
    far = np.abs(values) > least
    return np.where(far & (values == values.round()), np.nan, values) if far.any() else values


class TableNumbers(Numbers):
    """Numeric columns, totalled by the table's engine. `where` narrows the rows, and may read the columns `reads`."""

    def __init__(
        self, splits: Splits, columns: Sequence[str], where: nw.Expr | None = None, reads: Sequence[str] = ()
    ) -> None:
        self.splits, self._where, self._reads = splits, where, reads
        self.size = min(MOST_ROWS, max(LEAST_ROWS, MOST_VALUES // len(columns)))
        ends = nw.col(columns).cast(nw.Float64).abs().max()
        *largest, rows = splits.collect(self.frame(*columns).select(ends, nw.len().alias(PARTITION))).row(0)
        self.sample = random_rows(
            splits, *columns, *reads, rows=self.size, where=where, of=None if where is None else rows
        )
        super().__init__(columns, as_matrix(self.sample.select(columns)), self.sample[PARTITION].to_numpy(), rows)
        self._has_sentinels = np.array(largest, dtype=float) > self.sentinel
        self._summaries: dict[tuple[int, str], Array] = {}

    def frame(self, *columns: str) -> Frame:
        frame = self.splits.frame_with_left_out(*columns, *self._reads)
        return frame if self._where is None else frame.filter(self._where)

    def floats(self, chosen: Sequence[int] | Array, *others: str) -> Frame:
        """`frame`, with the chosen columns as floats and their sentinels as nulls."""
        names = list(dict.fromkeys(self.names[at] for at in chosen))
        frame = self.frame(*names, *others).with_columns(nw.col(names).cast(nw.Float64))
        odd = {self.names[at]: (self.column(at), self.sentinel[at].item()) for at in chosen if self._has_sentinels[at]}
        # Ibis rounds by way of an integer, which a sentinel such as 1e38 would overflow.
        whole = {name: (size := x.abs().clip(0, 2.0**53)) == size.round() for name, (x, _) in odd.items()}
        kept = {name: nw.when((x.abs() <= least) | ~whole[name]).then(x) for name, (x, least) in odd.items()}
        return frame.with_columns(**kept) if kept else frame

    def column(self, at: int) -> nw.Expr:
        return nw.col(self.names[at])

    def summary(self, chosen: Array, name: str) -> Array:
        if new := list(dict.fromkeys(at for at in chosen.tolist() if (at, name) not in self._summaries)):
            names = [self.names[at] for at in new]
            rows, power = self.floats(new), POWERS.get(name, 0)
            rows = rows.with_columns(nw.col(names) ** power) if power > 1 else rows
            totals = self._reduce(rows, names, "sum" if power else name)
            self._summaries.update({(at, name): total for at, total in zip(new, totals.T, strict=True)})
        return np.array([self._summaries[at, name] for at in chosen.tolist()]).reshape(-1, self.splits.partitions + 1).T

    def below(self, chosen: Array, limits: Array) -> Array:
        pairs = zip(chosen, limits.tolist(), strict=True)
        return self._sums(chosen, [(self.column(at) < limit).cast(nw.Int32) for at, limit in pairs])

    def products(self, chosen: Array, others: Array) -> Array:
        terms = [self.column(at) * self.column(other) for at, other in zip(chosen, others, strict=True)]
        return self._sums(np.r_[chosen, others], terms)

    def quartiles(self, chosen: Array, partitions: list[int]) -> Array:
        if len(chosen) > _QUANTILE_BATCH:
            return np.hstack([self.quartiles(half, partitions) for half in np.array_split(chosen, 2)])
        rows = self.floats(chosen).filter(among(partitions))
        terms = {f"{part}_{at}": self.column(at).quantile(part / 4, "linear") for part in (1, 2, 3) for at in chosen}
        return as_matrix(self.splits.collect(rows.select(**terms))).reshape(3, -1)

    def _sums(self, reads: Array, terms: Sequence[nw.Expr]) -> Array:
        if not (named := {f"__sl_term_{number}": term for number, term in enumerate(terms)}):
            return np.zeros((self.splits.partitions + 1, 0))
        return self._reduce(self.floats(reads).select(PARTITION, **named), list(named), "sum")

    def _reduce(self, rows: Frame, names: list[str], how: str) -> Array:
        reduced = self.splits.collect(rows.group_by(PARTITION).agg(getattr(nw.col(names), how)()))
        table = np.full((self.splits.partitions + 1, len(names)), np.nan)
        table[reduced[PARTITION].to_numpy()] = as_matrix(reduced[names])
        return table if how in EXTREMES else np.nan_to_num(table)

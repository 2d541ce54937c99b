"""The held-out rows that copy a train row. A cheap key proposes, the values decide, and chance is ruled out."""

import math
from dataclasses import dataclass
from functools import cached_property

import narwhals as nw
import polars as pl

from sensorleak_dagster.data.bookkeeping import compared_columns, head_rows
from sensorleak_dagster.data.chance import find_copies
from sensorleak_dagster.data.engines import Frame, first_rows
from sensorleak_dagster.data.layout import CELL, Pair
from sensorleak_dagster.data.splits import Splits
from sensorleak_dagster.data.tables import ROW

SAMPLE_ROWS = 10_000
# Beyond this many cells of distinct matched values, the rarest are judged and the rest follow their majority.
MOST_CELLS_JUDGED = 10_000_000
_KEY_COLUMNS = 24
_KEY, _TEXT_KEY, _IS_TRAIN, _TWIN, _TWINS, _STAMPED = (
    f"__sl_{name}" for name in ("key", "text_key", "is_train", "twin", "twins", "stamped")
)


@dataclass(frozen=True)
class Matches:
    """The held-out rows of one pair that equal a train row, and those that are copies, as `(CELL, ROW)`."""

    pair: Pair
    rows: Frame
    copies: Frame
    exact: bool


class Comparison:
    """Needs at least one feature."""

    def __init__(self, splits: Splits) -> None:
        self.splits = splits
        self.columns = compared_columns(splits)
        self.keys = _proposal_keys(head_rows(splits, self.columns), splits.rows)
        self.cells = len(splits.layout.sizes)

    def matches(self, pair: Pair) -> Matches | None:
        splits, keys = self.splits, list(self.keys)
        keyed = splits.frame(*self.columns).with_columns(**self.keys).select(CELL, *keys)
        proposed = keyed.filter(pair.is_train).join(keyed.filter(pair.is_heldout), on=keys, how="semi")
        proposed = splits.engine.keep(proposed.select(keys).unique())
        if splits.collect(proposed.head(1)).is_empty():
            return None
        rows = splits.frame(ROW, *self.columns, *self._stamp).with_columns(**self.keys)
        rows = splits.engine.keep(self._with_twins(rows.join(proposed, on=keys, how="semi"), pair))
        if splits.collect(rows.head(1)).is_empty():
            return None
        is_copy, exact = self._judge(rows, pair)
        slim = rows.drop(self.columns)
        stamped, others = slim.filter(nw.col(_STAMPED)), slim.filter(~nw.col(_STAMPED))
        # Values that were not judged are on neither list, so they follow the majority.
        mostly_copies = is_copy["copy"].sum() * 2 > is_copy.height
        minority = splits.engine.upload(is_copy.filter(pl.col("copy") != mostly_copies).select(_TWIN))
        others = others.join(minority, on=_TWIN, how="anti" if mostly_copies else "semi")
        return Matches(pair, slim, nw.concat([stamped, others]), exact)

    @cached_property
    def _stamp(self) -> list[str]:
        """The settled columns that say which reading a row is, if the policy gives them."""
        splits, policy = self.splits, self.splits.policy
        if not (column := policy.time or policy.window_start):
            return []
        _, (time,) = splits.times(column)
        if source := splits.ids(*dict.fromkeys([*policy.entity_columns, *policy.stream_columns])):
            return [*source, time]
        # Without an entity, a time names a reading only if the table is one stream.
        times = splits.frame(time).group_by(CELL).agg(nw.col(time).n_unique())
        return [time] if splits.collect(times)[time].sum() > 0.9 * splits.rows else []

    def _with_twins(self, rows: Frame, pair: Pair) -> Frame:
        """The held-out rows that have equal train rows, with the first of those and their number."""
        sides = [
            rows.filter(side).with_columns(nw.lit(flag).alias(_IS_TRAIN))
            for side, flag in ((pair.is_train, 1), (pair.is_heldout, 0))
        ]
        is_train = nw.col(_IS_TRAIN)
        both = nw.concat(sides).with_columns(
            nw.when(is_train == 1).then(nw.col(ROW) * self.cells + nw.col(CELL)).alias(_TWIN)
        )
        both = both.with_columns(nw.col(_TWIN).min().over(*self.columns)).filter(~nw.col(_TWIN).is_null())
        stamped = nw.lit(False)
        if self._stamp:
            known = nw.all_horizontal(*(~nw.col(name).is_null() for name in self._stamp), ignore_nulls=False)
            stamped = known & (is_train.max().over(_TWIN, *self._stamp) == 1)
        both = both.with_columns(is_train.sum().over(_TWIN).cast(nw.Int64).alias(_TWINS), stamped.alias(_STAMPED))
        return both.filter(is_train == 0).select(CELL, ROW, _TWIN, _TWINS, _STAMPED, *self.columns)

    @cached_property
    def _sample(self) -> pl.DataFrame:
        return self.splits.sample(*self.columns, rows=SAMPLE_ROWS).select(self.columns)

    def _judge(self, rows: Frame, pair: Pair) -> tuple[pl.DataFrame, bool]:
        most = MOST_CELLS_JUDGED // len(self.columns)
        values = self.splits.collect(first_rows(rows.unique(_TWIN), most, _TWINS, _TWIN))
        is_copy = find_copies(
            values.select(self.columns),
            values[_TWINS].to_numpy(),
            self._sample,
            rows=self.splits.rows,
            heldout_rows=pair.heldout_rows,
        )
        return values.select(_TWIN, copy=is_copy), values.height < most

    def details(self, matches: Matches, limit: int | None) -> pl.DataFrame:
        rows = self.splits.collect(first_rows(matches.copies, limit, ROW)).select(
            train_cell=pl.col(_TWIN) % self.cells,
            train_row=pl.col(_TWIN) // self.cells,
            test_row=ROW,
            train_copies=_TWINS,
        )
        return self.splits.labelled(rows, matches.pair, "train_cell")


def _proposal_keys(head: pl.DataFrame, rows: int) -> dict[str, nw.Expr]:
    """Cheap keys that equal rows share: a weighted sum of the most varied numbers and, if need be, a text."""
    variety = {
        column.name: column.n_unique()
        for column in head
        if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.String)
    }
    ranked = sorted(variety, key=variety.__getitem__, reverse=True)
    total, combinations = nw.lit(0.0, nw.Float64), 1
    for position, name in enumerate([name for name in ranked if head[name].dtype != pl.String][:_KEY_COLUMNS]):
        if combinations > 100 * rows:
            break
        scale = head[name].cast(pl.Float64).abs().median()
        weight = math.log(position + 2.3) / (scale if isinstance(scale, float) and 1e-100 < scale < 1e100 else 1)
        total += nw.col(name).cast(nw.Float64).fill_null(-0.577) * weight
        combinations *= variety[name]
    text = next((name for name in ranked if head[name].dtype == pl.String), None)
    return {_KEY: total} | ({_TEXT_KEY: nw.col(text).fill_null("")} if text and combinations <= 100 * rows else {})

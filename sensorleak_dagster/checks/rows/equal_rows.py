"""The held-out rows that copy a train row. A cheap key proposes, the values decide, and chance is ruled out."""

import math
from dataclasses import dataclass
from functools import cached_property

import narwhals as nw
import polars as pl

from sensorleak_dagster.dataset.kinds import compared_columns, head_rows
from sensorleak_dagster.dataset.layout import PARTITION, Pair
from sensorleak_dagster.dataset.sampling import survey
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.engines import Frame, first_rows
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.stats.chance_matches import CHANCE_SHARE, FEWEST_RESTING_ROWS, Population, find_copies

SAMPLE_ROWS = 10_000
FLOOD_SAMPLE = 3_000
# Beyond this many values in distinct matched rows, the rarest are judged and the rest follow their majority.
MOST_VALUES_JUDGED = 10_000_000
_KEY_COLUMNS = 24
# Rows are compared pair by pair only if each key has few train rows, and few columns make a short query.
_MOST_PAIRED, _MOST_PAIRED_COLUMNS = 3, 64
_KEY, _TEXT_KEY, _TWIN, _TWINS, _STAMPED = (f"__sl_{name}" for name in ("key", "text", "twin", "twins", "stamped"))


@dataclass(frozen=True)
class Matches:
    """The held-out rows of one pair that equal a train row, and those that are copies, as `(PARTITION, ROW)`."""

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

    def matches(self, pair: Pair) -> Matches | None:
        splits, keys = self.splits, list(self.keys)
        keyed = splits.frame(*self.columns).with_columns(**self.keys).select(PARTITION, *keys)
        proposed = keyed.filter(pair.is_train).join(keyed.filter(pair.is_heldout), on=keys, how="semi")
        proposed = splits.engine.keep(proposed.group_by(keys).agg(nw.len().cast(nw.Int64).alias(_TWINS)))
        sizes = proposed.select(nw.col(_TWINS).sum().cast(nw.Int64), most=nw.col(_TWINS).max())
        train_rows, most_with_one_key = splits.collect(sizes).row(0)
        if not train_rows:
            return None
        few = most_with_one_key <= _MOST_PAIRED and len(self.columns) <= _MOST_PAIRED_COLUMNS
        with_twins = self._twins_by_pairing if few else self._twins_by_grouping
        keyed = splits.frame(ROW, *self.columns, *self._stamp).with_columns(**self.keys)
        parts = []
        for some in splits.engine.slices(proposed, _KEY, 2 * train_rows * (len(self.columns) + 5)):
            candidates = keyed.join(some, on=keys, how="semi")
            parts.append(splits.engine.keep(with_twins(candidates, pair)))
        rows = nw.concat(parts)
        counts = rows.select(nw.len(), nw.col(_STAMPED).cast(nw.Int64).sum().cast(nw.Int64))
        matching_rows, stamped_rows = splits.collect(counts).row(0)
        if not matching_rows:
            return None
        if stamped_rows == matching_rows:
            return Matches(pair, rows, rows, exact=True)
        is_copy, exact = self._judge(rows, matching_rows, pair)
        stamped, others = rows.filter(nw.col(_STAMPED)), rows.filter(~nw.col(_STAMPED))
        # Values that were not judged are on neither list, so they follow the majority.
        mostly_copies = is_copy["copy"].sum() * 2 > is_copy.height
        minority = splits.engine.upload(is_copy.filter(pl.col("copy") != mostly_copies).select(_TWIN))
        others = others.join(minority, on=_TWIN, how="anti" if mostly_copies else "semi")
        return Matches(pair, rows, nw.concat([stamped, others]), exact)

    @cached_property
    def _stamp(self) -> list[str]:
        """The normalized columns that say which reading a row is, if the policy gives them."""
        splits, policy = self.splits, self.splits.policy
        if not (column := policy.time or policy.window_start):
            return []
        _, (time,) = splits.times(column)
        if source := splits.ids(*dict.fromkeys([*policy.entity_columns, *policy.stream_columns])):
            return [*source, time]
        # Without an entity, a time names a reading only if the table is one stream.
        times = splits.frame(time).group_by(PARTITION).agg(nw.col(time).n_unique())
        return [time] if splits.collect(times)[time].sum() > 0.9 * splits.rows else []

    def _twins_by_pairing(self, rows: Frame, pair: Pair) -> Frame:
        """The held-out rows that have equal train rows, with the first of those and their number."""
        train = rows.filter(pair.is_train).with_columns(self.splits.row_number.alias(_TWIN))
        pairs = rows.filter(pair.is_heldout).join(train, on=list(self.keys), suffix=_TWIN)
        same = {name: nw.col(name) == nw.col(name + _TWIN) for name in (*self.columns, *self._stamp)}
        pairs = pairs.filter(
            nw.coalesce(same[name], nw.col(name).is_null() & nw.col(name + _TWIN).is_null()) for name in self.columns
        )
        stamped = nw.all_horizontal(
            nw.lit(bool(self._stamp)), *(same[name] for name in self._stamp), ignore_nulls=False
        )
        by_row = pairs.with_columns(stamped.fill_null(False).alias(_STAMPED)).group_by(PARTITION, ROW)
        return by_row.agg(nw.col(_TWIN).min(), nw.len().cast(nw.Int64).alias(_TWINS), nw.col(_STAMPED).max())

    def _twins_by_grouping(self, rows: Frame, pair: Pair) -> Frame:
        """The same at over twice the cost, but without listing the pairs."""
        both = rows.filter(pair.is_train | pair.is_heldout)
        both = both.with_columns(nw.when(pair.is_train).then(self.splits.row_number).alias(_TWIN))
        is_train = pair.is_train.cast(nw.Int64)
        both = both.with_columns(nw.col(_TWIN).min().over(*self.columns)).filter(~nw.col(_TWIN).is_null())
        stamped = nw.lit(False)
        if self._stamp:
            known = nw.all_horizontal(*(~nw.col(name).is_null() for name in self._stamp), ignore_nulls=False)
            stamped = known & (is_train.max().over(_TWIN, *self._stamp) == 1)
        both = both.with_columns(is_train.sum().over(_TWIN).cast(nw.Int64).alias(_TWINS), stamped.alias(_STAMPED))
        return both.filter(pair.is_heldout).select(PARTITION, ROW, _TWIN, _TWINS, _STAMPED)

    @cached_property
    def _sample(self) -> pl.DataFrame:
        return survey(self.splits, *self.columns, rows=SAMPLE_ROWS)

    def _judge(self, rows: Frame, matching_rows: int, pair: Pair) -> tuple[pl.DataFrame, bool]:
        """Whether each matched value is a copy, and whether that rests on all of them."""
        stride = matching_rows // FLOOD_SAMPLE | 1
        if stride > 1:
            # A fair sample and the values that may be resting states suffice to tell a flood of copies.
            some = rows.filter((nw.col(ROW) % stride == 0) | (nw.col(_TWINS) >= FEWEST_RESTING_ROWS))
            is_copy, exact = self._judge_values(some, pair)
            if is_copy.height * 4 > FLOOD_SAMPLE and (~is_copy["copy"]).sum() <= CHANCE_SHARE * is_copy.height:
                return is_copy, exact
        return self._judge_values(rows, pair)

    def _judge_values(self, rows: Frame, pair: Pair) -> tuple[pl.DataFrame, bool]:
        splits, most = self.splits, MOST_VALUES_JUDGED // len(self.columns)
        twins = first_rows(rows.select(_TWIN, _TWINS).unique(), most, _TWINS, _TWIN)
        train = splits.frame(ROW, *self.columns).with_columns(splits.row_number.alias(_TWIN))
        values = splits.collect(train.join(splits.engine.keep(twins), on=_TWIN)).sort(_TWIN)
        sample = nw.from_native(self._sample).filter(pair.is_train | pair.is_heldout)
        population = Population(
            sample.select(self.columns).to_native(),
            sample.select(pair.is_train)[PARTITION].to_native(),
            pair.train_rows,
            pair.heldout_rows,
        )
        is_copy = find_copies(values.select(self.columns), values[_TWINS].to_numpy(), population)
        return values.select(_TWIN, copy=is_copy), values.height < most

    def details(self, matches: Matches, limit: int | None) -> pl.DataFrame:
        rows = self.splits.collect(first_rows(matches.copies, limit, ROW)).select(
            train_partition=pl.col(_TWIN) % self.splits.partitions,
            train_row=pl.col(_TWIN) // self.splits.partitions,
            test_row=ROW,
            train_copies=_TWINS,
        )
        return self.splits.labelled(rows, matches.pair, "train_partition")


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

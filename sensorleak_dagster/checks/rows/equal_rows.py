"""The held-out rows that copy a train row. A cheap key proposes, the values decide, and chance is ruled out."""

import math
from dataclasses import dataclass
from functools import cached_property

import narwhals as nw
import polars as pl

from sensorleak_dagster.dataset.kinds import Kind, compared_columns, features_of
from sensorleak_dagster.dataset.layout import PARTITION, Pair
from sensorleak_dagster.dataset.raw_windows import values_per_row
from sensorleak_dagster.dataset.sampling import survey
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.engines import POLARS, Frame, first_rows
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.stats.chance_matches import CHANCE_SHARE, FEWEST_RESTING_ROWS, Population, find_copies

SAMPLE_ROWS = 10_000
FLOOD_SAMPLE = 3_000
# Beyond this many values in distinct matched rows, the rarest are judged and the rest follow their majority.
MOST_VALUES_JUDGED = 10_000_000
_KEY_COLUMNS = 24
_HASHED_AT_ONCE = 2_000
# A row's twins are the train rows that equal it. `TWIN` is the number of the first, and `TWINS` counts them.
TWIN, TWINS = "__sl_twin", "__sl_twins"
_KEY, _TEXT_KEY, _LABEL, _FIRST, _LAST = (f"__sl_{name}" for name in ("key", "text", "label", "first", "last"))
_SAME_READING, _AT_ONCE, _RELABELLED, _HELD = (f"__sl_{name}" for name in ("same", "at_once", "relabelled", "held"))


@dataclass(frozen=True)
class Matches:
    """The held-out rows of one pair that equal a train row, and those that are copies, as `(PARTITION, ROW)`."""

    pair: Pair
    rows: Frame
    copies: Frame
    exact: bool = True
    proven: bool = True


class Comparison:
    """Needs at least one feature."""

    def __init__(self, splits: Splits) -> None:
        self.splits = splits
        self.columns = compared_columns(splits)
        windows = features_of(splits, Kind.WINDOW) if splits.in_memory else []
        table = splits.frame(*self.columns).to_native()
        self._hashes = [_hashes(table.select(name).collect(engine="in-memory")[name]) for name in windows]
        self._keys = _proposal_keys(splits.collect(self._frame().select(self.columns).head(2_000)), splits.rows)
        self._label = [str(splits.policy.target)] if splits.policy.target else []
        self._candidates: Frame | None = None

    def _frame(self, *columns: str) -> Frame:
        """The compared columns and some others, with a hash in place of each raw window."""
        frame = self.splits.frame(*self.columns, *columns)
        return nw.from_native(frame.to_native().with_columns(self._hashes)) if self._hashes else frame

    def matches(self, pair: Pair) -> Matches | None:
        splits = self.splits
        if (equal := self._equal_rows(pair)) is None:
            return None
        rows = splits.engine.keep(self._with_signs(equal, pair).filter(pair.is_heldout))
        same, relabelled, at_once, held = map(nw.col, (_SAME_READING, _RELABELLED, _AT_ONCE, _HELD))
        # A value that was filled forward across the cut, or one that sensors share at a time, is no copy.
        suspects = rows.filter(~same, ~(held & nw.lit(bool(self._time))), ~((at_once > 1) & relabelled))
        copies, exact, proven = self._unlikely(suspects, pair, [])
        if self._label and _size(splits, copies) < _size(splits, suspects):
            # Features that often match by chance seldom match together with the label.
            labelled, *_ = self._unlikely(suspects.filter(~relabelled), pair, self._label)
            copies = nw.concat([copies, labelled.join(copies.select(PARTITION, ROW), on=[PARTITION, ROW], how="anti")])
        copies = splits.engine.keep(nw.concat([copies, rows.filter(same)]))
        shared = at_once > (1 if self._label else 0)
        counts = {"same": same, "relabelled": relabelled, "sure": ~(relabelled | held | shared)}
        sums = {name: flag.cast(nw.Int64).sum().cast(nw.Int64) for name, flag in counts.items()}
        repeated, unlike, sure = (each or 0 for each in splits.collect(copies.select(**sums)).row(0))
        # Copies carry their label. Where many matches do not, the others may be chance too.
        return Matches(pair, rows, copies, exact, repeated > 0 or (proven and sure > 9 * unlike))

    def _equal_rows(self, pair: Pair) -> "Frame | None":
        """The rows of both sides that have twins, among those whose key is on both sides."""
        splits, keys = self.splits, list(self._keys)
        keyed = self._frame().with_columns(**self._keys).select(PARTITION, *keys)
        proposed = keyed.filter(pair.is_train).join(keyed.filter(pair.is_heldout), on=keys, how="semi")
        proposed = splits.engine.keep(proposed.group_by(keys).agg(nw.len().cast(nw.Int64).alias(TWINS)))
        if not (train_rows := splits.collect(proposed.select(nw.col(TWINS).sum().cast(nw.Int64))).item()):
            return None
        roles = list(dict.fromkeys([ROW, *self._label, *self._source, *self._time]))
        keyed = self._frame(*roles).filter(pair.is_train | pair.is_heldout).with_columns(**self._keys)
        parts, self._candidates = [], None
        slices = splits.engine.slices(proposed, _KEY, 2 * train_rows * (len(self.columns) + 5))
        for some in slices:
            rows = keyed.join(some, on=keys, how="semi")
            if len(slices) == 1 and splits.engine is POLARS and not splits.in_memory:
                # They fit in memory, so judging them need not read every column of the files again.
                rows = self._candidates = POLARS.keep(rows)
            rows = rows.with_columns(nw.when(pair.is_train).then(splits.row_number).alias(TWIN))
            rows = rows.select(PARTITION, *roles, nw.col(TWIN).min().over(*self.columns))
            parts.append(splits.engine.keep(rows.drop_nulls(TWIN)))
        return nw.concat(parts)

    @cached_property
    def _source(self) -> list[str]:
        policy = self.splits.policy
        return self.splits.ids(*dict.fromkeys([*policy.entity_columns, *policy.stream_columns]))

    @cached_property
    def _time(self) -> list[str]:
        column = self.splits.policy.time or self.splits.policy.window_start
        return self.splits.times(column)[1] if column else []

    def _with_signs(self, rows: Frame, pair: Pair) -> Frame:
        """Add what labels and times say about each match."""
        splits, source, time = self.splits, self._source, self._time
        order = nw.col(*time or [ROW])
        ends = splits.frame(*source, *time or [ROW]).with_columns(nw.lit(0).alias(_KEY))
        first, last = nw.when(pair.is_heldout).then(order), nw.when(pair.is_train).then(order)
        ends = ends.with_columns(first.alias(_FIRST), last.alias(_LAST))
        ends = ends.group_by(_KEY, *source).agg(nw.col(_FIRST).min(), nw.col(_LAST).max())
        rows = rows.with_columns(nw.lit(0).alias(_KEY)).join(ends, on=[_KEY, *source], how="left")
        labelled = ~nw.col(*self._label).is_null() if self._label else nw.lit(False)
        rows = rows.with_columns(
            pair.is_train.cast(nw.Int64).alias(TWINS),
            (pair.is_train & labelled).cast(nw.Int64).alias(_LABEL),
            nw.when(pair.is_heldout & (order == nw.col(_FIRST))).then(order).alias(_FIRST),
            nw.when(pair.is_train & (order == nw.col(_LAST))).then(order).alias(_LAST),
        )

        def twins(*alike: str, counted: str = TWINS) -> nw.Expr:
            """How many of a row's twins also agree with it in some more columns."""
            known = nw.all_horizontal(*(~nw.col(name).is_null() for name in (TWIN, *alike)), ignore_nulls=False)
            return known.cast(nw.Int64) * nw.col(counted).sum().over(TWIN, *dict.fromkeys(alike)).cast(nw.Int64)

        signs = {
            _SAME_READING: nw.lit(False),
            _RELABELLED: nw.lit(False),
            _AT_ONCE: twins(*time) if time else nw.lit(0),
        }
        # The value ends its stream's train rows, and begins its held-out rows.
        signs[_HELD] = (nw.col(_LAST).min().over(TWIN, *source) < nw.col(_FIRST).max().over(TWIN, *source)).fill_null(
            False
        )
        if time:
            times = splits.frame(*time).group_by(PARTITION).agg(order.n_unique())
            # Without an entity, a time names a reading only if the table is one stream.
            if source or splits.collect(times)[time[0]].sum() > 0.9 * splits.rows:
                signs[_SAME_READING] = twins(*source, *time) > 0
        if self._label:
            signs[_RELABELLED] = labelled & (twins(counted=_LABEL) > 0) & (twins(*self._label) == 0)
        return rows.select(PARTITION, ROW, TWIN, twins().alias(TWINS), **signs)

    def _unlikely(self, rows: Frame, pair: Pair, label: list[str]) -> tuple[Frame, bool, bool]:
        """The rows whose match chance does not explain, whether all were judged, and whether they are proof."""
        if not (size := _size(self.splits, rows)):
            return rows, True, True
        # A fair sample and the values that may be resting states suffice to tell a flood of copies.
        stride = size // FLOOD_SAMPLE | 1
        some = rows.filter((nw.col(ROW) % stride == 0) | (nw.col(TWINS) >= FEWEST_RESTING_ROWS))
        values, exact = self._judge(some, pair, label)
        if stride > 1 and (values.height * 4 <= FLOOD_SAMPLE or (~values["copy"]).sum() > CHANCE_SHARE * values.height):
            values, exact = self._judge(rows, pair, label)
        # Values that were not judged are on neither list, so they follow the majority.
        mostly_copies = values["copy"].sum() * 2 > values.height
        minority = self.splits.engine.upload(values.filter(pl.col("copy") != mostly_copies).select(TWIN))
        copies = rows.join(minority, on=TWIN, how="anti" if mostly_copies else "semi")
        return copies, exact, not (values["copy"].any() and values.filter("copy")["common"].all())

    def _judge(self, rows: Frame, pair: Pair, label: list[str]) -> tuple[pl.DataFrame, bool]:
        """Whether each matched value is a copy, and whether that rests on all of them."""
        splits, columns = self.splits, list(dict.fromkeys([*self.columns, *label]))
        most = MOST_VALUES_JUDGED // values_per_row(splits, columns) + 1
        twins = first_rows(rows.select(TWIN, TWINS).unique(), most, TWINS, TWIN)
        train = splits.frame(ROW, *columns) if self._candidates is None else self._candidates
        train = train.with_columns(splits.row_number.alias(TWIN))
        values = splits.collect(train.join(splits.engine.keep(twins), on=TWIN)).sort(TWIN)
        sample = nw.from_native(survey(splits, *columns, rows=min(SAMPLE_ROWS, most)))
        sample = sample.filter(pair.is_train | pair.is_heldout)
        is_train = sample.select(pair.is_train)[PARTITION].to_native()
        population = Population(sample.select(columns).to_native(), is_train, pair.train_rows, pair.heldout_rows)
        is_copy, common = find_copies(values.select(columns), values[TWINS].to_numpy(), population)
        return values.select(TWIN, copy=is_copy, common=common), values.height < most


def copy_details(splits: Splits, matches: Matches, limit: int | None) -> pl.DataFrame:
    rows = splits.collect(first_rows(matches.copies, limit, ROW)).select(
        train_partition=pl.col(TWIN) % splits.partitions,
        train_row=pl.col(TWIN) // splits.partitions,
        test_row=ROW,
        train_copies=TWINS,
    )
    return splits.labelled(rows, matches.pair, "train_partition")


def _size(splits: Splits, rows: Frame) -> int:
    return int(splits.collect(rows.select(nw.len())).item())


def _hashes(windows: pl.Series) -> pl.Series:
    """Equal for equal windows. Only those that agree with another in their middle step are read whole."""
    items = windows.arr if windows.dtype == pl.Array else windows.list
    hashes = items.get(items.len().cast(pl.Int64) // 2, null_on_oob=True).hash()
    alike = hashes.is_duplicated()
    blocks = (slice(at, at + _HASHED_AT_ONCE) for at in range(0, len(windows), _HASHED_AT_ONCE))
    return hashes.scatter(alike.arg_true(), pl.concat(windows[rows].filter(alike[rows]).hash() for rows in blocks))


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

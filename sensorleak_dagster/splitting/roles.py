"""What a policy asks of a split, as arrays over the rows that can be placed."""

from collections.abc import Sequence
from functools import cached_property

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.checks.rows.equal_rows import Comparison
from sensorleak_dagster.dataset.columns import Columns
from sensorleak_dagster.dataset.id_spellings import without_spelling
from sensorleak_dagster.dataset.kinds import compared_columns
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.dataset.targets import target_of
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.engines import Frame
from sensorleak_dagster.inputs.opening import open_table
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.policy import GOAL_ROLES, Policy
from sensorleak_dagster.splitting.cutting import Axis
from sensorleak_dagster.splitting.groups import connected, members
from sensorleak_dagster.stats import geo
from sensorleak_dagster.stats.arrays import Array, codes
from sensorleak_dagster.wording import listing, quote

_MOST_STRATA = 64
_QUANTILE_STRATA = 5
_SIDE = "__sl_side"


def goals_to_meet(policy: Policy) -> tuple[str, ...]:
    """The stated goals, or else those of every role given."""
    return policy.goals or tuple(goal for goal, role in GOAL_ROLES.items() if getattr(policy, role))


class Roles:
    """`placed` tells which rows of the table have every value that the goals need. Other arrays cover only those."""

    def __init__(self, table: pl.DataFrame, policy: Policy) -> None:
        self.policy = policy
        self.columns = columns = Columns({"the table": open_table(table, policy)}, policy)
        goals = goals_to_meet(policy)
        self.whole_keys = [*policy.entity_keys * ("new_entities" in goals)]
        self.whole_keys += [(str(policy.batch),)] * ("new_batches" in goals)
        self.per_entity = policy.time_scope == "per_entity"
        self.timed = "future" in goals
        # Whole entities are in order within each entity, whatever their times.
        self.ordered = self.timed and not (self.per_entity and "new_entities" in goals)
        self.located = "new_locations" in goals
        self.window = [policy.window_start, policy.window_end] if policy.window_start and policy.window_end else []

        named = [column for key in self.whole_keys for column in key]
        named += [*policy.entity_columns * (self.timed and self.per_entity), *policy.stream_columns * bool(self.window)]
        needed = dict(zip(columns.ids(*named), named, strict=True))
        # Under any goal, the audit blocks a row whose time is unknown, since its features could come from the future.
        if self.timed or (policy.time and policy.on_missing == "unchecked"):
            needed[columns.times(str(policy.time))[1][0]] = str(policy.time)
        if self.located:
            needed.update(zip(columns.coordinates(), (str(policy.lat), str(policy.lon)), strict=True))
        if self.window:
            needed.update(zip(columns.times(*self.window)[1], self.window, strict=True))
        normalized = columns.collect(columns.frame(ROW, *needed))
        self.with_nulls = list(dict.fromkeys(column for name, column in needed.items() if normalized[name].has_nulls()))
        self.placed = normalized.select(pl.all_horizontal(pl.all().is_not_null())).to_series().to_numpy()
        self.table = table.filter(self.placed) if self.with_nulls else table
        self.count = self.table.height

    def read(self, *names: str) -> pl.DataFrame:
        """Normalized columns."""
        values = self.columns.collect(self.columns.frame(*names))
        return values.filter(self.placed) if self.with_nulls else values

    def ids(self, key: Sequence[str]) -> Array:
        """The grouping by `key`. Ids that differ only in leading zeros, spaces or letter case are one."""
        return self.columns.shared(("id codes", *key), lambda: self._ids(key))

    def _ids(self, key: Sequence[str]) -> Array:
        if not key:
            return np.zeros(self.count, dtype=np.int64)
        ids = self.read(*self.columns.ids(*key))
        exact = codes(*ids)
        distinct = nw.from_native(ids[members(exact)])
        texts = [name for name, dtype in distinct.schema.items() if dtype == nw.String]
        plain = self.columns.collect(without_spelling(self.columns.engine, distinct.lazy(), texts))
        loose = codes(*plain)[exact] if texts else exact
        is_whole = any(set(whole) <= set(key) for whole in self.whole_keys)
        if not is_whole and exact.max() > loose.max():
            raise LeakageInputError(
                f"Some ids in {listing(key)} differ only in their spelling, such as leading zeros, spaces or letter "
                "case, so it is unclear which rows belong together. Spell each id in one way."
            )
        return loose

    @cached_property
    def groups(self) -> Array | None:
        """Entities and batches that must stay whole, joined where they share rows."""
        return connected([self.ids(key) for key in self.whole_keys]) if self.whole_keys else None

    @cached_property
    def time(self) -> Axis:
        clock, names = self.columns.times(str(self.policy.time))
        times = self.read(*names).to_series().to_numpy()
        return Axis(times, times + clock.ticks(self.policy.gap, self.policy.horizon))

    @cached_property
    def time_scopes(self) -> list[Array]:
        """The groupings within which time order must hold."""
        return [self.ids(key) for key in (self.policy.entity_keys if self.per_entity else [()])]

    @cached_property
    def timeline(self) -> Axis:
        """Time or, where order is per entity, the part of its entity's rows that comes before each row."""
        if not self.per_entity:
            return self.time
        times = pl.DataFrame({"scope": connected(self.time_scopes), "time": self.time.position})
        parts = times.select(((pl.col("time").rank() - 0.5) / pl.len()).over("scope")).to_series().to_numpy()
        return Axis(parts, parts)

    @cached_property
    def sites(self) -> tuple[Array, Array]:
        """The distinct places as unit vectors, and each row's place."""
        lat, lon = self.read(*self.columns.coordinates())
        site_of = codes(codes(lat) * self.count + codes(lon))
        member = members(site_of)
        return geo.unit_vectors(lat.to_numpy()[member], lon.to_numpy()[member]), site_of

    @cached_property
    def windows(self) -> tuple[Array, Array]:
        """Starts and ends on one line, along which the streams follow one another."""
        starts, ends = self.read(*self.columns.times(*self.window)[1])
        if (backwards := starts >= ends).any():
            raise LeakageInputError(
                f"In row {np.flatnonzero(self.placed)[backwards.arg_max()]}, {quote(self.window[0])} is not before "
                f"{quote(self.window[1])}, which is exclusive: check that the two are not swapped."
            )
        edges, streams = pl.concat([starts, ends], rechunk=False), self.ids(self.policy.stream_columns)
        first, last = starts.to_numpy().min().item(), ends.to_numpy().max().item()
        if edges.dtype.is_float() or (last - first + 1) * (int(streams.max()) + 1) >= 2**63:
            starts, ends = map(pl.Series, codes(edges).reshape(2, -1))
            first, last = 0, len(edges)
        shifts = streams * (last - first + 1) - first
        return starts.to_numpy() + shifts, ends.to_numpy() + shifts

    @cached_property
    def strata(self) -> Array:
        """Classes, or the quantile ranges of a numeric target."""
        target = target_of(self.columns) if self.policy.target else None
        if target is None or target.kind == "other":
            return np.zeros(self.count, dtype=np.uint8)
        labels = self.read(target.name).to_series()
        if target.kind == "numbers" and labels.n_unique() > min(_MOST_STRATA, self.count // 4):
            values = labels.cast(pl.Float64).fill_null(np.inf).to_numpy()
            edges = np.quantile(values, np.arange(1, _QUANTILE_STRATA) / _QUANTILE_STRATA, method="lower")
            labels = pl.Series(np.searchsorted(edges, values))
        return (codes(labels) % _MOST_STRATA).astype(np.uint8)

    @cached_property
    def copies(self) -> Array | None:
        """A grouping in which copies are together, and rows that are equal by chance are not."""
        if (hashes := self._hashes_if_any_equal) is None:
            return None
        # Ask the audit about a split that parts every set of equal rows.
        rows, row = hashes.to_frame("hash").with_row_index(ROW), pl.col(ROW)
        firsts, turns = rows.select(row.min().over("hash"), turn=row.cum_count().over("hash")).to_numpy().T
        heldout = (firsts + turns) % 2 == 0
        copied = np.zeros(self.count, dtype=bool)
        copied[firsts[self.copied(~heldout, heldout)]] = True
        return codes(np.where(copied[firsts], firsts, np.arange(self.count))) if copied.any() else None

    @cached_property
    def _hashes_if_any_equal(self) -> pl.Series | None:
        if not self.columns.features:
            return None
        hashes = self.read(*compared_columns(self.columns)).hash_rows()
        return hashes if hashes.n_unique() < self.count else None

    def copied(self, train: Array, heldout: Array) -> Array:
        """The held-out rows that `duplicate_rows` would call copies."""
        copied = np.zeros(self.count, dtype=bool)
        if self._hashes_if_any_equal is not None and train.any() and heldout.any():
            table = self.table.with_columns(pl.Series(_SIDE, train + heldout * np.int8(2)))
            splits = _KeptRows(table, self.policy.replace(split=_SIDE, order=[1, 2], fold=None))
            if matches := Comparison(splits).matches(splits.pairs[0]):
                copied[np.flatnonzero(train | heldout)[splits.collect(matches.copies)[ROW].to_numpy()]] = True
        return copied


class _KeptRows(Splits):
    """What an audit will see once the dropped rows are gone, without a copy of the table."""

    def frame(self, *columns: str) -> Frame:
        frame = super().frame(*(column for column in columns if column != ROW))
        return nw.from_native(self.engine.numbered(frame.to_native(), ROW)) if ROW in columns else frame

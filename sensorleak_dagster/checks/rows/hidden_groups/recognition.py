"""Whether the features tell which group a held-out row is from.

The null model: a held-out group has no more in common with the train rows of its own name than with any others of
their class. A group's rows need not be independent, so it is one trial, or a few if it has very many.
"""

import re
from dataclasses import dataclass
from functools import cached_property, partial

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.checks.rows.hidden_groups.groupings import Grouping, groupings_of, parts_of
from sensorleak_dagster.checks.rows.matches import crosses, is_heldout
from sensorleak_dagster.checks.rows.points import Points, nearest, with_channels
from sensorleak_dagster.checks.spanning import GROUP
from sensorleak_dagster.dataset.kinds import Kind, features_of
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.numeric import centred, evenly
from sensorleak_dagster.dataset.raw_windows import values_per_row
from sensorleak_dagster.dataset.sampling import random_rows
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.dataset.targets import target_of
from sensorleak_dagster.dataset.text_columns import is_text
from sensorleak_dagster.inputs.tables import INDEX
from sensorleak_dagster.stats.arrays import Array, codes
from sensorleak_dagster.stats.evidence import tie_chance

MOST_ROWS, LEAST_ROWS, MOST_VALUES = 5_000, 600, 1_200_000
MOST_QUERIES = 500
# To matter, the share of rows that find their own group must exceed chance by this: for what looks like an id, or not.
LEAST_EXCESS, LEAST_EXCESS_OF_OTHERS = 0.05, 0.25
# A measurement's nearest rows also have the next value up or down. An id's do so at most this often, beside its own.
MOST_ADJACENT = 0.25
# Rows that are alike have like readings, but the nearest row of another id has the nearer number only half of the time.
MOST_ORDERLY = 0.6
_GROUPS_DRAWN = 300
_QUERIES_PER_TRIAL = 20
# A feature's spread within groups is first taken to be its whole spread, with the weight of this many rows.
_PRIOR_ROWS = 5
# The bounds of a feature's weight in the squared distance.
_WEIGHTS = (0.01, 25)


@dataclass(frozen=True)
class Recognition:
    """How often the nearest train row is of a held-out row's own group. `example` is a group and its whole id."""

    grouping: Grouping
    own_share: float
    chance_share: float
    evidence: float
    example: tuple[str, str]


class Search:
    """The `groupings` of a sample, the likeliest first, and the tests of each."""

    def __init__(self, splits: Splits) -> None:
        self.splits, policy, tables = splits, splits.policy, splits.tables
        features = features_of(splits, Kind.NUMBER, Kind.WINDOW)
        target = target_of(splits) if policy.target else None
        self.classes = [target.name] if target and target.kind == "classes" else []
        self.declared = [splits.ids(*key) for key in policy.group_keys]
        self.needed = [*features, *self.classes, *(name for key in self.declared for name in key)]
        self.size = min(MOST_ROWS, max(LEAST_ROWS, MOST_VALUES // values_per_row(splits, features)))
        # A row id such as `p17_rep3` may hold a group as well, and so may a declared one such as `p17_night2`.
        roles = {column for column, role in policy.role_columns.items() if role != "row_id"}
        taken = {policy.split, policy.fold, *roles, *(policy.ignore or ())}
        shared = set.intersection(*(set(table.columns) for table in tables)) - taken
        undeclared = [column for column in tables[0].columns if column in shared]
        index = [INDEX] * all(table.has_index or INDEX in table.columns for table in tables)
        self.sample = random_rows(splits, *undeclared, *policy.entity_columns, *self.needed, *index, rows=self.size)
        # A shuffle keeps the index, and with it the order in which the rows were stacked.
        by_index = bool(index) and self.sample[INDEX].is_unique().all()
        stacked = self.sample[:, undeclared][self.sample[INDEX].arg_sort()] if by_index else self.sample[:, undeclared]
        found: list[Grouping] = []
        for column in stacked:
            was_text = column.dtype.is_integer() and is_text(tables[0].dtype(column.name))
            found += groupings_of(column, was_text, 1 if by_index else len(tables))
        for column in (column for column in self.sample[:, policy.entity_columns] if column.dtype == pl.String):
            found += parts_of(column.drop_nulls().unique().sort(), Grouping(column.name, True), leading_only=True)
        self.groupings = sorted(
            found, key=lambda each: (not each.named, not each.like_id, not each.coded, each.may_be_reading)
        )

    def is_suspect(self, grouping: Grouping) -> bool:
        """A quick screen, by nearest rows that are found once for all groupings."""
        values = self.sample.select(grouping.groups.rank("dense").cast(pl.Float64)).to_series().to_numpy()
        own, met = (values[rows] for rows in self._neighbours)
        hits, adjacent, chance = np.sum(own == met), np.sum(np.abs(own - met) == 1) / 2, tie_chance(values) * len(own)
        return bool(hits - chance > 3 * np.sqrt(chance) and adjacent - chance < 2 * MOST_ADJACENT * (hits - chance))

    def recognition(self, grouping: Grouping) -> Recognition | None:
        drawn = self._rows(grouping)
        labels = drawn.select(grouping.groups).to_series().alias(GROUP)
        # Text is put in the order of its numbers, in which `t9` comes before `t10`.
        groups = codes(*[labels.str.len_bytes()] if labels.dtype == pl.String else [], labels)
        partitions, known = drawn[PARTITION].to_numpy(), labels.is_not_null().to_numpy()
        heldout = is_heldout(self.splits, partitions)
        spanning = (
            np.bincount(np.unique((groups * self.splits.partitions + partitions)[known]) // self.splits.partitions) > 1
        )
        queries = np.flatnonzero(heldout & np.isin(groups, np.flatnonzero(spanning)))
        # Where most rows have a value to themselves, it is a town or an income.
        lone = 2 * np.sum(np.bincount(groups) == 1) > known.sum() and not (grouping.named or grouping.coded)
        if spanning.sum() < 2 or (lone and (drawn is not self.sample or drawn.height == self.splits.rows)):
            return None
        queries = queries[np.argsort(groups[queries], kind="stable")][evenly(range(len(queries)), MOST_QUERIES)]
        allowed = self._allowed(drawn, queries) & known
        same = allowed & (groups[queries, None] == groups)
        usable = same.any(axis=1)
        points = self._points if drawn is self.sample else with_channels(self.splits, drawn)
        values = points.values[:, [source != grouping.column for source in points.sources]]
        if not usable.any() or not (values := _marks(values, groups, heldout, grouping)).size:
            return None
        queries, allowed, same = queries[usable], allowed[usable], same[usable]
        classes, own = codes(*drawn[:, self.classes]) if self.classes else np.zeros_like(groups), groups[queries]

        def meet(among: Array) -> tuple[Array, Array]:
            """The group of each query's nearest row, and the rows of that row's class, which chance could meet."""
            near = nearest(values, queries, among)
            return groups[near], among & (classes[near, None] == classes) if self.classes else among

        met, rivals = meet(allowed)
        chance = _share(same, rivals)
        # Each group weighs the same, so that one common value, such as an error code, does not speak for the rest.
        mean = partial(np.average, weights=1 / np.bincount(own)[own])
        excess, adjacent = (mean(hits - chance) for hits in (own == met, (np.abs(own - met) == 1) / 2))
        least = LEAST_EXCESS if grouping.like_id else LEAST_EXCESS_OF_OTHERS
        if excess < least or (adjacent > MOST_ADJACENT * excess and not grouping.named):
            return None
        if grouping.may_be_reading:
            other, rivals = meet(allowed & ~same)
            by_chance, found = np.abs(groups - own[:, None]), np.abs(other - own)[:, None]
            if mean(_share(by_chance > found, rivals) + _share(by_chance >= found, rivals)) / 2 > MOST_ORDERLY:
                return None
        trials = np.bincount(own)[own] // _QUERIES_PER_TRIAL * grouping.like_id + 1
        evidence = _evidence(own, np.arange(len(own)) % trials, met, chance)
        example = labels[int(queries[0])], drawn[grouping.column][int(queries[0])]
        return Recognition(grouping, (own == met).mean(), chance.mean(), evidence, example)

    @cached_property
    def _points(self) -> Points:
        return with_channels(self.splits, self.sample)

    @cached_property
    def _neighbours(self) -> tuple[Array, Array]:
        heldout = np.flatnonzero(is_heldout(self.splits, self.sample[PARTITION].to_numpy()))
        queries = heldout[evenly(range(len(heldout)), MOST_QUERIES)]
        return queries, nearest(self._points.values, queries, self._allowed(self.sample, queries))

    def _allowed(self, rows: pl.DataFrame, queries: Array) -> Array:
        """The train rows of each query, less those of its declared entity, whose likeness is for that to report."""
        partitions = rows[PARTITION].to_numpy()
        sides, side = np.unique(partitions[queries], return_inverse=True)
        allowed = crosses(self.splits, sides[:, None], partitions)[side]
        for key in self.declared:
            allowed &= (entities := codes(*rows[:, key]))[queries, None] != entities
        return np.asarray(allowed)

    def _rows(self, grouping: Grouping) -> pl.DataFrame:
        """The sample or, where its groups are so small that it tore them apart, all rows of some of them."""
        splits, column = self.splits, grouping.column
        groups = self.sample.select(grouping.groups).to_series().drop_nulls()
        may_be_id = grouping.like_id or grouping.coded or groups.dtype == pl.String
        if self.sample.height == splits.rows or groups.n_unique() * 3 < len(groups) or not may_be_id:
            return self.sample
        chosen = evenly(groups.unique(maintain_order=True).to_list(), _GROUPS_DRAWN * self.size // MOST_ROWS)
        where = nw.col(column).is_in(chosen)
        if grouping.pattern:
            where = nw.col(column).str.contains(rf"(?:{'|'.join(map(re.escape, chosen))})(?:\D|$)")
        size = splits.collect(splits.frame(column).filter(where).select(nw.len())).item()
        rows = random_rows(splits, column, *self.needed, rows=2 * self.size, where=where, of=size)
        return rows.filter(grouping.groups.is_in(chosen))


def _marks(values: Array, groups: Array, heldout: Array, grouping: Grouping) -> Array:
    """The features that can give a group away, weighted by how steady they are within groups in train.

    One that the group fixes, such as its target encoding, only spells the column anew. Those count only as several
    attributes of an id. No held-out row has a say in the weights, so the null model holds.
    """
    # Train rows may be encoded fold by fold, so the held-out rows decide where there are enough of them.
    judges = heldout | (heldout.sum() < 2 * len(np.unique(groups[heldout])))
    _, first, group = np.unique(groups[judges], return_index=True, return_inverse=True)
    fixed = (values[judges] == values[judges][first[group]]).all(axis=0)
    values = values if grouping.named and fixed.sum() > 1 else values[:, ~fixed]
    if heldout.all():
        return values
    squares = (centred(values[~heldout], groups[~heldout]) ** 2).sum(axis=0)
    within = (squares + _PRIOR_ROWS) / (np.sum(~heldout) - len(np.unique(groups[~heldout])) + _PRIOR_ROWS)
    return np.asarray(values * np.sqrt(np.clip(values[~heldout].var(axis=0) / within - 1, *_WEIGHTS), dtype=np.float32))


def _share(marked: Array, among: Array) -> Array:
    return np.asarray(np.count_nonzero(marked & among, axis=1) / np.maximum(np.count_nonzero(among, axis=1), 1))


def _evidence(own: Array, trial: Array, met: Array, chance: Array) -> float:
    """Chernoff's bound on the chance that so many trials meet their own group more often than any other."""
    votes = pl.DataFrame({"own": own, "trial": trial, "met": met, "chance": chance}).group_by("own", "trial")
    trials = votes.agg((pl.col("met").mode() == pl.col("own").first()).mean().alias("won"), pl.col("chance").mean())
    won, expected = np.clip(trials.sort("own", "trial").select("won", "chance").mean().row(0), 1e-12, 1 - 1e-12)
    surprise = won * np.log(won / expected) + (1 - won) * np.log((1 - won) / (1 - expected))
    return float(trials.height * surprise if won > expected else 0)

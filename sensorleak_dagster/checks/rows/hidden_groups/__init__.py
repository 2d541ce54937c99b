"""Subjects or devices that nobody declared, which span the splits and show in the features.

The null model: a held-out group has no more in common with the train rows of its own name than with any others of
their class. A group is one trial, however many rows it has, since its rows need not be independent.
"""

import re
from dataclasses import dataclass
from functools import partial

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.charts import Bars, BarSeries
from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.checks.counting import ROWS
from sensorleak_dagster.checks.rows.hidden_groups.groupings import Grouping, groupings
from sensorleak_dagster.checks.rows.hidden_groups.marks import Encounters, marks, share
from sensorleak_dagster.checks.rows.matches import crosses, is_heldout
from sensorleak_dagster.checks.rows.points import as_points, point_features
from sensorleak_dagster.checks.spanning import GROUP, Spanning
from sensorleak_dagster.dataset.kinds import Kind
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.numeric import evenly
from sensorleak_dagster.dataset.sampling import random_rows
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.dataset.targets import target_of
from sensorleak_dagster.dataset.text_columns import is_text
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.stats.arrays import Array, codes
from sensorleak_dagster.stats.evidence import FALSE_ALARMS
from sensorleak_dagster.wording import count, listing, quote

SAMPLE_ROWS = 5_000
MOST_QUERIES = 500
MOST_GROUPINGS = 12
# By how much the share of rows that find their own group must exceed chance, to matter.
LEAST_EXCESS = 0.05
# A measurement's nearest rows also have the next value up or down. An id's do so at most this often, beside its own.
MOST_ADJACENT = 0.25
# Rows that are alike have like readings, but the nearest row of another id has the nearer number only half of the time.
MOST_ORDERLY = 0.6
_GROUPS_DRAWN = 300


@dataclass(frozen=True)
class _Recognition:
    """How often the nearest train row is of a held-out row's own group. `evidence` is -log of the chance of that."""

    grouping: Grouping
    own_share: float
    chance_share: float
    evidence: float
    example: tuple[str, str]

    @property
    def label(self) -> str:
        column, (part, whole) = quote(self.grouping.column), map(quote, self.example)
        return f"the part of {column} that is {part} in {whole}" if self.grouping.pattern else column


class HiddenGroups(Check):
    name = "hidden_groups"
    kind = "sign"
    claim = "no undeclared subject or device is on both sides"
    remedy = (
        "If it is a plain category, list it in `ignore`. If the model must work for new groups, put the group in a "
        "column, name it in `entity`, and split again"
    )
    resplits = True
    expectation = "ExpectSplitsToShareNoHiddenGroups"
    can_hide_in = (Kind.NUMBER, Kind.WINDOW, Kind.OPAQUE)

    def exemption(self, policy: Policy) -> str | None:
        return "This is allowed, as the only goal is `future`." if policy.goals == ("future",) else None

    def measure(self, splits: Splits) -> Measurement:
        if not point_features(splits):
            summary = "The table has no numeric feature that could give a group away."
            return Measurement(found=False, applies=False, summary=summary)
        search = _Search(splits)
        tried = search.groupings[:MOST_GROUPINGS]
        note = ""
        if len(tried) < len(search.groupings):
            note += f" The likeliest {len(tried)} of {len(search.groupings):,} possible groupings were tried."
        seen = [each for grouping in tried if (each := search.recognition(grouping))]
        found = [each for each in seen if each.evidence >= np.log(len(tried) / FALSE_ALARMS)]
        if not found:
            names = listing(dict.fromkeys(grouping.column for grouping in tried), 3)
            summary = (
                f"The features give away no group in {names} that is on both sides."
                if tried
                else "No undeclared column could name subjects or devices."
            )
            return Measurement(found=False, applies=bool(tried), summary=summary + note, exact=not note)

        # An attribute of a subject, such as a height, is recognized a little less often than the subject is.
        found.sort(key=lambda each: (not each.grouping.named, each.chance_share - each.own_share))
        best = found[0]
        spanning = _spanning(splits, best.grouping)
        summary = (
            f"{count(spanning.groups, 'group')} in {best.label} {spanning.predicate}, and the features give them away: "
            f"the nearest train row is of the same group {best.own_share:.0%} of the time, against "
            f"{best.chance_share:.1%} by chance."
        )
        return Measurement(
            found=True,
            summary=summary + note,
            affected=spanning.affected,
            columns=[best.grouping.column],
            metrics={"shared_groups": spanning.groups, "own_share": best.own_share, "chance_share": best.chance_share},
            exact=not note,
            details=spanning.details,
            chart=lambda: _chart(best),
        )


class _Search:
    def __init__(self, splits: Splits) -> None:
        self.splits, policy = splits, splits.policy
        self.features = point_features(splits)
        target = target_of(splits) if policy.target else None
        self.classes = [target.name] if target and target.kind == "classes" else []
        self.declared = [
            splits.ids(*key) for key in (*policy.entity_keys, *([(policy.batch,)] if policy.batch else []))
        ]
        self.needed = [*self.features, *self.classes, *(name for key in self.declared for name in key)]
        # A row id such as `p17_rep3` may hold a group as well.
        roles = {column for column, role in policy.role_columns.items() if role != "row_id"}
        taken = {policy.split, policy.fold, *roles, *(policy.ignore or ()), *splits.unshared}
        undeclared = [column for column in splits.tables[0].columns if column not in taken]
        self.sample = random_rows(splits, *undeclared, *self.needed, rows=SAMPLE_ROWS)
        texts = [column for column in undeclared if is_text(splits.tables[0].dtype(column))]
        self.groupings = groupings(self.sample.select(undeclared), texts)

    def recognition(self, grouping: Grouping) -> _Recognition | None:
        rows = self._rows(grouping)
        whole = rows is not self.sample or rows.height == self.splits.rows
        rows = rows.with_columns(grouping.groups.alias(GROUP)).drop_nulls(GROUP)
        # Text is put in the order of its numbers, in which `t9` comes before `t10`.
        order = [pl.col(GROUP).str.len_bytes().alias(PARTITION)] * (rows[GROUP].dtype == pl.String)
        groups, partitions = codes(*rows.select(*order, GROUP)), rows[PARTITION].to_numpy()
        spanning = rows.filter(pl.col(PARTITION).n_unique().over(GROUP) > 1)[GROUP].unique()
        heldout = is_heldout(self.splits, partitions)
        queries = np.flatnonzero(heldout & rows[GROUP].is_in(spanning.implode()).to_numpy())
        if len(spanning) < 2 or not len(queries) or (whole and grouping.describes_rows(np.bincount(groups))):
            return None
        queries = np.array(evenly(queries[np.argsort(groups[queries], kind="stable")].tolist(), MOST_QUERIES))
        allowed = crosses(self.splits, partitions[queries, None], partitions)
        # Where the declared entities explain the likeness, it is theirs to report.
        for key in self.declared:
            allowed &= (entities := codes(*rows.select(key)))[queries, None] != entities
        same = allowed & (groups[queries, None] == groups)
        usable = same.any(axis=1)
        if not (usable.any() and (features := [column for column in self.features if column != grouping.column])):
            return None
        values = marks(as_points(rows.select(features)).values, groups, heldout, named=grouping.named)
        if not values.size:
            return None
        queries, allowed, same = queries[usable], allowed[usable], same[usable]
        classes = codes(*rows.select(self.classes)) if self.classes else np.zeros_like(groups)
        encounters = Encounters(values, groups, classes, queries)
        own, (met, rivals) = groups[queries], encounters.meet(allowed)
        chance = share(same, rivals)
        # Each group weighs the same, so that one common value, such as an error code, does not speak for the rest.
        mean = partial(np.average, weights=1 / np.bincount(own)[own])
        excess, adjacent = (mean(hits - chance) for hits in (own == met, (np.abs(own - met) == 1) / 2))
        if excess < LEAST_EXCESS or (adjacent > MOST_ADJACENT * excess and not grouping.named):
            return None
        if grouping.may_be_reading and mean(encounters.orderliness(allowed & ~same)) > MOST_ORDERLY:
            return None
        example = (
            rows.select(GROUP, grouping.column)
            .sort(pl.col(GROUP) == pl.col(grouping.column), maintain_order=True)
            .row(0)
        )
        return _Recognition(grouping, (own == met).mean(), chance.mean(), _evidence(own, met, chance), example)

    def _rows(self, grouping: Grouping) -> pl.DataFrame:
        """The sample or, where its groups are so small that it tore them apart, all rows of some of them."""
        splits, column = self.splits, grouping.column
        groups = self.sample.select(grouping.groups).to_series().drop_nulls()
        may_be_id = grouping.named or grouping.coded or groups.dtype == pl.String
        if self.sample.height == splits.rows or groups.n_unique() * 3 < len(groups) or not may_be_id:
            return self.sample
        chosen = evenly(groups.unique(maintain_order=True).to_list(), _GROUPS_DRAWN)
        where = nw.col(column).is_in(chosen)
        if grouping.pattern:
            where = nw.col(column).str.contains(rf"(?:{'|'.join(map(re.escape, chosen))})(?:\D|$)")
        size = splits.collect(splits.frame(column).filter(where).select(nw.len())).item()
        rows = random_rows(splits, column, *self.needed, rows=2 * SAMPLE_ROWS, where=where, of=size)
        return rows.filter(grouping.groups.is_in(chosen))


def _evidence(own: Array, met: Array, chance: Array) -> float:
    """Chernoff's bound on the chance that so many groups meet their own name more often than any other."""
    from scipy.special import rel_entr

    votes = pl.DataFrame({"own": own, "met": met, "chance": chance})
    modes = pl.col("met").mode()
    groups = votes.group_by("own").agg((modes == pl.col("own").first()).mean().alias("won"), pl.col("chance").mean())
    won, expected = groups.select("won", "chance").mean().row(0)
    return float(groups.height * (rel_entr(won, expected) + rel_entr(1 - won, 1 - expected)) if won > expected else 0)


def _spanning(splits: Splits, grouping: Grouping) -> Spanning:
    frame = splits.frame(grouping.column)
    if grouping.pattern:
        frame = splits.engine.rewrite(frame, grouping.column, grouping.groups)
    return Spanning(splits, frame.rename({grouping.column: GROUP}).group_by(PARTITION, GROUP).agg(nw.len().alias(ROWS)))


def _chart(seen: _Recognition) -> Bars:
    series = [
        BarSeries("found", "leak", [100 * seen.own_share]),
        BarSeries("by chance", "train", [100 * seen.chance_share]),
    ]
    return Bars("The nearest train row is of the same group", "% of held-out rows", [seen.grouping.column], series)

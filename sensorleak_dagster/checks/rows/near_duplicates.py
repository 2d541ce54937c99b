"""Held-out rows that are replicates, jittered or rounded copies, or blends of train rows."""

from collections.abc import Sequence
from itertools import chain
from typing import TypeVar

import numpy as np
import polars as pl

from sensorleak_dagster.charts import Bars, BarSeries
from sensorleak_dagster.checks.base import Affected, Check, Measurement
from sensorleak_dagster.checks.counting import share_of_heldout
from sensorleak_dagster.checks.rows.matches import (
    affected_by,
    crosses,
    details_of,
    first_matches,
    is_heldout,
    match_table,
)
from sensorleak_dagster.checks.rows.points import MOST_AXES, as_points
from sensorleak_dagster.dataset.kinds import Kind, features_of
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.numeric import as_array, as_matrix, evenly
from sensorleak_dagster.dataset.raw_windows import values_copied
from sensorleak_dagster.dataset.sampling import random_rows
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import evidence_of_hits, least_evidence
from sensorleak_dagster.stats.neighbours import NEAR, PAIR_CHANCE, TAG_WIDTH, Links, Neighbourhoods, reported_evidence
from sensorleak_dagster.stats.synthetic import computed_rows
from sensorleak_dagster.wording import count, verb

MOST_VALUES = 48_000_000
FEWEST_AXES = 24
_FEWEST_POINTS = 4
# A few values from all over a window show a near copy as well as the whole window does.
_MOST_WINDOW_VALUES, _BLOCK_ROWS = 2_400_000, 500
PILOT_POINTS, _MOST_SIDES = 1_000, 10
# Augmentation never makes just one row.
_FEWEST_MADE = 3
# Rows this close differ only in a column that is not a number.
_EQUAL = 1e-4
# For each kind of match, a verb for one row and for several, and the rest of the clause around the train row.
_FINDINGS = {
    "near copy": ("nearly copies", "nearly copy", "{}"),
    "blend": ("lies", "lie", "on one line with {} and a third, as SMOTE's blends do"),
    "masked copy": ("equals", "equal", "{} in most values, as masked copies do"),
    "paired": ("is", "are", "far nearer to {} than to any other, which chance explains for few of them"),
    "synthetic": ("holds", "hold", "unrounded values among rounded ones, as after jitter or SMOTE, next to {}"),
}
T = TypeVar("T")


class NearDuplicates(Check):
    name = "near_duplicates"
    kind = "sign"
    claim = "no held-out row is a near copy or a blend of train rows"
    remedy = (
        "Augment and oversample only after splitting, and keep replicates on one side by naming their sample in "
        "`entity`."
    )
    expectation = "ExpectSplitsToHaveNoNearDuplicates"
    can_hide_in = (Kind.NUMBER, Kind.WINDOW, Kind.OPAQUE)

    def samples_every_row(self, splits: Splits) -> bool:
        return bool(features_of(splits, Kind.NUMBER, Kind.WINDOW))

    def measure(self, splits: Splits) -> Measurement:
        metrics = {"near_copies": 0, "blends": 0}
        if not (numeric := features_of(splits, Kind.NUMBER, Kind.WINDOW)):
            summary = "The table has no numeric feature, so no row can lie near another."
            return Measurement(found=False, applies=False, summary=summary, metrics=metrics)
        table = _Table(splits)
        spare = set(numeric).difference(table.features)
        irrelevant = dict.fromkeys(spare, f"a near copy also shows in the {len(table.features):,} features compared")
        if len(table.points) < _FEWEST_POINTS or not len(table.heldout):
            summary = "The numeric features take too few different values for rows to be near copies."
            return Measurement(found=False, applies=False, summary=summary, metrics=metrics, irrelevant=irrelevant)

        around = Neighbourhoods(table.points, table.origin, table.heldout, table.pilot)
        found = [
            table.matches(table.unexplained(around.clumps()), "near copy", len(table.heldout), fewest=1),
            table.matches(around.lines(), "blend", len(table.pilot)),
            table.matches(table.unexplained(around.masked()), "masked copy", len(table.pilot)),
            table.synthetic(around.nearest),
        ]
        # Pairs are the faintest sign, and would only blur the count of a clearer one.
        found += [] if any(map(len, found)) else [table.paired(around.pairs())]
        matches, copies = first_matches(found), found[0].height
        metrics = {"near_copies": copies, "blends": int((matches["kind"] == "blend").sum())}
        # All but near copies are sought for the pilot rows only, so a share that counts them is a share of those rows.
        tried = {kind: table.heldout if kind == "near copy" else table.pilot for kind in _FINDINGS}
        by_kind = {kind: table.affected(matches.filter(kind=kind), rows) for kind, rows in tried.items()}
        notes = [
            f"Distances are over {len(table.features):,} of the {len(numeric):,} numeric features." * bool(spare),
            "The search for neighbours was approximate." * (not around.exact),
            f"Blends were sought for {len(table.pilot):,} of the rows." * (len(table.pilot) < len(table.heldout)),
        ]
        return Measurement(
            found=matches.height > 0,
            summary=" ".join(filter(None, [_summary(splits, by_kind, len(table.sources)), *notes])),
            affected=table.affected(matches, table.pilot) if matches.height > copies else by_kind["near copy"],
            columns=table.sources,
            metrics=metrics,
            exact=not any(notes),
            irrelevant=irrelevant,
            details=details_of(splits, matches),
            chart=lambda: _chart(around, matches),
        )


class _Table:
    """Rows and their distinct points. Rows that are equal in every column are left to `duplicate_rows`."""

    def __init__(self, splits: Splits) -> None:
        self.splits = splits
        axes = int(np.clip(MOST_VALUES // splits.rows, FEWEST_AXES, MOST_AXES))
        numbers, windows = _some(features_of(splits, Kind.NUMBER), axes), _some(features_of(splits, Kind.WINDOW), axes)
        self.features = numbers + windows
        others = evenly(features_of(splits, Kind.DURATION, Kind.TEXT, Kind.TAGS), FEWEST_AXES)
        self._entity = splits.ids(*next(iter(splits.policy.entity_keys), ()))
        self._label = [str(splits.policy.target)] if splits.policy.target and others else []
        most_rows = MOST_VALUES // max(values_copied(splits, self.features), FEWEST_AXES * bool(windows))
        self.rows = random_rows(splits, *self.features, *others, *self._entity, *self._label, rows=most_rows)
        wanted = int(np.clip(_MOST_WINDOW_VALUES // splits.rows, FEWEST_AXES, axes)) // max(len(windows), 1)
        parts = {name: _some_samples(self.rows[name], max(wanted, 1)) for name in windows}
        self._numbers = pl.DataFrame([*self.rows[:, numbers], *chain(*parts.values())])
        points, window_of = as_points(self._numbers, axes), {each.name: name for name in parts for each in parts[name]}
        values, self.origin = points.values, points.origin
        self.sources = list(dict.fromkeys(window_of.get(name, name) for name in points.sources))
        if others:
            tags = self.rows.select(others).hash_rows().to_numpy() / 2.0**64 * TAG_WIDTH
            values, self.origin = np.column_stack([values, tags]), np.append(self.origin, 0)
        keys = pl.DataFrame(values).hash_rows().to_numpy() if values.size else np.zeros(len(values))
        _, self._first, self._point = np.unique(keys, return_index=True, return_inverse=True)
        # In table order, which unlike the order of hashes is the same in every release of Polars.
        order = np.argsort(self._first)
        self._first, self._point = self._first[order], np.argsort(order)[self._point]
        self.points = np.ascontiguousarray(values if len(order) == len(values) else values[self._first])
        self._partitions = self.rows[PARTITION].to_numpy()
        crossing = np.bincount(self._point, self._partitions != self._partitions[self._first][self._point])
        # A point that is on two sides is an exact copy, and so are its neighbours in a copied recording.
        self._is_copied = crossing > 0
        self.heldout = np.flatnonzero(np.bincount(self._point, is_heldout(splits, self._partitions)))
        # A small held-out side gets its part of the pilot too.
        sides = [self._point[self._partitions == each] for each in splits.heldout_partitions[:_MOST_SIDES]]
        least = [
            side[:: len(side) * _MOST_SIDES // PILOT_POINTS + 1]
            for side in sides
            if len(side) * _MOST_SIDES < len(self.heldout)
        ]
        self.pilot = np.unique(np.concatenate([self.heldout[:: len(self.heldout) // PILOT_POINTS + 1], *least]))

    def affected(self, matches: pl.DataFrame, points: Array) -> Affected:
        """The matches among the rows at some points."""
        tried = self.rows.select(PARTITION, test_row=ROW).filter(np.isin(self._point, points, kind="table"))
        counted = matches.join(tried, on=tried.columns, how="semi")
        return affected_by(self.splits, counted, tried[PARTITION].to_numpy(), self._partitions)

    def _same(self, links: Links, columns: list[str]) -> Array:
        """How many of each point's partners agree with it in some columns."""
        values = self.rows[:, columns].hash_rows().to_numpy()[self._first]
        return np.asarray(((values[links.partners] == values[links.points, None]) & (links.partners >= 0)).sum(axis=1))

    def unexplained(self, links: Links) -> Links:
        # Clumps of one entity's rows are left to `entity_overlap`, which knows if the goal allows them.
        links = links.only(self._same(links, self._entity) < 2) if self._entity else links
        # Equal numbers with another text and another label are readings that agree by chance.
        return links.only((links.closeness > _EQUAL) | (self._same(links, self._label) > 0)) if self._label else links

    def paired(self, links: Links) -> pl.DataFrame:
        """The matches, if far more rows have a neighbour that stands out than chance gives."""
        matches = self.matches(links, "paired")
        # Equal rows are one point, and two held-out rows may both be nearest to one train row.
        chances = np.full(matches.n_unique(["train_partition", "train_row"]), PAIR_CHANCE)
        return matches if evidence_of_hits(chances, len(self.pilot)) >= least_evidence() else matches.clear()

    def synthetic(self, nearest: Links) -> pl.DataFrame:
        """The computed rows, if their nearest rows are in train about as often as after a random split."""
        computed = computed_rows(as_matrix(self._numbers[self._first[self.pilot]]))
        # Devices differ in their digits too, but a row that was made from another keeps its entity.
        alike = self._same(nearest, self._entity) > 0 if self._entity else True
        matches = self.matches(nearest.only(computed & alike), "synthetic")
        usual = min(pair.train_rows / (pair.train_rows + pair.heldout_rows) for pair in self.splits.pairs)
        return matches if matches.height >= max(0.75 * usual * computed.sum(), _FEWEST_MADE) else matches.clear()

    def matches(self, links: Links, kind: str, trials: int = 0, fewest: int = _FEWEST_MADE) -> pl.DataFrame:
        """The held-out rows whose groups reach into train. With `trials`, those that chance does not explain."""
        links = links.only(~self._is_copied[links.points])
        if not len(links.points):
            return match_table(self.rows, links.points, links.points, kind=pl.lit(kind), distance=links.closeness)
        link, place = np.nonzero(links.partners >= 0)
        involved = np.flatnonzero(np.isin(self._point, np.append(links.points, links.partners), kind="table"))
        rows = pl.DataFrame({"point": self._point[involved], "partition": self._partitions[involved], "row": involved})
        once = rows.unique(["point", "partition"], keep="first")
        edges = pl.DataFrame({"link": link, "place": place, "point": links.points[link]})
        edges = edges.with_columns(partner=links.partners[link, place]).join(once.drop("row"), on="point")
        edges = edges.join(
            once.rename({"point": "partner", "partition": "train_partition", "row": "train"}), on="partner"
        )
        edges = edges.filter(crosses(self.splits, edges["partition"].to_numpy(), edges["train_partition"].to_numpy()))

        group = np.minimum(links.points, links.partners.min(axis=1, where=links.partners >= 0, initial=2**62))
        groups = pl.DataFrame({"group": group, "evidence": links.evidence})
        groups = groups.with_columns(crossing=np.isin(np.arange(len(group)), edges["link"])).group_by("group").max()
        crossing, evidence = groups["crossing"].to_numpy(), groups["evidence"].to_numpy()
        least = reported_evidence(evidence[crossing], evidence[~crossing], trials, fewest) if trials else 0

        edges = edges.filter(links.evidence[edges["link"]] >= least).sort("place", "train")
        edges = edges.unique(["point", "partition"], keep="first").join(rows, on=["point", "partition"])
        heldout, train, link = (edges[name].to_numpy() for name in ("row", "train", "link"))
        return match_table(self.rows, heldout, train, kind=pl.lit(kind), distance=links.closeness[link].round(6))


def _some(items: Sequence[T], most: int) -> list[T]:
    """A random choice, in order. An even one could fall in step with the channels of a window."""
    return [items[at] for at in np.sort(np.random.default_rng(0).permutation(len(items))[:most])]


def _some_samples(windows: pl.Series, most: int) -> list[pl.Series]:
    """A column for each of a few places in a window. An array column is read a block at a time."""
    size = _BLOCK_ROWS if windows.dtype == pl.Array else len(windows)
    blocks = (as_array(windows[at : at + size]) for at in range(0, len(windows), size))
    samples = np.vstack([block.reshape(len(block), -1)[:, _some(range(block[0].size), most)] for block in blocks])
    return [pl.Series(f"__sl_{windows.name}_{place}", values) for place, values in enumerate(samples.T)]


def _summary(splits: Splits, by_kind: dict[str, Affected], features: int) -> str:
    scope = count(features, "numeric feature")
    clauses = [
        f"{share_of_heldout(splits, seen.rows, seen.out_of)} {verb(seen.rows, one, several)} "
        + rest.format(splits.train_row)
        for (one, several, rest), seen in zip(_FINDINGS.values(), by_kind.values(), strict=True)
        if seen.rows
    ]
    if clauses:
        return f"In {scope}, {'; '.join(clauses)}."
    return f"No {splits.heldout_name} row is nearer to {splits.train_row} than chance explains, in {scope}."


def _chart(around: Neighbourhoods, matches: pl.DataFrame) -> Bars:
    def shares(distances: Array) -> list[float]:
        return (100 * np.histogram(distances, [0, 0.001, 0.01, NEAR, np.inf])[0] / len(distances)).tolist()

    series = [BarSeries("all held-out rows", "heldout", shares(around.distances[:, 0] / around.radius))]
    series += [BarSeries("matched with train", "leak", shares(matches["distance"].to_numpy()))] if len(matches) else []
    bands = ["under 0.1%", "0.1% to 1%", f"1% to {NEAR:.0%}", f"over {NEAR:.0%}"]
    return Bars("Distance to the nearest row, as a share of a neighbourhood's radius", "% of rows", bands, series)

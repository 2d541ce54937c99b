"""Held-out rows that are replicates, jittered or rounded copies, or blends of train rows."""

from collections.abc import Sequence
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
from sensorleak_dagster.dataset.kinds import Kind, compared_columns, features_of
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.numeric import as_array, as_matrix, evenly, numeric_features
from sensorleak_dagster.dataset.raw_windows import values_copied
from sensorleak_dagster.dataset.sampling import random_rows
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.neighbours import NEAR, TAG_WIDTH, Links, Neighbourhoods, reported_evidence
from sensorleak_dagster.stats.synthetic import LEAST_COMPUTED, computed_and_measured
from sensorleak_dagster.wording import count, verb

MOST_VALUES = 48_000_000
FEWEST_AXES = 24
_FEWEST_POINTS = 4
# A few values from all over a window show a near copy as well as the whole window does.
_MOST_WINDOW_VALUES, _BLOCK_ROWS = 2_400_000, 500
PILOT_POINTS, _SOURCE_POINTS, _MOST_SIDES = 1_000, 10_000, 10
# Augmentation never makes just one row.
_FEWEST_MADE = 3
_CERTAIN = 100.0
# For each kind of match, a verb for one row and for several, and the rest of the clause around the train row.
_FINDINGS = {
    "near copy": ("nearly copies", "nearly copy", "{}"),
    "blend": ("lies", "lie", "on one line with {} and a third, as SMOTE's blends do"),
    "masked copy": ("equals", "equal", "{} in most values, as masked copies do"),
    "synthetic": ("holds", "hold", "unrounded values next to {} with rounded ones, as after jitter or SMOTE"),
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
            table.matches(table.without_histories(around.clumps()), len(table.heldout), 1, "near copy"),
            table.matches(around.lines(), len(table.pilot), _FEWEST_MADE, "blend"),
            table.matches(table.without_histories(around.masked()), len(table.pilot), _FEWEST_MADE, "masked copy"),
            table.synthetic(around.radius),
        ]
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
        self.features, numeric = numbers + windows, {*numeric_features(splits), *features_of(splits, Kind.WINDOW)}
        others = evenly([column for column in compared_columns(splits) if column not in numeric], FEWEST_AXES)
        self._entity = splits.ids(*next(iter(splits.policy.entity_keys), ()))
        most_rows = MOST_VALUES // max(values_copied(splits, self.features), FEWEST_AXES * bool(windows))
        self.rows = random_rows(splits, *self.features, *others, *self._entity, rows=most_rows)
        source_of, self._numbers = dict(zip(numbers, numbers, strict=True)), self.rows[:, numbers].get_columns()
        for window in windows:
            wanted = int(np.clip(_MOST_WINDOW_VALUES // splits.rows, FEWEST_AXES, axes)) // len(windows)
            for samples in _some_samples(self.rows[window], max(wanted, 1)):
                self._numbers.append(pl.Series(name := f"__sl_{len(source_of)}", samples))
                source_of[name] = window
        points = as_points(pl.DataFrame(self._numbers), axes)
        values, self.origin, self.sources = (
            points.values,
            points.origin,
            list(dict.fromkeys(source_of[name] for name in points.sources)),
        )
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

    def without_histories(self, links: Links) -> Links:
        """Leave clumps of one declared entity's rows to `entity_overlap`, which knows if the goal allows them."""
        if not self._entity:
            return links
        entities = self.rows.select(self._entity).hash_rows().to_numpy()[self._first]
        own = (entities[links.partners] == entities[links.points, None]) & (links.partners >= 0)
        kept = own.sum(axis=1) < 2
        return Links(links.points[kept], links.partners[kept], links.evidence[kept], links.closeness[kept])

    def synthetic(self, radius: float) -> pl.DataFrame:
        """Computed held-out rows, if their nearest measured rows are in train as often as any row is."""
        from scipy.spatial import KDTree

        others = np.arange(len(self.points))[:: len(self.points) // _SOURCE_POINTS + 1]
        seen = np.union1d(self.pilot, others)
        computed, measured = computed_and_measured(as_matrix(pl.DataFrame(self._numbers)[self._first[seen]]))
        made, sources = np.intersect1d(seen[computed], self.pilot), np.intersect1d(seen[measured], others)
        made = made if len(sources) else made[:0]
        distances, nearest = map(np.asarray, KDTree(self.points[sources]).query(self.points[made], eps=1))
        # Its digits already show that a row is computed, so it needs no other evidence.
        links = Links(made, sources[nearest, None], np.full(len(made), _CERTAIN), distances / radius)
        matches = self.matches(links, len(self.pilot), _FEWEST_MADE, "synthetic")
        usual = min(pair.train_rows / (pair.train_rows + pair.heldout_rows) for pair in self.splits.pairs)
        enough = max(0.75 * usual * len(made), LEAST_COMPUTED * len(self.pilot))
        return matches if matches.height >= enough else matches.clear()

    def matches(self, links: Links, trials: int, fewest: int, kind: str) -> pl.DataFrame:
        """The held-out rows whose groups reach into train, where chance does not explain them."""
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
        least = reported_evidence(evidence[crossing], evidence[~crossing], trials, fewest)

        edges = edges.filter(links.evidence[edges["link"]] >= least).sort("place", "train")
        edges = edges.unique(["point", "partition"], keep="first").join(rows, on=["point", "partition"])
        heldout, train, link = (edges[name].to_numpy() for name in ("row", "train", "link"))
        return match_table(self.rows, heldout, train, kind=pl.lit(kind), distance=links.closeness[link].round(6))


def _some(items: Sequence[T], most: int) -> list[T]:
    """A random choice, in order. An even one could fall in step with the channels of a window."""
    return [items[at] for at in np.sort(np.random.default_rng(0).permutation(len(items))[:most])]


def _some_samples(windows: pl.Series, most: int) -> Array:
    """For a few places in a window, every row's value there. An array column is read a block at a time."""
    size = _BLOCK_ROWS if windows.dtype == pl.Array else len(windows)
    blocks = (as_array(windows[at : at + size]) for at in range(0, len(windows), size))
    return np.vstack([block.reshape(len(block), -1)[:, _some(range(block[0].size), most)] for block in blocks]).T


def _summary(splits: Splits, by_kind: dict[str, Affected], features: int) -> str:
    scope = count(features, "numeric feature")
    clauses = [
        f"{share_of_heldout(splits, seen.rows, seen.out_of)} {verb(seen.rows, one, several)} {rest.format(splits.train_row)}"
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

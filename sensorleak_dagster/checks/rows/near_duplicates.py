"""Held-out rows that are replicates, jittered or rounded copies, or blends of train rows."""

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
from sensorleak_dagster.checks.rows.points import MOST_AXES, as_points, point_features
from sensorleak_dagster.dataset.kinds import Kind, compared_columns, features_of
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.numeric import evenly, numeric_features
from sensorleak_dagster.dataset.raw_windows import values_per_row
from sensorleak_dagster.dataset.sampling import random_rows
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.neighbours import NEAR, TAG_WIDTH, Links, Neighbourhoods, least_evidence
from sensorleak_dagster.wording import count, verb

MOST_VALUES = 48_000_000
FEWEST_AXES = 24
_FEWEST_POINTS = 4
# Oversampling never makes just one blend.
_FEWEST_BLENDS = 3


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
        axes = int(np.clip(MOST_VALUES // splits.rows, FEWEST_AXES, MOST_AXES))
        metrics = {"near_copies": 0, "blends": 0}
        if not (features := point_features(splits, axes)):
            summary = "The table has no numeric feature, so no row can lie near another."
            return Measurement(found=False, applies=False, summary=summary, metrics=metrics)
        table = _Table(splits, features, axes)
        spare = set(features_of(splits, Kind.NUMBER, Kind.WINDOW)).difference(features)
        irrelevant = dict.fromkeys(spare, f"a near copy also shows in the {len(features):,} features compared")
        if len(table.points) < _FEWEST_POINTS or not len(table.heldout):
            summary = "The numeric features take too few different values for rows to be near copies."
            return Measurement(found=False, applies=False, summary=summary, metrics=metrics, irrelevant=irrelevant)

        around = Neighbourhoods(table.points, table.origin, table.heldout)
        copies = table.matches(table.without_histories(around.clumps()), len(table.heldout), 1, "near copy")
        blends = table.matches(around.lines(), len(around.pilot), _FEWEST_BLENDS, "blend")
        matches = first_matches([copies, blends])
        metrics = {"near_copies": copies.height, "blends": matches.height - copies.height}
        copied = table.affected(copies, table.heldout)
        blended = table.affected(matches.filter(kind="blend"), around.pilot)
        notes = [
            f"Distances are over {len(features):,} of the {len(features) + len(spare):,} numeric features."
            * bool(spare),
            "The search for neighbours was approximate." * (not around.exact),
            f"Blends were sought for {len(around.pilot):,} of the rows." * (len(around.pilot) < len(table.heldout)),
        ]
        return Measurement(
            found=matches.height > 0,
            summary=" ".join(filter(None, [_summary(splits, copied, blended, len(table.sources)), *notes])),
            # Blends are sought for the pilot rows only, so a share that counts them is a share of those rows.
            affected=table.affected(matches, around.pilot) if blended.rows else copied,
            columns=table.sources,
            metrics=metrics,
            exact=not any(notes),
            irrelevant=irrelevant,
            details=details_of(splits, matches),
            chart=lambda: _chart(around, matches),
        )


class _Table:
    """Rows and their distinct points. Rows that are equal in every column are left to `duplicate_rows`."""

    def __init__(self, splits: Splits, features: list[str], axes: int) -> None:
        self.splits = splits
        numbers = {*numeric_features(splits), *features_of(splits, Kind.WINDOW)}
        others = evenly([column for column in compared_columns(splits) if column not in numbers], FEWEST_AXES)
        self._entity = splits.ids(*next(iter(splits.policy.entity_keys), ()))
        most_rows = MOST_VALUES // values_per_row(splits, features)
        self.rows = random_rows(splits, *features, *others, *self._entity, rows=most_rows)
        points = as_points(self.rows.select(features), axes)
        values, self.origin, self.sources = points.values, points.origin, list(dict.fromkeys(points.sources))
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

    def matches(self, links: Links, trials: int, fewest: int, kind: str) -> pl.DataFrame:
        """The held-out rows whose groups reach into train, where chance does not explain them."""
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
        least = least_evidence(evidence[crossing], evidence[~crossing], trials, fewest)

        edges = edges.filter(links.evidence[edges["link"]] >= least).sort("place", "train")
        edges = edges.unique(["point", "partition"], keep="first").join(rows, on=["point", "partition"])
        heldout, train, link = (edges[name].to_numpy() for name in ("row", "train", "link"))
        return match_table(self.rows, heldout, train, kind=pl.lit(kind), distance=links.closeness[link].round(6))


def _summary(splits: Splits, copied: Affected, blended: Affected, features: int) -> str:
    copies, blends = (share_of_heldout(splits, each.rows, each.out_of) for each in (copied, blended))
    scope, train_row = f"in {count(features, 'numeric feature')}", splits.train_row
    nearly = f"{copies} nearly {verb(copied.rows, 'copies', 'copy')} {train_row} {scope}"
    lies = (
        f"{blends} {verb(blended.rows, 'lies', 'lie')} on one line with {train_row} and a third, as SMOTE's blends do"
    )
    if copied.rows:
        return f"{nearly}, and {lies}." if blended.rows else f"{nearly}."
    if blended.rows:
        return f"{lies}, {scope}."
    return f"No {splits.heldout_name} row is nearer to {train_row} than chance explains, {scope}."


def _chart(around: Neighbourhoods, matches: pl.DataFrame) -> Bars:
    def shares(distances: Array) -> list[float]:
        return (100 * np.histogram(distances, [0, 0.001, 0.01, NEAR, np.inf])[0] / len(distances)).tolist()

    series = [BarSeries("all held-out rows", "heldout", shares(around.distances[:, 0] / around.radius))]
    series += [BarSeries("matched with train", "leak", shares(matches["distance"].to_numpy()))] if len(matches) else []
    bands = ["under 0.1%", "0.1% to 1%", f"1% to {NEAR:.0%}", f"over {NEAR:.0%}"]
    return Bars("Distance to the nearest row, as a share of a neighbourhood's radius", "% of rows", bands, series)

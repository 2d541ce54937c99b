"""Held-out rows measured near a place where train rows were."""

import math
from dataclasses import dataclass
from itertools import chain

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.charts import Plot, Tone, Trace
from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.checks.counting import (
    ROWS,
    affected_in,
    count_missing,
    gather_details,
    share_of_heldout,
)
from sensorleak_dagster.checks.roles.spatial_proximity.distances import Sites, compare, facing
from sensorleak_dagster.checks.roles.spatial_proximity.sites import SiteBands
from sensorleak_dagster.dataset.layout import PARTITION, Pair, among
from sensorleak_dagster.dataset.sampling import survey_side
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.engines import first_rows
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.stats import geo
from sensorleak_dagster.wording import count, verb

# How many held-out sites have their distance to train measured however far it is, for the median.
PROBES = 1_000
CHART_SITES = 250


@dataclass(frozen=True)
class _Near:
    """One pair in one band: the held-out sites within the radius, each with its `distance_km`."""

    pair: Pair
    band: int
    sites: pl.DataFrame
    pairs: int
    least_km: float
    probes_km: geo.Floats


class SpatialProximity(Check):
    name = "spatial_proximity"
    kind = "goal"
    goal = "new_locations"
    claim = "no held-out row lies within the radius of a train row"
    remedy = "Hold out whole regions with a buffer"
    resplits = True
    expectation = "ExpectSplitsToBeSpatiallySeparated"
    needs = ("lat", "lon")
    reads_features = False

    def measure(self, splits: Splits) -> Measurement:
        search = _Search(splits)
        results = [search.near(pair, band) for band in search.bands for pair in splits.pairs]
        near = sorted((each for each in results if each.pairs), key=lambda each: splits.pairs.index(each.pair))
        sites = pl.concat([each.sites.drop("distance_km") for each in results])
        sites = sites.unique() if len(splits.pairs) > 1 else sites
        rows_by_partition = dict(sites.group_by(PARTITION).agg(pl.sum(ROWS)).iter_rows())
        affected = affected_in(splits, rows_by_partition, nw.from_native(sites.lazy().drop(ROWS)))
        metrics: dict[str, float] = {"pairs": sum(each.pairs for each in near)}
        probes = np.concatenate([each.probes_km for each in results])
        if len(probes):
            metrics["min_distance_km"] = min(each.least_km for each in results)
            metrics["median_distance_km"] = float(np.median(probes))
        columns = [str(splits.policy.lat), str(splits.policy.lon)]
        return Measurement(
            found=affected.rows > 0,
            summary=_summary(splits, affected.rows, metrics),
            affected=affected,
            columns=columns,
            metrics=metrics,
            missing=count_missing(splits, dict(zip(search.place, columns, strict=True))),
            details=lambda limit: gather_details(near, search.details, limit, ["train_row", "test_row", "distance_km"]),
            detail_rows=int(metrics["pairs"]),
            chart=lambda: search.chart(near),
        )


class _Search(SiteBands):
    def __init__(self, splits: Splits) -> None:
        super().__init__(splits)
        self.place = [self.lat, self.lon]
        self.radius_km = splits.policy.radius_km
        self.radius = geo.chord(self.radius_km)

    def near(self, pair: Pair, band: int) -> _Near:
        heldout = self.sites(band, pair.heldout, distinct=True).on()
        is_probe = np.arange(len(heldout)) % (-(-len(heldout) // PROBES) or 1) == 0
        nearest, pairs = np.full(len(heldout), np.inf), 0
        for gap_km, other in self.nearest_first(band) if heldout else []:
            wanted = geo.chord(gap_km) <= max(self.radius, nearest[is_probe].max()) * 1.001
            if wanted and (train := self.sites(other, pair.train)):
                nearest, found = compare(heldout, train, self.radius, is_probe, nearest)
                pairs += found
        within, measured = nearest <= self.radius, np.isfinite(nearest)
        sites = heldout.table.filter(within).with_columns(distance_km=geo.kilometres(nearest[within]))
        least_km = float(geo.kilometres(nearest.min())) if measured.any() else math.inf
        return _Near(pair, band, sites, pairs, least_km, geo.kilometres(nearest[is_probe & measured]))

    def _rows_at(self, sites: pl.DataFrame, partitions: tuple[int, ...], limit: int | None) -> Sites:
        splits = self.splits
        rows = splits.frame(ROW, *self.place).filter(among(partitions))
        rows = rows.join(splits.engine.upload(sites.select(self.place)), on=self.place, how="semi")
        table = splits.collect(first_rows(rows, limit, *splits.table_order))
        return Sites(table.with_columns(pl.lit(1).alias(ROWS)), self.lat, self.lon, self.centre)

    def details(self, near: _Near, limit: int | None) -> pl.DataFrame:
        closest = near.sites if limit is None else near.sites.bottom_k(limit, by=["distance_km", *self.place])
        heldout = self._rows_at(closest, near.pair.heldout, limit)
        reached = []
        for gap_km, band in self.nearest_first(near.band):
            if geo.chord(gap_km) <= self.radius * 1.001 and (sites := self.sites(band, near.pair.train)):
                sites = sites.on(facing(heldout, sites, self.radius)[1])
                around = sites.tree.query_ball_point(
                    np.unique(heldout.vectors, axis=0), self.radius, return_sorted=True
                )
                reached.append(sites.table[sorted(set(chain.from_iterable(each[:limit] for each in around)))])
        train = self._rows_at(pl.concat(reached), near.pair.train, limit and limit * 20)
        found = []
        # In steps, so that a limit also bounds the pairs that are listed on the way.
        step = len(heldout.vectors) if limit is None else max(1, 10**6 // len(train.vectors))
        for first in range(0, len(heldout.vectors), step):
            some = geo.tree(heldout.vectors[first : first + step])
            pairs = some.sparse_distance_matrix(train.tree, self.radius, output_type="ndarray")
            found.append(
                train.table.select(train_partition=PARTITION, train_row=ROW)[pairs["j"]].with_columns(
                    test_row=heldout.table[ROW][first + pairs["i"]], distance_km=geo.kilometres(pairs["v"])
                )
            )
            if limit is not None and sum(map(len, found)) >= limit:
                break
        rows = pl.concat(found).sort("test_row", "train_partition", "train_row")
        return self.splits.labelled(rows, near.pair, "train_partition")

    def chart(self, near: list[_Near]) -> Plot:
        splits = self.splits
        pair = near[-1].pair if near else splits.pairs[-1]
        train, heldout = (
            survey_side(splits, partitions, *self.place, rows=10 * CHART_SITES).drop_nulls()
            for partitions in (pair.train, pair.heldout)
        )
        layers: list[tuple[str, Tone, pl.DataFrame]] = [("train", "train", train)]
        if near:
            leaking = pl.concat([each.sites for each in near if each.pair is pair])
            heldout = heldout.join(leaking, on=self.place, how="anti", maintain_order="left")
        layers.append((pair.name, "heldout", heldout))
        if near:
            layers.append((f"{pair.name} within {self.radius_km:g} km", "leak", leaking))
        traces = []
        for label, tone, rows in layers:
            sites = rows.select(self.place).unique(maintain_order=True)
            if sites.height:
                sites = sites.gather_every(-(-sites.height // CHART_SITES))
                traces.append(Trace(label, tone, sites[self.lon].to_list(), sites[self.lat].to_list()))
        return Plot("Where each split was measured", str(splits.policy.lon), str(splits.policy.lat), traces)


def _summary(splits: Splits, rows: int, metrics: dict[str, float]) -> str:
    within = f"within {splits.policy.radius_km:g} km of {splits.train_row}"
    sentence = f"No {splits.heldout_name} row lies {within}"
    if rows:
        pairs = count(int(metrics["pairs"]), "pair")
        sentence = f"{share_of_heldout(splits, rows)} {verb(rows, 'lies', 'lie')} {within} ({pairs})"
    if "min_distance_km" not in metrics:
        return f"{sentence}."
    least, typical = (_distance(metrics[name]) for name in ("min_distance_km", "median_distance_km"))
    return f"{sentence}; the nearest {splits.heldout_name} site is {least} away, and a typical one {typical}."


def _distance(km: float) -> str:
    return f"{km * 1000:.0f} m" if km < 1 else f"{km:,.1f} km"

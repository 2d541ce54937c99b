"""Distances between two sets of sites. A coarse grid finds those that face each other, and only they are searched."""

import math
import os
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from sensorleak_dagster.checks.counting import ROWS
from sensorleak_dagster.checks.roles.spatial_proximity.strips import Strips
from sensorleak_dagster.stats import geo
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.workers import in_threads

_TILES = 10_000
_LEAST_SITES_A_THREAD = 5_000


class Sites:
    """Sites of one side. `table` has `PARTITION`, the coordinates and `ROWS`. Only sites of one `centre` compare."""

    def __init__(self, table: pl.DataFrame, lat: str, lon: str, centre: geo.Place) -> None:
        self.table, self._place, self._centre = table.rechunk(), (lat, lon), centre
        self.lat, self.lon, self.rows = (self.table[name].to_numpy() for name in (lat, lon, ROWS))

    def __len__(self) -> int:
        return self.table.height

    def __getitem__(self, positions: Array) -> "Sites":
        return Sites(self.table[positions], *self._place, self._centre)

    def on(self, tiles: Array | slice = slice(None)) -> "Sites":
        """The sites on some tiles or all, strip by strip: quick to search, and in the same order on every run."""
        some = self.tiles.sites_on(tiles)
        return self[some[np.argsort(self.tiles.walk(self.lat[some], self.lon[some]))]]

    @cached_property
    def vectors(self) -> geo.Floats:
        return geo.unit_vectors(self.lat, self.lon, self._centre)

    @cached_property
    def tree(self) -> Any:
        return geo.tree(self.vectors)

    @cached_property
    def tiles(self) -> "_Tiles":
        return _Tiles(self.lat, self.lon, self._centre)


class _Tiles:
    """The occupied tiles of a grid. No site is further than `slack` from the centre of its tile."""

    def __init__(self, lat: geo.Floats, lon: geo.Floats, centre: geo.Place) -> None:
        self._south, self._west = south, west = lat.min(initial=90), lon.min(initial=360)
        height, width = lat.max(initial=south) - south, lon.max(initial=west) - west
        self._edge = edge = max(math.sqrt(height * width / _TILES), (height + width) / _TILES, 1e-8)
        self._columns = int(width / edge) + 1
        self._of_site = ((lat - south) / edge).astype(np.int32) * self._columns + ((lon - west) / edge).astype(np.int32)
        self._occupied = np.flatnonzero(np.bincount(self._of_site))
        strip, column = np.divmod(self._occupied, self._columns)
        self.centres = geo.unit_vectors(south + (strip + 0.5) * edge, west + (column + 0.5) * edge, centre)
        self.tree = geo.tree(self.centres)
        self.slack = math.radians(edge) * 0.71
        # Less than the usual distance between neighbours, and far more than the least.
        self.spacing = self.slack / 2 * math.sqrt(len(self._occupied) / max(len(lat), 1))

    def walk(self, lat: geo.Floats, lon: geo.Floats) -> geo.Floats:
        """How far along a walk through the tiles each place lies. Latitude within a tile only breaks ties."""
        north = (lat - self._south) / self._edge
        return np.floor(north) * self._columns + (lon - self._west) / self._edge + north * math.pi / 1_000

    def sites_on(self, chosen: Array | slice) -> Array:
        marked = np.zeros(self._occupied.max(initial=0) + 1, dtype=bool)
        marked[self._occupied[chosen]] = True
        return np.flatnonzero(marked[self._of_site])


def facing(heldout: Sites, train: Sites, reach: float) -> tuple[Array, Array]:
    """The positions of the held-out sites, and the mask of the train tiles, that may lie within `reach`."""
    ours, theirs = heldout.tiles, train.tiles
    close, needed = (
        np.isfinite(one.tree.query(other.centres, distance_upper_bound=reach + ours.slack + theirs.slack)[0])
        for one, other in ((theirs, ours), (ours, theirs))
    )
    return ours.sites_on(close), needed


def compare(heldout: Sites, train: Sites, radius: float, is_probe: Array, known: geo.Floats) -> tuple[geo.Floats, int]:
    """Each held-out site's distance to train, or the `known` one if less; and the pairs of rows within `radius`.

    A distance may be given too large unless it is within `radius`, the least of all, or that of a probe.
    """
    parts = np.array_split(np.arange(len(heldout)), min(os.cpu_count() or 1, len(heldout) // _LEAST_SITES_A_THREAD + 1))
    tiles, probes = train.tiles, heldout[np.flatnonzero(is_probe)].vectors
    # The grid bounds the distances that are wanted, and so the sites that can matter.
    at_most = known.copy()
    at_most[is_probe] = np.minimum(known[is_probe], tiles.tree.query(probes)[0] + tiles.slack)
    closest_tiles = np.min(tiles.tree.query(heldout.tiles.centres)[0]) + tiles.slack + heldout.tiles.slack
    reach = max(radius, min(at_most.min(), closest_tiles))

    def search(part: Array) -> tuple[geo.Floats, int]:
        return _compare(heldout[part], train, radius, reach, is_probe[part], at_most[part])

    results = in_threads(search, parts)
    return np.concatenate([nearest for nearest, _ in results]), sum(pairs for _, pairs in results)


def _compare(
    heldout: Sites, train: Sites, radius: float, reach: float, is_probe: Array, nearest: geo.Floats
) -> tuple[geo.Floats, int]:
    probes, tiles = heldout[np.flatnonzero(is_probe)].vectors, train.tiles
    close, needed = facing(heldout, train, reach)
    needed[np.concatenate(tiles.tree.query_ball_point(probes, nearest[is_probe] + tiles.slack)).astype(int)] = True
    heldout, train = heldout[close], train[tiles.sites_on(needed)]
    strips, ours = Strips(train.vectors, train.rows, max(radius, tiles.spacing)), heldout.rows.astype(float)
    distances, neighbours, crowded = strips.scan(heldout.vectors, radius)
    nearest[close] = np.minimum(nearest[close], distances)
    pairs, far = ours @ neighbours, is_probe & (nearest > radius)
    if crowded.any() or far.any():
        tree = geo.tree(strips.vectors)
        nearest[far] = np.minimum(nearest[far], tree.query(probes[far[is_probe]])[0])
        # If the strips reach no site, any may be the nearest of all. A bound makes far sites cheap.
        unknown, bound = crowded | (nearest.min() > strips.reach), max(radius, min(reach, nearest.min())) * 1.001
        found = tree.query(heldout.vectors[unknown], distance_upper_bound=bound)[0]
        nearest[close[unknown]] = np.minimum(nearest[close[unknown]], found)
        if crowded.any():
            weights = ours[crowded], strips.weights
            pairs += geo.tree(heldout.vectors[crowded]).count_neighbors(tree, radius, weights=weights)
    return nearest, round(pairs)

"""Distances between two sets of sites. A coarse grid finds those that face each other, and only they enter a tree."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from sensorleak_dagster import geo
from sensorleak_dagster.arrays import Array
from sensorleak_dagster.checks.common.counting import ROWS

_TILES_A_SIDE = 96
_LEAST_SITES_A_THREAD = 5_000
# A site with fewer neighbours than this has them all found by the search for its nearest.
_FEW_NEIGHBOURS = 4


class Sites:
    """Sites of one side. `table` has `CELL`, the coordinates and `ROWS`."""

    def __init__(self, table: pl.DataFrame, lat: str, lon: str) -> None:
        self.table, self._place = table.rechunk(), (lat, lon)
        self.lat, self.lon, self.rows = (self.table[name].to_numpy() for name in (lat, lon, ROWS))

    def __len__(self) -> int:
        return self.table.height

    def __getitem__(self, positions: Array) -> "Sites":
        return Sites(self.table[positions], *self._place)

    def in_order(self, some: Array | None = None) -> "Sites":
        """The sites at `some` positions or all, strip by strip: quick to search, and alike on every run."""
        some = np.arange(len(self)) if some is None else some
        return self[some[np.argsort(self.tiles.strips[some] * 1024 + self.lon[some] + self.lat[some] * math.pi / 1e6)]]

    @cached_property
    def vectors(self) -> geo.Floats:
        return geo.unit_vectors(self.lat, self.lon)

    @cached_property
    def tree(self) -> Any:
        return geo.tree(self.vectors)

    @cached_property
    def tiles(self) -> "_Tiles":
        return _Tiles(self.lat, self.lon)


class _Tiles:
    """The occupied tiles of a grid. No site is further than `slack` from the centre of its tile."""

    def __init__(self, lat: geo.Floats, lon: geo.Floats) -> None:
        south, west = lat.min(initial=90), lon.min(initial=360)
        edge = max(lat.max(initial=south) - south, lon.max(initial=west) - west, 1e-6) / (_TILES_A_SIDE - 1)
        self.strips = ((lat - south) / edge).astype(np.int32)
        self._of_site = self.strips * _TILES_A_SIDE + ((lon - west) / edge).astype(np.int32)
        self._occupied = np.flatnonzero(np.bincount(self._of_site))
        strip, column = np.divmod(self._occupied, _TILES_A_SIDE)
        self.centres = geo.unit_vectors(south + (strip + 0.5) * edge, west + (column + 0.5) * edge)
        self.tree = geo.tree(self.centres)
        self.slack = math.radians(edge) * 0.71

    def sites_on(self, chosen: Array) -> Array:
        marked = np.zeros(_TILES_A_SIDE**2, dtype=bool)
        marked[self._occupied[chosen]] = True
        return np.flatnonzero(marked[self._of_site])


def facing(heldout: Sites, train: Sites, radius: float, probes: geo.Floats | None = None) -> tuple[Array, Sites]:
    """The held-out positions and the train sites that may be within `radius`, closest of all, or nearest to a probe."""
    ours, theirs = heldout.tiles, train.tiles
    slack = ours.slack + theirs.slack
    apart = np.asarray(theirs.tree.query(ours.centres)[0])
    reach = max(radius, apart.min() + slack) + slack
    needed = np.isfinite(ours.tree.query(theirs.centres, distance_upper_bound=reach)[0])
    if probes is not None:
        around = theirs.tree.query_ball_point(probes, theirs.tree.query(probes)[0] + 2 * theirs.slack)
        needed[np.concatenate(around)] = True
    return ours.sites_on(apart <= reach), train.in_order(theirs.sites_on(needed))


def compare(heldout: Sites, train: Sites, radius: float, is_probe: Array) -> tuple[geo.Floats, int]:
    """Each held-out site's distance to train, and the number of pairs of rows within `radius`.

    A distance may be given as infinite unless it is within `radius`, the least of all, or that of a probe.
    """
    parts = np.array_split(np.arange(len(heldout)), min(os.cpu_count() or 1, len(heldout) // _LEAST_SITES_A_THREAD + 1))
    with ThreadPoolExecutor(len(parts)) as threads:
        results = list(threads.map(lambda part: _compare(heldout[part], train, radius, is_probe[part]), parts))
    return np.concatenate([nearest for nearest, _ in results]), sum(pairs for _, pairs in results)


def _compare(heldout: Sites, train: Sites, radius: float, is_probe: Array) -> tuple[geo.Floats, int]:
    probes = heldout[np.flatnonzero(is_probe)].vectors
    close, train = facing(heldout, train, radius, probes)
    nearest = np.full(len(heldout), np.inf)
    nearest[is_probe] = train.tree.query(probes)[0]
    # A bound makes far sites cheap.
    bound, heldout = max(radius, nearest.min()) * 1.001, heldout[close]
    distances, neighbours = train.tree.query(heldout.vectors, _FEW_NEIGHBOURS, distance_upper_bound=bound)
    nearest[close] = np.minimum(nearest[close], distances[:, 0])
    within = distances <= radius
    crowded = np.flatnonzero(within[:, -1])
    within[crowded] = False
    ours, theirs = heldout.rows.astype(np.float64), train.rows.astype(np.float64)
    pairs = (ours[within.nonzero()[0]] * theirs[neighbours[within]]).sum()
    if len(crowded):
        pairs += geo.tree(heldout.vectors[crowded]).count_neighbors(train.tree, radius, weights=(ours[crowded], theirs))
    return nearest, round(pairs)

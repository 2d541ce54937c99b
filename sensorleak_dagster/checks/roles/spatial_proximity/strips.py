"""Neighbours within a radius, by sorting. Where each place has few, this is over twice as fast as a tree."""

import numpy as np

from sensorleak_dagster.stats import geo
from sensorleak_dagster.stats.arrays import Array, ranges

MOST_CANDIDATES = 300
# So many places' candidates fit in the processor's cache.
_AT_ONCE = 2_000
# More than the length of a strip and the reach together, so that no search runs into the next strip.
_STRIDE = 8


class Strips:
    """Unit vectors with weights, seen from above: in strips as high as `reach`, each from west to east.

    No distance looks longer from above, so this holds at the poles and on the far side of the globe too.
    """

    def __init__(self, vectors: geo.Floats, weights: Array, reach: float) -> None:
        # A little higher, so that rounding cannot put neighbours two strips apart.
        self.reach, self._height = reach, max(reach * 1.001, 1e-9)
        order = np.argsort(keys := self._keys_of(vectors))
        self._keys, self.vectors, self.weights = keys[order], vectors.take(order, axis=0), weights[order].astype(float)

    def _keys_of(self, vectors: geo.Floats, north: int = 0, east: int = 0) -> geo.Floats:
        return (np.floor(vectors[:, 2] / self._height) + north) * _STRIDE + (vectors[:, 1] + east * self._height)

    def scan(self, places: geo.Floats, radius: float) -> tuple[geo.Floats, geo.Floats, Array]:
        """For each place: its least distance, if within reach; the weight within `radius`; and whether it is crowded.

        A crowded place has too many candidates to try each, and is left out.
        """
        nearest, weight, crowded = np.full(len(places), np.inf), np.zeros(len(places)), np.zeros(len(places), bool)
        order, axes = np.argsort(self._keys_of(places)), self.vectors.T.copy()
        for some in np.array_split(order, len(order) // _AT_ONCE + 1):
            west, east = ([self._keys_of(places[some], north, way) for north in (-1, 0, 1)] for way in (-1, 1))
            first = np.searchsorted(self._keys, west).T
            sizes = np.searchsorted(self._keys, east, "right").T - first
            totals = sizes.sum(axis=1)
            crowded[some] = totals > MOST_CANDIDATES
            tried = (totals > 0) & (totals <= MOST_CANDIDATES)
            some, totals, others = some[tried], totals[tried], ranges(first[tried].ravel(), sizes[tried].ravel())
            squares = sum((axis.take(others) - places[some, at].repeat(totals)) ** 2 for at, axis in enumerate(axes))
            starts = np.cumsum(totals) - totals
            nearest[some] = np.sqrt(np.minimum.reduceat(squares, starts))
            weight[some] = np.add.reduceat(self.weights.take(others) * (squares <= radius**2), starts)
        return nearest, weight, crowded

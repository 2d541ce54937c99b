"""Distances on the globe, by way of straight lines between unit vectors."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

if TYPE_CHECKING:
    from scipy.spatial import cKDTree

EARTH_RADIUS_KM = 6371.0
KM_PER_DEGREE = EARTH_RADIUS_KM * math.pi / 180
# Six micrometres, so that rounding cannot part one place spelt in two ways (longitude 350 and -10).
_ROUNDING = 1e-12

Floats = npt.NDArray[np.float64]
Place = tuple[float, float]


def unit_vectors(lat: Floats, lon: Floats, centre: Place = (0, 0)) -> Floats:
    """The axes point up, east and north at `centre`. Around it, a tree's boxes lie flat and are quicker to search."""
    lat, lon, tilt = np.radians(lat), np.radians(lon - centre[1]), math.radians(centre[0])
    ring, height = np.cos(lat), np.sin(lat)
    outward, cos, sin = ring * np.cos(lon), math.cos(tilt), math.sin(tilt)
    return np.column_stack([outward * cos + height * sin, ring * np.sin(lon), height * cos - outward * sin])


def chord(km: float) -> float:
    """The straight line within which lie all unit vectors that are at most `km` apart."""
    return 2 * math.sin(min(km / EARTH_RADIUS_KM, math.pi) / 2) + _ROUNDING


def kilometres(chords: Any) -> Floats:
    """The great-circle distances that straight lines span."""
    chords = np.where(chords < _ROUNDING, 0, np.minimum(chords, 2))
    return 2 * EARTH_RADIUS_KM * np.arcsin(chords / 2)


def tree(vectors: Floats) -> "cKDTree[None, None]":
    """A k-d tree that is quick to build."""
    from scipy.spatial import cKDTree

    return cKDTree(vectors, leafsize=16, balanced_tree=False, compact_nodes=False)

"""Rows that must stay together. A grouping gives each row a code, counted from zero without holes."""

from collections.abc import Sequence

import numpy as np

from sensorleak_dagster.stats.arrays import Array

MOST_BLOCKS = 32
# The share of a block's rows that an optional cut through it may put in the buffer.
_CHEAP_CUT = 0.03
_PROBES = 5_000


def members(groups: Array) -> Array:
    """One row of each group."""
    rows = np.empty(groups.max() + 1, dtype=np.int64)
    rows[groups] = np.arange(len(groups))
    return rows


def connected(groupings: Sequence[Array]) -> Array:
    """Rows that share a group in any of the groupings, directly or through other rows."""
    joined = groupings[0]
    for other in groupings[1:]:
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        partner = joined[members(other)][other]
        linked = joined != partner
        links = coo_array((linked[linked], (joined[linked], partner[linked])), shape=(joined.max() + 1,) * 2)
        joined = connected_components(links, directed=False)[1].astype(np.int64)[joined]
    return joined


def long_axis(vectors: Array) -> Array:
    """The direction in which points spread most."""
    centred = vectors - vectors.mean(axis=0)
    return np.linalg.eigh(centred.T @ centred)[1][:, -1]


def regions(vectors: Array, groups: Array, radius: float, least: int, rng: np.random.Generator) -> Array:
    """Compact blocks of whole groups: `least` of equal size, and more where a cut passes few rows."""
    sizes = np.bincount(groups)
    if len(sizes) < len(groups):
        vectors = np.column_stack([np.bincount(groups, axis) / sizes for axis in vectors.T])[groups]
    blocks = np.empty(len(groups), dtype=np.int64)
    waiting, made = [(np.arange(len(groups)), least)], 0
    while waiting:
        rows, parts = waiting.pop()
        if parts > 1 or len(rows) * MOST_BLOCKS > 1.5 * len(groups):
            probes = vectors[rows if len(rows) <= _PROBES else rng.choice(rows, _PROBES)]
            axis = long_axis(probes)
            cut, buffered = _best_cut(np.sort(_along(probes, axis)), radius, parts // 2 / parts or 0.5, parts > 1)
            if buffered <= (1 if parts > 1 else _CHEAP_CUT):
                low = _along(vectors.take(rows, axis=0), axis) <= cut
                waiting += [(rows[low], max(parts // 2, 1)), (rows[~low], parts - parts // 2)]
                continue
        blocks[rows], made = made, made + 1
    return blocks


def _along(vectors: Array, axis: Array) -> Array:
    # A matrix product may round equal rows differently, and so part one site from itself.
    return vectors[:, 0] * axis[0] + vectors[:, 1] * axis[1] + vectors[:, 2] * axis[2]


def _best_cut(positions: Array, radius: float, share: float, strict: bool) -> tuple[float, float]:
    """A cut with about `share` of the sorted positions below it and few near it, and the share that is near."""
    above = np.flatnonzero(np.diff(positions) > 1e-12) + 1
    if not len(above):
        return 0, np.inf
    buffered = (above - np.searchsorted(positions, positions[above] - radius)) / len(positions)
    best = np.argmin(buffered + (1 if strict else 0.25) * np.abs(above / len(positions) - share))
    return positions[above[best] - 1 : above[best] + 1].mean(), buffered[best]


def stretches(starts: Array, ends: Array, longest: int) -> Array:
    """Runs of windows that overlap one another, cut after every `longest` windows."""
    order = np.argsort(starts, kind="stable")
    position = np.arange(len(order))
    begins_run = np.append(True, starts[order][1:] >= np.maximum.accumulate(ends[order])[:-1])
    in_run = position - np.maximum.accumulate(position * begins_run)
    pieces = np.empty_like(order)
    pieces[order] = np.cumsum(in_run % longest == 0) - 1
    return pieces

"""Points that lie nearer to each other, or to one line, than chance explains.

The null model: around any point the others are scattered independently, in some number of dimensions `d`. The ratio of
one neighbour's distance to the next one's, to the power `d`, is then uniform at most. Evidence is -log of that chance.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import least_evidence
from sensorleak_dagster.stats.rounding import grid_step

NEIGHBOURS = 32
# Points are clipped to this many standard deviations from the median.
FARTHEST = 6.0
# A near copy is at most this share of a neighbourhood's radius away.
NEAR = 0.15
# Of the matches that are reported, chance may be expected to account for this share.
CHANCE_SHARE = 0.2
# The chance that one of five like exponential gaps is over twice each of the others.
PAIR_CHANCE = 1 / 15
# Beyond this many pairs of points, the search skips cells that could at best hold a somewhat nearer neighbour.
MOST_EXACT_PAIRS = 20_000_000
# An axis this narrow only keeps apart rows that differ in something other than their numbers. It is no evidence.
TAG_WIDTH = 1e-6
# Coarse features often come from one source, as the sines and cosines of the hour and the weekday do.
_COARSE_AXES_PER_SOURCE = 4
# However tight they are, this many crowds are expected of chance, so that it takes four to convince.
_CROWDS_BY_CHANCE = 0.1
# A masked copy keeps this share of its values, in axes that are at least this fine.
_LEAST_UNMASKED, _FINE = 0.6, 0.02
_SLACK = 4.0
# Along more axes, a search for distant neighbours visits most of the tree, and matrix products are far quicker.
_MOST_AXES_FOR_A_TREE = 40
_CHUNK = 20_000
_TINY = 1e-12


@dataclass(frozen=True)
class Links:
    """Each of `points` forms a group with those of its `partners` that are not -1."""

    points: Array
    partners: Array
    evidence: Array
    # The distance to the nearest partner, or from the line, as a share of the neighbourhood's radius.
    closeness: Array

    def only(self, kept: Array) -> "Links":
        return Links(self.points[kept], self.partners[kept], self.evidence[kept], self.closeness[kept])


class Neighbourhoods:
    """The surroundings of the `heldout` among some distinct `points`, whatever side their neighbours are on.

    The `pilot` are a few of the held-out points, whose neighbours are all looked at.
    """

    def __init__(self, points: Array, origin: Array, heldout: Array, pilot: Array) -> None:
        from scipy.spatial import KDTree

        self.points, self.origin, self.heldout, self.pilot = points, origin, heldout, pilot
        self.exact = len(points) * len(heldout) <= MOST_EXACT_PAIRS
        self._tree = KDTree(points, leafsize=24, balanced_tree=False, compact_nodes=False)
        self._size = min(NEIGHBOURS, len(points) - 1)
        search = self._search if self.exact or points.shape[1] <= _MOST_AXES_FOR_A_TREE else self._search_all
        self.distances, self._neighbours = search(self.pilot, self._size)
        self.radius = float(np.median(self.distances[:, -1]))
        self.nearest = Links(pilot, self._neighbours[:, :1], np.zeros(len(pilot)), self.distances[:, 0] / self.radius)
        self._none = self.nearest.only(np.zeros(len(pilot), dtype=bool))
        self._usual_dimension = float(np.median(_dimension(self.distances, self._size // 2)))

    def clumps(self) -> Links:
        """Held-out points with a few others close by, and then a wide gap."""
        # In the order of the tree, so that one search finds the last one's cells in the cache.
        wanted = self._tree.indices[np.isin(self._tree.indices, self.heldout, kind="table")]
        nearest, _ = self._search(wanted, 1, within=NEAR * self.radius)
        if not len(close := wanted[np.isfinite(nearest[:, 0])]):
            return self._none
        parts = [self._clumps(chunk) for chunk in np.array_split(close, len(close) // _CHUNK + 1)]
        return Links(*map(np.concatenate, zip(*parts, strict=True)))

    def lines(self) -> Links:
        """Pilot points on one line with two others, as a blend is with the rows that it was made from."""
        offsets = self.points[self._neighbours] - self.points[self.pilot, None]
        lengths = self.distances
        directions = offsets / lengths[:, :, None]
        cosines = directions @ directions.transpose(0, 2, 1)
        near, far = np.triu_indices(self._size, 1)
        cosine, ratio = cosines[:, near, far], lengths[:, near] / lengths[:, far]
        # Two points that all but coincide are on one line with any third.
        apart = (ratio > NEAR / 2) & (1 - ratio * cosine > NEAR / 2)
        best = (np.abs(cosine) * apart).argmax(axis=1)
        each = np.arange(len(best))
        first, along = offsets[each, near[best]], directions[each, far[best]]
        off_line = np.linalg.norm(first - along * (first * along).sum(axis=1, keepdims=True), axis=1) + _TINY
        sine = off_line / lengths[each, near[best]]
        if not (kept := apart[each, best] & (sine < NEAR / 10)).any():
            return self._none
        # Only the axes that the line moves along can tell: the others agree because they are coarse or constant.
        moved = np.abs(first) > TAG_WIDTH
        blur = np.maximum(off_line, self._pilot_widths.max(axis=1, where=moved, initial=0))
        sharpness = np.log(np.maximum(lengths[each, near[best]] / blur, 1))
        evidence = (_spread_dimension(offsets * moved[:, None]) - 1) * sharpness
        partners = np.take_along_axis(self._neighbours, np.column_stack([near[best], far[best]]), axis=1)
        return Links(self.pilot, partners, evidence - np.log(len(near)), off_line / self.radius).only(kept)

    def pairs(self) -> Links:
        """Pilot points whose nearest neighbour stands out from the next five. In any dimension, `PAIR_CHANCE` do."""
        gaps = np.diff(np.log(self.distances[:, :6]), axis=1)
        gaps *= np.arange(1, gaps.shape[1] + 1)
        # Equal distances, or none at all, come from a grid.
        kept = (gaps[:, 0] > 2 * gaps[:, 1:].max(axis=1, initial=0)) & (gaps > TAG_WIDTH).all(axis=1)
        kept &= (self.distances[:, 0] > TAG_WIDTH) & (gaps.shape[1] == 5)
        return self.nearest.only(kept)

    def masked(self) -> Links:
        """Pilot points that equal a neighbour on most axes, in fine-grained values, as a partly masked copy does."""
        equal = self.points[self._neighbours] == self.points[self.pilot, None]
        if not (equal.sum(axis=2) > _LEAST_UNMASKED * equal.shape[2]).any():
            return self._none
        evidence = equal * np.where(self._pilot_widths < _FINE, -np.log(self._pilot_widths), 0)[:, None]
        best, each = evidence.sum(axis=2).argmax(axis=1), np.arange(len(equal))
        kept = np.count_nonzero(evidence[each, best], axis=1) > _LEAST_UNMASKED * equal.shape[2]
        # Masks fall anywhere. Rows that never agree on some axis only have features in common, such as the weather.
        kept &= equal[each, best][kept].any(axis=0).all()
        partners, closeness = self._neighbours[each, best, None], self.distances[each, best] / self.radius
        return Links(self.pilot, partners, evidence[each, best].sum(axis=1), closeness).only(kept)

    def _search(self, which: Array, size: int, within: float = np.inf, slack: float = _SLACK) -> tuple[Array, Array]:
        distances, neighbours = self._tree.query(
            self.points[which],
            size + 1,
            eps=0 if self.exact else slack,
            distance_upper_bound=within,
            workers=1 if self.exact else -1,
        )
        return np.maximum(np.asarray(distances)[:, 1:], _TINY), np.asarray(neighbours)[:, 1:]

    def _search_all(self, which: Array, size: int) -> tuple[Array, Array]:
        from sklearn.neighbors import NearestNeighbors

        queries = self.points[which]
        neighbours = NearestNeighbors(algorithm="brute").fit(self.points).kneighbors(queries, size + 1)[1]
        # Its own distances come from matrix products, which round the smallest away.
        distances = np.linalg.norm(self.points[neighbours] - queries[:, None], axis=2)
        order = distances.argsort(axis=1)[:, 1:]
        return np.maximum(np.take_along_axis(distances, order, 1), _TINY), np.take_along_axis(neighbours, order, 1)

    def _clumps(self, which: Array) -> tuple[Array, Array, Array, Array]:
        # In many dimensions the far neighbours are all about as far, and a careful search for them is slow.
        distances, neighbours = self._search(which, self._size, slack=max(_SLACK, 2 * self._usual_dimension))
        # A pair of outliers is far from all else, so no gap counts beyond the usual radius.
        capped = np.minimum(distances, self.radius)
        largest = self._size * 3 // 4
        inner, outer = capped[:, :largest], capped[:, 1 : largest + 1]
        gaps = np.log(outer / inner) * (inner <= NEAR * capped[:, -1:])
        # Neighbours that are tiny distances apart may hide a wider clump, and the widest is wanted.
        members = np.where(gaps > -np.log(NEAR), np.inf, gaps)[:, ::-1].argmax(axis=1)
        members = largest - members
        each = np.arange(len(which))
        dimension = np.minimum(_dimension(distances, members[:, None]), self._usual_dimension)
        # The dimension is estimated from this many spacings, which turns an exponential law into an F law.
        spacings = self._size - 1 - members
        evidence = spacings * np.log1p(gaps[each, members - 1] * dimension / np.maximum(spacings, 1))
        kept = evidence > -np.log(CHANCE_SHARE)
        each, members = each[kept], members[kept]
        by_axes = self._evidence_of_axes(
            which[kept], neighbours[kept, 0], inner[each, members - 1], outer[each, members - 1]
        )
        # A gap after more neighbours is far less likely than this, so trying every size at most doubles the chance.
        evidence = np.minimum(evidence[kept], by_axes) - np.log(2)
        # One crowd is a state that a sensor rests in. Only several are the work of a procedure.
        evidence[members > 2] = np.minimum(evidence[members > 2], np.log(len(self.heldout) / _CROWDS_BY_CHANCE))
        partners = np.where(np.arange(largest) < members[:, None], neighbours[kept, :largest], -1)
        return which[kept], partners, evidence, distances[kept, 0] / self.radius

    def _evidence_of_axes(self, which: Array, partners: Array, near: Array, far: Array) -> Array:
        """A second bound, from what it says that two points are `near` on each axis when the next is `far`."""
        values, near = self.points[which], near[:, None]
        evidence = np.log(np.maximum(far[:, None] / np.maximum(self._widths(which), near), 1))
        idle = np.abs(values - self.origin) <= 2 * near
        coarse = [2 * np.count_nonzero(np.diff(levels) > TAG_WIDTH) < uses.sum() for levels, uses in self._levels]
        alike = (np.abs(values - self.points[partners]) <= TAG_WIDTH) & coarse
        return np.asarray((evidence * ~idle / np.where(alike, _COARSE_AXES_PER_SOURCE, 1)).sum(axis=1))

    def _widths(self, which: Array) -> Array:
        """How exactly each value places its point: poorly if it is coarse or common, not if filled in or clipped."""
        values = self.points[which]
        widths = np.empty_like(values)
        for axis, (levels, uses) in enumerate(self._levels):
            widths[:, axis] = step = self._steps[axis]
            if (repeated := uses > 1).any():
                place = levels[repeated].searchsorted(values[:, axis]) % repeated.sum()
                share = (uses[repeated][place] - 1) / uses.sum() * (levels[repeated][place] == values[:, axis])
                widths[:, axis] = np.maximum(step, share * np.sqrt(2 * np.pi))
        return np.where((values == 0) | (np.abs(values) == FARTHEST), np.inf, widths)

    @cached_property
    def _pilot_widths(self) -> Array:
        return self._widths(self.pilot)

    @cached_property
    def _steps(self) -> list[float]:
        return [max(grid_step(levels), _TINY) if np.ptp(levels) > TAG_WIDTH else np.inf for levels, _ in self._levels]

    @cached_property
    def _levels(self) -> list[tuple[Array, Array]]:
        """The values of each axis in a sample, and how often each comes."""
        return [np.unique(axis, return_counts=True) for axis in self.points[:: len(self.points) // _CHUNK + 1].T]


def reported_evidence(crossing: Array, one_sided: Array, trials: int, fewest: int) -> float:
    """The evidence from which groups that cross the split are reported, given that of each group.

    They must be too many for chance among `trials` points. They must also not be outnumbered by like groups that stay
    on one side: where those abound, as in a signal that rests now and then, one is bound to straddle an honest cut.
    """
    evidence = -np.sort(-crossing)
    groups = np.arange(1, len(evidence) + 1)
    log_expected = np.log(trials) - evidence
    log_chance = groups * log_expected - np.log(groups).cumsum()
    alike = np.searchsorted(np.sort(-one_sided), -evidence / 2, "right")
    passing = (-log_chance >= least_evidence() + np.log(groups * (groups + 1))) & (
        groups >= np.maximum(fewest, alike / 2)
    )
    return float(evidence[passing & (log_expected <= np.log(CHANCE_SHARE * groups))].min(initial=np.inf))


def _spread_dimension(offsets: Array) -> Array:
    """The number of directions that each point's neighbours spread in: the participation ratio of their offsets."""
    directions = offsets / (np.linalg.norm(offsets, axis=2, keepdims=True) + _TINY)
    cosines = directions @ directions.transpose(0, 2, 1)
    return np.asarray(np.trace(cosines, axis1=1, axis2=2) ** 2 / ((cosines**2).sum(axis=(1, 2)) + _TINY))


def _dimension(distances: Array, skipped: Array | int) -> Array:
    """Hill's estimate, from the neighbours beyond the nearest `skipped`."""
    ranks = np.arange(1, distances.shape[1])
    counted = ranks > skipped
    spread = (np.diff(np.log(distances), axis=1) * ranks * counted).sum(axis=1)
    return np.asarray(counted.sum(axis=-1) / np.maximum(spread, _TINY))

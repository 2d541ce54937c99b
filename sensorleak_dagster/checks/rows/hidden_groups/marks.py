"""The marks that groups may leave in the features, and the rows that held-out rows meet by them."""

from dataclasses import dataclass

import numpy as np

from sensorleak_dagster.checks.rows.points import nearest
from sensorleak_dagster.dataset.numeric import centred
from sensorleak_dagster.stats.arrays import Array

# A feature's spread within groups is first taken to be its whole spread, with the weight of this many rows.
_PRIOR_ROWS = 5
_MOST_WEIGHT = 5


def marks(values: Array, groups: Array, heldout: Array, *, named: bool) -> Array:
    """The features that can give a group away.

    One that the group fixes, such as its target encoding, only spells the column anew. Those count only as several
    attributes of an id.
    """
    fixed = _fixed(values, groups, heldout)
    values = values if named and fixed.sum() > 1 else values[:, ~fixed]
    return values * _weights(values[~heldout], groups[~heldout]) if named else values


def _fixed(values: Array, groups: Array, heldout: Array) -> Array:
    # Train rows may be encoded fold by fold, so the held-out rows decide where there are enough of them.
    if heldout.sum() >= 2 * len(np.unique(groups[heldout])):
        values, groups = values[heldout], groups[heldout]
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    return np.asarray((values == values[first[group]]).all(axis=0))


def _weights(values: Array, groups: Array) -> Array:
    """More for features that are steady within a group. No held-out row has a say, so the null model holds."""
    squares = (centred(values, groups) ** 2).sum(axis=0)
    within = (squares + _PRIOR_ROWS) / (len(groups) - len(np.unique(groups)) + _PRIOR_ROWS)
    return np.asarray(np.minimum(within**-0.5, _MOST_WEIGHT))


@dataclass(frozen=True)
class Encounters:
    """Rows by their marks, group and class, and the positions of the held-out `queries` among them."""

    values: Array
    groups: Array
    classes: Array
    queries: Array

    def meet(self, allowed: Array) -> tuple[Array, Array]:
        """The group of each query's nearest allowed row, and the rows of that row's class, which chance could meet."""
        near = nearest(self.values, self.queries, allowed)
        return self.groups[near], allowed & (self.classes[near, None] == self.classes)

    def orderliness(self, others: Array) -> Array:
        """How often the nearest row of the other groups is nearer in the groups' order than a row that chance meets."""
        met, rivals = self.meet(others)
        own = self.groups[self.queries, None]
        by_chance, found = np.abs(self.groups - own), np.abs(met[:, None] - own)
        return (share(by_chance > found, rivals) + share(by_chance >= found, rivals)) / 2


def share(marked: Array, among: Array) -> Array:
    return np.asarray(np.count_nonzero(marked & among, axis=1) / np.maximum(np.count_nonzero(among, axis=1), 1))

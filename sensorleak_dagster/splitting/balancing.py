"""Dealing whole groups to sides, so that each side gets its share of every class."""

from itertools import combinations

import numpy as np

from sensorleak_dagster.splitting.groups import members
from sensorleak_dagster.stats.arrays import Array

# Only this many groups are traded to fix the balance: the largest, and others at random.
_TRADED = 240
_MOST_ROUNDS = 30
# A side's size matters less than its mix of classes.
_SIZE_WEIGHT = 0.5


def deal(groups: Array, strata: Array, shares: Array, rng: np.random.Generator) -> Array:
    """Each row's side. No side is empty if there are enough groups."""
    sizes = np.bincount(groups)
    stratum_of = strata[members(groups)]
    traded = np.arange(len(sizes))
    if len(sizes) > _TRADED + len(shares):
        largest = np.argpartition(sizes, -_TRADED // 3)[-_TRADED // 3 :]
        traded = np.union1d(largest, rng.choice(len(sizes), _TRADED * 2 // 3 + len(shares), replace=False))
    slots = np.full(len(sizes), len(traded))
    slots[traded] = np.arange(len(traded))
    loads = _loads(slots[groups], len(traded) + 1, strata)[:-1]

    def attempt() -> tuple[float, Array]:
        sides = _spread(sizes, stratum_of, shares, rng)
        if len(sizes) >= len(shares) and not np.bincount(sides, minlength=len(shares)).all():
            sides[rng.choice(traded, len(shares), replace=False)] = np.arange(len(shares))
        excess = _loads(sides[groups], len(shares), strata)
        excess[:, -1] -= _SIZE_WEIGHT * shares
        sides[traded] = _trade(sides[traded], loads, excess, np.bincount(sides, minlength=len(shares)))
        return float((excess**2).sum()), sides

    # With few groups, trading can get stuck far from the best deal.
    attempts = [attempt() for _ in range(6 if len(sizes) <= 60 else 1)]
    return min(attempts, key=lambda each: each[0])[1][groups]


def _loads(owners: Array, count: int, strata: Array) -> Array:
    """For each owner, how far its part of each class is from its part of all rows; and, last, that part."""
    kinds = int(strata.max()) + 1
    rows = np.bincount(owners * kinds + strata, minlength=count * kinds).reshape(count, kinds)
    part = rows.sum(axis=1, keepdims=True) / len(owners)
    return np.hstack([(rows / rows.sum(axis=0) - part) / np.sqrt(kinds), _SIZE_WEIGHT * part])


def _spread(sizes: Array, stratum_of: Array, shares: Array, rng: np.random.Generator) -> Array:
    """Lay each stratum's groups around a ring in random order, and give each side an arc."""
    order = rng.permutation(len(sizes))
    order = order[np.argsort(stratum_of[order], kind="stable")]
    strata, totals = stratum_of[order], np.bincount(stratum_of, sizes)
    angles = (np.cumsum(sizes[order]) - sizes[order] / 2) / totals[strata] + rng.random(len(totals))[strata]
    sides = np.empty_like(order)
    sides[order] = np.searchsorted(np.cumsum(shares)[:-1], angles % 1)
    return sides


def _trade(sides: Array, loads: Array, excess: Array, counts: Array) -> Array:
    """Swap or move groups while that lessens the squares of `excess`, which is kept up to date."""
    nothing = np.zeros((1, loads.shape[1]))
    for _ in range(_MOST_ROUNDS):
        settled = True
        for one, other in combinations(range(len(excess)), 2):
            ours, theirs = np.flatnonzero(sides == one), np.flatnonzero(sides == other)
            given, taken = np.vstack([loads[ours], nothing]), np.vstack([loads[theirs], nothing])
            pull = excess[other] - excess[one]
            change = (given * (given + pull)).sum(axis=1)[:, None] + (taken * (taken - pull)).sum(axis=1)
            change -= 2 * given @ taken.T
            # A side keeps its last group.
            change[:-1, -1] += counts[one] == 1 and np.inf
            change[-1, :-1] += counts[other] == 1 and np.inf
            give, take = np.unravel_index(np.argmin(change), change.shape)
            if change[give, take] < -1e-14:
                sides[ours[give : give + 1]], sides[theirs[take : take + 1]] = other, one
                excess[[one, other]] += np.outer([-1, 1], given[give] - taken[take])
                counts[[one, other]] += np.array([-1, 1]) * (int(give < len(ours)) - int(take < len(theirs)))
                settled = False
        if settled:
            break
    return sides

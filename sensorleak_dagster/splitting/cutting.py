"""Cutting rows along one axis, such as time, with or without whole groups."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sensorleak_dagster.stats.arrays import Array

# The side of a row that is beyond a cut while its group is before it, or the reverse.
TORN = -1
_CUTS_TRIED = 15


@dataclass(frozen=True)
class Axis:
    """A row may be trained on only if its `reach` is short of the `position` of every held-out row."""

    position: Array
    reach: Array

    def __getitem__(self, rows: Array) -> "Axis":
        return Axis(self.position[rows], self.reach[rows])


def miss(earlier: Any, later: Any, share: float) -> Any:
    """The penalty for not giving `share` to the later size, in shares of the rows dropped."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return 0.2 * np.abs(
            np.nan_to_num(
                np.log(np.divide(later, earlier) * (1 - share) / share), nan=np.inf, posinf=np.inf, neginf=np.inf
            )
        )


def cut(axis: Axis, groups: Array | None, shares: Array, rng: np.random.Generator) -> Array:
    """Each row's side, the last side being the furthest along. Rows too near a cut are left for the purge."""
    sides = np.zeros(len(axis.position), dtype=np.int64)
    rows = np.arange(len(sides))
    for side in range(len(shares) - 1, 0, -1):
        if not len(rows):
            break
        share, part = shares[side] / shares[: side + 1].sum(), axis[rows]
        at = _plain_cut(part, share)
        if groups is None:
            sides[rows] = side * (part.position >= at)
        else:
            own = rng.permutation(groups.max() + 1)[groups[rows]]
            at, heldout = _cut_with_groups(part, own, at, share, side)
            sides[rows] = np.where(heldout[own] == (part.position >= at), side * heldout[own], TORN)
        rows = rows[sides[rows] == 0]
    return sides


def _plain_cut(axis: Axis, share: float) -> Any:
    positions = np.sort(axis.position)
    firsts = np.flatnonzero(np.append(True, positions[1:] != positions[:-1]))
    before = np.searchsorted(np.sort(axis.reach), positions[firsts])
    return positions[firsts[np.argmin(miss(before, len(positions) - firsts, share))]]


def _cut_with_groups(axis: Axis, groups: Array, plain: Any, share: float, reserve: int) -> tuple[Any, Array]:
    """The cut and the held-out groups that keep most rows at about the right share. `reserve` groups stay."""
    starts = np.full(groups.max() + 1, axis.position.max())
    np.minimum.at(starts, groups, axis.position)
    # Where groups follow one another, a cut at the start of one loses nothing.
    nearest = np.searchsorted(starts := np.unique(starts), plain)
    spaced = np.sort(axis.position)[np.linspace(0, len(groups) - 1, _CUTS_TRIED + 2, dtype=int)[1:-1]]
    options = []
    for at in np.unique([plain, *starts[max(nearest - 1, 0) : nearest + 1], *spaced]):
        before, after = np.bincount(groups, axis.reach < at), np.bincount(groups, axis.position >= at)
        order = latest_first(before, after, 250)
        train, heldout = before.sum() - np.cumsum(before[order]), np.cumsum(after[order])
        costs = miss(train, heldout, share) - (train + heldout) / len(groups)
        costs[max(np.count_nonzero(before + after) - reserve, 1) :] = np.inf
        best = np.argmin(costs)
        options.append((costs[best], at, order[: best + 1]))
    _, at, chosen = min(options, key=lambda option: option[0])
    heldout = np.zeros(groups.max() + 1, dtype=bool)
    heldout[chosen] = True
    return at, heldout


def latest_first(before: Array, after: Array, steps: int) -> Array:
    """Groups by the part of their rows that is before a cut, in `steps`; ties keep their order."""
    earliness = np.where(after > 0, np.ceil(before / np.maximum(before + after, 1) * steps), steps + 1)
    return np.argsort(earliness.astype(np.uint8), kind="stable")


def heldout_in_turn(groups: Array, before: Array, after: Array, turn: int, turns: int) -> Array:
    """For one of several forward folds, the rows whose groups it holds out, at the cost of `1 / turns` of train."""
    count = groups.max() + 1
    own = (groups + turn * count // turns) % count
    early, late = np.bincount(own, before, count), np.bincount(own, after, count)
    order = latest_first(early, late, 5)
    affordable = np.searchsorted(np.cumsum(early[order]), early.sum() / turns, side="right")
    heldout = np.zeros(count, dtype=bool)
    heldout[order[: max(min(int(affordable), int(np.count_nonzero(late))), 1)]] = True
    return heldout[own]

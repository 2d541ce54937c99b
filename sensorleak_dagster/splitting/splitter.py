"""Propose sides in a few ways, purge each proposal, and keep the best."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.splitting.balancing import deal
from sensorleak_dagster.splitting.cutting import TORN, Axis, cut, heldout_in_turn, miss
from sensorleak_dagster.splitting.groups import connected, long_axis, regions, stretches
from sensorleak_dagster.splitting.purging import purge
from sensorleak_dagster.splitting.roles import Roles
from sensorleak_dagster.splitting.stable import stable_sides
from sensorleak_dagster.stats import geo
from sensorleak_dagster.stats.arrays import Array, codes
from sensorleak_dagster.wording import count, listing, quote

Fold = tuple[Array, Array]

# Costs are in shares of the rows dropped. At this cost or less, no other proposal is tried.
_GOOD_ENOUGH = 0.05


@dataclass(frozen=True)
class _Outcome:
    """Masks of rows: the sides of a split in order, or train and held-out for each fold in turn."""

    masks: list[Array]
    dropped: Counter[str]
    cost: float


class Splitter:
    """`table` holds the role and feature columns. `together` groups rows that should stay on one side."""

    def __init__(self, table: pl.DataFrame, policy: Policy, seed: int = 0, together: Array | None = None) -> None:
        if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
            raise LeakageInputError(f"`seed` must be a whole number from 0 up, not {quote(seed)}.")
        if table.is_empty():
            raise LeakageInputError("The table has no rows to split.")
        self.roles = Roles(table, policy)
        self.seed = seed
        self._together = None if together is None else codes(together[self.roles.placed])
        self._rng = np.random.default_rng(seed)

    def split(self, shares: Array, *, stable: bool = False) -> tuple[Array, Counter[str]]:
        """Each row's side, or -1 if it is dropped; and the rows dropped for each reason."""
        roles = self.roles
        self._refuse_too_few(len(shares), len(shares))
        if stable:
            best = self._purged_split(stable_sides(roles, shares, self.seed), shares)
        else:
            best = self._best(self._proposals(shares), lambda sides: self._purged_split(sides, shares))
            sizes = np.array([mask.sum() for mask in best.masks])
            if best.dropped and sizes.all() and np.abs(np.log(sizes / sizes.sum() / shares)).max() > 0.1:
                # Try again with shares that make up for the dropped rows.
                aims = shares**2 / sizes
                again = self._best(self._proposals(aims / aims.sum()), lambda sides: self._purged_split(sides, shares))
                best = min(best, again, key=lambda outcome: outcome.cost)
        self._refuse_empty(best, "a side", " With few groups, a stable split may need another `seed`." * stable)
        sides = np.full(len(roles.placed), -1)
        sides[roles.placed] = np.select(best.masks, range(len(shares)), -1)
        nulls = Counter({f"for a null in {listing(roles.with_nulls)}": len(sides) - roles.count})
        return sides, nulls + best.dropped

    def folds(self, n_splits: int) -> list[Fold]:
        """The positions of the train and held-out rows of each fold."""
        roles = self.roles
        self._refuse_too_few(2 if roles.ordered else n_splits, n_splits + 1)
        if roles.ordered:
            best = self._best(self._groupings(n_splits), lambda groups: self._forward_folds(groups, n_splits))
        else:
            best = self._best(
                self._proposals(np.full(n_splits, 1 / n_splits)),
                lambda sides: self._purged_folds(
                    [((sides != fold) & (sides != TORN), sides == fold) for fold in range(n_splits)]
                ),
            )
        self._refuse_empty(best, f"one of {n_splits} folds", " Fewer folds may also do.")
        positions = [np.flatnonzero(roles.placed)[mask] for mask in best.masks]
        return list(zip(positions[::2], positions[1::2], strict=True))

    @staticmethod
    def _best(proposals: Iterable[Array | None], carry_out: Callable[..., _Outcome]) -> _Outcome:
        outcomes = []
        for proposal in proposals:
            outcomes.append(carry_out(proposal))
            if outcomes[-1].cost <= _GOOD_ENOUGH:
                break
        # Where all fail, the one that dropped most says best why.
        return min(outcomes, key=lambda outcome: (outcome.cost, -outcome.dropped.total()))

    def _groupings(self, parts: int) -> Iterator[Array | None]:
        """Ways to keep rows together, for sides of which the smallest is about one in `parts`."""
        roles, rows = self.roles, np.arange(self.roles.count)
        for copies in self._copy_groupings():
            whole = [each for each in (roles.groups, self._together, copies) if each is not None]
            if roles.located:
                vectors, site_of = roles.sites
                groups, radius = connected(whole) if whole else rows, geo.chord(roles.policy.radius_km)
                for least in (1, parts):
                    yield regions(vectors[site_of], groups, radius, least, self._rng)
            elif roles.window and not (roles.whole_keys or roles.ordered):
                yield connected([stretches(*roles.windows, -(-roles.count // parts)), *whole])
            else:
                yield connected(whole) if whole else None

    def _copy_groupings(self) -> Iterator[Array | None]:
        """Copies are kept together if they can be, but they may tie so much together that dropping them is better."""
        if not self.roles.ordered and self.roles.copies is not None:
            yield self.roles.copies
        yield None

    def _proposals(self, shares: Array) -> Iterator[Array]:
        roles = self.roles
        for groups in self._groupings(round(1 / shares.min())):
            if roles.ordered:
                yield cut(roles.timeline, groups, shares, self._rng)
            else:
                yield deal(np.arange(roles.count) if groups is None else groups, roles.strata, shares, self._rng)
        # One straight cut has the shortest border, and is the only way for entities that roam.
        if roles.located and not roles.ordered:
            vectors, site_of = roles.sites
            position = (vectors @ long_axis(vectors))[site_of]
            yield cut(Axis(position, position + geo.chord(roles.policy.radius_km)), roles.groups, shares, self._rng)
        elif roles.window and not roles.ordered:
            starts, ends = roles.windows
            yield cut(Axis(starts, ends - 1), roles.groups, shares, self._rng)

    def _purged_split(self, sides: Array, shares: Array) -> _Outcome:
        dropped = +Counter({"for lying across the cut from the rest of their group": int((sides == TORN).sum())})
        masks: list[Array] = []
        earlier = sides != TORN
        for side in range(len(shares) - 1, 0, -1):
            heldout = earlier & (sides == side)
            earlier = earlier & ~heldout
            dropped += purge(self.roles, earlier, heldout)
            masks.insert(0, heldout)
        masks.insert(0, earlier)
        sizes = np.array([mask.sum() for mask in masks])
        misses = max(miss(sizes.sum() - size, size, share) for size, share in zip(sizes, shares, strict=True))
        return self._outcome(masks, dropped, dropped.total() / len(sides) + misses)

    def _forward_folds(self, groups: Array | None, n_splits: int) -> _Outcome:
        periods = cut(self._timeline_without_gap(), None, np.full(n_splits + 1, 1 / (n_splits + 1)), self._rng)
        folds = [(periods <= fold, periods == fold + 1) for fold in range(n_splits)]
        if groups is not None:
            shuffled = self._rng.permutation(groups.max() + 1)[groups]
            for turn, (train, heldout) in enumerate(folds):
                chosen = heldout_in_turn(shuffled, train, heldout, turn, n_splits)
                train &= ~chosen
                heldout &= chosen
        return self._purged_folds(folds)

    def _timeline_without_gap(self) -> Axis:
        # Train gives up the gap, so that the held-out periods are of one size.
        return Axis(self.roles.timeline.position, self.roles.timeline.position)

    def _purged_folds(self, folds: list[Fold]) -> _Outcome:
        dropped = sum((purge(self.roles, *fold, spare_heldout=True) for fold in folds), Counter[str]())
        train, heldout = np.array([[mask.sum() for mask in fold] for fold in folds]).T
        lost = 1 - (train + heldout).mean() / self.roles.count
        misses = miss(heldout.sum() - heldout, heldout, 1 / len(folds)).mean()
        return self._outcome([mask for fold in folds for mask in fold], dropped, lost + misses)

    def _outcome(self, masks: list[Array], dropped: Counter[str], cost: float) -> _Outcome:
        if not all(mask.any() for mask in masks):
            return _Outcome(masks, dropped, np.inf)
        strata = self.roles.strata
        overall = np.bincount(strata) / len(strata)
        parts = (np.bincount(strata[mask], minlength=len(overall)) for mask in masks)
        skew = max(np.abs(part / part.sum() - overall).sum() for part in parts) / 4
        return _Outcome(masks, dropped, cost + skew)

    def _refuse_too_few(self, groups: int, times: int) -> None:
        roles = self.roles
        found, need, what = roles.count, groups, "row"
        fix = f"Rows with a null in {listing(roles.with_nulls)} do not count." if roles.with_nulls else ""
        if found >= need and roles.groups is not None:
            keys = listing(column for key in roles.whole_keys for column in key)
            found, what = roles.groups.max() + 1, "group"
            fix = f"Rows that share {keys} stay together, also by way of other rows."
        if found >= need and roles.located:
            found, what, fix = len(roles.sites[0]), "place", ""
        if found >= need and roles.ordered and not roles.per_entity:
            found, need, what, fix = pl.Series(roles.time.position).n_unique(), times, "distinct time", ""
        if found < need:
            raise LeakageInputError(
                f"The table has {count(found, what)}, and this split needs at least {need}. {fix}".strip()
                + " Add data, ask for fewer sides, or state in `generalize_to` only the goals that it can meet.",
                field="generalize_to",
            )

    def _refuse_empty(self, outcome: _Outcome, part: str, hint: str) -> None:
        if not all(mask.any() for mask in outcome.masks):
            cause = f"after dropping {dropped_rows(outcome.dropped)}" if outcome.dropped else "as the groups fall"
            raise LeakageInputError(
                f"The policy leaves {part} empty, {cause}. Add data, lessen `radius_km`, `gap` or `horizon` if they "
                f"are the cause, or state in `generalize_to` only the goals that the data can meet.{hint}",
                field="generalize_to",
            )


def dropped_rows(dropped: Counter[str]) -> str:
    """For example "3 rows for a null in `time`; 1 row within 1 km of another side"."""
    return "; ".join(f"{count(rows, 'row')} {reason}" for reason, rows in dropped.most_common())

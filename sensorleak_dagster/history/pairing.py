"""Matching earlier rows to present rows, even where several rows share one identity."""

from collections.abc import Sequence
from itertools import compress
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import polars as pl

from sensorleak_dagster.history.fingerprints import Hashes, mix
from sensorleak_dagster.workers import in_threads

Positions: TypeAlias = npt.NDArray[np.int64]


def pair_rows(old: pl.DataFrame, new: pl.DataFrame, identity: str, side: str, values: Sequence[str]) -> pl.Series:
    """For each new row, the position of its old row, or null.

    Rows of one identity are multisets. Equal rows pair first, then those that agree in the columns that have not
    changed as a whole, then any; at each step, rows on the same `side` go first.
    """
    if new[identity].n_unique() == new.height and new[identity].head(old.height).equals(old[identity]):
        # Rows were only appended.
        partners = np.r_[: old.height, np.full(new.height - old.height, -1)]
    elif old[identity].n_unique() == old.height and new[identity].n_unique() == new.height:
        partners = _match(old[identity].to_numpy(), new[identity].to_numpy())
    else:
        search = _Search(old, new, identity)
        search.pair_on(values, side)
        search.pair_on(search.unchanged(values), side)
        search.pair_on([], side)
        partners = search.partners
    return pl.Series(partners).set(pl.Series(partners < 0), None)


class _Search:
    """The pairs found so far, and the rows that could still find a partner."""

    def __init__(self, old: pl.DataFrame, new: pl.DataFrame, identity: str) -> None:
        self.partners = np.full(new.height, -1)
        self._identity = identity
        self._old, self._new = old.with_row_index(), new.with_row_index()

    def pair_on(self, columns: Sequence[str], side: str) -> None:
        for compared in ([*columns, side], columns):
            found = _match(*self._hashes(compared))
            paired = found >= 0
            self.partners[self._new["index"].filter(paired).to_numpy()] = self._old["index"].gather(found[paired])
            old = self._old.filter(np.bincount(found[paired], minlength=self._old.height) == 0)
            new = self._new.filter(~paired)
            self._old, self._new = (
                one.join(other, on=self._identity, how="semi", maintain_order="left")
                for one, other in ((old, new), (new, old))
            )

    def unchanged(self, columns: Sequence[str]) -> list[str]:
        """The columns whose values agree in as many pairs as the identities allow."""
        possible = _count_pairs(*self._hashes([]))

        def is_unchanged(column: str) -> bool:
            old, new = self._hashes([column])
            # Where all rows must pair, equal sums show that they do, without a sort.
            if len(old) == len(new) == possible:
                return bool(mix(old).sum() == mix(new).sum())
            return _count_pairs(old, new) == possible

        return list(compress(columns, in_threads(is_unchanged, columns)))

    def _hashes(self, columns: Sequence[str]) -> list[Hashes]:
        return [rows[:, [self._identity, *columns]].hash_rows().to_numpy() for rows in (self._old, self._new)]


def _match(old: Hashes, new: Hashes) -> Positions:
    """The n-th of equal new hashes gets the position of the n-th equal old one, and -1 if there is none."""
    old_order, new_order = np.argsort(old), np.argsort(new)
    found, places = _match_ascending(old[old_order], new[new_order])
    partners = np.full(len(new), -1)
    partners[new_order[found]] = old_order[places]
    return partners


def _count_pairs(old: Hashes, new: Hashes) -> int:
    return len(_match_ascending(np.sort(old), np.sort(new))[0])


def _match_ascending(old: Hashes, new: Hashes) -> tuple[Positions, Positions]:
    """The positions of the pairs in `new` and in `old`."""
    positions = np.arange(len(new))
    run_starts = np.maximum.accumulate(positions * (new != np.roll(new, 1)))
    places = np.searchsorted(old, new) + positions - run_starts
    inside = np.flatnonzero(places < len(old))
    found = inside[old[places[inside]] == new[inside]]
    return found, places[found]

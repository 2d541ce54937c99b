"""Dropping the rows that would still leak across a proposed split."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from sensorleak_dagster.splitting.roles import Roles
from sensorleak_dagster.stats import geo
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.wording import listing

# The rows of the first side that clash with a row of the second.
Clash = Callable[[Array, Array], Array]


def purge(roles: Roles, train: Array, heldout: Array, *, spare_heldout: bool = False) -> Counter[str]:
    """Clear rows from the two masks until they obey the policy. Gives the rows dropped for each reason.

    The side that loses fewer rows gives way; with `spare_heldout`, train does unless that would empty it.
    """
    dropped: Counter[str] = Counter()

    def drop(side: Array, rows: Array, reason: str) -> None:
        dropped[reason] += int(np.count_nonzero(rows))
        side[rows] = False

    for key in roles.whole_keys:
        drop(heldout, _sharing(roles.ids(key), heldout, train), f"for sharing {listing(key)} with an earlier side")
    for scope in roles.time_scopes if roles.ordered else []:
        drop(train, _too_late(roles, scope, train, heldout), "in the `gap` and `horizon` before a later side")
    for reason, clash in _clashes(roles).items():
        if (in_train := clash(train, heldout)).any():
            in_heldout = clash(heldout, in_train)
            empties_train, empties_heldout = (in_train == train).all(), (in_heldout == heldout).all()
            cheaper = not spare_heldout and in_heldout.sum() < in_train.sum()
            if not empties_heldout and (empties_train or cheaper):
                drop(heldout, in_heldout, reason)
            else:
                drop(train, in_train, reason)
    # Fewer held-out rows leave less to chance, so one round may not be the last.
    while (copies := roles.copied(train, heldout)).any():
        drop(heldout, copies, "for copying a row of an earlier side")
    return +dropped


def _clashes(roles: Roles) -> dict[str, Clash]:
    clashes: dict[str, Clash] = {}
    if roles.window:
        clashes["for a window that overlaps another side's"] = lambda *sides: _overlapping(roles, *sides)
    if roles.located:
        clashes[f"within {roles.policy.radius_km:g} km of another side"] = lambda *sides: _near(roles, *sides)
    return clashes


def _sharing(groups: Array, rows: Array, others: Array) -> Array:
    return rows & (np.bincount(groups, others) > 0)[groups]


def _too_late(roles: Roles, scope: Array, train: Array, heldout: Array) -> Array:
    time = roles.time
    first = np.full(scope.max() + 1, time.position.max())
    np.minimum.at(first, scope[heldout], time.position[heldout])
    return _sharing(scope, train, heldout) & (time.reach >= first[scope])


def _overlapping(roles: Roles, rows: Array, others: Array) -> Array:
    starts, ends = roles.windows
    # Sorted apart, the starts and ends still mark the stretches that the other side covers.
    opens, closes = np.sort(starts[others]), np.sort(ends[others])
    gaps = opens[1:] > closes[:-1]
    opens, closes = np.append(opens[:1], opens[1:][gaps]), np.concatenate([[-1], closes[:-1][gaps], closes[-1:]])
    return rows & (closes[np.searchsorted(opens, ends)] > starts)


def _near(roles: Roles, rows: Array, others: Array) -> Array:
    vectors, site_of = roles.sites
    ours, theirs = (np.bincount(site_of, side) > 0 for side in (rows, others))
    radius = geo.chord(roles.policy.radius_km)
    distances = geo.tree(vectors[theirs]).query(vectors[ours], distance_upper_bound=radius * 1.001, workers=-1)[0]
    ours[ours] = distances <= radius
    return rows & ours[site_of]

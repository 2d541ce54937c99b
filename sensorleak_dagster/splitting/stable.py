"""Sides that depend on a row's own identity, and so outlast the arrival of other rows."""

from hashlib import blake2b

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.dataset.id_spellings import loosened
from sensorleak_dagster.dataset.recipes import as_text
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.splitting.cutting import TORN, Axis, cut
from sensorleak_dagster.splitting.groups import members
from sensorleak_dagster.splitting.roles import Roles
from sensorleak_dagster.stats import geo
from sensorleak_dagster.stats.arrays import Array, codes

# The edge of a fixed spatial block, in radii. Larger blocks lose fewer rows to the buffer.
_BLOCK_RADII = 10


def stable_sides(roles: Roles, shares: Array, seed: int) -> Array:
    """Each row's side, by a hash of what it belongs to. A cut in time only ever moves rows to earlier sides."""
    identity, rng = _identity(roles), np.random.default_rng(seed)
    if identity is None:
        if roles.ordered:
            return cut(roles.timeline, None, shares, rng)
        starts = roles.read(roles.columns.times(*roles.window)[1][0]).to_series().to_numpy()
        return cut(Axis(starts, starts), None, shares, rng)
    if not roles.ordered:
        return _hashed(identity, shares, seed)
    # A row stays only if both its group and its time are on one side, so each rule uses the share's square root.
    roots = np.sqrt(shares) / np.sqrt(shares).sum()
    sides = _hashed(identity, roots, seed)
    return np.where(sides == cut(roles.timeline, None, roots, rng), sides, TORN)


def _identity(roles: Roles) -> pl.DataFrame | None:
    policy = roles.policy
    if roles.whole_keys:
        return roles.read(*roles.columns.ids(*min(roles.whole_keys, key=lambda key: roles.ids(key).max())))
    if roles.located:
        vectors, site_of = roles.sites
        return pl.DataFrame(np.floor(vectors / (_BLOCK_RADII * geo.chord(policy.radius_km))).astype(np.int64)[site_of])
    if roles.ordered or roles.window:
        return None
    if not policy.row_id:
        raise LeakageInputError(
            "A stable split must recognize a row when it comes again. Name `entity`, `time` or `row_id` in the policy."
        )
    return roles.read(*roles.columns.ids(*policy.row_id))


def _hashed(identity: pl.DataFrame, shares: Array, seed: int) -> Array:
    """Users' splits depend on this hash: changing it would move their entities."""
    groups = codes(*identity)
    ids = nw.from_native(identity[members(groups)])
    names = ids.select(**{name: loosened(as_text(nw.col(name), dtype)) for name, dtype in ids.schema.items()})
    texts = ("\x1f".join(map(str, (seed, *parts))) for parts in names.iter_rows())
    digests = b"".join(blake2b(text.encode(), digest_size=4).digest() for text in texts)
    return np.searchsorted(np.cumsum(shares)[:-1], np.frombuffer(digests, ">u4") / 2**32)[groups]

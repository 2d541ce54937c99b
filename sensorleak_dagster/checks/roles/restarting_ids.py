"""Ids that are counted from the start on each side, and so name different entities there."""

from collections.abc import Sequence

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.dataset.guessing import likeliest
from sensorleak_dagster.dataset.layout import PARTITION, Pair
from sensorleak_dagster.dataset.numeric import evenly, numeric_features
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.finding import Cure
from sensorleak_dagster.inputs.engines import Frame, first_rows
from sensorleak_dagster.wording import listing, quote

_MOST_ROWS = 50_000
_MOST_FEATURES, _FEWEST_IDS = 50, 5
# In standard errors: for the best of up to 50 features, and for their mean.
_BEST_AGREES, _MEAN_AGREES = 3.3, 1.65


def restarting_ids(splits: Splits, key: Sequence[str], shared: Frame, pair: Pair) -> Cure | None:
    """One machine has one reading at a time. `shared` holds the ids of `key` that are on both sides of `pair`."""
    policy, ids = splits.policy, splits.ids(*key)
    guess = None if policy.time or len(splits.tables) == 1 else likeliest(splits).get("time")
    column = guess.column if guess else policy.time
    first = splits.collect(first_rows(shared.select(ids), 1, *ids))
    if splits.layout.folds or not column or first.is_empty():
        return None
    time = splits.times(column)[1][0]
    is_first = nw.all_horizontal(*(nw.col(name) == nw.lit(first[name].item()) for name in ids), ignore_nulls=False)

    def on_both_sides(*columns: str) -> tuple[pl.DataFrame, int]:
        rows = splits.collect(splits.frame(time, *ids, *columns).filter(is_first).head(_MOST_ROWS))
        train, heldout = (rows.filter(pl.col(PARTITION).is_in(side)) for side in (pair.train, pair.heldout))
        once = (side.unique(time, keep="none") for side in (train, heldout))
        return next(once).join(next(once), on=time, suffix=PARTITION), min(train.height, heldout.height)

    pairs, most = on_both_sides()
    if 2 * pairs.height <= most or not (features := [name for name in numeric_features(splits) if name != column]):
        return None
    same = pl.all_horizontal(pl.col(name).eq_missing(pl.col(name + PARTITION)) for name in features)
    if on_both_sides(*features)[0].select(same.any()).item():
        return None
    if _recognized(splits, ids, features, pair):
        return None
    entity = [[policy.split, *each] if each == tuple(key) else list(each) for each in policy.entity_keys]
    return Cure(
        f"The ids in {listing(key)} seem to restart on each side: one id has different readings at the same "
        f"{quote(column)}. If they name different entities, declare the split as a part of the id: "
        f"{quote(f'entity={entity!r}', 200)}.",
        field="entity",
        settings={"entity": entity},
    )


def _recognized(splits: Splits, ids: Sequence[str], features: Sequence[str], pair: Pair) -> bool:
    """Whether an id's mean readings agree between the sides, as two sessions of one subject do. Few ids cannot tell."""
    features = evenly(features, _MOST_FEATURES)
    rows = splits.frame(*ids, *features).with_columns(nw.col(features).cast(nw.Float64))
    train, heldout = (
        rows.filter(side).group_by(ids).agg(nw.col(features).mean()) for side in (pair.is_train, pair.is_heldout)
    )
    means = splits.collect(first_rows(train.join(heldout, on=list(ids), suffix=PARTITION), _MOST_ROWS, *ids))
    if means.height < _FEWEST_IDS:
        return True
    agreement = means.select(pl.corr(name, name + PARTITION) for name in features).to_numpy()[0].astype(float)
    errors = np.arctanh(np.clip(agreement[np.isfinite(agreement)], -0.999, 0.999)) * np.sqrt(means.height - 3)
    return not len(errors) or bool(errors.max() > _BEST_AGREES or errors.mean() > _MEAN_AGREES)

"""One model scored on the given split, on random splits and on splits that meet some goals."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.checks.models.forest import columns_tried
from sensorleak_dagster.checks.models.scoring import MOST_GIVEN_FOLDS, CannotScore, Score, Task, as_numbers
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.numeric import evenly
from sensorleak_dagster.dataset.sampling import collect_sample
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.dataset.stretches import neighbourhoods
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.splitting.roles import Roles
from sensorleak_dagster.splitting.splitter import Fold, Splitter
from sensorleak_dagster.stats import geo
from sensorleak_dagster.stats.arrays import Array, codes
from sensorleak_dagster.workers import run_all

FOLDS = 5
RANDOM_FOLDS = 3
LEAST_ROWS, MOST_ROWS = 1_000, 8_000
# Rows, times columns tried at a node, times fits: what two cores do in about a second.
_WORK = 600_000
_STRETCHES_PER_FOLD = 4
_SQUARE_RADII = 10
# The splitter looks for copies in every fold, and this many features tell rows apart.
_MOST_COMPARED = 64


@dataclass(frozen=True)
class Trial:
    """`clusters` groups the rows of `honest` into those whose errors are correlated."""

    goals: tuple[str, ...]
    given: Score
    random: Score
    honest: Score
    train: Score
    clusters: Array
    distinctive: list[str]


def run_trial(task: Task, goals: tuple[str, ...], trials: int) -> Trial:
    """Score in the three ways, with one of `trials` equal parts of the time that the check may take."""
    policy = _normalized_policy(task, goals)
    most = _affordable_rows(task, trials)
    rows = _sample(task, policy, most)
    inputs, labels = task.examples(rows)
    given = task.given_folds(rows)
    compared = evenly(task.features, _MOST_COMPARED)
    # Ids take their own names again, since the splitter's refusals quote them.
    ids = [column for key in task.splits.policy.group_keys for column in key]
    names = {name: column for name, column in zip(task.splits.ids(*ids), ids, strict=True) if name in rows.columns}
    table = rows.select(
        pl.col(name).alias(names.get(name, name))
        for name in dict.fromkeys([*policy.role_columns, *compared])
        if name not in names.values()
    )
    splitter = Splitter(
        table, policy.replace(features=compared).with_columns_renamed(lambda name: names.get(name, name))
    )
    honest = _honest_folds(splitter)
    random = _random_folds(honest, rows.height)

    def fit(fold: Sequence[Array]) -> list[Array]:
        return task.predict(inputs, labels, *fold)

    seen = given[0][0][:: -(-len(given[0][0]) // LEAST_ROWS)]
    results = run_all("Scoring splits", fit, [(*given[0], seen), *given[1:], *random, *honest])
    predictions = (result[0] for result in results)
    given_score, random_score, honest_score = (
        task.score(labels, [heldout for _, heldout in folds], list(islice(predictions, len(folds))))
        for folds in (given, random, honest)
    )
    clusters = _clusters(splitter.roles, honest)
    distinctive = _distinctive(rows.select(task.features)[np.concatenate([fold[1] for fold in honest])], clusters)
    train_score = task.score(labels, [seen], [results[0][1]])
    return Trial(goals, given_score, random_score, honest_score, train_score, clusters, distinctive)


def _normalized_policy(task: Task, goals: tuple[str, ...]) -> Policy:
    """A policy for just these goals, on the normalized columns, so that a sample is read as the whole table was."""
    splits, policy = task.splits, task.splits.policy
    fields: dict[str, object] = {"generalize_to": goals, "target": task.target.name, "features": task.features}
    if "new_entities" in goals or ("future" in goals and policy.time_scope == "per_entity"):
        fields["entity"] = [splits.ids(*key) for key in policy.entity_keys]
    if "future" in goals:
        clock, (time,) = splits.times(str(policy.time))
        fields |= {"time": time, "gap": clock.ticks(policy.gap, policy.horizon), "time_scope": policy.time_scope}
    if "new_locations" in goals:
        fields |= dict(zip(("lat", "lon"), splits.coordinates(), strict=True), radius_km=policy.radius_km)
    if "new_batches" in goals:
        fields["batch"] = splits.ids(str(policy.batch))[0]
    if policy.window_start and policy.window_end:
        start, end = splits.times(policy.window_start, policy.window_end)[1]
        fields |= {"window_start": start, "window_end": end, "stream": splits.ids(*policy.stream_columns)}
    return Policy(**fields)  # type: ignore[arg-type]


def _affordable_rows(task: Task, trials: int) -> int:
    if task.model is not None:
        return MOST_ROWS
    dtypes = task.splits.dtypes(*task.features).values()
    columns = sum(100 if dtype.is_nested() else 1 for dtype in dtypes)
    fits = FOLDS + RANDOM_FOLDS + min(len(task.splits.pairs), MOST_GIVEN_FOLDS)
    effort = columns_tried(columns, classes=task.classes)
    return int(np.clip(_WORK / (effort * fits * trials), LEAST_ROWS, MOST_ROWS))


def _sample(task: Task, policy: Policy, most: int) -> pl.DataFrame:
    splits, roles = task.splits, list(policy.role_columns)
    rows = splits.frame(ROW, *roles, *task.features).drop_nulls(roles).filter(task.labelled())
    if splits.rows > most:
        order = _stream_order(splits)
        placed = splits.frame(ROW, *roles, *order).drop_nulls(roles).filter(task.labelled())
        units = [*next(iter(policy.group_keys), ())]
        if policy.lat and policy.lon and not units:
            edge = max(_SQUARE_RADII * policy.radius_km / geo.KM_PER_DEGREE, 1e-6)
            square = {f"{name}_square": (nw.col(name) / edge).floor() for name in (policy.lat, policy.lon)}
            placed, units, order = placed.with_columns(**square), list(square), [policy.lat, policy.lon, *order]
        drawn = neighbourhoods(splits, placed, units, order, most)
        rows = rows.join(splits.engine.upload(drawn), on=[PARTITION, ROW], how="semi")
    return collect_sample(splits, rows, thinned=splits.rows > most).sort(splits.table_order)


def _stream_order(splits: Splits) -> list[str]:
    """The normalized columns that put each row beside the readings before and after it."""
    policy = splits.policy
    time = policy.time or policy.window_start
    return [*splits.ids(*policy.stream_columns), *(splits.times(time)[1] if time else [])]


def _honest_folds(splitter: Splitter) -> list[Fold]:
    """As many folds as the data allows. Of forward folds, only those that train on half the rows or more."""
    forward = splitter.roles.ordered
    for wanted in range(FOLDS, 1, -1):
        try:
            return splitter.folds(2 * wanted - 1 if forward else wanted)[-wanted:]
        except LeakageInputError as error:
            reason = error
    raise CannotScore(f"Not even two honest folds can be made. {reason}")


def _random_folds(honest: list[Fold], rows: int) -> list[Fold]:
    """Folds of the honest ones' sizes, so that having less to learn from cannot pass for a leak."""
    order, folds = np.random.default_rng(0).permutation(rows), []
    for number in np.unique(np.linspace(0, len(honest) - 1, RANDOM_FOLDS).round().astype(int)):
        train, heldout = map(len, honest[number])
        folds.append((order[heldout : heldout + train], order[:heldout]))
        order = np.roll(order, -heldout)
    return folds


def _clusters(roles: Roles, folds: list[Fold]) -> Array:
    """For the held-out rows of each fold in turn: their entity or batch, or else their stretch of time or space."""
    heldout = [rows for _, rows in folds]
    if roles.groups is not None:
        return codes(roles.groups[np.concatenate(heldout)])
    along = roles.timeline.position if roles.ordered else roles.sites[1]
    stretches = [
        (pl.Series(along[rows]).rank("min").to_numpy() - 1) * _STRETCHES_PER_FOLD // len(rows) for rows in heldout
    ]
    return codes(np.concatenate([own + number * _STRETCHES_PER_FOLD for number, own in enumerate(stretches)]))


def _distinctive(features: pl.DataFrame, clusters: Array) -> list[str]:
    """The features whose ranks vary most between clusters, against within them."""
    sizes = np.bincount(clusters)
    between = {}
    for column in features:
        numbers = as_numbers(column)
        ranks = pl.Series(numbers[:, numbers.shape[1] // 2]).rank().to_numpy()
        within = ((ranks - (np.bincount(clusters, ranks) / sizes)[clusters]) ** 2).sum()
        if ranks.var() and len(ranks) > len(sizes):
            between[column.name] = 1 - within / (len(ranks) - len(sizes)) / ranks.var(ddof=1)
    least = max(0.1, max(between.values(), default=0) / 2)
    return sorted((name for name, share in between.items() if share >= least), key=lambda name: -between[name])[:5]

"""Procedures that score above chance even when the labels are shuffled."""

import math
import pickle
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from sensorleak_dagster.charts import Plot, Trace
from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.checks.models.scoring import CannotScore, Task, describe_failure, is_estimator, require_model
from sensorleak_dagster.dataset.sampling import random_rows
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.splitting.groups import members
from sensorleak_dagster.stats.arrays import Array, codes
from sensorleak_dagster.wording import listing, quote
from sensorleak_dagster.workers import run_all

SHUFFLES = 49
# How far above chance the mean must lie, beyond three of its standard errors.
LEAST_EXCESS = 0.02
FOREST_ROWS, ESTIMATOR_ROWS, PROCEDURE_ROWS = 1_000, 5_000, 100_000
# Starting other processes takes about this long.
_WORTH_PROCESSES_S = 8


class PermutationTest(Check):
    name = "permutation_test"
    kind = "sign"
    claim = "the modelling procedure scores no better than chance on shuffled labels"
    remedy = (
        "Select features, tune and stop early on train rows alone, as steps of a `Pipeline`, and keep rows that "
        "share a label by their entity on one side."
    )
    expectation = "ExpectShuffledLabelsToScoreAtChance"
    needs = ("target",)

    def missing_role(self, policy: Policy) -> str | None:
        return super().missing_role(policy) or (None if self.named or self.model is not None else "model")

    def measure(self, splits: Splits) -> Measurement:
        require_model(self.model)
        try:
            return _test(Task(splits, self.model))
        except CannotScore as reason:
            return Measurement(found=False, summary="", doubt=str(reason))


def _test(task: Task) -> Measurement:
    splits, policy = task.splits, task.splits.policy
    is_procedure = task.model is not None and not is_estimator(task.model)
    most = PROCEDURE_ROWS if is_procedure else FOREST_ROWS if task.model is None else ESTIMATOR_ROWS
    keys = policy.group_keys
    ids = splits.ids(*(column for key in keys for column in key))
    rows = random_rows(splits, task.target.name, *ids, *task.features, rows=most, where=task.labelled())
    inputs, labels = task.examples(rows)
    key, groups = _labelled_groups(splits, rows, keys, codes(rows[task.target.name]))
    rng = np.random.default_rng(0)
    shuffles = [labels[rng.permutation(members(groups))][groups] for _ in range(SHUFFLES)]
    # Groups differ in size, so the commonest class may be commoner after a shuffle.
    chance = np.mean([np.unique(each, return_counts=True)[1].max() for each in shuffles]) / len(labels) * task.classes
    if is_procedure:
        score, nulls = _run_procedure(task, inputs, labels, shuffles)
        chance = _procedure_chance(task, inputs, labels, chance)
    else:
        score, *nulls = run_all("Shuffling labels", _split_scorer(task, rows, inputs), [labels, *shuffles])
        chance = 1 / len(np.unique(labels)) if task.balanced else chance

    null_mean = float(np.mean(nulls))
    found = null_mean - chance > LEAST_EXCESS + 3 * np.std(nulls, ddof=1) / math.sqrt(SHUFFLES)
    p_value = (sum(each >= score for each in nulls) + 1) / (SHUFFLES + 1)
    subject = "The procedure" if is_procedure else "A small forest" if task.model is None else "The model"
    summary = (
        f"{subject} scores {null_mean:.2f} on labels shuffled {f'by {listing(key)} ' if key else ''}{SHUFFLES} times, "
        f"{'but' if found else 'and'} chance is {chance:.2f}; on the true labels it scores {score:.2f} "
        f"(p = {p_value:.2f})."
    )
    return Measurement(
        found=bool(found),
        summary=summary,
        columns=key,
        metrics={"score": score, "null_mean": null_mean, "chance": chance, "p_value": p_value},
        exact=False,
        details=lambda limit: pl.DataFrame({"shuffle": range(SHUFFLES), "score": nulls})[:limit],
        chart=lambda: _chart(score, nulls, chance, found),
    )


def _labelled_groups(
    splits: Splits, rows: pl.DataFrame, keys: Sequence[tuple[str, ...]], labels: Array
) -> tuple[tuple[str, ...], Array]:
    """The coarsest key whose groups each have one label, with those groups; or else each row by itself."""
    options: list[tuple[tuple[str, ...], Array]] = [((), np.arange(rows.height))]
    for key in keys:
        ids = rows.select(splits.ids(*key))
        unknown = ids.select(pl.any_horizontal(pl.all().is_null())).to_series().to_numpy()
        groups = codes(*ids, np.cumsum(unknown) * unknown)
        if (labels[members(groups)][groups] == labels).all():
            options.append((key, groups))
    return min(options, key=lambda option: option[1].max())


def _split_scorer(task: Task, rows: pl.DataFrame, inputs: Any) -> Callable[[Array], float]:
    folds = task.given_folds(rows)

    def score(labels: Array) -> float:
        predictions = [task.predict(inputs, labels, *fold)[0] for fold in folds]
        return task.score(labels, [heldout for _, heldout in folds], predictions).value

    return score


def _call(procedure: Callable[..., Any], inputs: Any, target: str, labels: Array) -> float:
    import pandas as pd

    try:
        score = procedure(inputs.copy(), pd.Series(labels, name=target, copy=True))
    except Exception as error:
        raise CannotScore(
            f"{describe_failure('The procedure', error)} It gets a pandas frame of `features`, and a series."
        ) from error
    if not isinstance(score, Real) or not math.isfinite(score):
        raise CannotScore(f"The procedure gave {quote(score)}. It must return one finite number, higher being better.")
    return float(score)


def _run_procedure(task: Task, inputs: Any, labels: Array, shuffles: list[Array]) -> tuple[float, list[float]]:
    """Never in threads, since a function may fit one estimator over and over."""
    call = partial(_call, task.model, inputs, task.target.column)
    started = time.process_time()
    score = call(labels)
    if (time.process_time() - started) * SHUFFLES > _WORTH_PROCESSES_S:
        # A function that holds a lock or a connection cannot be sent to another process.
        with suppress(pickle.PicklingError):
            return score, run_all("Shuffling labels", call, shuffles, backend="loky")
    return score, run_all("Shuffling labels", call, shuffles, backend="sequential")


def _procedure_chance(task: Task, inputs: Any, labels: Array, usual: float) -> float:
    """Chance in the procedure's own metric, told from its score where every row looks the same."""
    import warnings

    shuffled = np.random.default_rng(0).permutation(labels)
    try:
        with warnings.catch_warnings(action="ignore"):
            blind = _call(
                task.model, inputs.iloc[[0] * len(inputs)].set_axis(inputs.index), task.target.column, shuffled
            )
    except CannotScore:
        return usual
    if not task.classes and blind > 0.1:
        raise CannotScore("The procedure seems to return an error. Return a score, higher being better: negate it.")
    # AUC and balanced accuracy stay at these values however skewed the classes are.
    if task.classes and np.isclose(blind, [0.5, 1 / len(np.unique(labels))]).any():
        return blind
    # A negated error or loss, as against an R² that is just short of zero.
    if blind < 0 and (task.classes or blind < -0.1):
        return blind
    return max(usual, blind)


def _chart(score: float, nulls: list[float], chance: float, found: bool) -> Plot:
    ends = [1, SHUFFLES]
    traces = [
        Trace("shuffled labels", "leak" if found else "heldout", range(1, SHUFFLES + 1), sorted(nulls)),
        Trace(f"true labels: {score:.2f}", "heldout", ends, [score, score], joined=True),
        Trace(f"chance: {chance:.2f}", "train", ends, [chance, chance], joined=True),
    ]
    return Plot("Scores on shuffled labels", "shuffles, from lowest score to highest", "score", traces)

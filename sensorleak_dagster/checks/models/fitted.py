"""Scalers, imputers, selectors and pipelines that were fitted with held-out rows included."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from sensorleak_dagster.checks.base import Affected, Check, Measurement
from sensorleak_dagster.checks.models.examples import Examples, examples_for, finding_of, open_splits
from sensorleak_dagster.checks.models.scoring import describe_failure, is_estimator
from sensorleak_dagster.checks.models.states import OUTPUT, State, distance, state_of, steps_of, unfitted, unfrozen
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.finding import Finding
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.wording import listing, quote, verb
from sensorleak_dagster.workers import run_all

TRAIN, EITHER, NEITHER, RANDOM = "train", "the same on any rows", "none of them", "cannot be told"
ALL_ROWS, HELDOUT, EARLIER = "all rows", "the held-out rows", "all but the last split"
_PROBE_ROWS = 200
_ROUNDING = 1e-9
# Two fits of a deterministic step on the same rows agree this closely, even if one ran in single precision.
_SAME_FIT = 1e-5


def check_fitted(estimator: Any, data: Any, policy: Policy) -> Finding:
    """Tell whether a fitted estimator learnt from held-out rows, and name the step that did.

    Args:
        estimator: A fitted scikit-learn transformer, model, `Pipeline` or search. It is never changed.
        data: The split, as for `audit`, with the values that went into the estimator.
        policy: Names the split, and the `target` if a step needs one.
    """
    return finding_of(CheckFitted(model=estimator), open_splits(data, policy))


class CheckFitted(Check):
    name = "check_fitted"
    kind = "proof"
    claim = "a fitted estimator has learnt from train rows alone"
    remedy = "Fit every step on the train rows alone, as one `Pipeline`, and only transform the held-out rows."

    def measure(self, splits: Splits) -> Measurement:
        estimator = _require_fitted(getattr(self.model, "best_estimator_", self.model))
        if splits.layout.folds:
            raise LeakageInputError(
                "`check_fitted` needs one split, not folds: label the train and test rows in `split`."
            )
        examples, last = examples_for(estimator, splits), splits.pairs[-1]
        partitions = {ALL_ROWS: (*last.train, *last.heldout), HELDOUT: last.heldout}
        partitions |= {EARLIER: last.train} if len(splits.pairs) > 1 else {}
        others = {name: examples.rows_in(each) for name, each in partitions.items()}
        try:
            with warnings.catch_warnings(action="ignore"):
                sources = _sources(estimator, examples, examples.rows_in(splits.pairs[0].train), others)
        except Exception as error:
            doubt = f"{describe_failure('Fitting it again', error)} Check the policy's `features` and `target`."
            return Measurement(found=False, summary="", doubt=doubt)
        return _measurement(splits, sources)


def _require_fitted(estimator: Any) -> Any:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    if not (is_estimator(estimator) and hasattr(estimator, "get_params") and steps_of(estimator)):
        raise LeakageInputError(
            f"`check_fitted` takes a scikit-learn estimator, not {quote(type(estimator).__name__)}."
        )
    for _, step in steps_of(estimator):
        try:
            check_is_fitted(step)
            return unfrozen(estimator)
        except NotFittedError:
            # A step of the user's own may keep its state under any name.
            if vars(step).keys() - step.get_params().keys() and not type(step).__module__.startswith("sklearn."):
                return unfrozen(estimator)
    raise LeakageInputError(f"The {quote(type(estimator).__name__)} is not fitted. Pass it after calling `fit`.")


def _sources(estimator: Any, examples: Examples, train: Array, others: Mapping[str, Array]) -> dict[str, str]:
    """For each step, the rows on which a new fit comes out the same."""
    probe = examples.take(np.unique(np.linspace(0, len(examples.partitions) - 1, _PROBE_ROWS, dtype=int)))[0]

    def refit(job: tuple[Array, int | None]) -> State:
        rows, seed = job
        if seed is not None:
            return _state(unfitted(estimator, seed).fit(*examples.take(rows)), probe)
        try:
            return _state_if_fitted_on(estimator, *examples.take(rows), probe)
        except ValueError:
            # The held-out rows alone may be too few to fit on, and then nothing was fitted on them.
            if rows is others[HELDOUT]:
                return {}
            raise

    # A second fit on train, in another order and with another seed, shows what differs by chance alone.
    jobs = [(train, 0), (np.random.default_rng(0).permutation(train), 1), *((rows, None) for rows in others.values())]
    honest, again, *states = run_all("Fitting again", refit, jobs)
    return {
        step: _source(
            learnt,
            honest.get(step, {}),
            again.get(step, {}),
            {name: state[step] for name, state in zip(others, states, strict=True) if step in state},
        )
        for step, learnt in _state(estimator, probe).items()
    }


def _state(estimator: Any, probe: Any) -> State:
    state: State = {}
    for name, step, (seen,) in _walk(estimator, probe):
        state |= state_of(name, step, seen)
    return state


def _state_if_fitted_on(estimator: Any, inputs: Any, labels: Array | None, probe: Any) -> State:
    """Each step fitted anew behind the user's own earlier steps, which may have been fitted on other rows."""
    state: State = {}
    for name, step, (rows, seen) in _walk(estimator, inputs, probe):
        state |= state_of(name, unfitted(step).fit(rows, labels), seen)
    return state


def _walk(estimator: Any, *inputs: Any) -> Iterator[tuple[str, Any, tuple[Any, ...]]]:
    """Each step, with the `inputs` as they reach it."""
    steps = steps_of(estimator)
    for position, (name, step) in enumerate(steps, start=1):
        yield name, step, inputs
        # A resampler has no `transform`: it acts only while it is fitted.
        if position < len(steps) and hasattr(step, "transform"):
            inputs = tuple(map(step.transform, inputs))


def _source(
    own: dict[str, Array], honest: dict[str, Array], again: dict[str, Array], others: dict[str, dict[str, Array]]
) -> str:
    """The rows that gave a step's `own` state, judged by two fits on train and by fits on `others`."""
    noise = {name: distance(honest.get(name), again.get(name)) + _ROUNDING for name in own}
    to_honest = {name: distance(values, honest.get(name)) for name, values in own.items()}
    # A single random number can agree twice by luck, so it is ignored.
    noise |= {name: np.inf for name, values in own.items() if values.size == 1 and noise[name] > 1e-6}
    # To pass, a deterministic step must match. Being nearer to an honest fit than to a leaky one is not enough.
    passing = {name: _SAME_FIT if noise[name] < _SAME_FIT else np.inf for name in own}
    informative: dict[str, dict[str, float]] = {}
    for rows, other in others.items():
        apart = {name: distance(honest.get(name), other.get(name)) for name in own}
        # Only what two fits on train agree on, and a fit on other rows does not, can tell them apart.
        informative[rows] = {name: each for name, each in apart.items() if each > 10 * noise[name]}
        bounds = {name: max(3 * noise[name], apart[name] / 50) for name in informative[rows]}
        if rows == EARLIER:
            bounds = {name: min(bound, passing[name]) for name, bound in bounds.items()}
        if 2 * sum(distance(own[name], other.get(name)) < bound for name, bound in bounds.items()) > len(bounds):
            return rows
    near = {
        name: to_honest[name] < min(each / 3, passing[name]) for name, each in informative.get(ALL_ROWS, {}).items()
    }
    if near.get(OUTPUT) or 2 * sum(near.values()) > len(near):
        return TRAIN
    if all(each < 1e-6 for each in to_honest.values()):
        return EITHER
    return RANDOM if noise.get(OUTPUT, 0) > 1e-6 and to_honest[OUTPUT] < 20 * noise[OUTPUT] else NEITHER


def _measurement(splits: Splits, sources: dict[str, str]) -> Measurement:
    def steps(*wanted: str) -> list[str]:
        return [step for step, source in sources.items() if source in wanted]

    def matches(*wanted: str) -> str:
        names = steps(*wanted)
        return f"{verb(len(names), 'The step', 'The steps')} {listing(names)} {verb(len(names), 'matches', 'match')}"

    leaks = [f"{matches(rows)} a fit on {rows}, and not one on train." for rows in (ALL_ROWS, HELDOUT) if steps(rows)]
    doubts = []
    if steps(NEITHER):
        doubts.append(
            f"{matches(NEITHER)} neither a fit on train nor one on all rows, so it may have seen some held-out "
            "rows. Fit it on train, or give the data that went into it."
        )
    honest = f"{matches(TRAIN, EITHER)} a fit on train." if steps(TRAIN, EITHER) else ""
    if steps(RANDOM) and steps(TRAIN):
        honest += f" Left out for being random: {listing(steps(RANDOM))}."
    elif steps(RANDOM):
        doubts.append(f"Two fits of {listing(steps(RANDOM))} differ too much to compare: set its `random_state`.")
    refitted = f"{matches(EARLIER)} a fit on {EARLIER}." if steps(EARLIER) and not (leaks or doubts) else ""
    return Measurement(
        found=bool(leaks or refitted),
        summary=" ".join(leaks) or refitted or honest,
        affected=Affected(splits.pairs[-1].heldout_rows if leaks else 0),
        columns=steps(ALL_ROWS, HELDOUT),
        metrics={"steps": len(sources), "leaking_steps": len(steps(ALL_ROWS, HELDOUT))},
        doubt=None if leaks else " ".join(doubts) or None,
        excuse="This is allowed, but only scores on the last split are honest." if refitted else None,
        details=lambda limit: pl.DataFrame({"step": list(sources), "fitted_on": list(sources.values())})[:limit],
    )

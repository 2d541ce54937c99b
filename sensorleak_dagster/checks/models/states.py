"""What the steps of a fitted estimator have learnt, as arrays that can be compared."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from sensorleak_dagster.checks.models.scoring import is_estimator, seeded_clone
from sensorleak_dagster.stats.arrays import Array

# A step's name → the name of something that it has learnt → the values.
State = dict[str, dict[str, Array]]

OUTPUT = "its output"
_DEEPEST = 3
_INCIDENTAL = ("feature_names_in_", "n_iter_", "_num_iter", "refit_time_")


def unfrozen(estimator: Any) -> Any:
    from sklearn.frozen import FrozenEstimator

    return unfrozen(estimator.estimator) if isinstance(estimator, FrozenEstimator) else estimator


def unfitted(estimator: Any, seed: int = 0) -> Any:
    """A copy that learns anew, even in the steps that were frozen."""
    from sklearn.base import clone

    copy = clone(unfrozen(estimator))
    frozen = {name: unfitted(step) for name, step in copy.get_params().items() if unfrozen(step) is not step}
    return seeded_clone(copy.set_params(**frozen), seed)


def steps_of(estimator: Any, prefix: str = "") -> list[tuple[str, Any]]:
    """The steps that rows pass through one after another."""
    estimator = unfrozen(estimator)
    if not hasattr(estimator, "steps"):
        return [(prefix or type(estimator).__name__, estimator)] if is_estimator(estimator) else []
    return [each for name, step in estimator.steps for each in steps_of(step, f"{prefix}__{name}" if prefix else name)]


def state_of(name: str, step: Any, probe: Any) -> State:
    """The state of one step, or of each of its branches. Its output on `probe` shows what no attribute does."""
    state = {branch: dict(_learnt(leaf)) for branch, leaf in _leaves(name, step)}
    if list(state) == [name]:
        methods = ("transform", "decision_function", "predict_proba", "predict")
        if method := next((method for method in methods if hasattr(step, method)), None):
            state[name][OUTPUT] = _array(getattr(step, method)(probe))
    return state


def _leaves(name: str, estimator: Any) -> Iterator[tuple[str, Any]]:
    estimator = unfrozen(estimator)
    parts = next(
        (vars(estimator)[key] for key in ("steps", "transformers_", "transformer_list") if key in vars(estimator)), None
    )
    if parts is None:
        yield name, estimator
    for part_name, part, *_ in parts or ():
        if is_estimator(part):
            yield from _leaves(f"{name}__{part_name}", part)


def _learnt(estimator: Any, depth: int = 0) -> Iterator[tuple[str, Array]]:
    settings = estimator.get_params(deep=False) if hasattr(estimator, "get_params") else {}
    for name, value in vars(estimator).items():
        if name in settings or name in _INCIDENTAL:
            continue
        if is_estimator(value) and depth < _DEEPEST:
            yield from ((f"{name}.{inner}", values) for inner, values in _learnt(value, depth + 1))
        elif isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value):
            yield from ((f"{name}[{position}]", item) for position, item in enumerate(value))
        elif isinstance(value, int | float) or hasattr(value, "__array__"):
            yield name, _array(value)


def _array(value: Any) -> Array:
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value)


def distance(one: Array | None, other: Array | None) -> float:
    """How far apart two learnt values are, relative to their size; infinite if they cannot be subtracted."""
    if one is None or other is None or one.shape != other.shape:
        return math.inf
    try:
        one, other = (np.nan_to_num(each.astype(np.float64), posinf=0, neginf=0) for each in (one, other))
    except (ValueError, TypeError):
        return 0 if np.array_equal(one.astype(str), other.astype(str)) else math.inf
    # Entry by entry, so that a column of large numbers does not drown the others.
    sizes = np.abs(one) + np.abs(other)
    return float(np.mean(np.abs(one - other) / (sizes + 1e-6 * sizes.mean() + 1e-300))) if one.size else 0

"""The ways to hold a whole split in one value, each as a mapping from split label to side."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw

from sensorleak_dagster.dataset.layout import USUAL_LABELS
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.arrays import INPUTS, LABELS, is_array, is_array_file, is_frame, is_pair
from sensorleak_dagster.inputs.files import open_path
from sensorleak_dagster.policy import Policy

BY_POSITION = {2: ("train", "test"), 3: ("train", "validation", "test")}
_COLUMNS = {"x": INPUTS, "y": LABELS, "label": LABELS, "labels": LABELS}


def sides_of(data: Any, policy: Policy) -> Mapping[Any, Any] | None:
    """None where `data` is one table, or one side."""
    if isinstance(data, str | os.PathLike) and os.fspath(data).lower().endswith(".npz"):
        data = open_path(data, policy)
    labels = [str(label) for label in policy.order or ()] or [name for names in USUAL_LABELS for name in names]
    if isinstance(data, Mapping):
        named = {key: column_and_label(str(key), labels) for key in data}
        if data and all(named.values()):
            sides: dict[str, dict[str, Any]] = {}
            for key, (column, label) in named.items():  # type: ignore[misc]
                sides.setdefault(label, {})[column] = data[key]
            return sides
        are_columns = all(is_array(each) or isinstance(each, list) or is_array_file(each) for each in data.values())
        has_label = any(str(key).casefold() in map(str.casefold, labels) for key in data)
        return None if data and are_columns and not has_label else data
    if isinstance(data, list | tuple) and (by_position := _by_position(data)):
        is_named = len(policy.order or ()) == len(by_position)
        return dict(zip(policy.order or () if is_named else BY_POSITION[len(by_position)], by_position, strict=True))
    return None


def column_and_label(name: str, labels: Sequence[str]) -> tuple[str, str] | None:
    """The parts of a name such as `X_train`, `test_y` or `trainX`."""
    words = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=^[XYxy])(?=t|v)", name)
    for label in labels:
        rest = [word for word in words if word.casefold() != label.casefold()]
        if 0 < len(rest) < len(words):
            return _COLUMNS.get("_".join(rest).lower(), "_".join(rest)), label
    return None


def _by_position(parts: Sequence[Any]) -> Sequence[Any] | None:
    """The sides in what `train_test_split` or Keras's `load_data` returns."""
    if len(parts) in BY_POSITION and all(isinstance(part, tuple) and is_pair(part) for part in parts):
        return parts
    if not 2 <= len(parts) <= 9 or not all(
        is_frame(part) or is_array(part) or isinstance(part, list) for part in parts
    ):
        return None
    rows = [
        part.shape[0] if hasattr(part, "shape") else len(part) if isinstance(part, list) else None for part in parts
    ]
    if len(parts) <= 3 and len(set(rows)) == 1 and not all(map(is_frame, parts)):
        if isinstance(parts, tuple):
            return None
        if all(_columns(part) == () for part in parts):
            raise LeakageInputError(
                'Equally long lists of values may be `(X, y)` or two sides. Give a tuple, or `{"train": …, "test": …}`.'
            )
    for sides in (size for size in BY_POSITION if len(parts) % size == 0):
        arrays = len(parts) // sides
        # X_train, X_test, y_train, y_test; or else X_train, y_train, X_test, y_test.
        for places in (
            [range(side, len(parts), sides) for side in range(sides)],
            [range(side * arrays, (side + 1) * arrays) for side in range(sides)],
        ):
            is_aligned = all(len({rows[at] for at in side}) == 1 for side in places)
            pairs = (pair for side in places[1:] for pair in zip(places[0], side, strict=True))
            if is_aligned and all(_are_alike(parts[one], parts[other]) for one, other in pairs):
                return [tuple(parts[at] for at in side) if arrays > 1 else parts[side[0]] for side in places]
    return None


def _columns(part: Any) -> set[Any] | tuple[int, ...]:
    """A frame's column names, or the shape of an array's rows."""
    if is_frame(part):
        return set(nw.from_native(part).collect_schema())
    return tuple(getattr(part, "shape", ()))[1:]


def _are_alike(one: Any, other: Any) -> bool:
    """Whether they could be the same array on two sides. One frame may lack some columns, such as the label."""
    first, second = _columns(one), _columns(other)
    if isinstance(first, set) and isinstance(second, set):
        return 2 * len(first & second) >= max(len(first), len(second))
    return first == second

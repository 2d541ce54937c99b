"""The values of a policy's fields: checked, in one spelling, and as JSON."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from numbers import Real
from typing import Any

from sensorleak_dagster.errors import LeakageInputError, suggest
from sensorleak_dagster.wording import quote


class ReadOnlyDict(dict[str, Any]):
    """Unlike a mapping proxy, it can be hashed, pickled and written as JSON."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise TypeError("A Policy is frozen. Use policy.replace(...) to get a changed copy.")

    __setitem__ = __delitem__ = clear = pop = popitem = setdefault = update = _refuse


def as_tuple(value: Any) -> tuple[Any, ...]:
    if value is None:
        return ()
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def as_names(field: str, value: Any) -> tuple[str, ...]:
    names = as_tuple(value)
    for name in names:
        if not isinstance(name, str) or not name:
            raise LeakageInputError(f"`{field}` takes names as text, not {quote(repr(name))}.", field)
    return tuple(map(str, names))


def require_choice(field: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise LeakageInputError(f"`{field}` cannot take {quote(value)}. {suggest(value, choices)}", field)


def as_number(field: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise LeakageInputError(f"`{field}` must be a number from 0 up, not {quote(value)}.", field)
    return int(value) if value == int(value) else float(value)  # type: ignore[call-overload]


def as_duration(field: str, value: Any) -> timedelta | float:
    if isinstance(value, Real):
        return as_number(field, value)
    try:
        number = float(value if isinstance(value, str) else "")
    except ValueError:
        import pandas as pd

        try:
            span: timedelta = pd.Timedelta(re.sub(r"weeks?", "W", value) if isinstance(value, str) else value)
            as_number(field, span.total_seconds())
        except (ValueError, TypeError) as error:
            raise LeakageInputError(
                f'`{field}` cannot take {quote(value)}. Give a length of time such as "90min" or "30 days", '
                "a timedelta, or a number for numeric time.",
                field,
            ) from error
        return span or 0
    return as_number(field, number)


def plain_value(value: Any) -> Any:
    """The value of a policy field as JSON can hold it."""
    if isinstance(value, Mapping):
        return {key: plain_value(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [plain_value(item) for item in value]
    if isinstance(value, timedelta):
        return str(value)
    return value.item() if hasattr(value, "item") else value

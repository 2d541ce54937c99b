"""The classes that follow from `Policy` and `CHECKS`. generated.pyi spells them out for editors."""

from dataclasses import fields
from typing import Any

from sensorleak_dagster.checks.catalog import CHECKS
from sensorleak_dagster.expectations.base import CheckExpectation, LeakageExpectation
from sensorleak_dagster.policy import Policy


def _define(name: str, bases: tuple[type, ...], doc: str, **members: Any) -> type:
    return type(LeakageExpectation)(name, bases, {"__module__": __name__, "__doc__": doc, **members})


# The fields are `Any`, as pydantic would otherwise convert values that `Policy` must see as they were given.
PolicyFields = _define(
    "PolicyFields",
    (LeakageExpectation,),
    "The fields of `Policy`. Each also takes a suite parameter.",
    __annotations__={field.name: Any for field in fields(Policy)},
    **{field.name: field.default for field in fields(Policy)},
)

EXPECTATIONS = {
    check.name: _define(
        check.expectation,
        (CheckExpectation, PolicyFields),
        f"Expect that {check.claim}.",
        check=check,
        claim=check.claim,
    )
    for check in CHECKS
}
globals().update({expectation.__name__: expectation for expectation in EXPECTATIONS.values()})
__all__ = [check.expectation for check in CHECKS]

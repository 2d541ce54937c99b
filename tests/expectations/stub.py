"""Writes expectations/generated.pyi. Run `python -m tests.expectations.stub` after adding a check or a policy field."""

import ast
import inspect
from pathlib import Path

from sensorleak_dagster import Policy
from sensorleak_dagster.expectations import generated

PATH = Path(generated.__file__).with_suffix(".pyi")
HEAD = """\
# Written by `python -m tests.expectations.stub`. Do not edit.
# fmt: off

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from sensorleak_dagster.expectations.base import CheckExpectation, LeakageExpectation
from sensorleak_dagster.policy import Columns, Duration, Goal, Severity

_SuiteParameter: TypeAlias = dict[str, Any]
"""


def stub_text():
    (policy,) = ast.parse(inspect.getsource(Policy)).body
    fields = [
        f"    {field.target.id}: _SuiteParameter | {ast.unparse(field.annotation)} = {ast.unparse(field.value)}"
        for field in policy.body
        if isinstance(field, ast.AnnAssign)
    ]
    classes = generated.EXPECTATIONS.values()
    return "\n".join(
        [
            HEAD,
            "class PolicyFields(LeakageExpectation):  # type: ignore[misc]",
            *fields,
            *(
                f'\nclass {each.__name__}(CheckExpectation, PolicyFields):\n    """{each.__doc__}"""'
                for each in classes
            ),
            "\nEXPECTATIONS: dict[str, type[CheckExpectation]]",
            "__all__ = [",
            *(f'    "{name}",' for name in sorted(generated.__all__)),
            "]\n",
        ]
    )


if __name__ == "__main__":
    PATH.write_text(stub_text())

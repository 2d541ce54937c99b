from pathlib import Path

from sensorleak_dagster import expectations as sle
from sensorleak_dagster.checks.catalog import CHECKS
from tests.expectations import stub


def test_the_stub_is_current():
    assert stub.PATH.read_text() == stub.stub_text(), "Run `python -m tests.expectations.stub`."


def test_notebooks_see_the_fields():
    assert {"time", "gap", "row_condition"} <= set(sle.ExpectSplitsToBeTimeOrdered.__signature__.parameters)


def test_the_manual_lists_every_expectation():
    manual = (Path(__file__).parents[2] / "docs/great-expectations.md").read_text()
    assert [check.name for check in CHECKS if f"| `{check.name}` | `{check.expectation}` |" not in manual] == []

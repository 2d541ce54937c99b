from sensorleak_dagster import expectations as sle
from tests.expectations import stub


def test_the_stub_is_current():
    assert stub.PATH.read_text() == stub.stub_text(), "Run `python -m tests.expectations.stub`."


def test_notebooks_see_the_fields():
    assert {"time", "gap", "row_condition"} <= set(sle.ExpectSplitsToBeTimeOrdered.__signature__.parameters)

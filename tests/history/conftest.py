import pytest

from sensorleak_dagster import History
from tests.history.tables import POLICY


@pytest.fixture
def history(tmp_path):
    return History(tmp_path / "history")


@pytest.fixture
def audit(history):
    """Audit some tables in turn, and give the last report."""

    def in_turn(*tables, policy=POLICY):
        return [history.audit(table, policy, key="readings") for table in tables][-1]

    return in_turn

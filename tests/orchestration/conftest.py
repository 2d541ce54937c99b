import dagster as dg
import pytest

from tests.orchestration.support import Location


@pytest.fixture
def location(tmp_path):
    with dg.DagsterInstance.ephemeral() as instance:
        yield Location(instance, tmp_path / "storage")

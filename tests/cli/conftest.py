import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from sensorleak_dagster.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run the command in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda line, **settings: CliRunner().invoke(main, line, catch_exceptions=False, **settings)


@pytest.fixture
def readings(tmp_path):
    """Six sensors, each on both sides of a split that is in time order. Also saved as readings.csv."""
    rows = np.arange(60)
    frame = pd.DataFrame(
        {
            "timestamp": pd.date_range("2026-01-01", periods=60, freq="h"),
            "sensor_id": [f"S{row % 6}" for row in rows],
            "level": np.random.default_rng(0).normal(size=60),
            "split": np.where(rows < 48, "train", "test"),
        }
    )
    frame.to_csv(tmp_path / "readings.csv", index=False)
    return frame

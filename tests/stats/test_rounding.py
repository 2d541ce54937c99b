import numpy as np
import pytest

from sensorleak_dagster.stats.rounding import Precision, grid_step


def readings(spread, rows=2_000):
    return np.random.default_rng(0).normal(20, spread, rows)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("spread", "rows"), [(0.3, 2_000), (5, 2_000), (50, 300), (200, 100)])
@pytest.mark.parametrize("stray", [None, 20.0371, -9999.0, np.inf, np.nan])
def test_scaled_readings_keep_their_grid(spread, rows, stray, dtype):
    values = readings(spread, rows).round(1)
    if stray is not None:
        values[::17] = stray
    assert grid_step(((values - 19.87654) / 3.21987).astype(dtype)) == pytest.approx(0.1 / 3.21987, rel=0.01)


@pytest.mark.parametrize(
    ("values", "step"),
    [
        ([0, 100, 0, 100], 100),
        ([0, 1 / 3, 1, 2 / 3], 1 / 3),
        ([0, 100, 201], 1),
        ([1.25, 7.31, 2.9], 0.01),
        ((readings(3) * 16).round() / 16, 1 / 16),
        (readings(3), 0),
        (readings(3, 15), 0),
        ([np.pi, np.pi], 0),
    ],
)
def test_the_step_of_a_grid(values, step):
    assert grid_step(np.array(values, dtype=float)) == pytest.approx(step)


@pytest.mark.parametrize("sentinel", [np.inf, -3.4e38, 1e300])
def test_a_sentinel_does_not_blur_the_other_values(sentinel):
    values = readings(1, 400)
    values[7] = sentinel
    assert Precision(values[:, None]).slack[0] < 1e-8

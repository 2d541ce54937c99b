import duckdb
import numpy as np
import pandas as pd
import pytest

from sensorleak_dagster import Policy
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.dataset.targets import target_of
from tests.support import fifth

ROWS = np.arange(100)


def target(values, wrap=lambda frame: frame):
    return target_of(Splits(wrap(fifth(pd.DataFrame({"x": ROWS, "y": values}))), Policy(target="y")))


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (ROWS % 2 == 0, "classes"),
        (ROWS % 7, "classes"),
        (ROWS % 3 * 1.0, "classes"),
        (ROWS % 2 + 0.5, "classes"),
        ([f"class {row % 50}" for row in ROWS], "classes"),
        (ROWS % 40, "numbers"),
        (ROWS % 5 / 4, "numbers"),
        (pd.to_timedelta(ROWS, unit="h"), "numbers"),
        ([[row, row] for row in ROWS], "numbers"),
        (np.eye(3)[ROWS % 3].tolist(), "classes"),
        ([["a", str(row)] for row in ROWS], "other"),
    ],
)
def test_kind(values, kind):
    assert target(values).kind == kind


@pytest.mark.parametrize("wrap", [lambda frame: frame, duckdb.from_df])
def test_classes_come_commonest_first_and_without_nulls(wrap):
    classes = target(["b"] * 20 + ["a"] * 20 + ["c"] * 50 + [None] * 10, wrap).classes
    assert list(classes.items()) == [("c", 50), ("a", 20), ("b", 20)]

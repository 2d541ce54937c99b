import duckdb
import numpy as np
import pandas as pd
import pytest

from sensorleak_dagster import Policy, audit, make_split
from tests.support import fifth, finding

VALUES = np.random.default_rng(0).normal(size=(400, 5))
TABLE = fifth(pd.DataFrame(VALUES, columns=["a", "b", "y1", "y2", "y3"]))
TARGETS = ["y1", "y2", "y3"]


def test_any_of_several_targets_can_leak():
    clean = finding("target_leakage", TABLE, target=TARGETS)
    assert (clean.status, set(clean.coverage.columns)) == ("clean", {"a", "b", *TARGETS})
    found = finding("target_leakage", TABLE.assign(a=TABLE.y3 * 2, b=TABLE.y2), target=TARGETS)
    assert (found.status, sorted(found.columns)) == ("leak", ["a", "b"])
    assert "`y2`" in found.summary
    assert "`y3`" in found.summary
    assert set(found.details()["column"]) == {"a", "b"}


def test_no_target_is_a_feature():
    policy = Policy(target=TARGETS)
    assert Policy(**policy.to_dict()) == policy
    assert Policy(target=["y1"]) == Policy(target="y1")
    report = audit(make_split(TABLE, policy), policy)
    assert report.passed
    assert not {"y2", "y3"} & set(report["near_duplicates"].coverage.columns)


@pytest.mark.parametrize("wrap", [lambda frame: frame, duckdb.from_df], ids=["pandas", "duckdb"])
def test_a_sequence_is_examined_item_by_item(wrap):
    table = TABLE[["a", "b", "split"]].assign(y=VALUES[:, 2:].tolist())
    assert finding("target_leakage", wrap(table), target="y").status == "clean"
    found = finding("target_leakage", wrap(table.assign(b=VALUES[:, 3])), target="y")
    assert (found.columns, found.exact) == (["b"], True)
    assert "`y[1]`" in found.summary


def test_one_hot_labels_are_classes():
    classes = np.arange(400) * 7 % 11 % 3
    table = TABLE[["a", "split"]].assign(y=np.eye(3)[classes].tolist(), code=classes)
    assert finding("target_leakage", table, target="y").columns == ["code"]

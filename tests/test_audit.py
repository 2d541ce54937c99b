import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

from sensorleak_dagster import LeakageInputError, Policy, audit
from sensorleak_dagster.checks.roles.entity_overlap import EntityOverlap
from sensorleak_dagster.inputs import engines, opening
from tests.checks.roles.oracles import EXACT_CHECKS, ROLES, typed_table
from tests.support import fifth, finding

POLICY = Policy(**ROLES)
FRAME = fifth(typed_table(seed=1, rows=150))


def exact_audit(data, policy=POLICY, **options):
    return audit(data, policy, checks=EXACT_CHECKS, **options)


def in_folder(path):
    path.mkdir()
    FRAME[:70].to_parquet(path / "part-0.parquet")
    FRAME[70:].to_parquet(path / "part-1.parquet")
    (path / "_SUCCESS").touch()
    return path


def in_file(path):
    FRAME.to_parquet(path.with_suffix(".parquet"))
    return str(path.with_suffix(".parquet"))


@pytest.mark.parametrize(
    "convert",
    [
        lambda _: pa.Table.from_pandas(FRAME),
        lambda _: pl.from_pandas(FRAME),
        lambda _: pl.from_pandas(FRAME).lazy(),
        lambda _: FRAME.convert_dtypes(),
        lambda _: FRAME.astype({"id": "category", "split": "category"}),
        lambda _: FRAME.astype({"id": object, "split": object}).set_axis(range(500, 350, -1)),
        lambda _: FRAME.assign(split=FRAME["split"].where(FRAME.index % 2 == 0, " " + FRAME["split"].str.upper())),
        in_file,
        in_folder,
    ],
)
@pytest.mark.parametrize("most_values_in_memory", [0, 10**6])
def test_every_input_gives_the_same_findings(convert, most_values_in_memory, tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "MOST_VALUES_IN_MEMORY", most_values_in_memory)
    expected = exact_audit(FRAME)
    assert {each.status for each in expected.findings} == {"leak"}
    assert exact_audit(convert(tmp_path / "data")).to_dict() == expected.to_dict()


def test_a_folder_may_be_partitioned_by_split(tmp_path):
    FRAME.to_parquet(tmp_path, partition_cols=["split"])
    assert [each.summary for each in exact_audit(tmp_path).findings] == [
        each.summary for each in exact_audit(FRAME).findings
    ]


def test_the_input_is_not_changed():
    frame = FRAME.copy()
    audit(frame, POLICY)
    pd.testing.assert_frame_equal(frame, FRAME)


def test_a_report_is_plain_data():
    report = exact_audit(FRAME)
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False)) == report.to_dict()
    assert pickle.loads(pickle.dumps(report)) == report
    assert not report
    assert report["entity_overlap"].summary in " ".join(str(report).split())


def test_checks_without_their_role_are_listed():
    report = audit(FRAME, Policy(entity="id"))
    assert report.not_run["temporal_order"] == "time"
    with pytest.raises(KeyError, match="needs `time`"):
        report["temporal_order"]


def test_a_crash_is_unchecked_and_loses_no_other_result(monkeypatch):
    monkeypatch.setattr(EntityOverlap, "measure", lambda *_: 1 / 0)
    report = exact_audit(FRAME)
    assert [each.status for each in report.findings] == ["leak", "unchecked", "leak", "leak", "leak"]
    assert "ZeroDivisionError" in report["entity_overlap"].summary


@pytest.mark.parametrize(
    ("data", "policy", "options", "message"),
    [
        (FRAME, {"entity": "ID"}, {}, "`entity` names the column `ID`.*Did you mean `id`"),
        (FRAME, {"ignore": "xx"}, {}, "no column `xx` to `ignore`"),
        (FRAME.drop(columns="split"), {}, {}, "`split` names the column"),
        ({"train": FRAME, "test": FRAME.drop(columns="t")}, {"time": "t"}, {}, "the split `test` does not have"),
        ({"train": FRAME, "test": FRAME.rename(columns={"x": "X "})}, {}, {}, "features differently: `x` and `X `"),
        ({"train": FRAME[["id", "x"]], "test": FRAME[["id", "y"]]}, {"entity": "id"}, {}, "features differently"),
        (FRAME.assign(split="train"), {}, {}, "`test` is empty"),
        (FRAME.assign(split="test"), {}, {}, "`train` is empty"),
        (FRAME[:0], {}, {}, "no rows"),
        ({"train": FRAME, "test": FRAME[:0]}, {}, {}, "`test` is empty"),
        ({"train": FRAME, "val": FRAME[:0], "test": FRAME}, {}, {}, "`val` is empty"),
        ({"train": FRAME, "val": FRAME, "dev": FRAME}, {}, {}, "same split"),
        (FRAME, {"order": ["train", "tset"]}, {}, "`tset` is empty"),
        (FRAME.replace({"split": {"test": "later"}}), {}, {}, "Unknown split label `later`.*`order`"),
        (FRAME.assign(split=FRAME["split"].shift()), {}, {}, "missing for 1 row"),
        (FRAME.assign(split=1), {"fold": "split"}, {}, "two folds"),
        (pd.concat([FRAME, FRAME["x"]], axis=1), {}, {}, "more than one column named `x`"),
        (FRAME[["split"]], {}, {}, "No check can run"),
        (FRAME, {}, {"checks": []}, "No check can run"),
        (FRAME, {}, {"checks": ["temporal_order"]}, "needs `time`"),
        (FRAME, {}, {"checks": ["duplicates"]}, "Did you mean `(near_duplicates|duplicate_rows)`"),
        (FRAME, {}, {"cv": 5}, "splitter"),
        (FRAME, {}, {"cv": [([0], [])]}, "empty"),
        (FRAME, {}, {"cv": [([0], [150])]}, "positions from 0 to 149"),
        (FRAME, {}, {"cv": GroupKFold(2)}, "`entity` as groups"),
        (object(), {}, {}, "type `object`"),
        ("nowhere.parquet", {}, {}, "no such file or folder"),
    ],
)
def test_bad_input_is_refused_with_its_cause(data, policy, options, message):
    with pytest.raises(LeakageInputError, match=message):
        audit(data, Policy(**policy), **options)


def test_splitters_get_the_entity_as_groups():
    frame = pd.DataFrame({"id": np.arange(60) % 6, "t": np.arange(60)})

    def statuses(cv):
        report = audit(frame, Policy(entity="id", time="t"), cv=cv, checks=["entity_overlap", "temporal_order"])
        return [each.status for each in report.findings]

    assert statuses(GroupKFold(3)) == ["clean", "leak"]
    assert statuses(TimeSeriesSplit(3)) == ["leak", "clean"]
    assert statuses(KFold(3)) == ["leak", "leak"]


def test_a_row_on_both_sides_of_a_fold_is_a_copy():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)))
    report = audit(frame, Policy(), cv=[(range(15), range(14, 20))], checks="duplicate_rows")
    assert report["duplicate_rows"].affected_rows == 1


def test_the_order_of_a_mapping_does_not_matter():
    data = {"Test": pd.DataFrame({"t": [3]}), "training": pd.DataFrame({"t": [1]}), "valid": pd.DataFrame({"t": [2]})}
    assert finding("temporal_order", data, time="t").status == "clean"


def test_an_audit_loads_no_orchestrator():
    program = (
        "import sys, polars as pl, sensorleak_dagster as s;"
        "s.audit(pl.DataFrame({'t': [1, 2], 'split': ['train', 'test']}), s.Policy(time='t'), checks='temporal_order');"
        "print({'dagster', 'great_expectations', 'sklearn', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


@pytest.mark.parametrize("most_values", [40, 400])
def test_work_in_slices_gives_the_same_findings(monkeypatch, most_values):
    expected = exact_audit(FRAME).to_dict()
    monkeypatch.setattr(engines, "MOST_VALUES_AT_ONCE", most_values)
    assert exact_audit(FRAME).to_dict() == expected

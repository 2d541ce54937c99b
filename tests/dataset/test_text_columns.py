"""A column means the same from every source."""

import json
from datetime import datetime

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sensorleak_dagster import LeakageInputError, Policy, audit, make_split
from sensorleak_dagster.dataset.kinds import Kind, kinds_of
from sensorleak_dagster.dataset.splits import Splits
from tests.inputs.support import read_path

WINDOWS = [[1.5, -2.0, 3e-7], [4.0, 5.0, 6.25]]
MATRIX = [[1.0, 2.5], [3.0, 4.0]]
COLUMNS = {
    "fractions": (["1.5", " 2 ", None, "nan"], pl.Float64, [1.5, 2, None, None]),
    "whole numbers": (["20260131", "9007199254740993", "NA"], pl.Int64, [20260131, 9007199254740993, None]),
    "a fault": (["ERR"] * 300 + ["1.5", "2.5"], pl.Float64, [None] * 300 + [1.5, 2.5]),
    "thousands": (["1.200.000", "1.200", "7"], pl.Int64, [1_200_000, 1_200, 7]),
    "infinity": (["1.5", "inf"], pl.Float64, [1.5, np.inf]),
    "decimal commas": (["1,5", "1.013,25", "7"], pl.Float64, [1.5, 1013.25, 7]),
    "a unit and a fault": (["1,5 kg", "offline", "0", "2 kg"], pl.Float64, [1.5, None, 0, 2]),
    "flags": (["True", "false", None], pl.Boolean, [True, False, None]),
    "dates": (["13.01.2026 08:00", None], pl.Datetime("us"), [datetime(2026, 1, 13, 8), None]),
    "JSON lists": ([*map(json.dumps, WINDOWS), None, "ERR"], pl.List(pl.Float64), [*WINDOWS, None, None]),
    "tuples": ([str(tuple(window)) for window in WINDOWS], pl.List(pl.Float64), WINDOWS),
    "NumPy's print": ([str(np.array(window)) for window in WINDOWS], pl.List(pl.Float64), WINDOWS),
    "NumPy's repr": ([repr(np.array(window)) for window in WINDOWS], pl.List(pl.Float64), WINDOWS),
    "NumPy's numbers": ([str(list(np.array(window))) for window in WINDOWS], pl.List(pl.Float64), WINDOWS),
    "several lines": ([str(np.arange(60)), "[]"], pl.List(pl.Int64), [list(range(60)), []]),
    "matrices": ([str(np.array(MATRIX)), str(MATRIX)], pl.List(pl.List(pl.Float64)), [MATRIX] * 2),
    "seats": (["12A", "12B", "7C"], pl.String, None),
    "tickets": (["349909", "PC 17599", "113803", "A/5 21171"], pl.String, None),
    "addresses": (["1 Old Road", "2 Old Road"], pl.String, None),
    "leading zeros": (["01234", "98765"], pl.String, None),
    "a category": (["off", "1", "2", "3"] * 3, pl.String, None),
    "doses": (["500 mg", "1 g", "2 g"], pl.String, None),
    "intervals": (["(0, 10]", "(10, 20]", "[-5, 0]"], pl.String, None),
    "versions": (["1.13.10", "2.14.11"], pl.String, None),
}


@pytest.fixture(params=["object", "category", "polars", "arrow", "parquet", "csv", "duckdb"])
def source(request, tmp_path):
    def convert(frame):
        frame.to_csv(tmp_path / "data.csv", index=False)
        frame.to_parquet(tmp_path / "data.parquet")
        return {
            "object": lambda: frame.astype(object),
            "category": lambda: frame.astype("category"),
            "polars": lambda: pl.from_pandas(frame),
            "arrow": lambda: pa.Table.from_pandas(frame),
            "parquet": lambda: tmp_path / "data.parquet",
            "csv": lambda: tmp_path / "data.csv",
            "duckdb": lambda: duckdb.from_arrow(pa.Table.from_pandas(frame)),
        }[request.param]()

    return convert


def test_text_gets_the_same_type_and_values(source):
    for name, (cells, dtype, values) in COLUMNS.items():
        column = read_path(source(pd.DataFrame({"x": cells, "row": range(len(cells))})), Policy()).sort("row")["x"]
        assert (name, column.dtype, column.to_list()) == (name, dtype, values or cells)


def test_lists_that_numpy_cut_short_are_refused(source):
    with pytest.raises(LeakageInputError, match="cut short") as refusal:
        read_path(source(pd.DataFrame({"x": [str(np.arange(2_000) / 7)], "y": 1})), Policy())
    assert refusal.value.field == "ignore"


def sides(train, test):
    return {"train": pd.DataFrame({"x": train}), "test": pd.DataFrame({"x": test})}


@pytest.mark.parametrize(
    ("train", "test", "values"),
    [
        ([1.5, 2.5], ["1,5", "ERR"], [1.5, 2.5, 1.5, None]),
        ([1.5, 2.5], ["ERR"], [1.5, 2.5, None]),
        ([1, 2], ["1", "off", "off"], ["1", "2", "1", "off", "off"]),
        ([[1.0, 2.0]], ["[1, 2]"], [[1, 2], [1, 2]]),
        ([datetime(2026, 1, 13)], ["13 Jan 2026"], [datetime(2026, 1, 13)] * 2),
        (["Küche "], ["Ku\u0308che"], ["Küche"] * 2),
        (["1A", "2A"], ["1B", "2B"], ["1A", "2A", "1B", "2B"]),
    ],
)
def test_the_sides_are_typed_together(train, test, values):
    assert Splits(sides(train, test), Policy()).frame("x").collect()["x"].to_list() == values


@pytest.mark.parametrize(("train", "test"), [(["1.5 kg"], ["1500 g"]), (["70 kg", "81 kg"], ["154 lb"])])
def test_sides_in_different_units_are_refused(train, test):
    with pytest.raises(LeakageInputError, match="not in the same unit"):
        audit(sides(train, test), Policy())


def test_a_split_keeps_the_values_as_they_were(tmp_path):
    frame = pd.DataFrame(
        {"x": ["ERR", *(f"{row}.50 kg" for row in range(19))], "w": [f"[{row}, 2]" for row in range(20)]}
    )
    frame.to_csv(tmp_path / "data.csv", index=False)
    for data in (frame, tmp_path / "data.csv"):
        assert make_split(data, Policy()).drop(columns="split").to_dict() == frame.to_dict()


def test_a_target_may_be_lists_written_as_text(tmp_path):
    labels = np.random.default_rng(0).normal(size=(300, 2))
    frame = pd.DataFrame({"x": labels[:, 1] * 2, "y": labels.tolist(), "split": ["train", "train", "test"] * 100})
    frame.to_csv(tmp_path / "data.csv", index=False)
    assert audit(tmp_path / "data.csv", Policy(target="y"), checks="target_leakage").findings[0].columns == ["x"]


IMU = pd.DataFrame(
    {"imu": [{"x": [1.0, 2.0 + row], "at": {"heat": row / 3}} for row in range(10)], "split": ["train", "test"] * 5}
)


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas, lambda frame: pl.from_pandas(frame).lazy()]
)
def test_the_fields_of_a_struct_are_features(convert):
    fields = {"imu.x": Kind.WINDOW, "imu.at.heat": Kind.NUMBER}
    assert kinds_of(Splits(convert(IMU), Policy())) == kinds_of(Splits(convert(IMU), Policy(features="imu"))) == fields
    assert Splits(convert(IMU.assign(y=1)), Policy(ignore="imu")).features == ["y"]
    split = make_split(convert(IMU), Policy())
    assert read_path(split, Policy(ignore="imu")).columns == ["imu", "split"]


def test_records_written_as_text_are_not_passed(tmp_path):
    windows = np.random.default_rng(0).normal(size=(10, 16))
    IMU.assign(imu=[{"x": window.tolist()} for window in windows]).to_csv(tmp_path / "imu.csv", index=False)
    assert audit(tmp_path / "imu.csv", Policy())["shared_samples"].status == "unchecked"


@pytest.mark.parametrize("kind", ["list", "dict", "arrow", "text"])
def test_a_deeply_nested_cell_is_refused(kind):
    cell = 1.0
    for _ in range(1_000):
        cell = {"a": cell} if kind == "dict" else [cell]
    cells = ["[" * 1_000 + "1" + "]" * 1_000 if kind == "text" else cell] * 2
    columns = {"x": cells, "split": ["train", "test"]}
    data = pa.table(columns) if kind == "arrow" else pd.DataFrame({**columns, "x": pd.Series(dict(enumerate(cells)))})
    with pytest.raises(LeakageInputError, match="more than 16 levels deep"):
        audit(data, Policy())


@pytest.mark.parametrize("levels", [30, 1_000])
def test_a_deeply_nested_parquet_file_is_refused(tmp_path, levels):
    cell = 1.0
    for _ in range(levels):
        cell = [cell]
    pq.write_table(pa.table({"x": [cell] * 2, "split": ["train", "test"]}), tmp_path / "x.parquet", store_schema=False)
    with pytest.raises(LeakageInputError, match="levels deep"):
        audit(tmp_path / "x.parquet", Policy())


@pytest.mark.parametrize("nest", [lambda values: values, lambda values: [values]])
def test_one_very_long_list_is_refused(nest):
    cells = [nest(np.zeros(length)) for length in [8] * 199 + [10**6]]
    with pytest.raises(LeakageInputError, match="holds 1,000,000 values, and the median one 8"):
        audit(pd.DataFrame({"x": cells, "split": ["train", "test"] * 100}), Policy())


def test_long_lists_of_one_length_are_read():
    frame = pd.DataFrame({"x": [np.zeros(10**6, "int8")] * 60, "split": ["train", "test"] * 30})
    assert kinds_of(Splits(frame, Policy())) == {"x": Kind.WINDOW}

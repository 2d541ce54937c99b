"""What is particular to a warehouse: few rows leave it, nothing is written, and its rows have no order."""

import uuid
from datetime import datetime
from functools import partial

import ibis
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sqlglot
from polars.testing import assert_frame_equal

from benchmarks.speed.tables import ROLES as SPEED_ROLES
from benchmarks.speed.tables import readings, split_at_random, with_planted_row
from sensorleak_dagster import LeakageInputError, Policy, audit
from sensorleak_dagster.checks.catalog import CHECKS
from sensorleak_dagster.inputs.ibis_dialects import portable
from sensorleak_dagster.inputs.opening import open_table
from tests.checks.roles.oracles import EXACT_CHECKS, ROLES, typed_table
from tests.inputs.test_engines import assert_equal_reports
from tests.leaks import leaky_case
from tests.support import fifth, finding
from tests.warehouses import Warehouse, rows_sent


@pytest.mark.parametrize("warehouse", ["postgres"], indirect=True)
def test_the_server_sends_few_rows_to_a_role_that_cannot_write(warehouse, tmp_path):
    with pytest.raises(Exception, match="read-only"):
        warehouse.reader.raw_sql("CREATE TEMPORARY TABLE t (x INT)")
    frame = with_planted_row(split_at_random(readings(60_000, features=3, sensors=20)))
    table, policy = warehouse.table(frame), Policy(**SPEED_ROLES)
    # Beside counts and examples: one sensor's rows, points to draw, and a sample to judge chance by.
    for check, most in dict(zip(EXACT_CHECKS, [30, 3_100, 2_200, 50, 15_000], strict=True)).items():
        report, sent = rows_sent(warehouse.reader.con, tmp_path / "log", partial(audit, table, policy, checks=[check]))
        assert report[check].status == "leak"
        assert_equal_reports(report, audit(frame, policy, checks=[check]))
        assert 0 < sent <= most


@pytest.mark.parametrize("warehouse", ["postgres"], indirect=True)
@pytest.mark.parametrize("fits", [True, False])
def test_a_table_that_fits_in_one_sample_leaves_once_and_a_larger_never(warehouse, tmp_path, monkeypatch, fits):
    frame = split_at_random(readings(20_000 if fits else 60_000, features=3, sensors=20))
    policy, checks = (
        Policy(time="time", entity="sensor"),
        ["near_duplicates", "pooled_preprocessing", "future_features"],
    )
    if not fits:
        checks = checks[:1]
        for module in ("dataset.local_copy", "checks.rows.near_duplicates"):
            monkeypatch.setattr(f"sensorleak_dagster.{module}.MOST_VALUES", 30_000)
    run = partial(audit, warehouse.table(frame), policy, checks=checks)
    report, sent = rows_sent(warehouse.reader.con, tmp_path / "log", run)
    assert_equal_reports(report, audit(frame, policy, checks=checks))
    assert sent < (23_000 if fits else 9_000)


@pytest.mark.parametrize("named", [{}, {"row_id": "n"}, {"time": "t", "entity": "id"}])
def test_rows_keep_their_numbers_though_each_query_sees_another_order(warehouse, named):
    frame = fifth(typed_table(seed=2, rows=400)).assign(n=range(400))
    shuffled = warehouse.view(f"SELECT * FROM {warehouse.table(frame).get_name()} ORDER BY random()")
    policy = Policy(features=ROLES["features"], **named)
    expected = audit(frame, policy, checks="duplicate_rows").findings[0]
    found = audit(shuffled, policy, checks="duplicate_rows").findings[0]
    assert (found.status, found.affected_rows) == ("leak", expected.affected_rows)
    assert found.details().equals(found.details())
    assert found.details().equals(expected.details()) or "row_id" not in named


def test_a_shuffled_recording_needs_an_order(warehouse):
    frame, policy = leaky_case("shuffled_stream")
    expected = audit(frame, policy, checks="shuffled_stream")
    stored = warehouse.table(frame.assign(n=-np.arange(len(frame))).sample(frac=1, random_state=0))
    view = warehouse.view(f"SELECT * FROM {stored.get_name()}")
    for table in (stored, view):
        in_order = table.order_by(ibis.desc("n")).filter(ibis._.n <= 0).drop("n")
        assert_equal_reports(audit(in_order, policy, checks="shuffled_stream"), expected)
    unordered = audit(view.drop("n"), policy, checks="shuffled_stream").findings[0]
    assert unordered.status == "unchecked"
    assert "order_by" in unordered.summary


def test_numbering_by_hash_makes_no_neighbours_alike(warehouse):
    values = np.random.default_rng(0).normal(size=(2_000, 1)) + np.random.default_rng(1).normal(0, 0.3, (2_000, 4))
    frame = pd.DataFrame(values, columns=list("abcd")).assign(
        split=np.random.default_rng(2).choice(["train", "test"], 2_000)
    )
    view = warehouse.view(f"SELECT * FROM {warehouse.table(frame).get_name()}")
    assert [found.check for found in audit(view, Policy()).findings if not found.passed] == ["shuffled_stream"]


def test_sides_as_filters_of_one_table(warehouse):
    frame = fifth(typed_table(seed=2, rows=100))
    table, policy = warehouse.table(frame), Policy(**ROLES)
    sides = {label: table.filter(table.split == label) for label in ("train", "test")}
    expected = {label: side.reset_index(drop=True) for label, side in frame.groupby("split")}
    assert_equal_reports(audit(sides, policy), audit(expected, policy))


def test_sides_from_two_connections_must_be_in_one_database(tmp_path):
    def table(file, name):
        return ibis.duckdb.connect(tmp_path / file).table(name)

    for file, tested in (("one", "b"), ("other", "a")):
        connection = ibis.duckdb.connect(tmp_path / file)
        connection.raw_sql(f"CREATE TABLE train AS SELECT 'a' AS id; CREATE TABLE test AS SELECT '{tested}' AS id")
    train = table("one", "train")
    assert finding("entity_overlap", {"train": train, "test": table("one", "test")}, entity="id").status == "clean"
    with pytest.raises(LeakageInputError, match="different databases"):
        finding("entity_overlap", {"train": train, "test": table("other", "test")}, entity="id")


def test_text_stays_text_on_its_way_back_into_a_query(warehouse):
    names = ["'); DROP TABLE x; --", "100% \\ {a} $$ :b", "\u2400\u2401\u2402", 'Zu\u0308rich "\n']
    frame = pd.DataFrame({"id": [*names, 'Z\u00fcrich "\n'], "split": ["train"] * 4 + ["test"]})
    expected = audit(frame, Policy(entity="id"), checks="entity_overlap")
    assert "only in spelling" in expected.findings[0].summary
    assert_equal_reports(audit(warehouse.table(frame), Policy(entity="id"), checks="entity_overlap"), expected)


@pytest.mark.parametrize("rows", [0, 1, 3])
def test_a_small_table_comes_back_from_a_query_as_it_was(warehouse, rows):
    engine = open_table(warehouse.table(pd.DataFrame({"x": [1]})), Policy()).engine
    columns = {"text": ["", None, " a "], "level": [0.1 + 0.2, 1e-300, None], "id": [None, -1, 2**62 + 1]}
    sent = pl.DataFrame({**columns, "flag": [True, False, None], "at": [datetime(2026, 1, 1, microsecond=1)] * 3})[
        :rows
    ]
    assert_frame_equal(engine.collect(engine.upload(sent)), sent, check_exact=True, check_row_order=False)


def test_structs_and_numbers_as_text():
    levels = np.random.default_rng(0).normal(size=(40, 3)).round(3)
    columns = {"level": [f"{level} kg" for level in levels[:, 0]], "imu": [{"x": x, "y": y} for _, x, y in levels]}
    frame = fifth(pd.concat([pd.DataFrame(columns), pd.DataFrame(columns)[1:]], ignore_index=True))
    expected = audit(frame, Policy(), checks="duplicate_rows")
    assert expected.findings[0].columns == ["level", "imu.x", "imu.y"]
    assert_equal_reports(audit(Warehouse().table(frame), Policy(), checks="duplicate_rows"), expected)


def test_sentinels_beyond_any_integer(warehouse):
    frame, policy = leaky_case("pooled_preprocessing")
    frame = frame.assign(odd=np.random.default_rng(0).normal(size=len(frame)))
    frame.loc[frame.index[:2], "odd"] = np.inf, -3e38
    expected = audit(frame, policy, checks="pooled_preprocessing")
    assert_equal_reports(audit(warehouse.table(frame), policy, checks="pooled_preprocessing"), expected)


def test_the_types_of_sql(warehouse):
    device, big = uuid.UUID(int=7), 2**60
    record = '{"samples": [1, 2], "note": "Z\u00fcrich \\" ' + "x" * 70 + '"}'
    rows = ", ".join(
        f"""('{device}'::UUID, '{at}'::TIMESTAMPTZ, '{day}'::DATE, INTERVAL '{span}', {number}::NUMERIC(20),
        {level}::NUMERIC(9, 4), '{record}'::JSON, '{record}'::TEXT, TRUE, TIME '01:02:03', '{split}')"""
        for at, day, span, number, level, split in [
            ("2050-11-06 05:30:00.000001Z", "2050-11-06", "2 days 0.5 seconds", big, 1.25, "train"),
            ("2050-11-06 05:30:00.000002Z", "2050-11-07", "2 days 0.6 seconds", big + 1, 1.25, "test"),
        ]
    )
    names = "device, moment, day, span, number, level, record, written, flag, clock, split"
    table = warehouse.view(f"SELECT * FROM (VALUES {rows}) AS v({names})")
    assert finding("entity_overlap", table, entity="device").evidence[0]["entity"] == str(device)
    assert finding("entity_overlap", table, entity="number").status == "clean"
    for time, gap in [("moment", "1us"), ("day", "1D"), ("span", "100ms")]:
        assert finding("temporal_order", table, time=time).status == "clean"
        assert finding("temporal_order", table, time=time, gap=gap).status == "leak"
    assert finding("duplicate_rows", table, ignore=["span", "number"]).metrics["matching_rows"] == 1
    assert finding("near_duplicates", table).coverage.skipped.keys() >= {"record", "written"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (lambda: ibis.table({"x": "float64", "split": "string"}), "one connection"),
        (lambda: Warehouse().table(pd.DataFrame({"x": [1]})).mutate(split=ibis.random() < 0.2), "random values"),
        (lambda: Warehouse().table(fifth(pd.DataFrame({"x": ["[1.5, 2]"] * 5}))), "lists as text"),
    ],
)
def test_refusals(table, message):
    with pytest.raises(LeakageInputError, match=message):
        audit(table(), Policy())


def test_every_query_compiles_for_snowflake_and_bigquery(monkeypatch):
    """The queries run on DuckDB, and are only compiled for the others."""
    warehouse, queries = Warehouse(), []

    def record(query, database):
        queries.append(query)
        return portable(query, database)

    monkeypatch.setattr("sensorleak_dagster.dataset.local_copy.MOST_VALUES", 0)
    monkeypatch.setattr("sensorleak_dagster.inputs.ibis_engine.portable", record)
    for check in (check.name for check in CHECKS if check.name not in ("score_gap", "permutation_test")):
        frame, policy = leaky_case(check)
        # A view, since those databases have no hidden column.
        table = warehouse.view(f"SELECT * FROM {warehouse.table(frame).get_name()}")
        assert audit(table.order_by(table.columns[0]), policy, checks=check)[check].status != "unchecked"
    for query in {query.op(): query for query in queries}.values():
        for dialect in ("snowflake", "bigquery"):
            assert isinstance(
                sqlglot.parse_one(ibis.to_sql(portable(query, dialect), dialect), dialect), sqlglot.exp.Query
            )

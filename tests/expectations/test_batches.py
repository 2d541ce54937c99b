"""File and SQL batches give the findings of the frame that they hold."""

import uuid

import pandas as pd
import pytest
import sqlalchemy as sa
from great_expectations.expectations.row_conditions import Column

from sensorleak_dagster import Policy
from sensorleak_dagster import expectations as sle
from sensorleak_dagster.expectations import sql
from tests.expectations.support import POLICY, audited, findings, only_finding, readings
from tests.leaks import leaky_case
from tests.support import fifth, finding
from tests.warehouses import rows_sent

in_memory = pytest.mark.parametrize("database", ["sqlite", "postgres without ibis"], indirect=True)


class Database:
    def __init__(self, context, url):
        self.engine = sa.create_engine(url)
        add = context.data_sources.add_sqlite if url.startswith("sqlite") else context.data_sources.add_postgres
        self.source = add("database", connection_string=url)
        self.table = f"t{uuid.uuid4().hex}"

    def batch(self, frame=None):
        if frame is not None:
            frame.to_sql(self.table, self.engine, index=False)
        asset = self.source.add_table_asset("table", table_name=self.table)
        return asset.add_batch_definition_whole_table("all").get_batch()

    def create(self, columns, rows):
        with self.engine.begin() as connection:
            connection.exec_driver_sql(f"CREATE TABLE {self.table} ({columns})")
            connection.exec_driver_sql(f"INSERT INTO {self.table} VALUES {rows}")
        return self.batch()


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, context, tmp_path, monkeypatch):
    # So that every table comes in several pieces.
    monkeypatch.setattr(sql, "ROWS_PER_FETCH", 2)
    if "without ibis" in request.param:
        monkeypatch.setattr("sensorleak_dagster.expectations.batches.find_spec", lambda _: None)
    url = (
        f"sqlite:///{tmp_path}/data.db"
        if request.param == "sqlite"
        else f"postgresql+psycopg://tester@{request.getfixturevalue('postgres')}"
    )
    database = Database(context, url)
    yield database
    database.engine.dispose()
    database.source.get_execution_engine().close()


@pytest.fixture
def queries():
    seen = []

    def record(connection, cursor, statement, *_):
        seen.append(" ".join(statement.split()))

    sa.event.listen(sa.Engine, "before_cursor_execute", record)
    yield seen
    sa.event.remove(sa.Engine, "before_cursor_execute", record)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_files(context, tmp_path, kind):
    getattr(readings(), f"to_{kind}")(tmp_path / f"data.{kind}", index=False)
    asset = getattr(context.data_sources.add_pandas_filesystem("files", base_directory=tmp_path), f"add_{kind}_asset")(
        "data"
    )
    batch = asset.add_batch_definition_path("file", f"data.{kind}").get_batch()
    assert findings(batch.validate(sle.build_leakage_suite(POLICY))) == audited(readings())


@pytest.mark.parametrize("leaky", [True, False])
def test_a_table(database, leaky):
    result = database.batch(readings(leaky)).validate(sle.build_leakage_suite(POLICY))
    assert findings(result) == audited(readings(leaky))


def test_a_query_with_a_row_condition(database):
    frame = readings()
    database.batch(frame)
    asset = database.source.add_query_asset("query", f"SELECT * FROM {database.table} WHERE lat > 50")
    expectation = sle.ExpectSplitsToBeLeakFree(**POLICY.to_dict(), row_condition=Column("sensor") != "S5")
    result = asset.add_batch_definition_whole_table("all").get_batch().validate(expectation)
    assert findings(result) == audited(frame[20:100].reset_index(drop=True))


def test_a_partition(database):
    frame = readings()
    database.batch(frame)
    daily = database.source.get_asset("table").add_batch_definition_daily("daily", "time")
    result = daily.get_batch({"year": 2026, "month": 3, "day": 2}).validate(sle.build_leakage_suite(POLICY))
    assert findings(result) == audited(frame[24:48].reset_index(drop=True))


def test_a_row_condition_cannot_filter_a_split_away(database):
    batch = database.batch(readings(False).assign(split=["train"] * 40 + ["val"] * 40 + ["test"] * 40))
    result = batch.validate(sle.ExpectSplitsToBeTimeOrdered(time="time", row_condition=Column("lat") < 54))
    assert "leaves no row of the split `test`" in only_finding(result)["summary"]


@in_memory
@pytest.mark.parametrize(
    ("checks", "columns"),
    [(["temporal_order", "entity_overlap"], "sensor, time, split"), (None, "sensor, time, a, b, split")],
)
def test_a_suite_reads_the_columns_in_use_once(database, queries, checks, columns):
    batch = database.batch(readings()[["sensor", "time", "a", "b", "c", "split"]])
    suite = sle.build_leakage_suite(Policy(time="time", entity="sensor", ignore="c"), checks=checks)
    queries.clear()
    batch.validate(suite)
    reads = [
        query for query in queries if database.table in query and not query.startswith(("SELECT count", "SELECT *"))
    ]
    assert [query.split(" FROM ")[0] for query in reads] == [f"SELECT {columns}"]


def test_odd_column_names(database):
    batch = database.create('"Sensor ""id""; :x" TEXT, "order" TEXT', "('a', 'train'), ('a', 'test')")
    result = batch.validate(sle.ExpectSplitsToHaveDisjointEntities(entity='Sensor "id"; :x', split="order"))
    assert only_finding(result)["evidence"][0]["entity"] == "a"


@pytest.mark.parametrize("kind", ["BIGINT", "NUMERIC(20)"])
def test_large_ids_beside_nulls_keep_every_digit(database, kind):
    rows = f"(NULL, 'train'), (NULL, 'train'), ({2**60}, 'train'), (NULL, 'train'), ({2**60 + 1}, 'test')"
    batch = database.create(f"id {kind}, split TEXT", rows)
    assert batch.validate(sle.ExpectSplitsToHaveDisjointEntities(entity="id", on_missing="skip")).success


@pytest.mark.parametrize(
    ("rows", "entity", "message"), [(120, "censor", "Did you mean `sensor`?"), (0, "sensor", "has no rows")]
)
def test_bad_input(database, rows, entity, message):
    result = database.batch(readings()[:rows]).validate(sle.ExpectSplitsToHaveDisjointEntities(entity=entity))
    assert not result.success
    assert message in only_finding(result)["summary"]


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_postgresql_keeps_its_rows(database, tmp_path):
    frame = fifth(pd.DataFrame({"id": [f"5% \\: a::b :c {row % 7}" for row in range(5_000)]}))
    batch, connections = database.batch(frame), []
    sa.event.listen(database.source.get_execution_engine().engine, "checkout", lambda raw, *_: connections.append(raw))
    expectation = sle.ExpectSplitsToHaveDisjointEntities(entity="id", row_condition=Column("id") != frame["id"][0])
    batch.validate(expectation)
    (connection,) = set(connections)
    result, sent = rows_sent(connection, tmp_path / "log", lambda: batch.validate(expectation))
    expected = finding("entity_overlap", frame[frame.index % 7 > 0], entity="id", generalize_to="new_entities")
    assert only_finding(result) == expected.to_dict()
    assert 0 < sent < 100


@pytest.mark.parametrize("query", [None, "SELECT {columns} FROM {table} ORDER BY -n"])
def test_rows_come_in_the_order_of_the_table_or_the_query(database, query):
    frame, policy = leaky_case("shuffled_stream")
    batch = database.batch(frame.assign(n=-frame.index).sample(frac=1, random_state=0) if query else frame)
    if query:
        text = query.format(columns=", ".join(f'"{name}"' for name in frame), table=database.table)
        batch = database.source.add_query_asset("query", text).add_batch_definition_whole_table("all").get_batch()
    result = batch.validate(sle.ExpectSplitsToNotInterleave(**policy.to_dict()))
    assert only_finding(result) == finding("shuffled_stream", frame, **policy.to_dict()).to_dict()


@pytest.mark.parametrize("database", ["postgres", "postgres without ibis"], indirect=True)
def test_the_types_of_postgresql(database):
    device = uuid.UUID(int=7)
    batch = database.create(
        "device UUID, at TIMESTAMPTZ, day DATE, lat NUMERIC, lon REAL, samples FLOAT[], extra JSONB, split TEXT",
        f"""('{device}', '2026-11-01 05:30Z', '2026-11-01', 50.1, 8, '{{1.5,2.25}}', '{{"a": 1}}', 'train'),
            ('{device}', '2026-07-01 00:00Z', '2026-07-01', 7, 8, NULL, '[]', 'train'),
            ('{device}', '2026-11-01 06:15Z', '2026-11-02', 50.10001{"0" * 40}, 8, '{{1.5}}', NULL, 'test')""",
    )
    found = findings(batch.validate(sle.ExpectSplitsToBeLeakFree(time="at", entity="device", lat="lat", lon="lon")))
    # 06:15 UTC is the later instant, though New York's clocks had gone back to 01:15.
    assert found["temporal_order"]["status"] == "clean"
    assert found["entity_overlap"]["evidence"][0]["entity"] == str(device)
    assert found["spatial_proximity"]["metrics"]["min_distance_km"] == pytest.approx(0.00111, rel=0.01)
    assert found["duplicate_rows"]["status"] == "clean"


@in_memory
@pytest.mark.parametrize(("most", "status"), [(240, "clean"), (239, "unchecked")])
def test_a_batch_past_the_limit_is_refused(database, monkeypatch, most, status):
    monkeypatch.setattr(sql, "MOST_VALUES", most)
    result = database.batch(readings(False)).validate(sle.ExpectSplitsToBeTimeOrdered(time="time"))
    assert only_finding(result)["status"] == status

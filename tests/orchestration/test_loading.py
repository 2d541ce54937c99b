"""Where the tables come from, and what happens when they cannot be had."""

from contextlib import closing, contextmanager
from pathlib import Path

import dagster as dg
import duckdb
import pandas as pd
import polars as pl
import pytest

from sensorleak_dagster import LeakageInputError
from tests.orchestration.support import consumer, entity_checks, labelled, readings, source

LEAKY = labelled("ab", "bc")


class ParquetIOManager(dg.UPathIOManager):
    extension = ".parquet"

    def dump_to_path(self, context, obj, path):
        obj.to_parquet(path)

    def load_from_path(self, context, path):
        return pl.scan_parquet(str(path))


@pytest.mark.parametrize("by_key", [False, True])
def test_each_split_is_read_by_its_own_io_manager(location, tmp_path, by_key):
    sensors = {"train": "ab", "test": "bc"}
    splits = {"train": source("train", sensors, io_manager_key="parquet"), "test": source("test", sensors)}
    checks = entity_checks({name: name for name in splits} if by_key else splits)
    location.define(splits.values(), checks, parquet=ParquetIOManager(tmp_path))
    for selection in ("*", "test"):
        assert location.run(selection).statuses == {"train": "leak", "test": "leak"}


@pytest.mark.parametrize("partitions", [None, dg.StaticPartitionsDefinition(["train", "test"])])
def test_the_run_config_reaches_the_io_manager(location, partitions):
    stores = {"old": {"train": "ab", "test": "cd"}, "new": {"train": "ab", "test": "bc"}}

    class Reader(dg.IOManager):
        def handle_output(self, context, obj):
            raise NotImplementedError

        def load_input(self, context):
            sensors = context.resources.stores[context.resource_config["store"]]
            return readings(sensors[context.asset_partition_key]) if partitions else labelled(**sensors)

    reader = dg.io_manager({"store": dg.Field(str, default_value="old")}, required_resource_keys={"stores"})(
        lambda: Reader()
    )
    windows = dg.AssetSpec("windows", partitions_def=partitions).with_io_manager_key("reader")
    location.define([windows], entity_checks(windows, split_partitions=bool(partitions)), reader=reader, stores=stores)
    checks = dg.AssetSelection.all_asset_checks()
    assert location.run(checks).statuses == {"windows": "clean"}
    new = {"resources": {"reader": {"config": {"store": "new"}}}}
    assert location.run(checks, run_config=new).statuses == {"windows": "leak"}


@pytest.mark.parametrize(
    ("write", "load"),
    [
        (LEAKY.to_parquet, None),
        (LEAKY.to_json, pd.read_json),
        (LEAKY.to_parquet, lambda path: duckdb.read_parquet(path)),
    ],
    ids=["as it is", "a library's reader", "a DuckDB relation"],
)
def test_an_asset_that_returns_a_path(location, tmp_path, write, load):
    path = str(tmp_path / ("windows" if load else "windows.parquet"))
    windows = dg.asset(name="windows")(lambda: write(path) or path)
    location.define([windows], entity_checks(windows, load=load))
    assert location.run().statuses == {"windows": "leak"}


class Folder(dg.ConfigurableResource):
    path: str


def test_external_assets_read_through_a_resource_block_their_consumer(location, tmp_path):
    readings("ab").to_parquet(tmp_path / "train.parquet")
    readings("bc").to_parquet(tmp_path / "test.parquet")
    splits = {name: dg.AssetSpec(name) for name in ("train", "test")}

    def load(asset_key, folder: Folder):
        return Path(folder.path, f"{asset_key.path[-1]}.parquet")

    location.define(
        [*splits.values(), consumer("train")], entity_checks(splits, load=load), folder=Folder(path=str(tmp_path))
    )
    run = location.run(dg.AssetSelection.assets("model") | dg.AssetSelection.checks_for_assets("train"))
    assert (run.statuses, run.built) == ({"train": "leak", "test": "leak"}, set())


@pytest.mark.parametrize("wrap", [contextmanager, lambda function: function], ids=["context manager", "generator"])
@pytest.mark.parametrize(("query", "status"), [("FROM clean", "clean"), ("SELECT 1 AS other", "unchecked")])
def test_a_connection_lives_as_long_as_the_audit(location, tmp_path, wrap, query, status):
    labelled("ab", "cd").to_parquet(tmp_path / "clean.parquet")
    events = []

    @wrap
    def load(folder: Folder):
        connection = duckdb.connect()
        events.append("opened")
        yield connection.sql(query.replace("clean", f"'{folder.path}/clean.parquet'"))
        connection.close()
        events.append("closed")

    windows = consumer(name="windows")
    model = dg.asset(name="model", deps=[windows])(lambda: events.append("trained"))
    location.define([windows, model], entity_checks(windows, load=load), folder=Folder(path=str(tmp_path)))
    assert location.run().statuses == {"windows": status}
    assert events == ["opened", "closed", *["trained"] * (status == "clean")]


def test_duckdb_relations_of_two_connections_are_refused(location):
    splits = {name: consumer(name=name) for name in ("train", "test")}
    location.define(splits.values(), entity_checks(splits, load=lambda: duckdb.connect().from_df(readings("ab"))))
    assert "Use one connection, or Ibis tables" in location.run().results[0].description


def closed_too_soon():
    with closing(duckdb.connect()) as connection:
        return connection.from_df(LEAKY)


def test_a_spark_frame(location, tmp_path, request):
    pytest.importorskip("pyspark", reason="Spark is tested on pandas 3")
    spark = request.getfixturevalue("spark")
    windows = dg.asset(name="windows")(lambda: LEAKY.to_parquet(tmp_path / "windows"))
    location.define([windows], entity_checks(windows, load=lambda: spark.read.parquet(str(tmp_path / "windows"))))
    assert location.run().statuses == {"windows": "leak"}


@pytest.mark.parametrize(
    ("value", "load", "message"),
    [
        (None, None, "holds nothing. If no IO manager stores the asset, pass `load=`"),
        (dg.MaterializeResult(), None, "Cannot load `windows`: `FileNotFoundError"),
        (None, lambda ctx: ctx.run, "The parameter `ctx` of `load` gets the value that the asset returned"),
        (None, lambda: 1 / 0, "Cannot load `windows`: `ZeroDivisionError"),
        (None, closed_too_soon, "`yield` the table inside its `with`"),
        (None, lambda: (piece for piece in (labelled("a", "b"), labelled("b", "a"))), "yielded more than once"),
        (LEAKY.drop(columns="sensor"), None, "names the column `sensor`"),
        (labelled("ab", ""), None, "The split `test` is empty"),
        (LEAKY.assign(split="tarin"), None, "Unknown split label `tarin`"),
    ],
)
def test_bad_input_is_a_failed_result_that_blocks(location, value, load, message):
    windows = dg.asset(name="windows")(lambda: value)
    location.define([windows, consumer(windows)], entity_checks(windows, load=load))
    run = location.run()
    assert (run.statuses, run.built) == ({"windows": "unchecked"}, {"windows"})
    assert message in run.results[0].description.replace("\\", "")
    assert "affected_rows" not in run.results[0].metadata


def test_a_loader_whose_parameters_cannot_be_filled_is_refused():
    with pytest.raises(LeakageInputError, match="Cannot fill the parameters `table` and `database`"):
        entity_checks("windows", load=lambda table, database: None)

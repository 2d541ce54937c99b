"""Partitions that are the splits, and partitions that each hold a split."""

import dagster as dg
import pandas as pd
import pytest

from sensorleak_dagster import LeakageInputError
from tests.orchestration.support import CHECK, POLICY, Run, consumer, entity_checks, labelled, readings

MONDAY, TUESDAY = "2024-01-01", "2024-01-02"
DAYS = dg.DailyPartitionsDefinition(MONDAY, end_date="2024-01-03")
SIDES = dg.StaticPartitionsDefinition(["train", "test"])
DAYS_AND_SIDES = dg.MultiPartitionsDefinition({"day": DAYS, "side": SIDES})


@pytest.fixture(params=["pickle", "duckdb"])
def stored(request, location, tmp_path):
    if request.param == "duckdb":
        duckdb = pytest.importorskip("dagster_duckdb_pandas", reason="it needs pandas 2: run `make test-pandas2`")
        location.io_manager = duckdb.DuckDBPandasIOManager(database=str(tmp_path / "warehouse.duckdb"))
    return location


def partitioned(partitions, table_of, column, name="windows", **options):
    @dg.asset(name=name, partitions_def=partitions, metadata={"partition_expr": column}, **options)
    def asset(context):
        return pd.concat(map(table_of, context.partition_keys))

    return asset


def test_partitions_that_are_the_splits(stored):
    sensors = {"train": "ab", "test": "cd"}
    windows = partitioned(SIDES, lambda side: readings(sensors[side], side=side), "side")
    stored.define([windows, consumer(windows)], entity_checks(windows, split_partitions=True))
    first = stored.run("windows", partition_key="train")
    assert first.success
    assert "(partition `test`) was never materialized" in first.results[0].description.replace("\\", "")
    assert stored.run(partition_key="test").statuses == {"windows": "clean"}

    sensors["train"] = "abc"
    run = stored.run(partition_key="train")
    assert (run.statuses, run.built) == ({"windows": "leak"}, {"windows"})
    assert stored.run(dg.AssetSelection.all_asset_checks()).statuses == {"windows": "leak"}


def test_a_partition_outside_the_order_need_not_exist(location):
    sensors = {"fit": "ab", "score": "bc", "spare": ""}
    windows = partitioned(dg.StaticPartitionsDefinition(list(sensors)), lambda side: readings(sensors[side]), None)
    location.define([windows], entity_checks(windows, POLICY.replace(order=["fit", "score"]), split_partitions=True))
    location.run(partition_key="fit")
    assert location.run(partition_key="score").statuses == {"windows": "leak"}


def test_splits_that_are_dynamic_partitions(location):
    sensors = {"train": "ab", "test": "bc"}
    windows = partitioned(dg.DynamicPartitionsDefinition(name="sides"), lambda side: readings(sensors[side]), None)
    location.define([windows], entity_checks(windows, split_partitions=True))
    for side, status in (("train", "unchecked"), ("test", "leak")):
        location.instance.add_dynamic_partitions("sides", [side])
        run = location.run(partition_key=side)
        assert (run.statuses, run.success) == ({"windows": status}, side == "train")


def test_one_dimension_is_the_split(stored):
    sensors = {f"{MONDAY}|train": "ab", f"{MONDAY}|test": "bc", f"{TUESDAY}|train": "cd", f"{TUESDAY}|test": "ab"}

    def table_of(key):
        day, side = key.split("|")
        return readings(sensors[key], day=pd.Timestamp(day), side=side)

    windows = partitioned(DAYS_AND_SIDES, table_of, {"day": "day", "side": "side"})
    model = consumer(windows, partitions_def=DAYS_AND_SIDES)
    stored.define([windows, model], entity_checks(windows, split_partitions="side"))
    runs = {key: stored.run(partition_key=key) for key in sensors}
    for day, status in ((MONDAY, "leak"), (TUESDAY, "clean")):
        places = [("windows", f"{day}|train"), ("windows", f"{day}|test")]
        assert runs[f"{day}|train"].success
        assert runs[f"{day}|train"].statuses == dict.fromkeys(places, "unchecked")
        assert runs[f"{day}|test"].statuses == dict.fromkeys(places, status)
        assert ("model" in runs[f"{day}|test"].built) == (status == "clean")
    assert stored.passed_by_partition("windows") == {key: key.startswith(TUESDAY) for key in sensors}


def daily_windows(**options):
    held_out = {MONDAY: "bc", TUESDAY: "cd"}
    return partitioned(DAYS, lambda day: labelled("ab", held_out[day], day=pd.Timestamp(day)), "day", **options)


def test_a_later_clean_day_does_not_hide_a_leaky_one(stored):
    windows = daily_windows()
    stored.define([windows, consumer(windows, partitions_def=DAYS)], entity_checks(windows))
    assert stored.run(partition_key=MONDAY).built == {"windows"}
    assert stored.run(partition_key=TUESDAY).built == {"windows", "model"}
    assert stored.passed_by_partition("windows") == {MONDAY: False, TUESDAY: True}


def test_a_run_that_names_no_partition_audits_all_that_exist(stored):
    windows = daily_windows()
    stored.define([windows, consumer(windows)], entity_checks(windows))
    for day in (MONDAY, TUESDAY):
        stored.run(dg.AssetSelection.assets(windows).without_checks(), partition_key=day)
    job = stored.defs.resolve_implicit_global_asset_job_def().get_subset(
        asset_selection={dg.AssetKey("model")}, asset_check_selection={dg.AssetCheckKey(windows.key, CHECK)}
    )
    run = Run(job.execute_in_process(instance=stored.instance, raise_on_error=False))
    assert (run.statuses, run.built) == ({("windows", MONDAY): "leak", ("windows", TUESDAY): "clean"}, set())


def test_a_partition_in_memory(location):
    windows = daily_windows()
    location.define([windows], entity_checks(windows), io_manager=dg.InMemoryIOManager())
    assert location.run(partition_key=MONDAY).statuses == {("windows", MONDAY): "leak"}


def test_a_backfill_in_one_run_audits_each_day_apart(stored, tmp_path):
    policy = dg.BackfillPolicy.single_run()
    if isinstance(stored.io_manager, dg.FilesystemIOManager):
        # That IO manager cannot write several partitions at once.
        windows = dg.asset(name="windows", partitions_def=DAYS, backfill_policy=policy)(lambda: dg.MaterializeResult())
        checks = entity_checks(
            windows, load=lambda partition_key: labelled("ab", "bc" if partition_key == MONDAY else "cd")
        )
    else:
        windows = daily_windows(backfill_policy=policy)
        checks = entity_checks(windows)
    stored.define([windows, consumer(windows, partitions_def=DAYS, backfill_policy=policy)], checks)
    run = stored.run_range(MONDAY, TUESDAY)
    assert run.statuses == {("windows", MONDAY): "leak", ("windows", TUESDAY): "clean"}
    assert run.built == {"windows"}
    assert stored.passed_by_partition("windows") == {MONDAY: False, TUESDAY: True}


def test_separate_splits_with_dynamic_partitions(stored):
    batches = dg.DynamicPartitionsDefinition(name="batches")
    stored.instance.add_dynamic_partitions("batches", ["first", "second"])
    held_out = {"first": "bc", "second": "cd"}
    splits = {
        "train": partitioned(batches, lambda batch: readings("ab", batch=batch), "batch", "train"),
        "test": partitioned(batches, lambda batch: readings(held_out[batch], batch=batch), "batch", "test"),
    }
    stored.define(splits.values(), entity_checks(splits))
    stored.run(partition_key="first")
    assert stored.run("train", partition_key="second").success
    stored.run("test", partition_key="second")
    for name in splits:
        assert stored.passed_by_partition(name) == {"first": False, "second": True}


def test_a_side_rebuilt_by_another_run_during_the_audit_is_audited_anew(location):
    sensors = {"train": "ab", "test": "cd"}
    windows = dg.asset(name="windows", partitions_def=SIDES)(lambda: None)

    def load(split):
        table = readings(sensors[split])
        if sensors[split] == "cd":
            sensors[split] = "bc"
            location.instance.report_runless_asset_event(dg.AssetMaterialization("windows", partition="test"))
        return table

    location.define([windows], entity_checks(windows, split_partitions=True, load=load))
    assert location.run(partition_key="train").statuses == {"windows": "leak"}


@pytest.mark.parametrize(
    ("partitions", "given", "advice"),
    [
        (SIDES, None, "Pass `split_partitions=True`"),
        (DAYS_AND_SIDES, None, "Pass `split_partitions='side'`"),
        (DAYS_AND_SIDES, "sides", "Did you mean `side`"),
        (DAYS_AND_SIDES, True, "must name the splits' dimension"),
        (SIDES, "side", "have no dimensions"),
        (None, True, "has no partitions"),
    ],
)
def test_split_partitions_must_fit_the_asset(partitions, given, advice):
    with pytest.raises(LeakageInputError, match=advice):
        entity_checks(dg.AssetSpec("windows", partitions_def=partitions), split_partitions=given)


def test_a_key_alone_cannot_stand_for_a_daily_asset(location):
    with pytest.raises(LeakageInputError, match="how it is partitioned"):
        location.define([daily_windows()], entity_checks("windows"))

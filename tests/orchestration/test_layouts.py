"""Every way to keep splits in unpartitioned assets."""

import dagster as dg
import pytest

from sensorleak_dagster import LeakageInputError
from tests.orchestration.support import Run, consumer, entity_checks, labelled, readings, source

BOTH_CLEAN = {"train": "clean", "test": "clean"}
BOTH_LEAK = {"train": "leak", "test": "leak"}


@pytest.mark.parametrize("io_manager", [dg.FilesystemIOManager(), dg.InMemoryIOManager()], ids=["pickle", "memory"])
@pytest.mark.parametrize(("held_out", "status"), [("cd", "clean"), ("bc", "leak")])
def test_a_split_column_blocks_the_model_only_on_a_leak(location, io_manager, held_out, status):
    windows = dg.asset(name="windows")(lambda: labelled("ab", held_out))
    location.define([windows, consumer(windows)], entity_checks(windows), io_manager=io_manager)
    run = location.run()
    assert run.statuses == {"windows": status}
    assert ("model" in run.built) == run.success == (status == "clean")


@pytest.mark.parametrize("rebuilt", ["train", "validation", "test"])
def test_rebuilding_any_one_split_audits_again_and_blocks_its_consumer(location, rebuilt):
    sensors = {"train": "ab", "validation": "cd", "test": "ef"}
    splits = {name: source(name, sensors) for name in sensors}
    location.define([*splits.values(), consumer(rebuilt)], entity_checks(splits))
    first = location.run()
    assert first.statuses == dict.fromkeys(sensors, "clean")
    assert len(first.steps) == len(first.built) + 1

    sensors[rebuilt] += "ae"
    assert location.run(f"{rebuilt} model").built == {rebuilt}
    assert [location.latest(name).passed for name in sensors] == [False] * 3


def test_a_side_that_was_never_materialized_warns_and_stops_nothing(location):
    sensors = {"train": "ab", "test": "cd"}
    splits = {name: source(name, sensors) for name in sensors}
    location.define(splits.values(), entity_checks(splits))
    run = location.run("train")
    assert run.success
    for result in run.results:
        assert (result.passed, result.severity) == (False, dg.AssetCheckSeverity.WARN)
        assert "`test` was never materialized" in result.description
    assert location.run("test").statuses == BOTH_CLEAN


def test_a_side_that_the_definitions_leave_out_warns_until_it_is_built(location):
    sensors = {"train": "ab", "test": "bc"}
    splits = {name: source(name, sensors) for name in sensors}
    location.define([splits["train"]], entity_checks(splits))
    run = location.run()
    assert run.success
    assert "`test` was never materialized" in run.results[0].description
    dg.materialize([splits["test"]], instance=location.instance, resources={"io_manager": location.io_manager})
    assert location.run().statuses == BOTH_LEAK


def splitter(sensors, optional=False):
    @dg.multi_asset(outs={name: dg.AssetOut(is_required=not optional) for name in sensors})
    def split():
        yield from (dg.Output(readings(ids), name) for name, ids in sensors.items())

    return split


@pytest.mark.parametrize(
    "name_splits",
    [
        lambda split: split,
        lambda split: {"train": split, "test": split},
        lambda split: {spec.key.path[0]: spec for spec in split.specs},
        lambda split: {"train": "train", "test": dg.AssetKey("test")},
    ],
    ids=["whole", "by label", "specs", "keys"],
)
def test_one_multi_asset(location, name_splits):
    split = splitter({"train": "ab", "test": "bc"})
    location.define([split, consumer("train")], entity_checks(name_splits(split)))
    run = location.run()
    assert (run.statuses, run.built) == (BOTH_LEAK, {"train", "test"})


def test_a_subset_of_a_multi_asset_given_by_its_specs(location):
    sensors = {"train": "ab", "test": "cd"}

    @dg.multi_asset(outs={name: dg.AssetOut(is_required=False) for name in sensors}, can_subset=True)
    def split(context):
        yield from (dg.Output(readings(sensors[name]), name) for name in context.selected_output_names)

    splits = {name: split.get_asset_spec(dg.AssetKey(name)) for name in sensors}
    location.define([split, consumer("train")], entity_checks(splits))
    assert location.run().statuses == BOTH_CLEAN
    sensors["train"] = "abc"
    run = location.run("train model")
    assert (run.statuses, run.built) == (BOTH_LEAK, {"train"})


def test_a_graph_backed_asset(location):
    make = dg.op(name="make")(lambda: labelled("ab", "bc"))
    windows = dg.graph_asset(name="windows")(lambda: make())
    location.define([windows, consumer(windows)], entity_checks(windows))
    run = location.run()
    assert (run.statuses, run.built) == ({"windows": "leak"}, {"windows"})


@pytest.mark.parametrize(("emitted", "left_out"), [("train", "test"), ("test", "train")])
def test_an_optional_output_that_is_left_out_does_not_skip_the_audit(location, emitted, left_out):
    sensors = {emitted: "ab", left_out: "cd"}
    split = splitter(sensors, optional=True)
    location.define([split, consumer(emitted)], entity_checks(split))
    assert location.run().statuses == BOTH_CLEAN

    sensors[emitted] += sensors.pop(left_out)
    run = location.run()
    assert (run.statuses, run.built) == (BOTH_LEAK, {emitted})


def derived_splits(sensors, first, second, through_scaler):
    scaler = consumer(first, name="scaler")
    splits = {
        first: source(first, sensors),
        second: source(second, sensors, deps=[scaler if through_scaler else first]),
    }
    return splits, [*splits.values(), *[scaler] * through_scaler]


@pytest.mark.parametrize("through_scaler", [False, True])
@pytest.mark.parametrize(("first", "second"), [("train", "test"), ("test", "train")])
def test_one_split_derived_from_the_other(location, first, second, through_scaler):
    sensors = {"train": "ab", "test": "cd"}
    splits, assets = derived_splits(sensors, first, second, through_scaler)
    location.define([*assets, consumer("train", "test")], entity_checks(splits))
    run = location.run()
    assert run.statuses == BOTH_CLEAN
    assert "model" in run.built

    sensors[first] += sensors[second]
    for selection in (f"{first} model", "*"):
        run = location.run(selection)
        assert run.statuses == BOTH_LEAK
        assert "model" not in run.built

    sensors[second] = "xy"
    assert "model" in location.run().built, "the old leak must not stop the run that mends it"


def test_a_consumer_that_would_not_wait_for_a_derived_split_is_refused(location):
    splits, assets = derived_splits({"train": "ab", "test": "bc"}, "train", "test", through_scaler=True)
    with pytest.raises(LeakageInputError, match=r"start `model` before the audit. Add `test` to the `deps`"):
        location.define([*assets, consumer("train")], entity_checks(splits))
    location.define([*assets, consumer("train")], entity_checks(splits, blocking=False))
    assert location.run().statuses == BOTH_LEAK


def test_a_step_cut_for_the_sake_of_other_splits_lets_no_consumer_slip_past(location):
    sensors = {"train": "ab", "validation": "cd", "test": "bc"}
    splits, assets = derived_splits(sensors, "train", "test", through_scaler=False)
    splits["validation"] = source("validation", sensors)
    location.define([*assets, splits["validation"], consumer("validation")], entity_checks(splits))
    run = location.run()
    assert "model" not in run.built
    assert "Add `test` to the `deps`" in run.results[0].description


def three_splits_job():
    sensors = {"train": "ab", "validation": "v", "test": "bc"}
    splits, assets = derived_splits(sensors, "train", "test", through_scaler=False)
    splits["validation"] = source("validation", sensors)
    assets += [splits["validation"], consumer(*sensors)]
    job = dg.define_asset_job("job", executor_def=dg.in_process_executor)
    return dg.Definitions(assets, asset_checks=entity_checks(splits), jobs=[job]).resolve_job_def("job")


def test_the_checks_alone_block_a_retry_and_an_executor_that_does_not_wait(location):
    def launch(**options):
        with dg.execute_job(dg.reconstructable(three_splits_job), location.instance, **options) as result:
            return Run(result)

    first = launch()
    retry = launch(reexecution_options=dg.ReexecutionOptions.from_failure(first.run_id, location.instance))
    no_waiting = {"step_dependency_config": {"require_upstream_step_success": False}}
    for run in (first, retry, launch(run_config={"execution": {"config": no_waiting}})):
        assert (run.success, "model" in run.built) == (False, False)
        assert "leak" in {result.metadata["status"].value for result in run.results}


def test_the_job_of_a_model_can_audit_first(location):
    windows = dg.asset(name="windows")(lambda: labelled("ab", "bc"))
    location.define([windows, consumer(windows)], entity_checks(windows))
    location.run()
    assert location.run("model").built == {"model"}
    assert location.run(dg.AssetSelection.assets("model") | dg.AssetSelection.checks_for_assets(windows)).built == set()


def test_a_mistyped_key_is_refused(location):
    with pytest.raises(LeakageInputError, match=r"No asset has the key `windwos`.* Did you mean `windows`"):
        location.define([dg.AssetSpec("windows")], entity_checks("windwos"))


def test_an_optional_split_with_a_step_of_its_own_is_refused(location):
    splits = {"train": source("train", {}), "test": source("test", {}, output_required=False)}
    with pytest.raises(LeakageInputError, match="`test` is an optional output"):
        location.define(splits.values(), entity_checks(splits))


@pytest.mark.parametrize(
    ("splits", "advice"),
    [
        (readings("ab"), "`DataFrame` is not an asset"),
        ({"train": "windows"}, "two or more labels"),
        ({"train": "windows", "test": "windows"}, "an asset of its own"),
        ({"train": "train", "tests": splitter({"train": "", "test": ""})}, "Did you mean `test`"),
        (
            {
                "train": dg.AssetSpec("a"),
                "test": dg.AssetSpec("b", partitions_def=dg.StaticPartitionsDefinition(["x"])),
            },
            "not partitioned alike",
        ),
    ],
)
def test_splits_that_make_no_sense_are_refused(splits, advice):
    with pytest.raises(LeakageInputError, match=advice):
        entity_checks(splits)

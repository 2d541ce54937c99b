"""Which consumers the guard holds back, and which it must let run."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from threading import Event
from time import monotonic, sleep
from types import SimpleNamespace

import dagster as dg
import pytest
from dagster._core.definitions.reconstruct import ReconstructableRepository
from dagster._core.execution.plan import execute_step
from sklearn.preprocessing import StandardScaler

from sensorleak_dagster import (
    LeakageInputError,
    Policy,
    build_fitted_check,
    build_leakage_checks,
    require_leakage_passed,
    with_leakage_checks,
)
from sensorleak_dagster.orchestration import guard, records
from tests.orchestration.support import CHECK, POLICY, Run, consumer, entity_checks, labelled, readings, source
from tests.replay import test_causality

DAYS = dg.DailyPartitionsDefinition("2024-01-01", end_date="2024-01-05")
MONDAY, TUESDAY, WEDNESDAY, THURSDAY = DAYS.get_partition_keys()
LEAK = "1 of 2 test ids in `sensor` is also in train"


def split(held_out, name="windows", **options):
    """An asset whose test rows are what `held_out[name]` holds when it runs."""
    return dg.asset(name=name, **options)(lambda: labelled("ab", held_out[name]))


class Settings(dg.Config):
    depth: int = 3


def every_kind_of_consumer(ran):
    @dg.asset(retry_policy=dg.RetryPolicy(max_retries=3))
    def configured(context, config: Settings, windows, store: dg.ResourceParam[str]):
        ran.append(("configured", context.retry_number, config.depth, store, len(windows)))

    @dg.asset
    async def awaited(windows):
        ran.append("awaited")

    @dg.multi_asset(specs=[dg.AssetSpec("yielded", deps=["windows"]), dg.AssetSpec("unrelated")], can_subset=True)
    def generator(context):
        for key in context.selected_asset_keys:
            ran.append(key.path[0])
            yield dg.MaterializeResult(asset_key=key)

    @dg.op
    def fit(table):
        ran.append("graph")

    @dg.graph_asset
    def graph(windows):
        return fit(windows)

    return [configured, awaited, generator, graph]


def test_every_kind_of_consumer_is_guarded_even_if_merged_in_later(location):
    held_out, ran = {"windows": "bc"}, []
    location.guard([split(held_out)], "windows")
    location.defs = dg.Definitions.merge(
        location.defs, dg.Definitions(every_kind_of_consumer(ran), resources={"store": "lake"})
    )
    location.run("windows")
    refused = location.run("configured awaited yielded graph")
    assert (ran, refused.errors.count(LEAK), refused.errors.count("Remedy: Hold out")) == ([], 4, 4)
    assert not location.instance.all_logs(refused.run_id, dg.DagsterEventType.STEP_UP_FOR_RETRY)
    assert location.run("unrelated").success

    held_out["windows"] = "cd"
    assert location.run().success
    assert set(ran) == {("configured", 0, 3, "lake", 4), "awaited", "yielded", "unrelated", "graph"}


def test_the_original_definitions_stay_as_they_were(location):
    windows = split({"windows": "bc"})
    location.define([windows, consumer(windows)], entity_checks(windows))
    plain, guarded = location.defs, with_leakage_checks(location.defs)
    location.run("windows")
    for location.defs, built in ((guarded, set()), (plain, {"model"})):
        assert location.run("model").built == built


def test_a_consumer_of_two_splits_waits_for_both(location):
    held_out = {"north": "cd", "south": "bc"}
    north, south = (split(held_out, name) for name in held_out)
    location.guard([north, south, consumer(north, south), consumer(north, name="northern")], north)
    location.defs = with_leakage_checks(location.defs, south, POLICY, checks=CHECK)
    location.run("north south")
    run = location.run("model northern")
    assert run.built == {"northern"}
    assert f"`south` failed `{CHECK}`: {LEAK}" in run.errors


def test_the_other_side_must_exist_and_be_the_one_that_was_audited(location):
    sensors = {"train": "ab", "test": "cd"}
    splits = {name: source(name, sensors) for name in sensors}
    location.guard([*splits.values(), consumer("train")], splits)
    assert "`test` was never materialized" in location.run("train model").errors
    assert "model" in location.run().built
    location.run_unchecked("test")
    assert "`test` has changed since `train` was audited" in location.run("model").errors
    location.run(dg.AssetSelection.checks_for_assets("test"))
    assert location.run("model").success
    location.instance.wipe_assets([dg.AssetKey("test")])
    assert not location.run("model").built


def test_a_pass_under_another_policy_clears_nothing(location):
    windows = dg.asset(name="windows")(lambda: labelled("ab", "cd", site=list("wxxy")))
    location.define([windows, consumer(windows)], [])
    plain = location.defs
    location.defs = with_leakage_checks(plain, windows, POLICY, checks=CHECK)
    assert "model" in location.run().built
    location.defs = with_leakage_checks(plain, windows, POLICY.replace(), checks=CHECK)
    assert location.run("model").success
    location.defs = with_leakage_checks(plain, windows, POLICY.replace(entity="site"), checks=CHECK)
    assert "settings of the checks have changed" in location.run("model").errors


def test_what_a_split_is_made_from_can_be_built_while_a_leak_stands(location):
    sensors = {"train": "ab", "test": "bc"}
    splits = {"train": source("train", sensors), "test": source("test", sensors, deps=["scaler"])}
    location.guard([*splits.values(), consumer("train", name="scaler"), consumer("scaler", "test")], splits)
    assert location.run().built == {"train", "scaler", "test"}
    sensors["test"] = "cd"
    assert location.run("scaler test model").built == {"scaler", "test", "model"}


@pytest.mark.parametrize(
    "options", [{"policy": POLICY.replace(severities={CHECK: "warn"})}, {"policy": POLICY, "blocking": False}]
)
def test_warnings_and_non_blocking_errors_stop_nothing(location, options):
    windows = split({"windows": "bc"})
    location.define([windows, consumer(windows)], [])
    location.defs = with_leakage_checks(location.defs, windows, checks=CHECK, **options)
    assert location.run("windows").statuses == {"windows": "leak"}
    assert location.run("model").success


def test_a_warning_of_a_blocking_check_stops_nothing(location):
    table = readings("abbc", split=["train", "train", "validation", "test"])
    location.guard([dg.asset(name="windows")(lambda: table), consumer("windows")], "windows")
    [result] = location.run("windows").results
    assert (result.passed, result.blocking, result.severity.value) == (False, True, "WARN")
    assert location.run("model").success


def test_each_blocking_check_must_have_run_and_none_crashed(location):
    tables = [labelled("ab", "cd")]
    location.define([dg.AssetSpec("windows"), consumer("windows")], [])
    checks = [CHECK, "duplicate_rows"]
    location.defs = with_leakage_checks(location.defs, "windows", POLICY, checks=checks, load=lambda: tables[0])
    one, other = (dg.AssetSelection.checks(dg.AssetCheckKey(dg.AssetKey("windows"), name)) for name in checks)
    location.run(one)
    assert "not been examined by `duplicate_rows`" in location.run("model").errors
    location.run(other)
    assert location.run("model").success
    tables.clear()
    location.run(one)
    assert "Cannot load `windows`" in location.run("model").errors


@pytest.mark.parametrize(("held_out", "built"), [("cd", {"model"}), ("bc", set())])
def test_a_consumer_waits_for_an_audit_in_another_run(location, monkeypatch, held_out, built):
    auditing, waiting = Event(), Event()

    def load():
        auditing.set()
        assert waiting.wait(60)
        return labelled("ab", held_out)

    monkeypatch.setattr(
        guard, "time", SimpleNamespace(monotonic=monotonic, sleep=lambda _: waiting.set() or sleep(0.1))
    )
    location.guard([consumer(name="windows"), consumer("windows")], "windows", load=load)
    with dg.instance_for_test() as location.instance, ThreadPoolExecutor() as threads:
        audit = threads.submit(location.run, "windows")
        assert auditing.wait(60)
        model = location.run("model")
        assert audit.result().built == {"windows"}
    assert (model.built, LEAK in model.errors) == (built, not built)


def test_a_consumer_waits_for_the_partitions_that_it_reads_and_no_others(location):
    held_out = {MONDAY: "bc", TUESDAY: "cd", WEDNESDAY: "cd"}

    @dg.asset(partitions_def=DAYS)
    def windows(context):
        return labelled("ab", held_out[context.partition_key])

    two_days = dg.AssetDep(windows, partition_mapping=dg.TimeWindowPartitionMapping(start_offset=-1))
    daily = consumer(windows, name="daily", partitions_def=DAYS, backfill_policy=dg.BackfillPolicy.single_run())
    location.guard(
        [windows, daily, consumer(two_days, name="rolling", partitions_def=DAYS), consumer(windows)], windows
    )
    for day in held_out:
        location.run("windows", partition_key=day)
    days = [MONDAY, TUESDAY, WEDNESDAY, THURSDAY]
    assert [location.run("daily", partition_key=day).success for day in days] == [False, True, True, False]
    assert [location.run("rolling", partition_key=day).success for day in days[1:3]] == [False, True]
    assert [location.run_range(first, WEDNESDAY, "daily").success for first in days[:2]] == [False, True]
    assert f"(partition `{MONDAY}`) failed" in location.run("model").errors
    held_out[MONDAY] = "cd"
    location.run("windows", partition_key=MONDAY)
    assert location.run("model").success, "a day that was never built holds no data"


def test_further_downstream_only_data_built_from_a_leak_is_refused(location):
    held_out = {"windows": "cd"}
    assets = [split(held_out), consumer("windows", name="features"), consumer("features")]
    location.guard(assets, "windows")
    location.run()
    held_out["windows"] = "bc"
    location.run("windows")
    assert location.run("model").success, "the features are those of the honest split"

    dg.materialize(assets, selection="features", instance=location.instance)
    held_out["windows"] = "cd"
    location.run("windows")
    errors = location.run("model").errors
    assert LEAK in errors
    assert "materialize `features` again" in errors
    assert location.run("features model").success


def test_a_view_of_a_split_is_no_way_round(location):
    held_out = {"windows": "bc"}
    location.guard([split(held_out), dg.AssetSpec("view", deps=["windows"]), consumer("view")], "windows")
    location.run("windows")
    assert LEAK in location.run("model").errors
    held_out["windows"] = "cd"
    location.run("windows")
    assert location.run("model").success


def test_a_check_on_a_fitted_object_guards_its_consumers(location):
    raw = dg.asset(name="raw")(lambda: test_causality.readings())
    scaler = dg.asset(name="scaler")(lambda raw: StandardScaler().fit(raw[["value"]]))
    location.define([raw, scaler, consumer(scaler)], build_fitted_check(scaler, raw, test_causality.POLICY))
    location.defs = with_leakage_checks(location.defs)
    assert location.run().built == {"raw", "scaler"}
    assert "`scaler` failed `check_fitted`" in location.run("model").errors


def test_another_code_location_takes_no_audit_for_a_pass(location):
    def elsewhere(*required):
        model = dg.asset(name="model", deps=["north", "south"])(
            lambda context: require_leakage_passed(context, *required)
        )
        return Run(dg.materialize([model], instance=location.instance, raise_on_error=False))

    north = split({"north": "cd"}, "north")
    location.define([north], entity_checks(north))
    assert "None of its dependencies has been audited" in elsewhere().errors
    location.run()
    assert elsewhere().success
    assert "`south` has not been audited" in elsewhere("north", "south").errors
    assert "does not depend on `nroth`" in elsewhere("nroth").errors


def test_another_code_location_looks_at_the_days_that_it_reads(location):
    @dg.asset(partitions_def=DAYS)
    def windows(context):
        return labelled("ab", "bc" if context.partition_key == MONDAY else "cd")

    @dg.asset(deps=["windows"], partitions_def=DAYS)
    def model(context):
        require_leakage_passed(context)

    location.define([windows], entity_checks(windows))
    for day in (MONDAY, TUESDAY):
        location.run(partition_key=day)
    location.define([windows.get_asset_spec(), model], [])
    assert [location.run("model", partition_key=day).success for day in (MONDAY, TUESDAY)] == [False, True]


def leaky_project():
    windows = split({"windows": "bc"})

    @dg.op
    def fit(table): ...

    @dg.job(executor_def=dg.in_process_executor)
    def of_ops():
        fit(windows.get_asset_spec())

    jobs = [dg.define_asset_job("fit_alone", ["model"], executor_def=dg.multiprocess_executor), of_ops]
    return with_leakage_checks(dg.Definitions([windows, consumer(windows)], jobs=jobs), windows, POLICY, checks=CHECK)


def test_a_step_in_a_process_of_its_own_and_a_job_of_plain_ops():
    project = ReconstructableRepository.for_module(__name__, "leaky_project")
    with dg.instance_for_test() as instance:
        everything = leaky_project().resolve_implicit_global_asset_job_def()
        everything.execute_in_process(instance=instance, raise_on_error=False)
        for job in ("fit_alone", "of_ops"):
            with dg.execute_job(project.get_reconstructable_job(job), instance) as result:
                assert LEAK in Run(result).errors


def test_a_consumer_in_the_step_of_its_split_is_refused_at_load():
    @dg.multi_asset(specs=[dg.AssetSpec("windows"), dg.AssetSpec("model", deps=["windows"])])
    def both(): ...

    with pytest.raises(LeakageInputError, match=r"`model` reads `windows` .* Move it to an asset of its own"):
        with_leakage_checks(dg.Definitions([both]), "windows", POLICY)
    merged_later = dg.Definitions.merge(
        with_leakage_checks(dg.Definitions(), "windows", POLICY), dg.Definitions([both])
    )
    with pytest.raises(LeakageInputError, match="Move it to an asset of its own"):
        dg.Definitions.validate_loadable(merged_later)
    dg.Definitions.validate_loadable(with_leakage_checks(dg.Definitions([both]), "windows", POLICY, blocking=False))


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ((dg.Definitions(),), "no checks to guard with"),
        ((dg.Definitions(), None, POLICY), "`splits` is needed"),
        ((dg.Definitions(), "windows"), "Policy"),
        (([], "windows", POLICY), "must be a `dagster.Definitions`"),
    ],
)
def test_a_call_that_would_guard_nothing_is_refused(arguments, advice):
    with pytest.raises(LeakageInputError, match=advice):
        with_leakage_checks(*arguments)


@pytest.mark.parametrize(
    "upgrade",
    [
        lambda patch: patch.delattr(execute_step, "execute_core_compute"),
        lambda patch: patch.setattr(execute_step, "core_dagster_event_sequence_for_step", lambda step: iter(())),
        lambda patch: patch.delattr(dg.AssetsDefinition, "get_attributes_dict"),
    ],
    ids=["a name is gone", "it is no longer called", "a method is gone"],
)
def test_loading_fails_on_a_dagster_that_lacks_a_private_name(monkeypatch, upgrade):
    defs = dg.Definitions([dg.AssetSpec("windows")], asset_checks=build_leakage_checks("windows", Policy()))
    upgrade(monkeypatch)
    with pytest.raises(LeakageInputError, match=rf"sensorleak-dagster \d\S* .* on Dagster {dg.__version__}"):
        with_leakage_checks(defs)


@pytest.mark.parametrize("combined", [False, True])
def test_a_pass_ends_with_the_acceptance_that_it_rested_on(location, monkeypatch, combined):
    def on(day):
        monkeypatch.setattr(records, "date", SimpleNamespace(today=lambda: day))
        return location.run("model")

    last = date.today() + timedelta(days=3)
    policy = POLICY.replace(accepted=[{"check": CHECK, "rows": 1, "reason": "a spare unit", "until": last}])
    windows = split({"windows": "bc"})
    defs = dg.Definitions([windows, consumer(windows)], resources={"io_manager": location.io_manager})
    location.defs = with_leakage_checks(defs, windows, policy, checks=CHECK, combined=combined)
    assert location.run().success
    assert on(last).success
    assert f"The acceptance of `{CHECK}` ended on {last}" in on(last + timedelta(days=1)).errors


def test_another_code_location_knows_a_split_that_was_built_without_its_checks(location):
    tables = {"north": "cd", "south": "bc"}
    location.guard([split(tables, name) for name in tables], dg.AssetSelection.all())
    location.run("north")
    location.run_unchecked("south")
    model = dg.asset(name="model", deps=list(tables))(lambda context: require_leakage_passed(context))
    run = Run(dg.materialize([model], instance=location.instance, raise_on_error=False))
    assert "`south` has not been audited" in run.errors

"""Every layout, through every way to start a consumer."""

from dataclasses import dataclass, field

import dagster as dg
import pytest

from sensorleak_dagster import require_leakage_passed, with_leakage_checks
from sensorleak_dagster.orchestration.assets import by_key
from tests.orchestration.support import CHECK, POLICY, Run, consumer, labelled, readings, source

DAY = "2024-01-01"
DAYS = dg.DailyPartitionsDefinition(DAY, end_date="2024-01-03")
SIDES = dg.StaticPartitionsDefinition(["train", "test"])
SENSORS = {"train": "ab"}
# Re-execution loads its job by name, so the definitions in use are kept here.
CURRENT = {}
NO_WAITING = {"step_dependency_config": {"require_upstream_step_success": False}}


@dataclass
class Layout:
    """The model depends on `reads`. The last of `partitions` holds the test rows."""

    assets: list
    splits: object
    reads: list
    partitions: tuple = (None,)
    options: dict = field(default_factory=dict)
    reported: bool = False


def table():
    return labelled(SENSORS["train"], SENSORS["test"])


def one_asset(make=table, partitions_def=None, partitions=(None,), **options):
    windows = dg.asset(name="windows", partitions_def=partitions_def)(make)
    return Layout([windows], windows, ["windows"], partitions, options)


def two_assets(derived):
    splits = {"train": source("train", SENSORS), "test": source("test", SENSORS, deps=["train"] * derived)}
    return Layout([*splits.values()], splits, ["train", "test"] if derived else ["train"])


def multi_asset():
    @dg.multi_asset(outs={"train": dg.AssetOut(), "test": dg.AssetOut()})
    def split():
        return readings(SENSORS["train"]), readings(SENSORS["test"])

    return Layout([split], split, ["train"])


def side(context):
    return readings(SENSORS[context.partition_key.split("|")[-1]])


def observed():
    windows = dg.observable_source_asset(name="windows")(lambda: dg.DataVersion(SENSORS["test"]))
    return Layout([windows], windows, ["windows"], options={"load": table})


LAYOUTS = {
    "a split column": one_asset,
    "an asset for each split": lambda: two_assets(derived=False),
    "test made from train": lambda: two_assets(derived=True),
    "one multi_asset": multi_asset,
    "partitions as splits": lambda: one_asset(side, SIDES, ("train", "test"), split_partitions=True),
    "a dimension as the split": lambda: one_asset(
        side,
        dg.MultiPartitionsDefinition({"day": DAYS, "side": SIDES}),
        (f"{DAY}|train", f"{DAY}|test"),
        split_partitions="side",
    ),
    "a split in each partition": lambda: one_asset(table, DAYS, (DAY,)),
    "external": lambda: Layout(
        [dg.AssetSpec("windows")], "windows", ["windows"], options={"load": table}, reported=True
    ),
    "observable": observed,
}


def current_job(_):
    return CURRENT["defs"].resolve_job_def("everything")


class Project:
    def __init__(self, layout, location):
        self.layout, self.location, self.instance = layout, location, location.instance
        self.model = consumer(*layout.reads)
        self.data = dg.AssetSelection.assets(*(() if layout.reported else by_key(layout.assets)))
        self.checks = dg.AssetSelection.all_asset_checks()
        defs = dg.Definitions(
            [*layout.assets, self.model],
            jobs=[dg.define_asset_job("everything", self.data | self.checks | dg.AssetSelection.assets(self.model))],
            schedules=[dg.ScheduleDefinition(name="nightly", cron_schedule="@daily", target=self.model)],
            resources={"io_manager": location.io_manager},
            executor=dg.in_process_executor,
        )
        self.defs = with_leakage_checks(defs, layout.splits, POLICY, checks=[CHECK], **layout.options)
        CURRENT["defs"] = location.defs = self.defs
        self.job = dg.build_reconstructable_job(__name__, "current_job", (location.io_manager.base_dir,))

    def deliver(self, held_out, audited=True):
        SENSORS["test"] = held_out
        if self.layout.reported:
            self.instance.report_runless_asset_event(dg.AssetMaterialization("windows"))
        selection = self.data | self.checks if audited else self.data.without_checks()
        for partition in self.layout.partitions if audited or not self.layout.reported else ():
            self.location.run(selection, partition_key=partition)

    def launch(self, again=None, **executor):
        tags = {"dagster/partition": self.layout.partitions[-1]} if any(self.layout.partitions) else {}
        config = {"execution": {"config": executor}}
        with dg.execute_job(self.job, self.instance, run_config=config, tags=tags, reexecution_options=again) as result:
            return Run(result)

    def starts_of_the_model_alone(self, earlier):
        options = {"instance": self.instance, "raise_on_error": False}
        elsewhere = dg.asset(name="model", deps=self.layout.reads)(lambda context: require_leakage_passed(context))
        by_hand = self.defs.resolve_implicit_global_asset_job_def()
        scheduled = self.defs.resolve_job_def(self.defs.resolve_schedule_def("nightly").job_name)
        return {
            "by hand": Run(by_hand.execute_in_process(asset_selection=[self.model.key], **options)),
            "on a schedule": Run(scheduled.execute_in_process(**options)),
            "as a re-executed step": self.launch(dg.ReexecutionOptions(earlier.run_id, ["model"])),
            "apart from the checks": Run(dg.materialize([self.defs.get_assets_def("model")], **options)),
            "in another code location": Run(dg.materialize([elsewhere], **options)),
        }


def trained(runs):
    return [way for way, run in runs.items() if "model" in run.built]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_model_trains_only_on_an_audited_and_honest_split(location, layout):
    project = Project(LAYOUTS[layout](), location)
    project.deliver("cd")
    honest = project.launch()
    runs = {"with its split": honest, **project.starts_of_the_model_alone(honest)}
    assert trained(runs) == list(runs)

    project.deliver("bc", audited=False)
    for way, run in project.starts_of_the_model_alone(honest).items():
        assert not run.built, way
        assert "Run the checks on" in run.errors, way

    leaky = project.launch()
    with_its_split = {
        "with its split": leaky,
        "in a retry": project.launch(dg.ReexecutionOptions.from_failure(leaky.run_id, location.instance)),
        "without waiting for the checks": project.launch(**NO_WAITING),
    }
    assert trained(with_its_split) == []
    for way, run in project.starts_of_the_model_alone(honest).items():
        assert not run.built, way
        assert "1 of 2 test ids in `sensor` is also in train" in run.errors, way

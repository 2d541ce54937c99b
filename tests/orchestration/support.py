"""Small tables, and a code location whose runs share an instance."""

import dagster as dg
import pandas as pd

from sensorleak_dagster import Policy, build_leakage_checks, with_leakage_checks

POLICY = Policy(entity="sensor", generalize_to="new_entities")
CHECK = "entity_overlap"


def readings(sensors, **columns):
    return pd.DataFrame({"sensor": list(sensors), "value": [ord(sensor) / 7 for sensor in sensors], **columns})


def labelled(train, test, **columns):
    return readings(train + test, split=["train"] * len(train) + ["test"] * len(test), **columns)


def entity_checks(splits, policy=POLICY, **options):
    return build_leakage_checks(splits, policy, checks=[CHECK], **options)


def source(name, sensors, **options):
    """An asset with the sensors that `sensors[name]` holds when it runs."""
    return dg.asset(name=name, **options)(lambda: readings(sensors[name]))


def consumer(*deps, name="model", **options):
    return dg.asset(name=name, deps=deps, **options)(lambda: dg.MaterializeResult())


class Run:
    def __init__(self, result):
        self.success = result.success
        self.run_id = result.run_id
        self.built = {event.asset_key.to_user_string() for event in result.get_asset_materialization_events()}
        self.results = result.get_asset_check_evaluations()
        failures = [event.step_failure_data.error for event in result.all_events if event.is_step_failure]
        self.errors = " ".join(error.message for error in failures)
        self.steps = [event.step_key for event in result.all_events if event.is_step_start]

    @property
    def statuses(self):
        """By asset, or by (asset, partition)."""
        places = [(result.asset_key.to_user_string(), result.partition) for result in self.results]
        assert len(set(places)) == len(places)
        return {
            place if place[1] else place[0]: result.metadata["status"].value
            for place, result in zip(places, self.results, strict=True)
        }


class Location:
    def __init__(self, instance, folder):
        self.instance = instance
        self.io_manager = dg.FilesystemIOManager(base_dir=str(folder))

    def define(self, assets, checks, **resources):
        self.defs = dg.Definitions(assets, asset_checks=checks, resources={"io_manager": self.io_manager, **resources})
        dg.Definitions.validate_loadable(self.defs)

    def guard(self, assets, splits, **options):
        defs = dg.Definitions(assets, resources={"io_manager": self.io_manager})
        self.defs = with_leakage_checks(defs, splits, POLICY, checks=[CHECK], **options)
        dg.Definitions.validate_loadable(self.defs)

    def run_unchecked(self, *keys, **options):
        return self.run(dg.AssetSelection.assets(*keys).without_checks(), **options)

    def run(self, selection="*", **options):
        selection = selection.split() if isinstance(selection, str) else selection
        job = dg.Definitions.merge(self.defs, dg.Definitions(jobs=[dg.define_asset_job("job", selection)]))
        return Run(
            job.resolve_job_def("job").execute_in_process(instance=self.instance, raise_on_error=False, **options)
        )

    def run_range(self, first, last, selection="*"):
        tags = {"dagster/asset_partition_range_start": first, "dagster/asset_partition_range_end": last}
        return self.run(selection, tags=tags)

    def latest(self, asset, check=CHECK):
        """What the UI shows for the check."""
        key = dg.AssetCheckKey(dg.AssetKey(asset), check)
        return self.instance.get_latest_asset_check_evaluation_record(key).evaluation

    def passed_by_partition(self, asset):
        """What Dagster has on record for each partition."""
        records = self.instance.event_log_storage.get_asset_check_partition_info(
            [dg.AssetCheckKey(dg.AssetKey(asset), CHECK)]
        )
        return {record.partition_key: record.latest_execution_status.value == "SUCCEEDED" for record in records}

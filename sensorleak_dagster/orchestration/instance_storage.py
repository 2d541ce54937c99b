"""What Dagster's public API does not offer of an instance's storage. Each function says what that API lacks."""

from collections.abc import Collection
from typing import Any

import dagster as dg

from sensorleak_dagster.orchestration.internals import Context


def partitions_with(instance: dg.DagsterInstance, key: dg.AssetKey, event: dg.DagsterEventType) -> Collection[str]:
    """The partitions that have such an event, in one query. The public calls page through every event."""
    return instance.get_latest_storage_id_by_partition(key, event).keys()


def is_being_checked(step: Any, keys: Collection[dg.AssetKey]) -> bool:
    """Whether another run that has started still owes a result on one of the assets."""

    def checks(run_id: str, event: dg.DagsterEventType) -> set[dg.AssetCheckKey]:
        logged: Any = [entry.get_dagster_event().event_specific_data for entry in step.instance.all_logs(run_id, event)]
        return {each.asset_check_key for each in logged if each.asset_key in keys}

    kinds = dg.DagsterEventType.ASSET_CHECK_EVALUATION_PLANNED, dg.DagsterEventType.ASSET_CHECK_EVALUATION
    started = dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED])
    others = set(step.instance.get_run_ids(started)) - {step.run_id}
    return any(checks(run_id, kinds[0]) - checks(run_id, kinds[1]) for run_id in others)


def stored_value(instance: dg.DagsterInstance, key: str) -> str | None:
    """From the instance's key-value store. A sensor's cursor is kept only if its tick ends in time."""
    return instance.daemon_cursor_storage.get_cursor_values({key}).get(key)


def store_value(instance: dg.DagsterInstance, key: str, value: str) -> None:
    instance.daemon_cursor_storage.set_cursor_values({key: value})


def drop_unpartitioned_plans(context: Context, keys: Collection[dg.AssetCheckKey]) -> None:
    """In a run that names no partition, Dagster plans a result for none, and shows it as failed when it never comes."""
    from dagster._core.storage.event_log import SqlEventLogStorage
    from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable as plans

    storage = context.instance.event_log_storage
    if keys and isinstance(storage, SqlEventLogStorage):
        ours = plans.c.run_id == context.run.run_id, plans.c.partition.is_(None), plans.c.execution_status == "PLANNED"
        with storage.index_connection() as connection:
            for key in keys:
                check = plans.c.asset_key == key.asset_key.to_string(), plans.c.check_name == key.name
                connection.execute(plans.delete().where(*ours, *check))


def evaluations_of_run(instance: dg.DagsterInstance, run_id: str) -> list[dg.AssetCheckEvaluation]:
    """A run's check results, which no public call returns."""
    entries = instance.all_logs(run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    return [entry.get_dagster_event().asset_check_evaluation_data for entry in entries]

"""What the five exact checks, with pictures, add to a Dagster run: `python -m benchmarks.dagster_overhead [ROWS]`.

They are set against an empty check that loads the same asset. Each step is a new process, so imports count.
A second table gives what the guard adds to a consumer that reads every partition of a split, on SQLite.
"""

import os
import sys
from statistics import median
from time import perf_counter

import dagster as dg

from benchmarks.speed.measuring import print_header, print_row
from benchmarks.speed.tables import ROLES, SHAPES

EXACT = ["temporal_order", "entity_overlap", "spatial_proximity", "window_overlap", "duplicate_rows"]
REPEATS = 3
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@dg.asset
def windows():
    make, _ = SHAPES[os.environ["BENCHMARK_SHAPE"]]
    return make(int(os.environ["BENCHMARK_ROWS"]))


def job_of(selection, checks=()):
    job = dg.define_asset_job("job", selection, executor_def=dg.multiprocess_executor)
    return dg.Definitions([windows], asset_checks=checks, jobs=[job]).resolve_job_def("job")


def build():
    return job_of([windows])


def empty_check():
    @dg.asset_check(asset=windows)
    def empty(table):
        return dg.AssetCheckResult(passed=len(table) > 0)

    return job_of(dg.AssetSelection.all_asset_checks(), [empty])


def leakage_checks():
    # Imported here, so that the empty check does not pay for it.
    from sensorleak_dagster import Policy, build_leakage_checks

    checks = build_leakage_checks(windows, Policy(**ROLES), checks=EXACT, blocking=False)
    return job_of(dg.AssetSelection.all_asset_checks(), checks)


def seconds(job, instance):
    with dg.execute_job(dg.reconstructable(job), instance, run_config=QUIET, raise_on_error=True) as result:
        assert sum(event.is_step_start for event in result.all_events) == 1
        assert not any("Not examined" in (check.description or "") for check in result.get_asset_check_evaluations())
        run = instance.get_run_record_by_id(result.run_id)
    return run.end_time - run.start_time


def guard_seconds(partitions):
    import pandas as pd

    from sensorleak_dagster import Policy, with_leakage_checks

    keys = [f"{number:05}" for number in range(partitions)]
    split = dg.asset(name="split", partitions_def=dg.StaticPartitionsDefinition(keys))(lambda: dg.MaterializeResult())
    model = dg.asset(name="model", deps=[split])(lambda: dg.MaterializeResult())
    table = pd.DataFrame({"sensor": ["a", "b"], "split": ["train", "test"]})
    policy, plain = Policy(entity="sensor", generalize_to="new_entities"), dg.Definitions([split, model])
    guarded = with_leakage_checks(plain, split, policy, checks="entity_overlap", load=lambda: table)
    every = {"dagster/asset_partition_range_start": keys[0], "dagster/asset_partition_range_end": keys[-1]}

    def run(defs, asset, **options):
        job, start = defs.resolve_implicit_global_asset_job_def(), perf_counter()
        job.execute_in_process(QUIET, instance, asset_selection=[asset.key], **options)
        return perf_counter() - start

    with dg.instance_for_test() as instance:
        run(guarded, split, tags=every)
        return [median(run(defs, model) for _ in range(REPEATS)) for defs in (plain, guarded)]


def main(rows=1_000_000):
    print_header("Split", "Rows", "Empty check (s)", "Five checks (s)", "Added (s)")
    for shape in ("honest", "random"):
        os.environ.update(BENCHMARK_SHAPE=shape, BENCHMARK_ROWS=str(rows))
        with dg.instance_for_test() as instance:
            seconds(build, instance)
            pairs = [(seconds(empty_check, instance), seconds(leakage_checks, instance)) for _ in range(REPEATS)]
        empty, audited = map(median, zip(*pairs, strict=True))
        print_row(shape, f"{rows:,}", empty, audited, audited - empty)
    print_header("Partitions read", "Unguarded run (s)", "Guarded run (s)", "Added (s)")
    for partitions in (1, 100, 1_000):
        plain, guarded = guard_seconds(partitions)
        print_row(f"{partitions:,}", plain, guarded, guarded - plain)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""Materializes the example and prints its findings. Exits 0 if the leaky split is caught and the honest ones pass."""

import logging
import os
import sys
from textwrap import indent

import dagster as dg

from example_project.air_quality import days
from example_project.definitions import defs
from sensorleak_dagster import Finding, Report


def run(instance: dg.DagsterInstance, job: str, **options) -> dg.ExecuteInProcessResult:
    print(f"Running {job} ...", flush=True)
    quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    return defs.resolve_job_def(job).execute_in_process(quiet, instance, raise_on_error=False, **options)


def show(result: dg.ExecuteInProcessResult, split: str, model: str) -> tuple[Report, bool]:
    """Print the findings on `split` and what became of `model`. Gives the former, and whether the latter trained."""
    checks = [check for check in result.get_asset_check_evaluations() if check.asset_key == dg.AssetKey(split)]
    report = Report([Finding(**check.metadata["finding"].value) for check in checks])
    trained = result.asset_materializations_for_node(model)
    scores = [
        f"{name} {score.value:.2f}" for each in trained for name, score in each.metadata.items() if name != "path"
    ]
    print(f"\n{split}\n{indent(str(report), '  ')}\n")
    print(f"  {model} trained: {', '.join(scores)}." if trained else f"  {model} did not train.")
    return report, bool(trained)


def main() -> int:
    logging.getLogger("dagster").setLevel(logging.ERROR)
    with dg.DagsterInstance.get() if "DAGSTER_HOME" in os.environ else dg.DagsterInstance.ephemeral() as instance:
        watch = run(instance, "smartwatch")
        air = run(instance, "air_quality", partition_key=days.get_last_partition_key())
    leaky, leaky_trained = show(watch, "random_split", "random_model")
    honest = [show(watch, "subject_split", "subject_model"), show(air, "daily_split", "pm25_model")]

    caught = any(finding.status == "leak" for finding in leaky.findings) and not leaky_trained
    if caught and all(report.passed and trained for report, trained in honest):
        print("\nThe leaky split was caught, and the honest ones passed. `make ui` shows these runs in Dagster.")
        return 0
    print("\nThat is not the expected outcome. `make ui` shows the logs of these runs.")
    return 1


if __name__ == "__main__":
    sys.exit(main())

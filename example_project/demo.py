"""Materializes the example and prints its findings. Exits 0 if the leaky splits are caught and the honest ones pass."""

import logging
import os
import sys
from textwrap import fill

import dagster as dg

from example_project.air_quality import days
from example_project.definitions import defs
from sensorleak_dagster import Finding


def run(instance: dg.DagsterInstance, job: str, **options) -> dg.ExecuteInProcessResult:
    quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    return defs.resolve_job_def(job).execute_in_process(quiet, instance, raise_on_error=False, **options)


def say(text: str) -> None:
    print(fill(text, 100, initial_indent="  ", subsequent_indent="    "), flush=True)


def show(result: dg.ExecuteInProcessResult, split: str, model: str) -> tuple[set[str], bool]:
    """Print the findings on `split` and what became of `model`. Gives the failing statuses, and whether it trained."""
    checks = [check for check in result.get_asset_check_evaluations() if check.asset_key == dg.AssetKey(split)]
    # A combined check holds several.
    stored = [
        each.metadata["findings"].value if "findings" in each.metadata else [each.metadata["finding"].value]
        for each in checks
    ]
    findings = [Finding(**finding) for some in stored for finding in some]
    failed = [finding for finding in findings if not finding.passed]
    print(f"\n{split}: {len(failed)} of {len(findings)} checks failed")
    for finding in failed:
        say(f"{finding.check}: {finding.status} ({finding.severity}). {finding.summary} {finding.remedy}")
    for title, applies in (("Passed", True), ("Not applicable", False)):
        if names := [each.check for each in findings if each.passed and each.coverage.applies == applies]:
            say(f"{title}: {', '.join(names)}.")
    trained = result.asset_materializations_for_node(model)
    scores = [f"{name} {each.value:.2f}" for done in trained for name, each in done.metadata.items() if name != "path"]
    say(f"{model} trained: {', '.join(scores)}." if trained else f"{model} did not train.")
    return {finding.status for finding in failed}, bool(trained)


def main() -> int:
    # `make_split` warns of the rows that it drops, which would break up the findings.
    logging.getLogger("sensorleak_dagster").setLevel(logging.ERROR)
    with dg.DagsterInstance.get() if "DAGSTER_HOME" in os.environ else dg.DagsterInstance.ephemeral() as instance:
        print("Running the smartwatch pipeline, which draws its random split twice ...", flush=True)
        run(instance, "smartwatch", asset_selection=[dg.AssetKey("windows"), dg.AssetKey("random_split")])
        watch = run(instance, "smartwatch")
        failures, trained = show(watch, "random_split", "random_model")
        honest = [show(watch, "subject_split", "subject_model")]
        raw_failures, raw_trained = show(watch, "X_train", "raw_model")

        print("\nMaterializing random_model by itself ...", flush=True)
        by_hand = run(instance, "smartwatch", asset_selection=[dg.AssetKey("random_model")])
        trained |= by_hand.success
        for failure in by_hand.get_step_failure_events():
            say(" ".join(failure.step_failure_data.error.message.splitlines()[:2]).partition(": ")[2])

        print("\nRunning the air-quality pipeline for yesterday ...", flush=True)
        air = run(instance, "air_quality", partition_key=days.get_last_partition_key())
        honest.append(show(air, "daily_split", "pm25_model"))

        print("\nRunning the river pipeline, whose cleaning step reads ahead ...", flush=True)
        by_replay = show(run(instance, "river"), "river_split", "river_model")

    caught = failures == {"leak"} and "leak" in raw_failures and not (trained or raw_trained)
    if caught and by_replay == ({"leak"}, False) and all(outcome == (set(), True) for outcome in honest):
        print("\nThe leaky splits were caught, and the honest ones passed. `make ui` shows these runs in Dagster.")
        return 0
    print("\nThat is not the expected outcome. `make ui` shows the logs of these runs.")
    return 1


if __name__ == "__main__":
    sys.exit(main())

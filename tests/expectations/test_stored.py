"""What users keep in their GX projects: it must go on working, and never pass by being dropped."""

import json
import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import great_expectations as gx
import pytest
import yaml

from sensorleak_dagster import Policy
from sensorleak_dagster import expectations as sle
from sensorleak_dagster.expectations.base import LeakageExpectation
from tests.expectations.support import POLICY, audited, findings, readings

# GX stores only the values that differ from these. Entries may be added, but never changed.
DEFAULTS = {
    "split": "split",
    "time_scope": "global",
    "gap": 0,
    "horizon": 0,
    "radius_km": 1.0,
    "max_scorings": 3,
    "on_missing": "unchecked",
    "named": True,
    **dict.fromkeys(["order", "fold", "time", "time_format", "entity", "stream", "lat", "lon", "window_start"]),
    **dict.fromkeys(["window_end", "target", "batch", "features", "ignore", "known_at", "row_id", "generalize_to"]),
    **dict.fromkeys(["severities", "tolerances"]),
}


@pytest.fixture
def context(tmp_path):
    return gx.get_context(mode="file", project_root_dir=tmp_path)


def run_without_import(folder):
    script = """
import great_expectations as gx, pandas as pd
context = gx.get_context(mode="file", project_root_dir=".")
context.suites.get("leakage").save()
result = context.checkpoints.get("leakage").run({"dataframe": pd.read_parquet("data.parquet")})
print(result.success, *(len(each.results) for each in result.run_results.values()))
"""
    readings().to_parquet(folder / "data.parquet")
    (folder / "run.py").write_text(script)
    return subprocess.run([sys.executable, "run.py"], cwd=folder, capture_output=True, text=True)


def test_a_stored_suite_keeps_its_meaning(context, validate, tmp_path):
    shutil.copy(Path(__file__).with_name("stored_suite.json"), tmp_path / "gx/expectations/stored.json")
    result = validate(context.suites.get("stored"), readings(), expectation_parameters={"radius": 2})
    assert {check: (f["status"], f["severity"], f["affected_rows"]) for check, f in findings(result).items()} == {
        "entity_overlap": ("leak", "warn", 30),
        "temporal_order": ("leak", "error", 25),
        "spatial_proximity": ("leak", "error", 30),
        "window_overlap": ("leak", "error", 30),
        "duplicate_rows": ("allowed", "error", 1),
    }


def test_defaults_and_names_never_change():
    own = sle.ExpectSplitsToBeTimeOrdered().dict(exclude=set(LeakageExpectation.__fields__))
    assert own == DEFAULTS
    stored = json.loads(Path(__file__).with_name("stored_types.json").read_text())
    assert {name: sle.generated.EXPECTATIONS[name].expectation_type for name in stored} == stored


def test_any_policy_survives_storage(context, frames):
    policy = POLICY.replace(
        entity=[("sensor", "lon"), "lat"],
        order=("train", "test"),
        gap=timedelta(minutes=90),
        features=readings().columns[5:8],
        tolerances={"duplicate_rows": 0.5},
    )
    sle.build_leakage_checkpoint(context, frames, policy, actions=[])
    (result,) = context.checkpoints.get("leakage").run({"dataframe": readings()}).run_results.values()
    assert findings(result) == audited(readings(), policy)


def test_fields_are_stored_in_any_form_that_a_policy_takes(context, frames):
    expectation = sle.ExpectSplitsToBeLeakFree(
        time="time", gap=timedelta(hours=2), features=readings().columns[5:8], checks=("temporal_order",)
    )
    suite = gx.ExpectationSuite("suite", [expectation])
    context.suites.add(suite)
    result = gx.ValidationDefinition(name="v", data=frames, suite=suite).run(
        batch_parameters={"dataframe": readings(False)}
    )
    assert findings(result)["temporal_order"]["affected_rows"] == 2


def test_building_a_checkpoint_again_replaces_it(context, frames):
    outcomes = [
        sle.build_leakage_checkpoint(context, frames, policy, checks="temporal_order", actions=[])
        .run({"dataframe": readings(False)})
        .success
        for policy in (Policy(time="time"), Policy(time="time", gap="2h"))
    ]
    assert outcomes == [True, False]
    assert len(context.checkpoints.all()) == 1


def test_a_project_imports_the_package_by_itself(context, frames, tmp_path):
    sle.build_leakage_checkpoint(context, frames, POLICY, checks=["temporal_order", "entity_overlap"], actions=[])
    done = run_without_import(tmp_path)
    assert done.stdout.split() == ["False", "2"], done.stderr


def test_a_checkpoint_moved_to_another_project_is_refused_without_the_import(context, frames, tmp_path):
    sle.build_leakage_checkpoint(context, frames, POLICY, actions=[])
    path = tmp_path / "gx/great_expectations.yml"
    project = yaml.safe_load(path.read_text())
    del project["stores"]["sensorleak"]
    path.write_text(yaml.safe_dump(project))
    done = run_without_import(tmp_path)
    assert done.returncode != 0
    assert "import sensorleak_dagster.expectations first" in done.stderr.splitlines()[-1]

"""What users keep in their GX projects: it must go on working, and never pass by being dropped."""

import json
import shutil
import subprocess
import sys
from datetime import date, timedelta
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
    **dict.fromkeys(["severities", "tolerances", "file", "accepted"]),
}


@pytest.fixture
def context(tmp_path):
    return gx.get_context(mode="file", project_root_dir=tmp_path)


def run_without_import(script, folder):
    """Gives the lines that the script prints."""
    readings().to_parquet(folder / "data.parquet")
    (folder / "run.py").write_text(f"import great_expectations as gx, pandas as pd\n{script}")
    done = subprocess.run([sys.executable, "run.py"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def mixed_suite(name):
    return gx.ExpectationSuite(name, [gx.expectations.ExpectColumnToExist(column="split"), disjoint()])


def disjoint():
    return sle.ExpectSplitsToHaveDisjointEntities(entity="sensor")


def plain_suite(context):
    return context.suites.add(gx.ExpectationSuite("leakage", [gx.expectations.ExpectColumnToExist(column="split")]))


def saved(context):
    suite = plain_suite(context)
    suite.expectations.append(disjoint())
    suite.save()


def validation(context):
    frames = context.data_sources.add_pandas("pandas").add_dataframe_asset("frame")
    whole = frames.add_batch_definition_whole_dataframe("all")
    return gx.ValidationDefinition(name="leakage", data=whole, suite=mixed_suite("leakage"))


def after_opening_another_project(context):
    gx.get_context(mode="ephemeral")
    context.suites.add(mixed_suite("leakage"))


WAYS_TO_STORE = {
    "add": lambda context: context.suites.add(mixed_suite("leakage")),
    "add_or_update": lambda context: [plain_suite(context), context.suites.add_or_update(mixed_suite("leakage"))],
    "add_expectation": lambda context: plain_suite(context).add_expectation(disjoint()),
    "save": saved,
    "validation": lambda context: context.validation_definitions.add_or_update(validation(context)),
    "checkpoint": lambda context: context.checkpoints.add_or_update(
        gx.Checkpoint(name="leakage", validation_definitions=[validation(context)])
    ),
    "not_current": after_opening_another_project,
}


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


@pytest.mark.parametrize(
    ("rows", "days", "status"), [(30, 9, "allowed"), (29, 9, "leak"), (30, -9, "leak")], ids=["met", "more", "ended"]
)
def test_an_accepted_finding_survives_storage(context, tmp_path, rows, days, status):
    entry = {"check": "entity_overlap", "rows": rows, "reason": "a pilot", "until": date.today() + timedelta(days)}
    policy = Policy(entity="sensor", generalize_to="new_entities", accepted=[entry])
    context.suites.add(sle.build_leakage_suite(policy, checks="entity_overlap", name="built"))
    by_hand = sle.ExpectSplitsToHaveDisjointEntities(entity="sensor", accepted=[entry])
    context.suites.add(gx.ExpectationSuite("by_hand", [by_hand]))

    reopened = gx.get_context(mode="file", project_root_dir=tmp_path)
    batch = reopened.data_sources.pandas_default.read_dataframe(readings())
    for name in ("built", "by_hand"):
        result = batch.validate(reopened.suites.get(name))
        finding = findings(result)["entity_overlap"]
        assert (finding["status"], result.success) == (status, status == "allowed")
        assert ("a pilot" in finding["summary"]) == result.success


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


def test_however_it_was_stored_a_suite_is_refused_or_whole_without_the_import(tmp_path):
    for way, store in WAYS_TO_STORE.items():
        store(gx.get_context(mode="file", project_root_dir=tmp_path / way))
        assert "sensorleak" in yaml.safe_load((tmp_path / way / "gx/great_expectations.yml").read_text())["stores"]
        gx.get_context(mode="file", project_root_dir=tmp_path / f"copy_of_{way}")
        shutil.copy(tmp_path / way / "gx/expectations/leakage.json", tmp_path / f"copy_of_{way}/gx/expectations")
    # The copies come first, since opening one of the other projects imports the package for good.
    script = f"""
for way in {list(WAYS_TO_STORE)}:
    try:
        gx.get_context(mode="file", project_root_dir="copy_of_" + way).suites.get("leakage")
    except Exception as error:
        print("import sensorleak_dagster.expectations first" in str(error))
for way in {list(WAYS_TO_STORE)}:
    context = gx.get_context(mode="file", project_root_dir=way)
    context.suites.get("leakage").save()
    batch = context.data_sources.pandas_default.read_parquet("data.parquet")
    print(*sorted(result.success for result in batch.validate(context.suites.get("leakage")).results))
"""
    assert run_without_import(script, tmp_path) == ["True"] * len(WAYS_TO_STORE) + ["False True"] * len(WAYS_TO_STORE)


def test_a_built_checkpoint_runs_without_the_import(context, frames, tmp_path):
    sle.build_leakage_checkpoint(context, frames, POLICY, checks=["temporal_order", "entity_overlap"], actions=[])
    script = """
checkpoint = gx.get_context(mode="file", project_root_dir=".").checkpoints.get("leakage")
result = checkpoint.run({"dataframe": pd.read_parquet("data.parquet")})
print(result.success, *(len(each.results) for each in result.run_results.values()))
"""
    assert run_without_import(script, tmp_path) == ["False 2"]


def test_a_suite_with_a_check_of_a_later_release_is_refused(context, tmp_path):
    context.suites.add(mixed_suite("leakage"))
    file = tmp_path / "gx/expectations/leakage.json"
    file.write_text(file.read_text().replace(disjoint().expectation_type, "expect_something_new"))
    with pytest.raises(gx.exceptions.ExpectationNotFoundError, match="expect_something_new"):
        context.suites.get("leakage")


def test_a_project_changes_only_when_it_stores_a_leakage_expectation(context, validate, tmp_path):
    plain_suite(context)
    validate(mixed_suite("unsaved"), readings())
    assert [
        file for file in (tmp_path / "gx").rglob("*.*") if file.is_file() and b"sensorleak" in file.read_bytes()
    ] == []

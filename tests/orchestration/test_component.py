import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from textwrap import dedent, indent
from uuid import uuid4

import dagster as dg
import pytest

from sensorleak_dagster import LeakageChecksComponent
from tests.orchestration.support import CHECK, Run, labelled

TYPE = "sensorleak_dagster.LeakageChecksComponent"
ASSETS = """
import dagster as dg
from tests.orchestration.support import labelled, readings

train = dg.asset(name="train", key_prefix="data")(lambda: readings("ab"))
test = dg.asset(name="test", key_prefix="data")(lambda: readings("bc"))
model = dg.asset(name="model", deps=[train])(lambda: 1)
y_train, y_test = (dg.asset(name=name)(lambda: [0, 1]) for name in ("y_train", "y_test"))
windows = dg.asset(name="windows", partitions_def=dg.StaticPartitionsDefinition(["north"]))(lambda: None)

def read(partition_key):
    return labelled("ab", "bc")
"""


class Project:
    def __init__(self, root):
        self.root, self.name = root, f"project_{uuid4().hex}"
        self.defs = root / self.name / "defs"
        self.defs.mkdir(parents=True)
        for folder in (self.defs, self.defs.parent):
            (folder / "__init__.py").touch()
        (self.defs / "assets.py").write_text(ASSETS)
        (root / "pyproject.toml").write_text(
            f'[tool.dg]\ndirectory_type = "project"\n[tool.dg.project]\nroot_module = "{self.name}"\n'
        )

    def load(self, attributes):
        (self.defs / "leakage").mkdir()
        (self.defs / "leakage" / "defs.yaml").write_text(f"type: {TYPE}\nattributes:{indent(dedent(attributes), '  ')}")
        defs = dg.components.load_defs(import_module(f"{self.name}.defs"), self.root)
        dg.Definitions.validate_loadable(defs)
        return defs

    def dg(self, *arguments):
        command = [Path(sys.executable).with_name("dg"), *arguments]
        done = subprocess.run(command, cwd=self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{Path(__file__).parents[2]}")
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    monkeypatch.setenv("DAGSTER_DG_UPDATE_CHECK_ENABLED", "0")
    (tmp_path / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
    return Project(tmp_path)


def materialize(defs, selection, **options):
    return Run(dg.materialize([*defs.assets, *defs.asset_checks], selection=selection, raise_on_error=False, **options))


def test_yaml_blocks_the_model_on_a_leak(project, location, monkeypatch):
    monkeypatch.setenv("ENTITY", "sensor")
    defs = project.load("""
        splits: {train: data/train, test: data/test}
        policy: {entity: "{{ env.ENTITY }}", generalize_to: new_entities}
        checks: [entity_overlap]
    """)
    run = materialize(defs, ["data/train", "data/test", "model"], instance=location.instance)
    assert run.statuses == {"data/train": "leak", "data/test": "leak"}
    assert "model" not in run.built
    assert not defs.sensors, "no asset is external"
    by_hand = materialize(defs, ["model"], instance=location.instance)
    assert (by_hand.built, "is also in train" in by_hand.errors) == (set(), True)


def test_dagsters_context_for_tests_imports_nothing_from_the_working_directory(location, tmp_path, monkeypatch):
    (tmp_path / "unrelated.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    attributes = {"splits": "windows", "policy": {"entity": "sensor"}, "checks": [CHECK]}
    component = LeakageChecksComponent.from_attributes_dict(attributes=attributes)
    checks = component.build_defs(dg.ComponentTree.for_test().load_context).asset_checks
    location.define([dg.asset(name="windows")(lambda: labelled("ab", "bc"))], checks)
    assert location.run().statuses == {"windows": "leak"}


def test_partitions_are_found_and_a_loader_is_imported(project):
    defs = project.load(f"""
        splits: windows
        policy: {{entity: sensor, generalize_to: new_entities}}
        checks: [entity_overlap]
        blocking: false
        load: {project.name}.defs.assets:read
    """)
    run = materialize(defs, ["windows"], partition_key="north")
    assert (run.success, run.statuses) == (True, {("windows", "north"): "leak"})


def test_history_and_its_scorer(project):
    defs = project.load(f"""
        splits: {{train: data/train, test: data/test}}
        policy: {{entity: sensor}}
        checks: [split_churn, holdout_reuse]
        history: {project.root}/history
        scored_by: model
    """)
    run = materialize(defs, ["data/train", "data/test", "model"])
    filed = {(result.asset_key.path[-1], result.check_name) for result in run.results}
    assert {("test", "split_churn"), ("model", "holdout_reuse")} <= filed


@pytest.mark.parametrize(
    ("right", "wrong", "line", "advice"),
    [
        ("data/test", "data/tset", 5, "Did you mean `data/test`"),
        ("entity:", "entitty:", 8, "Did you mean `entity`"),
        ("new_entities", "new_entity", 9, "Did you mean `new_entities`"),
        ("entity_overlap", "entity_overlaps", 10, "Did you mean `entity_overlap`"),
        ("blocking: true", "split_partitions: true", 11, "given twice"),
        ("blocking: true", "model: nowhere:forest", 11, "No module named 'nowhere'"),
        ("blocking: true", "load: nowhere:read", 11, "No module named 'nowhere'"),
    ],
)
def test_errors_name_the_line(project, right, wrong, line, advice):
    attributes = """
        splits:
          train: data/train
          test: data/test
        policy:
          split: split
          entity: sensor
          generalize_to: new_entities
        checks: [entity_overlap]
        blocking: true
    """
    with pytest.raises(Exception, match=r"defs\.yaml|leakage") as raised:
        project.load(attributes.replace(right, wrong))
    message = f"{raised.value} {raised.value.__cause__}"
    assert f"defs.yaml:{line}" in message
    assert advice in message


def test_dg_lists_scaffolds_and_checks_the_component(project):
    listed = json.loads(project.dg("list", "components", "--json"))
    assert "LeakageChecksComponent" in str(listed)
    project.dg("scaffold", "defs", "LeakageChecksComponent", "leakage")
    _, attributes = (project.defs / "leakage" / "defs.yaml").read_text().split("\n", 1)
    assert "generalize_to" in attributes
    (project.defs / "by_short_name").mkdir()
    (project.defs / "by_short_name" / "defs.yaml").write_text(f"type: {TYPE}\n{attributes}")
    project.dg("check", "yaml")


def test_a_selection_files_one_check_on_each_split(project):
    defs = project.load("""
        splits: key:"data/*"
        policy: {entity: sensor, generalize_to: new_entities}
        checks: [entity_overlap]
    """)
    run = materialize(defs, ["data/train", "data/test", "model"])
    assert (run.statuses, "model" in run.built) == ({"data/train": "leak", "data/test": "leak"}, False)
    assert {result.check_name for result in run.results} == {"leakage"}


def test_a_side_may_list_its_inputs_and_labels(project):
    defs = project.load("""
        splits: {train: [data/train, y_train], test: [data/test, y_test]}
        policy: {entity: sensor}
        checks: [entity_overlap, target_leakage]
        combined: true
    """)
    keys = ["data/train", "data/test", "y_train", "y_test"]
    assert materialize(defs, keys).statuses == dict.fromkeys(keys, "leak")


def test_steps_to_replay_are_named_by_key(project):
    (project.defs / "steps.py").write_text("from tests.orchestration.test_replay import cleaned, raw, split")
    defs = project.load("\nsplits: split\npolicy: {time: time}\nreplay: [cleaned, split]")
    assert dg.AssetCheckKey(dg.AssetKey("split"), "pipeline_replay") in defs.resolve_asset_graph().asset_check_keys

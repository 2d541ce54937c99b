"""The recipe of docs/warehouses.md, on a real dbt project."""

import os
import re
import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest

from sensorleak_dagster import LeakageInputError, with_leakage_checks
from tests.orchestration.support import CHECK, POLICY, consumer, entity_checks

dagster_dbt = pytest.importorskip("dagster_dbt", reason="dbt is tested on pandas 2")

PAGE = Path(__file__).parents[2] / "docs" / "warehouses.md"
SIDE = "{{{{ config(tags='split') }}}} SELECT sensor FROM {{{{ ref('readings') }}}} WHERE side = '{}'"
FILES = {
    "dbt_project.yml": "{name: plant, profile: plant, models: {+materialized: table}}",
    "profiles.yml": "plant: {target: dev, outputs: {dev: {type: duckdb, path: warehouse.duckdb}}}",
    "models/readings.sql": "FROM (VALUES ('a', 'train'), ('{{ env_var('TESTED', 'b') }}', 'test')) t(sensor, side)",
    "models/train.sql": SIDE.format("train"),
    "models/test.sql": SIDE.format("test"),
    "models/features.sql": "FROM {{ ref('train') }}",
    "models/schema.yml": "models: [{name: train, columns: [{name: sensor, data_tests: [not_null]}]}]",
}


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The names that the page's example defines."""
    folder = tmp_path_factory.mktemp("dbt")
    (folder / "models").mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("DO_NOT_TRACK", "1")
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        subprocess.run(["dbt", "parse", "--quiet"], check=True)
        exec(re.search(r"^```py\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE)[1], names := {})
        yield names


def test_a_leak_stops_the_models_that_read_it_and_the_database_is_left_unlocked(page, location, monkeypatch):
    location.defs = page["defs"]
    monkeypatch.setenv("TESTED", "a")
    run = location.run()
    assert run.built == {"readings", "train", "test"}
    assert [location.latest(side).metadata["status"].value for side in ("train", "test")] == ["leak"] * 2
    assert "Not run, to keep it from reading a leaky split" in location.run("features").errors

    monkeypatch.setenv("TESTED", "b")
    run = location.run()
    assert (run.success, run.built) == (True, {"readings", "train", "test", "features"})
    assert location.latest("train", "not_null_train_sensor").passed


def test_a_selection_of_models_guards_a_python_asset(page, location):
    @dagster_dbt.dbt_assets(manifest="target/manifest.json", exclude="features")
    def models(): ...

    selection = dagster_dbt.build_dbt_asset_selection([models], "tag:split")
    location.guard([models, consumer("train")], selection, load=page["load"])
    checked = {key.asset_key.path[0] for checks in location.defs.asset_checks for key in checks.check_keys}
    assert checked == {"train", "test"}
    assert "has not been examined by `leakage`" in location.run("model").errors


def test_a_reader_in_the_same_dbt_build_is_refused(page):
    @dagster_dbt.dbt_assets(manifest="target/manifest.json")
    def models(): ...

    refusal = "`features` reads `train`.* second `@dbt_assets`"
    with pytest.raises(LeakageInputError, match=refusal):
        with_leakage_checks(dg.Definitions([models]), {"train": "train", "test": "test"}, POLICY, checks=[CHECK])
    with pytest.raises(LeakageInputError, match=refusal):
        dg.Definitions.validate_loadable(dg.Definitions([models], asset_checks=entity_checks("train")))

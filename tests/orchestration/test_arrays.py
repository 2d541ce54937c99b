"""Splits that are held as arrays."""

import dagster as dg
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from sensorleak_dagster import Policy, with_leakage_checks
from tests.orchestration.support import consumer

RANDOM = np.random.default_rng(0)
X = sliding_window_view(RANDOM.normal(size=(1000, 2)), 20, axis=0)[::10].transpose(0, 2, 1)
Y = RANDOM.integers(2, size=len(X))
# Neighbouring windows share half their samples.
ARRAYS = {"X_train": X[::2], "X_test": X[1::2], "y_train": Y[::2], "y_test": Y[1::2]}
CHECK = "shared_samples"


def guard(location, assets, splits, policy=None, **options):
    defs = dg.Definitions(assets, resources={"io_manager": location.io_manager})
    location.defs = with_leakage_checks(defs, splits, policy or Policy(), **options)


def holding(name, value):
    return dg.asset(name=name)(lambda: value)


def saved(folder):
    np.savez(folder / "split.npz", **ARRAYS)
    return folder / "split.npz"


@pytest.mark.parametrize("container", [lambda _: ARRAYS, lambda _: list(ARRAYS.values()), saved])
def test_one_asset_holds_all_arrays(location, tmp_path, container):
    guard(location, [holding("windows", container(tmp_path)), consumer("windows")], "windows", checks=CHECK)
    run = location.run()
    assert (run.statuses, run.built) == ({"windows": "leak"}, {"windows"})


def test_an_asset_for_each_pair(location):
    sides = {side: holding(side, (ARRAYS[f"X_{side}"], ARRAYS[f"y_{side}"])) for side in ("train", "test")}
    guard(location, list(sides.values()), sides, checks=CHECK)
    assert location.run().statuses == {"train": "leak", "test": "leak"}


@pytest.mark.parametrize("form", ["assets", "keys", "multi_asset", "selection"])
def test_four_assets_are_one_split_with_y_as_its_target(location, form):
    assets = {name: holding(name, value) for name, value in ARRAYS.items()}
    splits = {
        "assets": {side: [assets[f"X_{side}"], assets[f"y_{side}"]] for side in ("train", "test")},
        "keys": {side: [f"y_{side}", f"X_{side}"] for side in ("train", "test")},
        "multi_asset": dg.multi_asset(name="cut", outs={name: dg.AssetOut() for name in ARRAYS})(
            lambda: tuple(ARRAYS.values())
        ),
        "selection": dg.AssetSelection.assets(*ARRAYS),
    }[form]
    defined = [splits] if form == "multi_asset" else assets.values()
    guard(location, [*defined, consumer("y_train")], splits, checks=[CHECK, "target_leakage"], combined=False)
    run = location.run()
    found = {(each.asset_key.path[0], each.check_name): each.metadata["status"].value for each in run.results}
    assert found == {(name, CHECK): "leak" for name in ARRAYS} | {(name, "target_leakage"): "clean" for name in ARRAYS}
    assert f"`y_train` failed `{CHECK}`" in location.run("model").errors


def test_a_list_of_strings_is_still_one_key(location):
    sides = [dg.AssetSpec(["data", side]) for side in ("train", "test")]
    guard(location, sides, {"train": ["data", "train"], "test": ["data", "test"]}, checks=CHECK)
    assert {key.asset_key for key in location.defs.asset_checks[0].check_keys} == {side.key for side in sides}


def test_a_further_asset_takes_the_role_that_the_policy_gives_its_name(location):
    values = {"subject": np.arange(50) % 5, "windows": X[:50], "classes": Y[:50]}
    sides = {side: [holding(f"{name}_{side}", value) for name, value in values.items()] for side in ("train", "test")}
    guard(location, [*sides["train"], *sides["test"]], sides, Policy(entity="subject"), checks="entity_overlap")
    assert "5 of 5 test ids in `subject`" in location.run().results[0].description


@pytest.mark.parametrize("severity", ["warn", "error"])
def test_labels_that_turn_up_at_run_time_are_examined(location, severity):
    features = np.column_stack([RANDOM.normal(size=(200, 2)), labels := RANDOM.integers(2, size=200)])
    split = {"train": (features[:150], labels[:150]), "test": (features[150:], labels[150:])}
    policy = Policy(severities={"target_leakage": severity})
    guard(location, [holding("windows", split), consumer("windows")], "windows", policy)
    run = location.run()
    [failed] = [result for result in run.results if not result.passed]
    assert failed.metadata["finding"].value["check"] == "target_leakage"
    assert "set `target` to `y`" in failed.description
    assert ("model" in run.built) == (severity == "warn")

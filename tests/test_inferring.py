"""An audit with no policy, and the policy that is proposed."""

import shlex

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner
from sklearn.model_selection import GroupKFold, train_test_split

from sensorleak_dagster import Policy, audit, cli, make_split
from tests.support import fifth


def readings(offset=0.0, memory=0.0):
    """Twenty sensors. `offset` tells them apart, and `memory` makes each reading follow the one before."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(100, 20, 4))
    for hour in range(1, 100):
        values[hour] = memory * values[hour - 1] + np.sqrt(1 - memory**2) * values[hour]
    values = (values + offset * rng.normal(size=(20, 4))).transpose(1, 0, 2).reshape(-1, 4)
    return pd.DataFrame(values, columns=["sensor_1", "sensor_2", "charge_time", "wind"]).assign(
        sensor_id=np.repeat([f"s{each}" for each in range(20)], 100),
        timestamp=np.tile(pd.date_range("2026", periods=100, freq="h"), 20),
        label=rng.integers(2, size=2000),
    )


def failures(report):
    return {found.check: found.severity for found in report.findings if not found.passed}


def test_a_proposal_gives_the_reason_for_each_role():
    table = (
        fifth(readings())
        .rename(columns={"split": "fold_name"})
        .assign(Latitude=52.5, Longitude=13.4, plate=np.arange(2000) % 7)
    )
    table = table.assign(start=table.timestamp, end=table.timestamp + pd.Timedelta("1h"))
    policy = Policy.suggest(table)
    roles = {"time": "timestamp", "entity": "sensor_id", "target": "label", "batch": "plate", "split": "fold_name"}
    assert policy == Policy(**roles, lat="Latitude", lon="Longitude", window_start="start", window_end="end")
    assert policy.reasons.keys() == policy.to_dict().keys()
    assert "20 values" in policy.reasons["entity"]
    assert eval(repr(policy)) == policy
    assert Policy.suggest(readings(), target="wind").target == "wind"
    assert Policy.suggest(readings().rename(columns={"sensor_id": "origin"})).entity == ("origin",)


def test_readings_with_telling_names_get_no_role():
    table = readings().rename(columns={"sensor_1": "x", "sensor_2": "y", "wind": "sensor"}).iloc[:, :4]
    assert Policy.suggest(table.assign(id=range(2000))) == Policy()


def test_roles_that_the_values_do_not_bear_out_raise_no_alarm():
    report = audit(train_test_split(readings(), random_state=0))
    assert report.passed
    assert report["entity_overlap"].status == report["temporal_order"].status == "allowed"
    assert all(name in report.notes[0] for name in ("`sensor_id`", "`timestamp`", "`label`"))


@pytest.mark.parametrize(("kind", "check"), [({"offset": 3}, "entity_overlap"), ({"memory": 0.97}, "temporal_order")])
def test_a_role_that_shows_in_the_values_warns_and_one_step_cures_it(kind, check):
    data = readings(**kind).query("sensor_id == 's0' or @kind.get('offset', 0) > 0")
    report = audit(parts := train_test_split(data, random_state=0))
    assert failures(report)[check] == "warn"
    assert set(failures(report).values()) == {"warn"}
    names = {"data": parts, "Policy": Policy, "make_split": make_split}
    exec(report.next_steps[0].code, names)
    assert audit(names["data"], names["policy"]).passed
    assert audit(names["data"]).passed


def test_an_honest_split_shows_its_goal():
    data = readings(offset=3, memory=0.9)
    by_time = audit({"train": data[data.timestamp < "2026-01-04"], "test": data[data.timestamp >= "2026-01-04"]})
    assert (by_time.passed, by_time.policy.goals) == (True, ("future",))
    by_sensor = audit(data, cv=GroupKFold(3).split(data, groups=data.sensor_id))
    assert (by_sensor.passed, by_sensor.policy.goals) == (True, ("new_entities",))


def test_a_leak_that_needs_no_role_is_still_an_error():
    data = readings()
    assert failures(audit({"train": data, "test": data[::9]}))["duplicate_rows"] == "error"
    assert failures(audit(fifth(data.assign(wind=data.label * 2.5))))["target_leakage"] == "warn"


def test_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = readings(offset=3).rename(columns={"label": "no"})
    for name, part in zip(("train", "test"), train_test_split(data, random_state=0), strict=True):
        part.to_csv(f"{name}.csv", index=False)
    audited = CliRunner().invoke(cli.main, ["audit", "train.csv", "test.csv"])
    assert audited.exit_code == 1
    (command,) = (line for line in audited.stdout.splitlines() if line.startswith("    sensorleak split"))
    assert CliRunner().invoke(cli.main, shlex.split(command)[1:]).exit_code == 0
    assert set(pd.read_parquet("split.parquet")) == {*data, "split"}
    assert CliRunner().invoke(cli.main, ["audit", "split.parquet"]).exit_code == 0
    proposed = CliRunner().invoke(cli.main, ["init", "train.csv", "test.csv", "--target", "no"]).stdout
    assert Policy(**yaml.safe_load(proposed)) == Policy(time="timestamp", entity="sensor_id", target="no")
    assert "# generalize_to: [future, new_entities]" in proposed

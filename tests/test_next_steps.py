"""Failures grouped by their cure, remedies that fit, and accepted findings."""

import json
from datetime import date, timedelta
from itertools import permutations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import train_test_split

from sensorleak_dagster import LeakageInputError, Policy, PolicyCV, Report, audit, make_split
from sensorleak_dagster.checks.catalog import CHECKS
from sensorleak_dagster.verdict import unchecked
from tests.leaks import subjects_with_offsets
from tests.support import fifth, finding

VALUES = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=["a", "b", "y"])


def test_one_step_cures_a_random_split_and_states_its_cost():
    table, policy = subjects_with_offsets()
    table = table.assign(t=np.arange(4000), end=np.arange(4000) + 3, copy=table.y)
    policy = policy.replace(
        window_start="t", window_end="end", generalize_to="new_entities", known_at={"copy": "after_target"}
    )
    report = audit(table, policy.replace(features=["x", "hint"]))
    (step,) = report.next_steps
    assert {"entity_overlap", "window_overlap", "score_gap"} <= set(step.checks)
    assert f"{report['score_gap'].metrics['honest_score']:.2f}" in step.cost
    assert repr(report).index("Next step: Split again") < repr(report).index("entity_overlap: leak")
    assert report._repr_html_().index("make_split(data, policy)") < report._repr_html_().index("<details")

    steps = audit(
        table, policy, checks=["target_leakage", "late_features", "entity_overlap", "window_overlap"]
    ).next_steps
    assert [step.checks for step in steps] == [
        ["target_leakage", "late_features"],
        ["entity_overlap", "window_overlap"],
    ]
    names = {"data": table, "policy": policy, "Policy": Policy, "make_split": make_split}
    for step in steps:
        exec(step.code, names)
    assert audit(names["data"], names["policy"]).next_steps == []


def follow(data, policy, **options):
    """The names after the code of the first step has run."""
    names = {"data": data, "policy": policy, "Policy": Policy, "make_split": make_split, "PolicyCV": PolicyCV}
    exec(audit(data, policy, **options).next_steps[0].code, names)
    return names


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("sides", [list, lambda sides: dict(zip(("train", "test"), sides, strict=True))])
def test_the_code_that_drops_a_column_fits_the_container(frame, sides):
    table = frame(VALUES.assign(b=VALUES.y * 2))
    names = follow(sides([table[:200], table[200:]]), Policy(target="y", features=["a", "b"]))
    assert audit(names["data"], names["policy"])["target_leakage"].coverage.columns == ["y", "a"]


@pytest.mark.parametrize(("worse", "milder"), list(permutations(["entity_overlap", "late_features"])))
def test_the_steps_run_one_after_another(worse, milder):
    table = VALUES.assign(id=np.arange(300) % 20, b=VALUES.y * 2, t=0)
    policy = Policy(entity="id", time="t", known_at={"b": "after_target"}, generalize_to="new_entities")
    policy = policy.replace(severities={milder: "warn"})
    names = {"data": train_test_split(table), "policy": policy, "Policy": Policy, "make_split": make_split}
    first, second = audit(names["data"], policy).next_steps
    assert first.checks == [worse]
    exec(f"{first.code}\n{second.code}", names)
    assert audit(names["data"], names["policy"]).passed


def test_a_new_split_keeps_the_validation_side_or_the_folds():
    table, policy = VALUES.assign(id=np.arange(300) % 20), Policy(entity="id")
    names = follow(table.assign(split=np.repeat(["train", "val", "test"], [180, 60, 60])), policy)
    assert names["data"]["split"].value_counts().to_dict() == {"train": 180, "validation": 60, "test": 60}
    names = follow(table.assign(fold=np.arange(300) // 100), policy.replace(fold="fold"))
    assert audit(table, names["policy"], cv=names["cv"]).passed
    assert names["cv"].n_splits == 3


def test_a_step_names_the_role_that_its_new_split_needs():
    rng = np.random.default_rng(0)
    walk = pd.DataFrame(rng.normal(size=(600, 3)).cumsum(axis=0), columns=list("abc"))
    (step,) = audit(train_test_split(walk, random_state=0), Policy(), checks="shuffled_stream").next_steps
    assert (step.code, "`time`" in step.advice) == (None, True)
    subject = rng.integers(20, size=600)
    people = pd.DataFrame(rng.normal(size=(600, 3)) + 4 * rng.normal(size=(20, 3))[subject]).assign(subject=subject)
    for table, check in ((walk.assign(time=range(600)), "shuffled_stream"), (people, "hidden_groups")):
        names = follow(fifth(table), Policy(), checks=check)
        assert audit(names["data"], Policy(), checks=check).passed


def test_a_hidden_group_joins_the_inferred_entity_in_the_new_split():
    rng = np.random.default_rng(0)
    recording = rng.integers(40, size=600)
    table = pd.DataFrame(rng.normal(size=(600, 3)) + 9 * rng.normal(size=(40, 3))[recording], columns=list("abc"))
    table = fifth(table.assign(subject=recording // 4, recording=recording))
    assert {"entity_overlap", "hidden_groups"} <= set(audit(table).next_steps[0].checks)
    assert audit(follow(table, None)["data"], Policy(entity="subject"), checks="entity_overlap").passed


def test_sessions_of_the_same_subjects_are_not_taken_for_restarting_ids():
    subject = np.arange(300) // 15 % 10
    table = (VALUES + 3 * np.random.default_rng(1).normal(size=(10, 3))[subject]).assign(
        id=subject, t=np.arange(300) % 15
    )
    found = audit([table[:150], table[150:]], Policy(entity="id", time="t"), checks="entity_overlap").findings[0]
    assert found.cure.resplit


@pytest.mark.parametrize("shape", [(300, 6), (300, 12, 6)])
def test_an_accepted_part_of_an_array_accepts_no_other(shape):
    inputs, labels = np.random.default_rng(1).normal(size=shape), VALUES.y.to_numpy()

    def leak_in(channel, **policy):
        inputs.T[channel] = labels
        return audit(train_test_split(inputs, labels), Policy(**policy), checks="target_leakage").findings[0]

    entry = leak_in(4).acceptance | {"reason": "Known in advance."}
    assert leak_in(4, accepted=[entry]).status == "allowed"
    assert "Not yet accepted: `X[" in leak_in(5, accepted=[entry]).summary


def test_one_cause_is_said_once():
    report = Report([unchecked(check(), Policy(), LeakageInputError("The table is empty.")) for check in CHECKS])
    assert len(report.next_steps) == 1
    assert repr(report).count("The table is empty.") == report._repr_html_().count("The table is empty.") == 1


@pytest.mark.parametrize("time", ["cycle", None])
def test_ids_that_restart_on_each_side(time):
    engines = VALUES.assign(unit=np.arange(300) // 30 % 5, cycle=np.arange(300) % 30)
    sides, policy = (
        {"train": engines[:150], "test": engines[150:]},
        Policy(entity="unit", time=time, generalize_to="new_entities"),
    )
    (step,) = audit(sides, policy, checks="entity_overlap").next_steps
    assert "restart" in step.advice
    exec(step.code, names := {"policy": policy})
    for data in (sides, pd.concat(side.assign(split=label) for label, side in sides.items())):
        assert audit(data, names["policy"]).passed
    for really_shared in (
        {"train": engines[:150], "test": engines[:150]},
        {"train": engines[:150:2], "test": engines[1:150:2]},
    ):
        assert audit(really_shared, policy, checks="entity_overlap").findings[0].cure.resplit


def test_rows_in_order_within_each_entity():
    table = VALUES.assign(
        id=np.arange(300) // 30, t=np.arange(300), split=np.where(np.arange(300) % 30 < 24, "train", "test")
    )
    assert finding("temporal_order", table, time="t", entity="id").cure.settings == {"time_scope": "per_entity"}
    assert finding("temporal_order", table, time="t", entity="id", time_scope="per_entity").status == "clean"
    for other in (fifth(table), table.assign(split=np.where(table.id < 2, "test", "train"))):
        assert finding("temporal_order", other, time="t", entity="id").cure.resplit


def test_accepted_columns():
    table = fifth(VALUES.assign(a=VALUES.y))
    entry = finding("target_leakage", table, target="y").acceptance | {"reason": "Known `at` inference."}
    accepted = finding("target_leakage", table, target="y", accepted=[entry])
    assert (accepted.status, accepted.columns) == ("allowed", ["a"])
    assert "Known 'at' inference." in accepted.summary
    worse = table.assign(b=table.y * 2)
    assert "Not yet accepted: `b`" in finding("target_leakage", worse, target="y", accepted=[entry]).summary
    assert finding("target_leakage", worse, target="y", accepted=[entry, entry | {"columns": "b"}]).passed
    for days, status in ((0, "allowed"), (-1, "leak")):
        until = date.today() + timedelta(days)
        assert finding("target_leakage", table, target="y", accepted=[entry | {"until": until}]).status == status


def test_accepted_rows_and_a_doubt_beside_them():
    table = pd.DataFrame({"id": list("abcaabd"), "split": ["train"] * 3 + ["test"] * 4})
    entry = finding("entity_overlap", table, entity="id").acceptance | {"reason": "Calibration units."}
    assert finding("entity_overlap", table, entity="id", accepted=[entry]).status == "allowed"
    assert finding("entity_overlap", table.replace("d", "c"), entity="id", accepted=[entry]).status == "leak"
    assert finding("entity_overlap", table.replace("d", None), entity="id", accepted=[entry]).status == "unchecked"


def test_make_split_honours_an_accepted_fit():
    table, policy = ((VALUES - VALUES.mean()) / VALUES.std()).assign(t=range(300)), Policy(time="t", gap=9)
    with pytest.raises(LeakageInputError, match="standardized"):
        make_split(table, policy)
    entry = {"check": "pooled_preprocessing", "columns": ["a", "b", "y"], "reason": "Published so."}
    assert len(make_split(table, policy.replace(accepted=[entry]))) == 291


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"check": "duplicate_rows", "reason": "r"}, "needs `rows`"),
        ({"check": "entity_overlap", "columns": "id", "reason": "r"}, "needs `rows`"),
        ({"check": "score_gap", "rows": 0, "reason": "r"}, "needs `until`"),
        ({"check": "target_leakage", "rows": 3, "reason": "r"}, "needs its `columns`"),
        ({"check": "duplicate_rows", "rows": 3, "reason": " "}, "needs a `reason`"),
        ({"check": "duplicate_row", "rows": 3, "reason": "r"}, "Did you mean `duplicate_rows`"),
        ({"check": "duplicate_rows", "rows": 3, "reason": "r", "untill": "2030-01-01"}, "Did you mean `until`"),
        ({"check": "duplicate_rows", "rows": 3, "reason": "r", "until": "03/04/2030"}, "as a date"),
    ],
)
def test_an_entry_that_could_hide_more_is_refused(entry, cause):
    with pytest.raises(LeakageInputError, match=cause):
        Policy(accepted=[entry])


def test_entries_are_stored_as_plain_json():
    policy = Policy(accepted=[{"check": "late_features", "columns": "a", "reason": "r", "until": date(2030, 1, 2)}])
    assert hash(Policy(**json.loads(json.dumps(policy.to_dict())))) == hash(policy)

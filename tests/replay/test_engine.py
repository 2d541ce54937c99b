"""Pipelines of several steps, replayed in this process."""

import time
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from sensorleak_dagster import Policy
from sensorleak_dagster.replay.engine import Replay
from sensorleak_dagster.replay.findings import PipelineReplay, outcome_of
from sensorleak_dagster.replay.pipeline import Pipeline, Step

POLICY = Policy(time="time", entity="sensor", target="y")


def readings(steps=100):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"time": np.tile(np.arange(steps), 3), "sensor": np.repeat(list("abc"), steps)})
    rows = rows.assign(x=rng.normal(size=len(rows)) + rows["time"] / 10, z=rng.uniform(30, 70, len(rows)))
    return rows.assign(y=rows["x"] + rng.normal(size=len(rows)), message=[f"m{at}" for at in rows.index])


def by_time(rows):
    return rows.assign(split=np.where(rows["time"] < 80, "train", "test"))


def replayed(rows=None, policy=POLICY, **functions):
    """Each function takes the value of the one before. One named `model` follows the split."""
    values, steps = {"raw": readings() if rows is None else rows}, []
    for name, function in functions.items():
        steps.append(Step([last := list(values)[-1]], [name], lambda given, function=function: [function(given)]))
        values[name] = function(values[last])
    steps = steps[-1:] if "model" in functions else steps
    sources, stored = {each: values[each] for each in steps[0].inputs}, {"split": values["split"]}
    replay = Replay(Pipeline(steps, sources, [name], policy, {"split": None}, stored, "model" in functions))
    replay.examine(lambda experiments: [each() for each in experiments])
    return PipelineReplay(model=outcome_of(replay)).finding(policy)


def smooth(rows, column, *, center):
    values = rows.groupby("sensor")[column].transform(lambda x: x.rolling(5, center=center, min_periods=1).mean())
    return rows.assign(**{column: values})


def pool(rows, leaks):
    return rows if leaks else rows[rows["time"] < 80]


def validated(rows):
    assert rows["x"].between(-5, 15).all()
    return rows


def lagged(rows, leaks):
    return rows.assign(recent=rows.groupby("sensor")["y"].shift(0 if leaks else 1))


CLEANING = {
    "scaled label": lambda rows, leaks: rows.assign(y=rows["y"] / pool(rows, leaks)["y"].std()),
    "binned label": lambda rows, leaks: rows.assign(y=1 * (rows["y"] > pool(rows, leaks)["y"].median())),
    "lone series": lambda rows, leaks: smooth(rows, "y", center=leaks)[["time", "sensor", "y"]],
    "bins": lambda rows, leaks: rows.assign(band=pd.qcut(rows["z"], 3) if leaks else pd.cut(rows["z"], [0, 50, 99])),
    "validated range": lambda rows, leaks: rows.assign(x=rows["x"] / pool(validated(rows), leaks)["x"].max()),
    "repeats dropped": lambda rows, leaks: smooth(rows.drop_duplicates("message"), "x", center=leaks),
}


@pytest.mark.parametrize("name", CLEANING)
def test_a_leaky_step_is_named_and_its_twin_is_clean(name):
    leaky, honest = (
        replayed(cleaned=lambda rows, leaks=leaks: CLEANING[name](rows, leaks), split=by_time)
        for leaks in (True, False)
    )
    assert (leaky.status, leaky.evidence[0]["asset"], honest.status) == ("leak", "cleaned", "clean")


def above(level):
    return lambda values: values > level


def predictions(split, leaks):
    known = pool(split, leaks)
    return Ridge().fit(known[["x"]], known["y"]).predict(split.loc[split["split"] == "test", ["x"]])


def best_column(split, leaks):
    train, judged = pool(split, False), split[split["split"] == ("test" if leaks else "train")]
    models = {name: Ridge().fit(train[[name]], train["y"]) for name in "xz"}
    return models[max(models, key=lambda name: models[name].score(judged[[name]], judged["y"]))]


def windows(split, leaks):
    cut = np.lib.stride_tricks.sliding_window_view
    sides = {side: smooth(rows, "x", center=leaks).groupby("sensor")["x"] for side, rows in split.groupby("split")}
    return {
        f"X_{side}": np.concatenate([cut(x, 4)[..., None] for _, x in each if len(x) >= 4])
        for side, each in sides.items()
    }


@pytest.mark.parametrize(
    "model", [lambda split, leaks: above(pool(split, leaks)["x"].max()), predictions, best_column, windows]
)
def test_a_leaky_step_after_the_split_is_told_from_its_twin(model):
    found = [replayed(split=by_time, model=lambda split, leaks=leaks: model(split, leaks)) for leaks in (True, False)]
    assert [each.status for each in found] == ["leak", "clean"]


@pytest.mark.parametrize(("fitted_on", "status"), [("own", "leak"), ("train", "clean")])
def test_a_fit_on_test_alone_shows_without_time(fitted_on, status):
    def split(rows):
        sides = {"train": rows[:200], "test": rows[200:]}
        return {side: each - sides[side if fitted_on == "own" else "train"].mean() for side, each in sides.items()}

    assert replayed(readings()[["x", "z"]], Policy(), split=split).status == status


def test_a_leak_across_entities_is_found_though_most_alterations_move_the_split():
    def split(rows):
        last = "c" if rows["y"][:270].equals(readings()["y"][:270]) else "a"
        return rows.assign(split=np.where(rows["sensor"] == last, "test", "train"))

    found = replayed(cleaned=lambda rows: rows.assign(x=rows.groupby("time")["x"].transform("mean")), split=split)
    assert (found.status, found.columns) == ("leak", ["x"])


def test_a_label_that_looks_ahead_is_allowed_and_named():
    def label(rows):
        return smooth(rows, "y", center=True)

    alone = replayed(label=label, split=by_time)
    used = replayed(label=label, lags=lambda rows: lagged(rows, False), split=by_time)
    assert (alone.status, used.status, used.columns) == ("clean", "leak", ["recent"])
    assert all("In `label`, the label `y` reads up to 2 ahead" in each.summary for each in (alone, used))


@pytest.mark.parametrize(("leaks", "status"), [(True, "leak"), (False, "clean")])
def test_the_target_is_followed_back_to_its_name_in_the_source(leaks, status):
    rows = readings().rename(columns={"y": "pm25"})
    found = replayed(rows, cleaned=lambda rows: lagged(rows.rename(columns={"pm25": "y"}), leaks), split=by_time)
    assert found.status == status


def test_tables_in_a_dataclass_are_compared_by_row():
    @dataclass(frozen=True)
    class Loaded:
        rows: pd.DataFrame

    found = replayed(loaded=Loaded, cleaned=lambda loaded: smooth(loaded.rows, "x", center=True), split=by_time)
    assert {each["asset"] for each in found.evidence} == {"cleaned"}


def test_a_random_column_counts_unless_it_is_ignored_or_dropped():
    def stamped(rows):
        return rows.assign(stamp=str(time.perf_counter_ns()))

    assert replayed(stamped=stamped, split=by_time).status == "unchecked"
    assert replayed(stamped=stamped, split=lambda rows: by_time(rows.drop(columns="stamp"))).status == "clean"
    assert replayed(None, Policy(time="time", ignore=["stamp"]), stamped=stamped, split=by_time).status == "clean"


def test_a_count_of_later_rows_shows_though_some_times_repeat():
    rows = pd.concat([readings(), readings()[:5]], ignore_index=True)
    found = replayed(rows, cleaned=lambda rows: rows.assign(age=rows["time"] / len(rows)), split=by_time)
    assert found.columns == ["age"]


def test_a_column_taken_for_an_id_may_be_scaled_by_train():
    def split(rows):
        rows = rows.assign(split=np.where(rows["time"].rank(pct=True) < 0.8, "train", "test"))
        return rows.assign(day=rows["day"] / rows.loc[rows["split"] == "train", "day"].std())

    rows = readings().sort_values("time").assign(day=lambda rows: rows["time"] // 5)
    found = replayed(rows, split=split)
    assert (found.status, "not altered: `day`" in found.summary) == ("clean", True)


def test_a_step_that_makes_the_time_is_unchecked():
    rows = readings().rename(columns={"time": "tick"})
    found = replayed(rows, parsed=lambda rows: rows.assign(time=2 * rows["tick"]), split=by_time)
    assert (found.status, "`parsed` makes `time`" in found.summary) == ("unchecked", True)


@pytest.mark.parametrize(("fill", "status"), [("bfill", "leak"), ("ffill", "clean")])
def test_a_sample_gets_the_gaps_that_only_other_rows_have(fill, status):
    rows = readings(8_000).drop(columns="message")
    rows.loc[7_990, "z"] = np.nan
    found = replayed(
        rows, filled=lambda rows: rows.assign(z=rows.groupby("sensor")["z"].transform(fill)), split=by_time
    )
    assert (found.status, found.coverage.rows < len(rows)) == (status, True)

import numpy as np
import pandas as pd
import pytest

from tests.checks.columns.support import (
    CONTROLS,
    STORAGE,
    assert_same_on_duckdb,
    control,
    mechanisms,
    skewed,
    with_awkward_columns,
)
from tests.support import fifth, finding

ROWS = 1_000
rng = np.random.default_rng(3)
FAILED = pd.Series(rng.random(ROWS) < 0.15).astype(int)
STATE = pd.Series(rng.choice(["no fault", "fault", "worn seal"], ROWS))
AMOUNT = pd.Series(rng.gamma(4, 25, ROWS))
NOISE = pd.Series(rng.normal(size=ROWS))
HALF = pd.Series(rng.random(ROWS) < 0.5)


def table(label, **features):
    return fifth(skewed(len(label), 4).assign(y=label, **features))


def check(data, **policy):
    return finding("target_leakage", data, **{"target": "y", **policy})


LEAKS = {
    "copy": (FAILED, FAILED == 1, "copy"),
    "copy with nulls": (AMOUNT, AMOUNT.where(HALF), "copy"),
    "inverse": (FAILED, 1 - FAILED, "recoding"),
    "codes of names": (STATE, STATE.str.len(), "recoding"),
    "merged classes": (STATE, STATE == "fault", "recoding"),
    "a few flips": (FAILED, FAILED ^ (np.arange(ROWS) < 4), "near_copy"),
    "jittered class": (FAILED, FAILED + NOISE / 100, "near_copy"),
    "one flip in 35": (HALF, HALF ^ (np.arange(ROWS) % 35 == 0), "near_copy"),
    "noise about the label's numbers": (FAILED, FAILED + NOISE / 10, "near_copy"),
    "jittered number": (AMOUNT, AMOUNT + NOISE / 5, "near_copy"),
    "logarithm": (AMOUNT, -np.log(AMOUNT), "monotone"),
    "bins": (AMOUNT, AMOUNT // 50, "monotone"),
    "named bins": (AMOUNT, pd.qcut(AMOUNT, 3, ["low", "middling", "high"]), "monotone"),
    "unrounded": (AMOUNT.round(), AMOUNT, "monotone"),
    "repair cost": (FAILED, AMOUNT.where(HALF & (FAILED == 1)), "filled_for_outcome"),
    "repair note": (FAILED, STATE.where(FAILED == 1, ""), "filled_for_outcome"),
    "filled for large amounts": (AMOUNT, NOISE.where(HALF & (AMOUNT > 130)), "filled_for_outcome"),
    "empty for one of three": (STATE, AMOUNT.where(STATE != "fault"), "empty_for_outcome"),
    "failure mode": (FAILED, HALF & (FAILED == 1), "flag"),
    "downtime": (FAILED, AMOUNT * HALF * FAILED, "flag"),
    "path": (STATE, "data/" + STATE.str.upper().str.replace(" ", "_") + "/" + AMOUNT.astype(str), "text"),
    "note of one class": (
        STATE,
        ("Found a worn seal. " + AMOUNT.astype(str)).where(STATE == "worn seal", NOISE.astype(str)),
        "text",
    ),
    "code in a name": (FAILED, "take" + AMOUNT.astype(str) + "_class" + FAILED.astype(str), "text"),
}
TWINS = {
    "a sensor that parts the classes": (FAILED, 9 * FAILED + NOISE),
    "a score that parts the classes": (FAILED, 0.1 + 0.8 * FAILED + NOISE / 10),
    "a close sensor": (AMOUNT, AMOUNT + 3 * NOISE),
    "a good switch": (FAILED, FAILED ^ (np.arange(ROWS) % 20 == 0)),
    "a good switch for even classes": (HALF, HALF ^ (np.arange(ROWS) % 25 == 0)),
    "filled more often": (FAILED, AMOUNT.where((FAILED == 1) | (NOISE > 1))),
    "a flag that implies the usual outcome": (FAILED, HALF & (FAILED == 0)),
    "a few gaps in one class": (FAILED, AMOUNT.mask((FAILED == 0) & (NOISE > 1))),
    "a switch that must be on": (AMOUNT * HALF, HALF | (NOISE > 0)),
    "names of any class": (STATE, "expected: " + STATE.sample(frac=1, random_state=0).to_numpy()),
    "row names": (FAILED, [f"row_{row}" for row in range(ROWS)]),
}


@pytest.mark.parametrize(("label", "feature", "mechanism"), LEAKS.values(), ids=LEAKS)
def test_names_the_column_and_the_mechanism(label, feature, mechanism):
    found = check(table(label, suspect=feature))
    assert mechanisms(found) == {"suspect": mechanism}
    assert (found.severity, found.exact) == ("warn", True)


@pytest.mark.parametrize(("label", "feature"), TWINS.values(), ids=TWINS)
def test_honest_features_are_clean(label, feature):
    assert check(table(label, suspect=feature)).status == "clean"


@pytest.mark.parametrize("store", STORAGE.values(), ids=STORAGE)
@pytest.mark.parametrize("formula", ["x0 + x1", "x2 - x0", "x0 + x1 + x3"])
def test_parts_of_the_label(formula, store):
    data = table(AMOUNT)
    found = check(store(data.assign(y=data.eval(formula))))
    assert set(mechanisms(found).values()) == {"sum"}
    assert found.summary.replace("`", "").endswith(f"y is {formula}.")
    assert check(store(data.assign(y=data.eval(formula) + NOISE))).status == "clean"


@pytest.mark.parametrize("label", [(np.arange(ROWS) // 100 % 2), np.cumsum(1 + NOISE)])
@pytest.mark.parametrize("policy", [{}, {"time": "x0"}])
def test_the_previous_label_is_honest(label, policy):
    data = table(label, previous=pd.Series(label).shift()).assign(x0=np.arange(ROWS) if policy else NOISE)
    assert check(data, **policy).status == "clean"
    assert check(data.assign(previous=label), **policy).columns == ["previous"]


def test_a_blurred_copy_of_a_persistent_number_is_closer_than_its_lag():
    level = NOISE.cumsum()
    data = table(level, previous=level.shift(), blurred=level + NOISE[::-1].to_numpy() / 100, time=np.arange(ROWS))
    assert mechanisms(check(data, time="time")) == {"blurred": "near_copy"}


def test_four_subjects_are_too_few_to_blame_a_trait():
    subject = np.arange(ROWS) % 4
    data = table(subject % 2, subject=subject, sex=np.where(subject % 2, "f", "m"))
    assert check(data, entity="subject").status == "clean"


def test_titanic(data_dir):
    passengers = fifth(pd.read_parquet(data_dir / "titanic3.parquet"))
    found = check(passengers, target="survived")
    assert found.columns == ["boat", "body"]
    assert "477 of 486" in found.summary
    assert found.affected_rows == passengers[passengers.split == "test"][["boat", "body"]].notna().any(axis=1).sum()


@pytest.mark.parametrize(
    ("name", "policy"),
    [
        ("occupancy", {"target": "Occupancy", "time": "date", "ignore": "file"}),
        ("occupancy", {"target": "Occupancy", "ignore": "file"}),
        ("banknote", {"target": "class"}),
        ("eeg_eye_state", {"target": "eyeDetection"}),
        ("california_housing", {"target": "median_house_value"}),
        ("parkinsons_telemonitoring", {"target": "total_UPDRS", "entity": "subject#"}),
    ],
)
def test_public_data_is_clean(data_dir, name, policy):
    assert check(fifth(pd.read_parquet(data_dir / f"{name}.parquet")), **policy).status == "clean"


@pytest.mark.parametrize("name", CONTROLS)
def test_controls_are_clean(name):
    assert check(control(name), target="target").status == "clean"


@pytest.mark.parametrize(("rows", "columns"), [(30, 5), (300, 2_000)])
def test_tiny_wide_and_awkward_tables(rows, columns):
    data = fifth(with_awkward_columns(skewed(rows, columns)).assign(y=HALF))
    assert check(data).status == "clean"
    assert check(data.assign(suspect=~HALF)).columns == ["suspect"]


def test_a_rare_outcome_in_a_large_table():
    rows = np.arange(200_000)
    failed = rows % 3_001 == 0
    mode = failed & (rows % 2 == 0)
    found = check(table(failed, mode=mode, alarm=failed | (rows % 9_001 == 1)))
    assert (found.columns, found.exact) == (["mode"], False)
    assert f"({mode.sum()} rows)" in found.summary
    assert "sample" in found.summary


def test_the_target_among_the_features():
    assert check(table(FAILED), features=["x0", "y"]).columns == ["y"]


@pytest.mark.parametrize("label", [[1] * 50, [None] * 50, [[1, 2]] * 50])
def test_a_target_that_cannot_be_compared_is_unchecked(label):
    assert check(table(label)).status == "unchecked"


def test_folds_count_each_row_once():
    found = check(table(FAILED, suspect=FAILED, fold=np.arange(ROWS) % 4), fold="fold")
    assert found.affected_rows == len(found.details()) == ROWS


@pytest.mark.parametrize("repeats", [1, 30])
def test_duckdb_agrees(repeats):
    data = table(FAILED, cost=AMOUNT.where(FAILED == 1), mode=HALF & (FAILED == 1), state=STATE)
    assert_same_on_duckdb("target_leakage", pd.concat([data] * repeats, ignore_index=True), target="y")

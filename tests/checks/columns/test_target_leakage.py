import tracemalloc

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
    "a good switch": (FAILED, FAILED ^ (np.arange(ROWS) % 21 == 0)),
    "a good switch for even classes": (HALF, HALF ^ (np.arange(ROWS) % 26 == 0)),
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


SENSOR = np.arange(ROWS) // 100
HELD_OUT = np.arange(ROWS) % 5 == 4
ESTIMATE, GUESS = AMOUNT + 30 * NOISE, (FAILED ^ (NOISE > 1)).astype(int)


@pytest.mark.parametrize(
    ("label", "leak", "honest"),
    [(AMOUNT, AMOUNT, ESTIMATE), (AMOUNT, np.log(AMOUNT).round(2), NOISE), (FAILED, 1 - FAILED, GUESS)],
)
@pytest.mark.parametrize(
    ("inside", "words", "affected"), [(HELD_OUT, "the rows of `test`", 200), (SENSOR < 3, "3 of 10 streams", 60)]
)
def test_a_leak_on_one_side_or_in_some_streams(label, leak, honest, inside, words, affected):
    found = check(table(label, sensor=SENSOR, suspect=leak.where(inside, honest)), entity="sensor")
    assert mechanisms(found) == {"suspect": "partial_copy"}
    assert words in found.summary
    assert found.affected_rows == affected


def test_a_persistent_class_that_is_copied_on_the_test_side():
    state, late = pd.Series(np.arange(ROWS) // 70 % 2), np.arange(ROWS) >= 800
    data = table(state, time=range(ROWS)).assign(split=np.where(late, "test", "train"))
    assert check(data.assign(suspect=state.where(late, GUESS)), time="time").columns == ["suspect"]
    assert check(data.assign(suspect=state.shift().where(late, GUESS)), time="time").status == "clean"


def test_a_label_that_was_scaled_for_each_stream():
    scaled = AMOUNT / AMOUNT.groupby(SENSOR).transform("max")
    found = check(table(AMOUNT, sensor=SENSOR, time=range(ROWS), scaled=scaled), entity="sensor", time="time")
    assert "10 of 10 streams" in found.summary


def test_a_good_sensor_is_exact_in_some_small_streams_by_luck():
    sensor = np.arange(ROWS) // 25
    assert check(table(HALF, sensor=sensor, switch=HALF ^ (NOISE > 1.6)), entity="sensor").status == "clean"
    assert check(table(AMOUNT, sensor=sensor, close=AMOUNT + 1.5 * NOISE), entity="sensor").status == "clean"


@pytest.mark.parametrize("policy", [{"time": "time"}, {}])
def test_age_is_no_copy_of_the_remaining_life_of_each_engine(policy):
    age = np.arange(ROWS) % 100
    data = table(100 + 13 * SENSOR - age, engine=SENSOR, age=age, time=age).sample(frac=1, random_state=0)
    assert check(data, entity="engine", **policy).status == "clean"


@pytest.mark.parametrize(
    ("label", "feature", "code", "share"),
    [
        (AMOUNT, AMOUNT * 1.8 + 32, -999, 0.001),
        (AMOUNT, AMOUNT + NOISE / 5, 9999, 0.05),
        (AMOUNT, AMOUNT - 100, 0, 0.3),
        (FAILED, FAILED, -1, 0.1),
    ],
)
def test_a_sentinel_hides_nothing(label, feature, code, share):
    found = check(table(label, suspect=feature.mask(np.arange(ROWS) < share * ROWS, code)))
    assert found.columns == ["suspect"]
    assert f"except where it is {code}" in found.summary


def test_the_middle_of_a_coarse_scale_is_no_sentinel():
    assert check(table(HALF, level=(2 * HALF).mask(NOISE > 0, 1))).status == "clean"


def test_sums_among_thousands_of_columns_take_little_memory():
    data = fifth(skewed(200, 3_000).round(2))
    tracemalloc.start()
    found = check(data.assign(y=data.x7 - data.x2900))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.columns == ["x7", "x2900"]
    assert peak < 12 * data.memory_usage().sum()
    assert check(data.iloc[:, -300:].assign(y=data.x2800 + data.x2801 + data.x2950)).metrics["leaking_columns"] == 3


def windows(cut, label, numbered):
    """Shuffled windows of steps by channels, as one column or as a column for each value."""
    steps, channels = cut.shape[1:]
    names = [f"ch{channel}_t{step}" for step in range(steps) for channel in range(channels)]
    data = pd.DataFrame(cut.reshape(len(cut), -1), columns=names) if numbered else pd.DataFrame({"X": list(cut)})
    return fifth(data.assign(y=label).sample(frac=1, random_state=0))


@pytest.mark.parametrize("numbered", [False, True])
def test_the_label_inside_a_window(numbered):
    series = np.random.default_rng(0).normal(size=(6_000, 3)).cumsum(axis=0).astype(np.float32)
    cut = series.reshape(-1, 20, 3)
    for label in (cut[:, -1, 2], cut[:, -1, 2] * 1.8 + 32):
        assert ("`ch2_t19`" if numbered else "`X[19, 2]`") in check(windows(cut, label, numbered)).summary
    # The next value is within 2% of the window's last one, and honest.
    assert check(windows(cut[:, :-1] + np.arange(300)[:, None, None], cut[:, -1, 2] + np.arange(300), numbered)).passed
    cut[:, :, 1] = FAILED.to_numpy()[:300, None]
    assert ("`ch1_t0`" if numbered else "`X[:, 1]`") in check(windows(cut, FAILED[:300], numbered)).summary


def test_a_window_of_past_classes_is_honest():
    state = ((np.random.default_rng(0).random(20_000) < 0.01).cumsum() % 2).reshape(-1, 20, 1)
    assert check(windows(state[:, :-1], state[:, -1, 0], numbered=False)).status == "clean"


def test_lists_of_text_and_bytes_are_read():
    tags = [["checked", state, str(row)] for row, state in enumerate(STATE)]
    found = check(table(STATE, tags=tags, code=STATE.str.encode("ascii"), other=[["a"], []] * (ROWS // 2)))
    assert mechanisms(found) == {"tags": "text", "code": "recoding"}


@pytest.mark.parametrize("label", [FAILED, AMOUNT])
def test_a_train_side_without_labels(label):
    data = table(label.where(HELD_OUT))
    assert (check(data).status, check(data).coverage.rows) == ("clean", 200)
    assert check(data.assign(suspect=label)).columns == ["suspect"]

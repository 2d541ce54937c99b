import uuid

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import load_iris

from tests.support import fifth, finding

seeds = pytest.mark.parametrize("seed", range(4))


def table(values):
    return fifth(pd.DataFrame(values).add_prefix("x"))


def with_copies(frame, copies):
    """The first `copies` test rows take the features of the train rows before them."""
    frame = frame.copy()
    rows = np.arange(copies) * 5 + 4
    for column in frame.columns.drop("split"):
        frame.loc[rows, column] = frame.loc[rows - 1, column].to_numpy()
    return frame


def duplicates(frame, **policy):
    return finding("duplicate_rows", frame, **policy)


def coarse_twins(rng):
    rows = 5000
    drift = np.cumsum(rng.normal(0, 0.05, rows))
    climate = np.column_stack([rng.normal(20, 1, rows), rng.normal(40, 1.5, rows)]).round(1)
    idle = rng.normal(size=(rows, 12))
    idle[rng.random(rows) < 0.01] = 0
    counts = rng.integers(100, 4000, (rows, 8))
    counts[rng.choice(rows, 4, replace=False) // 2 * 2] = counts[[3, 4]] = -200
    return {
        "three channels in steps of 0.1": rng.normal(20, 0.6, (rows, 3)).round(1),
        "sparser channels": rng.normal(20, 2.5, (rows, 3)).round(1),
        "correlated channels": (drift[:, None] + rng.normal(0, 0.04, (rows, 6))).round(1),
        "scaled channels": rng.normal(20, 0.6, (rows, 3)).round(1) / 0.617 - 3.3,
        "three binary sensors": rng.integers(0, 2, (rows, 3)),
        "twenty binary sensors": rng.integers(0, 2, (rows, 20)),
        "idle at zero": idle,
        "idle, then scaled": (idle - idle.mean(0)) / idle.std(0),
        "an error code in every channel": counts,
        "a column computed from two coarse ones": np.column_stack(
            [climate, np.log(climate[:, 0]) * climate[:, 1] ** 0.7]
        ),
        "rotated channels, as after PCA": rng.normal(20, 1.5, (rows, 3)).round(1) @ rng.normal(size=(3, 3)),
        "the logarithm of a count": np.log1p(rng.poisson(30, (rows, 1))),
        "a small table": rng.normal(20, 0.3, (60, 2)).round(1),
    }


@seeds
@pytest.mark.parametrize("name", coarse_twins(np.random.default_rng(0)))
def test_chance_matches_are_clean(name, seed):
    frame = table(coarse_twins(np.random.default_rng(seed))[name])
    found = duplicates(frame)
    train, test = (frame[frame["split"] == side].drop(columns="split") for side in ("train", "test"))
    assert found.metrics["matching_rows"] == len(test.merge(train.drop_duplicates()))
    assert (found.status, found.affected_rows) == ("clean", 0)


ONE_COLUMN = {
    "float32": lambda rng: rng.normal(size=5_000).astype("float32"),
    "float32 stored as float64": lambda rng: rng.normal(size=5_000).astype("float32").astype(float),
    "rounded": lambda rng: rng.normal(size=1_000).round(6),
    "rounded, then scaled": lambda rng: (rng.normal(size=1_000).round(6) + np.pi) / 0.617,
}


@pytest.mark.parametrize("draw", ONE_COLUMN.values(), ids=ONE_COLUMN)
def test_a_lone_chance_match_in_one_fine_column_is_clean(draw):
    rng, statuses = np.random.default_rng(0), []
    while len(statuses) < 15:
        values = draw(rng)
        if np.isin(values[4::5], np.delete(values, np.s_[4::5])).any():
            statuses.append(duplicates(table(values)).status)
    assert set(statuses) == {"clean"}


def test_a_sample_that_holds_no_twins_by_luck_proves_no_copies():
    found = duplicates(table(np.random.default_rng(25).uniform(0, 11, 100_000).round(6)))
    assert found.status == "clean"
    assert found.metrics["matching_rows"] > 100


def fine_tables(rng):
    rows = 2000
    return {
        "one float": rng.normal(size=(rows, 1)),
        "two float32": rng.normal(size=(rows, 2)).astype("float32"),
        "float32": rng.normal(size=(rows, 3)).astype("float32"),
        "four decimals": rng.normal(size=(rows, 3)).round(4),
        "two decimals": rng.normal(size=(rows, 6)).round(2),
        "one decimal": rng.normal(size=(rows, 15)).round(1),
        "converter counts": rng.integers(0, 1024, (rows, 6)),
        "coarse beside fine": np.column_stack([rng.integers(0, 3, (rows, 3)), rng.normal(size=rows)]),
        "thirty rows": rng.normal(size=(30, 4)).round(3),
    }


@seeds
@pytest.mark.parametrize("name", fine_tables(np.random.default_rng(0)))
def test_one_copy_and_a_flood_of_them_are_found(name, seed):
    frame = table(fine_tables(np.random.default_rng(seed))[name])
    for copies in (0, 1, len(frame) // 5):
        assert duplicates(with_copies(frame, copies)).affected_rows == copies


@seeds
def test_oversampling_before_the_split_is_found(seed):
    rng = np.random.default_rng(seed)
    majority, minority = rng.normal(size=(1000, 5)), rng.normal(size=(12, 5))
    rows = np.vstack([majority, minority[rng.integers(0, 12, 1000)]])
    order = rng.permutation(2000)
    assert duplicates(table(rows[order])).affected_rows == (order[4::5] >= 1000).sum()


def test_a_copy_is_found_among_idle_rows():
    values = np.random.default_rng(0).normal(size=(3000, 6))
    values[100::37] = 0
    found = duplicates(with_copies(table(values), 1))
    assert found.details()[["train_row", "test_row"]].to_numpy().tolist() == [[3, 4]]
    assert found.metrics["matching_rows"] > 10


BOOKKEEPING = {
    "row number": lambda frame: np.arange(len(frame)),
    "shuffled row number": lambda frame: np.random.default_rng(0).permutation(len(frame)) * 1.0,
    "row number within each split": lambda frame: frame.groupby("split").cumcount(),
    "uuid": lambda frame: [str(uuid.UUID(int=row * 7919**9)) for row in range(len(frame))],
    "uuid objects": lambda frame: [uuid.UUID(int=row * 7919**9) for row in range(len(frame))],
    "random 64-bit id": lambda frame: np.random.default_rng(0).integers(0, 2**62, len(frame)),
    "ingest time": lambda frame: pd.date_range("2026", periods=len(frame), freq="s"),
    "ingest time of a batch": lambda frame: pd.Timestamp("2026") + pd.to_timedelta(np.arange(len(frame)) // 2, "D"),
    "ingest time as text": lambda frame: [f"2026-01-{row % 28 + 1:02}" for row in range(len(frame))],
    "ingest time in epoch seconds": lambda frame: 1.77e9 + np.arange(len(frame)) * 0.37,
    "source file": lambda frame: frame["split"] + ".csv",
}


@pytest.mark.parametrize("name", BOOKKEEPING)
def test_bookkeeping_hides_no_copy(name):
    frame = with_copies(table(np.random.default_rng(0).normal(size=(300, 3))), 2)
    found = duplicates(frame.assign(extra=BOOKKEEPING[name](frame)))
    assert (found.affected_rows, found.columns) == (2, ["x0", "x1", "x2"])
    assert "`extra`" in found.summary


def test_same_entity_and_time_is_always_a_copy():
    frame = table(np.random.default_rng(0).integers(0, 2, (100, 2))).assign(id="a", t=np.arange(100))
    found = duplicates(with_copies(frame, 3), entity="id", time="t")
    assert (found.affected_rows, found.metrics["matching_rows"]) == (3, 20)


def test_null_equals_null_and_zero_has_no_sign():
    values = np.random.default_rng(0).normal(size=(50, 4))
    train = pl.DataFrame(values).with_columns(a=pl.lit(float("nan")), b=pl.lit(0.0), c=pl.lit(None, pl.String))
    test = train[[7]].with_columns(a=pl.lit(None, pl.Float64), b=pl.lit(-0.0))
    assert duplicates({"train": train, "test": test}).evidence[0]["train_row"] == 7


def test_a_copy_stored_as_float32_is_found():
    train = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4)))
    assert duplicates({"train": train, "test": train[:3].astype("float32")}).affected_rows == 3


@pytest.mark.parametrize("shape", [(16,), (16, 3)])
def test_raw_windows_are_compared(shape):
    windows = list(np.random.default_rng(0).normal(size=(50, *shape)))
    windows[9] = windows[2]
    assert duplicates(fifth(pd.DataFrame({"window": windows}))).affected_rows == 1


def test_a_difference_in_the_last_of_many_columns_is_no_copy():
    frame = with_copies(table(np.random.default_rng(0).normal(size=(40, 500))), 2)
    frame.loc[9, "x499"] = np.nextafter(frame.loc[9, "x499"], 9)
    assert [row["test_row"] for row in duplicates(frame).evidence] == [4]


def test_a_large_flood_leaves_idle_rows_out():
    values = np.random.default_rng(0).normal(size=(40_000, 4))
    values[3::200] = 0
    found = duplicates(with_copies(table(values), 8000))
    assert (found.affected_rows, found.metrics["matching_rows"], found.exact) == (7800, 8000, True)


def test_a_test_set_drawn_from_coarse_train_rows_is_found():
    flowers = load_iris(as_frame=True).data
    assert duplicates({"train": flowers, "test": flowers.sample(30, random_state=0)}).affected_rows == 30
    twins = duplicates({"train": flowers[:120], "test": flowers[120:]})
    assert (twins.status, twins.metrics["matching_rows"]) == ("clean", 1)


@pytest.mark.parametrize("period", [7, 18])
def test_windows_of_a_test_tone_are_no_copies(period):
    windows = list(np.random.default_rng(0).normal(size=(50, 24)))
    windows[2] = windows[9] = np.resize(windows[2][:period], 24)
    found = duplicates(fifth(pd.DataFrame({"window": windows})))
    assert (found.status, found.metrics["matching_rows"]) == ("clean", 1)


def test_padding_at_both_ends_is_no_test_tone():
    windows = list(np.pad(np.random.default_rng(0).normal(size=(50, 24)), ((0, 0), (10, 10))))
    windows[9] = windows[2]
    assert duplicates(fifth(pd.DataFrame({"window": windows}))).affected_rows == 1


def test_a_tiny_table_twice_is_a_leak():
    rows = pd.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]})
    assert duplicates({"train": rows, "test": rows}).affected_rows == 3


def test_asking_for_copies_without_features_is_unchecked():
    assert duplicates(fifth(pd.DataFrame({"t": range(5)})), time="t").status == "unchecked"


@pytest.mark.parametrize(("originals", "severity"), [(1, "warn"), (3, "warn"), (20, "error")])
def test_a_table_that_holds_little_but_copies(originals, severity):
    rng = np.random.default_rng(0)
    picks = rng.permutation(np.r_[np.arange(190) % originals, 190:200])
    found = duplicates(table(rng.normal(size=(200, 5))[picks]))
    assert (found.affected_rows, found.severity) == ((picks[4::5] < 190).sum(), severity)


def test_a_column_that_marks_the_side_hides_no_copies():
    frame = with_copies(table(np.random.default_rng(0).normal(size=(300, 3))), 20)
    for marks in ([False, True], [2023, 2024], [0.5, 0.25], ["lab", "field"]):
        assert duplicates(frame.assign(mark=np.where(frame["split"] == "train", *marks))).affected_rows == 20


def test_blends_in_train_do_not_make_coarse_readings_look_fine():
    rng = np.random.default_rng(0)
    readings = table(rng.normal(20, 1, (2000, 3)).round(1))
    blends = table(rng.normal(20, 1, (4000, 3))).assign(split="train")
    found = duplicates(pd.concat([readings, blends], ignore_index=True))
    assert (found.status, found.metrics["matching_rows"] > 5) == ("clean", True)


def sensors(steps=100):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(5 * steps, 4)), columns=list("abcy"))
    return frame.assign(id=np.arange(5).repeat(steps), t=np.tile(np.arange(steps), 5))


def test_an_outage_filled_forward_across_the_cut_is_no_copy():
    frame = sensors().assign(split=lambda rows: np.where(rows["t"] < 80, "train", "test"))
    frame.loc[178:183, list("abcy")] = np.nan
    found = duplicates(frame.ffill(), entity="id", time="t", target="y")
    assert (found.status, found.metrics["matching_rows"]) == ("clean", 4)
    assert duplicates(frame.ffill(), entity="id", ignore="t").severity == "warn"


def test_sensors_that_share_the_weather_are_no_copies():
    frame = sensors().assign(split=lambda rows: np.where(rows["id"] < 4, "train", "test"))
    frame[list("abc")] = np.tile(frame[list("abc")][:100], (5, 1))
    assert duplicates(frame, entity="id", time="t", target="y").status == "clean"
    assert duplicates(frame, entity="id", time="t", ignore="y").severity == "warn"


def test_a_recording_under_a_second_id_blocks():
    frame = sensors().assign(split="train")
    found = duplicates(pd.concat([frame, frame[:100].assign(id=9, split="test")]), entity="id", time="t", target="y")
    assert (found.affected_rows, found.severity) == (100, "error")


def test_matches_with_other_labels_only_warn():
    frame = with_copies(table(np.random.default_rng(0).normal(size=(300, 3))), 20)
    found = duplicates(frame.assign(y=np.arange(300) / 7), target="y")
    assert (found.affected_rows, found.severity) == (20, "warn")


def test_the_label_tells_copies_among_coarse_readings():
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.normal(20, 0.6, (2000, 2)).round(1), rng.normal(size=2000)])
    assert duplicates(table(rows), target="x2").status == "clean"
    found = duplicates(table(rng.permutation(np.vstack([rows, rows[:1000]]))), target="x2")
    assert (found.severity, found.affected_rows > 250) == ("error", True)


@pytest.mark.parametrize("store", [pl.Series, lambda windows: pl.Series(windows.tolist())], ids=["arrays", "lists"])
def test_windows_that_agree_in_most_steps_are_no_copies(store):
    windows = np.random.default_rng(0).normal(size=(50, 16, 3))
    windows[:, 4:] = 0.0
    windows[9] = np.where(windows[2] == 0, -0.0, windows[2])
    found = duplicates(pl.DataFrame({"window": store(windows), "split": np.resize(["train"] * 4 + ["test"], 50)}))
    assert (found.affected_rows, found.metrics["matching_rows"]) == (1, 1)


def test_a_setting_that_is_held_out_on_purpose_blocks_nothing():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)).repeat(5, axis=0), columns=["p", "q"])
    frame["temp"] = np.tile([10.5, 20.5, 30.5, 40.5, 50.5], 200)
    found = duplicates(frame.assign(split=np.where(frame["temp"] > 50, "test", "train")))
    assert (found.severity, "If `temp` was held out on purpose" in found.summary) == ("warn", True)

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.model_selection import KFold, train_test_split

from sensorleak_dagster import Policy, audit
from sensorleak_dagster.render.picture import draw
from tests.checks.rows.support import last_fifth, noise, table, walk
from tests.support import fifth, finding


def check(data, **policy):
    return finding("shuffled_stream", data, **policy)


@pytest.mark.parametrize("rows", [500, 30_000])
def test_counts_every_held_out_row_beside_train(rows):
    heldout = np.random.default_rng(0).random(rows) < 0.4
    found = check(table(walk(rows, 3), split=np.where(heldout, "test", "train")))
    train = np.pad(~heldout, 1)
    details = found.details()
    assert details["test_row"].tolist() == np.flatnonzero(heldout & (train[:-2] | train[2:])).tolist()
    assert ((details["test_row"] - details["train_row"]).abs() == 1).all()
    assert not heldout[details["train_row"]].any()
    assert (found.affected_rows, found.exact) == (len(details), rows == 500)


def test_names_the_smooth_features_among_noise():
    assert set(check(table(np.hstack([noise(2_000, 20), walk(2_000, 2)]))).columns) == {"x20", "x21"}


def test_slow_drift_under_noise():
    assert check(table(walk(10_000, 6) / 4 + noise(10_000, 6, seed=1))).status == "leak"


def test_blocks_are_clean():
    for split in (last_fifth(2_000), np.where(np.arange(2_000) // 50 % 5, "train", "test")):
        assert "blocks" in check(table(walk(2_000, 3), split=split)).summary


@pytest.mark.parametrize(("shuffle", "status"), [(True, "leak"), (False, "clean")])
def test_cross_validation(shuffle, status):
    cv = KFold(5, shuffle=shuffle, random_state=0 if shuffle else None)
    report = audit(table(walk(300, 4)), Policy(), checks="shuffled_stream", cv=cv)
    assert report["shuffled_stream"].status == status


@pytest.mark.parametrize("rows", [60, 3_000])
def test_sorting_is_no_recording(rows):
    key = np.sort(noise(rows, seed=1))
    frame = table(key[:, None] + 0.2 * noise(rows, 8))
    assert check(frame.assign(key=key)).status == "clean"
    assert check(frame.assign(key=key), target="key").status == "clean"
    label = np.arange(rows) * 3 // rows
    classes = table(5 * noise(3, 8, seed=2)[label] + noise(rows, 8))
    assert check(classes).status == check(classes.assign(label=label), target="label").status == "clean"


def test_what_goes_with_a_sort_key_is_no_recording():
    region = np.arange(1_400) // 30
    assert check(table(np.hstack([noise(47, 2, seed=1)[region], noise(1_400, 8)]))).status == "clean"


def test_a_list_with_runs_of_like_items_is_no_recording():
    run = (np.random.default_rng(1).random(400) < 0.25).cumsum()
    assert check(table(noise(400, seed=2)[run, None] + 0.2 * noise(400, 5))).status == "clean"


def test_switches_that_stay_on_for_a_while():
    assert check(table((noise(2_000, 8) > 1.6).cumsum(axis=0) % 2)).status == "leak"


def test_daily_weather():
    season = np.sin(np.arange(1_461) * 2 * np.pi / 365)[:, None]
    spells = lfilter([1], [1, -0.6], noise(1_461, 2), axis=0)
    assert check(table(np.hstack([season + 0.24 * spells, noise(1_461, 2, seed=1)]))).status == "leak"


def test_small_groups_that_are_held_out_whole():
    group = np.arange(900) // 3
    frame = table(noise(300, 6)[group] + 0.1 * noise(900, 6, seed=1), split=np.where(group % 5, "train", "test"))
    assert check(frame).status == "clean"


def test_rows_are_neighbours_only_within_their_stream():
    device = np.arange(2_000) % 5
    own_signals = table(walk(400, 5, 3).reshape(-1, 3), device=device)
    assert check(own_signals.assign(split=np.resize(["train"] * 6 + ["test"], 2_000)), stream="device").status == "leak"
    common_signal = table(walk(400, 3).repeat(5, axis=0) + 0.1 * noise(2_000, 3), device=device)
    assert check(common_signal, entity="device").status == "clean"


def test_says_why_it_has_nothing_to_judge():
    frame = table(walk(200, 3))
    assert "temporal_order" in check(frame.assign(time=range(200)), time="time").summary
    assert "no numeric feature" in check(frame[["split"]].assign(note="a")).summary


def apart(frame):
    return {side: rows.reset_index(drop=True) for side, rows in frame.groupby("split")}


@pytest.mark.parametrize("rows", [300, 50_000])
def test_separate_tables_that_were_dealt_from_one_recording(rows):
    heldout = np.random.default_rng(0).random(rows) < 0.3
    found = check(apart(table(walk(rows, 6), split=np.where(heldout, "test", "train"))))
    details = found.details()
    steps = np.flatnonzero(heldout)[details["test_row"]] - np.flatnonzero(~heldout)[details["train_row"]]
    assert (found.status, found.exact) == ("leak", False)
    assert np.median(np.abs(steps)) <= 2
    assert draw(found.chart())


def test_separate_tables_that_were_not():
    profile = np.sin(np.linspace(0, 3, 1_000)[:, None] * [1, 2, 3, 4])
    two_runs = np.vstack([profile, profile]) + 0.05 * noise(2_000, 4)
    assert check(apart(table(two_runs, split=np.repeat(["train", "test"], 1_000)))).status == "clean"
    assert check(apart(table(walk(2_000, 4), split=last_fifth(2_000)))).status == "clean"
    assert check(apart(table(np.sort(noise(2_000))[:, None] + 0.3 * noise(2_000, 4, seed=1)))).status == "clean"


def dealt(frame, seed=0):
    return dict(zip(["train", "test"], train_test_split(frame.drop(columns="split"), random_state=seed), strict=True))


@pytest.mark.parametrize("rows", [400, 40_000])
def test_the_index_gives_the_order_back(rows):
    sides = dealt(table(walk(rows, 2)))
    found = check(sides)
    assert "order of the index" in found.summary
    assert (found.affected_rows > 0.9 * len(sides["test"]), set(found.columns)) == (True, {"x0", "x1"})
    details = found.details()
    assert (abs(sides["test"].index[details["test_row"]] - sides["train"].index[details["train_row"]]) == 1).all()
    assert draw(found.chart())


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_index_that_was_saved(suffix, tmp_path):
    for side, rows in dealt(table(walk(400, 2))).items():
        getattr(rows, f"to_{suffix}")(tmp_path / f"{side}.{suffix}")
    assert check({side: tmp_path / f"{side}.{suffix}" for side in ("train", "test")}).status == "leak"


HOURS = pd.date_range("2024-01-01", periods=600, freq="h")


@pytest.mark.parametrize(
    ("name", "values", "policy"),
    [
        ("stamp", HOURS, {}),
        ("stamp", HOURS.astype(str), {"ignore": "stamp"}),
        ("n", np.arange(600), {}),
        ("elapsed_s", np.arange(600) / 50, {}),
    ],
)
def test_an_undeclared_column_gives_the_order_back(name, values, policy):
    frame = table(walk(600, 2), **{name: values}).sample(frac=1, random_state=0, ignore_index=True)
    assert f"order of `{name}`" in check(frame, **policy).summary
    assert check(duckdb.from_df(frame), **policy) == check(frame, **policy)
    assert check(frame.assign(**{name: np.asarray(values)}), **policy).status == "clean"


def test_blocks_of_a_large_table_are_the_same_in_a_database():
    frame = table(walk(30_000, 2), n=np.arange(30_000)).sample(frac=1, random_state=0, ignore_index=True)
    found = check(frame)
    assert (found.status, found.coverage.rows < 15_000) == ("leak", True)
    assert check(duckdb.from_df(frame)) == found


def test_an_index_that_orders_nothing():
    label = np.arange(900) // 300
    assert check(dealt(table(3 * noise(3, 4, seed=1)[label] + noise(900, 4)))).status == "clean"
    assert check(table(walk(900, 4), split=last_fifth(900)).sample(frac=1, random_state=0)).status == "clean"
    # Two stations under one sky, one of them held out.
    stations = [
        table(walk(300, 3) + 0.1 * noise(300, 3, seed=seed), split=side) for seed, side in ((1, "train"), (2, "test"))
    ]
    assert check(pd.concat(stations)).status == "clean"


def test_the_split_does_not_sway_the_result():
    frame = table(lfilter([1], [1, -0.6], noise(2_000, 12), axis=0))
    assert len({check(dealt(frame, seed)).metrics["nearer_share"] for seed in range(4)}) == 1


def test_a_list_of_regions_with_their_attributes_is_no_recording():
    region = np.arange(3_000) // 60
    assert check(table(np.hstack([noise(50, 8, seed=1)[region], noise(3_000, 3)]))).status == "clean"


def test_two_smooth_columns_among_a_thousand():
    frame = table(noise(500, 1_000))
    assert check(frame).status == "clean"
    assert set(check(frame.assign(x501=walk(500), x502=walk(500, seed=1))).columns) == {"x501", "x502"}


def test_windows_whose_power_drifts():
    cut = np.exp(walk(300, 3, 1) / 5) * noise(300, 3, 200, seed=1)
    assert check(dealt(fifth(pd.DataFrame({"imu": list(cut)})))).columns == ["imu"]


def test_thousands_of_devices_that_report_in_turn():
    frame = table(walk(60, 1_000, 2).reshape(-1, 2), device=np.arange(60_000) % 1_000)
    assert check(frame.assign(split=np.where(noise(60_000) < 1, "train", "test")), stream="device").status == "leak"


def test_eeg(data_dir):
    frame = pd.read_parquet(data_dir / "eeg_eye_state.parquet")
    assert check(fifth(frame), target="eyeDetection").affected_rows == 2_996
    assert check(apart(fifth(frame)), target="eyeDetection").status == "leak"
    assert (
        check(fifth(frame.sample(frac=1, random_state=0, ignore_index=True)), target="eyeDetection").status == "clean"
    )

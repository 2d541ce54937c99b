import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from seglearn.datasets import load_watch

from sensorleak_dagster.checks.rows import shared_samples
from tests.checks.rows.support import last_fifth, noise, table, walk
from tests.support import fifth, finding


def check(data, **policy):
    return finding("shared_samples", data, **policy)


def cut(signal, length, stride):
    return sliding_window_view(signal, length, axis=0)[::stride]


def as_lists(windows, **columns):
    return fifth(pd.DataFrame({"signal": list(windows)})).assign(**columns)


@pytest.mark.parametrize("seed", range(8))
def test_agrees_with_the_known_positions_of_windows(seed):
    rng = np.random.default_rng(seed)
    length = rng.integers(9, 60)
    starts = rng.choice(length * 150, 100, replace=False)
    frame = as_lists(cut(noise(length * 152, seed=seed), length, 1)[starts])
    heldout = (frame["split"] == "test").to_numpy()
    overlap = length - np.abs(starts[:, None] - starts[~heldout]).min(axis=1)
    leaking = np.flatnonzero(heldout & (overlap >= 8))

    details = check(frame).details()
    assert details["test_row"].tolist() == leaking.tolist()
    assert details["shared_samples"].tolist() == overlap[leaking].tolist()
    assert details["shift"].tolist() == (starts[details["test_row"]] - starts[details["train_row"]]).tolist()


@pytest.mark.parametrize(("stride", "status"), [(1, "leak"), (24, "leak"), (25, "clean"), (32, "clean")])
def test_eight_samples_are_a_run(stride, status):
    assert check(as_lists(cut(walk(3_000), 32, stride))).status == status


@pytest.mark.parametrize(
    "store",
    [
        lambda windows: as_lists(windows),
        lambda windows: as_lists(windows.transpose(0, 2, 1)),
        lambda windows: pl.DataFrame({"signal": windows, "split": as_lists(windows)["split"].to_list()}),
        lambda windows: table(windows.reshape(len(windows), -1).astype(np.float32)),
        lambda windows: table(windows.transpose(0, 2, 1).reshape(len(windows), -1)),
        lambda windows: fifth(pd.DataFrame({f"ch{c}_t{t}": windows[:, c, t] for t in range(40) for c in range(3)})),
        lambda windows: as_lists([window[0, : 40 - row % 4] for row, window in enumerate(windows)]),
        lambda windows: as_lists([np.append(window[0], [0] * 9) for window in windows]),
    ],
    ids=["channels first", "time first", "array", "end to end", "interleaved", "two numbers", "ragged", "padded"],
)
def test_every_layout_of_a_window(store):
    assert check(store(cut(walk(2_020, 3), 40, 20))).affected_rows == 20
    assert check(store(cut(walk(4_000, 3), 40, 40))).status == "clean"


def test_a_flat_or_missing_start_does_not_hide_the_overlap():
    signal = walk(2_032)
    signal[np.arange(len(signal)) % 20 < 3] = np.nan
    signal[np.arange(len(signal)) % 20 > 16] = 0.5
    frame = as_lists(cut(signal, 52, 20))
    frame.loc[0, "signal"] = None
    assert check(frame).affected_rows == 20


def test_binary_windows_need_longer_runs():
    signal = noise(30_000) > 0
    assert check(as_lists(cut(signal.astype(int), 256, 128))).status == "leak"
    assert check(as_lists(cut(signal.astype(int), 16, 16))).status == "clean"


@pytest.mark.parametrize(
    "signal",
    [
        np.zeros(16_000),
        np.arange(16_000) % 1_000 * 0.02,
        walk(16_000).clip(-10, 10),
        (walk(16_000) / 10).round(),
        np.resize(noise(11), 16_000),
        np.resize(noise(50), 16_000),
        np.where(np.arange(16_000) % 700 < 90, np.resize(noise(7), 16_000), noise(16_000)),
    ],
    ids=["flat", "sawtooth", "clipped", "coarse", "short period", "long period", "test tone"],
)
def test_repetition_is_no_overlap(signal):
    assert check(as_lists(cut(signal, 32, 32))).status == "clean"


def test_a_stretch_spliced_into_another_window():
    windows = noise(200, 64)
    windows[4, :20] = windows[0, 30:50]
    assert check(as_lists(windows)).details()[["test_row", "train_row", "shift"]].values.tolist() == [[4, 0, 30]]


def test_equal_rows_of_numbered_columns_are_left_to_duplicate_rows():
    values = noise(200, 21)
    values[4] = values[0]
    assert check(table(values)).status == "clean"
    assert check(as_lists(values)).affected_rows == 1


def test_a_forecast_may_look_back():
    frame = table(cut(walk(523), 24, 1), split=last_fifth(500), time=np.arange(500))
    assert (check(frame).severity, check(frame).affected_rows) == ("error", 16)
    assert check(frame, time="time", generalize_to="future").severity == "warn"
    assert check(frame, time="time", generalize_to="future", horizon=0.5).status == "allowed"


def test_a_table_without_windows_says_so():
    assert "no raw windows" in check(table(noise(50, 4))).summary


def test_a_sample_is_owned_up_to(monkeypatch):
    monkeypatch.setattr(shared_samples, "MOST_VALUES", 16_000)
    found = check(as_lists(cut(walk(16_016), 32, 16)))
    assert (found.status, found.exact) == ("leak", False)
    assert "of the 1,000 rows" in found.summary


@pytest.mark.parametrize("stride", [100, 50, 10])
def test_smartwatch_windows(stride):
    watch = load_watch()
    # Every seventh recording still covers all subjects.
    parts = [
        pd.DataFrame({"imu": list(cut(recording, 100, stride)), "subject": subject})
        for recording, subject in zip(watch["X"][::7], watch["subject"][::7], strict=True)
    ]
    frame = fifth(pd.concat(parts, ignore_index=True))
    found = check(frame)
    assert found.metrics["longest_overlap"] == 100 - stride
    assert found.affected_rows == (found.heldout_rows if stride < 100 else 0)
    assert check(frame.assign(split=np.where(frame["subject"] % 3, "train", "test"))).status == "clean"


@pytest.mark.parametrize(
    ("file", "column"), [("occupancy", "Temperature"), ("occupancy", "Light"), ("eeg_eye_state", "O1")]
)
def test_real_quantized_signals(data_dir, file, column):
    signal = pd.read_parquet(data_dir / f"{file}.parquet")[column].to_numpy()
    assert check(as_lists(cut(signal, 64, 32))).status == "leak"
    assert [check(as_lists(cut(signal, length, length))).status for length in (12, 24, 64)] == ["clean"] * 3


def as_arrays(windows):
    return pl.DataFrame(
        {"X": np.ascontiguousarray(windows), "split": np.resize(["train"] * 4 + ["test"], len(windows))}
    )


def as_numbered(windows):
    _, channels, steps = windows.shape
    return fifth(pd.DataFrame({f"ch{c}_t{t}": windows[:, c, t] for t in range(steps) for c in range(channels)}))


@pytest.mark.parametrize("store", [as_arrays, lambda windows: as_arrays(windows.transpose(0, 2, 1)), as_numbered])
def test_short_windows_with_more_channels_than_steps(store):
    found = check(store(cut(walk(1_005, 14), 10, 5)))
    assert (found.affected_rows, found.metrics["longest_overlap"], found.severity) == (40, 5, "error")
    assert check(store(cut(walk(2_000, 14), 10, 10))).status == "clean"


NORMALIZED = {
    "baseline": lambda windows: windows - windows[..., :8].mean(axis=-1, keepdims=True),
    "z-score": lambda windows: (windows - windows.mean(axis=-1, keepdims=True)) / windows.std(axis=-1, keepdims=True),
}


@pytest.mark.parametrize("normalize", NORMALIZED.values(), ids=NORMALIZED)
@pytest.mark.parametrize("shape", [(1, 64, 32), (3, 64, 32), (14, 10, 2)])
def test_windows_that_were_shifted_or_scaled_one_by_one(normalize, shape):
    channels, length, stride = shape
    signal = walk(200 * length, channels).astype("float32")
    found = check(as_arrays(normalize(cut(signal, length, stride)[:200])))
    assert (found.affected_rows, found.metrics["longest_overlap"], found.severity) == (40, length - stride, "error")
    assert "shift or scaling" in found.summary
    assert check(as_arrays(normalize(cut(signal, length, length)))).status == "clean"


def test_sine_waves_of_any_size_and_phase_share_nothing():
    size, phase = noise(2, 2_000, 1)
    assert check(as_arrays(size * np.sin(np.arange(64) / 15 + phase))).status == "clean"


def test_one_shared_channel_among_several_is_named_and_only_warns():
    windows = noise(100, 4, 40)
    windows[:, 2] = cut(walk(2_020), 40, 20)
    for found, name in ((check(as_arrays(windows)), "`X[2, :]`"), (check(as_numbered(windows)), "`ch2_t0 … ch2_t39`")):
        assert (found.affected_rows, found.severity) == (20, "warn")
        assert f"in {name}." in found.summary


def test_an_overlap_that_the_screen_shows_is_counted_in_all_rows(monkeypatch):
    monkeypatch.setattr(shared_samples, "SCREENED_VALUES", 0)
    assert check(as_arrays(NORMALIZED["z-score"](cut(walk(20_020, 2), 40, 20)))).affected_rows == 200


def test_a_flickering_reading_is_no_overlap_once_each_window_is_scaled():
    flicker = 20 + (noise(40_000) > 1.2) * 0.06 + np.arange(40_000) % 48 // 47 * 0.06
    windows = NORMALIZED["z-score"](cut(flicker, 48, 48))
    assert check(as_lists(windows)).status == "clean"


def test_channels_that_keep_their_levels_are_no_axis_of_time():
    levels = np.exp(3 * noise(20, 1, seed=1))
    assert check(as_arrays((levels + noise(500, 20, 10) / 100).round(2))).status == "clean"

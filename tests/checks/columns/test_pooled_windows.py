import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import signal
from sklearn.decomposition import PCA
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from sensorleak_dagster.checks.columns.pooled_preprocessing import windows
from tests.checks.columns.support import mechanisms
from tests.support import finding

STEPS = {
    "standard_scaling": StandardScaler,
    "min_max_scaling": MinMaxScaler,
    "robust_scaling": RobustScaler,
    "pca": PCA,
}
FORMS = {
    "steps by channels": lambda x: pl.DataFrame({"x": x.astype(np.float32)}),
    "channels by steps": lambda x: pl.DataFrame({"x": x.transpose(0, 2, 1).tolist()}),
    "numbered": lambda x: pl.DataFrame(
        {f"{name}_{t}": x[:, t, c] for c, name in enumerate("abcde") for t in range(20)}
    ),
}
# Five recordings, of which the last is held out. Strides of 6 and 20 leave rows over at the end of each.
LENGTH, RECORDINGS = 603, 5
NOISE = np.random.default_rng(0).gamma(2, size=(LENGTH * RECORDINGS, 5))
RAW = signal.lfilter([1], [1, -0.8], NOISE, axis=0) + np.linspace(0, 3, len(NOISE))[:, None] ** 2 * [1, -1, 2, 0, 1]
IS_TRAIN = np.arange(len(RAW)) < LENGTH * (RECORDINGS - 1)


def rows_of_windows(stride):
    starts = np.add.outer(np.arange(RECORDINGS) * LENGTH, np.arange(0, LENGTH - 19, stride)).ravel()
    return np.random.default_rng(0).permutation(starts)[:, None] + np.arange(20)


def table(x, at, form="steps by channels"):
    return FORMS[form](x).with_columns(split=np.where(IS_TRAIN[at[:, 0]], "train", "test"))


def check(data):
    return finding("pooled_preprocessing", data)


@pytest.mark.parametrize(("form", "stride"), list(zip(FORMS, [1, 6, 20], strict=True)))
@pytest.mark.parametrize("flattened", [False, True])
@pytest.mark.parametrize("mechanism", STEPS)
def test_a_fit_is_found_after_windows_were_cut(mechanism, flattened, form, stride):
    at = rows_of_windows(stride)
    rows = at.ravel() if flattened else np.arange(len(RAW))
    leaky, honest = (STEPS[mechanism]().fit(RAW[seen]).transform(RAW)[at] for seen in (rows, rows[IS_TRAIN[rows]]))
    assert mechanism in mechanisms(check(table(leaky, at, form))).values()
    assert check(table(honest, at, form)).status == "clean"


@pytest.mark.parametrize(("form", "channel"), [("steps by channels", "`x[:, 2]`"), ("channels by steps", "`x[2, :]`")])
def test_the_one_scaled_channel_is_named_despite_a_sentinel(form, channel):
    scaled, at = RAW.copy(), rows_of_windows(1)
    scaled[:, 2] = StandardScaler().fit_transform(RAW)[:, 2]
    scaled[700, 2] = -999
    assert f"included, in {channel}:" in check(table(scaled[at], at, form)).summary


@pytest.mark.parametrize("axes", [0, (0, 1, 2)], ids=["each place", "all values"])
def test_other_ways_to_standardize_windows(axes):
    at = rows_of_windows(6)
    x = RAW[at]
    for seen, status in ((x, "leak"), (x[IS_TRAIN[at[:, 0]]], "clean")):
        assert check(table((x - seen.mean(axes)) / seen.std(axes), at)).status == status


@pytest.mark.parametrize("form", FORMS)
def test_each_window_standardized_on_its_own_is_clean(form):
    at = rows_of_windows(6)
    x = RAW[at] - RAW[at].mean(axis=1, keepdims=True)
    assert check(table(x / x.std(axis=1, keepdims=True), at, form)).status == "clean"


@pytest.mark.parametrize("stride", [1, 20])
def test_an_extreme_at_the_end_of_a_recording_is_no_fit_by_place(stride):
    coarse, at = RAW[:, :2].round(), rows_of_windows(stride)
    coarse[[at[IS_TRAIN[at[:, 0]]].max(), -300]] = coarse.max(axis=0) + 7
    assert check(table(MinMaxScaler().fit(coarse[IS_TRAIN]).transform(coarse)[at], at)).status == "clean"


def test_min_max_scaling_of_each_place():
    at = rows_of_windows(20)
    flat = RAW[at].reshape(len(at), -1)
    assert check(table(MinMaxScaler().fit_transform(flat).reshape(RAW[at].shape), at)).status == "leak"


def test_many_numbered_steps_are_read_as_windows(monkeypatch):
    monkeypatch.setattr(windows, "_BLOCK", 10_000)
    at = rows_of_windows(1)
    assert check(table(StandardScaler().fit_transform(RAW)[at], at, "numbered")).status == "leak"


def test_large_columns_are_read_in_blocks_and_duckdb_agrees(monkeypatch):
    at = rows_of_windows(1)
    data = table(StandardScaler().fit_transform(RAW)[at], at)
    whole, rows = check(data), data.to_arrow()
    assert (whole.status, whole.summary) == ("leak", check(duckdb.from_arrow(rows)).summary)
    monkeypatch.setattr(windows, "_MOST_COPIED", 50_000)
    monkeypatch.setattr(windows, "_BLOCK", 10_000)
    assert check(data).to_dict() == whole.to_dict()


@pytest.mark.parametrize(
    "cells",
    [[[]] * 60, [[1.5]] * 60, [None, [0.5, np.inf], [0.25, -0.5, 0.1]] * 20, [[[0.5, 1.5]], [[0.1], [0.3, None]]] * 30],
)
def test_odd_windows_are_clean(cells):
    data = pd.DataFrame({"x": cells, "z": np.arange(60) ** 0.5, "split": ["train"] * 48 + ["test"] * 12})
    assert check(data).status == "clean"

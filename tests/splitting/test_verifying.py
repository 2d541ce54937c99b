"""`make_split` hides no leak by dropping rows, and returns none that it could have cured."""

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from sensorleak_dagster import LeakageInputError, Policy, audit, make_split

POLICY = Policy(time="hour", entity="sensor", generalize_to="future")
DROPPING = [POLICY.replace(gap=12), POLICY.replace(generalize_to=["future", "new_entities"])]


def readings():
    table = pd.DataFrame(np.random.default_rng(0).gamma(3, 5, (2000, 4)), columns=list("abcd"))
    return table.assign(sensor=np.arange(2000) // 200, hour=np.arange(2000) % 200)


def standardized():
    table = readings()
    return table.assign(**{name: (table[name] - table[name].mean()) / table[name].std() for name in "abcd"})


@pytest.mark.parametrize("policy", DROPPING)
def test_a_fit_on_all_rows_is_refused_before_rows_are_dropped(policy):
    with pytest.raises(LeakageInputError, match=r"`pooled_preprocessing` could no longer see.*standardized"):
        make_split(standardized(), policy)
    assert len(make_split(readings(), policy)) < 2000


def test_a_lowered_check_only_warns(caplog):
    policy = DROPPING[0].replace(severities={"pooled_preprocessing": "warn"})
    assert len(make_split(standardized(), policy)) < 2000
    assert "`pooled_preprocessing` could no longer see" in caplog.text


def test_a_leak_that_stays_visible_is_left_to_the_audit():
    assert audit(make_split(standardized(), POLICY), POLICY)["pooled_preprocessing"].status == "leak"
    table = readings()
    table["smooth"] = table.groupby("sensor").a.transform(lambda a: a.rolling(5, center=True).mean())
    assert audit(make_split(table, DROPPING[0]), DROPPING[0])["future_features"].columns == ["smooth"]


def test_rows_without_a_time_are_dropped_under_any_goal():
    table, policy = readings(), POLICY.replace(generalize_to="new_entities")
    table["hour"] = table.hour.mask(table.index == 7)
    made = make_split(table, policy)
    assert (len(made), audit(made, policy).passed) == (1999, True)
    assert len(make_split(table, policy.replace(on_missing="skip"))) == 2000


def windows(recordings, samples, stride):
    signals = np.random.default_rng(0).normal(size=(recordings, samples))
    cut = sliding_window_view(signals, 32, axis=1)[:, ::stride]
    return pd.DataFrame({"window": list(cut.reshape(-1, 32))})


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(("shape", "least_kept"), [((1, 1500, 1), 0.85), ((1, 9000, 16), 0.98), ((40, 200, 8), 1)])
def test_windows_without_spans_are_kept_apart(shape, least_kept, shuffled):
    table = windows(*shape).sample(frac=1, random_state=0) if shuffled else windows(*shape)
    made = make_split(table, Policy())
    train, test = (set(np.concatenate(made.window[made.split == side].to_list())) for side in ("train", "test"))
    assert train.isdisjoint(test)
    assert len(made) >= least_kept * len(table)
    assert 0.12 < (made.split == "test").mean() < 0.28


def test_windows_that_all_overlap_are_refused():
    with pytest.raises(LeakageInputError, match="share raw samples"):
        make_split(windows(1, 60, 1), Policy())


def test_overlap_that_the_audit_would_not_block_costs_no_rows():
    signal = np.random.default_rng(0).normal(size=620)
    table = pd.DataFrame({"t": range(601), "X": list(np.lib.stride_tricks.sliding_window_view(signal, 20))})
    assert len(make_split(table, Policy(time="t", horizon=1, generalize_to="future"))) >= 599
    assert len(make_split(table, Policy(row_id="t", severities={"shared_samples": "warn"}), stable=True)) == 601

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score, permutation_test_score

from sensorleak_dagster import LeakageInputError, Policy, PolicyCV, audit
from tests.splitting.cases import offset_subjects
from tests.splitting.test_make_split import panel

TABLE = offset_subjects(subjects=10, rows=30)
X, Y = TABLE[["reading", "baseline"]], TABLE["label"]
POLICY = Policy(entity="subject", target="label")


@pytest.mark.parametrize("inputs", [X, X.to_numpy()], ids=["frame", "array"])
@pytest.mark.parametrize("roles", [TABLE, TABLE[["subject"]]], ids=["table", "roles alone"])
def test_it_works_in_scikit_learn_without_role_columns_in_x(inputs, roles):
    cv = PolicyCV(POLICY, 3, data=roles)
    assert cross_val_score(LogisticRegression(), inputs, Y, cv=cv).mean() > 0.8
    assert len(cross_val_predict(LogisticRegression(), inputs, Y, cv=cv)) == len(Y)
    for train, test in cv.split(inputs, Y):
        assert set(TABLE["subject"][train]).isdisjoint(TABLE["subject"][test])


def test_nested_search_matches_rows_by_index():
    cv = PolicyCV(POLICY, 2, data=TABLE)
    search = GridSearchCV(LogisticRegression(), {"C": [1, 10]}, cv=cv)
    assert cross_val_score(search, X, Y, cv=cv, error_score="raise").min() > 0.8
    part = X.sample(100, random_state=0)
    for train, test in cv.split(part):
        assert set(TABLE["subject"][part.index[train]]).isdisjoint(TABLE["subject"][part.index[test]])


def test_copies_in_an_array_stay_in_one_fold():
    doubled = np.tile(X.to_numpy(), (2, 1))
    for train, test in PolicyCV(Policy(), 3).split(doubled):
        assert (set(train % 300).isdisjoint(test % 300), len(train) + len(test)) == (True, 600)


def test_forward_folds_grow_and_test_each_period_once():
    table = panel(hours=120)
    folds = list(PolicyCV(Policy(time="time", gap="2h"), 5).split(table))
    assert [(len(train) // 20, len(test) // 20) for train, test in folds] == [(20 * n - 2, 20) for n in range(1, 6)]
    assert np.concatenate([test for _, test in folds]).tolist() == list(range(400, 2400))


def test_forward_folds_hold_out_other_entities_in_turn():
    table, policy = panel(hours=120), Policy(time="time", entity="sensor")
    heldout = [set(table["sensor"][test]) for _, test in PolicyCV(policy).split(table)]
    assert (list(map(len, heldout)), len(set.union(*heldout))) == ([4] * 5, 20)
    assert audit(table, policy, cv=PolicyCV(policy), checks=["temporal_order", "entity_overlap"]).passed


@pytest.mark.parametrize(
    ("options", "inputs", "cause"),
    [
        ({}, X, "as `data`"),
        ({"data": TABLE}, X.to_numpy()[:50], "50 rows and `data` has 300"),
        ({"data": TABLE}, X[::-1], "another order"),
        ({"n_splits": 11}, TABLE, "10 groups, and this split needs at least 11"),
        ({"n_splits": 1}, TABLE, "from 2"),
    ],
)
def test_bad_input_is_named(options, inputs, cause):
    with pytest.raises(LeakageInputError, match=cause):
        list(PolicyCV(POLICY, **options).split(inputs))


def scaled(inputs):
    return (inputs - inputs.mean()) / inputs.std()


FILTERED = TABLE[TABLE["reading"] > TABLE["reading"].median()].reset_index(drop=True)
SORTED = TABLE.sort_values("reading", ignore_index=True)


@pytest.mark.parametrize(
    ("inputs", "data"),
    [
        pytest.param(FILTERED, TABLE, id="filtered"),
        pytest.param(FILTERED[X.columns], TABLE, id="filtered, without roles"),
        pytest.param(FILTERED[X.columns][20:], TABLE, id="filtered, and then one fold"),
        pytest.param(scaled(FILTERED[X.columns]), TABLE, id="filtered and scaled"),
        pytest.param(FILTERED[X.columns], TABLE[["subject"]], id="filtered, no common column"),
        pytest.param(SORTED[X.columns], TABLE, id="sorted"),
        pytest.param(SORTED["reading"], TABLE, id="sorted series"),
        pytest.param(scaled(SORTED[X.columns]), TABLE, id="sorted and scaled"),
        pytest.param(SORTED[X.columns].to_numpy(), TABLE, id="sorted array"),
        pytest.param(scaled(SORTED[X.columns]).to_numpy("float32"), TABLE, id="sorted and scaled array"),
        pytest.param(pl.from_pandas(SORTED[X.columns]), pl.from_pandas(TABLE), id="sorted in Polars"),
    ],
)
def test_rows_that_lost_their_index_are_refused(inputs, data):
    with pytest.raises(LeakageInputError, match="reset_index"):
        list(PolicyCV(POLICY, 3, data=data).split(inputs))


@pytest.mark.parametrize("rows", [slice(None), slice(150), slice(90, None)], ids=["all", "first", "last"])
@pytest.mark.parametrize(
    "inputs",
    [X, scaled(X), np.exp(X / 100), X.astype("float32"), X.clip(-1, 1), X.assign(baseline=X["baseline"].shift())],
)
def test_transformed_columns_are_still_the_same_rows(inputs, rows):
    subjects = TABLE["subject"][rows].to_numpy()
    for train, test in PolicyCV(POLICY, 3, data=TABLE).split(inputs[rows], Y[rows]):
        assert set(subjects[train]).isdisjoint(subjects[test])


def test_shuffled_labels_are_not_taken_for_shuffled_rows():
    cv = PolicyCV(POLICY, 3, data=TABLE[["subject", "label"]])
    assert permutation_test_score(LogisticRegression(), X, Y, cv=cv, n_permutations=2)[0] > 0.8


def test_nested_forward_folds_start_at_row_0_and_are_accepted():
    table = panel(hours=60).assign(reading=np.random.default_rng(0).normal(size=1200))
    cv = PolicyCV(Policy(time="time"), 2, data=table)
    search = GridSearchCV(LogisticRegression(), {"C": [1]}, cv=cv)
    assert cross_val_score(search, table[["reading"]], table["reading"] > 0, cv=cv, error_score="raise").min() > 0.9


def test_several_targets_are_labels_and_not_features():
    doubled = X.iloc[np.tile(np.arange(300), 2)].assign(first=np.arange(600) // 300, second=np.arange(600) % 7)
    for train, test in PolicyCV(Policy(target=["first", "second"]), 3).split(doubled):
        assert set(train % 300).isdisjoint(test % 300)

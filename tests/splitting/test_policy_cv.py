import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score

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

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit, cross_val_score
from sklearn.tree import ExtraTreeClassifier

from sensorleak_dagster import LeakageInputError, Policy, PolicyCV, check_search
from tests.splitting.cases import no_group_effect, noise
from tests.support import fifth

POLICY = Policy(target="label", entity="subject", features=list("abcd"))


def lottery(table):
    """A search among equally worthless models."""
    search = GridSearchCV(ExtraTreeClassifier(), {"random_state": range(40)}, cv=KFold(4))
    return search.fit(table.drop(columns="label").to_numpy(), table["label"])


def test_the_best_of_many_on_noise_is_inflated():
    table = noise(rows=60, columns=30)
    search = lottery(table)
    found = check_search(search, table, Policy(target="label"))
    assert (found.status, found.severity) == ("leak", "warn")
    assert found.metrics["reported_score"] == search.best_score_ >= 0.6
    assert found.metrics["honest_score"] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("cv", ["number", "groups", "forward", "pairs", "policy"])
def test_a_small_search_on_train_is_clean_and_one_on_all_rows_is_not(cv):
    table = fifth(no_group_effect(1))
    for rows, status in ((table[table["split"] == "train"], "clean"), (table, "leak")):
        folds = {
            "number": 3,
            "groups": GroupKFold(3),
            "forward": TimeSeriesSplit(3),
            "pairs": list(KFold(3).split(rows)),
            "policy": PolicyCV(POLICY, 3, data=table),
        }[cv]
        search = GridSearchCV(LogisticRegression(), {"C": [0.5, 1]}, cv=folds, scoring="roc_auc", refit=False)
        search.fit(rows[list("abcd")], rows["label"], **({"groups": rows["subject"]} if cv == "groups" else {}))
        assert check_search(search, table, POLICY).status == status


def test_the_honest_score_is_that_of_nested_cross_validation_with_several_metrics():
    table = no_group_effect(0, numbers=True)
    X, y, scoring = table[list("abcd")], table["label"], "neg_mean_squared_error"
    search = GridSearchCV(Ridge(), {"alpha": np.logspace(0, 3, 4)}, cv=4, scoring=["r2", scoring], refit=scoring)
    found = check_search(search.fit(X, y), table, POLICY)
    assert found.status == "clean"
    assert found.metrics["honest_score"] == pytest.approx(cross_val_score(search.set_params(cv=3), X, y, cv=4).mean())


def test_bad_input_is_named():
    table, search = no_group_effect(0), GridSearchCV(LogisticRegression(), {"C": [1]}, cv=2)
    with pytest.raises(LeakageInputError, match="Pass a fitted"):
        check_search(search, table, POLICY)
    with pytest.raises(LeakageInputError, match="needs `target`"):
        check_search(search.fit(table[list("abcd")], table["label"]), table, Policy())

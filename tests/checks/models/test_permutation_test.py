import numpy as np
import pytest
from scipy.stats import kstest
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from sensorleak_dagster import Policy, audit, make_split
from sensorleak_dagster.checks.models import permutation_test
from tests.checks.models.test_score_gap import named_subjects
from tests.splitting.cases import at_random, noise


def shuffled(table, model, **policy):
    policy = Policy(target="label", **policy)
    table = table if "split" in table else at_random(table)
    return audit(table, policy, checks=["permutation_test"], model=model)["permutation_test"]


def selecting_on_all_rows(scoring=None):
    def procedure(X, y):
        chosen = SelectKBest(k=20).fit_transform(X.to_numpy(), y)
        return cross_val_score(GaussianNB(), chosen, y, cv=3, scoring=scoring).mean()

    return procedure


def selecting_in_folds(X, y):
    return cross_val_score(make_pipeline(SelectKBest(k=20), GaussianNB()), X.to_numpy(), y, cv=3).mean()


def test_selection_on_all_rows_is_caught_and_the_honest_pipeline_passes():
    table = noise()
    leaky, honest = shuffled(table, selecting_on_all_rows()), shuffled(table, selecting_in_folds)
    assert (leaky.status, honest.status) == ("leak", "clean")
    assert leaky.metrics["null_mean"] == pytest.approx(0.85, abs=0.1)
    assert honest.metrics["null_mean"] == pytest.approx(0.5, abs=0.03)
    assert leaky.metrics["chance"] == pytest.approx(0.5, abs=0.02)
    nulls = leaky.details()["score"]
    assert leaky.metrics["p_value"] == ((nulls >= leaky.metrics["score"]).sum() + 1) / (len(nulls) + 1)


def test_p_values_are_about_uniform_on_noise():
    def procedure(X, y):
        X, y = X.to_numpy(), y.to_numpy() - 0.5
        return np.mean(np.sign(X[50:] @ (y[:50] @ X[:50])) == np.sign(y[50:]))

    found = [shuffled(noise(seed, columns=5), procedure) for seed in range(25)]
    assert {each.status for each in found} == {"clean"}
    assert kstest([each.metrics["p_value"] for each in found], "uniform").pvalue > 0.01


def test_chance_is_that_of_the_procedures_own_metric():
    skewed = noise(columns=500).assign(label=np.arange(100) % 8 == 0)
    found = shuffled(skewed, selecting_on_all_rows("roc_auc"))
    assert (found.status, found.metrics["chance"]) == ("leak", 0.5)
    found = shuffled(skewed, lambda X, y: max(y.mean(), 1 - y.mean()))
    assert (found.status, found.metrics["chance"]) == ("clean", pytest.approx(0.87))


def test_numbers_and_real_signal():
    table = noise(columns=3).assign(label=lambda rows: 10 * rows["gene_0"])
    for model in (Ridge(), lambda X, y: cross_val_score(Ridge(), X.to_numpy(), y, cv=2).mean()):
        found = shuffled(table, model)
        assert (found.status, found.metrics["p_value"]) == ("clean", 0.02)
    assert "negate" in shuffled(table, lambda X, y: y.var()).summary


def test_labels_are_shuffled_by_group_where_a_group_has_one():
    table, model = named_subjects(), KNeighborsClassifier()
    found = shuffled(table, model, entity="subject")
    assert (found.status, found.columns) == ("leak", ["subject"])
    assert shuffled(make_split(table, Policy(entity="subject")), model, entity="subject").status == "clean"


def test_a_slow_procedure_gives_the_same_in_other_processes(monkeypatch):
    table, procedure = noise(columns=2), lambda X, y: float((y == (X["gene_0"] > 0)).mean())
    here = shuffled(table, procedure)
    monkeypatch.setattr(permutation_test, "_WORTH_PROCESSES_S", -1)
    assert shuffled(table, procedure) == here


def test_it_runs_only_when_named_or_given_a_model():
    table, policy = at_random(noise(columns=2)), Policy(target="label")
    assert audit(table, policy).not_run["permutation_test"] == "model"
    assert audit(table, policy, model=GaussianNB())["permutation_test"].status == "clean"
    assert "small forest" in shuffled(table, None).summary


@pytest.mark.parametrize(
    ("procedure", "cause"),
    [(lambda X, y: X["absent"], "KeyError"), (lambda X, y: [0.5, 0.6], "one finite"), (lambda X, y: np.nan, "finite")],
)
def test_a_broken_procedure_is_unchecked(procedure, cause):
    found = shuffled(noise(columns=2), procedure)
    assert found.status == "unchecked"
    assert cause in found.summary

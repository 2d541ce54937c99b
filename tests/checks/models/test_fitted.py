import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import RFE, SelectFromModel, SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, RobustScaler, StandardScaler, TargetEncoder
from sklearn.svm import SVC

from sensorleak_dagster import LeakageInputError, Policy, check_fitted
from tests.splitting.cases import noise
from tests.support import fifth

POLICY = Policy(target="label")
TABLE = fifth(noise(rows=150, columns=6))
TABLE.loc[4, "gene_0"] = 9
TRAIN = TABLE[TABLE["split"] == "train"]


def fit(estimator, rows):
    return clone(estimator).fit(rows.drop(columns=["label", "split"]), rows["label"])


class Centre(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.centres = X.mean().to_dict()
        return self

    def transform(self, X):
        return X - pd.Series(self.centres)


@pytest.mark.parametrize(
    "estimator",
    [
        StandardScaler(),
        MinMaxScaler(),
        RobustScaler(),
        SimpleImputer(strategy="median"),
        KNNImputer(),
        PCA(3),
        PCA(2, svd_solver="randomized"),
        RFE(LogisticRegression(), n_features_to_select=5),
        SelectFromModel(LogisticRegression()),
        Centre(),
        SVC(),
        KNeighborsClassifier(),
        RandomForestClassifier(5),
        make_pipeline(SimpleImputer(), StandardScaler(), "passthrough", PCA(3), RandomForestClassifier(5)),
        GridSearchCV(make_pipeline(StandardScaler(), LogisticRegression()), {"logisticregression__C": [1]}, cv=2),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_fit_on_all_rows_is_told_from_one_on_train(estimator):
    leaky = check_fitted(fit(estimator, TABLE), TABLE, POLICY)
    assert (leaky.status, leaky.severity, leaky.affected_rows) == ("leak", "error", 30)
    assert check_fitted(fit(estimator, TRAIN.sample(frac=1, random_state=1)), TABLE, POLICY).status == "clean"


def test_a_selector_on_pure_noise_fitted_on_arrays():
    table = fifth(noise())
    X, y, train = table.iloc[:, :-2].to_numpy(), table["label"], table["split"] == "train"
    assert check_fitted(SelectKBest(k=20).fit(X, y), table, POLICY).status == "leak"
    honest = make_pipeline(SelectKBest(k=20), LogisticRegression()).fit(X[train], y[train])
    assert check_fitted(honest, table, POLICY).status == "clean"


def test_only_the_leaking_step_is_named():
    scale = fit(StandardScaler(), TRAIN)
    every, train = (scale.transform(rows.iloc[:, :-2]) for rows in (TABLE, TRAIN))
    reduce = PCA(2).fit(every)
    model = LogisticRegression().fit(reduce.transform(train), TRAIN["label"])
    found = check_fitted(Pipeline([("scale", scale), ("reduce", reduce), ("model", model)]), TABLE, POLICY)
    assert (found.status, found.columns) == ("leak", ["reduce"])
    assert "`reduce`" in found.summary


def test_a_frozen_step_does_not_hide():
    frozen = make_pipeline(FrozenEstimator(fit(StandardScaler(), TABLE)), LogisticRegression())
    assert check_fitted(fit(frozen, TRAIN), TABLE, POLICY).columns == ["frozenestimator"]


def test_branches_with_text_columns():
    table = TABLE.assign(room=list("abc") * 50, site=list("uvwxyz") * 25)
    branches = [("hot", OneHotEncoder(), ["room"]), ("mean", TargetEncoder(), ["site"])]
    prepare = ColumnTransformer([*branches, ("scale", StandardScaler(), ["gene_0"])])
    pipeline = Pipeline([("prepare", prepare), ("model", LogisticRegression())])
    assert check_fitted(fit(pipeline, table), table, POLICY).columns[:2] == ["prepare__mean", "prepare__scale"]
    assert check_fitted(fit(pipeline, table[table["split"] == "train"]), table, POLICY).status == "clean"


def test_fits_on_other_rows():
    heldout = check_fitted(fit(StandardScaler(), TABLE[TABLE["split"] == "test"]), TABLE, POLICY)
    assert (heldout.status, "the held-out rows" in heldout.summary) == ("leak", True)
    assert check_fitted(fit(StandardScaler(), TABLE.head(120)), TABLE, POLICY).status == "unchecked"
    three = {"train": TRAIN.head(90), "val": TRAIN.tail(30), "test": TABLE[TABLE["split"] == "test"]}
    assert check_fitted(fit(StandardScaler(), TRAIN), three, POLICY).status == "allowed"


def test_a_scaler_that_held_out_rows_could_not_change_is_clean():
    table = TABLE.copy()
    table.iloc[4::5, :6] = np.float64(0)
    assert check_fitted(fit(SimpleImputer(strategy="constant"), table), table, POLICY).status == "clean"


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (StandardScaler(), "not fitted"),
        (make_pipeline(StandardScaler(), SVC()), "not fitted"),
        ("scaler.pkl", "takes a scikit-learn estimator"),
        (StandardScaler().fit(np.eye(2)), "fitted on 2 columns"),
        (StandardScaler().fit(pd.DataFrame({"other": [1, 2]})), "`other`"),
    ],
)
def test_bad_input_is_named(estimator, cause):
    with pytest.raises(LeakageInputError, match=cause):
        check_fitted(estimator, TABLE, POLICY)


@pytest.mark.parametrize("past_train", [3, 90])
def test_a_deterministic_step_must_really_match(past_train):
    raw = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 3)) + np.linspace(0, 2, 3000)[:, None]).add_prefix(
        "x"
    )
    table = raw.assign(split=np.repeat(["train", "validation", "test"], [2000, 500, 500]))
    for rows in (2000, 2500):
        assert check_fitted(StandardScaler().fit(raw[:rows].astype("float32")), table, Policy()).passed
        assert not check_fitted(StandardScaler().fit(raw[: rows + past_train]), table, Policy()).passed


@pytest.mark.parametrize(
    "flat",
    [lambda x: x.reshape(-1, 3), lambda x: x.reshape(len(x), -1), lambda x: x.transpose(0, 2, 1).reshape(-1, 10)],
    ids=["channels last", "whole windows", "channels first"],
)
def test_a_scaler_fitted_on_windows(flat):
    windows = np.random.default_rng(0).normal(size=(100, 10, 3))
    table = pd.DataFrame({"x": list(windows), "split": ["train"] * 80 + ["test"] * 20})
    assert check_fitted(StandardScaler().fit(flat(windows)), table, Policy()).status == "leak"
    assert check_fitted(StandardScaler().fit(flat(windows[:80])), table, Policy()).status == "clean"

import io
import sys
import warnings

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from sensorleak_dagster import LeakageInputError, Policy, audit, make_split
from sensorleak_dagster.checks.models.score_gap import trials
from sensorleak_dagster.dataset import stretches
from sensorleak_dagster.workers import run_all
from tests.splitting.cases import at_random, no_group_effect, offset_subjects, smartwatch
from tests.support import fifth, finding

SUBJECTS = {"entity": "subject", "target": "label"}


def gap(data, model=None, cv=None, **policy):
    return audit(data, Policy(**policy), checks=["score_gap"], model=model, cv=cv)["score_gap"]


def named_subjects(subjects=12, rows=30, seed=0):
    """Each subject has one label, and a feature that says only who it is."""
    rng = np.random.default_rng(seed)
    subject = np.repeat(np.arange(subjects), rows)
    voice = subject + rng.normal(0, 0.05, len(subject))
    return pd.DataFrame({"subject": subject, "voice": voice, "hum": rng.random(len(subject)), "label": subject % 2})


@pytest.fixture
def no_fitting(monkeypatch):
    monkeypatch.setattr(trials, "run_all", None)


def test_private_offsets_are_reported():
    found = gap(at_random(offset_subjects()), **SUBJECTS)
    scores = found.metrics
    assert (found.status, found.severity, found.exact) == ("leak", "warn", False)
    assert scores["given_score"] == pytest.approx(0.98, abs=0.02)
    assert scores["random_score"] == pytest.approx(0.98, abs=0.02)
    assert scores["honest_score"] == pytest.approx(0.84, abs=0.08)
    assert 0 < scores["gap_low"] < scores["gap"] < scores["gap_high"]
    assert scores["gap"] == pytest.approx(scores["given_score"] - scores["honest_score"])
    assert scores["train_score"] > scores["given_score"]
    assert found.columns[0] == "baseline"
    assert [series.values[0] for series in found.chart().series] == [scores["given_score"], scores["honest_score"]]


def assert_gap_and_cure(table, given, honest, **policy):
    found = gap(fifth(table), **policy)
    assert found.status == "leak"
    assert given[0] < found.metrics["given_score"] < given[1]
    assert honest[0] < found.metrics["honest_score"] < honest[1]
    assert audit(make_split(table, Policy(**policy)), Policy(**policy))["score_gap"].status == "clean"


def test_smartwatch():
    pytest.importorskip("seglearn")
    assert_gap_and_cure(smartwatch(overlap=0), (0.92, 0.98), (0.76, 0.87), **SUBJECTS)


def test_parkinsons(data_dir):
    table = pd.read_parquet(data_dir / "parkinsons_telemonitoring.parquet")
    features = [column for column in table if column not in ("subject#", "total_UPDRS", "motor_UPDRS")]
    assert_gap_and_cure(table, (0.85, 1), (-1.5, 0), entity="subject#", target="total_UPDRS", features=features)


def test_california(data_dir):
    table = pd.read_parquet(data_dir / "california_housing.parquet")
    roles = {"lat": "latitude", "lon": "longitude", "target": "median_house_value"}
    assert_gap_and_cure(table, (0.77, 0.87), (0.5, 0.7), **roles, features=list(table.columns.drop(roles["target"])))


@pytest.mark.parametrize("seed", range(6))
def test_no_alarm_without_a_group_effect(seed):
    table = at_random(no_group_effect(seed, numbers=seed % 2), seed)
    assert gap(table, **SUBJECTS, time="time").status == "clean"


@pytest.mark.usefixtures("no_fitting")
def test_an_honest_split_fits_nothing_unless_named():
    policy = Policy(**SUBJECTS)
    table = make_split(named_subjects(), policy)
    found = audit(table, policy)["score_gap"]
    assert (found.status, found.metrics, found.exact) == ("clean", {}, True)
    table.loc[0, "subject"] = np.nan
    assert audit(table, policy)["score_gap"].status == "unchecked"


@pytest.mark.usefixtures("no_fitting")
def test_validation_drawn_from_train_leaves_the_test_score_honest():
    table = named_subjects().assign(split=lambda rows: np.where(rows.index % 5, "train", "val"))
    table.loc[table["subject"] > 9, "split"] = "test"
    assert audit(table, Policy(**SUBJECTS))["score_gap"].status == "clean"


def test_an_honest_split_is_scored_when_named():
    found = gap(make_split(named_subjects(), Policy(**SUBJECTS)), **SUBJECTS)
    assert found.status == "clean"
    assert found.metrics["random_score"] > 0.9 > found.metrics["honest_score"]


def test_the_role_with_the_largest_gap_leads():
    table = at_random(named_subjects()).assign(day=lambda rows: rows.index % 30, plate=lambda rows: rows.index % 7)
    found = gap(table, **SUBJECTS, time="day", batch="plate")
    assert "unseen `subject`" in found.summary
    assert found.details()["held_out"].tolist()[0] == "new_entities"
    assert len(found.details()) == 3
    assert gap(table, **SUBJECTS, time="day", generalize_to="future").status == "clean"


def test_batches_folds_and_mappings():
    table = at_random(named_subjects())
    assert gap(table, batch="subject", target="label").status == "leak"
    assert gap(table, cv=KFold(3, shuffle=True, random_state=0), **SUBJECTS).status == "leak"
    assert gap(dict(list(table.groupby("split"))), **SUBJECTS).status == "leak"


def test_a_sample_keeps_the_neighbours_that_leak_and_is_the_same_on_duckdb(monkeypatch):
    monkeypatch.setattr(trials, "MOST_ROWS", 1_000)
    # So many subjects that rows drawn one by one would hardly ever meet another of theirs.
    table = at_random(named_subjects(subjects=4_000, rows=10)).sample(frac=1, random_state=0)
    found = gap(table, **SUBJECTS)
    assert found.status == "leak"
    assert found.metrics["given_score"] > 0.85
    assert "of the 40,000 rows" in found.summary
    assert gap(duckdb.from_df(table), **SUBJECTS) == found


def test_stretches_of_a_long_recording_keep_the_leak(monkeypatch):
    monkeypatch.setattr(stretches, "MOST_SORTED", 5_000)
    rng = np.random.default_rng(0)
    episode = np.arange(60_000) // 30
    table = at_random(
        pd.DataFrame(rng.normal(size=(2_000, 3))[episode] + rng.normal(0, 0.01, (60_000, 3))).add_prefix("x")
    )
    table = table.assign(time=table.index, label=rng.integers(2, size=2_000)[episode])
    found = gap(table, time="time", target="label")
    assert found.status == "leak"
    assert found.metrics["given_score"] > 0.9 > 0.7 > found.metrics["honest_score"]
    assert gap(duckdb.from_df(table), time="time", target="label") == found


def test_spark_draws_the_same_sample(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "MOST_ROWS", 400)
    table = at_random(named_subjects(subjects=40))
    table.to_parquet(tmp_path / "table.parquet")
    assert gap(spark.read.parquet(str(tmp_path / "table.parquet")), **SUBJECTS) == gap(table, **SUBJECTS)


def test_features_of_any_type():
    table = at_random(named_subjects()).assign(
        voice=lambda rows: [[value, 1.0] for value in rows["voice"]],
        room=["hall", None, "lab"] * 120,
        seen=pd.Timestamp("2024-01-01"),
        empty=np.nan,
        huge=[1e300, np.inf] * 180,
        label=lambda rows: rows["label"].map({0: "well", 1: "ill"}).mask(rows.index % 50 == 0),
    )
    assert gap(table, **SUBJECTS).status == "leak"


def test_the_users_model_gets_named_columns_and_is_left_unfitted():
    table = at_random(named_subjects())
    model = make_pipeline(make_column_transformer(("passthrough", ["voice"])), KNeighborsClassifier())
    assert gap(table, model, **SUBJECTS).status == "leak"
    assert not hasattr(model[-1], "classes_")
    assert gap(table, LogisticRegression(), **SUBJECTS).metrics["given_score"] < 0.7


@pytest.mark.parametrize(
    ("change", "model", "cause"),
    [
        ({"subject": 1}, None, "1 group, and this split needs at least 2"),
        ({"label": 1}, None, "fewer than two"),
        ({"hum": "text"}, LogisticRegression(), "The model failed with `ValueError`"),
    ],
)
def test_what_cannot_be_scored_is_unchecked(change, model, cause):
    found = gap(at_random(named_subjects()).assign(**change), model, **SUBJECTS)
    assert found.status == "unchecked"
    assert cause in found.summary


def test_what_is_missing_or_wrong_is_named():
    table = at_random(named_subjects())
    assert audit(table, Policy(entity="subject")).not_run["score_gap"] == "target"
    with pytest.raises(LeakageInputError, match="needs `entity`"):
        finding("score_gap", table, target="label")
    with pytest.raises(LeakageInputError, match="must be an estimator"):
        gap(table, LogisticRegression, **SUBJECTS)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_in_a_terminal(terminal, monkeypatch, capsys):
    stderr = io.StringIO()
    stderr.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setenv("TERM", "xterm")
    assert run_all("Fitting", abs, [-1, -2, -3]) == [1, 2, 3]
    assert ("Fitting" in stderr.getvalue()) == terminal
    assert capsys.readouterr().out == ""


def test_workers_leave_the_warning_filters_as_they_were(recwarn):
    def meddle(_):
        warnings.resetwarnings()
        warnings.warn("from a worker", stacklevel=1)

    before = list(warnings.filters)
    run_all("Fitting", meddle, range(4))
    assert (warnings.filters, len(recwarn)) == (before, 0)

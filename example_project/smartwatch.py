"""Recognizing shoulder exercises from a smartwatch: a leaky split beside an honest one.

The recordings are those of Burns et al. (2018), which the seglearn package ships under the BSD licence.
"""

import os
from pathlib import Path

import dagster as dg
import numpy as np
import pandas as pd

from sensorleak_dagster import Policy, make_split, with_leakage_checks

SAMPLES_PER_SECOND, WINDOW, STRIDE = 50, 100, 50
HISTORY = Path(os.environ.get("DAGSTER_HOME", ".dagster_home"), "leakage_history")

# The model is meant for people whom it has never seen.
policy = Policy(
    entity="subject",
    stream="recording",
    window_start="start_s",
    window_end="end_s",
    target="exercise",
    row_id=["recording", "start_s"],
    generalize_to="new_entities",
)


@dg.asset(group_name="smartwatch")
def windows() -> pd.DataFrame:
    """Two-second windows that overlap by half, with four statistics of each channel."""
    from seglearn.datasets import load_watch

    watch, tables = load_watch(), []
    for number, samples in enumerate(watch["X"]):
        rolling = pd.DataFrame(samples, columns=watch["X_labels"]).rolling(WINDOW)
        table = rolling.agg(["mean", "std", "min", "max"]).iloc[WINDOW - 1 :: STRIDE]
        table.columns = table.columns.map("_".join)
        tables.append(
            table.assign(
                subject=watch["subject"][number],
                recording=number,
                start_s=(table.index + 1 - WINDOW) / SAMPLES_PER_SECOND,
                end_s=(table.index + 1) / SAMPLES_PER_SECOND,
                exercise=watch["y_labels"][watch["y"][number]],
            )
        )
    return pd.concat(tables, ignore_index=True)


@dg.asset(group_name="smartwatch")
def random_split(windows: pd.DataFrame) -> pd.DataFrame:
    """Two common mistakes: windows are held out at random, and each run draws other ones."""
    drawn = np.random.default_rng().random(len(windows)) < 0.2
    return windows.assign(split=np.where(drawn, "test", "train"))


@dg.asset(group_name="smartwatch")
def subject_split(windows: pd.DataFrame) -> pd.DataFrame:
    """The cure: a split that obeys the policy, and so holds out whole subjects."""
    # Wearers differ so much that a score on only two of the ten would be mostly luck.
    return make_split(windows, policy, test_size=0.5)


@dg.asset(group_name="smartwatch")
def random_model(random_split: pd.DataFrame) -> dg.MaterializeResult:
    """Never trains, however it is started, because its split leaks."""
    return fit_and_score(random_split)


@dg.asset(group_name="smartwatch")
def subject_model(subject_split: pd.DataFrame) -> dg.MaterializeResult:
    """Its accuracy is what a new wearer can expect."""
    return fit_and_score(subject_split)


@dg.multi_asset(
    group_name="smartwatch",
    outs={
        f"{array}_{side}": dg.AssetOut(description=f"{description}, drawn at random for {side}.")
        for array, description in (("X", "Raw windows as an array (windows, steps, channels)"), ("y", "The exercises"))
        for side in ("train", "test")
    },
)
def raw_split() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The same mistake as it is made for a network. No column is left to tell that the windows overlap."""
    from seglearn.datasets import load_watch
    from sklearn.model_selection import train_test_split

    watch = load_watch()
    # One wearer's recordings keep the demo quick.
    cut = [
        (samples[start : start + WINDOW], exercise)
        for samples, exercise, subject in zip(watch["X"], watch["y"], watch["subject"], strict=True)
        for start in range(0, len(samples) - WINDOW + 1, STRIDE)
        if subject == watch["subject"][0]
    ]
    return tuple(train_test_split(*map(np.array, zip(*cut, strict=True)), random_state=0))


@dg.asset(group_name="smartwatch")
def raw_model(X_train: np.ndarray, y_train: np.ndarray) -> object:
    """Held back too, since the test windows share samples with those that it would learn from."""
    from sklearn.neural_network import MLPClassifier

    return MLPClassifier(random_state=0).fit(X_train.reshape(len(X_train), -1), y_train)


def fit_and_score(table: pd.DataFrame) -> dg.MaterializeResult:
    from sklearn.ensemble import RandomForestClassifier

    features = table.filter(regex="_(mean|std|min|max)$").columns
    train, test = table[table["split"] == "train"], table[table["split"] == "test"]
    model = RandomForestClassifier(40, random_state=0).fit(train[features], train["exercise"])
    return dg.MaterializeResult(value=model, metadata={"accuracy": model.score(test[features], test["exercise"])})


defs = dg.Definitions(
    assets=[windows, random_split, subject_split, random_model, subject_model, raw_split, raw_model],
    jobs=[dg.define_asset_job("smartwatch", dg.AssetSelection.groups("smartwatch"))],
)
defs = with_leakage_checks(defs, random_split, policy, history=HISTORY)
defs = with_leakage_checks(defs, subject_split, policy)
defs = with_leakage_checks(defs, raw_split, Policy(), combined=True)

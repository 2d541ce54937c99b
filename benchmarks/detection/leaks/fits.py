"""Preprocessing that was fitted on all rows. Each twin's is fitted on train."""

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler, TargetEncoder

from benchmarks.detection.forms import Case, block_split, form, random_split
from benchmarks.detection.signals import group_split, readings, recording, size
from benchmarks.detection.storage import stored


def _table(rng, least_columns=3):
    """Readings in units of their own, perhaps in a sensor's steps, and their split."""
    rows, columns = size(rng), size(rng, least_columns, 30)
    values = readings(rng, rows, columns) * 10 ** rng.uniform(0, 1.5, columns) + rng.uniform(-20, 100, columns)
    return pd.DataFrame(values.round(rng.choice([1, 2, 12]))).add_prefix("x"), random_split(
        rng, rows, rng.uniform(0.15, 0.35)
    )


def _fitted(rng, leak, step, table, split, most_dropped=0.0):
    step.fit(table if leak else table[split == "train"])
    table = pd.DataFrame(step.transform(table)).add_prefix("x").assign(split=split)
    # Dropped rows can erase a leak's trace altogether. They must never make a twin look guilty.
    return Case(stored(rng, table, most_dropped if leak else 0.02))


@form("pooled_preprocessing")
def standard_scaler(rng, leak):
    return _fitted(rng, leak, StandardScaler(), *_table(rng, 5), most_dropped=0.01)


@form("pooled_preprocessing")
def z_scores_of_some_columns(rng, leak):
    """Beside sines of the hour, a balanced design and differences, whose means are zero too."""
    rows = 48 * size(rng, 5, 80)
    table, split = pd.DataFrame(readings(rng, rows, 6) * 9 + 40).add_prefix("x"), random_split(rng, rows)
    scaled, seen = table.columns[: rng.integers(1, 6)], table if leak else table[split == "train"]
    table[scaled] = (table[scaled] - seen[scaled].mean()) / seen[scaled].std()
    angle = 2 * np.pi * np.arange(rows) / 24
    honest = {
        "sin": np.sin(angle),
        "cos": np.cos(angle),
        "dose": np.resize([-1, 1], rows),
        "change": table["x5"].diff(),
    }
    return Case(stored(rng, table.assign(**honest, split=split), 0 if leak else 0.02).sample(frac=1, random_state=0))


@form("pooled_preprocessing")
def centring(rng, leak):
    return _fitted(rng, leak, StandardScaler(with_std=False), *_table(rng))


@form("pooled_preprocessing")
def min_max_scaler(rng, leak):
    """The largest value of one column is held out, for otherwise both fits are the same."""
    table, split = _table(rng)
    split[table["x0"] == table["x0"].max()] = "test"
    return _fitted(rng, leak, MinMaxScaler((rng.choice([0, 0, -1]), 1)), table, split)


@form("pooled_preprocessing")
def min_max_beside_a_saturating_sensor(rng, leak):
    rows = size(rng)
    values, split = recording(rng, rows, 3) + 0.5 * rng.normal(size=(rows, 3)), block_split(rows)
    values += 4 * (split == "test")[:, None] * np.linspace(-3, 1, rows)[:, None].clip(0)
    table = pd.DataFrame(values, columns=["level", "flow", "valve"])
    seen = table if leak else table[split == "train"]
    table = ((table - seen.min()) / (seen.max() - seen.min())).assign(valve=(0.4 + table["valve"] / 7).clip(0, 1))
    return Case(stored(rng, table.assign(t=np.arange(rows), split=split), 0), {"time": "t"})


@form("pooled_preprocessing")
def robust_scaler(rng, leak):
    return _fitted(rng, leak, RobustScaler(), *_table(rng))


@form("pooled_preprocessing")
def principal_components(rng, leak):
    table, split = _table(rng, 6)
    steps = [StandardScaler()] * rng.integers(2) + [PCA(rng.integers(4, 7), whiten=bool(rng.integers(2)))]
    return _fitted(rng, leak, make_pipeline(*steps), table, split, most_dropped=0.01)


def _imputed(rng, leak, strategy):
    table, split = _table(rng)
    table = table if strategy == "mean" else table + rng.normal(size=table.shape) / 100
    gappy = table.columns[: rng.integers(1, 5)]
    table[gappy] = table[gappy].mask(rng.random(table[gappy].shape) < rng.uniform(0.04, 0.3))
    return _fitted(rng, leak, SimpleImputer(strategy=strategy), table, split)


@form("pooled_preprocessing")
def mean_imputer(rng, leak):
    return _imputed(rng, leak, "mean")


@form("pooled_preprocessing")
def median_imputer(rng, leak):
    """Readings are fine-grained here: in coarse steps, both medians are mostly one value, and nothing leaks."""
    return _imputed(rng, leak, "median")


def _categories(rng):
    table, split = _table(rng)
    categories = size(rng, 4, len(table) // 10)
    category = pd.Series(rng.integers(categories, size=len(table)))
    score = rng.uniform(0, 1) * rng.normal(size=categories)[category] + rng.normal(size=len(table))
    return table.assign(label=score * 20 if rng.random() < 0.5 else (score > 0.3).astype(int), split=split), category


@form("pooled_preprocessing")
def mean_label_per_category(rng, leak):
    table, category = _categories(rng)
    label = table["label"].where(leak | (table["split"] == "train"))
    groups, smoothing = label.groupby(category), rng.choice([0, 0, 5, 30])
    encoded = (groups.transform("sum") + smoothing * label.mean()) / (groups.transform("count") + smoothing)
    return Case(
        stored(rng, table.assign(encoded=encoded.fillna(label.mean())), 0 if leak else 0.02), {"target": "label"}
    )


@form("pooled_preprocessing")
def target_encoder(rng, leak):
    """With `fit_transform`, scikit-learn encodes each row from the other folds."""
    table, category = _categories(rng)
    seen, crossed = leak | (table["split"] == "train"), rng.random() < 0.5
    encoder = TargetEncoder(cv=list(_five_folds(rng, seen.sum())))
    folded = encoder.fit_transform(category[seen].to_frame(), table["label"][seen])
    table["encoded"] = encoder.transform(category.to_frame())
    if crossed:
        table.loc[seen, "encoded"] = folded[:, 0]
    return Case(
        stored(rng, table.assign(site="site " + category.astype(str)), 0 if leak else 0.02), {"target": "label"}
    )


def _five_folds(rng, rows):
    fold = rng.permutation(rows) % 5
    return ((np.flatnonzero(fold != held), np.flatnonzero(fold == held)) for held in range(5))


@form("pooled_preprocessing")
def scaled_per_subject(rng, leak):
    """That is honest where whole subjects are held out, and a leak where each subject's later rows are."""
    table, _ = _table(rng)
    subject = np.arange(len(table)) % rng.integers(5, 15)
    table = table.groupby(subject).transform(lambda values: (values - values.mean()) / values.std())
    split = block_split(len(table)) if leak else group_split(rng, subject)
    policy = {"entity": "subject"}
    return Case(stored(rng, table.assign(subject=subject, split=split), 0 if leak else 0.02), policy)

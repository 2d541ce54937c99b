"""Honest pipelines, and ordinary mistakes with their honest twins, built with pandas and scikit-learn."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import signal
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, QuantileTransformer, RobustScaler, StandardScaler

from benchmarks.field.data import Case, Data, Rng, at_random, need

# Honest pipelines that are no mistake's twin.


def as_published(data: Data, rng: Rng) -> Case:
    return data.raw, data.roles


def trailing(data: Data, rng: Rng, dropna: bool = False) -> Case:
    data, span, new = data.timed(), int(rng.choice([6, 12, 24])), {}
    steps: dict[str, Callable[[pd.Series], pd.Series]] = {
        "lag1": lambda s: s.shift(1),
        f"lag{span}": lambda s: s.shift(span),
        "diff": lambda s: s.diff(),
        "mean": lambda s: s.rolling(span).mean(),
        "std": lambda s: s.rolling(span).std(),
        "max": lambda s: s.rolling(span).max(),
        "ewm": lambda s: s.ewm(span=span).mean(),
    }
    for column in data.signals:
        new |= {f"{column}_{name}": data.along(column, step) for name, step in steps.items()}
    target, times = data.roles.get("target"), data.table[data.roles["time"]]
    if data.roles.get("generalize_to") == "future" and data.table[target].nunique() > 20:
        new["target_lag1"] = data.along(target, lambda s: s.shift(1))
        new["target_past_mean"] = data.along(target, lambda s: s.shift(1).rolling(span).mean())
    if times.dtype.kind == "M":
        angle = 2 * np.pi * times.dt.hour / 24
        new |= {"hour_sin": np.sin(angle), "hour_cos": np.cos(angle), "day_of_week": times.dt.day_of_week}
    table, roles = data.adding(new)
    table = table.dropna(subset=list(new)) if dropna else table
    need(table["split"].nunique() == 2)
    return table, roles


def forecast(data: Data, rng: Rng) -> Case:
    data, ahead = data.timed(), int(rng.choice([1, 6, 12]))
    need("target" in data.roles and data.table[data.roles["target"]].groupby(data.streams).nunique().max() > 1)
    target, times = data.roles["target"], data.table[data.roles["time"]]
    horizon = ahead * times.groupby(data.streams).diff().median()
    table, roles = data.adding({f"{c}_lag1": data.along(c, lambda s: s.shift(1)) for c in data.signals})
    table["label"] = table[target].groupby(data.streams).shift(-ahead)
    if roles["generalize_to"] == "future":
        start, labelled = times[~data.train].min(), times.groupby(data.streams).shift(-ahead)
        table = table[~data.train | ((times + horizon < start) & (labelled < start))]
    return table.dropna(subset="label"), roles | {"target": "label", "horizon": horizon}


# Pipelines with an honest and a leaky form.


def fitted(steps: Callable[[int], list[Any]], data: Data, rng: Rng, leaky: bool = False) -> Case:
    """Fill gaps from train, then fit the steps on train or on all rows."""
    values = data.table[data.numeric]
    values = values.fillna(values[data.train].median())
    model = make_pipeline(*steps(len(data.numeric))).fit(values if leaky else values[data.train])
    if not isinstance(model[-1], PCA):
        return data.adding(dict(zip(data.numeric, model.transform(values).T, strict=True)))
    need(len(data.numeric) > 2)
    table, roles = data.adding({f"pc{i + 1}": score for i, score in enumerate(model.transform(values).T)})
    return table.drop(columns=data.numeric), roles


def with_gaps(data: Data, rng: Rng) -> Data:
    """Engineer the readings that have real gaps; where none has, lose about 4% of the signals in short bursts."""
    real = [c for c in data.numeric if data.table[c].isna().mean() > 0.01 and data.table[c].nunique() > 24]
    if real:
        return replace(data, signals=real)
    table = data.table.copy()
    for column in data.signals:
        starts = rng.random(len(table)) < 0.01
        table[column] = table[column].mask(np.convolve(starts, np.ones(4))[: len(table)] > 0)
    return replace(data, table=table)


def constant_fill(strategy: str, data: Data, rng: Rng, leaky: bool = False) -> Case:
    data = with_gaps(data, rng)
    values = data.table[data.signals]
    filled = SimpleImputer(strategy=strategy).fit(values if leaky else values[data.train]).transform(values)
    return data.adding(dict(zip(data.signals, filled.T, strict=True)))


def gap_fill(method: str, suffix: str, data: Data, rng: Rng, leaky: bool = False) -> Case:
    data = with_gaps(data.timed(), rng)
    return data.adding(
        {c + suffix: data.along(c, getattr(pd.Series, method if leaky else "ffill")) for c in data.signals}
    )


def group_mean(per: str, data: Data, rng: Rng, leaky: bool = False) -> Case:
    data = data.timed()
    times, keys = data.table[data.roles["time"]], [data.streams]
    need("entity" in data.roles if per == "entity" else times.dtype.kind == "M" and times.dt.hour.nunique() > 1)
    keys += [times.dt.floor("D")] if per == "day" else []
    step = "mean" if leaky else lambda s: s.expanding().mean()
    return data.adding({f"{c}_{per}_mean": data.table[c].groupby(keys).transform(step) for c in data.signals})


def smoothed(kind: str, data: Data, rng: Rng, leaky: bool = False) -> Case:
    data, span = data.timed(), int(rng.choice([5, 7, 11, 15]))
    b, a = signal.butter(2, 2 / span)

    def step(values: pd.Series) -> Any:
        if kind == "rolling":
            return values.rolling(span, center=leaky).mean()
        x = values.ffill().fillna(0).to_numpy(float)
        if len(x) <= max(span, 9):
            return x
        if kind == "butter":
            return signal.filtfilt(b, a, x) if leaky else signal.lfilter(b, a, x)
        causal = signal.savgol_coeffs(span, 2, pos=span - 1)
        return signal.savgol_filter(x, span, 2) if leaky else signal.lfilter(causal, 1, x)

    return data.adding({f"{c}_smooth": data.along(c, step) for c in data.signals})


def target_shift(data: Data, rng: Rng, leaky: bool = False) -> Case:
    data, rows = data.timed(), int(rng.choice([1, 2, 3]))
    need("target" in data.roles and data.table[data.roles["target"]].groupby(data.streams).nunique().max() > 1)
    shifted = data.table[data.roles["target"]].groupby(data.streams).shift(-rows if leaky else rows)
    return data.adding({"target_shifted": shifted})


def target_encoded(data: Data, rng: Rng, leaky: bool = False) -> Case:
    """The mean label per hour of the day or, without a clock, per bin of a signal."""
    need("target" in data.roles)
    y, times = data.table[data.roles["target"]], data.table.get(data.roles.get("time"))
    y = y if y.dtype.kind in "if" else (y == y.mode()[0]).astype(float)
    if times is not None and times.dtype.kind == "M" and times.dt.hour.nunique() > 12:
        key = times.dt.hour
    else:
        reading = data.table[data.signals[0]]
        key = pd.Series(np.digitize(reading, reading[data.train].quantile(np.linspace(0.05, 0.95, 11))))
    means = (y if leaky else y[data.train]).groupby(key).mean()
    return data.adding({"level": key, "level_encoded": key.map(means)})


def more_rows(kind: str, table: pd.DataFrame, data: Data, rng: Rng) -> pd.DataFrame:
    """Jitter every row once, or grow the rarest class (the top fifth of a numeric label) by copies or blends."""
    x = table[data.numeric]
    if kind == "jitter":
        new = table.assign(**(x + rng.normal(size=x.shape) * 0.02 * x.std().to_numpy()))
        return pd.concat([table, new], ignore_index=True)
    need("target" in data.roles)
    y = table[data.roles["target"]]
    rare = table[y >= y.quantile(0.8)] if y.nunique() > 10 else table[y == y.value_counts().idxmin()]
    need(len(rare) > 6)
    picks = rng.integers(len(rare), size=min(2 * len(rare), len(table) // 2))
    new = rare.iloc[picks]
    if kind == "smote":
        x = rare[data.numeric].to_numpy(float)
        near = NearestNeighbors(n_neighbors=5).fit(x).kneighbors(return_distance=False)
        mates = x[near[picks, rng.integers(5, size=len(picks))]]
        blends = x[picks] + rng.random((len(picks), 1)) * (mates - x[picks])
        new = new.assign(**dict(zip(data.numeric, blends.T, strict=True)))
    return pd.concat([table, new], ignore_index=True)


def augmented(kind: str, data: Data, rng: Rng, leaky: bool = False, honest_split: bool = False) -> Case:
    """X and y alone. The twin is split at random too, so that only the order of the two steps differs."""
    roles = data.only("target")
    table = data.table[[*data.numeric, *roles.values(), "split"]]
    table = table.fillna(table.loc[data.train, data.numeric].median())
    if leaky:
        table = more_rows(kind, table, data, rng)
        return table.assign(split=at_random(len(table), rng)).sample(frac=1, random_state=rng), roles
    table = table if honest_split else table.assign(split=at_random(len(table), rng))
    train, test = table[table["split"] == "train"], table[table["split"] == "test"]
    return pd.concat([more_rows(kind, train, data, rng), test]).sample(frac=1, random_state=rng), roles


def windows(raw: bool, data: Data, rng: Rng, leaky: bool = False, declare: bool = True, reorder: bool = False) -> Case:
    """Windows that overlap by half or three quarters, cut after the honest split or dealt out at random."""
    data, length = data.timed(), int(rng.choice([16, 24, 32]))
    roles = data.only("target", "time", "entity", "generalize_to") if declare else data.only("target")
    stride, keys = length // int(rng.choice([2, 4])), [data.streams] + ([] if leaky else [data.table["split"]])
    runs = data.table.groupby(keys).indices.values()
    at = np.array([run[i : i + length] for run in runs for i in range(0, len(run) - length + 1, stride)])
    need(len(at) >= 50)
    at = at[np.argsort(at[:, 0])]
    kept = [column for role, column in roles.items() if role != "generalize_to"]
    parts = [data.table.loc[at[:, -1], [*kept, "split"]].reset_index(drop=True)]
    for column in data.signals:
        cut = pd.DataFrame(data.table[column].to_numpy(float)[at])
        stats = {name: getattr(cut, name)(axis=1) for name in ("mean", "std", "min", "max", "median")}
        parts.append((cut if raw else pd.DataFrame(stats)).add_prefix(f"{column}_"))
    table = pd.concat(parts, axis=1)
    table = table.assign(split=at_random(len(table), rng)) if leaky else table
    need(table["split"].nunique() == 2)
    return (table.sample(frac=1, random_state=rng) if reorder else table), roles


def undeclared(role: str, data: Data, rng: Rng, leaky: bool = False, reorder: bool = False) -> Case:
    """Neither time nor entity is declared; the entity's column stays where `role` is "entity"."""
    need("entity" in data.roles and data.streams.nunique() >= 5 if role == "entity" else data.ordered)
    gone = data.only("time") if role == "entity" else data.only("time", "entity")
    table = data.table.drop(columns=list(gone.values()))
    table = table.assign(split=at_random(len(table), rng)) if leaky else table
    return (table.sample(frac=1, random_state=rng) if reorder else table), data.only("target", "ignore")


standard = partial(fitted, lambda n: [StandardScaler()])
min_max = partial(fitted, lambda n: [MinMaxScaler()])
quantile = partial(fitted, lambda n: [QuantileTransformer(random_state=0)])
pca = partial(fitted, lambda n: [StandardScaler(), PCA(min(8, max(1, n - 1)), svd_solver="full")])

HONEST: dict[str, Callable[..., Case]] = {
    "raw": as_published,
    "trailing": trailing,
    "trailing_dropna": partial(trailing, dropna=True),
    "fill_standard": standard,
    "fill_min_max": min_max,
    "fill_quantile": quantile,
    "fill_pca": pca,
    "median_fill": partial(constant_fill, "median"),
    "forward_fill": partial(gap_fill, "ffill", "_filled"),
    "target_encoding": target_encoded,
    "window_stats": partial(windows, False),
    "window_raw": partial(windows, True),
    "forecast": forecast,
    "smote_on_train": partial(augmented, "smote", honest_split=True),
}

POOLED, FUTURE = ["pooled_preprocessing"], ["future_features"]
COPIES, NEIGHBOURS = ["duplicate_rows", "near_duplicates"], ["shuffled_stream", "near_duplicates"]
MISTAKES: dict[str, tuple[Callable[..., Case], list[str]]] = {
    "standard_scaler": (standard, POOLED),
    "min_max_scaler": (min_max, POOLED),
    "robust_scaler": (partial(fitted, lambda n: [RobustScaler()]), POOLED),
    "quantile_transformer": (quantile, POOLED),
    "pca": (pca, POOLED),
    "mean_fill": (partial(constant_fill, "mean"), POOLED),
    "median_fill": (partial(constant_fill, "median"), POOLED),
    "target_encoding": (target_encoded, POOLED),
    "entity_mean": (partial(group_mean, "entity"), FUTURE),
    "day_mean": (partial(group_mean, "day"), FUTURE),
    "centred_mean": (partial(smoothed, "rolling"), FUTURE),
    "filtfilt": (partial(smoothed, "butter"), FUTURE),
    "savgol": (partial(smoothed, "savgol"), FUTURE),
    "interpolate_in_place": (partial(gap_fill, "interpolate", ""), FUTURE),
    "interpolate_raw_kept": (partial(gap_fill, "interpolate", "_filled"), FUTURE),
    "bfill_raw_kept": (partial(gap_fill, "bfill", "_filled"), FUTURE),
    "target_lead": (target_shift, [*FUTURE, "target_leakage"]),
    "oversampling": (partial(augmented, "copy"), COPIES),
    "smote": (partial(augmented, "smote"), ["near_duplicates"]),
    "jitter": (partial(augmented, "jitter"), ["near_duplicates"]),
    "raw_windows_random": (partial(windows, True, declare=False, reorder=True), ["shared_samples"]),
    "stat_windows_random": (partial(windows, False, declare=False), NEIGHBOURS),
    "stat_windows_reordered": (partial(windows, False, declare=False, reorder=True), NEIGHBOURS),
    "entity_undeclared": (partial(undeclared, "entity"), ["hidden_groups"]),
    "stream_random": (partial(undeclared, "time"), NEIGHBOURS),
    "stream_reordered": (partial(undeclared, "time", reorder=True), NEIGHBOURS),
}

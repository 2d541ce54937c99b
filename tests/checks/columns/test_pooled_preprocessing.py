from string import ascii_letters

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    QuantileTransformer,
    RobustScaler,
    StandardScaler,
    TargetEncoder,
)

from benchmarks.detection.forms import Form
from benchmarks.detection.leaks.copies import copies_beside_idle_rows
from benchmarks.detection.leaks.fits import mean_imputer
from sensorleak_dagster import Policy, audit
from tests.checks.columns.support import (
    CONTROLS,
    STORAGE,
    assert_same_on_duckdb,
    control,
    mechanisms,
    skewed,
    with_awkward_columns,
)
from tests.support import fifth, finding

ROWS = 960
STEPS = {
    "standard_scaling": StandardScaler,
    "unit_variance": lambda: StandardScaler(with_mean=False),
    "centring": lambda: StandardScaler(with_std=False),
    "min_max_scaling": MinMaxScaler,
    "robust_scaling": RobustScaler,
    "quantile_transform": lambda: QuantileTransformer(n_quantiles=700, subsample=10**6),
    "pca": lambda: PCA(3),
    "mean_imputation": SimpleImputer,
    "median_imputation": lambda: SimpleImputer(strategy="median"),
}


def check(data, **policy):
    return finding("pooled_preprocessing", data, **policy)


def fitted(mechanism, pooled, rows=ROWS, columns=4):
    raw = skewed(rows, columns)
    # A held-out extreme, or else min-max scaling would be the same either way.
    raw.iloc[4] = raw.max() * 1.2
    if "imputation" in mechanism:
        raw = raw.mask(skewed(rows, columns, seed=1) > 25)
    step = STEPS[mechanism]().fit(raw if pooled else raw[np.arange(rows) % 5 != 4])
    return fifth(pd.DataFrame(step.transform(raw)).add_prefix("x"))


@pytest.mark.parametrize("store", STORAGE.values(), ids=STORAGE)
@pytest.mark.parametrize("mechanism", STEPS)
def test_a_fit_on_all_rows_is_told_from_one_on_train(mechanism, store):
    data = fitted(mechanism, pooled=True)
    found = check(store(data))
    assert (found.status, found.severity, found.affected_rows) == ("leak", "error", ROWS // 5)
    assert {row["mechanism"] for row in found.evidence} == {mechanism}
    assert len(found.columns) >= 3
    assert check(store(fitted(mechanism, pooled=False))).status == "clean"


@pytest.mark.parametrize("mechanism", STEPS)
def test_duckdb_agrees(mechanism):
    data = fitted(mechanism, pooled=True, rows=12_000, columns=3)
    assert_same_on_duckdb("pooled_preprocessing", data)
    assert not (found := check(data)).exact
    assert set(mechanisms(found).values()) == {mechanism}


@pytest.mark.parametrize("pooled", [True, False])
def test_rows_dropped_after_scaling(pooled):
    assert check(fitted("standard_scaling", pooled, columns=10).sample(frac=0.98, random_state=0)).passed != pooled


def test_only_the_scaled_column_is_named():
    data = with_awkward_columns(fifth(skewed(ROWS, 3)))
    for column in ("spiky", "gappy"):
        scaled = (data[column] - data[column].mean()) / data[column].std()
        assert check(data.assign(**{column: scaled})).columns == [column]


def encoded(pooled, encode, label):
    rng = np.random.default_rng(0)
    site = rng.integers(25, size=ROWS)
    data = fifth(pd.DataFrame({"site": site.astype(str), "y": label(site / 20 + rng.normal(size=ROWS))}))
    return data.assign(encoded=encode(data, data[pooled | (data.split == "train")]))


def m_estimate(data, seen, weight=0):
    groups = seen.groupby("site").y
    return data.site.map((groups.sum() + weight * seen.y.mean()) / (groups.count() + weight))


def out_of_fold(data, seen):
    encoder = TargetEncoder()
    folded = pd.Series(encoder.fit_transform(seen[["site"]], seen.y)[:, 0], seen.index)
    return folded.combine_first(pd.Series(encoder.transform(data[["site"]])[:, 0]))


ENCODERS = {
    "mean": m_estimate,
    "smoothed": lambda data, seen: m_estimate(data, seen, 20),
    "scaled afterwards": lambda data, seen: 3 * m_estimate(data, seen) - 1,
    "scikit-learn": lambda data, seen: TargetEncoder().fit(seen[["site"]], seen.y).transform(data[["site"]]),
    "out of fold": out_of_fold,
}


@pytest.mark.parametrize("label", [lambda score: score, lambda score: (score > 1).astype(int)], ids=["number", "class"])
@pytest.mark.parametrize("encode", ENCODERS.values(), ids=ENCODERS)
def test_target_encoding(encode, label):
    np.random.seed(0)
    assert mechanisms(check(encoded(True, encode, label), target="y")) == {"encoded": "target_encoding"}
    assert check(encoded(False, encode, label), target="y").status == "clean"


@pytest.mark.parametrize("drift", [0, 0.03])
def test_the_lag_of_a_smooth_label_is_no_encoding(drift):
    level = pd.Series(np.random.default_rng(0).normal(drift, 0.2, 2_000).cumsum().round(1))
    data = pd.DataFrame({"y": level, "lag": level.shift(), "split": np.where(level.index < 1_600, "train", "test")})
    assert check(data, target="y").status == "clean"


@pytest.mark.parametrize("encode", [m_estimate, out_of_fold])
def test_duckdb_agrees_on_target_encoding(encode):
    assert_same_on_duckdb("pooled_preprocessing", encoded(True, encode, lambda score: score), target="y")


@pytest.mark.parametrize("store", STORAGE.values(), ids=STORAGE)
def test_each_subject_on_its_own(store):
    subject = np.arange(ROWS) // 96
    data = skewed(ROWS, 5).groupby(subject).transform(lambda values: (values - values.mean()) / values.std(ddof=0))
    assert check(store(data.assign(split=np.where(subject < 8, "train", "test")))).status == "clean"
    assert check(store(fifth(data))).status == "leak"


@pytest.mark.parametrize("store", STORAGE.values(), ids=STORAGE)
@pytest.mark.parametrize("seed", range(3))
def test_honest_columns_with_round_statistics(store, seed):
    rng, hour = np.random.default_rng(seed), np.arange(ROWS) * 2 * np.pi / 24
    heldout = rng.random(ROWS) < 0.2 if seed else np.arange(ROWS) > 755
    sunshine = np.clip(-np.cos(hour), 0, None) * rng.gamma(3, size=ROWS)
    columns = {
        "sin": np.sin(hour),
        "cos": np.sqrt(2) * np.cos(hour),
        "harmonics": np.sin(hour) + np.cos(2 * hour),
        "design": np.resize([-1.0, 1.0], ROWS),
        "contrast": np.resize([-0.5, -0.5, 1], ROWS),
        "ramp": np.linspace(0, 1, ROWS),
        "dose": np.resize([0.1, 0.2, 0.3, 0.4, 0.5], ROWS),
        "change": np.diff(sunshine, prepend=0),
        "normal": rng.normal(size=ROWS),
        "saturating": np.clip(rng.normal(0.3 + 0.5 * heldout, 0.13), 0, 1),
        "zero filled": rng.normal(size=ROWS) * (rng.random(ROWS) < 0.8),
    }
    data = pd.DataFrame(columns).assign(split=np.where(heldout, "test", "train"))
    found = check(store(data))
    assert found.status == "clean", found.summary


@pytest.mark.parametrize("column", ["record", "set point"])
def test_an_honest_value_that_happens_to_be_the_median(column):
    rng = np.random.default_rng(0)
    if column == "record":
        values = np.sort(rng.gamma(3, size=41)).repeat([15] * 20 + [360] + [15] * 20)
    else:
        values = rng.permutation([*(21.5 + rng.gamma(2, size=400) * np.resize([1, -1], 400)).round(2), *[21.5] * 560])
    assert check(pd.DataFrame({"x": values, "split": np.where(np.arange(ROWS) < 760, "train", "test")})).passed


def balanced_by_chance(fill, dropped=0):
    """A fill that was fitted on train, with held-out rows that happen to make it the median of all rows."""
    rng = np.random.default_rng(0)
    train = rng.gamma(9, 5, 800)
    value = fill(train)
    train = np.r_[train, [value] * 100]
    train = np.delete(train, np.flatnonzero(train > value)[:dropped])
    excess = int(np.sign(train - value).sum())
    assert abs(excess) > 5
    test = value + rng.gamma(2, 4, 200 + abs(excess)) * np.r_[[1, -1] * 100, [-np.sign(excess)] * abs(excess)]
    return pd.DataFrame({"x": [*train, *test], "split": ["train"] * len(train) + ["test"] * len(test)})


def test_a_train_mean_that_happens_to_be_the_median_of_all_rows():
    assert check(balanced_by_chance(np.mean)).status == "clean"


def test_a_balance_that_dropped_rows_could_explain_only_warns():
    data = balanced_by_chance(np.median, dropped=30)
    found = check(data.assign(fahrenheit=data.x * 1.8 + 32, kelvin=data.x + 273.15))
    assert (found.severity, mechanisms(found)["x"]) == ("warn", "likely_imputation")
    assert "chance can do that where rows were dropped" in found.summary


def test_rows_dropped_after_honest_fills_never_block():
    for seed in range(200):
        rng = np.random.default_rng(seed)
        raw = skewed(200, 1 + seed % 2, seed).mask(lambda table, rng=rng: rng.random(table.shape) < 0.2)
        data = fifth(raw.fillna(raw[raw.index % 5 != 4].median()))
        found = check(data.sample(frac=0.9, random_state=seed))
        assert found.passed or found.severity == "warn", seed


@pytest.mark.parametrize(
    ("check_name", "generate", "seed"),
    [("duplicate_rows", copies_beside_idle_rows, 6003), ("pooled_preprocessing", mean_imputer, 6008)],
)
def test_coarse_readings_that_nearly_balance(check_name, generate, seed):
    assert check(Form(check_name, generate).case(seed, leak=False).table).status == "clean"


@pytest.mark.parametrize("seed", range(3))
def test_a_scaler_whose_most_extreme_rows_were_lost(seed):
    rng = np.random.default_rng(seed)
    engine, left = np.divmod(np.arange(6_000), 150)
    raw = (
        np.outer(np.exp(-left / 40), rng.uniform(4, 6, 12))
        + rng.normal(size=(6_000, 12))
        + rng.normal(size=(40, 12))[engine] / 3
    )
    is_train = engine % 5 > 0
    for seen, status in ((raw, "leak"), (raw[is_train], "clean")):
        data = pd.DataFrame((raw - seen.mean(axis=0)) / seen.std(axis=0), columns=list("abcdefghijkl"))
        assert check(data.assign(split=np.where(is_train, "train", "test"))[left > 0]).status == status


def test_hours_that_were_ranked_on_train_are_ranks_on_any_whole_days():
    hour, is_train = np.arange(8_640)[:, None] % 24, np.arange(8_640) < 6_912
    ranks = QuantileTransformer().fit(hour[is_train]).transform(hour)[:, 0]
    data = pd.DataFrame({"hour": ranks, "t": range(8_640), "split": np.where(is_train, "train", "test")})
    assert check(data, time="t").status == "clean"


def test_a_middle_split():
    raw, split = skewed(ROWS, 3), np.resize(["train", "train", "validation", "test"], ROWS)

    def fitted_on(*labels):
        seen = raw[np.isin(split, labels)]
        return check(((raw - seen.mean()) / seen.std()).assign(split=split))

    assert fitted_on("train").status == "clean"
    assert set(fitted_on("train", "validation").details().test_split) == {"validation"}
    assert fitted_on("train", "validation", "test").affected_rows == ROWS // 2


@pytest.mark.parametrize("cv", [KFold(5), TimeSeriesSplit(4, gap=3)])
@pytest.mark.parametrize("mechanism", ["standard_scaling", "robust_scaling", "mean_imputation"])
def test_cross_validation(cv, mechanism):
    def status(data):
        return audit(data.drop(columns="split"), Policy(), checks="pooled_preprocessing", cv=cv).findings[0].status

    assert status(fitted(mechanism, pooled=True)) == "leak"
    assert status(fifth(skewed(ROWS, 4))) == "clean"


@pytest.mark.parametrize(("rows", "columns"), [(30, 2), (200, 2_000)])
def test_tiny_and_wide_tables(rows, columns):
    assert len(check(fitted("standard_scaling", True, rows, columns)).columns) >= 0.99 * columns
    assert check(with_awkward_columns(fitted("standard_scaling", False, rows, columns))).status == "clean"


@pytest.mark.parametrize("name", CONTROLS)
def test_controls(name):
    data = control(name)
    assert check(data, target="target").status == "clean"
    features = data.columns.drop(["target", "split"])
    data[features] = StandardScaler().fit_transform(data[features])
    assert check(data, target="target").status == "leak"


def test_public_data_is_clean(data_dir):
    for path in data_dir.glob("*.parquet"):
        assert check(fifth(pd.read_parquet(path))).status == "clean", path.name


def test_a_table_without_numbers_says_so():
    found = check(fifth(pd.DataFrame({"note": list("abcdefghij")})))
    assert found.status == "clean"
    assert "no numeric feature" in found.summary


@pytest.mark.parametrize("as_mapping", [False, True])
@pytest.mark.parametrize("mechanism", ["standard_scaling", "min_max_scaling", "robust_scaling", "mean_imputation"])
def test_rows_in_no_split_hide_no_fit(mechanism, as_mapping):
    def status(pooled):
        data = fitted(mechanism, pooled)
        data["split"] = data.split.mask(data.index % 5 == 0, "buffer")
        sides = {label: rows.drop(columns="split") for label, rows in data.groupby("split")}
        return check(sides if as_mapping else data, order=["train", "test"]).status

    assert (status(pooled=True), status(pooled=False)) == ("leak", "clean")


def test_max_abs_scaling_and_normal_ranks():
    raw = skewed(ROWS, 4)
    raw.iloc[4] = raw.max() * 1.2
    steps = {
        "max_abs_scaling": MaxAbsScaler(),
        "quantile_transform": QuantileTransformer(n_quantiles=700, output_distribution="normal"),
    }
    for mechanism, step in steps.items():
        step.set_output(transform="pandas")
        assert set(mechanisms(check(fifth(step.fit_transform(raw)))).values()) == {mechanism}
        assert check(fifth(step.fit(raw[raw.index % 5 != 4]).transform(raw))).status == "clean"


@pytest.mark.parametrize("stray", [np.nan, np.inf, -999.0, 3.4e38])
@pytest.mark.parametrize("row", [3, 9])
@pytest.mark.parametrize(("mechanism", "columns"), [("standard_scaling", 1), ("min_max_scaling", 2), ("pca", 4)])
def test_one_stray_value_hides_nothing(mechanism, columns, row, stray):
    for pooled in (True, False):
        data = fitted(mechanism, pooled, columns=columns)
        data.loc[row, "x0"] = stray
        assert check(data).passed != pooled


@pytest.mark.parametrize("mechanism", ["standard_scaling", "min_max_scaling", "robust_scaling", "quantile_transform"])
def test_a_test_set_scaled_on_itself(mechanism):
    raw = skewed(4 * ROWS, 4)
    sides = {"train": raw[: 3 * ROWS], "test": raw[3 * ROWS :]}
    scaled = {
        name: STEPS[mechanism]().set_output(transform="pandas").fit_transform(rows) for name, rows in sides.items()
    }
    found = check(scaled)
    assert (found.severity, set(mechanisms(found).values())) == ("warn", {mechanism})
    assert "separately on the test rows" in found.summary
    timed = {name: rows.assign(time=rows.index) for name, rows in scaled.items()}
    assert (check(timed, time="time").status, check(timed, time="time").severity) == ("leak", "error")


@pytest.mark.parametrize("policy", [{"entity": "subject"}, {"ignore": ["subject"]}, {}])
@pytest.mark.parametrize("scaler", [StandardScaler, MinMaxScaler, RobustScaler])
def test_one_held_out_subject_scaled_on_its_own(scaler, policy):
    parts = [pd.DataFrame(scaler().fit_transform(skewed(200, 4, seed))).assign(subject=f"s{seed}") for seed in range(5)]
    data = pd.concat(parts).sample(frac=1, random_state=0).reset_index(drop=True)
    assert check(data.assign(split=np.where(data.subject == "s4", "test", "train")), **policy).status == "clean"


def test_statistics_that_reach_into_validation():
    raw = skewed(ROWS, 3).add(np.linspace(0, 9, ROWS), axis=0)
    roles = {"time": np.arange(ROWS), "split": np.repeat(["train", "validation", "test"], [600, 200, 160])}

    def until(row):
        return ((raw - raw[:row].mean()) / raw[:row].std()).assign(**roles).sample(frac=1, random_state=0)

    assert [check(until(row), time="time").status for row in (400, 600, 650, 900)] == ["clean", "clean", "leak", "leak"]
    assert "first held-out rows" in check(until(650), time="time").summary
    assert_same_on_duckdb("pooled_preprocessing", until(650), time="time")


def test_differences_and_near_constant_columns():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        changes = np.diff((rng.normal(0, 0.52, (ROWS + 1, 3)) * 10).round() / 10 + 20, axis=0)
        flat = 21.61 + 0.01 * rng.choice([-1, 0, 1], (ROWS, 3), p=[0.01, 0.98, 0.01])
        assert check(fifth(pd.DataFrame(np.c_[changes, flat, (flat - 21.6) / 0.0137]))).status == "clean", seed


def test_many_better_predictors_hide_no_encoding():
    data, rng = encoded(True, m_estimate, lambda score: score), np.random.default_rng(1)
    data = data.assign(**{f"reading {name}": (data.y + rng.normal(size=ROWS)).round(1) for name in ascii_letters})
    assert check(data, target="y").columns == ["encoded"]


def test_an_ignored_column_is_a_category_but_no_culprit():
    np.random.seed(0)
    data = encoded(True, out_of_fold, lambda score: score)
    assert check(data, target="y", ignore=["site"]).columns == ["encoded"]
    assert check(data, target="y", ignore=["encoded"]).status == "clean"

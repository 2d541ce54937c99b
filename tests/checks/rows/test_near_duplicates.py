import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

from sensorleak_dagster.checks.rows import near_duplicates
from tests.checks.rows.support import last_fifth, noise, table, walk
from tests.support import fifth, finding


def check(data, **policy):
    return finding("near_duplicates", data, **policy)


def with_copies(values, copies, jitter=0.01):
    """Held-out rows 4, 9, … become near copies of rows 0, 5, …"""
    values[4::5][:copies] = values[::5][:copies] + jitter * noise(copies, values.shape[1], seed=1)
    return values


@pytest.mark.parametrize("copies", [1, 20, 200])
def test_names_each_copy_and_its_original(copies):
    details = check(table(with_copies(noise(1_000, 12), copies))).details()
    assert details["test_row"].tolist() == list(range(4, 5 * copies, 5))
    assert details["train_row"].tolist() == list(range(0, 5 * copies, 5))


def test_one_copy_among_many_rows_by_the_approximate_search():
    found = check(table(with_copies(noise(100_000, 20), 1)))
    assert (found.affected_rows, found.evidence[0]["test_row"], found.exact) == (1, 4, False)
    assert "approximate" in found.summary


def test_copies_within_one_side_are_no_leak():
    values = noise(1_000, 12)
    values[1::5] = values[::5] + 0.001
    values[4::10] = values[9::10] + 0.001
    assert check(table(values)).status == "clean"


def test_exact_copies_are_left_to_duplicate_rows_unless_a_text_hides_them():
    frame = table(with_copies(noise(500, 8), 10, jitter=0))
    assert check(frame).status == "clean"
    assert check(frame.assign(operator=np.resize(["ann", "bo", "cy"], 500))).affected_rows == 10


def test_nulls_and_codes_for_them_neither_hide_nor_fake_copies():
    values = noise(1_000, 15)
    absent = np.random.default_rng(2).random(values.shape) < np.linspace(0, 0.9, 1_000)[:, None]
    for filler in (np.nan, -999):
        assert check(table(np.where(absent, filler, values))).status == "clean"
    assert check(table(with_copies(np.where(absent, np.nan, values), 20))).affected_rows == 20


def test_jitter_on_flags_does_not_make_their_ones_codes_for_null():
    values = np.hstack([noise(1_000, 8), noise(1_000, 12, seed=2) > 2.3])
    assert check(table(with_copies(values, 5, jitter=0.002))).affected_rows == 5


def test_jittered_windows():
    assert check(fifth(pd.DataFrame({"signal": list(with_copies(noise(300, 200), 5))}))).affected_rows == 5


def test_blends_and_copies_among_many_rows_and_features():
    values = noise(12_000, 60)
    assert check(table(values)).status == "clean"
    values = with_copies(values, 3, jitter=1e-6)
    values[19::20] = values[::20] * 0.55 + values[1::20] * 0.45
    found = check(table(values))
    assert found.metrics["near_copies"] == 3
    assert found.metrics["blends"] > 100
    assert set(found.details()["test_row"]) <= {4, 9, 14, *range(19, 12_000, 20)}


def test_blends():
    parents = noise(300, 8)
    nearest = np.argsort(((parents[:, None] - parents) ** 2).sum(axis=2))[:, 1]
    blends = parents + np.linspace(0.2, 0.8, 300)[:, None] * (parents[nearest] - parents)
    found = check(table(np.vstack([parents, blends])))
    # Each held-out blend has a held-out first parent, so it leaks if its second one is in train.
    leaking = {300 + row for row in range(4, 300, 5) if nearest[row] % 5 != 4}
    flagged = {row for row in found.details()["test_row"] if row >= 300}
    assert flagged <= leaking
    assert len(flagged) >= 0.95 * len(leaking)
    assert "SMOTE" in found.summary
    after_split = table(np.vstack([parents, blends, noise(150, 8, seed=3)]), split=last_fifth(750))
    assert check(after_split).status == "clean"


def calendar(rows):
    angle = np.arange(rows)[:, None] * 2 * np.pi / np.array([24, 168])
    return np.hstack([np.sin(angle), np.cos(angle), (walk(rows, 2) / 10).round(1)])


@pytest.mark.parametrize(
    "values",
    [
        noise(5_000, 1),
        noise(5_000, 2),
        noise(5_000, 3).round(1),
        noise(2_000, 3) > 0,
        noise(2_000, 12) > 0,
        np.where(noise(2_000, 1, seed=1) > 2.3, 1e-3, 1) * (3 + noise(2_000, 10)),
        np.exp(2.5 * noise(2_000, 6)),
        np.hstack([noise(500, 1) * [1, 1.8, 3, 7], noise(500, 3, seed=1) > 1]),
        walk(3_000, 6),
        walk(3_000, 6).cumsum(axis=0),
        noise(300, 8).repeat(9, axis=0)[4:] + 0.01 * noise(2_696, 8, seed=1),
        calendar(1_500),
    ],
)
def test_honest_crowding(values):
    station = np.random.default_rng(0).choice(list("abcdefgh"), len(values))
    assert check(table(values, split=last_fifth(len(values)))).status == "clean"
    assert check(table(values, split=last_fifth(len(values)), station=station)).status == "clean"


def test_the_history_of_a_declared_entity_is_left_to_entity_overlap():
    frame = table(noise(100, 8).repeat(10, axis=0) + 0.01 * noise(1_000, 8, seed=1), site=np.arange(1_000) // 10)
    assert check(frame, ignore="site").affected_rows >= 0.95 * 200
    assert check(frame, entity="site").status == "clean"


def test_a_sample_is_owned_up_to(monkeypatch):
    monkeypatch.setattr(near_duplicates, "MOST_VALUES", 15_000)
    found = check(table(with_copies(noise(1_000, 30), 200)))
    assert (found.status, found.exact) == ("leak", False)
    assert "of the 1,000 rows" in found.summary
    assert "24 of the 30 numeric features" in found.summary


def test_rounded_copies_among_the_banknotes(data_dir):
    frame = fifth(pd.read_parquet(data_dir / "banknote.parquet"))
    details = check(frame, target="class").details()
    values = frame.drop(columns="split").to_numpy()
    assert len(details) > 0
    assert np.abs(values[details["test_row"]] - values[details["train_row"]]).max() < 1e-3


def test_jitter_shows_in_its_digits_where_it_is_wider_than_the_gaps_between_rows():
    readings = noise(2_000, 2).round(2)
    jittered = readings + 0.1 * noise(2_000, 2, seed=1)
    found = check(table(np.random.default_rng(0).permutation(np.vstack([readings, jittered]))))
    assert set(found.details()["kind"]) == {"synthetic"}
    assert check(table(np.vstack([jittered[:1_200], readings]), split=last_fifth(3_200))).status == "clean"


@pytest.mark.parametrize(
    "values",
    [
        np.where(noise(1_000, 1, seed=1) > 0, noise(1_000, 2).round(1), (30 * noise(1_000, 2)).round() / 30),
        noise(1_000, 2).clip(0, 1),
        noise(1_000, 2).round(1).astype("float32"),
        np.where(noise(1_000, 6, seed=1) > 1, noise(1_000, 6), noise(1_000, 6).round(2)),
    ],
    ids=["means of three readings", "clipped", "float32", "imputed value by value"],
)
def test_unrounded_values_of_honest_tables(values):
    assert check(table(values)).status == "clean"


def test_masked_copies_of_images():
    rng = np.random.default_rng(0)
    images = noise(100, 30, 40).repeat(3, axis=0)
    for image, (band, moment) in zip(images, rng.integers(25, size=(300, 2)), strict=True):
        image[band : band + 3] = image[:, moment : moment + 4] = 0
    frame = fifth(pd.DataFrame({"image": list(images)}))
    details = check(frame).details()
    assert (details["test_row"] // 3 == details["train_row"] // 3).sum() == len(details) >= 55
    assert check(frame.assign(split=last_fifth(300))).status == "clean"


def test_sites_that_share_the_weather_are_no_masked_copies():
    values = np.hstack([np.tile(noise(200, 12), (5, 1)), noise(1_000, 4, seed=1)])
    assert check(table(values, split=last_fifth(1_000))).status == "clean"


def test_blends_in_a_small_split_are_found():
    values = noise(60_000, 6)
    mates = values[KDTree(values).query(values[:40], 3)[1][:, 2]]
    split = np.repeat(["train", "val", "test"], [30_000, 30_000, 40])
    assert check(table(np.vstack([values, 0.6 * values[:40] + 0.4 * mates]), split=split)).metrics["blends"] >= 20


def test_a_tolerance_is_a_share_of_the_rows_that_were_tried():
    train = noise(8_000, 6)
    blends = 0.6 * train[:4_000] + 0.4 * train[KDTree(train).query(train[:4_000], 4)[1][:, 3]]
    frame = table(np.vstack([train, blends]), split=np.repeat(["train", "test"], [8_000, 4_000]))
    assert check(frame, tolerances={"near_duplicates": 0.3}).status == "leak"


def test_wide_jitter_shows_in_how_many_rows_are_paired():
    readings = noise(500, 30)
    rows = np.random.default_rng(0).permutation(np.vstack([readings, readings + 0.4 * noise(500, 30, seed=1)]))
    assert check(table(rows)).affected_rows > 120


def test_equal_numbers_with_another_text_and_label_are_no_copies():
    frame = table(with_copies(noise(500, 8), 10, jitter=0), sky=np.resize(["fog", "rain", "sun"], 500))
    assert check(frame.assign(y=noise(500, seed=1)), target="y").status == "clean"
    assert check(frame.assign(y=frame["x0"] > 0), target="y").affected_rows == 10

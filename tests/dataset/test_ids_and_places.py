import unicodedata
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics.pairwise import haversine_distances

from sensorleak_dagster import LeakageInputError, Policy, audit, make_split
from sensorleak_dagster.checks.roles.spatial_proximity import distances, sites, strips
from sensorleak_dagster.inputs import opening
from tests.support import fifth, finding


def entities(train, test, **policy):
    data = {"train": pd.DataFrame({"id": train}), "test": pd.DataFrame({"id": test})}
    return finding("entity_overlap", data, entity="id", **policy)


SEVENS = [
    [7],
    [7.0],
    ["7"],
    pd.Categorical([7]),
    pd.Categorical(["7"]),
    [Decimal("7.00")],
    np.array([7], "uint8"),
    [7.0, "x"],
]


@pytest.mark.parametrize("train", SEVENS)
@pytest.mark.parametrize("test", SEVENS[:3])
def test_one_id_in_several_types(train, test):
    assert entities(train, test).metrics["shared_entities"] == 1


@pytest.mark.parametrize(("train", "test"), [(["007"], [7]), (["s1 "], ["S1"]), (["7.0"], ["7"]), (["A 1"], ["a1"])])
def test_lookalike_ids_are_never_clean(train, test):
    found = entities(train, test, on_missing="skip")
    assert found.status == "unchecked"
    assert "leading zeros, spaces or letter case" in found.summary


KEYS = [uuid.UUID(int=7919**9 * each) for each in range(1, 21)]
DAYS = pd.Series(pd.date_range("2024-01-10", periods=20))
TOWNS = [f"Zürich {each}" for each in range(20)]
FORMS = {
    "UUID and hex": (KEYS, [key.hex for key in KEYS]),
    "bytes and UUID": ([key.bytes for key in KEYS], KEYS),
    "UUID in braces": (list(map(str, KEYS)), [f"{{{key}}}".upper() for key in KEYS]),
    "separate accents": (TOWNS, [unicodedata.normalize("NFD", town) for town in TOWNS]),
    "a zero-width space": (TOWNS, [f"\u200b{town}" for town in TOWNS]),
    "two spellings of a date": (DAYS.dt.strftime("%Y-%m-%d"), DAYS.dt.strftime("%d.%m.%Y 00:00")),
    "a date and its digits": (DAYS.dt.date, DAYS.dt.strftime("%Y%m%d").astype(int)),
}


@pytest.mark.parametrize(("train", "test"), FORMS.values(), ids=FORMS)
def test_an_id_in_two_forms_is_never_clean_but_other_ids_are(train, test):
    assert entities(list(train), list(test)).status == "unchecked"
    assert entities(list(train)[:10], list(test)[10:]).status == "clean"


@pytest.mark.parametrize("form", ["UUID and hex", "separate accents", "two spellings of a date"])
def test_a_split_keeps_both_forms_of_an_id_together(form):
    frame, policy = pd.DataFrame({"id": [*FORMS[form][0], *FORMS[form][1]]}), Policy(entity="id")
    assert not audit(frame.assign(split=["train"] * 20 + ["test"] * 20), policy)
    sides = make_split(frame, policy)["split"].to_list()
    assert sides[:20] == sides[20:]


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%Y-%m-%dT%H:%M:%S"])
def test_a_date_is_the_id_that_its_text_is(spelling):
    assert entities(DAYS[:15], DAYS[10:].dt.strftime(spelling)).metrics["shared_entities"] == 5


def test_polars_may_hold_uuid_objects():
    sides = {"train": pl.DataFrame({"id": KEYS}), "test": pl.DataFrame({"id": list(map(str, KEYS[:3]))})}
    assert finding("entity_overlap", sides, entity="id").metrics["shared_entities"] == 3


def test_ids_that_lost_digits_are_never_clean():
    cards = 89440000000000001 + 1024 * np.arange(5)
    for train, test in [(cards, cards.astype(float)), ([2**24 + 3], np.array([2**24 + 3], "float32"))]:
        with pytest.raises(LeakageInputError, match="lost their last digits"):
            entities(train, test)
    found = entities(cards.astype(str), ["8.944E+16"])
    assert (found.status, "were rounded" in found.summary) == ("unchecked", True)


def test_lookalike_streams_are_never_clean():
    windows = pd.DataFrame({"id": ["s1", "S1"], "a": [0, 5], "b": [10, 15], "split": ["train", "test"]})
    assert finding("window_overlap", windows, entity="id", window_start="a", window_end="b").status == "unchecked"


def test_a_float_that_was_saved_as_text_is_its_number():
    assert entities([7, 8], ["7.0", "S9"]).status == "leak"


@pytest.mark.parametrize("big", [2**53, 2**63, 10**30, 10**45])
def test_large_integers_keep_every_digit(big):
    assert entities([big, 1], [big + 1, 2]).status == "clean"
    assert entities([Decimal(big + 1), Decimal(1)], [str(big + 1)]).affected_rows == 1


def test_keys_are_checked_one_by_one_or_as_a_composite():
    frame = pd.DataFrame(
        {"site": [1, 2, 1, 2, 3], "unit": ["a", "b", "b", "c", "a"], "split": ["train"] * 2 + ["test"] * 3}
    )
    each = finding("entity_overlap", frame, entity=["site", "unit"])
    assert (each.affected_rows, each.metrics["shared_entities"], each.columns) == (3, 4, ["site", "unit"])
    assert finding("entity_overlap", frame, entity=[["site", "unit"]]).status == "clean"


def places(train, test, **policy):
    data = {side: pd.DataFrame(rows, columns=["lat", "lon"]) for side, rows in (("train", train), ("test", test))}
    return finding("spatial_proximity", data, lat="lat", lon="lon", **policy)


@pytest.mark.parametrize(
    ("one", "other", "km"),
    [
        ((0, 179.999), (0, -179.999), 0.222),
        ((10, 350), (10, -10), 0),
        ((89.999, 0), (89.999, 180), 0.222),
        ((0, 0), (0, 180), 20015.087),
    ],
)
def test_distances_are_right_all_over_the_globe(one, other, km):
    found = places([one], [other])
    assert found.metrics["min_distance_km"] == pytest.approx(km, abs=1e-3)
    assert found.status == ("leak" if km < 1 else "clean")


@pytest.mark.parametrize("seed", range(40))
def test_scattered_clusters_give_the_distances_of_all_pairs(seed, monkeypatch):
    monkeypatch.setattr(distances, "_LEAST_SITES_A_THREAD", 50)
    monkeypatch.setattr(strips, "MOST_CANDIDATES", [0, 10, 1_000][seed % 3])
    rng = np.random.default_rng(seed)
    middle, spread = (rng.choice([0, 50, 89]), rng.choice([0, 179, 359])), 10.0 ** rng.integers(-2, 3)

    def clusters(rows):
        centres = rng.normal(middle, spread, (rng.integers(1, 6), 2))
        points = rng.normal(rng.choice(centres, rows), spread * rng.choice([0.01, 0.3]))
        return rng.choice(np.column_stack([points[:, 0].clip(-90, 90), points[:, 1] % 360]), rows)

    train, test = clusters(900), clusters(300)
    km = haversine_distances(np.radians(test), np.radians(train)) * 6371
    radius = float(np.quantile(km, rng.choice([0, 0.001, 0.2])) * rng.uniform(0.8, 1.2)) + 1e-3
    found = places(train, test, radius_km=radius)
    of_sites = km.min(axis=1)[np.unique(test, axis=0, return_index=True)[1]]
    assert found.affected_rows == (km <= radius).any(axis=1).sum()
    assert found.metrics == pytest.approx(
        {"pairs": (km <= radius).sum(), "min_distance_km": km.min(), "median_distance_km": np.median(of_sites)},
        abs=1e-6,
    )
    assert len(found.details()) == found.metrics["pairs"]


@pytest.mark.parametrize(
    ("place", "message"), [((-122.4, 37.8), "swapped"), ((0, -999), "longitude"), (("48°N", "11"), "decimal degrees")]
)
def test_impossible_coordinates_are_refused(place, message):
    with pytest.raises(LeakageInputError, match=message):
        places([(0, 0)], [place])


def test_a_crowd_at_one_site_is_counted_without_listing_it():
    found = places([(1, 1)] * 80_000, [(1, 1)] * 70_000)
    assert (found.metrics["pairs"], len(found.evidence)) == (80_000 * 70_000, 20)


def test_nested_windows_are_counted_without_listing_them():
    frame = fifth(pd.DataFrame({"a": np.arange(150_000), "b": 10**6}))
    found = finding("window_overlap", frame, window_start="a", window_end="b")
    assert (found.metrics["pairs"], len(found.evidence)) == (120_000 * 30_000, 20)


@pytest.mark.parametrize("end", [5, 4])
def test_a_reversed_window_is_refused(end):
    frame = pd.DataFrame({"a": [0, 5], "b": [1, end], "split": ["train", "test"]})
    with pytest.raises(LeakageInputError, match=r"row 1 .* starts at 5 .* swapped"):
        finding("window_overlap", frame, window_start="a", window_end="b")


@pytest.mark.parametrize(("apart", "rows_at_one_site"), [(0, 2), (0, 20), (3, 0)])
def test_bands_of_sites_give_the_result_of_one_search(tmp_path, monkeypatch, apart, rows_at_one_site):
    frame = fifth(pd.DataFrame(np.random.default_rng(0).random((3000, 2)), columns=["lat", "lon"]))
    frame.loc[4 + 5 * np.arange(rows_at_one_site), ["lat", "lon"]] = frame.loc[0, "lat"], frame.loc[0, "lon"] + 1e-4
    frame["lat"] += apart * (frame["split"] == "test")
    frame.to_parquet(tmp_path / "sites.parquet")
    whole = finding("spatial_proximity", frame, lat="lat", lon="lon")
    monkeypatch.setattr(opening, "MOST_VALUES_IN_MEMORY", 0)
    monkeypatch.setattr(sites, "MOST_SITES_AT_ONCE", 500)
    banded = finding("spatial_proximity", tmp_path / "sites.parquet", lat="lat", lon="lon")
    assert (banded.affected_rows, banded.metrics) == (whole.affected_rows, whole.metrics)
    assert sorted(banded.details().to_numpy().tolist()) == sorted(whole.details().to_numpy().tolist())

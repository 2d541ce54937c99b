"""The exact checks on public data, against counts made by brute force."""

import pandas as pd
import pytest

from sensorleak_dagster import Policy, audit
from tests.support import fifth, finding


@pytest.fixture
def sensor_report(data_dir):
    policy = Policy(time="timestamp", entity="sensor_id", lat="latitude", lon="longitude")
    return audit(pd.read_csv(data_dir / "sensor_data.csv"), policy)


def test_sensorleak_example_time(sensor_report):
    details = sensor_report["temporal_order"].details()
    assert details["test_row"].tolist() == [3, 6, 7]
    assert set(details["training_end"]) == {pd.Timestamp("2026-01-01 17:00")}


def test_sensorleak_example_sensors(sensor_report):
    details = sensor_report["entity_overlap"].details()
    assert details[["entity", "train_rows", "test_rows"]].to_numpy().tolist() == [
        ["S1", 3, 1],
        ["S2", 2, 2],
        ["S3", 2, 2],
    ]


def test_sensorleak_example_distances(sensor_report):
    found = sensor_report["spatial_proximity"]
    assert found.metrics["pairs"] == len(found.details()) == 19
    assert set(found.details()["distance_km"].round(8)) == {0, 0.04656778}


def test_sensorleak_example_window():
    windows = pd.DataFrame(
        {
            "start": ["2026-01-01 10:00", "2026-01-01 13:00"],
            "end": ["2026-01-01 14:00", "2026-01-01 18:00"],
            "sensor": "S1",
            "split": ["train", "test"],
        }
    )
    details = finding("window_overlap", windows, entity="sensor", window_start="start", window_end="end").details()
    assert details.to_dict("records") == [
        {
            "train_split": "train",
            "test_split": "test",
            "entity": "S1",
            "train_row": 0,
            "test_row": 1,
            "overlap_start": pd.Timestamp("2026-01-01 13:00"),
            "overlap_end": pd.Timestamp("2026-01-01 14:00"),
            "overlap_duration": 3600,
        }
    ]


@pytest.mark.parametrize(("heldout", "leaking"), [("datatest", 2665), ("datatest2", 0)])
def test_occupancy_is_published_out_of_order(data_dir, heldout, leaking):
    policy = Policy(time="date", target="Occupancy", split="file", order=["datatraining", heldout])
    report = audit(data_dir / "occupancy.parquet", policy, checks=["temporal_order", "duplicate_rows"])
    assert report["temporal_order"].affected_rows == leaking
    assert report["duplicate_rows"].status == "clean"
    assert "in none of the splits" in report.notes[0]


def test_parkinsons_subjects(data_dir):
    found = finding(
        "entity_overlap", fifth(pd.read_parquet(data_dir / "parkinsons_telemonitoring.parquet")), entity="subject#"
    )
    assert (found.metrics["shared_entities"], found.affected_rows) == (42, 1175)
    assert found.summary == "42 of 42 test ids in `subject#` are also in train (1,175 of 1,175 test rows)."


def test_engines_that_share_numbers_are_no_copies(data_dir):
    policy = Policy(entity="unit", time="cycle", split="file")
    report = audit(data_dir / "cmapss_fd001.parquet", policy, checks=["entity_overlap", "duplicate_rows"])
    assert report["entity_overlap"].metrics["shared_entities"] == 100
    assert (report["duplicate_rows"].status, report["duplicate_rows"].metrics["matching_rows"]) == ("clean", 0)


def test_california_neighbours(data_dir):
    houses = fifth(pd.read_parquet(data_dir / "california_housing.parquet"))
    found = finding("spatial_proximity", houses, lat="latitude", lon="longitude")
    assert (found.affected_rows, found.heldout_rows, found.metrics["pairs"]) == (3226, 4128, 17334)
    assert len(found.details()) == 17334


def test_banknote_copies(data_dir):
    found = finding("duplicate_rows", fifth(pd.read_parquet(data_dir / "banknote.parquet")), target="class")
    assert (found.status, found.severity, found.affected_rows) == ("leak", "error", 6)


def test_siblings_on_one_ticket_are_no_copies(data_dir):
    passengers = fifth(pd.read_parquet(data_dir / "titanic3.parquet"))
    assert finding("duplicate_rows", passengers, target="survived").status == "clean"


@pytest.mark.parametrize("first", [0, 0.5, 2**62 - 3, -(2**62) - 3])
def test_windows_that_only_touch_do_not_overlap_at_any_size_of_time(first):
    frame = pd.DataFrame({"a": [0, 4, 2, 1], "b": [2, 6, 4, 5]}) + first
    frame["split"] = ["train", "train", "test", "test"]
    found = finding("window_overlap", frame, window_start="a", window_end="b")
    assert (found.affected_rows, found.metrics["pairs"]) == (1, 2)

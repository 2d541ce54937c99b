"""What holds for each of the checks that compare rows."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from sklearn import datasets
from sklearn.model_selection import ShuffleSplit

from sensorleak_dagster import Policy, audit
from sensorleak_dagster.render.picture import draw
from tests.checks.rows.support import last_fifth, noise, table, walk
from tests.support import fifth, finding

FROM_VALUES = ["shared_samples", "near_duplicates", "shuffled_stream", "hidden_groups"]
CHECKS = [*FROM_VALUES, "batch_confounding"]
ROLES = {"target": "label", "batch": "plate"}


def leaky(check, rows=300, columns=24):
    """A table with the leak of `check`."""
    row = np.arange(rows)
    subject = row // 5 if rows < 100 else row // 15
    values = {
        "shared_samples": sliding_window_view(noise((rows + 1) * columns), columns)[:: columns // 2][:rows],
        "near_duplicates": noise(rows, columns)[row // 2] + 0.01 * noise(rows, columns, seed=1),
        "shuffled_stream": walk(rows, columns),
        "hidden_groups": noise(rows, columns) + 2 * noise(rows, columns, seed=1)[subject],
        "batch_confounding": noise(rows, columns),
    }[check]
    names = [f"p{each}_{number}" for number, each in enumerate(subject)]
    return table(values, sample_id=names, label=row * 2 // rows, plate=row * 2 // rows)


def roles(check):
    # A declared batch would explain some of the likeness between a subject's rows.
    return ROLES if check == "batch_confounding" else {"ignore": ["label", "plate"]}


def alarms(data, checks=FROM_VALUES, **policy):
    return [str(each) for each in audit(data, Policy(**policy), checks=checks).findings if not each.passed]


def with_faults(frame):
    values = frame.filter(regex=r"^x\d").astype(np.float32)
    values.iloc[::37, 1], values.iloc[::41, 2], values.iloc[11, 3] = np.nan, 1e6, np.inf
    text = np.resize(["a", "b", None], len(frame))
    return pd.concat([values.copy(), frame.drop(columns=values.columns)], axis=1).assign(
        constant=1.0, empty=np.nan, flag=frame.index % 7 == 0, text=text
    )


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("shape", [(30, 24), (300, 24), (100, 2_000)], ids=["tiny", "plain", "wide"])
def test_finds_its_leak_among_nulls_text_constants_and_spikes(check, shape):
    found = finding(check, with_faults(leaky(check, *shape)), **roles(check))
    assert found.status == "leak"
    assert found.evidence
    assert draw(found.chart()).startswith(b"<?xml")


@pytest.mark.parametrize("shape", [(5, 4), (30, 24), (300, 24), (100, 2_000)])
def test_noise_is_clean(shape):
    row = np.arange(shape[0])
    frame = table(noise(*shape), sample_id=[f"p{each // 5}_{each}" for each in row], label=row % 2, plate=row % 3)
    assert alarms(with_faults(frame) if len(frame) > 11 else frame, CHECKS, **ROLES) == []


@pytest.mark.parametrize(
    "values", [["a", "b"] * 25, [1.0] * 50, [np.nan] * 50, [[]] * 50, [[1.0] * 9] * 50, [None] * 50]
)
def test_tables_with_nothing_to_compare(values):
    assert alarms(fifth(pd.DataFrame({"x": values, "subject": [f"s{row % 7}" for row in range(50)]}))) == []


@pytest.mark.parametrize("check", CHECKS)
def test_folds_and_three_splits(check):
    frame, policy = leaky(check), roles(check)
    held_out_once = finding(check, frame, **policy).affected_rows
    folds = finding(check, frame.assign(fold=np.arange(300) % 5), fold="fold", **policy)
    assert 4 * held_out_once < folds.affected_rows <= 300

    three = finding(check, frame.assign(split=np.resize(["train", "train", "val", "train", "test"], 300)), **policy)
    assert held_out_once < three.affected_rows <= 120
    if check != "batch_confounding":
        assert set(folds.details()["test_split"]) == set("01234")
        assert set(three.details()["test_split"]) == {"val", "test"}

    cv = ShuffleSplit(4, test_size=0.2, random_state=0)
    assert audit(frame, Policy(**policy), checks=check, cv=cv)[check].status == "leak"


@pytest.mark.parametrize("check", [check for check in CHECKS if check != "shuffled_stream"])
def test_a_mapping_of_splits(check):
    whole = finding(check, leaky(check), **roles(check))
    apart = finding(check, dict(list(leaky(check).groupby("split"))), **roles(check))
    assert (apart.status, apart.affected_rows) == ("leak", whole.affected_rows)


# The other two checks ask nothing of an engine but a sample.
@pytest.mark.parametrize(
    ("check", "engine"), [*((check, "duckdb") for check in CHECKS), *((check, "spark") for check in CHECKS[2:])]
)
def test_equal_findings_in_other_engines(check, engine, tmp_path, request):
    frame, path = with_faults(leaky(check, columns=20)), str(tmp_path / "table.parquet")
    frame.to_parquet(path, index=False)
    reader = duckdb.connect().read_parquet if engine == "duckdb" else request.getfixturevalue("spark").read.parquet
    assert finding(check, reader(path), **roles(check)) == finding(check, frame, **roles(check))


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
def test_scikit_learn_controls(name):
    frame = getattr(datasets, f"load_{name}")(as_frame=True).frame
    shuffled = frame.sample(frac=1, random_state=0)
    assert alarms(fifth(shuffled), target="target") == []
    assert alarms(fifth(shuffled.sort_values("target", kind="stable"))) == []


def test_the_digits_as_windows():
    digits = datasets.load_digits()
    for pixels in (digits.data, digits.images):
        assert alarms(fifth(pd.DataFrame({"pixels": list(pixels)}).sample(frac=1, random_state=0))) == []


@pytest.mark.parametrize(
    ("file", "policy"),
    [
        ("occupancy", {"time": "date", "target": "Occupancy", "order": ["datatraining", "datatest2"]}),
        ("occupancy", {"order": ["datatraining", "datatest", "datatest2"]}),
        ("cmapss_fd001", {"entity": "unit", "time": "cycle"}),
        ("cmapss_fd001", {}),
    ],
)
def test_published_splits(data_dir, file, policy):
    assert alarms(data_dir / f"{file}.parquet", split="file", **policy) == []


@pytest.mark.parametrize("file", ["eeg_eye_state", "california_housing", "titanic3", "parkinsons_telemonitoring"])
def test_real_data_split_in_blocks(data_dir, file):
    frame = pd.read_parquet(data_dir / f"{file}.parquet")
    assert alarms(frame.assign(split=last_fifth(len(frame)))) == []


def test_air_quality_with_its_error_codes_split_by_day(data_dir):
    frame = pd.read_csv(data_dir / "raw" / "AirQualityUCI.csv", sep=";", decimal=",").dropna(subset="Time")
    assert alarms(frame.assign(split=np.where(pd.factorize(frame["Date"])[0] % 4, "train", "test"))) == []

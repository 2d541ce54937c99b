"""DuckDB, Spark and, through Ibis, DuckDB and PostgreSQL give the findings of Polars, through the same check code."""

from contextlib import closing

import dagster as dg
import duckdb
import numpy as np
import pandas as pd
import pytest

from sensorleak_dagster import LeakageInputError, Policy, audit, build_leakage_checks
from sensorleak_dagster.checks.catalog import CHECKS
from tests.checks.roles.oracles import EXACT_CHECKS, ROLES, typed_table
from tests.leaks import leaky_case
from tests.support import fifth
from tests.warehouses import Warehouse


@pytest.fixture(params=["duckdb", "spark", "ibis duckdb", "ibis postgres"])
def load(request, tmp_path):
    """Puts a pandas frame in the engine, as two Parquet files so that it has several partitions."""
    if request.param.startswith("ibis"):
        with closing(Warehouse(request.getfixturevalue("postgres") if "postgres" in request.param else None)) as opened:
            yield opened.table
        return
    spark = request.getfixturevalue("spark") if request.param == "spark" else None
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})

    def in_engine(frame):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        files = [str(folder / f"{part}.parquet") for part in (0, 1)]
        for file, part in zip(files, (frame[: len(frame) // 2], frame[len(frame) // 2 :]), strict=True):
            part.to_parquet(file, index=False)
        return (
            spark.read.parquet(files[0]).union(spark.read.parquet(files[1]))
            if spark
            else connection.read_parquet(files)
        )

    yield in_engine


def assert_equal_reports(report, expected):
    for found, wanted in zip(report.findings, expected.findings, strict=True):
        assert {**found.to_dict(), "evidence": 0} == {**wanted.to_dict(), "evidence": 0}
        assert instants(found.evidence) == instants(wanted.evidence)


def instants(evidence):
    """Spark shows zoned times in the zone of its session."""
    return [
        {name: pd.Timestamp(cell) if name in ("overlap_start", "overlap_end") else cell for name, cell in row.items()}
        for row in evidence
    ]


def test_exact_checks(load):
    frame = fifth(typed_table(seed=2, rows=400))
    frame.loc[::31, ["t", "id", "lat"]] = None
    policy = Policy(**ROLES, gap="1h")
    expected = audit(frame, policy, checks=EXACT_CHECKS)
    assert {found.status for found in expected.findings} == {"leak"}
    report = audit(load(frame), policy, checks=EXACT_CHECKS)
    assert_equal_reports(report, expected)
    assert [found.chart() for found in report.findings] == [found.chart() for found in expected.findings]


def test_copies_with_nulls_windows_and_stamps(load):
    rng = np.random.default_rng(0)
    kinds = pd.DataFrame(
        {
            "level": rng.choice([0.0, -0.0, np.nan, 0.123456], 60),
            "note": rng.choice(np.array(["a", "", None]), 60),
            "window": [[*rng.normal(size=3), None if row % 2 else 1.0] for row in range(60)],
        }
    )
    rows = kinds.iloc[rng.integers(60, size=150)].reset_index(drop=True)
    frame = fifth(rows.assign(t=rng.choice([1, 2, np.nan], 150), id=rng.choice(["p", "q"], 150)))
    expected = audit(frame, Policy(time="t", entity="id"), checks="duplicate_rows")
    assert expected.findings[0].affected_rows > 10
    for data in (frame, load(frame)):
        assert_equal_reports(audit(data, Policy(time="t", entity="id"), checks="duplicate_rows"), expected)


@pytest.mark.parametrize("check", [check.name for check in CHECKS if check.name not in EXACT_CHECKS])
def test_checks_that_read_values(load, check):
    table, policy = leaky_case(check)
    assert_equal_reports(audit(load(table), policy, checks=[check]), audit(table, policy, checks=[check]))


def test_a_mapping_with_date_text_bookkeeping_and_awkward_names(load):
    frame = typed_table(seed=3, rows=200).rename(columns={"x": "pm2.5", "y": "wind speed", "id": "sensor.id"})
    frame = frame.assign(t=frame["t"].dt.strftime("%d %b %Y %H:%M"), day=frame["t"].dt.date, row_number=range(200))
    frame["uptime"] = pd.Timedelta("40 days 1s")
    frame = frame.drop(columns=["lat", "lon"])
    sides = {"train": frame[frame.index % 5 != 4], "test": frame[4::5]}
    policy = Policy(time="t", entity="sensor.id", time_scope="per_entity")
    checks = ["temporal_order", "duplicate_rows"]
    expected = audit(sides, policy, checks=checks)
    assert expected["duplicate_rows"].columns == ["pm2.5", "wind speed", "z", "uptime"]
    assert_equal_reports(audit({label: load(side) for label, side in sides.items()}, policy, checks=checks), expected)


@pytest.mark.parametrize("load", ["duckdb", "spark"], indirect=True)
def test_numbers_as_text_structs_and_ids_in_two_forms(load):
    levels = np.random.default_rng(0).normal(size=(40, 3)).round(3)
    frame = pd.DataFrame(
        {
            "level": [f"{level} kg".replace(".", ",") for level in levels[:, 0]],
            "count": ["ERR", *map(str, range(7, 46))],
            "imu": [{"x": x, "y": y} for _, x, y in levels],
            "window": [str(row.tolist()) for row in levels],
            "id": [f"Zu\u0308rich {row}" for row in range(40)],
        }
    )
    frame.loc[3, "level"] = "ERR"
    copies = frame[:10].assign(level=[*levels[:3, 0], None, *levels[4:10, 0]], id=frame["id"].str.normalize("NFC"))
    sides, checks = {"train": frame, "test": copies}, ["entity_overlap", "duplicate_rows"]
    expected = audit(sides, Policy(entity="id"), checks=checks)
    assert [found.status for found in expected.findings] == ["unchecked", "leak"]
    report = audit({label: load(side) for label, side in sides.items()}, Policy(entity="id"), checks=checks)
    assert [found.status for found in report.findings] == ["unchecked", "leak"]
    assert (report["duplicate_rows"].affected_rows, report.notes) == (10, expected.notes)


def test_an_asset_may_stay_in_its_engine(load):
    @dg.asset
    def readings():
        return load(fifth(typed_table(seed=2, rows=100)))

    checks = build_leakage_checks(readings, Policy(entity="id"), checks=["entity_overlap"])
    result = dg.materialize([readings, *checks], resources={"io_manager": dg.mem_io_manager})
    (evaluation,) = result.get_asset_check_evaluations()
    assert (evaluation.passed, evaluation.metadata["affected_rows"].value) == (False, 20)


def test_splits_in_two_engines_are_refused(load):
    frame = typed_table(seed=2, rows=25)
    with pytest.raises(LeakageInputError, match="one engine"):
        audit({"train": frame, "test": load(frame)}, Policy())

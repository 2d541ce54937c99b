"""What a result holds, and how the step runs."""

import json
from dataclasses import replace
from pathlib import Path

import dagster as dg
import numpy as np
import pandas as pd
import pytest

from sensorleak_dagster import Finding, Policy, audit, build_leakage_checks
from sensorleak_dagster.checks.roles.entity_overlap import EntityOverlap
from sensorleak_dagster.orchestration.results import check_result
from sensorleak_dagster.storage import open_location
from tests.orchestration.support import CHECK, POLICY, consumer, entity_checks, labelled, source

EXACT = ["temporal_order", "entity_overlap", "spatial_proximity", "window_overlap", "duplicate_rows"]
EVERY_ROLE = Policy(time="end", entity="sensor", lat="lat", lon="lon", window_start="start", window_end="end")


def leaky_in_every_way(rows):
    random = np.random.default_rng(0)
    train = pd.DataFrame(random.random((rows, 5)), columns=["lat", "lon", "start", "x", "y"])
    train = train.assign(end=train["start"] + 1, sensor=np.arange(rows) // 2)
    return pd.concat([train.assign(split="train"), train.assign(split="test")])


def results_on(location, table, policy, checks):
    windows = dg.asset(name="windows")(lambda: table)
    location.define([windows], build_leakage_checks(windows, policy, checks=checks))
    return {result.check_name: result for result in location.run().results}


def test_results_match_the_audit_and_stay_small(location):
    table = leaky_in_every_way(20_000)
    results = results_on(location, table, EVERY_ROLE, EXACT)
    for finding in audit(table, EVERY_ROLE, checks=EXACT).findings:
        result = results[finding.check]
        assert Finding(**result.metadata["finding"].value) == finding
        assert result.metadata["affected_rows"].value == finding.affected_rows > 0
        assert len(result.metadata["evidence"].records) == 20
        assert "](data:image/" in result.description
        assert len(result.description) < 60_000
        assert len(dg.serialize_value(dict(result.metadata))) < 20_000


def test_a_crash_loses_no_other_result(location, monkeypatch):
    monkeypatch.setattr(EntityOverlap, "measure", lambda *_: 1 / 0)
    results = results_on(location, leaky_in_every_way(50), EVERY_ROLE, EXACT)
    statuses = {name: result.metadata["status"].value for name, result in results.items()}
    assert statuses == {**dict.fromkeys(EXACT, "leak"), CHECK: "unchecked"}
    assert "ZeroDivisionError" in results[CHECK].description


def test_a_picture_that_fails_loses_no_result():
    finding = replace(audit(labelled("ab", "bc"), POLICY, checks=CHECK)[CHECK], _chart=lambda: 1 / 0)
    result = check_result(finding)
    assert not result.passed
    assert result.sentence.startswith("1 of 2 test ids")


def test_rows_that_were_left_out_are_named(location):
    table = labelled("abz", "cd").assign(split=["train", "train", "spare", "test", "test"])
    result = results_on(location, table, POLICY.replace(order=["train", "test"]), [CHECK])[CHECK]
    assert result.passed
    assert "none of the splits: 1 row" in result.description.replace("\\", "")


def test_users_text_and_large_ids_stay_as_they_are(location):
    column, ids = "![x](x.png)|`*", [2**53 + 1, 7]
    table = pd.DataFrame({column: ids * 2, "split": ["train", "train", "test", "test"]})
    result = results_on(location, table, Policy(entity=column), [CHECK])[CHECK]
    assert "`![x](x.png)|'*`" in result.description
    assert {str(record.data[column]) for record in result.metadata["evidence"].records} == set(map(str, ids))
    assert str(ids[0]) in [record.data[column] for record in result.metadata["evidence"].records]


@pytest.mark.parametrize(("policy", "blocking"), [(Policy(entity="sensor"), True), (POLICY, False)])
def test_warnings_and_non_blocking_errors_let_the_model_train(location, policy, blocking):
    windows = dg.asset(name="windows")(lambda: labelled("ab", "bc"))
    location.define([windows, consumer(windows)], entity_checks(windows, policy, blocking=blocking))
    run = location.run()
    assert (run.statuses, run.built) == ({"windows": "leak"}, {"windows", "model"})


def test_one_step_loads_once_and_can_run_a_single_check(location):
    loads = []
    windows = dg.AssetSpec("windows")
    checks = build_leakage_checks(
        windows, EVERY_ROLE, checks=EXACT, load=lambda: loads.append(1) or leaky_in_every_way(9)
    )
    location.define([windows], checks)
    run = location.run(dg.AssetSelection.all_asset_checks())
    assert (len(run.steps), len(loads), len(run.results)) == (1, 1, 5)
    single = location.run(dg.AssetSelection.checks(dg.AssetCheckKey(windows.key, CHECK)))
    assert [result.check_name for result in single.results] == [CHECK]


def test_two_calls_can_share_an_asset(location):
    windows = dg.asset(name="windows")(lambda: labelled("ab", "cd"))
    location.define(
        [windows], [*entity_checks(windows), *build_leakage_checks(windows, POLICY, checks="duplicate_rows")]
    )
    assert {result.check_name for result in location.run().results} == {CHECK, "duplicate_rows"}


def test_a_result_points_to_its_report_and_survives_one_that_cannot_be_written(location, tmp_path):
    windows = dg.asset(name="windows")(lambda: labelled("ab", "bc"))
    location.define([windows], entity_checks(windows, report_dir=tmp_path / "reports"))
    page = Path(location.run().results[0].metadata["report"].value)
    assert "1 of 2 test ids" in page.read_text()
    location.define([windows], entity_checks(windows, report_dir=page))
    assert location.run().statuses == {"windows": "leak"}


def test_a_report_is_written_to_a_url(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    windows = dg.asset(name="windows")(lambda: labelled("ab", "bc"))
    location.define([windows], entity_checks(windows, report_dir=(tmp_path / "my reports").as_uri()))
    [result] = location.run().results
    [page] = tmp_path.rglob("*.html")
    assert (page.parents[1].name, str(page)) == ("my reports", result.metadata["report"].value)
    assert "1 of 2 test ids" in page.read_text()


def test_a_report_is_written_to_an_object_store(location, request):
    pytest.importorskip("moto", reason="the mock of S3 is installed beside pandas 3 only")
    s3 = request.getfixturevalue("s3")
    windows = dg.asset(name="windows")(lambda: labelled("ab", "bc"))
    location.define([windows], entity_checks(windows, report_dir=s3.url("reports")))
    address = location.run().results[0].metadata["report"].value
    assert address.startswith("s3://bucket/reports/")
    files, path = open_location(s3.url(address.removeprefix("s3://bucket/")))
    assert b"1 of 2 test ids" in files.open_input_stream(path).read()


@pytest.mark.parametrize(
    ("column", "shown"),
    [("sensor_id", "“sensor_id”"), ("![x](x.png)", "`![x](x.png)`"), ("_a_", "`_a_`"), ("www.a.b", "`www.a.b`")],
)
def test_a_partitioned_result_is_plain_text_in_which_no_name_is_live(location, column, shown):
    table = labelled("ab", "bc").rename(columns={"sensor": column})
    windows = dg.asset(name="windows", partitions_def=dg.StaticPartitionsDefinition(["north"]))(lambda: table)
    location.define([windows], entity_checks(windows, POLICY.replace(entity=column)))
    [result] = location.run(partition_key="north").results
    assert result.description.startswith(f"1 of 2 test ids in {shown} is also in train (1 of 2 test rows). Remedy: ")
    assert not any(mark in result.description for mark in ("\\", "**", "data:"))
    assert "](data:image/" in result.metadata["picture"].value


def job_in_processes():
    sensors = {"train": "ab", "test": "bc"}
    splits = {name: source(name, sensors) for name in sensors}
    job = dg.define_asset_job("job", executor_def=dg.multiprocess_executor)
    defs = dg.Definitions([*splits.values(), consumer("train")], asset_checks=entity_checks(splits), jobs=[job])
    return defs.resolve_job_def("job")


def test_the_multiprocess_executor():
    with dg.instance_for_test() as instance, dg.execute_job(dg.reconstructable(job_in_processes), instance) as result:
        assert [check.metadata["status"].value for check in result.get_asset_check_evaluations()] == ["leak", "leak"]
        assert not result.asset_materializations_for_node("model")


def logged(location, run):
    return [entry.user_message for entry in location.instance.all_logs(run.run_id) if not entry.is_dagster_event]


def test_the_log_leads_with_the_next_step_and_counts_what_does_not_apply(location):
    windows = dg.asset(name="windows")(lambda: labelled("ab", "bc"))
    location.define([windows], build_leakage_checks(windows, POLICY, checks=[CHECK, "shared_samples"]))
    run = location.run()
    [line] = [line for line in logged(location, run) if "Next step" in line]
    assert line.startswith("Next step: Split again, holding out whole entities: `make_split(data, policy)`.")
    assert line.endswith("windows: Failed: 1 of 2 checks (1 leak, 1 not applicable).")
    failed, idle = run.results
    assert json.loads(failed.metadata["to_accept"].value) == {"check": CHECK, "rows": 1, "reason": ""}
    assert failed.metadata["coverage"].value == "Examined 4 rows in 1 column."
    assert (idle.description.startswith("Not applicable."), idle.metadata["status"].value) == (True, "clean")


def test_a_cause_that_stops_every_check_is_logged_once(location):
    windows = dg.asset(name="windows")(lambda: labelled("ab", "bc").drop(columns="sensor"))
    location.define([windows], build_leakage_checks(windows, POLICY))
    assert " ".join(logged(location, location.run())).count("names the column `sensor`") == 1


def test_evidence_has_the_users_names_and_ids_and_says_how_much_it_shows(location):
    starts = pd.DataFrame({"recording": "r1", "start": np.arange(60), "end": np.arange(60) + 2})
    sides = {"train": starts[::2], "test": starts[1::2]}
    policy = Policy(
        stream="recording", window_start="start", window_end="end", time="start", row_id=["recording", "start"]
    )
    results = results_on(location, sides, policy, ["window_overlap", "temporal_order"])
    first = results["window_overlap"].metadata["evidence"].records[0].data
    assert first.items() >= {"recording": "r1", "train_row_id": "r1 / 0", "test_row_id": "r1 / 1"}.items()
    assert [result.metadata["evidence_shown"].value for result in results.values()] == ["20 of 59", "20 of 29"]


def test_a_failure_that_counts_no_rows_plots_its_own_numbers_rounded():
    finding = Finding(check="score_gap", status="leak", severity="warn", summary="", remedy="", metrics={"gap": 1 / 7})
    metadata = check_result(finding).metadata
    assert (metadata["gap"], "affected_rows" in metadata) == (0.143, False)

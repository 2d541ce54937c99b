import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from sensorleak_dagster import LeakageInputError, Policy, audit
from sensorleak_dagster.checks.catalog import CHECKS
from sensorleak_dagster.checks.roles.temporal_order import TemporalOrder
from sensorleak_dagster.cli import audit_files, export
from sensorleak_dagster.cli.terminal import show_error

ENTITIES = "--entity sensor_id --checks entity_overlap"


@pytest.mark.parametrize(
    ("flags", "policy"),
    [
        ("--time timestamp --gap 2h --entity sensor_id", {"time": "timestamp", "gap": "2h", "entity": "sensor_id"}),
        ("--entity sensor_id+timestamp,sensor_id", {"entity": [["sensor_id", "timestamp"], "sensor_id"]}),
        (
            "--entity sensor_id --tolerances entity_overlap=1 --ignore timestamp --order train --order test",
            {
                "entity": "sensor_id",
                "tolerances": {"entity_overlap": 1},
                "ignore": "timestamp",
                "order": ["train", "test"],
            },
        ),
    ],
)
def test_json_equals_the_report_in_python(run, readings, flags, policy):
    printed = run(f"audit readings.csv {flags} --json").stdout
    assert json.loads(printed) == audit("readings.csv", Policy(**policy)).to_dict()


def test_flags_override_the_policy_file(run, readings):
    Path("policy.yaml").write_text("time: timestamp\ngeneralize_to: new_entities\n")
    line = "audit readings.csv --policy policy.yaml --entity sensor_id --checks entity_overlap"
    assert run(line).exit_code == 1
    assert run(f"{line} --generalize-to future").exit_code == 0


def test_exit_statuses(run, readings):
    readings.assign(timestamp=readings.timestamp.mask(readings.index == 50)).to_csv("gaps.csv", index=False)
    assert run("audit readings.csv --time timestamp --checks temporal_order").exit_code == 0
    assert run("audit gaps.csv --time timestamp --checks temporal_order").exit_code == 2
    assert run("audit gaps.csv --time timestamp --entity sensor_id").exit_code == 1


@pytest.mark.parametrize(("error", "status"), [(MemoryError, 2), (KeyboardInterrupt, 130)])
def test_a_crash_is_not_reported_as_a_leak(run, readings, monkeypatch, error, status):
    def fail(*_):
        raise error

    monkeypatch.setattr(audit_files, "Audit", fail)
    assert run("audit readings.csv").exit_code == status


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent.csv", "no such file"),
        ("readings.csv --entity sensor", "Did you mean `sensor_id`?"),
        ("readings.csv --checks entity_overlaps", "Did you mean `entity_overlap`?"),
        ("readings.csv --tolerances 0.1", "CHECK=SHARE"),
        ("test.csv train.csv", "not in the order train, test"),
        ("a.csv b.csv c.csv d.csv", "a label of its own"),
        ("train=a.csv train=b.csv", "a label of its own"),
        ("--json readings.csv readings.csv", "put --json after the files"),
        ("readings.csv --html readings.csv", "must end in"),
        ("readings.csv --export ./readings.csv", "would change the input"),
        ("readings.csv --policy policy.json --json policy.json", "would change the input"),
    ],
)
def test_bad_input_gets_a_message_and_status_2(run, readings, line, message):
    Path("policy.json").write_text("{}")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(f"audit {line}")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_ambiguous_dates_name_the_flag_that_settles_them(run):
    Path("days.csv").write_text("day,split\n03/02/2026,train\n02/03/2026,test\n")
    line = "audit days.csv --time day --checks temporal_order"
    assert '`--time-format` to "%d/%m/%Y" or "%m/%d/%Y"' in run(line).stderr
    assert [run(f"{line} --time-format {form}").exit_code for form in ("%d/%m/%Y", "%m/%d/%Y")] == [0, 1]


@pytest.mark.parametrize("files", ["a.csv b.parquet", "test=b.parquet train=a.csv", "a.csv b.parquet --order old,new"])
def test_a_file_for_each_split(run, readings, files):
    readings[:48].drop(columns="split").to_csv("a.csv", index=False)
    readings[48:].drop(columns="split").to_parquet("b.parquet")
    result = run(f"audit {files} --time timestamp --checks temporal_order")
    assert result.exit_code == 0
    assert "60 rows, 12 of them held out" in result.stdout


def test_the_summary_has_numbers_examples_a_remedy_and_a_verdict(run, readings):
    result = run(f"audit readings.csv {ENTITIES}")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert "6 of 6 test ids in `sensor_id` are also in train (12 of 12 test rows)." in lines
    assert {"train_split test_split sensor_id train_rows test_rows", "train test S0 8 2", "Shown: 3 of 6."} <= {*lines}
    assert "`sensorleak split --generalize-to new_entities`" in result.stdout
    assert lines[-1] == "Failed: 1 of 1 check (1 leak)."
    assert ("\x1b" not in result.stdout, result.stderr) == (True, "")


def test_a_terminal_gets_colour_and_progress(run, readings):
    result = run(f"audit readings.csv {ENTITIES}", env={"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": None})
    assert "\x1b[1;33mleak (warn)" in result.stdout
    assert "Check 1 of 1: entity_overlap" in result.stderr


def test_missing_roles_get_suggestions_that_are_not_used(run, readings):
    printed = run("audit readings.csv --target level").stdout
    assert "needs --time: perhaps `timestamp`" in printed
    assert "needs --entity: perhaps `sensor_id`" in printed
    assert "needs --lat and --lon" in printed
    assert "needs --checks permutation_test" in printed
    assert json.loads(run("audit readings.csv --target level --json").stdout)["not_run"]["entity_overlap"] == "entity"


def test_names_are_not_markup_or_control_codes(run, readings):
    readings.assign(sensor_id="[/b][red]:smile:\x1b[2J").to_csv("odd.csv", index=False)
    printed = run(f"audit odd.csv {ENTITIES}").stdout
    assert "[/b][red]:smile:" in printed
    assert "\x1b" not in printed


def test_reports_are_written_to_files(run, readings):
    result = run(f"audit readings.csv {ENTITIES} --json out/r.json --html out/r.html --export out/r.csv")
    assert "Failed" in result.stdout
    assert json.loads(Path("out/r.json").read_text())["findings"][0]["affected_rows"] == 12
    assert "<title>Failed: readings.csv</title>" in Path("out/r.html").read_text()
    assert sorted(path.name for path in Path("out").iterdir()) == ["r.csv", "r.html", "r.json"]


@pytest.mark.parametrize("flags", ["", "--json"])
def test_a_reader_that_leaves_costs_neither_the_files_nor_the_verdict(readings, tmp_path, flags):
    line = f"audit readings.csv --time timestamp --checks temporal_order --export leaks.csv {flags}"
    command = [sys.executable, "-c", "from sensorleak_dagster.cli import main; main()", *line.split()]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 0
    assert (tmp_path / "leaks.csv").exists()


def exported(run, flags):
    run(f"audit readings.csv {flags} --export leaks.csv")
    with Path("leaks.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_export_holds_every_leaking_row(run, readings):
    readings.assign(split=["train", "test"] * 30).to_csv("readings.csv", index=False)
    rows = exported(run, "--time timestamp")
    assert [int(row["test_row"]) for row in rows if row["check"] == TemporalOrder.name] == list(range(1, 59, 2))
    assert exported(run, ENTITIES) == []


@pytest.mark.parametrize("files", ["readings.csv", "a.parquet b.parquet", "readings.csv --fold split"])
def test_the_export_gives_each_leaking_row_once_with_its_values(run, readings, files):
    frame = readings.assign(lat=1.5, lon=2.5, check="mine", pause=pd.Timedelta("1s"), raw=[[1.0]] * 60)
    frame.loc[59, ["sensor_id", "lat"]] = "new", 50.0
    frame.to_csv("readings.csv", index=False)
    frame[:48].to_parquet("a.parquet")
    frame[48:].to_parquet("b.parquet")
    run(
        f"audit {files} --entity sensor_id --lat lat --lon lon --checks entity_overlap,spatial_proximity --export x.csv"
    )
    lines = pd.read_csv("x.csv")
    leaking = frame[0 if "fold" in files else 48 : 59]
    for check in ("entity_overlap", "spatial_proximity"):
        assert sorted(lines[lines["check"] == check]["level"]) == pytest.approx(sorted(leaking["level"]))
    assert lines["distance_km"].count() == len(leaking)
    assert set(lines["check (data)"]) == {"mine"}


def test_the_verdict_counts_the_checks_that_did_not_run(run, readings):
    missing = len(json.loads(run("audit readings.csv --target level --json").stdout)["not_run"])
    assert run("audit readings.csv --target level").stdout.endswith(f" {missing} more did not run.\n")


def test_a_cut_export_says_so(run, readings, monkeypatch):
    monkeypatch.setattr(export, "MOST_LINES", 4)
    assert "Only the first 4 rows" in run(f"audit readings.csv {ENTITIES} --export leaks.csv").stderr


def test_exported_text_is_no_formula(run, readings):
    readings.assign(sensor_id=["=1+1", "+A1", "-A1", "@SUM(A1)", "-5", "a=b"] * 10).to_csv("readings.csv", index=False)
    assert {row["sensor_id"] for row in exported(run, ENTITIES)} == {"'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "-5", "a=b"}


def test_every_check_is_listed(run):
    listed = [line.split()[0] for line in run("checks").stdout.splitlines()[: 2 * len(CHECKS) : 2]]
    assert listed == [check.name for check in CHECKS]


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("audit --help", {"polars", "numpy", "pandas", "rich", "dagster", "great_expectations"}),
        (f"audit readings.csv {ENTITIES}", {"dagster", "great_expectations", "matplotlib", "sklearn"}),
    ],
)
def test_only_what_is_needed_is_imported(run, readings, line, unwanted):
    readings.assign(sensor_id="温度").to_csv("readings.csv", index=False)
    command = [sys.executable, "-X", "importtime", "-c", "from sensorleak_dagster.cli import main; main()"]
    ascii_terminal = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*command, *line.split()], capture_output=True, text=True, env=ascii_terminal)
    imported = {entry.rpartition("|")[2].strip() for entry in done.stderr.splitlines()}
    assert done.returncode < 2
    assert "click" in imported
    assert not imported & unwanted


def test_a_spoilt_column_stops_only_the_checks_that_read_it(run):
    Path("in.csv").write_text("t,level,split\n1,[1. ... 9.],train\n2,[2. 3.],train\n3,[3. 4.],test\n")
    assert run("audit in.csv --time t --checks temporal_order").exit_code == 0
    result = run("audit in.csv --time t")
    assert result.exit_code == 2
    assert "The lists in `level` were cut short" in result.stderr


def test_a_column_named_like_its_role_is_not_shown_as_a_flag(capsys):
    show_error(LeakageInputError("There is no column `time`.", field="time"))
    show_error(LeakageInputError("List `note` in `ignore`.", field="ignore"))
    assert (
        capsys.readouterr().err
        == "Error: There is no column `time`. See `--time`.\nError: List `note` in `--ignore`.\n"
    )


def test_a_remedy_names_the_flag_to_set(run, readings):
    readings.assign(timestamp=readings.timestamp.mask(readings.index == 50)).to_csv("gaps.csv", index=False)
    assert 'set `--on-missing` to "skip"' in run("audit gaps.csv --time timestamp --checks temporal_order").stdout


def test_what_does_not_apply_and_what_was_skipped_are_shown(run, readings):
    readings.drop(columns="level").to_csv("ids.csv", index=False)
    printed = run("audit ids.csv --time timestamp --entity sensor_id --checks temporal_order,near_duplicates").stdout
    assert "near_duplicates  not applicable" in printed
    assert printed.endswith("Passed: 2 checks, 1 clean, 1 not applicable.\n")
    printed = run(
        "audit readings.csv --time timestamp --ignore sensor_id --checks temporal_order,duplicate_rows"
    ).stdout
    assert printed.count("Skipped `sensor_id` (listed in `ignore`)") == 1

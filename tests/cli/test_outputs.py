"""No output option costs the user a file."""

import resource
from pathlib import Path

import pytest

AUDIT = "audit readings.csv --entity sensor_id --checks entity_overlap"
SPLIT = "split readings.csv --entity sensor_id"
WRITERS = [
    *(f"{AUDIT} {option}" for option in ("--json out.json", "--html out.html", "--export out.csv")),
    *(f"{SPLIT} -o out.{suffix}" for suffix in ("csv", "tsv", "parquet", "feather")),
]


def contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    "line",
    [
        "audit --export train.csv val.csv test.csv",
        "audit --export train.csv readings.csv",
        "audit --export train=train.csv val=val.csv test=test.csv",
        "audit readings.csv --export link.csv",
        "audit --json policy.json readings.csv",
        "audit readings.csv --html file:///report.html",
        "split -o train.csv val.csv",
        "split -o train.csv readings.csv",
        "split -o readings.csv april.csv",
        "split readings.csv -o notes.csv",
    ],
)
def test_an_output_never_takes_the_place_of_data(run, readings, line):
    for number, name in enumerate(["train", "val", "test"]):
        readings[number::3].drop(columns="split").to_csv(f"{name}.csv", index=False)
    readings.assign(level=readings.level + 1).to_csv("april.csv", index=False)
    Path("link.csv").symlink_to("train.csv")
    Path("policy.json").write_text('{"time": "timestamp"}')
    Path("notes.csv").write_bytes(b"\x00\x01")
    before = contents()
    result = run(line)
    assert (result.exit_code, result.stdout, contents()) == (2, "", before)
    assert "Error: " in result.stderr


@pytest.mark.parametrize("line", WRITERS)
def test_a_command_replaces_its_own_output_whole_or_not_at_all(run, readings, line):
    output = Path(line.split()[-1])
    output.touch()
    readings[:54].to_csv("readings.csv", index=False)
    status = run(line).exit_code
    readings.to_csv("readings.csv", index=False)
    before, limits = contents(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        failed = run(line)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (failed.exit_code, contents()) == (2, before)
    assert "Cannot write" in failed.stderr
    assert run(line).exit_code == status < 2
    assert output.read_bytes() != before[output]


def test_new_readings_replace_the_split_of_old_ones(run, readings):
    for shift in (0, 1):
        readings.drop(columns="split").assign(level=readings.level + shift).to_csv("readings.csv", index=False)
        assert run(f"{SPLIT} -o out.csv").exit_code == 0

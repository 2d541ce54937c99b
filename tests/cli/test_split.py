from pathlib import Path

import pandas as pd
import polars as pl
import pytest

from sensorleak_dagster import Policy, make_split


@pytest.mark.parametrize("output", ["out.csv", "out.tsv", "out.parquet", "out.feather"])
def test_the_split_passes_the_audit(run, readings, output):
    result = run(f"split readings.csv -o {output} --entity sensor_id")
    assert result.exit_code == 0
    assert "replace those in `split`" in result.stdout
    assert run(f"audit {output} --entity sensor_id --checks entity_overlap").exit_code == 0


def test_the_split_is_that_of_make_split(run, readings):
    readings.to_parquet("in.parquet")
    result = run("split in.parquet -o out.parquet --time timestamp --gap 3h --test-size 0.3 --val-size 0.2 --seed 4")
    expected = make_split(readings, Policy(time="timestamp", gap="3h"), test_size=0.3, val_size=0.2, seed=4)
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), expected.reset_index(drop=True), check_dtype=False)
    assert f"Dropped {60 - len(expected)} " in result.stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
def test_cells_are_written_as_they_were(run, encoding):
    cells = ["007;1,50;13.01.2026; Küche ", "NA;1e3;14.01.2026;=A1", '7.0;NA;15.01.2026;"a;b"', "12;;16.01.2026;-"]
    Path("in.csv").write_text("\n".join(["id;level;day;note", *cells]), encoding)
    assert run("split in.csv -o out.csv --entity id --test-size 0.25").exit_code == 0
    assert [line.rpartition(";")[0] for line in Path("out.csv").read_text(encoding).splitlines()[1:]] == cells
    run("split in.csv -o out.parquet --entity id --test-size 0.25")
    assert pl.read_parquet("out.parquet").row(0)[:4] == ("007", 1.5, "13.01.2026", " Küche ")


def test_a_long_file_gets_one_header_and_one_byte_order_mark(run):
    lines = ["id,level", *(f"S{row % 50},{row}" for row in range(25_000))]
    Path("in.csv").write_text("\n".join(lines), "utf-16")
    run("split in.csv -o out.csv --entity id")
    assert [line.rpartition(",")[0] for line in Path("out.csv").read_text("utf-16").splitlines()] == lines


def test_the_header_keeps_its_spelling(run):
    Path("in.csv").write_text("Sensor ID,level\n" + "".join(f"S{row},{row}\n" for row in range(5)))
    run("split in.csv -o out.csv --entity sensor_id")
    assert Path("out.csv").read_text().startswith("Sensor ID,level,split\n")


@pytest.mark.parametrize(("flags", "said"), [("", True), ("--entity sensor_id", False)])
def test_a_random_split_says_so(run, readings, flags, said):
    assert ("at random" in run(f"split readings.csv -o out.csv {flags}").stderr) == said


def test_a_workbook_is_split(run, readings):
    readings.to_excel("in.xlsx", index=False)
    assert run("split in.xlsx -o out.csv --time timestamp").exit_code == 0
    assert pd.read_csv("out.csv", parse_dates=["timestamp"]).timestamp.tolist() == readings.timestamp.tolist()


@pytest.mark.parametrize(
    "line", ["readings.csv -o readings.csv", "readings.csv -o link.csv", "parts -o parts/b.parquet"]
)
def test_the_input_is_never_overwritten(run, readings, line):
    Path("link.csv").symlink_to("readings.csv")
    Path("parts").mkdir()
    readings.to_parquet("parts/a.parquet")
    result = run(f"split {line} --entity sensor_id")
    assert result.exit_code == 2
    assert "would change the input" in result.stderr


@pytest.mark.parametrize(
    ("extra", "message"),
    [({"note": "=A1"}, "`note` as a formula"), ({"=A1": 1}, "`=A1` as a formula"), ({"window": [[1]] * 60}, "nested")],
)
def test_a_refused_split_leaves_an_earlier_output_alone(run, readings, extra, message):
    readings.assign(**extra).to_parquet("in.parquet")
    Path("out.csv").write_text("earlier")
    result = run("split in.parquet -o out.csv --entity sensor_id")
    assert (result.exit_code, Path("out.csv").read_text()) == (2, "earlier")
    assert message in result.stderr

import numpy as np
import pandas as pd
import pytest

from sensorleak_dagster import LeakageInputError, Policy, audit, make_split


@pytest.fixture
def folder(tmp_path):
    """Six recordings, whose clocks all start at zero. The last is the first again."""
    for number in range(6):
        values = np.random.default_rng(number % 5).normal(size=(40, 3))
        side = tmp_path / ("train" if number < 4 else "test")
        side.mkdir(exist_ok=True)
        table = pd.DataFrame(values, columns=list("abc")).assign(start=range(40), end=range(1, 41))
        table.to_csv(side / f"{number % 4}.csv", index=False)
    return tmp_path


@pytest.mark.parametrize("given", [str, lambda side: f"{side}/*.csv", lambda side: sorted(side.iterdir())])
def test_each_file_is_a_recording(folder, given):
    sides = {name: given(folder / name) for name in ("train", "test")}
    report = audit(sides, Policy(window_start="start", window_end="end"))
    assert report["window_overlap"].status == "clean"
    assert (report["duplicate_rows"].affected_rows, report["duplicate_rows"].heldout_rows) == (40, 80)


def test_whole_recordings_are_held_out(folder):
    made = make_split(folder / "train", Policy(entity="recording"))
    assert made.groupby("recording").split.nunique().to_list() == [1] * 4


def test_files_that_differ_are_named(folder):
    (folder / "train/9.csv").write_text("a,b,start,end\n1,2,0,1\n")
    with pytest.raises(LeakageInputError, match=r"9\.csv` differ in the columns `c`"):
        make_split(folder / "train", Policy())


def test_a_file_read_as_one_column_says_so(tmp_path):
    (tmp_path / "readings.txt").write_text("1 1 -0.0007 518.67\n1 2 0.0019 518.67\n1 3 -0.0043 518.67\n")
    with pytest.raises(LeakageInputError, match="read as one column"):
        audit({"train": tmp_path / "readings.txt", "test": tmp_path / "readings.txt"}, Policy())

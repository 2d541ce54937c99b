"""Workbooks, Feather and Parquet."""

import pandas as pd
import pytest

from sensorleak_dagster import LeakageInputError, Policy, audit
from tests.inputs.support import read_path

POLICY = Policy(time="taken_at", entity="sensor")
FRAME = pd.DataFrame(
    {
        "taken_at": pd.to_datetime(["2026-02-03 00:00", "2026-02-04 08:30", "2026-02-04 00:00", "2026-02-05 09:00"]),
        "sensor": ["007", "NA", "007", "12"],
        "level": [0.1234567890123, 1e-12, 0.1234567890123, None],
        "on": [True, False, True, True],
        "split": ["train", "train", "test", "test"],
    }
)


def write_book(path, sheets, **placing):
    with pd.ExcelWriter(path, engine="xlsxwriter") as book:
        for name, frame in sheets.items():
            frame.to_excel(book, sheet_name=name, index=False, **placing)
            if placing:
                book.sheets[name].write(0, 0, "Readings")
    return path


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("data.parquet", FRAME.to_parquet),
        ("data.feather", FRAME.to_feather),
        ("data.xlsx", lambda path: write_book(path, {"data": FRAME})),
        ("title.xlsx", lambda path: write_book(path, {"data": FRAME}, startrow=3, startcol=2)),
        ("cover.xlsx", lambda path: write_book(path, {"about": pd.DataFrame({"sensor": ["an id"]}), "data": FRAME})),
    ],
)
def test_each_format_gives_the_frames_report(tmp_path, name, write):
    write(tmp_path / name)
    assert audit(tmp_path / name, POLICY).to_dict() == audit(FRAME, POLICY).to_dict()
    assert read_path(tmp_path / name, POLICY).lazy().collect()["level"].to_list()[:2] == [0.1234567890123, 1e-12]


def test_words_among_a_workbooks_numbers_are_missing(tmp_path):
    frame = pd.DataFrame({"level": [1.5, "no signal", 2.25, 3, "no signal", 4.5], "split": "train"})
    table = read_path(write_book(tmp_path / "book.xlsx", {"data": frame}), Policy())
    assert table["level"].to_list() == [1.5, None, 2.25, 3, None, 4.5]


def test_sheets_that_fit_equally_must_be_named(tmp_path):
    book = write_book(tmp_path / "book.xlsx", {"early": FRAME[:2], "late": FRAME[2:]})
    with pytest.raises(LeakageInputError, match=r"`early` and `late`.*`book\.xlsx#early`"):
        audit(book, POLICY)
    with pytest.raises(LeakageInputError, match="Did you mean `late`"):
        audit(f"{book}#later", POLICY)
    assert audit({"train": f"{book}#early", "test": f"{book}#late"}, POLICY)["entity_overlap"].affected_rows == 1


@pytest.mark.parametrize("name", ["a.xlsx", "a.xls", "a.feather", "a.parquet", "a.csv.gz", "a.pickle"])
@pytest.mark.parametrize("content", [b"", b"not what its name says"])
def test_a_broken_file_is_refused_by_name(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(LeakageInputError, match=f"Cannot read `.*{name}`"):
        audit(tmp_path / name, POLICY)

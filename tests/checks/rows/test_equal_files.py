import os

import pandas as pd
import pytest

from tests.support import finding


@pytest.fixture
def paths(tmp_path):
    for name, content in {"a": b"1,2,3", "b": b"1,2,4", "c": b"5,6", "a again": b"1,2,3", "empty": b""}.items():
        (tmp_path / name).write_bytes(content)
    return lambda *names: [str(tmp_path / name) for name in names]


def check(train, test, start=0, **policy):
    sides = {"train": pd.DataFrame({"path": train}), "test": pd.DataFrame({"path": test})}
    if policy:
        sides = {
            name: rows.assign(start=at, end=at + 5) for (name, rows), at in zip(sides.items(), (0, start), strict=True)
        }
    return finding("duplicate_rows", sides, file="path", **policy)


@pytest.mark.parametrize("name", ["a again", "a"])
def test_the_same_bytes_on_both_sides(paths, name):
    found = check(paths("c", "a"), paths("b", name))
    assert (found.status, found.severity, found.columns) == ("leak", "error", ["path"])
    assert found.details()[["train_row", "test_row"]].to_numpy().tolist() == [[1, 1]]


def test_different_files_are_clean_and_were_not_decoded(paths):
    found = check(paths("a", "c"), paths("b"))
    assert found.status == "clean"
    assert "not decoded" in found.coverage.skipped["path"]


def test_other_spans_of_one_file_are_no_copies(paths):
    spans = {"window_start": "start", "window_end": "end"}
    assert check(paths("a"), paths("a again"), 10, **spans).status == "clean"
    assert check(paths("a"), paths("a again"), 0, **spans).status == "leak"


@pytest.mark.parametrize("name", ["gone", "empty", "pipe", "."])
def test_what_is_no_readable_file_is_named(paths, name):
    os.mkfifo(*paths("pipe"))
    found = check(paths("a"), paths("b", name))
    assert found.status == "unchecked"
    assert paths(name)[0][:30] in found.summary


def test_a_url_or_a_null_is_unchecked(paths):
    assert "s3://bucket/a" in check(paths("a"), ["s3://bucket/a"]).summary
    assert check(paths("a"), [*paths("b"), None]).status == "unchecked"

import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from sensorleak_dagster import History, LeakageInputError
from tests.history.tables import POLICY, holding_out, moved, readings

CHECK = "rewritten_history"
# Audits a rewritten table, and dies at the first call of the function that it is given.
DYING_WRITER = """
import os, signal, sys
from unittest.mock import patch
from sensorleak_dagster import History
from tests.history.tables import POLICY, moved, readings

with patch(sys.argv[2], lambda *_: os.kill(os.getpid(), signal.SIGKILL)):
    History(sys.argv[1]).audit(moved(readings(12)), POLICY, key="readings")
"""


def files(history, pattern="*"):
    return sorted(Path(history.location).glob(f"*/{pattern}"))


def test_a_store_of_format_1_is_read(tmp_path):
    """Never write the specimen anew: it stands for the stores that users have.

    It recorded `readings()`, four scorings, and then `moved(readings(11, 3, start=1))`.
    """
    history = History(shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "history"))
    report = history.audit(moved(readings(11, 4)), POLICY, key="readings")
    assert report[CHECK].metrics == {"changed_rows": 10, "compared_rows": 55, "compared_features": 3}
    assert report["split_churn"].metrics["moved_rows"] == 5
    assert report["holdout_reuse"].metrics == {"scorings": 4}
    assert history.audit(holding_out(readings(21, start=20), "s0"), POLICY, key="readings")["split_churn"].columns


def test_no_raw_value_is_stored(audit, history):
    audit(readings(), moved(readings()))
    (ledger,) = files(history)
    stored = str(pq.read_table(ledger).to_pydict()) + str(pq.read_schema(ledger).metadata)
    assert "first:address" in stored
    assert not any(value in stored for value in ("Mill Lane", "Quay Street", "'s1'", str(readings()["level"][1])))


def test_concurrent_writers_lose_nothing(audit, history):
    audit(readings())
    parts = [readings(start + 5, start=start) for start in range(10, 70, 5)]

    def write(part):
        assert "This is the baseline" not in audit(part)[CHECK].summary
        history.record_scoring("readings")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, parts))
    found = audit(moved(readings(70)))[CHECK]
    assert (found.metrics["compared_rows"], found.affected_rows) == (350, 70)
    assert (len(files(history, "ledger-*")), len(files(history, "scoring-*"))) == (1, len(parts))


def test_an_audit_that_overlaps_an_acceptance_neither_undoes_it_nor_is_lost(audit, history, tmp_path):
    audit(readings(), moved(readings()))
    overlapping = History(shutil.copytree(history.location, tmp_path / "overlapping"))
    history.accept("readings")
    overlapping.audit(moved(readings(12)), POLICY, key="readings")
    shutil.copytree(overlapping.location, history.location, dirs_exist_ok=True)
    found = audit(moved(readings(13)))[CHECK]
    assert (found.status, found.metrics["compared_rows"]) == ("clean", 60)


@pytest.mark.parametrize(
    ("dies_at", "rows_kept"), [("os.fsync", 50), ("sensorleak_dagster.history.store.Store._delete", 60)]
)
def test_a_killed_writer_corrupts_nothing(audit, history, dies_at, rows_kept):
    audit(readings())
    writer = subprocess.run(
        [sys.executable, "-c", DYING_WRITER, history.location, dies_at], cwd=Path(__file__).parents[2]
    )
    assert (writer.returncode, len(files(history))) == (-signal.SIGKILL, 2)
    for unfinished in files(history, "unfinished-*"):
        os.truncate(unfinished, 100)
        os.utime(unfinished, (0, 0))
    found = audit(moved(readings(13)))[CHECK]
    assert (found.affected_rows, found.metrics["compared_rows"], len(files(history))) == (10, rows_kept, 1)


def test_retention_bounds_the_store_and_keeps_the_latest(tmp_path):
    history = History(tmp_path, keep_rows=25, keep_scorings=4)
    for start in range(0, 35, 5):
        history.audit(readings(start + 5, start=start).rename(columns={"level": f"x{start}"}), POLICY, key="readings")
        history.record_scoring("readings")
    assert (pq.read_metadata(*files(history, "ledger-*")).num_rows, len(files(history, "scoring-*"))) == (50, 4)
    assert history.audit(moved(readings(35)), POLICY, key="readings")[CHECK].affected_rows == 10


def test_features_that_left_are_bounded_too(audit, history):
    audit(*(readings().join(readings()[["level"] * 30].set_axis(range(n, n + 30), axis=1)) for n in (0, 30, 60)))
    assert sum(name.startswith("first:") for name in pq.read_schema(*files(history)).names) == 33 + 50


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:60] + b"\xff" * 4 + data[64:]])
def test_a_damaged_file_is_reported_and_left_alone(audit, history, damage):
    audit(readings())
    (ledger,) = files(history)
    ledger.write_bytes(damage(ledger.read_bytes()))
    with pytest.raises(LeakageInputError, match=f"Cannot read `{ledger.name}`"):
        audit(readings())
    assert files(history) == [ledger]


def test_a_later_format_is_refused(audit, history):
    audit(readings())
    (ledger,) = files(history)
    pq.write_table(pq.read_table(ledger).replace_schema_metadata({"sensorleak": json.dumps({"format": 2})}), ledger)
    with pytest.raises(LeakageInputError, match="Upgrade"):
        audit(readings())


def test_each_key_has_a_folder_of_its_own_inside_the_store(history):
    keys = ["a/b", "a_b", "A/B", "..", "日" * 300]
    assert all(
        "baseline" in history.audit(readings(10 + n), POLICY, key=key)[CHECK].summary for n, key in enumerate(keys)
    )
    assert len(files(history)) == len(keys)


@pytest.mark.parametrize("step", [History.accept, History.record_scoring])
def test_a_mistyped_key_is_refused(audit, history, step):
    audit(readings())
    with pytest.raises(LeakageInputError, match="no audit under the key `reading`"):
        step(history, "reading")


@pytest.mark.parametrize("location", ["", None, __file__, "unknown://user:secret@bucket/history"])
def test_a_bad_location_is_explained(location):
    with pytest.raises(LeakageInputError, match="folder") as caught:
        History(location).audit(readings(), POLICY, key="readings")
    assert "secret" not in str(caught.value)


def test_an_object_store_serves_as_a_folder_does(s3):
    history = History(s3.url("team/history"))
    history.audit(readings(), POLICY, key="readings")
    history.record_scoring("readings")
    report = history.audit(moved(readings()), POLICY, key="readings")
    assert (report[CHECK].affected_rows, report["holdout_reuse"].metrics) == (10, {"scorings": 1})
    history.accept("readings")
    assert history.audit(moved(readings(11)), POLICY, key="readings").passed
    with pytest.raises(LeakageInputError, match="Cannot use the history store"):
        History(s3.url("history", bucket="mistyped")).audit(readings(), POLICY, key="readings")


def test_every_request_stays_under_the_prefix(s3):
    history = History(s3.url("team/project/history"))
    for table in (readings(), moved(readings())):
        history.audit(table, POLICY, key="readings")
        history.record_scoring("readings")
    history.accept("readings")
    assert {method for method, _ in s3.requests} >= {"GET", "PUT", "DELETE"}
    assert [each for each in s3.requests if not each[1].startswith("team/project/history/readings-")] == []


@pytest.mark.parametrize("kind", ["ledger", "scoring"])
def test_a_file_of_another_key_is_named_and_left_alone(audit, tmp_path, history, kind):
    other = History(tmp_path / "other")
    other.audit(moved(readings()), POLICY, key="pumps")
    other.record_scoring("pumps")
    audit(readings())
    stray = Path(shutil.copy(*files(other, f"{kind}-*"), files(history)[0].parent))
    with pytest.raises(LeakageInputError, match=f"`{stray.name}`.* belongs to the key `pumps`"):
        audit(readings())
    # Two more scorings would push the oldest file out.
    with pytest.raises(LeakageInputError, match="pumps"):
        [History(history.location, keep_scorings=2).record_scoring("readings") for _ in range(2)]
    assert stray.exists()

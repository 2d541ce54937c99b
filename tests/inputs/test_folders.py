"""Every file of a folder that may hold data is read, or the folder is refused."""

import pandas as pd
import polars as pl
import pytest

from sensorleak_dagster import LeakageInputError, Policy, audit
from tests.inputs.support import read_path

POLICY = Policy(entity="sensor")
CLEAN = pd.DataFrame({"sensor": ["a", "b"], "split": ["train", "test"]})
MORE = pd.DataFrame({"sensor": ["a"], "split": ["test"]})


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    CLEAN.to_parquet(tmp_path / "data/0.parquet")
    return tmp_path / "data"


def shared_sensors(data):
    return audit(data, POLICY, checks="entity_overlap")["entity_overlap"].metrics["shared_entities"]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


@pytest.mark.parametrize("name", ["1.parquet.gzip", "part-00000-x.c000", "000000_0", "_late.parquet", "_more/1.pq"])
def test_a_parquet_file_is_read_under_any_name(folder, name):
    put(folder / name, MORE.to_parquet())
    assert shared_sensors(folder) == 1
    assert read_path(folder / name, POLICY).height == 1


def test_linked_folders_are_read_once_for_each_link(tmp_path):
    put(tmp_path / "elsewhere/0.parquet", CLEAN[["sensor"]].to_parquet())
    (tmp_path / "data").mkdir()
    for side in ("train", "test"):
        (tmp_path / f"data/split={side}").symlink_to(tmp_path / "elsewhere")
    assert shared_sensors(tmp_path / "data") == 2


@pytest.mark.parametrize(("target", "message"), [(".", "leads back"), ("..", "leads back"), ("gone", "to no file")])
def test_a_link_that_loops_or_is_broken_is_refused(folder, target, message):
    (folder / "link").symlink_to(target)
    with pytest.raises(LeakageInputError, match=message):
        shared_sensors(folder)


@pytest.mark.parametrize(
    ("name", "content"), [("1.csv", b"a,test"), ("day/1.json", b"{}"), ("_1.orc", b"ORC"), ("1.parquet", b"")]
)
def test_other_data_is_refused(folder, name, content):
    put(folder / name, content)
    with pytest.raises(LeakageInputError, match="may hold data, but is no Parquet file"):
        shared_sensors(folder)


def test_what_writers_and_people_keep_beside_the_data_is_passed_over(folder):
    for name in ("_SUCCESS", ".0.parquet.crc", "README.md", "dataset_info.json", "_committed_12"):
        put(folder / name, b"text")
    for name in ("_temporary/0/1.parquet", "_common_metadata"):
        put(folder / name, MORE.to_parquet())
    assert shared_sensors(folder) == 0


def test_a_delta_table_is_refused_with_advice_that_works(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    for frame in (MORE, CLEAN):
        deltalake.write_deltalake(tmp_path / "table", frame, mode="overwrite", partition_by="split")
    for path in (tmp_path, tmp_path / "table", tmp_path / "table/split=test"):
        with pytest.raises(LeakageInputError, match=r"`table` is a Delta table.*`polars.scan_delta\(path\)`"):
            shared_sensors(path)
    assert shared_sensors(pl.scan_delta(tmp_path / "table")) == 0


@pytest.mark.parametrize(("log", "kind"), [("metadata/v2.metadata.json", "Iceberg"), (".hoodie/1.commit", "Hudi")])
def test_other_tables_with_versions_are_refused(folder, log, kind):
    put(folder.parent / log, b"{}")
    for path in (folder, folder.parent):
        with pytest.raises(LeakageInputError, match=f"{kind} table.*current version"):
            shared_sensors(path)

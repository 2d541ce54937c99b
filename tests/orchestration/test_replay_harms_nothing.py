import ctypes
import socket
import sqlite3
import struct
import subprocess
import sys
from contextlib import closing, suppress

import dagster as dg
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sensorleak_dagster import build_replay_check
from tests.orchestration.test_replay import POLICY, findings, raw, split

CHECKS_ALONE = dg.AssetSelection.checks_for_assets("split")


def to_sqlite(rows, path):
    with closing(sqlite3.connect(path)) as database:
        rows[["level"]].to_sql("levels", database, if_exists="append")


def connect_natively(port):
    """As a database driver does, unseen by Python."""
    libc = ctypes.CDLL(None)
    address = struct.pack("=H", socket.AF_INET) + struct.pack("!H4s8x", port, socket.inet_aton("127.0.0.1"))
    handle = libc.socket(socket.AF_INET, socket.SOCK_STREAM, 0)
    libc.connect(handle, address, len(address))
    libc.close(handle)


WRITERS = {
    "pandas.csv": lambda rows, path: rows.to_csv(path),
    "pandas.parquet": lambda rows, path: rows.to_parquet(path),
    "polars.parquet": lambda rows, path: pl.from_pandas(rows).write_parquet(path),
    "polars.csv": lambda rows, path: pl.from_pandas(rows).lazy().sink_csv(path),
    "arrow.parquet": lambda rows, path: pq.write_table(pa.Table.from_pandas(rows), path),
    "numpy.npy": lambda rows, path: np.save(path, rows["level"].to_numpy()),
    "levels.db": to_sqlite,
    "child.txt": lambda rows, path: subprocess.run(["touch", path], check=True),
}


def accepted(server):
    connections = 0
    with suppress(BlockingIOError):
        while True:
            server.accept()[0].close()
            connections += 1
    return connections


def test_no_file_server_or_log_gets_altered_data(location, tmp_path, capfd):
    folder = tmp_path / "exports"
    folder.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        port = server.getsockname()[1]

        @dg.asset
        def cleaned(context, raw):
            for name, write in WRITERS.items():
                with suppress(Exception):
                    write(raw, folder / name)
            with suppress(OSError):
                socket.create_connection(("127.0.0.1", port)).close()
            connect_natively(port)
            context.log.info("from the step")
            print("from the step", file=sys.stderr)
            return raw

        def files():
            paths = (path for path in tmp_path.rglob("*") if path.is_file())
            return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}

        location.define([raw, cleaned, split], build_replay_check([cleaned, split], split, POLICY))
        location.run_unchecked("raw", "cleaned", "split")
        assert ({path.name for path in folder.iterdir()}, accepted(server)) == (set(WRITERS), 2)
        (folder / "arrow.parquet").unlink()
        before = files()
        capfd.readouterr()

        run = location.run(CHECKS_ALONE)
        assert findings(run)["split"].status == "clean"
        assert (files(), accepted(server), run.built) == (before, 0, set())
    logged = [entry.user_message for entry in location.instance.all_logs(run.run_id)]
    assert "from the step" not in " ".join([*logged, *capfd.readouterr()])


@pytest.mark.parametrize("cause", ["Permission denied", "returns a path"])
def test_a_step_that_writes_or_returns_a_path_is_unchecked(location, tmp_path, cause):
    @dg.asset
    def exported(raw):
        if cause == "Permission denied":
            pl.from_pandas(raw).write_parquet(tmp_path / "levels.parquet")
        return str(tmp_path / "levels.parquet")

    cleaned = dg.asset(name="cleaned")(lambda raw: raw)
    location.define([raw, cleaned, exported, split], build_replay_check([cleaned, exported, split], split, POLICY))
    found = findings(location.run())["split"]
    assert (found.status, found.severity) == ("unchecked", "error")
    assert "`exported`" in found.summary
    assert cause in found.summary

"""The exact checks on a Parquet folder that is larger than the memory they may use.

python -m benchmarks.speed.past_memory polars|duckdb|spark [MILLIONS_OF_ROWS]

The audit runs in a process that is ended if it passes the cap. Spark gets a master and two workers on loopback.
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from multiprocessing import get_context
from pathlib import Path

import pandas as pd

from benchmarks.speed.beside_peers import CHECKS
from benchmarks.speed.measuring import memory_mb, print_header, print_row
from benchmarks.speed.tables import ROLES, readings, split_at_random
from sensorleak_dagster import Policy
from sensorleak_dagster.auditing import choose_checks
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.verdict import run_checks

CAP_MB = 4_000
MASTER = "spark://127.0.0.1:17077"


def write_parts(folder, millions):
    """A random split of moving sensors, in which time, entities, places and windows all leak."""
    for part in range(millions):
        table = split_at_random(readings(1_000_000, moving=True, seed=part), seed=part)
        table[["time", "until"]] += pd.Timedelta(minutes=1_000 * part)
        table.loc[:999, "x0":"x19"] = table.loc[1_000:1_999, "x0":"x19"].to_numpy()
        table.to_parquet(Path(folder, f"part-{part:03}.parquet"), compression=None, use_dictionary=["sensor", "split"])


def end_at_cap():
    # An address-space limit would count what the allocator reserves and never touches.
    while memory_mb("VmHWM") <= CAP_MB:
        time.sleep(0.02)
    print(f"Passed the cap of {CAP_MB:,} MB.", flush=True)
    os._exit(1)


@contextmanager
def spark_cluster():
    import pyspark
    from pyspark.sql import SparkSession

    home = Path(pyspark.__file__).parent
    os.environ.update(SPARK_HOME=str(home), SPARK_LOCAL_IP="127.0.0.1", SPARK_SCALA_VERSION="2.13")
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        worker = ["worker.Worker", MASTER, "--cores", "1", "--memory", "3g", "--work-dir", scratch]
        for name, *options in (["master.Master", "--port", "17077"], worker, worker):
            command = [home / "bin/spark-class", f"org.apache.spark.deploy.{name}", "--host", "127.0.0.1", *options]
            server = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            )
            stack.callback(server.terminate)
            time.sleep(5)
        settings = {
            "driver.host": "127.0.0.1",
            "ui.enabled": False,
            "ui.showConsoleProgress": False,
            "executor.memory": "3g",
        }
        builder = SparkSession.builder.master(MASTER).config(
            map={f"spark.{name}": value for name, value in settings.items()}
        )
        yield stack.enter_context(builder.config("spark.sql.shuffle.partitions", 16).getOrCreate())


def audit_under_cap(engine, folder):
    threading.Thread(target=end_at_cap, daemon=True).start()
    with ExitStack() as stack:
        data = folder
        if engine == "duckdb":
            import duckdb

            data = duckdb.connect(config={"memory_limit": "2GB", "temp_directory": f"{folder}/_spill"}).read_parquet(
                f"{folder}/*.parquet"
            )
        elif engine == "spark":
            data = stack.enter_context(spark_cluster()).read.parquet(folder)
        print_header("Check", "Affected rows", "Seconds", "Peak memory of the Python process so far (MB)")
        policy, start, findings = Policy(**ROLES), time.perf_counter(), []
        for finding in run_checks(Splits(data, policy), choose_checks(policy, CHECKS[:5])[0]):
            findings.append(finding)
            seconds, start = time.perf_counter() - start, time.perf_counter()
            print_row(f"`{finding.check}`", f"{finding.affected_rows:,}", seconds, round(memory_mb("VmHWM")))
        assert all(finding.status == "leak" for finding in findings), findings


def main(engine, millions=50):
    with tempfile.TemporaryDirectory() as folder:
        write_parts(folder, int(millions))
        process = get_context("spawn").Process(target=audit_under_cap, args=(engine, folder))
        process.start()
        process.join()
    sys.exit(process.exitcode)


if __name__ == "__main__":
    main(*sys.argv[1:])

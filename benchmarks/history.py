"""The time that history adds to a run, and the size of its store: `python -m benchmarks.history [ROWS]`."""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from sensorleak_dagster import History, Policy

FEATURES = 20
SENSORS = 1_000
POLICY = Policy(time="timestamp", entity="sensor")


def readings(rows: int, decimals: int) -> pd.DataFrame:
    numbers = np.arange(rows)
    values = np.random.default_rng(0).normal(20, 5, (FEATURES, rows)).round(decimals)
    return pd.DataFrame({f"x{number}": column for number, column in enumerate(values)}).assign(
        sensor=np.char.add("s", (numbers % SENSORS).astype(str)),
        timestamp=pd.Timestamp("2024-01-01") + pd.to_timedelta(numbers // SENSORS, "min"),
        split=np.where(numbers < 0.8 * rows, "train", "test"),
    )


def measure(label: str, frame: pd.DataFrame, policy: Policy) -> None:
    runs = {
        "baseline": frame.iloc[: len(frame) * 99 // 100],
        "1% appended": frame,
        "reordered": frame.sample(frac=1, random_state=0),
        "a column rewritten": frame.assign(x3=frame["x3"] + 1),
    }
    with TemporaryDirectory() as folder:
        for run, table in runs.items():
            wall, cpu = time.perf_counter(), time.process_time()
            report = History(folder).audit(table, policy, key="readings")
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            size = sum(file.stat().st_size for file in Path(folder).rglob("*.parquet")) / len(table)
            status = report["rewritten_history"].status
            print(f"| {label} | {run} | {status} | {wall:.2f} | {cpu:.2f} | {size:.0f} |", flush=True)


def main(rows: int) -> None:
    print(f"{rows:,} rows, {FEATURES} features\n")
    print("| Table | Run | Status | Seconds | CPU seconds | MB per million rows |\n|---|---|---|---|---|---|")
    measure("full precision", readings(rows, 15), POLICY)
    measure("steps of 0.1", readings(rows, 1), POLICY)
    measure("rows share ids", readings(rows, 15), Policy(entity="sensor", ignore="timestamp"))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)

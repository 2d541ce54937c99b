"""The jobs that users wait for, here and in another checkout, in turns.

python -m benchmarks.speed.beside_commit OTHER_CHECKOUT [JOB ...]

Each call runs in a process of its own, and uses only the public names.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import history
from benchmarks.speed.breadth import build
from benchmarks.speed.measuring import best_seconds, forget_peak_memory, memory_mb, print_header, print_row
from sensorleak_dagster import History, Policy, audit

ROUNDS = 2


def default_audit(shape, rows, folder):
    audit(*build("random", 1_000))
    return partial(audit, *build(shape, rows))


def command_line(rows, folder):
    table, policy = build("random", rows)
    table.to_parquet(folder / "table.parquet")
    (folder / "policy.json").write_text(json.dumps(policy.to_dict()))
    program = [sys.executable, "-c", "from sensorleak_dagster.cli import main; main()"]
    words = [*program, "audit", "table.parquet", "--policy", "policy.json", "--json"]
    return partial(subprocess.run, words, cwd=folder, capture_output=True)


def later_history(policy, change, folder):
    """Each call goes from the same baseline to the changed table."""
    table = history.readings(1_000_000, 15)
    later, keys = table.assign(x3=table["x3"] + change), [f"key {number}" for number in range(3)]
    for key in keys:
        History(folder).audit(table[:990_000] if not change else table, policy, key=key)
    return lambda: History(folder).audit(later, policy, key=keys.pop())


def windows(rows, folder):
    """Windows of 128 steps by 9 channels, of 30 subjects, as an array column."""
    import polars as pl

    audit(*build("random", 1_000))
    rng, subject = np.random.default_rng(0), np.arange(rows) * 30 // rows
    inputs = rng.standard_normal((rows, 128, 9), dtype=np.float32) * 3 + 10
    split = np.where(subject < 24, "train", "test")
    table = pl.DataFrame({"X": inputs, "y": rng.integers(6, size=rows), "subject": subject, "split": split})
    return partial(audit, table, Policy(target="y", entity="subject"))


JOBS = {
    **{f"random-{rows}": partial(default_audit, "random", rows) for rows in (10**3, 10**5, 10**6, 10**7)},
    **{f"honest-{rows}": partial(default_audit, "honest", rows) for rows in (10**3, 10**5, 10**6)},
    **{f"command-{rows}": partial(command_line, rows) for rows in (10**3, 10**7)},
    "history-appended": partial(later_history, history.POLICY, 0),
    "history-rewritten": partial(later_history, Policy(entity="sensor", ignore="timestamp"), 1),
    "windows-100000": partial(windows, 10**5),
}


def measure(job):
    """Seconds, and the megabytes beyond the data."""
    with tempfile.TemporaryDirectory() as folder:
        call = JOBS[job](Path(folder))
        forget_peak_memory()
        before, start = memory_mb("VmRSS"), time.perf_counter()
        call()
        seconds, memory = time.perf_counter() - start, memory_mb("VmHWM") - before
        return min(seconds, best_seconds(call, repeats=2)) if seconds < 10 else seconds, round(memory)


def in_checkout(checkout, job):
    """The package comes from `checkout`, and the benchmark from here."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sensorleak_dagster").symlink_to(Path(checkout, "sensorleak_dagster").resolve())
        Path(folder, "benchmarks").symlink_to(Path(__file__).parents[1])
        code = f"from benchmarks.speed.beside_commit import measure; print(list(measure({job!r})))"
        printed = subprocess.check_output(
            [sys.executable, "-c", code], cwd=folder, env=os.environ | {"PYTHONPATH": folder}
        )
    return json.loads(printed.splitlines()[-1])


def main(other, *jobs):
    print_header("Job", "Here (s)", "There (s)", "Times as fast", "Here (MB)", "There (MB)")
    for job in jobs or JOBS:
        turns = [[in_checkout(checkout, job) for checkout in (Path(__file__).parents[2], other)] for _ in range(ROUNDS)]
        (here, our_memory), (there, their_memory) = (min(side) for side in zip(*turns, strict=True))
        print_row(job, here, there, there / here, our_memory, their_memory)


if __name__ == "__main__":
    main(*sys.argv[1:])

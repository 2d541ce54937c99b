"""Time and memory of a call, and Markdown tables of them."""

import time
from pathlib import Path


def best_seconds(call, *, repeats=9, patience=3.0):
    """The fastest of up to `repeats` calls. Slow calls are repeated less."""
    times = []
    while len(times) < repeats and sum(times) < patience:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def memory_mb(field):
    """`VmRSS` is this process's memory now and `VmHWM` its peak. Linux only."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1024


def forget_peak_memory():
    Path("/proc/self/clear_refs").write_text("5")


def print_row(*cells):
    print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))

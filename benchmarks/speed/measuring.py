"""Time and memory of a call, and Markdown tables of them."""

import resource
import time
from pathlib import Path
from typing import NamedTuple


class Timing(NamedTuple):
    seconds: float
    # Processor time on all cores, without the kernel's.
    user_seconds: float


def _now():
    return time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_utime


def best_timing(call, *, repeats=9, patience=3.0):
    """The fastest of up to `repeats` calls. Slow calls are repeated less."""
    timings = []
    while len(timings) < repeats and sum(each.seconds for each in timings) < patience:
        starts = _now()
        call()
        timings.append(Timing(*(end - start for start, end in zip(starts, _now(), strict=True))))
    return min(timings)


def best_seconds(call, **limits):
    return best_timing(call, **limits).seconds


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

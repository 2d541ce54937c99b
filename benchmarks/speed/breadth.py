"""Every check, the splitter and the report: by size, by shape, and how they grow.

python -m benchmarks.speed.breadth [SHAPE ...]
"""

import logging
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from benchmarks.speed.measuring import Timing, best_timing, forget_peak_memory, memory_mb, print_header, print_row
from benchmarks.speed.tables import ROLES, SHAPES
from sensorleak_dagster import LeakageInputError, Policy, audit, make_split

SIZES = [10**3, 10**5, 10**6, 10**7]
USUAL_SHAPES = ("honest", "random")
POLICY = Policy(**ROLES, batch="lot", known_at={"x1": "time"})
thrice = partial(best_timing, repeats=3, patience=12.0)
logging.disable(logging.WARNING)


def build(shape, rows):
    make, changes = SHAPES[shape]
    table = make(rows)
    own_lots = 7 * (table["split"] == "test") if shape == "honest" else 0
    return table.assign(lot=table.index % 7 + own_lots), POLICY.replace(**changes)


def measure(shape, rows):
    """The timing of each job or why it has none, and the memory that the default audit needs beyond the table."""
    audit(*build("random", 1_000))
    table, policy = build(shape, rows)
    forget_peak_memory()
    before, reports = memory_mb("VmRSS"), []
    results = {"default audit": best_timing(lambda: reports.append(audit(table, policy)), repeats=1)}
    results["its memory (MB)"] = round(memory_mb("VmHWM") - before)
    report = reports.pop()
    with tempfile.TemporaryDirectory() as folder:
        results["`to_html`"] = thrice(partial(report.to_html, Path(folder, "report.html")))
    statuses = {finding.check: finding.status for finding in report.findings}
    del report
    for check, status in statuses.items():
        # Named, `score_gap` would fit models on an honest split, which a default audit does not.
        if not (check == "score_gap" and shape == "honest"):
            run = partial(audit, table, policy, checks=check)
            results[f"`{check}`"] = status if status == "unchecked" else thrice(run)
    try:
        results["`make_split`"] = thrice(partial(make_split, table, Policy(**ROLES, generalize_to="future")))
    except LeakageInputError:
        results["`make_split`"] = "refused"
    results["pandas' `copy`, for scale"] = thrice(table.copy)
    return results


def growth(small, large):
    if isinstance(small, Timing) and isinstance(large, Timing):
        return f"{large.seconds / small.seconds:.0f} ({large.user_seconds / max(small.user_seconds, 0.001):.0f})"
    return f"{large / small:.1f}" if isinstance(small, int) else ""


def print_table(title, columns):
    print_header(title, *columns)
    for job in dict.fromkeys(job for column in reversed(columns.values()) for job in column):
        cells = (column.get(job, "") for column in columns.values())
        print_row(job, *(cell.seconds if isinstance(cell, Timing) else cell for cell in cells))


def main(*shapes):
    shapes, (*_, usual, large) = shapes or list(SHAPES), SIZES
    cases = [(shape, rows) for shape in shapes for rows in (SIZES if shape in USUAL_SHAPES else [usual, large])]
    # A process for each case, so that its peak memory is its own.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        found = {case: pool.submit(measure, *case).result() for case in cases}
    print_table("Seconds", {f"{rows:,}, {shape}": found[shape, rows] for shape, rows in cases if shape in USUAL_SHAPES})
    print_table("Seconds", {shape: found[shape, usual] for shape in shapes if shape not in USUAL_SHAPES})
    ratios = {
        shape: {job: growth(small, found[shape, large].get(job)) for job, small in found[shape, usual].items()}
        for shape in shapes
    }
    print_table("Times as much", ratios)


if __name__ == "__main__":
    main(*sys.argv[1:])

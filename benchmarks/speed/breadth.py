"""Every check, the splitter and the report, by size and by shape.

python -m benchmarks.speed.breadth sizes|shapes [ROWS ...]
"""

import logging
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from benchmarks.speed.measuring import best_seconds, forget_peak_memory, memory_mb, print_header, print_row
from benchmarks.speed.tables import ROLES, SHAPES
from sensorleak_dagster import LeakageInputError, Policy, audit, make_split

SIZES = [10**3, 10**5, 10**6, 10**7]
POLICY = Policy(**ROLES, batch="lot", known_at={"x1": "time"})
thrice = partial(best_seconds, repeats=3, patience=12.0)
logging.disable(logging.WARNING)


def build(shape, rows):
    make, changes = SHAPES[shape]
    table = make(rows)
    own_lots = 7 * (table["split"] == "test") if shape == "honest" else 0
    return table.assign(lot=table.index % 7 + own_lots), POLICY.replace(**changes)


def measure(shape, rows):
    """Seconds for each job, and the memory that the default audit needs beyond the table."""
    audit(*build("random", 1_000))
    table, policy = build(shape, rows)
    forget_peak_memory()
    before, reports = memory_mb("VmRSS"), []
    results = {"default audit": best_seconds(lambda: reports.append(audit(table, policy)), repeats=1)}
    results["its memory (MB)"] = round(memory_mb("VmHWM") - before)
    report = reports.pop()
    with tempfile.TemporaryDirectory() as folder:
        results["`to_html`"] = thrice(partial(report.to_html, Path(folder, "report.html")))
    statuses = {finding.check: finding.status for finding in report.findings}
    del report
    for check, status in statuses.items():
        # Named, `score_gap` would fit models on an honest split, which a default audit does not.
        if not (check == "score_gap" and shape == "honest"):
            seconds = thrice(partial(audit, table, policy, checks=check))
            results[f"`{check}`"] = f"{seconds:.3g} (unchecked)" if status == "unchecked" else seconds
    try:
        results["`make_split`"] = thrice(partial(make_split, table, Policy(**ROLES, generalize_to="future")))
    except LeakageInputError:
        results["`make_split`"] = "refused"
    return results


def compare(cases):
    # A process for each case, so that its peak memory is its own.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        columns = {title: pool.submit(measure, *case).result() for title, case in cases.items()}
    print_header("Seconds", *columns)
    for job in dict.fromkeys(job for column in columns.values() for job in column):
        print_row(job, *(column.get(job, "") for column in columns.values()))


def main(topic, *sizes):
    sizes = [int(size) for size in sizes]
    if topic == "shapes":
        compare({shape: (shape, *(sizes or [10**6])) for shape in SHAPES if shape not in ("honest", "random")})
    else:
        compare({f"{rows:,}, {shape}": (shape, rows) for shape in ("honest", "random") for rows in sizes or SIZES})


if __name__ == "__main__":
    main(*sys.argv[1:])

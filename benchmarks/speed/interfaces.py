"""Every check, the report and the splitter through each way in, on a random split.

python -m benchmarks.speed.interfaces [ROWS ...]
"""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import dagster as dg
import great_expectations as gx

from benchmarks.speed.breadth import SIZES, build
from benchmarks.speed.measuring import best_seconds, print_header, print_row
from sensorleak_dagster import audit, build_leakage_checks, make_split
from sensorleak_dagster.checks.catalog import CHECKS
from sensorleak_dagster.expectations import build_leakage_checkpoint

once_or_twice = partial(best_seconds, repeats=2, patience=1.0)


class Way:
    """`audit` gives the number of failed checks, on which all ways must agree."""

    def __init__(self, table, policy, folder):
        self.table, self.policy, self.folder = table, policy, folder

    split = None


class Python(Way):
    title = "Python"

    def audit(self, check=None, page=False):
        report = audit(self.table, self.policy, checks=check)
        if page:
            report.to_html(self.folder / "report.html")
        return sum(not finding.passed for finding in report.findings)

    def split(self):
        return make_split(self.table, self.policy.replace(generalize_to="future"))


class Dagster(Way):
    title = "Dagster run, in process"

    def audit(self, check=None, page=False):
        readings = dg.asset(lambda: self.table, name="readings")
        options = {"checks": check, "blocking": False, "report_dir": self.folder if page else None}
        run = self._run(readings, *build_leakage_checks(readings, self.policy, **options))
        return sum(not result.passed for result in run.get_asset_check_evaluations())

    def split(self):
        self._run(dg.asset(lambda: Python.split(self), name="split"))

    def _run(self, *assets):
        quiet = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
        return dg.materialize(assets, resources={"io_manager": dg.mem_io_manager}, run_config=quiet)


class GX(Way):
    title = "GX checkpoint"

    def audit(self, check=None, page=False):
        context = gx.get_context(mode="ephemeral")
        context.variables.progress_bars = {"globally": False}
        asset = context.data_sources.add_pandas("memory").add_dataframe_asset("readings")
        batch = asset.add_batch_definition_whole_dataframe("all")
        checkpoint = build_leakage_checkpoint(context, batch, self.policy, checks=check, actions=None if page else [])
        (result,) = checkpoint.run({"dataframe": self.table}).run_results.values()
        return result.statistics["unsuccessful_expectations"]


class CommandLine(Way):
    title = "Command line, with start-up"

    def __init__(self, table, policy, folder):
        super().__init__(table, policy, folder)
        table.to_parquet(folder / "table.parquet")
        (folder / "policy.json").write_text(json.dumps(policy.to_dict()))

    def audit(self, check=None, page=False):
        output = self._run("audit", *["--checks", check] * bool(check), *["--html", "report.html"] * page, "--json")
        return sum(finding["status"] in ("leak", "unchecked") for finding in json.loads(output.stdout)["findings"])

    def split(self):
        self._run("split", "--generalize-to", "future", "--output", "split.parquet").check_returncode()

    def _run(self, command, *options):
        program = Path(sys.executable).with_name("sensorleak")
        words = [program, command, "table.parquet", "--policy", "policy.json", *options]
        return subprocess.run(words, capture_output=True, cwd=self.folder, check=False)


WAYS = [Python, Dagster, GX, CommandLine]
AUDITS = {"default audit": {}, "with its report": {"page": True}} | {
    f"`{each.name}`": {"check": each.name} for each in CHECKS
}


def measure(rows):
    """The job, the way in and the seconds of each measurement."""
    failures = set()

    def run(way, options):
        failures.add(way.audit(**options))

    with tempfile.TemporaryDirectory() as folder:
        data = build("random", rows)
        ways = [kind(*data, Path(folder)) for kind in WAYS]
        for job, options in AUDITS.items():
            failures.clear()
            for way in ways:
                yield job, way.title, once_or_twice(partial(run, way, options))
            assert len(failures) == 1, (job, rows, failures)
        yield from (("`make_split`", way.title, once_or_twice(way.split)) for way in ways if way.split)


def main(*sizes):
    sizes = [int(size) for size in sizes] or SIZES
    with tempfile.TemporaryDirectory() as folder:
        for kind in WAYS:
            kind(*build("random", 1_000), Path(folder)).audit(page=True)
    cells = defaultdict(lambda: defaultdict(list))
    for rows in sizes:
        for job, way, seconds in measure(rows):
            cells[job][way].append(f"{seconds:.2f}" if seconds < 1 else f"{seconds:.1f}")
    print_header(f"Seconds at {' / '.join(f'{rows:,}' for rows in sizes)} rows", *(way.title for way in WAYS))
    for job, by_way in cells.items():
        print_row(job, *(" / ".join(by_way[way.title]) for way in WAYS))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Score the audit, and its peers, on real sensor data. docs/detection.md describes the method."""

import argparse
import json
import os
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.detection.__main__ import seed_range
from benchmarks.detection.peers import MEANINGS
from benchmarks.detection.trials import OURS, peer_process
from benchmarks.field.data import Case, NotApplicable, Record, Rng, load, need
from benchmarks.field.pipelines import HONEST, MISTAKES
from sensorleak_dagster import LeakageInputError, Policy, audit

# Takes a case and the checks to run, or None for all. Gives the findings that do not pass.
Tool = Callable[[Case, list[str] | None], list[Record]]


def ours(case: Case, checks: list[str] | None) -> list[Record]:
    """A refusal counts as one blocking finding."""
    try:
        report = audit(case[0], Policy(**case[1]), checks=checks)
    except LeakageInputError as error:
        return [{"check": "refusal", "status": "unchecked", "severity": "error", "columns": [], "summary": str(error)}]
    fields = ("check", "status", "severity", "columns", "summary")
    return [{name: getattr(each, name) for name in fields} for each in report.findings if not each.passed]


def theirs(ask: Callable[..., dict[str, list[str]]], peer: str, case: Case, checks: list[str] | None) -> list[Record]:
    """Peers block no pipeline, so each alarm counts as a warning."""
    if checks and not set(checks) & set().union(*MEANINGS[peer].values()):
        return []
    alarms = [check for check in ask(case[0], Policy(**case[1]), [peer])[peer] if check in (checks or [check])]
    return [{"check": check, "status": "leak", "severity": "warn", "columns": []} for check in alarms]


def is_known(finding: Record, pipeline: str, known: list[Record]) -> bool:
    """Whether the manifest lists it as a leak that the published table really has."""
    return finding["status"] == "leak" and any(
        item.get("check") == finding["check"]
        and pipeline in item.get("pipelines", [pipeline])
        and set(finding["columns"]) <= set(item.get("columns", finding["columns"]))
        for item in known
    )


def trials(tool: Tool, folder: Path, entry: Record, seed: int) -> Iterator[Record]:
    def rng(*names: str) -> Rng:
        return np.random.default_rng([seed, *(zlib.crc32(name.encode()) for name in (entry["name"], *names))])

    data = load(folder, entry, rng())
    for pipeline, build in HONEST.items():
        with suppress(NotApplicable):
            found = tool(build(data, rng(pipeline)), None)
            false = {each["severity"] for each in found if not is_known(each, pipeline, entry["known"])}
            outcome = "blocked" if "error" in false else "warned" if false else "passed"
            yield {"pipeline": pipeline, "honest": True, "outcome": outcome, "findings": found}
    for pipeline, (build, checks) in MISTAKES.items():
        with suppress(NotApplicable):
            leaky, twin = (build(data, rng(pipeline), leaky=leaky) for leaky in (True, False))
            # Where train holds the extremes, for instance, nothing leaked.
            need(not leaky[0].equals(twin[0]))
            found = tool(leaky, checks)
            leaks = {each["check"] for each in found if each["status"] == "leak"}
            on_twin = {each["check"] for each in tool(twin, sorted(leaks))} if leaks else set()
            outcome = "caught" if leaks - on_twin else "twin fails too" if leaks else "missed"
            yield {"pipeline": pipeline, "honest": False, "outcome": outcome, "findings": found}


def show(records: pd.DataFrame) -> None:
    honest, mistakes = records[records["honest"]], records[~records["honest"]]
    judged = mistakes[mistakes["outcome"] != "twin fails too"].assign(caught=lambda rows: rows["outcome"] == "caught")
    recall = judged.groupby(["pipeline", "tool"], sort=False)["caught"].agg(lambda each: f"{each.sum()} of {len(each)}")
    print(recall.unstack().to_string(), end="\n\n")
    for rows in (mistakes, honest):
        print(pd.crosstab(rows["tool"], rows["outcome"], margins=True).to_string(), end="\n\n")
    for row in honest[(honest["tool"] == OURS) & (honest["outcome"] != "passed")].itertuples():
        print(f"{row.outcome}: {row.data}, {row.pipeline}, seed {row.seed}: {[each['check'] for each in row.findings]}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.field", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds manifest.json, and the Parquet files in data/")
    parser.add_argument("--seeds", type=seed_range, default="0:1", help="FIRST:END (default: %(default)s)")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the data sets to score (default: all)")
    parser.add_argument("--tools", nargs="+", default=[OURS], choices=[OURS, *MEANINGS])
    parser.add_argument("--peers", metavar="PYTHON", help="an interpreter that has the peers installed")
    parser.add_argument("--log", type=Path, default=os.devnull, help="write every trial here, as JSON lines")
    options = parser.parse_args()
    if set(options.tools) != {OURS} and not options.peers:
        parser.error("the peers need --peers")
    warnings.simplefilter("ignore")
    manifest = json.loads((options.folder / "manifest.json").read_text())
    entries, records = [entry for entry in manifest if entry["name"] in (options.only or [entry["name"]])], []
    with ExitStack() as stack, options.log.open("w") as log:
        ask = stack.enter_context(peer_process(options.peers)) if options.peers else None
        for name, entry, seed in product(options.tools, entries, options.seeds):
            tool = ours if name == OURS else partial(theirs, ask, name)
            for trial in trials(tool, options.folder / "data", entry, seed):
                records.append({"tool": name, "data": entry["name"], "seed": seed, **trial})
                print(json.dumps(records[-1]), file=log, flush=True)
    show(pd.DataFrame(records))


if __name__ == "__main__":
    main()

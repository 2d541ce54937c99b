"""Running the forms, and counting what was found."""

import json
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.detection import leaks, peers  # noqa: F401
from benchmarks.detection.forms import Form
from sensorleak_dagster import Policy, audit

OURS = "sensorleak"


@dataclass(frozen=True)
class Trial:
    """`alarms` lists the checks for which `tool` raised an alarm on one case."""

    tool: str
    check: str
    form: str
    seed: int
    leak: bool
    alarms: list[str]

    @property
    def fired(self) -> bool:
        return self.check in self.alarms


def our_trials(forms: Iterable[Form], seeds: range) -> Iterator[Trial]:
    """A leak counts as found only if its own check says `leak`. On a twin, any check that does not pass is an alarm."""
    for form, seed, leak in _runs(forms, seeds):
        case = form.case(seed, leak)
        findings = audit(case.table, Policy(**case.policy), checks=[form.check] if leak else None).findings
        alarms = [each.check for each in findings if (each.status == "leak" if leak else not each.passed)]
        yield Trial(OURS, form.check, form.name, seed, leak, alarms)


def peer_trials(forms: Iterable[Form], seeds: range, python: str) -> Iterator[Trial]:
    """The trials of each peer that has an alarm for the form's leak, run by the interpreter `python`."""
    covered = {peer: set().union(*meanings.values()) for peer, meanings in peers.MEANINGS.items()}
    forms = [form for form in forms if any(form.check in checks for checks in covered.values())]
    with peer_process(python) as ask:
        for form, seed, leak in _runs(forms, seeds):
            case = form.case(seed, leak)
            asked = [peer for peer, checks in covered.items() if form.check in checks]
            for peer, alarms in ask(case.table, Policy(**case.policy), asked).items():
                yield Trial(peer, form.check, form.name, seed, leak, alarms)


@contextmanager
def peer_process(python: str) -> Iterator[Callable[[pd.DataFrame, Policy, list[str]], dict[str, list[str]]]]:
    """A function that asks some peers about a table, and gives the checks that each one's alarms stand for."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with TemporaryDirectory() as folder, subprocess.Popen([python, "-P", peers.__file__], **pipes) as process:
        path = Path(folder, "case.parquet")

        def ask(table: pd.DataFrame, policy: Policy, asked: list[str]) -> dict[str, list[str]]:
            table.to_parquet(path, index=False)
            taken = {"split", *policy.role_columns, *(policy.ignore or ())}
            features = policy.features or [column for column in table if column not in taken]
            request = {"path": str(path), "features": features, "target": policy.target, "asked": asked}
            print(json.dumps(request), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


def _runs(forms: Iterable[Form], seeds: range) -> Iterator[tuple[Form, int, bool]]:
    return ((form, seed, leak) for form in forms for seed in seeds for leak in (True, False))

"""A replay in a confined process of its own."""

import os
import pickle
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Timer
from types import ModuleType

import cloudpickle

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.replay import confinement
from sensorleak_dagster.replay.engine import Replay
from sensorleak_dagster.replay.findings import Outcome, outcome_of
from sensorleak_dagster.replay.pipeline import Pipeline
from sensorleak_dagster.wording import cause, quote

# A loop that waits for convergence may never end on altered data.
_LONGEST_SILENCE_S = 3_600
_FOLDER_SETTINGS = ("TMPDIR", "TEMP", "DAGSTER_HOME", "JOBLIB_TEMP_FOLDER", "MPLCONFIGDIR", "NUMBA_CACHE_DIR")


def replay_apart(pipeline: Pipeline, modules: Iterable[ModuleType], report: Callable[[str], object]) -> Outcome:
    """`modules` define the steps. Their functions travel by value, so that their definitions are not loaded again."""
    modules = set(modules)
    job = _pickled(partial(_replay, pipeline), modules)
    roots = [
        Path(file).parents[module.__name__.count(".")]
        for module in modules
        if (file := getattr(module, "__file__", None))
    ]
    with TemporaryDirectory(prefix="sensorleak-replay-") as scratch:
        settings = dict.fromkeys(_FOLDER_SETTINGS, scratch) | {
            "PYTHONPATH": os.pathsep.join(map(str, [*sys.path, *roots]))
        }
        process = subprocess.Popen(
            [sys.executable, "-B", "-m", confinement.__name__, scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | settings,
        )
        try:
            return _exchange(process, job, report)
        finally:
            process.kill()
            with suppress(BrokenPipeError), process:
                pass


def _pickled(job: object, modules: set[ModuleType]) -> bytes:
    ours = [module for module in modules if module.__name__ not in cloudpickle.list_registry_pickle_by_value()]
    try:
        for module in ours:
            cloudpickle.register_pickle_by_value(module)
        return cloudpickle.dumps(job)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise LeakageInputError(
            f"A step or its input holds something that cannot be sent to another process, such as an open connection: "
            f"{cause(error)}."
        ) from error
    finally:
        for module in ours:
            cloudpickle.unregister_pickle_by_value(module)


def _exchange(process: "subprocess.Popen[bytes]", job: bytes, report: Callable[[str], object]) -> Outcome:
    assert process.stdin
    assert process.stdout
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(job)
    while True:
        watchdog = Timer(_LONGEST_SILENCE_S, process.kill)
        watchdog.start()
        try:
            kind, content = pickle.load(process.stdout)
        except EOFError:
            break
        finally:
            watchdog.cancel()
        if kind == "result":
            return content
        if kind == "error":
            raise LeakageInputError(f"The steps could not be replayed: {quote(content, 300)}.")
        report(content)
    if process.wait() == confinement.CANNOT_CONFINE:
        raise LeakageInputError(
            "This system cannot keep the steps from writing altered data, which takes Linux 5.13 or later with "
            f"Landlock. If no step writes or connects anywhere, set the variable `{confinement.UNCONFINED}` to 1."
        )
    raise LeakageInputError(
        f"The process that replays the steps ended with code {process.returncode}. A step crashed, ran out of memory "
        "or took over an hour."
    )


def _replay(pipeline: Pipeline, report: Callable[[str], None]) -> Outcome:
    def each(experiments: Sequence[Callable[[], None]]) -> None:
        for number, experiment in enumerate(experiments, start=1):
            report(f"Replay: alteration {number} of {len(experiments)}.")
            experiment()

    replay = Replay(pipeline)
    report("Replay: two runs on the data as it is.")
    with warnings.catch_warnings(action="ignore"):
        replay.examine(each)
    return outcome_of(replay)

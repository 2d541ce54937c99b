"""Replay of one feature function, in the caller's process."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import polars as pl

from sensorleak_dagster.checks.models.examples import is_split, open_splits
from sensorleak_dagster.dataset.layout import arrange
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.finding import Finding
from sensorleak_dagster.inputs.arrays import is_frame
from sensorleak_dagster.inputs.opening import open_table
from sensorleak_dagster.policy import Policy, require_policy
from sensorleak_dagster.replay.altering import can_alter
from sensorleak_dagster.replay.engine import Replay
from sensorleak_dagster.replay.findings import PipelineReplay, outcome_of
from sensorleak_dagster.replay.pipeline import Pipeline, Step
from sensorleak_dagster.splitting.containers import pooled
from sensorleak_dagster.wording import listing, quote
from sensorleak_dagster.workers import run_all

_RESULT = "function"


@dataclass(frozen=True)
class CheckCausality(PipelineReplay):
    name = "check_causality"
    claim = "a feature function reads neither the future nor held-out rows"


def check_causality(function: Callable[[Any], Any], data: Any, policy: Policy) -> Finding:
    """Run a feature function with later and held-out rows altered, and name the columns that change.

    Args:
        function: Takes a value of the kind of `data`. It returns tables, arrays or fitted objects, alone or in tuples
            and mappings.
        data: The function's input: a pandas, Polars or Arrow table, or a path, read as pandas. The tables in a mapping
            of splits are joined into one. Arrays are given as they are.
        policy: Names the `time` and the split; one of them is enough.
    """
    require_function(function)
    policy = require_policy(policy)
    if isinstance(data, Mapping) and all(
        is_frame(each) or isinstance(each, str | os.PathLike) for each in data.values()
    ):
        partitions = arrange(dict.fromkeys(data, 1), policy, "the mapping")[1]
        parts = {
            label: nw.from_native(_table(data[label], policy))
            for label in sorted(partitions, key=partitions.__getitem__)
        }
        labelled = {
            label: part.lazy().collect().with_columns(nw.lit(label).alias(policy.split))
            for label, part in parts.items()
        }
        data = pooled(labelled, policy)
    data = _table(data, policy)
    # The function may be what makes the labels.
    made = [name for name in policy.targets if is_frame(data) and name not in _columns(data)]
    given_policy = policy.replace(target=[name for name in policy.targets if name not in made])
    if not is_split(open_splits(data, given_policy)) and not policy.time:
        raise LeakageInputError("`check_causality` needs `time` or a split column, to know which rows to alter.")

    def call(given: Any) -> list[Any]:
        result = function(given)
        if result is None or isinstance(result, str | os.PathLike):
            raise LeakageInputError(
                f"The function returned {quote(type(result).__name__)}. It must return a table, an array or a model."
            )
        if absent := [name for name in made if not is_frame(result) or name not in _columns(result)]:
            raise LeakageInputError(f"The target {listing(absent)} is in neither the data nor the result.", "target")
        return [result]

    steps, sources = [Step(["the data"], [_RESULT], call)], {"the data": data}
    replay = Replay(Pipeline(steps, sources, [_RESULT], policy, stored=sources))
    with warnings.catch_warnings(action="ignore"):
        replay.examine(lambda tasks: run_all("Altering the data", lambda task: task(), tasks, backend="sequential"))
    return CheckCausality(model=outcome_of(replay)).finding(policy)


def require_function(function: object) -> None:
    if not callable(function):
        raise LeakageInputError(f"`check_causality` takes a function, not {quote(type(function).__name__)}.")


def _columns(table: Any) -> list[str]:
    return nw.from_native(table).collect_schema().names()


def _table(data: Any, policy: Policy) -> Any:
    if isinstance(data, str | os.PathLike):
        table = open_table(data, policy)
        return table.engine.collect(table.select({name: name for name in table.columns})).to_pandas()
    if not (can_alter(data) or isinstance(data, Mapping)):
        raise LeakageInputError(
            f"`check_causality` needs a pandas, Polars or Arrow table, not {quote(type(data).__name__)}. Convert it."
        )
    if nw.dependencies.is_pandas_dataframe(data) and data.index.name is None and data.index.dtype.kind in "iu":
        # A function may well count on the default index, where the table's own means nothing.
        return data.reset_index(drop=True)
    return data.collect().lazy() if isinstance(data, pl.LazyFrame) else data

"""An asset's function as a step that runs outside any Dagster run, with its values in memory."""

import asyncio
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from os import PathLike
from typing import Any

import dagster as dg
import narwhals as nw

from sensorleak_dagster.replay.pipeline import CannotReplay
from sensorleak_dagster.wording import quote


@dataclass(frozen=True)
class Input:
    """A parameter, and the partitions that fill it. `as_table` if it takes several as one table, not as a mapping."""

    name: str
    partitions: Sequence[str | None]
    as_table: bool

    def gathered(self, values: Sequence[Any]) -> Any:
        if len(values) < 2:
            return next(iter(values), None)
        if self.as_table:
            return nw.concat([nw.from_native(each) for each in values]).to_native()
        return dict(zip(self.partitions, values, strict=True))


class _Context:
    """A directly invoked asset's context has no run, which steps often ask for to log its id or add metadata."""

    job_name = "replay"
    run = dagster_run = dg.DagsterRun(job_name, run_id="replay")

    def __init__(self, context: dg.AssetExecutionContext) -> None:
        self._context = context

    def add_asset_metadata(self, *_: Any, **__: Any) -> None:
        """Metadata of altered data is discarded."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


@dataclass
class ReplayedAsset:
    """The parts of an asset's definition that can be pickled, which the whole cannot."""

    name: str
    function: Callable[..., Any]
    takes_context: bool
    config: Any
    config_argument: Mapping[str, Any]
    inputs: Sequence[Input]
    outputs: Mapping[str, dg.AssetKey]
    partitions_def: "dg.PartitionsDefinition[str] | None"
    partition: str | None

    def __call__(self, *values: Any) -> list[Any]:
        given = iter(values)
        self._arguments = {each.name: each.gathered([next(given) for _ in each.partitions]) for each in self.inputs}
        self._arguments |= self.config_argument
        context = dg.build_asset_context(asset_config=self.config, partition_key=self.partition, instance=_instance())
        list(self._stand_in(context))  # type: ignore[call-overload]
        for name, key in self.outputs.items():
            if (value := self._results.get(name)) is None or isinstance(value, str | PathLike):
                what = "nothing" if value is None else "a path"
                raise CannotReplay(f"{quote(key.to_user_string())} returns {what}. Only values can be compared.")
        return [self._results[name] for name in self.outputs]

    @cached_property
    def _stand_in(self) -> dg.AssetsDefinition:
        """Invoked directly, it gives the function a context that knows the assets and reaches no IO manager."""
        outs = {name: dg.AssetOut(key=key, is_required=False) for name, key in self.outputs.items()}
        schema = dict.fromkeys(self.config or (), dg.Any) or None

        @dg.multi_asset(name=self.name, outs=outs, partitions_def=self.partitions_def, config_schema=schema)
        def stand_in(context: dg.AssetExecutionContext) -> Iterator[Any]:
            self._results = self._by_output(self.function(*[_Context(context)] * self.takes_context, **self._arguments))
            yield from ()

        return stand_in

    def _by_output(self, returned: Any) -> dict[str, Any]:
        names = {key: name for name, key in self.outputs.items()}
        if inspect.iscoroutine(returned):
            returned = asyncio.run(returned)
        is_generator = inspect.isgenerator(returned)
        events = list(returned) if is_generator or len(names) > 1 else [returned]
        results = {}
        for at, event in enumerate(events):
            name = list(self.outputs)[min(at, len(names) - 1)]
            if isinstance(event, dg.Output):
                results[event.output_name if event.output_name in self.outputs else name] = event.value
            elif isinstance(event, dg.MaterializeResult):
                has_value = event.value is not dg.MaterializeResult().value
                results[names[event.asset_key] if event.asset_key else name] = event.value if has_value else None
            elif not (is_generator or isinstance(event, dg.AssetCheckResult)):
                results[name] = event
        return results


@cache
def _instance() -> dg.DagsterInstance:
    return dg.DagsterInstance.ephemeral(settings={"telemetry": {"enabled": False}})

"""The data of one audit, found and loaded in a running step."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from inspect import Parameter, isgenerator, signature
from typing import Any

import dagster as dg
from narwhals.dependencies import is_duckdb_relation, is_ibis_table

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.opening import open_table
from sensorleak_dagster.orchestration import internals
from sensorleak_dagster.orchestration.assets import SplitAssets, joined, label_of
from sensorleak_dagster.orchestration.internals import Context
from sensorleak_dagster.orchestration.records import Part
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.wording import cause, listing, quote

_OFFERED = ("context", "asset_key", "partition_key", "split")
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class NeverMaterialized(LeakageInputError):
    """A side does not exist yet, which must not stop the run that is about to build it."""


class Loader:
    """Reads a part through its IO manager, or through the user's function, whose parameters say what it needs."""

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        if function is not None and not callable(function):
            raise LeakageInputError(
                f"`load` must be a function that returns a table, not {quote(function)}.", field="load"
            )
        self.is_given = function is not None
        self._function = function or (lambda stored: stored)
        self._signature = signature(self._function)
        self.resource_keys = internals.resource_parameters(self._function)
        required = [
            name
            for name, parameter in self._signature.parameters.items()
            if parameter.default is Parameter.empty and parameter.kind not in _VARIADIC
        ]
        self._takes_stored = [name for name in required if name not in (*_OFFERED, *self.resource_keys)]
        if len(self._takes_stored) > 1:
            raise LeakageInputError(
                f"Cannot fill the parameters {listing(self._takes_stored)} of `load`. It may take {listing(_OFFERED)}, "
                "resources annotated as in an asset, and one more for the value that the asset returned.",
                field="load",
            )

    def __call__(self, context: Context, part: Part, label: object, opened: ExitStack) -> Any:
        """What a generator or a context manager holds open is left in `opened`."""
        offered = dict(zip(_OFFERED, (context, part.key, part.partition, label), strict=True))
        offered |= {key: getattr(context.resources, key) for key in self.resource_keys}
        offered |= {name: internals.load_stored(context, part.key, part.partition) for name in self._takes_stored}
        call = self._signature.bind_partial()
        call.arguments.update({name: offered[name] for name in self._signature.parameters if name in offered})
        value = self._function(*call.args, **call.kwargs)
        if self.is_given and isgenerator(value):
            return opened.enter_context(_only_item(value))
        # An open `.npz` or HDF5 file is the data itself, and may be used again.
        is_manager = self.is_given and isinstance(value, AbstractContextManager) and not isinstance(value, Mapping)
        return opened.enter_context(value) if is_manager else value

    @property
    def advice(self) -> str:
        """What to try when a part cannot be read."""
        if not self.is_given:
            return "If no IO manager stores the asset, pass `load=`."
        if not self._takes_stored:
            return "Check the function given as `load`. To keep a connection open, `yield` the table inside its `with`."
        return (
            f"The parameter {listing(self._takes_stored)} of `load` gets the value that the asset returned; "
            f"the others that it may take are {listing(_OFFERED)}."
        )


@contextmanager
def _only_item(items: Generator[Any, Any, Any]) -> Iterator[Any]:
    with closing(items):
        yield next(items, None)
        if any(True for _ in items):
            raise LeakageInputError("`load` yielded more than once. Yield the whole table, not its pieces.")


@dataclass(frozen=True)
class Dataset:
    """The parts of one audit by split label, or under None if one part holds every split.

    `partition` names the data set among others of the same assets. `opened` holds the connections of `load`.
    """

    context: Context
    parts: Mapping[Any, Part]
    partition: str | None
    loader: Loader
    opened: ExitStack = field(default_factory=ExitStack)

    @property
    def assets(self) -> str:
        return ", ".join(sorted({part.key.to_user_string() for part in self.parts.values()}))

    @property
    def name(self) -> str:
        """The same from run to run."""
        return self.assets if self.partition is None else f"{self.assets} [{self.partition}]"

    def load(self, order: Sequence[object] | None = None) -> Any:
        """What `audit` takes: a table, or a mapping from split label to side. Only labels in `order` must exist."""
        return joined(self.values(order))

    def values(self, order: Sequence[object] | None = None) -> dict[Any, Any]:
        """The value of each part."""
        if None not in self.parts and len(self.parts) < 2:
            raise NeverMaterialized("The partition of one side does not exist yet, so it was never materialized.")
        needed = {str(label).casefold() for label in (None, *(order or map(label_of, self.parts)))}
        return {
            place: self.read(part, label_of(place), self.loader)
            for place, part in self.parts.items()
            if str(label_of(place)).casefold() in needed or part.materialization(self.context.instance)
        }

    def load_asset(self, key: dg.AssetKey) -> Any:
        """The stored value of another asset that the step depends on, such as a fitted model."""
        partitioned = internals.whole_graph(self.context).get(key).is_partitioned
        return self.read(Part(key, self.context.partition_key if partitioned else None), None, Loader())

    def read(self, part: Part, label: object, loader: Loader) -> Any:
        """One part, which is the split `label` if that is not None."""
        graph = internals.whole_graph(self.context)
        # An asset that these definitions leave out is built by others, which share the IO manager.
        built_elsewhere = not (internals.is_defined(graph, part.key) or loader.is_given)
        buildable = built_elsewhere or graph.get(part.key).is_materializable
        unbuilt = buildable and part.materialization(self.context.instance) is None
        never = NeverMaterialized(f"{part} was never materialized. Materialize it, and the checks run again.")
        try:
            # The data may be there all the same, written under another Dagster instance.
            value = loader(self.context, part, label, self.opened)
            if is_duckdb_relation(value) or is_ibis_table(value):
                # A closed connection would otherwise show only in the middle of a check.
                _ = open_table(value.limit(0), Policy()).rows
            # A database answers for a missing partition with no rows.
            if unbuilt and label is not None and not open_table(value, Policy()).rows:
                raise never
        except Exception as error:
            if unbuilt:
                raise never from None
            self.context.log.exception(f"Cannot load {part}.")
            reason = error.user_exception if isinstance(error, dg.DagsterUserCodeExecutionError) else error
            raise LeakageInputError(
                f"Cannot load {part}: {cause(reason)}. {loader.advice} The step's log has the traceback."
            ) from error
        if value is None:
            raise LeakageInputError(f"{part} holds nothing. {loader.advice}")
        return value


def datasets_of_run(context: Context, splits: SplitAssets, loader: Loader) -> list[Dataset]:
    """One data set, or one for each partition that the run covers."""
    key = splits.assets[0].key
    partitions: Any = internals.whole_graph(context).get(key).partitions_def
    groups: dict[str | None, dict[Any, Part]] = {}
    if splits.split_partitions is True:
        labels = partitions.get_partition_keys(dynamic_partitions_store=context.instance)
        groups[None] = {label: Part(key, label) for label in labels}
    elif dimension := splits.split_partitions:
        along = partitions.get_partitions_def_for_dimension(dimension)
        labels = along.get_partition_keys(dynamic_partitions_store=context.instance)
        for partition in _partitions_of_run(context, key, partitions):
            place = partitions.get_partition_key_from_str(partition).keys_by_dimension
            rest = "|".join(value for name, value in place.items() if name != dimension)
            groups[rest] = {label: Part(key, dg.MultiPartitionKey({**place, dimension: label})) for label in labels}
    else:
        for each in _partitions_of_run(context, key, partitions) if partitions else [None]:
            groups[each] = {label: Part(asset.key, each) for label, asset in splits.by_label.items()}
    return [Dataset(context, parts, partition, loader) for partition, parts in groups.items()]


def _partitions_of_run(context: Context, key: dg.AssetKey, partitions: "dg.PartitionsDefinition[str]") -> Sequence[str]:
    if context.has_partition_key or context.has_partition_key_range:
        return context.partition_keys
    # The UI's "Execute all" names none, and nor does the job of a model that reads every partition.
    every = partitions.get_partition_keys(dynamic_partitions_store=context.instance)
    statuses = context.instance.get_status_by_partition(key, every, partitions) or {}
    return [partition for partition in every if statuses.get(partition)] or every[-1:]

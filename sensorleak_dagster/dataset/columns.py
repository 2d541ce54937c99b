"""The normalized columns of one or more tables, computed on first use."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from typing import Any, Self, TypeVar

import narwhals as nw
import polars as pl
from narwhals.dtypes import DType

from sensorleak_dagster.dataset.coordinates import Extent, coordinate_extremes, degrees_recipe, refuse_off_globe
from sensorleak_dagster.dataset.nested_columns import flattened, with_fields_as_features
from sensorleak_dagster.dataset.reads import Reads
from sensorleak_dagster.dataset.recipes import Recipe, id_recipe, value_recipe
from sensorleak_dagster.dataset.text_columns import is_text
from sensorleak_dagster.dataset.times import Clock, time_recipes
from sensorleak_dagster.errors import LeakageInputError, suggest
from sensorleak_dagster.inputs.engines import Frame
from sensorleak_dagster.inputs.recordings import RECORDING
from sensorleak_dagster.inputs.tables import ROW, MemoryTable, Table, with_constants
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.wording import listing, original, quote

T = TypeVar("T")


class Columns:
    """Rows with roles but no sides yet: what a splitter works on, and what `Splits` builds on.

    A column's own name gives its values. `ids`, `times` and `coordinates` give the names of its normalized forms.
    """

    # The column that tells rows which may be on different sides, and how many tables may each number their rows.
    partition = ROW
    partitions = 1

    def __init__(self, tables: dict[str, Table], policy: Policy) -> None:
        """`tables` maps the words that name each table in messages to the table."""
        policy = _with_implied_roles(policy, list(tables.values()))
        # Anomaly detection has no labels in train.
        labels = [name for name in policy.targets if any(name in table.columns for table in tables.values())]
        tables = {where: with_constants(table, dict.fromkeys(labels)) for where, table in tables.items()}
        tables = {where: flattened(table, table.engine.adapt_policy(policy)) for where, table in tables.items()}
        self.tables = list(tables.values())
        self.engine = self.tables[0].engine
        self._stated_policy = policy = with_fields_as_features(self.engine.adapt_policy(policy), self.tables)
        self.targets, self.roles = policy.targets, policy.role_columns
        # A check sees one target at a time, and one item of a target that holds lists. `for_target` gives the others.
        self.policy = policy.replace(target=self.targets[0]) if len(self.targets) > 1 else policy
        self.target_item: tuple[int, ...] = ()
        if len(engines := {table.engine.name for table in self.tables}) > 1:
            raise LeakageInputError(f"The splits live in {listing(sorted(engines))}. Put them in one engine.")
        for table in self.tables[1:]:
            self.engine.require_joinable(table.engine)
        self.in_memory = all(isinstance(table, MemoryTable) for table in self.tables)
        self.reads = Reads()
        self._shared: dict[Hashable, tuple[Any, Reads]] = {}
        self._recipes: dict[str, Recipe] = {}
        self._normalized: dict[str, pl.Series] = {}
        self._clocks: dict[tuple[str, ...], tuple[Clock, list[str]]] = {}
        named = dict.fromkeys(policy.features or (), "features") | dict.fromkeys(policy.known_at or (), "known_at")
        for where, table in tables.items():
            for column, role in (named | self.roles).items():
                require_column(table, column, role, where)
        every = dict.fromkeys(column for table in self.tables for column in table.columns)
        for column in policy.ignore or ():
            if column not in every:
                raise LeakageInputError(f"There is no column {quote(column)} to `ignore`. {suggest(column, every)}")
        if not policy.features:
            self._refuse_renamed_features()

    def _refuse_renamed_features(self) -> None:
        """A feature under two names would be left out of every comparison."""
        spellings = Counter("".join(column.casefold().split()) for column in self.unshared)
        renamed = [column for column in self.unshared if spellings["".join(column.casefold().split())] > 1]
        if not self.features and all(set(table.columns) & set(self.unshared) for table in self.tables):
            renamed = self.unshared
        if renamed:
            raise LeakageInputError(
                f"The splits name their features differently: {listing(renamed)}. "
                "Give each feature one name, or list these in `ignore`."
            )

    @cached_property
    def features(self) -> list[str]:
        """The model's inputs: those named, or else every column with no other role that all tables have."""
        if self.policy.features:
            return [column for column in self.policy.features if column not in (self.policy.ignore or ())]
        unshared = set(self.unshared)
        return [column for column in self._undeclared if column not in unshared]

    @cached_property
    def unshared(self) -> list[str]:
        """Columns without a role that some of the tables lack."""
        everywhere = set.intersection(*(set(table.columns) for table in self.tables))
        return [column for column in self._undeclared if column not in everywhere]

    @cached_property
    def _undeclared(self) -> list[str]:
        policy = self.policy
        taken = {policy.split, policy.fold, *self.roles, *(policy.ignore or ())}
        taken.update(column for table in self.tables for column in table.index_columns)
        return list(dict.fromkeys(column for table in self.tables for column in table.columns if column not in taken))

    def given_name(self, column: str) -> str:
        """A column's name as the user knows it: `X` for `X[3]`."""
        return self.tables[0].parts.get(column) or original(column)

    def for_target(self, column: str, item: tuple[int, ...]) -> Self:
        """The same data with another target. Results that read no target stay shared."""
        other = copy(self)
        other.policy, other.target_item, other.reads = self.policy.replace(target=column), item, Reads()
        other._shared = {
            key: kept for key, kept in self._shared.items() if kept[1].columns.keys().isdisjoint(self.targets)
        }
        return other

    def derived(self, name: str, column: str, convert: Callable[[nw.Expr], nw.Expr]) -> str:
        """Let `frame` give `name`, computed from `column`."""
        if name not in self._recipes:
            whole = self._recipes.get(column) or value_recipe(self.tables, column, self._stated_policy)
            self._recipes[name] = Recipe(
                column, lambda table, cells: convert(whole.convert(table, cells)), whole.prepare
            )
        return name

    def as_written(self, column: str) -> str:
        """The name under which `frame` gives dates, flags or lists as the text that all tables hold them in."""
        if not all(is_text(table.dtype(column)) for table in self.tables) or self.dtypes(column)[column].is_numeric():
            return column
        name = self._name("written", column)
        self._recipes[name] = Recipe(column, lambda _, text: text.cast(nw.String))
        return name

    def dtypes(self, *columns: str) -> dict[str, DType]:
        """The normalized type of each column."""
        with self.recording():
            schema = self.frame(*columns).collect_schema()
        return {column: schema[column] for column in columns}

    def ids(self, *columns: str) -> list[str]:
        """The names of `columns` normalized as identifiers."""
        names = [self._name("id", column) for column in columns]
        for name, column in zip(names, columns, strict=True):
            if name not in self._recipes:
                self._recipes[name] = id_recipe(self.tables, column)
        return names

    def times(self, *columns: str) -> tuple[Clock, list[str]]:
        """The names of `columns` normalized as numbers on one clock, and that clock."""
        if columns not in self._clocks:
            clock, recipes = time_recipes(self.tables, columns, self.policy.time_format)
            names = [self._name(f"time{len(self._clocks)}", column) for column in columns]
            self._recipes.update(zip(names, recipes, strict=True))
            self._clocks[columns] = clock, names
        return self._clocks[columns]

    def coordinates(self) -> list[str]:
        """The names of latitude and longitude normalized as degrees, and known to lie on the globe."""
        columns = [str(self.policy.lat), str(self.policy.lon)]
        names = [self._name("degrees", column) for column in columns]
        self._recipes.update(zip(names, map(degrees_recipe, columns), strict=True))
        refuse_off_globe(self.extent(*names), *columns)
        return names

    def extent(self, lat: str, lon: str) -> Extent:
        """The bounds of the normalized coordinates."""
        bounds = self.shared("extent", lambda: self.collect(coordinate_extremes(self.frame(lat, lon), lat, lon)))
        return Extent(*(value or 0 for value in bounds.row(0)))

    def frame(self, *columns: str) -> Frame:
        """The named columns of all rows, lazily. `ROW` is a row's position in the table that it came in."""
        names = list(dict.fromkeys(columns))
        for name in names:
            if name not in (ROW, self.partition):
                self.reads.columns[str(self._recipes[name].source) if name in self._recipes else name] = None
        if not self.in_memory:
            return self._normalize(names)
        if missing := [name for name in names if name not in self._normalized and not self._take_as_it_is(name)]:
            # The streaming engine would cut columns into pieces, and copy those that need no change.
            self._normalized.update(self._normalize(missing).to_native().collect(engine="in-memory").to_dict())
        return nw.from_native(pl.DataFrame({name: self._normalized[name] for name in names}).lazy())

    def known_complete(self, *columns: str) -> bool:
        """Whether it is plain, without a scan, that `columns` have no null."""
        return all(name in self._normalized and not self._normalized[name].has_nulls() for name in columns)

    def collect(self, frame: Frame) -> pl.DataFrame:
        """Bring a reduced result into this process. Unless sorted, its rows come in any order."""
        return self.engine.collect(frame)

    def shared(self, key: Hashable, compute: Callable[[], T]) -> T:
        """A result that several checks need, computed once. What it read counts for each of them."""
        if key not in self._shared:
            with self.recording() as reads:
                self._shared[key] = compute(), reads
        result, reads = self._shared[key]
        self.reads.add(reads)
        return result

    @contextmanager
    def recording(self) -> Iterator[Reads]:
        """A fresh record of what is read within the block, which the record around it does not see."""
        outer, self.reads = self.reads, Reads()
        try:
            yield self.reads
        finally:
            self.reads = outer

    def _take_as_it_is(self, name: str) -> bool:
        """Most features of a lone table need no change, and an expression for each would slow a wide one."""
        table = self.tables[0]
        if len(self.tables) > 1 or type(table) is not MemoryTable or name in self._recipes or name == ROW:
            return False
        _refuse_pattern(name)
        values = table.series(name)
        if values.dtype.is_integer() or (values.dtype.is_float() and not values.is_nan().any()):
            self._normalized[name] = values
        return name in self._normalized

    def _name(self, form: str, column: str) -> str:
        return f"__sl_{form}_{self.tables[0].columns.index(column)}"

    def _normalize(self, names: Sequence[str]) -> Frame:
        for name in names:
            if name != ROW and name not in self._recipes:
                _refuse_pattern(name)
                self._recipes[name] = value_recipe(self.tables, name, self._stated_policy)
        recipes = {name: self._recipes[name] for name in names if name != ROW}
        sources = {name: recipe.source for name, recipe in recipes.items() if recipe.source is not None}
        parts = []
        for table in self.tables:
            # Without any column of its own, a frame would not know its length.
            part = table.select(sources, numbered=ROW in names or not sources)
            for name, recipe in recipes.items():
                part = recipe.prepare(table, part, name) if recipe.prepare else part
            normalized = {
                name: recipes[name].convert(table, nw.col(name)) if name != ROW else nw.col(ROW) for name in names
            }
            parts.append(part.with_columns(**normalized).select(*names))
        return parts[0] if len(parts) == 1 else nw.concat(parts)


def _with_implied_roles(policy: Policy, tables: Sequence[Table]) -> Policy:
    """Among arrays, `y` is the target. Of several files, each is a stream."""
    named = {*policy.role_columns, *(policy.features or ()), *(policy.ignore or ())}
    if not policy.target and (labels := [name for table in tables for name in table.labels if name not in named]):
        policy = policy.replace(target=labels)
    if policy.stream is None and not policy.entity and all(RECORDING in table.index_columns for table in tables):
        policy = policy.replace(stream=RECORDING)
    return policy


def _refuse_pattern(name: str) -> None:
    if name == "*" or (name.startswith("^") and name.endswith("$")):
        raise LeakageInputError(f"Polars reads the column name {quote(name)} as a pattern. Rename it.")


def require_column(table: Table, column: str, role: str, where: str) -> None:
    if column not in table.columns:
        unsplit = " If the rows are not split yet, `make_split` does that." if role == "split" else ""
        unsplit += ' Give separate sides as `{"train": …, "test": …}`.' if role == "split" else ""
        unsplit += " It was read as one column: if it is a text file, check its separator." * (
            len(table.columns) == 1 and not table.from_arrays
        )
        raise LeakageInputError(
            f"The policy's `{role}` names the column {quote(column)}, which {where} does not have. "
            f"{suggest(column, table.columns)}{unsplit}"
        )

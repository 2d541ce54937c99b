"""Feature functions whose output for a row depends on later rows, or on held-out ones."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.checks.models.examples import finding_of, is_split, open_splits
from sensorleak_dagster.checks.models.scoring import describe_failure
from sensorleak_dagster.dataset.columns import Columns
from sensorleak_dagster.dataset.layout import PARTITION, arrange
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.finding import Finding
from sensorleak_dagster.inputs.tables import ROW, open_table
from sensorleak_dagster.policy import Policy, require_policy
from sensorleak_dagster.replay.outputs import TIME, Output, Unmatched, changed_rows, read_output, seconds
from sensorleak_dagster.splitting.containers import pooled
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.wording import count, listing, quote, verb
from sensorleak_dagster.workers import run_all

FUTURE, HELDOUT = "the future is cut off", "the held-out rows are removed"
_CUT_QUANTILES = (0.37, 0.61, 0.89)
_MOST_GAP_CUTS = 6

Changes = dict[str, Array]


def check_causality(function: Callable[[Any], Any], data: Any, policy: Policy) -> Finding:
    """Run a feature function with and without later and held-out rows, and name the columns that change.

    Args:
        function: Takes a table of the kind of `data`, and returns a table, a series or an array.
        data: The function's input: a pandas, Polars or Arrow table, a mapping of splits, or a path, read as pandas.
        policy: Names the `time` and the split; one of them is enough.
    """
    require_function(function)
    policy = require_policy(policy)
    if isinstance(data, Mapping):
        partitions = arrange(dict.fromkeys(data, 1), policy, "the mapping")[1]
        parts = {label: _eager(data[label], policy) for label in sorted(partitions, key=partitions.__getitem__)}
        data = pooled(
            {label: part.with_columns(nw.lit(label).alias(policy.split)) for label, part in parts.items()}, policy
        )
    is_lazy = isinstance(data, pl.LazyFrame)
    table = _eager(data, policy).to_native()
    call = (lambda rows: function(rows.lazy())) if is_lazy else function
    return finding_of(CheckCausality(model=call, table=table), open_splits(table, policy))


def require_function(function: object) -> None:
    if not callable(function):
        raise LeakageInputError(f"`check_causality` takes a function, not {quote(type(function).__name__)}.")


def _eager(data: Any, policy: Policy) -> "nw.DataFrame[Any]":
    if isinstance(data, str | os.PathLike):
        table = open_table(data, policy)
        data = table.engine.collect(table.select({name: name for name in table.columns})).to_pandas()
    frame = nw.from_native(data.collect() if isinstance(data, pl.LazyFrame) else data, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise LeakageInputError(
            f"`check_causality` needs a pandas, Polars or Arrow table, not {quote(type(data).__name__)}. Convert it."
        )
    return frame


@dataclass(frozen=True)
class CheckCausality(Check):
    name = "check_causality"
    kind = "proof"
    claim = "a feature function reads neither the future nor held-out rows"
    remedy = (
        "Compute each row from the rows up to its own time (trailing windows, causal filters, forward fills), and "
        "fit or select on train rows alone."
    )

    table: Any = None

    def measure(self, splits: Splits) -> Measurement:
        if not (splits.policy.time or is_split(splits)):
            raise LeakageInputError("`check_causality` needs `time` or a split column, to know which rows to remove.")
        try:
            with warnings.catch_warnings(action="ignore"):
                return _Runs(self.model, self.table, splits).measurement()
        except _Failed as failure:
            return Measurement(found=False, summary="", doubt=str(failure))
        except Unmatched:
            doubt = (
                "The function's rows cannot be matched from one run to the next: keep the `time` and `entity` "
                "columns in its output, or the index, or the number and order of the rows."
            )
            return Measurement(found=False, summary="", doubt=doubt)


class _Failed(Exception):
    """The user's function raised."""


class _Runs:
    def __init__(self, function: Callable[[Any], Any], table: Any, splits: Splits) -> None:
        self.function, self.policy = function, splits.policy
        self.frame = nw.from_native(table, eager_only=True)
        self.columns = columns = Columns({"the table": splits.tables[0]}, self.policy)
        self.times = seconds(columns) if self.policy.time else None
        self.every = np.arange(len(self.frame))
        self.in_order = not self.policy.stream_columns and (self.times is None or self.times.is_sorted())
        sides = splits.collect(splits.frame(ROW))
        # Without any later split, an honest function has only the first to learn from.
        train = splits.pairs[-1 if splits.layout.folds else 0].train
        self.train = np.isin(self.every, sides.filter(pl.col(PARTITION).is_in(train))[ROW].to_numpy())
        self.is_split = is_split(splits)
        self.whole = self.run(self.every)

    def run(self, rows: Array, frame: "nw.DataFrame[Any] | None" = None) -> Output:
        given = (self.frame if frame is None else frame)[rows].to_native()
        if nw.dependencies.is_pandas_dataframe(given):
            # A function may well count on the default index, where the table's own means nothing.
            is_plain = given.index.name is None and given.index.dtype.kind in "iu"
            given = given.reset_index(drop=True) if is_plain else given
        try:
            result = self.function(given.copy() if nw.dependencies.is_pandas_dataframe(given) else given)
        except Exception as error:
            raise _Failed(describe_failure(f"On {count(len(rows), 'row')}, the function", error)) from error
        return read_output(result, given, rows, self.times, self.policy, self.in_order)

    def measurement(self) -> Measurement:
        random = changed_rows(self.whole, self.run(self.every))[0]
        if self.whole.by_position and not self.in_order and self._sorts_rows():
            raise Unmatched
        found: dict[str, Changes] = {}
        if self.times is not None:
            found[FUTURE] = self._future_changes(self.times.to_numpy())
        if self.is_split:
            # A bin that is stamped after the last train row is no train row.
            until: Any = None if self.times is None else self.times.filter(self.train).max()
            found[HELDOUT] = changed_rows(self.whole, self.run(self.every[self.train]), until)[0]
        # A label may look ahead. But a lone column is the feature, though it may bear the name of its source.
        others = {self.policy.target, self.policy.split, self.policy.fold, *(self.policy.ignore or ())}
        exempt = {*random, *(() if others >= set(self.whole.values.columns) else others)}
        found = {
            probe: {name: rows for name, rows in each.items() if name not in exempt} for probe, each in found.items()
        }
        columns = list(dict.fromkeys(name for each in found.values() for name in each))
        evidence = [
            (name, probe, len(rows), rows.min()) for probe, each in found.items() for name, rows in each.items()
        ]
        return Measurement(
            found=bool(columns),
            summary=_summary(found, self.whole.values.width),
            columns=columns,
            metrics={"changed_columns": len(columns)},
            doubt=f"Two runs on the same rows differ in {listing(random)}: seed the function." if random else None,
            exact=self.times is None,
            details=lambda limit: pl.DataFrame(
                evidence, ["column", "changes_when", "changed_rows", "first_output_row"], orient="row"
            )[:limit],
        )

    def _sorts_rows(self) -> bool:
        """Whether the output stays as it was when the input is reversed, so that a row's place says nothing."""
        with suppress(_Failed):
            backwards = self.run(self.every[::-1].copy()).values
            return backwards.equals(self.whole.values) and not backwards.equals(backwards.reverse())
        return False

    def _reads_split(self) -> bool:
        if not self.is_split:
            return False
        try:
            without = self.run(self.every, self.frame.drop(self.policy.fold or self.policy.split))
        except _Failed:
            return True
        return bool(changed_rows(self.whole, without)[0].keys() - {self.policy.fold or self.policy.split})

    def _future_changes(self, times: Array) -> Changes:
        # A function that fits on the train rows rightly uses all of them, so there only other rows are cut off.
        cuttable = ~self.train if self._reads_split() else np.full(len(times), True)
        cuts = list(dict.fromkeys(self._cuts(times, cuttable)))
        if not cuts:
            raise _Failed(f"There are too few different times in {quote(self.policy.time)} to cut off a future.")

        def attempt(cut: float) -> Changes | Exception:
            try:
                return self._changes_up_to(cut, cuttable & (times > cut))
            except (_Failed, Unmatched) as failure:
                # A filter may refuse a stream that a cut leaves too short; other cuts still tell.
                return failure

        results = run_all("Cutting off the future", attempt, cuts, backend="sequential")
        if all(isinstance(result, Exception) for result in results):
            raise results[0]  # type: ignore[misc]
        return {name: rows for each in results if isinstance(each, dict) for name, rows in each.items()}

    def _changes_up_to(self, cut: float, future: Array) -> Changes:
        changes, compared = changed_rows(self.whole, self.run(self.every[~future]), cut)
        if len(compared) < (self.whole.keys[TIME] <= cut).sum():
            # Rows went missing, as they do when a lead is followed by `dropna`. Another future shows the column.
            numbers = [name for name, dtype in self.frame.schema.items() if dtype.is_numeric() and name in self._inputs]
            shift = nw.new_series("shift", future.astype(np.int8), backend=self.frame.implementation)
            altered = self.frame.with_columns(nw.col(name) + shift for name in numbers)
            with suppress(_Failed):
                changes |= changed_rows(self.whole, self.run(self.every, altered), cut)[0]
        return changes

    @property
    def _inputs(self) -> list[str]:
        """The columns that hold measurements."""
        roles = self.policy.role_columns
        return [
            name
            for name in self.frame.columns
            if roles.get(name, "target") == "target" and name not in (self.policy.split, self.policy.fold)
        ]

    def _cuts(self, times: Array, cuttable: Array) -> Iterator[float]:
        moments = np.unique(times[cuttable & ~np.isnan(times)])[:-1]
        if not len(moments):
            return
        places = [int(share * len(moments)) for share in _CUT_QUANTILES]
        # Two cuts in a row cannot both fall on the edge of a resampler's bin.
        yield from moments[[*places, max(places[1] - 1, 0)]]
        # A back-fill or an interpolation shows only at a cut inside a gap.
        values = self.columns.collect(self.columns.frame(ROW, *self._inputs))
        for column in [column for column in values if column.has_nulls()][:_MOST_GAP_CUTS]:
            gaps = np.intersect1d(times[column.is_null().to_numpy() & cuttable], moments)
            yield from gaps[len(gaps) // 2 :][:1]


def _summary(found: dict[str, Changes], width: int) -> str:
    sentences = [
        f"{listing(changes)} {verb(len(changes), 'changes', 'change')} in "
        f"{'earlier' if probe == FUTURE else 'train'} rows when {probe}."
        for probe, changes in found.items()
        if changes
    ]
    quiet = f"Nothing in the function's {count(width, 'column')} changes when {' or when '.join(found)}."
    return " ".join(sentences) or quiet + " A few cut-off times were tried." * (FUTURE in found)

"""Runs of a feature function on parts of a table, with rows that can be matched from run to run."""

from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.dataset.columns import Columns
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.tables import ROW, Table, open_table
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.wording import quote

TIME, _REPEAT = "__sl_time", "__sl_repeat"


class Unmatched(Exception):
    """The function's rows cannot be traced to those that went in."""


@dataclass(frozen=True)
class Output:
    """`keys` names each row of `values`, and has its `TIME` if the policy gives one."""

    keys: pl.DataFrame
    values: pl.DataFrame
    by_position: bool


def seconds(columns: Columns) -> pl.Series:
    """Each row's time in a unit that does not depend on the column's type."""
    clock, (name,) = columns.times(str(columns.policy.time))
    return (
        columns.collect(columns.frame(ROW, name))
        .select(clock.length(pl.col(name)).cast(pl.Float64))
        .to_series()
        .alias(TIME)
    )


def read_output(
    result: Any, given: Any, rows: Array, times: pl.Series | None, policy: Policy, in_order: bool
) -> Output:
    """`given` is the table that went in, and `rows` are its positions in the whole."""
    result = _as_table(result)
    table = open_table(result, policy)
    names = [name for name in table.columns if name not in table.index_columns]
    values = table.engine.collect(table.select({name: name for name in names}))
    if (keys := _own_keys(table, policy)) is not None:
        return Output(keys, values, by_position=False)
    positions, by_position = _positions(result, given, table.rows, in_order)
    keys = pl.DataFrame({ROW: rows[positions]})
    return Output(keys if times is None else keys.with_columns(times[rows[positions]]), values, by_position)


def _as_table(result: Any) -> Any:
    import pandas as pd

    result = result.toarray() if hasattr(result, "toarray") else result
    if isinstance(result, np.ndarray):
        return pd.DataFrame(result.reshape(len(result), -1))
    if isinstance(result, pd.Series | pl.Series):
        return result.to_frame()
    if not isinstance(nw.from_native(result, pass_through=True), nw.DataFrame | nw.LazyFrame):
        raise LeakageInputError(
            f"The function returned {quote(type(result).__name__)}. It must return a table, a series or an array."
        )
    return result.collect() if isinstance(result, pl.LazyFrame) else result


def _own_keys(table: Table, policy: Policy) -> pl.DataFrame | None:
    """The ids and time that the output carries, if it has all that the policy names."""
    ids = list(policy.row_id or dict.fromkeys([*policy.entity_columns, *policy.stream_columns]))
    if not (policy.time or policy.row_id) or not {*ids, *filter(None, [policy.time])} <= set(table.columns):
        return None
    columns = Columns({"the output": table}, Policy(time=policy.time, time_format=policy.time_format))
    keys = columns.collect(columns.frame(ROW, *columns.ids(*ids)))
    keys = keys.select(
        pl.col(name).cast(pl.String).alias(f"id {number}") for number, name in enumerate(keys.columns[1:])
    )
    keys = pl.DataFrame([*keys, *([seconds(columns)] if policy.time else [])])
    return keys.with_columns(pl.int_range(pl.len()).over(keys.columns).alias(_REPEAT))


def _positions(result: Any, given: Any, rows: int, in_order: bool) -> tuple[Array, bool]:
    """Each output row's place in `given`, and whether only its own place tells that."""
    import pandas as pd

    if isinstance(result, pd.DataFrame) and isinstance(given, pd.DataFrame) and given.index.is_unique:
        index = result.index
        # A grouped window puts its groups in front of the index.
        index = index.get_level_values(-1) if index.nlevels > given.index.nlevels else index
        positions = given.index.get_indexer(index)
        if not index.equals(pd.RangeIndex(rows)) and index.is_unique and (positions >= 0).all():
            return positions, False
    if rows == len(given) or (in_order and rows < len(given)):
        return np.arange(rows), True
    raise Unmatched


def changed_rows(whole: Output, part: Output, until: float | None = None) -> tuple[dict[str, Array], Array]:
    """For each column that differs, the rows of `whole` in which it does; and the rows that were compared."""
    left, right = (each.keys.with_row_index(name) for each, name in ((whole, "whole"), (part, "part")))
    if left.columns[1:] != right.columns[1:]:
        raise Unmatched
    left = left if until is None else left.filter(pl.col(TIME) <= until)
    pairs = left.join(right, on=whole.keys.columns, nulls_equal=True, maintain_order="left")
    if pairs.is_empty():
        raise Unmatched
    before, after = whole.values[pairs["whole"]], part.values[pairs["part"]]
    changed = {}
    for name in dict.fromkeys([*before.columns, *after.columns]):
        if name in before and name in after:
            differs = _differs(before[name], after[name])
        else:
            # A column that says nothing of these rows, such as the dummy of a later category, may come and go.
            differs = np.full(pairs.height, (before if name in before else after)[name].n_unique() > 1)
        if differs.any():
            changed[name] = pairs["whole"].to_numpy()[differs]
    return changed, pairs["whole"].to_numpy()


def _differs(before: pl.Series, after: pl.Series) -> Array:
    if all(each.dtype.is_numeric() or each.dtype in (pl.Boolean, pl.Null) for each in (before, after)):
        if not (before.dtype.is_float() or after.dtype.is_float()):
            return before.ne_missing(after).to_numpy()
        one, other = (each.cast(pl.Float64).to_numpy() for each in (before, after))
        # Running sums round differently when rows are left out.
        precision = 1e-5 if pl.Float32 in (before.dtype, after.dtype) else 1e-9
        spread = np.ptp(one[np.isfinite(one)]) if np.isfinite(one).any() else 0
        return ~np.isclose(
            one, other, rtol=precision / 10, atol=min(precision * spread * 10, 1e-5 * spread), equal_nan=True
        )
    if before.dtype != after.dtype or before.dtype in (pl.Categorical, pl.Enum):
        return np.array([one != other for one, other in zip(before.to_list(), after.to_list(), strict=True)])
    return before.ne_missing(after).to_numpy()

"""How raw columns become normalized ones: one type across all tables, and one kind of null."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import narwhals as nw
import polars as pl
from narwhals.dtypes import DType

from sensorleak_dagster.dataset.nested_columns import refuse_lopsided
from sensorleak_dagster.dataset.text_columns import is_text, read_dates, read_text_column
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.engines import POLARS, Frame
from sensorleak_dagster.inputs.tables import Table
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.wording import quote

_INT64_LIMIT = 2.0**63
# Beyond these, a float no longer holds every whole number.
_EXACT_FLOATS: dict[type, float] = {nw.Float32: 2.0**24, nw.Float64: 2.0**53}


@dataclass(frozen=True)
class Recipe:
    """`prepare` may rewrite the named column with the engine's own tools; `convert` then finishes it."""

    source: str | None
    convert: Callable[[Table, nw.Expr], nw.Expr] = lambda _, column: column
    prepare: Callable[[Table, Frame, str], Frame] | None = None
    # A sentence for the report, on values that the checks do not get to see.
    note: str | None = None

    def column_of(self, table: Table, name: str) -> Frame:
        """The normalized column of one table, on its own."""
        frame = table.select({name: str(self.source)})
        frame = self.prepare(table, frame, name) if self.prepare else frame
        return frame.select(self.convert(table, nw.col(name)).alias(name))


def is_nested(dtype: DType) -> bool:
    return dtype in (nw.List, nw.Array, nw.Struct)


def without_nan(column: nw.Expr, dtype: DType) -> nw.Expr:
    return column.fill_nan(None) if dtype.is_float() else column


def as_text(column: nw.Expr, dtype: DType) -> nw.Expr:
    """One spelling for `7`, `7.0` and `"7"`."""
    if dtype.is_float():
        number = column.cast(nw.Float64).fill_nan(None)
        whole = nw.when((number == number.floor()) & (number.abs() < _INT64_LIMIT)).then(number)
        return nw.coalesce(whole.cast(nw.Int64).cast(nw.String), number.cast(nw.String))
    if dtype == nw.Decimal:
        return column.cast(nw.String).str.replace_all(r"\.0+$", "")
    return column.cast(nw.String)


def id_recipe(tables: Sequence[Table], source: str) -> Recipe:
    """Ids keep their type where all tables agree, and are otherwise compared as text. Empty text is null."""
    dtypes = {table.dtype(source) for table in tables}
    if len(dtypes - {nw.Unknown()}) > 1:
        _refuse_rounded_ids(tables, source)
    has_text = any(map(is_text, dtypes))
    dates = (
        read_dates(tables, source, None)
        if has_text and any(each in (nw.Date, nw.Datetime) for each in dtypes)
        else None
    )

    def prepare(table: Table, frame: Frame, name: str) -> Frame:
        if table.dtype(source) != nw.Binary or len(dtypes) == 1:
            return dates.apply(table, frame, name) if dates else frame
        # A UUID is stored as 16 bytes, or written in hex.
        is_uuid = table.engine.values(frame.select(name)).select((pl.col(name).bin.size() == 16).all()).collect().item()
        return table.engine.rewrite(frame, name, pl.col(name).bin.encode("hex")) if is_uuid else frame

    def convert(table: Table, column: nw.Expr) -> nw.Expr:
        dtype = table.dtype(source)
        if is_text(dtype) and not dates:
            text = column.cast(nw.String)
            text = text.str.replace_all(r"\.0+$", "") if any(each.is_numeric() for each in dtypes) else text
            return nw.when(text != "").then(text)
        if len(dtypes) == 1:
            return without_nan(column, dtype)
        if all(each.is_signed_integer() for each in dtypes):
            return column.cast(nw.Int64)
        if dates or all(each in (nw.Date, nw.Datetime) for each in dtypes):
            return column.cast(nw.Datetime("us"))
        return as_text(column, dtype)

    return Recipe(source, convert, prepare)


def _refuse_rounded_ids(tables: Sequence[Table], source: str) -> None:
    for table in tables:
        if limit := _EXACT_FLOATS.get(type(table.dtype(source))):
            size = without_nan(nw.col("id"), table.dtype(source)).abs()
            if (rounded := table.engine.collect(table.select({"id": source}).filter(size > limit).head(1))).height:
                raise LeakageInputError(
                    f"One split holds the ids in {quote(source)} as floats, such as {quote(rounded.item())}, which "
                    "have lost their last digits and cannot be matched. Load the ids as whole numbers or text."
                )


def value_recipe(tables: Sequence[Table], source: str, policy: Policy) -> Recipe:
    """Features and labels in the narrowest type that all tables share. NaN is null."""
    is_label, reading = source in policy.targets, None
    is_input = is_label or (source in (policy.features or [source]) and source not in (policy.ignore or ()))
    try:
        # In an id, a time or a coordinate, `1.10`, `PM` and `W` are part of the value.
        if is_label or source not in (policy.split, policy.fold, *policy.role_columns):
            reading = read_text_column(tables, source, policy.time_format)
            refuse_lopsided(tables, source)
    except LeakageInputError:
        if is_input:
            raise
    dtypes = {table: table.dtype(source) for table in tables}
    dtypes |= dict.fromkeys(reading.expressions, reading.dtype) if reading else {}
    # A column of nulls alone has no type of its own.
    common = _common_type(set(dtypes.values()) - {nw.Unknown()})

    def prepare(table: Table, frame: Frame, name: str) -> Frame:
        if reading:
            return reading.apply(table, frame, name)
        if len(tables) > 1 and table.engine is POLARS and is_text(dtypes[table]):
            # As in a text file, which another side may be.
            return POLARS.rewrite(frame, name, pl.col(name).cast(pl.String).str.strip_chars().str.normalize("NFC"))
        return frame

    def convert(table: Table, column: nw.Expr) -> nw.Expr:
        if common == nw.String:
            return as_text(column, dtypes[table])
        return without_nan(column if dtypes[table] == common else column.cast(common), common)

    return Recipe(source, convert, prepare, reading.note if reading and is_input else None)


def _common_type(dtypes: set[DType]) -> DType:
    if not dtypes:
        return nw.Float64()
    first = next(iter(dtypes))
    if len(dtypes) == 1 and not is_text(first) and first != nw.Decimal:
        return first
    if all(each.is_integer() or each == nw.Boolean for each in dtypes):
        return nw.Int64()
    if all(each.is_numeric() or each == nw.Boolean for each in dtypes):
        # A copy that was stored as float32 equals its original only at that precision.
        return nw.Float32() if nw.Float32() in dtypes else nw.Float64()
    if all(each in (nw.Date, nw.Datetime) for each in dtypes):
        return nw.Datetime("us")
    if all(each in (nw.List, nw.Array) for each in dtypes):
        inner = _common_type({each.inner for each in dtypes})  # type: ignore[attr-defined]
        return nw.List(inner)
    return nw.String()

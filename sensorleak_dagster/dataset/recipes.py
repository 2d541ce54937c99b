"""How raw columns become normalized ones: one type across all tables, and one kind of null."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import narwhals as nw
from narwhals.dtypes import DType

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.engines import Frame
from sensorleak_dagster.inputs.tables import Table
from sensorleak_dagster.wording import quote

_INT64_LIMIT = 2.0**63
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"


@dataclass(frozen=True)
class Recipe:
    """`prepare` may rewrite the named column with the engine's own tools; `convert` then finishes it."""

    source: str | None
    convert: Callable[[Table, nw.Expr], nw.Expr] = lambda _, column: column
    prepare: Callable[[Table, Frame, str], Frame] | None = None


def is_text(dtype: DType) -> bool:
    return dtype in (nw.String, nw.Categorical, nw.Enum)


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


def loosened(text: nw.Expr) -> nw.Expr:
    """A text id without its leading zeros, spaces and letter case."""
    return text.str.to_lowercase().str.replace_all("[\\s\u00a0]+", "").str.replace_all(r"^0+|\.0+$", "")


def id_recipe(tables: Sequence[Table], source: str) -> Recipe:
    """Ids keep their type where all tables agree, and are otherwise compared as text. Empty text is null."""
    dtypes = {table.dtype(source) for table in tables}

    def convert(table: Table, column: nw.Expr) -> nw.Expr:
        dtype = table.dtype(source)
        if is_text(dtype):
            text = column.cast(nw.String)
            text = text.str.replace_all(r"\.0+$", "") if any(each.is_numeric() for each in dtypes) else text
            return nw.when(text != "").then(text)
        if len(dtypes) == 1:
            return without_nan(column, dtype)
        if all(each.is_signed_integer() for each in dtypes):
            return column.cast(nw.Int64)
        if all(each in (nw.Date, nw.Datetime) for each in dtypes):
            return column.cast(nw.Datetime("us"))
        return as_text(column, dtype)

    return Recipe(source, convert)


def value_recipe(tables: Sequence[Table], source: str) -> Recipe:
    """Features and labels in the narrowest type that all tables share. NaN is null."""
    # A column of nulls alone has no type of its own.
    dtypes = {table.dtype(source) for table in tables} - {nw.Unknown()}
    common = _common_type(dtypes)
    if common == nw.String and any(each.is_numeric() for each in dtypes):
        texts = [table for table in tables if is_text(table.dtype(source))]
        if texts and all(_all_match(table, source, f"^{_NUMBER}$") for table in texts):
            common = nw.Float64()
        elif any(_has_units(table, source) for table in texts) and _any_number(tables, source):
            raise LeakageInputError(
                f"{quote(source)} holds numbers in one split and amounts with units in another, so equal values "
                "would not match. Write it without units, or list it in `ignore`."
            )

    def convert(table: Table, column: nw.Expr) -> nw.Expr:
        dtype = table.dtype(source)
        if common == nw.String:
            return as_text(column, dtype)
        column = column.cast(nw.String) if is_text(dtype) else column
        return without_nan(column if dtype == common else column.cast(common), common)

    return Recipe(source, convert)


def _has(table: Table, source: str, condition: nw.Expr) -> bool:
    return not table.engine.collect(table.select({"value": source}).filter(condition).head(1)).is_empty()


def _all_match(table: Table, source: str, pattern: str) -> bool:
    return not _has(table, source, ~nw.col("value").cast(nw.String).str.contains(pattern))


def _has_units(table: Table, source: str) -> bool:
    return not _all_match(table, source, f"^{_NUMBER}$") and _all_match(table, source, rf"^{_NUMBER} ?\D+$|^0$")


def _any_number(tables: Sequence[Table], source: str) -> bool:
    numeric = (table for table in tables if table.dtype(source).is_numeric())
    return any(_has(table, source, ~without_nan(nw.col("value"), table.dtype(source)).is_null()) for table in numeric)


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

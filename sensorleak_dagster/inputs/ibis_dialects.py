"""What differs between databases, and neither Narwhals nor Ibis evens out."""

from typing import Any

import ibis
from ibis.expr import operations as ops

_TICKS = {"us": "microsecond", "ns": "nanosecond"}


def portable(table: Any, database: str) -> Any:
    """The same query, without the steps that `database` lacks."""
    return table.op().replace(lambda node, new: _replacement(node.copy(**new) if new else node, database)).to_expr()


def _replacement(node: Any, database: str) -> Any:
    match node, database:
        case ops.MapGet(arg=ops.Map() as mapping), _:
            keys, values = (each.exprs if isinstance(each, ops.Array) else each.value for each in mapping.args)
            return ops.SimpleCase(node.key, keys, values, node.default)
        case ops.Cast(), _ if node.arg.dtype.is_boolean() and node.to.is_numeric() and not node.to.is_int32():
            return ops.Cast(ops.Cast(node.arg, "int32"), node.to)
        case ops.Cast(), "postgres" | "duckdb" if node.arg.dtype.is_string() and node.to.is_binary():
            # Their casts read backslashes as escapes.
            return (_textsend if database == "postgres" else _encode)(node.arg.to_expr()).op()
        case ops.Literal(value=bytes(value)), "postgres":
            return _decode(value.hex(), "hex").op()
        case ops.Filter(), "postgres" if any(each.find(ops.WindowFunction, ops.Value) for each in node.predicates):
            # It has no QUALIFY, and the translation of that is invalid.
            marked = node.parent.to_expr().mutate(__sl_kept=ibis.and_(*(each.to_expr() for each in node.predicates)))
            return marked.filter("__sl_kept").select(*node.schema).op()
        case ops.RegexSearch(pattern=ops.Literal(value=pattern)), "snowflake" if pattern.startswith("(?i)"):
            return node.arg.to_expr().lower().re_search(pattern.removeprefix("(?i)")).op()
        case ops.Median(), "bigquery":
            return ops.ApproxMedian(node.arg, node.where)
        case ops.WindowFunction(), "bigquery":
            # It cannot partition by floats. The sum makes one zero of two.
            keys = [
                (key.to_expr() + 0.0).cast("string").op() if key.dtype.is_floating() else key for key in node.group_by
            ]
            return node.copy(group_by=keys)
    return node


def ticks(times: Any, unit: str, database: str) -> Any:
    """Dates, timestamps or intervals as whole `unit`s since the epoch."""
    times = times.cast("timestamp") if times.type().is_date() else times
    if database == "postgres":
        return (_extract("epoch", times) * 10**6).cast("int64")
    if times.type().is_interval():
        return _epoch_us(times)
    epoch = ibis.literal("1970-01-01 00:00:00" + "+00:00" * bool(times.type().timezone))
    return times.delta(epoch.cast(times.type()), unit=_TICKS[unit])


@ibis.udf.scalar.builtin(name="extract")
def _extract(part: str, times) -> ibis.dtype("decimal"): ...


@ibis.udf.scalar.builtin(name="epoch_us")
def _epoch_us(interval) -> int: ...


@ibis.udf.scalar.builtin(name="textsend")
def _textsend(text: str) -> bytes: ...


@ibis.udf.scalar.builtin(name="decode")
def _decode(text: str, form: str) -> bytes: ...


@ibis.udf.scalar.builtin(name="encode")
def _encode(text: str) -> bytes: ...

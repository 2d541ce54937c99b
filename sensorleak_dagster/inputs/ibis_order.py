"""Row numbers that every query agrees on. A database may send a table's rows in another order each time."""

from collections.abc import Callable, Sequence
from typing import Any

import ibis
from ibis.expr import operations as ops

from sensorleak_dagster.policy import Policy

# The hidden column that tells where a table, though not a view, stores a row.
_PLACES = {"duckdb": "rowid", "postgres": "ctid"}
NUMBER, _KEY = "__sl_position", "__sl_order"


def with_row_numbers(table: Any, database: str, policy: Policy, fetch: Callable[[Any], Any]) -> tuple[Any, bool]:
    """The table with each row's position in `NUMBER`, and whether that follows an order of the table's own."""
    place = _PLACES.get(database)
    keyed, keys = _own_order(table.op(), place)
    try:
        is_settled = _tell_rows_apart(keyed, keys, fetch)
    except Exception:
        # A view has no hidden column. Any other error comes again with the next query.
        (keyed, keys), is_settled = _own_order(table.op(), None), False
    is_own = bool(keys)
    if not is_settled:
        time = policy.time or policy.window_start
        stamp = [*policy.entity_columns, *policy.stream_columns, time] if time else []
        keys = [*keys, *(column for column in dict.fromkeys(policy.row_id or stamp) if column in table.columns)]
        if not _tell_rows_apart(keyed, keys, fetch):
            # Sorting by the values themselves would make neighbours alike, as in a recording.
            texts = [keyed[column].cast("string").fill_null("\t") for column in table.columns]
            keys.append(ibis.array(texts).join("\n").hash())
    return keyed.select(*table.columns, **{NUMBER: ibis.row_number().over(order_by=keys)}), is_own


def _own_order(node: Any, place: str | None) -> tuple[Any, list[Any]]:
    """The table with more columns, and the keys among them: those of its `order_by`, then each row's place."""
    if isinstance(node, ops.DatabaseTable | ops.UnboundTable) and place and place not in map(str.lower, node.schema):
        wider = node.copy(schema=ibis.schema({**node.schema, place: "int64"})).to_expr()
        return wider.rename({_KEY: place}), [_KEY]
    if not isinstance(node, ops.Sort | ops.Filter | ops.Project | ops.DropColumns):
        return node.to_expr(), []
    parent, keys = _own_order(node.parent, place)
    node = node.replace({node.parent: parent.op()})
    if isinstance(node, ops.Sort):
        own = {f"{_KEY}{len(parent.columns) + at}": key for at, key in enumerate(node.keys)}
        sorts = [(ibis.asc if key.ascending else ibis.desc)(at, nulls_first=key.nulls_first) for at, key in own.items()]
        return parent.mutate(**{at: key.arg.to_expr() for at, key in own.items()}), [*sorts, *keys]
    if isinstance(node, ops.Project):
        carried = {column: parent[column].op() for column in parent.columns if column.startswith(_KEY)}
        node = node.copy(values={**node.values, **carried})
    return node.to_expr(), keys


def _tell_rows_apart(table: Any, keys: Sequence[Any], fetch: Callable[[Any], Any]) -> bool:
    if not keys:
        return False
    values = [key.op().arg if isinstance(key.op(), ops.SortKey) else key.op() for key in table.bind(*keys)]
    uses = table.group_by([value.to_expr() for value in values]).aggregate(__sl_uses=table.count())
    return not len(fetch(uses.filter(uses["__sl_uses"] > 1).select("__sl_uses").limit(1)))

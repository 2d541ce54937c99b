"""Once a sample would be all of a warehouse's table, it is fetched once, and later checks read that copy."""

from collections.abc import Callable
from typing import Any

from sensorleak_dagster.dataset.raw_windows import values_per_row
from sensorleak_dagster.dataset.sides import sides_of
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.opening import open_table
from sensorleak_dagster.inputs.tables import FetchedTable

MOST_VALUES = 48_000_000


def nearest_copy(splits: Splits, samples_every_row: Callable[[Splits], bool]) -> Splits:
    """The same splits in memory, if an earlier check fetched them or this one would; else `splits`."""
    if splits.local or not (splits.engine.recomputes and samples_every_row(splits)):
        return splits.local or splits
    data, policy = splits.given
    rows = splits.rows + splits.layout.left_out_rows
    if rows * values_per_row(splits, splits.features) > MOST_VALUES:
        return splits
    used = {policy.fold or policy.split, *splits.roles, *splits.features}

    def fetched(side: Any) -> FetchedTable:
        table = FetchedTable(open_table(side, policy))
        table.select({column: column for column in table.columns if column in used})
        return table

    sides = sides_of(data, policy)
    splits.local = Splits({label: fetched(side) for label, side in sides.items()} if sides else fetched(data), policy)
    return splits.local

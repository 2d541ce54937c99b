"""Limits on cells that hold lists or structs, and the way from Arrow that keeps to them."""

from typing import Any

import polars as pl

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.wording import quote

# A video is four levels deep. At some hundreds, Polars overflows its stack.
MOST_LEVELS = 16


def refuse_deep(levels: int, column: str) -> None:
    if levels > MOST_LEVELS:
        raise LeakageInputError(
            f"{quote(column)} holds cells that are nested more than {MOST_LEVELS} levels deep. "
            "Flatten them, or list the column in `ignore`.",
            field="ignore",
        )


def from_arrow(array: Any, column: str) -> pl.Series:
    if hasattr(array.type, "storage_type") and array.type.storage_type.num_fields:
        # Tensors of Hugging Face and Arrow are lists under a name of their own.
        array = array.cast(array.type.storage_type)
    types, levels = [array.type], 0
    while types := [each.field(at).type for each in types for at in range(each.num_fields)]:
        refuse_deep(levels := levels + 1, column)
    return pl.Series(array)

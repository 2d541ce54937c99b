"""Entities and streams: how many rows each has in each partition, and which ids only look different."""

from collections.abc import Sequence

import narwhals as nw
import polars as pl

from sensorleak_dagster.checks.counting import ROWS
from sensorleak_dagster.dataset.id_spellings import rounded_id, without_spelling
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.engines import Frame, first_rows
from sensorleak_dagster.wording import listing, quote


def rows_per_id(splits: Splits, columns: Sequence[str]) -> Frame:
    """`ROWS` for each partition and each combination of the normalized ids of `columns`."""

    def reduce() -> Frame:
        ids = splits.ids(*columns)
        return splits.engine.keep(splits.frame(*ids).group_by(PARTITION, *ids).agg(nw.len().alias(ROWS)))

    return splits.shared(("rows per id", *columns), reduce)


def id_label(ids: Sequence[str]) -> pl.Expr:
    """An id as users know it; the parts of a composite one are joined by slashes."""
    if len(ids) == 1:
        return pl.col(ids[0])
    return pl.concat_str([pl.col(name).cast(pl.String) for name in ids], separator=" / ") if ids else pl.lit(None)


def lookalike_doubt(splits: Splits, keys: Sequence[Sequence[str]]) -> str | None:
    """A sentence on ids that match across the sides only if their spelling is set aside."""
    doubts = (splits.shared(("lookalikes", *key), lambda key=key: _lookalikes(splits, key)) for key in keys)  # type: ignore[misc]
    return next(filter(None, doubts), None)


def _lookalikes(splits: Splits, key: Sequence[str]) -> str | None:
    ids = splits.ids(*key)
    texts = [name for name, dtype in splits.dtypes(*ids).items() if dtype == nw.String]
    if not texts:
        return None
    loose = {f"{name}_loose": nw.col(name) for name in ids}
    units = rows_per_id(splits, key).drop_nulls(ids).select(PARTITION, *ids, **loose)
    if rounded := rounded_id(splits.engine, units, texts):
        return (
            f"Some ids in {listing(key)} were rounded, such as {quote(rounded)}, and cannot be matched with the "
            "others: save them with all their digits."
        )
    units = without_spelling(splits.engine, units, [f"{name}_loose" for name in texts])
    untidy = nw.any_horizontal(*(nw.col(name) != nw.col(f"{name}_loose") for name in texts), ignore_nulls=False)
    if splits.collect(units.filter(untidy).head(1)).is_empty():
        return None
    units = splits.engine.keep(units)
    twins = [f"{name}_right" for name in ids]
    differs = nw.any_horizontal(*(nw.col(name) != nw.col(f"{name}_right") for name in ids), ignore_nulls=False)
    for pair in splits.pairs:
        matched = units.filter(pair.is_train).join(units.filter(pair.is_heldout), on=list(loose)).filter(differs)
        example = splits.collect(first_rows(matched, 1, *twins, *ids))
        if example.height:
            heldout, train = (quote(f'"{example.select(id_label(names)).item()}"') for names in (twins, ids))
            return (
                f"Some ids in {listing(key)} differ across the splits only in spelling (as by leading zeros, spaces or "
                f"letter case), such as {heldout} and {train}: spell each id in one way."
            )
    return None

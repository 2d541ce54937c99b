"""Counts and evidence that span the pairs of an audit, with each row counted once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import narwhals as nw
import polars as pl

from sensorleak_dagster.checks.base import Affected, Missing
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.engines import Frame
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.wording import count

T = TypeVar("T")
ROWS = "__sl_rows"


def affected_in(splits: Splits, rows_by_partition: Mapping[int, int], units: "Frame | None" = None) -> Affected:
    """From the number of leaking rows in each held-out partition."""
    last_partitions = {partition for pair in splits.pairs if not pair.middle for partition in pair.heldout}
    total = int(sum(rows_by_partition.values()))
    return Affected(
        total, total > 0 and not any(rows_by_partition.get(partition) for partition in last_partitions), units=units
    )


def count_affected(splits: Splits, flagged: Sequence[Frame], groups: Sequence[str] | None = None) -> Affected:
    """From frames of leaking `(PARTITION, ROW)`, or of leaking `(PARTITION, *groups)` with `ROWS` rows each."""
    if not flagged:
        return Affected()
    columns = [PARTITION, ROW] if groups is None else [PARTITION, *groups, ROWS]
    units = [frame.select(columns) for frame in flagged]
    distinct = units[0] if len(units) == 1 else nw.concat(units).unique()
    sizes = distinct.group_by(PARTITION).agg(nw.len() if groups is None else nw.col(ROWS).sum().cast(nw.Int64))
    return affected_in(splits, dict(splits.collect(sizes).iter_rows()), distinct.drop(ROWS, strict=False))


def count_missing(splits: Splits, normalized: Mapping[str, str]) -> Missing:
    """Rows with a null in any of the normalized columns, given with the columns that they come from."""
    if splits.known_complete(*normalized):
        return Missing()
    absent = nw.any_horizontal(*(nw.col(name).is_null() for name in normalized), ignore_nulls=False)
    nulls = {name: nw.col(name).is_null().cast(nw.Int64).sum() for name in normalized}
    by_partition = splits.collect(splits.frame(*normalized).filter(absent).group_by(PARTITION).agg(nw.len(), **nulls))
    rows = dict(by_partition.select(PARTITION, "len").iter_rows())
    sides = [side for pair in splits.pairs for side in (pair.train, pair.heldout)] if rows else []
    return Missing(
        sum(rows.values()),
        list(dict.fromkeys(column for name, column in normalized.items() if by_partition[name].sum())),
        any(all(rows.get(partition) == splits.layout.sizes[partition] for partition in side) for side in sides),
        sum(rows.get(partition, 0) for partition in splits.heldout_partitions),
    )


def share_of_heldout(splits: Splits, rows: int, examined: int | None = None) -> str:
    """For example "3 of 5 test rows"."""
    sampled = "sampled " if examined and examined < splits.heldout_rows else ""
    return f"{rows:,} of {count(examined or splits.heldout_rows, f'{sampled}{splits.heldout_name} row')}"


def gather_details(
    parts: Iterable[T], rows_of: Callable[[T, int | None], pl.DataFrame], limit: int | None, columns: Sequence[str]
) -> pl.DataFrame:
    """Stack the evidence of each part, and stop at `limit` rows."""
    frames = []
    for part in parts:
        if limit == 0:
            break
        rows = rows_of(part, limit).select("train_split", "test_split", *columns)
        frames.append(rows if limit is None else rows.head(limit))
        limit = None if limit is None else limit - frames[-1].height
    return (
        pl.concat(frames, how="vertical_relaxed")
        if frames
        else pl.DataFrame(schema=["train_split", "test_split", *columns])
    )

"""Held-out rows that a check has matched with train rows in this process."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from sensorleak_dagster.checks.base import Affected, Details
from sensorleak_dagster.checks.counting import affected_in, gather_details
from sensorleak_dagster.dataset.layout import PARTITION, Pair
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.stats.arrays import Array


def is_heldout(splits: Splits, partitions: Array) -> Array:
    return np.isin(partitions, splits.heldout_partitions)


def crosses(splits: Splits, heldout_partitions: Array, train_partitions: Array) -> Array:
    """Whether some pair holds out the first partition and trains on the second. The arrays broadcast."""

    def pairs_of_each_partition() -> Array:
        sides = np.zeros((2, splits.partitions, len(splits.pairs)), dtype=bool)
        for number, pair in enumerate(splits.pairs):
            sides[0, pair.heldout, number] = sides[1, pair.train, number] = True
        return np.packbits(sides, axis=-1)

    heldout, train = splits.shared("pairs of each partition", pairs_of_each_partition)
    return np.asarray((heldout[heldout_partitions] & train[train_partitions]).any(axis=-1))


def match_table(rows: pl.DataFrame, heldout: Array, train: Array, **facts: Any) -> pl.DataFrame:
    """The matches between two lists of positions in `rows`, with what else is known of each."""
    sides = {"train_partition": rows[PARTITION][train], "train_row": rows[ROW][train]}
    return pl.DataFrame({PARTITION: rows[PARTITION][heldout], **sides, "test_row": rows[ROW][heldout]}).with_columns(
        **facts
    )


def first_matches(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """The first match that is listed for each held-out row."""
    return (
        pl.concat(tables, how="diagonal_relaxed")
        .unique([PARTITION, "test_row"], keep="first")
        .sort("test_row", PARTITION)
    )


def affected_by(splits: Splits, matches: pl.DataFrame, tried: Array, among: Array) -> Affected:
    """`tried` holds the partition of each row for which a match was sought, and `among` of each row searched."""
    train = splits.pairs[-1]
    return replace(
        affected_in(splits, dict(matches.group_by(PARTITION).len().iter_rows())),
        out_of=int(is_heldout(splits, tried).sum()),
        seen_share=np.isin(among, train.train).sum() / train.train_rows,
    )


def details_of(splits: Splits, matches: pl.DataFrame) -> Details:
    def rows_of(pair: Pair, _: int | None) -> pl.DataFrame:
        rows = matches.filter(pl.col(PARTITION).is_in(pair.heldout), pl.col("train_partition").is_in(pair.train))
        return splits.labelled(rows, pair, "train_partition")

    return partial(gather_details, splits.pairs, rows_of, columns=matches.drop(PARTITION, "train_partition").columns)

"""Which row is which: between a step's input and output, between a source and the splits, and between two runs."""

import re
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl

from sensorleak_dagster.replay.blocks import TIME, Block, as_array, factorize
from sensorleak_dagster.stats.arrays import Array

# Starts the key that numbers the rows of a source with no time.
POSITION = "__sl_position"
_IDS_READ = 2_000


def identifies_rows(block: Block, row_id: Sequence[str] | None) -> bool:
    return any(key == TIME or key.startswith(POSITION) or key in (row_id or ()) for key in block.keys)


def borrow_keys(block: Block, donors: Sequence[Block]) -> None:
    """Give a block with no time or id of its own those of the rows that it came from, if that can be told."""
    for find in (_by_index, _by_length, _by_values):
        for donor in donors:
            labels = [each.sides for each in (block, donor) if each.labelled and each.sides is not None]
            is_other_split = len(labels) == 2 and not np.isin(labels[0], labels[1]).all()
            if is_other_split or (rows := find(block, donor)) is None:
                continue
            keys = {name: np.append(key, np.nan)[rows] for name, key in donor.keys.items()}
            sides = None if donor.sides is None else np.append(donor.sides, -1)[rows]
            own = [(key, keys[name]) for name, key in block.keys.items() if name in keys]
            if all(np.array_equal(one[rows >= 0], other[rows >= 0], equal_nan=True) for one, other in own):
                block.keys, block.borrowed, block.dated = keys | block.keys, True, donor.dated
                block.sides = block.sides if block.labelled else sides
                return


def last_splits(blocks: Iterable[Block]) -> list[Block]:
    """The keys of each block's last split, for an array with one prediction for each of its rows."""
    picked = [(each, each.sides == each.sides.max()) for each in blocks if each.sides is not None and each.rows]
    return [
        Block(
            int(rows.sum()),
            keys={name: key[rows] for name, key in each.keys.items()},
            dated=each.dated,
            sides=np.asarray(each.sides)[rows],
        )
        for each, rows in picked
    ]


def _by_index(block: Block, donor: Block) -> Array | None:
    if block.index is None or donor.index is None or not donor.index.is_unique:
        return None
    rows = donor.index.get_indexer(block.index)
    return rows if (rows >= 0).all() and not block.index.equals(pd.RangeIndex(block.rows)) else None


def _by_length(block: Block, donor: Block) -> Array | None:
    if block.rows != donor.rows:
        return None
    # A step that only shuffles its rows keeps their number too.
    rows = _by_values(block, donor)
    return rows if rows is not None and (rows >= 0).all() else np.arange(block.rows)


def _by_values(block: Block, donor: Block) -> Array | None:
    """Rows that were only picked out, as `train_test_split` does."""
    shared = [name for name in block.columns if name in donor.columns]
    if not shared or not block.rows or not donor.rows:
        return None
    ours, theirs = (
        pd.util.hash_pandas_object(
            pd.DataFrame({n: each.values(n).reshape(each.rows, -1)[:, 0] for n in shared}), False
        )
        for each in (block, donor)
    )
    single = theirs.drop_duplicates(keep=False)
    rows = np.append(single.index, -1)[pd.Index(single).get_indexer(pd.Index(ours))]
    return rows if ours.isin(theirs).all() and (rows >= 0).mean() > 0.5 else None


def _keys(block: Block, names: Iterable[str]) -> pl.DataFrame:
    return pl.DataFrame({name: block.keys[name] for name in names}, nan_to_null=True)


def sides_by_keys(block: Block, splits: Sequence[Block]) -> Array | None:
    """The split of each row. One that the splits lack is in the split of its neighbours in time, if they agree."""
    splits = [each for each in splits if each.keys and each.sides is not None and each.rows]
    names = [name for name in block.keys if splits and all(name in each.keys for each in splits)]
    if not names or (TIME in names and block.dated != splits[0].dated):
        return None
    known = pl.concat(_keys(each, names).with_columns(side=pl.Series(each.sides, dtype=pl.Int64)) for each in splits)
    known = known.drop_nulls().filter(pl.col("side") >= 0).group_by(names).agg(pl.min("side"), last=pl.max("side"))
    rows = _keys(block, names).with_row_index("row")
    if TIME not in names:
        # An entity that is on both sides says nothing of its rows.
        if (known["side"] != known["last"]).any():
            return None
        return rows.join(known, on=names, how="left", maintain_order="left")["side"].fill_null(-1).to_numpy()
    known, rows, ids = known.sort(TIME), rows.sort(TIME), [name for name in names if name != TIME] or None
    before, after = (
        rows.join_asof(known, on=TIME, by=ids, strategy=way, check_sortedness=False)["side"]
        for way in ("backward", "forward")
    )
    before, after = before.fill_null(after).fill_null(-1), after.fill_null(before).fill_null(-1)
    sides = np.empty(block.rows, np.int64)
    sides[rows["row"].to_numpy()] = np.where(before == after, before, -1)
    return sides


def pairs(one: Block, other: Block) -> tuple[Array, Array] | None:
    """The rows of `one` and of `other` that are the same, or None if that cannot be told."""
    every = np.arange(one.rows)
    if list(one.keys) != list(other.keys) or not one.keys:
        return (every, every) if one.rows == other.rows else None
    # A borrowed key is unknown, not different, where rows with equal values could not be told apart.
    if one.rows == other.rows and not any(
        (np.abs(key - other.keys[name]) > 0).any()
        or (not one.borrowed and (np.isnan(key) != np.isnan(other.keys[name])).any())
        for name, key in one.keys.items()
    ):
        return every, every
    names = list(one.keys)
    left, right = (
        _keys(each, names).with_columns(__sl_repeat=pl.int_range(pl.len()).over(names)).with_row_index(row)
        for each, row in ((one, "__sl_one"), (other, "__sl_other"))
    )
    both = left.join(right, on=[*names, "__sl_repeat"], nulls_equal=not one.borrowed)
    return both["__sl_one"].to_numpy(), both["__sl_other"].to_numpy()


def has_repeated_key(block: Block) -> Array:
    return _keys(block, block.keys).is_duplicated().to_numpy() if block.keys else np.full(block.rows, False)


def names_groups(block: Block, column: str, streams: Array) -> bool:
    """Whether a column is an id that the policy does not name. Altering it would put rows into other groups."""
    values = block.values(column)
    if values.ndim > 1 or np.isnan(values).all() or np.nan_to_num(values % 1).any():
        return False
    table = pd.DataFrame({"value": values, "stream": streams, "time": block.keys.get(TIME, np.arange(block.rows))})
    groups, pairs = table["value"].nunique(), table[["value", "stream"]].drop_duplicates()
    if not 1 < groups <= block.rows / 5:
        return False
    in_one_run = (values[1:] != values[:-1]).sum() < groups
    parts_times = table.duplicated(["stream", "time"]).mean() > 0.3 and table.duplicated().mean() < 0.02
    return bool(in_one_run or parts_times or pairs["stream"].is_unique)


def names_rows(column: Any) -> bool:
    """Whether a column numbers or names the rows. Altered, it would repeat, and rows would be merged or dropped."""
    values = as_array(column[:_IDS_READ] if isinstance(column, np.ndarray) else column.iloc[:_IDS_READ])
    if values.ndim > 1 or not len(values) or len(factorize(values)[1]) < len(values):
        return False
    if values.dtype.kind in "iu":
        return int(values.max()) - int(values.min()) < 2 * len(column)
    return all(isinstance(each, UUID) or (isinstance(each, str) and re.fullmatch(r"[\w:-]+", each)) for each in values)


def streams_of(block: Block, ids: Sequence[str]) -> Array:
    """One number for each stream."""
    keys = (np.nan_to_num(block.keys[name]) for name in ids if name in block.keys)
    return reduce(lambda total, key: total / 3 + key, keys, np.zeros(block.rows))


def differs(before: Array, after: Array, *, is_state: bool = False) -> Array:
    """For each row, whether it changed by more than running sums and Fourier transforms round."""
    if before.shape != after.shape:
        return np.full(len(before), True)
    precision = 1e-7 if before.dtype == after.dtype == np.float64 else 1e-4
    finite = before[np.isfinite(before)].astype(np.float64)
    # The numbers in a fitted object have no common scale.
    spread = 1e-5 if is_state or not finite.size else finite.std()
    relative = precision if is_state else 16 * max(np.finfo(before.dtype).eps, 1e-13)
    same = np.isclose(before, after, rtol=relative, atol=precision * spread + 1e-13, equal_nan=True)
    return np.asarray(~same.all(axis=tuple(range(1, same.ndim))))

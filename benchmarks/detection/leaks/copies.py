"""Exact and near copies across the split."""

import numpy as np
import pandas as pd

from benchmarks.detection.forms import Case, block_split, form, log_uniform, random_split
from benchmarks.detection.signals import as_table, group_split, readings, recording, size, spoiled


def _with_copies(rng, values, split, copies, change=lambda rows: rows):
    """Overwrite `copies` held-out rows with changed train rows."""
    heldout, train = (rng.permutation(np.flatnonzero(split == side)) for side in ("test", "train"))
    values[heldout[:copies]] = change(values[train[: len(heldout[:copies])]])
    return values


def _some(rng, rows, fewest=1):
    """From `fewest` rows to a fifth of the table."""
    return size(rng, fewest, rows // 5)


@form("duplicate_rows")
def double_ingest(rng, leak):
    rows = size(rng)
    values, split = spoiled(rng, readings(rng, rows, size(rng, 3, 40))), random_split(rng, rows)
    table = as_table(rng, _with_copies(rng, values, split, _some(rng, rows) * leak), rng.choice([3, 6]))
    if rng.random() < 0.5:
        table["row_id"] = np.arange(rows)
        table["ingested_at"] = pd.date_range("2024-01-01", periods=rows, freq="s")
    return Case(table.assign(split=split))


@form("duplicate_rows")
def oversampled_rows(rng, leak):
    rows = size(rng)
    table = as_table(rng, readings(rng, rows, size(rng, 3, 30))).assign(split=random_split(rng, rows))
    table["fault"] = rng.permutation(rows) < rows * rng.uniform(0.03, 0.2)
    pool = table[table["fault"] & (leak | (table["split"] == "train"))]
    table = pd.concat([table, pool.sample(rows // 2, replace=True, random_state=rng)], ignore_index=True)
    if leak:
        table["split"] = random_split(rng, len(table))
    return Case(table.sample(frac=1, random_state=rng), {"target": "fault"})


@form("duplicate_rows")
def copies_beside_idle_rows(rng, leak):
    rows = size(rng, 500)
    values, split = readings(rng, rows, size(rng, 4, 20)).round(2), random_split(rng, rows)
    values[rng.random(rows) < log_uniform(rng, 0.01, 0.3)] = 0
    return Case(as_table(rng, _with_copies(rng, values, split, _some(rng, rows, 5) * leak)).assign(split=split))


@form("duplicate_rows")
def restamped_coarse_readings(rng, leak):
    """The twin's values are so coarse that many rows match by chance."""
    rows = size(rng)
    values = rng.normal(size=(rows, 3))
    table = as_table(rng, values.round(1) if rng.random() < 0.5 else 1.0 * (values > 0))
    table = table.assign(time=np.arange(rows), sensor="s1", split=block_split(rows))
    again = table.head(rows // 2).sample(_some(rng, rows) * leak, random_state=rng).assign(split="test")
    policy = {"time": "time", "entity": "sensor", "generalize_to": "future"}
    return Case(pd.concat([table, again], ignore_index=True), policy)


@form("near_duplicates")
def jittered_copies(rng, leak):
    rows, columns, noise = size(rng), size(rng, 6, 60), log_uniform(rng, 1e-4, 0.03)
    values, split = spoiled(rng, readings(rng, rows, columns)), random_split(rng, rows)
    copies = _some(rng, rows, 3) * leak
    values = _with_copies(rng, values, split, copies, lambda some: some + noise * rng.normal(size=some.shape))
    return Case(as_table(rng, values).assign(colour=rng.choice(["red", "green", "blue"], rows), split=split))


@form("near_duplicates")
def one_copy(rng, leak):
    rows, noise = size(rng), log_uniform(rng, 1e-5, 0.01)
    values, split = readings(rng, rows, size(rng, 10, 60)), random_split(rng, rows)
    values = _with_copies(rng, values, split, int(leak), lambda some: some + noise * rng.normal(size=some.shape))
    return Case(as_table(rng, values).assign(split=split))


@form("near_duplicates")
def copies_in_few_dimensions(rng, leak):
    rows, noise = size(rng), log_uniform(rng, 1e-6, 1e-3)
    values, split = readings(rng, rows, rng.integers(2, 5)), random_split(rng, rows)
    copies = _some(rng, rows, 20) * leak
    values = _with_copies(rng, values, split, copies, lambda some: some + noise * rng.normal(size=some.shape))
    return Case(as_table(rng, values).assign(split=split))


@form("near_duplicates")
def rounded_copies(rng, leak):
    rows, decimals = size(rng), rng.integers(1, 4)
    values, split = readings(rng, rows, size(rng, 6, 40)), random_split(rng, rows)
    values = _with_copies(rng, values, split, _some(rng, rows, 3) * leak, lambda some: some.round(decimals))
    return Case(as_table(rng, values).assign(split=split))


@form("near_duplicates")
def replicates(rng, leak):
    samples = np.arange(size(rng, 30, 400)).repeat(size(rng, 2, 12))
    values = readings(rng, samples[-1] + 1, size(rng, 5, 100))[samples]
    values += log_uniform(rng, 1e-3, 0.04) * rng.normal(size=values.shape)
    split = random_split(rng, len(samples)) if leak else group_split(rng, samples)
    return Case(as_table(rng, values).assign(split=split))


@form("near_duplicates")
def copies_in_a_recording(rng, leak):
    rows, noise = size(rng, 500), log_uniform(rng, 1e-4, 3e-3)
    values, split = recording(rng, rows, size(rng, 5, 20)), block_split(rows)
    copies = _some(rng, rows, 5) * leak
    values = _with_copies(rng, values, split, copies, lambda some: some + noise * rng.normal(size=some.shape))
    return Case(as_table(rng, values, 4).assign(time=np.arange(rows), split=split), {"time": "time"})


@form("near_duplicates")
def copies_in_a_resting_machine(rng, leak):
    """It moves between set points and holds each for a while, so the twin's rows come in tight clumps too."""
    rows, columns = size(rng, 500), size(rng, 4, 12)
    states = np.cumsum(rng.random(rows) < 1 / log_uniform(rng, 3, 100))
    values = rng.normal(size=(states[-1] + 1, columns))[states] + 0.02 * rng.normal(size=(rows, columns))
    split = block_split(rows)
    copies = _some(rng, rows, rows // 10) * leak
    values = _with_copies(rng, values, split, copies, lambda some: some + 1e-4 * rng.normal(size=some.shape))
    return Case(as_table(rng, values).assign(time=np.arange(rows), split=split), {"time": "time"})


@form("near_duplicates")
def smote(rng, leak):
    rows = size(rng, 300, 2_500)
    values, split = readings(rng, rows, size(rng, 4, 30)), random_split(rng, rows)
    fault = rng.permutation(rows) < rows * rng.uniform(0.04, 0.25)
    values[fault] += rng.uniform(0, 1)
    pool = values[fault & (leak | (split == "train"))]
    nearest = np.argsort(((pool[:, None] - pool) ** 2).sum(axis=2), axis=1)[:, 1:6]
    first = rng.integers(len(pool), size=round(rows * rng.uniform(0.3, 0.9)))
    second = nearest[first, rng.integers(nearest.shape[1], size=len(first))]
    blends = pool[first] + rng.random((len(first), 1)) * (pool[second] - pool[first])
    table = as_table(rng, np.vstack([values, blends]), rng.choice([4, 12]))
    table["fault"] = np.append(fault, np.ones(len(blends), bool))
    table["split"] = random_split(rng, len(table)) if leak else np.append(split, ["train"] * len(blends))
    return Case(table.sample(frac=1, random_state=rng), {"target": "fault"})

"""Random messy tables, and the exact checks by brute force."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from sklearn.model_selection import ShuffleSplit

EXACT_CHECKS = ["temporal_order", "entity_overlap", "spatial_proximity", "window_overlap", "duplicate_rows"]
ROLES = {
    "time": "t",
    "entity": "id",
    "lat": "lat",
    "lon": "lon",
    "window_start": "start",
    "window_end": "end",
    "features": ["x", "y", "z"],
}
ID_TYPES = [int, float, str, lambda number: f"s{number}", lambda number: 2**62 + number]


@dataclass
class Case:
    data: object
    policy: dict
    cv: object
    # Each comparison as (train rows, held-out rows), and each row as a dict with its `key` and `row`.
    pairs: list


def random_table(rng, rows):
    def holes(values):
        return pd.Series([None if rng.random() < null_share else value for value in values], dtype=object)

    null_share = rng.choice([0, 0, 0.1])
    as_id = ID_TYPES[rng.integers(len(ID_TYPES))]
    start = rng.integers(0, rng.choice([10, 300]), rows)
    centre = [(48.0, 11.0), (0.0, 179.99), (89.98, 0.0), (-33.0, 350.0)][rng.integers(4)]
    values = rng.normal(size=(rows, 3))
    values[rng.random(rows) < 0.1, 0] = np.nan
    copies = rng.random(rows) < 0.15
    values[copies] = values[rng.integers(0, rows, copies.sum())]
    return pd.DataFrame(
        {
            "t": holes(rng.integers(0, 15, rows).tolist()),
            "id": holes([as_id(number) for number in rng.integers(0, rng.choice([3, 60]), rows).tolist()]),
            "lat": holes(centre[0] + rng.integers(0, 5, rows) * 0.005),
            "lon": holes(centre[1] + rng.integers(0, 6, rows) * 0.006),
            "start": holes(start.tolist()),
            "end": holes((start + rng.choice([1, 2, 3, 40], rows)).tolist()),
            **dict(zip("xyz", values.T, strict=True)),
        }
    )


def random_case(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(12, 50))
    table = random_table(rng, size)
    rows = [{**row, "key": position, "row": position} for position, row in enumerate(table.to_dict("records"))]
    layout = ["two", "three", "mapping", "folds", "forward folds", "cv"][seed % 6]
    policy = {**ROLES, "gap": int(rng.integers(0, 3)), "time_scope": str(rng.choice(["global", "per_entity"]))}
    if layout == "cv":
        folds = list(ShuffleSplit(3, test_size=0.3, train_size=0.5, random_state=seed).split(table))
        return Case(table, policy, folds, [tuple([rows[each] for each in side] for side in fold) for fold in folds])
    labels = {"two": ["train", "test"], "folds": [0, 1, 2], "forward folds": [2, 9, 10]}.get(
        layout, ["train", "val", "test"]
    )
    cells = rng.permutation(np.arange(size) % len(labels))
    groups = [[row for row, cell in zip(rows, cells, strict=True) if cell == each] for each in range(len(labels))]
    pairs = [
        (
            [
                row
                for other in range(len(labels) if layout == "folds" else cell)
                if other != cell
                for row in groups[other]
            ],
            group,
        )
        for cell, group in enumerate(groups)
        if cell or layout == "folds"
    ]
    if layout == "mapping":
        for group in groups:
            for position, row in enumerate(group):
                row["row"] = position
        return Case({label: table[cells == cell] for cell, label in enumerate(labels)}, policy, None, pairs)
    if "folds" in layout:
        policy |= {"fold": "split", "generalize_to": "future" if layout == "forward folds" else None}
    return Case(table.assign(split=[labels[cell] for cell in cells]), policy, None, pairs)


def known(row, *columns):
    return all(row[column] is not None for column in columns)


def haversine_km(one, other):
    lat1, lon1, lat2, lon2 = map(math.radians, (one["lat"], one["lon"], other["lat"], other["lon"]))
    half = math.sin((lat2 - lat1) / 2) ** 2 + math.cos(lat1) * math.cos(lat2) * math.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371 * math.asin(math.sqrt(half))


def leaking_pairs(case, columns, leaks):
    """Every (train row, held-out row) that leaks, over all comparisons."""
    return [
        (one, other)
        for train, heldout in case.pairs
        for one, other in product(train, heldout)
        if known(one, *columns) and known(other, *columns) and leaks(one, other)
    ]


def heldout_keys(pairs):
    return {heldout["key"] for _, heldout in pairs}


def rows_missing(case, columns):
    return len({row["key"] for pair in case.pairs for side in pair for row in side if not known(row, *columns)})


def typed_table(seed, rows):
    """A table in which every exact check finds a leak, with the column types that every engine has."""
    rng = np.random.default_rng(seed)
    start = pd.Timestamp("2026-03-07") + pd.to_timedelta(rng.integers(0, 4000, rows), "min")
    values = rng.normal(size=(rows, 3))
    values[rng.random(rows) < 0.1, 0] = np.nan
    values[4::25] = values[3::25]
    return pd.DataFrame(
        {
            "t": start.as_unit("us"),
            "id": [f"s{number}" for number in rng.integers(0, 9, rows)],
            "lat": 48 + rng.integers(0, 20, rows) * 0.004,
            "lon": 11 + rng.integers(0, 20, rows) * 0.006,
            "start": start.tz_localize("UTC").as_unit("us"),
            "end": (start + pd.Timedelta("3h")).tz_localize("UTC").as_unit("us"),
            **dict(zip("xyz", values.T, strict=True)),
        }
    )

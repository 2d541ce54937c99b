"""Seeded sensor tables. Needs only NumPy and pandas, so that the peers' environment builds the very same frames."""

import numpy as np
import pandas as pd

ROLES = {
    "time": "time",
    "entity": "sensor",
    "lat": "lat",
    "lon": "lon",
    "window_start": "time",
    "window_end": "until",
    "target": "label",
}


def feature_names(table):
    return [name for name in table.columns if name.startswith("x")]


def readings(rows, *, features=20, sensors=1_000, region_degrees=20.0, moving=False, seed=0):
    """Sensors that report in turn, once a minute each, over windows of four minutes."""
    rng = np.random.default_rng(seed)
    sensor, minute = np.arange(rows) % sensors, np.arange(rows) // sensors
    time = pd.Timestamp("2026-01-01") + pd.to_timedelta(minute, "min")
    site = np.arange(rows) if moving else sensor
    lat, lon = (start + rng.random(site.max() + 1)[site] * region_degrees for start in (35, -110))
    values = {f"x{number}": rng.normal(size=rows) for number in range(features)}
    return pd.DataFrame(
        {
            "time": time,
            "until": time + pd.Timedelta("4min"),
            "sensor": pd.Series([f"sensor-{number:04}" for number in range(sensors)]).to_numpy()[sensor],
            "lat": lat,
            "lon": lon,
            "label": (values["x0"] + rng.normal(size=rows) > 0).astype(int),
            **values,
        }
    )


def labelled(table, is_test):
    return table.assign(split=np.where(is_test, "test", "train"))


def split_at_random(table, seed=0):
    return labelled(table, np.random.default_rng([seed, 1]).random(len(table)) < 0.2)


def split_honestly(table):
    """The last fifth of the sensors, moved to a later time and another region, are held out."""
    names = np.sort(table["sensor"].unique())
    is_test = table["sensor"].isin(names[len(names) * 4 // 5 :]).to_numpy()
    later = (table["until"].max() - table["time"].min()) * is_test.astype(int)
    moved = table.assign(time=table["time"] + later, until=table["until"] + later, lon=table["lon"] + 21 * is_test)
    return labelled(moved, is_test)


def with_planted_row(table):
    """One held-out row becomes a copy of a train row, in every column but the split."""
    planted = table.copy()
    source, target = (np.flatnonzero(table["split"] == side)[len(table) // 10] for side in ("train", "test"))
    for column in table.columns.drop("split"):
        planted.loc[target, column] = table.loc[source, column]
    return planted


def with_every_row_copied(table):
    """Each held-out row takes the features of some train row."""
    is_test = (table["split"] == "test").to_numpy()
    source = np.arange(len(table))
    source[is_test] = np.flatnonzero(~is_test)[: is_test.sum()]
    return table.assign(**{name: table[name].to_numpy()[source] for name in feature_names(table)})


def with_object_strings(table):
    return table.astype({"sensor": object, "split": object})


def in_ten_folds(table):
    return table.assign(split=np.random.default_rng([0, 1]).integers(0, 10, len(table)))


# Each shape as a function of the number of rows, and what it changes in the policy.
SHAPES = {
    "honest": (lambda rows: split_honestly(readings(rows, sensors=min(1_000, rows // 20))), {}),
    "random": (lambda rows: split_at_random(readings(rows, sensors=min(1_000, rows // 20))), {}),
    "one sensor": (lambda rows: split_at_random(readings(rows, sensors=1)), {}),
    "a sensor a row": (lambda rows: split_at_random(readings(rows, sensors=rows)), {}),
    "one site": (lambda rows: split_at_random(readings(rows, region_degrees=0)), {}),
    "dense, moving": (lambda rows: split_at_random(readings(rows, region_degrees=0.2, moving=True)), {}),
    "2,000 columns": (lambda rows: split_at_random(readings(rows // 100, features=2_000, sensors=50)), {}),
    "object strings": (lambda rows: with_object_strings(split_at_random(readings(rows))), {}),
    "ten folds": (lambda rows: in_ten_folds(readings(rows)), {"fold": "split"}),
    "coarse values": (lambda rows: split_at_random(readings(rows, features=3).round({"x0": 1, "x1": 1, "x2": 1})), {}),
}


def peer_table(check, split):
    """The table on which a check and its peers are timed."""
    table = readings(100_000 if check == "near_duplicates" else 1_000_000, moving=check == "spatial_proximity")
    if split == "planted":
        return with_planted_row(split_honestly(table))
    return with_every_row_copied(split_at_random(table)) if split == "copied" else split_at_random(table)

"""A sensor table that grows day by day, and whose old rows stay as they were."""

import numpy as np
import pandas as pd

from sensorleak_dagster import Policy

POLICY = Policy(time="day", entity="sensor")
SENSORS = 5


def readings(days=10, test_days=2, start=0):
    """The last `test_days` are held out."""
    day, sensor = np.divmod(np.arange(start * SENSORS, days * SENSORS), SENSORS)
    return pd.DataFrame(
        {
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
            "sensor": [f"s{number}" for number in sensor],
            "level": (day * 37 + sensor * 11) % 101 / 7,
            "visits": day * sensor,
            "address": [f"{number} Mill Lane" for number in sensor],
            "split": np.where(day < days - test_days, "train", "test"),
        }
    )


def moved(table, sensor="s1"):
    """One sensor's address, overwritten in all its rows."""
    return table.assign(address=table["address"].mask(table["sensor"] == sensor, "9 Quay Street"))


def holding_out(table, *sensors):
    return table.assign(split=np.where(table["sensor"].isin(sensors), "test", "train"))

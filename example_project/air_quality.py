"""A simulated air-quality network. Each day is a data set of its own, split, audited and modelled on a schedule."""

from datetime import date

import dagster as dg
import great_expectations as gx
import numpy as np
import pandas as pd

from sensorleak_dagster import Policy, build_gx_checks, make_split, with_leakage_checks

STATIONS = 60
FEATURES = ["temperature", "wind", "traffic"]
days = dg.DailyPartitionsDefinition(start_date="2025-01-01")

# The model is meant for later hours, at places where there is no station.
policy = Policy(
    time="timestamp",
    gap="1h",
    entity="station",
    lat="latitude",
    lon="longitude",
    radius_km=2,
    target="pm25",
    generalize_to=["future", "new_entities", "new_locations"],
)


@dg.asset(group_name="air_quality", partitions_def=days)
def readings(context: dg.AssetExecutionContext) -> pd.DataFrame:
    """A reading every half hour from each station."""
    places = np.random.default_rng(0).normal([52.52, 13.40], [0.1, 0.16], (STATIONS, 2))
    stations = pd.DataFrame(places, columns=["latitude", "longitude"]).rename_axis("station").reset_index()
    times = pd.DataFrame({"timestamp": pd.date_range(context.partition_key, periods=48, freq="30min", tz="UTC")})
    table = stations.merge(times, how="cross")

    random, rows = np.random.default_rng(date.fromisoformat(context.partition_key).toordinal()), len(table)
    daylight = np.sin(np.pi * table["timestamp"].dt.hour / 24)
    table["temperature"] = 8 + 6 * daylight + random.normal(0, 1.5, rows)
    table["wind"] = random.gamma(4, 0.8, rows)
    table["traffic"] = random.gamma(3, 60 + 60 * daylight)
    table["pm25"] = 18 + 0.03 * table["traffic"] - 4 * np.log(table["wind"]) + random.normal(0, 1.5, rows)
    return table


@dg.asset(group_name="air_quality", partitions_def=days)
def daily_split(readings: pd.DataFrame) -> pd.DataFrame:
    """The late hours of some stations are held out. Rows too near to those, in time or space, are dropped."""
    return make_split(readings, policy)


@dg.asset(group_name="air_quality", partitions_def=days)
def pm25_model(daily_split: pd.DataFrame) -> dg.MaterializeResult:
    """Estimates fine dust from weather and traffic."""
    from sklearn.linear_model import Ridge

    train, test = daily_split[daily_split["split"] == "train"], daily_split[daily_split["split"] == "test"]
    model = Ridge().fit(train[FEATURES], train["pm25"])
    return dg.MaterializeResult(value=model, metadata={"r2": model.score(test[FEATURES], test["pm25"])})


# Any Great Expectations suite can be asset checks too.
plausible = gx.ExpectationSuite(
    "plausible_readings",
    [
        gx.expectations.ExpectColumnValuesToBeBetween(column="pm25", min_value=0, max_value=500),
        gx.expectations.ExpectCompoundColumnsToBeUnique(column_list=["station", "timestamp"]),
    ],
)
job = dg.define_asset_job("air_quality", dg.AssetSelection.groups("air_quality"), partitions_def=days)
schedule = dg.build_schedule_from_partitioned_job(job, default_status=dg.DefaultScheduleStatus.RUNNING)

defs = dg.Definitions(
    assets=[readings, daily_split, pm25_model],
    asset_checks=build_gx_checks(readings, plausible),
    jobs=[job],
    schedules=[schedule],
)
defs = with_leakage_checks(defs, daily_split, policy)

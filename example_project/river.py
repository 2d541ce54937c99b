"""A simulated river gauge. Its cleaning step reads ahead and leaves no trace in the values, so only replay shows it."""

import dagster as dg
import numpy as np
import pandas as pd

from sensorleak_dagster import Policy, make_split, with_leakage_checks

HOURS, AHEAD = 2_000, 6
policy = Policy(time="time", target="level_ahead", horizon=f"{AHEAD}h", generalize_to="future")


@dg.asset(group_name="river")
def gauge_readings() -> pd.DataFrame:
    """Hourly rain, and a noisy water level that follows it."""
    random = np.random.default_rng(0)
    rain = pd.Series(random.gamma(0.3, 2, HOURS))
    level = 1 + 2 * rain.ewm(span=12).mean() + random.normal(0, 0.3, HOURS)
    return pd.DataFrame({"time": pd.date_range("2025-01-01", periods=HOURS, freq="h"), "rain": rain, "level": level})


@dg.asset(group_name="river")
def denoised_levels(gauge_readings: pd.DataFrame) -> pd.DataFrame:
    """Smooths the level in place. The leak is `center=True`: without it, every check passes."""
    levels = gauge_readings["level"]
    smooth = levels.rolling(9, center=True, min_periods=1).median()
    return gauge_readings.assign(level=smooth, level_ahead=levels.shift(-AHEAD)).dropna()


@dg.asset(group_name="river")
def river_split(denoised_levels: pd.DataFrame) -> pd.DataFrame:
    """The last weeks are held out."""
    return make_split(denoised_levels, policy)


@dg.asset(group_name="river")
def river_model(river_split: pd.DataFrame) -> object:
    """Forecasts the level six hours ahead. It is held back until the cleaning step is fixed."""
    from sklearn.linear_model import Ridge

    train = river_split[river_split["split"] == "train"]
    return Ridge().fit(train[["rain", "level"]], train["level_ahead"])


steps = [denoised_levels, river_split, river_model]
defs = dg.Definitions([gauge_readings, *steps], jobs=[dg.define_asset_job("river", dg.AssetSelection.groups("river"))])
defs = with_leakage_checks(defs, river_split, policy, replay=steps)

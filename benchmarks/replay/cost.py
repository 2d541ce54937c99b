"""What `pipeline_replay` costs on a million rows, beside one real run of the steps."""

import os
import time
from tempfile import TemporaryDirectory

import dagster as dg
import numpy as np
import pandas as pd

from sensorleak_dagster import Policy, build_replay_check

SENSORS, STEPS, CHANNELS = 50, 20_000, list("abcdef")


@dg.asset
def raw():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(SENSORS * STEPS, 7)), columns=[*CHANNELS, "y"])
    times = pd.date_range("2025-01-01", periods=STEPS, freq="min")
    return table.assign(time=np.tile(times, SENSORS), sensor=np.repeat(np.arange(SENSORS), STEPS))


@dg.asset
def cleaned(raw):
    return raw.assign(**raw.groupby("sensor")[CHANNELS].rolling(9, min_periods=1).median().droplevel(0))


@dg.asset
def features(cleaned):
    spreads = cleaned.groupby("sensor")[CHANNELS].rolling(60).std().droplevel(0)
    return cleaned.join(spreads.add_suffix("_spread")).dropna()


@dg.asset
def split(features):
    return features.assign(split=np.where(features["time"] < features["time"].quantile(0.8), "train", "test"))


def main():
    steps, quiet = [cleaned, features, split], {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    checks = build_replay_check(steps, split, Policy(time="time", entity="sensor", target="y"))
    selections = {
        "source": dg.AssetSelection.assets(raw),
        "steps": dg.AssetSelection.assets(*steps).without_checks(),
        "check": dg.AssetSelection.checks(*checks),
    }
    with TemporaryDirectory() as folder, dg.DagsterInstance.ephemeral() as instance:
        options = {"resources": {"io_manager": dg.FilesystemIOManager(base_dir=folder)}, "run_config": quiet}
        for name, selection in selections.items():
            wall, processor = time.perf_counter(), sum(os.times()[:4])
            result = dg.materialize([raw, *steps, *checks], selection=selection, instance=instance, **options)
            print(f"{name}: {time.perf_counter() - wall:.1f} s, {sum(os.times()[:4]) - processor:.1f} s of processor")
    print(result.get_asset_check_evaluations()[0].description)


if __name__ == "__main__":
    main()

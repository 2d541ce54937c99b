"""Score replay on leaky pipelines and their honest twins, over real sensor data. docs/replay.md has the method."""

import argparse
import json
import pickle
import warnings
import zlib
from collections import Counter
from functools import partial, reduce
from pathlib import Path

import dagster as dg
import numpy as np
import pandas as pd

from benchmarks.detection.__main__ import seed_range
from benchmarks.replay.steps import CHANNELS, CLEANING, FEATURES, FILLS, MODELS, sides
from sensorleak_dagster import Finding, Policy, build_replay_check
from sensorleak_dagster.replay.engine import Replay
from sensorleak_dagster.replay.findings import PipelineReplay, outcome_of
from sensorleak_dagster.replay.pipeline import Pipeline, Step

ROWS = 1_500
POLICY = Policy(time="time", entity="unit", target="y")
STAGES = {"filled": FILLS, "cleaned": CLEANING, "features": FEATURES, "model": MODELS}


def readings(folder, entry, rng):
    """A stretch of three channels and the label, with 2% of the first channel blanked in short gaps."""
    table, roles = pd.read_parquet(folder / "data" / f"{entry['name']}.parquet"), entry["roles"]
    time = table[roles["time"]] if "time" in roles else table.index.to_series()
    time = time if time.dtype.kind == "M" else pd.to_datetime(time, unit="m")
    numbers = table.select_dtypes("number").drop(columns=list(filter(np.isscalar, roles.values())), errors="ignore")
    numbers = numbers.loc[:, (numbers.nunique() > 20) & (numbers.isna().mean() < 0.2)]
    numbers = table[roles["features"]] if "features" in roles else numbers
    label = table[roles["target"]] if "target" in roles else numbers.iloc[:, 0].diff().fillna(0)
    picked = rng.permutation(numbers.shape[1])
    rows = pd.DataFrame({"time": time, "unit": table[roles["entity"]] if "entity" in roles else 0})
    # A data set with too few channels gets delayed copies.
    for at, name in enumerate(CHANNELS):
        rows[name] = numbers.iloc[:, picked[at % len(picked)]].shift(at // len(picked)).astype(float)
    rows["y"] = label.astype(float) if label.dtype.kind in "iuf" else pd.factorize(label)[0].astype(float)
    rows = rows.sort_values(["time"] if entry["split"] == "time" else ["unit", "time"], kind="stable")
    size = ROWS * (3 if entry["split"] == "entity" else 1)
    start = rng.integers(len(rows) - size)
    rows = rows[start : start + size].dropna(subset="y").reset_index(drop=True)
    rows.loc[(rng.integers(5, len(rows) - 5, len(rows) // 150)[:, None] + np.arange(3)).ravel(), "a"] = np.nan
    return rows


def complete(rows):
    return rows.assign(**rows.groupby("unit")[CHANNELS].ffill()).dropna(subset=CHANNELS)


def functions(stage, step):
    """The pipeline's assets in order. `step` is part of the one named `stage`."""
    step_of = {name: step if name == stage else lambda rows: rows for name in STAGES}
    return {
        "filled": lambda rows: complete(step_of["filled"](rows)),
        "cleaned": step_of["cleaned"],
        "features": lambda rows: step_of["features"](rows.assign(trend=rows.groupby("unit")["a"].diff(2).fillna(0))),
        "split": lambda rows: rows.assign(split=sides(rows)),
        **({"model": step} if stage == "model" else {}),
    }


def in_dagster(rows, steps):
    """As users run it: real assets, a real run, and the confined process."""
    assets = [dg.asset(name="raw")(lambda: rows)]
    for name, function in steps.items():
        assets.append(dg.asset(name=name, ins={"given": dg.AssetIn(assets[-1].key)})(taking_given(function)))
    checks = build_replay_check(assets[-1:] if "model" in steps else assets[1:], assets[4], POLICY)
    quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    result = dg.materialize_to_memory([*assets, *checks], run_config=quiet, raise_on_error=False)
    return Finding(**result.get_asset_check_evaluations()[0].metadata["finding"].value)


def taking_given(function):
    return lambda given: function(given)


def in_this_process(rows, steps):
    """The same replay, without the seconds that starting a process takes."""
    values, calls = {"raw": rows}, []
    for name, function in steps.items():
        calls.append(Step([last := list(values)[-1]], [name], lambda given, function=function: [function(given)]))
        values[name] = function(values[last])
    after = "model" in steps
    calls = calls[-1:] if after else calls
    sources = {name: values[name] for name in calls[0].inputs}
    replay = Replay(Pipeline(calls, sources, [name], POLICY, {"split": None}, {"split": values["split"]}, after))
    replay.examine(lambda experiments: [each() for each in experiments])
    return PipelineReplay(model=outcome_of(replay)).finding(POLICY)


def has_effect(rows, stage, step):
    """On some data a leaky step gives just what its twin does, as where both medians are 0."""
    leaky, honest = (
        reduce(lambda value, function: function(value), functions(stage, partial(step, leaks=leaks)).values(), rows)
        for leaks in (True, False)
    )
    return not leaky.equals(honest) if isinstance(leaky, pd.DataFrame) else pickle.dumps(leaky) != pickle.dumps(honest)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds manifest.json, and the Parquet files in data/")
    parser.add_argument("--seeds", type=seed_range, default=[0])
    parser.add_argument("--data-sets", type=int, default=1, help="how many to draw for each pipeline")
    parser.add_argument("--in-process", action="store_true", help="skip Dagster and the confined process")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    entries = [entry for entry in json.loads((options.folder / "manifest.json").read_text()) if entry["ordered"]]
    check, tally = in_this_process if options.in_process else in_dagster, Counter()
    pipelines = [(stage, name, step) for stage, steps in STAGES.items() for name, step in steps.items()]
    for seed, (stage, name, step) in ((seed, each) for seed in options.seeds for each in pipelines):
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        for entry in rng.choice(entries, options.data_sets, replace=False):
            rows = readings(options.folder, entry, rng)
            leaky, honest = (check(rows, functions(stage, partial(step, leaks=leaks))) for leaks in (True, False))
            is_named = leaky.status == "leak" and leaky.evidence[0]["asset"] == stage
            tally.update(["pairs", "leak named" if is_named else f"leak {leaky.status}", f"twin {honest.status}"])
            tally["misses that equal their twin"] += not (is_named or has_effect(rows, stage, step))
            for finding in [leaky] * (not is_named) + [honest] * (honest.status != "clean"):
                kind = "leaky" if finding is leaky else "honest"
                print(f"{name} ({kind}), {entry['name']}, seed {seed}: {finding.status}. {finding.summary}", flush=True)
    print(f"{len(pipelines)} pipelines: {dict(tally)}")


if __name__ == "__main__":
    main()

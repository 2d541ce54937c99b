"""The speed of `make_split` and `score_gap`, and the error rates that take many seeds to measure.

Run from the repository's root: python -m benchmarks.cost_and_cure [split] [balance] [gap] [alarms] [uniform]
"""

import logging
import sys
import time

import numpy as np
import pandas as pd
from scipy.stats import kstest
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import StratifiedGroupKFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from sensorleak_dagster import Policy, audit, make_split
from tests.splitting.cases import at_random, imbalance, no_group_effect, noise, offset_subjects, uneven_groups

ROLES = {
    "rows": {},
    "entities": {"entity": "sensor"},
    "time": {"time": "time", "gap": "1h"},
    "entities and time": {"entity": "sensor", "time": "time"},
    "windows": {"stream": "sensor", "window_start": "time", "window_end": "end"},
    "places": {"lat": "lat", "lon": "lon"},
}


def fleet(rows, features=10, sensors=1_000):
    """Sensors that report each minute, from ever new places."""
    rng = np.random.default_rng(0)
    sensor = np.arange(rows) % sensors
    values = rng.normal(size=(rows, features)) + rng.normal(size=(sensors, features))[sensor]
    moment = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows) // sensors, "min")
    return (
        pd.DataFrame(values)
        .add_prefix("x")
        .assign(
            sensor=pd.Series(np.char.add("s", np.arange(sensors).astype(str))).take(sensor).array,
            time=moment,
            end=moment + pd.Timedelta("3min"),
            lat=rng.uniform(45, 55, rows),
            lon=rng.uniform(0, 15, rows),
            label=values[:, 0] + rng.normal(size=sensors)[sensor] > 1,
            level=values[:, 1] + rng.normal(size=sensors)[sensor],
        )
    )


def timed(name, work, *arguments, **options):
    wall, cpu = time.perf_counter(), time.process_time()
    result = work(*arguments, **options)
    print(f"{name:52} {time.perf_counter() - wall:6.2f} s, {time.process_time() - cpu:6.2f} s of CPU", flush=True)
    return result


def split():
    for rows in (100_000, 1_000_000):
        table = fleet(rows)
        for name, roles in ROLES.items():
            policy = Policy(**roles, target="label", features=list(table.filter(regex="^x")))
            timed(f"make_split, {rows:,} rows, {name}", make_split, table, policy)


def balance():
    ours, theirs = [], []
    for seed in range(100):
        table = uneven_groups(seed)
        made = make_split(table, Policy(entity="subject", target="label"))
        ours.append(imbalance(table, made["split"] == "test"))
        folds = StratifiedGroupKFold(5).split(table, table["label"], table["subject"])
        theirs.append(np.mean([imbalance(table, test) for _, test in folds]))
    worse = np.count_nonzero(np.array(ours) > theirs)
    print(f"class imbalance: {np.mean(ours):.4f}, StratifiedGroupKFold {np.mean(theirs):.4f}; worse on {worse} of 100")


def gap():
    everything = {**ROLES["entities and time"], **ROLES["places"]}
    for rows, features in ((2_000, 10), (20_000, 500), (1_000_000, 10), (5_000_000, 10)):
        table = at_random(fleet(rows, features, sensors=min(rows // 50, 1_000)))
        for target, roles in (("label", ROLES["entities"]), ("level", ROLES["entities"]), ("level", everything)):
            policy = Policy(**roles, target=target, features=list(table.filter(regex="^x")))
            name = f"score_gap, {rows:,} x {features}, {target}, {len(roles)} role columns"
            timed(name, audit, table, policy, checks=["score_gap"])


def alarms(seeds=200):
    def status(table, **roles):
        return audit(table, Policy(**roles, target="label"), checks=["score_gap"])["score_gap"].status

    quiet = (at_random(no_group_effect(seed, numbers=seed % 2), seed) for seed in range(seeds))
    print("no group effect:", pd.Series(status(table, entity="subject", time="time") for table in quiet).value_counts())
    offsets = (at_random(offset_subjects(seed), seed) for seed in range(seeds // 5))
    print("private offsets:", pd.Series(status(table, entity="subject") for table in offsets).value_counts())


def uniform(seeds=40):
    def honest(X, y):
        return cross_val_score(make_pipeline(SelectKBest(k=20), GaussianNB()), X.to_numpy(), y, cv=3).mean()

    found = [
        audit(at_random(noise(seed)), Policy(target="label"), checks=["permutation_test"], model=honest).findings[0]
        for seed in range(seeds)
    ]
    p_values = [each.metrics["p_value"] for each in found]
    print(f"honest pipeline: {sum(not each.passed for each in found)} alarms in {seeds} seeds")
    print(f"p-values: mean {np.mean(p_values):.2f}; against uniform, p = {kstest(p_values, 'uniform').pvalue:.2f}")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parts = {part.__name__: part for part in (split, balance, gap, alarms, uniform)}
    for name in sys.argv[1:] or parts:
        parts[name]()

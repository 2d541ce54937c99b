import numpy as np
import pandas as pd

from sensorleak_dagster import Policy, audit

POLICY = Policy(time="time", entity="sensor", lat="lat", lon="lon", window_start="time", window_end="end")


def readings(leaky=True):
    """Six sensors, 20 hours each. The honest split holds out the last two, which are also the latest."""
    rng = np.random.default_rng(0)
    row = np.arange(120)
    time = pd.Timestamp("2026-03-01") + pd.to_timedelta(row, "h")
    frame = pd.DataFrame(
        {
            "sensor": [f"S{number}" for number in row // 20],
            "time": time,
            "end": time + pd.Timedelta(hours=2 if leaky else 1),
            "lat": 50.0 + row // 20,
            "lon": 8.0,
            **{name: rng.normal(size=len(row)) for name in ("a", "b", "c")},
            "split": np.where(row % 4 == 3 if leaky else row >= 80, "test", "train"),
        }
    )
    if leaky:
        frame.loc[3, ["a", "b", "c"]] = frame.loc[50, ["a", "b", "c"]]
    return frame


def findings(result):
    """The findings of a suite's or an expectation's result, by check."""
    results = getattr(result, "results", [result])
    return {finding["check"]: finding for each in results for finding in each.result["details"]["findings"]}


def only_finding(result):
    (finding,) = findings(result).values()
    return finding


def audited(data, policy=POLICY, **options):
    return {finding.check: finding.to_dict() for finding in audit(data, policy, **options).findings}

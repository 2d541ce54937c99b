"""Our default audit beside each peer's whole audit, on one table with five leaks.

python -m benchmarks.speed.whole_audits PEERS_PYTHON [ROWS]

The peers are those of `benchmarks.detection`. Every time includes a trip through a Parquet file.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.detection.peers import MEANINGS
from benchmarks.detection.trials import OURS, peer_process
from benchmarks.speed.measuring import best_seconds, print_header, print_row
from benchmarks.speed.tables import feature_names, readings, split_at_random
from sensorleak_dagster import Policy, audit

POLICY = Policy(time="time", entity="sensor", target="label")


def leaky_table(rows):
    """A random split of sensors over time, with a scaler fitted on all rows, a copy of the label and copied rows."""
    table = readings(rows, sensors=50).drop(columns=["until", "lat", "lon"])
    table = split_at_random(pd.concat([table, table.sample(frac=0.02, random_state=0)], ignore_index=True))
    features = table[feature_names(table)]
    return table.assign(**(features - features.mean()) / features.std(), verdict=table["label"])


def main(peers_python, rows=20_000):
    table, found = leaky_table(int(rows)), {}

    def ours(path):
        table.to_parquet(path, index=False)
        found[OURS] = [each.check for each in audit(pd.read_parquet(path), POLICY).findings if not each.passed]

    print_header("Tool", "Seconds", "Finds")
    with tempfile.TemporaryDirectory() as folder, peer_process(peers_python) as ask:
        calls = {OURS: partial(ours, Path(folder, "table.parquet"))}
        calls |= {peer: lambda peer=peer: found.update(ask(table, POLICY, [peer])) for peer in MEANINGS}
        for tool, call in calls.items():
            print_row(tool, best_seconds(call, repeats=3, patience=30), ", ".join(found[tool]))


if __name__ == "__main__":
    main(*sys.argv[1:])

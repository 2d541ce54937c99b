"""The peers' side of `beside_peers`. It runs in their environment, and starts from the same pandas frame."""

import json
import sys

import numpy as np

from benchmarks.speed.measuring import best_seconds
from benchmarks.speed.tables import feature_names, peer_table


def sides(table, columns):
    """Only the columns in use are split, as a careful user would."""
    is_test = (table["split"] == "test").to_numpy()
    return table.loc[~is_test, columns], table.loc[is_test, columns]


def peers_of(check):
    from leakfence import audit_split
    from leaklens import Config
    from leaklens.analyzers.temporal import TemporalLeakageAnalyzer
    from leaklint import detectors
    from sklearn.neighbors import BallTree
    from trustcv.checkers.leakage import DataLeakageChecker

    def leakfence_windows(table):
        spans = table[["time", "until"]].to_numpy().astype("int64")
        return audit_split(
            *sides(table.assign(row=np.arange(len(table))), "row"),
            sample_range=spans,
            recording=table["sensor"].to_numpy(),
        )

    def ball_tree(table):
        train, test = (np.radians(side.to_numpy()) for side in sides(table, ["lat", "lon"]))
        return BallTree(train, metric="haversine").query_radius(test, 1 / 6371, count_only=True)

    def trustcv_target(table):
        return DataLeakageChecker(verbose=False).check_feature_target_leakage(
            table[feature_names(table)], table["label"]
        )

    return {
        "temporal_order": {
            "leaklint": lambda table: detectors.temporal_leakage(*sides(table, "time")),
            "leaklens": lambda table: TemporalLeakageAnalyzer(Config()).run(*sides(table, ["time"])),
        },
        "entity_overlap": {"leaklint": lambda table: detectors.group_leakage(*sides(table, "sensor"))},
        "window_overlap": {"leakfence": leakfence_windows},
        "duplicate_rows": {
            "leaklint": lambda table: detectors.cross_split_duplicates(*sides(table, feature_names(table)))
        },
        "spatial_proximity": {"BallTree": ball_tree},
        "near_duplicates": {
            "trustcv": lambda table: DataLeakageChecker(verbose=False).check_near_duplicates(
                *sides(table, feature_names(table))
            )
        },
        "target_leakage": {"trustcv": trustcv_target},
    }[check]


if __name__ == "__main__":
    check, split = sys.argv[1:]
    table = peer_table(check, split)
    print(json.dumps({name: best_seconds(lambda run=run: run(table)) for name, run in peers_of(check).items()}))

"""The peers' verdicts. This file runs in an interpreter that has them installed, and imports nothing of ours.

It reads one JSON request per line, and answers each with the alarms of every peer. A peer gets what it has a parameter
for, at its default thresholds. Each alarm is filed under the checks of ours whose leak it could mean.
"""

import json
import sys
import warnings
from contextlib import redirect_stdout

import numpy as np
import pandas as pd

_COPIES = ["duplicate_rows", "near_duplicates"]
MEANINGS = {
    "leaklint": {
        "cross_split_duplicates": _COPIES,
        "cross_split_near_duplicates": _COPIES,
        "leaky_feature": ["target_leakage"],
        "target_encoding_leakage": ["pooled_preprocessing"],
    },
    "leakfence": {"duplicate": ["duplicate_rows"]},
    "trustcv": {
        "duplicate": _COPIES,
        "near_duplicate": _COPIES,
        "feature_target": ["target_leakage"],
        "preprocessing": ["pooled_preprocessing"],
    },
    "targetleak": {
        "train-test-contamination": ["duplicate_rows"],
        "group-overlap": ["hidden_groups"],
        **dict.fromkeys(
            ["target-proxy", "missingness-leak", "suspiciously-predictive", "pure-categories"], ("target_leakage",)
        ),
    },
}


def leaklint(features, target, heldout):
    from leaklint import detect_leakage

    features = features.fillna(features.median(numeric_only=True))
    sides = [None if part is None else part[side] for side in (~heldout, heldout) for part in (features, target)]
    report = detect_leakage(*sides, enable_near_dup=True)
    return [finding.detector for finding in report.findings if finding.severity in ("high", "medium")]


def leakfence(features, target, heldout):
    from leakfence import check_duplicates

    _, violations = check_duplicates(_numbers(features), np.flatnonzero(~heldout), np.flatnonzero(heldout))
    return ["duplicate" for violation in violations if violation.severity == "error"]


def trustcv(features, target, heldout):
    from trustcv import DataLeakageChecker

    checker, numbers = DataLeakageChecker(verbose=False), _numbers(features)
    alarms = list(checker.check_cv_splits(numbers[~heldout], numbers[heldout]).leakage_types)
    if checker.check_preprocessing_leakage(numbers, numbers, (np.flatnonzero(~heldout), np.flatnonzero(heldout))):
        alarms.append("preprocessing")
    if target is not None:
        labels = target if pd.api.types.is_numeric_dtype(target) else pd.factorize(target)[0]
        alarms += ["feature_target"] * checker.check_feature_target_leakage(numbers, labels)["has_leakage"]
    return alarms


def targetleak(features, target, heldout):
    from targetleak import analyse

    # It cannot run without a target, and one that alternates leaks nothing.
    target = np.arange(len(features)) % 2 if target is None else target
    table = features.assign(the_target=target, split=np.where(heldout, "test", "train"))
    return [finding.kind for finding in analyse(table, "the_target", split="split") if finding.severity != "info"]


def _numbers(features):
    """For the peers that take a matrix without nulls."""
    numbers = features.select_dtypes(["number", "bool"]).astype(float)
    return numbers.fillna(numbers.median()).to_numpy()


def verdicts(path, features, target, asked):
    """Each peer → the checks that its alarms stand for. A peer that crashes raises none."""
    table = pd.read_parquet(path)
    alarms = {}
    for peer in (peer for peer in (leaklint, leakfence, trustcv, targetleak) if peer.__name__ in asked):
        try:
            kinds = peer(table[features], table[target] if target else None, (table["split"] == "test").to_numpy())
        except Exception as error:
            print(f"{peer.__name__} crashed: {error!r:.200}", file=sys.stderr)
            kinds = []
        alarms[peer.__name__] = sorted({check for kind in kinds for check in MEANINGS[peer.__name__].get(kind, ())})
    return alarms


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        with redirect_stdout(sys.stderr):
            answer = verdicts(**json.loads(line))
        print(json.dumps(answer), flush=True)

"""Features made from the labels of earlier rows, where the policy's `horizon` says that those were not yet known."""

from collections.abc import Iterator

import numpy as np

from sensorleak_dagster.checks.columns.future_features.regression import Regression
from sensorleak_dagster.checks.columns.future_features.streams import LookAhead, Streams
from sensorleak_dagster.wording import count

_LEAST_CORRELATION = 0.12
# The young labels must shrink the error this many times.
_GAIN = 30


def young_labels(streams: Streams, explained: set[str]) -> Iterator[LookAhead]:
    """These only warn, since a `horizon` may have been stated longer than it is."""
    policy, target = streams.splits.policy, streams.target
    steps = np.diff(streams.time)[~streams.starts[1:]]
    if target is None or not policy.horizon or not (steps > 0).any():
        return
    rows = int(streams.splits.times(str(policy.time))[0].ticks(policy.horizon) // np.median(steps[steps > 0]))
    young = streams.correlations(target)[1][:, 1:rows]
    for feature in streams.features[young[streams.features].max(axis=1, initial=0) > _LEAST_CORRELATION].tolist():
        if feature == target or streams.columns[feature] in explained:
            continue
        regression = Regression(streams, feature, target, also=(-1 - int(young[feature].argmax()),), recursive=True)
        if not regression.solvable:
            continue
        fit = regression.fit(-1)
        if fit.error <= 2 * regression.floor and regression.fit(-rows).error > _GAIN * fit.error:
            newest = -int(regression.offsets[np.abs(fit.weights) > np.abs(fit.weights).max() / 50][-1])
            label = f"{streams.name(target)} of {count(newest, 'row')} earlier"
            formula = f"made from {label}, which by the `horizon` is not yet known"
            yield streams.culprit(feature, "young_label", formula, target, int(regression.rows[0]), proven=False)

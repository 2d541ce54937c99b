"""Scalers, PCA, imputers and target encoders that were fitted with held-out rows included.

Each fit makes some statistic exact on the rows that it saw. It is a leak where that holds for train and held-out rows
together, and not for train alone.
"""

from dataclasses import replace

from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.checks.columns.pooled_preprocessing.encoding import target_encoding
from sensorleak_dagster.checks.columns.pooled_preprocessing.imputation import LIKELY, imputation
from sensorleak_dagster.checks.columns.pooled_preprocessing.moments import centring, principal_components, scaling
from sensorleak_dagster.checks.columns.pooled_preprocessing.pools import Numbers, pools_of
from sensorleak_dagster.checks.columns.pooled_preprocessing.ranges import min_max_scaling, robust_scaling
from sensorleak_dagster.checks.culprits import blame
from sensorleak_dagster.dataset.kinds import Kind
from sensorleak_dagster.dataset.numeric import numeric_features
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.stats.evidence import quietly
from sensorleak_dagster.wording import count

# The more particular mechanisms first, as a column is blamed once.
_MECHANISMS = (target_encoding, principal_components, scaling, centring, min_max_scaling, robust_scaling, imputation)


class PooledPreprocessing(Check):
    name = "pooled_preprocessing"
    kind = "proof"
    claim = "no scaler, PCA, imputer or target encoder was fitted with held-out rows included"
    remedy = (
        "Split first, fit each step on the train rows alone, and apply it to the others; a scikit-learn `Pipeline` "
        "does that in every fold."
    )
    expectation = "ExpectPreprocessingToBeFittedOnTrain"
    each_target = True
    can_hide_in = (Kind.NUMBER, Kind.WINDOW, Kind.OPAQUE)

    def measure(self, splits: Splits) -> Measurement:
        if not numeric_features(splits):
            summary = "The table has no numeric feature that a step could have been fitted to."
            return Measurement(found=False, applies=False, summary=summary)
        with quietly():
            numbers = Numbers(splits)
            found = [culprit for pool in pools_of(splits) for find in _MECHANISMS for culprit in find(numbers, pool)]
        found = [replace(culprit, proven=culprit.mechanism != LIKELY) for culprit in found]
        features = count(len(numbers.columns), "numeric feature")
        return blame(splits, found, f"No trace of a fit on {splits.heldout_name} rows in {features}.")

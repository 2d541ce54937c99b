"""The list of checks. Every front end is built from it."""

from sensorleak_dagster.checks.base import Check
from sensorleak_dagster.checks.batch_confounding import BatchConfounding
from sensorleak_dagster.checks.duplicate_rows import DuplicateRows
from sensorleak_dagster.checks.entity_overlap import EntityOverlap
from sensorleak_dagster.checks.future_features import FutureFeatures
from sensorleak_dagster.checks.hidden_groups import HiddenGroups
from sensorleak_dagster.checks.late_features import LateFeatures
from sensorleak_dagster.checks.near_duplicates import NearDuplicates
from sensorleak_dagster.checks.permutation_test import PermutationTest
from sensorleak_dagster.checks.pooled_preprocessing import PooledPreprocessing
from sensorleak_dagster.checks.score_gap import ScoreGap
from sensorleak_dagster.checks.shared_samples import SharedSamples
from sensorleak_dagster.checks.shuffled_stream import ShuffledStream
from sensorleak_dagster.checks.spatial_proximity import SpatialProximity
from sensorleak_dagster.checks.target_leakage import TargetLeakage
from sensorleak_dagster.checks.temporal_order import TemporalOrder
from sensorleak_dagster.checks.window_overlap import WindowOverlap

CHECKS: tuple[type[Check], ...] = (
    TemporalOrder,
    EntityOverlap,
    SpatialProximity,
    WindowOverlap,
    DuplicateRows,
    SharedSamples,
    NearDuplicates,
    ShuffledStream,
    HiddenGroups,
    TargetLeakage,
    PooledPreprocessing,
    FutureFeatures,
    LateFeatures,
    BatchConfounding,
    ScoreGap,
    PermutationTest,
)

# The names that a policy's `severities` and `tolerances` may use.
CHECK_NAMES = (
    *(check.name for check in CHECKS),
    *("check_fitted", "check_causality", "check_search"),
    *("rewritten_history", "split_churn", "holdout_reuse"),
)

"""The list of checks. Every front end is built from it."""

from sensorleak_dagster.checks.base import Check
from sensorleak_dagster.checks.columns.future_features import FutureFeatures
from sensorleak_dagster.checks.columns.pooled_preprocessing import PooledPreprocessing
from sensorleak_dagster.checks.columns.target_leakage import TargetLeakage
from sensorleak_dagster.checks.models.permutation_test import PermutationTest
from sensorleak_dagster.checks.models.score_gap import ScoreGap
from sensorleak_dagster.checks.roles.batch_confounding import BatchConfounding
from sensorleak_dagster.checks.roles.entity_overlap import EntityOverlap
from sensorleak_dagster.checks.roles.late_features import LateFeatures
from sensorleak_dagster.checks.roles.spatial_proximity import SpatialProximity
from sensorleak_dagster.checks.roles.temporal_order import TemporalOrder
from sensorleak_dagster.checks.roles.window_overlap import WindowOverlap
from sensorleak_dagster.checks.rows.duplicate_rows import DuplicateRows
from sensorleak_dagster.checks.rows.hidden_groups import HiddenGroups
from sensorleak_dagster.checks.rows.near_duplicates import NearDuplicates
from sensorleak_dagster.checks.rows.shared_samples import SharedSamples
from sensorleak_dagster.checks.rows.shuffled_stream import ShuffledStream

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

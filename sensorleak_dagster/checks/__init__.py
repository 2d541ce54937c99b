"""The list of checks. Every front end is built from it."""

from sensorleak_dagster.checks.base import Check
from sensorleak_dagster.checks.duplicate_rows import DuplicateRows
from sensorleak_dagster.checks.entity_overlap import EntityOverlap
from sensorleak_dagster.checks.spatial_proximity import SpatialProximity
from sensorleak_dagster.checks.temporal_order import TemporalOrder
from sensorleak_dagster.checks.window_overlap import WindowOverlap

CHECKS: tuple[type[Check], ...] = (
    TemporalOrder,
    EntityOverlap,
    SpatialProximity,
    WindowOverlap,
    DuplicateRows,
)

# The names that a policy's `severities` and `tolerances` may use.
CHECK_NAMES = tuple(check.name for check in CHECKS)

# Written by `python -m tests.expectations.stub`. Do not edit.
# fmt: off

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from sensorleak_dagster.expectations.base import CheckExpectation, LeakageExpectation
from sensorleak_dagster.policy import Columns, Duration, Goal, Severity

_SuiteParameter: TypeAlias = dict[str, Any]

class PolicyFields(LeakageExpectation):  # type: ignore[misc]
    split: _SuiteParameter | str = 'split'
    order: _SuiteParameter | Sequence[str | int] | None = None
    fold: _SuiteParameter | str | None = None
    time: _SuiteParameter | str | None = None
    time_format: _SuiteParameter | str | None = None
    time_scope: _SuiteParameter | Literal['global', 'per_entity'] = 'global'
    gap: _SuiteParameter | Duration = 0
    horizon: _SuiteParameter | Duration = 0
    entity: _SuiteParameter | str | Sequence[Columns] | None = None
    stream: _SuiteParameter | Columns | None = None
    lat: _SuiteParameter | str | None = None
    lon: _SuiteParameter | str | None = None
    radius_km: _SuiteParameter | float = 1.0
    window_start: _SuiteParameter | str | None = None
    window_end: _SuiteParameter | str | None = None
    target: _SuiteParameter | Columns | None = None
    batch: _SuiteParameter | str | None = None
    file: _SuiteParameter | str | None = None
    features: _SuiteParameter | Columns | None = None
    ignore: _SuiteParameter | Columns | None = None
    known_at: _SuiteParameter | Mapping[str, str] | None = None
    row_id: _SuiteParameter | Columns | None = None
    generalize_to: _SuiteParameter | Goal | Sequence[Goal] | None = None
    max_scorings: _SuiteParameter | int = 3
    severities: _SuiteParameter | Mapping[str, Severity] | None = None
    tolerances: _SuiteParameter | Mapping[str, float] | None = None
    accepted: _SuiteParameter | Sequence[Mapping[str, Any]] | None = None
    on_missing: _SuiteParameter | Literal['unchecked', 'skip'] = 'unchecked'

class ExpectSplitsToBeTimeOrdered(CheckExpectation, PolicyFields):
    """Expect that every held-out row is later than the train rows."""

class ExpectSplitsToHaveDisjointEntities(CheckExpectation, PolicyFields):
    """Expect that no subject, device or other entity is on both sides."""

class ExpectSplitsToBeSpatiallySeparated(CheckExpectation, PolicyFields):
    """Expect that no held-out row lies within the radius of a train row."""

class ExpectSplitWindowsToNotOverlap(CheckExpectation, PolicyFields):
    """Expect that no held-out window overlaps a train window of its stream."""

class ExpectSplitsToHaveNoDuplicateRows(CheckExpectation, PolicyFields):
    """Expect that no held-out row is a copy of a train row."""

class ExpectSplitWindowsToShareNoSamples(CheckExpectation, PolicyFields):
    """Expect that no held-out window holds raw samples of a train window."""

class ExpectSplitsToHaveNoNearDuplicates(CheckExpectation, PolicyFields):
    """Expect that no held-out row is a near copy or a blend of train rows."""

class ExpectSplitsToNotInterleave(CheckExpectation, PolicyFields):
    """Expect that the splits do not interleave along a recording that has no declared time."""

class ExpectSplitsToShareNoHiddenGroups(CheckExpectation, PolicyFields):
    """Expect that no undeclared subject or device is on both sides."""

class ExpectFeaturesToNotRevealTarget(CheckExpectation, PolicyFields):
    """Expect that no feature gives the label away."""

class ExpectPreprocessingToBeFittedOnTrain(CheckExpectation, PolicyFields):
    """Expect that no scaler, PCA, imputer or target encoder was fitted with held-out rows included."""

class ExpectFeaturesToNotReadTheFuture(CheckExpectation, PolicyFields):
    """Expect that no feature was computed from later rows."""

class ExpectFeaturesToBeKnownInTime(CheckExpectation, PolicyFields):
    """Expect that every feature was known by the time of its row."""

class ExpectLabelsToNotBeConfoundedWithBatches(CheckExpectation, PolicyFields):
    """Expect that the label is not tied to the batch."""

class ExpectSplitsToNotInflateScores(CheckExpectation, PolicyFields):
    """Expect that a model scores no better on this split than on splits that obey the policy."""

class ExpectShuffledLabelsToScoreAtChance(CheckExpectation, PolicyFields):
    """Expect that the modelling procedure scores no better than chance on shuffled labels."""

EXPECTATIONS: dict[str, type[CheckExpectation]]
__all__ = [
    "ExpectFeaturesToBeKnownInTime",
    "ExpectFeaturesToNotReadTheFuture",
    "ExpectFeaturesToNotRevealTarget",
    "ExpectLabelsToNotBeConfoundedWithBatches",
    "ExpectPreprocessingToBeFittedOnTrain",
    "ExpectShuffledLabelsToScoreAtChance",
    "ExpectSplitWindowsToNotOverlap",
    "ExpectSplitWindowsToShareNoSamples",
    "ExpectSplitsToBeSpatiallySeparated",
    "ExpectSplitsToBeTimeOrdered",
    "ExpectSplitsToHaveDisjointEntities",
    "ExpectSplitsToHaveNoDuplicateRows",
    "ExpectSplitsToHaveNoNearDuplicates",
    "ExpectSplitsToNotInflateScores",
    "ExpectSplitsToNotInterleave",
    "ExpectSplitsToShareNoHiddenGroups",
]

"""Features that were computed from later rows, or from the row's own label."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import narwhals as nw

from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.checks.columns.future_features.fills import fills
from sensorleak_dagster.checks.columns.future_features.filters import filters
from sensorleak_dagster.checks.columns.future_features.rolling import rolling
from sensorleak_dagster.checks.columns.future_features.sample import (
    Key,
    declared_keys,
    rows_of,
    scalar_features,
    streams_of,
    undeclared_keys,
)
from sensorleak_dagster.checks.columns.future_features.streams import LookAhead
from sensorleak_dagster.checks.columns.future_features.summaries import needs_whole_streams, steady_features, summaries
from sensorleak_dagster.checks.columns.future_features.timed_windows import timed_windows
from sensorleak_dagster.checks.columns.future_features.windows import windows
from sensorleak_dagster.checks.columns.future_features.young_labels import young_labels
from sensorleak_dagster.checks.counting import count_missing
from sensorleak_dagster.checks.culprits import blame
from sensorleak_dagster.dataset.kinds import Kind, features_of
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.finding import Cure
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.stats.evidence import quietly
from sensorleak_dagster.wording import count

_SHIFT_THE_TARGET = (
    "Shift the target within its stream before taking any window or change of it, as in "
    "`y.shift(1).rolling(3).mean()`. If the label looks ahead, shift it by that many rows."
)


class FutureFeatures(Check):
    name = "future_features"
    kind = "proof"
    claim = "no feature was computed from later rows"
    remedy = (
        "Compute each feature from its own and earlier rows: a trailing or expanding window, a causal filter, a lag, "
        "a forward fill, or the summary of the period before. Or drop it from the model."
    )
    expectation = "ExpectFeaturesToNotReadTheFuture"
    each_target = True
    drops = True
    can_hide_in = (Kind.NUMBER, Kind.TEXT, Kind.DURATION, Kind.WINDOW, Kind.OPAQUE)
    needs = ("time",)

    def measure(self, splits: Splits) -> Measurement:
        time_column = str(splits.policy.time)
        missing = count_missing(splits, {splits.times(time_column)[1][0]: time_column})
        features = [*scalar_features(splits), *features_of(splits, Kind.WINDOW)]
        if not features or missing.rows == splits.rows:
            summary = "The table has no feature that could be computed from later rows."
            return Measurement(found=False, applies=False, summary=summary, missing=missing)
        with quietly():
            culprits = [*_of_scalars(splits), *_weighed(splits, splits.policy.stream_columns, windows(splits))]
        cleared = (
            f"No trace of later rows is in the {count(len(features), 'feature')}, though values alone cannot show "
            "look-ahead whose source is not in the table."
        )
        seen = replace(blame(splits, culprits, cleared), missing=missing)
        if of_labels := [culprit for culprit in culprits if culprit.mechanism in ("own_label", "young_label")]:
            others = {culprit.column for culprit in culprits} - {culprit.column for culprit in of_labels}
            seen = replace(seen, cure=Cure(f"{_SHIFT_THE_TARGET} {self.remedy}" if others else _SHIFT_THE_TARGET))
        return seen


def _of_scalars(splits: Splits) -> list[LookAhead]:
    if not scalar_features(splits):
        return []
    declared = declared_keys(splits)
    main, rows = streams_of(splits, declared[0]), rows_of(splits, declared[0])
    # Where the table lists stream after stream, a shift that ignored the streams shows within them.
    interleaved = bool((rows[ROW].diff() == 1).sum() < rows.height / 2)
    keys = [Key(key, key == main.key or interleaved, main.features) for key in declared]
    found: list[LookAhead] = []
    for key, sequential, features in (*keys, *undeclared_keys(main)):
        needless = not sequential and rows.height < splits.rows and not len(steady_features(main))
        if needless or (streams := streams_of(splits, key)).starts.all():
            continue
        streams = streams if key in declared else replace(streams, features=features)
        own = [*summaries(streams)]
        if needs_whole_streams(streams):
            own += summaries(streams_of(splits, key, whole=True))
        if sequential and len(streams.row) > 8:
            own = [*fills(streams), *rolling(streams), *own]
            explained = {culprit.column for culprit in (*found, *own) if culprit.proven}
            own += filters(streams, explained)
            own += timed_windows(streams, {culprit.column for culprit in own if culprit.proven})
            own += young_labels(streams, {culprit.column for culprit in own}) if key == main.key else ()
        known = {culprit.column for culprit in found}
        found += _weighed(splits, key, (culprit for culprit in own if culprit.column not in known))
    return found


def _weighed(splits: Splits, key: tuple[str, ...], culprits: Iterable[LookAhead]) -> Iterator[LookAhead]:
    """Look-ahead within one side harms only a model that must work in real time. Later labels and lives harm any."""
    policy = splits.policy
    for culprit in sorted(culprits, key=lambda culprit: not culprit.proven):
        tells_outcome = culprit.mechanism == "share_of_life" or culprit.reads_labels
        if "future" in policy.goals or tells_outcome or not _keeps_to_one_side(splits, key):
            yield culprit
        # Each subject's own scale is a usual way to calibrate.
        elif culprit.mechanism != "entity_scaling":
            yield replace(culprit, proven=culprit.proven and not policy.goals)


def _keeps_to_one_side(splits: Splits, key: tuple[str, ...]) -> bool:
    def ask() -> bool:
        side = nw.col(PARTITION)
        ends = splits.frame(*splits.ids(*key)).group_by(splits.ids(*key)).agg(low=side.min(), high=side.max())
        return splits.collect(ends.filter(nw.col("low") < nw.col("high")).head(1)).is_empty()

    return bool(key) and splits.shared(("on one side", *key), ask)

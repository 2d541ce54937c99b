"""Features that were computed from later rows. A formula is claimed only where it gives the column's very values."""

from collections.abc import Iterator
from dataclasses import replace

from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.checks.columns.future_features.fills import fills
from sensorleak_dagster.checks.columns.future_features.rolling_ranks import rolling_ranks
from sensorleak_dagster.checks.columns.future_features.rolling_totals import rolling_deviations, rolling_means
from sensorleak_dagster.checks.columns.future_features.shifts import leads, leads_of_target
from sensorleak_dagster.checks.columns.future_features.streams import (
    MOST_VALUES_OF_LONG_GROUPS,
    Streams,
    keys_of,
    streams_of,
)
from sensorleak_dagster.checks.columns.future_features.summaries import needs_more_rows, summaries
from sensorleak_dagster.checks.counting import count_missing
from sensorleak_dagster.checks.culprits import Culprit, blame
from sensorleak_dagster.dataset.kinds import Kind
from sensorleak_dagster.dataset.numeric import numeric_features
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.stats.evidence import quietly
from sensorleak_dagster.wording import count


class FutureFeatures(Check):
    name = "future_features"
    kind = "proof"
    claim = "no feature was computed from later rows"
    remedy = (
        "Compute each feature from its own and earlier rows: a trailing or expanding window, a lag, a forward fill, "
        "or the summary of the period before."
    )
    expectation = "ExpectFeaturesToNotReadTheFuture"
    each_target = True
    can_hide_in = (Kind.NUMBER, Kind.WINDOW, Kind.OPAQUE)
    needs = ("time",)

    def measure(self, splits: Splits) -> Measurement:
        time_column = str(splits.policy.time)
        missing = count_missing(splits, {splits.times(time_column)[1][0]: time_column})
        features = numeric_features(splits)
        if not features or missing.rows == splits.rows:
            summary = "The table has no numeric feature to recompute."
            return Measurement(found=False, applies=False, summary=summary, missing=missing)
        culprits: list[Culprit] = []
        with quietly():
            for key in keys_of(splits):
                culprits += _examine(streams_of(splits, key))
        cleared = f"No formula that reads later rows gives the {count(len(features), 'numeric feature')}."
        return replace(blame(splits, culprits, cleared), missing=missing)


def _examine(streams: Streams) -> Iterator[Culprit]:
    if streams.sequential:
        for find in (fills, leads, leads_of_target, rolling_means, rolling_deviations, rolling_ranks):
            yield from find(streams)
    yield from summaries(streams)
    if needs_more_rows(streams):
        yield from summaries(Streams(streams.splits, streams.key, MOST_VALUES_OF_LONG_GROUPS))

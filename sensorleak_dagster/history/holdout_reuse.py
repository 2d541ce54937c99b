"""A held-out set that has been scored so often that models are being fitted to it."""

import numpy as np
import polars as pl

from sensorleak_dagster.charts import Bars, BarSeries
from sensorleak_dagster.checks.base import Affected, Measurement
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.history.base import HistoryCheck, Record
from sensorleak_dagster.history.fingerprints import Hashes
from sensorleak_dagster.history.store import SAMPLED_ROWS, Scoring
from sensorleak_dagster.wording import count


class HoldoutReuse(HistoryCheck):
    name = "holdout_reuse"
    claim = "the same held-out rows are not scored again and again"
    remedy = "Tune on a validation split, and take the final score on rows that no model has been scored on."
    reads_features = False

    def compare(self, splits: Splits, record: Record) -> Measurement:
        """A scoring counts if it took in at least half of the last split."""
        rows, allowed = record.ledger.test_rows, splits.policy.max_scorings
        shares = [_share_scored(rows, scoring) for scoring in record.scorings]
        counted = [
            (scoring.time, round(share, 3))
            for scoring, share in zip(record.scorings, shares, strict=True)
            if share >= 0.5
        ]
        exact = all(
            scoring.rows <= SAMPLED_ROWS or np.array_equal(scoring.sample, rows[:SAMPLED_ROWS])
            for scoring in record.scorings
        )
        size, times = int((record.ledger.rows["side"] == "test").sum()), len(counted)
        summary = (
            f"The held-out set of {count(size, 'row')} has been scored {count(times, 'time')}; "
            f"`max_scorings` allows {allowed:,}."
        )
        if not exact:
            summary += f" Its overlap with earlier sets was estimated from {SAMPLED_ROWS:,} rows of each."
        evidence = pl.DataFrame(
            counted, {"scored_at": pl.Datetime("us", "UTC"), "share_of_rows": pl.Float64}, orient="row"
        )
        return Measurement(
            found=times > allowed,
            summary=summary,
            affected=Affected(size if times > allowed else 0),
            metrics={"scorings": times},
            exact=exact,
            details=lambda limit: evidence[:limit],
            chart=(lambda: _chart(times, allowed)) if times > allowed else None,
        )


def _share_scored(rows: Hashes, scoring: Scoring) -> float:
    if scoring.rows > len(scoring.sample):
        # The sample holds every scored hash up to its last, and the hashes up to there are a random draw of any set.
        rows = rows[: np.searchsorted(rows, scoring.sample[-1], side="right")]
    return float(np.isin(rows, scoring.sample, assume_unique=True).mean()) if len(rows) else 0.0


def _chart(times: int, allowed: int) -> Bars:
    series = [BarSeries("allowed", "heldout", [allowed]), BarSeries("too many", "leak", [times - allowed])]
    return Bars("Scorings of this held-out set", "scorings", ["held-out set"], series, True)

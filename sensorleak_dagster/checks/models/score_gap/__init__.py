"""What a leak costs: the score on the given split against the score on honest ones."""

import math
from dataclasses import dataclass, replace

import polars as pl

from sensorleak_dagster.charts import Bars, BarSeries, Tone
from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.checks.counting import count_missing
from sensorleak_dagster.checks.identities import rows_per_id
from sensorleak_dagster.checks.models.forest import TREES
from sensorleak_dagster.checks.models.score_gap.trials import Trial, run_trial
from sensorleak_dagster.checks.models.scoring import CannotScore, Score, Task, is_estimator, require_model
from sensorleak_dagster.checks.roles.entity_overlap import EntityOverlap
from sensorleak_dagster.checks.roles.spatial_proximity import SpatialProximity
from sensorleak_dagster.checks.roles.temporal_order import TemporalOrder
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.splitting.roles import goals_to_meet
from sensorleak_dagster.wording import listing, verb

# A smaller gap changes no decision, however sure it is.
LEAST_GAP = 0.02
# A larger one is not called clean, however wide its interval.
LARGE_GAP = 0.1
_EXACT_CHECKS = {check.goal: check for check in (TemporalOrder, EntityOverlap, SpatialProximity)}
# The ends of a 90% interval, and so a one-sided test at 5%.
_QUANTILE, _NORMAL_QUANTILE = 0.95, 1.645
# Standard errors of the rows: enough that trying several roles raises few false alarms.
_SURE = 2.2


@dataclass(frozen=True)
class _Gap:
    """`low` and `high` bound the gap with 90% confidence. `unsure` if it is large, but the groups are too few."""

    trial: Trial
    size: float
    low: float
    high: float
    honest_margin: float
    found: bool
    unsure: bool


class ScoreGap(Check):
    name = "score_gap"
    kind = "sign"
    claim = "a model scores no better on this split than on splits that obey the policy"
    remedy = "Report the score of a split that obeys the policy"
    resplits = True
    expectation = "ExpectSplitsToNotInflateScores"
    needs = ("target",)

    def missing_role(self, policy: Policy) -> str | None:
        return super().missing_role(policy) or (None if goals_to_meet(policy) else "entity")

    def measure(self, splits: Splits) -> Measurement:
        require_model(self.model)
        goals = goals_to_meet(splits.policy)
        seen = {goal: _examine(splits, goal) for goal in goals}
        # Stated goals are met together. Without any, each role is held out in turn.
        turns: list[tuple[str, ...]] = [goals] if splits.policy.goals else [(goal,) for goal in goals]
        broken = [turn for turn in turns if any(seen[goal].found for goal in turn)]
        unclear = next((each for each in seen.values() if each.doubt or each.missing.rows), None)
        summary = "The split already obeys the policy, so there is no gap, and no model was fitted."
        result = Measurement(found=False, summary=summary)
        if broken or self.named:
            result = self._score(splits, broken or turns, bool(broken))
        if unclear and not broken:
            return replace(result, missing=unclear.missing, doubt=unclear.doubt)
        return result

    def _score(self, splits: Splits, turns: list[tuple[str, ...]], broken: bool) -> Measurement:
        gaps, doubts = [], []
        for goals in turns:
            try:
                task = Task(splits, self.model if is_estimator(self.model) else None)
                gaps.append(_gap(run_trial(task, goals, len(turns)), broken))
            except CannotScore as reason:
                doubts.append(f"No score {_held_out(splits.policy, goals)}. {reason}")
        doubt = next(iter(doubts), None)
        if not gaps:
            return Measurement(found=False, summary="" if broken else "The split obeys the policy.", doubt=doubt)
        gap = max(gaps, key=lambda each: (each.found, each.unsure, each.size))
        trial, held_out = gap.trial, _held_out(splits.policy, gap.trial.goals)
        if gap.unsure:
            doubt = "The honest score varies too much between so few groups to tell a leak from luck."
        return Measurement(
            found=gap.found,
            summary=_summary(task, gap, held_out, broken),
            columns=trial.distinctive,
            metrics={
                "given_score": trial.given.value,
                "random_score": trial.random.value,
                "honest_score": trial.honest.value,
                "train_score": trial.train.value,
                "gap": gap.size,
                "gap_low": gap.low,
                "gap_high": gap.high,
            },
            doubt=doubt,
            exact=False,
            details=lambda limit: _details(gaps)[:limit],
            chart=lambda: _chart(task, gap, held_out),
        )


def _examine(splits: Splits, goal: str) -> Measurement:
    """`found` if the last split breaks the goal by more than its tolerance."""
    if goal == "new_batches":
        batch = [str(splits.policy.batch)]
        rows, ids = rows_per_id(splits, batch), splits.ids(*batch)
        shared = (
            rows.filter(pair.is_heldout).join(rows.filter(pair.is_train), on=ids, how="semi")
            for pair in splits.pairs
            if not pair.middle
        )
        return Measurement(
            found=any(splits.collect(each.head(1)).height for each in shared),
            summary="",
            missing=count_missing(splits, dict(zip(ids, batch, strict=True))),
        )
    check = _EXACT_CHECKS[goal]()  # type: ignore[index]
    seen = check.measurement(splits)
    tolerated = seen.affected.rows <= (splits.policy.tolerances or {}).get(check.name, 0) * splits.heldout_rows
    return replace(seen, found=not (tolerated or seen.affected.middle_only))


def _gap(trial: Trial, broken: bool) -> _Gap:
    from scipy.special import stdtrit

    given, random, honest = trial.given, trial.random, trial.honest
    size = given.value - honest.value
    honest_margin = float(stdtrit(max(trial.clusters.max(), 1), _QUANTILE)) * honest.standard_error(trial.clusters)
    margin = math.hypot(_NORMAL_QUANTILE * given.standard_error(), honest_margin)
    # Both the given split and random ones must beat the honest ones, so that a lucky test set is no alarm.
    beaten = broken and all(
        score.value - honest.value > max(LEAST_GAP, _SURE * math.hypot(score.standard_error(), honest.standard_error()))
        for score in (given, random)
    )
    # A score that is no better than chance is not inflated, however much worse the honest one is.
    beaten = beaten and random.value > random.chance + LEAST_GAP
    unsure = beaten and margin >= size > LARGE_GAP
    return _Gap(trial, size, size - margin, size + margin, honest_margin, beaten and size > margin, unsure)


def _held_out(policy: Policy, goals: tuple[str, ...]) -> str:
    words = {
        "future": f"later {listing([policy.time])}",
        "new_entities": f"unseen {listing(policy.entity_columns)}",
        "new_locations": "unseen regions",
        "new_batches": f"unseen {listing([policy.batch])}",
    }
    return f"on {' and '.join(words[goal] for goal in goals)}"


def _summary(task: Task, gap: _Gap, held_out: str, broken: bool) -> str:
    trial = gap.trial
    model = f"A forest of {TREES} trees" if task.model is None else "The model"
    sentence = (
        f"{model} scores {trial.given.value:.2f} on this split {'but' if gap.found else 'and'} "
        f"{trial.honest.value:.2f} {held_out} ({task.metric}): a gap of {gap.size:.2f}, between {gap.low:.2f} and "
        f"{gap.high:.2f} with 90% confidence."
    )
    if gap.found and trial.distinctive:
        sentence += (
            f" {listing(trial.distinctive)} {verb(len(trial.distinctive), 'differs', 'differ')} most between groups."
        )
    elif not (gap.found or gap.unsure):
        is_small = "A gap this small may be chance." if gap.size > 0 else "The score is not inflated."
        sentence += f" {is_small}" if broken else " The split obeys the policy."
    return sentence


def _details(gaps: list[_Gap]) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "held_out": " and ".join(gap.trial.goals),
            "given_score": gap.trial.given.value,
            "random_score": gap.trial.random.value,
            "honest_score": gap.trial.honest.value,
            "gap": gap.size,
            "gap_low": gap.low,
            "gap_high": gap.high,
        }
        for gap in sorted(gaps, key=lambda each: -each.size)
    )


def _chart(task: Task, gap: _Gap, held_out: str) -> Bars:
    trial = gap.trial
    arms: list[tuple[str, Tone, Score, float]] = [
        (
            "this split",
            "leak" if gap.found else "heldout",
            trial.given,
            _NORMAL_QUANTILE * trial.given.standard_error(),
        ),
        (held_out.replace("`", ""), "train", trial.honest, gap.honest_margin),
    ]
    series = [
        BarSeries(
            f"{label}: {score.value:.2f}", tone, [score.value], [(score.value - margin, min(score.value + margin, 1))]
        )
        for label, tone, score, margin in arms
    ]
    return Bars("The claimed and the honest score, with 90% intervals", task.metric, [""], series)

"""Features that give the label away. It looks for a mechanism, since a good sensor can predict as well as a leak."""

from dataclasses import replace

from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.checks.columns.target_leakage.label_copies import copies
from sensorleak_dagster.checks.columns.target_leakage.labelled import MOST_ROWS, MOST_VALUES, Labelled
from sensorleak_dagster.checks.columns.target_leakage.mentions import mentions
from sensorleak_dagster.checks.columns.target_leakage.outcomes import filled_for_one_outcome, flags
from sensorleak_dagster.checks.columns.target_leakage.partial_copies import partial_copies
from sensorleak_dagster.checks.columns.target_leakage.sums import sums
from sensorleak_dagster.checks.culprits import Culprit, blame
from sensorleak_dagster.dataset.kinds import Kind, features_of
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.dataset.targets import target_of
from sensorleak_dagster.stats.evidence import quietly
from sensorleak_dagster.wording import count, quote

# A column is blamed for the first that fits.
_MECHANISMS = (copies, filled_for_one_outcome, sums, flags, mentions, partial_copies)
_READABLE = tuple(kind for kind in Kind if kind not in (Kind.EMPTY, Kind.OPAQUE))


class TargetLeakage(Check):
    name = "target_leakage"
    kind = "sign"
    claim = "no feature gives the label away"
    remedy = "Ask whether each such column has its value before the outcome is known. If not, drop it from the model."
    expectation = "ExpectFeaturesToNotRevealTarget"
    can_hide_in = (*_READABLE, Kind.OPAQUE)
    needs = ("target",)
    each_target = True
    drops = True

    def measure(self, splits: Splits) -> Measurement:
        target = target_of(splits)
        label = quote(target.column)
        itself = [Culprit(str(splits.policy.target), "copy", "{is} the target, and also among the features")]
        features = [column for column in features_of(splits, *_READABLE) if column != splits.policy.target]
        if not features:
            return replace(
                blame(splits, itself, f"The table has no feature that could give {label} away."), applies=False
            )
        if target.kind == "other":
            return _not_examined(splits, itself, f"{label} holds neither class labels nor single numbers.")
        rows = Labelled(splits, target, features, MOST_VALUES)
        if not len(rows.y) or rows.y.min() == rows.y.max():
            return _not_examined(splits, itself, f"{label} has fewer than two different values.")
        found = _culprits(rows)
        # A wide table gives few rows, which may lack the rare changes that tell a label's lag from its copy.
        if found and rows.sampled and rows.wanted < MOST_ROWS:
            suspects = list(dict.fromkeys(culprit.column for culprit in found))
            found = _culprits(Labelled(splits, target, suspects, 8 * MOST_VALUES))
        return blame(splits, itself + found, f"Nothing in the {count(len(features), 'feature')} gives {label} away.")


def _culprits(rows: Labelled) -> list[Culprit]:
    with quietly():
        return [culprit for find in _MECHANISMS for culprit in find(rows)]


def _not_examined(splits: Splits, culprits: list[Culprit], reason: str) -> Measurement:
    return replace(blame(splits, culprits, "The features were not compared with the target."), doubt=reason)

"""Features that give the label away. It looks for the mechanism: strength alone tells no leak from a good sensor."""

from dataclasses import replace

from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.checks.columns.target_leakage.label_copies import copies
from sensorleak_dagster.checks.columns.target_leakage.labelled import Labelled
from sensorleak_dagster.checks.columns.target_leakage.mentions import mentions
from sensorleak_dagster.checks.columns.target_leakage.outcomes import filled_for_one_outcome, flags
from sensorleak_dagster.checks.columns.target_leakage.sums import sums
from sensorleak_dagster.checks.culprits import Culprit, blame
from sensorleak_dagster.dataset.kinds import Kind
from sensorleak_dagster.dataset.recipes import is_nested
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.dataset.targets import target_of
from sensorleak_dagster.stats.evidence import quietly
from sensorleak_dagster.wording import count, quote

# A column is blamed for the first that fits.
_MECHANISMS = (copies, filled_for_one_outcome, sums, flags, mentions)


class TargetLeakage(Check):
    name = "target_leakage"
    kind = "sign"
    claim = "no feature gives the label away"
    remedy = (
        "Ask whether each such column has its value before the outcome is known. If not, drop it from the features, "
        "or list it in `ignore`."
    )
    expectation = "ExpectFeaturesToNotRevealTarget"
    each_target = True
    can_hide_in = tuple(kind for kind in Kind if kind is not Kind.EMPTY)
    needs = ("target",)

    def measure(self, splits: Splits) -> Measurement:
        target = target_of(splits)
        label = quote(target.column)
        itself = [Culprit(target.column, "copy", "{is} the target, and also among the features")]
        dtypes = splits.dtypes(*splits.features)
        features = [column for column, dtype in dtypes.items() if column != target.column and not is_nested(dtype)]
        if not features:
            return replace(
                blame(splits, itself, f"The table has no feature that could give {label} away."), applies=False
            )
        if target.kind == "other":
            return _not_examined(splits, itself, f"{label} holds neither class labels nor single numbers.")
        rows = Labelled(splits, target, features)
        if not len(rows.y) or rows.y.min() == rows.y.max():
            return _not_examined(splits, itself, f"{label} has fewer than two different values.")
        with quietly():
            found = [culprit for find in _MECHANISMS for culprit in find(rows)]
        return blame(
            splits, itself + found, f"No sign that any of {count(len(features), 'feature')} gives {label} away."
        )


def _not_examined(splits: Splits, culprits: list[Culprit], reason: str) -> Measurement:
    return replace(blame(splits, culprits, "The features were not compared with the target."), doubt=reason)

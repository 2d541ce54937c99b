"""Subjects or devices that nobody declared, which span the splits and show in the features."""

import narwhals as nw

from sensorleak_dagster.charts import Bars, BarSeries
from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.checks.counting import ROWS
from sensorleak_dagster.checks.rows.hidden_groups.recognition import Recognition, Search
from sensorleak_dagster.checks.spanning import GROUP, Spanning
from sensorleak_dagster.dataset.kinds import Kind, features_of
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.finding import Cure
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.stats.evidence import least_evidence
from sensorleak_dagster.wording import count, listing, quote

# This many of the likeliest groupings get the full test at once, and the others if they pass a screen.
_UNSCREENED = 8


class HiddenGroups(Check):
    name = "hidden_groups"
    kind = "sign"
    claim = "no undeclared subject or device is on both sides"
    remedy = (
        "If the model must work for new groups, put the group in a column, list it in `entity`, and split again. "
        "If it is a plain category, accept this finding."
    )
    expectation = "ExpectSplitsToShareNoHiddenGroups"
    can_hide_in = (Kind.NUMBER, Kind.WINDOW, Kind.OPAQUE)

    def exemption(self, policy: Policy) -> str | None:
        return "This is allowed, as the only goal is `future`." if policy.goals == ("future",) else None

    def measure(self, splits: Splits) -> Measurement:
        if not features_of(splits, Kind.NUMBER, Kind.WINDOW):
            summary = "The table has no numeric feature that could give a group away."
            return Measurement(found=False, applies=False, summary=summary)
        search = Search(splits)
        if not (tried := search.groupings):
            summary = "No undeclared column could name subjects or devices."
            return Measurement(found=False, applies=False, summary=summary)
        suspects = [each for at, each in enumerate(tried) if at < _UNSCREENED or each.named or search.is_suspect(each)]
        # Half of the error budget goes to the few groupings that look like ids.
        tests = {False: 2 * len(tried), True: 2 * sum(each.like_id for each in tried)}
        seen = filter(None, map(search.recognition, suspects))
        if found := [each for each in seen if each.evidence >= least_evidence(tests[each.grouping.like_id])]:
            # An attribute of a subject, such as a height, is recognized a little less often than the subject is.
            return _found(splits, max(found, key=lambda one: (one.grouping.named, one.own_share - one.chance_share)))
        names = listing(dict.fromkeys(grouping.column for grouping in tried), 3)
        return Measurement(found=False, summary=f"No group in {names} that is on both sides shows in the features.")


def _hold_out(column: str, policy: Policy) -> Cure:
    entity = [*policy.to_dict().get("entity", []), column]
    advice = f"If the model must work for new groups, list {quote(column)} in `entity`, and hold out whole ones"
    return Cure(advice, resplit=True, goal="new_entities", field="entity", settings={"entity": entity})


def _found(splits: Splits, best: Recognition) -> Measurement:
    column = best.grouping.column
    frame, label = splits.frame(column), quote(column)
    if best.grouping.pattern:
        frame = splits.engine.rewrite(frame, column, best.grouping.groups)
        label = f"the part of {label} that is {quote(best.example[0])} in {quote(best.example[1])}"
    spanning = Spanning(splits, frame.rename({column: GROUP}).group_by(PARTITION, GROUP).agg(nw.len().alias(ROWS)))
    summary = (
        f"{count(spanning.groups, 'group')} in {label} {spanning.predicate}, and the features give them away: the "
        f"nearest train row is of the same group {best.own_share:.0%} of the time, against {best.chance_share:.1%} "
        "by chance."
    )
    own, chance = [100 * best.own_share], [100 * best.chance_share]
    series = [BarSeries("found", "leak", own), BarSeries("by chance", "train", chance)]
    return Measurement(
        found=True,
        summary=summary,
        affected=spanning.affected,
        columns=[column],
        metrics={"shared_groups": spanning.groups, "own_share": best.own_share, "chance_share": best.chance_share},
        cure=None if best.grouping.pattern else _hold_out(column, splits.policy),
        details=spanning.details,
        chart=lambda: Bars("The nearest train row is of the same group", "% of held-out rows", [column], series),
    )

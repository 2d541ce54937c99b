"""The one place where a measurement becomes a status and a severity."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral

from polars.exceptions import PanicException

from sensorleak_dagster.acceptance import acceptance
from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.checks.coverage import cover
from sensorleak_dagster.checks.each_target import measure_each_target
from sensorleak_dagster.checks.extracts import extract
from sensorleak_dagster.checks.roles.temporal_order import TemporalOrder
from sensorleak_dagster.dataset.local_copy import nearest_copy
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.finding import EVIDENCE_ROWS, Coverage, Cure, Finding, Status, plain_cell
from sensorleak_dagster.policy import Policy, Severity
from sensorleak_dagster.wording import cause, count, listing, original, verb

logger = logging.getLogger("sensorleak_dagster")
# A panic inside Polars is not an `Exception`.
CRASHES = (Exception, PanicException)
_FORECAST_WITH_HORIZON = (
    "This is allowed: a forecast's inputs may look back into train, and the labels are a horizon apart."
)


def run_checks(splits: Splits, checks: Sequence[Check], *, raise_bad_input: bool = False) -> Iterator[Finding]:
    """One finding for each check. A check that fails to run is `unchecked`, and the others go on."""
    for check in checks:
        try:
            nearest = nearest_copy(splits, check.samples_every_row)
            finding = judge(check, measure_each_target(check, nearest), nearest)
        except LeakageInputError as error:
            if raise_bad_input:
                raise
            finding = unchecked(check, splits.policy, error, splits.heldout_rows)
        except CRASHES as error:
            logger.exception("The check %s crashed.", check.name)
            finding = unchecked(check, splits.policy, error, splits.heldout_rows)
        yield finding


def _is_forecast(splits: Splits) -> bool:
    """Whether the goal is `future` and the splits are in time order."""
    if "future" not in splits.policy.goals:
        return False
    order = TemporalOrder().measurement(splits)
    return not (order.found or order.doubt or order.missing.whole_side) and (
        not order.missing.rows or splits.policy.on_missing == "skip"
    )


def judge(check: Check, seen: Measurement, splits: Splits) -> Finding:
    """Apply coverage, the goals and the tolerance to what a check saw."""
    policy = splits.policy
    coverage, unread = cover(check, seen, splits)
    looks_back = check.looks_back and _is_forecast(splits)
    allowed_by_goal = check.exemption(policy) or (_FORECAST_WITH_HORIZON if looks_back and policy.horizon else None)
    cure_for_doubt = _cure_for_doubt(seen, policy)
    places = {
        original(place): splits.given_name(column)
        for column in seen.columns
        for place in seen.places.get(column) or [column]
    }
    accepted = acceptance(policy, check.name, seen.affected.rows, places)
    harmless = seen.excuse or _within_tolerance(check, seen, splits)
    remarks = [_sample_remark(seen, coverage, splits), _missing_remark(seen, policy), seen.doubt]
    remarks.append(unread.sentence if unread else None)
    severity, until = check.severity(policy), None
    cure = seen.cure or Cure(check.remedy, check.resplits, check.goal, drop=check.drops)
    columns = seen.columns if seen.found else seen.missing.columns

    status: Status
    if allowed_by_goal and (seen.found or cure_for_doubt or unread):
        # Whatever the unexamined rows or columns hold, the policy would allow it.
        status = "allowed"
        remarks.append(allowed_by_goal)
    elif seen.found and not (harmless or accepted.holds):
        status = "leak"
        remarks.append(accepted.sentence)
        reason = _reason_to_only_warn(check, seen, looks_back)
        # Rows that were not examined may hold a worse leak, which must not be reported more mildly.
        if not cure_for_doubt and (reason or not seen.proven):
            severity = "warn"
            remarks.append(reason)
    elif cure_for_doubt:
        status, cure = "unchecked", cure_for_doubt
    elif unread:
        status, severity, cure, columns = "unchecked", "warn", unread.cure, unread.columns
    elif seen.found:
        status, until = "allowed", None if harmless else accepted.until
        remarks.append(harmless or accepted.sentence)
    else:
        status = "clean"

    examined_nothing = not seen.found and (seen.missing.whole_side or (unread and not seen.applies))
    examples = seen.details(EVIDENCE_ROWS).head(EVIDENCE_ROWS).to_dicts() if seen.found and seen.details else []
    evidence = [{name: plain_cell(value) for name, value in row.items()} for row in examples]
    metrics = {**seen.metrics, **({"missing_rows": seen.missing.rows} if seen.missing.rows else {})}
    return Finding(
        check=check.name,
        status=status,
        severity=(policy.severities or {}).get(check.name, severity),
        summary=" ".join(filter(None, [None if examined_nothing else seen.summary, *remarks])),
        remedy=str(cure),
        affected_rows=int(seen.affected.rows),
        heldout_rows=int(seen.affected.out_of or splits.heldout_rows),
        columns=list(dict.fromkeys(map(splits.given_name, columns))),
        places=list(places) if seen.found else [],
        metrics={name: _plain_number(value) for name, value in metrics.items() if math.isfinite(value)},
        evidence=evidence,
        exact=seen.exact and not seen.reads.thinned,
        coverage=replace(coverage, applies=coverage.applies or status != "clean"),
        cure=cure,
        accepted_until=until,
        _extract=lambda: extract(seen, splits, evidence),
        _details=seen.details,
        _chart=seen.chart,
    )


def unchecked(check: Check, policy: Policy, error: BaseException, heldout_rows: int = 0) -> Finding:
    """The finding of a check that could not examine the data."""
    return not_examined(check.name, check.severity(policy), error, heldout_rows)


def not_examined(name: str, severity: Severity, error: BaseException, heldout_rows: int = 0) -> Finding:
    """`unchecked`, for whatever is no `Check`."""
    if isinstance(error, LeakageInputError):
        summary = f"Not examined. {error}"
        cure = Cure("Fix the data or the policy as described, and audit again.", field=error.field)
    else:
        summary = f"Not examined, because of {cause(error)}."
        cure = Cure("See the log for the traceback. If the data is as the policy describes, report this as a bug.")
    return Finding(
        check=name,
        status="unchecked",
        severity=severity,
        summary=summary,
        remedy=str(cure),
        heldout_rows=heldout_rows,
        cure=cure,
    )


def _plain_number(value: float) -> float:
    return int(value) if isinstance(value, Integral) else float(value)


def _within_tolerance(check: Check, seen: Measurement, splits: Splits) -> str | None:
    """The tolerance is a share of the rows in which the leak could have been seen."""
    tolerance, affected = (splits.policy.tolerances or {}).get(check.name, 0), seen.affected
    examined = (affected.out_of or splits.heldout_rows - seen.missing.heldout_rows) * affected.seen_share
    tolerated = affected.rows > 0 and min(affected.rows / max(examined, 1), 1) <= tolerance
    return f"That is within the tolerance of {tolerance * 100:g}%." if tolerated else None


def with_guessed_role(finding: Finding, *, shown_by_values: bool) -> Finding:
    """A finding that rests on a guessed role fails only where the values bear it out, and then only warns."""
    # A check that examined nothing has crashed, whatever the roles.
    if finding.passed or (finding.status == "unchecked" and (shown_by_values or not finding.coverage.rows)):
        return replace(finding, severity="warn")
    if shown_by_values:
        return replace(finding, severity="warn", summary=f"{finding.summary} The role was inferred.")
    remark = "This is allowed, as the role was only inferred and no other check confirms it."
    return replace(finding, status="allowed", severity="warn", summary=f"{finding.summary} {remark}")


def _reason_to_only_warn(check: Check, seen: Measurement, looks_back: bool) -> str | None:
    if looks_back:
        return "A forecast's inputs may look back into train; set `horizon` to confirm that its labels do not."
    if check.kind == "goal" and seen.affected.middle_only:
        return "The last split is not affected."
    return None


def _cure_for_doubt(seen: Measurement, policy: Policy) -> Cure | None:
    """What the user must do before the rows can be cleared."""
    advice = ["Fix what the summary names, and audit again."] if seen.doubt else []
    may_skip = seen.missing.rows > 0 and policy.on_missing == "unchecked" and not seen.missing.whole_side
    if seen.missing.whole_side:
        advice.append(f"Fill in {listing(seen.missing.columns)}.")
    elif may_skip:
        advice.append(f'Fill in {listing(seen.missing.columns)}, or set `on_missing` to "skip" to leave such rows out.')
    return Cure(" ".join(advice), field="on_missing" if may_skip else None) if advice else None


def _sample_remark(seen: Measurement, coverage: Coverage, splits: Splits) -> str | None:
    if seen.reads.thinned and seen.applies and coverage.rows < splits.rows:
        return f"A sample of {coverage.rows:,} of the {splits.rows:,} rows was examined."
    return None


def _missing_remark(seen: Measurement, policy: Policy) -> str | None:
    rows = seen.missing.rows
    if not rows:
        return None
    lack = f"{count(rows, 'row')} {verb(rows, 'has', 'have')} a null in {listing(seen.missing.columns)}"
    if seen.missing.whole_side:
        return f"{lack}, which leaves a whole side with nothing to examine."
    return (
        f"{lack} and {verb(rows, 'was', 'were')} left out."
        if policy.on_missing == "skip"
        else f"{lack} and could not be checked."
    )

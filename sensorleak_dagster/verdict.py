"""The one place where a measurement becomes a status and a severity."""

import logging
import math
from collections.abc import Iterator, Sequence
from numbers import Integral

from polars.exceptions import PanicException

from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.checks.roles.temporal_order import TemporalOrder
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.finding import EVIDENCE_ROWS, Finding, Status, plain_cell
from sensorleak_dagster.policy import Policy, Severity
from sensorleak_dagster.wording import cause, count, listing, original, verb

logger = logging.getLogger("sensorleak_dagster")
# A panic inside Polars is not an `Exception`.
CRASHES = (Exception, PanicException)


def run_checks(splits: Splits, checks: Sequence[Check], *, raise_bad_input: bool = False) -> Iterator[Finding]:
    """One finding for each check. A check that fails to run is `unchecked`, and the others go on."""
    for check in checks:
        try:
            seen = check.measurement(splits)
            forecasting = check.looks_back and _is_forecast(splits)
            finding = judge(check, seen, splits.policy, splits.heldout_rows, forecasting=forecasting)
        except LeakageInputError as error:
            if raise_bad_input:
                raise
            finding = unchecked(check, splits.policy, error, splits.heldout_rows)
        except CRASHES as error:
            logger.exception("The check %s crashed.", check.name)
            finding = unchecked(check, splits.policy, error, splits.heldout_rows)
        yield finding


def _is_forecast(splits: Splits) -> bool:
    if "future" not in splits.policy.goals:
        return False
    order = TemporalOrder().measurement(splits)
    return not (order.found or order.doubt or order.missing.whole_side) and (
        not order.missing.rows or splits.policy.on_missing == "skip"
    )


def judge(check: Check, seen: Measurement, policy: Policy, heldout_rows: int, *, forecasting: bool = False) -> Finding:
    """`forecasting` tells that the goal is `future` and that the splits are in time order."""
    looks_back = check.looks_back and forecasting
    heldout_rows = seen.affected.out_of or heldout_rows
    excuse = seen.excuse or _excuse_by_goal(check, policy, looks_back)
    doubts = _doubts(seen, policy)
    tolerance = (policy.tolerances or {}).get(check.name, 0)
    tolerated = seen.affected.rows > 0 and seen.affected.rows / heldout_rows <= tolerance
    remarks = [_missing_remark(seen, policy), seen.doubt]
    severity, remedy = seen.severity or check.severity(policy), seen.remedy or check.remedy

    status: Status
    if excuse and (seen.found or doubts):
        status = "allowed"
        remarks.append(excuse)
    elif seen.found and not tolerated:
        status = "leak"
        if reason := _reason_to_only_warn(check, seen, looks_back, doubts):
            severity = "warn"
            remarks.append(reason)
    elif doubts:
        status, remedy = "unchecked", " ".join(doubts)
    elif seen.found:
        status = "allowed"
        remarks.append(f"That is within the tolerance of {tolerance * 100:g}%.")
    else:
        status = "clean"

    examples = seen.details(EVIDENCE_ROWS).head(EVIDENCE_ROWS).to_dicts() if seen.found and seen.details else []
    metrics = {**seen.metrics, **({"missing_rows": seen.missing.rows} if seen.missing.rows else {})}
    return Finding(
        check=check.name,
        status=status,
        severity=_stated(check, policy, severity),
        summary=" ".join(
            filter(None, [None if seen.missing.whole_side and not seen.found else seen.summary, *remarks])
        ),
        remedy=remedy,
        affected_rows=int(seen.affected.rows),
        heldout_rows=int(heldout_rows),
        columns=list(map(original, seen.columns if seen.found else seen.missing.columns)),
        metrics={name: _plain_number(value) for name, value in metrics.items() if math.isfinite(value)},
        evidence=[{name: plain_cell(value) for name, value in row.items()} for row in examples],
        exact=seen.exact,
        _details=seen.details,
        _chart=seen.chart,
    )


def unchecked(check: Check, policy: Policy, error: BaseException, heldout_rows: int = 0) -> Finding:
    """The finding of a check that could not examine the data."""
    return not_examined(check.name, check.severity(policy), error, heldout_rows)


def not_examined(name: str, severity: Severity, error: BaseException, heldout_rows: int = 0) -> Finding:
    """`unchecked`, for whatever is no `Check`."""
    if isinstance(error, LeakageInputError):
        summary, remedy = f"Not examined. {error}", "Fix the data or the policy as described, and audit again."
    else:
        summary = f"Not examined, because of {cause(error)}."
        remedy = "See the log for the traceback. If the data is as the policy describes, report this as a bug."
    return Finding(
        check=name, status="unchecked", severity=severity, summary=summary, remedy=remedy, heldout_rows=heldout_rows
    )


def _plain_number(value: float) -> float:
    return int(value) if isinstance(value, Integral) else float(value)


def _stated(check: Check, policy: Policy, severity: Severity) -> Severity:
    return (policy.severities or {}).get(check.name, severity)


def _excuse_by_goal(check: Check, policy: Policy, looks_back: bool) -> str | None:
    if check.kind == "goal" and policy.goals and check.goal not in policy.goals:
        return f"This is allowed, as `{check.goal}` is not among the goals."
    if looks_back and policy.horizon:
        return "This is allowed: a forecast's inputs may look back into train, and the labels are a horizon apart."
    return None


def _reason_to_only_warn(check: Check, seen: Measurement, looks_back: bool, doubts: list[str]) -> str | None:
    if doubts:
        # Rows that were not examined may hold a worse leak, and that must not be reported more mildly.
        return None
    if looks_back:
        return "A forecast's inputs may look back into train; set `horizon` to confirm that its labels do not."
    if check.kind == "goal" and seen.affected.middle_only:
        return "The last split is not affected."
    return None


def _doubts(seen: Measurement, policy: Policy) -> list[str]:
    """What the user must do before the data can be cleared."""
    doubts = ["Settle what the summary names, and audit again."] if seen.doubt else []
    if seen.missing.whole_side:
        doubts.append(f"Fill in {listing(seen.missing.columns)}.")
    elif seen.missing.rows and policy.on_missing == "unchecked":
        doubts.append(f'Fill in {listing(seen.missing.columns)}, or set `on_missing="skip"` to leave such rows out.')
    return doubts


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
        else f"{lack} and cannot be cleared."
    )

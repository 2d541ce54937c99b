"""Findings as plain text."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from textwrap import fill, indent

from sensorleak_dagster.finding import NOT_NEEDED, Cell, Finding
from sensorleak_dagster.next_steps import NextStep
from sensorleak_dagster.wording import count, listing

WIDTH = 100
NOT_APPLICABLE = "not applicable"
_WORST_FIRST = ("leak", "unchecked", "allowed", "clean", NOT_APPLICABLE)


def verdict_line(findings: Sequence[Finding], not_run: Collection[str] = ()) -> str:
    """For example "Failed: 2 of 5 checks (2 leak, 3 clean). 4 more did not run."."""
    tally = Counter(map(status_name, findings))
    parts = [f"{tally[status]} {status}" for status in _WORST_FIRST if tally[status]]
    failed, checks = sum(not finding.passed for finding in findings), count(len(findings), "check")
    others = f" {len(not_run)} more did not run." if not_run else ""
    if failed:
        return f"Failed: {failed} of {checks} ({', '.join(parts)}).{others}"
    return f"Passed: {checks}, {', '.join(parts)}.{others}"


def status_name(finding: Finding) -> str:
    """The status, or "not applicable" where the data cannot have the leak."""
    return finding.status if finding.coverage.applies else NOT_APPLICABLE


def status_label(finding: Finding) -> str:
    """`status_name`, with the severity where it matters."""
    return status_name(finding) if finding.passed else f"{finding.status} ({finding.severity})"


def worst_first(findings: Sequence[Finding]) -> list[Finding]:
    """Errors, warnings, allowed findings, clean ones, then those that do not apply."""
    return sorted(findings, key=lambda f: _WORST_FIRST.index(status_name(f)) if f.passed else f.severity != "error")


def coverage_line(finding: Finding) -> str:
    """For example "Examined 600 rows in 3 columns. Skipped `note` (holds text)."."""
    coverage, by_reason = finding.coverage, defaultdict(list)
    for column, reason in coverage.skipped.items():
        if reason != NOT_NEEDED:
            by_reason[reason].append(column)
    skipped = "; ".join(f"{listing(columns, 3)} ({reason})" for reason, columns in by_reason.items())
    examined = f"Examined {count(coverage.rows, 'row')} in {count(len(coverage.columns), 'column')}."
    return " ".join(filter(None, [examined if coverage.columns else None, skipped and f"Skipped {skipped}."]))


def not_run_line(not_run: Mapping[str, str]) -> str:
    """The checks that did not run, grouped by the role that they need."""
    groups = [
        f"{', '.join(check for check in not_run if not_run[check] == role)} (no `{role}`)"
        for role in dict.fromkeys(not_run.values())
    ]
    return f"Not run: {'; '.join(groups)}."


def cell_text(value: Cell) -> str:
    """A fraction has four digits. A larger number keeps ten, since it may be a time or a coordinate."""
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1 else f"{value:.10g}"
    return "" if value is None else str(value)


def said_once(findings: Sequence[Finding]) -> list[Finding]:
    """Worst first, with one finding for all the checks that the same cause has stopped."""
    alike: dict[object, list[Finding]] = {}
    for finding in worst_first(findings):
        alike.setdefault(finding.summary if finding.status == "unchecked" else finding.check, []).append(finding)
    return [replace(group[0], check=", ".join(each.check for each in group)) for group in alike.values()]


def acceptance_line(finding: Finding) -> str | None:
    """The entry that accepts a leak, as it is written in Python and in YAML alike."""
    return json.dumps(finding.acceptance, ensure_ascii=False) if finding.acceptance else None


def step_title(number: int, steps: Sequence[NextStep]) -> str:
    return "Next step" if len(steps) == 1 else f"Step {number} of {len(steps)}"


def report_text(
    findings: Sequence[Finding], steps: Sequence[NextStep], not_run: Mapping[str, str], notes: Sequence[str]
) -> str:
    lines = [verdict_line(findings, not_run)]
    for number, step in enumerate(steps, 1):
        lines += [
            "",
            fill(f"{step_title(number, steps)}: {step}", WIDTH, subsequent_indent="  ", break_on_hyphens=False),
        ]
        lines += [indent(step.code, "    ")] if step.code else []
    for finding in said_once(findings):
        lines += ["", f"{finding.check}: {status_label(finding)}", _indented(finding.summary)]
        if entry := acceptance_line(finding):
            lines += [_indented(f"Remedy: {finding.remedy}"), f"  To accept it, add to `accepted`: {entry}"]
    closing = [*notes, not_run_line(not_run)] if not_run else notes
    return "\n".join(lines + [f"\n{fill(line, WIDTH)}" for line in closing])


def _indented(sentence: str) -> str:
    return fill(sentence, WIDTH, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)

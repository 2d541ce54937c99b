"""Findings as plain text."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from textwrap import fill

from sensorleak_dagster.finding import Finding
from sensorleak_dagster.wording import count

WIDTH = 100


def verdict_line(findings: Sequence[Finding], not_run: Collection[str] = ()) -> str:
    """For example "Failed: 5 checks, 2 leak, 3 clean. 4 more did not run."."""
    tally = Counter(finding.status for finding in findings)
    parts = [f"{tally[status]} {status}" for status in ("leak", "unchecked", "allowed", "clean") if tally[status]]
    verdict = "Passed" if all(finding.passed for finding in findings) else "Failed"
    others = f" {len(not_run)} more did not run." if not_run else ""
    return f"{verdict}: {count(len(findings), 'check')}, {', '.join(parts)}.{others}"


def status_label(finding: Finding) -> str:
    """The status, with the severity where it matters."""
    return finding.status if finding.passed else f"{finding.status} ({finding.severity})"


def worst_first(findings: Sequence[Finding]) -> list[Finding]:
    """Errors, warnings, allowed findings, then clean ones."""
    return sorted(findings, key=lambda f: (f.passed, f.status == "clean", not f.passed and f.severity != "error"))


def not_run_line(not_run: Mapping[str, str]) -> str:
    """The checks that did not run, grouped by the role that they need."""
    groups = [
        f"{', '.join(check for check in not_run if not_run[check] == role)} (no `{role}`)"
        for role in dict.fromkeys(not_run.values())
    ]
    return f"Not run: {'; '.join(groups)}."


def report_text(findings: Sequence[Finding], not_run: Mapping[str, str], notes: Sequence[str]) -> str:
    lines = [verdict_line(findings, not_run)]
    for finding in worst_first(findings):
        lines += ["", f"{finding.check}: {status_label(finding)}", _indented(finding.summary)]
        if not finding.passed:
            lines.append(_indented(f"Remedy: {finding.remedy}"))
    closing = [*notes, not_run_line(not_run)] if not_run else notes
    return "\n".join(lines + [f"\n{fill(line, WIDTH)}" for line in closing])


def _indented(sentence: str) -> str:
    return fill(sentence, WIDTH, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)

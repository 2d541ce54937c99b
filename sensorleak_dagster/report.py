"""The findings of one audit."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sensorleak_dagster.errors import suggest
from sensorleak_dagster.finding import Finding
from sensorleak_dagster.next_steps import DataForm, NextStep, next_steps
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.render.text import report_text


@dataclass(frozen=True, repr=False)
class Report:
    """`not_run` maps each check that lacked a role to that role; `notes` says what was left out."""

    findings: list[Finding]
    not_run: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    policy: Policy | None = field(default=None, compare=False)
    form: DataForm | None = field(default=None, compare=False)

    @property
    def passed(self) -> bool:
        """True only if every check examined the data and found nothing that the policy forbids."""
        return all(finding.passed for finding in self.findings)

    @property
    def next_steps(self) -> list[NextStep]:
        """The failed findings grouped by their cure, worst first."""
        return next_steps(self.findings, self.policy, self.form)

    def __getitem__(self, check: str) -> Finding:
        for finding in self.findings:
            if finding.check == check:
                return finding
        if check in self.not_run:
            raise KeyError(f"{check} did not run: it needs `{self.not_run[check]}`.")
        raise KeyError(f"No finding for {check!r}. {suggest(check, [finding.check for finding in self.findings])}")

    def __contains__(self, check: object) -> bool:
        return any(finding.check == check for finding in self.findings)

    def __bool__(self) -> bool:
        # Otherwise `assert audit(...)` would pass on any data.
        return self.passed

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON."""
        return {
            "passed": self.passed,
            "findings": [finding.to_dict() for finding in self.findings],
            "not_run": dict(self.not_run),
            "notes": list(self.notes),
        }

    def to_html(self, path: str | os.PathLike[str], *, title: str | None = None) -> Path:
        """Write one page that needs no network, and give its absolute path. `title` says what was audited."""
        from sensorleak_dagster.render.html import render, save

        return save(render("page.html", report=self, title=title), path)

    def _repr_html_(self) -> str:
        from sensorleak_dagster.render.html import render

        return render("report.html", report=self)

    def __repr__(self) -> str:
        return report_text(self.findings, self.next_steps, self.not_run, self.notes)

"""A finding as Dagster shows it."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import dagster as dg

from sensorleak_dagster.finding import Cell, Cure, Finding
from sensorleak_dagster.next_steps import NextStep, next_steps
from sensorleak_dagster.policy import Severity
from sensorleak_dagster.render.markdown import markdown, sentence_parts
from sensorleak_dagster.render.text import (
    acceptance_line,
    coverage_line,
    said_once,
    status_label,
    verdict_line,
    worst_first,
)
from sensorleak_dagster.verdict import CRASHES
from sensorleak_dagster.wording import quote

T = TypeVar("T")
logger = logging.getLogger("sensorleak_dagster")
# The name of the one check that holds all findings of a split.
COMBINED = "leakage"
# The metadata entries from which alerts are made.
FINDING, FINDINGS, AUDITED = "finding", "findings", "audited"
_LARGEST_EXACT_IN_A_BROWSER = 2**53
# What fits beside the list of checks in a window of 1280 pixels.
_TABLE_PX = 610
# What Markdown would act on in the middle of a line. An underscore inside a word is harmless.
_LIVE = re.compile(r"[\\`*\[\]<>&~|$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)


@dataclass(frozen=True)
class CheckResult:
    """The result of the check `name`, on no asset yet. `examined` is false while a side does not exist."""

    name: str
    passed: bool
    severity: Severity
    sentence: str
    remedy: str = ""
    picture: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    examined: bool = True
    # Worst first. There is none behind the result of one of GX's own expectations.
    findings: Sequence[Finding] = ()

    @property
    def is_error(self) -> bool:
        return not self.passed and self.severity == "error"

    @property
    def text(self) -> str:
        return f"{self.sentence} Remedy: {self.remedy}" if self.remedy else self.sentence

    def for_dagster(self, *, partitioned: bool, audited: str) -> dg.AssetCheckResult:
        """A check's Partitions tab shows the description as plain text, so there the picture goes in the metadata."""
        metadata = {**self.metadata, AUDITED: audited}
        picture = self.picture and f"![Picture of the finding]({self.picture})"
        if partitioned:
            description = _plain(self.text)
            metadata |= {"picture": dg.MetadataValue.md(picture)} if picture else {}
        else:
            # The UI folds a long description. A line break leaves more room for the picture than a paragraph would.
            lines = [markdown(self.sentence), *([f"**Remedy:** {markdown(self.remedy)}"] if self.remedy else [])]
            description = "\n\n".join(filter(None, ["  \n".join(lines), picture]))
        severity = dg.AssetCheckSeverity[self.severity.upper()]
        return dg.AssetCheckResult(passed=self.passed, severity=severity, description=description, metadata=metadata)


def check_result(finding: Finding, notes: Sequence[str] = (), metadata: Mapping[str, Any] | None = None) -> CheckResult:
    """`notes` say what the audit left out."""
    entries: dict[str, Any] = {"status": finding.status, FINDING: dg.MetadataValue.json(finding.to_dict())}
    entries |= {name: _rounded(value) for name, value in finding.metrics.items()}
    # A zero would be plotted as if it had been measured, though the check counts no rows or could not.
    if finding.affected_rows or finding.status == "clean":
        entries |= {"affected_rows": finding.affected_rows, "heldout_rows": finding.heldout_rows}
    if finding.evidence:
        extract = _unless_it_crashes(Finding.extract, finding) or replace(finding, _extract=None).extract()
        entries |= {"evidence": table(_narrowed(extract.rows)), "evidence_shown": extract.share}
    texts = {"coverage": coverage_line(finding), "to_accept": acceptance_line(finding)}
    return CheckResult(
        name=finding.check,
        passed=finding.passed,
        severity=finding.severity,
        sentence=" ".join([*["Not applicable."] * (not finding.coverage.applies), finding.summary, *notes]),
        remedy="" if finding.passed else finding.remedy,
        picture=_unless_it_crashes(_picture, finding),
        metadata={**entries, **{name: text for name, text in texts.items() if text}, **(metadata or {})},
        findings=[finding],
    )


def combined_result(
    name: str, findings: Sequence[Finding], notes: Sequence[str], metadata: Mapping[str, Any]
) -> CheckResult:
    """One result for several findings. The worst gives its status, picture and evidence."""
    findings = worst_first(sorted(findings, key=lambda finding: finding.status != "leak"))
    worst, steps = check_result(findings[0]), next_steps(findings, None)
    rows: list[dict[str, Cell]] = [
        {"check": each.check, "status": status_label(each), "finding": _told(each)} for each in said_once(findings)
    ]
    entries = {"status": findings[0].status, "checks": table(rows), FINDING: worst.metadata[FINDING]}
    entries[FINDINGS] = dg.MetadataValue.json([finding.to_dict() for finding in findings])
    if worst.passed:
        worst = replace(worst, sentence="", picture=None)
    else:
        entries |= {key: value for key, value in worst.metadata.items() if key.startswith("evidence")}
        remedy = " Then: ".join(map(_advice, steps))
        worst = replace(worst, sentence=f"{quote(findings[0].check)}: {worst.sentence}", remedy=remedy)
    if accepting := ", ".join(filter(None, map(acceptance_line, findings))):
        entries["to_accept"] = accepting
    sentence = " ".join(filter(None, [worst.sentence, verdict_line(findings), *notes]))
    return replace(worst, name=name, sentence=sentence, metadata={**entries, **metadata}, findings=findings)


def log_line(audited: str, findings: Sequence[Finding]) -> str:
    """What to do next, and then the tally."""
    tally = f"{audited}: {verdict_line(findings)}"
    for step in next_steps(findings, None)[:1]:
        first = step.findings[0]
        # The advice for a check that was stopped refers to the cause.
        advice = f"{step.advice} {first.summary}" if first.status == "unchecked" else _advice(step)
        return f"Next step: {advice} {tally}"
    return tally


def _told(finding: Finding) -> str:
    remedy = "" if finding.passed else f"Remedy: {finding.remedy}"
    return " ".join(filter(None, [finding.summary, remedy, coverage_line(finding)]))


def _advice(step: NextStep) -> str:
    """Dagster shows no code beside a step, so the sentence names the call, and the settings that it needs."""
    if step.findings[0].cure.resplit:
        setting = [each.remedy for each in step.findings if each.cure.settings]
        call = str(Cure(step.advice.removesuffix("."), resplit=True))
        step = replace(step, advice=" ".join(setting if len(setting) == len(step.findings) else [call, *setting]))
    return str(step)


def _narrowed(rows: Sequence[Mapping[str, Cell]]) -> Sequence[Mapping[str, Cell]]:
    """A wide table pushes the whole page off screen. So what says least goes, and the rest shares a last column."""
    words = {name: [word for row in rows for word in str(_cell(row[name])).split()] for name in rows[0]}
    # A heading never wraps, and a cell does so at spaces.
    widths = {name: 18 + max(7.3 * len(name), *(8.5 * len(word) for word in [".", *words[name]])) for name in words}
    if sum(widths.values()) <= _TABLE_PX:
        return rows
    usual = [f"{side}_split" for side in ("train", "test") if {*words.get(f"{side}_split", ())} == {side}]
    names = [name for name in widths if name not in usual and f"{name}_id" not in widths]
    rest: list[str] = []
    while (
        names[1:] and sum(widths[name] for name in names) + max([0, *(widths[name] + 25 for name in rest)]) > _TABLE_PX
    ):
        rest.insert(0, names.pop())
    return [
        {name: row[name] for name in names}
        | ({"more": "; ".join(f"{name} {_cell(row[name])}" for name in rest)} if rest else {})
        for row in rows
    ]


def table(rows: Sequence[Mapping[str, Cell]]) -> dg.TableMetadataValue:
    """Rows of plain cells as a table, which the UI shows literally."""
    names = dict.fromkeys(name for row in rows for name in row)
    records = [dg.TableRecord({name: _cell(row.get(name)) for name in names}) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in names]))


def _cell(value: Cell) -> Cell:
    return str(value) if isinstance(value, int) and abs(value) > _LARGEST_EXACT_IN_A_BROWSER else _rounded(value)


def _rounded(value: Cell) -> Cell:
    """To three decimals, or three digits of a small number. The UI prints every digit, however wide that makes it."""
    if isinstance(value, float):
        return round(value, 3) if abs(value) >= 1 else float(f"{value:.3g}")
    return value


def _plain(sentence: str) -> str:
    """Text that reads the same with and without Markdown. Only a name that would be live keeps its backticks."""

    def name(text: str) -> str:
        return f"`{text}`" if _LIVE.search(text) else f"“{text}”"

    # Two code spans that touch would merge into one fence, which leaves their text live.
    parts = sentence_parts(sentence.replace("``", "` `"))
    return "".join(name(text) if quoted else _LIVE.sub(r"\\\g<0>", text) for text, quoted in parts)


def _picture(finding: Finding) -> str | None:
    from sensorleak_dagster.render.picture import picture_uri

    return picture_uri(finding)


def _unless_it_crashes(show: Callable[[Finding], T], finding: Finding) -> T | None:
    try:
        return show(finding)
    except CRASHES:
        logger.exception("A part of the result of %s could not be shown.", finding.check)
        return None

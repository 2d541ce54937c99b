"""A finding as Dagster shows it."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dagster as dg

from sensorleak_dagster.finding import Cell, Finding
from sensorleak_dagster.policy import Severity
from sensorleak_dagster.render.markdown import markdown, sentence_parts
from sensorleak_dagster.verdict import CRASHES

logger = logging.getLogger("sensorleak_dagster")
# The metadata entries from which an alert is made.
FINDING, AUDITED = "finding", "audited"
_LARGEST_EXACT_IN_A_BROWSER = 2**53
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
    # A zero would be plotted as if it had been measured.
    if finding.status != "unchecked" or finding.metrics:
        entries |= {"affected_rows": finding.affected_rows, "heldout_rows": finding.heldout_rows, **finding.metrics}
    if finding.evidence:
        entries["evidence"] = table(finding.evidence)
    return CheckResult(
        name=finding.check,
        passed=finding.passed,
        severity=finding.severity,
        sentence=" ".join([finding.summary, *notes]),
        remedy="" if finding.passed else finding.remedy,
        picture=_picture(finding),
        metadata={**entries, **(metadata or {})},
    )


def table(rows: Sequence[Mapping[str, Cell]]) -> dg.TableMetadataValue:
    """Rows of plain cells as a table, which the UI shows literally."""
    names = dict.fromkeys(name for row in rows for name in row)
    records = [dg.TableRecord({name: _cell(row.get(name)) for name in names}) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in names]))


def _cell(value: Cell) -> Cell:
    return str(value) if isinstance(value, int) and abs(value) > _LARGEST_EXACT_IN_A_BROWSER else value


def _plain(sentence: str) -> str:
    """Text that reads the same with and without Markdown. Only a name that would be live keeps its backticks."""

    def name(text: str) -> str:
        return f"`{text}`" if _LIVE.search(text) else f"“{text}”"

    # Two code spans that touch would merge into one fence, which leaves their text live.
    parts = sentence_parts(sentence.replace("``", "` `"))
    return "".join(name(text) if quoted else _LIVE.sub(r"\\\g<0>", text) for text, quoted in parts)


def _picture(finding: Finding) -> str | None:
    from sensorleak_dagster.render.picture import picture_uri

    try:
        return picture_uri(finding)
    except CRASHES:
        logger.exception("The picture of %s could not be drawn.", finding.check)
        return None

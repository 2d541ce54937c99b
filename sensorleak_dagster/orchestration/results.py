"""A finding as Dagster shows it."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from sensorleak_dagster.finding import Cell, Finding
from sensorleak_dagster.render.markdown import markdown
from sensorleak_dagster.verdict import CRASHES

logger = logging.getLogger("sensorleak_dagster")
# The metadata entries from which an alert is made.
FINDING, AUDITED = "finding", "audited"
_LARGEST_EXACT_IN_A_BROWSER = 2**53


def check_result(
    finding: Finding, notes: Sequence[str] = (), metadata: Mapping[str, Any] | None = None
) -> dg.AssetCheckResult:
    """The result of the check `finding.check`, on no asset yet. `notes` say what the audit left out."""
    entries: dict[str, Any] = {"status": finding.status, FINDING: dg.MetadataValue.json(finding.to_dict())}
    # A zero would be plotted as if it had been measured.
    if finding.status != "unchecked" or finding.metrics:
        entries |= {"affected_rows": finding.affected_rows, "heldout_rows": finding.heldout_rows, **finding.metrics}
    if finding.evidence:
        entries["evidence"] = table(finding.evidence)
    return dg.AssetCheckResult(
        check_name=finding.check,
        passed=finding.passed,
        severity=dg.AssetCheckSeverity[finding.severity.upper()],
        description=_description(finding, notes),
        metadata={**entries, **(metadata or {})},
    )


def table(rows: Sequence[Mapping[str, Cell]]) -> dg.TableMetadataValue:
    """Rows of plain cells as a table, which the UI shows literally."""
    names = dict.fromkeys(name for row in rows for name in row)
    records = [dg.TableRecord({name: _cell(row.get(name)) for name in names}) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in names]))


def _cell(value: Cell) -> Cell:
    return str(value) if isinstance(value, int) and abs(value) > _LARGEST_EXACT_IN_A_BROWSER else value


def _description(finding: Finding, notes: Sequence[str]) -> str:
    sentences = [markdown(" ".join([finding.summary, *notes]))]
    if not finding.passed:
        sentences.append(f"**Remedy:** {markdown(finding.remedy)}")
    # The UI folds a long description. A line break leaves more room for the picture than a new paragraph would.
    return "\n\n".join(filter(None, ["  \n".join(sentences), _picture(finding)]))


def _picture(finding: Finding) -> str | None:
    from sensorleak_dagster.render.picture import picture_uri

    try:
        address = picture_uri(finding)
    except CRASHES:
        logger.exception("The picture of %s could not be drawn.", finding.check)
        return None
    return address and f"![Picture of the finding]({address})"

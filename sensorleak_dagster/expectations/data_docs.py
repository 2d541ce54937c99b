"""Data Docs. GX escapes only the parameters of a template, so every piece of text is one."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from great_expectations.render.components import RenderedStringTemplateContent, RenderedTableContent

from sensorleak_dagster.finding import Cell, Finding
from sensorleak_dagster.render.markdown import sentence_parts
from sensorleak_dagster.render.text import acceptance_line, coverage_line, not_run_line, said_once, status_label

_UNSHOWN_FIELDS = ("batch_id", "result_format", "catch_exceptions", "condition_parser", "named")


def expectation_blocks(claim: str, settings: Mapping[str, Any]) -> list[Any]:
    """The expectation as a sentence, followed by the fields that were set."""
    shown = ", ".join(
        f"{name}={json.dumps(value, ensure_ascii=False, default=str)}"
        for name, value in sorted(settings.items())
        if name not in _UNSHOWN_FIELDS and value != []
    )
    return [_text([(f"Expect that {claim}.", False)], "strong"), _text([(shown, False)], "div", "small", "text-muted")]


def report_blocks(report: Mapping[str, Any], evidence_columns: Mapping[str, Sequence[str]]) -> list[Any]:
    """Each finding's sentence, coverage, remedy and evidence, from `Report.to_dict()`."""
    blocks: list[Any] = []
    for finding in said_once([Finding(**finding) for finding in report["findings"]]):
        title = f"{finding.check}: {status_label(finding)}. " if len(report["findings"]) > 1 else ""
        blocks.append(_paragraph(title + finding.summary, *[] if finding.passed else ["text-danger"]))
        if finding.coverage.applies and (examined := coverage_line(finding)):
            blocks.append(_paragraph(examined, "small", "text-muted"))
        if not finding.passed:
            blocks.append(_paragraph(f"Remedy: {finding.remedy}"))
            if entry := acceptance_line(finding):
                blocks.append(
                    _text([("To accept it, add to accepted, with your reason: ", False), (entry, True)], "p", "small")
                )
            blocks += [_table(finding.evidence, evidence_columns[finding.check])] if finding.evidence else []
    closing = [*report["notes"], *([not_run_line(report["not_run"])] if report["not_run"] else [])]
    return blocks + [_paragraph(line, "text-muted") for line in closing]


def _paragraph(sentence: str, *classes: str) -> RenderedStringTemplateContent:
    return _text(sentence_parts(sentence), "p", "mt-2", "mb-0", *classes)


def _table(rows: Sequence[Mapping[str, Cell]], columns: Sequence[str]) -> RenderedTableContent:
    def cell(value: Cell) -> RenderedStringTemplateContent:
        return _text([("null" if value is None else str(value), False)], "span", "px-1")

    return RenderedTableContent(
        header_row=[cell(name) for name in columns],
        table=[[cell(row[name]) for name in columns] for row in rows],
        styling={"body": {"classes": ["table-bordered", "table-sm", "mt-3"]}},
    )


def _text(parts: Sequence[tuple[str, bool]], tag: str, *classes: str) -> RenderedStringTemplateContent:
    """From (text, is_code) parts."""
    slots = [f"<code>${{p{n}}}</code>" if is_code else f"${{p{n}}}" for n, (_, is_code) in enumerate(parts)]
    params = {f"p{n}": text for n, (text, _) in enumerate(parts)}
    styling = {"classes": list(classes)}
    return RenderedStringTemplateContent(
        string_template={"template": "".join(slots), "params": params, "tag": tag, "styling": styling}
    )

"""One table of every audited split, kept up to date in Dagster's catalog and as a page."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Self

import dagster as dg

from sensorleak_dagster.checks.catalog import CHECKS
from sensorleak_dagster.finding import Cell
from sensorleak_dagster.orchestration import instance_storage, internals
from sensorleak_dagster.orchestration.loading import Dataset
from sensorleak_dagster.orchestration.marks import examined_by
from sensorleak_dagster.orchestration.pages import write_page
from sensorleak_dagster.orchestration.records import AUDITS, outcomes_since
from sensorleak_dagster.orchestration.results import COMBINED, CheckResult, table
from sensorleak_dagster.render.text import status_label
from sensorleak_dagster.wording import count

_STATE = "sensorleak/overview"
_MOST_RENEWALS = 3
_NEVER = "never audited"
_WORST_FIRST = ["leak (error)", "unchecked (error)", "leak (warn)", "unchecked (warn)", _NEVER, "allowed", "passed"]
_DESCRIPTION = (
    "The overview of all leakage audits, which each of them renews. Its events are the records that guard the "
    "consumers of each split: if you wipe them, every split must be audited again."
)


class _Shared(dg.AssetsDefinition):
    """Guarded `Definitions` that are merged each list it. Dagster allows that only while it stays one object."""

    def map_asset_specs(self, fn: object) -> Self:
        return self


OVERVIEW = _Shared(specs=[dg.AssetSpec(AUDITS, description=_DESCRIPTION, group_name="leakage_audits")])


def outcome(dataset: Dataset, results: Iterable[CheckResult]) -> dict[str, Any]:
    """What the overview needs of one audit, as JSON: the worst finding of each result, or None if that is clean."""
    graph, keys = internals.whole_graph(dataset.context), {part.key for part in dataset.parts.values()}
    checks: dict[str, Any] = {}
    for result in (result for result in results if result.findings):
        worst = result.findings[0]
        scores = (each.metrics for each in result.findings if "given_score" in each.metrics)
        cost = next(map("{given_score:.2f} → {honest_score:.2f}".format_map, scores), "")
        shown = [worst.check, status_label(worst), worst.summary, cost]
        checks[result.name] = None if worst.status == "clean" else shown
    defined = {key.name for key in graph.asset_check_keys if keys <= {*examined_by(graph.get_check_spec(key))}}
    return {"split": dataset.assets, "partition": dataset.partition or "", "checks": checks, "defined": sorted(defined)}


def renew_overview(context: internals.Context, folder: str | os.PathLike[str] | None) -> None:
    """Take in the audits since the last renewal. Steps that do so at once cannot lose one, as each reads the log."""
    instance = context.instance
    cursor, splits = json.loads(instance_storage.stored_value(instance, _STATE) or "[null, {}]")
    defined: dict[str, Any] = {name: {} for name in _defined_splits(internals.whole_graph(context))}
    # Another step may have published a newer overview meanwhile, which this one has just covered up.
    for _ in range(_MOST_RENEWALS):
        if not (news := [each for each in outcomes_since(instance, cursor) if each[1]["checks"]]):
            return
        for record, seen in news:
            _update(splits.setdefault(seen["split"], {"findings": {}}), seen, record.timestamp)
            cursor = record.storage_id
        instance_storage.store_value(instance, _STATE, json.dumps([cursor, splits]))
        rows = [_row(*each) for each in sorted((defined | splits).items())]
        rows.sort(key=lambda row: _WORST_FIRST.index(row["status"]))
        _publish(context, rows, folder or instance.storage_directory())


def _update(split: dict[str, Any], seen: Mapping[str, Any], time: float) -> None:
    """Only findings are kept, so that a split with many clean partitions stays small."""
    found, partition = split["findings"], seen["partition"]
    found[partition] = found.pop(partition, {}) | seen["checks"]
    # A check that was taken out of the definitions will never pass again.
    current = {at: {name: each[name] for name in seen["defined"] if each.get(name)} for at, each in found.items()}
    split["findings"] = {at: each for at, each in current.items() if each}
    split["audited"] = f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC"


def _defined_splits(graph: internals.Graph) -> set[str]:
    names = {COMBINED, *(check.name for check in CHECKS)}
    examined = (examined_by(graph.get_check_spec(key)) for key in graph.asset_check_keys if key.name in names)
    return {", ".join(sorted(key.to_user_string() for key in keys)) for keys in examined if keys}


def _row(name: str, split: Mapping[str, Any]) -> dict[str, Any]:
    """A split's worst finding, in the partition that was last audited among those which have it."""
    row = {"split": name, "status": "passed" if split else _NEVER, "check": "", "summary": "", "cost": ""}
    findings = [
        (partition, check, status, summary)
        for partition, checks in reversed(split.get("findings", {}).items())
        for check, status, summary, _ in checks.values()
    ]
    if findings:
        partition, check, status, summary = min(findings, key=lambda finding: _WORST_FIRST.index(finding[2]))
        costs = (cost for *_, cost in split["findings"][partition].values() if cost)
        where = f" [{partition}]" if partition else ""
        row |= {"status": status, "check": f"{check}{where}", "summary": summary, "cost": next(costs, "")}
    return row | {"audited": split.get("audited", "")}


def _publish(context: internals.Context, rows: Sequence[Mapping[str, str]], folder: str | os.PathLike[str]) -> None:
    from sensorleak_dagster.render.html import render, save

    statuses = [row["status"] for row in rows]
    tally = ", ".join(f"{statuses.count(status)} {status}" for status in _WORST_FIRST if status in statuses)
    headline = f"{count(len(rows), 'split')}: {tally}."
    page = render("overview.html", headline=headline, rows=rows)
    link = write_page(context, folder, "leakage_overview.html", lambda path: save(page, path))
    # The asset's page has no room for sentences.
    brief: list[dict[str, Cell]] = [
        {
            "split": row["split"],
            "worst finding": ": ".join(filter(None, [row["check"], row["status"]])),
            "cost": row["cost"],
            "audited": row["audited"],
        }
        for row in rows
    ]
    metadata: dict[str, Any] = {"headline": headline, **({"html_page": link} if link else {}), "overview": table(brief)}
    # Apart from the run, which builds no such asset.
    context.instance.report_runless_asset_event(dg.AssetMaterialization(AUDITS, _DESCRIPTION, metadata))

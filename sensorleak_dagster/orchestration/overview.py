"""One table of every audited split, kept up to date in Dagster's catalog and as a page."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime
from typing import Any, Self

import dagster as dg

from sensorleak_dagster.checks.catalog import CHECKS
from sensorleak_dagster.finding import Cell, Finding
from sensorleak_dagster.orchestration import instance_storage, internals
from sensorleak_dagster.orchestration.loading import Dataset
from sensorleak_dagster.orchestration.marks import examined_by
from sensorleak_dagster.orchestration.pages import write_page
from sensorleak_dagster.orchestration.records import AUDITS, outcomes_since
from sensorleak_dagster.orchestration.results import COMBINED, CheckResult, table
from sensorleak_dagster.render.text import status_label
from sensorleak_dagster.wording import count, listing

_STATE = "sensorleak/overview"
_MOST_RENEWALS = 3
_NEVER, _PARTLY = "never audited", "partly audited"
_FAILED = [f"{status} ({severity})" for severity in ("error", "warn") for status in ("leak", "unchecked")]
_WORST_FIRST = [*_FAILED, _NEVER, _PARTLY, "allowed", "passed"]
_TABLE_CHECKS = {COMBINED, *(check.name for check in CHECKS)}
_DESCRIPTION = (
    "An overview of each split's latest leakage audit. The guard reads this asset's events: if you wipe them, every "
    "split must be audited again."
)


class _Shared(dg.AssetsDefinition):
    """Guarded `Definitions` that are merged each list it. Dagster allows that only while it stays one object."""

    def map_asset_specs(self, fn: object) -> Self:
        return self


OVERVIEW = _Shared(specs=[dg.AssetSpec(AUDITS, description=_DESCRIPTION, group_name="leakage_audits")])


def outcome(dataset: Dataset, results: Iterable[CheckResult]) -> dict[str, Any]:
    """What the overview needs of one audit, as JSON: the findings of each result that are not clean."""
    graph, keys = internals.whole_graph(dataset.context), {part.key for part in dataset.parts.values()}
    checks = {
        result.name: [_brief(finding) for finding in result.findings if finding.status != "clean"]
        for result in results
        if result.findings
    }
    defined = {key.name for key in graph.asset_check_keys if keys <= {*examined_by(graph.get_check_spec(key))}}
    return {
        "split": dataset.assets,
        "partition": dataset.partition or "",
        "checks": checks,
        "defined": sorted(defined),
        "with_events": [list(key.path) for key in sorted(keys) if dataset.context.instance.has_asset_key(key)],
    }


def _brief(finding: Finding) -> dict[str, Any]:
    measured = "given_score" in finding.metrics
    return {
        "check": finding.check,
        "status": status_label(finding),
        "summary": finding.summary,
        "cost": "{given_score:.2f} → {honest_score:.2f}".format_map(finding.metrics) if measured else "",
        "severity": finding.severity,
        "until": finding.accepted_until,
    }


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
        splits = {name: each for name, each in splits.items() if name in defined or not _is_wiped(instance, each)}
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
    split["with_events"] = seen["with_events"]
    split["ran"] = sorted({*split.get("ran", ()), *seen["checks"]})
    split["waiting"] = sorted(_TABLE_CHECKS.intersection(seen["defined"]).difference(split["ran"]))
    split["audited"] = f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M}"


def _is_wiped(instance: dg.DagsterInstance, split: Mapping[str, Any]) -> bool:
    """A split that is not defined here may be another code location's. As in the catalog, it stays until wiped."""
    keys = list(map(dg.AssetKey, split["with_events"]))
    return bool(keys) and not any(map(instance.has_asset_key, keys))


def _defined_splits(graph: internals.Graph) -> set[str]:
    examined = (examined_by(graph.get_check_spec(key)) for key in graph.asset_check_keys if key.name in _TABLE_CHECKS)
    return {", ".join(sorted(key.to_user_string() for key in keys)) for keys in examined if keys}


def _row(name: str, split: Mapping[str, Any]) -> dict[str, Any]:
    """A split's worst finding, in the partition that was last audited among those which have it."""
    row = {"split": name, "status": "passed" if split else _NEVER, "check": "", "summary": "", "cost": ""}
    findings = [
        (partition, _as_of_today(finding))
        for partition, checks in reversed(split.get("findings", {}).items())
        for some in checks.values()
        for finding in some
    ]
    if waiting := split.get("waiting"):
        findings.append(("", row | {"status": _PARTLY, "summary": f"Not run yet: {listing(waiting)}."}))
    if findings:
        partition, worst = min(findings, key=lambda each: _WORST_FIRST.index(each[1]["status"]))
        costs = (each["cost"] for at, each in findings if at == partition and each["cost"])
        row |= worst | {"check": worst["check"] + (f" [{partition}]" if partition else ""), "cost": next(costs, "")}
    return row | {"audited": split.get("audited", "")}


def _as_of_today(finding: dict[str, Any]) -> dict[str, Any]:
    """An acceptance can end between two audits, and the guard then refuses."""
    if finding["until"] and finding["until"] < date.today().isoformat():
        summary = f"{finding['summary']} That acceptance has ended."
        return finding | {"status": f"leak ({finding['severity']})", "summary": summary}
    return finding


def _publish(context: internals.Context, rows: Sequence[Mapping[str, str]], folder: str | os.PathLike[str]) -> None:
    from sensorleak_dagster.render.html import render, save

    statuses = [row["status"] for row in rows]
    tally = ", ".join(f"{statuses.count(status)} {status}" for status in _WORST_FIRST if status in statuses)
    headline = f"{count(len(rows), 'split')}: {tally}."
    page = render("overview.html", headline=headline, rows=rows)
    link = write_page(context, folder, "leakage_overview.html", lambda path: save(page, path))
    # The asset's page has no room for sentences, or for a fourth column.
    brief: list[dict[str, Cell]] = [
        {
            "split": row["split"],
            "worst finding": ": ".join(filter(None, [row["check"], row["status"]]))
            + (row["cost"] and f", score {row['cost']}"),
            "audited (UTC)": row["audited"],
        }
        for row in rows
    ]
    metadata: dict[str, Any] = {"headline": headline, **({"html_page": link} if link else {}), "overview": table(brief)}
    # Apart from the run, which builds no such asset.
    context.instance.report_runless_asset_event(dg.AssetMaterialization(AUDITS, _DESCRIPTION, metadata))

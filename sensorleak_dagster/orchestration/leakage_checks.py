"""The table checks on a pipeline's splits."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import quote_plus
from zlib import crc32

import dagster as dg

from sensorleak_dagster.checks.base import Check
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.finding import Finding
from sensorleak_dagster.orchestration.assets import AssetLike, SplitAssets, SplitsLike
from sensorleak_dagster.orchestration.history import HistoryLike, HistoryWatch
from sensorleak_dagster.orchestration.loading import Dataset
from sensorleak_dagster.orchestration.marks import checksum
from sensorleak_dagster.orchestration.pages import write_page
from sensorleak_dagster.orchestration.results import COMBINED, CheckResult, check_result, combined_result
from sensorleak_dagster.orchestration.step import Declared, build_check_step
from sensorleak_dagster.policy import Policy, require_policy
from sensorleak_dagster.report import Report
from sensorleak_dagster.verdict import CRASHES, run_checks, unchecked
from sensorleak_dagster.wording import listing, quote


def build_leakage_checks(
    splits: SplitsLike,
    policy: Policy,
    *,
    checks: str | Iterable[str] | None = None,
    blocking: bool = True,
    combined: bool = False,
    split_partitions: bool | str | None = None,
    load: Callable[..., Any] | None = None,
    model: Any = None,
    history: HistoryLike | None = None,
    scored_by: AssetLike | None = None,
    report_dir: str | os.PathLike[str] | None = None,
) -> Sequence[dg.AssetChecksDefinition]:
    """Asset checks that audit a split whenever any part of it is materialized.

    They block consumers only within their own run. `with_leakage_checks` guards them in every run.

    Args:
        splits: An asset that holds a whole split, a `multi_asset`, or a mapping from split label to asset or assets.
        policy: The roles of the columns, and what the model must generalize to.
        checks: The checks to run. By default, all whose roles the policy gives.
        blocking: Whether a finding of severity `error` stops the assets downstream.
        combined: Whether to file all findings as the one check `leakage`.
        split_partitions: True, or the name of a dimension, where the asset's partitions are the splits.
        load: Reads a table that no IO manager holds. It may take `context`, `asset_key`, `partition_key`, `split`,
            resources, and one more parameter for the value that the asset returned. If it yields the table or is a
            context manager, it is closed when the audit ends.
        model: The estimator for the checks that fit one.
        history: A folder, an object-store URL or a `History`. It switches on `rewritten_history` and `split_churn`.
        scored_by: The asset that scores a model on the last split. It switches on `holdout_reuse`.
        report_dir: A folder or an object-store URL in which each audit leaves an HTML report.

    Raises:
        LeakageInputError: The arguments do not fit each other or the assets.
    """
    assets = SplitAssets.of(splits, split_partitions, require_policy(policy))
    policy, watch = assets.with_target(policy), HistoryWatch(history, scored_by, assets)
    chosen = watch.choose(policy, checks, model)

    def examine(dataset: Dataset, names: Sequence[str]) -> list[CheckResult]:
        data = Splits(dataset.load(policy.order), policy)
        wanted = [check for check in chosen if check.name in names or COMBINED in names]
        # Labels that turn up only in the data allow checks which Dagster was never told of.
        allowed = watch.choose(data.policy, None, model) if checks is None else []
        late = [check for check in allowed if check not in chosen]
        host = COMBINED if combined else _host(late, chosen, policy)
        findings = _findings(dataset, data, [*wanted, *(late if host in names else ())], watch)
        link = _write_report(Report(findings, {}, data.notes, policy), dataset, report_dir) if report_dir else {}
        if COMBINED in names:
            return [combined_result(COMBINED, findings, data.notes, link)]
        guests = [finding for finding in findings if finding.check not in names]
        note = (
            f"This result also holds {listing(each.check for each in guests)}, as the data has labels. To give each a "
            f"check of its own, set `target` to {quote(data.policy.target)} in the policy."
        )
        return [
            combined_result(host, [finding, *guests], [note, *data.notes], link)
            if guests and finding.check == host
            else check_result(finding, data.notes, link)
            for finding in findings
            if finding.check in names
        ]

    # Calls that name different checks of one asset need steps of different names.
    suffix = "" if checks is None else f"_{crc32(' '.join(check.name for check in chosen).encode()):08x}"
    declared = [Declared.of(check, policy) for check in chosen]
    step = build_check_step(
        f"leakage_checks{suffix}",
        assets,
        [_as_one(declared)] if combined else declared,
        examine,
        blocking=blocking,
        load=load,
        overview_dir=report_dir if combined else None,
    )
    return [*step, *watch.scorer_checks(declared, examine, load)]


def _as_one(checks: Sequence[Declared]) -> Declared:
    worst = next((check for check in checks if check.worst == "error"), checks[0])
    description = f"Checks the split for leakage: {', '.join(check.name for check in checks)}."
    settings = checksum([worst.settings, [check.name for check in checks]])
    return replace(worst, name=COMBINED, description=description, settings=settings)


def _host(late: Sequence[Check], chosen: Sequence[Check], policy: Policy) -> str:
    """The check whose result carries those of `late`. It blocks if one of them can, and is about labels if possible."""
    blocks = any(check.severity(policy) == "error" for check in late)
    return max(chosen, key=lambda check: (blocks and check.severity(policy) == "error", check.each_target)).name


def _findings(dataset: Dataset, data: Splits, checks: Sequence[Check], watch: HistoryWatch) -> list[Finding]:
    of_history = [check for check in checks if type(check) in watch.checks]
    findings = list(run_checks(data, [check for check in checks if type(check) not in watch.checks]))
    try:
        return findings + watch.run(dataset, data, of_history)
    except CRASHES as error:
        dataset.context.log.exception("The history could not be examined.")
        return findings + [unchecked(check, data.policy, error) for check in of_history]


def _write_report(report: Report, dataset: Dataset, folder: str | os.PathLike[str]) -> dict[str, Any]:
    """Gives the metadata that points to the page."""
    context = dataset.context
    name = f"{context.run.run_id}/{quote_plus(' '.join(filter(None, [context.op_def.name, dataset.partition])))}.html"
    page = write_page(context, folder, name, lambda path: report.to_html(path, title=dataset.name))
    return {"report": page} if page else {}

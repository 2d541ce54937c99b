"""The table checks on a pipeline's splits."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus, urlsplit
from zlib import crc32

import dagster as dg

from sensorleak_dagster.checks.base import Check
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.finding import Finding
from sensorleak_dagster.orchestration.assets import AssetLike, SplitAssets, SplitsLike
from sensorleak_dagster.orchestration.history import HistoryLike, HistoryWatch
from sensorleak_dagster.orchestration.loading import Dataset
from sensorleak_dagster.orchestration.results import CheckResult, check_result
from sensorleak_dagster.orchestration.step import Declared, build_check_step
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.report import Report
from sensorleak_dagster.storage import is_url
from sensorleak_dagster.verdict import CRASHES, run_checks, unchecked
from sensorleak_dagster.wording import cause


def build_leakage_checks(
    splits: SplitsLike,
    policy: Policy,
    *,
    checks: str | Iterable[str] | None = None,
    blocking: bool = True,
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
        splits: An asset with a split column, a mapping from split label to asset, or a `multi_asset` of splits.
        policy: The roles of the columns, and what the model must generalize to.
        checks: The checks to run. By default, all whose roles the policy gives.
        blocking: Whether a finding of severity `error` stops the assets downstream.
        split_partitions: True, or the name of a dimension, where the asset's partitions are the splits.
        load: Reads a table that no IO manager holds. It may take `context`, `asset_key`, `partition_key`, `split`,
            resources, and one more parameter for the value that the asset returned.
        model: The estimator for the checks that fit one.
        history: A folder, an object-store URL or a `History`. It switches on `rewritten_history` and `split_churn`.
        scored_by: The asset that scores a model on the last split. It switches on `holdout_reuse`.
        report_dir: A folder or an object-store URL in which each audit leaves an HTML report.

    Raises:
        LeakageInputError: The arguments do not fit each other or the assets.
    """
    assets = SplitAssets.of(splits, split_partitions)
    watch = HistoryWatch(history, scored_by, assets)
    chosen = watch.choose(policy, checks, model)

    def examine(dataset: Dataset, names: Sequence[str]) -> list[CheckResult]:
        data = Splits(dataset.load(policy.order), policy)
        findings = _findings(dataset, data, [check for check in chosen if check.name in names], watch)
        link = _write_report(Report(findings, {}, data.notes, policy), dataset, report_dir) if report_dir else {}
        return [check_result(finding, data.notes, link) for finding in findings]

    # Calls that name different checks of one asset need steps of different names.
    suffix = "" if checks is None else f"_{crc32(' '.join(check.name for check in chosen).encode()):08x}"
    declared = [Declared.of(check, policy) for check in chosen]
    return [
        *build_check_step(f"leakage_checks{suffix}", assets, declared, examine, blocking=blocking, load=load),
        *watch.scorer_checks(declared, examine, load),
    ]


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
    try:
        url = urlsplit(os.fspath(folder)) if is_url(folder) else None
        # The query of a URL holds the store's settings, and must stay at its end.
        path = url._replace(path=f"{url.path.rstrip('/')}/{quote(name)}").geturl() if url else Path(folder, name)
        page = report.to_html(path, title=dataset.name)
    except CRASHES as error:
        # No traceback, since that may show the secret in a URL.
        context.log.error(f"The report could not be written: {cause(error)}")
        return {}
    remote = url and url.scheme != "file" and f"{url.scheme}://{page.as_posix()}"
    return {"report": dg.MetadataValue.path(remote or page)}

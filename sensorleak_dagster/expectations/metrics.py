"""The GX metrics, through which all leakage expectations of a suite share one reading of the batch."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import polars as pl
from great_expectations.execution_engine.execution_engine import ExecutionEngine
from great_expectations.execution_engine.pandas_execution_engine import PandasExecutionEngine
from great_expectations.execution_engine.sparkdf_execution_engine import SparkDFExecutionEngine
from great_expectations.execution_engine.sqlalchemy_execution_engine import SqlAlchemyExecutionEngine
from great_expectations.expectations.metrics.metric_provider import metric_value
from great_expectations.expectations.metrics.table_metric_provider import TableMetricProvider
from great_expectations.validator.metric_configuration import MetricConfiguration

from sensorleak_dagster.checks.base import Check
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.expectations.batches import Batch
from sensorleak_dagster.finding import EVIDENCE_ROWS, Finding, plain_cell
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.report import Report
from sensorleak_dagster.verdict import CRASHES, logger, run_checks, unchecked


@dataclass(frozen=True)
class Request:
    """All that one expectation asks for. GX tells metrics apart by its `repr`."""

    policy: Policy
    checks: tuple[Check, ...]
    not_run: tuple[tuple[str, str], ...] = ()
    evidence_rows: int = 0


class Audits:
    """Gathers the requests on one batch, and runs them together when the first report is wanted.

    GX resolves every metric before it validates, so by then all requests are in. Only the reports are kept,
    because GX holds on to a metric's value for as long as the data source lives.
    """

    def __init__(self, engine: ExecutionEngine[Any], domain: dict[str, Any]) -> None:
        self._engine, self._domain = engine, domain
        self._requests: list[Request] = []

    def add(self, request: Request) -> Callable[[], Report]:
        self._requests.append(request)
        return lambda: self._reports[request]

    @cached_property
    def _reports(self) -> dict[Request, Report]:
        uses = [(request.policy, check) for request in self._requests for check in request.checks]
        batch = Batch(self._engine, self._domain, uses)
        splits_under = cache(batch.splits)
        return {request: _audit(request, splits_under) for request in dict.fromkeys(self._requests)}


def _audit(request: Request, splits_under: Callable[[Policy], Splits]) -> Report:
    try:
        splits = splits_under(request.policy)
        findings = [_with_evidence(finding, request.evidence_rows) for finding in run_checks(splits, request.checks)]
        return Report(findings, dict(request.not_run), splits.notes)
    except CRASHES as error:
        if not isinstance(error, LeakageInputError):
            logger.exception("The batch could not be read.")
        return Report([unchecked(check, request.policy, error) for check in request.checks], dict(request.not_run))


def _with_evidence(finding: Finding, rows: int) -> Finding:
    evidence = finding.evidence[:rows]
    if len(evidence) == EVIDENCE_ROWS < rows:
        more = pl.from_pandas(finding.details(rows)).to_dicts()
        evidence = [{name: plain_cell(value) for name, value in row.items()} for row in more]
    # The copy drops the finding's reference to the table.
    return replace(copy(finding), evidence=evidence)


def _on_every_engine(compute: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
    for engine in (PandasExecutionEngine, SqlAlchemyExecutionEngine, SparkDFExecutionEngine):
        yield metric_value(engine=engine)(compute)


class AuditsMetric(TableMetricProvider):
    metric_name = "sensorleak.audits"

    def _start(cls, execution_engine: ExecutionEngine[Any], metric_domain_kwargs: dict[str, Any], **_: Any) -> Audits:
        return Audits(execution_engine, metric_domain_kwargs)

    _pandas, _sqlalchemy, _spark = _on_every_engine(_start)


class ReportMetric(TableMetricProvider):
    """Its value is a function that gives the report: GX repeats a whole round of metrics when any one fails."""

    metric_name = "sensorleak.report"
    value_keys = ("request",)

    def _add(cls, metric_value_kwargs: dict[str, Any], metrics: dict[str, Any], **_: Any) -> Callable[[], Report]:
        return metrics["audits"].add(metric_value_kwargs["request"])

    _pandas, _sqlalchemy, _spark = _on_every_engine(_add)

    @classmethod
    def _get_evaluation_dependencies(cls, metric: MetricConfiguration, *_: Any, **__: Any) -> dict[str, Any]:
        return {"audits": MetricConfiguration(AuditsMetric.metric_name, metric.metric_domain_kwargs)}

"""What all leakage expectations share: fields become a request, and its report becomes a GX result."""

from abc import abstractmethod
from dataclasses import fields, replace
from typing import Any, ClassVar

from great_expectations.compatibility import pydantic
from great_expectations.core import ExpectationValidationResult
from great_expectations.execution_engine.execution_engine import ExecutionEngine
from great_expectations.expectations.expectation import BatchExpectation
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration
from great_expectations.expectations.metadata_types import FailureSeverity
from great_expectations.expectations.model_field_types import ConditionParser
from great_expectations.expectations.row_conditions import RowConditionType
from great_expectations.render.components import LegacyDiagnosticRendererType, LegacyRendererType
from great_expectations.render.renderer.renderer import renderer
from great_expectations.validator.metric_configuration import MetricConfiguration
from great_expectations.validator.validator import ValidationDependencies

from sensorleak_dagster.auditing import choose_checks
from sensorleak_dagster.checks.base import Check
from sensorleak_dagster.errors import LeakageInputError, suggest
from sensorleak_dagster.expectations import data_docs
from sensorleak_dagster.expectations.metrics import ReportMetric, Request
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.policy_values import plain_value
from sensorleak_dagster.render.text import status_label, verdict_line
from sensorleak_dagster.report import Report
from sensorleak_dagster.verdict import unchecked
from sensorleak_dagster.wording import count, quote

MOST_EVIDENCE_ROWS = 1_000


class LeakageExpectation(BatchExpectation):
    """An audit of one batch. `result["details"]` is its `Report.to_dict()`."""

    row_condition: RowConditionType = None
    condition_parser: ConditionParser | None = None

    domain_keys: ClassVar[tuple[str, ...]] = ("batch_id", "row_condition", "condition_parser")
    # Completes "Expect that …".
    claim: ClassVar[str]

    @abstractmethod
    def _choose(self, policy: Policy) -> Request:
        """What to run, under the policy made from the fields."""

    @abstractmethod
    def _candidates(self) -> list[type[Check]]:
        """The checks to report as unchecked if the fields are invalid."""

    @pydantic.root_validator(pre=True)
    def _make_storable(cls, given: dict[str, Any]) -> dict[str, Any]:
        for name in given:
            if name not in cls.__fields__:
                ours_first = sorted(cls.__fields__, key=LeakageExpectation.__fields__.__contains__)
                fix = "Pass its fields: `**policy.to_dict()`." if name == "policy" else suggest(name, ours_first)
                raise LeakageInputError(f"There is no field {quote(name)}. {fix}")
        # GX refuses to run a suite that differs from its stored JSON, as one with a tuple would.
        return given | {name: plain_value(given[name]) for name in given.keys() - LeakageExpectation.__fields__.keys()}

    def _request(self) -> Request:
        return self._choose(Policy(**{field.name: getattr(self, field.name) for field in fields(Policy)}))

    def get_validation_dependencies(
        self, execution_engine: ExecutionEngine[Any] | None = None, runtime_configuration: dict[str, Any] | None = None
    ) -> ValidationDependencies:
        dependencies = super().get_validation_dependencies(execution_engine, runtime_configuration)
        try:
            request = replace(self._request(), evidence_rows=_evidence_rows(dependencies.result_format))
        except LeakageInputError:
            # Raising here would end the whole suite, so `_validate` reports the error instead.
            return dependencies
        metric = MetricConfiguration(ReportMetric.metric_name, self._get_domain_kwargs(), {"request": request})
        dependencies.set_metric_configuration(ReportMetric.metric_name, metric)
        return dependencies

    def _validate(
        self,
        metrics: dict[str, Any],
        runtime_configuration: dict[str, Any] | None = None,
        execution_engine: ExecutionEngine[Any] | None = None,
    ) -> dict[str, Any]:
        try:
            request = self._request()
        except LeakageInputError as error:
            findings = [unchecked(check(), Policy(), error) for check in self._candidates()]
            return {"success": False, "result": _result(Report(findings))}
        report = metrics[ReportMetric.metric_name]()
        failed = {finding.severity for finding in report.findings if not finding.passed}
        could_be_error = any(check.severity(request.policy) == "error" for check in request.checks)
        return {
            "success": report.passed,
            "result": _result(report),
            "only_warns": could_be_error and failed == {"warn"},
        }

    def _build_evr(self, raw_response: Any, **kwargs: Any) -> ExpectationValidationResult:
        result = super()._build_evr(raw_response, **kwargs)
        # GX's actions read the severity from here. A check that can be an error may find only a warning.
        if raw_response.get("only_warns") and result.expectation_config and self.severity == FailureSeverity.CRITICAL:
            result.expectation_config.severity = FailureSeverity.WARNING
        return result

    @classmethod
    @renderer(renderer_type=LegacyRendererType.PRESCRIPTIVE)
    def _prescriptive_renderer(cls, configuration: ExpectationConfiguration, **_: Any) -> list[Any]:  # type: ignore[override]
        return data_docs.expectation_blocks(cls.claim, configuration.kwargs)

    @classmethod
    @renderer(renderer_type=LegacyDiagnosticRendererType.UNEXPECTED_STATEMENT)
    def _diagnostic_unexpected_statement_renderer(cls, result: ExpectationValidationResult, **_: Any) -> list[Any]:  # type: ignore[override]
        if "evidence_columns" not in result.result:
            return super()._diagnostic_unexpected_statement_renderer(result=result)
        return data_docs.report_blocks(result.result["details"], result.result["evidence_columns"])


class CheckExpectation(LeakageExpectation):
    """The expectation of one check."""

    # False runs the check as an audit of all checks would: some do more work when asked for by name.
    named: bool = True

    check: ClassVar[type[Check]]

    def _choose(self, policy: Policy) -> Request:
        (check,), _ = choose_checks(policy, self.check.name)
        # An empty list says that there is no goal, and so must not be taken for `None`.
        if check.kind == "goal" and getattr(self, "generalize_to", None) is None:
            policy = policy.replace(generalize_to=check.goal)
        return Request(policy, (replace(check, named=self.named),))

    def _candidates(self) -> list[type[Check]]:
        return [self.check]


def _evidence_rows(result_format: dict[str, Any]) -> int:
    rows = {"SUMMARY": result_format["partial_unexpected_count"], "COMPLETE": MOST_EVIDENCE_ROWS}
    return min(rows.get(result_format["result_format"], 0), MOST_EVIDENCE_ROWS)


def _result(report: Report) -> dict[str, Any]:
    result = {
        "details": report.to_dict(),
        # Keeps the order of the columns, as GX's stores sort every mapping by key.
        "evidence_columns": {
            finding.check: list(finding.evidence[0]) for finding in report.findings if finding.evidence
        },
    }
    if len(report.findings) > 1:
        return {"observed_value": verdict_line(report.findings, report.not_run), **result}
    (finding,) = report.findings
    rows, heldout = finding.affected_rows, finding.heldout_rows if finding.coverage.applies else 0
    return {
        "observed_value": status_label(finding) + (f": {rows:,} of {count(heldout, 'held-out row')}" if rows else ""),
        "element_count": heldout,
        "unexpected_count": rows,
        "unexpected_percent": 100 * rows / heldout if heldout else None,
        **result,
    }

"""A whole policy as one expectation, as a suite, or as a stored checkpoint."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from great_expectations import Checkpoint, ExpectationSuite, ValidationDefinition
from great_expectations.checkpoint.actions import UpdateDataDocsAction, ValidationAction
from great_expectations.core.batch_definition import BatchDefinition
from great_expectations.data_context.data_context.abstract_data_context import AbstractDataContext
from great_expectations.expectations.metadata_types import FailureSeverity

from sensorleak_dagster.auditing import choose_checks
from sensorleak_dagster.checks.base import Check
from sensorleak_dagster.checks.catalog import CHECKS
from sensorleak_dagster.expectations.generated import EXPECTATIONS, PolicyFields
from sensorleak_dagster.expectations.metrics import Request
from sensorleak_dagster.expectations.stored import RequirePlugin
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.render.text import not_run_line

GX_SEVERITIES = {"error": FailureSeverity.CRITICAL, "warn": FailureSeverity.WARNING}


class ExpectSplitsToBeLeakFree(PolicyFields):
    """Expect that the splits pass the named `checks` or, by default, all whose roles the fields give."""

    checks: str | Sequence[str] | dict[str, Any] | None = None

    claim: ClassVar[str] = "the splits are free of leaks"

    def _choose(self, policy: Policy) -> Request:
        chosen, not_run = choose_checks(policy, self.checks)
        return Request(policy, tuple(chosen), tuple(not_run.items()))

    def _candidates(self) -> list[type[Check]]:
        return [check for check in CHECKS if check.name in (self.checks or ())] or list(CHECKS)


def build_leakage_suite(
    policy: Policy, *, name: str = "leakage", checks: str | Iterable[str] | None = None
) -> ExpectationSuite:
    """One expectation for each check that `audit(data, policy, checks=checks)` runs, with the same verdicts."""
    chosen, not_run = choose_checks(policy, checks)
    settings: dict[str, Any] = policy.to_dict() | {"generalize_to": policy.goals}
    expectations = [
        EXPECTATIONS[check.name](**settings, named=check.named, severity=GX_SEVERITIES[check.severity(policy)])
        for check in chosen
    ]
    return ExpectationSuite(name, expectations, notes=not_run_line(not_run) if not_run else None)


def build_leakage_checkpoint(
    context: AbstractDataContext,
    batch_definition: BatchDefinition[Any],
    policy: Policy,
    *,
    name: str = "leakage",
    checks: str | Iterable[str] | None = None,
    actions: Sequence[ValidationAction] | None = None,
) -> Checkpoint:
    """Store the policy's suite, a validation definition and a checkpoint, replacing any that bear `name`.

    `actions` default to updating Data Docs.
    """
    suite = build_leakage_suite(policy, name=name, checks=checks)
    validation = ValidationDefinition(name=name, data=batch_definition, suite=suite)
    actions = [UpdateDataDocsAction(name="update Data Docs")] if actions is None else actions
    checkpoint = Checkpoint(name=name, validation_definitions=[validation], actions=[RequirePlugin(), *actions])
    return context.checkpoints.add_or_update(checkpoint)

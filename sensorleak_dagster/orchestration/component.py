"""`with_leakage_checks` in a defs.yaml."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pkgutil import resolve_name
from typing import Annotated, Any, Self

import dagster as dg
from pydantic import BaseModel, PrivateAttr, WithJsonSchema

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.orchestration import internals
from sensorleak_dagster.orchestration.assets import Asset, by_key
from sensorleak_dagster.orchestration.definitions import checks_among, guarded
from sensorleak_dagster.policy import Policy

_SELECTION_SYNTAX = re.compile(r"[:*+ ]")
# Editors and `dg check yaml` learn the fields' names. `Policy` itself judges their values.
_POLICY_SCHEMA = {"type": "object", "properties": {f.name: {} for f in fields(Policy)}, "additionalProperties": False}


def _policy(context: dg.ResolutionContext, given: dict[str, Any]) -> Policy:
    with _naming_the_line(context):
        return Policy(**context.resolve_value(given))


def _imported(_: dg.ResolutionContext, name: str | None) -> Any:
    return name and resolve_name(name)


def _field(description: str) -> dg.Resolver:
    return dg.Resolver.default(description=description)


def _python_object(description: str, name_in_yaml: str) -> dg.Resolver:
    description += " As `package.module:name`."
    return dg.Resolver(_imported, model_field_type=str | None, model_field_name=name_in_yaml, description=description)


class _Scaffolder(dg.Scaffolder[Any]):
    def scaffold(self, request: dg.ScaffoldRequest[Any]) -> None:
        policy = {"time": "timestamp", "entity": "sensor_id", "generalize_to": ["future", "new_entities"]}
        dg.scaffold_component(request, {"splits": {"train": "train", "test": "test"}, "policy": policy})


@dg.scaffold_with(_Scaffolder)
class LeakageChecksComponent(dg.Component, dg.Model, dg.Resolvable):
    """Audits a train/test split for leakage, and keeps its consumers from running until it has passed."""

    splits: Annotated[
        str | dict[str, str | list[str]],
        _field("An asset's key, a mapping from split label to key or keys, or a selection such as `group:splits`."),
    ]
    policy: Annotated[
        Any,
        dg.Resolver(
            _policy,
            model_field_type=Annotated[dict[str, Any], WithJsonSchema(_POLICY_SCHEMA)],
            description="The roles of the columns, and what the model must generalize to.",
        ),
    ]
    checks: Annotated[list[str] | None, _field("The checks to run. By default, all that the policy allows.")] = None
    blocking: Annotated[bool, _field("Whether an error stops the split's consumers.")] = True
    combined: Annotated[bool | None, _field("Whether each split has one check. By default, in a selection.")] = None
    split_partitions: Annotated[
        bool | str | None, _field("True, or the name of a dimension, where the partitions are the splits.")
    ] = None
    # `load` and `model` are methods of the base classes.
    loader: Annotated[
        Any,
        _python_object("A function that reads the table.", "load"),
    ] = None
    estimator: Annotated[Any, _python_object("The estimator for the checks that fit one.", "model")] = None

    replay: Annotated[list[str] | None, _field("The keys of the assets that may be run again on altered data.")] = None
    history: Annotated[str | None, _field("A folder or an object-store URL, for the checks on history.")] = None
    scored_by: Annotated[str | None, _field("The key of the asset that scores a model on the last split.")] = None
    report_dir: Annotated[
        str | None, _field("A folder or an object-store URL in which each audit leaves an HTML report.")
    ] = None

    _source: dg.ResolutionContext = PrivateAttr(default_factory=dg.ResolutionContext.default)

    @classmethod
    def resolve_from_model(cls, context: dg.ResolutionContext, model: BaseModel) -> Self:
        component: Self = super().resolve_from_model(context, model)
        component._source = context
        return component

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        neighbours = internals.assets_beside(context, LeakageChecksComponent)
        defined = by_key(neighbours)

        def asset(name: str, *path: str) -> Any:
            # A key that this folder lacks may be defined elsewhere. That is verified once all definitions are known.
            return replace(Asset.of(Asset.among(defined, name)), line=internals.line_of(self._source, *path))

        splits: Any
        with _naming_the_line(self._source):
            if not isinstance(self.splits, str):
                splits = {
                    label: [asset(name, "splits", label) for name in ([side] if isinstance(side, str) else side)]
                    for label, side in self.splits.items()
                }
            elif _SELECTION_SYNTAX.search(self.splits) and Asset.of(self.splits).key not in defined:
                splits = dg.AssetSelection.from_string(self.splits, include_sources=True)
            else:
                splits = asset(self.splits, "splits")
            checks = checks_among(
                defined,
                splits,
                self.policy,
                checks=self.checks,
                blocking=self.blocking,
                combined=isinstance(splits, dg.AssetSelection) if self.combined is None else self.combined,
                split_partitions=self.split_partitions,
                load=self.loader,
                model=self.estimator,
                replay=self.replay,
                history=self.history,
                scored_by=self.scored_by and asset(self.scored_by, "scored_by"),
                report_dir=self.report_dir,
            )
        return guarded(dg.Definitions(asset_checks=checks), neighbours)


@contextmanager
def _naming_the_line(context: dg.ResolutionContext) -> Iterator[None]:
    """Start an error with the line of the field at fault."""
    try:
        yield
    except LeakageInputError as error:
        line = internals.line_of(context, *filter(None, [error.field]))
        raise LeakageInputError(f"{line}{error}", field=error.field) from None

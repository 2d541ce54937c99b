"""Any Great Expectations suite as asset checks."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import uuid4
from zlib import crc32

import dagster as dg
import narwhals as nw
from great_expectations import ExpectationSuite, RunIdentifier
from great_expectations.core import ExpectationSuiteValidationResult, ExpectationValidationResult
from great_expectations.data_context.data_context.context_factory import project_manager
from great_expectations.data_context.data_context.ephemeral_data_context import EphemeralDataContext
from great_expectations.data_context.store.store import Store
from great_expectations.data_context.types.base import DataContextConfig, InMemoryStoreBackendDefaults
from great_expectations.data_context.types.resource_identifiers import (
    ExpectationSuiteIdentifier,
    ValidationResultIdentifier,
)
from great_expectations.datasource.fluent.interfaces import Batch
from great_expectations.exceptions.exceptions import DataContextRequiredError, SuiteParameterError
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.finding import EVIDENCE_ROWS, Finding, plain_cell
from sensorleak_dagster.inputs.opening import open_table
from sensorleak_dagster.orchestration.assets import Asset, AssetLike, SplitAssets
from sensorleak_dagster.orchestration.loading import Dataset
from sensorleak_dagster.orchestration.marks import checksum
from sensorleak_dagster.orchestration.results import CheckResult, check_result, table
from sensorleak_dagster.orchestration.step import Declared, build_check_step
from sensorleak_dagster.policy import Policy, Severity
from sensorleak_dagster.render.markdown import markdown
from sensorleak_dagster.render.text import worst_first
from sensorleak_dagster.wording import count, quote

Parameters = Mapping[str, Any] | Callable[[dg.AssetCheckExecutionContext], Mapping[str, Any]]


def build_gx_checks(
    asset: AssetLike,
    suite: ExpectationSuite,
    *,
    blocking: bool = True,
    load: Callable[..., Any] | None = None,
    expectation_parameters: Parameters | None = None,
    docs_dir: str | os.PathLike[str] | None = None,
    docs_url: str | None = None,
) -> Sequence[dg.AssetChecksDefinition]:
    """One asset check for each expectation of `suite`, all validated in one step.

    Args:
        asset: The asset whose table is validated.
        suite: Leakage expectations, GX's own, or both. It is never changed.
        blocking: Whether a failure of severity `critical` stops the assets downstream.
        load: As in `build_leakage_checks`. It may also return a GX batch, which is validated where it lives.
        expectation_parameters: The suite parameters, or a function that gives them for the step's context.
        docs_dir: Where Data Docs are written. By default, `data_docs` in the Dagster instance's storage folder.
        docs_url: The address at which `docs_dir` is served. Without it, results link to the files.

    Raises:
        LeakageInputError: `suite` is not a suite, or is empty.
    """
    if not isinstance(suite, ExpectationSuite) or not suite.expectations:
        raise LeakageInputError(
            "`suite` must be an `ExpectationSuite` with at least one expectation. GX drops the leakage expectations "
            "from a stored suite unless `sensorleak_dagster.expectations` was imported first."
        )
    suite_name, configs = _identifier(suite.name), _by_check_name(suite.expectation_configurations)

    def examine(dataset: Dataset, names: Sequence[str]) -> Iterator[CheckResult]:
        context = dataset.context
        folder = Path(docs_dir or Path(context.instance.storage_directory(), "data_docs")).resolve()
        project = _project(folder)
        given = expectation_parameters(context) if callable(expectation_parameters) else expectation_parameters
        selected = _copy(suite_name, [configs[name] for name in names])
        # GX reorders the results, so each is known by its id.
        name_of = {str(uuid4()): name for name in names}
        for expectation, key in zip(selected.expectations, name_of, strict=True):
            expectation.id = key
        try:
            outcome = _batch(project, dataset.load()).validate(
                selected, expectation_parameters={**suite.suite_parameters, **(given or {})}
            )
        except SuiteParameterError as error:
            raise LeakageInputError(f"{quote(error)}. Give it in `expectation_parameters`.") from error
        try:
            page = _write_docs(project, _copy(suite_name, list(configs.values())), outcome, context.run.run_id)
            address = page.as_uri().replace(folder.as_uri(), docs_url.rstrip("/")) if docs_url else page.as_uri()
            link = {"data_docs": dg.MetadataValue.url(address)}
        except Exception:
            context.log.exception("Data Docs could not be written.")
            link = {}
        return (_check_result(name_of, result, link) for result in outcome.results)

    declared = [
        Declared(name, _description(config), _severity(config), checksum(json.loads(_settings(config))))
        for name, config in configs.items()
    ]
    target = SplitAssets({None: Asset.of(asset)})
    return build_check_step(f"gx_{suite_name}", target, declared, examine, blocking=blocking, load=load)


def _identifier(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "_", text)


def _settings(config: ExpectationConfiguration) -> str:
    return json.dumps(config.to_json_dict()["kwargs"], sort_keys=True, ensure_ascii=False)


def _by_check_name(configs: Sequence[ExpectationConfiguration]) -> dict[str, ExpectationConfiguration]:
    """Names that do not depend on the suite's order, since Dagster keeps a check's history under its name."""

    def plain_name(config: ExpectationConfiguration) -> str:
        columns = [config.kwargs[key] for key in ("column", "column_A", "column_B") if key in config.kwargs]
        return _identifier(config.meta.get("dagster_check") or "_".join([config.type, *map(str, columns)]))

    def mark(config: ExpectationConfiguration) -> str:
        return f"_{crc32(f'{config.type} {_settings(config)} {_severity(config)}'.encode()):08x}"

    uses = Counter(map(plain_name, configs))
    return {plain_name(config) + (mark(config) if uses[plain_name(config)] > 1 else ""): config for config in configs}


def _description(config: ExpectationConfiguration) -> str:
    settings = _settings(config).replace("`", "'")
    return markdown(config.description or f"{config.type.replace('_', ' ').capitalize()}: `{settings}`")


def _severity(config: ExpectationConfiguration) -> Severity:
    return "error" if config.severity == "critical" else "warn"


def _copy(name: str, configs: Sequence[ExpectationConfiguration]) -> ExpectationSuite:
    return ExpectationSuite(name, [config.to_domain_obj().copy(update={"id": None}) for config in configs])


def _project(docs: Path) -> EphemeralDataContext:
    """Of this step alone, so that parallel steps share no GX store and the user's own project is left as it is."""
    backend = {"class_name": "TupleFilesystemStoreBackend", "base_directory": str(docs)}
    config = DataContextConfig(
        store_backend_defaults=InMemoryStoreBackendDefaults(),
        data_docs_sites={"dagster": {"class_name": "SiteBuilder", "store_backend": backend}},
        progress_bars={"globally": False},  # type: ignore[arg-type]
        analytics_enabled=False,
    )
    try:
        project_manager.get_current_project()
    except DataContextRequiredError:
        # GX validates nothing until some project is the current one. This one stays empty.
        project_manager.set_project(EphemeralDataContext(deepcopy(config)))
    return EphemeralDataContext(config)


def _batch(project: EphemeralDataContext, data: Any) -> Batch:
    if isinstance(data, Batch):
        return data
    on_spark = nw.dependencies.is_pyspark_dataframe(data) or nw.dependencies.is_pyspark_connect_dataframe(data)
    if not on_spark and not nw.dependencies.is_pandas_dataframe(data):
        source = open_table(data, Policy())
        data = source.engine.collect(source.select({column: column for column in source.columns})).to_pandas()
    sources = project.data_sources
    datasource = sources.add_spark("dagster", persist=False) if on_spark else sources.add_pandas("dagster")
    definition = datasource.add_dataframe_asset("asset").add_batch_definition_whole_dataframe("all")
    return definition.get_batch({"dataframe": data})


def _write_docs(
    project: EphemeralDataContext, suite: ExpectationSuite, outcome: ExpectationSuiteValidationResult, run: str
) -> Path:
    """Gives the result's page."""
    outcome.meta["run_id"] = run_id = RunIdentifier(run)
    project.suites.add(ExpectationSuite(**_inert(project.expectations_store, suite)))
    suite_id = ExpectationSuiteIdentifier(suite.name)
    result_id = ValidationResultIdentifier(suite_id, run_id, "batch")
    project.validation_results_store.set(result_id, _inert(project.validation_results_store, outcome))
    # Building the index would delete the pages of earlier runs, which this project does not know.
    project.build_data_docs(build_index=False)
    (site,) = project.get_docs_sites_urls(result_id, only_if_exists=False)
    return Path(str(site["site_url"]).removeprefix("file://"))


def _inert(store: Store, value: object) -> Any:
    """A copy in which no text opens an HTML tag. GX escapes only some, so escaping all would garble those."""
    return store.deserialize(re.sub(r"<(?=[A-Za-z/!?])", "<\N{ZERO WIDTH SPACE}", store.serialize(value)))


def _check_result(
    name_of: Mapping[str, str], result: ExpectationValidationResult, link: Mapping[str, Any]
) -> CheckResult:
    config: Any = result.expectation_config
    # Through text, since GX leaves NumPy's floats as they are and Dagster cannot store them.
    values = json.loads(json.dumps(result.to_json_dict()["result"]))
    # The mark of a leakage expectation, whose `details` are a report.
    if "evidence_columns" in values:
        worst, *others = worst_first([Finding(**finding) for finding in values["details"]["findings"]])
        notes = [f"Also, {other}" for other in others if not other.passed and other.summary != worst.summary]
        finding = replace(worst, check=name_of[config.id], severity=_severity(config))
        return check_result(finding, [*notes, *values["details"]["notes"]], link)
    shown = ("observed_value", "element_count", "unexpected_count", "unexpected_percent")
    metadata: dict[str, Any] = {key: plain_cell(values[key]) for key in shown if values.get(key) is not None}
    if examples := values.get("partial_unexpected_list"):
        metadata["evidence"] = table([{"unexpected value": plain_cell(value)} for value in examples[:EVIDENCE_ROWS]])
    return CheckResult(
        name=name_of[config.id],
        passed=bool(result.success),
        severity=_severity(config),
        sentence=_sentence(result, values),
        metadata={**metadata, **link},
    )


def _sentence(result: ExpectationValidationResult, values: Mapping[str, Any]) -> str:
    # GX gives either one exception, or one for each metric that failed.
    info = result.exception_info
    for each in [info] if "raised_exception" in info else info.values():
        if each["raised_exception"]:
            message = str(plain_cell(each["exception_message"])).replace("`", "'")
            return f"Not examined: `{message}`"
    if values.get("element_count") is not None and values.get("unexpected_count") is not None:
        return f"Unexpected: {values['unexpected_count']:,} of {count(values['element_count'], 'row')}."
    if "observed_value" in values:
        return f"Observed {quote(values['observed_value'])}."
    return "As expected." if result.success else "Not as expected."

from pathlib import Path
from urllib.parse import unquote, urlparse

import dagster as dg
import great_expectations as gx
import great_expectations.expectations as gxe
import polars as pl
import pytest
import sqlalchemy as sa

from sensorleak_dagster import LeakageInputError, build_gx_checks
from sensorleak_dagster import expectations as sle
from tests.expectations.support import POLICY, audited, readings
from tests.orchestration.support import Location, consumer

ROWS = gxe.ExpectTableRowCountToEqual(value=120)
ROWS_CHECK = "expect_table_row_count_to_equal"


@pytest.fixture
def location(tmp_path):
    with dg.DagsterInstance.ephemeral(str(tmp_path)) as instance:
        yield Location(instance, tmp_path / "assets")


@pytest.fixture
def run(location):
    """Materialize `data` and a model. Gives the results by name, and whether the model was trained."""

    def run(suite, data, **options):
        table = dg.asset(name="table")(lambda: data)
        suite = gx.ExpectationSuite("my suite", suite) if isinstance(suite, list) else suite
        location.define([table, consumer(table)], build_gx_checks(table, suite, **options))
        done = location.run()
        return {result.check_name: result for result in done.results}, "model" in done.built

    return run


def page_of(result):
    return Path(unquote(urlparse(result.metadata["data_docs"].url).path))


def check_names(*expectations):
    (step,) = build_gx_checks("table", gx.ExpectationSuite("suite", expectations))
    return [spec.name for spec in step.check_specs]


@pytest.mark.parametrize("leaky", [True, False])
def test_a_leakage_suite_keeps_its_numbers_and_blocks_on_a_leak(run, leaky):
    results, trained = run(sle.build_leakage_suite(POLICY), readings(leaky))
    assert trained is not leaky
    for check, finding in audited(readings(leaky)).items():
        result = results[sle.generated.EXPECTATIONS[check].expectation_type]
        assert result.metadata["finding"].data == {**finding, "check": result.check_name}


def test_one_expectation_for_all_checks_names_each_failure(run):
    results, trained = run([sle.ExpectSplitsToBeLeakFree(**POLICY.to_dict())], readings())
    description = results["expect_splits_to_be_leak_free"].description
    assert not trained
    assert all(words in description for words in ("a train row", "6 of 6 test ids", "29 of 30 test rows"))


def test_each_result_reaches_its_own_check(run):
    results, trained = run(
        [
            ROWS,
            gxe.ExpectColumnValuesToBeBetween(column="lat", max_value=54),
            gxe.ExpectColumnValuesToNotBeNull(column="no such`column"),
            gxe.ExpectColumnMeanToBeBetween(column="lon", min_value=7),
        ],
        readings(),
    )
    assert not trained
    assert {name: (result.passed, result.description[:26]) for name, result in results.items()} == {
        ROWS_CHECK: (True, "Observed `120`."),
        "expect_column_values_to_be_between_lat": (False, "Unexpected\\: 20 of 120 row"),
        "expect_column_values_to_not_be_null_no_such_column": (False, "Not examined\\: `Error: The"),
        "expect_column_mean_to_be_between_lon": (True, "Observed `8.0`."),
    }
    metadata = results["expect_column_values_to_be_between_lat"].metadata
    assert metadata["unexpected_count"].value == 20
    assert metadata["evidence"].records[0].data == {"unexpected value": 55.0}


@pytest.mark.parametrize(("severity", "blocking", "shown"), [("warning", True, "WARN"), ("critical", False, "ERROR")])
def test_only_a_blocking_critical_failure_stops_the_model(run, severity, blocking, shown):
    results, trained = run([gxe.ExpectTableRowCountToEqual(value=1, severity=severity)], readings(), blocking=blocking)
    assert (results[ROWS_CHECK].passed, results[ROWS_CHECK].severity.value, trained) == (False, shown, True)


def test_each_run_keeps_its_page_in_data_docs(run):
    pages = [page_of(run([ROWS], readings()[:rows])[0][ROWS_CHECK]) for rows in (120, 7)]
    assert ["Failed" in page.read_text().split("Status:")[1][:400] for page in pages] == [False, True]


def test_data_docs_can_be_served_elsewhere(run, tmp_path):
    folder = tmp_path / "my docs"
    results, _ = run([ROWS], readings(), docs_dir=folder, docs_url="http://127.0.0.1/docs/")
    address = results[ROWS_CHECK].metadata["data_docs"].url
    assert (folder / address.removeprefix("http://127.0.0.1/docs/")).is_file()


def test_results_survive_a_folder_that_cannot_be_written(run, tmp_path):
    (tmp_path / "file").touch()
    results, trained = run([ROWS], readings(), docs_dir=tmp_path / "file/docs")
    assert trained
    assert "data_docs" not in results[ROWS_CHECK].metadata


def test_a_stored_suite_and_its_project_are_left_alone(run, context):
    suite = context.suites.add(gx.ExpectationSuite("stored", [ROWS.copy()]))
    before = suite.to_json_dict()
    assert run(suite, pl.from_pandas(readings()))[1]
    assert suite.to_json_dict() == before
    assert gx.data_context.project_manager.get_current_project() is context


def test_a_batch_is_validated_in_its_database(run, context, tmp_path):
    url = f"sqlite:///{tmp_path}/data.db"
    readings().to_sql("readings", sa.create_engine(url))
    asset = context.data_sources.add_sqlite("database", connection_string=url).add_table_asset("readings", "readings")
    results, _ = run([ROWS], None, load=lambda: asset.add_batch_definition_whole_table("all").get_batch())
    assert results[ROWS_CHECK].passed
    assert page_of(results[ROWS_CHECK]).is_file()


@pytest.mark.parametrize("parameters", [{"rows": 120}, lambda context: {"rows": 120}, None])
def test_suite_parameters(run, parameters):
    suite = [gxe.ExpectTableRowCountToEqual(value={"$PARAMETER": "rows"})]
    results, trained = run(suite, readings(), expectation_parameters=parameters)
    assert trained == bool(parameters)
    assert ("expectation_parameters" in results[ROWS_CHECK].description) == (not parameters)


def test_a_value_that_is_no_table_fails_the_checks(run):
    results, trained = run([ROWS], 7)
    assert not trained
    assert "`int`" in results[ROWS_CHECK].description


def test_one_check_can_run_alone(run, location):
    run([ROWS, gxe.ExpectColumnToExist(column="a")], readings())
    done = location.run(dg.AssetSelection.checks(dg.AssetCheckKey(dg.AssetKey("table"), ROWS_CHECK)))
    assert [result.check_name for result in done.results] == [ROWS_CHECK]


def test_names_tell_alike_expectations_apart_in_any_order():
    low, high = (gxe.ExpectColumnValuesToBeBetween(column="a", max_value=most) for most in (1, 2))
    assert len(set(check_names(low, high))) == 2
    assert check_names(low, high) == check_names(high, low)[::-1]
    assert "sane" in check_names(low, high.copy(update={"meta": {"dagster_check": "sane"}}))


def test_an_empty_suite_is_refused():
    with pytest.raises(LeakageInputError, match="at least one expectation"):
        check_names()


def test_hostile_text_stays_text_in_the_pages_of_gx_s_own_expectations(run, page):
    column, value, absent, words = (
        f"\"' data-hit=1 ><img src=x id={place}>" for place in ("column", "value", "absent", "words")
    )
    suite = [
        gxe.ExpectColumnValuesToBeInSet(column=column, value_set=["a"]),
        gxe.ExpectColumnDistinctValuesToBeInSet(column=column, value_set=["a", words]),
        gxe.ExpectColumnMostCommonValueToBeInSet(column=column, value_set=["a"]),
        gxe.ExpectColumnValuesToNotBeNull(column=absent),
        gxe.ExpectTableColumnsToMatchSet(column_set=["a"], description=words),
    ]
    results, _ = run(suite, readings().assign(**{column: value}))
    result_page = page_of(results["expect_table_columns_to_match_set"])
    for path in (result_page, next(result_page.parents[4].glob("expectations/*.html"))):
        page.goto(path.as_uri())
        assert page.locator("img[src=x], [data-hit]").evaluate_all("all => all.map(each => each.outerHTML)") == []
    page.goto(result_page.as_uri())
    assert value in page.inner_text("body").replace("\N{ZERO WIDTH SPACE}", "")

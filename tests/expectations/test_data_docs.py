import great_expectations as gx
import pytest
from great_expectations.expectations.row_conditions import Column

from sensorleak_dagster import Policy
from sensorleak_dagster import expectations as sle
from tests.expectations.support import readings

COLUMN = "<img src=x onerror=document.title='hit'>"
SENSOR = "</td><script>document.title='hit'</script>${p0}$$&amp;{{7*7}}"


@pytest.fixture
def pages(context, frames):
    """The addresses of a result's page and of its suite's."""
    frame = readings().replace({"S0": SENSOR}).rename(columns={"sensor": COLUMN})
    checkpoint = sle.build_leakage_checkpoint(context, frames, Policy(entity=COLUMN), checks="entity_overlap")
    suite = checkpoint.validation_definitions[0].suite
    for expectation in (
        sle.ExpectSplitsToBeTimeOrdered(time=f"{COLUMN}!"),
        sle.ExpectSplitsToBeTimeOrdered(time="time", gap=COLUMN),
        sle.ExpectSplitsToBeLeakFree(entity={"$PARAMETER": "entity"}, row_condition=Column(COLUMN) != SENSOR),
    ):
        suite.add_expectation(expectation)
    (result,) = checkpoint.run({"dataframe": frame}, {"entity": COLUMN}).run_results
    identifiers = (result, gx.data_context.types.resource_identifiers.ExpectationSuiteIdentifier("leakage"))
    return [context.get_docs_sites_urls(identifier)[0]["site_url"] for identifier in identifiers]


def test_findings_show_and_hostile_names_stay_text(pages, page, caplog):
    texts = []
    for address in pages:
        page.goto(address)
        assert page.title() != "hit"
        assert page.locator("img[src=x]").count() == 0
        texts.append(page.inner_text("body"))
        assert "Expect that no subject, device or other entity is on both sides." in texts[-1]
        assert f'entity=["{COLUMN}"]' in texts[-1]

    page.goto(pages[0])
    for text in (
        f"6 of 6 test ids in {COLUMN} are also in train",
        "leak (warn): 30 of 30 held-out rows",
        "Remedy: Hold out whole entities",
        f"Did you mean {COLUMN}?",
        f"gap cannot take {COLUMN}",
        "Not run: ",
    ):
        assert text in texts[0]
    evidence = page.locator("table table").first
    assert [cell.strip() for cell in evidence.locator("th").all_inner_texts()][2:] == [
        "entity",
        "train_rows",
        "test_rows",
    ]
    assert [cell.strip() for cell in evidence.locator("tbody tr").first.locator("td").all_inner_texts()][2:] == [
        SENSOR,
        "15",
        "5",
    ]
    assert [record.message for record in caplog.get_records("setup") if record.levelname == "ERROR"] == []


def test_what_does_not_apply_is_shown_apart_from_the_passes(context, frames, page):
    fields = {"time": "time", "entity": "sensor"}
    expectations = [
        sle.ExpectSplitsToHaveNoNearDuplicates(**fields),
        sle.ExpectSplitsToBeLeakFree(**fields, checks=["temporal_order", "near_duplicates"]),
    ]
    checkpoint = sle.build_leakage_checkpoint(context, frames, Policy(**fields), checks="temporal_order")
    for expectation in expectations:
        checkpoint.validation_definitions[0].suite.add_expectation(expectation)
    ((key, result),) = checkpoint.run({"dataframe": readings(False)[["time", "sensor", "split"]]}).run_results.items()
    observed = {each.result["observed_value"] for each in result.results}
    assert observed == {"clean", "not applicable", "Passed: 2 checks, 1 clean, 1 not applicable."}
    page.goto(context.get_docs_sites_urls(key)[0]["site_url"])
    assert "near_duplicates: not applicable." in page.inner_text("body")
    assert "Examined 120 rows in 1 column." in page.inner_text("body")

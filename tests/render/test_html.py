import pickle

import numpy as np
import pandas as pd
import pytest

from sensorleak_dagster import LeakageInputError, Policy, audit

COLUMN = "<img src=x onerror=document.title='hit'>"
SENSORS = ["</td></table><script>document.title='hit'</script>", "{{ 7*7 }} $x^2$ &amp;", "W" * 190, "\u202e温度"]


@pytest.fixture(scope="module")
def report():
    rows = np.arange(120)
    frame = pd.DataFrame(
        {
            "t": pd.date_range("2026-01-01", periods=120, freq="h"),
            COLUMN: SENSORS * 30,
            "level": np.random.default_rng(0).normal(size=120),
            "split": np.where(rows % 5 == 4, "test", "train"),
        }
    )
    policy = Policy(time="t", entity=COLUMN, severities={"entity_overlap": "error"})
    return audit(frame, policy, checks=["duplicate_rows", "temporal_order", "entity_overlap"])


def test_the_page_in_a_browser(report, page, tmp_path):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    address = report.to_html(tmp_path / "new" / "report.html", title="</title><b>May").as_uri()
    page.goto(address)

    assert page.locator("body").inner_text().startswith("Failed: 2 of 3 checks (2 leak, 1 clean).")
    assert page.locator("h2").all_inner_texts() == ["entity_overlap", "temporal_order", "duplicate_rows"]
    for leak in page.locator("details").all()[:2]:
        assert leak.locator("img").evaluate("image => image.naturalWidth") > 0
        assert leak.locator("table").is_visible()
        assert "make_split" in leak.locator(".sl-remedy").inner_text()
    assert [url for url in fetched if not url.startswith("data:")] == [address]

    assert page.title() == "Failed: </title><b>May"
    assert set(SENSORS) <= set(page.locator("td").all_text_contents())
    assert COLUMN in page.locator("summary").first.inner_text()
    assert page.locator("script, img:not([src^='data:'])").count() == 0

    paper = "getComputedStyle(document.querySelector('td')).backgroundColor"
    light = page.evaluate(paper)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(paper) == page.evaluate("getComputedStyle(document.body).backgroundColor") != light

    page.set_viewport_size({"width": 320, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_a_notebook_shows_it_without_restyling_the_rest(report, page):
    def style_outside(content):
        page.set_content(f"<h1 id=own>Notes</h1>{content}")
        return page.evaluate("['fontSize', 'color', 'margin'].map(name => getComputedStyle(own)[name])")

    assert style_outside("") == style_outside(report._repr_html_())
    # A notebook has no content policy to fall back on.
    assert set(SENSORS) <= set(page.locator("td").all_text_contents())
    assert page.title() == ""


def test_the_page_says_what_was_not_examined(tmp_path):
    frame = pd.DataFrame({"level": [1.5, 2.5, 3.5], "split": ["a", "b", "c"]})
    text = audit(frame, Policy(order=["a", "b"])).to_html(tmp_path / "report.html").read_text(encoding="utf-8")
    assert "none of the splits: 1 row" in text
    assert "Not run: temporal_order" in text


def test_a_stored_report_keeps_its_evidence(report):
    assert "W" * 190 in pickle.loads(pickle.dumps(report))._repr_html_()


def test_a_path_that_cannot_be_written(report, tmp_path):
    with pytest.raises(LeakageInputError, match="Cannot write the report"):
        report.to_html(tmp_path)

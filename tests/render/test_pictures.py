from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from sensorleak_dagster import Policy, audit
from sensorleak_dagster.charts import Bars, BarSeries
from sensorleak_dagster.render.markdown import markdown
from sensorleak_dagster.render.picture import draw, picture_uri
from sensorleak_dagster.wording import quote
from tests.checks.roles.oracles import EXACT_CHECKS, random_case
from tests.support import fifth, finding


def texts(picture):
    return {
        "".join(each.itertext()) for each in ElementTree.fromstring(picture).iter("{http://www.w3.org/2000/svg}text")
    }


@pytest.mark.parametrize("seed", range(6))
def test_every_exact_leak_has_a_picture_in_every_layout(seed):
    case = random_case(seed)
    for found in audit(case.data, Policy(**case.policy), checks=EXACT_CHECKS, cv=case.cv).findings:
        if found.status == "leak":
            assert found.chart().title in texts(draw(found.chart()))


def test_a_map_of_many_sites_stays_small():
    sites = fifth(pd.DataFrame(np.random.default_rng(0).random((20_000, 2)) * 2, columns=["lat", "lon"]))
    assert len(picture_uri(finding("spatial_proximity", sites, lat="lat", lon="lon"))) < 60_000


@pytest.mark.parametrize(("values", "has_fractions"), [([1, 2], False), ([1, 2] * 4, False), ([0.0, 1.0], True)])
def test_counts_get_whole_ticks_and_scores_do_not(values, has_fractions):
    bars = Bars("title", "axis", ["name"] * len(values), [BarSeries("series", "leak", values)])
    assert any("." in text for text in texts(draw(bars))) == has_fractions


def test_users_text_stays_text_in_a_picture():
    names = ["<script>x</script>", r"$\oops$", "温度", "a\x00b"]
    assert {*names[:3], "a b"} <= texts(draw(Bars("title", "rows", names, [BarSeries("_s", "leak", [1, 2, 3, 4])])))


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        (f"In {quote('![x](http://a)`|')}.", "In `![x](http://a)'|`."),
        ("a <b> [c](d) *e*\n# f", r"a \<b\> \[c\]\(d\) \*e\* \# f"),
        ("`a``<b>`", "`a` `<b>`"),
        ("one ` <b>", r"one \` \<b\>"),
    ],
)
def test_users_text_stays_text_in_markdown(sentence, expected):
    assert markdown(sentence) == expected

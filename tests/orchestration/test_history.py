import shutil

import dagster as dg
import pytest

from sensorleak_dagster import History, LeakageInputError, build_leakage_checks
from tests.history.tables import POLICY, holding_out, moved, readings
from tests.orchestration.support import Location, consumer

REWRITTEN, CHURN, REUSE = NAMES = ["rewritten_history", "split_churn", "holdout_reuse"]
SITES = dg.StaticPartitionsDefinition(["north", "south"])


@pytest.fixture(scope="module")
def instance(tmp_path_factory):
    with dg.DagsterInstance.local_temp(str(tmp_path_factory.mktemp("instance"))) as persistent:
        yield persistent


class Pipeline(Location):
    """A table, a model that is scored on it, and their history checks."""

    def __init__(self, instance, folder):
        instance.wipe()
        super().__init__(instance, folder / "storage")
        self.history = folder / "history"

    def declare(self, partitions=None, model_partitions=None, max_scorings=3):
        table = dg.asset(name="table", partitions_def=partitions)(lambda: self.rows)
        model = consumer(table, partitions_def=model_partitions)
        policy = POLICY.replace(max_scorings=max_scorings)
        self.define([table, model], build_leakage_checks(table, policy, checks=NAMES, **self.watching(model)))

    def watching(self, model):
        return {"history": self.history, "scored_by": model}

    def findings(self, selection, asset="table", **options):
        run = self.run(selection, **options)
        assert run.success
        on_asset = [result for result in run.results if result.asset_key == dg.AssetKey(asset)]
        return {result.check_name: result.metadata["finding"].value for result in on_asset}

    def build(self, rows, **options):
        self.rows = rows
        return self.findings("table", **options)

    def check_again(self, **options):
        return self.findings(dg.AssetSelection.checks_for_assets("table"), **options)

    def score(self, **options):
        return self.findings("model", "model", **options).get(REUSE)


@pytest.fixture
def pipeline(instance, tmp_path):
    return Pipeline(instance, tmp_path)


def failed(findings):
    assert findings
    return {name: found["status"] for name, found in findings.items() if found["status"] != "clean"}


def test_a_rewritten_attribute_is_red_until_it_is_accepted(pipeline):
    pipeline.declare()
    first = pipeline.build(readings())
    assert "baseline" in first[REWRITTEN]["summary"]
    assert pipeline.check_again() == first
    unchanged = pipeline.build(readings())
    assert (failed(unchanged), unchanged[REWRITTEN]["metrics"]["compared_rows"]) == ({}, 50)
    rewritten = pipeline.build(moved(readings(12)))
    assert (failed(rewritten), rewritten[REWRITTEN]["columns"]) == ({REWRITTEN: "leak"}, ["address"])
    assert failed(pipeline.build(moved(readings(13)))) == {REWRITTEN: "leak"}
    History(pipeline.history).accept("table")
    assert failed(pipeline.check_again()) == {}


def test_each_partition_has_a_history_of_its_own(pipeline):
    pipeline.declare(SITES, SITES, max_scorings=1)
    north, south = ({"partition_key": site} for site in SITES.get_partition_keys())
    pipeline.build(holding_out(readings(), "s0"), **north)
    assert failed(pipeline.build(moved(holding_out(readings(), "s1")), **south)) == {}
    assert [pipeline.score(**site)["status"] for site in (north, south, north)] == ["clean", "clean", "leak"]
    changed = moved(holding_out(readings(12), "s1"))
    assert failed(pipeline.build(changed, **south)) == {}
    assert failed(pipeline.build(changed, **north)) == {REWRITTEN: "leak", CHURN: "leak"}
    History(pipeline.history).accept("table [north]")
    assert failed(pipeline.build(changed, **north)) == {}


def test_tuning_the_model_alone_wears_out_the_test_set(pipeline):
    pipeline.declare(max_scorings=2)
    pipeline.rows = readings()
    assert pipeline.findings("*", "model")[REUSE]["metrics"] == {"scorings": 1}
    assert [pipeline.score()["status"] for _ in range(2)] == ["clean", "leak"]
    assert pipeline.check_again()[REUSE]["metrics"] == {"scorings": 3}
    assert failed(pipeline.build(readings().assign(extra=1))) == {REUSE: "leak"}
    assert failed(pipeline.build(readings(12))) == {}


def test_scorings_that_no_check_saw_count_for_the_rows_of_their_time(pipeline):
    pipeline.declare(SITES, max_scorings=1)
    pipeline.build(readings(), partition_key="north")
    assert [pipeline.score(), pipeline.score()] == [None, None]
    assert failed(pipeline.build(readings(12), partition_key="north")) == {}
    assert pipeline.build(readings(), partition_key="north")[REUSE]["metrics"] == {"scorings": 2}


@pytest.mark.parametrize("restored", [False, True], ids=["emptied", "restored from an old copy"])
def test_a_store_that_lost_an_audit_is_no_silent_baseline(pipeline, tmp_path, restored):
    pipeline.declare()
    pipeline.build(readings())
    if restored:
        shutil.copytree(pipeline.history, tmp_path / "copy")
        pipeline.build(readings(11))
    shutil.rmtree(pipeline.history)
    if restored:
        (tmp_path / "copy").rename(pipeline.history)
    findings = pipeline.build(readings(12))
    assert failed(findings) == dict.fromkeys(NAMES, "unchecked")
    assert findings[REWRITTEN]["summary"].startswith("Not examined. The store has lost an earlier audit")
    history = History(pipeline.history)
    assert not history.audit(readings(13), POLICY, key="table").passed
    history.accept("table")
    assert history.audit(readings(13), POLICY, key="table").passed


def test_an_audit_that_the_first_release_noted_still_shows_a_lost_store(pipeline):
    noted = dg.AssetObservation("sensorleak_history", partition="table", metadata={"as_of": "1767225600000000"})
    pipeline.instance.report_runless_asset_event(noted)
    pipeline.declare()
    assert failed(pipeline.build(readings())) == dict.fromkeys(NAMES, "unchecked")


def test_splits_in_two_assets_share_a_history_beside_the_other_checks(pipeline):
    def side(label):
        return dg.asset(name=label)(lambda: pipeline.rows[pipeline.rows["split"] == label].drop(columns="split"))

    sides = {label: side(label) for label in ("train", "test")}
    checks = build_leakage_checks(sides, POLICY, checks=["entity_overlap", CHURN], history=pipeline.history)
    pipeline.define(list(sides.values()), checks)
    for sensor, expected in (("s0", {}), ("s1", {CHURN: "leak"})):
        pipeline.rows = holding_out(readings(), sensor)
        assert failed(pipeline.findings("*", "test")) == expected


def test_a_store_that_cannot_be_used_leaves_the_other_checks_alone(pipeline):
    pipeline.history.write_text("not a folder")
    table = dg.asset(name="table")(lambda: pipeline.rows)
    checks = build_leakage_checks(table, POLICY, checks=[CHURN, "temporal_order"], history=pipeline.history)
    pipeline.define([table], checks)
    assert failed(pipeline.build(readings())) == {CHURN: "unchecked"}


def test_a_scorer_whose_partitions_do_not_fit_is_not_counted_as_idle(pipeline):
    pipeline.declare(SITES, dg.StaticPartitionsDefinition(["forest", "boosting"]))
    found = pipeline.build(readings(), partition_key="north")[REUSE]
    assert (found["status"], "Partition it like the splits" in found["summary"]) == ("unchecked", True)


def test_a_mistyped_scorer_is_not_counted_as_idle(pipeline):
    pipeline.watching = lambda _: {"history": pipeline.history, "scored_by": "modle"}
    with pytest.raises(LeakageInputError, match="modle"):
        pipeline.declare()
    pipeline.declare(SITES)
    assert "`modle`, which is not an asset" in pipeline.build(readings(), partition_key="north")[REUSE]["summary"]


@pytest.mark.parametrize(
    ("options", "added"),
    [({}, []), ({"history": "store"}, NAMES[:2]), ({"history": "store", "scored_by": "model"}, NAMES)],
)
def test_each_argument_switches_its_checks_on(options, added):
    names = {key.name for step in build_leakage_checks("table", POLICY, **options) for key in step.check_keys}
    assert names & set(NAMES) == set(added)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scored_by": "model"}, "needs `history`"),
        ({"history": "store", "scored_by": "table"}, "names a split"),
        ({"checks": [CHURN]}, "needs `history`"),
        ({"history": "store", "checks": [REUSE]}, "needs `scored_by`"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(options, message):
    with pytest.raises(LeakageInputError, match=message):
        build_leakage_checks("table", POLICY, **options)

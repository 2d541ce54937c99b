"""Many splits under one policy, and their overview."""

from datetime import date, timedelta
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
import pytest

from sensorleak_dagster import (
    LeakageInputError,
    build_leakage_alert_sensor,
    leakage_passed,
    with_leakage_checks,
)
from tests.orchestration.support import CHECK, POLICY, consumer, labelled, readings

SPLITS = dg.AssetSelection.groups("splits")


def split(name, value, policy=None, **options):
    metadata = {} if policy is None else {"sensorleak/policy": policy}
    return dg.asset(name=name, group_name="splits", metadata=metadata, **options)(lambda: value)


def guard(location, assets, policy=POLICY, checks=(CHECK, "duplicate_rows"), **options):
    defs = dg.Definitions(assets, resources={"io_manager": location.io_manager})
    location.defs = with_leakage_checks(defs, SPLITS, policy, checks=checks, **options)


def overview(location):
    event = location.instance.get_latest_materialization_event(dg.AssetKey("sensorleak_audits"))
    return event.asset_materialization.metadata


def rows(location):
    return {record.data["split"]: record.data for record in overview(location)["overview"].records}


def test_each_split_has_one_check_under_its_own_policy(location, tmp_path):
    pumps = labelled("ab", "cd").rename(columns={"sensor": "<pump>"}).assign(**{"<pump>": list("xyyz")})
    splits = [
        split("honest", labelled("ab", "cd")),
        split("leaky", labelled("ab", "bc")),
        split("pumps", pumps, {"entity": "<pump>"}),
        split("fan_train", readings("ab")),
        split("fan_test", readings("cd")),
        split("idle", None),
    ]
    automatic = {"automation_condition": dg.AutomationCondition.missing() & leakage_passed()}
    models = [consumer(name, name=f"on_{name}", **automatic) for name in ("honest", "leaky")]
    guard(location, [*splits, *models], report_dir=tmp_path / "reports")
    run = location.run("honest leaky pumps fan_train fan_test")
    assert {result.check_name for result in run.results} == {"leakage"}
    assert run.statuses == dict.fromkeys(["honest", "fan_train", "fan_test"], "clean") | dict.fromkeys(
        ["leaky", "pumps"], "leak"
    )
    findings = location.latest("leaky", "leakage").metadata["findings"].value
    assert [each["check"] for each in findings] == [CHECK, "duplicate_rows"]

    requested = dg.evaluate_automation_conditions(location.defs, location.instance)
    assert [requested.get_num_requested(model.key) for model in models] == [1, 0]
    by_hand = location.run("on_honest on_leaky")
    assert (by_hand.built, "is also in train" in by_hand.errors) == ({"on_honest"}, True)
    assert "`make_split(data, policy)`" in by_hand.errors

    sent = []
    build_leakage_alert_sensor(sent.append)(dg.build_sensor_context(location.instance))
    assert {("leaky", CHECK), ("pumps", CHECK)} <= {(alert.audited, alert.finding.check) for alert in sent}
    assert {alert.audited for alert in sent} == {"leaky", "pumps"}

    assert [(name, row["worst finding"]) for name, row in rows(location).items()] == [
        ("leaky", f"{CHECK}: leak (error)"),
        ("pumps", f"{CHECK}: leak (error)"),
        ("idle", "never audited"),
        ("fan_test, fan_train", "passed"),
        ("honest", "passed"),
    ]
    page = Path(overview(location)["html_page"].value)
    assert page.parent == tmp_path / "reports"
    assert "<code>&lt;pump&gt;</code>" in page.read_text()


def test_the_overview_keeps_a_failed_partition_until_it_passes_or_its_check_is_gone(location):
    tables = {"north": labelled("ab", "bc"), "south": labelled("ab", "cd")}
    regions = dg.StaticPartitionsDefinition(list(tables))
    windows = dg.asset(name="windows", group_name="splits", partitions_def=regions)(
        lambda context: tables[context.partition_key]
    )
    guard(location, [windows], checks=CHECK, combined=False)
    for region in tables:
        location.run(partition_key=region)
    assert rows(location)["windows"]["worst finding"] == f"{CHECK} [north]: leak (error)"

    every = location.run(dg.AssetSelection.all_asset_checks())
    history = location.instance.event_log_storage.get_asset_check_execution_history(
        dg.AssetCheckKey(windows.key, CHECK), limit=10
    )
    assert sorted(record.partition for record in history if record.run_id == every.run_id) == ["north", "south"]

    guard(location, [windows], checks="duplicate_rows", combined=False)
    location.run(partition_key="south")
    assert rows(location)["windows"]["worst finding"] == "passed"


def test_one_clean_check_of_two_is_no_pass_in_the_overview(location):
    guard(location, [split("north", labelled("ab", "cd"))], combined=False)
    location.run_unchecked("north")
    for check, status in ((CHECK, "partly audited"), ("duplicate_rows", "passed")):
        location.run(dg.AssetSelection.checks(dg.AssetCheckKey(dg.AssetKey("north"), check)))
        assert rows(location)["north"]["worst finding"] == status


def test_the_overview_shows_an_acceptance_that_has_ended_since_the_audit(location, monkeypatch):
    last = date.today() + timedelta(days=3)
    accepted = [{"check": CHECK, "rows": 1, "reason": "a spare unit", "until": last.isoformat()}]
    north = split("north", labelled("ab", "bc", load=[1.5, 2.5, 3.5, 4.5]), {"accepted": accepted})
    guard(location, [north, split("south", labelled("ab", "cd"))])
    location.run("north")
    assert rows(location)["north"]["worst finding"] == f"{CHECK}: allowed"
    later = SimpleNamespace(today=lambda: last + timedelta(days=1))
    monkeypatch.setattr("sensorleak_dagster.orchestration.overview.date", later)
    location.run("south")
    assert rows(location)["north"]["worst finding"] == f"{CHECK}: leak (error)"


def test_a_split_that_is_no_longer_defined_leaves_the_overview_when_it_is_wiped(location):
    for name in ("old", "new"):
        guard(location, [split(name, labelled("ab", "bc"))])
        location.run(name)
    assert set(rows(location)) == {"old", "new"}
    location.instance.wipe_assets([dg.AssetKey("old")])
    location.run("new")
    assert set(rows(location)) == {"new"}


def test_guarded_definitions_merge_with_one_explained_overview():
    parts = [with_leakage_checks(dg.Definitions([split(name, None)]), SPLITS, POLICY) for name in ("north", "south")]
    graph = dg.Definitions.merge(
        *(part.map_asset_specs(func=lambda spec: spec) for part in parts)
    ).resolve_asset_graph()
    assert "overview" in graph.get(dg.AssetKey("sensorleak_audits")).description


@pytest.mark.parametrize(
    ("assets", "cause"),
    [
        ([consumer()], "matches no asset"),
        ([split("north", None, {"entitty": "pump"})], "of `north`: .*Did you mean `entity`"),
        ([split("north", None, "pump")], "of `north`: Give a mapping"),
    ],
)
def test_a_selection_that_cannot_be_audited_is_refused(location, assets, cause):
    with pytest.raises(LeakageInputError, match=cause):
        guard(location, assets)

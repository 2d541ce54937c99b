import time

import dagster as dg
import pytest

from sensorleak_dagster import Policy, build_leakage_alert_sensor, build_leakage_checks, leakage_passed
from tests.orchestration.support import POLICY, consumer, entity_checks, labelled, readings, source

ADVISORY = Policy(entity="sensor")


def is_open(location):
    return bool(dg.evaluate_automation_conditions(location.defs, location.instance).total_requested)


class Daemon:
    """Evaluates the automation conditions, tick after tick."""

    def __init__(self, location, selection=None):
        self.location, self.cursor = location, None
        self.selection = selection or dg.AssetSelection.all()

    def requests(self):
        result = dg.evaluate_automation_conditions(
            self.location.defs, self.location.instance, self.selection, cursor=self.cursor
        )
        self.cursor = result.cursor
        return {partition for each in result.results for partition in partitions_of(each.true_subset)}


def partitions_of(subset):
    if subset.is_empty:
        return set()
    return subset.expensively_compute_partition_keys() if subset.is_partitioned else {None}


def gated(*deps, **options):
    return consumer(*deps, automation_condition=leakage_passed(), **options)


def test_the_gate_opens_only_on_examined_and_clean_splits(location):
    sensors = {"train": "ab", "test": "cd"}
    splits = {name: source(name, sensors) for name in sensors}
    location.define([*splits.values(), gated("train")], entity_checks(splits))
    assert not is_open(location)
    location.run("train")
    assert not is_open(location), "test was never materialized"
    location.run("test")
    assert is_open(location)

    sensors["test"] = "bc"
    location.run(dg.AssetSelection.assets("train").without_checks())
    assert not is_open(location), "the pass was of older data"
    location.run("test")
    assert not is_open(location)


def test_a_warning_of_an_advisory_check_leaves_the_gate_open(location):
    windows = dg.asset(name="windows")(lambda: labelled("ab", "bc").assign(value=[0.1, 0.2, 0.3, 0.4]))
    checks = build_leakage_checks(windows, ADVISORY, checks=["entity_overlap", "duplicate_rows"])
    location.define([windows, gated(windows)], checks)
    assert [result.passed for result in location.run("windows").results] == [False, True]
    assert is_open(location)


def test_one_clean_partition_does_not_open_the_gate_for_all(location):
    held_out = {"first": "bc", "second": "cd"}

    @dg.asset(partitions_def=dg.StaticPartitionsDefinition(list(held_out)))
    def windows(context):
        return labelled("ab", held_out[context.partition_key])

    location.define([windows, gated(windows)], entity_checks(windows))
    for partition in held_out:
        location.run("windows", partition_key=partition)
    assert not is_open(location)
    held_out["first"] = "cd"
    location.run("windows", partition_key="first")
    assert is_open(location)


def test_the_gate_where_the_partitions_are_the_splits(location):
    sensors = {"train": "ab", "test": "cd"}

    @dg.asset(partitions_def=dg.StaticPartitionsDefinition(list(sensors)))
    def windows(context):
        return readings(sensors[context.partition_key])

    location.define([windows, gated(windows)], entity_checks(windows, split_partitions=True))
    location.run("windows", partition_key="train")
    assert not is_open(location)
    location.run("windows", partition_key="test")
    assert is_open(location)
    sensors["train"] = "abc"
    location.run("windows", partition_key="train")
    assert not is_open(location)


def test_a_newly_observed_version_closes_the_gate_until_it_is_audited(location):
    versions, audit = ["1"], dg.AssetSelection.all_asset_checks()
    windows = dg.observable_source_asset(name="windows")(lambda: dg.DataVersion(versions[-1]))
    location.define([windows, gated(windows)], entity_checks(windows, load=lambda: labelled("ab", "cd")))
    daemon = Daemon(location)
    location.run_unchecked("windows")
    location.run(audit)
    assert daemon.requests()
    location.run_unchecked("windows")
    assert daemon.requests(), "the version is the same"
    versions.append("2")
    location.run_unchecked("windows")
    assert [daemon.requests(), daemon.requests()] == [set(), set()]
    location.run(audit)
    assert daemon.requests()


def test_the_gate_is_closed_where_it_sees_no_checks(location):
    location.define([gated("split_of_another_location")], [])
    assert not is_open(location)
    windows = dg.asset(name="windows")(lambda: labelled("ab", "bc"))
    location.define([windows, gated(windows)], entity_checks(windows, blocking=False))
    assert is_open(location)


def test_each_delivery_is_audited_by_a_sensor_that_is_on(location):
    windows = dg.AssetSpec("windows", partitions_def=dg.DailyPartitionsDefinition("2024-01-01", end_date="2024-01-09"))
    location.guard([windows], windows, load=lambda: labelled("ab", "cd"))
    [sensor] = location.defs.get_repository_def().sensor_defs
    assert sensor.default_status == dg.DefaultSensorStatus.RUNNING
    daemon = Daemon(location, sensor.asset_selection)
    for day in ("2024-01-05", "2024-01-02", "2024-01-05"):
        location.instance.report_runless_asset_event(dg.AssetMaterialization("windows", partition=day))
        assert [daemon.requests(), daemon.requests()] == [{day}, set()]


def test_an_observation_is_a_delivery_only_if_its_version_is_new(location):
    versions = []
    windows = dg.observable_source_asset(name="windows")(lambda: dg.DataVersion(versions[-1]))
    location.guard([windows], windows, load=lambda: labelled("ab", "cd"))
    daemon = Daemon(location, location.defs.sensors[0].asset_selection)
    assert not daemon.requests()
    for version, audited in (("1", True), ("1", False), ("2", True)):
        versions.append(version)
        location.run_unchecked("windows")
        assert bool(daemon.requests()) == audited


class Ticks:
    """Runs a sensor as the daemon does, which keeps the cursor of a tick unless that fails."""

    def __init__(self, location, notify, **options):
        self.instance, self.cursor = location.instance, None
        self.sensor = build_leakage_alert_sensor(notify, **options)

    def __call__(self):
        context = dg.build_sensor_context(instance=self.instance, cursor=self.cursor)
        self.cursor = self.sensor.evaluate_tick(context).cursor


@pytest.mark.parametrize(("policy", "severity"), [(POLICY, "error"), (ADVISORY, "warn")])
def test_each_failed_finding_is_sent_once(location, policy, severity):
    sensors, alerts = {"train": "ab", "test": "cd"}, []
    splits = {name: source(name, sensors) for name in sensors}
    location.define(splits.values(), entity_checks(splits, policy))
    tick = Ticks(location, lambda _, alert: alerts.append(alert))
    location.run()
    tick()
    assert alerts == []

    sensors["test"] = "bc"
    run = location.run()
    tick()
    tick()
    [alert] = alerts
    assert (alert.finding.severity, alert.finding.affected_rows, alert.run_id) == (severity, 1, run.run_id)
    assert str(alert).startswith("test, train: entity_overlap: leak.")


def test_a_failing_callback_loses_and_repeats_no_alert(location):
    windows = dg.asset(name="windows")(lambda: labelled("ab", "bc"))
    location.define([windows], entity_checks(windows))
    runs, sent, room = [location.run().run_id for _ in range(3)], [], 1

    def notify(_, alert):
        if len(sent) == room:
            raise ConnectionError("the chat is down")
        sent.append(alert.run_id)

    tick = Ticks(location, notify)
    tick()
    with pytest.raises(ConnectionError):
        tick()
    room = 10
    tick()
    assert sent == runs


def test_slow_alerts_are_sent_once_although_dagster_gives_up_on_their_tick(location, monkeypatch):
    windows = dg.asset(name="windows")(lambda: labelled("ab", "bc"))
    location.define([windows], entity_checks(windows))
    runs, sent, clock = [location.run().run_id for _ in range(3)], [], time.monotonic

    def notify(alert):
        # The next tick starts while this one is still at work.
        tick()
        sent.append(alert.run_id)

    monkeypatch.setattr(time, "monotonic", lambda: clock() + 90 * len(sent))
    tick = Ticks(location, notify)
    for ticks in range(1, 5):
        tick()
        tick.cursor = None
        assert sent == runs[:ticks]


def test_a_callback_may_take_the_alert_alone(location):
    windows, alerts = dg.asset(name="windows")(lambda: labelled("ab", "bc")), []
    location.define([windows], entity_checks(windows))
    location.run()
    Ticks(location, alerts.append)()
    assert [alert.audited for alert in alerts] == ["windows"]


def test_alerts_can_be_limited_to_some_assets(location):
    assets, alerts = [dg.asset(name=name)(lambda: labelled("ab", "bc")) for name in ("ours", "theirs")], []
    location.define(assets, [*entity_checks(assets[0]), *entity_checks(assets[1])])
    location.run()
    Ticks(location, lambda _, alert: alerts.append(alert.audited), assets=assets[:1])()
    assert alerts == ["ours"]

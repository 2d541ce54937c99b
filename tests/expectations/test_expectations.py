import gc
from datetime import timedelta

import great_expectations as gx
import pandas as pd
import pytest
from great_expectations.expectations.row_conditions import Column

from sensorleak_dagster import LeakageInputError, Policy
from sensorleak_dagster import expectations as sle
from sensorleak_dagster.checks.catalog import CHECKS
from sensorleak_dagster.checks.roles.entity_overlap import EntityOverlap
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs import from_pandas
from tests.expectations.support import POLICY, audited, findings, only_finding, readings


def suite_of(*expectations):
    return gx.ExpectationSuite("suite", expectations)


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.name)
def test_every_check_has_its_expectation(check):
    assert getattr(sle, check.expectation).check is check


@pytest.mark.parametrize("leaky", [True, False])
@pytest.mark.parametrize("goal", [None, "future", ["new_entities", "new_locations"]])
def test_a_policy_keeps_its_verdicts(validate, leaky, goal):
    frame, policy = readings(leaky), POLICY.replace(generalize_to=goal)
    for what in (sle.build_leakage_suite(policy), sle.ExpectSplitsToBeLeakFree(**policy.to_dict())):
        result = validate(what, frame)
        assert findings(result) == audited(frame, policy)
        assert result.success is not leaky


def test_a_suite_runs_the_named_checks(validate):
    suite = sle.build_leakage_suite(POLICY, checks=["entity_overlap"])
    assert findings(validate(suite, readings())) == audited(readings(), checks=["entity_overlap"])


def test_checks_that_lack_a_role_are_named(validate):
    assert "temporal_order" in sle.build_leakage_suite(Policy(entity="sensor")).notes
    result = validate(sle.ExpectSplitsToBeLeakFree(entity="sensor"), readings())
    assert result.result["details"]["not_run"]["temporal_order"] == "time"


def test_the_published_example(validate, data_dir):
    frame = pd.read_csv(data_dir / "sensor_data.csv")
    suite = suite_of(
        sle.ExpectSplitsToBeTimeOrdered(time="timestamp"),
        sle.ExpectSplitsToHaveDisjointEntities(entity="sensor_id"),
        sle.ExpectSplitsToBeSpatiallySeparated(lat="latitude", lon="longitude"),
    )
    found = findings(validate(suite, frame))
    assert [row["test_row"] for row in found["temporal_order"]["evidence"]] == [3, 6, 7]
    assert found["entity_overlap"]["metrics"]["shared_entities"] == 3
    assert found["spatial_proximity"]["metrics"]["pairs"] == 19


@pytest.mark.parametrize(
    ("goal", "status", "severity"), [(None, "leak", "error"), ([], "leak", "warn"), ("future", "allowed", "warn")]
)
def test_choosing_an_expectation_states_its_goal(validate, goal, status, severity):
    expectation = sle.ExpectSplitsToHaveDisjointEntities(entity="sensor", time="time", generalize_to=goal)
    result = validate(expectation, readings())
    assert (only_finding(result)["status"], only_finding(result)["severity"]) == (status, severity)
    assert result.success == (status == "allowed")


def test_the_result_has_the_usual_keys(validate):
    result = validate(sle.ExpectSplitsToHaveNoDuplicateRows(features=["a", "b", "c"]), readings()).result
    assert result["observed_value"] == "leak (error): 1 of 30 held-out rows"
    assert (result["unexpected_count"], result["element_count"], result["unexpected_percent"]) == (1, 30, 100 / 30)


@pytest.mark.parametrize(
    ("result_format", "rows"),
    [("BASIC", 0), ("SUMMARY", 20), ({"result_format": "SUMMARY", "partial_unexpected_count": 3}, 3), ("COMPLETE", 29)],
)
def test_the_result_format_sets_how_much_evidence(validate, result_format, rows):
    result = validate(sle.ExpectSplitsToBeTimeOrdered(time="time"), readings(), result_format=result_format)
    assert only_finding(result)["affected_rows"] == 29
    assert len(only_finding(result)["evidence"]) == rows
    assert only_finding(result)["evidence"][:20] == audited(readings())["temporal_order"]["evidence"][:rows]


def test_boolean_only(validate):
    result = validate(sle.ExpectSplitsToBeTimeOrdered(time="time"), readings(), result_format="BOOLEAN_ONLY")
    assert (result.success, result.result) == (False, {})


def test_suite_parameters(validate):
    expectation = sle.ExpectSplitsToBeTimeOrdered(time={"$PARAMETER": "column"}, gap={"$PARAMETER": "gap"})
    rows = [
        only_finding(validate(expectation, readings(False), expectation_parameters={"column": "time", "gap": gap}))
        for gap in (0, "3h", timedelta(hours=5))
    ]
    assert [finding["affected_rows"] for finding in rows] == [0, 3, 5]


def test_fields_reach_the_check_unconverted_and_unshared(validate):
    frame = pd.DataFrame({"cycle": [0, 1.5, 2.5], "split": ["train", "test", "test"]})
    suite = suite_of(*(sle.ExpectSplitsToBeTimeOrdered(time="cycle", gap=gap) for gap in (1, 1.9, 3)))
    assert [only_finding(result)["affected_rows"] for result in validate(suite, frame).results] == [0, 1, 2]


def test_a_second_frame_gets_its_own_verdict(validate):
    expectation = sle.ExpectSplitsToBeTimeOrdered(time="time")
    assert [validate(expectation, readings(leaky)).success for leaky in (False, True, False)] == [True, False, True]


class TestSeverity:
    def worst(self, validate, suite, frame):
        return validate(suite, frame).get_max_severity_failure()

    @pytest.mark.parametrize(("goal", "severity"), [(None, "warning"), ("new_entities", "critical")])
    def test_follows_the_policy(self, validate, goal, severity):
        suite = sle.build_leakage_suite(POLICY.replace(generalize_to=goal), checks="entity_overlap")
        assert self.worst(validate, suite, readings()) == severity

    @pytest.mark.parametrize(("severities", "severity"), [(None, "warning"), ({"window_overlap": "error"}, "critical")])
    def test_follows_a_finding_that_only_warns(self, validate, severities, severity):
        forecast = readings(False).assign(sensor="S0", end=lambda frame: frame["time"] + pd.Timedelta(hours=3))
        policy = POLICY.replace(generalize_to="future", severities=severities)
        assert self.worst(validate, sle.build_leakage_suite(policy, checks="window_overlap"), forecast) == severity

    def test_can_be_set(self, validate):
        suite = suite_of(sle.ExpectSplitsToBeTimeOrdered(time="time", severity="info"))
        assert self.worst(validate, suite, readings()) == "info"


class TestRowCondition:
    def three_splits(self):
        return readings(False).assign(split=["train"] * 40 + ["val"] * 40 + ["test"] * 40)

    def test_selects_the_rows(self, validate):
        frame = readings(False)
        frame.loc[0, "split"] = "test"
        suite = suite_of(
            sle.ExpectSplitsToBeTimeOrdered(time="time", row_condition=Column("sensor") != "S0"),
            sle.ExpectSplitsToBeTimeOrdered(time="time", row_condition=Column("sensor") != "S1"),
            sle.ExpectSplitsToBeTimeOrdered(time="time"),
        )
        assert [result.success for result in validate(suite, frame).results] == [True, False, False]

    @pytest.mark.parametrize(("most", "message"), [(52, "`test`"), (54, "`test`"), (0, "has no rows")])
    def test_cannot_filter_a_split_away(self, validate, most, message):
        condition = Column("lat") < most
        result = validate(sle.ExpectSplitsToBeTimeOrdered(time="time", row_condition=condition), self.three_splits())
        assert not result.success
        assert only_finding(result)["status"] == "unchecked"
        assert message in only_finding(result)["summary"]

    def test_may_drop_a_split_that_the_order_leaves_out(self, validate):
        expectation = sle.ExpectSplitsToBeTimeOrdered(
            time="time", order=["train", "val"], row_condition=Column("lat") < 54
        )
        assert validate(expectation, self.three_splits()).success

    def test_may_drop_rows_of_no_split(self, validate):
        frame = self.three_splits().replace({"val": "unused"})
        expectation = sle.ExpectSplitsToBeTimeOrdered(time="time", row_condition=Column("split") != "unused")
        assert validate(expectation, frame).success


@pytest.mark.parametrize(
    ("expectation", "message"),
    [
        (sle.ExpectSplitsToBeTimeOrdered(time="tim"), "Did you mean `time`?"),
        (sle.ExpectSplitsToBeTimeOrdered(), "needs `time`"),
        (sle.ExpectSplitsToBeTimeOrdered(time="time", gap="soon"), "`gap` cannot take `soon`"),
        (sle.ExpectSplitsToBeTimeOrdered(time="time", split="sensor"), "Unknown split label"),
        (sle.ExpectSplitsToBeTimeOrdered(time="time", row_condition=Column("nothing") > 0), "nothing"),
        (sle.ExpectSplitWindowsToNotOverlap(window_start="end", window_end="time"), "`end`"),
        (sle.ExpectSplitsToBeLeakFree(entity="censor"), "Did you mean `sensor`?"),
        (sle.ExpectSplitsToBeLeakFree(checks=["duplicate_row"]), "Did you mean `duplicate_rows`?"),
    ],
)
def test_bad_input_fails_with_the_message_and_spares_the_others(validate, expectation, message):
    good = sle.ExpectSplitsToHaveDisjointEntities(entity="sensor")
    bad_result, good_result = validate(suite_of(expectation, good), readings(False)).results
    assert (bad_result.success, good_result.success) == (False, True)
    for finding in findings(bad_result).values():
        assert finding["status"] == "unchecked"
        assert message in finding["summary"]


def test_a_whole_policy_as_a_field_gets_the_mend():
    with pytest.raises(ValueError, match="to_dict"):
        sle.ExpectSplitsToBeLeakFree(policy=Policy())


def test_a_misspelt_field_gets_a_suggestion():
    with pytest.raises(ValueError, match="Did you mean `entity`"):
        sle.ExpectSplitsToHaveDisjointEntities(entities="sensor")


def test_a_suite_that_cannot_run_is_refused():
    with pytest.raises(LeakageInputError, match="needs `time`"):
        sle.build_leakage_suite(Policy(), checks="temporal_order")


def test_a_crash_runs_once_and_loses_no_other_result(validate, monkeypatch):
    calls = []
    monkeypatch.setattr(EntityOverlap, "measure", lambda *_: calls.append(1) or 1 / 0)
    suite = sle.build_leakage_suite(POLICY)
    # A failing metric of GX's own makes it repeat those of ours.
    suite.add_expectation(gx.expectations.ExpectColumnValuesToNotBeNull(column="absent"))
    failed, *ours = validate(suite, readings(False)).results
    assert failed.expectation_config.type == "expect_column_values_to_not_be_null"
    assert [only_finding(result)["check"] for result in ours if not result.success] == ["entity_overlap"]
    assert calls == [1]


def test_a_suite_converts_each_column_once_and_keeps_none(validate, monkeypatch):
    converted, convert = [], from_pandas.to_series
    monkeypatch.setattr(from_pandas, "to_series", lambda column: converted.append(column.name) or convert(column))
    suite = sle.build_leakage_suite(POLICY.replace(ignore="c"))
    suite.add_expectation(sle.ExpectSplitsToBeTimeOrdered(time="time", gap="1h"))

    def live_tables():
        gc.collect()
        return sum(type(each) is Splits for each in gc.get_objects())

    before = live_tables()
    validate(suite, readings())
    # An ignored column is read too, as a feature may have been computed from it.
    assert sorted(converted) == sorted(readings().columns)
    assert live_tables() <= before

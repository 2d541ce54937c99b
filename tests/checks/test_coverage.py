"""The contract of every check: a feature is examined or skipped for a reason, and no unread feature hides a leak."""

import json
from datetime import time

import numpy as np
import pandas as pd
import polars as pl
import pytest

from sensorleak_dagster import Finding, Policy, audit
from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.checks.catalog import CHECKS
from sensorleak_dagster.dataset.kinds import Kind, kinds_of
from sensorleak_dagster.dataset.sampling import random_rows, survey
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.history import HISTORY_CHECKS
from sensorleak_dagster.policy import CHECK_NAMES
from sensorleak_dagster.verdict import run_checks
from tests.support import fifth, finding

ROWS = np.arange(120)
RNG = np.random.default_rng(0)
COLUMNS = {
    "float": (Kind.NUMBER, RNG.normal(size=120)),
    "flag": (Kind.NUMBER, RNG.random(120) < 0.5),
    "duration": (Kind.DURATION, pd.to_timedelta(RNG.integers(10**6, size=120), unit="s").to_numpy().astype("m8[us]")),
    "clock": (Kind.DURATION, [time(hour) for hour in RNG.integers(24, size=120)]),
    "list": (Kind.WINDOW, RNG.normal(size=(120, 9)).tolist()),
    "matrix": (Kind.WINDOW, RNG.normal(size=(120, 10, 3))),
    "category": (Kind.TEXT, RNG.choice(["wet", "dry"], 120)),
    "tags": (Kind.TAGS, RNG.choice(["wet", "dry"], (120, 2)).tolist()),
    "records": (Kind.OPAQUE, [[{"at": 1, "value": value}] for value in RNG.normal(size=120)]),
    "blob": (Kind.OPAQUE, [RNG.bytes(200) for _ in ROWS]),
    "nulls": (Kind.EMPTY, np.full(120, np.nan)),
    "row_number": (Kind.COUNTER, ROWS),
    "is_train": (Kind.MARK, ROWS < 96),
    "uuid": (Kind.ID, [RNG.bytes(16).hex() for _ in ROWS]),
    "stamp": (Kind.TIME, RNG.integers(10**6, size=120).astype("M8[s]").astype("M8[us]")),
}
ROLES = {"t": ROWS, "end": ROWS + 1, "id": ROWS // 8, "plate": ROWS % 2, "lat": ROWS / 9, "lon": ROWS / 9}
POLICY = Policy(
    time="t",
    window_start="t",
    window_end="end",
    entity="id",
    lat="lat",
    lon="lon",
    batch="plate",
    target="y",
    known_at={"base": "t"},
    ignore="note",
)


def table_with(name):
    rng = np.random.default_rng(1)
    others = {"base": rng.normal(size=120), "y": rng.normal(size=120), "note": ROWS}
    split = np.where(ROWS < 96, "train", "test")
    return pl.DataFrame({**ROLES, **others, "x": COLUMNS[name][1], "split": split})


def test_the_table_holds_every_kind():
    kinds = {name: kinds_of(Splits(table_with(name), POLICY))["x"] for name in COLUMNS}
    assert kinds == {name: kind for name, (kind, _) in COLUMNS.items()}
    assert set(kinds.values()) == set(Kind)


def test_a_policy_knows_every_check():
    on_objects = {"check_fitted", "check_causality", "check_search"}
    assert set(CHECK_NAMES) >= {check.name for check in (*CHECKS, *HISTORY_CHECKS)} | on_objects


@pytest.mark.parametrize("name", COLUMNS)
def test_every_feature_is_examined_or_skipped_for_a_reason(name):
    table, kind = table_with(name), COLUMNS[name][0]
    quick = [check for check in CHECKS if check.name != "permutation_test" or name in ("float", "records")]
    findings = audit(table, POLICY, checks=[check.name for check in quick]).findings
    # Without times, the checks on rows have more to do.
    findings += audit(table.select("base", "x", "note", "split"), Policy(ignore="note")).findings
    for found in findings:
        coverage, check = found.coverage, next(check for check in CHECKS if check.name == found.check)
        assert "Not examined, because" not in found.summary, found
        for column in ("x", "base", "note"):
            assert (column in coverage.columns) != bool(coverage.skipped.get(column)), (found.check, column)
        assert (0 < coverage.rows <= 120) == bool(coverage.columns)
        if found.status == "clean" and coverage.applies and kind in check.can_hide_in:
            assert "x" in coverage.columns, found
        if kind not in (Kind.OPAQUE, Kind.TAGS) and check.can_hide_in:
            assert found.passed, found
        assert Finding(**json.loads(json.dumps(found.to_dict()))) == found


@pytest.mark.parametrize("check", ["shared_samples", "near_duplicates", "pooled_preprocessing", "future_features"])
def test_an_unread_feature_is_a_warning_that_names_it(check):
    found = audit(table_with("records"), POLICY, checks=check)[check]
    assert (found.status, found.severity, found.columns) == ("unchecked", "warn", ["x"])
    assert "`x`" in found.summary
    assert "Unpack" in found.remedy
    assert audit(table_with("records"), POLICY.replace(ignore=["note", "x"]), checks=check).passed


@pytest.mark.parametrize("empty", [ROWS >= 0, ROWS % 5 == 4], ids=["all", "test side"])
def test_features_of_nulls_leave_nothing_to_examine(empty):
    table = fifth(pd.DataFrame(RNG.normal(size=(120, 2)), columns=["a", "b"]).mask(np.c_[empty, empty]))
    report = audit(table, Policy())
    assert {(found.status, found.severity) for found in report.findings} == {("unchecked", "warn")}
    assert "nothing to examine" in report["duplicate_rows"].summary


def test_a_check_that_cannot_apply_is_counted_apart():
    report = audit(
        fifth(pd.DataFrame({"a": RNG.normal(size=120)})), Policy(), checks=["duplicate_rows", "shared_samples"]
    )
    assert (report["shared_samples"].status, report["shared_samples"].coverage.applies) == ("clean", False)
    assert report["duplicate_rows"].coverage.applies
    for text in (repr(report), report._repr_html_()):
        assert "Passed: 2 checks, 1 clean, 1 not applicable." in text


class Careless(Check):
    """Surveys one feature, samples another, and forgets the third."""

    name, kind, claim, remedy = "careless", "proof", "", ""
    can_hide_in = (Kind.NUMBER,)

    def measure(self, splits):
        survey(splits, "a", rows=50)
        self.model.append(random_rows(splits, "b", rows=500))
        return Measurement(found=False, summary="Nothing.")


def test_coverage_comes_from_what_was_read():
    table = pd.DataFrame(RNG.normal(size=(50_000, 3)), columns=list("abc"))
    drawn = []
    (found,) = run_checks(Splits({"train": table[:-20], "test": table[-20:]}, Policy()), [Careless(model=drawn)])
    assert (found.status, found.columns, found.exact) == ("unchecked", ["a", "c"], False)
    assert (found.coverage.rows, found.coverage.columns) == (len(drawn[0]), ["b"])
    assert f"A sample of {len(drawn[0])} of the 50,000 rows" in found.summary
    assert drawn[0]["__sl_partition"].sum() == 20  # The whole of a small side is in the sample.


def test_a_tolerance_is_a_share_of_the_rows_examined():
    rng = np.random.default_rng(0)
    train = rng.normal(size=(40_000, 6))
    train[1::2] = train[::2] + rng.normal(0, 0.15, (20_000, 6))
    sides = {"train": pd.DataFrame(train), "test": pd.DataFrame(0.6 * train[::2] + 0.4 * train[1::2])}
    found = finding("near_duplicates", sides, tolerances={"near_duplicates": 0.05})
    assert found.status == "leak"
    assert found.affected_rows > found.heldout_rows / 2

    ids = pd.DataFrame({"id": ["a", "a", "b", *[None] * 8], "split": ["train", *["test"] * 10]})
    skipping = {"entity": "id", "on_missing": "skip"}
    assert finding("entity_overlap", ids, tolerances={"entity_overlap": 0.4}, **skipping).status == "leak"
    assert finding("entity_overlap", ids, tolerances={"entity_overlap": 0.5}, **skipping).status == "allowed"


@pytest.mark.parametrize("spoil", [lambda plates: plates.str.lower(), lambda plates: None], ids=["respelt", "null"])
def test_an_excuse_does_not_outrank_a_doubt(spoil):
    plate = np.arange(1000) // 20
    table = pd.DataFrame({"plate": [f"P{each}" for each in plate], "y": plate % 2, "split": "train"})
    table.loc[plate >= 40, "split"] = "test"
    roles = {"batch": "plate", "target": "y", "generalize_to": "new_batches"}
    assert finding("batch_confounding", table, **roles).status == "allowed"
    table.loc[:5, "split"], table.loc[:5, "plate"] = "test", spoil(table.plate[:6])
    found = finding("batch_confounding", table, **roles)
    assert (found.status, found.severity) == ("unchecked", "error")


@pytest.mark.parametrize(
    "mark",
    [lambda first: first, lambda first: 2024 - first * (1 + ROWS % 3), lambda _: np.sqrt(ROWS + 0.5)],
    ids=["flag", "year", "elapsed"],
)
def test_a_number_that_marks_the_side_hides_no_copies(mark):
    table = pd.DataFrame(RNG.normal(size=(96, 4))[ROWS % 96]).assign(split=np.where(ROWS < 96, "train", "test"))
    found = finding("duplicate_rows", table.assign(mark=mark(ROWS < 96)))
    assert (found.status, found.affected_rows, list(found.coverage.skipped)) == ("leak", 24, ["mark"])

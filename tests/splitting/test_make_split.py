import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.model_selection import StratifiedGroupKFold

from sensorleak_dagster import LeakageInputError, Policy, audit, make_split
from sensorleak_dagster.splitting import split_labels
from tests.splitting.cases import imbalance, uneven_groups

ENTITY = Policy(entity="sensor")
PLACE = Policy(lat="lat", lon="lon")


def panel(sensors=20, hours=100):
    row = np.arange(sensors * hours)
    time = pd.Timestamp("2024-03-30", tz="Europe/Paris") + pd.to_timedelta(row // sensors, "h")
    return pd.DataFrame(
        {"sensor": row % sensors, "time": time, "value": np.random.default_rng(0).normal(size=len(row))}
    )


def shares(made):
    return made["split"].value_counts(normalize=True).to_dict()


def sides_of(made, column):
    return made.groupby(column)["split"].agg(frozenset)


def test_whole_entities_at_the_asked_shares_with_the_input_untouched():
    table = panel().set_axis(np.arange(2000)[::-1] // 2)
    made = make_split(table, ENTITY, val_size=0.1)
    assert shares(made) == {"train": 0.7, "test": 0.2, "validation": 0.1}
    assert sides_of(made, "sensor").map(len).max() == 1
    pd.testing.assert_frame_equal(made.drop(columns="split"), table)
    assert made.equals(make_split(table, ENTITY, val_size=0.1))
    assert not made.equals(make_split(table, ENTITY, val_size=0.1, seed=1))


def test_entities_that_share_a_device_or_only_look_different_stay_together():
    table = panel().assign(device=lambda rows: rows["sensor"] + rows.index // 20 % 2 * (rows["sensor"] % 4 > 0) * -1)
    made = make_split(table, Policy(entity=["sensor", "device"]))
    assert len(made) == len(table)
    assert sides_of(made, made["sensor"] // 4).map(len).max() == 1
    spelt = panel().assign(sensor=lambda rows: [f"{each // 2:0{each % 2 + 2}}" for each in rows["sensor"]])
    assert audit(make_split(spelt, ENTITY), ENTITY, checks="entity_overlap").passed


def test_time_order_gives_up_only_the_gap_and_horizon(caplog):
    made = make_split(panel(), Policy(time="time", gap="2h", horizon="3h"))
    train, test = (made.loc[made["split"] == side, "time"] for side in ("train", "test"))
    assert test.min() - train.max() == pd.Timedelta("6h")
    assert (len(made), shares(made)["test"]) == (1900, 0.2)
    assert "Dropped 100 rows in the `gap` and `horizon`" in caplog.text


def test_time_order_within_each_entity():
    table = panel().assign(time=lambda rows: rows["time"] + pd.to_timedelta(rows["sensor"] * 30, "D"))
    made = make_split(table, Policy(time="time", entity="sensor", time_scope="per_entity", generalize_to="future"))
    assert set(made[made["split"] == "test"].groupby("sensor").size().items()) == {(each, 20) for each in range(20)}


def test_the_future_and_new_entities_together_keep_all_that_can_be_kept():
    policy = Policy(time="time", entity="sensor")
    made = make_split(panel(sensors=30), policy)
    # A third of the sensors in the last third of the time, against the rest in the rest.
    assert len(made) / 3000 == pytest.approx(5 / 9, abs=0.02)
    assert shares(made)["test"] == pytest.approx(0.2, abs=0.02)
    in_turn = panel().assign(sensor=np.arange(2000) // 140)
    assert len(make_split(in_turn, policy)) == 2000


def test_only_windows_at_the_boundary_are_purged():
    table = pd.DataFrame({"start": np.arange(500), "end": np.arange(500) + 10})
    windows = {"window_start": "start", "window_end": "end"}
    assert len(make_split(table, Policy(**windows, time="end"))) == 491
    assert len(make_split(table, Policy(**windows))) >= 482


@pytest.mark.parametrize(("first", "step"), [(0.25, 0.5), (-(2**62), 2**55), (2**63 - 200, 1), (-(2**63) + 1, 1)])
def test_the_same_windows_are_purged_on_any_scale(first, step):
    def kept(first, step):
        rows = [(row % 9, first + row // 9 * step, first + (row // 9 + 4) * step) for row in range(900)]
        policy = Policy(window_start="start", window_end="end", time="end", stream="stream")
        return make_split(pd.DataFrame(rows, columns=["stream", "start", "end"]), policy)["split"]

    assert len(kept(0, 1)) == 900 - 9 * 3
    assert kept(first, step).equals(kept(0, 1))


def test_far_clusters_lose_nothing_and_a_dense_field_little():
    rng = np.random.default_rng(0)
    cluster = np.arange(3000) % 5
    stations = pd.DataFrame({"lat": cluster + rng.normal(0, 0.002, 3000), "lon": rng.normal(0, 0.002, 3000)})
    made = make_split(stations, PLACE)
    assert (len(made), shares(made)["test"]) == (3000, 0.2)
    field = pd.DataFrame(rng.uniform(0, 0.2, (5000, 2)), columns=["lat", "lon"])
    made = make_split(field, PLACE)
    assert len(made) > 0.93 * 5000
    assert shares(made)["test"] == pytest.approx(0.2, abs=0.03)
    roaming = make_split(field.assign(sensor=np.arange(5000) % 30), PLACE.replace(entity="sensor"))
    assert len(roaming) > 0.45 * 5000


def test_copies_stay_on_one_side_and_are_not_dropped():
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=list("xyz"))
    made = make_split(pd.concat([values, values[:200]]).assign(row_number=range(500)), Policy())
    assert len(made) == 500
    assert sides_of(made, "x").map(len).max() == 1


def test_chance_matches_glue_nothing():
    coarse = pd.DataFrame(np.random.default_rng(0).normal(20, 1, (20_000, 3)).round(1), columns=list("xyz"))
    table = coarse.assign(sensor=np.arange(20_000) % 10)
    for policy in (ENTITY, Policy(ignore="sensor")):
        made = make_split(table, policy)
        assert (len(made), shares(made)["test"]) == (20_000, pytest.approx(0.2, abs=0.001))
        found = audit(made, policy, checks="duplicate_rows")["duplicate_rows"]
        assert found.passed
        assert found.metrics["matching_rows"] > 1000


def test_copies_that_would_tie_all_entities_together_are_dropped_instead():
    table = panel().drop(columns="time").assign(other=lambda rows: np.random.default_rng(1).normal(size=len(rows)))
    table.loc[20:39, ["value", "other"]] = np.roll(table.loc[:19, ["value", "other"]], 1, axis=0)
    assert 1990 < len(make_split(table, ENTITY)) < 2000


def test_class_balance_is_no_worse_than_stratified_group_k_fold():
    ours, theirs = [], []
    for table in map(uneven_groups, range(12)):
        ours.append(imbalance(table, make_split(table, Policy(entity="subject", target="label"))["split"] == "test"))
        folds = StratifiedGroupKFold(5).split(table, table["label"], table["subject"])
        theirs.append(np.mean([imbalance(table, test) for _, test in folds]))
    assert np.mean(ours) <= np.mean(theirs)


@pytest.mark.parametrize("policy", [ENTITY, PLACE, Policy(row_id="sensor"), Policy(entity="sensor", time="time")])
def test_a_stable_split_keeps_each_side_as_the_data_grows(policy):
    table = panel(sensors=60).assign(lat=lambda rows: rows["sensor"], lon=0)
    early = make_split(table[(table.index < 3000) & (table["sensor"] < 30)], policy, stable=True)
    late = make_split(table.sample(frac=1, random_state=0), policy, stable=True)
    assert sides_of(late, "sensor")[:30].equals(sides_of(early, "sensor"))


def test_stable_sides_are_the_same_in_every_release_and_for_every_type_of_id():
    for kind in (int, float, str):
        made = make_split(panel().astype({"sensor": kind}), ENTITY, stable=True)
        assert sorted(made.loc[made["split"] == "test", "sensor"].astype(int).unique()) == [9]


def test_rows_with_a_null_in_a_needed_role_are_dropped_and_counted():
    table = panel().assign(sensor=lambda rows: rows["sensor"].mask(rows.index < 7))
    split = split_labels(table, ENTITY)
    assert split.dropped == {"for a null in `sensor`": 7}
    assert split.labels.is_null().to_list() == [True] * 7 + [False] * 1993
    assert not split_labels(table, Policy(entity="sensor", time="time", generalize_to="future")).dropped


def test_the_result_is_the_same_kind_of_table(tmp_path):
    table, policy = panel().assign(time=np.arange(2000), split="old"), Policy(time="time", gap=9, order=["fit", "try"])
    expected = make_split(table, policy)[["time", "split"]].to_numpy().tolist()
    table.to_parquet(tmp_path / "table.parquet")
    for data, kind, to_pandas in [
        (pl.from_pandas(table), pl.DataFrame, pl.DataFrame.to_pandas),
        (pl.from_pandas(table).lazy(), pl.LazyFrame, lambda made: made.collect().to_pandas()),
        (pa.table(table), pa.Table, lambda made: made.to_pandas()),
        (duckdb.from_df(table), duckdb.DuckDBPyRelation, lambda made: made.df()),
        (tmp_path / "table.parquet", pd.DataFrame, pd.DataFrame),
        ({"train": table[:900], "test": table[900:]}, pd.DataFrame, pd.DataFrame),
    ]:
        made = make_split(data, policy)
        assert isinstance(made, kind)
        assert list(to_pandas(made)) == list(table)
        assert to_pandas(made)[["time", "split"]].to_numpy().tolist() == expected


def test_a_spark_frame_stays_one(spark, tmp_path):
    table = panel().drop(columns="time")
    table.to_parquet(tmp_path / "table.parquet")
    made = make_split(spark.read.parquet(str(tmp_path / "table.parquet")), ENTITY)
    assert made.toArrow()["split"].to_pylist() == make_split(table, ENTITY)["split"].tolist()


@pytest.mark.parametrize(
    ("table", "policy", "options", "cause"),
    [
        (panel(sensors=1), ENTITY, {}, "1 group, and this split needs at least 2"),
        (panel(sensors=2), ENTITY, {"val_size": 0.1}, "needs at least 3"),
        (panel(hours=1), Policy(time="time"), {}, "1 distinct time"),
        (panel(), Policy(time="time", gap="9 days"), {}, "leaves a side empty.*`gap`"),
        (panel().assign(lat=lambda rows: rows["sensor"] / 1e4, lon=0), PLACE, {}, "within 1 km"),
        (panel().assign(sensor=None), ENTITY, {}, "null in `sensor`"),
        (panel().head(0), ENTITY, {}, "no rows"),
        (panel(), ENTITY, {"test_size": 20}, "shares of the rows"),
        (panel(), ENTITY, {"seed": None}, "whole number"),
        (panel(), Policy(), {"stable": True}, "recognize a row"),
        (panel(), Policy(entity="sensor", split="sensor"), {}, "overwrite"),
        (panel(), Policy(fold="fold"), {}, "PolicyCV"),
        (panel(), Policy(order=["a", "b", "c"]), {}, "3 labels for 2 sides"),
        (panel(), {"entity": "sensor"}, {}, "must be a `Policy`"),
    ],
)
def test_what_cannot_be_done_is_refused_with_its_cause(table, policy, options, cause):
    with pytest.raises(LeakageInputError, match=cause):
        make_split(table, policy, **options)

import dagster as dg
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split

from sensorleak_dagster import Finding, LeakageInputError, Policy, build_replay_check, with_leakage_checks
from tests.orchestration.support import consumer

POLICY = Policy(time="time", entity="sensor", target="y", generalize_to="future")


def readings(start="2025-01-01", steps=200):
    times, rng = pd.date_range(start, periods=steps, freq="5min"), np.random.default_rng(0)
    table = pd.DataFrame({"time": np.tile(times, 2), "sensor": np.repeat(["a", "b"], steps)})
    return table.assign(level=rng.normal(size=2 * steps), y=rng.normal(size=2 * steps))


def smoothed(rows, *, center):
    levels = rows.groupby("sensor")["level"]
    return rows.assign(level=levels.transform(lambda x: x.rolling(5, center=center, min_periods=1).mean()))


def by_time(rows):
    share = rows["time"].rank(pct=True)
    return rows.assign(split=np.select([share < 0.6, share < 0.8], ["train", "validation"], "test"))


def findings(run):
    ours = [each for each in run.results if each.check_name == "pipeline_replay"]
    return {each.asset_key.to_user_string(): Finding(**each.metadata["finding"].value) for each in ours}


class Smoothing(dg.Config):
    center: bool = False


@dg.asset
def raw():
    return readings()


@dg.asset
def cleaned(context: dg.AssetExecutionContext, config: Smoothing, raw: pd.DataFrame) -> pd.DataFrame:
    context.add_output_metadata({"rows": len(raw)})
    context.add_asset_metadata({"run": context.run.run_id})
    return smoothed(raw, center=config.center)


@dg.asset
def split(cleaned):
    rows = by_time(cleaned)
    return rows.assign(level=rows["level"] / rows.loc[rows["split"] == "train", "level"].std())


def test_the_first_asset_that_reads_ahead_is_named_and_the_model_is_held_back(location):
    defs = dg.Definitions([raw, cleaned, split, consumer(split)], resources={"io_manager": location.io_manager})
    location.defs = with_leakage_checks(defs, split, POLICY, checks="temporal_order", replay=[raw, "cleaned", split])
    run = location.run(run_config={"ops": {"cleaned": {"config": {"center": True}}}})
    found = findings(run)["split"]
    assert (found.status, found.columns, found.evidence[0]["asset"]) == ("leak", ["level"], "cleaned")
    assert "reads up to 10 min ahead" in found.summary
    assert "data:image" in location.latest("split", "pipeline_replay").description
    assert "model" not in run.built
    assert "pipeline_replay" in location.run("model").errors
    assert any("Replay: alteration" in entry.user_message for entry in location.instance.all_logs(run.run_id))

    run = location.run()
    assert findings(run)["split"].status == "clean"
    assert (findings(run)["split"].coverage.rows, "model" in run.built) == (400, True)


def test_a_model_may_use_validation_and_not_test(location):
    def tuned_on(side):
        @dg.asset(name=f"tuned_on_{side}")
        def model(split):
            train, other, test = (split[split["split"] == each] for each in ("train", side, "test"))
            fitted = Ridge().fit(train[["level"]], train["y"])
            value = {"model": fitted, "threshold": np.quantile(fitted.predict(other[["level"]]), 0.9)}
            return dg.MaterializeResult(value=value, metadata={"r2": fitted.score(test[["level"]], test["y"])})

        return model

    models = [tuned_on("validation"), tuned_on("test")]
    location.define([raw, cleaned, split, *models], build_replay_check(models, split, POLICY))
    found = findings(location.run())
    assert {name: each.status for name, each in found.items()} == {
        "tuned_on_validation": "clean",
        "tuned_on_test": "leak",
    }
    assert found["tuned_on_test"].columns == ["threshold"]


@pytest.mark.parametrize(("pooled", "status"), [(True, "leak"), (False, "clean")])
def test_arrays_that_are_shuffled_into_two_assets(location, pooled, status):
    @dg.asset
    def trials():
        return np.random.default_rng(0).normal(size=(80, 3, 20)), np.arange(80) % 2

    @dg.asset
    def filtered(trials):
        return trials[0] - trials[0].mean(axis=(0, 2) if pooled else 2, keepdims=True), trials[1]

    @dg.multi_asset(outs={"train": dg.AssetOut(), "test": dg.AssetOut()})
    def sides(filtered):
        inputs, test_inputs, labels, test_labels = train_test_split(*filtered, random_state=0, stratify=filtered[1])
        return (inputs, labels), (test_inputs, test_labels)

    location.define([trials, filtered, sides], build_replay_check([filtered, sides], sides, Policy()))
    found = findings(location.run())
    assert [each.status for each in found.values()] == [status] * 2
    assert ("In `filtered`" in found["train"].summary) == pooled


def test_partitioned_steps_are_replayed_day_by_day(location):
    days = dg.DailyPartitionsDefinition("2025-01-01", end_date="2025-01-03")

    @dg.asset(partitions_def=days)
    def daily(context):
        return readings(context.partition_key)

    @dg.asset(partitions_def=days)
    def tidy(context, daily):
        assert daily["time"].min() >= pd.Timestamp(context.partition_key)
        return smoothed(daily, center=True)

    @dg.asset
    def gathered(tidy):
        return by_time(pd.concat(tidy.values()))

    location.define([daily, tidy, gathered], build_replay_check([tidy, gathered], gathered, POLICY))
    for day in days.get_partition_keys():
        location.run("daily tidy", partition_key=day)
    assert "In `tidy [2025-01-01]`, `level` changes" in findings(location.run("gathered"))["gathered"].summary


def test_an_unseeded_step_is_unchecked(location):
    @dg.asset(name="cleaned")
    def jittered(raw):
        return raw.assign(level=raw["level"] + np.random.default_rng().normal(size=len(raw)))

    location.define([raw, jittered, split], build_replay_check([jittered, split], split, POLICY))
    found = findings(location.run())["split"]
    assert (found.status, found.coverage.skipped) == (
        "unchecked",
        {"level": "differs between two runs on the same rows"},
    )
    assert "`level` of `cleaned`: seed its step" in found.summary


def test_a_step_left_out_between_listed_ones_is_not_passed_over(location):
    first = dg.asset(name="raw")(lambda source: source)
    source = dg.asset(name="source")(lambda: readings())
    location.define([source, first, cleaned, split], build_replay_check([first, split], split, POLICY))
    found = findings(location.run(run_config={"ops": {"cleaned": {"config": {"center": True}}}}))["split"]
    assert (found.status, "`cleaned` lies between `raw` and a listed step" in found.summary) == ("unchecked", True)


def with_resource(raw, warehouse: dg.ResourceParam[str]):
    return raw


def returns_nothing(raw) -> None:
    pass


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (dg.asset(with_resource), "uses the resource `warehouse`"),
        (dg.asset(name="by_deps", deps=[raw])(lambda: 1), "reads `raw` by `deps`"),
        (dg.asset(returns_nothing), "returns nothing"),
        ("cleaned", "pass the asset itself"),
        (raw, "No step takes an input"),
    ],
)
def test_steps_that_cannot_be_replayed_are_refused(step, cause):
    with pytest.raises(LeakageInputError, match=cause):
        build_replay_check([step], split, POLICY)

import dagster as dg
import pytest
from sklearn.preprocessing import StandardScaler

from sensorleak_dagster import (
    LeakageInputError,
    Policy,
    build_causality_check,
    build_fitted_check,
    build_search_check,
)
from tests.checks.models.test_search import lottery
from tests.orchestration.support import consumer
from tests.replay.test_causality import HONEST, LEAKY, POLICY, readings
from tests.splitting.cases import noise


@dg.asset
def raw():
    return readings()


@pytest.mark.parametrize(("sides", "status"), [(["train"], "clean"), (["train", "test"], "leak")])
def test_a_scaler_fitted_on_all_rows_blocks_the_model(location, sides, status):
    @dg.asset
    def scaler(raw):
        return StandardScaler().fit(raw.loc[raw["split"].isin(sides), ["value"]])

    location.define([raw, scaler, consumer(scaler)], build_fitted_check(scaler, raw, POLICY))
    run = location.run()
    assert run.statuses == {"scaler": status}
    assert ("model" in run.built) == (status == "clean")
    assert location.run("scaler").statuses == {"scaler": status}


def test_splits_as_assets_and_an_asset_that_holds_no_estimator(location):
    train, test = (dg.asset(name=side)(lambda: readings()) for side in ("train", "test"))
    scaler = dg.asset(name="scaler", deps=[train])(lambda: "scaler.pkl")
    location.define([train, test, scaler], build_fitted_check(scaler, {"train": train, "test": test}, POLICY))
    assert location.run().statuses == {"scaler": "unchecked"}
    assert "takes a scikit" in location.latest("scaler", "check_fitted").description


def test_an_inflated_search_warns_and_does_not_block(location):
    genes = dg.asset(name="genes")(lambda: noise(rows=60, columns=30))
    search = dg.asset(name="search")(lambda genes: lottery(genes))
    location.define([genes, search, consumer(search)], build_search_check(search, genes, Policy(target="label")))
    run = location.run()
    assert (run.statuses, "model" in run.built) == ({"search": "leak"}, True)
    assert run.results[0].severity == dg.AssetCheckSeverity.WARN
    assert run.results[0].metadata["reported_score"].value > run.results[0].metadata["honest_score"].value
    with pytest.raises(LeakageInputError, match="needs `target`"):
        build_search_check(search, genes, Policy())


def test_feature_functions_are_checked_on_their_input_or_their_output(location):
    features = dg.asset(name="features")(lambda raw: LEAKY["centred"](raw))
    checks = [
        *build_causality_check(HONEST["lag"], raw, POLICY, name="lag_is_causal"),
        *build_causality_check(LEAKY["centred"], raw, POLICY, on=features),
    ]
    location.define([raw, features, consumer(features)], checks)
    run = location.run()
    assert (run.statuses, run.built) == ({"raw": "clean", "features": "leak"}, {"raw", "features"})
    assert location.latest("raw", "lag_is_causal").passed

import dagster as dg
import great_expectations as gx
from great_expectations.expectations.row_conditions import Column

from sensorleak_dagster import build_gx_checks
from sensorleak_dagster import expectations as sle
from tests.expectations.support import POLICY, audited, findings, readings


def test_a_spark_batch_gives_the_findings_of_pandas(context, spark, tmp_path):
    frame, checks = readings(), ["temporal_order", "entity_overlap"]
    frame.to_parquet(tmp_path / "data.parquet", coerce_timestamps="us")
    asset = context.data_sources.add_spark("spark").add_dataframe_asset("frame")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch(
        {"dataframe": spark.read.parquet(str(tmp_path / "data.parquet"))}
    )
    expectation = sle.ExpectSplitsToBeLeakFree(**POLICY.to_dict(), checks=checks, row_condition=Column("lat") > 50)
    assert findings(batch.validate(expectation)) == audited(frame[20:], checks=checks)


def test_asset_checks_validate_a_spark_frame_in_spark(spark):
    table = dg.asset(name="table")(lambda: None)
    suite = gx.ExpectationSuite("suite", [gx.expectations.ExpectTableRowCountToEqual(value=3)])
    done = dg.materialize([table, *build_gx_checks(table, suite, load=lambda: spark.range(3))])
    assert [result.metadata["observed_value"].value for result in done.get_asset_check_evaluations()] == [3]

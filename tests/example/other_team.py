"""A second code location, which reads the example's splits and has an external one of its own."""

import dagster as dg
import pandas as pd

from sensorleak_dagster import Policy, leakage_passed, require_leakage_passed, with_leakage_checks

delivery = dg.AssetSpec("delivery", partitions_def=dg.DailyPartitionsDefinition("2025-01-01", end_date="2025-01-09"))
leaky = pd.DataFrame({"sensor": ["a", "a"], "split": ["train", "test"]})


def model_on(split):
    once = dg.AutomationCondition.missing() & ~dg.AutomationCondition.in_progress()

    @dg.asset(name=f"on_{split}", deps=[split], automation_condition=once & leakage_passed())
    def model(context):
        require_leakage_passed(context)

    return model


models = [model_on("random_split"), model_on("subject_split")]
training = dg.AutomationConditionSensorDefinition(
    "training", target=models, run_tags={"team": "other"}, default_status=dg.DefaultSensorStatus.RUNNING
)
defs = with_leakage_checks(
    dg.Definitions([delivery, *models], sensors=[training], executor=dg.in_process_executor),
    delivery,
    Policy(entity="sensor", generalize_to="new_entities"),
    checks="entity_overlap",
    load=lambda: leaky,
)

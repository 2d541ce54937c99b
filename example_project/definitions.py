"""The code location that workspace.yaml loads."""

import dagster as dg

from example_project import air_quality, river, smartwatch
from sensorleak_dagster import build_leakage_alert_sensor

# A real project would post to its chat or pager here.
alerts = build_leakage_alert_sensor(lambda context, alert: context.log.warning(str(alert)))

# These steps take less time than starting a process for each would.
defs = dg.Definitions.merge(
    smartwatch.defs, air_quality.defs, river.defs, dg.Definitions(sensors=[alerts], executor=dg.in_process_executor)
)

telemetry:
  enabled: false
# Dagster's welcome dialog would cover the first page.
nux:
  enabled: false

from sensorleak_dagster.dataset.columns import Columns
from sensorleak_dagster.inputs.opening import open_table


def read_path(data, policy):
    """Every column of a file or a frame, typed as the checks would get it."""
    columns = Columns({"the table": open_table(data, policy)}, policy)
    return columns.collect(columns.frame(*columns.tables[0].columns))

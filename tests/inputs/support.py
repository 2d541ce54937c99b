from sensorleak_dagster.inputs.tables import open_table


def read_path(path, policy):
    """Every column of a file, typed as the checks would get it."""
    table = open_table(path, policy)
    return table.engine.collect(table.select({column: column for column in table.columns}))

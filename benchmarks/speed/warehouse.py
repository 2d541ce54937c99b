"""The audit of an Ibis table in DuckDB and in a PostgreSQL of its own, beside pandas, on a random split.

python -m benchmarks.speed.warehouse [ROWS ...]
"""

import sys
from contextlib import closing
from functools import partial

from benchmarks.speed.measuring import best_seconds, print_header, print_row
from benchmarks.speed.tables import ROLES, SHAPES
from sensorleak_dagster import Policy, audit
from tests.checks.roles.oracles import EXACT_CHECKS
from tests.warehouses import Warehouse, serve_postgres


def main(sizes):
    print_header("Rows", "Checks", "pandas, s", "DuckDB, s", "PostgreSQL, s")
    with serve_postgres() as address, closing(Warehouse()) as duckdb, closing(Warehouse(address)) as postgres:
        for rows in sizes:
            frame = SHAPES["random"][0](rows)
            tables = [frame, duckdb.table(frame), postgres.table(frame)]
            for title, checks in (("five exact", EXACT_CHECKS), ("default", None)):
                calls = [partial(audit, table, Policy(**ROLES), checks=checks) for table in tables]
                print_row(f"{rows:,}", title, *(best_seconds(call, repeats=2, patience=10) for call in calls))


if __name__ == "__main__":
    main([int(rows) for rows in sys.argv[1:]] or [100_000, 1_000_000])

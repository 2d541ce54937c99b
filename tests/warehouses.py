"""A PostgreSQL server of our own, and frames stored in a database."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import polars as pl

POSTGRES = sorted(Path("/usr/lib/postgresql").glob("*/bin"))


@contextmanager
def serve_postgres():
    """Gives the address, at which `tester` may do anything and `reader` only read."""
    # PostgreSQL refuses to run as root, and its own user cannot enter pytest's folders.
    user = "postgres" if os.geteuid() == 0 else None
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        env = os.environ | {"PGDATA": folder}

        def run(program, *arguments, **options):
            command = [POSTGRES[-1] / program, *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL, env=env, **options)

        run("initdb", "--username=tester", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C")
        reader = """CREATE ROLE reader LOGIN IN ROLE pg_read_all_data;
            ALTER ROLE reader SET default_transaction_read_only = on;
            REVOKE TEMPORARY ON DATABASE postgres FROM PUBLIC;
        """
        run("postgres", "--single", "postgres", input=reader.encode())
        options = f"-h 127.0.0.1 -p {port} -k '' -F -c timezone=America/New_York"
        run("pg_ctl", "start", "--wait", "--log=log", "-o", options)
        try:
            yield f"127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


def rows_sent(connection, log, run):
    """What `run` gives, and the number of rows in the messages that came from PostgreSQL meanwhile."""
    with log.open("w") as file:
        connection.pgconn.trace(file.fileno())
        try:
            result = run()
        finally:
            connection.pgconn.untrace()
    return result, len(re.findall(rb"\tB\t\d+\t(?:DataRow|CopyData)\t", log.read_bytes()))


class Warehouse:
    """PostgreSQL at an address, or else DuckDB. `reader` is the Ibis connection to audit through."""

    def __init__(self, address=None):
        import ibis

        if address:
            self.writer, self.reader = (ibis.connect(f"postgres://{user}@{address}") for user in ("tester", "reader"))
        else:
            self.writer = self.reader = ibis.duckdb.connect(autoinstall_known_extensions=False)

    def table(self, frame):
        """Store a pandas frame."""
        import ibis

        name, rows = f"t{uuid.uuid4().hex}", pl.from_pandas(frame)
        if self.writer is self.reader or any(dtype.is_nested() for dtype in rows.dtypes):
            self.writer.create_table(name, ibis.memtable(rows.to_arrow(compat_level=pl.CompatLevel.oldest())))
            return self.reader.table(name)
        # Ibis inserts row by row.
        seconds = {column: "interval('s')" for column, dtype in rows.schema.items() if dtype == pl.Duration}
        self.writer.create_table(name, schema={**ibis.Schema.from_polars(rows.schema), **seconds})
        rows = rows.with_columns(pl.col(list(seconds)).dt.total_microseconds() / 1e6)
        with self.writer.con.cursor() as cursor:
            with cursor.copy(f"COPY {name} FROM STDIN (FORMAT csv)") as copy:
                for piece in rows.iter_slices():
                    copy.write(piece.write_csv(include_header=False))
            cursor.execute(f"ANALYZE {name}")
        return self.reader.table(name)

    def view(self, query):
        name = f"v{uuid.uuid4().hex}"
        self.writer.raw_sql(f"CREATE VIEW {name} AS {query}")
        return self.reader.table(name)

    def close(self):
        self.writer.disconnect()
        self.reader.disconnect()

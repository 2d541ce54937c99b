import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import great_expectations as gx
import pytest

from tests.support import skip_unless_ci


@pytest.fixture
def context():
    return gx.get_context(mode="ephemeral")


@pytest.fixture
def frames(context):
    """The batch definition for pandas frames."""
    return (
        context.data_sources.add_pandas("pandas")
        .add_dataframe_asset("frame")
        .add_batch_definition_whole_dataframe("all")
    )


@pytest.fixture
def validate(frames):
    """Validate an expectation or a suite on a pandas frame."""
    return lambda what, frame, **options: frames.get_batch({"dataframe": frame}).validate(what, **options)


@pytest.fixture(scope="session")
def postgres_url():
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    if not programs:
        skip_unless_ci("PostgreSQL is not installed")
    # PostgreSQL refuses to run as root, and its own user cannot enter pytest's folders.
    user = "postgres" if os.geteuid() == 0 else None
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            subprocess.run([programs[-1] / program, "-D", folder, *arguments], user=user, cwd=folder, check=True)

        run("initdb", "--username=tester", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C")
        options = f"-h 127.0.0.1 -p {port} -k '' -F -c timezone=America/New_York"
        run("pg_ctl", "start", "--wait", "--log=log", "-o", options)
        yield f"postgresql+psycopg://tester@127.0.0.1:{port}/postgres"
        run("pg_ctl", "stop", "--mode=immediate")

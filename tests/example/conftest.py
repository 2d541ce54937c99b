"""The example as a user meets it: `make demo`, then `make ui` on the same runs."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from urllib.error import URLError
from urllib.request import ProxyHandler, Request, build_opener

import dagster as dg
import pytest
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteRepositoryOrigin
from dagster._core.scheduler.instigation import (
    InstigatorState,
    InstigatorStatus,
    InstigatorType,
    ScheduleInstigatorData,
)

from example_project.air_quality import schedule

ROOT = Path(__file__).parents[2]
PATIENCE_S = 300


@pytest.fixture(scope="package")
def environment(tmp_path_factory):
    home = tmp_path_factory.mktemp("dagster_home")
    shutil.copy(ROOT / "example_project" / "dagster.yaml", home)
    return {**os.environ, "DAGSTER_HOME": str(home), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


@pytest.fixture(scope="package")
def demo(environment):
    command = [sys.executable, "-m", "example_project.demo"]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


class Server:
    def __init__(self, process, port, log):
        self.process, self.url, self.log = process, f"http://127.0.0.1:{port}", log

    def query(self, text):
        request = Request(
            f"{self.url}/graphql", json.dumps({"query": text}).encode(), {"Content-Type": "application/json"}
        )
        with build_opener(ProxyHandler({})).open(request, timeout=PATIENCE_S) as response:
            return json.load(response)["data"]

    def wait_for(self, outcome):
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline and self.process.poll() is None:
            try:
                if found := outcome():
                    return found
            except URLError:
                pass  # Not listening yet.
            time.sleep(1)
        pytest.fail(self.log.read_text()[-4000:])


@pytest.fixture(scope="package")
def server(environment, demo):
    """The real webserver and daemon, with a second code location beside the example."""
    home = environment["DAGSTER_HOME"]
    start_schedule_before_midnight(home)
    with dg.DagsterInstance.from_config(home) as instance:
        instance.report_runless_asset_event(dg.AssetMaterialization("delivery", partition="2025-01-02"))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log = Path(home) / "server.log"
    workspaces = ["--workspace", "workspace.yaml", "--workspace", "tests/example/other_team.yaml"]
    command = ["dagster", "dev", *workspaces, "--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as output:
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=output, stderr=output, start_new_session=True
        )
    try:
        server = Server(process, port, log)
        server.wait_for(lambda: server.query("{ assetNodes { id } }")["assetNodes"])
        yield server
    finally:
        # Its children outlive a signal that is sent to it alone.
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def start_schedule_before_midnight(home):
    """Record what the daemon would have recorded yesterday, so that a tick is due at once."""
    origin = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("example_project"), "__repository__")
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    started = ScheduleInstigatorData("0 0 * * *", start_timestamp=midnight.timestamp() - 1)
    with dg.DagsterInstance.from_config(home) as instance:
        instance.add_instigator_state(
            InstigatorState(
                origin.get_instigator_origin(schedule.name),
                InstigatorType.SCHEDULE,
                InstigatorStatus.DECLARED_IN_CODE,
                started,
            )
        )

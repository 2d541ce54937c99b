import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from tests.s3 import serve_bucket
from tests.warehouses import POSTGRES, Warehouse, serve_postgres

os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
os.environ["GX_ANALYTICS_ENABLED"] = "false"

from tests.support import skip_unless_ci


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data sets with known answers."""
    folder = os.environ.get("SENSORLEAK_DATA_DIR")
    if not folder or not Path(folder).is_dir():
        skip_unless_ci("SENSORLEAK_DATA_DIR does not name the folder of public data sets")
    return Path(folder)


@pytest.fixture(scope="session")
def spark():
    if not shutil.which("java"):
        skip_unless_ci("Spark needs Java 17, which is not installed")
    from tests.support import local_spark

    session = local_spark()
    yield session
    session.stop()


@pytest.fixture
def page():
    """A page in headless Chromium that can fetch only from loopback and from files."""
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        skip_unless_ci("chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=executable,
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-background-networking"],
        )
        context = browser.new_context(viewport={"width": 1400, "height": 900})
        context.route(
            lambda url: not url.startswith(("http://127.0.0.1:", "file:", "data:")), lambda route: route.abort()
        )
        yield context.new_page()
        browser.close()


@pytest.fixture
def s3(monkeypatch):
    with serve_bucket(monkeypatch) as bucket:
        yield bucket


@pytest.fixture(scope="session")
def postgres():
    if not POSTGRES:
        skip_unless_ci("PostgreSQL is not installed")
    with serve_postgres() as address:
        yield address


@pytest.fixture(params=["duckdb", "postgres"])
def warehouse(request):
    with closing(Warehouse(request.getfixturevalue("postgres") if request.param == "postgres" else None)) as opened:
        yield opened

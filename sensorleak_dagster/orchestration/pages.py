"""HTML pages that a step leaves in a folder or an object store."""

import os
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote, urlsplit

import dagster as dg

from sensorleak_dagster.orchestration.internals import Context
from sensorleak_dagster.storage import is_url
from sensorleak_dagster.verdict import CRASHES
from sensorleak_dagster.wording import cause


def write_page(
    context: Context, folder: str | os.PathLike[str], name: str, write: Callable[[str | Path], Path]
) -> dg.PathMetadataValue | None:
    """Gives the metadata that points to the page. One that cannot be written costs no result."""
    try:
        url = urlsplit(os.fspath(folder)) if is_url(folder) else None
        # The query of a URL holds the store's settings, and must stay at its end.
        page = write(url._replace(path=f"{url.path.rstrip('/')}/{quote(name)}").geturl() if url else Path(folder, name))
    except CRASHES as error:
        # No traceback, since that may show the secret in a URL.
        context.log.error(f"The page {name} could not be written: {cause(error)}")
        return None
    remote = url and url.scheme != "file" and f"{url.scheme}://{page.as_posix()}"
    return dg.MetadataValue.path(remote or page)

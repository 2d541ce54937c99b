"""Where outputs go: a local path or a URL, written whole or not at all."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

import pyarrow as pa
from pyarrow import fs

from sensorleak_dagster.errors import LeakageInputError

# These need no folders, and making one would write to the bucket and to every parent prefix.
_OBJECT_STORES = ("s3", "gcs")


def is_url(location: str | os.PathLike[str]) -> bool:
    return "://" in os.fspath(location)


def open_location(location: str | os.PathLike[str]) -> tuple[fs.FileSystem, str]:
    """The file system of a local path or of a URL that `pyarrow.fs` knows, and the path within it."""
    files, path = fs.FileSystem.from_uri(location if is_url(location) else Path(location).expanduser().absolute())
    return files, path.rstrip("/")


@contextmanager
def replacing(files: fs.FileSystem, path: str, draft_prefix: str = ".unfinished-") -> Iterator[BinaryIO]:
    """A stream to a draft, which takes the place of `path` only if the block ends without an error.

    The draft is hidden by default, so that readers of a data folder skip one that a killed process left there.
    """
    is_local = isinstance(files, fs.LocalFileSystem)
    if is_local and Path(path).exists() and not Path(path).is_file():
        # A pipe or a device has no content to keep, and must not be replaced by a file.
        with Path(path).open("wb") as stream:
            yield stream
        return
    if is_local:
        # A symbolic link stays, and the file that it points to is replaced.
        path = Path(os.path.realpath(path)).as_posix()
    folder = path.rpartition("/")[0]
    draft = f"{folder}/{draft_prefix}{uuid4().hex}"
    if files.type_name not in _OBJECT_STORES:
        files.create_dir(folder or "/")
    try:
        with _local_draft(Path(draft), Path(path)) if is_local else files.open_output_stream(draft) as stream:
            yield stream
        files.move(draft, path)
    except BaseException:
        with suppress(OSError):
            files.delete_file(draft)
        raise


@contextmanager
def explaining(failure: str, advice: str = "") -> Iterator[None]:
    """Raise a file system's error as "`failure`: its cause. `advice`"."""
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        message = f"{failure}: {' '.join(str(error).split()).rstrip('.')}. {advice}"
        # A URL may hold a secret, and messages end up in logs and pages.
        raise LeakageInputError(re.sub(r"(?<=://)\S*@", "", message).strip()) from error


@contextmanager
def _local_draft(draft: Path, target: Path) -> Iterator[BinaryIO]:
    with draft.open("xb") as stream:
        if target.exists():
            # Renaming would replace a read-only file too.
            target.open("ab").close()
            shutil.copymode(target, draft)
        yield stream
        # The old file is about to go, so the new one must survive a power cut.
        stream.flush()
        os.fsync(stream.fileno())

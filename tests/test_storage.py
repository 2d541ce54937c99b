import os
import stat
from pathlib import Path

import pytest
from pyarrow import fs

from sensorleak_dagster.storage import open_location, replacing


def write(location, content, fail=False):
    with replacing(*open_location(location)) as stream:
        stream.write(content)
        if fail:
            raise KeyboardInterrupt


@pytest.mark.parametrize("kind", ["path", "file URL", "object store"])
def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(kind, tmp_path, request):
    if kind == "object store":
        location = request.getfixturevalue("s3").url("new/page")
    else:
        location = tmp_path / "new/page" if kind == "path" else (tmp_path / "new/page").as_uri()
    write(location, b"first")
    write(location, b"second")
    with pytest.raises(KeyboardInterrupt):
        write(location, b"third", fail=True)
    files, path = open_location(location)
    assert files.open_input_stream(path).read() == b"second"
    assert [file.path for file in files.get_file_info(fs.FileSelector(str(Path(path).parent)))] == [path]


def test_a_link_and_the_permissions_stay(tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    file.write_text("old")
    usual = file.stat().st_mode
    file.chmod(0o640)
    link.symlink_to(file)
    write(link, b"new")
    write(tmp_path / "fresh", b"new")
    assert (link.is_symlink(), file.read_text(), stat.S_IMODE(file.stat().st_mode)) == (True, "new", 0o640)
    assert (tmp_path / "fresh").stat().st_mode == usual


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(pipe, b"page")
        assert (reader.read(), pipe.is_fifo()) == (b"page", True)

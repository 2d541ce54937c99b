"""The shell blocks of a page run in order, in an empty folder. A line may end in `# exits N`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("name", ["command-line.md", "files.md"])
def test_examples_run(name, tmp_path):
    blocks = re.findall(r"^```sh\n(.*?)^```", (DOCS / name).read_text(), re.DOTALL | re.MULTILINE)
    script = re.sub(r"(?m)^(.*?) +# exits (\d)$", r"status=0; \1 || status=$?; test $status = \2", "".join(blocks))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["sh", "-exc", script], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert "sensorleak" in script
    assert done.returncode == 0, done.stderr[-4000:]

"""Follows docs/sigma.md, apart from its installation."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import SURMISE

PROJECT = Path(__file__).parents[3]
PAGE = (PROJECT / "docs/sigma.md").read_text()


@pytest.fixture
def server(tmp_path):
    command = [SURMISE, "serve", "--listen", "127.0.0.1:0", "--data-dir", tmp_path / "data"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(found[1] for line in process.stderr if (found := re.search(r"listening on (\S+)", line)))
        finally:
            process.kill()


def test_the_commands_give_the_alerts_that_the_page_shows(tmp_path, server):
    shutil.copytree(PROJECT / "examples/sigma", tmp_path / "examples/sigma")
    (tmp_path / "surmise").symlink_to(SURMISE)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    _, *blocks = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", "".join(blocks)],
        cwd=tmp_path,
        env={**os.environ, "PATH": path, "SURMISE_SERVER": server},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert "warning" not in done.stderr

    def alerts(text):
        return [{**json.loads(line), "id": None} for line in text.splitlines() if line.startswith('{"stream"')]

    download, guessing = alerts(PAGE)
    assert alerts(done.stdout) == [download, guessing, guessing]

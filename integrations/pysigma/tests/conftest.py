"""Converts rules and runs them with the binary that the variable SURMISE names."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from sigma.collection import SigmaCollection

from sigma.backends.surmise import SurmiseBackend

SURMISE = Path(os.environ.get("SURMISE", Path(__file__).parents[3] / "target/debug/surmise")).resolve()


def convert(*rules, **options):
    return SurmiseBackend(**options).convert(SigmaCollection.from_dicts(json.loads(json.dumps(rules))))


def rule(detection, title="Rule", logsource=None, **more):
    """A rule with one selection, unless `detection` has a condition of its own."""
    if "condition" not in detection:
        detection = {"selection": detection, "condition": "selection"}
    return {"title": title, "logsource": logsource or {"product": "app"}, "detection": detection, **more}


@pytest.fixture
def run(tmp_path):
    """Runs a program, and returns its rows. Each keyword gives a stream's events, as objects or as lines."""

    def run(program, **streams):
        (tmp_path / "program.cepsl").write_text(program, newline="")
        for name, events in streams.items():
            lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
            (tmp_path / name).write_text("\n".join(lines) + "\n")
        command = [SURMISE, "run", "program.cepsl", *(f"{name}={name}" for name in streams)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr + program
        assert "warning" not in done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    return run

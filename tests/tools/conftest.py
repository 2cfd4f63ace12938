import json
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

from headrace.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def headrace(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(each) for each in arguments])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def write(headrace):
    """Writes a file there: bytes as they are, text without its indentation, and a list as a notebook."""

    def write(name, content):
        if isinstance(content, list):
            cells = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in content]
            content = json.dumps({"cells": [{"cell_type": "markdown", "source": "tf.log"}, *cells]}, indent=1)
        if isinstance(content, str):
            content = textwrap.dedent(content).lstrip("\n").encode()
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)
        return Path(name)

    return write

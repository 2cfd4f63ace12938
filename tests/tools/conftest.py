import functools
import json
import textwrap
from pathlib import Path

import pytest

from commands import in_this_process


@pytest.fixture
def headrace(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return functools.partial(in_this_process, capsys)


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

"""The `headrace` command, in this process or in one of its own."""

import json
import os
import subprocess
import sys
from typing import NamedTuple

from headrace import cli


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def command_line(*arguments):
    return [sys.executable, "-m", "headrace", *map(str, arguments)]


def run(command, folder=None, **environment):
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )
    return Outcome(done.returncode, done.stdout, done.stderr)


def in_new_process(*arguments, folder=None, **environment):
    return run(command_line(*arguments), folder, **environment)


def in_this_process(capsys, *arguments):
    capsys.readouterr()
    try:
        status = cli.main([str(each) for each in arguments])
    except SystemExit as stop:
        status = stop.code
    return Outcome(status, *capsys.readouterr())

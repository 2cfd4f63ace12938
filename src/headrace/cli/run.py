"""`headrace run ARGS` is `python ARGS` with `import tensorflow` giving headrace, in child
processes too, even where TensorFlow is installed. Where it is not, plain `python` does the same.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from headrace.cli.command import UsageError
from headrace.cli.program import standin_environment

_USAGE = "usage: headrace run [PYTHON OPTIONS] (SCRIPT | -m MODULE | -c CODE) [ARGS ...]"


def main(arguments: Sequence[str]) -> int:
    if list(arguments) in (["-h"], ["--help"]):
        sys.stdout.write(f"{_USAGE}\n\n{__doc__}")
        return 0
    _become_python(arguments)


def _become_python(arguments: Sequence[str]) -> NoReturn:
    if option := _blocked_option(arguments):
        raise UsageError(f"{option} makes Python ignore PYTHONPATH, which `run` depends on; leave it out")
    os.execve(sys.executable, [sys.executable, *arguments], standin_environment())


def _blocked_option(arguments: Sequence[str]) -> str | None:
    """The interpreter option, if any, that makes Python ignore PYTHONPATH."""
    remaining = iter(arguments)
    for argument in remaining:
        if not argument.startswith("-") or argument in ("-", "--"):
            break
        for position, letter in enumerate("" if argument.startswith("--") else argument[1:], start=2):
            if letter in "EI":
                return f"-{letter}"
            if letter in "cm":
                return None
            if letter in "WX":
                if position == len(argument):
                    next(remaining, None)
                break
    return None

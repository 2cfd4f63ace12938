"""The `headrace` command."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

import headrace

_USAGE = """\
usage: headrace run [PYTHON OPTIONS] (SCRIPT | -m MODULE | -c CODE) [ARGS ...]
       headrace --help | --version

`headrace run ARGS` is `python ARGS` with `import tensorflow` giving headrace, in child
processes too, even where TensorFlow is installed. Where it is not, plain `python` does the same.
"""


def run(arguments: Sequence[str]) -> int:
    """Becomes `python ARGUMENTS`, with our `tensorflow` package ahead of any other."""
    standin = os.path.join(os.path.dirname(os.path.abspath(headrace.__file__)), "_standin")
    search_path = os.pathsep.join(filter(None, [standin, os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": search_path}
    command = [sys.executable, *arguments]
    if os.name == "posix":
        os.execve(sys.executable, command, environment)
    # On Windows, exec would return to the shell while the program still runs.
    import subprocess

    return subprocess.call(command, env=environment)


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


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command line and returns its exit status."""
    match list(sys.argv[1:] if argv is None else argv):
        case ["-h" | "--help" | "help"] | ["run", "-h" | "--help"]:
            sys.stdout.write(_USAGE)
            return 0
        case ["--version"]:
            sys.stdout.write(f"headrace {headrace.__version__}\n")
            return 0
        case ["run", *arguments]:
            option = _blocked_option(arguments)
            if option is None:
                return run(arguments)
            problem = f"{option} makes Python ignore PYTHONPATH, which `run` depends on; leave it out"
        case [command, *_]:
            problem = f"unknown command {command!r}"
        case _:
            problem = "a command is needed"
    sys.stderr.write(f"headrace: {problem}\n\n{_USAGE}")
    return 2

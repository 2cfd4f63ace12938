"""What the commands that start a user's program share."""

from __future__ import annotations

import argparse
import importlib.util
import os
from importlib.machinery import PathFinder

import headrace
from headrace.cli.command import UsageError


def add_program(parser: argparse.ArgumentParser) -> None:
    """End a command line with a script or `-m MODULE`, and the program's own arguments."""
    parser.usage = "%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARGS ...]"
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the script or module, and its arguments")


def program_of(options: argparse.Namespace) -> list[str]:
    """The script or module, which exists, and its arguments."""
    program = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not program:
        raise UsageError("a script, or -m and a module, is needed")
    if not options.is_module and not os.path.exists(program[0]):
        raise UsageError(f"there is no file {program[0]!r}")
    if options.is_module and not _can_import(program[0].partition(".")[0]):
        raise UsageError(f"there is no module {program[0]!r}")
    return program


def _can_import(name: str) -> bool:
    return bool(name and (PathFinder.find_spec(name, [os.getcwd()]) or importlib.util.find_spec(name)))


def standin_environment() -> dict[str, str]:
    """This process's environment, with our `tensorflow` package ahead of any other."""
    standin = os.path.join(os.path.dirname(os.path.abspath(headrace.__file__)), "_standin")
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, [standin, os.environ.get("PYTHONPATH")])),
    }

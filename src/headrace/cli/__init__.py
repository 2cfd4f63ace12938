"""The `headrace` command. A subcommand's module is imported only when it is asked for."""

from __future__ import annotations

import importlib
import os
import signal
import sys
from collections.abc import Sequence

import headrace
from headrace.cli.command import COULD_NOT_RUN, UsageError
from headrace.core.extras import MissingExtra

_COMMANDS = {
    "run": "run a Python program with `import tensorflow` giving headrace",
    "launch": "run a program as several workers, on this machine or on many",
    "check": "list what a program or model uses that headrace lacks, without running it",
    "upgrade": "rewrite TensorFlow 1 scripts and notebooks to names that run today",
    "model": "show or run a SavedModel, or list a checkpoint's variables",
    "profile": "run a program, and write a trace and a report of where its time went",
    "serve": "serve SavedModels over REST and gRPC, as TensorFlow Serving does",
    "build": "compile a model to an object file and a C header, for this or another processor",
    "info": "print versions, processor features, threads and the cache",
    "cache": "empty the cache of machine code",
}


def _usage() -> str:
    commands = "".join(f"  {name:9}{summary}\n" for name, summary in _COMMANDS.items())
    return (
        "usage: headrace COMMAND [--help | ARGS ...]\n       headrace --help | --version\n\n"
        f"{commands}\n"
        "The exit status is 0 for success, 1 if problems were found, and 2 if the command could not run.\n"
        "run, launch and profile pass on the program's own status.\n"
    )


def _run(command: str, arguments: list[str]) -> int:
    try:
        return importlib.import_module(f"headrace.cli.{command}").main(arguments)
    except (UsageError, MissingExtra) as error:
        sys.stderr.write(f"headrace {command}: {error}\n")
        return COULD_NOT_RUN
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits
        return 128 + signal.SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command line and returns its exit status."""
    match list(sys.argv[1:] if argv is None else argv):
        case ["-h" | "--help" | "help"]:
            sys.stdout.write(_usage())
            return 0
        case ["-h" | "--help" | "help", command] if command in _COMMANDS:
            return _run(command, ["--help"])
        case ["--version"]:
            sys.stdout.write(f"headrace {headrace.__version__}\n")
            return 0
        case [command, *arguments] if command in _COMMANDS:
            return _run(command, arguments)
        case [command, *_]:
            problem = f"unknown command {command!r}"
        case _:
            problem = "a command is needed"
    sys.stderr.write(f"headrace: {problem}\n\n{_usage()}")
    return COULD_NOT_RUN

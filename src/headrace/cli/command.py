"""What all subcommands share. Each is a module with `main(arguments) -> exit status`."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterable
from typing import Any, TextIO

from headrace.tools.terminal import printable

FOUND_PROBLEMS, COULD_NOT_RUN = 1, 2  # exit statuses


class UsageError(Exception):
    """The command cannot do what was asked. Its message is printed without a traceback."""


def new_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        f"headrace {command}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def print_lines(lines: Iterable[object], file: TextIO | None = None) -> None:
    """Each on a line of its own, with its control characters spelled out."""
    file = file or sys.stdout
    file.writelines(f"{printable(str(line))}\n" for line in lines)
    file.flush()  # so that a closed pipe is noticed now, and not as Python exits


def print_json(data: Any, indent: int | None = 2) -> None:
    """With no `indent`, it takes one line."""
    sys.stdout.write(json.dumps(data, indent=indent) + "\n")
    sys.stdout.flush()

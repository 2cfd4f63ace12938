"""What all subcommands share. Each is a module with `main(arguments) -> exit status`."""

from __future__ import annotations

import argparse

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

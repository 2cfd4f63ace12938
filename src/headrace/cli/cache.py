"""Empties the cache of machine code. Functions are compiled again when they are next called."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.cli.command import UsageError, new_parser, print_json, print_lines


def main(arguments: Sequence[str]) -> int:
    parser = new_parser("cache", __doc__)
    parser.add_argument("action", choices=["clear"])
    parser.add_argument("--json", action="store_true", help="print what was removed as JSON")
    options = parser.parse_args(arguments)
    from headrace.tools.machine import clear_cache

    try:
        removed = clear_cache()
    except OSError as error:
        raise UsageError(str(error)) from None
    if options.json:
        print_json(removed, indent=None)
    else:
        print_lines(["Removed {entries} entries ({bytes} bytes) from {folder}".format_map(removed)])
    return 0

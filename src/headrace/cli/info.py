"""Prints versions, what `import tensorflow` gives, the processor, threads, GPUs, the cache and settings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from headrace.cli.command import UsageError, new_parser, print_json, print_lines


def main(arguments: Sequence[str]) -> int:
    parser = new_parser("info", __doc__)
    parser.add_argument("--json", action="store_true", help="print JSON")
    options = parser.parse_args(arguments)
    from headrace.tools.machine import describe_machine

    try:
        facts = describe_machine()
    except (OSError, ValueError) as error:
        raise UsageError(str(error)) from None
    if options.json:
        print_json(facts)
    else:
        print_lines(_lines(facts))
    return 0


def _lines(facts: dict[str, Any], indent: str = "") -> Iterator[str]:
    for key, value in facts.items():
        label = indent + (key if key.isupper() else key.replace("_", " "))
        if isinstance(value, dict) and value:
            yield f"{label}:"
            yield from _lines(value, indent + "  ")
        elif isinstance(value, list | dict | None):
            yield f"{label}: {' '.join(value or ['none'])}"
        else:
            yield f"{label}: {value}"

"""Text for a terminal: names that cannot steer it, and a line that counts files."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")
_PAUSE = 0.2  # seconds


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a name from a file cannot drive a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def counting(items: Sequence[Item], doing: str) -> Iterator[Item]:
    """`items`, while standard error shows how many are done, if it is a terminal and they take a while."""
    if not sys.stderr.isatty():
        yield from items
        return
    shown = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - shown > _PAUSE:
            sys.stderr.write(f"\r{doing} {done}/{len(items)}")
            sys.stderr.flush()
            shown = time.monotonic()
        yield item
    sys.stderr.write("\r\x1b[K")

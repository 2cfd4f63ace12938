"""Who writes a file that several workers save to. In a single process, it is always the caller."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator

Arbiter = Callable[[str], contextlib.AbstractContextManager[bool]]


class _Turn(threading.local):
    is_ours: bool | None = None  # decided by the outermost block


_turn = _Turn()
_arbiter: Arbiter | None = None


def share(arbiter: Arbiter) -> None:
    """From now on, let `arbiter(path)` say whether this process writes `path`."""
    global _arbiter
    _arbiter = arbiter


@contextlib.contextmanager
def writing(path: str) -> Iterator[bool]:
    """A block that saves `path`, and is told whether to touch files. Either way, they exist after it."""
    if _arbiter is None or _turn.is_ours is not None:
        yield _turn.is_ours is not False
        return
    with _arbiter(path) as _turn.is_ours:
        try:
            yield _turn.is_ours
        finally:
            _turn.is_ours = None

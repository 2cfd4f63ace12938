"""Object code on disk. A missing, damaged, read-only or full cache costs only time."""

from __future__ import annotations

import contextlib
import hashlib
import os
import random
import re
import tempfile
from pathlib import Path

_MOST_ENTRIES = 20_000  # a few kilobytes each
_DIGEST_BYTES = 32
_ENTRY = re.compile(r"[0-9a-f]{64}|tmp\w{8}")  # a kernel, or a write that was stopped


def folder() -> Path:
    """HEADRACE_CACHE, or `headrace` in the user's cache folder."""
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("HEADRACE_CACHE") or os.path.join(base, "headrace")) / "kernels"


def _is_private(status: os.stat_result) -> bool:
    """What lies in the cache is run, so nobody else may be able to write it."""
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


def _seal(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def read(key: str) -> bytes | None:
    try:
        with open(folder() / key, "rb") as file:
            if not (_is_private(folder().stat()) and _is_private(os.fstat(file.fileno()))):
                return None
            stored = file.read()
    except OSError:
        return None
    content = stored[_DIGEST_BYTES:]
    return content if stored[:_DIGEST_BYTES] == _seal(key, content) else None


def write(key: str, content: bytes) -> None:
    with contextlib.suppress(OSError):
        place = folder()
        place.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_private(place.stat()):
            return
        descriptor, temporary = tempfile.mkstemp(dir=place)
        try:
            with open(descriptor, "wb") as file:
                file.write(_seal(key, content) + content)
            os.replace(temporary, place / key)
        except OSError:
            os.unlink(temporary)
        if random.SystemRandom().randrange(500) == 0:  # listing the folder is too slow for every write
            _trim()


def entries() -> list[Path]:
    """Only what `write` made, as HEADRACE_CACHE may name a folder that holds more."""
    place = folder()
    return [path for path in place.iterdir() if _ENTRY.fullmatch(path.name)] if place.is_dir() else []


def _trim() -> None:
    newest_first = sorted(entries(), key=lambda path: -path.stat().st_atime)
    for path in newest_first[_MOST_ENTRIES:]:
        path.unlink()

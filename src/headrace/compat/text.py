"""Conversions between `str` and `bytes`."""

from __future__ import annotations

import os
from typing import Any


def _require_text(value: Any) -> None:
    if not isinstance(value, str | bytes | bytearray):
        raise TypeError(f"Expected a str or bytes, not {value!r}.")


def as_bytes(bytes_or_text: Any, encoding: str = "utf-8") -> bytes:
    """A string, encoded if it is not yet."""
    _require_text(bytes_or_text)
    return bytes_or_text.encode(encoding) if isinstance(bytes_or_text, str) else bytes(bytes_or_text)


def as_text(bytes_or_text: Any, encoding: str = "utf-8") -> str:
    """A string, decoded if it is not yet."""
    _require_text(bytes_or_text)
    return bytes_or_text if isinstance(bytes_or_text, str) else bytes_or_text.decode(encoding)


def as_str_any(value: Any, encoding: str = "utf-8") -> str:
    """`str(value)`, but bytes are decoded."""
    return value.decode(encoding) if isinstance(value, bytes) else str(value)


def path_to_str(path: Any) -> Any:
    """A path object as a `str`. Anything else is returned as it is."""
    return os.fsdecode(path) if isinstance(path, os.PathLike) else path

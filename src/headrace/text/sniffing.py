"""Telling a file's format from its first bytes."""

from __future__ import annotations

from typing import Any

from headrace.core.tensor import Tensor
from headrace.ops import comparison
from headrace.ops.image.formats import jpeg
from headrace.text import strings


def is_jpeg(contents: Any, name: str | None = None) -> Tensor:
    """Whether `contents` start as a JPEG file does."""
    return comparison.equal(strings.substr(contents, 0, len(jpeg.SIGNATURE)), jpeg.SIGNATURE, name)

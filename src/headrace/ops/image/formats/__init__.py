"""Image files as arrays and back. A file that cannot be decoded raises `Invalid`."""

from __future__ import annotations

from headrace.core.errors import Invalid

MOST_VALUES = 1 << 29  # TensorFlow's limit too. A file of a few bytes can claim any size.


def check_size(kind: str, height: int, width: int, per_pixel: int = 1) -> None:
    """Refuse a size from a header, before any memory is spent on it."""
    if height <= 0 or width <= 0:
        raise Invalid(f"this {kind} file is damaged: it claims {height} x {width} pixels.")
    if height * width * per_pixel >= MOST_VALUES:
        raise Invalid(f"this {kind} file, of {height} x {width} pixels, is too large to decode.")

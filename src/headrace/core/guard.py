"""Guard pages, for finding native code that strays outside its buffers.

With HEADRACE_GUARD=after, each buffer that native code is given ends flush against a page that
cannot be touched, and with `before` it begins so. A stray access then ends the process at once.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import errors
from headrace.core.tensor import Array

SIDES = ("after", "before")
_POISON = 0xFF  # NaN, or -1: what is read before it is written shows in the result

side = os.environ.get("HEADRACE_GUARD", "")
if side and side not in SIDES:
    raise ValueError(f"HEADRACE_GUARD is {side!r}; it may be after or before.")


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An array in pages of its own, between two guard pages. Views of it keep it as their base."""
    import ctypes
    import mmap

    size, page = math.prod(shape) * dtype.itemsize, mmap.PAGESIZE
    usable = -(-size // page) * page
    try:
        pages = mmap.mmap(-1, usable + 2 * page, mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise errors.ResourceExhaustedError(None, None, f"Out of memory for {size:,} bytes.") from None
    memory = np.frombuffer(pages, np.uint8)
    memory[page : page + usable] = _POISON
    for start in (0, page + usable):
        if ctypes.pythonapi.mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(page), 0):
            raise errors.ResourceExhaustedError(None, None, "The process has too many guard pages.")
    return np.ndarray(shape, dtype, pages, page + (usable - size if side == "after" else 0))


def copy(array: Array) -> Array:
    """A contiguous copy between guard pages."""
    result = empty(array.shape, array.dtype)
    result[...] = array
    return result


def call(function: Callable[..., int], arguments: tuple[Any, ...]) -> int:
    """Call a C function with guarded copies of the arrays and bytes, and copy back what it wrote."""
    originals = {}
    for at, each in enumerate(arguments):
        if isinstance(each, bytes):  # native code may rely on the zero that ends them
            originals[at] = np.frombuffer(each + b"\0", np.uint8)
        elif isinstance(each, np.ndarray) and not each.dtype.hasobject:
            originals[at] = each
    copies = {at: copy(array) for at, array in originals.items()}
    given = [copies.get(at, each) for at, each in enumerate(arguments)]
    status = function(*[each.ctypes.data if isinstance(each, np.ndarray) else each for each in given])
    for at, array in originals.items():
        if array.tobytes() != copies[at].tobytes():
            array[...] = copies[at]
    return status

"""Memory for results and constants.

Large blocks are used again, as fresh pages cost more to touch than to fill.
"""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

from headrace.core import errors, guard
from headrace.core.storage import ALIGNMENT, aligned_empty
from headrace.core.tensor import Array

_SMALLEST_KEPT, _MOST_KEPT = 64 << 10, 96 << 20  # bytes

_blocks: dict[int, list[tuple[Array, int]]] = {}  # by size: each block, and where its first cache line starts
_constants: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()
_UNUSED = 3  # references to a block: from its pair, from the loop below, and from the call that counts


def new_result(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An array that nothing else refers to. Every view of it keeps its block from being used again."""
    if guard.side:
        return guard.empty(shape, dtype)
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALLEST_KEPT:
        return np.empty(shape, dtype)
    for block, start in _blocks.get(size, ()):
        if sys.getrefcount(block) == _UNUSED:
            return np.ndarray(shape, dtype, block, start)
    block, start = new_block(size)
    if size + sum(each * len(blocks) for each, blocks in _blocks.copy().items()) > _MOST_KEPT:
        _blocks.clear()
    if size <= _MOST_KEPT // 4:
        _blocks.setdefault(size, []).append((block, start))
    return np.ndarray(shape, dtype, block, start)


def constant_identity(array: Array) -> Hashable:
    """Equal only for equal constants, for as long as both are alive."""
    return array.dtype.name, array.nbytes, array.tobytes() if array.nbytes <= 4096 else array.ctypes.data


def aligned_constant(array: Array) -> Array:
    """A copy that starts on a cache line, and that all plans share. Keep `array` alive while it is."""
    key = constant_identity(array), guard.side
    copy = _constants.get(key)
    if copy is None:
        copy = aligned_empty(array.shape, array.dtype)
        copy[...] = array
        _constants[key] = copy
    return copy


def release_kept() -> None:
    """Let each block be freed as soon as it is unused."""
    _blocks.clear()


def new_block(size: int) -> tuple[Array, int]:
    """Bytes, and the start of `size` aligned ones among them."""
    try:
        block = np.empty(size + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        message = f"Out of memory: this function needs {size:,} bytes in one piece."
        raise errors.ResourceExhaustedError(None, None, message) from None
    return block, -block.ctypes.data % ALIGNMENT

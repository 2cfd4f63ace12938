"""Where a variable keeps its value, and when that memory may be overwritten."""

from __future__ import annotations

import itertools
import math
import os
import sys
import threading
from typing import Any

import numpy as np

from headrace.core import guard
from headrace.core.tensor import Array, Handle

ALIGNMENT = 64  # bytes: a cache line, and the widest vector

# Held to take a cell's array or to write into it. Compiled code holds it while it updates variables.
lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]

versions = itertools.count()  # a cell takes a new one whenever its value may change


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Memory that starts on a cache line. Views of the result keep it as their base."""
    if dtype.kind == "O":
        return np.empty(shape, dtype)
    if guard.side:
        return guard.empty(shape, dtype)
    # A view's base skips over arrays to the one that owns the memory, but stops before a bytearray.
    raw = bytearray(math.prod(shape) * dtype.itemsize + ALIGNMENT)
    return np.ndarray(shape, dtype, raw, -np.frombuffer(raw, np.uint8).ctypes.data % ALIGNMENT)


class Borrowed:
    """The base of an array whose memory another library can reach."""

    def __init__(self, array: Array, is_writable: bool) -> None:
        self.array = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, not is_writable)}


def _own(array: Array) -> Array:
    """A variable outlives the promise that a borrowed array will not change, so it takes a copy."""
    base = array.base
    while base is not None and type(base) is not Borrowed:
        base = getattr(base, "base", None)
    return array if base is None else array.copy()


class Cell:
    """The object inside a variable's handle.

    Reading hands out the array itself. It is overwritten only if the cell made it and nothing
    else refers to it any more, so a read that is still alive is copied on write.
    """

    __slots__ = ("__weakref__", "array", "handle_data", "owned", "version")

    def __init__(self, array: Array, handle_data: Handle) -> None:
        self.array, self.handle_data, self.owned = _own(array), handle_data, False
        self.version = next(versions)

    def read(self) -> Array:
        with lock:
            return self.array

    def replace(self, array: Array) -> None:
        with lock:
            self.array, self.owned, self.version = _own(array), False, next(versions)

    def writable(self) -> Array:
        """The array, safe to overwrite for as long as the caller holds `lock`."""
        self.version = next(versions)
        if not self.owned or sys.getrefcount(self.array) > 2:  # the cell's and the argument's
            fresh = aligned_empty(self.array.shape, self.array.dtype)
            fresh[...] = self.array
            self.array, self.owned = fresh, True
        return self.array

"""Where a variable keeps its value, and when that memory may be overwritten."""

from __future__ import annotations

import itertools
import math
import operator
import os
import sys
import threading
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from headrace.core import guard
from headrace.core.tensor import Array, Handle

ALIGNMENT = 64  # bytes: a cache line, and the widest vector

lock = threading.RLock()  # of all cells but those of random generators; it is taken before any of theirs
_locks: weakref.WeakSet[Any] = weakref.WeakSet([lock])
_lock_of = operator.attrgetter("lock")

versions = itertools.count()  # a cell takes a new one whenever its value may change


def new_lock() -> Any:
    """A reentrant lock that is free in the child of a fork."""
    made = threading.RLock()
    _locks.add(made)
    return made


def _free_locks() -> None:
    for each in _locks:
        each._at_fork_reinit()


os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=_free_locks)


class _Locks(list[Any]):
    """Several locks that are taken as one."""

    def acquire(self) -> None:
        held = 0
        try:
            for each in self:
                each.acquire()
                held += 1
        except BaseException:  # interrupted while waiting
            _Locks(self[:held]).release()
            raise

    def release(self, *exception: object) -> None:
        for each in self:
            each.release()

    __enter__, __exit__ = acquire, release


def lock_for(cells: Iterable[Cell]) -> Any:
    """What guards all of `cells`. Locks are always taken in one order, so threads cannot deadlock."""
    locks = set(map(_lock_of, cells))
    if len(locks) == 1:
        return locks.pop()
    return _Locks(sorted(locks, key=lambda each: (each is not lock, id(each))))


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


def is_borrowed(array: Array) -> bool:
    """Whether another library can reach its memory."""
    base = array.base
    while base is not None and type(base) is not Borrowed:
        base = getattr(base, "base", None)
    return base is not None


def _own(array: Array) -> Array:
    """A variable outlives the promise that a borrowed array will not change, so it takes a copy."""
    return array.copy() if array.base is not None and is_borrowed(array) else array


class Cell:
    """The object inside a variable's handle.

    Reading hands out the array itself. It is overwritten only if the cell made it and nothing
    else refers to it any more, so a read that is still alive is copied on write.

    `lock` is held to take the array or to write into it, and compiled code holds it while it updates
    variables. Whatever may be a random generator's state has one to itself, so that an input pipeline
    can draw numbers during a training step.
    """

    __slots__ = ("__weakref__", "array", "handle_data", "lock", "mirror", "owned", "version")

    def __init__(self, array: Array, handle_data: Handle) -> None:
        self.array, self.handle_data, self.owned = _own(array), handle_data, False
        self.version = next(versions)
        self.lock = new_lock() if array.dtype.kind in "iu" and array.shape in ((2,), (3,)) else lock
        self.mirror: Any = None  # its place on the GPU, once it has been used there

    def read(self) -> Array:
        with self.lock:
            return self.array

    def replace(self, array: Array) -> None:
        with self.lock:
            self.array, self.owned, self.version = _own(array), False, next(versions)

    def writable(self) -> Array:
        """The array, safe to overwrite for as long as the caller holds `self.lock`."""
        self.version = next(versions)
        if not self.owned or sys.getrefcount(self.array) > 2:  # the cell's and the argument's
            fresh = aligned_empty(self.array.shape, self.array.dtype)
            fresh[...] = self.array
            self.array, self.owned = fresh, True
        return self.array

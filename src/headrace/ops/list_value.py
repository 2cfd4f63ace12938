"""The value inside a tensor list's variant scalar."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.errors import Invalid
from headrace.core.shape import Shape, TensorShape, compatible, generalize, is_static, merge
from headrace.core.tensor import Array, Handle, boxed

_lock = threading.Lock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class TensorList:
    """An immutable list of arrays of one dtype. None is an unwritten element, and reads as zeros.

    A changed copy costs O(1): all versions of a list share one Python list. The version last used holds
    it, and each other one holds its difference from a neighbour, which is applied when it is used again.
    """

    __slots__ = ("_difference", "_items", "_length", "capacity", "dtype", "element_shape")

    def __init__(
        self, items: Iterable[Array | None], element_shape: Shape, dtype: DType, capacity: int = -1
    ) -> None:
        self.element_shape, self.dtype, self.capacity = element_shape, dtype, capacity
        self._items = list(items)  # None from `_length` on
        self._length = len(self._items)
        self._difference: tuple[int, Array | None, TensorList] | None = None

    @property
    def handle_data(self) -> Handle:
        """The declared shape and the dtype of the elements."""
        return Handle(self.element_shape, self.dtype)

    def __len__(self) -> int:
        return self._length

    def __reduce__(self) -> tuple[object, ...]:
        return TensorList, (self.items(), self.element_shape, self.dtype, self.capacity)

    def _own_items(self) -> list[Array | None]:
        """The shared list, made to show this version. The caller holds the lock."""
        path, version = [], self
        while version._difference is not None:
            path.append((version, *version._difference))
            version = version._difference[2]
        items = self._items
        for older, index, item, newer in reversed(path):
            newer._difference, older._difference = (index, items[index], older), None
            items[index] = item
        return items

    def items(self) -> list[Array | None]:
        """The elements, in a list of the caller's own."""
        with _lock:
            return self._own_items()[: self._length]

    def item(self, index: int) -> Array | None:
        """One element."""
        self.require_index(index)
        with _lock:
            return self._own_items()[index]

    def require_index(self, index: int) -> None:
        """Raises `Invalid` unless there is such an element."""
        if not 0 <= index < self._length:
            raise Invalid(f"index {index} is out of range for a list of {self._length} elements.")

    def changed(self, index: int, item: Array | None, length: int) -> TensorList:
        """A list of `length` elements that has `item` at `index`, and is otherwise like this one."""
        result = TensorList((), self.element_shape, self.dtype, self.capacity)
        with _lock:
            items = self._own_items()
            items.extend([None] * (length - len(items)))
            self._difference = index, items[index], result
            items[index] = item
        result._items, result._length = items, length
        return result

    def with_items(self, items: Iterable[Array | None]) -> TensorList:
        """Another list of this type."""
        return TensorList(items, self.element_shape, self.dtype, self.capacity)

    def zero_element(self, shape: Shape) -> Array:
        """What an unwritten element reads as. `shape` and the other elements help to give its shape."""
        shape = agreed_shape(self.element_shape, shape)
        if not is_static(shape):
            for item in self.items():
                shape = shape if item is None else agreed_shape(shape, item.shape)
        if not is_static(shape):
            raise Invalid(
                f"an unwritten element cannot read as zeros of the partial shape {TensorShape(shape)}. "
                "Write it first, keeping the result (`array = array.write(i, x)`), or pass a full "
                "`element_shape`."
            )
        return _zeros(shape, self.dtype)

    def zeros_like(self) -> TensorList:
        """A list of zeros in the shapes of these elements."""
        if self.dtype is dtypes.variant:
            return self.with_items(None if x is None else boxed(x.item().zeros_like()) for x in self.items())
        if is_static(self.element_shape):
            return self.with_items([None] * self._length)
        return self.with_items(None if x is None else _zeros(x.shape, self.dtype) for x in self.items())

    def __add__(self, other: TensorList) -> TensorList:
        if len(self) != len(other) or self.dtype is not other.dtype:
            raise Invalid(
                f"a list of {len(self)} {self.dtype.name} elements cannot be added to one of "
                f"{len(other)} {other.dtype.name} elements."
            )
        shape = generalize(self.element_shape, other.element_shape)
        return TensorList(map(_sum, self.items(), other.items()), shape, self.dtype)


def agreed_shape(a: Shape, b: Shape) -> Shape:
    """All that two descriptions of a list's elements say. Raises `Invalid` if they disagree."""
    if not compatible(a, b):
        raise Invalid(f"the elements have shape {TensorShape(a)}, which does not fit {TensorShape(b)}.")
    return merge(a, b)


def _zeros(shape: tuple[int, ...], dtype: DType) -> Array:
    if dtype is dtypes.variant:
        return boxed(TensorList([], None, dtypes.float32))
    return np.broadcast_to(np.array(b"" if dtype is dtypes.string else 0, dtype.numpy), shape)


def _sum(a: Array | None, b: Array | None) -> Array | None:
    if a is None or b is None:
        return b if a is None else a
    agreed_shape(a.shape, b.shape)
    return boxed(a[()] + b[()]) if a.dtype == object and not a.ndim else np.asarray(a + b)

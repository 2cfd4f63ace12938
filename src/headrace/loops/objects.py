"""How loops read and make Python's own objects, which is what an array of strings holds."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from headrace.compiler.cpu.builder import BYTE, I64, POINTER, Code, Type, Val
from headrace.core.tensor import Array
from headrace.loops import native
from headrace.loops.native import require, word

# CPython's layout: a header that ends with the type, then the size, and last the characters.
_TYPE_AT, _SIZE_AT, _DATA_AT = object.__basicsize__ - 8, object.__basicsize__, bytes.__basicsize__ - 1
_FUNCTIONS = """PyBytes_FromStringAndSize PyDict_GetItemWithError PyFloat_AsDouble PyLong_AsLongLong
    PyLong_FromLongLong Py_DecRef Py_IncRef""".split()
# Machine code is kept on disk, so it is told these addresses each time.
_ADDRESSES = np.array(
    [id(bytes), *(ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value for name in _FUNCTIONS)],
    np.uint64,
)


class Text(NamedTuple):
    data: Val
    size: Val

    @classmethod
    def of(cls, item: Val) -> Text:
        """The contents of a `bytes` object."""
        return cls(item.offset(BYTE, _DATA_AT), item.offset(BYTE, _SIZE_AT).load(I64))

    def byte(self, at: Any) -> Val:
        return self.data.offset(BYTE, at).load(BYTE)


class Python:
    """Emits calls of the interpreter's functions."""

    def __init__(self, code: Code, addresses: Val) -> None:
        self.code, self._addresses, self._bytes_type = code, addresses, addresses.load(I64)

    def call(self, result: Type | None, name: str, *arguments: Val) -> Any:
        function = word(self._addresses, 1 + _FUNCTIONS.index(name)).load(POINTER)
        return self.code.call(result, function, *arguments)

    def is_null(self, pointer: Val) -> Val:
        return pointer.code.value(Type("u", 1), f"icmp eq {pointer}, null")

    def is_bytes(self, item: Val) -> Val:
        return item.offset(BYTE, _TYPE_AT).load(I64).equals(self._bytes_type)

    def text(self, objects: Val, at: Any) -> Text:
        """One string of an array. Gives up on all that is not plain `bytes`."""
        item = word(objects, at).load(POINTER)
        require(self.code, self.is_bytes(item))
        return Text.of(item)

    def new_text(self, place: Val, size: Val, data: Val | None = None) -> Text:
        """Make a string in a fresh array's `place`. Without `data`, it is yet to be filled."""
        item = self.call(POINTER, "PyBytes_FromStringAndSize", data or Val(self.code, POINTER, "null"), size)
        require(self.code, ~self.is_null(item))
        place.store(item)  # over None, which can spare the reference
        return Text(item.offset(BYTE, _DATA_AT), size)


def run(emit: Callable[..., None], *arguments: Any) -> int:
    """Like `native.run`, holding the GIL. `emit` is first given the addresses that `Python` needs."""
    return native.run(emit, _ADDRESSES, *arguments, holds_gil=True)


def flat(strings: Array) -> Array:
    """The strings as one contiguous vector."""
    return np.asarray(strings, object).ravel()

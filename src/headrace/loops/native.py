"""Turns the loops that are written with the compiler's builder into functions that Python can call."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from headrace.compiler.cpu.builder import I64, POINTER, Code, Val
from headrace.core import guard
from headrace.ops import random_bits

GIVE_UP = -1  # what a parser returns on data that it leaves to Python
FEWEST_RECORDS = 8  # below this, a call of machine code costs more than it saves

# An array's first field is its data's address. Reading that is several times faster than `.ctypes.data`.
_ARRAY_DATA, _pointer_at = object.__basicsize__, ctypes.c_void_p.from_address


def word(base: Val, index: Any) -> Val:
    """The address of an element in an array of 64-bit words."""
    return base.offset(I64, index)


def require(code: Code, condition: Val) -> None:
    """Give up unless `condition` holds."""
    with code.when(~condition):
        code.give(code.constant(I64, GIVE_UP))


@functools.cache
def _digest(file: str) -> str:
    """Of all the source that a loop in `file` may be written with, the compiler's aside."""
    files = [Path(file), *sorted(Path(__file__).parent.glob("*.py")), Path(random_bits.__file__)]
    return hashlib.sha256(b"".join(each.read_bytes() for each in files)).hexdigest()


@functools.cache
def function(
    emit: Callable[[Code], None], name: str, parameter_count: int, holds_gil: bool = False
) -> Callable[..., int]:
    """The function `name` that `emit` writes. It takes contiguous arrays, bytes and integers."""
    from headrace.compiler.cpu import jit, point, target

    def write(code: Code) -> Any:
        emit(code)
        return point.Launch(0, 0)

    key = name, _digest(inspect.getfile(inspect.unwrap(emit)))
    library = jit.load(key, target.current_target(), write, [name])
    prototype = ctypes.PYFUNCTYPE if holds_gil else ctypes.CFUNCTYPE
    loaded: Any = prototype(ctypes.c_int64, *[ctypes.c_void_p] * parameter_count)(library.addresses[name])
    loaded.library = library  # which keeps the code mapped

    def call(*arguments: Any) -> int:
        if guard.side:
            return guard.call(loaded, arguments)
        return loaded(
            *[_pointer_at(id(x) + _ARRAY_DATA) if isinstance(x, np.ndarray) else x for x in arguments]
        )

    return call


def run(emit: Callable[..., None], *arguments: Any, holds_gil: bool = False) -> int:
    """Run the loop that `emit` writes. It is given a pointer for each contiguous array, and each integer.

    The result is what the loop gives, or else 0.
    """
    return _loop(emit, holds_gil, *map(type, arguments))(*arguments)


@functools.cache
def _loop(emit: Callable[..., None], holds_gil: bool, *types: type) -> Callable[..., int]:
    name, kinds = emit.__name__, [I64 if issubclass(each, int) else POINTER for each in types]

    @functools.wraps(emit)
    def whole(code: Code) -> None:
        with code.function(name, I64, *kinds) as parameters:
            emit(code, *parameters)
            code.give(code.constant(I64, 0))

    return function(whole, name, len(kinds), holds_gil)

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

from headrace.compiler.cpu.builder import I64, POINTER, Code, Type, Val
from headrace.core import guard
from headrace.ops import random_bits

GIVE_UP = -1  # what a parser returns on data that it leaves to Python
FEWEST_RECORDS = 8  # below this, a call of machine code costs more than it saves


def word(base: Val, index: Any) -> Val:
    """The address of an element in an array of 64-bit words."""
    return base.offset(I64, index)


def require(code: Code, condition: Val) -> None:
    """Give up unless `condition` holds."""
    with code.when(~condition):
        code.give(code.constant(I64, GIVE_UP))


@functools.cache
def function(emit: Callable[[Code], None], name: str, parameter_count: int) -> Callable[..., int]:
    """The function `name` that `emit` writes. It takes contiguous arrays, bytes and integers.

    It releases the GIL.
    """
    from headrace.compiler.cpu import jit, point, target

    def write(code: Code) -> Any:
        emit(code)
        return point.Launch(0, 0)

    files = inspect.getfile(inspect.unwrap(emit)), __file__, random_bits.__file__
    sources = b"".join(Path(file).read_bytes() for file in files)
    library = jit.load((name, hashlib.sha256(sources).hexdigest()), target.current_target(), write, [name])
    loaded: Any = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * parameter_count)(
        library.addresses[name]
    )
    loaded.library = library  # which keeps the code mapped

    def call(*arguments: Any) -> int:
        if guard.side:
            return guard.call(loaded, arguments)
        return loaded(*[each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments])

    return call


def run(emit: Callable[..., None], *arguments: Any) -> None:
    """Run the loop that `emit` writes. It is given a pointer for each contiguous array, and each integer."""
    kinds = tuple(I64 if isinstance(each, int) else POINTER for each in arguments)
    _loop(emit, kinds)(*arguments)


@functools.cache
def _loop(emit: Callable[..., None], kinds: tuple[Type, ...]) -> Any:
    name = emit.__name__

    @functools.wraps(emit)
    def whole(code: Code) -> None:
        with code.function(name, I64, *kinds) as parameters:
            emit(code, *parameters)
            code.give(code.constant(I64, 0))

    return function(whole, name, len(kinds))

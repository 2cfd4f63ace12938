"""The lengths and FarmHash fingerprints of strings, read straight from the objects in an array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.compiler.cpu.builder import BYTE, I64, POINTER, U64, Code, Type, Val
from headrace.core.tensor import Array
from headrace.loops import native
from headrace.loops.native import word

# CPython's layout: a header that ends with the type, then the size, and last the characters.
_TYPE_AT, _SIZE_AT, _DATA_AT = object.__basicsize__ - 8, object.__basicsize__, bytes.__basicsize__ - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_LONGEST_HASHED = 32


def _mapping(
    name: str, longest: int, compute: Callable[[Code, Val, Val, Val], None]
) -> Callable[[Array, Callable[[bytes], int]], Array]:
    """A map from strings to uint64. Long strings, and all that is not `bytes`, go to a Python function."""

    def emit(code: Code, objects: Val, wanted: Val, results: Val, is_left: Val, count: Val) -> None:
        with code.loop(0, count) as at:
            item = word(objects, at).load(POINTER)
            with code.when(item.offset(BYTE, _TYPE_AT).load(I64).equals(wanted)):
                size = item.offset(BYTE, _SIZE_AT).load(U64)
                with code.when(size <= longest):
                    compute(code, item.offset(BYTE, _DATA_AT), size, word(results, at))
                    is_left.offset(BYTE, at).store(code.constant(BYTE, 0))

    emit.__name__ = name

    def apply(strings: Array, otherwise: Callable[[bytes], int]) -> Array:
        flat = np.ascontiguousarray(strings, object).reshape(-1)
        results, is_left = np.empty(flat.size, np.uint64), np.ones(flat.size, bool)
        native.run(emit, flat, id(bytes), results, is_left, flat.size)
        if is_left.any():
            results[is_left] = np.fromiter(map(otherwise, flat[is_left].tolist()), np.uint64)
        return results.reshape(strings.shape)

    return apply


def _rotated(x: Val, bits: int) -> Val:
    return x >> bits | x << 64 - bits


def _mixed(x: Val) -> Val:
    return x ^ x >> 47


def _combined(u: Val, v: Val, factor: Val) -> Val:
    return _mixed((v ^ _mixed((u ^ v) * factor)) * factor) * factor


def _emit_fingerprint(code: Code, data: Val, size: Val, result: Val) -> None:
    def read(at: Any, bits: int = 64) -> Val:
        return code.value(Type("u", bits), f"load i{bits}, {data.offset(BYTE, at)}, align 1").convert(U64)

    factor = size * 2 + _K2
    with code.when(size.equals(0)):
        result.store(factor)
    with code.when((size > 0) & (size < 4)):
        y, z = read(0, 8) + (read(size >> 1, 8) << 8), size + (read(size - 1, 8) << 2)
        result.store(_mixed(y * _K2 ^ z * _K0) * _K2)
    with code.when((size > 3) & (size < 8)):
        result.store(_combined(size + (read(0, 32) << 3), read(size - 4, 32), factor))
    with code.when((size > 7) & (size <= 16)):
        a, b = read(0) + _K2, read(size - 8)
        result.store(_combined(_rotated(b, 37) * factor + a, (_rotated(a, 25) + b) * factor, factor))
    with code.when(size > 16):
        a, b, c, d = read(0) * _K1, read(8), read(size - 8) * factor, read(size - 16) * _K2
        result.store(
            _combined(_rotated(a + b, 43) + _rotated(c, 30) + d, a + _rotated(b + _K2, 18) + c, factor)
        )


lengths = _mapping("string_lengths", 2**62, lambda code, data, size, result: result.store(size))
fingerprints = _mapping("string_fingerprints", _LONGEST_HASHED, _emit_fingerprint)

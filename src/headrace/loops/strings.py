"""Loops over each string of an array, read straight from its object."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.compiler.cpu.builder import BYTE, I32, I64, POINTER, U64, Code, Slot, Type, Val
from headrace.core.tensor import Array
from headrace.loops import objects
from headrace.loops.native import GIVE_UP, word
from headrace.loops.objects import Python, Text

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_LONGEST_HASHED = 32


def _mapping(
    name: str, longest: int, compute: Callable[[Code, Val, Val, Val], None]
) -> Callable[[Array, Callable[[bytes], int]], Array]:
    """A map from strings to uint64. Long strings, and all that is not `bytes`, go to a Python function."""

    def emit(code: Code, addresses: Val, strings: Val, count: Val, results: Val, left: Val) -> None:
        python, left_count = Python(code, addresses), Slot(code.constant(I64, 0))
        with code.loop(0, count) as at:
            item, following = word(strings, at).load(POINTER), code.label()
            with code.when(python.is_bytes(item)):
                text = Text.of(item)
                with code.when(text.size <= longest):
                    compute(code, text.data, text.size.bitcast(U64), word(results, at))
                    code.jump(following)
            word(left, left_count.get()).store(at)
            left_count.set(left_count.get() + 1)
            code.start(following)
        code.give(left_count.get())

    emit.__name__ = name

    def apply(strings: Array, otherwise: Callable[[bytes], int]) -> Array:
        flat = objects.flat(strings)
        results, left = np.empty(flat.size, np.uint64), np.empty(flat.size, np.int64)
        if count := objects.run(emit, flat, flat.size, results, left):
            results[left[:count]] = np.fromiter(map(otherwise, flat[left[:count]].tolist()), np.uint64)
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


def _emit_equal(code: Code, addresses: Val, xs: Val, ys: Val, step: Val, count: Val, results: Val) -> None:
    python = Python(code, addresses)
    with code.loop(0, count) as at:
        is_equal = Slot(word(xs, at).load(I64).equals(word(ys, at * step).load(I64)))
        with code.when(~is_equal.get()):
            x, y = python.text(xs, at), python.text(ys, at * step)
            with code.when(x.size.equals(y.size) & x.byte(0).equals(y.byte(0))):
                is_equal.set(code.call(I32, "@memcmp", x.data, y.data, x.size).equals(0))
        results.offset(BYTE, at).store(is_equal.get().convert(BYTE))


def equal(x: Array, y: Array) -> Array | None:
    """Where `x` equals `y`, which has its shape or is a scalar. None if a string is not `bytes`."""
    results = np.empty(x.shape, bool)
    status = objects.run(_emit_equal, x.ravel(), y.ravel(), min(y.ndim, 1), x.size, results)
    return None if status == GIVE_UP else results


def _emit_translate(code: Code, addresses: Val, strings: Val, count: Val, table: Val, results: Val) -> None:
    python = Python(code, addresses)
    with code.loop(0, count) as row:
        old = python.text(strings, row)
        new = python.new_text(word(results, row), old.size)
        with code.loop(0, old.size) as at:
            new.data.offset(BYTE, at).store(table.offset(BYTE, old.byte(at).convert(I64)).load(BYTE))


def translate(strings: Array, table: bytes) -> Array | None:
    """The strings with each byte replaced from a table of 256. None if one is not `bytes`."""
    results = np.empty(strings.shape, object)
    status = objects.run(_emit_translate, objects.flat(strings), strings.size, table, results)
    return None if status == GIVE_UP else results

"""Loops that follow indices: distinct integers, flat positions, sums of chosen rows, and dict lookups."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.compiler.cpu.builder import F32, F64, I32, I64, POINTER, U64, Code, Slot, Type, Val
from headrace.core.tensor import Array
from headrace.loops import native, objects
from headrace.loops.native import GIVE_UP, require, word
from headrace.loops.objects import Python

_HASH_FACTOR = int.from_bytes(os.urandom(7)) << 7 | 0x55  # secret, so keys cannot be made to collide
_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_VECTORS_AT_ONCE = 4


def _emit_distinct(
    code: Code, keys: Val, count: Val, table: Val, bits: Val, factor: Val, distinct: Val, numbers: Val
) -> None:
    """`table` is an open hash table of one more than each distinct key's number."""
    found, mask = Slot(code.constant(I64, 0)), (code.constant(I64, 1) << bits) - 1
    with code.loop(0, count) as at:
        key = word(keys, at).load(I64)
        mixed = (key * factor).bitcast(U64)
        place = Slot(((mixed ^ mixed >> 32) * _GOLDEN_RATIO >> (64 - bits).bitcast(U64)).bitcast(I64))
        with code.forever() as done:
            entry = table.offset(I32, place.get())
            with code.when(entry.load(I32).equals(0)):
                word(distinct, found.get()).store(key)
                found.set(found.get() + 1)
                entry.store(found.get().convert(I32))
            number = entry.load(I32) - 1
            with code.when(word(distinct, number.convert(I64)).load(I64).equals(key)):
                numbers.offset(I32, at).store(number)
                code.jump(done)
            place.set(place.get() + 1 & mask)
    code.give(found.get())


def distinct(keys: Array) -> list[Array]:
    """The distinct ones among fewer than 2**31 integers, in order of appearance, and where each went."""
    count, bits = len(keys), (2 * len(keys)).bit_length()
    values, numbers, table = (
        np.empty(count, np.int64),
        np.empty(count, np.int32),
        np.zeros(1 << bits, np.int32),
    )
    wide = np.ascontiguousarray(keys, np.int64)
    found = native.run(_emit_distinct, wide, count, table, bits, _HASH_FACTOR, values, numbers)
    return [values[:found].astype(keys.dtype), numbers]


def _emit_positions(code: Code, indices: Val, count: Val, sizes: Val, rank: Val, positions: Val) -> None:
    with code.loop(0, count) as row:
        position = Slot(code.constant(I64, 0))
        with code.loop(0, rank) as axis:
            index, size = word(indices, row * rank + axis).load(I64), word(sizes, axis).load(I64)
            require(code, index.bitcast(U64) < size.bitcast(U64))
            position.set(position.get() * size + index)
        word(positions, row).store(position.get())


def flat_positions(indices: Array, sizes: list[int]) -> Array | None:
    """Rows of coordinates as positions in row-major order. None if they do not fit `sizes`, or int64."""
    if indices.shape[1:] != (len(sizes),) or min(sizes) < 0 or math.prod(sizes) >= 2**63:
        return None
    wide, positions = np.ascontiguousarray(indices, np.int64), np.empty(len(indices), np.int64)
    status = native.run(_emit_positions, wide, len(wide), np.array(sizes, np.int64), len(sizes), positions)
    return None if status == GIVE_UP else positions


@functools.cache
def _summing(real: Type, power: float) -> Callable[..., None]:
    def emit(
        code: Code, data: Val, rows: Val, width: Val, indices: Val, ids: Val, count: Val, sums: Val
    ) -> None:
        vector = real.of(_VECTORS_AT_ONCE * code.target.vector_bytes * 8 // real.bits)
        start, last = Slot(code.constant(I64, 0)), word(ids, count - 1).load(I64)
        with code.loop(0, count) as at:
            segment, index = word(ids, at).load(I64), word(indices, at).load(I64)
            following = word(ids, (at + 1).at_most(count - 1)).load(I64)
            require(code, (index > -1) & (index < rows) & (segment > -1) & (segment <= following))
            with code.when(segment.differs(following) | at.equals(count - 1)):
                require(code, segment <= last)
                size = (at + 1 - start.get()).convert(real)
                with code.loop(0, width, vector.lanes) as column:
                    left = (width - column).at_most(vector.lanes).convert(I32)
                    mask, total = code.vector(I32, range(vector.lanes)) < left, Slot(code.constant(vector, 0))
                    with code.loop(start.get(), at + 1) as member:
                        row = data.offset(real, word(indices, member).load(I64) * width + column)
                        total.set(total.get() + row.load(vector, mask))
                    if power:
                        total.set(total.get() / (size if power == 1 else size.intrinsic("sqrt")))
                    sums.offset(real, segment * width + column).store(total.get(), mask)
                start.set(at + 1)

    emit.__name__ = f"sum_rows_{real}_{int(2 * power)}"
    return emit


def sum_rows(data: Array, indices: Array, ids: Array, power: float) -> Array | None:
    """Some float rows, summed by their sorted `ids` and divided by the count to the power 0, 1/2 or 1.

    None if an index or an id is not valid. There must be at least one of each.
    """
    sums = np.zeros((max(int(ids[-1]) + 1, 0), *data.shape[1:]), data.dtype)
    status = native.run(
        _summing(F32 if data.itemsize == 4 else F64, power),
        np.ascontiguousarray(data),
        len(data),
        data.size // max(len(data), 1),
        np.ascontiguousarray(indices, np.int64),
        np.ascontiguousarray(ids, np.int64),
        len(ids),
        sums,
    )
    return None if status == GIVE_UP else sums


@functools.cache
def _looking_up(has_strings: bool, values: np.dtype[Any]) -> Callable[..., None]:
    def store(python: Python, value: Val, results: Val, at: Val) -> None:
        if values.hasobject:
            python.call(None, "Py_IncRef", value)
            python.call(None, "Py_DecRef", word(results, at).load(POINTER))
            word(results, at).store(value)
            return
        is_float = values.kind == "f"
        element = Type("f" if is_float else "i", 8 * values.itemsize)
        wide, name = (F64, "PyFloat_AsDouble") if is_float else (I64, "PyLong_AsLongLong")
        results.offset(element, at).store(python.call(wide, name, value).convert(element))

    def emit(code: Code, addresses: Val, entries: Val, keys: Val, count: Val, results: Val) -> None:
        python, table = Python(code, addresses), entries.load(POINTER)
        with code.loop(0, count) as at:
            if has_strings:
                key = word(keys, at).load(POINTER)
                require(code, python.is_bytes(key))
            else:
                key = python.call(POINTER, "PyLong_FromLongLong", word(keys, at).load(I64))
                require(code, ~python.is_null(key))
            value = python.call(POINTER, "PyDict_GetItemWithError", table, key)
            with code.when(~python.is_null(value)):
                store(python, value, results, at)
            if not has_strings:
                python.call(None, "Py_DecRef", key)

    emit.__name__ = f"look_up_{values.name}_by_{'string' if has_strings else 'integer'}"
    return emit


def look_up(entries: dict[Any, Any], keys: Array, default: Array) -> Array | None:
    """Each key's value or else its default. None if a string is not `bytes`."""
    results, has_strings = np.empty(keys.shape, default.dtype), keys.dtype.hasobject
    results[...] = default
    flat = keys.ravel() if has_strings else np.ascontiguousarray(keys, np.int64)
    address = np.array(id(entries), np.uint64)
    status = objects.run(_looking_up(has_strings, default.dtype), address, flat, keys.size, results)
    return None if status == GIVE_UP else results

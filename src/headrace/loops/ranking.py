"""The few largest elements of each row."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from headrace.compiler.cpu.builder import I32, I64, Code, Slot, Type, Val
from headrace.core.tensor import Array
from headrace.loops import native

_LANES = 16


def _beats(x: Val, y: Val) -> Val:
    """NaN is the largest."""
    return ~(x <= y) & y.equals(y)


@functools.cache
def _selecting(element: Type) -> Callable[..., None]:
    def emit(code: Code, source: Val, values: Val, indices: Val, rows: Val, length: Val, k: Val) -> None:
        with code.loop(0, rows) as row:
            given = source.offset(element, row * length)
            best, places = values.offset(element, row * k), indices.offset(I32, row * k)

            def insert(at: Val, free: Val) -> None:
                """Move what the element beats down towards the place `free`, and put it in the gap."""
                value, gap = given.offset(element, at).load(element), Slot(free)
                with code.forever() as done:
                    with code.when(gap.get().equals(0)):
                        code.jump(done)
                    above = best.offset(element, gap.get() - 1).load(element)
                    with code.when(~_beats(value, above)):
                        code.jump(done)
                    best.offset(element, gap.get()).store(above)
                    places.offset(I32, gap.get()).store(places.offset(I32, gap.get() - 1).load(I32))
                    gap.set(gap.get() - 1)
                best.offset(element, gap.get()).store(value)
                places.offset(I32, gap.get()).store(at.convert(I32))

            with code.loop(0, k) as at:
                insert(at, at)
            with code.loop(k, length, _LANES) as start:
                exists = code.vector(I32, range(_LANES)) < (length - start).convert(I32)
                block = given.offset(element, start).load(element.of(_LANES), exists)
                least = best.offset(element, k - 1)
                entrants = _beats(block, least.load(element)) & exists
                bits = Slot(code.value(Type("u", _LANES), f"bitcast {entrants} to i{_LANES}"))
                with code.when(bits.get().differs(0)), code.forever() as done:
                    left = bits.get()
                    lane = ((left & -left) - 1).intrinsic("ctpop")
                    at = start + lane.convert(I64)
                    with code.when(_beats(given.offset(element, at).load(element), least.load(element))):
                        insert(at, k - 1)
                    bits.set(left & (left - 1))
                    with code.when(bits.get().equals(0)):
                        code.jump(done)

    emit.__name__ = f"top_k_{element.kind}{element.bits}"
    return emit


def top_k(x: Array, k: int) -> tuple[Array, Array]:
    """The largest `k`, from 1 to all, of the last axis, and their places. The earlier of equals is first."""
    shape, length = (*x.shape[:-1], k), x.shape[-1]
    values, indices = np.empty(shape, x.dtype), np.empty(shape, np.int32)
    emit = _selecting(Type(x.dtype.kind, 8 * x.itemsize))
    native.run(emit, np.ascontiguousarray(x), values, indices, x.size // length, length, k)
    return values, indices

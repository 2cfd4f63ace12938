"""Philox blocks at any offsets, and the Fisher-Yates shuffle."""

from __future__ import annotations

import numpy as np

from headrace.compiler.cpu.builder import I64, U64, Code, Val
from headrace.core.tensor import Array
from headrace.loops import native
from headrace.loops.native import word
from headrace.ops.random_bits import counter_plus, rounds

_LANES = 16


def _emit_philox(code: Code, source: Val, offsets: Val, blocks: Val, count: Val) -> None:
    words = [word(source, at).load(U64).splat(_LANES) for at in range(6)]
    interleaved = [half * _LANES + lane for lane in range(_LANES) for half in range(2)]
    with code.loop(0, count, _LANES) as row:
        exists = code.vector(I64, range(_LANES)) + row < count
        offset = word(offsets, row).load(U64.of(_LANES), exists)
        c0, c1, c2, c3 = rounds(words[:2], *counter_plus(words[2:], offset))
        word(blocks, row * 2).store((c0 | c1 << 32).shuffle(c2 | c3 << 32, interleaved))


def philox_at(key: Array, counter: Array, offsets: Array) -> Array:
    """The block at `counter` plus each of `offsets`, as uint32 [len(offsets), 4]."""
    blocks = np.empty((len(offsets) + _LANES, 4), np.uint32)  # the last vector is stored whole
    source = np.concatenate([key, counter]).astype(np.uint64)
    native.run(_emit_philox, source, np.ascontiguousarray(offsets, np.uint64), blocks, len(offsets))
    return blocks[: len(offsets)]


def _emit_swaps(code: Code, order: Val, partners: Val, count: Val) -> None:
    with code.loop(0, count) as row:
        here, there = word(order, row), word(order, word(partners, row).load(I64))
        held = here.load(I64)
        here.store(there.load(I64))
        there.store(held)


def swapped_order(partners: Array) -> Array:
    """The numbers up to `len(partners)` inclusive, after swapping each place in turn with its partner."""
    order = np.arange(len(partners) + 1, dtype=np.int64)
    native.run(_emit_swaps, order, np.ascontiguousarray(partners, np.int64), len(partners))
    return order

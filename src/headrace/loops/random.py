"""Philox blocks at any offsets, the Fisher-Yates shuffle, and draws of classes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from headrace.compiler.cpu import functions
from headrace.compiler.cpu.builder import F32, F64, I32, I64, U64, Code, Slot, Type, Val
from headrace.core.tensor import Array
from headrace.loops import native
from headrace.loops.native import word
from headrace.ops.random_bits import counter_plus, rounds

_LANES = 16
_U32 = Type("u", 32)


def _store_blocks(key: Val, counter: Val, blocks: Val, count: Val, offsets: Val | None) -> None:
    """With no `offsets`, the blocks follow one another."""
    code, lanes = key.code, key.code.vector(I64, range(_LANES))
    key_words, counter_words = (
        [source.offset(_U32, at).load(_U32).convert(U64).splat(_LANES) for at in range(length)]
        for source, length in ((key, 2), (counter, 4))
    )
    interleaved = [half * _LANES + lane for lane in range(_LANES) for half in range(2)]
    with code.loop(0, count, _LANES) as row:
        rows = lanes + row
        offset = word(offsets, row).load(U64.of(_LANES), rows < count) if offsets else rows.bitcast(U64)
        c0, c1, c2, c3 = rounds(key_words, *counter_plus(counter_words, offset))
        word(blocks, row * 2).store((c0 | c1 << 32).shuffle(c2 | c3 << 32, interleaved))


def _emit_philox(code: Code, key: Val, counter: Val, offsets: Val, blocks: Val, count: Val) -> None:
    _store_blocks(key, counter, blocks, count, offsets)


def _emit_stream(code: Code, key: Val, counter: Val, blocks: Val, count: Val) -> None:
    _store_blocks(key, counter, blocks, count, None)


def philox_at(key: Array, counter: Array, offsets: Array) -> Array:
    """The block at `counter` plus each of `offsets`, as uint32 [len(offsets), 4]."""
    blocks = np.empty((len(offsets) + _LANES, 4), np.uint32)  # the last vector is stored whole
    key, counter = np.ascontiguousarray(key), np.ascontiguousarray(counter)
    native.run(_emit_philox, key, counter, np.ascontiguousarray(offsets, np.uint64), blocks, len(offsets))
    return blocks[: len(offsets)]


def first_words(key: Array, counter: Array, count: int) -> Array:
    """The words from `counter` on. The key's 8 bytes and the counter's 16 may be of any dtype."""
    words = np.empty(count + 4 * _LANES, np.uint32)
    native.run(_emit_stream, np.ascontiguousarray(key), np.ascontiguousarray(counter), words, -(-count // 4))
    return words[:count]


def _emit_swaps(code: Code, order: Val, words: Val, count: Val) -> None:
    with code.loop(0, count) as row:
        partner = row + (words.offset(_U32, row).load(_U32) % (count + 1 - row).convert(_U32)).convert(I64)
        here, there = word(order, row), word(order, partner)
        held = here.load(I64)
        here.store(there.load(I64))
        there.store(held)


def shuffled_order(words: Array) -> Array:
    """The numbers up to `len(words)` inclusive, each place swapped in turn with one that its word picks."""
    order = np.arange(len(words) + 1, dtype=np.int64)
    native.run(_emit_swaps, order, words, len(words))
    return order


@functools.cache
def _choosing(real: Type) -> Callable[..., None]:
    def emit(code: Code, logits: Val, totals: Val, words: Val, chosen: Val, *sizes: Val) -> None:
        rows, classes, samples = sizes
        with code.loop(0, rows) as row:

            def finite_logits(start: Val) -> Val:
                exists = code.vector(I32, range(_LANES)) < (classes - start).at_most(_LANES).convert(I32)
                block = logits.offset(real, row * classes + start).load(real.of(_LANES), exists)
                return (exists & (block.intrinsic("fabs") < math.inf)).select(block, -math.inf)

            peaks = Slot(code.constant(real.of(_LANES), np.finfo(f"f{real.bits // 8}").min.item()))
            with code.loop(0, classes, _LANES) as start:
                peaks.set(peaks.get().at_least(finite_logits(start)))
            peak = code.call(real, f"@llvm.vector.reduce.fmax.{peaks.type.suffix}", peaks.get()).convert(F64)
            with code.loop(0, classes, _LANES) as start:
                word(totals, start).store(functions.exp(finite_logits(start).convert(F64) - peak))
            total = Slot(code.constant(F64, 0))
            with code.loop(0, classes) as at:
                total.set(total.get() + word(totals, at).load(F64))
                word(totals, at).store(total.get())
            with code.loop(row * samples, (row + 1) * samples) as at:
                bits = word(words, at).load(U64)
                unit = ((bits << 32 | bits >> 32) & 2**52 - 1).bitcast(I64).convert(F64) * 2.0**-52
                word(chosen, at).store(_count_up_to(totals, classes, unit * total.get()))

    emit.__name__ = f"choose_classes_{real}"
    return emit


def _count_up_to(ordered: Val, length: Val, limit: Val) -> Val:
    """A binary search without branches, among at least one double."""
    code = ordered.code
    start, left = Slot(code.constant(I64, 0)), Slot(length)
    with code.forever() as done:
        half = left.get() >> 1
        with code.when(half.equals(0)):
            code.jump(done)
        middle = start.get() + half
        start.set((word(ordered, middle).load(F64) <= limit).select(middle, start.get()))
        left.set(left.get() - half)
    return start.get() + (word(ordered, start.get()).load(F64) <= limit).convert(I64)


def classes_at(logits: Array, words: Array, samples: int) -> Array:
    """Where doubles in [0, 1), of two words each, fall in the running total of each row's weights."""
    real, dtype = (F32, np.float32) if logits.dtype == np.float32 else (F64, np.float64)
    totals, chosen = np.empty(logits.shape[1] + _LANES), np.empty((len(logits), samples), np.int64)
    source = np.ascontiguousarray(logits, dtype)
    native.run(_choosing(real), source, totals, words, chosen, *logits.shape, samples)
    return chosen

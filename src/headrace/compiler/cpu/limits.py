"""What this machine can do at best, measured on the walker's threads, and how near a step comes to it."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from time import perf_counter_ns
from typing import NamedTuple

import numpy as np

from headrace.compiler.cpu import jit
from headrace.compiler.cpu.builder import F32, I64, POINTER, Code, Slot
from headrace.compiler.cpu.point import Launch, share_of
from headrace.compiler.cpu.runtime import runtime_for
from headrace.compiler.cpu.target import Target
from headrace.compiler.cpu.walker import Frame, Kind, Row
from headrace.compiler.index import Computed
from headrace.compiler.kernel import Access, Kernel, axes_used
from headrace.compiler.steps import Step
from headrace.core.storage import aligned_empty

_CHAINS = 12  # independent sums: enough to hide the latency of a multiply-add
_ROUNDS = 400_000  # of those, for each thread: about a millisecond
_LEAST_MEMORY = 64 << 20  # bytes
_CACHE_PASSES = 32
_UNROLLED = 4
_TRIALS = 5


class Limits(NamedTuple):
    """For all threads together. A rate for each nanosecond is the same number as GFLOP/s or GB/s."""

    threads: int
    gflops: float  # in float32
    cache_gbps: float
    memory_gbps: float
    cache_bytes: int  # up to which a step is held against the cache's rate

    def __str__(self) -> str:
        return (
            f"{self.gflops:.0f} GFLOP/s in float32, {self.cache_gbps:.0f} GB/s in cache and "
            f"{self.memory_gbps:.0f} GB/s in memory, on {self.threads} thread{'s' * (self.threads > 1)}"
        )


class Work(NamedTuple):
    """One run of a step. Only the arithmetic of products is counted."""

    flops: int
    bytes: int
    is_double: bool = False

    def share_of_peak(self, nanoseconds: float, limits: Limits) -> tuple[float, str]:
        """The least time that this work can take, over the time that it took, and the limit that sets it."""
        computing = self.flops * (1 + self.is_double) / limits.gflops, "compute"
        if self.bytes <= limits.cache_bytes:
            least, limit = max(computing, (self.bytes / limits.cache_gbps, "cache"))
        else:
            least, limit = max(computing, (self.bytes / limits.memory_gbps, "memory"))
        return least / max(nanoseconds, 1), limit


def work_of(step: Step) -> Work:
    if step.kind != "kernel":
        return Work(0, sum(buffer.nbytes for buffer in step.reads + step.writes if not buffer.boxed))
    kernel = step.detail
    reached = [0] * kernel.buffers  # elements: a slice or a gather reaches only part of its buffer
    for access, count in _reads(kernel):
        reached[access.buffer] += count
    moved = sum(min(count, each.size) * each.dtype.size for count, each in zip(reached, step.arguments))
    moved += sum(buffer.nbytes for buffer in step.writes)
    moved += sum(min(kernel.points, buffer.size) * buffer.dtype.size for buffer in step.updates)
    return Work(2 * kernel.points, moved, kernel.dot.dtype.size == 8) if kernel.dot else Work(0, moved)


def _reads(kernel: Kernel) -> Iterator[tuple[Access, int]]:
    used = axes_used(kernel)
    for op, _, _, attr in kernel.instructions:
        for access in attr if op == "dot" else [attr] if op == "load" else ():
            axes: set[int] = set()
            for leaf in access.index.leaves():
                axes |= used[leaf.instruction] if isinstance(leaf, Computed) else {leaf}
            yield access, math.prod(kernel.axes[axis].extent for axis in axes)


def _emit_probes(code: Code) -> Launch:
    """Two kernels. In place of picks, each has three words: an address, a count, and a number of passes."""
    vector = F32.of(code.target.vector_bytes // 4)
    with code.function("multiply", None, POINTER, POINTER, I64, I64) as (_, words, begin, end):
        data, count = words.load(POINTER), words.offset(I64, 1).load(I64)
        places = [data.offset(F32, chain * vector.lanes) for chain in range(_CHAINS)]
        factor, sums = data.load(vector), [Slot(place.load(vector)) for place in places]
        with code.loop(share_of(count, begin), share_of(count, end)):
            for each in sums:
                each.set(each.get().fma(factor, factor))
        for place, each in zip(places, sums):
            place.store(each.get())
    with code.function("stream", None, POINTER, POINTER, I64, I64) as (_, words, begin, end):
        data, count, passes = (words.offset(I64, at).load(I64 if at else POINTER) for at in range(3))
        with code.loop(0, passes), code.loop(share_of(count, begin), share_of(count, end)) as block:
            for part in range(_UNROLLED):
                place = data.offset(F32, (block * _UNROLLED + part) * vector.lanes)
                place.store(place.load(vector) + 1.0)
    return Launch(0, 0)


def _best_nanoseconds(target: Target, function: int, *words: int) -> int:
    runtime, picks = runtime_for(target), np.array(words, np.int64)
    rows, frame = np.zeros((2, Row.SIZE), np.int64), np.zeros(Frame.ADDRESSES, np.int64)
    rows[:, Row.KIND] = Kind.RUN, Kind.LEAVE
    rows[0, [Row.FUNCTION, Row.PICKS, Row.CHUNKS]] = function, picks.ctypes.data, 1
    frame[[Frame.TABLE, Frame.POOL]] = rows.ctypes.data, runtime.pool.ctypes.data
    runtime.start_workers()
    address, times = frame.ctypes.data, []
    for _ in range(_TRIALS):
        began = perf_counter_ns()
        runtime.walk(address, 0, (), 0)
        times.append(perf_counter_ns() - began)
    return min(times)


@functools.cache
def limits_of(target: Target) -> Limits:
    """Measured once, in a few tens of milliseconds. Whatever else runs meanwhile lowers them."""
    probes = jit.load("limits", target, _emit_probes, ["multiply", "stream"])
    cache_bytes = target.threads * target.cache_bytes
    data = aligned_empty((max(_LEAST_MEMORY, 8 * cache_bytes),), np.dtype(np.uint8))
    data[: _CHAINS * target.vector_bytes] = 0

    def bandwidth(size: int, passes: int) -> float:
        blocks = size // (_UNROLLED * target.vector_bytes)
        time = _best_nanoseconds(target, probes.addresses["stream"], data.ctypes.data, blocks, passes)
        return 2 * size * passes / time  # each byte is read and written

    rounds = _ROUNDS * target.threads
    flops = 2 * (target.vector_bytes // 4) * _CHAINS * rounds
    gflops = flops / _best_nanoseconds(target, probes.addresses["multiply"], data.ctypes.data, rounds)
    in_cache, in_memory = bandwidth(cache_bytes // 2, _CACHE_PASSES), bandwidth(len(data), 1)
    return Limits(target.threads, gflops, in_cache, in_memory, cache_bytes)

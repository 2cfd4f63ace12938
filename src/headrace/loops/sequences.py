"""Edit distances and monotonic fits, for the rows of matrices."""

from __future__ import annotations

import numpy as np

from headrace.compiler.cpu.builder import F64, I32, I64, Code, Slot, Val
from headrace.core.tensor import Array
from headrace.loops import native
from headrace.loops.native import word


def _emit_pooling(code: Code, values: Val, runs: Val, means: Val, ends: Val, rows: Val, width: Val) -> None:
    """`means` and `ends` are a stack of runs, from place 1. At place 0 is one that nothing exceeds."""
    with code.loop(0, rows) as row:
        line, depth = word(values, row * width), Slot(code.constant(I64, 0))
        with code.loop(0, width) as column:
            mean = Slot(word(line, column).load(F64))
            with code.forever() as done:
                top = depth.get()
                with code.when(~(word(means, top).load(F64) < mean.get())):
                    code.jump(done)
                start, middle = word(ends, top - 1).load(I64), word(ends, top).load(I64)
                older, newer = (middle - start).convert(F64), (column + 1 - middle).convert(F64)
                mean.set((word(means, top).load(F64) * older + mean.get() * newer) / (older + newer))
                depth.set(top - 1)
            depth.set(depth.get() + 1)
            word(means, depth.get()).store(mean.get())
            word(ends, depth.get()).store(column + 1)
        with (
            code.loop(0, depth.get()) as run,
            code.loop(word(ends, run).load(I64), word(ends, run + 1).load(I64)) as column,
        ):
            word(line, column).store(word(means, run + 1).load(F64))
            runs.offset(I32, row * width + column).store(run.convert(I32))


def decreasing_fit(x: Array) -> list[Array]:
    """The nearest values that do not rise along the last axis, and the number of each one's flat run."""
    fitted, runs, width = np.array(x, np.float64, order="C"), np.empty(x.shape, np.int32), x.shape[-1]
    means, ends = np.full(width + 1, np.inf), np.zeros(width + 1, np.int64)
    native.run(_emit_pooling, fitted, runs, means, ends, x.size // max(width, 1), width)
    return [fitted, runs]


def _emit_levenshtein(
    code: Code, first: Val, starts: Val, second: Val, other_starts: Val, costs: Val, results: Val, count: Val
) -> None:
    with code.loop(0, count) as pair:
        start, other_start = word(starts, pair).load(I64), word(other_starts, pair).load(I64)
        width = word(other_starts, pair + 1).load(I64) - other_start
        with code.loop(0, width + 1) as column:
            word(costs, column).store(column)
        with code.loop(start, word(starts, pair + 1).load(I64)) as at:
            label, diagonal, left = word(first, at).load(I64), Slot(at - start), Slot(at - start + 1)
            costs.store(left.get())
            with code.loop(0, width) as column:
                above = word(costs, column + 1).load(I64)
                differs = label.differs(word(second, other_start + column).load(I64)).convert(I64)
                left.set((left.get() + 1).at_most((above + 1).at_most(diagonal.get() + differs)))
                word(costs, column + 1).store(left.get())
                diagonal.set(above)
        word(results, pair).store(word(costs, width).load(I64))


def edit_distances(first: Array, lengths: Array, second: Array, other_lengths: Array) -> Array:
    """Levenshtein's distance for each pair of sequences of integers, which lie end to end."""
    starts, other_starts = (np.append(0, each).cumsum(dtype=np.int64) for each in (lengths, other_lengths))
    first, second = (np.ascontiguousarray(each, np.int64) for each in (first, second))
    costs, results = np.empty(other_lengths.max(initial=0) + 1, np.int64), np.empty(len(lengths), np.int64)
    native.run(_emit_levenshtein, first, starts, second, other_starts, costs, results, len(lengths))
    return results

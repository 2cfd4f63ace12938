"""Solves a factored tridiagonal system for many right-hand sides at once, a row at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from headrace.compiler.cpu.builder import I64, Code, Type, Val
from headrace.core.tensor import Array
from headrace.loops import native
from headrace.loops.native import word

_LANES = 16


@functools.cache
def _substitution(bits: int) -> Callable[..., None]:
    real = Type("f", bits)
    vector = real.of(_LANES)

    def emit(code: Code, factors: Val, swaps: Val, x: Val, order: Val, width: Val) -> None:
        def factor(band: int, row: Val) -> Val:
            return factors.offset(real, order * band + row).load(real).splat(_LANES)

        def across(*rows: Val) -> Iterator[tuple[list[Val], Val]]:
            """Emits a loop along these rows. It gives their addresses, and the lanes that exist."""
            with code.loop(0, width, _LANES) as column:
                exists = code.vector(I64, range(_LANES)) + column < width
                yield [x.offset(real, row * width + column) for row in rows], exists

        with code.loop(0, order - 1) as row:
            pivot, multiple = word(swaps, row).load(I64), factor(0, row)
            for (here, below, chosen, other), exists in across(row, row + 1, pivot, 2 * row + 1 - pivot):
                kept, reduced = chosen.load(vector, exists), other.load(vector, exists)
                here.store(kept, exists)
                below.store(reduced - multiple * kept, exists)
        with code.loop(0, order) as step:
            row = order - 1 - step
            main, first, second = (factor(band, row) for band in (1, 2, 3))
            for places, exists in across(row, row + 1, row + 2):
                value, following, last = (place.load(vector, exists) for place in places)
                places[0].store((value - first * following - second * last) / main, exists)

    emit.__name__ = f"tridiagonal_substitution_{bits}"
    return emit


def solve(bands: Sequence[Array], pivots: Array, rhs: Array) -> Array:
    """The real solution, from the four bands and the pivots of LAPACK's `gttrf`."""
    order, width = rhs.shape
    factors, x = np.zeros((4, order), rhs.dtype), np.empty((order + 2, width), rhs.dtype)
    for padded, band in zip(factors, bands, strict=True):
        padded[: len(band)] = band
    x[:order], x[order:] = rhs, 0  # so that every row has two after it
    native.run(_substitution(8 * rhs.itemsize), factors, pivots.astype(np.int64) - 1, x, order, width)
    return x[:order]

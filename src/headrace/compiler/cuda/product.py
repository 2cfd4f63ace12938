"""The schedule for a kernel with a dot: tiles in shared memory, and what follows the product in registers.

It serves the products that are too small or too odd for a library, so it is laid out for latency: tiles
are small unless there are many, and the next terms are fetched while the last are multiplied.
"""

from __future__ import annotations

from typing import NamedTuple

from headrace.compiler.cuda.point import THREADS, Blocks, Writer, cast, ceiling, points_on, value_type
from headrace.compiler.kernel import Access, Kernel

_SIDE = 16  # a block's threads stand in a square
_FETCHED = 4  # elements of each operand that a thread holds ahead
_ENOUGH_TILES = 200


class _Axes(NamedTuple):
    batch: list[int]
    rows: list[int]  # along which the right operand stays the same
    columns: list[int]  # and the left
    terms: list[int]

    @classmethod
    def of(cls, kernel: Kernel) -> _Axes:
        left, right = ({*access.index.leaves()} for access in kernel.instructions[0].attr)
        found = cls([], [], [], [])
        for at, axis in enumerate(kernel.axes):
            if axis.reduced:
                found.terms.append(at)
            elif axis.counts_blocks or (at in left and at in right):
                found.batch.append(at)
            else:
                (found.columns if at in right else found.rows).append(at)
        return found

    def tiles(self, kernel: Kernel, side: int) -> int:
        down, across = (ceiling(points_on(kernel, axes), side) for axes in (self.rows, self.columns))
        return points_on(kernel, self.batch) * down * across


def emit_product(writer: Writer) -> Blocks:
    """Write the body of a kernel that begins with a dot."""
    kernel, axes = writer.kernel, _Axes.of(writer.kernel)
    narrowest = min(points_on(kernel, axes.rows), points_on(kernel, axes.columns))
    fitting = (side for side in (64, 32) if side <= narrowest and axes.tiles(kernel, side) >= _ENOUGH_TILES)
    side = next(fitting, _SIDE)
    each, depth = side // _SIDE, _FETCHED * THREADS // side
    kind = value_type(kernel.instructions[0].dtype)
    operands = list(zip("ab", kernel.instructions[0].attr, (axes.rows, axes.columns), strict=True))
    square = f"UNROLLED for (int y = 0; y < {each}; ++y) UNROLLED for (int x = 0; x < {each}; ++x)"

    writer.line(f"__shared__ {kind} a_tile[{depth}][{side + 1}], b_tile[{depth}][{side + 1}];")
    writer.line(f"const I a_count = {writer.count(axes.rows)}, b_count = {writer.count(axes.columns)};")
    writer.line(f"const I down = (a_count + {side - 1}) / {side}, over = (b_count + {side - 1}) / {side};")
    tiles = f"{writer.count(axes.batch)} * down * over"
    with writer.block(f"for (I tile = blockIdx.x; tile < {tiles}; tile += gridDim.x)"):
        writer.line(f"const I a_first = tile / over % down * {side}, b_first = tile % over * {side};")
        writer.counters("tile / over / down", axes.batch)
        writer.line(f"const I terms = {writer.count(axes.terms)};")
        writer.line(f"{kind} sums[{each}][{each}] = {{}}, a_next[{_FETCHED}], b_next[{_FETCHED}];")
        with writer.block(f"for (I first = 0; first < terms + {depth}; first += {depth})"):
            with writer.block("if (first)"):
                writer.line("__syncthreads();")
                for name, access, _ in operands:
                    with writer.block(f"UNROLLED for (int f = 0; f < {_FETCHED}; ++f)"):
                        writer.line(_place_in_tile(access, axes.terms, side, depth))
                        writer.line(f"{name}_tile[k][m] = {name}_next[f];")
                writer.line("__syncthreads();")
            for name, access, own in operands:
                with writer.block(f"UNROLLED for (int f = 0; f < {_FETCHED}; ++f)"):
                    writer.line(_place_in_tile(access, axes.terms, side, depth))
                    _fetch(writer, name, access, own, axes.terms)
            with writer.block(f"if (first) UNROLLED for (int k = 0; k < {depth}; ++k)"):
                left, right = f"a_tile[k][y * {_SIDE} + t / {_SIDE}]", f"b_tile[k][x * {_SIDE} + t % {_SIDE}]"
                writer.line(f"{square} sums[y][x] = fma({left}, {right}, sums[y][x]);")
        with writer.block(square):
            writer.line(f"const I row = a_first + y * {_SIDE} + t / {_SIDE};")
            writer.line(f"const I column = b_first + x * {_SIDE} + t % {_SIDE};")
            with writer.block("if (row < a_count && column < b_count)"):
                writer.counters("row", axes.rows)
                writer.counters("column", axes.columns)
                writer.compute(dot="sums[y][x]")
                writer.store_all()
    return lambda kernel: axes.tiles(kernel, side)


def _place_in_tile(access: Access, terms: list[int], side: int, depth: int) -> str:
    """Which element a thread fetches. Neighbouring threads take neighbours in memory."""
    number = f"(f * {THREADS} + t)"
    if terms and access.index.stride(terms[-1]) == 1:
        return f"const int k = {number} % {depth}, m = {number} / {depth};"
    return f"const int k = {number} / {side}, m = {number} % {side};"


def _fetch(writer: Writer, name: str, access: Access, own: list[int], terms: list[int]) -> None:
    """Beyond the last term both factors are zero, so that no NaN is made there."""
    writer.line(f"{name}_next[f] = 0;")
    with writer.block(f"if ({name}_first + m < {name}_count && first + k < terms)"):
        writer.counters(f"{name}_first + m", own)
        writer.counters("first + k", terms)
        narrow, wide = writer.specification.dtypes[access.buffer], writer.kernel.instructions[0].dtype
        writer.line(f"{name}_next[f] = {cast(writer.element(access), narrow, wide)};")

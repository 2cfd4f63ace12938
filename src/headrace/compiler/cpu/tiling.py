"""How a product is cut into tiles, panels and bands, from the target's registers and caches."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from headrace.compiler.cpu.builder import Code
from headrace.compiler.cpu.point import lanes_for, pieces, point_nanoseconds
from headrace.compiler.kernel import Kernel, Varying

CYCLES_PER_NANOSECOND = 4
_WORTH_PACKING_BYTES = 16 << 10
_MOST_PACKED_BYTES = 256 << 10  # a packed panel lies on the stack


class Tile(NamedTuple):
    axis: int | None  # that its rows run along
    height: int
    width: int  # in vectors


def tile_cycles(height: int, width: int) -> float:
    """For one term: bound by two multiply-adds a cycle, by loads, or by the latency of one."""
    return max(height * width / 2, (height + width) / 1.7, 4) + 0.25


def _cut(extent: int, size: int) -> list[tuple[int, float]]:
    """(size, how many) of the whole pieces and of the rest."""
    if isinstance(extent, Varying):
        return [(size, extent / size)]
    return [piece for piece in ((size, extent // size), (extent % size, 1)) if piece[0]]


class Tiling:
    """The result axes are `column` (the last), and by which operands move along them `rows` (the left),
    `panels` (the right) and `batch` (both)."""

    def __init__(self, code: Code, kernel: Kernel) -> None:
        assert kernel.dot is not None
        self.target, self.kernel, self.itemsize = code.target, kernel, kernel.dot.dtype.size
        self.left, self.right = (access.index for access in kernel.dot.attr)
        self.terms = [number for number, axis in enumerate(kernel.axes) if axis.reduced]
        *others, self.column = (number for number, axis in enumerate(kernel.axes) if not axis.reduced)
        free = [axis for axis in others if not kernel.axes[axis].counts_blocks]
        self.rows = [axis for axis in free if not self.right.stride(axis)]
        self.panels = [axis for axis in free if self.right.stride(axis) and not self.left.stride(axis)]
        self.batch = [axis for axis in others if axis not in self.rows + self.panels]
        self.lanes = lanes_for(code, kernel.axes[self.column].extent, self.itemsize)
        self.vectors = pieces(self.count([self.column]), self.lanes)
        self.tile = min(self._tiles(), key=self._cycles)
        self.nanoseconds = self._cycles(self.tile) / CYCLES_PER_NANOSECOND
        self.nanoseconds += (
            self.count(others) * self.vectors * point_nanoseconds(kernel, self.column, self.lanes)
        )
        self._share_out()

    def count(self, axes: list[int]) -> int:
        return math.prod(int(self.kernel.axes[axis].extent) for axis in axes)

    def _tiles(self) -> Iterator[Tile]:
        axes: list[int | None] = [*reversed(self.rows)] if self.rows else [None]
        spare = 1 if self.target.has_fma else 2  # for the left factor, and for a product not yet added
        for axis, width in itertools.product(axes, range(1, min(self.vectors, 8) + 1)):
            fitting = (self.target.registers - width - spare) // width
            tallest = 1
            if axis is not None:
                # Rows a varying distance apart take a general register each.
                tallest = min(
                    fitting, self.count([axis]), 6 if isinstance(self.left.stride(axis), Varying) else 14
                )
            yield from (Tile(axis, height, width) for height in range(tallest, 0, -1))

    def _cycles(self, tile: Tile) -> float:
        rows = 1 if tile.axis is None else self.kernel.axes[tile.axis].extent
        total = sum(
            tile_cycles(height, width) * down * across
            for height, down in _cut(rows, tile.height)
            for width, across in _cut(self.vectors, tile.width)
        )
        stride = 0 if tile.axis is None else abs(self.left.stride(tile.axis)) * self.itemsize
        crowded = stride % 4096 == 0 and stride > 0 and tile.height > 6  # the rows share one cache set
        scattered = tile.axis is not None and tile.axis != self.rows[-1]
        total *= 1 + 0.3 * crowded + 0.08 * scattered
        return total * self.count(self.batch + self.panels + self.rows + self.terms) / rows

    def _share_out(self) -> None:
        """Set `bands`, `chunks`, `packs` (copy each panel together first) and `streams` (fetch the next)."""
        threads, cache, span = self.target.threads, self.target.cache_bytes, self.tile.width * self.lanes
        batches, rows, terms = self.count(self.batch), self.count(self.rows), self.count(self.terms)
        panels = self.count(self.panels) * pieces(self.vectors, self.tile.width)
        row_tiles, panel_bytes = pieces(rows, self.tile.height), terms * span * self.itemsize

        has_gaps = abs(self.right.stride(self.terms[-1])) > 2 * span
        # A band of the left operand stays in the cache while the panels go by. Where each band would
        # pack them all again, it is better for it to be taller, and to come from the next cache out.
        band_bytes = cache * 4 if has_gaps and panel_bytes > _WORTH_PACKING_BYTES * 2 else cache // 4
        left_span = 1 + sum(
            (self.count([axis]) - 1) * abs(self.left.stride(axis)) for axis in self.rows + self.terms
        )
        bands = pieces(min(left_span, rows * terms) * self.itemsize, band_bytes) if panels > 1 else 1
        if (batches * panels) % threads or (batches == 1 and rows >= panels * span):
            bands = pieces(bands, threads) * threads

        is_fixed = not any(isinstance(self.kernel.axes[axis].extent, Varying) for axis in self.terms)
        self.packs = (
            has_gaps
            and is_fixed
            and row_tiles // bands >= 4
            and _WORTH_PACKING_BYTES < panel_bytes <= _MOST_PACKED_BYTES
        )
        self.streams = (
            self.packs or (bool(self.panels) and not has_gaps)
        ) and panels * panel_bytes > cache // 4

        items, self.chunks = batches * bands * panels, min(int(self.nanoseconds // 20_000) + 1, 8)
        if items < threads * self.chunks and not (self.packs or self.streams):
            bands *= self.chunks
        elif items < threads * self.chunks:
            self.chunks = max(items // threads, 1)
        self.bands = min(bands, row_tiles)

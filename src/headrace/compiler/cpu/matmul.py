"""The one generator of products: matmuls, convolutions and all their gradients.

A tile of results stays in registers while the terms go by: `height` rows, whose left factors are
broadcast from wherever they lie, by `width` vectors of the right operand. Whatever was fused after
the product is applied as the tile is stored.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from headrace.compiler.cpu import arithmetic
from headrace.compiler.cpu.builder import I64, Code, Slot, Val
from headrace.compiler.cpu.point import Launch, Point, entry, first_lanes, point_nanoseconds, unflatten
from headrace.compiler.index import Index
from headrace.compiler.kernel import Kernel

_CYCLES_PER_NANOSECOND = 3.5
_PANEL_BYTES = 256 << 10  # of stack, for the packed columns of the right operand
_BAND_BYTES = 256 << 10  # of the left operand, kept in the second-level cache while the panels go by


class Tile(NamedTuple):
    axis: int | None  # that its rows run along
    height: int
    width: int


def _tile_cycles(height: int, width: int) -> float:
    """For one term: bound by two multiply-adds a cycle, by loads, or by the latency of one."""
    return max(height * width / 2, (height + width) / 1.7, 4) + 0.25


def _pieces(extent: int, size: int) -> list[tuple[int, int]]:
    """(size, how many) of the whole pieces and of the rest."""
    return [piece for piece in ((size, extent // size), (extent % size, 1)) if piece[0] and piece[1]]


def emit_product(code: Code, kernel: Kernel) -> Launch:
    return _Product(code, kernel).emit()


class _Product:
    def __init__(self, code: Code, kernel: Kernel) -> None:
        assert kernel.dot is not None
        self.code, self.kernel, self.dtype = code, kernel, kernel.dot.dtype
        self.left, self.right = kernel.dot.attr
        self.extents = [axis.extent for axis in kernel.axes]
        self.terms = [number for number, axis in enumerate(kernel.axes) if axis.reduced]
        *others, self.column_axis = (number for number, axis in enumerate(kernel.axes) if not axis.reduced)
        self.columns = self.extents[self.column_axis]
        self.batch = [axis for axis in others if self.right.index.stride(axis)]
        self.row_axes = [axis for axis in others if not self.right.index.stride(axis)]
        lanes = min(code.target.vector_bytes // self.dtype.size, 1 << (self.columns - 1).bit_length())
        self.lanes, self.vector = lanes, arithmetic.stored_type(self.dtype).of(lanes)
        self.tile = min(self._tiles(), key=self._cycles)

    def _count(self, axes: list[int]) -> int:
        return math.prod(self.extents[axis] for axis in axes)

    def _tiles(self) -> Iterator[Tile]:
        registers = self.code.target.registers
        for axis, width in itertools.product([*reversed(self.row_axes)] or [None], range(1, 9)):
            tallest = 1 if axis is None else min((registers - width - 1) // width, self.extents[axis], 14)
            if width <= -(-self.columns // self.lanes):
                yield from (Tile(axis, height, width) for height in range(tallest, 0, -1))

    def _cycles(self, tile: Tile) -> float:
        rows = 1 if tile.axis is None else self.extents[tile.axis]
        total = sum(
            _tile_cycles(height, width) * down * across
            for height, down in _pieces(rows, tile.height)
            for width, across in _pieces(-(-self.columns // self.lanes), tile.width)
        )
        stride = 0 if tile.axis is None else abs(self.left.index.stride(tile.axis)) * self.dtype.size
        crowded = stride % 4096 == 0 and stride > 0 and tile.height > 6  # the rows share one cache set
        scattered = tile.axis is not None and tile.axis != self.row_axes[-1]
        total *= 1 + 0.3 * crowded + 0.08 * scattered
        return total * self._count(self.batch + self.row_axes) / rows * self._count(self.terms)

    def emit(self) -> Launch:
        tile, code, threads = self.tile, self.code, self.code.target.threads
        stores = self._count(self.batch + self.row_axes) * -(-self.columns // self.lanes)
        nanoseconds = self._cycles(tile) / _CYCLES_PER_NANOSECOND
        nanoseconds += stores * point_nanoseconds(self.kernel, self.column_axis, self.lanes)

        # An item is one panel of columns, for one band of rows, for one of the batch.
        span, terms = tile.width * self.lanes, self._count(self.terms)
        panels, batches = -(-self.columns // span), self._count(self.batch)
        row_counts = [
            -(-self.extents[axis] // (tile.height if axis == tile.axis else 1)) for axis in self.row_axes
        ]
        row_tiles, rows = math.prod(row_counts), self._count(self.row_axes)
        bands = -(-rows * terms * self.dtype.size // _BAND_BYTES) if panels > 1 else 1
        if (batches * panels) % threads or (batches == 1 and rows >= self.columns):
            bands = -(-bands // threads) * threads
        stride = self.right.index.stride(self.terms[-1])
        worth_packing = (
            row_tiles // bands >= 4 and abs(stride) > 2 * span and terms * span * self.dtype.size > 16 << 10
        )
        packs = worth_packing and terms * span * self.dtype.size <= _PANEL_BYTES
        chunks = (
            1 if packs and batches * bands * panels <= threads else min(int(nanoseconds // 20_000) + 1, 8)
        )
        if not packs and batches * bands * panels < threads * chunks:
            bands *= chunks
        bands = min(bands, row_tiles)

        with entry(code, self.kernel, self.column_axis) as (point, item):
            *batch, band, panel = unflatten(
                item, [*(self.extents[axis] for axis in self.batch), bands, panels]
            )
            point = point.at(dict(zip(self.batch, batch, strict=True)))
            first, last = (divmod(edge * row_tiles, bands)[0] for edge in (band, band + 1))
            for columns in self._cases(panel * span, self.columns, span):
                starts = range(0, columns, self.lanes)
                masks = [first_lanes(code, columns - start, self.lanes) for start in starts]
                source = self._panel(point, panel * span, masks, packs)
                with code.loop(first, last) as position:
                    self._row_tile(point, unflatten(position, row_counts), panel * span, masks, source)
        return Launch(batches * bands * panels, nanoseconds, chunks)

    def _cases(self, start: Val, extent: int, size: int) -> Iterator[int]:
        """Yield the size of a whole piece and of the rest, each under the condition that `start` begins one."""
        pieces = _pieces(extent, size)
        for piece, _ in pieces:
            is_whole = start <= extent - size
            with (
                self.code.when(is_whole if piece == size else ~is_whole)
                if len(pieces) > 1
                else contextlib.nullcontext()
            ):
                yield piece

    def _origin(self, point: Point, access: object, counters: dict[int, Val]) -> Val:
        """The address of an operand's first term."""
        start = point.vector(self.code.constant(I64, 0), 1, None)
        start.counters |= dict.fromkeys(self.terms, self.code.constant(I64, 0)) | counters
        return start.address(access, self.dtype)[0]  # type: ignore[arg-type]

    def _each_term(self, *indices: Index) -> Iterator[list[Val]]:
        """Yield how far each index has moved: once inside the loops, or once a term of those unrolled."""
        unrolled = 0
        while unrolled < len(self.terms) and self._count(self.terms[-unrolled - 1 :]) <= 4:
            unrolled += 1
        looped, inner = self.terms[: len(self.terms) - unrolled], self.terms[len(self.terms) - unrolled :]
        with contextlib.ExitStack() as stack:
            moved = [self.code.constant(I64, 0)] * len(indices)
            for axis in looped:
                counter = stack.enter_context(self.code.loop(0, self.extents[axis]))
                moved = [
                    so_far + counter * index.stride(axis)
                    for so_far, index in zip(moved, indices, strict=True)
                ]
            for counters in itertools.product(*(range(self.extents[axis]) for axis in inner)):
                steps = [
                    sum(c * index.stride(axis) for c, axis in zip(counters, inner, strict=True))
                    for index in indices
                ]
                yield [so_far + step for so_far, step in zip(moved, steps, strict=True)]

    def _panel(
        self, point: Point, column: Val, masks: list[Val | None], packs: bool
    ) -> tuple[Val, Index, list[Val | None]]:
        """Where a panel's vectors lie, how they move with the terms, and the masks to load them with."""
        origin = self._origin(point, self.right, {self.column_axis: column})
        if not packs:
            return origin, self.right.index, masks
        packed = self.code.scratch(self.vector, self._count(self.terms) * len(masks))
        strides = [
            self._count(self.terms[depth + 1 :]) * len(masks) * self.lanes for depth in range(len(self.terms))
        ]
        index = Index(0, tuple(zip(self.terms, strides, strict=True)))
        for source, target in self._each_term(self.right.index, index):
            for number, mask in enumerate(masks):
                vector = origin.offset(self.vector, source + number * self.lanes).load(self.vector, mask)
                packed.offset(self.vector, target + number * self.lanes).store(vector)
        return packed, index, [None] * len(masks)

    def _row_tile(
        self,
        point: Point,
        counters: list[Val],
        column: Val,
        masks: list[Val | None],
        panel: tuple[Val, Index, list[Val | None]],
    ) -> None:
        axis, code = self.tile.axis, self.code
        fixed = dict(zip(self.row_axes, counters, strict=True))
        top = code.constant(I64, 0) if axis is None else fixed.pop(axis) * self.tile.height
        point = point.at(fixed)
        left = self._origin(point, self.left, {} if axis is None else {axis: top})
        for height in self._cases(top, 1 if axis is None else self.extents[axis], self.tile.height):
            totals = self._accumulate(
                left, 0 if axis is None else self.left.index.stride(axis), height, *panel
            )
            for row, values in self._rows(totals):
                line = point.at({} if axis is None else {axis: top + row})
                for number, (value, mask) in enumerate(zip(values, masks, strict=True)):
                    line.vector(column + number * self.lanes, self.lanes, mask).at({}, {0: value}).write_all()

    def _accumulate(
        self, left: Val, row_stride: int, height: int, right: Val, right_index: Index, masks: list[Val | None]
    ) -> list[list[Val]]:
        scalar = self.vector.of(1)
        totals = [[Slot(self.code.constant(self.vector, 0)) for _ in masks] for _ in range(height)]
        for left_offset, right_offset in self._each_term(self.left.index, right_index):
            factors, line = left.offset(scalar, left_offset), right.offset(scalar, right_offset)
            vectors = [
                line.offset(scalar, at * self.lanes).load(self.vector, mask) for at, mask in enumerate(masks)
            ]
            for row, slots in enumerate(totals):
                factor = factors.offset(scalar, row * row_stride).load(scalar).splat(self.lanes)
                for slot, vector in zip(slots, vectors, strict=True):
                    slot.set(factor.fma(vector, slot.get()))
        return [[slot.get() for slot in slots] for slots in totals]

    def _rows(self, totals: list[list[Val]]) -> Iterator[tuple[int | Val, list[Val]]]:
        """Each row of a tile: unrolled if little follows the product, else in a loop over a spilled copy."""
        width = len(totals[0])
        if (
            sum(
                arithmetic.cost(op, dtype) for op, dtype, _, _ in self.kernel.instructions[1:] if op != "load"
            )
            <= 3
        ):
            yield from enumerate(totals)
            return
        spill = self.code.scratch(self.vector, len(totals) * width)
        for number, value in enumerate(itertools.chain.from_iterable(totals)):
            spill.offset(self.vector, number * self.lanes).store(value)
        with self.code.loop(0, len(totals)) as row:
            line = spill.offset(self.vector, row * (width * self.lanes))
            yield row, [line.offset(self.vector, at * self.lanes).load(self.vector) for at in range(width)]

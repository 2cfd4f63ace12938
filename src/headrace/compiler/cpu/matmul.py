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
from headrace.compiler.cpu.builder import BYTE, I32, I64, Code, Slot, Type, Val
from headrace.compiler.cpu.point import Launch, Point, Size, entry, first_lanes, pieces, unflatten
from headrace.compiler.cpu.tiling import Tiling
from headrace.compiler.index import Index, row_major_strides
from headrace.compiler.kernel import Access, Kernel

Masks = list[Val | None]


class _Panel(NamedTuple):
    """Some columns of the right operand."""

    column: Val
    masks: Masks  # for each of its vectors, where results are stored
    source: Val  # where it lies in the operand
    origin: Val  # where tiles read it
    motion: Index  # how its address moves with the terms
    load_masks: Masks


class RegisterTile:
    """Running totals: `height` rows of a vector for each of `masks`, which guard the right operand."""

    def __init__(self, code: Code, vector: Type, height: int, masks: Masks) -> None:
        self.vector, self.masks = vector, masks
        self.slots = [[Slot(code.constant(vector, 0)) for _ in masks] for _ in range(height)]

    def add_term(self, factors: Val, row_stride: Size, line: Val) -> None:
        """Add each row's factor times a line of the right operand."""
        vector, lanes = self.vector, self.vector.lanes
        vectors = [line.offset(vector, at * lanes).load(vector, mask) for at, mask in enumerate(self.masks)]
        for row, slots in enumerate(self.slots):
            factor = factors.offset(vector, row * row_stride).load(vector.of(1)).splat(lanes)
            for slot, right in zip(slots, vectors, strict=True):
                slot.set(_pinned(factor.fma(right, slot.get())))

    def items(self) -> Iterator[tuple[tuple[int, int], Val]]:
        """Each total, by its row and first column."""
        for row, slots in enumerate(self.slots):
            yield from (((row, at * self.vector.lanes), slot.get()) for at, slot in enumerate(slots))


def _pinned(total: Val) -> Val:
    """Keeps x86's scheduler from moving all of a tile's broadcasts up, and running out of registers."""
    target, type = total.code.target, total.type
    if not target.is_x86 or type.lanes * type.bits != 8 * target.vector_bytes:
        return total
    return total.code.value(type, f'call {type} asm sideeffect "", "=v,0"({total})')


def prefetch(address: Val) -> None:
    hints = (address.code.constant(I32, hint) for hint in (0, 2, 1))  # to read; second level; data
    address.code.call(None, "@llvm.prefetch.p0", address, *hints)


def emit_product(code: Code, kernel: Kernel) -> Launch:
    product = _Product(code, kernel)
    product.emit()
    return Launch(product.tiling.nanoseconds, product.tiling.chunks)


class _Product:
    def __init__(self, code: Code, kernel: Kernel) -> None:
        assert kernel.dot is not None
        self.code, self.kernel, self.dtype = code, kernel, kernel.dot.dtype
        self.left, self.right = kernel.dot.attr
        self.tiling = Tiling(code, kernel)
        self.tile, self.lanes = self.tiling.tile, self.tiling.lanes
        self.vector = arithmetic.stored_type(self.dtype).of(self.lanes)
        self.zero = code.constant(I64, 0)

    def emit(self) -> None:
        tiling, tile, code = self.tiling, self.tile, self.code
        span = tile.width * self.lanes
        with entry(code, self.kernel, tiling.column) as outer:
            columns = outer.extent(tiling.column)
            row_grid = [
                pieces(outer.extent(axis), tile.height if axis == tile.axis else 1) for axis in tiling.rows
            ]
            # An item is one panel of columns, for one band of rows, for one of the batch.
            grid = [*map(outer.extent, tiling.batch), tiling.bands, *map(outer.extent, tiling.panels)]
            with outer.items([*grid, pieces(columns, span)]) as (*counters, last_panel):
                band = counters.pop(len(tiling.batch))
                point = outer.at(dict(zip(tiling.batch + tiling.panels, counters, strict=True)))
                first, last = (edge * math.prod(row_grid) // tiling.bands for edge in (band, band + 1))
                for width in self._cases(last_panel * span, columns, span):
                    starts = range(0, span if isinstance(width, Val) else width, self.lanes)
                    masks = [first_lanes(code, width - start, self.lanes) for start in starts]
                    panel = self._panel(point, last_panel * span, masks)
                    with code.loop(first, last) as position:
                        self._row_tile(point, unflatten(position, row_grid), panel, position - first)

    def _cases(self, start: Val, extent: Size, size: int) -> Iterator[Size]:
        """Yield the size of a whole piece and of the rest, each where `start` begins one."""
        if not isinstance(extent, Val) and (extent < size or extent % size == 0):
            yield min(extent, size)
            return
        is_whole = start + size <= extent
        with self.code.when(is_whole):
            yield size
        with self.code.when(~is_whole):
            yield extent % size

    def _origin(self, point: Point, access: Access, counters: dict[int, Val]) -> Val:
        """The address of an operand's first term."""
        start = point.vector(self.zero, 1, None)
        start.counters |= dict.fromkeys(self.tiling.terms, self.zero) | counters
        return start.address(access, self.dtype)[0]

    def _each_term(self, point: Point, *indices: Index) -> Iterator[list[Val]]:
        """Yield how far each index has moved: once inside the loops, or once a term of those unrolled."""
        looped: list[int] = self.tiling.terms[:]
        unrolled: dict[int, range] = {}
        while looped and not isinstance(extent := point.extent(looped[-1]), Val):
            if extent * math.prod(map(len, unrolled.values())) > 4:
                break
            unrolled = {looped.pop(): range(extent), **unrolled}
        with contextlib.ExitStack() as stack:
            moved = [self.zero] * len(indices)
            for axis in looped:
                counter = stack.enter_context(self.code.loop(0, point.extent(axis)))
                moved = [
                    at + counter * point.size(index.stride(axis))
                    for at, index in zip(moved, indices, strict=True)
                ]
            for counters in itertools.product(*unrolled.values()):
                fixed = list(zip(counters, unrolled, strict=True))
                yield [
                    at + sum(counter * point.size(index.stride(axis)) for counter, axis in fixed)
                    for at, index in zip(moved, indices, strict=True)
                ]

    def _compact(self, width: int) -> Index:
        """How the terms move through a panel of `width` elements that has no gaps."""
        terms = self.tiling.terms
        strides = row_major_strides([*(self.kernel.axes[axis].extent for axis in terms), width])
        return Index(0, tuple(zip(terms, strides, strict=False)))

    def _panel(self, point: Point, column: Val, masks: Masks) -> _Panel:
        origin = self._origin(point, self.right, {self.tiling.column: column})
        if not self.tiling.packs:
            return _Panel(column, masks, origin, origin, self.right.index, masks)
        packed = self.code.scratch(self.vector, self.tiling.count(self.tiling.terms) * len(masks))
        index = self._compact(len(masks) * self.lanes)
        for source, target in self._each_term(point, self.right.index, index):
            for number, mask in enumerate(masks):
                vector = origin.offset(self.vector, source + number * self.lanes).load(self.vector, mask)
                packed.offset(self.vector, target + number * self.lanes).store(vector)
        return _Panel(column, masks, origin, packed, index, [None] * len(masks))

    def _row_tile(self, point: Point, counters: list[Val], panel: _Panel, number: Val) -> None:
        axis, height = self.tile.axis, self.tile.height
        fixed = dict(zip(self.tiling.rows, counters, strict=True))
        if axis is None:
            self._tile(point, self.zero, 1, panel, number)
            return
        top = fixed.pop(axis) * height
        point = point.at(fixed)
        for rows in self._cases(top, point.extent(axis), height):
            if isinstance(rows, Val):  # not known until the call, so they go one by one
                with self.code.loop(top, top + rows) as row:
                    self._tile(point, row, 1, panel, number)
            else:
                self._tile(point, top, rows, panel, number)

    def _tile(self, point: Point, top: Val, height: int, panel: _Panel, number: Val) -> None:
        axis, scalar = self.tile.axis, self.vector.of(1)
        left = self._origin(point, self.left, {} if axis is None else {axis: top})
        row_stride = 0 if axis is None else point.size(self.left.index.stride(axis))
        ahead = self._next_panel(panel, number)
        tile = RegisterTile(self.code, self.vector, height, panel.load_masks)
        for left_offset, right_offset, source_offset in self._each_term(
            point, self.left.index, panel.motion, self.right.index
        ):
            if ahead:
                prefetch(ahead.offset(scalar, source_offset))
            tile.add_term(
                left.offset(scalar, left_offset), row_stride, panel.origin.offset(scalar, right_offset)
            )
        for row, values in self._rows([[slot.get() for slot in slots] for slots in tile.slots]):
            line_point = point.at({} if axis is None else {axis: top + row})
            for at, (value, mask) in enumerate(zip(values, panel.masks, strict=True)):
                line_point.vector(panel.column + at * self.lanes, self.lanes, mask).at(
                    {}, {0: value}
                ).write_all()

    def _next_panel(self, panel: _Panel, number: Val) -> Val | None:
        """Where to fetch from while this tile works: each tile brings one line a term of the next panel."""
        if not self.tiling.streams:
            return None
        panels, span = self.tiling.panels, self.tile.width * self.lanes
        following = panel.source.offset(
            self.vector, int(self.right.index.stride(panels[-1])) if panels else span
        )
        lines = max(len(panel.masks) * self.lanes * self.dtype.size // 64, 1)
        return following.offset(BYTE, number % lines * 64)

    def _rows(self, totals: list[list[Val]]) -> Iterator[tuple[Size, list[Val]]]:
        """Each row of a tile: unrolled if little follows the product, else in a loop over a spilled copy."""
        width = len(totals[0])
        work = sum(
            arithmetic.cost(op, dtype) for op, dtype, _, _ in self.kernel.instructions[1:] if op != "load"
        ) + sum(10 for op, _, _, attr in self.kernel.instructions if op == "load" and attr.parts)
        if work <= (6 if self.tiling.count(self.tiling.terms) <= 128 else 3):
            yield from enumerate(totals)
            return
        spill = self.code.scratch(self.vector, len(totals) * width)
        for number, value in enumerate(itertools.chain.from_iterable(totals)):
            spill.offset(self.vector, number * self.lanes).store(value)
        with self.code.loop(0, len(totals)) as row:
            line = spill.offset(self.vector, row * (width * self.lanes))
            yield row, [line.offset(self.vector, at * self.lanes).load(self.vector) for at in range(width)]

"""3x3 convolutions and their filter gradients by Winograd's F(2x2, 3x3): 16 products in place of 36.

A patch is 2x2 pixels of the result, with the 4x4 of the input that they see. Both operands are
transformed into 16 planes on the stack, each plane is an ordinary product, and the sums are transformed
back. Larger patches would save more, but would let a pixel's rounding reach results that never see it.
The transforms turn infinities into NaN, so a result that is not finite is computed again term by term.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from headrace.compiler.cpu import arithmetic
from headrace.compiler.cpu.builder import I64, Code, Slot, Val
from headrace.compiler.cpu.matmul import RegisterTile, prefetch
from headrace.compiler.cpu.point import Launch, Point, Size, entry, first_lanes, pieces, smaller, unflatten
from headrace.compiler.cpu.tiling import CYCLES_PER_NANOSECOND, tile_cycles
from headrace.compiler.index import Index
from headrace.compiler.kernel import MOST_WINOGRAD_CHANNELS, Access, Kernel, Varying

Line = Sequence[Val]
_PLANES = 16
_PATCHES_AT_ONCE = 48  # in a filter gradient
_PATCHES_IN_A_BAND = 192  # enough to repay transforming the filters again


def _of_input(d: Line) -> Line:
    return d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]


def _of_filter(g: Line) -> Line:
    ends = g[0] + g[2]
    return g[0], (ends + g[1]) * 0.5, (ends - g[1]) * 0.5, g[2]


def _of_cotangent(y: Line) -> Line:
    return y[0], y[0] + y[1], y[0] - y[1], -y[1]


def _to_result(m: Line) -> Line:
    return m[0] + m[1] + m[2], m[1] - m[2] - m[3]


def _to_filter(m: Line) -> Line:
    middle = (m[1] + m[2]) * 0.5
    return m[0] + middle, (m[1] - m[2]) * 0.5, middle + m[3]


def _both_ways(transform: Callable[[Line], Line], square: Sequence[Val]) -> list[Val]:
    """Transform the rows of a row-major square, and then its columns."""
    side = math.isqrt(len(square))
    rows = [transform(square[start : start + side]) for start in range(0, len(square), side)]
    columns = [transform(column) for column in zip(*rows, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in row]


class _Planes:
    """Sixteen matrices on the stack. A line between them keeps them out of one another's cache sets."""

    def __init__(self, owner: _Winograd, rows: int, columns: int) -> None:
        self.vector, self.columns, self.stride = owner.vector, columns, rows * columns + owner.lanes
        self.start = owner.code.scratch(self.vector.of(1), _PLANES * self.stride)

    def at(self, plane: Size, row: Size, column: Size) -> Val:
        return self.start.offset(self.vector, row * self.columns + column).offset(
            self.vector, plane * self.stride
        )

    def write(self, row: Val, column: Val, values: Sequence[Val]) -> None:
        first = self.at(0, row, column)
        for plane, value in enumerate(values):
            first.offset(self.vector, plane * self.stride).store(value)

    def read(self, row: Val, column: Val) -> list[Val]:
        first = self.at(0, row, column)
        return [first.offset(self.vector, at * self.stride).load(self.vector) for at in range(_PLANES)]


class _Winograd:
    """What the two kernels share. `pixels` ends in the result's height and width, `taps` in its channels."""

    def __init__(self, code: Code, kernel: Kernel, pixels: list[int], taps: list[int]) -> None:
        assert kernel.dot is not None
        self.code, self.kernel, self.dtype, self.pixels = code, kernel, kernel.dot.dtype, pixels
        *self.window, self.channel = taps
        self.left, self.right = kernel.dot.attr
        self.terms = [number for number, axis in enumerate(kernel.axes) if axis.reduced]
        self.column, self.lanes = self.terms[0] - 1, code.target.vector_bytes // self.dtype.size
        self.vector = arithmetic.stored_type(self.dtype).of(self.lanes)
        self.zero = code.constant(I64, 0)
        self.vectors = pieces(self.count(self.column), self.lanes)
        self.patches = math.prod(self.patch_grid(self.count))

    def count(self, axis: int) -> int:
        return int(self.kernel.axes[axis].extent)

    def patch_grid(self, extent: Callable[[int], Size]) -> list[Size]:
        *images, height, width = map(extent, self.pixels)
        return [*images, pieces(height, 2), pieces(width, 2)]

    def choose_tile(self, rows: int, terms: int) -> float:
        """Set `height`, `span` and `panels`. Returns the cycles that `rows` take for each term."""
        target = self.code.target
        fitting = target.cache_bytes // 2 // (_PLANES * terms * target.vector_bytes)

        def cycles(tile: tuple[int, int]) -> float:
            height, width = tile
            transforming = 40 * height / self.lanes  # the left operand, again for each panel
            each = _PLANES * tile_cycles(height, width) + transforming
            return each * pieces(rows, height) * pieces(self.vectors, width)

        tiles = [
            (height, width)
            for width in range(max(min(self.vectors, fitting, 6), 1), 0, -1)
            for height in range(1, min(target.registers * 3 // 4 // width, 14) + 1)
        ]
        self.height, width = best = min(tiles, key=cycles)
        self.span, self.panels = width * self.lanes, pieces(self.vectors, width)
        return cycles(best)

    def origin(self, point: Point, access: Access, counters: dict[int, Val]) -> Val:
        """An operand's address where these axes have these counters, and the unfixed ones are zero."""
        start = point.vector(self.zero, 1, None)
        start.counters = dict.fromkeys(range(len(self.kernel.axes)), self.zero) | start.counters | counters
        return start.address(access, self.dtype)[0]

    def corner(self, point: Point, patch: Val) -> dict[int, Val]:
        *images, top, left = unflatten(patch, self.patch_grid(point.extent))
        return dict(zip(self.pixels, [*images, top * 2, left * 2], strict=True))

    def square(
        self, point: Point, index: Index, axes: Sequence[int], side: int, last: Sequence[Val | None]
    ) -> list[Size]:
        """Offsets of side x side elements. On an axis, the final step is taken only where `last` holds."""
        lines = []
        for axis, is_taken in zip(axes, last, strict=True):
            steps = [point.size(index.stride(axis)) * at for at in range(side)]
            if is_taken is not None:
                steps[-1] = is_taken.select(self.zero + steps[-1], self.zero + steps[-2])
            lines.append(steps)
        return [down + across for down, across in itertools.product(*lines)]

    def has_second(self, point: Point, corner: dict[int, Val]) -> list[Val | None]:
        """Whether a patch's second row and column lie inside the result; None where they always do."""
        extents = {axis: point.extent(axis) for axis in self.pixels[-2:]}
        return [
            corner[axis] + 1 < extent if isinstance(extent, Val) or extent % 2 else None
            for axis, extent in extents.items()
        ]

    def along(self, length: Size, filled: Size) -> Iterator[tuple[Val, Val | None]]:
        """Loop over vectors, with the mask of the lanes below `filled`."""
        with self.code.loop(0, length, self.lanes) as at:
            yield at, None if filled is None else first_lanes(self.code, filled - at, self.lanes)

    def filled(self, point: Point, axis: int, start: Size, length: int) -> Size:
        """How much of `axis` is left from `start`; None if that is always at least `length`."""
        extent = point.extent(axis)
        return extent - start if isinstance(extent, Val) or extent % length else None

    def transform_input(
        self, point: Point, corner: dict[int, Val], first: Val, to: _Planes, row: Val
    ) -> None:
        source = self.origin(point, self.left, corner | {self.channel: first})
        offsets = self.square(point, self.left.index, self.pixels[-2:], 4, self.has_second(point, corner))
        for at, mask in self.along(to.columns, self.filled(point, self.channel, first, to.columns)):
            to.write(row, at, _both_ways(_of_input, self.loads(source, at, offsets, mask)))

    def loads(self, source: Val, at: Val, offsets: Sequence[Size], mask: Val | None) -> list[Val]:
        first = source.offset(self.vector, at)
        return [first.offset(self.vector, offset).load(self.vector, mask) for offset in offsets]

    def transform_back(self, sums: _Planes, row: Val, transform: Callable[[Line], Line]) -> None:
        """In place: each result of the patch or filter takes one of the first planes."""
        for at, _ in self.along(self.span, None):
            sums.write(row, at, _both_ways(transform, sums.read(row, at)))

    def finish(self, point: Point, column: Val, results: Val) -> None:
        """Apply what was fused after the product to one row of a panel."""
        left = self.filled(point, self.column, column, self.span)
        is_ragged = self.filled(point, self.column, column, self.lanes) is not None
        length = self.span if left is None else smaller(left, self.span)
        for at, mask in self.along(length, left if is_ragged else None):
            here = point.vector(column + at, self.lanes, mask)
            total = Slot(value := results.offset(self.vector, at).load(self.vector))
            with self.code.when((~(value.intrinsic("fabs") < math.inf)).any()):
                self._term_by_term(here.vector(column + at, self.lanes, mask), total)
            here.at({}, {0: total.get()}).write_all()

    def _term_by_term(self, point: Point, total: Slot) -> None:
        total.set(self.code.constant(self.vector, 0))
        with contextlib.ExitStack() as stack:
            for axis in self.terms:
                point.counters[axis] = stack.enter_context(self.code.loop(0, point.extent(axis)))
            factor, vector = (point.load(access, self.dtype) for access in (self.left, self.right))
            total.set(factor.fma(vector, total.get()))


def emit_convolution(code: Code, kernel: Kernel) -> Launch:
    """The axes are [*images, height, width, outputs], over [3, 3, channels]."""
    *pixels, _, down, across, channel = range(len(kernel.axes))
    w = _Winograd(code, kernel, pixels, [down, across, channel])
    is_fixed = not isinstance(kernel.axes[channel].extent, Varying)
    depth = w.count(channel) if is_fixed else MOST_WINOGRAD_CHANNELS
    nanoseconds = 1.2 * w.choose_tile(w.patches, depth) * w.count(channel) / CYCLES_PER_NANOSECOND
    threads = code.target.threads
    unit = threads // math.gcd(threads, w.panels)
    bands = unit * max(min(w.patches // (_PATCHES_IN_A_BAND * unit), pieces(8 * threads, w.panels * unit)), 1)
    streams = w.panels > 1 and 9 * depth * w.count(w.column) * w.dtype.size > code.target.cache_bytes // 4

    with entry(code, kernel, w.column) as point:
        filters, sums = _Planes(w, depth, w.span), _Planes(w, w.height, w.span)
        inputs = _Planes(w, w.height, pieces(depth, w.lanes) * w.lanes)
        patches, channels = math.prod(w.patch_grid(point.extent)), point.extent(channel)
        taps = w.square(point, w.right.index, w.window, 3, [None, None])
        with point.items([bands, pieces(point.extent(w.column), w.span)]) as (band, panel):
            column = panel * w.span
            with code.loop(0, channels) as row:
                source = w.origin(point, w.right, {channel: row, w.column: column})
                for at, mask in w.along(w.span, w.filled(point, w.column, column, w.span)):
                    filters.write(row, at, _both_ways(_of_filter, w.loads(source, at, taps, mask)))

            first, last = (edge * pieces(patches, w.height) // bands for edge in (band, band + 1))
            with code.loop(first, last) as group:
                top = group * w.height
                with code.loop(0, w.height) as row:  # rows past the end repeat the last patch
                    w.transform_input(
                        point, w.corner(point, (top + row).at_most(patches - 1)), w.zero, inputs, row
                    )
                with code.loop(0, _PLANES) as plane:
                    turn = (group - first) * _PLANES + plane
                    ahead = _next_filters(w, point, column, turn) if streams else None
                    _multiply_by_filters(w, point, inputs, filters, sums, plane, ahead)
                with code.loop(0, (patches - top).at_most(w.height)) as row:
                    w.transform_back(sums, row, _to_result)
                    corner = w.corner(point, top + row)
                    rows, columns = (
                        2 if second is None else second.convert(I64) + 1
                        for second in w.has_second(point, corner)
                    )
                    with code.loop(0, rows) as y, code.loop(0, columns) as x:
                        moved = {
                            axis: corner[axis] + by for axis, by in zip(pixels[-2:], (y, x), strict=True)
                        }
                        w.finish(point.at(corner | moved), column, sums.at(y * 2 + x, row, 0))
    return Launch(nanoseconds, min(max(bands * w.panels // threads, 1), 8))


def _multiply_by_filters(
    w: _Winograd,
    point: Point,
    inputs: _Planes,
    filters: _Planes,
    sums: _Planes,
    plane: Val,
    ahead: Val | None,
) -> None:
    tile = RegisterTile(w.code, w.vector, w.height, [None] * (w.span // w.lanes))
    with w.code.loop(0, point.extent(w.channel)) as term:
        tile.add_term(inputs.at(plane, 0, term), inputs.columns, filters.at(plane, term, 0))
        if ahead:
            prefetch(ahead.offset(w.vector, term * point.size(w.right.index.stride(w.channel))))
    for (row, at), total in tile.items():
        sums.at(plane, row, at).store(total)


def _next_filters(w: _Winograd, point: Point, column: Val, turn: Val) -> Val:
    """One tap's vector of the next panel, for this turn of the register tile to fetch ahead."""
    width = w.span // w.lanes
    down, across, at = unflatten(turn % (9 * width), [3, 3, width])
    counters = dict(zip(w.window, (down, across), strict=True))
    return w.origin(point, w.right, counters | {w.column: column + w.span + at * w.lanes})


def emit_filter_gradient(code: Code, kernel: Kernel) -> Launch:
    """The axes are [*blocks, 3, 3, channels, outputs], over [*images, height, width]."""
    *blocks, down, across, channel, _ = (at for at, axis in enumerate(kernel.axes) if not axis.reduced)
    w = _Winograd(code, kernel, list(range(channel + 2, len(kernel.axes))), [down, across, channel])
    depth = pieces(pieces(w.count(channel), pieces(w.count(channel), 64)), w.lanes) * w.lanes
    items = math.prod(map(w.count, blocks)) * pieces(w.count(channel), depth)
    nanoseconds = (
        1.3 * w.choose_tile(depth, depth + _PATCHES_AT_ONCE) * w.patches * items / CYCLES_PER_NANOSECOND
    )

    with entry(code, kernel, w.column) as outer:
        sums = _Planes(w, depth, w.span)
        inputs, cotangents = _Planes(w, _PATCHES_AT_ONCE, depth), _Planes(w, _PATCHES_AT_ONCE, w.span)
        channels = outer.extent(channel)
        grid = [*map(outer.extent, blocks), pieces(channels, depth), pieces(outer.extent(w.column), w.span)]
        with outer.items(grid) as (*counters, part, panel):
            point = outer.at(dict(zip(blocks, counters, strict=True)))
            patches = math.prod(w.patch_grid(point.extent))
            first, column, rounds = part * depth, panel * w.span, pieces(patches, _PATCHES_AT_ONCE)
            with code.loop(0, rounds) as turn:
                begin, end = (edge * patches // rounds for edge in (turn, turn + 1))
                with code.loop(0, end - begin) as row:
                    corner = w.corner(point, begin + row)
                    w.transform_input(point, corner, first, inputs, row)
                    _transform_cotangent(w, point, corner, column, cotangents, row)
                with code.loop(0, _PLANES) as plane:
                    _add_outer_products(w, inputs, cotangents, sums, plane, end - begin, turn.equals(0))
            with code.loop(0, (channels - first).at_most(depth)) as row:
                w.transform_back(sums, row, _to_filter)
                with code.loop(0, 3) as y, code.loop(0, 3) as x:
                    here = point.at({down: y, across: x, channel: first + row})
                    w.finish(here, column, sums.at(y * 3 + x, row, 0))
    return Launch(nanoseconds, min(max(items * w.panels // code.target.threads, 1), 8))


def _add_outer_products(
    w: _Winograd, inputs: _Planes, cotangents: _Planes, sums: _Planes, plane: Val, patches: Val, is_first: Val
) -> None:
    whole = inputs.columns - inputs.columns % w.height
    for start, stop in [(0, whole), (whole, inputs.columns)]:
        if height := min(w.height, stop - start):
            with w.code.loop(start, stop, height) as top:
                tile = RegisterTile(w.code, w.vector, height, [None] * (w.span // w.lanes))
                with w.code.loop(0, patches) as term:
                    tile.add_term(inputs.at(plane, term, top), 1, cotangents.at(plane, term, 0))
                for (row, at), total in tile.items():
                    place = sums.at(plane, top + row, at)
                    place.store(is_first.select(total, total + place.load(w.vector)))


def _transform_cotangent(
    w: _Winograd, point: Point, corner: dict[int, Val], column: Val, to: _Planes, row: Val
) -> None:
    """Pixels past the edge count as zeros."""
    source, second = w.origin(point, w.right, corner | {w.column: column}), w.has_second(point, corner)
    offsets = w.square(point, w.right.index, w.pixels[-2:], 2, second)
    for at, mask in w.along(w.span, w.filled(point, w.column, column, w.span)):
        values = w.loads(source, at, offsets, mask)
        for inside, places in zip(second, [(2, 3), (1, 3)], strict=True):
            if inside is not None:
                values = [inside.select(each, 0) if n in places else each for n, each in enumerate(values)]
        to.write(row, at, _both_ways(_of_cotangent, values))

"""Resizing and cropping. One loop serves images of all sizes, with the arithmetic of the array kernels."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from headrace.compiler.cpu.builder import BYTE, F32, I32, I64, Code, Slot, Type, Val
from headrace.core.tensor import Array
from headrace.loops import native

if TYPE_CHECKING:
    from headrace.ops.image.taps import Taps

LANES = 16  # and the fewest values that a row of an image may have
_PIXEL_LANES = 4


def _readable(images: Array) -> tuple[Array, Type, int]:
    """The images as the loops read them, their element, and how many channels to take at once."""
    lanes = _PIXEL_LANES if images.shape[-1] <= _PIXEL_LANES else LANES
    if images.dtype == np.uint8:
        return np.ascontiguousarray(images), BYTE, lanes
    return np.ascontiguousarray(images, np.float32), F32, lanes


def _floats(shape: tuple[int, ...]) -> Array:
    """With room behind it, as a pixel's last vector is stored whole."""
    return np.empty(math.prod(shape) + LANES, np.float32)


class _Table:
    """`Taps` inside a loop."""

    def __init__(self, blends: bool, indices: Val, weights: Val, taps: Val, outputs: Val) -> None:
        self.blends, self.indices, self.weights = blends, indices, weights
        self.taps, self.outputs = taps, outputs

    def at(self, output: Val) -> Callable[[Callable[[Val], Val]], Val]:
        """A function that combines the inputs of `output`, given a function that reads one."""
        first, weight = self._tap(output)
        if self.blends:
            second, share = self._tap(output + self.outputs)
            return lambda read: _blend(read(first), read(second), share)

        def weighted_sum(read: Callable[[Val], Val]) -> Val:
            total = Slot(read(first) * weight)
            with output.code.loop(1, self.taps) as tap:
                index, factor = self._tap(output + tap * self.outputs)
                total.set(total.get() + read(index) * factor)
            return total.get()

        return weighted_sum

    def _tap(self, at: Val) -> tuple[Val, Val]:
        return self.indices.offset(I32, at).load(I32).convert(I64), self.weights.offset(F32, at).load(F32)


def _blend(first: Val, second: Val, share: Val) -> Val:
    return first + (second - first) * share


def _read(values: Val, element: Type, at: Val, lanes: int, mask: Val | None = None) -> Val:
    return values.offset(element, at).load(element.of(lanes), mask).convert(F32)


@functools.cache
def _resampling(element: Type, lanes: int, blends_rows: bool, blends_columns: bool) -> Callable[..., None]:
    def emit(code: Code, source: Val, line: Val, target: Val, *rest: Val) -> None:
        count, height, width, depth = rest[:4]
        rows, columns = _Table(blends_rows, *rest[4:8]), _Table(blends_columns, *rest[8:])
        length = width * depth
        with code.loop(0, count) as image, code.loop(0, rows.outputs) as row:
            down, pixels = rows.at(row), source.offset(element, image * height * length)
            with code.loop(0, length, LANES) as place:
                start = place.at_most(length - LANES)  # the last vector overlaps the one before
                mixed = down(lambda y: _read(pixels, element, y * length + start, LANES))
                line.offset(F32, start).store(mixed)
            results = target.offset(F32, (image * rows.outputs + row) * columns.outputs * depth)
            with code.loop(0, columns.outputs) as column:
                across = columns.at(column)
                with code.loop(0, lanes if lanes == _PIXEL_LANES else depth, lanes) as channel:
                    mixed = across(lambda x: _read(line, F32, x * depth + channel, lanes))
                    results.offset(F32, column * depth + channel).store(mixed)

    emit.__name__ = f"resample_{element}_{lanes}_{blends_rows}_{blends_columns}"
    return emit


def resample(images: Array, rows: Taps, columns: Taps) -> Array:
    """A batch with one table applied to its rows and another to its columns, in float32."""
    source, element, lanes = _readable(images)
    count, _, width, depth = images.shape
    shape = count, rows.indices.shape[1], columns.indices.shape[1], depth
    line, target = np.zeros(width * depth + LANES, np.float32), _floats(shape)
    tables = [
        part
        for table in (rows, columns)
        for part in (*map(np.ascontiguousarray, table[:2]), *table.indices.shape)
    ]
    emit = _resampling(element, lanes, rows.blends, columns.blends)
    native.run(emit, source, line, target, *images.shape, *tables)
    return target[:-LANES].reshape(shape)


def _neighbours(positions: Val, at: Val, size: Val) -> tuple[Val, Val, Val, Val]:
    """Whether a position is inside, the pixels on either side of it, and the share of the second."""
    position = positions.offset(F32, at).load(F32)
    is_inside = ~(position < 0.0) & (position <= (size - 1).convert(F32))
    position = is_inside.select(position, 0.0)
    below = position.intrinsic("floor")
    first, second = (each.convert(I64).at_most(size - 1) for each in (below, position.intrinsic("ceil")))
    return is_inside, first, second, position - below


@functools.cache
def _cropping(element: Type, lanes: int) -> Callable[..., None]:
    def emit(
        code: Code, source: Val, which: Val, ys: Val, xs: Val, fill: Val, target: Val, *sizes: Val
    ) -> None:
        height, width, count, rows, columns, depth = sizes
        outside = fill.load(F32)
        with code.loop(0, count) as box, code.loop(0, rows) as row:
            first_row = which.offset(I32, box).load(I32).convert(I64) * height
            has_row, top, bottom, down = _neighbours(ys, box * rows + row, height)
            starts = [(first_row + y) * width for y in (top, bottom)]
            results = target.offset(F32, (box * rows + row) * columns * depth)
            with code.loop(0, columns) as column:
                has_column, left, right, across = _neighbours(xs, box * columns + column, width)
                with code.loop(0, lanes if lanes == _PIXEL_LANES else depth, lanes) as channel:
                    mask = code.vector(I32, range(lanes)) < (depth - channel).at_most(lanes).convert(I32)
                    a, b, c, d = (
                        _read(source, element, (start + x) * depth + channel, lanes, mask)
                        for start in starts
                        for x in (left, right)
                    )
                    mixed = _blend(_blend(a, b, across), _blend(c, d, across), down)
                    results.offset(F32, column * depth + channel).store(
                        (has_row & has_column).select(mixed, outside)
                    )

    emit.__name__ = f"crop_{element}_{lanes}"
    return emit


def crops(images: Array, which: Array, ys: Array, xs: Array, fill: float) -> Array:
    """For each box, bilinear samples of its image at its rows and columns."""
    if which.size and which.view(np.uint32).max() >= len(images):
        raise IndexError("a box names no image.")
    source, element, lanes = _readable(images)
    shape = len(which), ys.shape[1], xs.shape[1], images.shape[3]
    target = _floats(shape)
    boxes = np.ascontiguousarray(which, np.int32), *(np.ascontiguousarray(z, np.float32) for z in (ys, xs))
    outside = np.array(fill, np.float32)
    native.run(_cropping(element, lanes), source, *boxes, outside, target, *images.shape[1:3], *shape)
    return target[:-LANES].reshape(shape)

"""Shapes 3x3 convolutions, and their filter gradients, into the products that Winograd's method takes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from headrace.compiler.index import Window
from headrace.compiler.ir import Dot
from headrace.compiler.kernel import MOST_WINOGRAD_CHANNELS
from headrace.compiler.lower.reductions import reduce
from headrace.compiler.lower.shaped import Shaped

Ints = Sequence[int]

_FEWEST_CHANNELS, _FEWEST_PIXELS = 16, 48  # below these, the transforms cost more than they save
_ENOUGH_PARTS = 16  # of a filter gradient, for threads to share; each is up to 64 by 64 channels


def suits(x: Shaped, filter_shape: Ints, out: Ints, strides: Ints, dilations: Ints) -> bool:
    """`filter_shape` is [*window, channels of a group, outputs]."""
    *window, inputs, outputs = filter_shape
    return (
        x.dtype.is_floating
        and (window, [*strides, *dilations], inputs) == ([3, 3], [1] * 4, x.shape[-1])
        and min(inputs, outputs) >= _FEWEST_CHANNELS
        and min(out) >= 4
        and x.shape[0] * math.prod(out) >= _FEWEST_PIXELS
        and "winograd" not in x.program.disabled
    )


def convolve(padded: Shaped, filters: Shaped, out: Ints) -> Shaped:
    x, wide = padded.widened(), filters.widened()
    (image, row, pixel, _), (*taps, outputs) = x.strides, wide.strides[:-1]
    channels, results = x.shape[-1], [x.shape[0], *out, outputs]
    depth = -(-channels // -(-channels // MOST_WINOGRAD_CHANNELS))
    total = None
    for first in range(0, channels, depth):
        terms = [3, 3, min(depth, channels - first)]
        left = Window.of([*results, *terms], [image, row, pixel, 0, row, pixel, 1], first)
        right = Window.of([*results, *terms], [0, 0, 0, 1, *taps, outputs], first * outputs)
        part = _product(x, wide, Dot(left, right, math.prod(terms), "convolution", (*results, *terms)))
        total = part if total is None else total.apply("copy") + part
    assert total is not None
    return total.cast(padded.dtype)


def filter_gradient(padded: Shaped, cotangent: Shaped) -> Shaped:
    x, dy = padded.widened(), cotangent.widened()
    images, height, width, outputs = dy.shape
    wanted = _ENOUGH_PARTS / math.ceil(x.shape[-1] / 64) / math.ceil(outputs / 64)
    groups = _parts(images, wanted, images * height * width)
    bands = _parts(height // 2, wanted / groups, images // groups * height * width) if height % 2 == 0 else 1
    results = [groups, bands, 3, 3, x.shape[-1], outputs]
    terms = [images // groups, height // bands, width]

    def window(array: Shaped, within_filter: Ints) -> Window:
        image, row, pixel, _ = array.strides
        blocks = [image * terms[0], row * terms[1]]
        return Window.of([*results, *terms], [*blocks, *within_filter, image, row, pixel])

    left, right = window(x, [*x.strides[1:], 0]), window(dy, [0, 0, 0, 1])
    partial = _product(x, dy, Dot(left, right, math.prod(terms), "filter gradient", (*results, *terms)))
    return reduce(partial, "add", [0, 1]).cast(padded.dtype)


def _parts(extent: int, wanted: float, pixels: int) -> int:
    """A divisor of `extent` near `wanted`, that leaves each part enough of the pixels."""
    wanted = max(min(wanted, pixels / 512), 1)
    divisors = (parts for parts in range(1, min(extent, 8 * _ENOUGH_PARTS) + 1) if extent % parts == 0)
    return min(divisors, key=lambda parts: abs(math.log(parts / wanted)) + 0.3 * (parts % 2) * (wanted > 1))


def _product(left: Shaped, right: Shaped, dot: Dot) -> Shaped:
    shape = dot.loops[:-3]
    value = left.program.pure("dot", (left.value, right.value), dot, math.prod(shape), left.dtype)
    return left.like(value, shape)

"""Shapes 3x3 convolutions, and their filter gradients, into the products that Winograd's method takes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from headrace.compiler.index import Window
from headrace.compiler.ir import Dot, Split
from headrace.compiler.kernel import MOST_WINOGRAD_CHANNELS
from headrace.compiler.lower import blocks
from headrace.compiler.lower.shaped import Shaped

Ints = Sequence[int]

_FEWEST_CHANNELS, _FEWEST_PIXELS = 16, 48  # below these, the transforms cost more than they save
_ENOUGH_PARTS = 16  # of a filter gradient, for threads to share; each is up to 64 by 64 channels
_FEWEST_TERMS = 512  # in each part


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
    depth = blocks.even_length(channels, MOST_WINOGRAD_CHANNELS)
    total = None
    for first in range(0, channels, depth):
        terms = [3, 3, min(depth, channels - first)]
        left = Window.of([*results, *terms], [image, row, pixel, 0, row, pixel, 1], first)
        right = Window.of([*results, *terms], [0, 0, 0, 1, *taps, outputs], first * outputs)
        part = _product(x, wide, Dot(left, right, math.prod(terms), None, "convolution", (*results, *terms)))
        total = part if total is None else total.apply("copy") + part
    assert total is not None
    return total.cast(padded.dtype)


def filter_gradient(padded: Shaped, cotangent: Shaped) -> Shaped:
    x, dy = padded.widened(), cotangent.widened()
    images, height, width, outputs = dy.shape
    wanted = _ENOUGH_PARTS / math.ceil(x.shape[-1] / 64) / math.ceil(outputs / 64)
    is_loose = x.program.varies("Winograd", images * height * width, 9 * x.shape[-1] * outputs)
    wanted = max(min(wanted, images * height * width / _FEWEST_TERMS), 1)
    group = min(blocks.block_length(images, max(round(images / wanted), 2)), images)
    split = Split(-(-images // group), group * height * width, is_loose and group > 1)
    bands = _bands(height, wanted / split.parts) if images < _ENOUGH_PARTS else 1
    results, terms = [bands, 3, 3, x.shape[-1], outputs], [images, height // bands, width]
    split = split._replace(block=split.block // bands)

    def window(array: Shaped, within_filter: Ints) -> Window:
        image, row, pixel, _ = array.strides
        return Window.of([*results, *terms], [row * terms[1], *within_filter, image, row, pixel])

    left, right = window(x, [*x.strides[1:], 0]), window(dy, [0, 0, 0, 1])
    partial = _product(
        x, dy, Dot(left, right, math.prod(terms), split, "filter gradient", (*results, *terms))
    )
    partial = partial.reshape([split.slots * bands, *results[1:]])
    return blocks.total(partial, "add", split.parts * bands, split.is_loose).cast(padded.dtype)


def _bands(height: int, wanted: float) -> int:
    """How many equal bands of whole patches to cut a few large images into."""
    fitting = [
        bands for bands in range(2, int(wanted) + 1) if height % (2 * bands) == 0 and height >= 4 * bands
    ]
    return max(fitting, default=1) if wanted >= 4 else 1


def _product(left: Shaped, right: Shaped, dot: Dot) -> Shaped:
    shape = [dot.split.slots, *dot.loops[:-3]] if dot.split else dot.loops[:-3]
    value = left.program.pure("dot", (left.value, right.value), dot, math.prod(shape), left.dtype)
    return left.like(value, shape)

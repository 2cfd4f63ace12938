"""Greyscale dilation and erosion."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import REAL, DType, as_dtype
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Op, Weight
from headrace.core.shape import Shape, compatible
from headrace.core.static import require_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import arithmetic, comparison, joining, shapes, sliding

Dilation2D = Op(
    "Dilation2D(input: T, filter: T) -> output: T",
    attrs={"strides": REQUIRED, "rates": REQUIRED, "padding": REQUIRED},
    weight=Weight.HEAVY,
    T=REAL,
)


@Dilation2D.shape
def _dilation_shape(input: Tensor, filter: Tensor, strides: Any, rates: Any, padding: str) -> Shape:
    slide = sliding.read(2, strides, padding, dilations=rates)
    batch, sizes, channels = slide.split(input._shape, "the input")
    if not compatible(filter._shape, (None, None, channels)) or 0 in (filter._shape or ())[:2]:
        raise Invalid(f"the filter must be [height, width, {channels}], not {filter.shape}.")
    *window, depth = filter._shape or (None,) * 3
    return slide.join(batch, slide.places(sizes, tuple(window)), depth if channels is None else channels)


@Dilation2D.kernel
def _dilation_kernel(input: Array, filter: Array, strides: Any, rates: Any, padding: str) -> Array:
    slide, window = sliding.read(2, strides, padding, dilations=rates), filter.shape[:2]
    (top, _), (left, _) = slide.steps(input.shape, window)["pads"]
    places: Any = slide.places(input.shape[1:3], window)
    lowest = _lowest(as_dtype(input.dtype))
    result = np.full((len(input), *places, input.shape[3]), lowest, input.dtype)
    rows, columns = (
        [_overlap(tap * rate - before, step, size, count) for tap in range(taps)]
        for taps, rate, before, step, size, count in zip(
            window, slide.dilations, (top, left), slide.strides, input.shape[1:3], places
        )
    )
    for (to_row, from_row), weights in zip(rows, filter):
        for (to_column, from_column), weight in zip(columns, weights):
            part = result[:, to_row, to_column]
            np.maximum(part, input[:, from_row, from_column] + weight, out=part)
    return result


def _overlap(shift: int, step: int, size: int, count: int) -> tuple[slice, slice]:
    """The outputs, of `count`, whose input at `output * step + shift` exists, and those inputs."""
    first = max(0, -(shift // step))
    end = max(first, min(count, -((shift - size) // step)))
    return slice(first, end), slice(first * step + shift, end * step + shift, step)


def _lowest(dtype: DType) -> Any:
    return -math.inf if dtype.is_floating else dtype.min


@Dilation2D.composite
def _dilation_body(input: Tensor, filter: Tensor, strides: Any, rates: Any, padding: str) -> Tensor:
    slide = sliding.read(2, strides, padding, dilations=rates)
    shape, window = require_value(shapes.shape_of(input)), require_value(shapes.shape_of(filter))[:2]
    pads = [(0, 0), *slide.steps(shape, window)["pads"], (0, 0)]
    places: Any = slide.places(shape[1:3], window)
    lowest = _lowest(input.dtype)
    padded = joining.pad(input, pads, constant_values=lowest)
    # The lowest integer would wrap around when a weight is added, so integers mark their padding.
    inside = joining.pad(input == input, pads) if input.dtype.is_integer else None

    def raised(tap: tuple[int, int]) -> Tensor:
        rows, columns = (
            slice(i * rate, i * rate + count * step, step)
            for i, rate, count, step in zip(tap, slide.dilations, places, slide.strides)
        )
        sums = padded[:, rows, columns] + filter[tap]
        return sums if inside is None else comparison.SelectV2(inside[:, rows, columns], sums, lowest)

    return functools.reduce(
        arithmetic.maximum, map(raised, itertools.product(range(window[0]), range(window[1])))
    )


def dilation2d(
    input: Any,
    filters: Any,
    strides: Any,
    padding: str,
    data_format: str,
    dilations: Any,
    name: str | None = None,
) -> Tensor:
    """The largest sum of a pixel and its weight in each window, channel by channel."""
    if data_format != "NHWC":
        raise ValueError(f"`data_format` must be 'NHWC', not {data_format!r}. Transpose the image.")
    return Dilation2D(
        input, filters, strides=tuple(strides), rates=tuple(dilations), padding=padding, name=name
    )


def erosion2d(
    value: Any,
    filters: Any,
    strides: Any,
    padding: str,
    data_format: str,
    dilations: Any,
    name: str | None = None,
) -> Tensor:
    """The smallest difference of a pixel and its weight in each window, with the filter turned around."""
    value = convert_to_tensor(value)
    turned = joining.reverse(convert_to_tensor(filters, dtype_hint=value.dtype), [0, 1])
    return -dilation2d(-value, turned, strides, padding, data_format, dilations, name)

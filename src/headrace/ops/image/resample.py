"""The resize ops. Each applies one table of taps to the rows and another to the columns."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes, errors
from headrace.core.convert import constant
from headrace.core.errors import Invalid, NotKnown
from headrace.core.op import Call, Op
from headrace.core.shape import Shape
from headrace.core.static import require_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import casts, gather, machine_code, reductions, shapes
from headrace.ops.image import layout, taps
from headrace.ops.image.taps import Taps

_BAND = 1 << 16  # elements worked on at a time, so that temporaries stay in cache
_GRID = {"align_corners": False, "half_pixel_centers": False}
_FILTER = {"kernel_type": "lanczos3", "antialias": True}
_RESIZE = "(images: T, size: int32) -> resized_images: float32"
_ADJOINT = "Grad(grads: float32, original_image: T) -> output: T"
_PLACEMENT = "scale: float32, translation: float32"

ResizeBilinear = Op(f"ResizeBilinear{_RESIZE}", attrs=_GRID, T=layout.PIXELS)
ResizeBicubic = Op(f"ResizeBicubic{_RESIZE}", attrs=_GRID, T=layout.PIXELS)
ResizeArea = Op(f"ResizeArea{_RESIZE}", attrs={"align_corners": False}, T=layout.PIXELS)
ResizeNearestNeighbor = Op(
    "ResizeNearestNeighbor(images: T, size: int32) -> resized_images: T", attrs=_GRID, T=layout.PIXELS
)
ScaleAndTranslate = Op(
    f"ScaleAndTranslate(images: T, size: int32, {_PLACEMENT}) -> resized_images: float32",
    attrs=_FILTER,
    T=layout.PIXELS,
)
ResizeBilinearGrad = Op(f"ResizeBilinear{_ADJOINT}", attrs=_GRID, T=dtypes.FLOATS)
ResizeBicubicGrad = Op(f"ResizeBicubic{_ADJOINT}", attrs=_GRID, T=dtypes.FLOATS)
ResizeNearestNeighborGrad = Op(
    "ResizeNearestNeighborGrad(grads: T, size: int32) -> output: T", attrs=_GRID, T=layout.PIXELS
)
ScaleAndTranslateGrad = Op(
    f"ScaleAndTranslateGrad(grads: T, original_image: T, {_PLACEMENT}) -> output: T",
    attrs=_FILTER,
    T=frozenset({dtypes.float32}),
)


def _combine(matrix: Array, indices: Array, weights: Array, blends: bool, axis: int) -> Array:
    """The weighted sum of rows or columns of a matrix."""
    total = matrix.take(indices[0], axis).astype(np.float32, copy=False)
    if blends:
        step = matrix.take(indices[1], axis).astype(np.float32, copy=False)
        step -= total
        step *= weights[1]
        total += step
    else:
        total *= weights[0]
        for chosen, weight in zip(indices[1:], weights[1:]):
            total += np.multiply(matrix.take(chosen, axis), weight, dtype=np.float32)
    return total


def _resample_array(images: Array, rows: Taps, columns: Taps) -> Array:
    count, height, width, depth = images.shape
    shape = count, rows.indices.shape[1], columns.indices.shape[1], depth
    if 0 in shape:
        return np.empty(shape, np.float32)
    if max(images.size, math.prod(shape)) >= _BAND or machine_code.is_at_hand():
        loops = machine_code.loops("resampling")
        if width * depth >= loops.LANES:
            return loops.resample(images, rows, columns)
    result = np.empty(shape, np.float32)
    # As matrices with a row for each row of each image, NumPy's inner loops are long.
    source, target = images.reshape(count * height, -1), result.reshape(count * result.shape[1], -1)
    down = (rows.indices[:, None] + np.arange(0, count * height, height)[:, None]).reshape(-1, len(target))
    down_weights = np.concatenate([rows.weights] * count, 1)[..., None]
    across = (columns.indices[..., None] * depth + np.arange(depth)).reshape(-1, target.shape[1])
    across_weights = columns.weights.repeat(depth, 1)
    band = max(1, _BAND // max(width * depth, target.shape[1]))
    for start in range(0, len(target), band):
        part = slice(start, start + band)
        lines = _combine(source, down[:, part], down_weights[:, part], rows.blends, 0)
        target[part] = _combine(lines, across, across_weights, columns.blends, 1)
    return result


def _resample(images: Tensor, rows: Taps, columns: Taps, dtype: dtypes.DType = dtypes.float32) -> Tensor:
    images = casts.cast(images, dtype)
    for axis, table in ((1, rows), (2, columns)):
        weights = table.weights.astype(dtype.numpy).reshape(table.weights.shape + (1,) * (3 - axis))
        if table.blends:
            first, second = (gather.gather(images, indices, axis=axis) for indices in table.indices)
            images = first + (second - first) * constant(weights[1])
        else:
            read = gather.gather(images, table.indices, axis=axis)
            images = reductions.reduce_sum(read * constant(weights), axis)
    return images


def _static_size(images: Any) -> Sequence[int]:
    size = layout.batch_sizes(images)[1:3]
    if None in size:
        raise NotKnown(f"The height and width of {images!r} must be known while tracing.")
    return size


def _size_of(images: Tensor) -> Tensor:
    return shapes.shape_of(images)[1:3]


def _tables(make: Callable[..., Taps], *per_axis: Sequence[Any], **attrs: Any) -> tuple[Taps, Taps]:
    with errors.reporting_memory("Resizing"):
        rows, columns = (make(*arguments, **attrs) for arguments in zip(*per_axis))
    return rows, columns


def _adjoints(make: Callable[..., Taps], size: Sequence[int], *rest: Any, **attrs: Any) -> tuple[Taps, Taps]:
    return _tables(functools.partial(taps.adjoint, make), size, *rest, **attrs)


@ResizeArea.shape
@ResizeNearestNeighbor.shape
@ResizeNearestNeighborGrad.shape
def _resized_shape(images: Tensor, size: Tensor, *placement: Tensor, **attrs: Any) -> Shape:
    count, height, width, depth = layout.batch_sizes(images)
    if attrs.get("align_corners") and attrs.get("half_pixel_centers"):
        raise Invalid("`align_corners` and `half_pixel_centers` cannot both be true.")
    if 0 in (height, width, depth):
        raise Invalid(f"images of shape {images.shape} have no pixels to resize.")
    if attrs.get("kernel_type", "box").lower() not in taps.FILTERS:
        raise Invalid(f"`kernel_type` must be one of {list(taps.FILTERS)}, not {attrs['kernel_type']!r}.")
    for name, pair in zip(("scale", "translation"), placement):
        layout.fitted(pair, name, 2)
    return (count, *layout.target_sizes(size), depth)


def _resizes_with(op: Op, make: Callable[..., Taps]) -> None:
    op.shape(_resized_shape)

    @op.kernel
    def kernel(images: Array, *pairs: Array, **attrs: Any) -> Array:
        per_axis = [pair.tolist() for pair in pairs]
        return _resample_array(images, *_tables(make, images.shape[1:3], *per_axis, **attrs))

    @op.composite
    def body(images: Tensor, *pairs: Tensor, **attrs: Any) -> Tensor:
        return _resample(images, *_tables(make, _static_size(images), *map(require_value, pairs), **attrs))


def _linear_pair(op: Op, adjoint: Op, make: Callable[..., Taps]) -> None:
    """Gives an op and its adjoint their rules. Each is the other's gradient."""
    _resizes_with(op, make)

    @op.gradient
    def gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
        images, _, *placement = call.inputs
        unused: list[Tensor | None] = [None] * (1 + len(placement))
        if not images.dtype.is_floating:
            return [None, *unused]
        spread = adjoint(cotangent, casts.cast(images, dtypes.float32), *placement, **call.attrs)
        return [casts.cast(spread, images.dtype), *unused]

    @adjoint.shape
    def adjoint_shape(grads: Tensor, original: Tensor, *placement: Tensor, **attrs: Any) -> Shape:
        count, _, _, depth = layout.batch_sizes(grads, "grads")
        return (count, *layout.batch_sizes(original, "original_image")[1:3], depth)

    @adjoint.kernel
    def adjoint_kernel(grads: Array, original: Array, *placement: Array, **attrs: Any) -> Array:
        per_axis = [original.shape[1:3], grads.shape[1:3], *(pair.tolist() for pair in placement)]
        return _resample_array(grads, *_adjoints(make, *per_axis, **attrs))

    @adjoint.composite
    def adjoint_body(grads: Tensor, original: Tensor, *placement: Tensor, **attrs: Any) -> Tensor:
        per_axis = [_static_size(original), _static_size(grads), *map(require_value, placement)]
        return casts.cast(_resample(grads, *_adjoints(make, *per_axis, **attrs)), original.dtype)

    @adjoint.gradient
    def adjoint_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
        grads, _, *placement = call.inputs
        return [op(cotangent, _size_of(grads), *placement, **call.attrs), *[None] * (1 + len(placement))]


def _filtered(inputs: int, outputs: int, scale: float, shift: float, **attrs: Any) -> Taps:
    if not scale > 0:
        raise Invalid(f"`scale` must be positive, not {scale}.")
    return taps.filtered(inputs, outputs, scale, shift, **attrs)


_linear_pair(ResizeBilinear, ResizeBilinearGrad, taps.linear)
_linear_pair(ResizeBicubic, ResizeBicubicGrad, taps.cubic)
_linear_pair(ScaleAndTranslate, ScaleAndTranslateGrad, _filtered)
_resizes_with(ResizeArea, taps.area)


@ResizeNearestNeighbor.kernel
def _nearest_kernel(images: Array, size: Array, **grid: bool) -> Array:
    rows, columns = _tables(taps.nearest, images.shape[1:3], size.tolist(), **grid)
    return images.take(rows.indices[0], 1).take(columns.indices[0], 2)


@ResizeNearestNeighbor.composite
def _nearest_body(images: Tensor, size: Tensor, **grid: bool) -> Tensor:
    rows, columns = _tables(taps.nearest, _static_size(images), require_value(size), **grid)
    return gather.gather(gather.gather(images, rows.indices[0], axis=1), columns.indices[0], axis=2)


@ResizeNearestNeighbor.gradient
def _nearest_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    return [ResizeNearestNeighborGrad(cotangent, _size_of(call.inputs[0]), **call.attrs), None]


@ResizeNearestNeighborGrad.composite
def _nearest_adjoint(grads: Tensor, size: Tensor, **grid: bool) -> Tensor:
    tables = _adjoints(taps.nearest, require_value(size), _static_size(grads), **grid)
    working = dtypes.float32 if grads.dtype.size <= 4 and grads.dtype.is_floating else dtypes.float64
    return casts.cast(_resample(grads, *tables, working), grads.dtype)


@ResizeNearestNeighborGrad.gradient
def _nearest_adjoint_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    return [ResizeNearestNeighbor(cotangent, _size_of(call.inputs[0]), **call.attrs), None]

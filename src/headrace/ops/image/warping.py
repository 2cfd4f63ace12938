"""Ops that read images at computed positions: projective transforms, and crops resized to one size."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from headrace.core import dtypes, errors
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Call, Op
from headrace.core.shape import Shape, compatible
from headrace.core.static import static_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import gather, joining, machine_code, shapes
from headrace.ops.image import algebra, layout
from headrace.ops.image.algebra import ARRAYS, Algebra

_BAND = 1 << 16  # values worked on at a time, so that temporaries stay in cache
_FILL_MODES = ("CONSTANT", "NEAREST", "REFLECT", "WRAP")
_TRANSFORM = "(images: dtype, transforms: float32, output_shape: int32{}) -> transformed_images: dtype"
_SAMPLING = {"interpolation": REQUIRED, "fill_mode": "CONSTANT"}

ImageProjectiveTransformV2 = Op(
    "ImageProjectiveTransformV2" + _TRANSFORM.format(""), attrs=_SAMPLING, dtype=layout.PIXELS
)
ImageProjectiveTransformV3 = Op(
    "ImageProjectiveTransformV3" + _TRANSFORM.format(", fill_value: float32"),
    attrs=_SAMPLING,
    dtype=layout.PIXELS,
)
CropAndResize = Op(
    "CropAndResize(image: T, boxes: float32, box_ind: int32, crop_size: int32) -> crops: float32",
    attrs={"method": "bilinear", "extrapolation_value": 0.0},
    T=layout.PIXELS,
)


class Pixels:
    """Reads a batch at whole positions, given as floats. One outside its image reads the nearest edge.

    Few channels make NumPy's inner loops short, so such arrays are read with the channels in front.
    """

    def __init__(self, images: Any, which: Any = None) -> None:
        """`which` says, for each index of the positions' first axis, which image they are in."""
        self.xp = xp = algebra.of(images)
        count, self.height, self.width, depth = (xp.extent(images, axis) for axis in range(4))
        flat = [count * self.height * self.width, depth]
        self.flat = images.reshape(flat) if xp is ARRAYS else shapes.reshape(images, flat)
        self.first_row = (xp.range(count) if which is None else which)[:, None, None] * self.height
        self.is_planar = xp is ARRAYS and 0 < depth <= 4

    def floats(self, value: Any) -> Any:
        return self.xp.cast(value, dtypes.float32)

    def rounded(self, x: Any) -> Any:
        """To the nearest whole number, with ties away from zero."""
        return self.xp.sign(x) * self.xp.floor(abs(x) + 0.5)

    def _index(self, positions: Any, size: Any) -> Any:
        return self.xp.clip(self.xp.cast(positions, dtypes.int32), 0, size - 1)

    def row(self, y: Any) -> Any:
        return (self.first_row + self._index(y, self.height)) * self.width

    def column(self, x: Any) -> Any:
        return self._index(x, self.width)

    def has_row(self, y: Any) -> Any:
        return (y >= 0.0) & (y <= self.floats(self.height - 1))

    def has_column(self, x: Any) -> Any:
        return (x >= 0.0) & (x <= self.floats(self.width - 1))

    def read(self, row: Any, column: Any) -> Any:
        if self.xp is not ARRAYS:
            return gather.gather(self.flat, row + column)
        values = self.flat.take(row + column, 0)
        return values.transpose(3, 0, 1, 2).copy() if self.is_planar else values

    def spread(self, per_pixel: Any) -> Any:
        """`per_pixel`, shaped to go with what `read` gives."""
        return per_pixel if self.is_planar else per_pixel[..., None]

    def finished(self, values: Any, valid: Any, fill: Any) -> Any:
        """A batch of what was read where `valid`, and of `fill` elsewhere."""
        if self.xp is not ARRAYS or not valid.all():
            values = self.xp.where(self.spread(valid), values, fill)
        return np.stack(values, -1) if self.is_planar else values


@ImageProjectiveTransformV2.shape
@ImageProjectiveTransformV3.shape
def _transform_shape(
    images: Tensor, transforms: Tensor, size: Tensor, *fill: Tensor, interpolation: str, fill_mode: str
) -> Shape:
    count, _, _, depth = layout.batch_sizes(images)
    given, _ = layout.fitted(transforms, "transforms", "batch or 1", 8)
    if given != 1 and not compatible((given,), (count,)):
        raise Invalid(f"there are {given} transforms for {count} images. Give one, or one for each.")
    if interpolation not in ("NEAREST", "BILINEAR"):
        raise Invalid(f"`interpolation` must be 'NEAREST' or 'BILINEAR', not {interpolation!r}.")
    if fill_mode not in _FILL_MODES:
        raise Invalid(f"`fill_mode` must be one of {_FILL_MODES}, not {fill_mode!r}.")
    if fill:
        layout.fitted(fill[0], "fill_value")
    return (count, *layout.target_sizes(size, "output_shape"), depth)


def _folded(xp: Algebra, positions: Any, size: Any, fill_mode: str) -> Any:
    """Positions past the edges, brought back into the image."""
    if fill_mode == "CONSTANT":
        return positions
    size = xp.cast(size, dtypes.float32)
    if fill_mode == "REFLECT":
        period = xp.floor(positions / (2 * size)) * (2 * size)
        positions = xp.where(positions - period < size, positions - period, period + 2 * size - 1 - positions)
    elif fill_mode == "WRAP":
        laps = xp.floor(abs(positions) / xp.maximum(size - 1, 1.0))
        beyond = xp.where(positions > size - 1, positions - size * laps, positions)
        positions = xp.where(positions < 0.0, positions + size * (laps + 1), beyond)
    return xp.clip(positions, 0.0, size - 1)


@ImageProjectiveTransformV2.kernel
@ImageProjectiveTransformV3.kernel
@ImageProjectiveTransformV2.composite
@ImageProjectiveTransformV3.composite
def _transform(
    images: Any, transforms: Any, size: Any, fill: Any = 0.0, *, interpolation: str, fill_mode: str
) -> Any:
    pixels = Pixels(images)
    xp = pixels.xp
    rows, columns = pixels.floats(xp.range(size[0]))[:, None], pixels.floats(xp.range(size[1]))
    a0, a1, a2, b0, b1, b2, c0, c1 = xp.unstack(transforms[:, :, None, None], 8, 1)
    distance = c0 * columns + c1 * rows + 1
    x = _folded(xp, (a0 * columns + a1 * rows + a2) / distance, pixels.width, fill_mode)
    y = _folded(xp, (b0 * columns + b1 * rows + b2) / distance, pixels.height, fill_mode)
    fill, finite = xp.cast(fill, images.dtype), distance != 0.0

    def read(ys: list[Any], xs: list[Any]) -> list[Any]:
        """The pixels at each pair of a y and an x."""
        starts, offsets = [pixels.row(y) for y in ys], [pixels.column(x) for x in xs]
        found = [pixels.read(*place) for place in itertools.product(starts, offsets)]
        if fill_mode != "CONSTANT":
            return found
        inside = itertools.product(map(pixels.has_row, ys), map(pixels.has_column, xs))
        return [xp.where(pixels.spread(a & b), values, fill) for values, (a, b) in zip(found, inside)]

    if interpolation == "NEAREST":
        return pixels.finished(read([pixels.rounded(y)], [pixels.rounded(x)])[0], finite, fill)
    top, left = xp.floor(y), xp.floor(x)
    bottom, right = top + 1, left + 1
    corners = [pixels.floats(values) for values in read([top, bottom], [left, right])]
    from_left, from_right = pixels.spread(right - x), pixels.spread(x - left)
    upper, lower = (from_left * first + from_right * second for first, second in (corners[:2], corners[2:]))
    blended = pixels.spread(bottom - y) * upper + pixels.spread(y - top) * lower
    return pixels.finished(xp.cast(blended, images.dtype), finite, fill)


@ImageProjectiveTransformV2.gradient
@ImageProjectiveTransformV3.gradient
def _transform_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    """The cotangent is warped back. That is the exact gradient only if whole pixels are moved."""
    images, transforms, *rest = call.inputs
    a, b, c, d, e, f, g, h = joining.unstack(transforms, 8, 1)
    adjugate = [
        e - f * h,
        c * h - b,
        b * f - c * e,
        f * g - d,
        a - c * g,
        c * d - a * f,
        d * h - e * g,
        b * g - a * h,
    ]
    inverse = joining.stack(adjugate, 1) / (a * e - b * d)[:, None]
    back = ImageProjectiveTransformV3(cotangent, inverse, shapes.shape_of(images)[1:3], 0.0, **call.attrs)
    return [back, None, *[None] * len(rest)]


@CropAndResize.shape
def _crops_shape(
    image: Tensor, boxes: Tensor, which: Tensor, size: Tensor, method: str, **attrs: Any
) -> Shape:
    images, height, width, depth = layout.batch_sizes(image, "image")
    count, _ = layout.fitted(boxes, "boxes", "boxes", 4)
    (indices,) = layout.fitted(which, "box_indices", "boxes" if count is None else count)
    if method not in ("bilinear", "nearest"):
        raise Invalid(f"`method` must be 'bilinear' or 'nearest', not {method!r}.")
    if 0 in (height, width):
        raise Invalid(f"images of shape {image.shape} have no pixels to crop.")
    known = static_value(which)
    if known is not None and images is not None and ((known < 0) | (known >= images)).any():
        raise errors.OutOfRangeError(None, None, f"`box_indices` must be in [0, {images}), but are {known}.")
    return (indices if count is None else count, *layout.target_sizes(size, "crop_size"), depth)


def _spaced(pixels: Pixels, start: Any, stop: Any, count: Any, size: Any) -> Any:
    """For each box, `count` positions from edge to edge, or else its middle."""
    xp, last = pixels.xp, pixels.floats(size - 1)
    step = (stop - start) * last / pixels.floats(xp.maximum(count - 1, 1))
    first = xp.where(count > 1, start * last, 0.5 * (start + stop) * last)
    return first[:, None] + pixels.floats(xp.range(count)) * step[:, None]


def _positions(pixels: Pixels, boxes: Any, size: Any) -> tuple[Any, Any]:
    """The rows and the columns at which each box is sampled."""
    y1, x1, y2, x2 = pixels.xp.unstack(boxes, 4, 1)
    return _spaced(pixels, y1, y2, size[0], pixels.height), _spaced(pixels, x1, x2, size[1], pixels.width)


@CropAndResize.composite
def _crops(image: Any, boxes: Any, which: Any, size: Any, method: str, extrapolation_value: float) -> Any:
    xp = algebra.of(image)
    pixels = Pixels(image, xp.clip(which, -1, xp.extent(image, 0)))  # so that no bad index wraps around
    ys, xs = _positions(pixels, boxes, size)
    y, x = ys[:, :, None], xs[:, None]
    if method == "nearest":
        values = pixels.floats(pixels.read(pixels.row(pixels.rounded(y)), pixels.column(pixels.rounded(x))))
    else:
        top, left = xp.floor(y), xp.floor(x)
        columns, across = (pixels.column(left), pixels.column(xp.ceil(x))), pixels.spread(x - left)

        def along(row: Any) -> Any:
            first, second = (pixels.floats(pixels.read(row, column)) for column in columns)
            return first + (second - first) * across

        upper, lower = along(pixels.row(top)), along(pixels.row(xp.ceil(y)))
        values = upper + (lower - upper) * pixels.spread(y - top)
    return pixels.finished(values, pixels.has_row(y) & pixels.has_column(x), extrapolation_value)


@CropAndResize.kernel
def _crops_kernel(image: Array, boxes: Array, which: Array, size: Array, **attrs: Any) -> Array:
    shape = (*size.tolist(), image.shape[3])
    is_large = len(boxes) * math.prod(shape) >= _BAND
    if attrs["method"] == "bilinear" and image.size and (is_large or machine_code.is_at_hand()):
        ys, xs = _positions(Pixels(image), boxes, size)
        return machine_code.loops("resampling").crops(image, which, ys, xs, attrs["extrapolation_value"])
    step = max(1, _BAND // max(1, math.prod(shape)))
    if len(boxes) <= step:
        return _crops(image, boxes, which, size, **attrs)
    image, crops = np.ascontiguousarray(image), np.empty((len(boxes), *shape), np.float32)
    for start in range(0, len(boxes), step):
        part = slice(start, start + step)
        crops[part] = _crops(image, boxes[part], which[part], size, **attrs)
    return crops


def crop_and_resize(
    image: Any,
    boxes: Any,
    box_indices: Any,
    crop_size: Any,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
    name: str | None = None,
) -> Tensor:
    """Each box [y1, x1, y2, x2], in fractions of the image named by its index, sampled at `crop_size`."""
    attrs = {"method": method, "extrapolation_value": float(extrapolation_value)}
    return CropAndResize(image, boxes, box_indices, crop_size, name=name, **attrs)

"""Ops that read images at computed positions: projective transforms, and crops resized to one size."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes, errors
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Call, Op
from headrace.core.shape import Shape, compatible
from headrace.core.static import static_value
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, casts, creation, gather, joining, shapes, unary
from headrace.ops.comparison import SelectV2
from headrace.ops.image import layout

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


def _float(value: Any) -> Tensor:
    return casts.cast(value, dtypes.float32)


def _clamped(positions: Tensor, last: Any) -> Tensor:
    return arithmetic.minimum(arithmetic.maximum(positions, 0.0), last)


def _rounded(x: Tensor) -> Tensor:
    """To the nearest whole number, with ties away from zero."""
    return unary.sign(x) * unary.floor(unary.abs(x) + 0.5)


class Pixels:
    """Reads a batch at whole positions, given as floats. One outside its image reads the nearest edge."""

    def __init__(self, images: Tensor, which: Tensor) -> None:
        """`which` says, for each index of the positions' first axis, which image they are in."""
        count, self.height, self.width, depth = (shapes.extent(images, axis) for axis in range(4))
        self.flat = shapes.reshape(images, [count * self.height * self.width, depth])
        self.first_row = shapes.reshape(which, [-1, 1, 1]) * self.height

    def _index(self, positions: Tensor, size: Any) -> Tensor:
        return arithmetic.minimum(arithmetic.maximum(casts.cast(positions, dtypes.int32), 0), size - 1)

    def row(self, y: Tensor) -> Tensor:
        return (self.first_row + self._index(y, self.height)) * self.width

    def column(self, x: Tensor) -> Tensor:
        return self._index(x, self.width)

    def read(self, row: Tensor, column: Tensor) -> Tensor:
        return gather.gather(self.flat, row + column)


def within(positions: Tensor, size: Any) -> Tensor:
    """Which positions lie on an axis of `size` pixels."""
    return (positions >= 0.0) & (positions <= _float(size - 1))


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


def _folded(positions: Tensor, size: Any, fill_mode: str) -> Tensor:
    """Positions past the edges, brought back into the image."""
    if fill_mode == "CONSTANT":
        return positions
    size = _float(size)
    if fill_mode == "REFLECT":
        period = unary.floor(positions / (2 * size)) * (2 * size)
        positions = SelectV2(positions - period < size, positions - period, period + 2 * size - 1 - positions)
    elif fill_mode == "WRAP":
        laps = unary.floor(unary.abs(positions) / arithmetic.maximum(size - 1, 1.0))
        beyond = SelectV2(positions > size - 1, positions - size * laps, positions)
        positions = SelectV2(positions < 0.0, positions + size * (laps + 1), beyond)
    return _clamped(positions, size - 1)


@ImageProjectiveTransformV2.composite
@ImageProjectiveTransformV3.composite
def _transform(
    images: Tensor, transforms: Tensor, size: Tensor, fill: Any = 0.0, *, interpolation: str, fill_mode: str
) -> Tensor:
    pixels = Pixels(images, creation.range(shapes.extent(images, 0)))
    rows, columns = _float(creation.range(size[0]))[:, None], _float(creation.range(size[1]))
    a0, a1, a2, b0, b1, b2, c0, c1 = joining.unstack(transforms[:, :, None, None], 8, 1)
    distance = c0 * columns + c1 * rows + 1
    x = _folded((a0 * columns + a1 * rows + a2) / distance, pixels.width, fill_mode)
    y = _folded((b0 * columns + b1 * rows + b2) / distance, pixels.height, fill_mode)
    fill, finite = casts.cast(fill, images.dtype), distance != 0.0

    def read(y: Tensor, x: Tensor) -> Tensor:
        values = pixels.read(pixels.row(y), pixels.column(x))
        if fill_mode != "CONSTANT":
            return values
        return SelectV2((within(y, pixels.height) & within(x, pixels.width))[..., None], values, fill)

    if interpolation == "NEAREST":
        return SelectV2(finite[..., None], read(_rounded(y), _rounded(x)), fill)
    top, left = unary.floor(y), unary.floor(x)
    bottom, right = top + 1, left + 1
    from_left, from_right = (right - x)[..., None], (x - left)[..., None]
    upper, lower = (
        from_left * _float(read(row, left)) + from_right * _float(read(row, right)) for row in (top, bottom)
    )
    blended = (bottom - y)[..., None] * upper + (y - top)[..., None] * lower
    return SelectV2(finite[..., None], casts.cast(blended, images.dtype), fill)


@ImageProjectiveTransformV2.gradient
@ImageProjectiveTransformV3.gradient
def _transform_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    """The cotangent is warped back. That is the exact gradient only where the transform keeps areas."""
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


def _spaced(start: Tensor, stop: Tensor, count: Tensor, size: Any) -> Tensor:
    """For each box, `count` positions from edge to edge, or else its middle."""
    last = _float(size - 1)
    step = (stop - start) * last / _float(arithmetic.maximum(count - 1, 1))
    first = SelectV2(count > 1, start * last, 0.5 * (start + stop) * last)
    return first[:, None] + _float(creation.range(count)) * step[:, None]


@CropAndResize.composite
def _crops(
    image: Tensor, boxes: Tensor, which: Tensor, size: Tensor, method: str, extrapolation_value: float
) -> Tensor:
    pixels = Pixels(image, which)
    y1, x1, y2, x2 = joining.unstack(boxes, 4, 1)
    y, x = (
        _spaced(y1, y2, size[0], pixels.height)[:, :, None],
        _spaced(x1, x2, size[1], pixels.width)[:, None],
    )
    if method == "nearest":
        values = _float(pixels.read(pixels.row(_rounded(y)), pixels.column(_rounded(x))))
    else:
        top, left = shapes.stop_gradient(unary.floor(y)), shapes.stop_gradient(unary.floor(x))
        columns = pixels.column(left), pixels.column(unary.ceil(x))

        def along(row: Tensor) -> Tensor:
            first, second = (_float(pixels.read(row, column)) for column in columns)
            return first + (second - first) * (x - left)[..., None]

        upper, lower = along(pixels.row(top)), along(pixels.row(unary.ceil(y)))
        values = upper + (lower - upper) * (y - top)[..., None]
    inside = within(y, pixels.height) & within(x, pixels.width)
    return SelectV2(inside[..., None], values, extrapolation_value)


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

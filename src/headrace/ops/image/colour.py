"""Pixel types, colour spaces, and adjustments of colour."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import dispatch, dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.errors import Invalid
from headrace.core.op import Op
from headrace.core.shape import Shape
from headrace.core.static import get_static_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import (
    arithmetic,
    casts,
    elementwise,
    extents,
    joining,
    machine_code,
    matmul,
    reductions,
    shapes,
    unary,
)
from headrace.ops.image import algebra, layout
from headrace.ops.image.algebra import Algebra

Formula = Callable[..., list[Any]]

_BAND = 1 << 14  # pixels worked on at a time, so that one plan serves images of all sizes

RGBToHSV = Op("RGBToHSV(images: T) -> output: T", T=dtypes.FLOATS)
HSVToRGB = Op("HSVToRGB(images: T) -> output: T", T=dtypes.FLOATS)
AdjustHue = Op("AdjustHue(images: T, delta: float32) -> output: T", T=dtypes.FLOATS)
AdjustSaturation = Op("AdjustSaturation(images: T, scale: float32) -> output: T", T=dtypes.FLOATS)
AdjustContrastv2 = Op("AdjustContrastv2(images: T, contrast_factor: float32) -> output: T", T=dtypes.FLOATS)

# A row for each input channel.
_GREY = [[0.2989], [0.5870], [0.1140]]
_YIQ = [[0.299, 0.59590059, 0.2115], [0.587, -0.27455667, -0.52273617], [0.114, -0.32134392, 0.31119955]]
_FROM_YIQ = [[1, 1, 1], [0.95598634, -0.27201283, -1.10674021], [0.6208248, -0.64720424, 1.70423049]]
_YUV = [[0.299, -0.14714119, 0.61497538], [0.587, -0.28886916, -0.51496512], [0.114, 0.43601035, -0.10001026]]
_FROM_YUV = [[1, 1, 1], [0, -0.394642334, 2.03206185], [1.13988303, -0.58062185, 0]]


@dispatch.elementwise()
def convert_image_dtype(image: Any, dtype: Any, saturate: bool = False, name: str | None = None) -> Tensor:
    """`image` in `dtype`, rescaled: floats run from 0 to 1, and integers from 0 to their largest value."""
    image, target = convert_to_tensor(image), dtypes.as_dtype(dtype)
    source, cast = image.dtype, casts.saturate_cast if saturate else casts.cast
    if target not in dtypes.REAL:
        raise AttributeError(f"An image's dtype must be a float or an integer type, not {target.name}.")
    if source is target:
        return image
    if not source.is_integer:
        if target.is_floating:
            return casts.cast(image, target, name)
        return cast(image * (int(target.max) + 0.5), target, name)
    if target.is_floating:
        return arithmetic.multiply(casts.cast(image, target), 1 / int(source.max), name)
    levels, wanted = int(source.max) + 1, int(target.max) + 1
    if levels > wanted:
        return cast(image // (levels // wanted), target, name)
    return arithmetic.multiply(cast(image, target), wanted // levels, name)


def _as_floats(image: Any, change: Callable[[Tensor], Tensor], saturate: bool = True) -> Tensor:
    """Apply `change` to the image as floats, and convert back."""
    image = convert_to_tensor(image)
    floats = image if image.dtype.is_floating else convert_image_dtype(image, dtypes.float32)
    return convert_image_dtype(change(floats), image.dtype, saturate)


@RGBToHSV.shape
@HSVToRGB.shape
def _three_channels(images: Tensor) -> Shape:
    if images._shape is None:
        return None
    if images._shape[-1:] not in ((3,), (None,)):
        raise Invalid(f"the last axis must hold 3 channels, but the shape is {images.shape}.")
    return images._shape[:-1] + (3,)


@AdjustContrastv2.shape
def _adjusted_shape(images: Tensor, amount: Tensor) -> Shape:
    if images._shape is not None and len(images._shape) < 3:
        raise Invalid(f"an image needs the axes [height, width, channels], but has shape {images.shape}.")
    layout.fitted(amount, "the amount")
    return images._shape


@AdjustHue.shape
@AdjustSaturation.shape
def _recoloured_shape(images: Tensor, amount: Tensor) -> Shape:
    _adjusted_shape(images, amount)
    return _three_channels(images)


def _per_pixel(op: Op) -> Callable[[Formula], Formula]:
    """Makes a formula from three channels to three into the kernel and the body of `op`."""

    def attach(formula: Formula) -> Formula:
        @op.composite
        def body(images: Any, *amounts: Any) -> Any:
            xp = algebra.of(images)
            wide = xp.widen(images)
            channels = formula(xp, *xp.unstack(wide, 3, -1), *(xp.cast(each, wide.dtype) for each in amounts))
            return xp.cast(xp.stack(channels, -1), images.dtype)

        @op.kernel
        def kernel(images: Array, *amounts: Array) -> Array:
            pixels = images.reshape(-1, 3)
            if len(pixels) <= _BAND:
                return body(images, *amounts)
            result = np.empty_like(pixels)
            for start in (*range(0, len(pixels) - _BAND, _BAND), len(pixels) - _BAND):
                band = pixels[None, start : start + _BAND]
                changed = machine_code.compiled(op, band, *amounts)
                result[start : start + _BAND] = body(band, *amounts) if changed is None else changed
            return result.reshape(images.shape)

        return formula

    return attach


def _value_and_chroma(xp: Algebra, red: Any, green: Any, blue: Any) -> tuple[Any, Any]:
    value = xp.maximum(xp.maximum(red, green), blue)
    return value, value - xp.minimum(xp.minimum(red, green), blue)


def _ratio(xp: Algebra, part: Any, whole: Any) -> Any:
    """`part / whole`, or zero, with a finite gradient, where `whole` is not positive."""
    return part / xp.where(whole > 0, whole, np.inf)


def _hue(xp: Algebra, red: Any, green: Any, blue: Any, value: Any, chroma: Any) -> Any:
    """In turns, from -1/6 to 5/6."""
    not_red = xp.where(green == value, blue - red + 2 * chroma, red - green + 4 * chroma)
    return _ratio(xp, xp.where(red == value, green - blue, not_red), chroma) / 6


def _from_hue(xp: Algebra, hue: Any, value: Any, chroma: Any) -> list[Any]:
    sixths = hue * 6
    ramps = [2 - abs(sixths - 3), abs(sixths - 2) - 1, abs(sixths - 4) - 1]
    return [value - chroma * xp.clip(ramp, 0, 1) for ramp in ramps]


@_per_pixel(RGBToHSV)
def _to_hsv(xp: Algebra, red: Any, green: Any, blue: Any) -> list[Any]:
    value, chroma = _value_and_chroma(xp, red, green, blue)
    hue = _hue(xp, red, green, blue, value, chroma)
    return [hue - xp.floor(hue), _ratio(xp, chroma, value), value]


@_per_pixel(HSVToRGB)
def _to_rgb(xp: Algebra, hue: Any, saturation: Any, value: Any) -> list[Any]:
    return _from_hue(xp, hue, value, saturation * value)


@_per_pixel(AdjustHue)
def _turn_hue(xp: Algebra, red: Any, green: Any, blue: Any, delta: Any) -> list[Any]:
    value, chroma = _value_and_chroma(xp, red, green, blue)
    hue = _hue(xp, red, green, blue, value, chroma) + delta
    return _from_hue(xp, hue - xp.floor(hue), value, chroma)


@_per_pixel(AdjustSaturation)
def _scale_saturation(xp: Algebra, red: Any, green: Any, blue: Any, scale: Any) -> list[Any]:
    value, chroma = _value_and_chroma(xp, red, green, blue)
    stretch = _ratio(xp, xp.clip(chroma * scale, 0, value), chroma)
    return [value - (value - channel) * stretch for channel in (red, green, blue)]


@AdjustContrastv2.kernel
def _contrast_kernel(images: Array, factor: Array) -> Array:
    *batch, height, width, depth = images.shape
    rows = elementwise.widened(images).reshape(*batch, height, width * depth)  # for long inner loops
    totals = rows.sum(-2).reshape(*batch, 1, width, depth).sum(-2, np.float64)
    mean = np.tile((totals / (height * width)).astype(rows.dtype), width)
    result = rows * factor
    result += mean * (1 - factor)
    return result.reshape(images.shape)


@AdjustContrastv2.composite
def _scale_contrast(images: Tensor, factor: Tensor) -> Tensor:
    wide = casts.widen(images)
    mean = reductions.reduce_mean(reductions.reduce_mean(wide, -3, keepdims=True), -2, keepdims=True)
    return casts.cast((wide - mean) * casts.cast(factor, wide.dtype) + mean, images.dtype)


def rgb_to_hsv(images: Any, name: str | None = None) -> Tensor:
    """Hue, saturation and value, each from 0 to 1, of floats from 0 to 1."""
    return RGBToHSV(images, name=name)


def hsv_to_rgb(images: Any, name: str | None = None) -> Tensor:
    """The inverse of `rgb_to_hsv`."""
    return HSVToRGB(images, name=name)


def _mixed(images: Any, matrix: Any) -> Tensor:
    images = convert_to_tensor(images)
    flat = matmul.matmul(
        shapes.reshape(images, [extents.product(shapes.dims(images)[:-1]) if images.ndim else -1, 3]),
        convert_to_tensor(matrix, images.dtype),
    )
    if images.ndim is None:
        return shapes.reshape(flat, joining.concat([shapes.shape(images)[:-1], [len(matrix[0])]], 0))
    return shapes.reshape(flat, [*shapes.dims(images)[:-1], len(matrix[0])])


def rgb_to_yiq(images: Any) -> Tensor:
    """NTSC's luma and two chroma channels, of floats from 0 to 1."""
    return _mixed(images, _YIQ)


def yiq_to_rgb(images: Any) -> Tensor:
    """The inverse of `rgb_to_yiq`."""
    return _mixed(images, _FROM_YIQ)


def rgb_to_yuv(images: Any) -> Tensor:
    """PAL's luma and two chroma channels, of floats from 0 to 1."""
    return _mixed(images, _YUV)


def yuv_to_rgb(images: Any) -> Tensor:
    """The inverse of `rgb_to_yuv`."""
    return _mixed(images, _FROM_YUV)


def rgb_to_grayscale(images: Any, name: str | None = None) -> Tensor:
    """The luma, as one channel of the same dtype."""
    return shapes.identity(_as_floats(images, lambda floats: _mixed(floats, _GREY), saturate=False), name)


def grayscale_to_rgb(images: Any, name: str | None = None) -> Tensor:
    """The one channel, three times."""
    images = convert_to_tensor(images)
    if images._shape is not None and (len(images._shape) < 2 or images._shape[-1] not in (1, None)):
        raise ValueError(f"A grey image's last axis must hold 1 channel, but the shape is {images.shape}.")
    if images._shape is not None and images._shape[-1] is None:
        images = shapes.ensure_shape(images, images._shape[:-1] + (1,))
    return joining.concat([images] * 3, -1, name)


@dispatch.elementwise()
def adjust_brightness(image: Any, delta: Any) -> Tensor:
    """`image` plus `delta`. Integer images take it on the scale from 0 to 1, and saturate."""
    return _as_floats(image, lambda floats: floats + casts.cast(delta, floats.dtype))


def adjust_contrast(images: Any, contrast_factor: Any) -> Tensor:
    """Each channel's distance from its mean, scaled by `contrast_factor`."""
    return _as_floats(images, lambda floats: AdjustContrastv2(floats, contrast_factor))


@dispatch.elementwise()
def adjust_gamma(image: Any, gamma: Any = 1, gain: Any = 1) -> Tensor:
    """`gain * image ** gamma`, on the scale from 0 to 1."""
    known = get_static_value(gamma)
    holds = convert_to_tensor(gamma) >= 0 if known is None else np.all(np.asarray(known) >= 0)
    layout.require(holds, "`gamma` cannot be negative.", gamma)
    return _as_floats(image, lambda floats: gain * floats**gamma)


def adjust_hue(image: Any, delta: Any, name: str | None = None) -> Tensor:
    """An RGB image with its hue turned by `delta`, from -1 to 1 whole turns."""
    known = get_static_value(delta)
    if known is not None and np.any(np.abs(known) > 1):
        raise ValueError(f"`delta` must be from -1 to 1, not {known}.")
    return _as_floats(image, lambda floats: AdjustHue(floats, delta, name=name))


def adjust_saturation(image: Any, saturation_factor: Any, name: str | None = None) -> Tensor:
    """An RGB image with its saturation scaled, and held between 0 and 1."""
    return _as_floats(image, lambda floats: AdjustSaturation(floats, saturation_factor, name=name))


def per_image_standardization(image: Any) -> Tensor:
    """Each image in float32, with mean 0 and variance 1. A flat image gives zeros."""
    image, axes = casts.cast(layout.as_images(image), dtypes.float32), [-3, -2, -1]
    count = casts.cast(extents.product([shapes.extent(image, axis) for axis in axes]), dtypes.float32)
    centred = image - reductions.reduce_mean(image, axes, keepdims=True)
    variance = reductions.reduce_mean(unary.square(centred), axes, keepdims=True)
    return centred / unary.sqrt(arithmetic.maximum(variance, 1 / count))

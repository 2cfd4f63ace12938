"""Random changes to images. Each draws the numbers that TensorFlow draws for the same seeds."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from headrace.core import dispatch, dtypes, errors
from headrace.core.context import context
from headrace.core.convert import convert_to_tensor
from headrace.core.static import static_value, value_as_shape
from headrace.core.tensor import Tensor
from headrace.ops import assertions, joining, random, reductions, shapes, slicing
from headrace.ops.comparison import SelectV2
from headrace.ops.image import codecs, colour, layout

Uniform = Callable[..., Tensor]  # takes a shape, and minval, maxval and dtype by keyword


def _stateful(seed: Any) -> Uniform:
    return functools.partial(random.uniform, seed=seed)


def _stateless(seed: Any) -> Uniform:
    return functools.partial(random.stateless_uniform, seed=seed)


def _flip(uniform: Uniform, image: Any, axis: int) -> Tensor:
    image = layout.image_or_batch(image)
    if image.ndim == 4:
        flips = shapes.reshape(uniform([shapes.extent(image, 0)]) > 0.5, [-1, 1, 1, 1])
    else:
        flips = uniform([]) < 0.5
        if context.graph is None:
            return joining.reverse(image, [axis]) if flips else image
    return SelectV2(flips, joining.reverse(image, [axis]), image)


def _crop(uniform: Uniform, value: Any, size: Any, name: str | None) -> Tensor:
    value, size = convert_to_tensor(value), convert_to_tensor(size, dtypes.int32)
    whole, problem = shapes.shape_of(value), "A random crop's `size` cannot exceed the shape"
    spare = whole - size
    known = static_value(spare)
    if known is None:
        assertions.assert_true(reductions.reduce_all(spare >= 0), [problem, size, whole], summarize=-1)
    elif known.min(initial=0) < 0:
        raise errors.InvalidArgumentError(None, None, f"{problem}: {value_as_shape(size)}, {value.shape}.")
    draws = uniform(shapes.shape_of(size), maxval=dtypes.int32.max, dtype=dtypes.int32)
    return slicing.slice(value, draws % (spare + 1), size, name)


def _within(uniform: Uniform, max_delta: float, most: float = float("inf")) -> Tensor:
    if not 0 <= max_delta <= most:
        raise ValueError(f"`max_delta` must be from 0 to {most}, not {max_delta}.")
    return uniform([], minval=-max_delta, maxval=max_delta)


def _factor(uniform: Uniform, lower: float, upper: float) -> Tensor:
    if not 0 <= lower < upper:
        raise ValueError(f"Expected 0 <= lower < upper, but they are {lower} and {upper}.")
    return uniform([], minval=lower, maxval=upper)


def _quality(uniform: Uniform, lowest: int, highest: int) -> Tensor:
    if not 0 <= lowest < highest <= 100:
        raise ValueError(
            f"Expected 0 <= min_jpeg_quality < max_jpeg_quality <= 100, not {lowest} and {highest}."
        )
    return uniform([], minval=lowest, maxval=highest, dtype=dtypes.int32)


def random_flip_left_right(image: Any, seed: Any = None) -> Tensor:
    """Each image, mirrored left to right half of the time."""
    return _flip(_stateful(seed), image, -2)


def stateless_random_flip_left_right(image: Any, seed: Any) -> Tensor:
    """`random_flip_left_right`, decided by a `seed` of two integers."""
    return _flip(_stateless(seed), image, -2)


def random_flip_up_down(image: Any, seed: Any = None) -> Tensor:
    """Each image, turned upside down half of the time."""
    return _flip(_stateful(seed), image, -3)


def stateless_random_flip_up_down(image: Any, seed: Any) -> Tensor:
    """`random_flip_up_down`, decided by a `seed` of two integers."""
    return _flip(_stateless(seed), image, -3)


def random_crop(value: Any, size: Any, seed: Any = None, name: str | None = None) -> Tensor:
    """A part of `value` of shape `size`, from a random place."""
    return _crop(_stateful(seed), value, size, name)


def stateless_random_crop(value: Any, size: Any, seed: Any, name: str | None = None) -> Tensor:
    """`random_crop`, decided by a `seed` of two integers."""
    return _crop(_stateless(seed), value, size, name)


@dispatch.elementwise()
def random_brightness(image: Any, max_delta: float, seed: Any = None) -> Tensor:
    """`adjust_brightness` by up to `max_delta` either way."""
    return colour.adjust_brightness(image, _within(_stateful(seed), max_delta))


@dispatch.elementwise()
def stateless_random_brightness(image: Any, max_delta: float, seed: Any) -> Tensor:
    """`random_brightness`, decided by a `seed` of two integers."""
    return colour.adjust_brightness(image, _within(_stateless(seed), max_delta))


def random_hue(image: Any, max_delta: float, seed: Any = None) -> Tensor:
    """`adjust_hue` by up to `max_delta` either way."""
    return colour.adjust_hue(image, _within(_stateful(seed), max_delta, 0.5))


def stateless_random_hue(image: Any, max_delta: float, seed: Any) -> Tensor:
    """`random_hue`, decided by a `seed` of two integers."""
    return colour.adjust_hue(image, _within(_stateless(seed), max_delta, 0.5))


def random_contrast(image: Any, lower: float, upper: float, seed: Any = None) -> Tensor:
    """`adjust_contrast` by a factor in [lower, upper)."""
    return colour.adjust_contrast(image, _factor(_stateful(seed), lower, upper))


def stateless_random_contrast(image: Any, lower: float, upper: float, seed: Any) -> Tensor:
    """`random_contrast`, decided by a `seed` of two integers."""
    return colour.adjust_contrast(image, _factor(_stateless(seed), lower, upper))


def random_saturation(image: Any, lower: float, upper: float, seed: Any = None) -> Tensor:
    """`adjust_saturation` by a factor in [lower, upper)."""
    return colour.adjust_saturation(image, _factor(_stateful(seed), lower, upper))


def stateless_random_saturation(image: Any, lower: float, upper: float, seed: Any = None) -> Tensor:
    """`random_saturation`, decided by a `seed` of two integers."""
    return colour.adjust_saturation(image, _factor(_stateless(seed), lower, upper))


def random_jpeg_quality(image: Any, min_jpeg_quality: int, max_jpeg_quality: int, seed: Any = None) -> Tensor:
    """`adjust_jpeg_quality` to a quality in [min_jpeg_quality, max_jpeg_quality)."""
    return codecs.adjust_jpeg_quality(image, _quality(_stateful(seed), min_jpeg_quality, max_jpeg_quality))


def stateless_random_jpeg_quality(
    image: Any, min_jpeg_quality: int, max_jpeg_quality: int, seed: Any
) -> Tensor:
    """`random_jpeg_quality`, decided by a `seed` of two integers."""
    return codecs.adjust_jpeg_quality(image, _quality(_stateless(seed), min_jpeg_quality, max_jpeg_quality))

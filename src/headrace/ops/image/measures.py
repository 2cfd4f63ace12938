"""Differences within an image, and the similarity of two."""

from __future__ import annotations

import math
from typing import Any

from headrace.core import dtypes, errors
from headrace.core.convert import convert_to_tensor
from headrace.core.shape import compatible
from headrace.core.tensor import Tensor
from headrace.ops import (
    activations,
    arithmetic,
    casts,
    convolution,
    creation,
    joining,
    pooling,
    reductions,
    shapes,
    unary,
)
from headrace.ops.image import colour, layout

_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)  # Wang, Simoncelli and Bovik, 2003


def _as_batch(image: Any) -> Tensor:
    image = convert_to_tensor(image)
    if image.ndim is None:
        return shapes.ensure_shape(image, [None] * 4)
    if image.ndim != 4:
        raise ValueError(f"Expected the axes [batch, height, width, channels], not shape {image.shape}.")
    return image


def total_variation(images: Any, name: str | None = None) -> Tensor:
    """For each image, the summed absolute differences between neighbouring pixels."""
    images = layout.image_or_batch(images)
    steps = images[..., 1:, :, :] - images[..., :-1, :, :], images[..., 1:, :] - images[..., :-1, :]
    down, across = (reductions.reduce_sum(unary.abs(step), [-3, -2, -1]) for step in steps)
    return arithmetic.add(down, across, name)


def image_gradients(image: Any) -> tuple[Tensor, Tensor]:
    """A batch's differences to the next row and to the next column. The last of each is zero."""
    image = _as_batch(image)
    down = joining.pad(image[:, 1:] - image[:, :-1], [[0, 0], [0, 1], [0, 0], [0, 0]])
    return down, joining.pad(image[:, :, 1:] - image[:, :, :-1], [[0, 0], [0, 0], [0, 1], [0, 0]])


def sobel_edges(image: Any) -> Tensor:
    """A batch's vertical and horizontal Sobel responses, on a new last axis."""
    padded = joining.pad(_as_batch(image), [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT")
    down, across = padded[:, 2:] - padded[:, :-2], padded[:, :, 2:] - padded[:, :, :-2]
    vertical = down[:, :, :-2] + 2 * down[:, :, 1:-1] + down[:, :, 2:]
    return joining.stack([vertical, across[:, :-2] + 2 * across[:, 1:-1] + across[:, 2:]], -1)


def _comparable(a: Any, b: Any, max_val: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Two images and the peak value, on one scale in float32."""
    a, b = layout.as_images(a), layout.as_images(b)
    if not compatible(a._shape and a._shape[-3:], b._shape and b._shape[-3:]):
        raise ValueError(f"Images of shapes {a.shape} and {b.shape} cannot be compared.")
    a, b, peak = (colour.convert_image_dtype(x, dtypes.float32) for x in (a, b, casts.cast(max_val, a.dtype)))
    return a, b, peak


def psnr(a: Any, b: Any, max_val: Any, name: str | None = None) -> Tensor:
    """Each pair of images' peak signal-to-noise ratio, in decibels."""
    a, b, peak = _comparable(a, b, max_val)
    noise = reductions.reduce_mean(unary.square(a - b), [-3, -2, -1])
    return arithmetic.multiply(2 * unary.log(peak) - unary.log(noise), 10 / math.log(10), name)


def _on_batch(images: Tensor, change: Any) -> Tensor:
    """Apply `change` to images with any leading axes, as one batch."""
    if images.ndim is None:
        sizes = shapes.shape(images)
        result = change(shapes.reshape(images, [-1, sizes[-3], sizes[-2], sizes[-1]]))
        return shapes.reshape(result, joining.concat([sizes[:-3], shapes.shape(result)[1:]], 0))
    *leading, height, width, depth = shapes.dims(images)
    result = change(shapes.reshape(images, [-1, height, width, depth]))
    return shapes.reshape(result, [*leading, *shapes.dims(result)[1:3], depth])


def _local_similarity(
    a: Tensor, b: Tensor, peak: Tensor, size: Any, sigma: Any, k1: float, k2: float
) -> tuple[Tensor, Tensor]:
    """Maps of how alike the luminance is, and the contrast and structure."""
    size = layout.as_extent(size)
    for extent in layout.height_and_width(a):
        problem = "At every scale, the images must be at least `filter_size` pixels high and wide."
        if (fits := extent >= size) is False:
            raise errors.InvalidArgumentError(None, None, f"{problem} Got {extent} and {size}.")
        layout.require(fits, problem, extent, size)
    offsets = casts.cast(2 * creation.range(size) - (size - 1), dtypes.float32) / 2
    bell = unary.exp(-0.5 * unary.square(offsets / casts.cast(sigma, dtypes.float32)))
    weights = (bell / reductions.reduce_sum(bell))[:, None, None] * creation.ones([shapes.extent(a, -1), 1])

    def blur(batch: Tensor) -> Tensor:
        for window in (weights[:, None], weights[None]):
            batch = convolution.depthwise_conv2d(batch, window, [1, 1, 1, 1], "VALID")
        return batch

    mean_a, mean_b, product, squares = (_on_batch(x, blur) for x in (a, b, a * b, a * a + b * b))
    cross, power = 2 * mean_a * mean_b, unary.square(mean_a) + unary.square(mean_b)
    c1, c2 = unary.square(k1 * peak), unary.square(k2 * peak)
    return (cross + c1) / (power + c1), (2 * product - cross + c2) / (squares - power + c2)


def ssim(
    img1: Any,
    img2: Any,
    max_val: Any,
    filter_size: Any = 11,
    filter_sigma: Any = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    return_index_map: bool = False,
) -> Tensor:
    """Each pair of images' structural similarity, which is 1 if they are equal; or a map of it."""
    a, b, peak = _comparable(img1, img2, max_val)
    luminance, structure = _local_similarity(a, b, peak, filter_size, filter_sigma, k1, k2)
    return reductions.reduce_mean(luminance * structure, -1 if return_index_map else [-3, -2, -1])


def _halved(batch: Tensor) -> Tensor:
    return pooling.avg_pool2d(batch, 2, 2, "SAME")


def ssim_multiscale(
    img1: Any,
    img2: Any,
    max_val: Any,
    power_factors: Any = _SCALE_WEIGHTS,
    filter_size: Any = 11,
    filter_sigma: Any = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
) -> Tensor:
    """`ssim` over successively halved images, with one of `power_factors` as the weight of each scale."""
    a, b, peak = _comparable(img1, img2, max_val)
    scores = []
    for scale in range(len(power_factors)):
        if scale:
            a, b = _on_batch(a, _halved), _on_batch(b, _halved)
        luminance, structure = _local_similarity(a, b, peak, filter_size, filter_sigma, k1, k2)
        local = luminance * structure if scale == len(power_factors) - 1 else structure
        scores.append(activations.relu(reductions.reduce_mean(local, [-3, -2])))
    return reductions.reduce_mean(reductions.reduce_prod(joining.stack(scores, -1) ** power_factors, -1), -1)

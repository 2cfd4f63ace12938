"""A window of each image in a batch, at a place of its own."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, casts, creation, random, reductions, shapes
from headrace.ops.comparison import SelectV2
from headrace.ops.image import layout, warping


def _noise(images: Tensor, shape: Tensor, kind: str) -> Any:
    if kind == "zero":
        return 0.0
    if kind not in ("uniform", "gaussian"):
        raise ValueError(f"`noise` must be 'uniform', 'gaussian' or 'zero', not {kind!r}.")
    axes = [1, 2, 3] if kind == "uniform" else [1, 2]
    low, high = reductions.reduce_min(images, axes, True), reductions.reduce_max(images, axes, True)
    if kind == "uniform":
        return low + (high - low) * random.uniform(shape)
    mean, spread = reductions.reduce_mean(images, axes, True), reductions.reduce_std(images, axes, True)
    return arithmetic.minimum(arithmetic.maximum(mean + spread * random.normal(shape), low), high)


def extract_glimpse(
    input: Any,
    size: Any,
    offsets: Any,
    centered: bool = True,
    normalized: bool = True,
    noise: str = "uniform",
    name: str | None = None,
) -> Tensor:
    """A window of `size` from each image, at its [y, x] in `offsets`. Beyond the edges there is noise.

    Offsets place the window's top left corner: in fractions of the image if `normalized`, and from its
    middle if `centered`. With both, they place the window's middle, and run from -1 to 1.
    """
    images = shapes.ensure_shape(convert_to_tensor(input, dtypes.float32), [None] * 4)
    size = shapes.ensure_shape(convert_to_tensor(size, dtypes.int32), [2])
    offsets = shapes.ensure_shape(convert_to_tensor(offsets, dtypes.float32), [images.shape[0], 2])

    def positions(axis: int, whole: Any) -> Tensor:
        start, whole = offsets[:, axis], casts.cast(whole, dtypes.float32)
        if normalized:
            start = start * whole
        if centered and normalized:
            start = start / 2 + whole / 2 - casts.cast(size[axis], dtypes.float32) / 2
        elif centered:
            start = start + whole / 2
        return casts.cast(
            casts.cast(start, dtypes.int32)[:, None] + creation.range(size[axis]), dtypes.float32
        )

    height, width = layout.height_and_width(images)
    y, x = positions(0, height)[:, :, None], positions(1, width)[:, None]
    pixels = warping.Pixels(images)
    seen = pixels.read(pixels.row(y), pixels.column(x))
    inside = pixels.has_row(y) & pixels.has_column(x)
    return SelectV2(inside[..., None], seen, _noise(images, shapes.shape_of(seen), noise), name=name)

"""tf.image.resize and its relatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.shape import compatible
from headrace.core.static import value_as_shape
from headrace.core.tensor import Tensor
from headrace.ops import (
    arithmetic,
    casts,
    control_flow,
    creation,
    extents,
    joining,
    shapes,
    tensor_array,
    unary,
)
from headrace.ops.image import geometry, layout, resample
from headrace.ops.ragged.tensor import is_ragged

Resizer = Callable[[Tensor, Tensor], Tensor]  # from a batch and a size

_ANTIALIASED = {"bilinear": "triangle", "bicubic": "keyscubic"}
_ON_A_GRID = {
    "bilinear": resample.ResizeBilinear,
    "bicubic": resample.ResizeBicubic,
    "nearest": resample.ResizeNearestNeighbor,
}
_FILTERED = ("lanczos3", "lanczos5", "gaussian", "mitchellcubic")


class ResizeMethod:
    """The names of the ways to resize."""

    BILINEAR = "bilinear"
    NEAREST_NEIGHBOR = "nearest"
    BICUBIC = "bicubic"
    AREA = "area"
    LANCZOS3 = "lanczos3"
    LANCZOS5 = "lanczos5"
    GAUSSIAN = "gaussian"
    MITCHELLCUBIC = "mitchellcubic"


def _resizer(method: str, antialias: bool, name: str | None = None) -> Resizer:
    def filtered(images: Tensor, size: Tensor) -> Tensor:
        scale = casts.cast(size, dtypes.float32) / _float_size(images)
        attrs = {"kernel_type": _ANTIALIASED.get(method, method), "antialias": bool(antialias)}
        return resample.ScaleAndTranslate(images, size, scale, [0.0, 0.0], name=name, **attrs)

    if method in _FILTERED or (antialias and method in _ANTIALIASED):
        return filtered
    if method in _ON_A_GRID:
        return lambda images, size: _ON_A_GRID[method](images, size, half_pixel_centers=True, name=name)
    if method == "area":
        return lambda images, size: resample.ResizeArea(images, size, name=name)
    raise ValueError(f"`method` must be one of {[*_ON_A_GRID, 'area', *_FILTERED]}, not {method!r}.")


def _float_size(images: Tensor) -> Tensor:
    return casts.cast(joining.stack(layout.height_and_width(images)), dtypes.float32)


def _resize_ragged(resizer: Resizer, images: Any, size: Any) -> Tensor:
    """A dense batch, from a ragged one whose images differ in size."""
    if images.shape.rank != 4:
        raise ValueError(f"A ragged batch of images must have rank 4, not shape {images.shape}.")
    count, size = casts.cast(images.nrows(), dtypes.int32), convert_to_tensor(size, dtypes.int32)
    blank = resize_by(resizer, creation.zeros([1, 1, images.shape[3] or 1], images.dtype), size)
    shape = [*blank.shape[:2], images.shape[3]]

    def resize_next(index: Tensor, done: Any) -> tuple[Tensor, Any]:
        image = images[index]
        return index + 1, done.write(
            index, resize_by(resizer, image.to_tensor() if is_ragged(image) else image, size)
        )

    start = convert_to_tensor(0), tensor_array.TensorArray(blank.dtype, count, element_shape=shape)
    resized = control_flow.while_loop(lambda index, _: index < count, resize_next, start)[1].stack()
    return shapes.ensure_shape(resized, [images.shape[0], *shape])


def resize_by(resizer: Resizer, images: Any, size: Any, preserve_aspect_ratio: bool = False) -> Tensor:
    """Apply `resizer` to an image or a batch."""
    if is_ragged(images):
        if preserve_aspect_ratio:
            raise ValueError(
                "A ragged batch cannot be resized with `preserve_aspect_ratio`. Resize each image."
            )
        return _resize_ragged(resizer, images, size)
    images = convert_to_tensor(images)
    if images.ndim is None:
        raise ValueError(
            "The images to resize have no known rank. If they come from tf.io.decode_image, pass it "
            "expand_animations=False; else use tf.ensure_shape."
        )
    images = layout.image_or_batch(images)
    try:
        size = convert_to_tensor(extents.index_tensor(size), dtypes.int32)
    except (TypeError, ValueError):
        raise ValueError(f"`size` must be two int32 values, a height and a width, not {size!r}.") from None
    if not compatible(size._shape, (2,)):
        raise ValueError(f"`size` must be a height and a width, but has shape {size.shape}.")
    known = value_as_shape(size) or ()
    if any(each is not None and each < 0 for each in known):
        raise ValueError(f"`size` must be positive, but is {list(known)}.")
    if preserve_aspect_ratio:
        current = _float_size(images)
        scales = casts.cast(size, dtypes.float32) / current
        fitting = unary.round(arithmetic.minimum(scales[0], scales[1]) * current)
        size = arithmetic.maximum(casts.cast(fitting, dtypes.int32), 1)
    if images.ndim == 4:
        return resizer(images, size)
    return shapes.squeeze(resizer(shapes.expand_dims(images, 0), size), [0])


def resize(
    images: Any,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """An image or a batch at the [height, width] `size`, in float32 unless `method` is "nearest".

    With `preserve_aspect_ratio`, the result is the largest that fits in `size`. `antialias` widens
    the filter when shrinking, so that every input pixel counts.
    """
    return resize_by(_resizer(method, antialias, name), images, size, preserve_aspect_ratio)


def letterbox(resizer: Resizer, image: Any, target_height: Any, target_width: Any) -> Tensor:
    """Apply `resizer` to fit the target without distortion, and centre the result on zeros."""
    image = layout.image_or_batch(image)
    height, width = layout.as_extent(target_height), layout.as_extent(target_width)
    layout.require((height > 0) & (width > 0), "The target height and width must be positive.", height, width)
    current, target = _float_size(image), casts.cast(joining.stack([height, width]), dtypes.float32)
    ratios = current / target
    fitting = current / arithmetic.maximum(ratios[0], ratios[1])
    margin = casts.cast((target - fitting) / 2, dtypes.int32)
    resized = resize_by(resizer, image, arithmetic.maximum(casts.cast(fitting, dtypes.int32), 1))
    return geometry.pad_to_bounding_box(resized, margin[0], margin[1], height, width)


def resize_with_pad(
    image: Any, target_height: Any, target_width: Any, method: str = "bilinear", antialias: bool = False
) -> Tensor:
    """`image` resized to fit the target without distortion, and centred on zeros."""
    return letterbox(_resizer(method, antialias), image, target_height, target_width)

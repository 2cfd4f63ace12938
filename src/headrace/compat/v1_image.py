"""TensorFlow 1's resizing, which puts the first pixels' centres together instead of the images' edges."""

from __future__ import annotations

from typing import Any

from headrace.core.static import value_as_shape
from headrace.core.tensor import Tensor
from headrace.ops.image import resample, resizing


class ResizeMethod:
    """The numbers of the ways to resize."""

    BILINEAR = 0
    NEAREST_NEIGHBOR = 1
    BICUBIC = 2
    AREA = 3


_OPS = {
    0: resample.ResizeBilinear,
    1: resample.ResizeNearestNeighbor,
    2: resample.ResizeBicubic,
    3: resample.ResizeArea,
}
_NUMBERS = {"bilinear": 0, "nearest": 1, "bicubic": 2, "area": 3}


def _resizer(method: Any, align_corners: bool, name: str | None = None) -> resizing.Resizer:
    op = _OPS.get(_NUMBERS.get(method, method))
    if op is None:
        raise ValueError(f"`method` must be one of {list(_NUMBERS)} or its number, not {method!r}.")
    return lambda images, size: op(images, size, align_corners=align_corners, name=name)


def resize(
    images: Any,
    size: Any,
    method: Any = 0,
    align_corners: bool = False,
    preserve_aspect_ratio: bool = False,
    name: str | None = None,
) -> Tensor:
    """An image or a batch at the [height, width] `size`. One known to have that size keeps its dtype."""
    resizer = _resizer(method, align_corners, name)

    def unless_that_size(batch: Tensor, size: Tensor) -> Tensor:
        wanted: Any = value_as_shape(size)
        return batch if None not in wanted and wanted == tuple(batch.shape[1:3]) else resizer(batch, size)

    return resizing.resize_by(unless_that_size, images, size, preserve_aspect_ratio)


def resize_image_with_pad(
    image: Any, target_height: Any, target_width: Any, method: Any = 0, align_corners: bool = False
) -> Tensor:
    """`image` resized to fit the target without distortion, and centred on zeros."""
    return resizing.letterbox(
        lambda batch, size: resize(batch, size, method, align_corners), image, target_height, target_width
    )


def resize_area(images: Any, size: Any, align_corners: bool = False, name: str | None = None) -> Tensor:
    """A batch resized by averaging the pixels that each new one covers."""
    return resample.ResizeArea(images, size, align_corners=align_corners, name=name)


def resize_bilinear(
    images: Any,
    size: Any,
    align_corners: bool = False,
    name: str | None = None,
    half_pixel_centers: bool = False,
) -> Tensor:
    """A batch resized by linear interpolation."""
    return resample.ResizeBilinear(
        images, size, align_corners=align_corners, half_pixel_centers=half_pixel_centers, name=name
    )


def resize_bicubic(
    images: Any,
    size: Any,
    align_corners: bool = False,
    name: str | None = None,
    half_pixel_centers: bool = False,
) -> Tensor:
    """A batch resized by cubic interpolation."""
    return resample.ResizeBicubic(
        images, size, align_corners=align_corners, half_pixel_centers=half_pixel_centers, name=name
    )


def resize_nearest_neighbor(
    images: Any,
    size: Any,
    align_corners: bool = False,
    name: str | None = None,
    half_pixel_centers: bool = False,
) -> Tensor:
    """A batch resized by taking the nearest pixel."""
    return resample.ResizeNearestNeighbor(
        images, size, align_corners=align_corners, half_pixel_centers=half_pixel_centers, name=name
    )

"""Flips, turns, crops, pads and patches: ops that move pixels without changing them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.errors import NotKnown
from headrace.core.op import REQUIRED, Call, Op
from headrace.core.shape import Shape, is_static
from headrace.core.static import get_static_value
from headrace.core.tensor import Tensor
from headrace.ops import (
    arithmetic,
    casts,
    control_flow,
    creation,
    extents,
    joining,
    segments,
    shapes,
    slicing,
    sliding,
    windows,
)
from headrace.ops.image import layout

ExtractImagePatches = Op(
    "ExtractImagePatches(images: T) -> patches: T",
    attrs={"ksizes": REQUIRED, "strides": REQUIRED, "rates": REQUIRED, "padding": REQUIRED},
    T=dtypes.REAL | dtypes.BOOL,
)


def flip_left_right(image: Any) -> Tensor:
    """An image or a batch, with its columns in reverse order."""
    return joining.reverse(layout.as_images(image), [-2])


def flip_up_down(image: Any) -> Tensor:
    """An image or a batch, with its rows in reverse order."""
    return joining.reverse(layout.as_images(image), [-3])


def transpose(image: Any, name: str | None = None) -> Tensor:
    """An image or a batch, with rows and columns exchanged."""
    image = layout.image_or_batch(image)
    return shapes.transpose(image, [1, 0, 2] if image.ndim == 3 else [0, 2, 1, 3], name=name)


def rot90(image: Any, k: Any = 1, name: str | None = None) -> Tensor:
    """An image or a batch, turned anticlockwise by `k` quarter turns."""
    image, k = layout.image_or_batch(image), layout.as_extent(k)
    turns = [
        lambda: shapes.identity(image, name),
        lambda: transpose(flip_left_right(image), name),
        lambda: joining.reverse(image, [-3, -2], name),
        lambda: transpose(flip_up_down(image), name),
    ]
    return control_flow.switch_case(k % 4, turns) if isinstance(k, Tensor) else turns[k % 4]()


def _with_size(images: Tensor, height: Any, width: Any) -> Tensor:
    """`images`, whose static shape learns what is static of `height` and `width`."""
    if is_static(images._shape):
        return images
    *batch, _, _, depth = images.shape
    size = [None if isinstance(each, Tensor) else each for each in (height, width)]
    return shapes.ensure_shape(images, [*batch, *size, depth])


def _check_box(inner: Sequence[Any], offsets: Sequence[Any], outer: Sequence[Any], problem: str) -> None:
    for size, offset, room in zip(inner, offsets, outer):
        layout.require(offset >= 0, "Offsets cannot be negative.", offset)
        layout.require(size > 0, "Heights and widths must be positive.", size)
        layout.require(offset + size <= room, problem, offset, size, room)


def crop_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """The part of an image or a batch that has the target size and starts at the offsets."""
    image = layout.image_or_batch(image)
    top, left, height, width = map(
        layout.as_extent, (offset_height, offset_width, target_height, target_width)
    )
    problem = "A crop's offset plus its size cannot exceed the image's size."
    _check_box((height, width), (top, left), layout.height_and_width(image), problem)
    *batch, _, _, depth = shapes.dims(image)
    return slicing.slice(image, [0] * len(batch) + [top, left, 0], [*batch, height, width, depth])


def pad_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """Zeros of the target size, with an image or a batch placed at the offsets."""
    image = layout.image_or_batch(image)
    top, left, height, width = map(
        layout.as_extent, (offset_height, offset_width, target_height, target_width)
    )
    *batch, rows, columns, _ = shapes.dims(image)
    problem = "An image's offset plus its size cannot exceed the target size."
    _check_box((rows, columns), (top, left), (height, width), problem)
    amounts = [[0, 0]] * len(batch) + [[top, height - rows - top], [left, width - columns - left], [0, 0]]
    return _with_size(joining.pad(image, amounts), height, width)


def _smaller(a: Any, b: Any) -> Any:
    return arithmetic.minimum(a, b) if isinstance(a, Tensor) or isinstance(b, Tensor) else min(a, b)


def resize_with_crop_or_pad(image: Any, target_height: Any, target_width: Any) -> Tensor:
    """An image or a batch, brought to the target size by cutting it or adding zeros, evenly on both sides."""
    image = layout.image_or_batch(image)
    height, width = layout.as_extent(target_height), layout.as_extent(target_width)
    rows, columns = layout.height_and_width(image)
    kept_rows, kept_columns = _smaller(rows, height), _smaller(columns, width)
    top, left = (rows - kept_rows) // 2, (columns - kept_columns) // 2
    kept = crop_to_bounding_box(image, top, left, kept_rows, kept_columns)
    return pad_to_bounding_box(kept, (height - kept_rows) // 2, (width - kept_columns) // 2, height, width)


def central_crop(image: Any, central_fraction: Any) -> Tensor:
    """The middle of an image or a batch: about `central_fraction` of its height and of its width."""
    image, known = layout.image_or_batch(image), get_static_value(central_fraction)
    fraction = casts.cast(central_fraction, dtypes.float64) if known is None else float(known)
    layout.require((fraction > 0) & (fraction <= 1), "`central_fraction` must be in (0, 1].", fraction)

    def margin(size: Any) -> Any:
        if isinstance(size, Tensor) or known is None:
            # As in TensorFlow, a Python fraction passes through float32 here, which can move an edge.
            size, share = (casts.cast(convert_to_tensor(x), dtypes.float64) for x in (size, central_fraction))
            return casts.cast((size - size * share) / 2, dtypes.int32)
        return int((size - size * fraction) / 2)

    rows, columns = layout.height_and_width(image)
    top, left = margin(rows), margin(columns)
    return crop_to_bounding_box(image, top, left, rows - 2 * top, columns - 2 * left)


def _patch_grid(
    ksizes: Any, strides: Any, rates: Any, padding: str
) -> tuple[sliding.Sliding, tuple[int, ...]]:
    return sliding.read(2, strides, padding, dilations=rates), sliding.spatial_part("sizes", ksizes, 2, False)


@ExtractImagePatches.shape
def _patches_shape(images: Tensor, **attrs: Any) -> Shape:
    grid, window = _patch_grid(**attrs)
    count, size, depth = grid.split(images._shape, "`images`")
    return grid.join(count, grid.places(size, window), extents.known_product([*window, depth]))


@ExtractImagePatches.composite
def _patches(images: Tensor, **attrs: Any) -> Tensor:
    if not is_static(images._shape):
        raise NotKnown(f"The shape of {images!r} must be known while tracing.")
    grid, window = _patch_grid(**attrs)
    numbers = casts.cast(images, dtypes.uint8) if images.dtype.is_bool else images
    unfolded = windows.Windows(numbers, window=window, **grid.steps(images._shape, window))
    return casts.cast(shapes.reshape(unfolded, _patches_shape(images, **attrs)), images.dtype)


@ExtractImagePatches.gradient
def _patches_gradient(call: Call, cotangent: Tensor) -> list[Tensor]:
    (images,) = call.inputs
    grid, window = _patch_grid(**call.attrs)
    if is_static(shape := images._shape):
        unfolded = shapes.reshape(cotangent, [shape[0], *grid.places(shape[1:3], window), *window, shape[3]])
        return [windows.OverlapAdd(unfolded, shape=shape, **grid.steps(shape, window))]
    # The patches of the elements' numbers, counted from one, say where each cotangent belongs.
    sizes, count = shapes.shape(images), shapes.size(images)
    owners = ExtractImagePatches(shapes.reshape(creation.range(1, count + 1), sizes), **call.attrs) - 1
    return [shapes.reshape(segments.unsorted_segment_sum(cotangent, owners, count), sizes)]


def extract_patches(
    images: Any, sizes: Any, strides: Any, rates: Any, padding: str, name: str | None = None
) -> Tensor:
    """Windows of a batch, each flattened into the last axis. The three lists are [1, rows, columns, 1]."""
    sizes, strides, rates = (tuple(map(int, each)) for each in (sizes, strides, rates))
    images = convert_to_tensor(images)
    return ExtractImagePatches(images, ksizes=sizes, strides=strides, rates=rates, padding=padding, name=name)

"""Ops that move blocks of an image's spatial axes into its channels or its batch, and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import ANY, INDEX
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Call, Op
from headrace.core.shape import Shape
from headrace.core.static import require_value
from headrace.core.tensor import Tensor
from headrace.ops import creation, extents, joining, shapes

_DEPTH: dict[str, Any] = {"attrs": {"block_size": REQUIRED, "data_format": "NHWC"}, "T": ANY}
SpaceToDepth = Op("SpaceToDepth(input: T) -> output: T", **_DEPTH)
DepthToSpace = Op("DepthToSpace(input: T) -> output: T", **_DEPTH)
SpaceToDepth.gradient(lambda call, cotangent: [DepthToSpace(cotangent, **call.attrs)])
DepthToSpace.gradient(lambda call, cotangent: [SpaceToDepth(cotangent, **call.attrs)])


def _divided(size: Any, block: int | None, what: str) -> Any:
    if size is None or block is None:
        return None
    if not isinstance(size, Tensor) and size % block:
        raise Invalid(f"{what}, {size}, is not a multiple of {block}.")
    return size // block


def _image_sizes(x: Tensor, block_size: int, data_format: str) -> list[Any]:
    """The batch, height, width and channels of `x`."""
    if data_format not in ("NHWC", "NCHW"):
        raise Invalid(f"`data_format` must be 'NHWC' or 'NCHW', not {data_format!r}.")
    if block_size < 2:
        raise Invalid(f"`block_size` must be at least 2, not {block_size}.")
    if x.ndim not in (4, None):
        raise Invalid(f"the input must be a batch of images, of rank 4, but has shape {x.shape}.")
    sizes = shapes.dims(shapes.ensure_shape(x, [None] * 4) if x.ndim is None else x)
    return [sizes[data_format.index(letter)] for letter in "NHWC"]


def _regrouped(x: Tensor, sizes: dict[str, Any], source: Sequence[str], target: Sequence[str]) -> Tensor:
    """Each axis of `x` is the product of the letters in `source`; those of the result follow `target`."""
    before, after = "".join(source), "".join(target)
    split = shapes.reshape(x, [sizes[letter] for letter in before])
    moved = shapes.transpose(split, [before.index(letter) for letter in after])
    return shapes.reshape(moved, [extents.product([sizes[letter] for letter in axis]) for axis in target])


# h and w count blocks, and y and x count within one.
_IN_SPACE = {"NHWC": ("n", "hy", "wx", "c"), "NCHW": ("n", "c", "hy", "wx")}
_IN_DEPTH = {"NHWC": ("n", "h", "w", "yxc"), "NCHW": ("n", "yxc", "h", "w")}


@SpaceToDepth.composite
def _space_to_depth_body(x: Tensor, block_size: int, data_format: str) -> Tensor:
    batch, height, width, channels = _image_sizes(x, block_size, data_format)
    rows, columns = _divided(height, block_size, "the height"), _divided(width, block_size, "the width")
    sizes = {"n": batch, "h": rows, "w": columns, "y": block_size, "x": block_size, "c": channels}
    return _regrouped(x, sizes, _IN_SPACE[data_format], _IN_DEPTH[data_format])


@DepthToSpace.composite
def _depth_to_space_body(x: Tensor, block_size: int, data_format: str) -> Tensor:
    batch, height, width, depth = _image_sizes(x, block_size, data_format)
    channels = _divided(depth, block_size**2, "the number of channels")
    sizes = {"n": batch, "h": height, "w": width, "y": block_size, "x": block_size, "c": channels}
    return _regrouped(x, sizes, _IN_DEPTH[data_format], _IN_SPACE[data_format])


def space_to_depth(input: Any, block_size: int, data_format: str = "NHWC", name: str | None = None) -> Tensor:
    """Images in which each square block of pixels has become one pixel with more channels."""
    return SpaceToDepth(input, block_size=int(block_size), data_format=data_format, name=name)


def depth_to_space(input: Any, block_size: int, data_format: str = "NHWC", name: str | None = None) -> Tensor:
    """Images in which the channels of each pixel are spread over a square block of pixels."""
    return DepthToSpace(input, block_size=int(block_size), data_format=data_format, name=name)


SpaceToBatchND = Op(
    "SpaceToBatchND(input: T, block_shape: Tblock_shape, paddings: Tpaddings) -> output: T",
    T=ANY,
    Tblock_shape=INDEX,
    Tpaddings=INDEX,
)
BatchToSpaceND = Op(
    "BatchToSpaceND(input: T, block_shape: Tblock_shape, crops: Tcrops) -> output: T",
    T=ANY,
    Tblock_shape=INDEX,
    Tcrops=INDEX,
)


def _spatial_axes(x: Tensor, block_shape: Tensor, margins: Tensor, name: str) -> list[Any] | None:
    """The size, block and total margin of each spatial axis, as far as they are known."""
    blocks = extents.known_vector(block_shape, "block_shape")
    pairs = extents.known_pairs(margins, name, None if blocks is None else len(blocks))
    if blocks is None or pairs is None or x._shape is None:
        return None
    if any(block is not None and block < 1 for block in blocks):
        raise Invalid(f"`block_shape` must be positive, but is {list(blocks)}.")
    if len(x._shape) <= len(blocks):
        raise Invalid(f"the shape {x.shape} lacks a batch axis and {len(blocks)} spatial axes.")
    return list(zip(x._shape[1:], blocks, map(extents.known_sum, pairs)))


@SpaceToBatchND.shape
def _space_to_batch_shape(x: Any, block_shape: Tensor, paddings: Tensor) -> Shape:
    axes = _spatial_axes(x, block_shape, paddings, "paddings")
    if axes is None:
        return x._shape and (None,) * x.ndim
    batch = extents.known_product([x._shape[0], *(block for _, block, _ in axes)])
    spatial = [_divided(extents.known_sum([size, pad]), block, "a padded size") for size, block, pad in axes]
    return (batch, *spatial, *x._shape[len(axes) + 1 :])


@BatchToSpaceND.shape
def _batch_to_space_shape(x: Any, block_shape: Tensor, crops: Tensor) -> Shape:
    axes = _spatial_axes(x, block_shape, crops, "crops")
    if axes is None:
        return x._shape and (None,) * x.ndim
    batch = _divided(x._shape[0], extents.known_product([block for _, block, _ in axes]), "the batch size")
    spatial = [None if None in (size, block, crop) else size * block - crop for size, block, crop in axes]
    extents.check_sizes(spatial, "the cropped shape")
    return (batch, *spatial, *x._shape[len(axes) + 1 :])


def _blocks_first(count: int, rank: int) -> list[int]:
    """From [batch, size 0, block 0, size 1, block 1, ..., rest] to [blocks, batch, sizes, rest]."""
    return [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, rank + count)]


@SpaceToBatchND.composite
def _space_to_batch_body(x: Tensor, block_shape: Tensor, paddings: Tensor) -> Tensor:
    blocks = require_value(block_shape)
    batch, *sizes = shapes.dims(x)
    rest = sizes[len(blocks) :]
    padded = joining.pad(x, [[0, 0], *require_value(paddings), *[[0, 0]] * len(rest)])
    spatial = [size // block for size, block in zip(shapes.dims(padded)[1:], blocks)]
    split = shapes.reshape(padded, [batch, *(n for pair in zip(spatial, blocks) for n in pair), *rest])
    moved = shapes.transpose(split, _blocks_first(len(blocks), len(sizes) + 1))
    return shapes.reshape(moved, [extents.product([batch, *blocks]), *spatial, *rest])


@BatchToSpaceND.composite
def _batch_to_space_body(x: Tensor, block_shape: Tensor, crops: Tensor) -> Tensor:
    blocks = require_value(block_shape)
    total, *sizes = shapes.dims(x)
    batch = total // extents.product(blocks)
    order = _blocks_first(len(blocks), len(sizes) + 1)
    moved = shapes.transpose(shapes.reshape(x, [*blocks, batch, *sizes]), shapes.invert_permutation(order))
    spatial = [size * block for size, block in zip(sizes, blocks)]
    whole = shapes.reshape(moved, [batch, *spatial, *sizes[len(blocks) :]])
    kept = [slice(before, size - after) for size, (before, after) in zip(spatial, require_value(crops))]
    return whole[:, *kept]


@SpaceToBatchND.gradient
def _space_to_batch_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    return [BatchToSpaceND(cotangent, *call.inputs[1:]), None, None]


@BatchToSpaceND.gradient
def _batch_to_space_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    return [SpaceToBatchND(cotangent, *call.inputs[1:]), None, None]


def space_to_batch(input: Any, block_shape: Any, paddings: Any, name: str | None = None) -> Tensor:
    """`input` padded, and then with each position within a spatial block moved to a batch of its own."""
    return SpaceToBatchND(input, block_shape, paddings, name=name)


def batch_to_space(input: Any, block_shape: Any, crops: Any, name: str | None = None) -> Tensor:
    """The inverse of `space_to_batch`. A single block size stands for a square block."""
    if isinstance(block_shape, int):
        block_shape = [block_shape, block_shape]
    return BatchToSpaceND(input, block_shape, crops, name=name)


def required_space_to_batch_paddings(
    input_shape: Any, block_shape: Any, base_paddings: Any = None, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The least paddings beyond `base_paddings` that fit whole blocks, and the crops that undo the excess."""
    sizes, blocks = convert_to_tensor(input_shape, dtypes.int32), convert_to_tensor(block_shape, dtypes.int32)
    blocks.shape.assert_has_rank(1)
    blocks.shape.assert_is_fully_defined()
    sizes.shape.assert_is_compatible_with(blocks.shape)
    base = creation.zeros([blocks.shape[0], 2], dtypes.int32)
    if base_paddings is not None:
        base = convert_to_tensor(base_paddings, dtypes.int32)
        base.shape.assert_is_compatible_with([blocks.shape[0], 2])
    excess = -(sizes + base[:, 0] + base[:, 1]) % blocks
    crops = joining.stack([creation.zeros_like(excess), excess], 1)
    return shapes.identity(base + crops, name), crops

"""Ops that join tensors, split them, and repeat, pad or reorder them along their axes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dispatch, dtypes, errors
from headrace.core.context import OPERATORS, context
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import ANY, INDEX
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Call, Op
from headrace.core.shape import Shape, compatible, merge
from headrace.core.static import normalize_axis, partial_value, require_rank, require_value, static_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import creation, extents, gather, padding, reductions, scans, segments, shapes, slicing

ConcatV2 = Op(
    "ConcatV2(values: T[], axis: Tidx) -> output: T",
    kernel_validates=True,
    rearranges=True,
    T=ANY,
    Tidx=INDEX,
)
_MANY, _SHORT_ROW = 1 << 14, 16


@ConcatV2.kernel
def _concat_kernel(*inputs: Array) -> Array:
    parts, axis = inputs[:-1], inputs[-1].item()
    first = parts[0]
    if first.size < _MANY or axis not in (-1, first.ndim - 1) or first.dtype.hasobject:
        return np.concatenate(parts, axis)
    rows = first.shape[:-1]
    if not all(x.ndim and x.shape[:-1] == rows and 0 < x.shape[-1] <= _SHORT_ROW for x in parts):
        return np.concatenate(parts, axis)
    # NumPy is slow over short rows, such as a pixel's channels, unless each passes for one element.
    result, start = np.empty((*rows, sum(x.shape[-1] for x in parts)), first.dtype), 0
    for x in parts:
        row, end = f"V{x.shape[-1] * x.itemsize}", start + x.shape[-1]
        result[..., start:end].view(row)[...] = np.ascontiguousarray(x).view(row)
        start = end
    return result


def _merged(candidates: Sequence[Shape], values: Sequence[Tensor], rule: str) -> Shape:
    """All that `candidates`, which stand for `values` and must agree, know together."""
    result: Shape = None
    for position, shape in enumerate(candidates):
        if not compatible(result, shape):
            raise Invalid(
                f"{rule}, but tensor {position} has {values[position].shape} after {values[0].shape}."
            )
        result = merge(result, shape)
    return result


@ConcatV2.shape
def _concat_shape(*inputs: Tensor) -> Shape:
    values, axis = inputs[:-1], extents.known_scalar(inputs[-1], "axis")
    if not values:
        raise Invalid("there are no tensors to join.")
    blank = _merged([x._shape and (None,) * len(x._shape) for x in values], values, "ranks must be equal")
    if blank == ():
        raise Invalid("scalars have no axis to be joined along. Use tf.stack.")
    if blank is None or axis is None:
        return blank
    axis = normalize_axis(axis, len(blank))
    known = [x._shape or blank for x in values]
    others = [extents.replaced(shape, axis, None) for shape in known]
    common = _merged(others, values, f"shapes may differ only along axis {axis}") or ()
    return extents.replaced(common, axis, extents.known_sum([shape[axis] for shape in known]))


@ConcatV2.gradient
def _concat_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    *values, axis = call.inputs
    known = extents.known_scalar(axis, "axis")
    along = extents.as_index(axis, dtypes.int32) if known is None else known
    return [*split(cotangent, [shapes.extent(x, along) for x in values], along), None]


def concat(values: Any, axis: Any, name: str | None = "concat") -> Tensor:
    """Tensors joined along an axis that they already have.

    >>> tf.concat([[[1, 2], [3, 4]], [[5], [6]]], axis=1).numpy()
    array([[1, 2, 5],
           [3, 4, 6]], dtype=int32)
    """
    if not isinstance(values, list | tuple):
        values = [values]
    if len(values) == 1:
        index = convert_to_tensor(axis)
        if not index.dtype.is_integer or index._shape not in (None, ()):
            raise ValueError(
                f"tf.concat: `axis` must be one integer, but has dtype {index.dtype.name} and shape "
                f"{index.shape}. Put the tensors in a list: tf.concat([x, y], axis)."
            )
        return shapes.identity(values[0], name)
    return ConcatV2(*values, extents.index_tensor(axis), name=name)


Pack = Op("Pack(values: T[]) -> output: T", attrs={"axis": 0}, kernel_validates=True, rearranges=True, T=ANY)
Unpack = Op("Unpack(value: T) -> output: T[]", attrs={"num": REQUIRED, "axis": 0}, T=ANY)


@Pack.shape
def _pack_shape(*values: Tensor, axis: int) -> Shape:
    shape = _merged([x._shape for x in values], values, "shapes must be equal")
    if shape is None:
        return None
    axis = normalize_axis(axis, len(shape) + 1)
    return (*shape[:axis], len(values), *shape[axis:])


@Pack.kernel
def _pack_kernel(*values: Array, axis: int) -> Array:
    if axis == 0 and len(values) == 1:
        return values[0][None]
    return np.array(values) if axis == 0 and values[0].dtype != object else np.stack(values, axis)


Pack.composite(lambda *values, axis: concat([shapes.expand_dims(x, axis) for x in values], axis))
Pack.gradient(lambda call, cotangent: Unpack(cotangent, num=len(call.inputs), axis=call.attrs["axis"]))
OPERATORS["pack"] = lambda values, name=None: Pack(*values, name=name)


def _check_axis(function: str, axis: int, rank: int) -> None:
    if not -rank <= axis < rank:
        raise ValueError(f"tf.{function}: axis {axis} is out of range for rank {rank}.")


@dispatch.overloadable
def stack(values: Any, axis: int = 0, name: str | None = "stack") -> Tensor:
    """Tensors of one shape, joined along a new axis.

    >>> tf.stack([[1, 2], [3, 4]], axis=1).numpy()
    array([[1, 3],
           [2, 4]], dtype=int32)
    """
    if not isinstance(values, list | tuple):
        if axis == 0:
            return convert_to_tensor(values, name=name)
        values = list(values)
    if axis == 0 and not any(isinstance(value, Tensor) for value in values):
        return convert_to_tensor(values, name=name)
    if not values:
        raise ValueError(f"tf.stack needs at least one tensor to stack along axis {axis}.")
    if isinstance(values[0], Tensor) and values[0].ndim is not None:
        _check_axis("stack", axis, values[0].ndim + 1)
    return Pack(*values, axis=int(axis), name=name)


def parallel_stack(values: Any, name: str | None = "parallel_stack") -> Tensor:
    """Tensors of one shape, joined along a new first axis."""
    return stack(values, name=name)


@Unpack.shape
def _unpack_shape(x: Tensor, num: int, axis: int) -> list[Shape]:
    if x._shape is None:
        return [None] * num
    axis = normalize_axis(axis, len(x._shape))
    if x._shape[axis] not in (None, num):
        raise Invalid(f"axis {axis} of the shape {x.shape} does not hold {num} tensors.")
    return [extents.replaced(x._shape, axis)] * num


@Unpack.kernel
def _unpack_kernel(x: Array, num: int, axis: int) -> list[Array]:
    return [x[slicing.array_index(axis % x.ndim, index)] for index in range(num)]


@Unpack.composite
def _unpack_body(x: Tensor, num: int, axis: int) -> list[Tensor]:
    before = (slice(None),) * (axis % require_rank(x))
    return [x[*before, index] for index in range(num)]


Unpack.gradient(lambda call, *cotangents: [Pack(*cotangents, axis=call.attrs["axis"])])


def unstack(value: Any, num: int | None = None, axis: int = 0, name: str | None = "unstack") -> list[Tensor]:
    """The `num` tensors that lie along `axis`, each without that axis."""
    x = convert_to_tensor(value)
    if num is None and x._shape is not None:
        _check_axis("unstack", axis, len(x._shape))
        num = x._shape[axis]
    if num is None:
        raise ValueError(f"tf.unstack cannot tell how many tensors the shape {x.shape} holds. Pass `num`.")
    if x._shape == (num,) and x.dtype in INDEX and static_value(x) is None and axis in (0, -1):
        known = partial_value(x)
        if known is not None and any(item is not None for item in known):
            return [x[index] for index in range(num)]  # which keeps the static sizes of a shape vector
    return Unpack(x, num=int(num), axis=int(axis), name=name)


Split = Op("Split(split_dim: int32, value: T) -> output: T[]", attrs={"num_split": REQUIRED}, T=ANY)
SplitV = Op(
    "SplitV(value: T, size_splits: Tlen, split_dim: int32) -> output: T[]",
    attrs={"num_split": REQUIRED},
    T=ANY,
    Tlen=INDEX | {dtypes.int8},
)


def _equal_sizes(extent: int | None, count: int) -> list[Any]:
    if count <= 0 or (extent or 0) % count:
        raise Invalid(f"an axis of size {extent} cannot be split into {count} equal parts.")
    return [None if extent is None else extent // count] * count


def _resolved_sizes(extent: int | None, sizes: Sequence[Any]) -> list[Any]:
    rest = extents.known_sum([size for size in sizes if size != -1])
    left = None if extent is None or rest is None else extent - rest
    malformed = sizes.count(-1) > 1 or any(size is not None and size < -1 for size in sizes)
    if malformed or (left is not None and (left < 0 if -1 in sizes else left != 0)):
        raise Invalid(f"the sizes {list(sizes)}, of which one may be -1, must add up to {extent}.")
    return [left if size == -1 else size for size in sizes]


def _part_shapes(x: Tensor, split_dim: Tensor, count: int, sizes: Sequence[Any] | None) -> list[Shape]:
    axis = extents.known_scalar(split_dim, "axis")
    if x._shape is None or axis is None:
        return [x._shape and (None,) * len(x._shape)] * count
    axis = normalize_axis(axis, len(x._shape))
    sizes = _equal_sizes(x._shape[axis], count) if sizes is None else _resolved_sizes(x._shape[axis], sizes)
    return [extents.replaced(x._shape, axis, size) for size in sizes]


def _cut_array(x: Array, axis: int, sizes: Sequence[int]) -> list[Array]:
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [x[slicing.array_index(axis % x.ndim, slice(start, stop))] for start, stop in bounds]


def _cut_tensor(x: Tensor, axis: int, sizes: Sequence[Any]) -> list[Tensor]:
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [slicing.slice_axis(x, axis % require_rank(x), start, stop) for start, stop in bounds]


Split.shape(lambda split_dim, x, num_split: _part_shapes(x, split_dim, num_split, None))
Split.gradient(lambda call, *cotangents: [None, concat(cotangents, call.inputs[0])])
SplitV.gradient(lambda call, *cotangents: [concat(cotangents, call.inputs[2]), None, None])


@Split.kernel
def _split_kernel(split_dim: Array, x: Array, num_split: int) -> list[Array]:
    return _cut_array(x, split_dim.item(), _equal_sizes(x.shape[split_dim.item()], num_split))


@Split.composite
def _split_body(split_dim: Tensor, x: Tensor, num_split: int) -> list[Tensor]:
    axis = extents.required_scalar(split_dim)
    return _cut_tensor(x, axis, [shapes.extent(x, axis) // num_split] * num_split)


@SplitV.shape
def _split_v_shape(x: Tensor, size_splits: Tensor, split_dim: Tensor, num_split: int) -> list[Shape]:
    sizes = extents.known_vector(size_splits, "num_or_size_splits")
    if num_split <= 0 or (sizes is not None and len(sizes) != num_split):
        raise Invalid(f"there must be a size for each of the {num_split} parts, and at least one part.")
    return _part_shapes(x, split_dim, num_split, sizes or (None,) * num_split)


@SplitV.kernel
def _split_v_kernel(x: Array, size_splits: Array, split_dim: Array, num_split: int) -> list[Array]:
    return _cut_array(x, split_dim.item(), _resolved_sizes(x.shape[split_dim.item()], size_splits.tolist()))


@SplitV.composite
def _split_v_body(x: Tensor, size_splits: Tensor, split_dim: Tensor, num_split: int) -> list[Tensor]:
    axis, sizes = extents.required_scalar(split_dim), require_value(size_splits)
    if -1 in sizes:
        sizes[sizes.index(-1)] = shapes.extent(x, axis) - (sum(sizes) + 1)
    return _cut_tensor(x, axis, sizes)


@dispatch.overloadable
def split(
    value: Any, num_or_size_splits: Any, axis: Any = 0, num: int | None = None, name: str | None = "split"
) -> list[Tensor]:
    """`value` cut along `axis` into a number of equal parts, or into parts of the given sizes."""
    axis = extents.index_tensor(axis)
    if isinstance(num_or_size_splits, int | np.integer):
        return Split(axis, value, num_split=int(num_or_size_splits), name=name)
    sizes = convert_to_tensor(extents.index_tensor(num_or_size_splits))
    if sizes._shape == ():
        raise ValueError("tf.split needs the number of parts as a Python int, not as a tensor.")
    if num is None and sizes._shape is not None:
        num = sizes._shape[0]
    if num is None:
        raise ValueError(f"tf.split cannot tell how many sizes the shape {sizes.shape} holds. Pass `num`.")
    return SplitV(value, sizes, axis, num_split=int(num), name=name)


Tile = Op(
    "Tile(input: T, multiples: Tmultiples) -> output: T",
    kernel_validates=True,
    rearranges=True,
    T=ANY,
    Tmultiples=INDEX,
)


@Tile.kernel
def _tile_kernel(x: Array, multiples: Array) -> Array:
    counts = multiples.tolist()
    if multiples.shape != (x.ndim,) or min(counts, default=0) < 0:
        raise ValueError
    for axis in reversed(range(x.ndim)):
        if counts[axis] != 1:
            before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            copies = x.reshape(*before, 1, size, *after).repeat(counts[axis], axis)
            x = copies.reshape(*before, counts[axis] * size, *after)
    return x


@Tile.shape
def _tile_shape(x: Tensor, multiples: Tensor) -> Shape:
    counts = extents.known_vector(multiples, "multiples")
    if counts is None:
        return x._shape and (None,) * len(x._shape)
    extents.check_sizes(counts, "multiples")
    sizes = (None,) * len(counts) if x._shape is None else x._shape
    if len(sizes) != len(counts):
        raise Invalid(f"`multiples` needs a count for each axis of the shape {x.shape}, not {list(counts)}.")
    return tuple(map(extents.known_product, zip(sizes, counts)))


@Tile.composite
def _tile_body(x: Tensor, multiples: Tensor) -> Tensor:
    pairs = list(zip(require_value(multiples), shapes.dims(x)))
    spaced = shapes.reshape(x, [n for _, size in pairs for n in (1, size)])
    copies = shapes.broadcast_to(spaced, [n for pair in pairs for n in pair])
    return shapes.reshape(copies, [extents.product(pair) for pair in pairs])


@Tile.gradient
def _tile_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    x, multiples = call.inputs
    paired = shapes.reshape(stack([multiples, shapes.shape_of(x, multiples.dtype)], 1), [-1])
    copy_axes = creation.range(0, shapes.size(paired), 2)
    return [reductions.reduce_sum(shapes.reshape(cotangent, paired), copy_axes), None]


def tile(input: Any, multiples: Any, name: str | None = None) -> Tensor:
    """`input` laid end to end `multiples[i]` times along each axis i.

    >>> tf.tile([1, 2], [3]).numpy()
    array([1, 2, 1, 2, 1, 2], dtype=int32)
    """
    return Tile(input, extents.index_tensor(multiples), name=name)


def repeat(input: Any, repeats: Any, axis: int | None = None, name: str | None = None) -> Tensor:
    """Each slice along `axis` repeated in place, by one count or a count each. No axis flattens first."""
    x = convert_to_tensor(input)
    counts = convert_to_tensor(repeats, dtype_hint=dtypes.int32)
    if not counts.dtype.is_integer:
        raise TypeError(f"tf.repeat needs integer `repeats`, not {counts.dtype.name}.")
    if axis is None or x.ndim == 0:
        x, axis = shapes.reshape(x, [-1]), axis or 0
    if x.ndim is not None:
        _check_axis("repeat", axis, x.ndim)
        axis %= x.ndim
    elif axis < 0:
        raise ValueError("tf.repeat needs an axis counted from the front when the rank is unknown.")
    counts = extents.as_index(counts, dtypes.int32)
    is_single = counts._shape in ((), (1,))
    if not (is_single or compatible(counts._shape, (x.shape[axis],))):
        raise ValueError(
            f"tf.repeat needs one count, or one for each slice along axis {axis} of the shape {x.shape}, "
            f"but `repeats` has shape {counts.shape}."
        )
    known = static_value(counts)
    if known is not None and (known < 0).any():
        kind = errors.InvalidArgumentError if context.graph is None else ValueError
        raise Tile.failure(kind, f"`repeats` cannot be negative, but is {known}.", [])
    if is_single and x.ndim is not None:
        count = shapes.reshape(counts, []) if known is None else known.item()
        sizes = shapes.dims(x)
        spread = extents.replaced(sizes, axis, sizes[axis], count)
        copies = shapes.broadcast_to(shapes.expand_dims(x, axis + 1), spread)
        return shapes.reshape(
            copies, extents.replaced(sizes, axis, extents.product([sizes[axis], count])), name
        )
    slices = shapes.extent(x, axis)
    if isinstance(slices, Tensor) or counts._shape != (slices,):
        counts = shapes.broadcast_to(counts, [slices])
    return gather.gather_densely(x, _repeated_positions(counts), axis, name)


def _repeated_positions(counts: Tensor) -> Any:
    """Each position of `counts`, as many times as it says."""
    known = static_value(counts)
    if known is not None:
        with errors.reporting_memory("tf.repeat"):
            return np.repeat(np.arange(known.size, dtype=np.int32), known)
    ends = scans.cumsum(counts)
    # A negative count makes the size negative, which the sum refuses.
    size = gather.where(reductions.reduce_any(counts < 0), -1, reductions.reduce_sum(counts) + 1)
    return scans.cumsum(segments.unsorted_segment_sum(creation.ones_like(ends), ends, size))[:-1]


def pad(
    tensor: Any, paddings: Any, mode: str = "CONSTANT", constant_values: Any = 0, name: str | None = None
) -> Tensor:
    """`tensor` widened by a (before, after) pair per axis, with a constant or its own mirror image.

    The mode "SYMMETRIC" mirrors the edge too, and "REFLECT" does not.
    """
    mode = mode.upper()
    if mode in ("REFLECT", "SYMMETRIC"):
        return padding.MirrorPad(tensor, paddings, mode=mode, name=name)
    if mode != "CONSTANT":
        raise ValueError(f"tf.pad: `mode` must be 'CONSTANT', 'REFLECT' or 'SYMMETRIC', not {mode!r}.")
    if isinstance(constant_values, int | float | np.number) and constant_values == 0:
        return padding.Pad(tensor, paddings, name=name)
    return padding.PadV2(tensor, paddings, constant_values, name=name)


ReverseV2 = Op("ReverseV2(tensor: T, axis: Tidx) -> output: T", rearranges=True, T=ANY, Tidx=INDEX)
ReverseV2.kernel(lambda x, axis: np.flip(x, axis.tolist()) if axis.size else x)
ReverseV2.gradient(lambda call, cotangent: [ReverseV2(cotangent, call.inputs[1]), None])


@ReverseV2.shape
def _reverse_shape(x: Tensor, axis: Tensor) -> Shape:
    given = extents.known_vector(axis, "axis")
    if given is not None and x._shape is not None:
        axes = [normalize_axis(each, len(x._shape)) for each in given if each is not None]
        if len(set(axes)) != len(axes):
            raise Invalid(f"`axis` names an axis twice: {list(given)}.")
    return x._shape


def reverse(tensor: Any, axis: Any, name: str | None = None) -> Tensor:
    """`tensor` with the order reversed along each axis in the list `axis`."""
    return ReverseV2(tensor, extents.index_tensor(axis), name=name)


Roll = Op("Roll(input: T, shift: Tshift, axis: Taxis) -> output: T", T=ANY, Tshift=INDEX, Taxis=INDEX)
Roll.gradient(lambda call, cotangent: [Roll(cotangent, -call.inputs[1], call.inputs[2]), None, None])


@Roll.shape
def _roll_shape(x: Tensor, shift: Tensor, axis: Tensor) -> Shape:
    if x._shape == ():
        raise Invalid("a scalar has no axis to roll along.")
    if not compatible(shift._shape, axis._shape) or (shift.ndim or axis.ndim or 0) > 1:
        raise Invalid(
            f"`shift` and `axis` must be scalars or equal vectors, not {shift.shape} and {axis.shape}."
        )
    axes = static_value(axis)
    if axes is not None and x._shape is not None:
        for each in axes.flat:
            if not -len(x._shape) <= each < len(x._shape):
                raise extents.fails_when_run(f"axis {each} is out of range for the shape {x.shape}.")
    return x._shape


@Roll.composite
def _roll_body(x: Tensor, shift: Tensor, axis: Tensor) -> Tensor:
    _roll_shape(x, shift, axis)
    axes = np.ravel(require_value(axis)).tolist()
    for along, distance in zip(axes, extents.elements(shapes.reshape(shift, [len(axes)]))):
        along %= require_rank(x)
        size = shapes.extent(x, along)
        if isinstance(size, Tensor) or (size and isinstance(distance, Tensor)):
            x = gather.gather_densely(x, (creation.range(size) - distance % size) % size, along)
        elif size:
            x = concat(_cut_tensor(x, along, [size - distance % size, distance % size])[::-1], along)
    return shapes.identity(x)


def roll(input: Any, shift: Any, axis: Any, name: str | None = None) -> Tensor:
    """`input` moved by `shift` along `axis`, wrapping round. Both may be lists."""
    return Roll(input, extents.index_tensor(shift), extents.index_tensor(axis), name=name)

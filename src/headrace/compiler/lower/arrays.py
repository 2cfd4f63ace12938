"""Lowerings of the ops that move elements: views, joins, gathers and scatters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.compiler.index import row_major_strides
from headrace.compiler.ir import Value
from headrace.compiler.kernel import neutral
from headrace.compiler.lower.linear import difference
from headrace.compiler.lower.rules import Site, lowering
from headrace.compiler.lower.shaped import Shaped, concatenate
from headrace.compiler.lower.tail import FewShapes
from headrace.core import dtypes
from headrace.core.errors import NotKnown
from headrace.ops.slicing import Take, parse_strided_slice

_LONGEST_PLAIN_SUM = 4096  # rows: a segment might get them all, one by one, and would drift in float32


@lowering("Reshape")
def _reshape(site: Site, x: Shaped, shape: Shaped) -> Shaped:
    shape.static()  # else the shape rule has only assumed that it fits
    return x


@lowering("BroadcastTo")
def _broadcast(site: Site, x: Shaped, shape: Shaped) -> Shaped:
    return x.broadcast(shape.static())


@lowering("Transpose")
def _transpose(site: Site, x: Shaped, order: Shaped) -> Shaped:
    return x.transpose(order.static())


@lowering("ReverseV2")
def _reverse(site: Site, x: Shaped, axes: Shaped) -> Shaped:
    for axis in axes.static():
        x = x.reverse(axis)
    return x


@lowering("ConcatV2")
def _concat(site: Site, *inputs: Shaped) -> Shaped:
    *parts, axis = inputs
    return concatenate([part for part in parts if part.size] or parts, axis.static() % len(site.shape))


@lowering("PadV2")
def _pad(site: Site, x: Shaped, paddings: Shaped, fill: Shaped) -> Shaped:
    return x.pad(paddings.static(), fill)


@lowering("Range")
def _range(site: Site, start: Shaped, limit: Shaped, delta: Shaped) -> Shaped:
    steps = Shaped.iota(site.program, site.shape, 0).cast(start.widened().dtype)
    return (start.widened() + steps * delta.widened()).cast(site.dtype)


def checked(site: Site, index: Shaped, end: int, start: int = 0) -> Shaped:
    """`index` as int64, after a step that raises unless it is within [start, end).

    It is also clamped: a kernel that reads through it may run before that step, or be hoisted past it.
    """
    wide = index.cast(dtypes.int64)
    outside = (wide < start) | (wide > end - 1)
    site.fail_if(outside)
    return outside.select(wide.coerce(0), wide)


def _subscript(
    site: Site, shape: Sequence[int], vectors: Sequence[Shaped], masks: dict[str, int]
) -> tuple[list[int], list[int], int, Shaped]:
    """The shape, strides, offset and run-time shift of a strided slice."""
    begin = vectors[0]
    extents, steps, offset, shift = [], [], 0, Shaped.full(site.program, (), 0, dtypes.int64)
    axes = zip(shape, row_major_strides(shape), strict=True)
    starts, stops, skips = (vector.partial() for vector in vectors)
    for item in parse_strided_slice(shape, starts, stops, skips, **masks):
        if item is None:
            extents.append(1)
            steps.append(0)
            continue
        extent, stride = next(axes)
        if (
            not isinstance(item, Take)
            and item.length is None
            and item.step == 1
            and item.position is not None
        ):
            start, length = _sliding(vectors, item.position, extent, masks)
            extents.append(length)
            steps.append(stride)
            shift += start.cast(dtypes.int64) * stride
        elif not isinstance(item, Take):
            if item.start is None or item.step is None or item.length is None:
                raise NotKnown("the slice's bounds are only known at run time")
            extents.append(item.length)
            steps.append(item.step * stride)
            offset += item.start * stride
        elif item.index is None:
            position = checked(site, begin.at(0, item.position), extent, -extent)
            shift += (position < 0).select(position + extent, position) * stride
        else:
            offset += item.index * stride
    return extents, steps, offset, shift


def _unclamped(value: Value) -> Value:
    """Of a minimum, the operand that is never the larger, if one is known to be."""
    if value.op == "min":
        for first, second in (value.inputs, value.inputs[::-1]):
            if first.bounds and second.bounds and first.bounds[1] <= second.bounds[0]:
                return first
    return value


def _sliding(
    vectors: Sequence[Shaped], position: int, extent: int, masks: dict[str, int]
) -> tuple[Shaped, int]:
    """The start and length of a slice such as `x[i : i + 8]`, if it is sure to lie inside its axis."""
    start, stop = (vector.at(0, position) for vector in vectors[:2])
    length, bounds = difference(_unclamped(stop.value), start.value), start.value.bounds
    is_open = (masks["begin_mask"] | masks["end_mask"]) >> position & 1
    if is_open or length is None or length < 0 or bounds is None:
        raise NotKnown("the slice's length is only known at run time")
    if bounds[0] < 0 or bounds[1] + length > extent:
        raise FewShapes("the slice may be cut short, as a last batch is")
    return start, length


@lowering("StridedSlice")
def _strided_slice(site: Site, x: Shaped, *vectors: Shaped, **masks: int) -> Shaped:
    return x.strided(*_subscript(site, x.shape, vectors, masks))


@lowering("TensorStridedSliceUpdate")
def _slice_update(site: Site, x: Shaped, *inputs: Shaped, **masks: int) -> Shaped:
    *vectors, value = inputs
    extents, steps, offset, shift = _subscript(site, x.shape, vectors, masks)
    if value.rank > len(extents) or np.broadcast_shapes(value.shape, extents) != tuple(extents):
        raise NotKnown("the value does not fit the slice")
    return x.scatter(value.broadcast(extents), steps, shift, offset=offset)


@lowering("StridedSliceGrad")
def _slice_gradient(site: Site, shape: Shaped, *inputs: Shaped, **masks: int) -> Shaped:
    return _slice_update(site, Shaped.full(site.program, shape.static(), 0, site.dtype), *inputs, **masks)


@lowering("Slice")
def _slice(site: Site, x: Shaped, begin: Shaped, size: Shaped) -> Shaped:
    size.static()
    shift = Shaped.full(site.program, (), 0, dtypes.int64)
    for axis, stride in enumerate(x.strides):
        shift += checked(site, begin.at(0, axis), x.shape[axis] - site.shape[axis] + 1) * stride
    return x.strided(site.shape, x.strides, shift=shift)


@lowering("GatherV2")
def _gather(site: Site, params: Shaped, indices: Shaped, axis: Shaped, batch_dims: int) -> Shaped:
    along, batch = axis.static() % params.rank, batch_dims + (indices.rank if batch_dims < 0 else 0)
    strides, picked = params.strides, indices.shape[batch:]
    shift = checked(site, indices, params.shape[along]) * strides[along]
    aligned = [*indices.shape[:batch], *[1] * (along - batch), *picked, *[1] * (params.rank - along - 1)]
    steps = [*strides[:along], *[0] * len(picked), *strides[along + 1 :]]
    return params.strided(site.shape, steps, shift=shift.reshape(aligned))


def _addressed(site: Site, x: Shaped, indices: Shaped, policy: Any) -> tuple[list[int], list[int], Shaped]:
    """The shape, strides and shifts of the slices of `x` that the rows of `indices` name."""
    if policy == "IGNORE":
        raise NotKnown("ignoring bad indices has no native kernel")
    *rows, depth = indices.shape
    shift = Shaped.full(site.program, rows, 0, dtypes.int64)
    for axis in range(depth):
        shift += checked(site, indices.at(-1, axis), x.shape[axis]) * x.strides[axis]
    rest = x.shape[depth:]
    return [*rows, *rest], [0] * len(rows) + x.strides[depth:], shift.reshape(rows + [1] * len(rest))


@lowering("GatherNd")
def _gather_nd(site: Site, params: Shaped, indices: Shaped, bad_indices_policy: str) -> Shaped:
    shape, strides, shift = _addressed(site, params, indices, bad_indices_policy)
    return params.strided(shape, strides, shift=shift)


_COMBINE = {"Update": None, "Add": "add", "Sum": "add", "Prod": "mul", "Max": "max", "Min": "min"}


@lowering("TensorScatterUpdate", "TensorScatterAdd", "TensorScatterMax", "TensorScatterMin")
def _scatter_nd(site: Site, x: Shaped, indices: Shaped, updates: Shaped, bad_indices_policy: str) -> Shaped:
    indices = indices.reshape([indices.size, 1]) if indices.rank == 1 and updates.rank else indices
    shape, strides, shift = _addressed(site, x, indices, bad_indices_policy)
    if math.prod(shape) != updates.size:
        raise NotKnown("the updates do not fit the indices")
    combine = _COMBINE[site.op.name.removeprefix("TensorScatter")]
    if combine:
        x, updates = x.widened(), updates.widened()
    return x.scatter(updates.reshape(shape), strides, shift, combine, collides=shift.size > 1).cast(
        site.dtype
    )


@lowering("UnsortedSegmentSum", "UnsortedSegmentProd", "UnsortedSegmentMax", "UnsortedSegmentMin")
def _segments(site: Site, data: Shaped, ids: Shaped, count: Shaped) -> Shaped:
    combine = _COMBINE[site.op.name.removeprefix("UnsortedSegment")]
    assert combine is not None
    segments, width = count.static(), math.prod(site.shape[1:])
    rows = ids.cast(dtypes.int64).reshape([ids.size, 1])
    site.fail_if(rows > segments - 1)
    # Rows with a negative id are dropped: they land in a spare row, cut off at the end.
    rows = ((rows < 0) | (rows > segments - 1)).select(rows.coerce(segments), rows)
    start = {"max": site.dtype.min, "min": site.dtype.max}.get(combine, neutral(combine, site.dtype))
    updates = data.widened().reshape([ids.size, width])
    if combine == "add" and data.dtype.is_floating and ids.size > _LONGEST_PLAIN_SUM:
        updates = updates.cast(dtypes.float64)
    totals = Shaped.full(site.program, [segments + 1, width], start, updates.dtype)
    totals = totals.scatter(updates, [0, 1], rows * width, combine, collides=True)
    return totals.take(0, 0, segments).cast(site.dtype)

"""Ops that select elements by their indices, or by a mask."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np

from headrace.core import dtypes, indexed_slices
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import ANY, BOOL, INDEX, NUMERIC
from headrace.core.errors import Invalid
from headrace.core.op import Call, Op
from headrace.core.shape import Shape, compatible, merge
from headrace.core.static import normalize_axis, partial_value, require_rank, static_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import (
    comparison,
    creation,
    extents,
    joining,
    reductions,
    scatter,
    segments,
    shapes,
    slicing,
)

_FEW = 32  # up to so many indices, Python finds their extremes sooner than NumPy does

GatherV2 = Op(
    "GatherV2(params: Tparams, indices: Tindices, axis: Taxis) -> output: Tparams",
    attrs={"batch_dims": 0},
    Tparams=ANY,
    Tindices=INDEX | {dtypes.int16},
    Taxis=INDEX,
)


def _first_bad(name: str, indices: Array, bad: Array, allowed: str) -> Invalid:
    where = tuple(np.argwhere(bad)[0].tolist())
    return Invalid(f"{name}{list(where) or ''} = {indices[where].tolist()} is not in {allowed}.")


def _is_below(indices: Array, limit: int) -> bool:
    if indices.dtype == np.int64:  # seen as unsigned, a negative one is large, so one pass will do
        return np.maximum.reduce(indices.view(np.uint64), None) < limit
    return np.minimum.reduce(indices, None) >= 0 and np.maximum.reduce(indices, None) < limit


def check_indices(indices: Array, limit: int, name: str = "indices") -> None:
    """Raises `Invalid` unless all are at least 0 and less than `limit`."""
    if indices.size <= _FEW:
        values = indices.ravel().tolist()
        if not values or (min(values) >= 0 and max(values) < limit):
            return
    elif _is_below(indices, limit):
        return
    raise _first_bad(name, indices, (indices < 0) | (indices >= np.int64(limit)), f"[0, {limit})")


@GatherV2.shape
def _gather_shape(params: Tensor, indices: Tensor, axis: Tensor, batch_dims: int) -> Shape:
    along, source, chosen = extents.known_scalar(axis, "axis"), params._shape, indices._shape
    if (
        along == 0 and source and chosen is not None and not batch_dims
    ):  # most gathers, and nothing can be wrong
        return chosen + source[1:]
    if source == ():
        raise Invalid("`params` is a scalar, so it has no axis to gather along.")
    if source is None or chosen is None:
        return None
    if not -len(chosen) <= batch_dims <= len(chosen):
        raise Invalid(f"batch_dims={batch_dims} is out of range for indices of rank {len(chosen)}.")
    batch = batch_dims + len(chosen) if batch_dims < 0 else batch_dims
    if along is None:
        return (None,) * (len(source) - 1 + len(chosen) - batch)
    along = normalize_axis(along, len(source))
    if not batch:
        return source[:along] + chosen + source[along + 1 :]
    if along < batch:
        raise Invalid(f"axis {along} is one of the {batch} batch axes. Gather along a later one.")
    if not compatible(source[:batch], chosen[:batch]):
        raise extents.fails_when_run(
            f"the first {batch} sizes of {params.shape} and {indices.shape} must be equal."
        )
    leading = merge(source[:batch], chosen[:batch]) or ()
    return leading + source[batch:along] + chosen[batch:] + source[along + 1 :]


@GatherV2.kernel
def _gather_kernel(params: Array, indices: Array, axis: Array, batch_dims: int) -> Array:
    along = axis.item() % params.ndim
    check_indices(indices, params.shape[along])
    batch = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    if not batch:
        if params.flags.c_contiguous and params.size:  # `take` is faster, but would first copy any other
            return params.take(indices, along)
        return params[slicing.array_index(along, indices)]
    count, between = math.prod(params.shape[:batch]), math.prod(params.shape[batch:along])
    rows = indices.reshape(count, 1, math.prod(indices.shape[batch:]))
    blocks = params.reshape(count, between, *params.shape[along:])
    result = blocks[np.arange(count)[:, None, None], np.arange(between)[:, None], rows]
    return result.reshape(params.shape[:along] + indices.shape[batch:] + params.shape[along + 1 :])


@GatherV2.known
def _gather_known(params: Tensor, indices: Tensor, axis: Tensor, batch_dims: int) -> Array | None:
    source = partial_value(params) if params.dtype in INDEX else None
    chosen, along = static_value(indices), static_value(axis)
    if source is None or chosen is None or along is None:
        return None
    try:
        return _gather_kernel(source, chosen, along, batch_dims)
    except Invalid:
        return None  # it fails if it runs


def _count(x: Tensor, start: Any, stop: Any) -> Any:
    """The product of the extents of `x` from axis `start` up to axis `stop`."""
    if x.ndim is None or isinstance(start, Tensor) or isinstance(stop, Tensor):
        return reductions.reduce_prod(shapes.shape_of(x)[start:stop])
    return extents.product(shapes.dims(x)[start:stop])


def _from_front(axis: Any, x: Tensor) -> Any:
    if not isinstance(axis, Tensor) and axis >= 0:
        return axis
    return axis % (shapes.rank(x) if x.ndim is None else x.ndim)


def _rows_cotangent(params: Tensor, rows: Tensor, cotangent: Tensor) -> Any:
    """The cotangent of `params`, if its `rows` were taken: a sparse one."""
    count = _count(rows, 0, None)
    if rows.ndim != 1:
        if params.ndim is None:
            flat = joining.concat([[count], shapes.shape_of(params)[1:]], 0)
        else:
            flat = [count, *shapes.dims(params)[1:]]  # type: ignore[assignment]
        cotangent, rows = shapes.reshape(cotangent, flat), shapes.reshape(rows, [count])
    rows = rows if rows.dtype in INDEX else extents.as_index(rows, dtypes.int32)
    return indexed_slices.IndexedSlices(cotangent, rows, shapes.shape(params))


@GatherV2.gradient
def _gather_gradient(call: Call, cotangent: Tensor) -> list[Any]:
    params, indices, axis = call.inputs
    along = extents.known_scalar(axis, "axis")
    if along == 0:
        return [_rows_cotangent(params, indices, cotangent), None, None]
    along = _from_front(extents.as_index(axis, dtypes.int32) if along is None else along, params)
    batch = _from_front(call.attrs["batch_dims"], indices)
    # Seen as [batches, between, limit, inner], the batch and the index together name a segment.
    batches, between = _count(params, 0, batch), _count(params, batch, along)
    limit, inner = shapes.extent(params, along), _count(params, along + 1, None)
    taken = _count(indices, batch, None)
    ids = shapes.reshape(extents.as_index(indices, dtypes.int32), [batches, taken])
    if call.attrs["batch_dims"]:
        ids += creation.positions_along(0, 2, batches) * limit
    blocks = shapes.transpose(shapes.reshape(cotangent, [batches, between, taken, inner]), [0, 2, 1, 3])
    sums = segments.unsorted_segment_sum(blocks, ids, extents.product([batches, limit]))
    blocks = shapes.transpose(shapes.reshape(sums, [batches, limit, between, inner]), [0, 2, 1, 3])
    return [shapes.reshape(blocks, shapes.shape_of(params)), None, None]


def gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    axis: Any = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Tensor:
    """The slices of `params` at `indices` along `axis`, separately for each of `batch_dims` leading axes.

    Indices are always checked, whatever `validate_indices` says.

    >>> tf.gather([10, 20, 30], [2, 2, 0]).numpy()
    array([30, 30, 10], dtype=int32)
    """
    axis = extents.index_tensor(batch_dims if axis is None else axis)
    return GatherV2(params, indices, axis, batch_dims=int(batch_dims), name=name)


def gather_densely(x: Tensor, indices: Any, axis: int, name: str | None = None) -> Tensor:
    """`gather` for functions whose gradient must be a tensor, which the reshape sees to."""
    return gather(shapes.reshape(x, shapes.shape_of(x)), indices, axis=axis, name=name)


GatherNd: Op = Op(
    "GatherNd(params: Tparams, indices: Tindices) -> output: Tparams",
    attrs={"bad_indices_policy": ""},
    Tparams=ANY,
    Tindices=INDEX | {dtypes.int16},
)


def indexed_shape(shape: Shape, indices: Tensor, bad_indices_policy: str) -> Shape:
    """The shape of the slices that the coordinates along the last axis of `indices` name in `shape`."""
    if bad_indices_policy not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise Invalid(
            f"`bad_indices_policy` may be 'DEFAULT', 'ERROR' or 'IGNORE', not {bad_indices_policy!r}."
        )
    if shape == () or indices._shape == ():
        raise Invalid("neither the indexed tensor nor `indices` may be a scalar.")
    depth = indices._shape and indices._shape[-1]
    if shape is None or indices._shape is None or not isinstance(depth, int):
        return None
    if depth > len(shape):
        raise Invalid(
            f"the last axis of `indices` holds {depth} coordinates, too many for the shape {list(shape)}."
        )
    return indices._shape[:-1] + shape[depth:]


def checked_coordinates(shape: tuple[int, ...], indices: Array, policy: str) -> tuple[Array, Array | None]:
    """For kernels: a row for each set of coordinates in range, and which those were unless it is all."""
    depth = indices.shape[-1]
    rows = indices.reshape(math.prod(indices.shape[:-1]), depth)
    outside = (rows < 0) | (rows >= np.array(shape[:depth], np.int64))
    if not outside.any():
        return rows, None
    bad = np.asarray(outside.any(axis=1))
    if policy != "IGNORE":
        raise _first_bad("indices", indices, bad.reshape(indices.shape[:-1]), f"the shape {list(shape)}")
    return rows[~bad], ~bad


GatherNd.shape(lambda x, indices, bad_indices_policy: indexed_shape(x._shape, indices, bad_indices_policy))


@GatherNd.kernel
def _gather_nd_kernel(params: Array, indices: Array, bad_indices_policy: str) -> Array:
    shape = indices.shape[:-1] + params.shape[indices.shape[-1] :]
    if not indices.shape[-1]:
        return np.broadcast_to(params, shape)
    if params.flags.c_contiguous and params.size and (depth := indices.shape[-1]):
        with contextlib.suppress(ValueError):  # coordinates out of range are dealt with below
            places = np.ravel_multi_index(tuple(indices.reshape(-1, depth).T), params.shape[:depth])
            return params.reshape(-1, *params.shape[depth:]).take(places, 0).reshape(shape)
    rows, kept = checked_coordinates(params.shape, indices, bad_indices_policy)
    found = params[tuple(rows.T)]
    if kept is None:
        return found.reshape(shape)
    result = creation.zeros_array((kept.size, *found.shape[1:]), params.dtype)
    result[kept] = found
    return result.reshape(shape)


@GatherNd.gradient
def _gather_nd_gradient(call: Call, cotangent: Tensor) -> list[Any]:
    params, indices = call.inputs
    if indices.ndim == 2 and indices.shape[1] == 1 and call.attrs["bad_indices_policy"] != "IGNORE":
        return [_rows_cotangent(params, shapes.squeeze(indices, 1), cotangent), None]
    if indices.ndim == 1:  # TensorFlow's ScatterNd needs an axis of updates
        indices, cotangent = shapes.expand_dims(indices, 0), shapes.expand_dims(cotangent, 0)
    indices = indices if indices.dtype in INDEX else extents.as_index(indices, dtypes.int32)
    return [scatter.ScatterNd(indices, cotangent, shapes.shape_of(params, indices.dtype), **call.attrs), None]


def gather_nd(
    params: Any, indices: Any, batch_dims: int = 0, name: str | None = None, bad_indices_policy: str = ""
) -> Tensor:
    """The slices of `params` at the coordinates along the last axis of `indices`.

    The first `batch_dims` axes of both are matched up. With the policy "IGNORE", coordinates that are
    out of range give zeros instead of an error.
    """
    if batch_dims:
        params, indices = convert_to_tensor(params), convert_to_tensor(indices)
        indices = _with_batch_coordinates(params, indices, int(batch_dims))
    return GatherNd(params, indices, bad_indices_policy=bad_indices_policy, name=name)


def _with_batch_coordinates(params: Tensor, indices: Tensor, batch_dims: int) -> Tensor:
    rank = require_rank(indices)
    if not 0 <= batch_dims < min(rank, params.ndim or rank) or not (
        params.shape[:batch_dims].is_compatible_with(indices.shape[:batch_dims])
    ):
        raise ValueError(
            f"tf.gather_nd: with batch_dims={batch_dims}, the shapes {params.shape} and {indices.shape} "
            "must agree in that many leading sizes, and have more axes than that."
        )
    column = [*shapes.dims(indices)[:-1], 1]
    positions = [
        creation.positions_along(axis, rank, shapes.extent(params, axis), indices.dtype)
        for axis in range(batch_dims)
    ]
    return joining.concat([*(shapes.broadcast_to(each, column) for each in positions), indices], -1)


Where = Op("Where(input: T) -> index: int64", differentiable=False, kernel_validates=True, T=NUMERIC | BOOL)
Where.shape(lambda x: (None, x.ndim))


@Where.kernel
def _where_kernel(x: Array) -> Array:
    """Like `np.argwhere`, which is several times slower beyond one axis."""
    rest = x.ravel().nonzero()[0]
    if x.ndim == 1:
        return rest[:, None]
    coordinates = np.empty((len(rest), x.ndim), np.int64)
    for axis in range(x.ndim - 1, 0, -1):
        outer = rest // (x.shape[axis] or 1)
        coordinates[:, axis], rest = rest - outer * x.shape[axis], outer
    if x.ndim:
        coordinates[:, 0] = rest
    return coordinates


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """`x` where `condition` holds and `y` elsewhere. Without them, the coordinates of where it holds.

    >>> tf.where([True, False, True], [1, 2, 3], 0).numpy()
    array([1, 0, 3], dtype=int32)
    """
    if x is None and y is None:
        return Where(condition, name=name)
    if x is None or y is None:
        raise ValueError("tf.where needs both `x` and `y`, or neither.")
    return comparison.SelectV2(condition, x, y, name=name)


def boolean_mask(tensor: Any, mask: Any, axis: Any = None, name: str | None = "boolean_mask") -> Tensor:
    """The slices of `tensor` at which `mask` is true. Its axes, matched from `axis` on, become one."""
    x, mask = convert_to_tensor(tensor), convert_to_tensor(mask)
    if not mask._shape:
        raise ValueError(
            f"tf.boolean_mask needs a mask of known rank, at least 1, not of shape {mask.shape}."
        )
    first = 0 if axis is None else extents.required_scalar(convert_to_tensor(axis))
    last = first + len(mask._shape)
    if first < 0 or not compatible(x._shape and x._shape[first:last], mask._shape):
        raise ValueError(
            f"tf.boolean_mask: a mask of shape {mask.shape} does not match the shape {x.shape} "
            f"from axis {first} on, which is counted from the front."
        )
    whole = shapes.shape_of(x)
    if not (x.shape[first:last].is_fully_defined() and mask.shape.is_fully_defined()):
        mask = shapes.reshape(mask, whole[first:last])  # fails if the sizes turn out to differ
    flat = shapes.reshape(x, joining.concat([whole[:first], [_count(x, first, last)], whole[last:]], 0))
    chosen = shapes.squeeze(Where(shapes.reshape(mask, [-1])), 1)
    return gather(flat, chosen, axis=first, name=name)

"""Ops that write or combine slices at given coordinates."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import ANY, BOOL, INDEX, NUMERIC, REAL, DType
from headrace.core.errors import Invalid
from headrace.core.op import Call, Op, Weight
from headrace.core.shape import Shape, compatible, is_static
from headrace.core.tensor import Array, Tensor
from headrace.ops import casts, comparison, creation, extents, gather

_POLICY = {"bad_indices_policy": ""}
_CROWDED = 16  # updates for each element, as in a histogram: beyond this, sums in float32 would drift
_ADDABLE = NUMERIC | BOOL | {dtypes.string}


def _check_updates(shape: Shape, indices: Tensor, updates: Tensor, policy: str) -> Shape:
    expected = gather.indexed_shape(shape, indices, policy)
    if expected is not None and not compatible(expected, updates._shape):
        raise Invalid(
            f"indices of shape {indices.shape} into the shape {shape} need updates of shape {expected}, "
            f"not {updates.shape}. The last axis of `indices` holds the coordinates of one update."
        )
    return shape


def _scatter_shape(x: Tensor, indices: Tensor, updates: Tensor, bad_indices_policy: str) -> Shape:
    return _check_updates(x._shape, indices, updates, bad_indices_policy)


def _scatter_kernel(
    combine: np.ufunc | None, x: Array, indices: Array, updates: Array, bad_indices_policy: str
) -> Array:
    coordinates, kept = gather.checked_coordinates(x.shape, indices, bad_indices_policy)
    depth = indices.shape[-1]
    width = math.prod(x.shape[depth:])
    rows = coordinates @ np.array([math.prod(x.shape[axis + 1 : depth]) for axis in range(depth)], np.int64)
    updates = updates.reshape(math.prod(indices.shape[:-1]), width)
    if kept is not None:
        updates = updates[kept]
    is_half = combine is not None and dtypes.as_dtype(x.dtype) in dtypes.HALVES
    result = x.astype(np.float32 if is_half else x.dtype, order="C")
    if combine is None:
        result.reshape(math.prod(x.shape[:depth]), width)[rows] = updates
    else:
        # NumPy's `at` is only fast on vectors of one dtype.
        places = (rows[:, None] * width + np.arange(width)).reshape(-1)
        combine.at(result.reshape(-1), places, updates.astype(result.dtype, copy=False).reshape(-1))
    return result


def _tensor_scatter(kind: str, combine: np.ufunc | None, allowed: frozenset[DType]) -> Op:
    op = Op(
        f"TensorScatter{kind}(tensor: T, indices: Tindices, updates: T) -> output: T",
        attrs=_POLICY,
        weight=Weight.LIGHT if combine else None,
        T=allowed,
        Tindices=INDEX,
    )
    op.shape(_scatter_shape)
    op.kernel(functools.partial(_scatter_kernel, combine))
    return op


TensorScatterUpdate = _tensor_scatter("Update", None, ANY)
TensorScatterAdd = _tensor_scatter("Add", np.add, _ADDABLE)
TensorScatterSub = _tensor_scatter("Sub", np.subtract, NUMERIC)
TensorScatterMax = _tensor_scatter("Max", np.maximum, REAL)
TensorScatterMin = _tensor_scatter("Min", np.minimum, REAL)

TensorScatterSub.composite(
    lambda x, indices, updates, **attrs: TensorScatterAdd(x, indices, 0 - updates, **attrs)
)


def _at_updates(call: Call, values: Tensor) -> Tensor:
    return gather.GatherNd(values, call.inputs[1], **call.attrs)


@TensorScatterUpdate.gradient
def _update_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    _, indices, updates = call.inputs
    kept = None
    if call.needs[0]:
        kept = TensorScatterUpdate(cotangent, indices, creation.zeros_like(updates), **call.attrs)
    return [kept, None, _at_updates(call, cotangent) if call.needs[2] else None]


@TensorScatterAdd.gradient
def _add_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    return [cotangent, None, _at_updates(call, cotangent) if call.needs[2] else None]


@TensorScatterSub.gradient
def _sub_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    return [cotangent, None, -_at_updates(call, cotangent) if call.needs[2] else None]


@TensorScatterMax.gradient
@TensorScatterMin.gradient
def _extremum_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    """Values that tie share the cotangent equally."""
    x, indices, updates = call.inputs
    result = call.outputs[0]
    x_won = casts.cast(comparison.equal(x, result), x.dtype)
    update_won = casts.cast(comparison.equal(updates, _at_updates(call, result)), x.dtype)
    share = cotangent / TensorScatterAdd(x_won, indices, update_won, **call.attrs)
    return [share * x_won, None, _at_updates(call, share) * update_won]


ScatterNd = Op(
    "ScatterNd(indices: Tindices, updates: T, shape: Tindices) -> output: T",
    attrs=_POLICY,
    T=_ADDABLE,
    Tindices=INDEX,
)
ScatterNd.gradient(
    lambda call, cotangent: [None, gather.GatherNd(cotangent, call.inputs[0], **call.attrs), None]
)


@ScatterNd.shape
def _scatter_nd_shape(indices: Tensor, updates: Tensor, shape: Tensor, bad_indices_policy: str) -> Shape:
    sizes = extents.known_vector(shape, "shape")
    extents.check_sizes(sizes or (), "shape")
    return _check_updates(sizes, indices, updates, bad_indices_policy)


@ScatterNd.composite
def _scatter_nd_body(indices: Tensor, updates: Tensor, shape: Tensor, **attrs: str) -> Tensor:
    zeros = creation.zeros(shape, updates.dtype)
    sizes = [math.prod(each._shape) for each in (zeros, updates) if is_static(each._shape)]
    if updates.dtype is dtypes.float32 and len(sizes) == 2 and sizes[1] > _CROWDED * sizes[0] + 4096:
        wide = [casts.cast(each, dtypes.float64) for each in (zeros, updates)]
        return casts.cast(TensorScatterAdd(wide[0], indices, wide[1], **attrs), updates.dtype)
    return TensorScatterAdd(zeros, indices, updates, **attrs)


def scatter_nd(
    indices: Any, updates: Any, shape: Any, bad_indices_policy: str = "", name: str | None = None
) -> Tensor:
    """Zeros of `shape`, with `updates` added at the coordinates along the last axis of `indices`."""
    return ScatterNd(indices, updates, shape, bad_indices_policy=bad_indices_policy, name=name)


def tensor_scatter_nd_update(tensor: Any, indices: Any, updates: Any, name: str | None = None) -> Tensor:
    """A copy of `tensor` with `updates` written at `indices`. Of several for one place, the last stays."""
    return TensorScatterUpdate(tensor, indices, updates, name=name)


def tensor_scatter_nd_add(
    tensor: Any, indices: Any, updates: Any, bad_indices_policy: str = "", name: str | None = None
) -> Tensor:
    """A copy of `tensor` with `updates` added at `indices`."""
    return TensorScatterAdd(tensor, indices, updates, bad_indices_policy=bad_indices_policy, name=name)


def tensor_scatter_nd_sub(
    tensor: Any, indices: Any, updates: Any, bad_indices_policy: str = "", name: str | None = None
) -> Tensor:
    """A copy of `tensor` with `updates` subtracted at `indices`."""
    return TensorScatterSub(tensor, indices, updates, bad_indices_policy=bad_indices_policy, name=name)


def tensor_scatter_nd_max(
    tensor: Any, indices: Any, updates: Any, bad_indices_policy: str = "", name: str | None = None
) -> Tensor:
    """A copy of `tensor` raised to at least `updates` at `indices`."""
    return TensorScatterMax(tensor, indices, updates, bad_indices_policy=bad_indices_policy, name=name)


def tensor_scatter_nd_min(
    tensor: Any, indices: Any, updates: Any, bad_indices_policy: str = "", name: str | None = None
) -> Tensor:
    """A copy of `tensor` lowered to at most `updates` at `indices`."""
    return TensorScatterMin(tensor, indices, updates, bad_indices_policy=bad_indices_policy, name=name)

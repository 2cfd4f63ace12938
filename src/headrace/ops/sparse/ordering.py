"""Sorting and grouping coordinates: the steps that the other sparse ops are made of."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import ANY
from headrace.core.op import Call, Op
from headrace.core.tensor import Array, Tensor
from headrace.ops import casts, creation, gather, joining, reductions, scans, segments, shapes
from headrace.ops.ragged.partition import count_up, require
from headrace.ops.sparse.tensor import SparseTensor, as_sparse, with_shape

DISORDER = "The indices of a SparseTensor are out of order or repeated. Sort them with tf.sparse.reorder."

SparseReorder = Op(
    "SparseReorder(input_indices: int64, input_values: T, input_shape: int64) "
    "-> output_indices: int64, output_values: T",
    T=ANY,
)
SparseReorder.shape(lambda indices, values, shape: [indices._shape, values._shape])


@SparseReorder.kernel
def _reorder_kernel(indices: Array, values: Array, shape: Array) -> tuple[Array, Array]:
    if not indices.size:
        return indices, values
    try:  # one key sorts faster than several, if the coordinates fit into one
        order = np.argsort(np.ravel_multi_index(tuple(indices.T), indices.max(0) + 1), kind="stable")
    except ValueError:
        order = np.lexsort(indices.T[::-1])
    return indices[order], values[order]


@SparseReorder.gradient
def _reorder_gradient(call: Call, _: Any, cotangent: Tensor) -> list[Tensor | None]:
    indices, _, shape = call.inputs
    count = shapes.extent(indices, 0)
    order = SparseReorder(indices, count_up(count), shape)[1]
    return [None, segments.unsorted_segment_sum(cotangent, order, count), None]


def reorder(sp_input: SparseTensor, name: str | None = None) -> SparseTensor:
    """The same tensor with its values in row-major order, which most sparse ops expect."""
    x = as_sparse(sp_input)
    indices, values = SparseReorder(x.indices, x.values, x.dense_shape, name=name)
    return with_shape(SparseTensor(indices, values, x.dense_shape), x.shape)


def group(coordinates: Tensor, shape: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct rows of a matrix of coordinates, in order, and which of them each row is."""
    count = shapes.extent(coordinates, 0)
    ordered, order = SparseReorder(coordinates, count_up(count), shape)
    is_first = joining.concat([[True], reductions.reduce_any(ordered[1:] != ordered[:-1], 1)], 0)[:count]
    ids = scans.cumsum(casts.cast(is_first, dtypes.int64)) - 1
    return gather.gather(ordered, true_positions(is_first)), segments.unsorted_segment_sum(ids, order, count)


def true_positions(mask: Tensor) -> Tensor:
    """Where a vector is true."""
    return gather.where(mask)[:, 0]


def strides_of(shape: Tensor) -> Tensor:
    """How far apart neighbours along each axis are, in row-major order."""
    return scans.cumprod(shape, exclusive=True, reverse=True)


def require_in_bounds(x: SparseTensor) -> None:
    """Raise InvalidArgumentError if a value lies outside the shape."""
    inside = (x.indices >= 0) & (x.indices < x.dense_shape)
    require(inside, "The indices of a SparseTensor are out of bounds for its shape", x.dense_shape)


def flat_positions(x: SparseTensor) -> Tensor:
    """Where each value would be in the flattened dense tensor."""
    require_in_bounds(x)
    return reductions.reduce_sum(x.indices * strides_of(x.dense_shape), 1)


def from_dense(tensor: Any, name: str | None = None) -> SparseTensor:
    """The elements that are not zero, as a SparseTensor."""
    x = convert_to_tensor(tensor)
    indices = gather.where(x != creation.zeros_like(x))
    return SparseTensor(indices, gather.gather_nd(x, indices, name=name), shapes.shape(x, dtypes.int64))

"""The order of a sparse tensor's values, and their places in the dense tensor."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.tensor import Tensor
from headrace.ops import creation, gather, reductions, scans, shapes
from headrace.ops.ragged.partition import require
from headrace.ops.sparse.primitives import SparseReorder
from headrace.ops.sparse.tensor import SparseTensor, as_sparse, with_shape


def reorder(sp_input: SparseTensor, name: str | None = None) -> SparseTensor:
    """The same tensor with its values in row-major order, which most sparse ops expect."""
    x = as_sparse(sp_input)
    indices, values = SparseReorder(x.indices, x.values, x.dense_shape, name=name)
    return with_shape(SparseTensor(indices, values, x.dense_shape), x.shape)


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

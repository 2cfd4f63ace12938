"""Counts of the integers in dense, sparse and ragged tensors."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, casts, creation, joining, segments, shapes
from headrace.ops.extents import as_index
from headrace.ops.ragged import conversions, indexing, rows
from headrace.ops.ragged.partition import largest, require
from headrace.ops.ragged.tensor import as_tensor_or_ragged, flat_of, is_ragged, partitions_of
from headrace.ops.sparse import primitives, structure
from headrace.ops.sparse.tensor import SparseTensor


def _elements(x: Any) -> Tensor:
    return x.values if isinstance(x, SparseTensor) else shapes.reshape(flat_of(x), [-1])


def _weights_for(values: Any, weights: Any) -> Tensor:
    if is_ragged(weights) != is_ragged(values) or isinstance(weights, SparseTensor) != isinstance(
        values, SparseTensor
    ):
        raise ValueError("`weights` must be of the same kind as the values: dense, sparse or ragged.")
    if isinstance(values, SparseTensor):
        require(shapes.size(values.indices) == shapes.size(weights.indices), _MISPLACED)
        require(values.indices == weights.indices, _MISPLACED)
        require(values.dense_shape == weights.dense_shape, _MISPLACED)
        return weights.values
    weights = as_tensor_or_ragged(weights)
    for mine, theirs in zip(partitions_of(values), partitions_of(weights)):
        indexing.require_same_rows(mine, theirs, "The values and `weights`")
    require(flat_of(values).shape.is_compatible_with(flat_of(weights).shape), _MISPLACED)
    return _elements(weights)


_MISPLACED = "`weights` must have the shape of the values, and a weight for each of them."


def bincount(
    values: Any,
    weights: Any = None,
    axis: int | None = 0,
    minlength: Any = None,
    maxlength: Any = None,
    binary_output: bool = False,
    name: str | None = None,
) -> SparseTensor:
    """How often each integer occurs, or the sum of its weights. With `axis=-1`, for each row apart."""
    if axis not in (None, 0, -1):
        raise ValueError(f"`axis` must be None, 0 or -1, not {axis!r}.")
    if weights is not None and binary_output:
        raise ValueError("A binary output has no use for `weights`. Give only one of them.")
    values = values if isinstance(values, SparseTensor) else as_tensor_or_ragged(values)
    bins = as_index(_elements(values), dtypes.int64)
    amounts = creation.ones_like(_elements(values)) if weights is None else _weights_for(values, weights)
    require(bins >= 0, "Negative values cannot be counted, but these are", bins)
    if maxlength is None:
        size = arithmetic.maximum(
            largest(bins + 1), as_index(0 if minlength is None else minlength, dtypes.int64)
        )
    else:
        size = as_index(maxlength, dtypes.int64)
    indices, shape = bins[:, None], size[None]
    if axis == -1 and rows.rank_of(values) > 1:
        require(rows.rank_of(values) == 2, "Counting by rows needs values of rank 2.")
        placed = values if isinstance(values, SparseTensor) else conversions.to_sparse(values)
        indices = joining.concat([placed.indices[:, :1], indices], 1)
        shape = joining.concat([placed.dense_shape[:1], shape], 0)
    counted = structure.retain(SparseTensor(indices, amounts, shape), bins < size)
    indices, ids = primitives.Group(counted.indices, shape)
    totals = segments.unsorted_segment_sum(counted.values, ids, shapes.extent(indices, 0), name)
    return SparseTensor(indices, creation.ones_like(totals) if binary_output else totals, shape)


def dense_bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
    axis: int | None = None,
    binary_output: bool = False,
) -> Tensor:
    """`tf.math.bincount` of a sparse or ragged tensor."""
    size = largest(as_index(_elements(arr), dtypes.int64) + 1)
    if minlength is not None:
        size = arithmetic.maximum(size, as_index(minlength, dtypes.int64))
    if maxlength is not None:
        size = arithmetic.minimum(size, as_index(maxlength, dtypes.int64))
    counts = structure.to_dense(bincount(arr, weights, axis, None, size, binary_output), name=name)
    return counts if weights is not None else casts.cast(counts, dtype)

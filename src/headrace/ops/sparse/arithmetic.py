"""Sparse ops that compute: sums, extrema, reductions, softmax and products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.core import dtypes, nest
from headrace.core.convert import convert_to_tensor
from headrace.core.op import Op
from headrace.core.shape import compatible
from headrace.core.static import value_as_shape
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic as dense
from headrace.ops import (
    casts,
    creation,
    extents,
    gather,
    joining,
    reductions,
    scatter,
    segments,
    shapes,
    unary,
)
from headrace.ops.ragged.axes import known_axes
from headrace.ops.ragged.partition import count_up, require
from headrace.ops.ragged.rows import rank_of
from headrace.ops.sparse import ordering, primitives, structure
from headrace.ops.sparse.tensor import SparseTensor, as_sparse, with_shape


def _require_same(a: Tensor, b: Tensor, problem: str) -> None:
    if a is not b:
        require(shapes.size(a) == shapes.size(b), problem, a, b)
        require(a == b, problem, a, b)


def map_values(op: Callable[..., Any], *args: Any, **kwargs: Any) -> SparseTensor:
    """Calls `op` with the values of each sparse argument, and stores its result at their coordinates."""
    sparse = [leaf for leaf in nest.flatten((args, kwargs)) if isinstance(leaf, SparseTensor)]
    if not sparse:
        raise ValueError("tf.sparse.map_values needs at least one SparseTensor among the arguments.")
    for other in sparse[1:]:
        _require_same(sparse[0].indices, other.indices, "All sparse arguments must have the same indices:")
    args, kwargs = nest.map_structure(
        lambda x: x.values if isinstance(x, SparseTensor) else x, (args, kwargs)
    )
    return sparse[0].with_values(op(*args, **kwargs))


def values_at(x: SparseTensor, other: Tensor) -> Tensor:
    """The elements of a dense tensor, broadcast to the shape of `x`, at the coordinates of `x`."""
    rank = rank_of(other)
    if rank == 0:
        return other
    sizes = shapes.shape(other, dtypes.int64)
    problem = "The dense operand must broadcast to the shape of the sparse one, but their shapes are"
    require(shapes.size(x.dense_shape) >= rank, problem, sizes, x.dense_shape)
    require((sizes == 1) | (sizes == x.dense_shape[-rank:]), problem, sizes, x.dense_shape)
    return gather.gather_nd(other, x.indices[:, -rank:] * casts.cast(sizes != 1, dtypes.int64))


_SHAPES_DIFFER = "The operands must have one shape, but their shapes are"


def _on_union(combine: Callable[..., Tensor], a: Any, b: Any, name: str | None) -> SparseTensor:
    """Combines two sparse tensors wherever either has a value. The other counts as 0 there."""
    a, b = as_sparse(a), as_sparse(b)
    _require_same(a.dense_shape, b.dense_shape, _SHAPES_DIFFER)
    indices, ids = primitives.Group(joining.concat([a.indices, b.indices], 0), a.dense_shape)
    count, first = shapes.extent(indices, 0), shapes.extent(a.values, 0)
    left = segments.unsorted_segment_sum(a.values, ids[:first], count)
    right = segments.unsorted_segment_sum(b.values, ids[first:], count)
    return with_shape(
        SparseTensor(indices, combine(left, right, name), a.dense_shape), a.shape.merge_with(b.shape)
    )


def add(a: Any, b: Any, threshold: Any = 0) -> Any:
    """The sum, sparse if both are. A sum of two stored values is dropped if smaller than `threshold`."""
    if isinstance(a, SparseTensor) and isinstance(b, SparseTensor):
        total = _on_union(dense.add, a, b, None)
        if isinstance(threshold, int | float) and threshold == 0:
            return total
        ones = (x.with_values(creation.ones_like(x.values, dtypes.int32)) for x in (a, b))
        is_shared = add(*ones).values > 1
        return structure.retain(total, ~(is_shared & (unary.abs(total.values) < threshold)))
    sparse, other = (b, a) if isinstance(b, SparseTensor) else (as_sparse(a), b)
    other = convert_to_tensor(other, dtype_hint=sparse.dtype)
    sizes = shapes.shape(other, dtypes.int64)
    _require_same(sparse.dense_shape, sizes, _SHAPES_DIFFER)
    positions = ordering.flat_positions(sparse)[:, None]
    flat = scatter.tensor_scatter_nd_add(shapes.reshape(other, [-1]), positions, sparse.values)
    return shapes.reshape(flat, shapes.shape_of(other))


def maximum(sp_a: SparseTensor, sp_b: SparseTensor, name: str | None = None) -> SparseTensor:
    """The greater of each pair of elements."""
    return _on_union(dense.maximum, sp_a, sp_b, name)


def minimum(sp_a: SparseTensor, sp_b: SparseTensor, name: str | None = None) -> SparseTensor:
    """The lesser of each pair of elements."""
    return _on_union(dense.minimum, sp_a, sp_b, name)


def _reduce(by_segment: Op, sp_input: Any, axis: Any, keepdims: Any, is_sparse: bool, name: Any) -> Any:
    x = as_sparse(sp_input)
    rank = rank_of(x)
    reduced = range(rank) if axis is None else known_axes(axis, rank)
    kept = [each for each in range(rank) if each not in reduced]
    columns = extents.as_index(kept, dtypes.int32)
    shape = gather.gather(x.dense_shape, columns)
    indices, ids = primitives.Group(gather.gather(x.indices, columns, axis=1), shape)
    values = by_segment(x.values, ids, shapes.extent(indices, 0), name=name)
    result = with_shape(SparseTensor(indices, values, shape), [x.shape[each] for each in kept])
    for each in sorted(reduced) if keepdims else ():
        result = structure.expand_dims(result, each)
    return result if is_sparse else structure.to_dense(result, validate_indices=False)


def reduce_sum(
    sp_input: SparseTensor,
    axis: Any = None,
    keepdims: Any = None,
    output_is_sparse: bool = False,
    name: Any = None,
) -> Any:
    """The sum over `axis`, or over all axes."""
    if output_is_sparse:
        return _reduce(segments.UnsortedSegmentSum, sp_input, axis, keepdims, True, name)
    x = as_sparse(sp_input)
    axes = count_up(shapes.extent(x.dense_shape, 0), dtypes.int32) if axis is None else axis
    parts = x.indices, x.values, x.dense_shape, extents.as_index(extents.index_tensor(axes), dtypes.int32)
    return primitives.SparseReduceSum(*parts, keep_dims=bool(keepdims), name=name)


def reduce_max(
    sp_input: SparseTensor,
    axis: Any = None,
    keepdims: Any = None,
    output_is_sparse: bool = False,
    name: Any = None,
) -> Any:
    """The maximum of the stored values over `axis`, and 0 where there are none."""
    return _reduce(segments.UnsortedSegmentMax, sp_input, axis, keepdims, output_is_sparse, name)


def softmax(sp_input: SparseTensor, name: str | None = None) -> SparseTensor:
    """The softmax of the stored values in each innermost row. The others take no part, and stay 0."""
    x = as_sparse(sp_input)
    require(shapes.size(x.dense_shape) >= 2, "tf.sparse.softmax needs a rank of 2 or more.")
    rows, ids = primitives.Group(x.indices[:, :-1], x.dense_shape[:-1])
    count = shapes.extent(rows, 0)
    peaks = segments.unsorted_segment_max(shapes.stop_gradient(x.values), ids, count)
    powers = unary.exp(x.values - gather.gather(peaks, ids))
    totals = gather.gather(segments.unsorted_segment_sum(powers, ids, count), ids)
    return x.with_values(dense.truediv(powers, totals, name))


def sparse_dense_matmul(
    sp_a: Any, b: Any, adjoint_a: bool = False, adjoint_b: bool = False, name: str | None = None
) -> Tensor:
    """The dense product of a sparse and a dense matrix, in either order."""
    if isinstance(b, SparseTensor) and not isinstance(sp_a, SparseTensor):
        return shapes.transpose(sparse_dense_matmul(b, sp_a, not adjoint_b, not adjoint_a), None, True, name)
    a = as_sparse(sp_a)
    flags = {"adjoint_a": bool(adjoint_a), "adjoint_b": bool(adjoint_b)}
    product = primitives.SparseTensorDenseMatMul(a.indices, a.values, a.dense_shape, b, **flags, name=name)
    product.set_shape([a.shape[1 if adjoint_a else 0], None])
    return product


def sampled_addmm(
    indices: Any,
    values: Any,
    dense_shape: Any,
    mat1: Any,
    mat2: Any,
    beta: Any = 1.0,
    alpha: Any = 1.0,
    output_type: Any = dtypes.float32,
) -> tuple[Tensor, Tensor, Tensor]:
    """`alpha * (mat1 @ mat2) + beta * values` at `indices` alone, as indices, values and shape.

    Leading axes of all are batch axes, and `dense_shape` is that of one matrix.
    """
    indices, dense_shape = convert_to_tensor(indices), convert_to_tensor(dense_shape, dtype_hint=dtypes.int32)
    values, left, right = (casts.cast(x, output_type) for x in (values, mat1, mat2))
    batch = rank_of(left) - 2
    sizes = joining.stack([shapes.extent(left, -2), shapes.extent(right, -1)])
    if not compatible(value_as_shape(dense_shape), (left.shape[-2], right.shape[-1])):
        raise ValueError(f"`dense_shape` must be that of the product of {left.shape} and {right.shape}.")
    _require_same(extents.as_index(dense_shape, dtypes.int32), sizes, "`dense_shape` must be the product's:")
    right = shapes.transpose(right, [*range(batch), batch + 1, batch])
    rows, columns = (gather.gather(x, indices[..., i], batch_dims=batch) for i, x in enumerate((left, right)))
    return indices, alpha * reductions.reduce_sum(rows * columns, -1) + beta * values, dense_shape

"""The few sparse ops with kernels of their own, of which the others are made."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import ANY, INDEX, NUMERIC
from headrace.core.errors import Invalid
from headrace.core.op import Call, Op
from headrace.core.shape import Shape, compatible
from headrace.core.static import normalize_axis, static_value, value_as_shape
from headrace.core.tensor import Array, Tensor
from headrace.ops import casts, extents, gather, joining, machine_code, reductions, scans, segments, shapes
from headrace.ops.elementwise import widened
from headrace.ops.ragged.partition import count_up, require

_MANY_ROWS = 4096
_FEW_TERMS = 2048  # products that NumPy sums sooner than SciPy builds a matrix

DISORDER = "The indices of a SparseTensor are out of order or repeated. Sort them with tf.sparse.reorder."


def _flattened(indices: Array, shape: Any) -> Array:
    """Coordinates as positions in row-major order. Raises `Invalid` for one that is out of bounds."""
    if not indices.size:
        return np.zeros(len(indices), np.int64)
    if len(indices) >= _MANY_ROWS and machine_code.is_at_hand():
        positions = machine_code.loops("indexing").flat_positions(indices, list(map(int, shape)))
        if positions is not None:
            return positions
    try:
        return np.asarray(np.ravel_multi_index(tuple(indices.T), shape))
    except ValueError:
        gather.checked_coordinates(tuple(shape), indices, "ERROR")
        raise


def _sorting_keys(indices: Array) -> Array:
    """An integer for each row of coordinates, which sorts and compares as the row does."""
    try:
        return _flattened(indices, [int(column.max(initial=0)) + 1 for column in indices.T])
    except (Invalid, ValueError):  # negative, or too large for one integer
        return np.unique(indices, axis=0, return_inverse=True)[1].reshape(-1)


SparseReorder = Op(
    "SparseReorder(input_indices: int64, input_values: T, input_shape: int64) "
    "-> output_indices: int64, output_values: T",
    T=ANY,
)
SparseReorder.shape(lambda indices, values, shape: [indices._shape, values._shape])


@SparseReorder.kernel
def _reorder_kernel(indices: Array, values: Array, shape: Array) -> tuple[Array, Array]:
    order = _sorting_keys(indices).argsort(kind="stable")
    return indices.take(order, 0), values[order]


@SparseReorder.gradient
def _reorder_gradient(call: Call, _indices: Any, cotangent: Tensor) -> list[Tensor | None]:
    indices, _, shape = call.inputs
    count = shapes.extent(indices, 0)
    order = SparseReorder(indices, count_up(count), shape)[1]
    return [None, segments.unsorted_segment_sum(cotangent, order, count), None]


# The distinct rows of a matrix of coordinates, in order, and which of them each row is.
Group = Op("_Group(indices: int64, shape: int64) -> distinct: int64, ids: int64", differentiable=False)
Group.shape(lambda indices, shape: [(None, indices.shape[1]), (indices.shape[0],)])


@Group.kernel
def _group_kernel(indices: Array, shape: Array) -> tuple[Array, Array]:
    keys = _sorting_keys(indices)
    order = keys.argsort(kind="stable")
    keys, is_first, ids = keys[order], np.ones(len(keys), bool), np.empty(len(keys), np.int64)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    ids[order] = is_first.cumsum() - 1
    return indices.take(order[is_first], 0), ids


@Group.composite
def _group_body(indices: Tensor, shape: Tensor) -> tuple[Tensor, Tensor]:
    count = shapes.extent(indices, 0)
    ordered, order = SparseReorder(indices, count_up(count), shape)
    is_first = joining.concat([[True], reductions.reduce_any(ordered[1:] != ordered[:-1], 1)], 0)[:count]
    ids = scans.cumsum(casts.cast(is_first, dtypes.int64)) - 1
    return gather.boolean_mask(ordered, is_first), segments.unsorted_segment_sum(ids, order, count)


SparseToDense = Op(
    "SparseToDense(sparse_indices: Tindices, output_shape: Tindices, sparse_values: T, default_value: T) "
    "-> dense: T",
    attrs={"validate_indices": True},
    T=ANY,
    Tindices=INDEX,
)


@SparseToDense.shape
def _to_dense_shape(
    indices: Tensor, shape: Tensor, values: Tensor, default: Tensor, validate_indices: bool
) -> Shape:
    if default._shape:
        raise Invalid(f"`default_value` must be a scalar, but has shape {default.shape}.")
    sizes = value_as_shape(shape)
    extents.check_sizes(sizes or (), "dense_shape")
    return sizes


@SparseToDense.kernel
def _to_dense_kernel(
    indices: Array, shape: Array, values: Array, default: Array, validate_indices: bool
) -> Array:
    sizes = shape.tolist()
    positions = _flattened(indices if indices.ndim == 2 else indices.reshape(-1, 1), sizes)
    if validate_indices and (positions[1:] <= positions[:-1]).any():
        raise Invalid(DISORDER)
    result = np.empty(math.prod(sizes), values.dtype)
    result[...] = default
    result[positions] = values
    return result.reshape(sizes)


@SparseToDense.gradient
def _to_dense_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    stored = gather.gather_nd(cotangent, call.inputs[0])
    rest = reductions.reduce_sum(cotangent) - reductions.reduce_sum(stored) if call.needs[3] else None
    return [None, None, stored, rest]


SparseReduceSum = Op(
    "SparseReduceSum(input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32) "
    "-> output: T",
    attrs={"keep_dims": False},
    T=NUMERIC,
)


def _reduced_shape(sizes: Any, axes: Array, keep_dims: bool) -> tuple[Any, ...]:
    reduced = {normalize_axis(axis, len(sizes)) for axis in axes.ravel().tolist()}
    return tuple(1 if i in reduced else size for i, size in enumerate(sizes) if keep_dims or i not in reduced)


@SparseReduceSum.shape
def _sum_shape(indices: Tensor, values: Tensor, shape: Tensor, axes: Tensor, keep_dims: bool) -> Shape:
    sizes, known = value_as_shape(shape), static_value(axes)
    return None if sizes is None or known is None else _reduced_shape(sizes, known, keep_dims)


@SparseReduceSum.kernel
def _sum_kernel(indices: Array, values: Array, shape: Array, axes: Array, keep_dims: bool) -> Array:
    sizes = shape.tolist()
    kept = sorted(set(range(len(sizes))) - set((axes.ravel() % len(sizes)).tolist()))
    result_shape = _reduced_shape(sizes, axes, keep_dims)
    totals = np.zeros(math.prod(result_shape), reductions.accumulator(widened(values).dtype, len(values)))
    positions = _flattened(indices[:, kept], [sizes[axis] for axis in kept])
    np.add.at(totals, positions, values.astype(totals.dtype, copy=False))
    return totals.reshape(result_shape)


@SparseReduceSum.gradient
def _sum_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    indices, _, shape, axes = call.inputs
    rank = shapes.size(shape)
    is_kept = reductions.reduce_all(
        count_up(rank, dtypes.int32)[:, None] != shapes.reshape(axes, [-1]) % rank, 1
    )
    kept = casts.cast(is_kept, dtypes.int64)
    spread = shapes.reshape(cotangent, shape * kept + (1 - kept))
    return [None, gather.gather_nd(spread, indices * kept), None, None]


SparseTensorDenseMatMul = Op(
    "SparseTensorDenseMatMul(a_indices: Tindices, a_values: T, a_shape: int64, b: T) -> product: T",
    attrs={"adjoint_a": False, "adjoint_b": False},
    T=NUMERIC,
    Tindices=INDEX,
)


@SparseTensorDenseMatMul.shape
def _product_shape(
    indices: Tensor, values: Tensor, shape: Tensor, b: Tensor, adjoint_a: bool, adjoint_b: bool
) -> Shape:
    left, right = extents.known_vector(shape, "a_shape"), b._shape
    if not (compatible(left, (None, None)) and compatible(right, (None, None))):
        raise Invalid(f"both operands must be matrices, but their shapes are {left} and {b.shape}.")
    height, inner = (left or (None, None))[:: -1 if adjoint_a else 1]
    other_inner, width = (right or (None, None))[:: -1 if adjoint_b else 1]
    if not compatible((inner,), (other_inner,)):
        raise Invalid(f"the inner sizes must agree, but they are {inner} and {other_inner}.")
    return height, width


@SparseTensorDenseMatMul.kernel
def _product_kernel(
    indices: Array, values: Array, shape: Array, b: Array, adjoint_a: bool, adjoint_b: bool
) -> Array:
    b = widened(np.conj(b.T) if adjoint_b else b)
    if len(values) * b.shape[1] <= _FEW_TERMS and indices.shape == (*values.shape, 2):
        np.ravel_multi_index(tuple(indices.T), shape)  # which refuses an index outside the shape
        outer, inner = (1, 0) if adjoint_a else (0, 1)
        terms = (values.conj() if adjoint_a else values)[:, None] * b.take(indices[:, inner], 0)
        product = np.zeros((shape[outer], b.shape[1]), b.dtype)
        np.add.at(product, indices[:, outer], terms)
        return product

    from scipy import sparse

    a = sparse.coo_array((widened(values), tuple(indices.T)), tuple(shape))
    return (a.T.conj() if adjoint_a else a) @ b


@SparseTensorDenseMatMul.composite
def _product_body(
    indices: Tensor, values: Tensor, shape: Tensor, b: Tensor, adjoint_a: bool, adjoint_b: bool
) -> Tensor:
    require(indices >= 0, "The indices of a SparseTensor cannot be negative.")
    outer, inner = (1, 0) if adjoint_a else (0, 1)
    b = shapes.transpose(b, conjugate=True) if adjoint_b else b
    terms = casts.widen(casts.conj(values) if adjoint_a else values)[:, None] * casts.widen(
        gather.gather_densely(b, indices[:, inner], 0)
    )
    return casts.cast(segments.unsorted_segment_sum(terms, indices[:, outer], shape[outer]), b.dtype)

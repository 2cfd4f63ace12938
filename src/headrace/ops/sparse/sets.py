"""Set operations. Each row along the last axis of a dense or sparse tensor is a set."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Op
from headrace.core.tensor import Array, Tensor
from headrace.ops import creation
from headrace.ops.ragged import conversions
from headrace.ops.ragged.partition import require
from headrace.ops.sparse import arithmetic as sparse_arithmetic
from headrace.ops.sparse import primitives
from headrace.ops.sparse.tensor import SparseTensor, as_sparse

_MEMBERS = frozenset(
    {dtypes.int8, dtypes.int16, dtypes.int32, dtypes.int64, dtypes.uint8, dtypes.uint16, dtypes.string}
)
_KEEPS: dict[str, Any] = {
    "a-b": lambda in_a, in_b: in_a & ~in_b,
    "b-a": lambda in_a, in_b: in_b & ~in_a,
    "intersection": np.logical_and,
    "union": np.logical_or,
}

SparseToSparseSetOperation = Op(
    "SparseToSparseSetOperation(set1_indices: int64, set1_values: T, set1_shape: int64, set2_indices: int64, "
    "set2_values: T, set2_shape: int64) -> result_indices: int64, result_values: T, result_shape: int64",
    attrs={"set_operation": REQUIRED, "validate_indices": True},
    differentiable=False,
    T=_MEMBERS,
)


@SparseToSparseSetOperation.shape
def _result_shapes(
    indices: Tensor, values: Tensor, shape: Tensor, *second: Tensor, **attrs: Any
) -> list[Any]:
    return [(None, shape.shape[0]), (None,), shape._shape]


def _set_numbers(indices: Array, shape: Array, validate: bool) -> Array:
    if validate and len(indices) > 1:
        steps = np.diff(indices, axis=0)
        if (steps[np.arange(len(steps)), (steps != 0).argmax(1)] <= 0).any():
            raise Invalid(primitives.DISORDER)
    return np.ravel_multi_index(tuple(indices.T[:-1]), tuple(shape[:-1])) if len(indices) else indices[:, 0]


@SparseToSparseSetOperation.kernel
def _set_kernel(*parts: Array, set_operation: str, validate_indices: bool) -> tuple[Array, Array, Array]:
    a_indices, a_values, a_shape, b_indices, b_values, b_shape = parts
    if len(a_shape) < 2 or a_shape[:-1].tolist() != b_shape[:-1].tolist():
        raise Invalid(
            f"the shapes {a_shape} and {b_shape} need two axes or more, and may differ only in the last."
        )
    # A member of a set becomes one integer, which sorts by set and then by value.
    distinct, codes = np.unique(np.concatenate([a_values, b_values]), return_inverse=True)
    span = max(len(distinct), 1)
    a = _set_numbers(a_indices, a_shape, validate_indices) * span + codes[: len(a_values)]
    b = _set_numbers(b_indices, b_shape, validate_indices) * span + codes[len(a_values) :]
    members = np.union1d(a, b)
    sets, codes = np.divmod(members[_KEEPS[set_operation](np.isin(members, a), np.isin(members, b))], span)
    places = np.arange(len(sets)) - np.searchsorted(sets, sets)
    indices = np.stack([*np.unravel_index(sets, tuple(np.maximum(a_shape[:-1], 1))), places], 1)
    return indices, distinct[codes], np.append(a_shape[:-1], places.max(initial=-1) + 1)


def _as_sets(x: Any) -> SparseTensor:
    x = x if isinstance(x, SparseTensor) else convert_to_tensor(x)
    if x.dtype not in _MEMBERS:
        raise TypeError(f"Sets hold integers or strings, not {x.dtype.name}.")
    require(x.shape.rank not in (0, 1), "Sets lie along the last axis of a tensor of rank 2 or more.")
    return x if isinstance(x, SparseTensor) else conversions.to_sparse(x)


def combine(operation: str, a: Any, b: Any, validate: bool) -> SparseTensor:
    """The sets that `operation`, as the op spells it, makes of two."""
    a, b = _as_sets(a), _as_sets(b)
    if a.dtype is not b.dtype:
        raise TypeError(f"Both sets must have one dtype, but are {a.dtype.name} and {b.dtype.name}.")
    parts = a.indices, a.values, a.dense_shape, b.indices, b.values, b.dense_shape
    return SparseTensor(
        *SparseToSparseSetOperation(*parts, set_operation=operation, validate_indices=bool(validate))
    )


def intersection(a: Any, b: Any, validate_indices: bool = True) -> SparseTensor:
    """The members of both sets, sorted."""
    return combine("intersection", a, b, validate_indices)


def union(a: Any, b: Any, validate_indices: bool = True) -> SparseTensor:
    """The members of either set, sorted."""
    return combine("union", a, b, validate_indices)


def difference(a: Any, b: Any, aminusb: bool = True, validate_indices: bool = True) -> SparseTensor:
    """The members of `a` that `b` lacks, sorted. The other way round if `aminusb` is false."""
    return combine("a-b" if aminusb else "b-a", a, b, validate_indices)


def size(a: SparseTensor, validate_indices: bool = True) -> Tensor:
    """The number of distinct members of each set."""
    members = union(as_sparse(a), a, validate_indices)
    return sparse_arithmetic.reduce_sum(
        members.with_values(creation.ones_like(members.values, dtypes.int32)), -1
    )

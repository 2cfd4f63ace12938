"""Sorting, the largest elements, searching and distinct values."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import ANY, INDEX, REAL, DType, as_dtype
from headrace.core.errors import Invalid, NotKnown
from headrace.core.op import REQUIRED, Call, Op, Weight
from headrace.core.shape import Shape, compatible
from headrace.core.static import get_static_value, normalize_axis, require_rank, static_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import (
    arithmetic,
    casts,
    comparison,
    creation,
    extents,
    gather,
    joining,
    machine_code,
    reductions,
    segments,
    shapes,
    unary,
)
from headrace.ops.elementwise import Cotangents, same_shape, widened

_LONGEST_RANKED_ROW = 64  # up to here, compiled code sorts by comparing every pair
_MOST_INSERTED = 96  # up to this k, keeping the best so far in order beats sorting
_MANY = 1024  # elements: from here on, the quick ways repay their set-up
_SHORT_INDEX = INDEX | {dtypes.int16}
_VALUES = ANY - {dtypes.resource, dtypes.variant}


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


class Distinct(NamedTuple):
    y: Tensor
    idx: Tensor


class DistinctWithCounts(NamedTuple):
    y: Tensor
    idx: Tensor
    count: Tensor  # type: ignore[assignment]


# TensorFlow names such results after their op.
TopK.__name__, Distinct.__name__, DistinctWithCounts.__name__ = "TopKV2", "Unique", "UniqueWithCounts"

TopKV2 = Op(
    "TopKV2(input: T, k: Tk) -> values: T, indices: index_type",
    attrs={"sorted": True, "index_type": dtypes.int32},
    T=REAL,
    Tk=_SHORT_INDEX,
    index_type=_SHORT_INDEX,
)
_TopIndices = Op(
    "_TopIndices(input: T) -> indices: int32", attrs={"k": REQUIRED}, differentiable=False, T=REAL
)
InTopKV2 = Op(
    "InTopKV2(predictions: float32, targets: T, k: T) -> precision: bool",
    differentiable=False,
    weight=Weight.LIGHT,
    T=INDEX,
)
Bucketize = Op(
    "Bucketize(input: T) -> output: int32",
    attrs={"boundaries": REQUIRED},
    differentiable=False,
    T=INDEX | {dtypes.float32, dtypes.float64},
)


def _static_length(x: Tensor) -> int:
    length = shapes.dims(x)[-1]
    if isinstance(length, Tensor):
        raise NotKnown(f"The last extent of {x!r} must be known.")
    return length


@TopKV2.shape
def _top_k_shape(input: Tensor, k: Tensor, sorted: bool, index_type: DType) -> list[Shape]:
    count, shape = extents.known_scalar(k, "k"), input._shape
    extents.check_sizes([count], "k")
    if shape == ():
        raise Invalid("a scalar has no axis to rank.")
    if shape is None:
        return [None, None]
    if count is not None and shape[-1] is not None and count > shape[-1]:
        raise Invalid(f"k={count} is more than the {shape[-1]} elements of the last axis.")
    return [(*shape[:-1], count)] * 2


def _packed_order(x: Array) -> Array:
    """`_descending` for 32 bits or fewer. With its place in its low half, each key is distinct."""
    if x.dtype.kind == "f":
        bits = (x + 0).view(np.int32)  # the sum is never -0
        bits ^= bits >> 31 & 0x7FFFFFFF
        bits[np.isnan(x)] = 0x7FFFFFFF
        x = bits
    keys = x.astype(np.int64, order="C")
    keys *= -(2**31)
    keys |= np.arange(x.shape[-1])
    keys.sort()
    return keys.astype(np.int32) & 0x7FFFFFFF


def _descending(x: Array) -> Array:
    """The order from largest to smallest: NaN first, and the earlier of equals first."""
    if x.size >= _MANY:  # NumPy's stable sort is many times slower than its other
        if x.itemsize <= 4 or (x.dtype.kind != "f" and x.min() >= -(2**31) and x.max() < 2**31):
            return _packed_order(x)
        order = x.argsort()
        ordered = _along_rows(x, order)
        if (ordered[..., :-1] < ordered[..., 1:]).all():
            return order[..., ::-1]
    return x.shape[-1] - 1 - x[..., ::-1].argsort(kind="stable")[..., ::-1]


def _along_rows(x: Array, indices: Array) -> Array:
    if not x.size:
        return x.reshape(indices.shape)
    return x.take(indices + np.arange(0, x.size, x.shape[-1]).reshape(*x.shape[:-1], 1))


def _is_inserted(x: Array, k: int) -> bool:
    return (
        0 < k <= min(_MOST_INSERTED, x.shape[-1])
        and x.size > 0
        and (x.size >= 16 * _MANY or machine_code.is_at_hand())
    )


@_TopIndices.kernel
def _top_indices(input: Array, k: int) -> Array:
    x, length = widened(input), input.shape[-1]
    if _is_inserted(x, k):
        return machine_code.loops("ranking").top_k(x, k)[1]
    if 0 < 4 * k <= length and x.size >= _MANY:
        chosen = ~(x < np.partition(x, length - k)[..., length - k, None])
        if (chosen.sum(-1) == k).all():  # no tie at the cut, so only these need sorting
            indices = np.nonzero(chosen)[-1].reshape(*x.shape[:-1], k)
            return _along_rows(indices, _descending(_along_rows(x, indices)))
    return _descending(x)[..., :k]


_TopIndices.shape(lambda input, k: (*input._shape[:-1], k))


@TopKV2.kernel
def _top_k_kernel(input: Array, k: Array, sorted: bool, index_type: DType) -> tuple[Array, Array]:
    if _is_inserted(input, k.item()):
        return machine_code.loops("ranking").top_k(widened(input), k.item())
    indices = _top_indices(input, k.item())
    return _along_rows(input, indices), indices


def _top_indices_by_rank(x: Tensor, length: int, k: int) -> Tensor:
    """Each element's rank is the number of those that beat it."""
    own, rival = shapes.expand_dims(x, -1), shapes.expand_dims(x, -2)
    positions = creation.range(length)
    is_earlier = positions < shapes.expand_dims(positions, -1)
    beaten = (rival > own) | (comparison.Equal(rival, own) & is_earlier)
    if x.dtype.is_floating:
        beaten |= unary.IsNan(rival) & (is_earlier | ~unary.IsNan(own))
    ranks = shapes.expand_dims(reductions.reduce_sum(casts.cast(beaten, dtypes.int32), -1), -2)
    has_rank = comparison.Equal(ranks, shapes.expand_dims(creation.range(k), -1))
    return reductions.reduce_sum(comparison.SelectV2(has_rank, positions, 0), -1)


@TopKV2.composite
def _top_k_body(input: Tensor, k: Tensor, sorted: bool, index_type: DType) -> list[Tensor]:
    length, count = _static_length(input), extents.required_scalar(k)
    if length <= _LONGEST_RANKED_ROW:
        indices = _top_indices_by_rank(input, length, count)
    else:
        indices = _TopIndices(input, k=count)
    values = gather.gather(input, indices, axis=-1, batch_dims=require_rank(input) - 1)
    return [values, casts.cast(indices, index_type)]


@TopKV2.gradient
def _top_k_gradient(call: Call, grad: Tensor, for_indices: Tensor | None = None) -> Cotangents:
    x = call.inputs[0]
    *batch, length = shapes.dims(x)
    rows = extents.product(batch)
    starts = shapes.reshape(creation.range(rows) * length, [*batch, 1])
    ids = starts + casts.cast(call.outputs[1], dtypes.int32)
    flat = segments.UnsortedSegmentSum(grad, ids, extents.product([rows, length]))
    return [shapes.reshape(flat, [*batch, length]), None]


def top_k(
    input: Any, k: Any = 1, sorted: bool = True, index_type: Any = dtypes.int32, name: str | None = None
) -> TopK:
    """The `k` largest along the last axis and their positions, always in order. NaN counts as the largest."""
    return TopK(*TopKV2(input, k, sorted=bool(sorted), index_type=as_dtype(index_type), name=name))


def _sorted_along(values: Any, axis: Any, direction: str, wants_indices: bool) -> Tensor:
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f"`direction` must be 'ASCENDING' or 'DESCENDING', not {direction!r}.")
    x, along = convert_to_tensor(values), get_static_value(axis)
    if along is None or np.ndim(along):
        raise ValueError(f"`axis` must be a scalar that is known while tracing, not {axis!r}.")
    if x.ndim is not None and not -x.ndim <= along < x.ndim:
        raise ValueError(f"axis {along} is out of range for values of shape {x.shape}.")
    swap = None
    if along != -1 and along + 1 != x.ndim:
        swap = _swap_with_last(x, int(along))
        x = shapes.transpose(x, swap)
    length = shapes.extent(x, -1)
    if direction == "DESCENDING":
        result = top_k(x, length)[wants_indices]
    else:  # reversing before and after keeps equal elements in their order
        result = joining.reverse(top_k(joining.reverse(x, [-1]), length)[wants_indices], [-1])
        result = length - 1 - result if wants_indices else result
    return result if swap is None else shapes.transpose(result, swap)


def _swap_with_last(x: Tensor, axis: int) -> Any:
    if x.ndim is not None:
        order = list(range(x.ndim))
        order[axis], order[-1] = order[-1], order[axis]
        return order
    rank = shapes.rank(x)
    every, chosen = creation.range(rank), axis % rank
    return comparison.SelectV2(
        every == chosen, rank - 1, comparison.SelectV2(every == rank - 1, chosen, every)
    )


def sort(values: Any, axis: Any = -1, direction: str = "ASCENDING", name: str | None = None) -> Tensor:
    """`values` in order along `axis`. NaN counts as the largest."""
    return shapes.identity(_sorted_along(values, axis, direction, wants_indices=False), name)


def argsort(
    values: Any, axis: Any = -1, direction: str = "ASCENDING", stable: bool = False, name: str | None = None
) -> Tensor:
    """The positions that put `values` in order along `axis`. The order is always stable."""
    return shapes.identity(_sorted_along(values, axis, direction, wants_indices=True), name)


@InTopKV2.shape
def _in_top_k_shape(predictions: Tensor, targets: Tensor, k: Tensor) -> Shape:
    extents.known_scalar(k, "k")
    rows = (predictions._shape or (None,))[:1]
    if not compatible(predictions._shape, (None, None)) or not compatible(targets._shape, rows):
        raise Invalid(
            f"`predictions` must be a matrix with a row for each of the vector `targets`, but their shapes "
            f"are {predictions.shape} and {targets.shape}."
        )
    return targets._shape if rows == (None,) and targets._shape else rows


@InTopKV2.kernel
def _in_top_k_kernel(predictions: Array, targets: Array, k: Array) -> Array:
    if not predictions.size:
        return np.zeros(targets.shape, bool)
    own = predictions[np.arange(len(targets)), classes := targets % predictions.shape[1]]
    better = np.add.reduce(predictions > own[:, None], 1, np.int32)
    return (classes == targets) & np.isfinite(predictions).all(1) & (better < k)


@InTopKV2.composite
def _in_top_k_body(predictions: Tensor, targets: Tensor, k: Tensor) -> Tensor:
    classes = creation.positions_along(1, 2, shapes.extent(predictions, 1), targets.dtype)
    is_target = comparison.Equal(classes, shapes.expand_dims(targets, 1))
    own = reductions.reduce_sum(comparison.SelectV2(is_target, predictions, 0.0), 1, keepdims=True)
    better = reductions.reduce_sum(casts.cast(predictions > own, k.dtype), 1)
    is_valid = reductions.reduce_any(is_target, 1) & reductions.reduce_all(unary.IsFinite(predictions), 1)
    return is_valid & (better < k)


def in_top_k(targets: Any, predictions: Any, k: Any, name: str | None = None) -> Tensor:
    """Whether fewer than `k` classes beat each row's target, which must be in range in a finite row."""
    return InTopKV2(predictions, targets, k, name=name)


def _bound_shape(sorted_inputs: Tensor, values: Tensor, out_type: DType) -> Shape:
    rows = (sorted_inputs._shape or (None,))[0]
    if not compatible(sorted_inputs._shape, (None, None)) or not compatible(values._shape, (rows, None)):
        raise Invalid(
            f"the sequences and the values must have the same leading shape, but come to "
            f"{sorted_inputs.shape} and {values.shape}."
        )
    return values._shape or (rows, None)


def _bound_op(name: str, side: Any) -> Op:
    def kernel(sorted_inputs: Array, values: Array, out_type: DType) -> Array:
        result = np.empty(values.shape, out_type.numpy)
        for row, (sequence, wanted) in enumerate(zip(widened(sorted_inputs), widened(values))):
            result[row] = np.searchsorted(sequence, wanted, side)
        if side == "left":
            result[values != values] = 0  # nothing is less than NaN
        return result

    def body(sorted_inputs: Tensor, values: Tensor, out_type: DType) -> Tensor:
        # A binary search that settles one bit of the answer at a time.
        length = _static_length(sorted_inputs)
        found = creation.zeros_like(values, dtypes.int32)
        for bit in reversed(range(length.bit_length())):
            tried = found + (1 << bit)
            last = gather.gather(sorted_inputs, arithmetic.Minimum(tried, length) - 1, batch_dims=1)
            is_before = (
                last < values if side == "left" else (last <= values) | comparison.NotEqual(values, values)
            )
            found = comparison.SelectV2(is_before & (tried <= length), tried, found)
        return casts.cast(found, out_type)

    op = Op(
        f"{name}(sorted_inputs: T, values: T) -> output: out_type",
        attrs={"out_type": dtypes.int32},
        differentiable=False,
        weight=Weight.LIGHT,
        T=REAL,
        out_type=INDEX,
    )
    op.shape(_bound_shape)
    op.kernel(kernel)
    op.composite(body)
    return op


LowerBound = _bound_op("LowerBound", "left")
UpperBound = _bound_op("UpperBound", "right")


def _as_rows(x: Tensor) -> Tensor:
    if x.ndim is None:
        shape = shapes.shape_of(x)
        return shapes.reshape(x, [reductions.reduce_prod(shape[:-1]), shape[-1]])
    *batch, length = shapes.dims(x) or [1]
    return shapes.reshape(x, [extents.product(batch), length])


def searchsorted(
    sorted_sequence: Any,
    values: Any,
    side: str = "left",
    out_type: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Where each value would go in the sorted last axis: before its equals, or after them for 'right'."""
    if side not in ("left", "right"):
        raise ValueError(f"`side` must be 'left' or 'right', not {side!r}.")
    sequence, values = arithmetic.operands(sorted_sequence, values)
    op = LowerBound if side == "left" else UpperBound
    positions = op(_as_rows(sequence), _as_rows(values), out_type=as_dtype(out_type))
    return shapes.reshape(positions, shapes.shape_of(values), name=name)


Bucketize.shape(same_shape)


@Bucketize.composite
def _bucketize_body(input: Tensor, boundaries: tuple[float, ...]) -> Tensor:
    if list(boundaries) != sorted(boundaries):
        raise Invalid(f"the boundaries must be sorted, but are {list(boundaries)}.")
    x = casts.cast(input, dtypes.float32 if input.dtype is dtypes.float32 else dtypes.float64)
    buckets = searchsorted(np.array(boundaries, np.float32), shapes.reshape(x, [-1]), "right")
    return shapes.reshape(buckets, shapes.shape_of(input))


def _distinct(x: Array, axis: int) -> list[Array]:
    """The distinct slices along `axis` in order of appearance, and where each went."""
    if x.ndim == 1 and x.dtype.kind in "iu" and machine_code.MANY <= len(x) < 2**31:
        return machine_code.loops("indexing").distinct(x)
    if x.ndim == 1 and x.dtype.kind in "iuO":
        values = x.tolist()
        numbers = dict(zip(dict.fromkeys(values), itertools.count()))
        return [np.fromiter(numbers, x.dtype), np.fromiter(map(numbers.get, values), np.intp)]
    if x.ndim == 1:
        keys = widened(x)
    else:  # number the distinct elements, so that rows of any dtype can be compared
        codes = np.unique(widened(x).ravel(), return_inverse=True, equal_nan=False)[1].reshape(x.shape)
        rows = np.moveaxis(codes, axis, 0).reshape(x.shape[axis], x.size // max(x.shape[axis], 1))
        keys = np.unique(rows, return_inverse=True, axis=0)[1].ravel()
    _, first, inverse = np.unique(keys, True, True, equal_nan=False)
    order = np.argsort(first)
    return [x.take(first[order], axis), np.argsort(order)[inverse]]


def _unique_shapes(x: Tensor, axis: Tensor | None) -> list[Shape]:
    along = np.zeros(0) if axis is None else static_value(axis)
    if along is None or x._shape is None:
        return [(None,) if axis is None else x._shape and (None,) * len(x._shape), (None,), (None,)]
    if along.size > 1 or (not along.size and len(x._shape) != 1):
        raise Invalid(f"this takes a vector, or one axis of a larger tensor, but the shape is {x.shape}.")
    position = normalize_axis(int(along.item()), len(x._shape)) if along.size else 0
    return [extents.replaced(x._shape, position, None), (x._shape[position],), (None,)]


def _unique_op(name: str, has_axis: bool, has_counts: bool) -> Op:
    inputs = "x: T, axis: Taxis" if has_axis else "x: T"
    outputs = "y: T, idx: out_idx, count: out_idx" if has_counts else "y: T, idx: out_idx"
    allowed: dict[str, Any] = {"T": _VALUES, "out_idx": INDEX} | ({"Taxis": INDEX} if has_axis else {})
    op = Op(
        f"{name}({inputs}) -> {outputs}",
        attrs={"out_idx": dtypes.int32},
        differentiable=False,
        kernel_validates=not has_axis,
        **allowed,
    )
    count = len(op.signature.outputs)

    def kernel(x: Array, axis: Array | None = None, *, out_idx: DType) -> list[Array]:
        if axis is None and x.ndim != 1:
            raise ValueError
        values, numbers = _distinct(x, axis.item() if axis is not None and axis.size else 0)
        return [values, numbers, np.bincount(numbers)] if has_counts else [values, numbers]

    op.shape(lambda x, axis=None, *, out_idx: _unique_shapes(x, axis)[:count])
    op.kernel(kernel)
    return op


Unique = _unique_op("Unique", has_axis=False, has_counts=False)
UniqueV2 = _unique_op("UniqueV2", has_axis=True, has_counts=False)
UniqueWithCounts = _unique_op("UniqueWithCounts", has_axis=False, has_counts=True)
UniqueWithCountsV2 = _unique_op("UniqueWithCountsV2", has_axis=True, has_counts=True)


def unique(x: Any, out_idx: Any = dtypes.int32, name: str | None = None) -> Distinct:
    """The distinct elements of a vector in order of appearance, and where each element is among them."""
    return Distinct(*Unique(x, out_idx=as_dtype(out_idx), name=name))


def unique_with_counts(x: Any, out_idx: Any = dtypes.int32, name: str | None = None) -> DistinctWithCounts:
    """As `unique`, with how often each distinct element occurs."""
    return DistinctWithCounts(*UniqueWithCounts(x, out_idx=as_dtype(out_idx), name=name))

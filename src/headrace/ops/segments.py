"""Reductions over the rows that share a segment id."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace.core import dispatch, dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import INDEX, NUMERIC, REAL, DType, as_dtype
from headrace.core.errors import Invalid
from headrace.core.op import Call, Op, Weight
from headrace.core.shape import Shape, compatible
from headrace.core.static import require_rank, static_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import arithmetic, casts, comparison, creation, extents, gather, reductions, shapes, unary
from headrace.ops.elementwise import Cotangents, widened


def _start_value(combine: np.ufunc, dtype: DType) -> Any:
    """What an empty unsorted segment holds. For extrema that is the dtype's finite limit."""
    if combine is np.maximum:
        return dtype.min
    return dtype.max if combine is np.minimum else combine.identity


def _combine_rows(combine: np.ufunc, data: Array, ids: Array, count: int) -> Array:
    row_shape, start = data.shape[ids.ndim :], _start_value(combine, as_dtype(data.dtype))
    width = math.prod(row_shape)
    rows, flat_ids = widened(data).reshape(ids.size, width), ids.ravel().astype(np.intp, copy=False)
    if ids.size and np.maximum.reduce(flat_ids.view(np.uintp)) >= count:  # or one is negative
        if flat_ids.max() >= count:
            gather.check_indices(np.maximum(ids, 0), count, "segment_ids")
        rows, flat_ids = rows[flat_ids >= 0], flat_ids[flat_ids >= 0]
    if combine is np.add and len(flat_ids) > reductions.LONGEST_PLAIN_SUM:
        rows = rows.astype(reductions.accumulator(rows.dtype, np.bincount(flat_ids).max()), copy=False)
    result = np.zeros(count * width, rows.dtype) if start == 0 else np.full(count * width, start, rows.dtype)
    # `at` is fast only on vectors.
    combine.at(result, (flat_ids[:, None] * width + np.arange(width)).ravel(), rows.ravel())
    return result.reshape(count, *row_shape)


def _unsorted_shape(data: Tensor, segment_ids: Tensor, num_segments: Tensor) -> Shape:
    count, ids = extents.known_scalar(num_segments, "num_segments"), segment_ids._shape
    extents.check_sizes([count], "num_segments")
    if data._shape is None or ids is None:
        return None
    if not compatible(data._shape[: len(ids)], ids):
        raise Invalid(f"the shape of `data`, {data.shape}, must begin with that of `segment_ids`, {ids}.")
    return (count, *data._shape[len(ids) :])


def _unsorted_op(name: str, types: frozenset[DType], combine: np.ufunc) -> Op:
    op = Op(
        f"{name}(data: T, segment_ids: Tindices, num_segments: Tnumsegments) -> output: T",
        T=types,
        Tindices=INDEX | {dtypes.int16},
        Tnumsegments=INDEX,
        weight=Weight.MEDIUM,
    )
    op.shape(_unsorted_shape)
    op.kernel(lambda data, ids, count: _combine_rows(combine, data, ids, count.item()))
    return op


def _sorted_shape(data: Tensor, segment_ids: Tensor) -> Shape:
    rows = None if data._shape is None else data._shape[:1]
    if rows == () or not compatible(segment_ids._shape, rows or (None,)):
        raise Invalid(
            f"`segment_ids` must be a vector with an id for each row of `data`, but their shapes are "
            f"{segment_ids.shape} and {data.shape}."
        )
    return None if data._shape is None else (None, *data._shape[1:])


def _sorted_op(name: str, types: frozenset[DType], combine: np.ufunc, mean: bool = False) -> Op:
    def kernel(data: Array, ids: Array) -> Array:
        if ids.size and (ids[0] < 0 or (ids[1:] < ids[:-1]).any()):
            raise Invalid(
                "`segment_ids` must be sorted and not negative. Use the unsorted_segment functions."
            )
        sizes = np.bincount(ids)
        data = widened(data)
        starts = (np.cumsum(sizes) - sizes)[sizes > 0]
        wide = reductions.accumulator(data.dtype, sizes.max(initial=0)) if combine is np.add else data.dtype
        totals = combine.reduceat(data, starts, 0, None if wide.kind in "iu" else wide)
        if mean:
            totals = reductions.divide_by_count(totals.T, sizes[sizes > 0]).T
        result = np.full((len(sizes), *data.shape[1:]), combine.identity or 0, data.dtype)
        result[sizes > 0] = totals
        return result

    op = Op(f"{name}(data: T, segment_ids: Tindices) -> output: T", T=types, Tindices=INDEX)
    op.shape(_sorted_shape)
    op.kernel(kernel)
    return op


UnsortedSegmentSum = _unsorted_op("UnsortedSegmentSum", NUMERIC, np.add)
UnsortedSegmentProd = _unsorted_op("UnsortedSegmentProd", NUMERIC, np.multiply)
UnsortedSegmentMax = _unsorted_op("UnsortedSegmentMax", REAL, np.maximum)
UnsortedSegmentMin = _unsorted_op("UnsortedSegmentMin", REAL, np.minimum)
SegmentSum = _sorted_op("SegmentSum", NUMERIC, np.add)
SegmentMean = _sorted_op("SegmentMean", NUMERIC, np.add, mean=True)
SegmentProd = _sorted_op("SegmentProd", NUMERIC, np.multiply)
SegmentMax = _sorted_op("SegmentMax", REAL, np.maximum)
SegmentMin = _sorted_op("SegmentMin", REAL, np.minimum)


def _counted_op(name: str, types: frozenset[DType], unsorted: Op) -> Op:
    """A sorted reduction that is told its number of segments. Empty ones are as in the unsorted one."""
    op = Op(
        f"{name}(data: T, segment_ids: Tindices, num_segments: Tnumsegments) -> output: T",
        T=types,
        Tindices=INDEX,
        Tnumsegments=INDEX,
    )
    op.composite(lambda data, ids, count: unsorted(data, ids, count))
    return op


SegmentSumV2 = _counted_op("SegmentSumV2", NUMERIC, UnsortedSegmentSum)
SegmentProdV2 = _counted_op("SegmentProdV2", NUMERIC, UnsortedSegmentProd)
SegmentMaxV2 = _counted_op("SegmentMaxV2", REAL, UnsortedSegmentMax)
SegmentMinV2 = _counted_op("SegmentMinV2", REAL, UnsortedSegmentMin)


def _with_rank(x: Tensor, rank: int) -> Tensor:
    """`x` with axes of size 1 added at the end."""
    missing = rank - require_rank(x)
    return shapes.reshape(x, shapes.dims(x) + [1] * missing) if missing else x


def _spread(call: Call, per_segment: Tensor, dropped: float = 0.0) -> Tensor:
    """Each data row's own segment of `per_segment`, or `dropped` where its id is negative."""
    ids = call.inputs[1]
    known = static_value(ids)
    if len(call.inputs) == 2 or (known is not None and known.min(initial=0) >= 0):
        return gather.gather(per_segment, ids)
    rows = gather.gather(per_segment, arithmetic.Maximum(ids, 0))
    return comparison.SelectV2(_with_rank(ids >= 0, require_rank(rows)), rows, dropped)


def _again(call: Call, op: Op, data: Tensor) -> Tensor:
    """The unsorted reduction `op` of other data, over the segments of `call`."""
    count = call.inputs[2] if len(call.inputs) == 3 else shapes.extent(call.outputs[0], 0)
    return op(data, call.inputs[1], count)


def _for_data(call: Call, cotangent: Tensor) -> Cotangents:
    return [cotangent] + [None] * (len(call.inputs) - 1)


@UnsortedSegmentSum.gradient
@SegmentSum.gradient
def _sum_gradient(call: Call, grad: Tensor) -> Cotangents:
    return _for_data(call, _spread(call, grad))


@SegmentMean.gradient
def _mean_gradient(call: Call, grad: Tensor) -> Cotangents:
    sizes = _segment_sizes(grad, call.inputs[1], shapes.extent(grad, 0))
    return _sum_gradient(call, casts.cast(casts.widen(grad) / sizes, grad.dtype))


@UnsortedSegmentMax.gradient
@UnsortedSegmentMin.gradient
@SegmentMax.gradient
@SegmentMin.gradient
def _extremum_gradient(call: Call, grad: Tensor) -> Cotangents:
    wins = comparison.Equal(call.inputs[0], _spread(call, call.outputs[0]))
    ties = arithmetic.Maximum(_again(call, UnsortedSegmentSum, casts.cast(wins, grad.dtype)), 1.0)
    return _for_data(call, comparison.SelectV2(wins, _spread(call, grad / ties), 0.0))


@UnsortedSegmentProd.gradient
@SegmentProd.gradient
def _prod_gradient(call: Call, grad: Tensor) -> Cotangents:
    # A zero has a slope only if it is alone in its segment: the product of the rest.
    data = call.inputs[0]
    is_zero = comparison.Equal(data, 0.0)
    nonzero = comparison.SelectV2(is_zero, 1.0, data)
    zeros = _again(call, UnsortedSegmentSum, casts.cast(is_zero, dtypes.int32))
    rest = comparison.SelectV2(zeros > 1, 0.0, _again(call, UnsortedSegmentProd, nonzero))
    others = comparison.SelectV2(is_zero, _spread(call, rest), _spread(call, call.outputs[0]) / nonzero)
    return _for_data(call, _spread(call, grad) * casts.conj(others))


def _segment_sizes(totals: Tensor, segment_ids: Any, num_segments: Any) -> Tensor:
    """The rows in each segment, at least 1, ready to divide the widened `totals`."""
    ids = convert_to_tensor(segment_ids)
    sizes = arithmetic.Maximum(
        UnsortedSegmentSum(creation.ones_like(ids, dtypes.int32), ids, num_segments), 1
    )
    sizes = casts.cast(sizes, dtypes.float32 if totals.dtype in dtypes.HALVES else totals.dtype)
    if totals._shape is not None:
        return _with_rank(sizes, len(totals._shape))
    is_first = comparison.Equal(creation.range(shapes.rank(totals)), 0)
    return shapes.reshape(sizes, comparison.SelectV2(is_first, shapes.shape_of(totals), 1))


@dispatch.overloadable
def unsorted_segment_mean(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Tensor:
    """The mean of each segment, and 0 for an empty one."""
    data = convert_to_tensor(data)
    totals = UnsortedSegmentSum(casts.widen(data), segment_ids, num_segments)
    means = arithmetic.truediv(totals, _segment_sizes(totals, segment_ids, num_segments), name)
    return means if data.dtype.is_integer else casts.cast(means, data.dtype)


@dispatch.overloadable
def unsorted_segment_sqrt_n(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """The sum of each segment, divided by the square root of its size."""
    data = convert_to_tensor(data)
    totals = UnsortedSegmentSum(casts.widen(data), segment_ids, num_segments)
    return casts.cast(
        totals / unary.Sqrt(_segment_sizes(totals, segment_ids, num_segments)), data.dtype, name
    )


def unsorted_segment_sum(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Tensor:
    """The sum of the rows with each id. Rows with a negative id are dropped."""
    return UnsortedSegmentSum(data, segment_ids, num_segments, name=name)


def unsorted_segment_prod(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Tensor:
    """The product of each segment, and 1 for an empty one."""
    return UnsortedSegmentProd(data, segment_ids, num_segments, name=name)


def unsorted_segment_max(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Tensor:
    """The maximum of each segment, and the dtype's lowest finite value for an empty one."""
    return UnsortedSegmentMax(data, segment_ids, num_segments, name=name)


def unsorted_segment_min(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Tensor:
    """The minimum of each segment, and the dtype's highest finite value for an empty one."""
    return UnsortedSegmentMin(data, segment_ids, num_segments, name=name)


def segment_sum(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
    """The sum of the rows with each of the sorted ids, and 0 for an id that is skipped."""
    return SegmentSum(data, segment_ids, name=name)


def segment_mean(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
    """The mean of the rows with each of the sorted ids, and 0 for an id that is skipped."""
    return SegmentMean(data, segment_ids, name=name)


def segment_prod(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
    """The product of the rows with each of the sorted ids, and 1 for an id that is skipped."""
    return SegmentProd(data, segment_ids, name=name)


def segment_max(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
    """The maximum of the rows with each of the sorted ids, and 0 for an id that is skipped."""
    return SegmentMax(data, segment_ids, name=name)


def segment_min(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
    """The minimum of the rows with each of the sorted ids, and 0 for an id that is skipped."""
    return SegmentMin(data, segment_ids, name=name)

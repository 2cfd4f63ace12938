"""Reductions and scans of ragged tensors. Along a ragged axis, each is a reduction of segments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.core import dtypes
from headrace.core.tensor import Tensor
from headrace.ops import activations, arithmetic, casts, creation, gather, scans, segments, shapes, unary
from headrace.ops import reductions as dense
from headrace.ops.extents import as_index
from headrace.ops.matmul import matmul as dense_matmul
from headrace.ops.ragged import axes, conversions, indexing, partition, rows
from headrace.ops.ragged.tensor import as_tensor_or_ragged, assemble, is_ragged, positive_axis, row_count

BySegment = Callable[[Tensor, Tensor, Any], Tensor]  # (data, segment_ids, num_segments)
ByAxis = Callable[[Tensor, Any], Tensor]  # (x, an axis or None)


def reduce_segments(by_segment: BySegment, data: Any, segment_ids: Any, num_segments: Any) -> Any:
    """Combines the rows that share an id. A row of the result is as long as the longest of them."""
    data, ids = as_tensor_or_ragged(data), as_tensor_or_ragged(segment_ids)
    if not (is_ragged(data) or is_ragged(ids)):
        return by_segment(data, ids, num_segments)
    data = rows.with_ragged_rank(data, 1)
    if rows.rank_of(ids) > 1:
        ids = rows.with_ragged_rank(ids, 1)
        indexing.require_same_rows(data._row_partition, ids._row_partition, "`data` and `segment_ids`")
        return reduce_segments(by_segment, data.values, ids.values, num_segments)
    level, row_ids = data._row_partition, data.value_rowids()
    longest = segments.unsorted_segment_max(level.row_lengths(), ids, num_segments)
    result = partition.of_lengths(arithmetic.maximum(longest, 0))
    ids = gather.gather(ids, row_ids)
    targets = gather.gather(result.row_splits(), arithmetic.maximum(ids, 0)) + level._offsets(row_ids)
    targets = gather.where(ids < 0, -1, targets)
    return assemble(reduce_segments(by_segment, data.values, targets, result.nvals()), [result])


def reduce_with(by_segment: BySegment, by_axis: ByAxis, x: Any, axis: Any, keepdims: bool = False) -> Any:
    """Reduces a ragged tensor along some axes, or all if `axis` is None, given the two dense forms."""
    if axis is None:
        total = by_axis(x.flat_values, None)
        return shapes.reshape(total, [1] * rows.rank_of(x)) if keepdims else total
    for each in axes.known_axes(axis, rows.rank_of(x)):
        x = _reduce_axis(by_segment, by_axis, x, each)
        if keepdims:
            x = axes.expand_dims(x, each)
    return x


def _reduce_axis(by_segment: BySegment, by_axis: ByAxis, x: Any, axis: int) -> Any:
    if not is_ragged(x):
        return by_axis(x, axis)
    if axis > 1:
        return x.with_values(_reduce_axis(by_segment, by_axis, x.values, axis - 1))
    if axis == 1:
        return reduce_segments(by_segment, x.values, x.value_rowids(), row_count(x))
    return reduce_segments(by_segment, x, creation.zeros([row_count(x)], dtypes.int32), 1).values


def _reduction(by_segment: BySegment, by_axis: ByAxis) -> Callable[..., Any]:
    def reduce(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Any:
        return reduce_with(by_segment, by_axis, input_tensor, axis, keepdims)

    return reduce


def _segment_any(data: Tensor, ids: Tensor, count: Any) -> Tensor:
    return segments.unsorted_segment_max(casts.cast(data, dtypes.int32), ids, count) > 0


reduce_sum = _reduction(segments.unsorted_segment_sum, dense.reduce_sum)
reduce_prod = _reduction(segments.unsorted_segment_prod, dense.reduce_prod)
reduce_max = _reduction(segments.unsorted_segment_max, dense.reduce_max)
reduce_min = _reduction(segments.unsorted_segment_min, dense.reduce_min)
reduce_any = _reduction(_segment_any, dense.reduce_any)
reduce_all = _reduction(lambda data, ids, count: ~_segment_any(~data, ids, count), dense.reduce_all)


def reduce_mean(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Any:
    """The mean: a float even of integers, and NaN of an empty row."""
    x = input_tensor.with_flat_values(casts.widen(input_tensor.flat_values))
    mean = reduce_sum(x, axis, keepdims) / reduce_sum(creation.ones_like(x), axis, keepdims)
    return mean if x.dtype.is_integer else casts.cast(mean, input_tensor.dtype)


def reduce_variance(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: Any = None) -> Any:
    """The variance. The difference of two means loses digits, so it is taken in float64."""
    if input_tensor.dtype.is_complex:
        raise ValueError("The variance of a complex RaggedTensor is not supported. Take its parts in turn.")
    x = casts.cast(input_tensor, dtypes.float64)
    variance = reduce_mean(x * x, axis, keepdims) - unary.square(reduce_mean(x, axis, keepdims))
    variance = arithmetic.maximum(variance, 0.0)
    return variance if input_tensor.dtype.is_integer else casts.cast(variance, input_tensor.dtype)


def segment_mean(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Any:
    """`tf.math.unsorted_segment_mean`."""
    return reduce_segments(segments.unsorted_segment_mean, data, segment_ids, num_segments)


def segment_sqrt_n(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Any:
    """`tf.math.unsorted_segment_sqrt_n`."""
    return reduce_segments(segments.unsorted_segment_sqrt_n, data, segment_ids, num_segments)


def _normalize(by_row: Callable[..., Tensor], logits: Any, axis: Any, finish: Callable[..., Any]) -> Any:
    """`finish(shifted, totals)`, of the logits less their maximum and the sums of their exponentials."""
    axis = positive_axis(-1 if axis is None else axis, logits.shape.rank)
    if axis > logits.ragged_rank:
        return logits.with_flat_values(by_row(logits.flat_values, axis - logits.ragged_rank))
    if axis > 1:
        return logits.with_values(_normalize(by_row, logits.values, axis - 1, finish))
    if axis == 0 or is_ragged(logits.values):
        shifted = logits - shapes.stop_gradient(reduce_max(logits, axis, keepdims=True))
        return finish(shifted, reduce_sum(unary.exp(shifted), axis, keepdims=True))
    values, ids, count = logits.values, logits.value_rowids(), row_count(logits)
    peaks = segments.unsorted_segment_max(shapes.stop_gradient(values), ids, count)
    shifted = values - gather.gather(peaks, ids)
    totals = segments.unsorted_segment_sum(unary.exp(shifted), ids, count)
    return logits.with_values(finish(shifted, gather.gather(totals, ids)))


def softmax(logits: Any, axis: Any = None, name: str | None = None) -> Any:
    """The softmax of each slice along an axis."""
    return _normalize(activations.softmax, logits, axis, lambda shifted, totals: unary.exp(shifted) / totals)


def log_softmax(logits: Any, axis: Any = None, name: str | None = None) -> Any:
    """The logarithm of `softmax`."""
    return _normalize(
        activations.log_softmax, logits, axis, lambda shifted, totals: shifted - unary.log(totals)
    )


def reduce_logsumexp(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: Any = None) -> Any:
    """`log(sum(exp(x)))`, which does not overflow."""
    return reduce_with(_segment_logsumexp, dense.reduce_logsumexp, input_tensor, axis, keepdims)


def _segment_logsumexp(data: Tensor, ids: Tensor, count: Any) -> Tensor:
    peaks = segments.unsorted_segment_max(shapes.stop_gradient(data), ids, count)
    peaks = gather.where(unary.is_finite(peaks), peaks, 0.0)
    powers = unary.exp(data - gather.gather(peaks, ids))
    return unary.log(segments.unsorted_segment_sum(powers, ids, count)) + peaks


def cumsum(x: Any, axis: Any, exclusive: bool, reverse: bool) -> Any:
    """Running sums along an axis. Rows are padded first, so that one row's sum never reaches the next."""
    axis = positive_axis(axis, x.shape.rank)
    if axis > x.ragged_rank:
        return x.with_flat_values(scans.cumsum(x.flat_values, axis - x.ragged_rank, exclusive, reverse))
    if axis > 1:
        return x.with_values(cumsum(x.values, axis - 1, exclusive, reverse))
    places = x.with_flat_values(creation.zeros([row_count(x.flat_values)])).to_sparse().indices
    sums = scans.cumsum(x.to_tensor(), axis, exclusive, reverse)
    return x.with_flat_values(gather.gather_nd(sums, places))


def matmul(a: Any, b: Any, **options: Any) -> Any:
    """`tf.matmul`. Matrices may differ in size from one to the next, but each must be rectangular."""
    a, b = rows.as_operands([a, b])
    rank, flips = (
        rows.rank_of(a),
        [options.get(f"transpose_{x}") or options.get(f"adjoint_{x}") for x in "ab"],
    )
    if not (is_ragged(a) or is_ragged(b)):
        return dense_matmul(a, b, **options)
    if not is_ragged(b) and b.ndim == 2 and rows.rank_of(a.flat_values) > 1 and not flips[0]:
        return a.with_flat_values(dense_matmul(a.flat_values, b, **options))
    if rank != rows.rank_of(b):
        raise ValueError(f"Ragged operands of tf.matmul must have one rank, unlike {a.shape} and {b.shape}.")
    if rank == 2:
        product = matmul(a[None], b[None], **options).values
        return product.to_tensor() if is_ragged(product) else product
    a, b = rows.with_ragged_rank(a, 1), rows.with_ragged_rank(b, 1)
    if rank > 3:
        indexing.require_same_rows(a._row_partition, b._row_partition, "The operands of tf.matmul")
        return a.with_values(matmul(a.values, b.values, **options))
    partition.require(row_count(a) == row_count(b), "The operands of tf.matmul differ in their batch size.")
    (height, inner), (other_inner, width) = (
        _sizes(x)[:: -1 if flip else 1] for x, flip in zip((a, b), flips)
    )
    is_empty = (height == 0) | (width == 0)
    partition.require((inner == other_inner) | is_empty, "tf.matmul: inner sizes differ:", inner, other_inner)
    common = partition.largest(arithmetic.maximum(inner, other_inner))
    a_rows, b_rows = rows.alike([a, b], 2)
    left = a_rows.to_tensor(shape=[None, common, None] if flips[0] else [None, None, common])
    right = b_rows.to_tensor(shape=[None, None, common] if flips[1] else [None, common, None])
    product = dense_matmul(left, right, **options)
    is_ragged_across = b.shape[1 if flips[1] else 2] is None
    if not is_ragged_across and a.shape[2 if flips[0] else 1] is not None:
        return rows.with_ragged_rank(product, 1, rows.splits_dtype(a, b))
    lengths = [height, gather.gather(width, partition.of_lengths(height).value_rowids())]
    return conversions.from_tensor(product, lengths[: 1 + is_ragged_across], None, 1, rows.splits_dtype(a, b))


def _sizes(matrices: Any) -> tuple[Tensor, Tensor]:
    """The height and the width of each matrix in a ragged tensor of rank 3."""
    lengths = matrices.row_lengths(2)
    widths = arithmetic.maximum(reduce_max(lengths, 1), 0)
    is_full = lengths.values == gather.gather(widths, lengths.value_rowids())
    partition.require(is_full, "tf.matmul needs matrices whose rows are equally long, not", lengths.values)
    if matrices.shape[2] is not None:
        widths = creation.fill([row_count(matrices)], matrices.shape[2])
    return as_index(matrices.row_lengths(), dtypes.int64), as_index(widths, dtypes.int64)

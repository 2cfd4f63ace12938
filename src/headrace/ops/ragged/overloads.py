"""What ordinary ops and functions do when given a ragged tensor. `core/dispatch.py` sends them here.

An op's overload takes its inputs and attributes, and a function's takes the function's own arguments.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from headrace.core import dtypes, errors, nest
from headrace.core.dtypes import as_dtype
from headrace.core.op import Op
from headrace.ops import (
    activations,
    arithmetic,
    comparison,
    counting,
    creation,
    dropout,
    embedding,
    gather,
    joining,
    matmul,
    partitions,
    scans,
    segments,
    shapes,
    unary,
)
from headrace.ops import reductions as dense
from headrace.ops.extents import as_index
from headrace.ops.ragged import axes, broadcasting, conversions, indexing, reductions, rows
from headrace.ops.ragged.partition import require
from headrace.ops.ragged.shape import DynamicRaggedShape
from headrace.ops.ragged.tensor import as_tensor_or_ragged, assemble, flat_of, is_ragged, positive_axis
from headrace.ops.sparse import counts


def call(target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result of `target` for arguments that hold a ragged tensor, or NotImplemented."""
    if target in _OVERLOADS:
        return _OVERLOADS[target](*args, **kwargs)
    if isinstance(target, Op) and target.is_elementwise:
        return broadcasting.map_elementwise(functools.partial(target, **kwargs), args)
    if hasattr(target, "elementwise_operands"):
        return _call_elementwise(target, args, kwargs)
    return NotImplemented


def call_with_shape(target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The same, for arguments that hold a ragged shape."""
    return _GIVEN_A_SHAPE[target](*args, **kwargs) if target in _GIVEN_A_SHAPE else NotImplemented


_signature = functools.cache(inspect.signature)


def _call_elementwise(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = _signature(function).bind(*args, **kwargs)
    names = [name for name in function.elementwise_operands if name in given.arguments]
    # A list is several operands if it holds a ragged one, and else the value of one.
    groups = [given.arguments[name] for name in names]
    layout = [[0] * len(x) if isinstance(x, list | tuple) and any(map(is_ragged, x)) else 0 for x in groups]
    operands = nest.flatten_up_to(layout, groups, check_types=False)
    if not any(map(is_ragged, operands)):
        return NotImplemented

    def on_flat_values(*flat: Any) -> Any:
        given.arguments.update(zip(names, nest.pack_sequence_as(layout, flat)))
        return function(*given.args, **given.kwargs)

    return broadcasting.map_elementwise(on_flat_values, operands)


def _elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands, **kwargs: broadcasting.map_elementwise(function, operands)


def _comparison(op: Op, if_unlike: bool) -> Callable[..., Any]:
    def compare(x: Any, y: Any, incompatible_shape_error: bool) -> Any:
        try:
            flat, levels = broadcasting.broadcast([x, y])
        except errors.InvalidArgumentError:
            if incompatible_shape_error:
                raise
            return if_unlike
        result = op(*flat, incompatible_shape_error=incompatible_shape_error)
        return if_unlike if result.ndim == 0 else assemble(result, levels)

    return compare


def _by_segment(op: Op) -> Callable[..., Any]:
    return lambda data, ids, count: reductions.reduce_segments(op, data, ids, count)


def _shape(input: Any, out_type: Any = None, name: str | None = None) -> DynamicRaggedShape:
    return DynamicRaggedShape.from_tensor(input, as_dtype(out_type or dtypes.int32))


def _size(input: Any, out_type: Any = None, name: str | None = None) -> Any:
    return shapes.size(input.flat_values, out_type, name)


def _rank(input: Any, name: str | None = None) -> Any:
    return shapes.rank(input.flat_values, name) + input.ragged_rank


def _reshape(x: Any, shape: Any) -> Any:
    if not isinstance(shape, DynamicRaggedShape):
        return shapes.reshape(flat_of(x), shape)
    return assemble(shapes.reshape(flat_of(x), shape.inner_shape), shape.row_partitions)


def _broadcast_to(x: Any, shape: Any) -> Any:
    if not isinstance(shape, DynamicRaggedShape):
        shape = DynamicRaggedShape([], shape)
    x, frame = as_tensor_or_ragged(x), _fill(shape, False)
    if not (is_ragged(x) or is_ragged(frame)):
        return shapes.broadcast_to(x, shape.inner_shape)
    result = gather.where(frame, x, x)
    fits = rows.rank_of(result) == shape.rank and shapes.size(result) == shapes.size(frame)
    require(fits, "tf.broadcast_to: the input is larger than the shape along some axis.")
    return result


def _fill(shape: DynamicRaggedShape, value: Any) -> Any:
    return assemble(creation.fill(shape.inner_shape, value), shape.row_partitions)


def _filled(dense_version: Callable[..., Any]) -> Callable[..., Any]:
    def filled(shape: DynamicRaggedShape, *args: Any, **kwargs: Any) -> Any:
        return assemble(dense_version(shape.inner_shape, *args, **kwargs), shape.row_partitions)

    return filled


def _where(condition: Any) -> Any:
    every = conversions.to_sparse(condition)
    return gather.gather(every.indices, gather.where(every.values)[:, 0])


def _gather_nd(params: Any, indices: Any, bad_indices_policy: str) -> Any:
    if bad_indices_policy not in ("", "DEFAULT", "ERROR"):
        raise ValueError(f"A ragged tf.gather_nd does not take bad_indices_policy={bad_indices_policy!r}.")
    return indexing.gather_nd(params, indices)


def _one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: Any = None,
    dtype: Any = None,
    name: str | None = None,
) -> Any:
    axis = positive_axis(-1 if axis is None else axis, rows.rank_of(indices) + 1) - indices.ragged_rank
    if axis <= 0:
        raise ValueError(f"tf.one_hot must put its new axis after the {indices.ragged_rank} ragged ones.")
    return indices.with_flat_values(
        creation.one_hot(indices.flat_values, depth, on_value, off_value, axis, dtype, name)
    )


def _dropout(x: Any, rate: Any, uniform_sampler: Any, noise_shape: Any = None, name: Any = None) -> Any:
    if noise_shape is not None:
        raise ValueError("Dropout of a RaggedTensor does not take `noise_shape`.")
    return x.with_flat_values(dropout.general_dropout(x.flat_values, rate, uniform_sampler, name=name))


def _embedding_lookup(params: Any, ids: Any, max_norm: Any = None, name: str | None = None) -> Any:
    if not is_ragged(ids):
        return NotImplemented
    return ids.with_flat_values(embedding.embedding_lookup(params, ids.flat_values, max_norm, name))


def _dynamic_partition(data: Any, ids: Any, num_partitions: int) -> list[Any]:
    return list(indexing.stack_dynamic_partitions(data, ids, num_partitions))


def _split(value: Any, num_or_size_splits: Any, axis: Any = 0, num: Any = None, name: Any = None) -> Any:
    sizes = num_or_size_splits
    if num is not None and not isinstance(sizes, int):
        sizes = shapes.ensure_shape(as_index(sizes, dtypes.int64), [num])
    return axes.split(value, sizes, axis)


def _matmul(*args: Any, **kwargs: Any) -> Any:
    return reductions.matmul(**_signature(matmul.matmul).bind(*args, **kwargs).arguments)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axis, keep_dims: function(x, axis, keep_dims)


_OVERLOADS: dict[Any, Callable[..., Any]] = {
    arithmetic.add: _elementwise(arithmetic.add),
    arithmetic.truediv: _elementwise(arithmetic.truediv),
    arithmetic.AddN: _elementwise(arithmetic.AddN),
    unary.abs: _elementwise(unary.abs),
    comparison.Equal: _comparison(comparison.Equal, if_unlike=False),
    comparison.NotEqual: _comparison(comparison.NotEqual, if_unlike=True),
    shapes.shape: _shape,
    shapes.size: _size,
    shapes.rank: _rank,
    shapes.Reshape: _reshape,
    shapes.BroadcastTo: _broadcast_to,
    shapes.ExpandDims: axes.expand_dims,
    shapes.Squeeze: lambda x, squeeze_dims: axes.squeeze(x, squeeze_dims),
    joining.ConcatV2: lambda *inputs: axes.concat(inputs[:-1], inputs[-1]),
    joining.stack: axes.stack,
    joining.split: _split,
    joining.Tile: axes.tile,
    joining.ReverseV2: axes.reverse,
    gather.GatherV2: indexing.gather,
    gather.GatherNd: _gather_nd,
    gather.Where: _where,
    partitions.DynamicPartition: _dynamic_partition,
    creation.one_hot: _one_hot,
    dense.Sum: _reduction(reductions.reduce_sum),
    dense.Prod: _reduction(reductions.reduce_prod),
    dense.Max: _reduction(reductions.reduce_max),
    dense.Min: _reduction(reductions.reduce_min),
    dense.All: _reduction(reductions.reduce_all),
    dense.AnyOp: _reduction(reductions.reduce_any),
    dense.Mean: _reduction(reductions.reduce_mean),
    dense.reduce_logsumexp: reductions.reduce_logsumexp,
    dense.reduce_variance: reductions.reduce_variance,
    segments.UnsortedSegmentSum: _by_segment(segments.UnsortedSegmentSum),
    segments.UnsortedSegmentProd: _by_segment(segments.UnsortedSegmentProd),
    segments.UnsortedSegmentMax: _by_segment(segments.UnsortedSegmentMax),
    segments.UnsortedSegmentMin: _by_segment(segments.UnsortedSegmentMin),
    segments.unsorted_segment_mean: reductions.segment_mean,
    segments.unsorted_segment_sqrt_n: reductions.segment_sqrt_n,
    scans.Cumsum: reductions.cumsum,
    counting.bincount: counts.dense_bincount,
    matmul.matmul: _matmul,
    activations.softmax: reductions.softmax,
    activations.log_softmax: reductions.log_softmax,
    dropout.general_dropout: _dropout,
    embedding.embedding_lookup: _embedding_lookup,
}

_GIVEN_A_SHAPE: dict[Any, Callable[..., Any]] = {
    shapes.Reshape: _reshape,
    shapes.BroadcastTo: _broadcast_to,
    creation.Fill: _fill,
    creation.zeros: _filled(creation.zeros),
    creation.ones: _filled(creation.ones),
}

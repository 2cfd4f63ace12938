"""Taking and joining whole rows: the few steps that the other ragged ops are made of."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.tensor import Tensor
from headrace.ops import extents, gather, joining, shapes
from headrace.ops.extents import as_index
from headrace.ops.ragged import partition, primitives
from headrace.ops.ragged.partition import RowPartition
from headrace.ops.ragged.tensor import (
    as_tensor_or_ragged,
    assemble,
    flat_of,
    is_ragged,
    partitions_of,
    row_count,
)


def rank_of(x: Any) -> int:
    """The rank of a dense, ragged or sparse tensor, which must be known while tracing."""
    rank = x.shape.rank
    if rank is None:
        raise ValueError("This op needs the rank to be known while tracing. Give it with tf.ensure_shape.")
    return rank


def splits_dtype(*tensors: Any) -> DType:
    """The dtype for the row splits of a result: int32 only if that of all ragged `tensors` is."""
    found = {x._row_partition.dtype for x in tensors if is_ragged(x)}
    return found.pop() if len(found) == 1 else dtypes.int64


def merge_leading(x: Tensor, count: int) -> Tensor:
    """A dense tensor with its first `count` axes made one."""
    sizes = shapes.dims(x)
    return x if count == 1 else shapes.reshape(x, [extents.product(sizes[:count]), *sizes[count:]])


def with_ragged_rank(x: Any, ragged_rank: int, dtype: DType | None = None) -> Any:
    """`x` with at least so many row partitions: its first dense axes become uniform ones."""
    dtype = dtype or splits_dtype(x)
    partitions, flat = [rows.with_dtype(dtype) for rows in partitions_of(x)], flat_of(x)
    missing = ragged_rank - len(partitions)
    if missing > 0:
        sizes = shapes.dims(flat)
        for axis in range(1, missing + 1):
            partitions.append(partition.uniform(sizes[axis], extents.product(sizes[:axis]), dtype))
        flat = merge_leading(flat, missing + 1)
    return assemble(flat, partitions)


def alike(tensors: Sequence[Any], ragged_rank: int = 0) -> list[Any]:
    """Dense or ragged tensors with one dtype of row splits, and one ragged rank: at least that given."""
    deepest = max(ragged_rank, *(len(partitions_of(x)) for x in tensors))
    return [with_ragged_rank(x, deepest, splits_dtype(*tensors)) for x in tensors]


def as_operands(values: Sequence[Any]) -> list[Any]:
    """Dense or ragged tensors. Plain numbers take the dtype of the first tensor of numbers."""
    hint = next((x.dtype for x in values if hasattr(x, "__tf_tensor__") and x.dtype != dtypes.bool_), None)
    natural = map(as_tensor_or_ragged, values)
    return [
        x if x.dtype.is_bool or hasattr(value, "__tf_tensor__") else as_tensor_or_ragged(value, hint)
        for value, x in zip(values, natural)
    ]


def runs(starts: Tensor, rows: RowPartition, step: Any = None) -> Tensor:
    """For each of `rows`, as many positions as it is long, from its item of `starts` on, in one vector."""
    spans = rows.row_lengths() if step is None else rows.row_lengths() * step
    return primitives.RaggedRange(starts, starts + spans, 1 if step is None else step)[1]


def take_rows(x: Any, positions: Any) -> Any:
    """The rows of a dense or ragged tensor at a vector of positions."""
    if not is_ragged(x):
        return gather.gather_densely(x, positions, 0)
    starts, limits = gather.gather(x.row_starts(), positions), gather.gather(x.row_limits(), positions)
    splits, inner = primitives.RaggedRange(starts, limits, 1, Tsplits=starts.dtype)
    taken = RowPartition(splits, uniform_row_length=x.uniform_row_length)
    return assemble(take_rows(x.values, inner), [taken])


def row_range(x: Any, start: Any, stop: Any) -> Any:
    """The rows from `start` up to `stop`, where `0 <= start <= stop <= nrows`."""
    if not is_ragged(x):
        return x[start:stop]
    splits = x.row_splits[start : stop + 1]
    first = splits[0]
    rows = RowPartition(splits - first, uniform_row_length=x.uniform_row_length)
    return assemble(row_range(x.values, first, splits[-1]), [rows])


def take_row(x: Any, position: Any) -> Any:
    """One row of a ragged tensor, at a position that is in range and not negative."""
    return row_range(x.values, x.row_splits[position], x.row_splits[position + 1])


def concat_rows(tensors: Sequence[Any]) -> Any:
    """The rows of all `tensors`, which are `alike`, one after another."""
    if not is_ragged(tensors[0]):
        return joining.concat(list(tensors), 0)
    lengths = joining.concat([x.row_lengths() for x in tensors], 0)
    return assemble(concat_rows([x.values for x in tensors]), [partition.of_lengths(lengths)])


def without_uniform_lengths(x: Any) -> Any:
    """`x` with all its row partitions taken for ragged, as the results of most ops are in TensorFlow."""
    return assemble(flat_of(x), [RowPartition(rows.row_splits()) for rows in partitions_of(x)])


def stack_rows(rows: Sequence[Any], dtype: DType | None = None) -> Any:
    """A ragged tensor with one more ragged axis than its `rows`, which may be dense or ragged."""
    rows = alike(rows)
    dtype = dtype or splits_dtype(*rows)
    counts = list(map(row_count, rows))
    if not all(isinstance(count, int) for count in counts):
        counts = [as_index(count, dtype) for count in counts]
    return assemble(concat_rows(rows), [partition.of_lengths(as_index(counts, dtype))])


def with_dense_last_axis(x: Any) -> Any:
    """`x` with its last axis in its flat values, if that is a row partition of a static length."""
    partitions, flat = partitions_of(x), flat_of(x)
    width = partitions[-1].static_uniform_row_length if partitions and flat.ndim == 1 else None
    if width is None:
        return x
    return assemble(shapes.reshape(flat, [partitions[-1]._row_count(), width]), partitions[:-1])

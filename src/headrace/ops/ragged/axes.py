"""Ops that add, remove, merge and extend the axes of ragged tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.static import static_value
from headrace.ops import extents, gather, joining, shapes
from headrace.ops.extents import as_index
from headrace.ops.ragged import indexing, partition, rows
from headrace.ops.ragged.indexing import ALL
from headrace.ops.ragged.partition import RowPartition, count_up, require
from headrace.ops.ragged.tensor import assemble, is_ragged, positive_axis, row_count


def known_integers(value: Any, name: str) -> list[int]:
    """The items of a scalar or a vector, which must be known while tracing."""
    known = static_value(convert_to_tensor(value, dtype_hint=dtypes.int32))
    if known is None:
        raise ValueError(f"For a ragged or sparse tensor, `{name}` must be known while tracing.")
    return np.ravel(known).tolist()


def known_axes(axis: Any, rank: int) -> list[int]:
    """One axis or several, counted from the front, the last first."""
    return sorted({positive_axis(each, rank) for each in known_integers(axis, "axis")}, reverse=True)


def merge_dims(x: Any, outer_axis: int, inner_axis: int) -> Any:
    """See `RaggedTensor.merge_dims`."""
    outer, inner = (positive_axis(axis, x.shape.rank) for axis in (outer_axis, inner_axis))
    if outer > inner:
        raise ValueError(f"`outer_axis`, {outer_axis}, cannot come after `inner_axis`, {inner_axis}.")
    if outer == inner:
        return x
    if not is_ragged(x):
        sizes = shapes.dims(x)
        sizes[outer : inner + 1] = [extents.product(sizes[outer : inner + 1])]
        return shapes.reshape(x, sizes)
    if outer == 0:
        return merge_dims(x.values, 0, inner - 1)
    if outer > 1:
        return x.with_values(merge_dims(x.values, outer - 1, inner - 1))
    below = rows.with_ragged_rank(x.values, 1, x.row_splits.dtype)
    merged = RowPartition(gather.gather(below.row_splits, x.row_splits))
    return merge_dims(assemble(below.values, [merged]), 1, inner - 1)


def expand_dims(x: Any, axis: Any) -> Any:
    """`x` with a new axis of size 1."""
    return x[(*[ALL] * positive_axis(axis, rows.rank_of(x) + 1), None)]


def squeeze(x: Any, axis: Any) -> Any:
    """`x` without the given axes, on which every slice must have length 1."""
    if not len(axis):
        raise ValueError("tf.squeeze needs `axis` for a RaggedTensor.")
    for each in known_axes(axis, rows.rank_of(x)):
        x = _squeeze_axis(x, each)
    return x


def _squeeze_axis(x: Any, axis: int) -> Any:
    if not is_ragged(x):
        return shapes.squeeze(x, axis)
    if axis > 1:
        return x.with_values(_squeeze_axis(x.values, axis - 1))
    lengths = x.row_lengths(axis)
    require(lengths == 1, "tf.squeeze removes only axes of length 1, but the lengths are", lengths)
    return x.values


def concat(values: Sequence[Any], axis: Any) -> Any:
    """Dense and ragged tensors, joined along an axis."""
    values = _of_one_rank(values)
    return _join(values, positive_axis(axis, rows.rank_of(values[0])), stacking=False)


def stack(values: Any, axis: int = 0, name: str | None = None) -> Any:
    """Tensors along a new axis. They may be ragged or differ in shape, which makes the result ragged."""
    values = _of_one_rank(values if isinstance(values, list | tuple) else [values])
    return _join(values, positive_axis(axis, rows.rank_of(values[0]) + 1), stacking=True)


def _of_one_rank(values: Sequence[Any]) -> list[Any]:
    values = rows.as_operands(values)
    if len({rows.rank_of(x) for x in values}) != 1:
        raise ValueError(f"One or more tensors of one rank are needed, not {[str(x.shape) for x in values]}.")
    return values


def _join(values: list[Any], axis: int, stacking: bool) -> Any:
    rank = rows.rank_of(values[0])
    if stacking and rank == 1 and axis == 0:
        return rows.stack_rows(values)
    if axis >= rank - 1 and not any(map(is_ragged, values)):
        return joining.stack(values, axis) if stacking else joining.concat(values, axis)
    values = rows.alike(values, 1)
    first, count = values[0], len(values)
    if axis == 0:
        return rows.stack_rows(values) if stacking else rows.concat_rows(values)
    if axis > 1:
        for other in values[1:]:
            indexing.require_same_rows(first._row_partition, other._row_partition, "The tensors to join")
        return first.with_values(_join([x.values for x in values], axis - 1, stacking))
    nrows, dtype = row_count(first), first.row_splits.dtype
    for other in values[1:]:
        require(nrows == row_count(other), "The tensors to join must have equally many rows.")
    in_turn = count_up(nrows)[:, None] + count_up(count) * as_index(nrows, dtypes.int64)
    woven = rows.take_rows(rows.concat_rows(values), shapes.reshape(in_turn, [-1]))
    if stacking:
        return assemble(woven, [RowPartition(partition.uniform(count, nrows, dtype).row_splits())])
    return assemble(woven.values, [RowPartition(woven.row_splits[::count])])


def tile(x: Any, multiples: Any) -> Any:
    """`x` repeated along each axis. On a ragged one, each row is repeated by itself."""
    multiples = convert_to_tensor(multiples)
    if not is_ragged(x):
        return joining.tile(x, multiples)
    multiples.shape.assert_is_compatible_with([x.shape.rank])
    require(multiples >= 0, "`multiples` cannot be negative, but is", multiples)
    level = x._row_partition
    down, across = as_index(multiples[0], level.dtype), as_index(multiples[1], level.dtype)
    x = x.with_values(tile(x.values, joining.concat([[1], multiples[2:]], 0)))
    order = joining.tile(count_up(row_count(x)), [down])
    values = rows.take_rows(x, joining.repeat(order, across)).values
    return assemble(values, [partition.of_lengths(gather.gather(level.row_lengths(), order) * across)])


def reverse(x: Any, axis: Any) -> Any:
    """`x` in reverse order along the given axes."""
    chosen = known_axes(axis, rows.rank_of(x))
    return x[tuple(slice(None, None, -1) if each in chosen else ALL for each in range(rows.rank_of(x)))]


def split(x: Any, num_or_size_splits: Any, axis: Any) -> list[Any]:
    """`x` in equal parts, or parts of the given sizes, along an axis that is not ragged."""
    axis = positive_axis(axis, x.shape.rank)
    if 0 < axis <= x.ragged_rank and not x._nested_row_partitions[axis - 1].is_uniform():
        raise ValueError(f"tf.split cannot split axis {axis}, which is ragged.")
    size = x.bounding_shape(axis, out_type=dtypes.int64)
    if isinstance(num_or_size_splits, int):
        require(size % num_or_size_splits == 0, "The axis does not split evenly. Its size is", size)
        sizes = [size // num_or_size_splits] * num_or_size_splits
    else:
        sizes = joining.unstack(as_index(num_or_size_splits, dtypes.int64))
        rest = size - sum(gather.where(each == -1, 0, each) for each in sizes)
        sizes = [gather.where(each == -1, rest, each) for each in sizes]
        require(sum(sizes) == size, "The sizes of the parts must add up to that of the axis,", size)
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [x[(*[ALL] * axis, slice(start, stop))] for start, stop in bounds]

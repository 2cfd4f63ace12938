"""Selecting from ragged tensors: subscripts, gathers and masks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.core import dtypes, errors
from headrace.core.convert import convert_to_tensor
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, casts, creation, reductions, segments, shapes, sorting
from headrace.ops import gather as dense
from headrace.ops.extents import as_index
from headrace.ops.ragged import partition, rows
from headrace.ops.ragged.partition import RowPartition, count_up, require, static_int
from headrace.ops.ragged.tensor import (
    RaggedTensor,
    as_tensor_or_ragged,
    assemble,
    flat_of,
    is_ragged,
    partitions_of,
    positive_axis,
    row_count,
)

ALL = slice(None)


def getitem(x: RaggedTensor, index: Any) -> Any:
    """`x[index]`. An integer cannot index a ragged axis of several rows, as some may be too short."""
    keys = list(index) if isinstance(index, list | tuple) else [index]
    used = sum(key is not None and key is not Ellipsis for key in keys)
    if used > (x.shape.rank or used):
        problem = f"{used} indices are too many for a RaggedTensor of shape {x.shape}."
        raise errors.InvalidArgumentError(None, None, problem)
    dots = [position for position, key in enumerate(keys) if key is Ellipsis]
    if len(dots) > 1:
        raise IndexError("A subscript can hold only one `...`.")
    if dots:
        keys[dots[0] : dots[0] + 1] = [ALL] * (rows.rank_of(x) - used)
    return _from_first_axis(x, keys)


def _integer(key: Any, dtype: dtypes.DType) -> Tensor:
    tensor = convert_to_tensor(key, dtype_hint=dtype)
    if not tensor.dtype.is_integer or tensor.ndim:
        raise TypeError(f"A RaggedTensor is indexed by integers, slices, ... and None, not {key!r}.")
    return as_index(tensor, dtype)


def _is_all(key: slice) -> bool:
    return key.start is None and key.stop is None and key.step is None


def _position(key: Any, size: Tensor) -> Any:
    """An index that is in range, counted from the front."""
    position = _integer(key, size.dtype)
    known, limit = static_int(position), static_int(size)
    if known is None or limit is None:
        require((position >= -size) & (position < size), "The index", position, "is not in range of", size)
        return position % size
    if not -limit <= known < limit:
        raise IndexError(f"The index {known} is out of range for an axis of size {limit}.")
    return known % limit


def _from_first_axis(x: Any, keys: Sequence[Any]) -> Any:
    if not keys or not is_ragged(x):
        return x[tuple(keys)] if keys else x
    key, *rest = keys
    if key is None:
        inner = _from_first_axis(x, rest)
        if inner.shape.rank == 0:
            return inner[None]
        return assemble(inner, [partition.uniform(row_count(inner), 1, x.row_splits.dtype)])
    if not isinstance(key, slice):
        return _from_first_axis(rows.take_row(x, _position(key, x.nrows())), rest)
    if not _is_all(key):
        start, count, step = _slice_of(key, x.nrows())
        x = rows.take_rows(x, start + count_up(count, count.dtype) * step)
    return _from_second_axis(x, rest)


def _from_second_axis(x: Any, keys: Sequence[Any]) -> Any:
    if not keys or not is_ragged(x):
        return x[(ALL, *keys)] if keys else x
    (key, *rest), level = keys, x._row_partition
    if key is None:
        return assemble(_from_second_axis(x, rest), [partition.uniform(1, row_count(x), level.dtype)])
    width = level.uniform_row_length()
    if not isinstance(key, slice):
        if width is None:
            raise ValueError(
                "Cannot index into an inner ragged dimension, as some rows may be too short. "
                "Use a slice, or tf.gather."
            )
        return _from_second_axis(rows.take_rows(x.values, level.row_starts() + _position(key, width)), rest)
    if _is_all(key):
        return x.with_values(_from_second_axis(x.values, rest))
    starts, counts, step = _slice_of(key, level.row_lengths() if width is None else width)
    cut = (
        partition.of_lengths(counts)
        if width is None
        else partition.uniform(counts, row_count(x), level.dtype)
    )
    values = rows.take_rows(x.values, rows.runs(level.row_starts() + starts, cut, step))
    return assemble(_from_second_axis(values, rest), [cut])


def _slice_of(key: slice, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The first position, the count and the step of a slice of each length, by Python's rules."""
    step = _integer(1 if key.step is None else key.step, lengths.dtype)
    require(step != 0, "The step of a slice cannot be 0.")
    backward = step < 0
    lowest = -casts.cast(backward, lengths.dtype)
    highest = lengths + lowest

    def bound(given: Any, if_backward: Tensor, if_forward: Tensor) -> Tensor:
        if given is None:
            return dense.where(backward, if_backward, if_forward)
        position = _integer(given, lengths.dtype)
        position = dense.where(position < 0, position + lengths, position)
        return arithmetic.minimum(arithmetic.maximum(position, lowest), highest)

    start, stop = bound(key.start, highest, lowest), bound(key.stop, lowest, highest)
    return start, arithmetic.maximum(-((start - stop) // step), 0), step


def require_same_rows(first: RowPartition, second: RowPartition, who: str) -> None:
    """Raise InvalidArgumentError unless two partitions are equal."""
    a, b = first.row_splits(), as_index(second.row_splits(), first.dtype)
    if a is not b:
        problem = f"{who} must have rows of the same lengths, but their row splits are"
        require(shapes.extent(a, 0) == shapes.extent(b, 0), problem, a, b)
        require(a == b, problem, a, b)


def _within_rows(x: RaggedTensor, row_ids: Tensor, offsets: Tensor) -> Tensor:
    """The positions in `x.values` of the given offsets into the given rows."""
    offsets = as_index(offsets, x.row_splits.dtype)
    positions = dense.gather(x.row_starts(), row_ids) + offsets
    in_range = (offsets >= 0) & (positions < dense.gather(x.row_limits(), row_ids))
    require(in_range, "An index is out of range for the length of its row. The indices are", offsets)
    return positions


def gather(params: Any, indices: Any, axis: Any, batch_dims: int = 0) -> Any:
    """`tf.gather`, where `params` or `indices` may be ragged."""
    params, indices = as_tensor_or_ragged(params), as_tensor_or_ragged(indices, dtypes.int64)
    if not (is_ragged(params) or is_ragged(indices)):
        return dense.gather(params, indices, axis=axis, batch_dims=batch_dims)
    axis, rank = positive_axis(axis, params.shape.rank), rows.rank_of(indices)
    batch_dims = batch_dims + rank if batch_dims < 0 else batch_dims
    if not 0 <= batch_dims <= min(axis, rank):
        raise ValueError(f"`batch_dims` cannot exceed the axis, {axis}, or the rank of `indices`, {rank}.")
    if axis == 0:
        if not is_ragged(params):
            return indices.with_flat_values(dense.gather(params, indices.flat_values))
        if rank == 0:
            return rows.take_rows(params, indices[None]).values
        indices = rows.with_ragged_rank(indices, rank - 1, params.row_splits.dtype)
        taken = assemble(rows.take_rows(params, flat_of(indices)), partitions_of(indices))
        return rows.without_uniform_lengths(taken)
    params = rows.with_ragged_rank(params, 1, rows.splits_dtype(params, indices))
    if batch_dims > 1:
        indices = rows.with_ragged_rank(indices, 1)
        require_same_rows(params._row_partition, indices._row_partition, "`params` and `indices`")
        return params.with_values(gather(params.values, indices.values, axis - 1, batch_dims - 1))
    if batch_dims == 1:
        require(row_count(params) == row_count(indices), "`params` and `indices` differ in their batch size.")
    if axis > 1:
        indices = rows.take_rows(indices, params.value_rowids()) if batch_dims else indices
        return params.with_values(gather(params.values, indices, axis - 1, batch_dims))
    if batch_dims == 0:  # the same indices for each row
        indices = rows.take_rows(indices[None], creation.zeros([row_count(params)], dtypes.int32))
    row_ids = count_up(row_count(params))
    for ids in indices.nested_value_rowids() if is_ragged(indices) else ():
        row_ids = dense.gather(row_ids, ids)
    flat = flat_of(indices)
    positions = _within_rows(params, row_ids[(ALL, *[None] * (rows.rank_of(flat) - 1))], flat)
    return gather(params.values, assemble(positions, partitions_of(indices)), 0)


def gather_nd(params: Any, indices: Any) -> Any:
    """`tf.gather_nd`, where `params` or `indices` may be ragged."""
    params, indices = as_tensor_or_ragged(params), as_tensor_or_ragged(indices)
    depth = indices.shape[-1] if indices.shape.rank else None
    if not depth or depth > rows.rank_of(params):
        raise ValueError(
            f"The last axis of `indices` must have a static size from 1 to the rank of `params`, but their "
            f"shapes are {indices.shape} and {params.shape}."
        )
    flat = flat_of(rows.with_dense_last_axis(indices))
    positions = flat[..., 0]
    for axis in range(1, depth):
        params = rows.with_ragged_rank(params, 1)
        params, positions = params.values, _within_rows(params, positions, flat[..., axis])
    outer = partitions_of(indices)[: rows.rank_of(indices) - rows.rank_of(flat)]
    return gather(params, assemble(positions, outer), 0)


def boolean_mask(data: Any, mask: Any, name: str | None = None) -> Any:
    """`data` without the slices at which `mask` is false. Unlike `tf.boolean_mask`, it keeps all axes."""
    data, mask = as_tensor_or_ragged(data), as_tensor_or_ragged(mask, dtypes.bool_)
    if mask.dtype is not dtypes.bool_:
        raise TypeError(f"`mask` must be bool, not {mask.dtype.name}.")
    if not 0 < rows.rank_of(mask) <= rows.rank_of(data):
        raise ValueError(f"A mask of shape {mask.shape} cannot be applied to the shape {data.shape}.")
    if mask.shape.rank == 1:
        if not is_ragged(data):
            return dense.boolean_mask(data, mask, name=name)
        require(row_count(data) == row_count(mask), "`mask` must have an item for each row of `data`.")
        return gather(data, dense.where(mask)[:, 0], 0)
    data, mask = (rows.with_ragged_rank(x, 1, rows.splits_dtype(data, mask)) for x in (data, mask))
    require_same_rows(data._row_partition, mask._row_partition, "`data` and `mask`")
    level = RowPartition(data.row_splits)
    if mask.shape.rank == 2:
        kept = casts.cast(mask.values, level.dtype)
        level = partition.of_lengths(
            segments.unsorted_segment_sum(kept, mask.value_rowids(), row_count(mask))
        )
    return assemble(boolean_mask(data.values, mask.values, name), [level])


def stack_dynamic_partitions(data: Any, partitions: Any, num_partitions: Any, name: str | None = None) -> Any:
    """Row `i` of the result holds, in order, the slices of `data` at which `partitions` is `i`."""
    data, ids = as_tensor_or_ragged(data), as_tensor_or_ragged(partitions)
    if ids.shape.rank == 0:
        data, ids = data[None], ids[None]
    while rows.rank_of(ids) > 1:
        data, ids = rows.with_ragged_rank(data, 1), rows.with_ragged_rank(ids, 1)
        require_same_rows(data._row_partition, ids._row_partition, "`data` and `partitions`")
        data, ids = data.values, ids.values
    require(row_count(data) == row_count(ids), "`partitions` must have an item for each row of `data`.")
    ids = as_index(ids, rows.splits_dtype(data))
    count = as_index(num_partitions, ids.dtype)
    in_range = reductions.reduce_all((ids >= 0) & (ids < count))
    require(in_range, "`partitions` must be at least 0 and less than `num_partitions`, but is", ids)
    order = sorting.argsort(ids, stable=True)
    level = RowPartition.from_value_rowids(dense.gather(ids, order), count, validate=False)
    return assemble(rows.take_rows(data, order), [level])

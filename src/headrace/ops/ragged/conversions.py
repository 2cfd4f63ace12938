"""Ragged tensors from and to dense and sparse ones."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes, errors
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType
from headrace.core.shape import TensorShape
from headrace.core.static import value_as_shape
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, casts, creation, gather, joining, reductions, shapes
from headrace.ops.extents import as_index
from headrace.ops.ragged import partition, rows
from headrace.ops.ragged.partition import RowPartition, count_up, require, static_int
from headrace.ops.ragged.tensor import RaggedTensor, assemble, partitions_of, row_count, widest
from headrace.ops.sparse.tensor import SparseTensor, as_sparse, with_shape


def from_tensor(tensor: Any, lengths: Any, padding: Any, ragged_rank: int, dtype: DType) -> RaggedTensor:
    """See `RaggedTensor.from_tensor`."""
    if lengths is not None and padding is not None:
        raise ValueError("Give `lengths` or `padding`, not both.")
    if not isinstance(ragged_rank, int):
        raise TypeError(f"`ragged_rank` must be an int, not {ragged_rank!r}.")
    if ragged_rank <= 0:
        raise ValueError(f"`ragged_rank` must be positive, not {ragged_rank}.")
    x = convert_to_tensor(tensor)
    is_nested = isinstance(lengths, list | tuple) and any(convert_to_tensor(n).ndim for n in lengths[:1])
    if is_nested and ragged_rank not in (1, len(lengths)):
        raise ValueError(
            f"There are {len(lengths)} vectors of `lengths`, but `ragged_rank` is {ragged_rank}."
        )
    ragged_rank = len(lengths) if is_nested else ragged_rank
    if rows.rank_of(x) <= ragged_rank:
        raise ValueError(f"For {ragged_rank} ragged axes the rank must be higher than that of {x.shape}.")
    if lengths is None and padding is None:
        return rows.with_ragged_rank(x, ragged_rank, dtype)
    outer = [] if is_nested else partitions_of(rows.with_ragged_rank(x, ragged_rank - 1, dtype))
    x, partitions = rows.merge_leading(x, len(outer) + 1), list(outer)
    for each in lengths if is_nested else [_unpadded_lengths(x, padding) if lengths is None else lengths]:
        x, cut = _cut_rows(x, partition.index_argument(each, "lengths", 1), dtype)
        partitions.append(cut)
    return assemble(x, partitions)


def _unpadded_lengths(x: Tensor, padding: Any) -> Tensor:
    padding = convert_to_tensor(padding, x.dtype)
    padding.shape.assert_is_compatible_with(x.shape[2:])
    is_value = reductions.reduce_any(x != padding, list(range(2, rows.rank_of(x))))
    ends = casts.cast(is_value, dtypes.int64) * (count_up(shapes.extent(x, 1)) + 1)
    return arithmetic.maximum(reductions.reduce_max(ends, 1), 0)


def _cut_rows(x: Tensor, lengths: Tensor, dtype: DType) -> tuple[Tensor, RowPartition]:
    count, width = (as_index(shapes.extent(x, axis), dtype) for axis in (0, 1))
    x.shape[:1].assert_is_compatible_with(lengths.shape)
    cut = partition.of_lengths(arithmetic.clip_by_value(as_index(lengths, dtype), 0, width))
    return rows.take_rows(rows.merge_leading(x, 2), rows.runs(count_up(count, dtype) * width, cut)), cut


def _wanted_sizes(shape: Any, rank: int) -> list[Any]:
    """For each axis a size, or None to keep the bounding one."""
    if isinstance(shape, Tensor):
        shape = [
            shape[axis] if size is None else size for axis, size in enumerate(value_as_shape(shape) or ())
        ]
    elif shape is None or (isinstance(shape, TensorShape) and shape.rank is None):
        return [None] * rank
    if len(shape) != rank:
        problem = f"to_tensor: `shape` must have a size for each of the {rank} axes, but is {shape}."
        raise errors.InvalidArgumentError(None, None, problem)
    return [None if static_int(size) == -1 else size for size in shape]


def _size(wanted: Any, own: Any) -> Tensor:
    if wanted is None:
        return as_index(own, dtypes.int64)
    size = as_index(wanted, dtypes.int64)
    return size if static_int(size) is not None else gather.where(size < 0, as_index(own, dtypes.int64), size)


def to_tensor(x: RaggedTensor, default_value: Any, shape: Any, name: str | None) -> Tensor:
    """See `RaggedTensor.to_tensor`. One gather, in which each gap names an extra row of defaults."""
    wanted = _wanted_sizes(shape, rows.rank_of(x))
    resized = [axis for axis, size in enumerate(wanted) if size is not None and not _is_size(x, axis, size)]
    if resized and resized[-1] > x.ragged_rank:
        x = rows.with_ragged_rank(x, resized[-1])
    x = x.with_row_splits_dtype(dtypes.int64)
    count = as_index(row_count(x), dtypes.int64)
    positions = arithmetic.minimum(count_up(_size(wanted[0], count)), count)
    for level, size in zip(partitions_of(x), wanted[1:]):
        offsets = count_up(_size(size, widest(level) if static_int(size) is None else None))
        splits, end = level.row_splits(), level.nvals()
        limits = gather.gather(joining.concat([splits[1:], [end]], 0), positions)
        positions = shapes.expand_dims(gather.gather(splits, positions), -1) + offsets
        positions = gather.where(positions < shapes.expand_dims(limits, -1), positions, end)
    flat = x.flat_values
    default = (
        creation.zeros([], x.dtype) if default_value is None else convert_to_tensor(default_value, x.dtype)
    )
    filler = shapes.broadcast_to(default, [1, *shapes.dims(flat)[1:]])
    return gather.gather(joining.concat([flat, filler], 0), positions, name=name)


def _is_size(x: RaggedTensor, axis: int, size: Any) -> bool:
    return x.shape[axis] is not None and x.shape[axis] == static_int(size)


def coordinates(x: RaggedTensor) -> Tensor:
    """For each row of the flat values, its position on the first axis and on each ragged one."""
    x = x.with_row_splits_dtype(dtypes.int64)
    found = count_up(row_count(x))[:, None]
    for level, ids in zip(partitions_of(x), x.nested_value_rowids()):
        found = joining.concat([gather.gather(found, ids), level._offsets(ids)[:, None]], 1)
    return found


def to_sparse(x: Any) -> SparseTensor:
    """Every element of a ragged tensor, or of a dense one of rank 2 or more, at its coordinates."""
    x = rows.with_ragged_rank(x, rows.rank_of(x) - 1)
    sparse = SparseTensor(coordinates(x), x.flat_values, x.bounding_shape(out_type=dtypes.int64))
    return with_shape(sparse, x.shape)


def from_sparse(sparse: Any, dtype: DType) -> RaggedTensor:
    """See `RaggedTensor.from_sparse`."""
    if as_sparse(sparse).shape.rank not in (None, 2):
        raise ValueError(f"from_sparse needs a SparseTensor of rank 2, not one of shape {sparse.shape}.")
    result = rows_of_sparse(sparse)
    in_place = result._row_partition.offsets_in_rows() == sparse.indices[:, 1]
    require(in_place, "from_sparse needs the values of each row at its start, in order and with no gaps.")
    return result.with_row_splits_dtype(dtype)


def rows_of_sparse(sparse: SparseTensor) -> RaggedTensor:
    """The values in each row of an ordered sparse tensor, whatever their other coordinates are."""
    return RaggedTensor.from_value_rowids(sparse.values, sparse.indices[:, 0], sparse.dense_shape[0])

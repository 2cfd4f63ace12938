"""Ragged tensors from and to dense and sparse ones."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType
from headrace.core.shape import TensorShape
from headrace.core.static import value_as_shape
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, casts, creation, joining, reductions, shapes
from headrace.ops.extents import as_index, index_tensor
from headrace.ops.ragged import partition, primitives, rows
from headrace.ops.ragged.partition import RowPartition, count_up, require
from headrace.ops.ragged.tensor import RaggedTensor, assemble, is_ragged, partitions_of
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


def to_tensor(x: RaggedTensor, default_value: Any, shape: Any, name: str | None) -> Tensor:
    """See `RaggedTensor.to_tensor`."""
    if isinstance(shape, TensorShape) and shape.rank is None:
        shape = None
    if shape is not None and not isinstance(shape, Tensor):
        shape = [-1 if size is None else as_index(size, dtypes.int64) for size in shape]
    widths = [level.uniform_row_length() for level in partitions_of(x)]
    if any(width is not None for width in widths):  # these sizes hold even where there are no rows
        outer = [-1, *(-1 if width is None else as_index(width, dtypes.int64) for width in widths)]
        own = as_index(outer + [-1] * (rows.rank_of(x) - len(outer)), dtypes.int64)
        shape = own if shape is None else _with_defaults(as_index(shape, dtypes.int64), own)
    default = creation.zeros([], x.dtype) if default_value is None else default_value
    parts = index_tensor(-1 if shape is None else shape), x.flat_values, default, *x.nested_row_splits
    return primitives.RaggedTensorToTensor(
        *parts, row_partition_types=("ROW_SPLITS",) * len(widths), name=name
    )


def _with_defaults(shape: Tensor, own: Any) -> Tensor:
    sizes = value_as_shape(shape) or ()
    return joining.stack([own[axis] if size == -1 else shape[axis] for axis, size in enumerate(sizes)])


def to_sparse(x: Any) -> SparseTensor:
    """Every element of a ragged tensor, or of a dense one of rank 2 or more, at its coordinates."""
    x = x if is_ragged(x) else rows.with_ragged_rank(x, 1)
    indices, values, shape = primitives.RaggedTensorToSparse(*x.nested_row_splits, x.flat_values)
    if any(level.is_uniform() for level in partitions_of(x)):
        shape = x.bounding_shape(out_type=dtypes.int64)
    return with_shape(SparseTensor(indices, values, shape), x.shape)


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

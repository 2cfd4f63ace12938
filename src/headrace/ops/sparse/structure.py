"""Sparse ops that move values and compute nothing from them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.static import static_value
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, creation, gather, joining, reductions, segments, shapes
from headrace.ops.extents import as_index
from headrace.ops.ragged.axes import known_integers
from headrace.ops.ragged.partition import count_up, require
from headrace.ops.ragged.rows import rank_of
from headrace.ops.ragged.tensor import positive_axis
from headrace.ops.sparse import ordering, primitives
from headrace.ops.sparse.tensor import SparseTensor, as_sparse, with_shape


def _int64(value: Any) -> Tensor:
    return as_index(value, dtypes.int64)


def to_dense(
    sp_input: SparseTensor, default_value: Any = None, validate_indices: bool = True, name: str | None = None
) -> Tensor:
    """A dense tensor, with `default_value` where no value is stored. It checks the order, if asked to."""
    x = as_sparse(sp_input)
    default = (
        creation.zeros([], x.dtype) if default_value is None else convert_to_tensor(default_value, x.dtype)
    )
    parts = x.indices, x.dense_shape, x.values, default
    result = primitives.SparseToDense(*parts, validate_indices=bool(validate_indices), name=name)
    result.set_shape(x.shape)
    return result


def to_indicator(sp_input: SparseTensor, vocab_size: Any, name: str | None = None) -> Tensor:
    """A dense bool tensor whose last axis, of `vocab_size`, marks the ids in each innermost row."""
    x = as_sparse(sp_input)
    indices = joining.concat([x.indices[:, :-1], _int64(x.values)[:, None]], 1)
    shape = joining.concat([x.dense_shape[:-1], [_int64(vocab_size)]], 0)
    return to_dense(
        SparseTensor(indices, creation.ones_like(x.values, dtypes.bool_), shape), False, False, name
    )


def eye(
    num_rows: Any, num_columns: Any = None, dtype: Any = dtypes.float32, name: Any = None
) -> SparseTensor:
    """A sparse matrix with ones on its diagonal."""
    height, width = _int64(num_rows), _int64(num_rows if num_columns is None else num_columns)
    diagonal = count_up(arithmetic.minimum(height, width))
    ones = creation.ones_like(diagonal, dtype, name)
    return SparseTensor(joining.stack([diagonal, diagonal], 1), ones, [height, width])


def retain(sp_input: SparseTensor, to_retain: Any) -> SparseTensor:
    """Only the values for which the vector `to_retain` is true."""
    x, keep = as_sparse(sp_input), convert_to_tensor(to_retain)
    x.values.shape.with_rank(1).assert_is_compatible_with(keep.shape)
    chosen = ordering.true_positions(keep)
    values = gather.gather_densely(x.values, chosen, 0)
    return with_shape(SparseTensor(gather.gather(x.indices, chosen), values, x.dense_shape), x.shape)


def reset_shape(sp_input: SparseTensor, new_shape: Any = None) -> SparseTensor:
    """The same values in a larger shape, or by default in the smallest that holds them."""
    x = as_sparse(sp_input)
    if new_shape is None:
        return SparseTensor(
            x.indices, x.values, arithmetic.maximum(reductions.reduce_max(x.indices, 0) + 1, 0)
        )
    shape = _int64(new_shape)
    x.dense_shape.shape.with_rank(1).assert_is_compatible_with(shape.shape)
    fits = static_value(x.dense_shape <= shape)
    if fits is not None and not fits.all():
        raise ValueError(f"`new_shape`, {new_shape}, cannot be smaller than {x.shape} along any axis.")
    require(x.dense_shape <= shape, "`new_shape` cannot be smaller than the present shape,", x.dense_shape)
    return SparseTensor(x.indices, x.values, shape)


def _sizes_for(count: int, sizes: list[int]) -> list[int] | None:
    """`sizes` with any -1 filled in, if they can hold just `count` elements."""
    sizes = [count // max(-math.prod(sizes), 1) if size == -1 else size for size in sizes]
    return sizes if math.prod(sizes) == count and min(sizes, default=-1) >= 0 else None


def _checked_sizes(x: SparseTensor, wanted: Tensor) -> Tensor:
    """As `_sizes_for`, at run time."""
    size = reductions.reduce_prod(x.dense_shape)
    others = reductions.reduce_prod(gather.where(wanted == -1, _int64(1), wanted))
    wanted = gather.where(wanted == -1, size // arithmetic.maximum(others, 1), wanted)
    fits = (reductions.reduce_prod(wanted) == size) & reductions.reduce_all(wanted >= 0)
    require(fits, "Cannot reshape a SparseTensor from", x.dense_shape, "to", wanted)
    return wanted


def reshape(sp_input: SparseTensor, shape: Any, name: str | None = None) -> SparseTensor:
    """The same elements in row-major order, in another shape. One size may be -1."""
    x, wanted = as_sparse(sp_input), _int64(shape)
    known = static_value(wanted)
    if known is not None and (known == -1).sum() > 1:
        raise ValueError(f"Only one size may be -1, but the shape is {known.tolist()}.")
    count = x.shape.num_elements()
    sizes = None if count is None or known is None else _sizes_for(count, known.ravel().tolist())
    wanted = _checked_sizes(x, wanted) if sizes is None else _int64(sizes)
    indices = ordering.flat_positions(x)[:, None]
    if wanted._shape != (1,):
        strides, limits = (arithmetic.maximum(each, 1) for each in (ordering.strides_of(wanted), wanted))
        indices = arithmetic.floormod(indices // strides, limits, name)
    result = SparseTensor(indices, x.values, wanted)
    return result if known is None else with_shape(result, [None if n == -1 else n for n in known.tolist()])


def expand_dims(sp_input: SparseTensor, axis: int | None = None, name: str | None = None) -> SparseTensor:
    """The same tensor with a new axis of size 1, by default the last."""
    x = as_sparse(sp_input)
    axis = positive_axis(-1 if axis is None else axis, rank_of(x) + 1)
    zeros = creation.zeros([shapes.extent(x.values, 0), 1], dtypes.int64)
    indices = joining.concat([x.indices[:, :axis], zeros, x.indices[:, axis:]], 1, name)
    shape = joining.concat([x.dense_shape[:axis], [1], x.dense_shape[axis:]], 0)
    return with_shape(SparseTensor(indices, x.values, shape), x.shape[:axis] + [1] + x.shape[axis:])


def transpose(sp_input: SparseTensor, perm: Any = None, name: str | None = None) -> SparseTensor:
    """The tensor with its axes permuted, by default reversed."""
    x = as_sparse(sp_input)
    perm = convert_to_tensor(list(range(rank_of(x)))[::-1] if perm is None else perm, dtype_hint=dtypes.int32)
    known = static_value(perm)
    if known is not None and sorted(known.tolist()) != list(range(x.shape.rank or len(known))):
        raise ValueError(f"`perm` must name each axis of the shape {x.shape} once, but is {known.tolist()}.")
    moved = SparseTensor(gather.gather(x.indices, perm, axis=1), x.values, gather.gather(x.dense_shape, perm))
    if known is not None:
        moved.set_shape([x.shape[axis] for axis in known.tolist()])
    return ordering.reorder(moved, name)


def concat(
    axis: int, sp_inputs: Sequence[SparseTensor], expand_nonconcat_dims: bool = False, name: str | None = None
) -> SparseTensor:
    """Sparse tensors joined along an axis. The others must agree, unless they may expand to the largest."""
    if not isinstance(sp_inputs, list | tuple) or not sp_inputs:
        raise TypeError(f"`sp_inputs` must be a list of SparseTensors, not {type(sp_inputs).__name__}.")
    inputs = list(map(as_sparse, sp_inputs))
    if len(inputs) == 1:
        return inputs[0]
    rank = rank_of(inputs[0])
    along = count_up(rank) == positive_axis(axis, rank)
    sizes = joining.stack([x.dense_shape for x in inputs])
    largest = reductions.reduce_max(sizes, 0)
    if not expand_nonconcat_dims:
        require(along | (sizes == largest), "The shapes may differ only along `axis`, but they are", sizes)
    indices, offset = [], _int64([0] * rank)
    for x in inputs:
        indices.append(x.indices + offset)
        offset += gather.where(along, x.dense_shape, _int64(0))
    values = joining.concat([x.values for x in inputs], 0)
    joined = SparseTensor(joining.concat(indices, 0), values, gather.where(along, offset, largest))
    for each, known in enumerate(zip(*(x.shape.with_rank(rank) for x in inputs))):
        if None not in known:
            size = sum(known) if each == axis % rank else max(known)  # type: ignore[arg-type, type-var]
            joined.set_shape([size if other == each else None for other in range(rank)])
    return ordering.reorder(joined, name)


def slice_(sp_input: SparseTensor, start: Any, size: Any, name: str | None = None) -> SparseTensor:
    """The box of `size` that begins at `start`, as far as it lies within the tensor."""
    x, start, size = as_sparse(sp_input), _int64(start), _int64(size)
    for bound in (start, size):
        require(shapes.size(bound) == shapes.size(x.dense_shape), "`start` and `size` need an item an axis.")
        require(bound >= 0, "`start` and `size` cannot be negative, but one is", bound)
    shape = arithmetic.maximum(arithmetic.minimum(size, x.dense_shape - start), 0)
    moved = arithmetic.subtract(x.indices, start, name)
    inside = reductions.reduce_all((moved >= 0) & (moved < shape), 1)
    return retain(SparseTensor(moved, x.values, shape), inside)


def split(
    sp_input: Any = None, num_split: Any = None, axis: Any = None, name: Any = None
) -> list[SparseTensor]:
    """`num_split` parts along an axis. If they cannot be equal, the first ones are longer by one."""
    if sp_input is None or num_split is None or axis is None:
        raise ValueError("tf.sparse.split needs `sp_input`, `num_split` and `axis`.")
    x = as_sparse(sp_input)
    axis = positive_axis(known_integers(axis, "axis")[0], rank_of(x))
    along, size = count_up(rank_of(x)) == axis, x.dense_shape[axis]
    require(
        (size >= num_split) & (num_split > 0), "`num_split` must be from 1 to the size of the axis,", size
    )
    bounds = [
        size // num_split * part + arithmetic.minimum(size % num_split, part) for part in range(num_split + 1)
    ]
    return [
        slice_(
            x, gather.where(along, first, _int64(0)), gather.where(along, last - first, x.dense_shape), name
        )
        for first, last in itertools.pairwise(bounds)
    ]


def fill_empty_rows(
    sp_input: SparseTensor, default_value: Any, name: Any = None
) -> tuple[SparseTensor, Tensor]:
    """The matrix with `default_value` at the start of each empty row, and which rows those were."""
    x = as_sparse(sp_input)
    row_ids, count = x.indices[:, 0], x.dense_shape[0]
    require((row_ids >= 0) & (row_ids < count), "A row index is out of bounds for the shape", x.dense_shape)
    is_empty = segments.unsorted_segment_sum(creation.ones_like(row_ids), row_ids, count) == 0
    empty = gather.where(is_empty)
    added = joining.pad(empty, [[0, 0], [0, shapes.extent(x.dense_shape, 0) - 1]])
    defaults = creation.fill([shapes.extent(empty, 0)], convert_to_tensor(default_value, x.dtype))
    indices, values = joining.concat([x.indices, added], 0), joining.concat([x.values, defaults], 0)
    # Sorted by row alone, so that the values in a row keep their order.
    order = primitives.SparseReorder(indices[:, :1], count_up(shapes.extent(values, 0)), x.dense_shape[:1])[1]
    filled = SparseTensor(
        gather.gather(indices, order), gather.gather(values, order, name=name), x.dense_shape
    )
    return with_shape(filled, x.shape), is_empty


def mask(a: IndexedSlices, mask_indices: Any, name: str | None = None) -> IndexedSlices:
    """`IndexedSlices` without the rows whose indices are among `mask_indices`."""
    indices = convert_to_tensor(a.indices)
    kept = ordering.true_positions(
        reductions.reduce_all(indices[:, None] != as_index(mask_indices, indices.dtype), 1)
    )
    return IndexedSlices(
        gather.gather(a.values, kept, name=name), gather.gather(indices, kept), a.dense_shape
    )

"""Taking a sparse tensor apart along its first axis, and putting it together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.core import dtypes
from headrace.core.tensor import Tensor
from headrace.ops import gather, joining, reductions, shapes
from headrace.ops.extents import as_index
from headrace.ops.ragged import partition
from headrace.ops.sparse.tensor import SparseTensor, with_shape


def take_row(x: SparseTensor, position: Any) -> SparseTensor:
    """The slice at `position` along the first axis, which it lacks."""
    chosen = gather.where(x.indices[:, 0] == as_index(position, dtypes.int64))[:, 0]
    indices, values = gather.gather(x.indices, chosen), gather.gather_densely(x.values, chosen, 0)
    return with_shape(SparseTensor(indices[:, 1:], values, x.dense_shape[1:]), x.shape[1:])


def stack_rows(rows: Sequence[SparseTensor]) -> SparseTensor:
    """Sparse tensors along a new first axis. Each other axis is as long as the longest of theirs."""
    values, indices = (
        joining.concat([x.values for x in rows], 0),
        joining.concat([x.indices for x in rows], 0),
    )
    counts = as_index([shapes.extent(x.values, 0) for x in rows], dtypes.int64)
    return from_parts(values, indices, counts, joining.stack([x.dense_shape for x in rows]))


def from_parts(values: Tensor, indices: Tensor, counts: Tensor, dense_shapes: Tensor) -> SparseTensor:
    """`stack_rows`, given the rows' values and indices joined, and the count and the shape of each."""
    indices = joining.concat([partition.of_lengths(counts).value_rowids()[:, None], indices], 1)
    sizes = [shapes.shape(counts, dtypes.int64), reductions.reduce_max(dense_shapes, 0)]
    return SparseTensor(indices, values, joining.concat(sizes, 0))

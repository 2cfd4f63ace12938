"""Taking a sparse tensor apart along its first axis, and putting it together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.core import dtypes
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
    counts = as_index([shapes.extent(row.values, 0) for row in rows], dtypes.int64)
    ids = partition.of_lengths(counts).value_rowids()
    indices = joining.concat([ids[:, None], joining.concat([row.indices for row in rows], 0)], 1)
    sizes = reductions.reduce_max(joining.stack([row.dense_shape for row in rows]), 0)
    values = joining.concat([row.values for row in rows], 0)
    return SparseTensor(indices, values, joining.concat([[len(rows)], sizes], 0))

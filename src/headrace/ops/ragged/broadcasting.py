"""Elementwise functions of ragged tensors: line the flat values up, and apply the function to those."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace.core import nest
from headrace.core.dtypes import DType
from headrace.core.tensor import Tensor
from headrace.ops import casts, gather
from headrace.ops.extents import as_index
from headrace.ops.ragged import indexing, partition, rows
from headrace.ops.ragged.partition import RowPartition, count_up, require
from headrace.ops.ragged.tensor import as_values, assemble, flat_of, is_ragged, partitions_of, row_count

_MISMATCH = "These ragged shapes cannot be broadcast together. Along one axis, their lengths are"


def map_flat_values(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls `op` with the flat values of each ragged argument, and divides its result into their rows."""
    ragged = [leaf for leaf in nest.flatten((args, kwargs)) if is_ragged(leaf)]
    if not ragged:
        return op(*args, **kwargs)
    first = ragged[0].with_row_splits_dtype(rows.splits_dtype(*ragged))
    for other in ragged[1:]:
        counts = first.flat_values.shape[:1], other.flat_values.shape[:1]
        if other.ragged_rank != first.ragged_rank or not counts[0].is_compatible_with(counts[1]):
            raise ValueError("All ragged arguments must have the same ragged rank and row lengths.")
        for mine, theirs in zip(partitions_of(first), partitions_of(other)):
            indexing.require_same_rows(mine, theirs, "All ragged arguments")
    args, kwargs = nest.map_structure(flat_of, (args, kwargs))
    result = op(*args, **kwargs)
    if isinstance(result, Tensor) and not result.shape[:1].is_compatible_with(first.flat_values.shape[:1]):
        raise ValueError(
            f"`op` must keep the first size of the flat values, of shape {first.flat_values.shape}, but its "
            f"result has shape {result.shape}."
        )
    result = as_values(result)
    require(row_count(result) == row_count(first.flat_values), "`op` must keep the number of flat values.")
    return first.with_flat_values(result)


def map_elementwise(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """`function` of dense and ragged operands, broadcast together."""
    flat, partitions = broadcast(operands)
    result = function(*flat)
    return assemble(result, partitions) if isinstance(result, Tensor) and result.ndim != 0 else result


def broadcast(operands: Sequence[Any]) -> tuple[list[Any], Sequence[RowPartition]]:
    """Flat values that broadcast as dense tensors do, and the row partitions of the result."""
    ragged = [x for x in operands if is_ragged(x)]
    first = ragged[0]
    if all(x is first or isinstance(x, int | float | str | bytes) for x in operands):
        return list(map(flat_of, operands)), partitions_of(first)
    tensors = rows.as_operands(operands)
    inner_rank = rows.rank_of(first.flat_values) - 1

    def lines_up(x: Any) -> bool:
        if not is_ragged(x):
            return rows.rank_of(x) <= inner_rank
        splits = [list(map(id, each.nested_row_splits)) for each in (x, first)]
        return splits[0] == splits[1] and x.shape.rank == first.shape.rank

    if all(map(lines_up, tensors)):
        return list(map(flat_of, operands)), partitions_of(first)
    rank = max(map(rows.rank_of, tensors))
    depth = max(x.ragged_rank + rank - rows.rank_of(x) for x in ragged)
    involved = [i for i, x in enumerate(tensors) if is_ragged(x) or rows.rank_of(x) >= rank - depth]
    padded = [tensors[i][(None,) * (rank - rows.rank_of(tensors[i]))] for i in involved]
    spread, partitions = _spread(rows.alike(padded, depth), rows.splits_dtype(*ragged))
    flat = list(operands)
    for i, values in zip(involved, spread):
        flat[i] = values
    return flat, partitions


def _common_size(sizes: Sequence[Tensor]) -> Tensor:
    common = sizes[0]
    for size in sizes[1:]:
        require((size == common) | (size == 1) | (common == 1), _MISMATCH, common, size)
        if partition.static_int(size) != 1:
            common = size if partition.static_int(common) == 1 else gather.where(size == 1, common, size)
    return common


def _spread(tensors: list[Any], dtype: DType) -> tuple[list[Tensor], list[RowPartition]]:
    """Goes down the axes, keeping for each operand which of its rows stands at each row of the result."""
    counts = [as_index(row_count(x), dtype) for x in tensors]
    count = _common_size(counts)
    sources = [count_up(count, dtype) * casts.cast(own != 1, dtype) for own in counts]
    partitions = []
    while is_ragged(tensors[0]):
        level = _common_rows(tensors, sources, dtype)
        ids = level.value_rowids()
        offsets = level._offsets(ids)
        for i, x in enumerate(tensors):
            width = x.uniform_row_length
            steps = offsets if width is None else offsets * casts.cast(width != 1, dtype)
            sources[i] = gather.gather(gather.gather(x.row_splits, sources[i]), ids) + steps
        partitions.append(level)
        tensors = [x.values for x in tensors]
    return list(map(rows.take_rows, tensors, sources)), partitions


def _common_rows(tensors: list[Any], sources: list[Tensor], dtype: DType) -> RowPartition:
    """The next axis of the result. Only a uniform axis of size 1 stretches."""
    widths = [x.uniform_row_length for x in tensors if x.uniform_row_length is not None]
    ragged = [
        gather.gather(x.row_lengths(), at) for x, at in zip(tensors, sources) if x.uniform_row_length is None
    ]
    if not ragged:
        return partition.uniform(_common_size(widths), row_count(sources[0]), dtype)
    lengths = ragged[0]
    for other in ragged[1:]:
        require(other == lengths, _MISMATCH, lengths, other)
    for width in widths:
        require((width == 1) | (width == lengths), _MISMATCH, lengths, width)
    return partition.of_lengths(lengths)

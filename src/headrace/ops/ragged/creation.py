"""Making ragged tensors from Python lists and from ranges."""

from __future__ import annotations

import itertools
import reprlib
from typing import Any

import numpy as np

from headrace.core import convert, dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import as_dtype
from headrace.core.tensor import EagerTensor, Tensor
from headrace.ops import casts
from headrace.ops.extents import as_index
from headrace.ops.ragged import primitives
from headrace.ops.ragged.partition import RowPartition
from headrace.ops.ragged.tensor import assemble, is_ragged

_RANGE_TYPES = [dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64]  # each holds those before it


def _is_row(item: Any) -> bool:
    return isinstance(item, list | tuple) or (isinstance(item, np.ndarray | EagerTensor) and item.ndim != 0)


def _levels(pylist: Any) -> tuple[list[list[int]], list[Any]]:
    """The lengths of the lists at each depth, and the scalars below them."""
    lengths, items = [], [pylist]
    while items and any(kinds := set(map(_is_row, items))):
        if len(kinds) > 1:
            raise ValueError(f"All scalars must be nested equally deep, unlike in {reprlib.repr(pylist)}.")
        lengths.append(list(map(len, items)))
        items = list(itertools.chain.from_iterable(_as_plain(item) for item in items))
    return lengths, items


def _as_plain(row: Any) -> Any:
    return row.numpy() if isinstance(row, EagerTensor) else row


def constant(
    pylist: Any,
    dtype: Any = None,
    ragged_rank: int | None = None,
    inner_shape: Any = None,
    name: str | None = None,
    row_splits_dtype: Any = dtypes.int64,
) -> Any:
    """Nested lists as a ragged tensor. All axes but the first are ragged, unless fewer are asked for."""
    if is_ragged(pylist):
        raise TypeError("`pylist` is a RaggedTensor already.")
    if ragged_rank is not None and ragged_rank < 0:
        raise ValueError(f"`ragged_rank` cannot be negative, but is {ragged_rank}.")
    lengths, scalars = _levels(pylist)
    if not lengths:
        if ragged_rank or inner_shape:
            raise ValueError(f"The scalar {pylist!r} has no axes for `ragged_rank` or `inner_shape`.")
        return convert.constant(pylist, dtype, name=name)
    if ragged_rank is None:
        ragged_rank = max(len(lengths) - 1 - len(inner_shape or ()), 0)
    if scalars and ragged_rank >= len(lengths):
        raise ValueError(f"Lists nested {len(lengths)} deep cannot have a `ragged_rank` of {ragged_rank}.")
    lengths += [[]] * (ragged_rank + 1 - len(lengths))
    inner = _inner_shape(lengths[ragged_rank + 1 :], inner_shape, bool(scalars))
    values = convert.constant(scalars, dtype, [sum(lengths[ragged_rank]), *inner], name)
    splits = [np.cumsum([0, *each], dtype=as_dtype(row_splits_dtype).numpy) for each in lengths[1:]]
    return assemble(values, [RowPartition.from_row_splits(each, False) for each in splits[:ragged_rank]])


def _inner_shape(lengths: list[list[int]], given: Any, has_scalars: bool) -> list[int]:
    if any(len(set(each)) > 1 for each in lengths):
        raise ValueError("The lists below the ragged axes must all have one shape. Raise `ragged_rank`.")
    found = [each[0] for each in lengths]
    if given is None:
        return found
    if list(given if has_scalars else given[: len(found)]) != found:
        raise ValueError(f"The innermost values have the shape {found}, not the `inner_shape` {given}.")
    return list(given)


def range_(
    starts: Any,
    limits: Any = None,
    deltas: Any = 1,
    dtype: Any = None,
    name: str | None = None,
    row_splits_dtype: Any = dtypes.int64,
) -> Any:
    """A row `tf.range(start, limit, delta)` for each item of the three vectors. A scalar serves all rows."""
    if limits is None:
        starts, limits = 0, starts
    bounds = [convert_to_tensor(bound, dtype) for bound in (starts, limits, deltas)]
    if any(bound.dtype not in _RANGE_TYPES for bound in bounds):
        raise TypeError(f"tf.ragged.range needs 32-bit or 64-bit numbers, not {[b.dtype for b in bounds]}.")
    dtype = max((bound.dtype for bound in bounds), key=_RANGE_TYPES.index)
    bounds = [casts.cast(bound, dtype) for bound in bounds]
    splits, values = primitives.RaggedRange(*bounds, Tsplits=as_dtype(row_splits_dtype), name=name)
    return assemble(values, [RowPartition(splits)])


def row_splits_to_segment_ids(splits: Any, name: str | None = None, out_type: Any = None) -> Tensor:
    """The row of each value, given where the rows start and end."""
    rows = RowPartition.from_row_splits(splits)
    return as_index(rows.value_rowids(), as_dtype(out_type or rows.dtype))


def segment_ids_to_row_splits(
    segment_ids: Any, num_segments: Any = None, out_type: Any = None, name: str | None = None
) -> Tensor:
    """Where the rows start and end, given the sorted row of each value."""
    rows = RowPartition.from_value_rowids(segment_ids, num_segments)
    return as_index(rows.row_splits(), as_dtype(out_type or rows.dtype))

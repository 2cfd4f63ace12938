"""Combining chosen rows of a dense table: sparse segments, and embeddings of bags of ids."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.tensor import Tensor
from headrace.ops import (
    arithmetic,
    casts,
    creation,
    embedding,
    gather,
    joining,
    reductions,
    segments,
    shapes,
    unary,
)
from headrace.ops.ragged.partition import largest, require
from headrace.ops.ragged.rows import rank_of
from headrace.ops.ragged.tensor import is_ragged
from headrace.ops.sparse import structure
from headrace.ops.sparse.tensor import SparseTensor, as_sparse


def _count_of(segment_ids: Tensor) -> Tensor:
    return largest(segment_ids + 1)


def _by_segment(
    combine: Any, data: Any, indices: Any, segment_ids: Any, count: Any, name: Any, sparse_gradient: bool
) -> Tensor:
    data = convert_to_tensor(data)
    indices, ids = (convert_to_tensor(x, dtype_hint=dtypes.int64) for x in (indices, segment_ids))
    require(ids[:1] >= 0, "`segment_ids` cannot be negative, but is", ids)
    require(ids[1:] >= ids[:-1], "`segment_ids` must be sorted, but is", ids)
    rows = gather.gather(data, indices) if sparse_gradient else gather.gather_densely(data, indices, 0)
    return combine(rows, ids, _count_of(ids) if count is None else count, name)


def segment_sum(
    data: Any,
    indices: Any,
    segment_ids: Any,
    num_segments: Any = None,
    name: Any = None,
    sparse_gradient: bool = False,
) -> Tensor:
    """The rows `indices` of `data`, summed by their sorted `segment_ids`."""
    return _by_segment(
        segments.unsorted_segment_sum, data, indices, segment_ids, num_segments, name, sparse_gradient
    )


def segment_mean(
    data: Any,
    indices: Any,
    segment_ids: Any,
    num_segments: Any = None,
    name: Any = None,
    sparse_gradient: bool = False,
) -> Tensor:
    """Like `segment_sum`, divided by the size of each segment."""
    return _by_segment(
        segments.unsorted_segment_mean, data, indices, segment_ids, num_segments, name, sparse_gradient
    )


def segment_sqrt_n(
    data: Any,
    indices: Any,
    segment_ids: Any,
    num_segments: Any = None,
    name: Any = None,
    sparse_gradient: bool = False,
) -> Tensor:
    """Like `segment_sum`, divided by the square root of the size of each segment."""
    return _by_segment(
        segments.unsorted_segment_sqrt_n, data, indices, segment_ids, num_segments, name, sparse_gradient
    )


def _as_bags(x: Any) -> SparseTensor:
    return x.to_sparse() if is_ragged(x) else as_sparse(x)


def _as_column(vector: Tensor, like: Tensor) -> Tensor:
    return shapes.reshape(vector, [-1] + [1] * (rank_of(like) - 1))


def _combine_bags(
    params: Any, ids: Any, weights: Any, count: Any, combiner: Any, max_norm: Any, name: Any
) -> Tensor:
    if combiner not in (None, "mean", "sqrtn", "sum"):
        raise ValueError(f"`combiner` must be 'mean', 'sqrtn' or 'sum', not {combiner!r}.")
    found = embedding.embedding_lookup(params, ids.values, max_norm)
    rows, bags = casts.widen(found), ids.indices[:, 0]
    if weights is None:
        scales = _as_column(creation.ones_like(bags, rows.dtype), rows)
    else:
        ids.values.shape.assert_is_compatible_with(weights.values.shape)
        scales = _as_column(casts.cast(weights.values, rows.dtype), rows)
        rows *= scales
    totals = segments.unsorted_segment_sum(rows, bags, count)
    if combiner == "sqrtn":
        squares = segments.unsorted_segment_sum(scales * scales, bags, count)
        totals = arithmetic.divide_no_nan(totals, unary.sqrt(squares))
    elif combiner != "sum":
        totals = arithmetic.divide_no_nan(totals, segments.unsorted_segment_sum(scales, bags, count))
    return casts.cast(totals, found.dtype, name)


def embedding_lookup_sparse(
    params: Any,
    sp_ids: Any,
    sp_weights: Any,
    combiner: str | None = None,
    max_norm: Any = None,
    name: str | None = None,
    allow_fast_lookup: bool = False,
) -> Tensor:
    """The weighted embeddings of the ids in each row, combined by "mean" (the default), "sum" or "sqrtn".

    The result ends with the last row that has an id.
    """
    ids, weights = _as_bags(sp_ids), None if sp_weights is None else _as_bags(sp_weights)
    return _combine_bags(params, ids, weights, _count_of(ids.indices[:, 0]), combiner, max_norm, name)


def safe_embedding_lookup_sparse(
    embedding_weights: Any,
    sparse_ids: Any,
    sparse_weights: Any = None,
    combiner: str | None = "mean",
    default_id: int | None = None,
    max_norm: Any = None,
    name: str | None = None,
    allow_fast_lookup: bool = False,
) -> Tensor:
    """Like `embedding_lookup_sparse` over the last axis, for any ids.

    Negative ids are dropped, as are weights that are not positive unless they are summed. A row with no
    id left gives zeros, or the embedding of `default_id`.
    """
    given = _as_bags(sparse_ids)
    leading = given.dense_shape[:-1]
    count = reductions.reduce_prod(leading)
    ids = structure.reshape(given, [count, given.dense_shape[-1]])
    weights = None if sparse_weights is None else ids.with_values(_as_bags(sparse_weights).values)
    is_valid = ids.values >= 0
    if weights is not None and combiner != "sum":
        is_valid &= weights.values > 0

    def cleaned(x: SparseTensor, default: Any) -> SparseTensor:
        x = structure.retain(x, is_valid)
        return x if default_id is None else structure.fill_empty_rows(x, default)[0]

    weights = None if weights is None else cleaned(weights, 1)
    rows = _combine_bags(
        embedding_weights, cleaned(ids, default_id), weights, count, combiner, max_norm, name
    )
    result = shapes.reshape(rows, joining.concat([leading, shapes.shape(rows, dtypes.int64)[1:]], 0))
    result.set_shape(given.shape[:-1] + rows.shape[1:])
    return result

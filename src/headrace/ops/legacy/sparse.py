"""The ops that feature columns were made of. Their shapes depend on the data, so each is one host kernel."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace.core.dtypes import ANY, FLOATS, INDEX, REAL
from headrace.core.errors import Invalid
from headrace.core.op import Call, Op
from headrace.core.shape import Shape
from headrace.core.tensor import Array, Tensor
from headrace.ops import creation, gather, machine_code, reductions, segments, shapes
from headrace.ops.sparse import lookup

Bincount = Op(
    "Bincount(arr: int32, size: int32, weights: T) -> bins: T",
    differentiable=False,
    kernel_validates=True,
    T=REAL,
)
Bincount.shape(lambda arr, size, weights: (None,))


@Bincount.kernel
def _bincount(arr: Array, size: Array, weights: Array) -> Array:
    count = size.item()
    if count < 0 or np.count_nonzero(arr < 0):
        raise Invalid("neither `arr` nor `size` can be negative.")
    if weights.size and weights.shape != arr.shape:
        raise Invalid(f"`weights` must be empty or of shape {arr.shape}, not {weights.shape}.")
    if not weights.size:
        return np.bincount(arr[arr < count], minlength=count)
    bins, counted = np.zeros(count, weights.dtype), arr < count
    np.add.at(bins, arr[counted], weights[counted])
    return bins


SparseReshape = Op(
    "SparseReshape(input_indices: int64, input_shape: int64, new_shape: int64)"
    " -> output_indices: int64, output_shape: int64",
    differentiable=False,
    kernel_validates=True,
)


@SparseReshape.shape
def _reshape_shapes(indices: Tensor, shape: Tensor, new_shape: Tensor) -> list[Shape]:
    count, rank = ((each._shape or (None,))[0] for each in (indices, new_shape))
    return [(count, rank), (rank,)]


@SparseReshape.kernel
def _reshape(indices: Array, shape: Array, new_shape: Array) -> list[Any]:
    old, new = shape.tolist(), new_shape.tolist()
    if new.count(-1) == 1:
        new[new.index(-1)] = math.prod(old) // max(-math.prod(new), 1)
    if min(new, default=0) < 0 or math.prod(new) != math.prod(old):
        raise Invalid(f"a sparse tensor of shape {old} cannot take the shape {new_shape.tolist()}.")
    if new == old:
        return [indices, shape]
    if not len(indices):
        return [np.zeros((0, len(new))), new]
    return [np.stack(np.unravel_index(np.ravel_multi_index(tuple(indices.T), old), new), 1), new]


SparseFillEmptyRows = Op(
    "SparseFillEmptyRows(indices: int64, values: T, dense_shape: int64, default_value: T)"
    " -> output_indices: int64, output_values: T, empty_row_indicator: bool, reverse_index_map: int64",
    kernel_validates=True,
    T=ANY,
)


@SparseFillEmptyRows.shape
def _filled_shapes(indices: Tensor, values: Tensor, shape: Tensor, default: Tensor) -> list[Shape]:
    return [(None, (shape._shape or (None,))[0]), (None,), (None,), values._shape]


@SparseFillEmptyRows.kernel
def _fill_empty_rows(indices: Array, values: Array, shape: Array, default: Array) -> list[Array]:
    rows, is_empty = indices[:, 0], ~np.zeros(shape.item(0), bool)
    is_sorted = not np.count_nonzero(rows[1:] < rows[:-1])
    ordered = rows if is_sorted else np.sort(rows)
    if len(rows) != len(values) or (len(rows) and (ordered[0] < 0 or ordered[-1] >= len(is_empty))):
        raise Invalid(f"each value needs one index, in a row of the shape {shape.tolist()}.")
    is_empty[rows] = False
    if is_sorted and not np.count_nonzero(is_empty):
        return [indices, values, is_empty, np.arange(len(rows))]
    added = np.zeros((is_empty.sum(), indices.shape[1]), np.int64)
    added[:, 0] = np.flatnonzero(is_empty)
    indices, values = np.concatenate([indices, added]), np.concatenate([values, default.repeat(len(added))])
    order = np.argsort(indices[:, 0], kind="stable")
    return [indices[order], values[order], is_empty, np.argsort(order)[: len(rows)]]


@SparseFillEmptyRows.gradient
def _fill_gradient(call: Call, _indices: Any, cotangent: Tensor, *others: Any) -> list[Tensor | None]:
    of_values = gather.gather(cotangent, call.outputs[3])
    return [None, of_values, None, reductions.reduce_sum(cotangent) - reductions.reduce_sum(of_values)]


def _declare_segments(name: str, counted: Any, power: float) -> None:
    """Ops that sum some rows by segment, and divide by the segment's size to this `power`."""
    inputs = "data: T, indices: Tidx, segment_ids: Tsegmentids"
    options: dict[str, Any] = {"T": FLOATS if power else REAL, "Tidx": INDEX, "Tsegmentids": INDEX}
    options["attrs"] = {"sparse_gradient": False}
    with_count = f"{name}WithNumSegments({inputs}, num_segments: Tnumsegments) -> output: T"
    Op(with_count, Tnumsegments=INDEX, **options).composite(counted)
    op = Op(f"{name}({inputs}) -> output: T", kernel_validates=True, **options)
    op.shape(lambda data, *others, **attrs: None if data._shape is None else (None, *data._shape[1:]))

    @op.kernel
    def kernel(data: Array, indices: Array, ids: Array, sparse_gradient: bool) -> Array:
        if data.dtype.char in "fd" and data.ndim and ids.size and indices.shape == ids.shape == (ids.size,):
            sums = machine_code.loops("indexing").sum_rows(data, indices, ids, power)
            if sums is not None:
                return sums
        if indices.shape != ids.shape or ids.min(initial=0) < 0 or (ids[1:] < ids[:-1]).any():
            raise Invalid("`segment_ids` must be sorted, not negative, and as many as `indices`.")
        if indices.min(initial=0) < 0 or indices.max(initial=-1) >= len(data):
            raise Invalid(f"an index lies outside the {len(data)} rows of `data`.")
        sizes = np.bincount(ids)
        wide = np.promote_types(data.dtype, np.float32) if data.dtype.kind not in "iu" else data.dtype
        sums = np.zeros((len(sizes), *data.shape[1:]), wide)
        if ids.size:
            starts = (np.cumsum(sizes) - sizes)[sizes > 0]
            sums[sizes > 0] = np.add.reduceat(data.take(indices, 0), starts, dtype=wide)
        return (sums.T / np.maximum(sizes, 1) ** power).T if power else sums

    @op.gradient
    def gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
        data, indices, ids = call.inputs
        rows = gather.gather(cotangent, ids)
        if power:
            sizes = segments.unsorted_segment_sum(creation.ones_like(rows), ids, shapes.shape(cotangent)[0])
            rows = rows / gather.gather(sizes, ids) ** power
        return [segments.unsorted_segment_sum(rows, indices, shapes.shape(data)[0]), None, None]


_declare_segments("SparseSegmentSum", lookup.segment_sum, 0)
_declare_segments("SparseSegmentMean", lookup.segment_mean, 1)
_declare_segments("SparseSegmentSqrtN", lookup.segment_sqrt_n, 0.5)

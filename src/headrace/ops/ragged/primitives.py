"""The few ragged ops with kernels of their own. Their shapes depend on data, so they run on the host."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import ANY, INDEX
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Call, Op
from headrace.core.shape import Shape
from headrace.core.static import value_as_shape
from headrace.core.tensor import Array, Tensor
from headrace.ops import arithmetic, creation, gather, segments, shapes

RaggedRange = Op(
    "RaggedRange(starts: T, limits: T, deltas: T) -> rt_nested_splits: Tsplits, rt_dense_values: T",
    attrs={"Tsplits": dtypes.int64},
    differentiable=False,
    T=INDEX | {dtypes.float32, dtypes.float64},
    Tsplits=INDEX,
)


@RaggedRange.shape
def _range_shape(*bounds: Tensor, Tsplits: Any) -> list[Shape]:
    vectors = [bound._shape for bound in bounds if bound._shape != ()]
    counts = {shape[0] for shape in vectors if shape} - {None}
    if len(counts) > 1 or any(len(shape or ()) > 1 for shape in vectors):
        raise Invalid(f"the bounds must be scalars or equally long vectors, but some have shapes {vectors}.")
    count = counts.pop() if counts else None if vectors else 1
    return [(None if count is None else count + 1,), (None,)]


def _runs(starts: Array | int, splits: Array, lengths: Array) -> Array:
    """For each row, consecutive integers from its item of `starts` on."""
    positions = np.subtract(starts, splits[:-1], dtype=np.int64).repeat(lengths)
    positions += np.arange(len(positions))
    return positions


@RaggedRange.kernel
def _range_kernel(starts: Array, limits: Array, deltas: Array, Tsplits: Any) -> tuple[Array, Array]:
    if not deltas.all():
        raise Invalid("`deltas` cannot hold 0.")
    is_integer = starts.dtype.kind == "i"
    is_unit = is_integer and deltas.ndim == 0 and deltas == 1
    spans = np.subtract(limits, starts, dtype=np.int64 if is_integer else None)
    counts = spans if is_unit else -(-spans // deltas) if is_integer else np.ceil(spans / deltas)
    if not (is_integer or np.isfinite(counts).all()):
        raise Invalid("the bounds must be finite.")
    lengths = np.maximum(counts, 0).astype(np.int64, copy=False).reshape(-1)
    splits = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=splits[1:])
    if is_unit:
        return splits, _runs(starts, splits, lengths)
    starts, deltas = (np.broadcast_to(x, lengths.shape).repeat(lengths) for x in (starts, deltas))
    return splits, starts + _runs(0, splits, lengths) * deltas


RaggedTensorToSparse = Op(
    "RaggedTensorToSparse(rt_nested_splits: Tsplits[], rt_dense_values: T) "
    "-> sparse_indices: int64, sparse_values: T, sparse_dense_shape: int64",
    T=ANY,
    Tsplits=INDEX,
)


@RaggedTensorToSparse.shape
def _to_sparse_shape(*inputs: Tensor) -> list[Shape]:
    values = inputs[-1].shape
    count, rank = values.num_elements(), None if values.rank is None else values.rank + len(inputs) - 1
    return [(count, rank), (count,), (rank,)]


@RaggedTensorToSparse.kernel
def _to_sparse_kernel(*inputs: Array) -> tuple[Array, Array, list[int]]:
    *nested, values = inputs
    sizes = [len(nested[0]) - 1]
    sizes += [int(np.diff(splits).max(initial=0)) for splits in nested] + list(values.shape[1:])
    nested += [np.arange(math.prod(values.shape[:k]) + 1) * values.shape[k] for k in range(1, values.ndim)]
    columns = [np.arange(sizes[0])]
    for splits in nested:
        lengths = splits[1:] - splits[:-1]
        columns = [*(each.repeat(lengths) for each in columns), _runs(0, splits, lengths)]
    return np.stack(columns, 1), values.reshape(-1), sizes


@RaggedTensorToSparse.gradient
def _to_sparse_gradient(call: Call, _indices: Any, cotangent: Tensor, _shape: Any) -> list[Tensor | None]:
    return [*[None] * (len(call.inputs) - 1), shapes.reshape(cotangent, shapes.shape_of(call.inputs[-1]))]


RaggedTensorToTensor = Op(
    "RaggedTensorToTensor(shape: Tshape, values: T, default_value: T, row_partition_tensors: Tindex[]) "
    "-> result: T",
    attrs={"row_partition_types": REQUIRED},
    T=ANY,
    Tindex=INDEX,
    Tshape=INDEX,
)


@RaggedTensorToTensor.shape
def _to_tensor_shape(
    shape: Tensor, values: Tensor, default_value: Tensor, *nested: Tensor, row_partition_types: Any
) -> Shape:
    if set(row_partition_types) != {"ROW_SPLITS"}:
        raise Invalid(f"the rows must be given as ROW_SPLITS, not {row_partition_types}.")
    if values._shape is None:
        return None
    inner, rows = values._shape[1:], (nested[0]._shape or (None,))[0]
    own = (None if rows is None else rows - 1, *[None] * len(nested), *inner)
    wanted = (-1,) * len(own) if shape._shape == () else value_as_shape(shape) or (None,) * len(own)
    if len(wanted) != len(own):
        raise Invalid(f"`shape` must have a size for each of the {len(own)} axes, but is {list(wanted)}.")
    if len(default_value._shape or ()) > len(inner):
        raise Invalid(
            f"`default_value` of shape {default_value.shape} does not fit elements of shape {inner}."
        )
    return tuple(mine if size == -1 else size for size, mine in zip(wanted, own))


@RaggedTensorToTensor.kernel
def _to_tensor_kernel(
    shape: Array, values: Array, default_value: Array, *nested: Array, row_partition_types: Any
) -> Array:
    wanted = shape.tolist() if shape.ndim else [-1] * (len(nested) + values.ndim)
    inner = values.shape[1:]
    if any(size not in (-1, own) for size, own in zip(wanted[len(nested) + 1 :], inner)):
        raise Invalid(f"`shape`, {wanted}, cannot change the sizes {list(inner)} of the dense inner axes.")
    count = len(nested[0]) - 1
    sizes = [count if wanted[0] < 0 else wanted[0]]
    places = np.arange(count)  # of each row in the result, flattened down to this axis
    kept = places < sizes[0] if sizes[0] < count else None
    for splits, size in zip(nested, wanted[1:]):
        lengths = splits[1:] - splits[:-1]
        longest = int(lengths.max(initial=0))
        sizes.append(longest if size < 0 else size)
        kept = None if kept is None else kept.repeat(lengths)
        if sizes[-1] < longest:
            fits = _runs(0, splits, lengths) < sizes[-1]
            kept = fits if kept is None else kept & fits
        places = _runs(places * sizes[-1], splits, lengths)
    result = np.empty((math.prod(sizes), *inner), values.dtype)
    result[...] = default_value
    if kept is not None:
        places, values = places[kept], values[kept]
    result[places] = values
    return result.reshape(*sizes, *inner)


@RaggedTensorToTensor.gradient
def _to_tensor_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    _, values, default, *nested = call.inputs
    count, outer = shapes.extent(values, 0), shapes.shape(cotangent)[: len(nested) + 1]
    sources = RaggedTensorToTensor(outer, creation.range(count), -1, *nested, **call.attrs)
    for_default = None
    if call.needs[2]:
        gaps = segments.unsorted_segment_sum(cotangent, gather.where(sources < 0, 0, -1), 1)
        for_default = arithmetic.unbroadcast(gaps, default)
    return [
        None,
        segments.unsorted_segment_sum(cotangent, sources, count),
        for_default,
        *[None] * len(nested),
    ]

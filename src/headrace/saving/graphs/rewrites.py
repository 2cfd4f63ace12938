"""Ops of TensorFlow's whose work our own functions do with other ops. Reading one calls that function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from headrace.core import dtypes
from headrace.core.static import require_value
from headrace.core.tensor import Tensor
from headrace.ops import casts, creation, gather, joining, scans, segments, shapes
from headrace.ops.ragged import partition, primitives, rows
from headrace.ops.ragged.tensor import RaggedTensor, flat_of, partitions_of
from headrace.ops.sparse import arithmetic, structure
from headrace.ops.sparse.tensor import SparseTensor
from headrace.text import crosses

Attrs = dict[str, Any]


class Rewrite(NamedTuple):
    function: Callable[..., Any]  # (the node's attributes, *inputs) -> flat outputs
    outputs: tuple[str, ...]  # their names. Only the first may be a list.


REWRITES: dict[str, Rewrite] = {}


def _rewrites(name: str, outputs: str = "output") -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        REWRITES[name] = Rewrite(function, tuple(outputs.split()))
        return function

    return register


_SPARSE = "output_indices output_values output_shape"


def _parts(x: SparseTensor) -> list[Tensor]:
    return [x.indices, x.values, x.dense_shape]


def _sparse_list(inputs: tuple[Tensor, ...], count: int) -> list[SparseTensor]:
    """From all the indices, then all the values, then all the shapes."""
    return [SparseTensor(*inputs[start : 3 * count : count]) for start in range(count)]


@_rewrites("Empty")
def _empty(attrs: Attrs, shape: Tensor) -> list[Tensor]:
    return [creation.zeros(shape, attrs["dtype"])]


@_rewrites("GuaranteeConst")
def _guarantee_const(attrs: Attrs, value: Tensor) -> list[Tensor]:
    return [shapes.identity(value)]


@_rewrites("RaggedTensorToTensor", "result")
def _to_tensor(attrs: Attrs, shape: Tensor, values: Tensor, default: Tensor, *given: Tensor) -> list[Tensor]:
    count: Any = None
    nested: list[Tensor] = []
    for kind, tensor in zip(attrs["row_partition_types"], given, strict=True):
        if kind == "FIRST_DIM_SIZE":
            count = tensor
            continue
        if kind not in ("ROW_SPLITS", "VALUE_ROWIDS"):
            raise ValueError(f"Rows cannot be given as {kind}.")
        if kind == "VALUE_ROWIDS":
            lengths = segments.unsorted_segment_sum(creation.ones_like(tensor), tensor, count)
            tensor = joining.concat([creation.zeros([1], tensor.dtype), scans.cumsum(lengths)], 0)
        nested.append(tensor)
        count = tensor[-1]
    kinds = ("ROW_SPLITS",) * len(nested)
    return [primitives.RaggedTensorToTensor(shape, values, default, *nested, row_partition_types=kinds)]


@_rewrites("RaggedGather", "output_nested_splits output_dense_values")
def _ragged_gather(attrs: Attrs, *inputs: Tensor) -> list[Tensor]:
    *nested, values, indices = inputs
    taken = rows.take_rows(
        RaggedTensor.from_nested_row_splits(values, nested, validate=False), shapes.reshape(indices, [-1])
    )
    sizes, outer = shapes.shape(indices, nested[0].dtype), []
    counts = scans.cumprod(sizes)
    for axis in range(1, attrs["OUTPUT_RAGGED_RANK"] - len(nested) + 1):
        outer.append(creation.range(counts[axis - 1] + 1) * sizes[axis])
    return [*outer, *(level.row_splits() for level in partitions_of(taken)), flat_of(taken)]


@_rewrites("RaggedBincount")
def _ragged_bincount(attrs: Attrs, splits: Tensor, values: Tensor, size: Tensor, weights: Tensor) -> Any:
    values, size = casts.cast(shapes.reshape(values, [-1]), dtypes.int64), casts.cast(size, dtypes.int64)
    partition.require(values >= 0, "Values to be counted cannot be negative.")
    count = shapes.size(splits, dtypes.int64) - 1
    places = gather.where(values < size, partition.RowPartition(splits).value_rowids() * size + values, -1)
    ones = creation.ones_like(values, weights.dtype)
    if attrs.get("binary_output"):
        totals = casts.cast(segments.unsorted_segment_sum(ones, places, count * size) > 0, weights.dtype)
    else:  # no weights stand for ones
        weights = joining.concat([shapes.reshape(weights, [-1]), ones], 0)[: shapes.size(values)]
        totals = segments.unsorted_segment_sum(weights, places, count * size)
    return [shapes.reshape(totals, [count, size])]


@_rewrites("SparseAdd", "sum_indices sum_values sum_shape")
def _sparse_add(attrs: Attrs, *inputs: Tensor) -> list[Tensor]:
    return _parts(arithmetic.add(SparseTensor(*inputs[:3]), SparseTensor(*inputs[3:6]), inputs[6]))


@_rewrites("SparseConcat", _SPARSE)
def _sparse_concat(attrs: Attrs, *inputs: Tensor) -> list[Tensor]:
    return _parts(structure.concat(attrs["concat_dim"], _sparse_list(inputs, attrs["N"])))


@_rewrites("SparseSlice", _SPARSE)
def _sparse_slice(attrs: Attrs, *inputs: Tensor) -> list[Tensor]:
    return _parts(structure.slice_(SparseTensor(*inputs[:3]), inputs[3], inputs[4]))


@_rewrites("SparseDenseCwiseMul")
def _sparse_multiply(attrs: Attrs, *inputs: Tensor) -> list[Tensor]:
    return [inputs[1] * arithmetic.values_at(SparseTensor(*inputs[:3]), inputs[3])]


@_rewrites("SparseDenseCwiseDiv")
def _sparse_divide(attrs: Attrs, *inputs: Tensor) -> list[Tensor]:
    return _parts(SparseTensor(*inputs[:3]) / inputs[3])[1:2]


@_rewrites("SparseCross", _SPARSE)
def _sparse_cross(attrs: Attrs, *inputs: Tensor) -> list[Tensor]:
    features = [*_sparse_list(inputs, attrs["N"]), *inputs[3 * attrs["N"] :]]
    if attrs["hashed_output"]:
        return _parts(crosses.sparse_cross_hashed(features, attrs["num_buckets"], attrs["hash_key"]))
    return _parts(crosses.sparse_cross(features))


@_rewrites("SparseCrossV2", _SPARSE)
def _sparse_cross_with_separator(attrs: Attrs, *inputs: Tensor) -> list[Tensor]:
    features = [*_sparse_list(inputs, attrs["N"]), *inputs[3 * attrs["N"] : -1]]
    return _parts(crosses.sparse_cross(features, separator=require_value(inputs[-1]).decode()))

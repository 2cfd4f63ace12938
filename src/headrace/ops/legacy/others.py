"""Older forms of ops, and ops that our own functions spell out in other ops."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core.dtypes import ANY, INDEX, INTEGERS, NUMERIC, int32, string
from headrace.core.op import OPS, REQUIRED, Call, Effect, Op
from headrace.core.shape import Shape
from headrace.core.tensor import Array, Tensor
from headrace.ops import casts, gather, joining, scans, shapes
from headrace.ops.sparse import sets

# It may be fed, so what is known of the default is not known of the output.
PlaceholderWithDefault = Op(
    "PlaceholderWithDefault(input: dtype) -> output: dtype",
    attrs={"shape": REQUIRED},
    effect=Effect.READS,
    dtype=ANY,
)
PlaceholderWithDefault.shape(lambda input, shape: shape)
PlaceholderWithDefault.composite(lambda input, shape: shapes.identity(input))
PlaceholderWithDefault.gradient(lambda call, cotangent: [cotangent])

PreventGradient = Op("PreventGradient(input: T) -> output: T", attrs={"message": ""}, T=ANY)
PreventGradient.composite(lambda input, message: shapes.identity(input))


@PreventGradient.gradient
def _refuse_gradient(call: Call, cotangent: Tensor) -> Any:
    raise LookupError(f"The graph forbids this gradient: {call.attrs['message']}")


BatchMatMul = Op("BatchMatMul(x: T, y: T) -> output: T", attrs={"adj_x": False, "adj_y": False}, T=NUMERIC)
BatchMatMul.composite(lambda x, y, **adjoints: OPS["BatchMatMulV2"](x, y, **adjoints))

Gather = Op(
    "Gather(params: Tparams, indices: Tindices) -> output: Tparams",
    attrs={"validate_indices": True},
    Tparams=ANY,
    Tindices=INDEX,
)
Gather.composite(lambda params, indices, validate_indices: gather.gather(params, indices))

ConcatOffset = Op(
    "ConcatOffset(concat_dim: int32, shape: shape_type[]) -> offset: shape_type[]",
    differentiable=False,
    shape_type=INDEX,
)
ConcatOffset.shape(lambda concat_dim, *shape: [each._shape for each in shape])


@ConcatOffset.composite
def _concat_offsets(concat_dim: Tensor, *shape: Tensor) -> list[Tensor]:
    rank = shapes.size(shape[0])
    is_joined = casts.cast(OPS["Range"](0, rank, 1) == concat_dim % rank, shape[0].dtype)
    return joining.unstack(scans.cumsum(joining.stack(shape), exclusive=True) * is_joined, len(shape))


DenseToDenseSetOperation = Op(
    "DenseToDenseSetOperation(set1: T, set2: T)"
    " -> result_indices: int64, result_values: T, result_shape: int64",
    attrs={"set_operation": REQUIRED, "validate_indices": True},
    differentiable=False,
    T=INTEGERS | {string},
)


@DenseToDenseSetOperation.composite
def _dense_sets(set1: Tensor, set2: Tensor, set_operation: str, validate_indices: bool) -> list[Tensor]:
    result = sets.combine(set_operation, set1, set2, validate_indices)
    return [result.indices, result.values, result.dense_shape]


BoostedTreesBucketize = Op(
    "BoostedTreesBucketize(float_values: float32[], bucket_boundaries: float32[]) -> buckets: int32[]",
    differentiable=False,
)


@BoostedTreesBucketize.shape
def _bucket_shapes(*inputs: Tensor) -> list[Shape]:
    return [values._shape for values in inputs[: len(inputs) // 2]]


@BoostedTreesBucketize.kernel
def _bucketize(*inputs: Array) -> list[Array]:
    count = len(inputs) // 2
    return [
        np.minimum(np.searchsorted(limits, values), max(limits.size - 1, 0)).astype(int32.numpy)
        for values, limits in zip(inputs[:count], inputs[count:])
    ]

"""Batch normalization as one op, which is how graphs from TensorFlow 1 and Keras 2 hold it."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes
from headrace.core.dtypes import FLOATS
from headrace.core.errors import Invalid
from headrace.core.op import Op
from headrace.core.shape import Shape, compatible
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, casts, creation, normalization, reductions, shapes, unary

_FORMATS = ("NHWC", "NCHW", "NDHWC", "NCDHW")
_ATTRS = {"epsilon": 0.0001, "data_format": "NHWC", "is_training": True}
_FLOAT32 = frozenset({dtypes.float32})


class _Channels:
    """Goes between an image and a vector with a number for each of its channels."""

    def __init__(self, data_format: str) -> None:
        if data_format not in _FORMATS:
            raise Invalid(f"`data_format` must be one of {_FORMATS}, not {data_format!r}.")
        self.rank, self.axis = len(data_format), data_format.index("C")
        self.other_axes = [axis for axis in range(self.rank) if axis != self.axis]

    def vector_shape(self, x: Tensor, *vectors: Tensor) -> Shape:
        if x.ndim not in (None, self.rank):
            raise Invalid(f"`x` must have {self.rank} axes, but has shape {x.shape}.")
        shape = (None if x._shape is None else x._shape[self.axis],)
        for vector in vectors:
            if not compatible(shape, vector._shape):
                raise Invalid(f"a vector for {shape[0]} channels is needed, not shape {vector.shape}.")
        return shape

    def spread(self, vector: Tensor) -> Tensor:
        return shapes.reshape(vector, [-1 if axis == self.axis else 1 for axis in range(self.rank)])

    def count(self, x: Tensor) -> Tensor:
        return casts.cast(shapes.size(x) // shapes.extent(x, self.axis), dtypes.float32)


def _forward_op(name: str, wide: str, reserves: int, **allowed: Any) -> Op:
    inputs = ", ".join(f"{each}: {wide}" for each in ("scale", "offset", "mean", "variance"))
    spaces = ", ".join(f"reserve_space_{number + 1}: {wide}" for number in range(reserves))
    op = Op(
        f"{name}(x: T, {inputs}) -> y: T, batch_mean: {wide}, batch_variance: {wide}, {spaces}",
        attrs=_ATTRS | {"exponential_avg_factor": 1.0},
        **allowed,
    )

    @op.shape
    def shape(x: Tensor, *vectors: Tensor, **attrs: Any) -> list[Shape]:
        ignores_statistics = attrs["is_training"] and attrs["exponential_avg_factor"] == 1
        vector = _Channels(attrs["data_format"]).vector_shape(x, *vectors[: 2 if ignores_statistics else 4])
        return [x._shape, vector, vector, vector, vector, ()][: 3 + reserves]

    op.composite(lambda *inputs, **attrs: _normalize(*inputs, **attrs)[: 3 + reserves])
    return op


def _normalize(
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
) -> list[Tensor]:
    channels, wide = _Channels(data_format), casts.widen(x)
    used = running = [shapes.stop_gradient(mean), shapes.stop_gradient(variance)]
    if is_training:
        used = list(normalization.moments(wide, channels.other_axes))
        count = channels.count(x)
        running = [used[0], used[1] * count / arithmetic.maximum(count - 1, 1)]
        if exponential_avg_factor != 1:
            running = [
                old + exponential_avg_factor * (new - old) for old, new in zip((mean, variance), running)
            ]
    factor = scale * unary.rsqrt(used[1] + epsilon)
    y = (wide - channels.spread(used[0])) * channels.spread(factor) + channels.spread(offset)
    return [casts.cast(y, x.dtype), *map(shapes.stop_gradient, running + used), creation.zeros([])]


def _backward_op(name: str, wide: str, reserves: int, **allowed: Any) -> Op:
    spaces = [f"reserve_space_{number + 1}: {wide}" for number in range(reserves + 2)]
    op = Op(
        f"{name}(y_backprop: T, x: T, scale: {'T' if wide == 'T' else 'float32'}, {', '.join(spaces[:-2])})"
        f" -> x_backprop: T, scale_backprop: {wide}, offset_backprop: {wide}, {', '.join(spaces[-2:])}",
        attrs=_ATTRS,
        **allowed,
    )
    op.shape(_backward_shapes)
    op.composite(_backward)
    return op


def _backward_shapes(
    y_backprop: Tensor, x: Tensor, *vectors: Tensor, data_format: str, **_: Any
) -> list[Shape]:
    vector = _Channels(data_format).vector_shape(x, *vectors[:3])
    return [x._shape, vector, vector, (0,), (0,)]


def _backward(
    y_backprop: Tensor,
    x: Tensor,
    scale: Tensor,
    mean: Tensor,
    variance: Tensor,
    *unused: Tensor,
    epsilon: float,
    data_format: str,
    is_training: bool,
) -> list[Tensor]:
    channels, cotangent, factor = (
        _Channels(data_format),
        casts.widen(y_backprop),
        unary.rsqrt(variance + epsilon),
    )
    normalized = (casts.widen(x) - channels.spread(mean)) * channels.spread(factor)
    for_scale = reductions.reduce_sum(cotangent * normalized, channels.other_axes)
    for_offset = reductions.reduce_sum(cotangent, channels.other_axes)
    if is_training:
        cotangent -= (channels.spread(for_offset) + normalized * channels.spread(for_scale)) / channels.count(
            x
        )
    for_x = casts.cast(cotangent * channels.spread(scale * factor), x.dtype)
    return [for_x, for_scale, for_offset, creation.zeros([0]), creation.zeros([0])]


_NARROW = FLOATS - {dtypes.float64}
FusedBatchNorm = _forward_op("FusedBatchNorm", "T", 2, T=_FLOAT32)
FusedBatchNormV2 = _forward_op("FusedBatchNormV2", "U", 2, T=_NARROW, U=_FLOAT32)
FusedBatchNormV3 = _forward_op("FusedBatchNormV3", "U", 3, T=_NARROW, U=_FLOAT32)
FusedBatchNormGrad = _backward_op("FusedBatchNormGrad", "T", 2, T=_FLOAT32)
FusedBatchNormGradV2 = _backward_op("FusedBatchNormGradV2", "U", 2, T=_NARROW, U=_FLOAT32)
FusedBatchNormGradV3 = _backward_op("FusedBatchNormGradV3", "U", 3, T=_NARROW, U=_FLOAT32)


def batch_norm_with_global_normalization(
    input: Any,
    mean: Any,
    variance: Any,
    beta: Any,
    gamma: Any,
    variance_epsilon: Any,
    scale_after_normalization: bool,
    name: str | None = None,
) -> Tensor:
    """The older form of `batch_normalization`, in which a switch says whether `gamma` scales."""
    scale = gamma if scale_after_normalization else None
    return normalization.batch_normalization(input, mean, variance, beta, scale, variance_epsilon, name)

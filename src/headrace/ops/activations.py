"""Activation functions, softmax and bias addition."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import dispatch, dtypes, errors
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import FLOATS, NUMERIC, REAL, DType
from headrace.core.errors import Invalid
from headrace.core.op import Call, Op, Weight
from headrace.core.shape import Shape, compatible, merge
from headrace.core.static import get_static_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import arithmetic, casts, comparison, creation, joining, reductions, shapes, unary
from headrace.ops.elementwise import same_shape, widened

_SELU_SCALE = 1.0507009873554804934193349852946
_SELU_FLOOR = 1.7580993408473768599402175208123  # minus the limit at -inf


def _matching_shapes(gradients: Tensor, other: Tensor, **attrs: Any) -> Shape:
    if not compatible(gradients._shape, other._shape):
        raise Invalid(f"both inputs must have one shape, but have {gradients.shape} and {other.shape}.")
    return merge(gradients._shape, other._shape)


def _activation(
    name: str,
    allowed: frozenset[DType],
    *,
    reads: str = "features",
    from_output: bool = True,
    curvature: Callable[[Tensor], Tensor] | None = None,
    **attrs: Any,
) -> tuple[Op, Op]:
    """An elementwise op and its `Grad` op, which multiplies cotangents by the slope.

    The slope is found from the op's output if `from_output`, so that its input need not be kept.
    `curvature` is the slope's derivative in that same tensor; None means zero.
    """
    forward = Op(
        f"{name}(features: T) -> activations: T",
        attrs=attrs,
        kernel_validates=True,
        T=allowed,
        weight=Weight.LIGHT,
    )
    backward = Op(
        f"{name}Grad(gradients: T, {reads}: T) -> backprops: T", attrs=attrs, T=allowed, weight=Weight.LIGHT
    )
    forward.is_elementwise = True
    forward.shape(same_shape)
    backward.shape(_matching_shapes)

    @forward.gradient
    def forward_gradient(call: Call, cotangent: Tensor) -> list[Tensor]:
        return [backward(cotangent, call.outputs[0] if from_output else call.inputs[0], **call.attrs)]

    @backward.gradient
    def backward_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
        gradients, point = call.inputs
        to_point = None
        if call.needs[1]:
            to_point = cotangent * gradients * curvature(point) if curvature else creation.zeros_like(point)
        return [backward(cotangent, point, **call.attrs) if call.needs[0] else None, to_point]

    return forward, backward


def _one_where_negative(outputs: Tensor) -> Tensor:
    return casts.cast(outputs < 0, outputs.dtype)


def _softsign_curvature(features: Tensor) -> Tensor:
    return -2 * unary.sign(features) / (1 + unary.abs(features)) ** 3


def _zero_unless(keep: Array, values: Array) -> Array:
    """Multiplies the bits, since `np.where` mispredicts a branch for every other element."""
    return np.asarray(values.view(f"u{values.itemsize}") * keep).view(values.dtype)


Relu, ReluGrad = _activation("Relu", REAL)
Relu6, Relu6Grad = _activation("Relu6", REAL)
LeakyRelu, LeakyReluGrad = _activation("LeakyRelu", FLOATS, from_output=False, alpha=0.2)
Elu, EluGrad = _activation("Elu", FLOATS, reads="outputs", curvature=_one_where_negative)
Selu, SeluGrad = _activation("Selu", FLOATS, reads="outputs", curvature=_one_where_negative)
Softsign, SoftsignGrad = _activation("Softsign", FLOATS, from_output=False, curvature=_softsign_curvature)


# The bodies select on comparisons that NaN fails, so that NaN comes through.
_ZEROS = {dtype.numpy: np.zeros((), dtype.numpy) for dtype in REAL}  # NumPy takes arrays faster than scalars
Relu.kernel(lambda x: np.maximum(x, _ZEROS[x.dtype]))
Relu.composite(lambda x: comparison.SelectV2(x < 0, 0, x))
ReluGrad.kernel(lambda gradients, x: _zero_unless(x > 0, gradients))
ReluGrad.composite(lambda gradients, x: comparison.SelectV2(x > 0, gradients, 0))

Relu6.kernel(lambda x: np.minimum(np.maximum(x, x.dtype.type(0)), x.dtype.type(6)))
Relu6.composite(lambda x: comparison.SelectV2(x > 6, 6, Relu(x)))
Relu6Grad.kernel(lambda gradients, x: _zero_unless((x > 0) & (x < 6), gradients))
Relu6Grad.composite(lambda gradients, x: comparison.SelectV2((x > 0) & (x < 6), gradients, 0))

LeakyRelu.kernel(lambda x, alpha: np.where(x > 0, x, x * x.dtype.type(alpha)))
LeakyRelu.composite(lambda x, alpha: comparison.SelectV2(x > 0, x, x * alpha))
LeakyReluGrad.composite(lambda gradients, x, alpha: comparison.SelectV2(x > 0, gradients, gradients * alpha))

Elu.kernel(lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)))
Elu.composite(lambda x: comparison.SelectV2(x < 0, unary.expm1(x), x))
EluGrad.composite(lambda gradients, y: gradients * comparison.SelectV2(y >= 0, 1, y + 1))

Selu.kernel(lambda x: _SELU_SCALE * np.maximum(x, 0) + _SELU_FLOOR * np.expm1(np.minimum(x, 0)))
Selu.composite(lambda x: comparison.SelectV2(x < 0, _SELU_FLOOR * unary.expm1(x), _SELU_SCALE * x))
SeluGrad.composite(lambda gradients, y: gradients * comparison.SelectV2(y >= 0, _SELU_SCALE, y + _SELU_FLOOR))

Softsign.kernel(lambda x: x / (1 + np.abs(x)))
Softsign.composite(lambda x: x / (1 + unary.abs(x)))
SoftsignGrad.composite(lambda gradients, x: gradients / unary.square(1 + unary.abs(x)))


def relu(features: Any, name: str | None = None) -> Tensor:
    """`max(features, 0)`. NaN stays NaN."""
    return Relu(features, name=name)


def relu6(features: Any, name: str | None = None) -> Tensor:
    """`features` clipped to [0, 6]."""
    return Relu6(features, name=name)


@dispatch.elementwise()
def leaky_relu(features: Any, alpha: Any = 0.2, name: str | None = None) -> Tensor:
    """`features` where positive, else `alpha * features`. Integers become float32."""
    features = convert_to_tensor(features)
    if features.dtype.is_integer:
        features = casts.cast(features, dtypes.float32)
    slope = get_static_value(alpha)
    if slope is None:
        scaled = features * casts.cast(alpha, features.dtype)
        return comparison.SelectV2(features > 0, features, scaled, name=name)
    return LeakyRelu(features, alpha=np.float32(slope).item(), name=name)  # attributes are float32


def elu(features: Any, name: str | None = None) -> Tensor:
    """`features` where positive, else `exp(features) - 1`."""
    return Elu(features, name=name)


def selu(features: Any, name: str | None = None) -> Tensor:
    """`elu`, scaled so that a standard normal input keeps its mean and variance."""
    return Selu(features, name=name)


def softsign(features: Any, name: str | None = None) -> Tensor:
    """`features / (1 + abs(features))`."""
    return Softsign(features, name=name)


@dispatch.elementwise()
def gelu(features: Any, approximate: bool = False, name: str | None = None) -> Tensor:
    """`features` times their standard normal distribution function, or its `tanh` approximation."""
    x = convert_to_tensor(features)
    if not x.dtype.is_floating:
        raise ValueError(f"tf.nn.gelu needs floats, not {x.dtype.name}. Convert with tf.cast(x, tf.float32).")
    if approximate:
        doubled = 1 + unary.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x)))
    else:
        doubled = unary.erfc(x * -math.sqrt(0.5))
    return arithmetic.multiply(0.5 * x, doubled, name=name)


@dispatch.elementwise()
def silu(features: Any, beta: Any = 1.0) -> Tensor:
    """`features * sigmoid(beta * features)`, also called swish."""
    x = convert_to_tensor(features)
    if isinstance(beta, int | float) and beta == 1:
        return x * unary.sigmoid(x)
    return x * unary.sigmoid(casts.cast(beta, x.dtype) * x)


def crelu(features: Any, axis: Any = -1, name: str | None = None) -> Tensor:
    """The positive parts of `features` and of `-features`, joined along `axis`."""
    x = convert_to_tensor(features)
    return Relu(joining.concat([x, -x], axis), name=name)


Softmax = Op("Softmax(logits: T) -> softmax: T", T=FLOATS, weight=Weight.MEDIUM)
LogSoftmax = Op("LogSoftmax(logits: T) -> logsoftmax: T", T=FLOATS, weight=Weight.MEDIUM)


@Softmax.shape
@LogSoftmax.shape
def _softmax_shape(logits: Tensor) -> Shape:
    if logits._shape == ():
        raise Invalid("`logits` is a scalar, but needs an axis of classes.")
    return logits._shape


def _row_sums(x: Tensor) -> Tensor:
    return reductions.reduce_sum(x, -1, keepdims=True)


def _below_row_max(logits: Tensor) -> Tensor:
    wide = casts.widen(logits)
    return wide - reductions.reduce_max(wide, -1, keepdims=True)


def array_below_row_max(logits: Array) -> Array:
    """A new array of `logits` less the largest of each row, so that `exp` cannot overflow."""
    wide = widened(logits)
    return np.subtract(wide, np.maximum.reduce(wide, -1, keepdims=True, initial=-np.inf), order="C")


@Softmax.kernel
def _softmax_kernel(logits: Array) -> Array:
    result = array_below_row_max(logits)
    np.exp(result, out=result)
    result /= np.add.reduce(result, -1, keepdims=True)
    return result


@Softmax.composite
def _softmax_body(logits: Tensor) -> Tensor:
    powers = unary.exp(_below_row_max(logits))
    return casts.cast(powers * (1 / _row_sums(powers)), logits.dtype)


def through_softmax(probabilities: Tensor, cotangent: Tensor) -> Tensor:
    """The cotangent of the logits, given their softmax and its cotangent."""
    return (cotangent - _row_sums(cotangent * probabilities)) * probabilities


Softmax.gradient(lambda call, cotangent: [through_softmax(call.outputs[0], cotangent)])


@LogSoftmax.kernel
def _log_softmax_kernel(logits: Array) -> Array:
    result = array_below_row_max(logits)
    result -= np.log(np.add.reduce(np.exp(result), -1, keepdims=True))
    return result


@LogSoftmax.composite
def _log_softmax_body(logits: Tensor) -> Tensor:
    shifted = _below_row_max(logits)
    return casts.cast(shifted - unary.log(_row_sums(unary.exp(shifted))), logits.dtype)


@LogSoftmax.gradient
def _log_softmax_gradient(call: Call, cotangent: Tensor) -> list[Tensor]:
    return [cotangent - _row_sums(cotangent) * unary.exp(call.outputs[0])]


def class_axis_orders(x: Tensor, axis: Any) -> tuple[Any, Any] | None:
    """The permutations that move `axis` of `x` to the end, and back. None if it is there already."""
    known = -1 if axis is None else get_static_value(axis)
    if known == -1:
        return None
    if known is not None and x._shape is not None:
        rank = len(x._shape)
        if not -rank <= known < rank:
            message = f"`axis` is {known}, which is out of range for logits of shape {x.shape}."
            raise errors.InvalidArgumentError(None, None, message)
        position = int(known) % rank
        if position == rank - 1:
            return None
        others = range(rank - 1)
        forth = [i + (i >= position) for i in others] + [position]
        return forth, [*others[:position], rank - 1, *others[position:]]
    count, index = shapes.rank(x), casts.cast(axis, dtypes.int32)
    index = comparison.SelectV2(index < 0, index + count, index)
    front = creation.range(index)
    return (
        joining.concat([front, creation.range(index + 1, count), [index]], 0),
        joining.concat([front, [count - 1], creation.range(index, count - 1)], 0),
    )


def _along(op: Op, logits: Any, axis: Any, name: str | None) -> Tensor:
    logits = convert_to_tensor(logits)
    orders = class_axis_orders(logits, axis)
    if orders is None:
        return op(logits, name=name)
    result = shapes.transpose(op(shapes.transpose(logits, orders[0])), orders[1], name=name)
    result.set_shape(logits._shape)
    return result


@dispatch.overloadable
def softmax(logits: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """`exp(logits)`, scaled to sum to 1 along `axis` (the last by default)."""
    return _along(Softmax, logits, axis, name)


@dispatch.overloadable
def log_softmax(logits: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return _along(LogSoftmax, logits, axis, name)


BiasAdd = Op(
    "BiasAdd(value: T, bias: T) -> output: T", attrs={"data_format": "NHWC"}, T=NUMERIC, weight=Weight.LIGHT
)
BiasAddGrad = Op(
    "BiasAddGrad(out_backprop: T) -> output: T",
    attrs={"data_format": "NHWC"},
    T=NUMERIC,
    weight=Weight.MEDIUM,
)


def _channel_axis(value: Tensor, data_format: str) -> int:
    if data_format not in ("NHWC", "NCHW"):
        raise Invalid(f"`data_format` must be 'NHWC' or 'NCHW', not {data_format!r}.")
    if value._shape is not None and len(value._shape) < 2:
        raise Invalid(f"the value needs a batch axis and a channel axis, but has shape {value.shape}.")
    return 1 if data_format == "NCHW" else -1


@BiasAdd.shape
def _bias_add_shape(value: Tensor, bias: Tensor, data_format: str) -> Shape:
    axis = _channel_axis(value, data_format)
    channels = (None if value._shape is None else value._shape[axis],)
    if not compatible(bias._shape, channels):
        raise Invalid(
            f"`bias` must be a vector as long as axis {axis} of `value`, but their shapes are "
            f"{bias.shape} and {value.shape}."
        )
    if value._shape is None or bias._shape is None or channels != (None,):
        return value._shape
    sizes = list(value._shape)
    sizes[axis] = bias._shape[0]
    return tuple(sizes)


@BiasAdd.kernel
@BiasAdd.composite
def _bias_add_body(value: Any, bias: Any, data_format: str) -> Any:
    if data_format == "NHWC":
        return value + bias
    return value + bias[(slice(None),) + (None,) * (value.ndim - 2)]


@BiasAdd.gradient
def _bias_add_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    return [cotangent, BiasAddGrad(cotangent, **call.attrs) if call.needs[1] else None]


@BiasAddGrad.shape
def _bias_add_grad_shape(out_backprop: Tensor, data_format: str) -> Shape:
    return (out_backprop.shape[_channel_axis(out_backprop, data_format)],)


@BiasAddGrad.composite
def _bias_add_grad_body(out_backprop: Tensor, data_format: str) -> Tensor:
    axes = list(range(len(out_backprop.shape)))
    del axes[_channel_axis(out_backprop, data_format)]
    return reductions.reduce_sum(out_backprop, axes)


@BiasAddGrad.gradient
def _bias_add_grad_gradient(call: Call, cotangent: Tensor) -> list[Tensor]:
    return [BiasAdd(creation.zeros_like(call.inputs[0]), cotangent, **call.attrs)]


def bias_add(value: Any, bias: Any, data_format: str | None = None, name: str | None = None) -> Tensor:
    """Adds the vector `bias` along the last axis, or along axis 1 if `data_format` starts with "NC"."""
    if data_format is None or (data_format.startswith("N") and data_format.endswith("C")):
        return BiasAdd(value, bias, name=name)
    if not data_format.startswith("NC"):
        raise ValueError(f"`data_format` must be like 'NHWC' or 'NCHW', not {data_format!r}.")
    return BiasAdd(value, bias, data_format="NCHW", name=name)

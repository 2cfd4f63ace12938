"""`tf.compat.v1.layers`: the common layers as functions, whose variables come from `get_variable`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from headrace.compat import v1_initializers
from headrace.core.convert import convert_to_tensor
from headrace.core.static import require_rank
from headrace.core.tensor import Tensor
from headrace.ops import (
    arithmetic,
    casts,
    convolution,
    gather,
    joining,
    matmul,
    normalization,
    pooling,
    shapes,
)
from headrace.ops import dropout as dropping
from headrace.session.graph import GraphKeys, add_to_collection
from headrace.session.scopes import get_variable, variable_scope


class _Weight(NamedTuple):
    """How to make one of a layer's variables."""

    initializer: Any
    regularizer: Any = None
    constraint: Any = None

    def make(self, name: str, shape: list[int], dtype: Any, trainable: bool, default: Any = None) -> Any:
        initializer = default if self.initializer is None else self.initializer
        return get_variable(
            name, shape, dtype, initializer, self.regularizer, trainable, constraint=self.constraint
        )


def _scope(name: str | None, kind: str, reuse: Any) -> Any:
    """Without a name a layer is numbered, unless it is to reuse the first of its kind."""
    return variable_scope(kind if name is None and reuse else name, kind, reuse=reuse)


def _channels(inputs: Tensor, axis: int) -> int:
    if (size := inputs.shape[axis]) is None:
        raise ValueError(
            f"A layer must know the size of axis {axis}, but its input has shape {inputs.shape}."
        )
    return size


def _sizes(value: Any, count: int) -> list[int]:
    return list(value) if isinstance(value, list | tuple) else [value] * count


def _is_channels_first(data_format: str) -> bool:
    if data_format not in ("channels_first", "channels_last"):
        raise ValueError(f"`data_format` must be channels_first or channels_last, not {data_format!r}.")
    return data_format == "channels_first"


def _channels_last(function: Callable[[Tensor], Tensor], inputs: Any, data_format: str) -> Tensor:
    """Apply a function that wants channels last."""
    inputs = convert_to_tensor(inputs)
    if not _is_channels_first(data_format):
        return function(inputs)
    rank = require_rank(inputs)
    outputs = function(shapes.transpose(inputs, [0, *range(2, rank), 1]))
    return shapes.transpose(outputs, [0, rank - 1, *range(1, rank - 1)])


def _linear_layer(
    kind: str,
    product: Callable[[Tensor, Any], Tensor],
    kernel_shape: Callable[[int], list[int]],
    inputs: Any,
    data_format: str,
    activation: Any = None,
    use_bias: bool = True,
    kernel_initializer: Any = None,
    bias_initializer: Any = None,
    kernel_regularizer: Any = None,
    bias_regularizer: Any = None,
    activity_regularizer: Any = None,
    kernel_constraint: Any = None,
    bias_constraint: Any = None,
    trainable: bool = True,
    name: str | None = None,
    reuse: Any = None,
) -> Tensor:
    """`activation(product(inputs, kernel) + bias)`. `kernel_shape` takes the number of input channels."""
    kernel = _Weight(kernel_initializer, kernel_regularizer, kernel_constraint)
    bias = _Weight(bias_initializer, bias_regularizer, bias_constraint)

    def affine(x: Tensor) -> Tensor:
        y = product(x, kernel.make("kernel", kernel_shape(_channels(x, -1)), x.dtype, trainable))
        if not use_bias:
            return y
        return y + bias.make("bias", [_channels(y, -1)], x.dtype, trainable, v1_initializers.Zeros())

    with _scope(name, kind, reuse):
        outputs = _channels_last(affine, inputs, data_format)
        outputs = outputs if activation is None else _named(activation)(outputs)
        if activity_regularizer is not None:
            batch = casts.cast(shapes.shape(outputs)[0], outputs.dtype)
            add_to_collection(GraphKeys.REGULARIZATION_LOSSES, activity_regularizer(outputs) / batch)
    return outputs


def _named(activation: Any) -> Any:
    if isinstance(activation, str):
        import keras

        return keras.activations.get(activation)
    return activation


# In the layers below, `*args` and `**kwargs` are the parameters of `_linear_layer` from `activation` on.


def dense(inputs: Any, units: int, *args: Any, **kwargs: Any) -> Tensor:
    """A fully connected layer over the last axis."""
    return _linear_layer(
        "dense", matmul.matmul, lambda size: [size, units], inputs, "channels_last", *args, **kwargs
    )


def _convolution(rank: int) -> Callable[..., Tensor]:
    def layer(
        inputs: Any,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str = "channels_last",
        dilation_rate: Any = 1,
        *args: Any,
        **kwargs: Any,
    ) -> Tensor:
        """A convolution with `filters` output channels."""

        def product(x: Tensor, kernel: Any) -> Tensor:
            steps, dilations = _sizes(strides, rank), _sizes(dilation_rate, rank)
            return convolution.convolution(x, kernel, steps, padding.upper(), dilations=dilations)

        def kernel_shape(size: int) -> list[int]:
            return [*_sizes(kernel_size, rank), size, filters]

        return _linear_layer(f"conv{rank}d", product, kernel_shape, inputs, data_format, *args, **kwargs)

    return layer


conv1d, conv2d = _convolution(1), _convolution(2)


def conv2d_transpose(
    inputs: Any,
    filters: int,
    kernel_size: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str = "channels_last",
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    """A transposed convolution, which enlarges images by `strides`."""
    window, steps = _sizes(kernel_size, 2), _sizes(strides, 2)

    def product(x: Tensor, kernel: Any) -> Tensor:
        sizes: Any = (shapes.shape(x)[axis] if x.shape[axis] is None else x.shape[axis] for axis in range(3))
        batch, *sides = sizes
        margins = [
            max(size - step, 0) if padding.upper() == "VALID" else 0 for size, step in zip(window, steps)
        ]
        shape = [batch, *(side * step + margin for side, step, margin in zip(sides, steps, margins)), filters]
        y = convolution.conv2d_transpose(x, kernel, joining.stack(shape), steps, padding.upper())
        y.set_shape([size if isinstance(size, int) else None for size in shape])
        return y

    def kernel_shape(size: int) -> list[int]:
        return [*window, filters, size]

    return _linear_layer("conv2d_transpose", product, kernel_shape, inputs, data_format, *args, **kwargs)


def _pooling(pool: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def layer(
        inputs: Any,
        pool_size: Any,
        strides: Any,
        padding: str = "valid",
        data_format: str = "channels_last",
        name: str | None = None,
    ) -> Tensor:
        """One value for each window of an image."""
        return _channels_last(
            lambda x: pool(x, pool_size, strides, padding.upper(), name=name), inputs, data_format
        )

    return layer


max_pooling2d, average_pooling2d = _pooling(pooling.max_pool2d), _pooling(pooling.avg_pool2d)


def flatten(inputs: Any, name: str | None = None, data_format: str = "channels_last") -> Tensor:
    """One row for each item of the batch, with the channels varying fastest."""
    x = convert_to_tensor(inputs)
    if _is_channels_first(data_format) and require_rank(x) > 2:
        x = shapes.transpose(x, [0, *range(2, require_rank(x)), 1])
    if x.shape[1:].is_fully_defined():
        return shapes.reshape(x, [-1, math.prod(x.shape[1:])], name)
    return shapes.reshape(x, [shapes.shape(x)[0], -1], name)


def _choose(training: Any, learning: Any, otherwise: Any) -> Any:
    if isinstance(training, bool | int | None):
        return learning if training else otherwise
    return gather.where(training, learning, otherwise)


def dropout(
    inputs: Any,
    rate: Any = 0.5,
    noise_shape: Any = None,
    seed: Any = None,
    training: Any = False,
    name: str | None = None,
) -> Tensor:
    """`tf.nn.dropout` while `training`, which may be a tensor."""
    return dropping.dropout(inputs, _choose(training, rate, 0.0), noise_shape, seed, name)


def batch_normalization(
    inputs: Any,
    axis: int = -1,
    momentum: Any = 0.99,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    beta_initializer: Any = None,
    gamma_initializer: Any = None,
    moving_mean_initializer: Any = None,
    moving_variance_initializer: Any = None,
    beta_regularizer: Any = None,
    gamma_regularizer: Any = None,
    beta_constraint: Any = None,
    gamma_constraint: Any = None,
    training: Any = False,
    trainable: bool = True,
    name: str | None = None,
    reuse: Any = None,
    *,
    fused: bool | None = None,
) -> Tensor:
    """Normalizes by the batch while `training`, and else by moving averages, which `UPDATE_OPS` update."""
    x = convert_to_tensor(inputs)
    rank, size = require_rank(x), _channels(x, axis)
    others = [each for each in range(rank) if each != axis % rank]
    zeros, ones = v1_initializers.Zeros(), v1_initializers.Ones()
    with _scope(name, "batch_normalization", reuse):
        gamma = beta = None
        if scale:
            gamma = _Weight(gamma_initializer, gamma_regularizer, gamma_constraint).make(
                "gamma", [size], x.dtype, trainable, ones
            )
        if center:
            beta = _Weight(beta_initializer, beta_regularizer, beta_constraint).make(
                "beta", [size], x.dtype, trainable, zeros
            )
        mean = _Weight(moving_mean_initializer).make("moving_mean", [size], x.dtype, False, zeros)
        variance = _Weight(moving_variance_initializer).make("moving_variance", [size], x.dtype, False, ones)
        if not isinstance(training, bool | int | None) or training:
            batch_mean, batch_variance = normalization.moments(x, others)
            estimate = batch_variance
            if (
                rank == 4 and axis % rank in (1, 3) and fused is not False
            ):  # TensorFlow's fused kernel is unbiased
                count = casts.cast(shapes.size(x) // size, x.dtype)
                estimate *= count / arithmetic.maximum(count - 1, 1)
            step = _choose(training, casts.cast(1 - momentum, x.dtype), 0.0)
            for average, value in ((mean, batch_mean), (variance, estimate)) if trainable else ():
                add_to_collection(GraphKeys.UPDATE_OPS, average.assign_sub((average - value) * step))
            mean, variance = _choose(training, batch_mean, mean), _choose(training, batch_variance, variance)
        shape = [1 if each in others else size for each in range(rank)]
        mean, variance, beta, gamma = [
            None if each is None else shapes.reshape(each, shape) for each in (mean, variance, beta, gamma)
        ]
        return normalization.batch_normalization(x, mean, variance, beta, gamma, epsilon)

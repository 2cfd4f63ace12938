"""Loss functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace.core import dispatch, errors
from headrace.core.context import context
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import FLOATS, INDEX
from headrace.core.errors import Invalid
from headrace.core.op import Call, Op, Weight
from headrace.core.shape import Shape, compatible, merge
from headrace.core.static import static_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import (
    activations,
    arithmetic,
    assertions,
    casts,
    comparison,
    creation,
    extents,
    gather,
    joining,
    reductions,
    shapes,
    unary,
)
from headrace.ops.elementwise import widened

# `backprop` is the derivative of each row's loss in that row's logits.
SoftmaxCrossEntropyWithLogits = Op(
    "SoftmaxCrossEntropyWithLogits(features: T, labels: T) -> loss: T, backprop: T",
    T=FLOATS,
    weight=Weight.MEDIUM,
)
SparseSoftmaxCrossEntropyWithLogits = Op(
    "SparseSoftmaxCrossEntropyWithLogits(features: T, labels: Tlabels) -> loss: T, backprop: T",
    T=FLOATS,
    Tlabels=INDEX,
    weight=Weight.MEDIUM,
)


def _softmax_parts(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's largest logit, the log of its sum of exponentials below that, and the softmax."""
    largest = reductions.reduce_max(logits, 1, keepdims=True)
    powers = unary.exp(logits - largest)
    total = reductions.reduce_sum(powers, 1, keepdims=True)
    return largest, unary.log(total), powers * (1 / total)


def _column(call: Call, to_loss: Tensor | None) -> Tensor:
    return shapes.expand_dims(creation.zeros_like(call.outputs[0]) if to_loss is None else to_loss, 1)


def _logits_cotangent(call: Call, to_loss: Tensor | None, to_backprop: Tensor | None) -> Tensor:
    result = _column(call, to_loss) * call.outputs[1]
    if to_backprop is None:
        return result
    return result + activations.through_softmax(activations.Softmax(call.inputs[0]), to_backprop)


@SoftmaxCrossEntropyWithLogits.shape
def _cross_entropy_shape(features: Tensor, labels: Tensor) -> list[Shape]:
    shape = shapes.broadcast_shapes(features._shape, labels._shape)
    if shape is not None and len(shape) != 2:
        raise Invalid(f"logits and labels must broadcast to [batch, classes], not to {list(shape)}.")
    batch, classes = shape or (None, None)
    return [(batch,), (batch, classes)]


@SoftmaxCrossEntropyWithLogits.composite
def _cross_entropy_body(features: Tensor, labels: Tensor) -> list[Tensor]:
    logits, weights = casts.widen(features), casts.widen(labels)
    if logits._shape != weights._shape:
        logits = shapes.broadcast_to(logits, shapes.broadcast_shapes(logits._shape, weights._shape))
    largest, log_total, probabilities = _softmax_parts(logits)
    loss = reductions.reduce_sum(weights * (log_total - (logits - largest)), 1)
    return [casts.cast(loss, features.dtype), casts.cast(probabilities - weights, features.dtype)]


@SoftmaxCrossEntropyWithLogits.gradient
def _cross_entropy_gradient(
    call: Call, to_loss: Tensor | None, to_backprop: Tensor | None
) -> list[Tensor | None]:
    features, labels = call.inputs
    to_features = to_labels = None
    if call.needs[0]:
        to_features = arithmetic.unbroadcast(_logits_cotangent(call, to_loss, to_backprop), features)
    if call.needs[1]:
        to_labels = -_column(call, to_loss) * activations.LogSoftmax(features)
        if to_backprop is not None:
            to_labels -= to_backprop
        to_labels = arithmetic.unbroadcast(to_labels, labels)
    return [to_features, to_labels]


@SparseSoftmaxCrossEntropyWithLogits.shape
def _sparse_cross_entropy_shape(features: Tensor, labels: Tensor) -> list[Shape]:
    shape = (None, None) if features._shape is None else features._shape
    if len(shape) != 2 or not compatible(labels._shape, shape[:1]):
        raise Invalid(
            "logits must be [batch, classes] and labels [batch], but their shapes are "
            f"{features.shape} and {labels.shape}."
        )
    if shape[1] == 0:
        raise Invalid("the logits must have at least one class.")
    (batch,) = merge(shape[:1], labels._shape) or (None,)
    return [(batch,), (batch, shape[1])]


@SparseSoftmaxCrossEntropyWithLogits.kernel
def _sparse_cross_entropy_kernel(features: Array, labels: Array) -> list[Array]:
    batch, classes = features.shape
    outside = labels[(labels < 0) | (labels >= classes)]
    if outside.size:
        raise Invalid(f"the label {outside[0]} is outside [0, {classes}), the classes that the logits have.")
    chosen = np.arange(batch), labels
    backprop = activations.array_below_row_max(features)
    picked = backprop[chosen]
    total = np.exp(backprop, out=backprop).sum(1)
    backprop /= total[:, None]
    backprop[chosen] -= 1
    return [np.log(total) - picked, backprop]


@SparseSoftmaxCrossEntropyWithLogits.composite
def _sparse_cross_entropy_body(features: Tensor, labels: Tensor) -> list[Tensor]:
    logits, column = casts.widen(features), shapes.expand_dims(labels, 1)
    largest, log_total, probabilities = _softmax_parts(logits)
    loss = log_total - (gather.gather(logits, column, axis=1, batch_dims=1) - largest)
    classes = creation.range(logits.shape[1], dtype=labels.dtype)
    # Gathering checks the labels even in a step that uses only the gradient.
    is_label = comparison.equal(gather.gather(classes, column), classes)
    backprop = probabilities - casts.cast(is_label, logits.dtype)
    return [casts.cast(shapes.squeeze(loss, [1]), features.dtype), casts.cast(backprop, features.dtype)]


@SparseSoftmaxCrossEntropyWithLogits.gradient
def _sparse_cross_entropy_gradient(
    call: Call, to_loss: Tensor | None, to_backprop: Tensor | None
) -> list[Tensor | None]:
    return [_logits_cotangent(call, to_loss, to_backprop), None]


# Only a second derivative reaches `backprop`: spare the first one a pass over zeros.
_cross_entropy_gradient.accepts_none = True  # type: ignore[attr-defined]
_sparse_cross_entropy_gradient.accepts_none = True  # type: ignore[attr-defined]


def _as_rows(x: Tensor) -> Tensor:
    """`x` as a matrix that keeps its last axis."""
    if x._shape is None:
        sizes = shapes.shape(x)
        return shapes.reshape(x, [reductions.reduce_prod(sizes[:-1]), sizes[-1]])
    if len(x._shape) == 2:
        return x
    *leading, classes = shapes.dims(x)
    return shapes.reshape(x, [extents.product(leading), classes])


def _one_per_row(losses: Tensor, logits: Tensor) -> Tensor:
    """The vector `losses` in the shape of `logits` without its last axis."""
    if logits._shape is None:
        return shapes.reshape(losses, shapes.shape(logits)[:-1])
    return losses if len(logits._shape) == 2 else shapes.reshape(losses, shapes.dims(logits)[:-1])


def _as_logits(logits: Any) -> Tensor:
    if logits is None:
        raise ValueError("Both `labels` and `logits` must be given.")
    tensor = convert_to_tensor(logits)
    if tensor._shape == ():
        raise ValueError("`logits` is a scalar, but needs an axis of classes.")
    return tensor


def softmax_cross_entropy_with_logits(
    labels: Any, logits: Any, axis: Any = -1, name: str | None = None
) -> Tensor:
    """The cross-entropy of `softmax(logits)` against the distributions `labels`, along `axis`."""
    logits = _as_logits(logits)
    labels = casts.cast(convert_to_tensor(labels, dtype_hint=logits.dtype), logits.dtype)
    if orders := activations.class_axis_orders(logits, axis):
        logits, labels = shapes.transpose(logits, orders[0]), shapes.transpose(labels, orders[0])
    losses, _ = SoftmaxCrossEntropyWithLogits(_as_rows(logits), _as_rows(labels), name=name)
    return _one_per_row(losses, logits)


def sparse_softmax_cross_entropy_with_logits(labels: Any, logits: Any, name: str | None = None) -> Tensor:
    """Minus the log of the probability that `softmax(logits)` gives to each class number in `labels`."""
    labels, logits = convert_to_tensor(labels), _as_logits(logits)
    if logits._shape is not None and not compatible(labels._shape, logits._shape[:-1]):
        raise ValueError(
            f"`labels` must have the shape of `logits` without its last axis, {logits.shape[:-1]}, but has "
            f"{labels.shape}. For one-hot labels, use tf.nn.softmax_cross_entropy_with_logits."
        )
    if logits.ndim != 2:
        # Where sizes are unknown, a mismatch must not hide behind an equal number of elements.
        if not (labels.shape.is_fully_defined() and logits.shape.is_fully_defined()):
            message = "`labels` must have the shape of `logits` without its last axis."
            assertions.assert_equal(shapes.shape(labels), shapes.shape(logits)[:-1], message=message)
        labels = shapes.reshape(labels, [-1])
    losses, _ = SparseSoftmaxCrossEntropyWithLogits(_as_rows(logits), labels, name=name)
    return _one_per_row(losses, logits)


def _elementwise_pair(targets: Any, predictions: Any, names: str) -> tuple[Tensor, Tensor]:
    if targets is None or predictions is None:
        raise ValueError(f"Both {names} must be given.")
    predictions = convert_to_tensor(predictions)
    targets = convert_to_tensor(targets, dtype_hint=predictions.dtype)
    if not compatible(targets._shape, predictions._shape):
        raise ValueError(f"{names} must have one shape, but have {targets.shape} and {predictions.shape}.")
    return targets, predictions


def _softplus_parts(x: Tensor) -> tuple[Tensor, Tensor]:
    """`max(x, 0)` and `log(1 + exp(-|x|))`. They share one test, so their sum's slope is right at 0."""
    positive = x >= 0
    tail = unary.log1p(unary.exp(comparison.SelectV2(positive, -x, x)))
    return comparison.SelectV2(positive, x, 0), tail


@dispatch.elementwise("labels", "logits")
def sigmoid_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, name: str | None = None
) -> Tensor:
    """The binary cross-entropy of each `sigmoid(logits)` against its probability in `labels`."""
    labels, logits = _elementwise_pair(labels, logits, "`labels` and `logits`")
    ramp, tail = _softplus_parts(logits)
    return arithmetic.add(ramp - logits * labels, tail, name=name)


def weighted_cross_entropy_with_logits(
    labels: Any, logits: Any, pos_weight: Any, name: str | None = None
) -> Tensor:
    """`sigmoid_cross_entropy_with_logits`, with errors on positive labels scaled by `pos_weight`."""
    labels, logits = _elementwise_pair(labels, logits, "`labels` and `logits`")
    ramp, tail = _softplus_parts(-logits)
    weight = 1 + (pos_weight - 1) * labels
    return arithmetic.add((1 - labels) * logits, weight * (tail + ramp), name=name)


def log_poisson_loss(
    targets: Any, log_input: Any, compute_full_loss: bool = False, name: str | None = None
) -> Tensor:
    """Minus the Poisson log likelihood. The full loss adds Stirling's estimate of `log(targets!)`."""
    targets, log_input = _elementwise_pair(targets, log_input, "`targets` and `log_input`")
    loss = arithmetic.subtract(unary.exp(log_input), log_input * targets, name=name)
    if not compute_full_loss:
        return loss
    small = (targets >= 0) & (targets <= 1)
    counts = comparison.SelectV2(small, 1, targets)  # keeps log(0) out of the gradient
    stirling = counts * unary.log(counts) - counts + 0.5 * unary.log(2 * math.pi * counts)
    return loss + comparison.SelectV2(small, 0, stirling)


L2Loss = Op("L2Loss(t: T) -> output: T", kernel_validates=True, weight=Weight.LIGHT, T=FLOATS)
L2Loss.shape(lambda t: ())
L2Loss.kernel(lambda t: 0.5 * np.add.reduce(np.square(widened(t)), None))
L2Loss.composite(lambda t: casts.cast(0.5 * reductions.reduce_sum(unary.square(casts.widen(t))), t.dtype))
L2Loss.gradient(lambda call, cotangent: [call.inputs[0] * cotangent])


def l2_loss(t: Any, name: str | None = None) -> Tensor:
    """Half the sum of the squares of `t`."""
    return L2Loss(t, name=name)


def _weighted(losses: Tensor, sample_weight: Any) -> Tensor:
    """`losses` times weights whose rank may be one more or one less than theirs."""
    weights = casts.cast(convert_to_tensor(sample_weight, dtype_hint=losses.dtype), losses.dtype)
    if losses.ndim is not None and weights.ndim is not None:
        if weights.ndim == losses.ndim + 1:
            weights = shapes.squeeze(weights, [-1])
        elif weights.ndim == losses.ndim - 1:
            weights = shapes.expand_dims(weights, -1)
    else:
        excess = shapes.rank(weights) - shapes.rank(losses)
        kept = shapes.rank(weights) - casts.cast(comparison.equal(excess, 1), excess.dtype)
        length = kept + casts.cast(comparison.equal(excess, -1), excess.dtype)
        weights = shapes.reshape(weights, joining.concat([shapes.shape(weights), [1]], 0)[:length])
    return losses * shapes.broadcast_to(weights, shapes.shape_of(losses))


def compute_average_loss(
    per_example_loss: Any, sample_weight: Any = None, global_batch_size: Any = None
) -> Tensor:
    """The weighted sum of the losses over `global_batch_size`, by default their rows times the replicas."""
    losses = convert_to_tensor(per_example_loss)
    if losses._shape == ():
        raise ValueError("`per_example_loss` is a scalar, but needs a batch axis. Do not reduce it first.")
    if global_batch_size is None:
        count = shapes.shape_of(losses)[0] * _replicas("compute_average_loss")
    else:
        count = _batch_size(global_batch_size)
    total = reductions.reduce_sum(losses if sample_weight is None else _weighted(losses, sample_weight))
    return arithmetic.divide_no_nan(total, casts.cast(count, total.dtype))


def _replicas(function: str) -> int:
    place = context.place
    if place is not None and not place.is_replica:
        raise RuntimeError(f"{function} gives one replica's share of a loss. Call it under strategy.run.")
    return 1 if place is None else place.replicas


def _batch_size(value: Any) -> Tensor:
    size = convert_to_tensor(value)
    if not size.dtype.is_integer:
        raise TypeError(f"`global_batch_size` must be an integer, not {size.dtype.name}.")
    if not compatible(size._shape, ()):
        raise ValueError(f"`global_batch_size` must be a scalar, but has shape {size.shape}.")
    message, known = "`global_batch_size` must not be negative.", static_value(size)
    if known is None:
        assertions.assert_non_negative(size, message=message)
    elif known < 0:
        raise errors.InvalidArgumentError(None, None, f"{message} It is {known}.")
    return size


def scale_regularization_loss(regularization_loss: Any) -> Tensor:
    """This replica's share of the sum of `regularization_loss`."""
    replicas, total = _replicas("scale_regularization_loss"), reductions.reduce_sum(regularization_loss)
    return total if replicas == 1 else total / replicas

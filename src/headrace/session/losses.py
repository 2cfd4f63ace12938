"""`tf.compat.v1.losses`: weighted, reduced losses that a graph collects."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes
from headrace.core.context import context
from headrace.core.convert import convert_to_tensor
from headrace.core.names import name_scope
from headrace.core.tensor import Tensor
from headrace.ops import (
    activations,
    arithmetic,
    casts,
    comparison,
    creation,
    losses,
    reductions,
    shapes,
    unary,
)
from headrace.session.graph import GraphKeys, add_to_collection, get_collection


class Reduction:
    """What the sum of the weighted losses is divided by."""

    NONE = "none"
    SUM = "weighted_sum"
    MEAN = "weighted_mean"
    SUM_OVER_BATCH_SIZE = "weighted_sum_over_batch_size"
    SUM_BY_NONZERO_WEIGHTS = SUM_OVER_NONZERO_WEIGHTS = "weighted_sum_by_nonzero_weights"


_LOSSES, _DEFAULT = GraphKeys.LOSSES, Reduction.SUM_BY_NONZERO_WEIGHTS
_REDUCTIONS = (Reduction.NONE, Reduction.SUM, Reduction.MEAN, Reduction.SUM_OVER_BATCH_SIZE, _DEFAULT)


def add_loss(loss: Any, loss_collection: Any = _LOSSES) -> None:
    """Count `loss` in the graph's total."""
    if loss_collection and context.graph is not None:
        add_to_collection(loss_collection, loss)


def get_losses(scope: str | None = None, loss_collection: Any = _LOSSES) -> list[Tensor]:
    """The losses made so far."""
    return get_collection(loss_collection, scope)


def get_regularization_losses(scope: str | None = None) -> list[Tensor]:
    """What the variables' regularizers gave."""
    return get_collection(GraphKeys.REGULARIZATION_LOSSES, scope)


def get_regularization_loss(scope: str | None = None, name: str = "total_regularization_loss") -> Tensor:
    """The sum of what the variables' regularizers gave."""
    return arithmetic.add_n(get_regularization_losses(scope) or [convert_to_tensor(0.0)], name)


def get_total_loss(
    add_regularization_losses: bool = True, name: str = "total_loss", scope: str | None = None
) -> Tensor:
    """The sum of all losses."""
    penalties = get_regularization_losses(scope) if add_regularization_losses else []
    return arithmetic.add_n(get_losses(scope) + penalties, name)


def spread_weights(weights: Any, values: Tensor) -> Tensor:
    """A weight for each value, from a scalar or from a tensor of the same rank."""
    weights = casts.cast(weights, values.dtype)
    if weights.shape.rank and values.shape.rank not in (None, weights.shape.rank):
        raise ValueError(
            f"`weights` must be a scalar or have the rank of {values.shape}, not {weights.shape}."
        )
    return shapes.broadcast_to(weights, shapes.shape(values))


def without_spare_axis(tensor: Any, rank: int | None) -> Tensor:
    """`tensor` without its last axis, if that makes it of this rank."""
    tensor = convert_to_tensor(tensor)
    is_spare = rank is not None and tensor.shape.rank == rank + 1 and tensor.shape[-1] in (1, None)
    return shapes.squeeze(tensor, [-1]) if is_spare else tensor


def compute_weighted_loss(
    losses: Any,
    weights: Any = 1.0,
    scope: Any = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    """`losses * weights`, reduced and added to `loss_collection`."""
    if reduction not in _REDUCTIONS:
        raise ValueError(f"`reduction` must be one of {_REDUCTIONS}, not {reduction!r}.")
    with name_scope(scope or "weighted_loss"):
        losses = convert_to_tensor(losses)
        values = casts.cast(losses, dtypes.float32)
        weights = spread_weights(weights, values)
        loss = values * weights
        if reduction != Reduction.NONE:
            loss = reductions.reduce_sum(loss)
        if reduction not in (Reduction.NONE, Reduction.SUM):
            loss = arithmetic.divide_no_nan(loss, reductions.reduce_sum(_shares(weights, reduction)))
        loss = casts.cast(loss, losses.dtype)
    add_loss(loss, loss_collection)
    return loss


def _shares(weights: Tensor, reduction: str) -> Tensor:
    """What each loss adds to the divisor."""
    if reduction == Reduction.MEAN:
        return weights
    if reduction == Reduction.SUM_OVER_BATCH_SIZE:
        return creation.ones_like(weights)
    return casts.cast(comparison.not_equal(weights, 0.0), weights.dtype)


def _paired(labels: Any, predictions: Any, dtype: Any = dtypes.float32) -> tuple[Tensor, Tensor]:
    labels, predictions = casts.cast(labels, dtype), casts.cast(predictions, dtype)
    predictions.shape.assert_is_compatible_with(labels.shape)
    return labels, predictions


def absolute_difference(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    scope: Any = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    """The distance of each prediction from its label."""
    labels, predictions = _paired(labels, predictions)
    each = abs(predictions - labels)
    return compute_weighted_loss(each, weights, scope or "absolute_difference", loss_collection, reduction)


def mean_squared_error(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    scope: Any = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    """The squared distance of each prediction from its label."""
    labels, predictions = _paired(labels, predictions)
    each = unary.square(predictions - labels)
    return compute_weighted_loss(each, weights, scope or "mean_squared_error", loss_collection, reduction)


def huber_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    delta: Any = 1.0,
    scope: Any = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    """Half the squared error up to `delta`, and a straight line from there on."""
    labels, predictions = _paired(labels, predictions)
    error = abs(predictions - labels)
    near = arithmetic.minimum(error, delta)
    each = near * near / 2 + delta * (error - near)
    return compute_weighted_loss(each, weights, scope or "huber_loss", loss_collection, reduction)


def log_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    epsilon: float = 1e-7,
    scope: Any = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    """The cross-entropy of probabilities."""
    labels, predictions = _paired(labels, predictions)
    each = -labels * unary.log(predictions + epsilon) - (1 - labels) * unary.log(1 - predictions + epsilon)
    return compute_weighted_loss(each, weights, scope or "log_loss", loss_collection, reduction)


def hinge_loss(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: Any = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    """How far each logit falls short of a margin of 1, for labels that are 0 or 1."""
    labels, logits = _paired(labels, logits)
    each = activations.relu(1 - (2 * labels - 1) * logits)
    return compute_weighted_loss(each, weights, scope or "hinge_loss", loss_collection, reduction)


def sigmoid_cross_entropy(
    multi_class_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: Any = 0,
    scope: Any = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    """The cross-entropy of independent logits."""
    labels, logits = _paired(multi_class_labels, logits, convert_to_tensor(logits).dtype)
    labels = labels * (1 - label_smoothing) + label_smoothing / 2
    each = losses.sigmoid_cross_entropy_with_logits(labels, logits)
    return compute_weighted_loss(each, weights, scope or "sigmoid_cross_entropy", loss_collection, reduction)


def softmax_cross_entropy(
    onehot_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: Any = 0,
    scope: Any = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    """The cross-entropy of each row of logits with its row of labels."""
    labels, logits = _paired(onehot_labels, logits, convert_to_tensor(logits).dtype)
    classes = casts.cast(shapes.shape(labels)[-1], labels.dtype)
    labels = shapes.stop_gradient(labels * (1 - label_smoothing) + label_smoothing / classes)
    each = losses.softmax_cross_entropy_with_logits(labels, logits)
    return compute_weighted_loss(each, weights, scope or "softmax_cross_entropy", loss_collection, reduction)


def sparse_softmax_cross_entropy(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: Any = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    """The cross-entropy of each row of logits with the number of its class."""
    rank = convert_to_tensor(logits).shape.rank
    labels = without_spare_axis(labels, rank and rank - 1)
    weights = without_spare_axis(weights, labels.shape.rank)
    each = losses.sparse_softmax_cross_entropy_with_logits(labels, logits)
    return compute_weighted_loss(
        each, weights, scope or "sparse_softmax_cross_entropy", loss_collection, reduction
    )

"""`tf.compat.v1.metrics`: running means, kept in a graph's local variables."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes
from headrace.core.context import executing_eagerly
from headrace.core.convert import convert_to_tensor
from headrace.core.names import name_scope
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, casts, comparison, reductions
from headrace.session import variables
from headrace.session.graph import GraphKeys, add_to_collections
from headrace.session.losses import spread_weights, without_spare_axis


def mean(
    values: Any,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The weighted mean so far, and a tensor that first takes in `values`."""
    if executing_eagerly():
        raise RuntimeError("These metrics need a session. With eager execution, use keras.metrics.")
    with name_scope(name or "mean"):
        values = casts.cast(values, dtypes.float32)
        weights = spread_weights(
            without_spare_axis(1.0 if weights is None else weights, values.shape.rank), values
        )
        places = [GraphKeys.LOCAL_VARIABLES, GraphKeys.METRIC_VARIABLES]
        total, count = (
            variables.create(places, initial_value=0.0, trainable=False, name=each)
            for each in ("total", "count")
        )
        value = arithmetic.divide_no_nan(total, count, "value")
        update = arithmetic.divide_no_nan(
            total.assign_add(reductions.reduce_sum(values * weights)),
            count.assign_add(reductions.reduce_sum(weights)),
            "update_op",
        )
    add_to_collections(metrics_collections or (), value)
    add_to_collections(updates_collections or (), update)
    return value, update


def accuracy(
    labels: Any,
    predictions: Any,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Like `mean`, of how often a prediction equals its label."""
    labels = without_spare_axis(labels, convert_to_tensor(predictions).shape.rank)
    predictions = casts.cast(without_spare_axis(predictions, labels.shape.rank), labels.dtype)
    predictions.shape.assert_is_compatible_with(labels.shape)
    hits = comparison.equal(predictions, labels)
    return mean(hits, weights, metrics_collections, updates_collections, name or "accuracy")

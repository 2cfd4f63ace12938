"""Losses over very many classes, estimated from the true ones and a few drawn at random."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.tensor import Tensor
from headrace.ops import (
    casts,
    comparison,
    creation,
    embedding,
    joining,
    losses,
    matmul,
    reductions,
    shapes,
    unary,
)
from headrace.ops.nn import candidates


def _targets_and_logits(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int,
    sampled_values: Any,
    remove_accidental_hits: bool,
    seed: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Both are [batch, num_true + num_sampled], the true classes first."""
    labels, inputs = casts.cast(labels, dtypes.int64), convert_to_tensor(inputs)
    if sampled_values is None:
        sampled_values = candidates.log_uniform_candidate_sampler(
            labels, num_true, num_sampled, True, num_classes, seed
        )
    sampled, true_counts, sampled_counts = map(shapes.stop_gradient, sampled_values)
    labels, sampled = shapes.reshape(labels, [-1, num_true]), casts.cast(sampled, dtypes.int64)

    def rows(table: Any, ids: Tensor) -> Tensor:
        return casts.cast(embedding.embedding_lookup(table, ids), inputs.dtype)

    def offsets(ids: Tensor, counts: Tensor) -> Tensor:
        return rows(biases, ids) - casts.cast(unary.log(counts), inputs.dtype)

    true_logits = reductions.reduce_sum(rows(weights, labels) * inputs[:, None, :], 2) + offsets(
        labels, true_counts
    )
    logits = matmul.matmul(inputs, rows(weights, sampled), transpose_b=True) + offsets(
        sampled, sampled_counts
    )
    if remove_accidental_hits:
        is_hit = reductions.reduce_any(labels[:, :, None] == sampled, 1)
        logits = comparison.SelectV2(
            is_hit, max(candidates.IMPOSSIBLE_LOGIT, float(logits.dtype.min) / 2), logits
        )
    targets = [creation.ones_like(true_logits) / num_true, creation.zeros_like(logits)]
    return joining.concat(targets, 1), joining.concat([true_logits, logits], 1)


def sampled_softmax_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = True,
    seed: int | None = None,
    name: str | None = "sampled_softmax_loss",
) -> Tensor:
    """Each example's softmax cross-entropy, over its true classes and `num_sampled` others.

    `weights` is [num_classes, features] and `labels` [batch, num_true]. Unless `sampled_values` holds a
    sampler's result, the draw takes the classes to be sorted by falling frequency.
    """
    targets, logits = _targets_and_logits(
        weights,
        biases,
        labels,
        inputs,
        num_sampled,
        num_classes,
        num_true,
        sampled_values,
        remove_accidental_hits,
        seed,
    )
    return losses.softmax_cross_entropy_with_logits(targets, logits, name=name)


def nce_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = False,
    name: str | None = "nce_loss",
) -> Tensor:
    """Each example's noise-contrastive loss. The arguments are as for `sampled_softmax_loss`."""
    targets, logits = _targets_and_logits(
        weights,
        biases,
        labels,
        inputs,
        num_sampled,
        num_classes,
        num_true,
        sampled_values,
        remove_accidental_hits,
    )
    return reductions.reduce_sum(losses.sigmoid_cross_entropy_with_logits(targets, logits), 1, name=name)

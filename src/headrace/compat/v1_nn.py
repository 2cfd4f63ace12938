"""TensorFlow 1's functions of `tf.nn`, where more than their parameters has changed."""

from __future__ import annotations

from typing import Any

from headrace.core.tensor import Tensor
from headrace.ops import activations, ctc, embedding, losses, matmul, shapes
from headrace.ops import dropout as dropping
from headrace.ops.nn import sampled_losses


def _either(**spellings: Any) -> Any:
    """The value of an argument that has two names."""
    given = [value for value in spellings.values() if value is not None]
    if len(given) > 1:
        raise ValueError(f"Pass only one of {' and '.join(spellings)}.")
    return given[0] if given else None


def ctc_loss(
    labels: Any,
    inputs: Any = None,
    sequence_length: Any = None,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
    time_major: bool = True,
    logits: Any = None,
) -> Tensor:
    """`tf.nn.ctc_loss` for sparse labels, with the last class as the blank."""
    if preprocess_collapse_repeated or not ctc_merge_repeated or ignore_longer_outputs_than_inputs:
        raise NotImplementedError(
            "headrace has only the standard CTC loss. Leave out `preprocess_collapse_repeated`, "
            "`ctc_merge_repeated` and `ignore_longer_outputs_than_inputs`."
        )
    logits = _either(inputs=inputs, logits=logits)
    return ctc.ctc_loss(labels, logits, None, sequence_length, time_major, blank_index=-1)


def ctc_beam_search_decoder(
    inputs: Any, sequence_length: Any, beam_width: int = 100, top_paths: int = 1, merge_repeated: bool = True
) -> tuple[list[Any], Tensor]:
    """`tf.nn.ctc_beam_search_decoder`, which can also merge the repeated labels of each result."""
    return ctc.decode_beams(inputs, sequence_length, beam_width, top_paths, merge_repeated)


def dropout(
    x: Any,
    keep_prob: Any = None,
    noise_shape: Any = None,
    seed: Any = None,
    name: str | None = None,
    rate: Any = None,
) -> Tensor:
    """`tf.nn.dropout`, whose second argument is the share to keep."""
    rate = _either(keep_prob=None if keep_prob is None else 1.0 - keep_prob, rate=rate)
    if rate is None:
        raise ValueError("dropout needs `keep_prob` or `rate`.")
    return dropping.dropout(x, rate, noise_shape, seed, name)


def _require_div(params: Any, partition_strategy: str) -> None:
    if isinstance(params, list | tuple) and len(params) > 1 and partition_strategy != "div":
        raise NotImplementedError('Sharded embeddings need partition_strategy="div". Or use one variable.')


def embedding_lookup(
    params: Any,
    ids: Any,
    partition_strategy: str = "mod",
    name: str | None = None,
    validate_indices: bool = True,
    max_norm: Any = None,
) -> Tensor:
    """`tf.nn.embedding_lookup`. Several shards must be split as it splits them, which is "div"."""
    _require_div(params, partition_strategy)
    return embedding.embedding_lookup(params, ids, max_norm, name)


def softmax_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, dim: int = -1, name: str | None = None, axis: Any = None
) -> Tensor:
    """`tf.nn.softmax_cross_entropy_with_logits`, with no gradient for `labels`."""
    labels = shapes.stop_gradient(labels)
    return losses.softmax_cross_entropy_with_logits(labels, logits, dim if axis is None else axis, name)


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
    partition_strategy: str = "mod",
    name: str = "nce_loss",
) -> Tensor:
    """`tf.nn.nce_loss`, with shards as for `embedding_lookup`."""
    _require_div(weights, partition_strategy)
    sampling = num_sampled, num_classes, num_true, sampled_values, remove_accidental_hits
    return sampled_losses.nce_loss(weights, biases, labels, inputs, *sampling, name=name)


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
    partition_strategy: str = "mod",
    name: str = "sampled_softmax_loss",
    seed: Any = None,
) -> Tensor:
    """`tf.nn.sampled_softmax_loss`, with shards as for `embedding_lookup`."""
    _require_div(weights, partition_strategy)
    sampling = num_sampled, num_classes, num_true, sampled_values, remove_accidental_hits
    return sampled_losses.sampled_softmax_loss(weights, biases, labels, inputs, *sampling, seed, name)


def xw_plus_b(x: Any, weights: Any, biases: Any, name: str | None = None) -> Tensor:
    """`x @ weights + biases`."""
    return activations.bias_add(matmul.matmul(x, weights), biases, name=name)

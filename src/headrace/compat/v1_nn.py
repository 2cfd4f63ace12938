"""TensorFlow 1's spellings of the convolutions, poolings and CTC functions that `keras.backend` calls."""

from __future__ import annotations

from typing import Any

from headrace.core.tensor import Tensor
from headrace.ops import convolution as convolutions
from headrace.ops import ctc, embedding, losses, pooling, shapes
from headrace.ops import dropout as dropping


def _either(**spellings: Any) -> Any:
    """The value of an argument that has two names."""
    given = [value for value in spellings.values() if value is not None]
    if len(given) > 1:
        raise ValueError(f"Pass only one of {' and '.join(spellings)}.")
    return given[0] if given else None


def avg_pool(
    value: Any,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str = "NHWC",
    name: str | None = None,
    input: Any = None,
) -> Tensor:
    """The mean of each window of an image."""
    return pooling.avg_pool(_either(value=value, input=input), ksize, strides, padding, data_format, name)


def max_pool(
    value: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    name: str | None = None,
    input: Any = None,
) -> Tensor:
    """The maximum of each window of an image."""
    return pooling.max_pool(_either(value=value, input=input), ksize, strides, padding, data_format, name)


def convolution(
    input: Any,
    filter: Any,
    padding: Any,
    strides: Any = None,
    dilation_rate: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    filters: Any = None,
    dilations: Any = None,
) -> Tensor:
    """`tf.nn.convolution`, with its older parameters."""
    filters = _either(filter=filter, filters=filters)
    dilations = _either(dilation_rate=dilation_rate, dilations=dilations)
    return convolutions.convolution(input, filters, strides, padding, data_format, dilations, name)


def conv2d_transpose(
    value: Any = None,
    filter: Any = None,
    output_shape: Any = None,
    strides: Any = None,
    padding: Any = "SAME",
    data_format: str = "NHWC",
    name: str | None = None,
    input: Any = None,
    filters: Any = None,
    dilations: Any = None,
) -> Tensor:
    """`tf.nn.conv2d_transpose`, with its older parameters."""
    input, filters = _either(value=value, input=input), _either(filter=filter, filters=filters)
    return convolutions.conv2d_transpose(
        input, filters, output_shape, strides, padding, data_format, dilations, name
    )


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


def embedding_lookup(
    params: Any,
    ids: Any,
    partition_strategy: str = "mod",
    name: str | None = None,
    validate_indices: bool = True,
    max_norm: Any = None,
) -> Tensor:
    """`tf.nn.embedding_lookup`. Several shards must be split as it splits them, which is "div"."""
    if isinstance(params, list | tuple) and len(params) > 1 and partition_strategy != "div":
        raise NotImplementedError('Sharded embeddings need partition_strategy="div". Or use one variable.')
    return embedding.embedding_lookup(params, ids, max_norm, name)


def softmax_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, dim: int = -1, name: str | None = None, axis: Any = None
) -> Tensor:
    """`tf.nn.softmax_cross_entropy_with_logits`, with no gradient for `labels`."""
    labels = shapes.stop_gradient(labels)
    return losses.softmax_cross_entropy_with_logits(labels, logits, dim if axis is None else axis, name)

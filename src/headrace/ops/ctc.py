"""Connectionist temporal classification: the loss, and two decoders."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Op
from headrace.core.shape import Shape
from headrace.core.tensor import Array, Tensor
from headrace.ops import (
    activations,
    arithmetic,
    casts,
    comparison,
    control_flow,
    creation,
    gather,
    joining,
    reductions,
    scatter,
    shapes,
)
from headrace.ops.sparse.tensor import SparseTensor

# The log-probability of starting in mid-label. It is finite so that a label too long for its frames has
# a large loss and a finite gradient.
_UNLIKELY = math.log(1e-307)


def ctc_loss(
    labels: Any,
    logits: Any,
    label_length: Any,
    logit_length: Any,
    logits_time_major: bool = True,
    unique: Any = None,
    blank_index: int | None = None,
    name: str | None = None,
) -> Tensor:
    """For each example, minus the log of the probability of all alignments of its labels with its frames.

    `labels` is [batch, longest], or sparse, and then `label_length` is None and `blank_index` is needed.
    `logits` is [frames, batch, classes], or batch first. `unique` is a tuning hint.
    """
    logits = convert_to_tensor(logits)
    if logits.ndim not in (None, 3):
        raise ValueError(f"tf.nn.ctc_loss needs logits of rank 3, not of shape {logits.shape}.")
    if isinstance(labels, SparseTensor):
        if blank_index is None:
            raise ValueError("tf.nn.ctc_loss needs `blank_index` when the labels are sparse.")
        label_length = scatter.scatter_nd(
            labels.indices[:, :1], creation.ones_like(labels.values), labels.dense_shape[:1]
        )
        labels = scatter.scatter_nd(labels.indices, labels.values, labels.dense_shape)
    labels, label_length, logit_length = (
        casts.cast(value, dtypes.int32) for value in (labels, label_length, logit_length)
    )
    frames = activations.log_softmax(casts.widen(logits))
    frames = shapes.transpose(frames, [0, 1, 2] if logits_time_major else [1, 0, 2])
    blank: Any = blank_index or 0
    if blank < 0:
        blank = blank + shapes.extent(frames, 2)
    in_label = creation.sequence_mask(label_length, shapes.extent(labels, 1))
    reached = _forward_pass(frames, comparison.SelectV2(in_label, labels, blank), logit_length, blank)

    # An alignment ends on the last label or on the blank after it.
    from_end = 2 * label_length[:, None] - creation.range(shapes.extent(reached, 1))
    ends = comparison.SelectV2((from_end >= 0) & (from_end <= 1), reached, -math.inf)
    return shapes.identity(casts.cast(-reductions.reduce_logsumexp(ends, axis=1), logits.dtype), name=name)


def _forward_pass(frames: Tensor, labels: Tensor, frame_counts: Tensor, blank: Any) -> Tensor:
    """The log-probability of being in each state after an example's last frame.

    The states are the labels, with a blank before, between and after them.
    """
    batch, longest = shapes.extent(labels, 0), shapes.extent(labels, 1)
    pairs = joining.stack([creation.zeros_like(labels) + blank, labels], axis=2)
    states = joining.pad(shapes.reshape(pairs, [batch, 2 * longest]), [[0, 0], [0, 1]], constant_values=blank)

    def shifted(x: Tensor, places: int, filler: Any) -> Tensor:
        return joining.pad(x, [[0, 0], [places, 0]], constant_values=filler)[:, :-places]

    may_skip_blank = comparison.not_equal(states, shifted(states, 2, blank))
    emitted = gather.gather(shapes.transpose(frames, [1, 2, 0]), states, batch_dims=1)
    emitted = shapes.transpose(emitted, [2, 0, 1])

    def advance(time: Tensor, reached: Tensor) -> tuple[Tensor, Tensor]:
        skipping = comparison.SelectV2(may_skip_blank, shifted(reached, 2, -math.inf), -math.inf)
        arrivals = joining.stack([reached, shifted(reached, 1, -math.inf), skipping])
        now = reductions.reduce_logsumexp(arrivals, axis=0) + emitted[time]
        return time + 1, shapes.ensure_shape(
            comparison.SelectV2(time < frame_counts[:, None], now, reached), reached.shape
        )

    is_later = arithmetic.minimum(creation.range(2 * longest + 1), 1) + creation.zeros_like(states)
    start = casts.cast(is_later, frames.dtype) * _UNLIKELY
    steps = shapes.extent(frames, 0)
    return control_flow.while_loop(lambda time, _: time < steps, advance, (convert_to_tensor(0), start))[1]


_WIDE_FLOATS = frozenset({dtypes.float32, dtypes.float64})
CTCGreedyDecoder = Op(
    "CTCGreedyDecoder(inputs: T, sequence_length: int32)"
    " -> decoded_indices: int64, decoded_values: int64, decoded_shape: int64, log_probability: T",
    attrs={"merge_repeated": False, "blank_index": -1},
    differentiable=False,
    T=_WIDE_FLOATS,
)
CTCBeamSearchDecoder = Op(
    "CTCBeamSearchDecoder(inputs: T, sequence_length: int32)"
    " -> decoded_indices: int64[], decoded_values: int64[], decoded_shape: int64[], log_probability: T",
    attrs={"beam_width": REQUIRED, "top_paths": REQUIRED, "merge_repeated": True},
    differentiable=False,
    T=_WIDE_FLOATS,
)


@CTCGreedyDecoder.shape
@CTCBeamSearchDecoder.shape
def _decoded_shapes(inputs: Tensor, sequence_length: Tensor, top_paths: int = 1, **_: Any) -> list[Shape]:
    if inputs.ndim not in (None, 3) or sequence_length.ndim not in (None, 1):
        raise Invalid("the inputs must be [frames, batch, classes], and the lengths a vector.")
    if top_paths > 1 << 16:
        raise Invalid(f"top_paths is {top_paths}, but each path takes outputs, and 65,536 is the most.")
    batch = inputs._shape and inputs._shape[1]
    parts: list[Shape] = [(None, 2), (None,), (2,)]
    return [*(part for part in parts for _ in range(top_paths)), (batch or None, top_paths)]


def _examples(inputs: Array, lengths: Array) -> list[Array]:
    """Each example's own frames."""
    if len(lengths) != inputs.shape[1] or np.any((lengths < 0) | (lengths > len(inputs))):
        raise Invalid(f"the lengths {lengths} do not fit inputs of shape {inputs.shape}.")
    return [inputs[:length, example] for example, length in enumerate(lengths)]


def _sparse_parts(rows: Sequence[Sequence[int]]) -> list[Any]:
    indices = [(row, place) for row, labels in enumerate(rows) for place in range(len(labels))]
    values = [label for labels in rows for label in labels]
    return [np.reshape(indices, (-1, 2)), values, [len(rows), max(map(len, rows), default=0)]]


def _merged(labels: Sequence[int]) -> list[int]:
    return [label for place, label in enumerate(labels) if not place or label != labels[place - 1]]


@CTCGreedyDecoder.kernel
def _decode_greedily(inputs: Array, lengths: Array, merge_repeated: bool, blank_index: int) -> list[Any]:
    classes = inputs.shape[2]
    if not -classes <= blank_index < classes:
        raise Invalid(f"blank_index {blank_index} is not one of the {classes} classes.")
    examples = _examples(inputs, lengths)
    paths = [frames.argmax(axis=1).tolist() for frames in examples]
    paths = [_merged(path) for path in paths] if merge_repeated else paths
    rows = [[label for label in path if label != blank_index % classes] for path in paths]
    return [*_sparse_parts(rows), np.reshape([-frames.max(axis=1).sum() for frames in examples], (-1, 1))]


def _search(frames: Array, beam_width: int) -> list[tuple[tuple[int, ...], float]]:
    """The likeliest label sequences, best first, with their log-probabilities. The last class is blank."""
    frames = frames - np.logaddexp.reduce(frames, axis=1, keepdims=True)
    # For each prefix, the log-probabilities of its alignments that end in a blank and in its last label.
    beam: dict[tuple[int, ...], Any] = {(): (0.0, -math.inf)}
    for frame in frames.astype(np.float64):
        prefixes = list(beam)
        after_blank, after_label = np.array(list(beam.values())).T
        totals = np.logaddexp(after_blank, after_label)
        extended = totals[:, None] + frame[:-1]
        for row, prefix in enumerate(prefixes):
            if prefix:  # a repeat needs a blank in between
                extended[row, prefix[-1]] = after_blank[row] + frame[prefix[-1]]
        rows = {prefix: row for row, prefix in enumerate(prefixes)}
        candidates: dict[tuple[int, ...], list[float]] = defaultdict(lambda: [-math.inf, -math.inf])
        for row, prefix in enumerate(prefixes):
            staying = after_label[row] + frame[prefix[-1]] if prefix else -math.inf
            if prefix and prefix[:-1] in rows:
                place = rows[prefix[:-1]], prefix[-1]
                staying, extended[place] = np.logaddexp(staying, extended[place]), -math.inf
            candidates[prefix] = [totals[row] + frame[-1], staying]
        for best in np.argsort(-extended, axis=None, kind="stable")[:beam_width]:
            row, label = divmod(int(best), extended.shape[1])
            if extended[row, label] > -math.inf:
                candidates[prefixes[row] + (label,)][1] = extended[row, label]
        beam = dict(sorted(candidates.items(), key=lambda item: -np.logaddexp.reduce(item[1]))[:beam_width])
    return [(prefix, np.logaddexp(*ways)) for prefix, ways in beam.items()]


@CTCBeamSearchDecoder.kernel
def _decode_by_beam_search(
    inputs: Array, lengths: Array, beam_width: int, top_paths: int, merge_repeated: bool
) -> list[Any]:
    if not 1 <= top_paths <= beam_width:
        raise Invalid(f"top_paths must be from 1 to the beam width, {beam_width}, not {top_paths}.")
    beams = [_search(frames, beam_width)[:top_paths] for frames in _examples(inputs, lengths)]
    if any(len(beam) < top_paths for beam in beams):
        raise Invalid(f"an example has fewer than {top_paths} possible label sequences.")
    finish = _merged if merge_repeated else list
    by_rank = [_sparse_parts([finish(beam[rank][0]) for beam in beams]) for rank in range(top_paths)]
    scores = np.reshape([[score for _, score in beam] for beam in beams], (-1, top_paths))
    return [*(part for parts in zip(*by_rank) for part in parts), scores]


def ctc_greedy_decoder(
    inputs: Any, sequence_length: Any, merge_repeated: bool = True, blank_index: int | None = None
) -> tuple[list[SparseTensor], Tensor]:
    """The labels of each frame's likeliest class, and minus the sum of those classes' logits."""
    *parts, scores = CTCGreedyDecoder(
        inputs,
        sequence_length,
        merge_repeated=merge_repeated,
        blank_index=-1 if blank_index is None else blank_index,
    )
    return [SparseTensor(*parts)], scores


def ctc_beam_search_decoder(
    inputs: Any, sequence_length: Any, beam_width: int = 100, top_paths: int = 1
) -> tuple[list[SparseTensor], Tensor]:
    """The `top_paths` likeliest label sequences, and their log-probabilities. The last class is blank."""
    return decode_beams(inputs, sequence_length, beam_width, top_paths, merge_repeated=False)


def decode_beams(
    inputs: Any, lengths: Any, beam_width: int, top_paths: int, merge_repeated: bool
) -> tuple[list[SparseTensor], Tensor]:
    """The beam search op, with its outputs gathered into sparse tensors."""
    *parts, scores = CTCBeamSearchDecoder(
        inputs, lengths, beam_width=beam_width, top_paths=top_paths, merge_repeated=merge_repeated
    )
    return [SparseTensor(*parts[rank::top_paths]) for rank in range(top_paths)], scores

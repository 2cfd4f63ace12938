"""Comparing and tidying sequences of labels."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.errors import Invalid
from headrace.core.op import Op
from headrace.core.shape import Shape
from headrace.core.static import static_value, value_as_shape
from headrace.core.tensor import Array, Tensor
from headrace.ops import (
    casts,
    comparison,
    creation,
    gather,
    joining,
    machine_code,
    reductions,
    scans,
    scatter,
    shapes,
)
from headrace.ops.sparse.tensor import SparseTensor

EditDistance = Op(
    "EditDistance(hypothesis_indices: int64, hypothesis_values: T, hypothesis_shape: int64,"
    " truth_indices: int64, truth_values: T, truth_shape: int64) -> output: float32",
    attrs={"normalize": True},
    differentiable=False,
    T=dtypes.ANY,
)


@EditDistance.shape
def _edit_distance_shape(*parts: Tensor, normalize: bool) -> Shape:
    if static_value(parts[2]) is None or static_value(parts[5]) is None:
        return None
    first, second = (list[Any](value_as_shape(each) or ()) for each in (parts[2], parts[5]))
    if len(first) != len(second) or len(first) < 2:
        raise Invalid(f"both need the same rank, of at least 2, but their shapes are {first} and {second}.")
    return tuple(map(max, first[:-1], second[:-1]))


def _sequences(indices: Array, labels: Array, shape: Array) -> tuple[Array, Array]:
    """The sequences end to end, and their lengths."""
    owners = np.ravel_multi_index(tuple(indices[:, :-1].T), shape)
    if labels.shape != owners.shape:
        raise Invalid(f"there are {len(owners)} indices, but the values have shape {labels.shape}.")
    return labels[np.argsort(owners, kind="stable")], np.bincount(owners, minlength=shape.prod())


@EditDistance.kernel
def _edit_distance_kernel(*parts: Array, normalize: bool) -> Array:
    shape, said, true = np.maximum(parts[2], parts[5])[:-1], parts[1], parts[4]
    if said.dtype.kind not in "biu":  # number the distinct labels
        numbers = np.unique(np.concatenate([said, true]), return_inverse=True, equal_nan=False)[1]
        said, true = np.split(numbers, [len(said)])
    hypotheses, (truths, true_lengths) = _sequences(parts[0], said, shape), _sequences(parts[3], true, shape)
    distances = machine_code.loops("sequences").edit_distances(*hypotheses, truths, true_lengths)
    distances = distances.astype(np.float64)
    if normalize:
        np.divide(distances, true_lengths, out=distances, where=distances != 0)
    return distances.reshape(shape)


def edit_distance(
    hypothesis: Any, truth: Any, normalize: bool = True, name: str | None = "edit_distance"
) -> Tensor:
    """How many insertions, deletions and replacements turn each sequence on the last axis into the true one.

    Both are sparse tensors. `normalize` divides by the true sequence's length.
    """
    if not (isinstance(hypothesis, SparseTensor) and isinstance(truth, SparseTensor)):
        raise TypeError("tf.edit_distance compares two SparseTensors. Convert with tf.sparse.from_dense.")
    parts = [part for each in (hypothesis, truth) for part in (each.indices, each.values, each.dense_shape)]
    return EditDistance(*parts, normalize=bool(normalize), name=name)


def _packed(labels: Tensor, keep: Tensor, width: Any) -> Tensor:
    """The kept labels at the start of their rows, followed by zeros."""
    kept = gather.where(keep)
    columns = gather.gather_nd(scans.cumsum(casts.cast(keep, dtypes.int64), 1, exclusive=True), kept)
    shape = casts.cast([shapes.extent(labels, 0), width], dtypes.int64)
    return scatter.scatter_nd(joining.stack([kept[:, 0], columns], 1), gather.gather_nd(labels, kept), shape)


def collapse_repeated(labels: Any, seq_length: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Merges runs of one label in each row. Gives the rows, padded with zeros, and their new lengths."""
    labels, seq_length = convert_to_tensor(labels), convert_to_tensor(seq_length)
    keep = joining.pad(labels[:, 1:] != labels[:, :-1], [[0, 0], [1, 0]], constant_values=True)
    keep &= creation.sequence_mask(seq_length, shapes.extent(labels, 1))
    lengths = reductions.reduce_sum(casts.cast(keep, dtypes.int32), 1, name=name)
    return _packed(labels, keep, reductions.reduce_max(lengths)), casts.cast(lengths, seq_length.dtype)


def ctc_unique_labels(labels: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Each row's distinct labels, padded with zeros, and the place of each label among them."""
    labels = casts.cast(labels, dtypes.int64)
    width = shapes.extent(labels, 1)
    first = reductions.argmax(comparison.equal(labels[:, :, None], labels[:, None, :]), 2, dtypes.int32)
    is_first = first == creation.range(width)
    numbers = scans.cumsum(casts.cast(is_first, dtypes.int32), 1, exclusive=True)
    return _packed(labels, is_first, width), gather.gather(numbers, first, batch_dims=1, name=name)

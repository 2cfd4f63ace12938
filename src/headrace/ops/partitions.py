"""Ops that deal out, interleave or reorder slices, as integer tensors direct."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import ANY, INDEX
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Call, Op
from headrace.core.shape import Shape, compatible, merge
from headrace.core.static import normalize_axis, require_rank, static_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import arithmetic, creation, extents, gather, joining, reductions, scatter, shapes

DynamicPartition = Op(
    "DynamicPartition(data: T, partitions: int32) -> outputs: T[]", attrs={"num_partitions": REQUIRED}, T=ANY
)
DynamicStitch = Op("DynamicStitch(indices: int32[], data: T[]) -> merged: T", T=ANY)


def _slice_shape(data: Tensor, labels: Tensor) -> Shape:
    """The shape of the slices of `data`, of which each has one of `labels`."""
    if data._shape is None or labels._shape is None:
        return None
    if not compatible(data._shape[: len(labels._shape)], labels._shape):
        raise Invalid(f"the data's shape {data.shape} must start with that of its indices, {labels.shape}.")
    return data._shape[len(labels._shape) :]


@DynamicPartition.shape
def _partition_shape(data: Tensor, partitions: Tensor, num_partitions: int) -> list[Shape]:
    if num_partitions < 1:
        raise Invalid(f"`num_partitions` must be at least 1, not {num_partitions}.")
    each = _slice_shape(data, partitions)
    return [None if each is None else (None, *each)] * num_partitions


@DynamicPartition.kernel
def _partition_kernel(data: Array, partitions: Array, num_partitions: int) -> list[Array]:
    gather.check_indices(partitions, num_partitions, "partitions")
    return [data[partitions == part] for part in range(num_partitions)]


def _serial_numbers(x: Tensor) -> Tensor:
    return shapes.reshape(creation.range(shapes.size(x)), shapes.shape_of(x))


@DynamicPartition.gradient
def _partition_gradient(call: Call, *cotangents: Tensor) -> list[Tensor | None]:
    data, partitions = call.inputs
    positions = DynamicPartition(_serial_numbers(partitions), partitions, **call.attrs)
    merged = dynamic_stitch(positions, cotangents)
    return [shapes.reshape(merged, shapes.shape_of(data)), None]


def dynamic_partition(
    data: Any, partitions: Any, num_partitions: int, name: str | None = None
) -> list[Tensor]:
    """A tensor for each partition, holding in order the slices of `data` that `partitions` assigns to it."""
    return DynamicPartition(data, partitions, num_partitions=int(num_partitions), name=name)


def _halves(inputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    return inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]


@DynamicStitch.shape
def _stitch_shape(*inputs: Tensor) -> Shape:
    indices, data = _halves(inputs)
    common: Shape = None
    for each in map(_slice_shape, data, indices):
        if not compatible(common, each):
            raise Invalid(f"all slices must have one shape, but there are {common} and {each}.")
        common = merge(common, each)
    known: list[Any] = [static_value(each) for each in indices]
    is_known = all(each is not None for each in known)
    rows = max(int(each.max(initial=-1)) for each in known) + 1 if is_known else None
    return None if common is None else (rows, *common)


@DynamicStitch.composite
def _stitch_body(*inputs: Tensor) -> Tensor:
    indices, data = _halves(inputs)
    inner = shapes.dims(data[0])[require_rank(indices[0]) :]
    rows = joining.concat([shapes.reshape(each, [-1, 1]) for each in indices], 0)
    slices = [shapes.reshape(x, [shapes.size(each), *inner]) for x, each in zip(data, indices)]
    count = (_stitch_shape(*inputs) or (None,))[0]
    if count is None:
        count = reductions.reduce_max(joining.concat([rows, [[-1]]], 0)) + 1
    blank = creation.zeros([count, *inner], data[0].dtype)
    return scatter.tensor_scatter_nd_update(blank, rows, joining.concat(slices, 0))


@DynamicStitch.gradient
def _stitch_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    """A slice that a later one overwrote gets zeros."""
    indices, _ = _halves(call.inputs)
    firsts = itertools.accumulate(map(shapes.size, indices[:-1]), initial=0)
    serials = [_serial_numbers(each) + first for each, first in zip(indices, firsts)]
    winners = dynamic_stitch(indices, serials)
    unit_axes = creation.ones([shapes.rank(cotangent) - 1], dtypes.int32)
    results = []
    for each, serial in zip(indices, serials):
        stayed = gather.gather(winners, each) == serial
        stayed = shapes.reshape(stayed, joining.concat([shapes.shape_of(each), unit_axes], 0))
        results.append(gather.where(stayed, gather.gather(cotangent, each), 0))
    return [*[None] * len(indices), *results]


def dynamic_stitch(indices: Sequence[Any], data: Sequence[Any], name: str | None = None) -> Tensor:
    """One tensor in which row `indices[m][i]` is `data[m][i]`. Of several for one row, the last stays."""
    if len(indices) != len(data) or not len(data):
        raise ValueError(
            f"tf.dynamic_stitch needs indices for each tensor, but got {len(indices)} for {len(data)}."
        )
    return DynamicStitch(*indices, *data, name=name)


ReverseSequence = Op(
    "ReverseSequence(input: T, seq_lengths: Tlen) -> output: T",
    attrs={"seq_dim": REQUIRED, "batch_dim": 0},
    T=ANY,
    Tlen=INDEX,
)


@ReverseSequence.shape
def _reverse_sequence_shape(x: Tensor, seq_lengths: Tensor, seq_dim: int, batch_dim: int) -> Shape:
    if seq_dim == batch_dim or min(seq_dim, batch_dim) < 0:
        raise Invalid(
            f"the axes must differ and be counted from the front, but are {seq_dim} and {batch_dim}."
        )
    if x._shape is None:
        return None
    steps, batch = (x._shape[normalize_axis(axis, len(x._shape))] for axis in (seq_dim, batch_dim))
    if not compatible(seq_lengths._shape, (batch,)):
        raise Invalid(f"`seq_lengths` has shape {seq_lengths.shape}, but there are {batch} sequences.")
    lengths = static_value(seq_lengths)
    if lengths is not None and steps is not None:
        gather.check_indices(lengths, steps + 1, "seq_lengths")
    return extents.replaced(x._shape, batch_dim, (merge(seq_lengths._shape, (batch,)) or ())[0])


@ReverseSequence.composite
def _reverse_sequence_body(x: Tensor, seq_lengths: Tensor, seq_dim: int, batch_dim: int) -> Tensor:
    order = [
        batch_dim,
        seq_dim,
        *(axis for axis in range(require_rank(x)) if axis not in (batch_dim, seq_dim)),
    ]
    within = arithmetic.maximum(arithmetic.minimum(seq_lengths, 2**31 - 1), -1)  # so that none wraps around
    lengths = shapes.expand_dims(extents.as_index(within, dtypes.int32), 1)
    steps = creation.range(shapes.extent(x, seq_dim))
    # A length that is negative or too long gives an index that the gather refuses.
    sources = gather.where(steps < abs(lengths), lengths - 1 - steps, steps)
    result = gather.gather(shapes.transpose(x, order), sources, batch_dims=1)
    return shapes.transpose(result, np.argsort(order).tolist())


@ReverseSequence.gradient
def _reverse_sequence_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    return [ReverseSequence(cotangent, call.inputs[1], **call.attrs), None]


def reverse_sequence(
    input: Any,
    seq_lengths: Any,
    seq_axis: int | None = None,
    batch_axis: int | None = None,
    name: str | None = None,
) -> Tensor:
    """`input` with the first `seq_lengths[i]` steps of each sequence i reversed."""
    if seq_axis is None:
        raise TypeError("tf.reverse_sequence needs `seq_axis`, the axis that holds the steps.")
    return ReverseSequence(
        input, seq_lengths, seq_dim=int(seq_axis), batch_dim=int(batch_axis or 0), name=name
    )

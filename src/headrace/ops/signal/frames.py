"""Cutting a signal into overlapping frames, and adding frames back together."""

from __future__ import annotations

import math
from typing import Any

from headrace.core.convert import convert_to_tensor
from headrace.core.tensor import Tensor
from headrace.ops import creation, einsum, gather, reductions, shapes
from headrace.ops.extents import Extent
from headrace.ops.signal import axes


def _frames_of_blocks(x: Tensor, count: Extent, length: int, step: int) -> Tensor:
    """Frames of the last axis, gathered in the longest runs that all frames are made of."""
    block = math.gcd(length, step)
    blocks = shapes.extent(x, -1) // block
    runs = axes.reshape_trailing(x[..., : blocks * block], 1, blocks, block)
    chosen = creation.range(count)[:, None] * (step // block) + creation.range(length // block)
    return axes.reshape_trailing(gather.gather(runs, chosen, axis=-2), 3, count, length)


def frame(
    signal: Any,
    frame_length: Any,
    frame_step: Any,
    pad_end: bool = False,
    pad_value: Any = 0,
    axis: Any = -1,
    name: str | None = None,
) -> Tensor:
    """Replaces `axis` by [frames, frame_length]. `pad_end` keeps the frames that run past the end."""
    x, axis = convert_to_tensor(signal), axes.as_extent(axis, "axis")
    x.shape.with_rank_at_least(1)
    if not isinstance(axis, int):
        raise ValueError("`axis` must be known while tracing. Pass a Python integer.")
    length = axes.as_extent(frame_length, "frame_length")
    step, samples = axes.positive_extent(frame_step, "frame_step"), shapes.extent(x, axis)
    if pad_end:
        count = -(-samples // step)
        x = axes.pad_axis(x, axis, 0, axes.at_least_zero(length + step * (count - 1) - samples), pad_value)
    else:
        count = axes.at_least_zero(1 + (samples - length) // step)
    if axis == -1 and isinstance(length, int) and isinstance(step, int):
        return shapes.identity(_frames_of_blocks(x, count, length, step), name)
    return gather.gather_densely(
        x, creation.range(count)[:, None] * step + creation.range(length), axis, name
    )


def overlap_and_add(signal: Any, frame_step: Any, name: str | None = None) -> Tensor:
    """Adds up [..., frames, length], each frame starting `frame_step` after the one before."""
    x = convert_to_tensor(signal)
    x.shape.with_rank_at_least(2)
    step = axes.positive_extent(frame_step, "frame_step")
    count, length = shapes.extent(x, -2), shapes.extent(x, -1)
    parts = -(-length // step)
    x = axes.reshape_trailing(axes.pad_axis(x, -1, 0, parts * step - length), 1, parts, step)
    rows = axes.pad_axis(einsum.einsum("...fps->...pfs", x), -2, 0, parts)
    # Reading the padded rows back one step shorter moves each a step further on than the one before.
    width = (count + parts - 1) * step
    flat = axes.reshape_trailing(rows, 3, parts * (width + step))
    total = reductions.reduce_sum(axes.reshape_trailing(flat[..., : parts * width], 1, parts, width), -2)
    return shapes.identity(total[..., : axes.at_least_zero(length + step * (count - 1))], name)

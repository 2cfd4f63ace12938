"""The ops behind `tf.pad`."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core.dtypes import ANY, INDEX, NUMERIC
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Call, Op
from headrace.core.shape import Shape
from headrace.core.static import require_value, static_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import creation, extents, joining, shapes, slicing

Pad = Op("Pad(input: T, paddings: Tpaddings) -> output: T", T=ANY, Tpaddings=INDEX)
PadV2 = Op("PadV2(input: T, paddings: Tpaddings, constant_values: T) -> output: T", T=ANY, Tpaddings=INDEX)


def _sizes_and_pairs(x: Tensor, paddings: Tensor) -> list[tuple[Any, list[Any]]] | None:
    pairs = extents.known_pairs(paddings, "paddings", x.ndim)
    return None if pairs is None else list(zip(x._shape or (None,) * len(pairs), pairs))


@Pad.shape
@PadV2.shape
def _pad_shape(x: Tensor, paddings: Tensor, constant_values: Tensor | None = None) -> Shape:
    if constant_values is not None and constant_values._shape:
        raise Invalid(f"`constant_values` must be a scalar, but has shape {constant_values.shape}.")
    axes = _sizes_and_pairs(x, paddings)
    return None if axes is None else tuple(extents.known_sum([size, *pair]) for size, pair in axes)


@Pad.kernel
@PadV2.kernel
def _pad_kernel(x: Array, paddings: Array, constant_values: Array | None = None) -> Array:
    axes = list(zip(x.shape, paddings.tolist()))
    shape = [before + size + after for size, (before, after) in axes]
    result = (
        creation.zeros_array(shape, x.dtype) if constant_values is None else np.full(shape, constant_values)
    )
    inside: Any = (*(slice(before, before + size) for size, (before, _) in axes), ...)
    result[inside] = x
    return result


Pad.composite(lambda x, paddings: PadV2(x, paddings, creation.zeros([], x.dtype)))


@Pad.gradient
@PadV2.gradient
def _pad_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    x, paddings, *fill = call.inputs
    known = static_value(paddings)
    before = paddings[:, 0] if known is None else known[:, 0]
    return [slicing.slice(cotangent, before, shapes.shape_of(x, paddings.dtype)), None, *[None] * len(fill)]


_MIRROR: dict[str, Any] = {"attrs": {"mode": REQUIRED}, "Tpaddings": INDEX}
MirrorPad = Op("MirrorPad(input: T, paddings: Tpaddings) -> output: T", T=ANY, **_MIRROR)
MirrorPadGrad = Op("MirrorPadGrad(input: T, paddings: Tpaddings) -> output: T", T=NUMERIC, **_MIRROR)
MirrorPad.gradient(lambda call, cotangent: [MirrorPadGrad(cotangent, call.inputs[1], **call.attrs), None])
MirrorPadGrad.gradient(lambda call, cotangent: [MirrorPad(cotangent, call.inputs[1], **call.attrs), None])


def _unmirrored(mode: str) -> int:
    """How many elements at an edge have no mirror image."""
    if mode not in ("REFLECT", "SYMMETRIC"):
        raise Invalid(f"`mode` must be 'REFLECT' or 'SYMMETRIC', not {mode!r}.")
    return int(mode == "REFLECT")


def _check_mirror(size: int | None, pair: list[Any], mode: str) -> None:
    edge, widest = _unmirrored(mode), max(amount or 0 for amount in pair)
    if size is not None and (size < 0 or widest > max(size - edge, 0)):
        raise extents.fails_when_run(
            f"an axis of size {size} is too short to be mirrored by {pair} in the mode {mode}."
        )


@MirrorPad.shape
def _mirror_pad_shape(x: Tensor, paddings: Tensor, mode: str) -> Shape:
    for size, pair in _sizes_and_pairs(x, paddings) or ():
        _check_mirror(size, pair, mode)
    return _pad_shape(x, paddings)


@MirrorPad.kernel
def _mirror_pad_kernel(x: Array, paddings: Array, mode: str) -> Array:
    result, edge = _pad_kernel(x, paddings), _unmirrored(mode)
    for axis, (before, after) in enumerate(paddings.tolist()):
        lines, end = result.swapaxes(0, axis), before + x.shape[axis]
        if before:
            lines[:before] = lines[before + edge : 2 * before + edge][::-1]
        if after:
            lines[end:] = lines[end - edge - after : end - edge][::-1]
    return result


@MirrorPad.composite
def _mirror_pad_body(x: Tensor, paddings: Tensor, mode: str) -> Tensor:
    _mirror_pad_shape(x, paddings, mode)
    edge = _unmirrored(mode)
    for axis, (before, after) in enumerate(require_value(paddings)):
        if before or after:
            last = shapes.extent(x, axis) - edge
            head = _mirrored(x, axis, edge, edge + before)
            x = joining.concat([head, x, _mirrored(x, axis, last - after, last)], axis)
    return shapes.identity(x)


def _mirrored(x: Tensor, axis: int, start: Any, stop: Any) -> Tensor:
    return joining.reverse(slicing.slice_axis(x, axis, start, stop), [axis])


@MirrorPadGrad.shape
def _mirror_pad_grad_shape(x: Tensor, paddings: Tensor, mode: str) -> Shape:
    axes = _sizes_and_pairs(x, paddings)
    if axes is None:
        return None
    inner = tuple(None if None in (size, *pair) else size - sum(pair) for size, pair in axes)
    for size, (_, pair) in zip(inner, axes):
        _check_mirror(size, pair, mode)
    return inner


@MirrorPadGrad.composite
def _mirror_pad_grad_body(x: Tensor, paddings: Tensor, mode: str) -> Tensor:
    _mirror_pad_grad_shape(x, paddings, mode)
    edge, pairs = _unmirrored(mode), require_value(paddings)
    for axis, (before, after) in enumerate(pairs):
        size = shapes.extent(x, axis) - (before + after)
        margins = [
            (before, 0, [edge, size - edge - before]),
            (after, before + size, [size - edge - after, edge]),
        ]
        folded = slicing.slice_axis(x, axis, before, before + size)
        for width, start, placement in margins:
            if width:
                image = _mirrored(x, axis, start, start + width)
                folded += Pad(image, extents.replaced([[0, 0]] * len(pairs), axis, placement))
        x = folded
    return shapes.identity(x)

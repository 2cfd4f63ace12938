"""The primitives under convolution and pooling: channels last, explicit padding, 1 to 3 spatial axes.

They appear only in the bodies of TensorFlow's ops, which have checked the arguments and have
gradient rules of their own.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from headrace.core.dtypes import REAL
from headrace.core.op import REQUIRED, Op
from headrace.core.shape import Shape
from headrace.core.tensor import Array, Tensor
from headrace.ops.elementwise import widened

Sizes: TypeAlias = tuple[int, ...]
Pads: TypeAlias = tuple[tuple[int, int], ...]

PATCH_ELEMENTS = 1 << 20  # how many elements of unfolded windows a convolution holds at once

_STEPS = {"strides": REQUIRED, "dilations": REQUIRED, "pads": REQUIRED}
_ADJOINT = {**_STEPS, "shape": REQUIRED}

Conv = Op("_Conv(input: T, filter: T) -> output: T", attrs=_STEPS, T=REAL)
ConvInputGrad = Op("_ConvInputGrad(filter: T, out_backprop: T) -> output: T", attrs=_ADJOINT, T=REAL)
ConvFilterGrad = Op("_ConvFilterGrad(input: T, out_backprop: T) -> output: T", attrs=_ADJOINT, T=REAL)
Windows = Op("_Windows(input: T) -> windows: T", attrs={"window": REQUIRED, **_STEPS, "fill": 0}, T=REAL)
OverlapAdd = Op("_OverlapAdd(windows: T) -> output: T", attrs=_ADJOINT, T=REAL)


def span(window: int, dilation: int) -> int:
    """How many elements a dilated window reaches over."""
    return (window - 1) * dilation + 1


def _places(sizes: Sequence[int], window: Sizes, strides: Sizes, dilations: Sizes, pads: Pads) -> Sizes:
    """How many windows fit along each spatial axis."""
    return tuple(
        max(0, (size + sum(pad) - span(taps, dilation)) // stride + 1)
        for size, taps, stride, dilation, pad in zip(sizes, window, strides, dilations, pads)
    )


@Conv.shape
def _conv_shape(input: Any, filter: Any, **steps: Any) -> Shape:
    return (input._shape[0], *_places(input._shape[1:-1], filter._shape[:-2], **steps), filter._shape[-1])


@Windows.shape
def _windows_shape(input: Any, window: Sizes, fill: float, **steps: Any) -> Shape:
    return (input._shape[0], *_places(input._shape[1:-1], window, **steps), *window, input._shape[-1])


@ConvInputGrad.shape
@ConvFilterGrad.shape
@OverlapAdd.shape
def _stated_shape(*inputs: Tensor, shape: Sizes, **steps: Any) -> Shape:
    return shape


def _with_border(shape: Sizes, pads: Pads, fill: float, dtype: Any) -> tuple[Array, Array]:
    """A padded array full of `fill`, and the view of it that has `shape`."""
    spatial = shape[1:-1]
    whole = np.full((shape[0], *(n + sum(pad) for n, pad in zip(spatial, pads)), shape[-1]), fill, dtype)
    return whole, whole[:, *(slice(before, before + n) for n, (before, _) in zip(spatial, pads))]


def _view(padded: Array, places: Sizes, window: Sizes, strides: Sizes, dilations: Sizes) -> Array:
    """`padded` as [batch, *places, *window, channels], without a copy."""
    batch_step, *steps, channel_step = padded.strides
    between = [step * stride for step, stride in zip(steps, strides)]
    within = [step * dilation for step, dilation in zip(steps, dilations)]
    shape = (len(padded), *places, *window, padded.shape[-1])
    # Viewed as bytes, since `as_strided` cannot describe bfloat16.
    raw = padded.view(f"V{padded.itemsize}")
    return as_strided(raw, shape, (batch_step, *between, *within, channel_step)).view(padded.dtype)


@Windows.kernel
def _unfold(x: Array, window: Sizes, strides: Sizes, dilations: Sizes, pads: Pads, fill: float = 0) -> Array:
    places = _places(x.shape[1:-1], window, strides, dilations, pads)
    if any(map(any, pads)):
        padded, inside = _with_border(x.shape, pads, fill, x.dtype)
        inside[...] = x
        x = padded
    return _view(x, places, window, strides, dilations)


def _add_into(view: Array, windows: Array) -> None:
    """`view += windows`, where elements of `view` share memory.

    They do not within one window, nor at one tap of all windows: loop over whichever are fewer.
    """
    rank = (view.ndim - 2) // 2
    places, window = view.shape[1 : 1 + rank], view.shape[1 + rank : -1]
    if math.prod(places) < math.prod(window):
        for place in np.ndindex(places):
            view[:, *place] += windows[:, *place]
    else:
        for tap in np.ndindex(window):
            view[..., *tap, :] += windows[..., *tap, :]


@OverlapAdd.kernel
def _overlap_add_kernel(windows: Array, strides: Sizes, dilations: Sizes, pads: Pads, shape: Sizes) -> Array:
    windows, rank = widened(windows), len(strides)
    padded, inside = _with_border(shape, pads, 0, windows.dtype)
    places, window = windows.shape[1 : 1 + rank], windows.shape[1 + rank : -1]
    _add_into(_view(padded, places, window, strides, dilations), windows)
    return np.ascontiguousarray(inside)


def _chunks(windows: Array) -> Iterator[tuple[slice, ...]]:
    """Cuts unfolded windows into runs of whole examples or, if one is too large, of its rows."""
    if not windows.size:
        return
    batch, rows = windows.shape[:2]
    step = max(1, PATCH_ELEMENTS // math.prod(windows.shape[2:]))
    if step >= rows:
        yield from ((slice(first, first + step // rows),) for first in range(0, batch, step // rows))
    else:
        for example in range(batch):
            yield from ((slice(example, example + 1), slice(row, row + step)) for row in range(0, rows, step))


def _patches(windows: Array, filter_shape: Sizes) -> Array:
    """Unfolded windows as a matrix for each group: [groups, places, taps * channels in a group]."""
    taps, depth = math.prod(filter_shape[:-2]), filter_shape[-2]
    groups = windows.shape[-1] // depth
    by_group = np.moveaxis(windows.reshape(*windows.shape[:-1], groups, depth), -2, 0)
    return np.ascontiguousarray(by_group).reshape(groups, -1, taps * depth)


def _by_group(x: Array, groups: int) -> Array:
    """A filter or an output as [groups, everything else, output channels in a group]."""
    return np.ascontiguousarray(x.reshape(-1, groups, x.shape[-1] // groups).swapaxes(0, 1))


def _is_channelwise(filter_shape: Sizes, channels: int) -> bool:
    """Whether each channel has one filter to itself. Its matrices would be too thin for BLAS."""
    return filter_shape[-2:] == (1, channels)


def _subscripts(rank: int) -> tuple[str, str, str]:
    """For a channelwise `einsum`: the windows, the filter without its axis of 1, and the output."""
    places, taps = "xyz"[:rank], "ijk"[:rank]
    return f"n{places}{taps}c", f"{taps}c", f"n{places}c"


@Conv.kernel
def _conv_kernel(x: Array, filter: Array, **steps: Any) -> Array:
    windows = _unfold(widened(x), filter.shape[:-2], **steps)
    if _is_channelwise(filter.shape, x.shape[-1]):
        return np.einsum("{},{}->{}".format(*_subscripts(x.ndim - 2)), windows, widened(filter)[..., 0, :])
    weights = _by_group(widened(filter), x.shape[-1] // filter.shape[-2])
    result = np.empty((*windows.shape[: x.ndim - 1], filter.shape[-1]), windows.dtype)
    for chunk in _chunks(windows):
        products = _patches(windows[chunk], filter.shape) @ weights
        result[chunk] = products.swapaxes(0, 1).reshape(result[chunk].shape)
    return result


@ConvInputGrad.kernel
def _conv_input_grad_kernel(
    filter: Array, out_backprop: Array, strides: Sizes, dilations: Sizes, pads: Pads, shape: Sizes
) -> Array:
    cotangent, depth = widened(out_backprop), filter.shape[-2]
    groups = shape[-1] // depth
    weights = _by_group(widened(filter), groups).swapaxes(1, 2)
    padded, inside = _with_border(shape, pads, 0, cotangent.dtype)
    windows = _view(padded, cotangent.shape[1:-1], filter.shape[:-2], strides, dilations)
    for chunk in _chunks(windows):
        if _is_channelwise(filter.shape, shape[-1]):
            patches = cotangent[chunk][..., *(None for _ in strides), :] * widened(filter)[..., 0, :]
        else:
            patches = (
                (_by_group(cotangent[chunk], groups) @ weights).reshape(groups, -1, depth).swapaxes(0, 1)
            )
        _add_into(windows[chunk], patches.reshape(windows[chunk].shape))
    return np.ascontiguousarray(inside)


@ConvFilterGrad.kernel
def _conv_filter_grad_kernel(x: Array, out_backprop: Array, shape: Sizes, **steps: Any) -> Array:
    windows = _unfold(widened(x), shape[:-2], **steps)
    cotangent, groups = widened(out_backprop), x.shape[-1] // shape[-2]
    total = np.zeros((groups, math.prod(shape[:-1]), shape[-1] // groups), windows.dtype)
    for chunk in _chunks(windows):
        if _is_channelwise(shape, x.shape[-1]):
            sums = np.einsum(
                "{0},{2}->{1}".format(*_subscripts(x.ndim - 2)), windows[chunk], cotangent[chunk]
            )
            total += sums.reshape(-1, groups).T[..., None]
        else:
            total += _patches(windows[chunk], shape).swapaxes(1, 2) @ _by_group(cotangent[chunk], groups)
    return total.swapaxes(0, 1).reshape(shape)

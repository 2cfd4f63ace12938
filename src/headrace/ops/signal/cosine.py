"""Discrete cosine transforms, each through one real FFT."""

from __future__ import annotations

import math
from typing import Any

from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import float64
from headrace.core.tensor import Tensor
from headrace.ops import casts, comparison, creation, joining, shapes, unary
from headrace.ops.extents import Extent
from headrace.ops.signal import axes, fourier

_INVERSE_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}


def _weights(length: Extent, like: Tensor, is_ortho: bool, direction: int) -> Tensor:
    """The half-sample shift of each bin, times its scale."""
    bins, size = casts.cast(creation.range(length), float64), casts.cast(length, float64)
    angles = bins * (direction * math.pi / 2) / size
    scale: Any = 2.0 if direction < 0 else 2.0 * size
    if is_ortho:
        scale *= comparison.SelectV2(bins > 0.0, 2.0 * size, 4.0 * size) ** (0.5 * direction)
        scale = scale if direction < 0 else scale / (2.0 * size)
    parts = (casts.cast(scale * part(angles), like.dtype) for part in (unary.cos, unary.sin))
    return casts.complex(*parts)


def _second_type(x: Tensor, length: Extent, is_ortho: bool = False) -> Tensor:
    return casts.real(fourier.rfft(x, [2 * length])[..., :length] * _weights(length, x, is_ortho, -1))


def _transform(x: Tensor, kind: int, is_ortho: bool) -> Tensor:
    length = shapes.extent(x, -1)
    if kind == 1:
        return casts.real(fourier.rfft(joining.concat([x, x[..., -2:0:-1]], -1)))
    if kind == 2:
        return _second_type(x, length, is_ortho)
    if kind == 3:
        spectrum = casts.complex(x, creation.zeros_like(x)) * _weights(length, x, is_ortho, 1)
        return fourier.irfft(spectrum, [2 * length])[..., :length]
    odd_bins = _second_type(x, 2 * length)[..., 1::2]
    return odd_bins / unary.sqrt(casts.cast(2 * length, x.dtype)) if is_ortho else odd_bins


def dct(
    input: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    name: str | None = None,
) -> Tensor:
    """The cosine transform of `type` 1 to 4 over the last axis, first cut or padded to `n`."""
    if axis != -1:
        raise NotImplementedError(f"`axis` must be -1, not {axis}. Transpose that axis to the end.")
    if type not in _INVERSE_TYPE or norm not in (None, "ortho") or (type == 1 and norm):
        raise ValueError(
            f"`type` is 1 to 4, and `norm` None or (but for type 1) 'ortho', not {type}, {norm!r}."
        )
    x = convert_to_tensor(input)
    x = x if n is None else axes.fit_trailing(x, [axes.positive_extent(n, "n")])
    if type == 1 and x.shape[-1] in (0, 1):
        raise ValueError(f"Type 1 needs at least two samples, but the shape is {x.shape}.")
    return shapes.identity(_transform(x, type, norm is not None), name)


def idct(
    input: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    name: str | None = None,
) -> Tensor:
    """The inverse of `dct`. Without `norm="ortho"`, it is too large by about twice the length."""
    return dct(input, _INVERSE_TYPE.get(type, type), n, axis, norm, name)

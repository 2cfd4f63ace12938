"""Window functions."""

from __future__ import annotations

import math
from typing import Any

from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import as_dtype, float32
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, casts, comparison, creation, joining, scans, special, unary
from headrace.ops.extents import Extent
from headrace.ops.signal import axes


def _positions(window_length: Any, dtype: Any) -> tuple[Tensor, Extent]:
    """0, 1, ... in at least float32, and how many they are."""
    dtype = as_dtype(dtype)
    if not dtype.is_floating:
        raise ValueError(f"A window's dtype must be floating, not {dtype.name}.")
    length = axes.as_extent(window_length, "window_length")
    return casts.cast(creation.range(length), dtype if dtype.size >= 4 else float32), length


def _finished(window: Tensor, length: Extent, dtype: Any, name: str | None) -> Tensor:
    """A window of one sample, where the formulas divide by zero, is 1."""
    if not isinstance(length, int) or length == 1:
        window = comparison.SelectV2(comparison.equal(length, 1), 1.0, window)
    return casts.cast(window, dtype, name)


def _raised_cosine(window_length: Any, periodic: Any, dtype: Any, name: str | None, mean: float) -> Tensor:
    positions, length = _positions(window_length, dtype)
    extra = int(periodic) if isinstance(periodic, int) else casts.cast(periodic, "int32")
    period = length - 1 + extra * (1 - length % 2)  # as in TensorFlow, an odd window is always symmetric
    angles = 2 * math.pi * positions / casts.cast(period, positions.dtype)
    return _finished(mean - (1 - mean) * unary.cos(angles), length, dtype, name)


def hann_window(
    window_length: Any, periodic: Any = True, dtype: Any = float32, name: str | None = None
) -> Tensor:
    """The raised cosine that starts at 0. `periodic` affects only even lengths."""
    return _raised_cosine(window_length, periodic, dtype, name, 0.5)


def hamming_window(
    window_length: Any, periodic: Any = True, dtype: Any = float32, name: str | None = None
) -> Tensor:
    """The raised cosine that starts at 0.08. `periodic` affects only even lengths."""
    return _raised_cosine(window_length, periodic, dtype, name, 0.54)


def kaiser_window(
    window_length: Any, beta: Any = 12.0, dtype: Any = float32, name: str | None = None
) -> Tensor:
    """The Kaiser window, which narrows as `beta` grows."""
    positions, length = _positions(window_length, dtype)
    beta = casts.cast(convert_to_tensor(beta, dtype_hint=positions.dtype), positions.dtype)
    offsets = 2.0 * positions / casts.cast(length - 1, positions.dtype) - 1.0
    heights = beta * unary.sqrt(arithmetic.maximum(1.0 - offsets * offsets, 0.0))
    window = unary.exp(heights - beta) * special.bessel_i0e(heights) / special.bessel_i0e(beta)
    return _finished(window, length, dtype, name)


def kaiser_bessel_derived_window(
    window_length: Any, beta: Any = 12.0, dtype: Any = float32, name: str | None = None
) -> Tensor:
    """A window of even length with which `inverse_mdct` undoes `mdct`."""
    half = axes.as_extent(window_length, "window_length") // 2
    totals = scans.cumsum(kaiser_window(half + 1, beta, dtype))
    rising = unary.sqrt(totals[:-1] / totals[-1])
    return joining.concat([rising, rising[::-1]], 0, name)


def vorbis_window(window_length: Any, dtype: Any = float32, name: str | None = None) -> Tensor:
    """The power-complementary window of the Vorbis codec."""
    positions, length = _positions(window_length, dtype)
    sines = unary.sin(math.pi / casts.cast(length, positions.dtype) * (positions + 0.5))
    return casts.cast(unary.sin(math.pi / 2 * sines * sines), dtype, name)

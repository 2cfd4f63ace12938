"""Transforms of overlapping frames: the short-time Fourier transform and the modified cosine transform."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import float32, int32
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, casts, creation, joining, reductions, shapes
from headrace.ops.extents import Extent
from headrace.ops.signal import axes, cosine, fourier, frames, windows

Window = Callable[..., Any] | None


def enclosing_power_of_two(length: Extent) -> Extent:
    """The smallest power of two that is at least `length`."""
    if isinstance(length, int):
        return 1 << (length - 1).bit_length()
    return 2 ** reductions.reduce_sum(casts.cast(2 ** creation.range(31) < length, int32))


def _fft_length(given: Any, frame_length: Extent) -> Extent:
    return enclosing_power_of_two(frame_length) if given is None else axes.as_extent(given, "fft_length")


def _windowed(x: Tensor, window_fn: Window, length: Extent, otherwise: float = 1.0) -> Tensor:
    if window_fn is None:
        return x if otherwise == 1.0 else x * otherwise
    return x * window_fn(convert_to_tensor(length), dtype=x.dtype)


def stft(
    signals: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Window = windows.hann_window,
    pad_end: bool = False,
    name: str | None = None,
) -> Tensor:
    """The spectra [..., frames, fft_length // 2 + 1] of windowed frames.

    By default `fft_length` is the smallest power of two that holds a frame.
    """
    length = axes.positive_extent(frame_length, "frame_length")
    framed = _windowed(frames.frame(signals, length, frame_step, pad_end), window_fn, length)
    return fourier.rfft(framed, [_fft_length(fft_length, length)], name)


def inverse_stft(
    stfts: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Window = windows.hann_window,
    name: str | None = None,
) -> Tensor:
    """A signal from its spectra. It undoes `stft` when `window_fn` is from `inverse_stft_window_fn`."""
    length = axes.positive_extent(frame_length, "frame_length")
    framed = axes.fit_trailing(fourier.irfft(stfts, [_fft_length(fft_length, length)]), [length])
    return frames.overlap_and_add(_windowed(framed, window_fn, length), frame_step, name)


def inverse_stft_window_fn(
    frame_step: Any, forward_window_fn: Callable[..., Any] = windows.hann_window, name: str | None = None
) -> Callable[..., Tensor]:
    """The window function with which `inverse_stft` undoes an `stft` that used `forward_window_fn`."""

    def window_fn(frame_length: Any, dtype: Any = float32) -> Tensor:
        length, step = axes.as_extent(frame_length, "frame_length"), axes.as_extent(frame_step, "frame_step")
        forward = convert_to_tensor(forward_window_fn(convert_to_tensor(length), dtype=dtype))
        overlaps = frames.frame(forward * forward, step, step, pad_end=True)
        energy = joining.tile(reductions.reduce_sum(overlaps, 0), [-(-length // step)])
        return arithmetic.truediv(forward, energy[:length], name)

    return window_fn


def mdct(
    signals: Any,
    frame_length: Any,
    window_fn: Window = windows.vorbis_window,
    pad_end: bool = False,
    norm: str | None = None,
    name: str | None = None,
) -> Tensor:
    """The modified cosine transforms [..., frames, frame_length // 2] of frames that overlap by half."""
    length = axes.positive_extent(frame_length, "frame_length")
    if isinstance(length, int) and length % 4:
        raise ValueError(f"`frame_length` must be a multiple of 4, not {length}.")
    framed = _windowed(frames.frame(signals, length, length // 2, pad_end), window_fn, length, 0.5**0.5)
    a, b, c, d = joining.split(framed, 4, -1)
    folded = joining.concat([-c[..., ::-1] - d, a - b[..., ::-1]], -1)
    return cosine.dct(folded, 4, norm=norm, name=name)


def inverse_mdct(
    mdcts: Any, window_fn: Window = windows.vorbis_window, norm: str | None = None, name: str | None = None
) -> Tensor:
    """The signal whose `mdct` is given. Its first and last half frames are not recovered."""
    x = convert_to_tensor(mdcts)
    half, folded = shapes.extent(x, -1), cosine.dct(x, 4, norm=norm)
    first, second = joining.split(folded if norm else folded / casts.cast(2 * half, x.dtype), 2, -1)
    framed = joining.concat([second, -second[..., ::-1], -first[..., ::-1], -first], -1)
    return frames.overlap_and_add(_windowed(framed, window_fn, 2 * half, 0.5**0.5), half, name)

"""The mel scale, and cepstral coefficients."""

from __future__ import annotations

import math
from typing import Any

from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import as_dtype, float32, float64
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Op
from headrace.core.shape import Shape
from headrace.core.static import get_static_value
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, casts, creation, shapes, unary
from headrace.ops.signal import axes, cosine, spectral

# The two ops of speech models' front ends. They have no functions, only their places in tf.raw_ops.
AudioSpectrogram = Op(
    "AudioSpectrogram(input: float32) -> spectrogram: float32",
    attrs={"window_size": REQUIRED, "stride": REQUIRED, "magnitude_squared": False},
    differentiable=False,
)
Mfcc = Op(
    "Mfcc(spectrogram: float32, sample_rate: int32) -> output: float32",
    attrs={
        "upper_frequency_limit": 4000.0,
        "lower_frequency_limit": 20.0,
        "filterbank_channel_count": 40,
        "dct_coefficient_count": 13,
    },
    differentiable=False,
)

_QUIETEST_BAND = 1e-12


def _double(value: Any) -> Tensor:
    return casts.cast(convert_to_tensor(value, dtype_hint=float64), float64)


def _mels(hertz: Tensor) -> Tensor:
    return 1127.0 * unary.log1p(hertz / 700.0)


def linear_to_mel_weight_matrix(
    num_mel_bins: Any = 20,
    num_spectrogram_bins: Any = 129,
    sample_rate: Any = 8000,
    lower_edge_hertz: Any = 125.0,
    upper_edge_hertz: Any = 3800.0,
    dtype: Any = float32,
    name: str | None = None,
) -> Tensor:
    """Triangular filters [num_spectrogram_bins, num_mel_bins], evenly spaced on the HTK mel scale."""
    bands = axes.positive_extent(num_mel_bins, "num_mel_bins")
    bins = axes.positive_extent(num_spectrogram_bins, "num_spectrogram_bins")
    limits = _double(lower_edge_hertz), _double(upper_edge_hertz), _double(sample_rate) / 2.0
    low, high, nyquist = map(get_static_value, limits)
    if None not in (low, high) and not 0 <= low < high <= (math.inf if nyquist is None else nyquist):
        raise ValueError(
            f"The edges must rise from 0 or more to half the sample rate ({nyquist}) or less, "
            f"but are {low} and {high}."
        )
    if not as_dtype(dtype).is_floating:
        raise ValueError(f"`dtype` must be floating, not {as_dtype(dtype).name}.")
    start = _mels(limits[0])
    spacing = (_mels(limits[1]) - start) / _double(bands + 1)
    hertz = arithmetic.divide_no_nan(limits[2] * _double(creation.range(bins)), _double(bins - 1))
    distances = ((_mels(hertz) - start) / spacing)[:, None] - _double(creation.range(1, bands + 1))
    return casts.cast(arithmetic.maximum(1.0 - unary.abs(distances), 0.0), dtype, name)


def mfccs_from_log_mel_spectrograms(log_mel_spectrograms: Any, name: str | None = None) -> Tensor:
    """All the cepstral coefficients of the last axis, scaled as in HTK. Usually the first 13 are kept."""
    x = convert_to_tensor(log_mel_spectrograms)
    if x.shape[-1] == 0:
        raise ValueError(f"There must be at least one mel bin, but the shape is {x.shape}.")
    scale = unary.rsqrt(casts.cast(2 * shapes.extent(x, -1), x.dtype))
    return arithmetic.multiply(cosine.dct(x), scale, name)


@AudioSpectrogram.shape
def _spectrogram_shape(x: Tensor, window_size: int, stride: int, magnitude_squared: bool) -> Shape:
    if x.shape.rank not in (None, 2) or window_size < 2 or stride < 1:
        raise Invalid(
            "it takes [samples, channels], a window of 2 or more and a positive stride, "
            f"not {x.shape}, {window_size} and {stride}."
        )
    samples, channels = x._shape or (None, None)
    count = None if samples is None else max(1 + (samples - window_size) // stride, 0)
    return channels, count, spectral.enclosing_power_of_two(window_size) // 2 + 1


@AudioSpectrogram.composite
def _spectrogram(x: Tensor, window_size: int, stride: int, magnitude_squared: bool) -> Tensor:
    window = 0.5 - 0.5 * unary.cos(2 * math.pi / window_size * _double(creation.range(window_size)))
    spectra = spectral.stft(_double(shapes.transpose(x)), window_size, stride, None, lambda *_, dtype: window)
    magnitudes = unary.abs(spectra)
    return casts.cast(magnitudes * magnitudes if magnitude_squared else magnitudes, float32)


@Mfcc.shape
def _mfcc_shape(spectrogram: Tensor, sample_rate: Tensor, **attrs: Any) -> Shape:
    kept, bands = attrs["dct_coefficient_count"], attrs["filterbank_channel_count"]
    if spectrogram.shape.rank not in (None, 3) or not 1 <= kept <= bands:
        raise Invalid(
            "it takes [channels, frames, bins] and no more coefficients than filters, "
            f"not {spectrogram.shape}, {kept} and {bands}."
        )
    return (*(spectrogram._shape or (None, None))[:2], kept)


@Mfcc.composite
def _mfcc(spectrogram: Tensor, sample_rate: Tensor, **attrs: Any) -> Tensor:
    bins, low = shapes.extent(spectrogram, -1), attrs["lower_frequency_limit"]
    filters = linear_to_mel_weight_matrix(
        attrs["filterbank_channel_count"], bins, sample_rate, low, attrs["upper_frequency_limit"], float64
    )
    first = unary.floor(1.5 + low * 2.0 * _double(bins - 1) / _double(sample_rate))
    magnitudes = unary.sqrt(_double(spectrogram)) * _double(_double(creation.range(bins)) >= first)
    logs = unary.log(arithmetic.maximum(magnitudes @ filters, _QUIETEST_BAND))
    return casts.cast(mfccs_from_log_mel_spectrograms(logs)[..., : attrs["dct_coefficient_count"]], float32)

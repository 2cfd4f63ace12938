"""16-bit PCM audio in WAV files."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np

from headrace.core.errors import Invalid
from headrace.core.op import Op
from headrace.core.shape import Shape
from headrace.core.tensor import Array, Tensor

_DecodeWav = Op(
    "DecodeWav(contents: string) -> audio: float32, sample_rate: int32",
    attrs={"desired_channels": -1, "desired_samples": -1},
    differentiable=False,
)
EncodeWav = Op("EncodeWav(audio: float32, sample_rate: int32) -> contents: string", differentiable=False)

_CHUNK = struct.Struct("<4sI")  # name, size
_FORMAT = struct.Struct("<HHIIHH")  # encoding, channels, frames a second, bytes a second, frame size, bits
_PCM, _EXTENSIBLE = 1, 0xFFFE
_FULL_SCALE = 32768


class DecodeWav(NamedTuple):
    audio: Tensor
    sample_rate: Tensor


def _chunks(contents: bytes) -> tuple[memoryview, memoryview]:
    """The bodies of the format and data chunks."""
    if contents[:4] != b"RIFF" or contents[8:12] != b"WAVE":
        raise Invalid(f"this is not a WAV file: it starts with {contents[:12]!r}.")
    found, position = {}, 12
    while b"fmt " not in found or b"data" not in found:
        if position + _CHUNK.size > len(contents):
            raise Invalid("the WAV file ends before its format and data chunks.")
        name, size = _CHUNK.unpack_from(contents, position)
        position += _CHUNK.size
        if position + size > len(contents):
            raise Invalid(
                f"the WAV file is cut short: {name!r} has {len(contents) - position} of {size} bytes."
            )
        found[name] = memoryview(contents)[position : position + size]
        position += size + size % 2
    return found[b"fmt "], found[b"data"]


@_DecodeWav.shape
def _decode_shape(contents: Tensor, desired_channels: int, desired_samples: int) -> list[Shape]:
    if contents._shape not in (None, ()):
        raise Invalid(f"`contents` must be one string, but has shape {contents.shape}.")
    if min(desired_channels, desired_samples) < -1:
        raise Invalid(f"sizes must be -1 or more, not {desired_samples} and {desired_channels}.")
    return [tuple(None if size == -1 else size for size in (desired_samples, desired_channels)), ()]


@_DecodeWav.kernel
def _decode(contents: Array, desired_channels: int, desired_samples: int) -> list[Any]:
    header, data = _chunks(contents.item())
    if len(header) < _FORMAT.size:
        raise Invalid(f"the WAV file's format chunk has only {len(header)} bytes.")
    encoding, channels, rate, _, frame_size, bits = _FORMAT.unpack_from(header)
    if encoding == _EXTENSIBLE:
        encoding = int.from_bytes(header[24:26], "little")
    if encoding != _PCM or bits != 16:
        raise Invalid(
            f"only 16-bit PCM is read, but this has {bits} bits in encoding {encoding}. Convert it."
        )
    if not channels or frame_size != 2 * channels:
        raise Invalid(f"the WAV file is damaged: it has {channels} channels in frames of {frame_size} bytes.")
    if rate >= 2**31:
        raise Invalid(f"the WAV file is damaged: it claims {rate} samples a second.")
    samples = np.frombuffer(data, "<i2", len(data) // frame_size * channels).reshape(-1, channels)
    if desired_samples != -1:
        samples = np.pad(samples[:desired_samples], [(0, max(desired_samples - len(samples), 0)), (0, 0)])
    if desired_channels not in (-1, channels):
        samples = samples.take(np.minimum(np.arange(desired_channels), channels - 1), axis=1)
    return [samples * np.float32(1 / _FULL_SCALE), rate]


@EncodeWav.shape
def _encode_shape(audio: Tensor, sample_rate: Tensor) -> Shape:
    if audio.shape.rank not in (None, 2) or sample_rate._shape not in (None, ()):
        raise Invalid(
            f"it takes [samples, channels] and a scalar, not {audio.shape} and {sample_rate.shape}."
        )
    return ()


@EncodeWav.kernel
def _encode(audio: Array, sample_rate: Array) -> Array:
    rate, channels, size = int(sample_rate), audio.shape[1], 2 * audio.size
    if not (0 < channels < 2**15 and 0 < 2 * channels * rate < 2**32 and size < 2**32 - 36):
        raise Invalid(f"a WAV file cannot hold audio of shape {audio.shape} at {rate} samples a second.")
    doubled = np.clip(audio * (2 * _FULL_SCALE), -2 * _FULL_SCALE, 2 * _FULL_SCALE - 2)
    doubled[np.isnan(doubled)] = 0
    halves = doubled.astype(np.int32)
    samples = ((halves + (halves > 0)) >> 1).astype("<i2")  # ties round away from zero
    parts = [
        _CHUNK.pack(b"RIFF", 36 + size) + b"WAVE",
        _CHUNK.pack(b"fmt ", _FORMAT.size),
        _FORMAT.pack(_PCM, channels, rate, 2 * channels * rate, 2 * channels, 16),
        _CHUNK.pack(b"data", size),
        samples.tobytes(),
    ]
    return np.array(b"".join(parts), object)


def decode_wav(
    contents: Any, desired_channels: int = -1, desired_samples: int = -1, name: str | None = None
) -> DecodeWav:
    """A WAV file's audio [samples, channels] in [-1, 1), and its sample rate.

    Missing samples are zeros, and missing channels repeat the last.
    """
    sizes = {"desired_channels": int(desired_channels), "desired_samples": int(desired_samples)}
    return DecodeWav(*_DecodeWav(contents, name=name, **sizes))


def encode_wav(audio: Any, sample_rate: Any, name: str | None = None) -> Tensor:
    """The 16-bit WAV file of audio [samples, channels], which is clipped to [-1, 1]."""
    return EncodeWav(audio, sample_rate, name=name)

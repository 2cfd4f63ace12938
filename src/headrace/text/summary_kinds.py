"""Scalars, histograms, text, images and audio, as the tensors that TensorBoard's dashboards expect."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.errors import Invalid
from headrace.core.shape import Shape
from headrace.core.tensor import Array, EagerTensor, Tensor
from headrace.ops import casts, shapes
from headrace.text import summary
from headrace.text.kernels import host_op, objects
from headrace.wire import protos

Histogram = host_op("_Histogram(data: T, buckets: int32) -> table: float64", T=dtypes.REAL | dtypes.BOOL)
ImageSummary = host_op("_Images(data: T, limit: int32) -> encoded: string", T=dtypes.REAL)
AudioSummary = host_op("_Audio(data: float32, rate: int32, limit: int32) -> encoded: string")
Histogram.shape(lambda data, buckets: (None, 3))

_DEFAULT_BUCKETS = 30
_AUDIO_IS_WAV = b"\x10\x0b"  # the audio dashboard's own message


@Histogram.kernel
def _histogram_kernel(data: Array, buckets: Array) -> Array:
    count = max(int(buckets), 0)
    values = data.astype(np.float64).ravel()
    values = values[np.isfinite(values)]
    if not values.size or not count:
        return np.zeros((count, 3))
    low, high = values.min(), values.max()
    positions = np.full(values.shape, count) if low == high else (values - low) / ((high - low) / count)
    counts = np.bincount(np.fmin(positions, count - 1).astype(np.intp), minlength=count)
    edges = np.linspace(low, high, count + 1)
    return np.stack([edges[:-1], edges[1:], counts], 1)


def _first(data: Array, limit: Array) -> Array:
    if limit < 0:
        raise Invalid(f"`max_outputs` cannot be {limit}.")
    return data[: int(limit)]


@ImageSummary.shape
def _images_shape(data: Tensor, limit: Tensor) -> Shape:
    shape = data._shape
    if shape is not None and (len(shape) != 4 or shape[3] not in (None, 1, 2, 3, 4)):
        raise Invalid(
            f"images must have the shape [count, height, width, 1 to 4 channels], not {data.shape}."
        )
    return (None,)


def _as_bytes(images: Array) -> Array:
    """Floats run from 0 to 1, and integers over their whole positive range."""
    if images.dtype.kind in "iu":
        scaled = images * (256 / (np.iinfo(images.dtype).max + 1))
    else:
        scaled = np.nan_to_num(images.astype(np.float32) * np.float32(255.5))
    return np.clip(scaled, 0, 255).astype(np.uint8)


@ImageSummary.kernel
def _images_kernel(data: Array, limit: Array) -> Array:
    from headrace.ops.image.formats import png

    if 0 in data.shape[1:]:
        raise Invalid(f"an image cannot be empty, but the shape is {data.shape}.")
    files = [png.encode(pixels, compression=-1) for pixels in _as_bytes(_first(data, limit))]
    return objects([b"%d" % data.shape[2], b"%d" % data.shape[1], *files])


@AudioSummary.shape
def _audio_shape(data: Tensor, rate: Tensor, limit: Tensor) -> Shape:
    if data.ndim not in (None, 3):
        raise Invalid(f"audio must have the shape [clips, frames, channels], not {data.shape}.")
    return None, 2


@AudioSummary.kernel
def _audio_kernel(data: Array, rate: Array, limit: Array) -> Array:
    from headrace.ops.signal.wav import EncodeWav

    clips = [
        [EagerTensor(clip, dtypes.float32), EagerTensor(rate, dtypes.int32)] for clip in _first(data, limit)
    ]
    files = [EncodeWav.run(inputs, {})[0].numpy() for inputs in clips]
    return objects([part for file in files for part in (file, b"")], (-1, 2))  # each has an empty label


def _write(
    plugin: str,
    name: str,
    make: Callable[[], Tensor],
    step: Any,
    description: str | None,
    content: bytes = b"",
) -> Tensor:
    plugin_data = {"plugin_name": plugin, "content": content}
    metadata = protos.SummaryMetadata(plugin_data=plugin_data, summary_description=description)
    with summary.summary_scope(name, f"{plugin.removesuffix('s')}_summary") as (tag, _):
        return summary.write(tag, make, step, metadata)


def _int32(value: Any) -> Tensor:
    return casts.cast(value, dtypes.int32)


def scalar(name: str, data: Any, step: Any = None, description: str | None = None) -> Tensor:
    """Record a number. Gives whether it was recorded."""
    data = convert_to_tensor(data)
    if data.ndim:
        raise ValueError(
            f"The summary {name!r} must be a scalar, but has shape {data.shape}. Try tf.reduce_mean."
        )
    return _write(
        "scalars", name, lambda: shapes.ensure_shape(casts.cast(data, dtypes.float32), []), step, description
    )


def histogram(
    name: str, data: Any, step: Any = None, buckets: Any = None, description: str | None = None
) -> Tensor:
    """Record how the finite values of `data` fall into buckets of equal width: 30 by default."""
    count = _DEFAULT_BUCKETS if buckets is None else buckets
    return _write("histograms", name, lambda: Histogram(data, _int32(count)), step, description)


def text(name: str, data: Any, step: Any = None, description: str | None = None) -> Tensor:
    """Record Markdown text, or a table of it."""
    data = convert_to_tensor(data)
    if data.dtype is not dtypes.string:
        raise TypeError(
            f"The summary {name!r} must be text, not {data.dtype.name}. Try tf.strings.as_string."
        )
    return _write("text", name, lambda: data, step, description)


def _of_rank(data: Any, rank: int, name: str, axes: str) -> Tensor:
    data = convert_to_tensor(data)
    if data.ndim not in (None, rank):
        raise ValueError(f"The summary {name!r} must have the shape {axes}, not {data.shape}.")
    return data


def image(
    name: str, data: Any, step: Any = None, max_outputs: Any = 3, description: str | None = None
) -> Tensor:
    """Record the first images of a batch [count, height, width, channels]. Floats run from 0 to 1."""

    def make() -> Tensor:
        return ImageSummary(_of_rank(data, 4, name, "[count, height, width, channels]"), _int32(max_outputs))

    return _write("images", name, make, step, description)


def audio(
    name: str,
    data: Any,
    sample_rate: Any,
    step: Any = None,
    max_outputs: Any = 3,
    encoding: str | None = None,
    description: str | None = None,
) -> Tensor:
    """Record the first clips of a batch [clips, frames, channels], whose samples run from -1 to 1."""
    if encoding not in (None, "wav"):
        raise ValueError(f"The only audio encoding is 'wav', not {encoding!r}.")

    def make() -> Tensor:
        clips = casts.cast(_of_rank(data, 3, name, "[clips, frames, channels]"), dtypes.float32)
        return AudioSummary(clips, _int32(sample_rate), _int32(max_outputs))

    return _write("audio", name, make, step, description, _AUDIO_IS_WAV)

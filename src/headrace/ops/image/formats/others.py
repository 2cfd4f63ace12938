"""GIF, WebP and BMP, through Pillow."""

from __future__ import annotations

import contextlib
import io
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace.core.errors import Invalid
from headrace.core.tensor import Array
from headrace.ops.image.formats import check_size


@contextlib.contextmanager
def _reading(kind: str) -> Iterator[None]:
    from PIL import Image

    try:
        yield
    except Invalid:
        raise
    except (
        OSError,
        SyntaxError,
        ValueError,
        EOFError,
        IndexError,
        struct.error,
        Image.DecompressionBombError,
    ) as error:
        raise Invalid(f"this {kind} file is damaged: {error}.") from None


def _frames(kind: str, image: Any, mode: str, first_only: bool) -> Iterator[Array]:
    count = 1 if first_only else image.n_frames
    for number in range(count):
        image.seek(number)
        check_size(kind, image.height, image.width, count)
        yield np.asarray(image.convert(mode))


def decode_gif(data: bytes, channels: int, first_only: bool) -> Array:
    """[frames, height, width, 3]. What is transparent shows the frame before, or black."""
    from PIL import GifImagePlugin

    if channels not in (0, 3):
        raise Invalid(f"a GIF file decodes to 3 channels, not {channels}.")
    with _reading("GIF"):
        check_size("GIF", int.from_bytes(data[8:10], "little"), int.from_bytes(data[6:8], "little"))
        frames: list[Array] = []
        for frame in _frames("GIF", GifImagePlugin.GifImageFile(io.BytesIO(data)), "RGBA", first_only):
            frames.append(np.where(frame[..., 3:], frame[..., :3], frames[-1] if frames else 0))
        return np.stack(frames)


def decode_webp(data: bytes, channels: int, first_only: bool) -> Array:
    """[frames, height, width, 3 or 4]."""
    from PIL import WebPImagePlugin

    if channels == 1:
        raise Invalid("a WebP file decodes to 3 or 4 channels, not 1. Use tf.image.rgb_to_grayscale.")
    with _reading("WebP"):
        image = WebPImagePlugin.WebPImageFile(io.BytesIO(data))
        mode = {3: "RGB", 4: "RGBA"}.get(channels, "RGBA" if image.is_animated else image.mode)
        return np.stack(list(_frames("WebP", image, mode, first_only)))


def decode_bmp(data: bytes, channels: int) -> Array:
    """[height, width, channels]. A palette is looked up."""
    from PIL import BmpImagePlugin

    with _reading("BMP"):
        image = BmpImagePlugin.BmpImageFile(io.BytesIO(data))
        check_size("BMP", image.height, image.width)
        (start,), (bits,) = struct.unpack_from("<I", data, 10), struct.unpack_from("<H", data, 28)
        if bits == 32 and image.mode == "RGB" and channels in (0, 4):  # the fourth byte counts as alpha
            stored = np.frombuffer(data, np.uint8, image.height * image.width * 4, start)
            direction = -1 if struct.unpack_from("<i", data, 22)[0] > 0 else 1
            return stored.reshape(image.height, image.width, 4)[::direction].take([2, 1, 0, 3], 2)
        channels = channels or {"1": 1, "L": 1, "RGBA": 4}.get(image.mode, 3)
        return np.atleast_3d(np.asarray(image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])))

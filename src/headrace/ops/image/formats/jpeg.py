"""JPEG, on libjpeg-turbo: simplejpeg has TensorFlow's settings for reading, and Pillow those for writing."""

from __future__ import annotations

import functools
import io
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from headrace.core.errors import Invalid
from headrace.core.tensor import Array
from headrace.ops.image.formats import check_size

SIGNATURE = b"\xff\xd8\xff"
LONGEST_SIDE = 65500
_END = b"\xff\xd9"
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SCAN, _ADOBE = 0xDA, 0xEE
_DENSITY = slice(13, 18)  # within the JFIF segment that a new file starts with
_AFTER_JFIF = 20
_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"


class Header(NamedTuple):
    height: int
    width: int
    channels: int
    is_adobe: bool  # then CMYK is stored inverted
    scan_start: int
    segments: list[slice]  # some writers leave stray bytes between them


def read_header(data: bytes) -> Header:
    """What the segments before the pixels say. Those of an embedded thumbnail are skipped."""
    frame, is_adobe, start = None, False, 2 if data.startswith(SIGNATURE) else len(data)
    segments = [slice(0, 2)]
    while 0 <= (start := data.find(b"\xff", start)) <= len(data) - 10:
        marker = data[start + 1]
        if marker in (0, 1, 0xFF) or 0xD0 <= marker <= 0xD9:  # padding, or a marker with no contents
            start += 1
            continue
        if marker in _FRAME_MARKERS:
            frame = struct.unpack_from(">HHB", data, start + 5)
        elif marker == _SCAN and frame is not None:
            return Header(frame[0], frame[1], frame[2], is_adobe, start, [*segments, slice(start, None)])
        is_adobe |= marker == _ADOBE and data.startswith(b"Adobe", start + 4)
        segments.append(slice(start, start + 2 + int.from_bytes(data[start + 2 : start + 4])))
        start = segments[-1].stop
    raise Invalid(f"these {len(data)} bytes do not begin with a whole JPEG header.")


def _from_cmyk(inks: Array, is_adobe: bool, channels: int) -> Array:
    light = (inks if is_adobe else 255 - inks).astype(np.uint16)
    rgb = (light[..., :3] * light[..., 3:] // 255).astype(np.uint8)
    return rgb if channels == 3 else np.rint(rgb @ [[0.299], [0.587], [0.114]]).astype(np.uint8)


def _with_pillow(data: bytes, space: str, ratio: int) -> Array:
    from PIL import JpegImagePlugin

    image: Any = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    mode, (width, height) = "L" if space == "GRAY" else space, image.size
    image.draft(mode, (max(1, width // ratio), max(1, height // ratio)))
    size = -(-width // ratio), -(-height // ratio)
    pixels = np.atleast_3d(np.asarray(image.convert(mode).resize(size)))
    return 255 - pixels if space == "CMYK" else pixels


def _intact_rows(data: bytes, complete: Callable[[bytes], Array], acceptable_fraction: float) -> Array:
    """What a file that is cut off still holds, and then black."""
    if acceptable_fraction < 1:
        # A row is intact if it does not depend on what follows the cut.
        pixels, other = complete(data + _END), complete(data + b"\x55" * 64 + _END)
        intact = np.logical_and.accumulate((pixels == other).all((1, 2)))
        if intact.mean() >= acceptable_fraction:
            return pixels * intact[:, None, None]
    raise Invalid(
        f"this JPEG file is cut off after {len(data)} bytes. "
        "tf.io.decode_jpeg(..., try_recover_truncated=True) reads what there is."
    )


def decode(
    data: bytes,
    channels: int,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
) -> Array:
    """The pixels as they are stored: an EXIF orientation is not applied."""
    import simplejpeg

    header = read_header(data)
    channels = channels or min(header.channels, 3)
    if channels not in (1, 3):
        raise Invalid(f"a JPEG file decodes to 1 or 3 channels, not {channels}.")
    height, width = -(-header.height // ratio), -(-header.width // ratio)
    check_size("JPEG", height, width, header.channels)
    if data.rfind(_END, header.scan_start) < 0:
        complete = functools.partial(
            decode, channels=channels, ratio=ratio, fancy_upscaling=fancy_upscaling, dct_method=dct_method
        )
        return (
            complete(data + _END)
            if try_recover_truncated
            else _intact_rows(data, complete, acceptable_fraction)
        )
    if sum(part.stop - part.start for part in header.segments[:-1]) < header.scan_start:
        data = b"".join(data[part] for part in header.segments)
    space = "CMYK" if header.channels == 4 else "GRAY" if channels == 1 else "RGB"
    options = {"fastdct": dct_method != "INTEGER_ACCURATE", "fastupsample": not fancy_upscaling}
    smallest = {"min_height": height, "min_width": width} if ratio > 1 else {}
    try:
        try:
            pixels = simplejpeg.decode_jpeg(data, space, strict=False, **options, **smallest)
        except ValueError:  # among other things, for rare kinds of subsampling
            pixels = _with_pillow(data, space, ratio)
    except (OSError, SyntaxError, ValueError) as error:
        raise Invalid(f"this JPEG file is damaged: {error}.") from None
    return _from_cmyk(pixels, header.is_adobe, channels) if space == "CMYK" else pixels


def encode(
    pixels: Array,
    quality: int,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str | bytes = "",
) -> bytes:
    """A file of uint8 [height, width, 1 or 3]."""
    from PIL import Image

    file, is_grey = io.BytesIO(), pixels.shape[2] == 1
    Image.fromarray(pixels[..., 0] if is_grey else pixels).save(
        file,
        "JPEG",
        quality=quality,
        progressive=progressive,
        optimize=optimize_size,
        subsampling="4:2:0" if chroma_downsampling and not is_grey else "4:4:4",
    )
    data = bytearray(file.getvalue())
    data[_DENSITY] = (
        (1 if density_unit == "in" else 2).to_bytes() + x_density.to_bytes(2) + y_density.to_bytes(2)
    )
    if xmp_metadata:
        packet = _XMP_PREFIX + (xmp_metadata.encode() if isinstance(xmp_metadata, str) else xmp_metadata)
        if len(packet) > 65533:
            raise Invalid(f"`xmp_metadata` of {len(xmp_metadata)} bytes does not fit in a JPEG segment.")
        data[_AFTER_JFIF:_AFTER_JFIF] = b"\xff\xe1" + (len(packet) + 2).to_bytes(2) + packet
    return bytes(data)

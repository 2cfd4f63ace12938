"""PNG. Chunks are read here, so that 16 bits survive and damage is noticed. Pillow undoes the filters."""

from __future__ import annotations

import struct
import zlib
from typing import NamedTuple

import numpy as np

from headrace.core.errors import Invalid
from headrace.core.tensor import Array
from headrace.ops.image.formats import check_size

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_CHANNELS = {_GREY: 1, _GREY_ALPHA: 2, _RGB: 3, _RGBA: 4, _PALETTE: 1}
_MODES_BY_BYTES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_LUMA = np.array([9797, 19234, 3737], np.uint32)  # in 32768ths
# Each interlacing pass's first row and column, and its steps.
_PASSES = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]


class _Header(NamedTuple):
    width: int
    height: int
    bits: int
    colour: int
    compression: int
    filtering: int
    interlaced: int

    def is_valid(self) -> bool:
        depths = {_GREY: (1, 2, 4, 8, 16), _PALETTE: (1, 2, 4, 8)}.get(self.colour, (8, 16))
        methods_known = self.compression == self.filtering == 0 and self.interlaced <= 1
        return self.colour in _CHANNELS and self.bits in depths and methods_known

    def filtered_bytes(self) -> int:
        total = 0
        for top, left, down, across in _PASSES if self.interlaced else [(0, 0, 1, 1)]:
            if columns := len(range(left, self.width, across)):
                row = 1 + (columns * _CHANNELS[self.colour] * self.bits + 7) // 8
                total += row * len(range(top, self.height, down))
        return total


def _damaged(how: object) -> Invalid:
    return Invalid(f"this PNG file is damaged: {how}.")


def _chunks(data: bytes) -> dict[bytes, bytes]:
    """The contents of the chunks that bear on the pixels."""
    found: dict[bytes, list[memoryview]] = {b"IHDR": [], b"PLTE": [], b"tRNS": [], b"IDAT": []}
    view, start, kind = memoryview(data), len(SIGNATURE), b""
    while kind != b"IEND":
        end = start + 8 + int.from_bytes(view[start : start + 4])
        if end + 4 > len(data):
            raise _damaged(f"it is cut off after {len(data)} bytes")
        kind = data[start + 4 : start + 8]
        if kind in found:
            if zlib.crc32(view[start + 4 : end]) == int.from_bytes(view[end : end + 4]):
                found[kind].append(view[start + 8 : end])
            elif kind != b"tRNS":  # which is optional
                raise _damaged(f"the checksum of the {kind.decode()} chunk at byte {start} is wrong")
        start = end + 4
    return {kind: b"".join(parts) for kind, parts in found.items()}


def _samples(header: _Header, compressed: bytes) -> Array:
    """The numbers that the file holds, as [height, width, channels]."""
    from PIL import Image

    # Pillow would fill in missing rows, so the rows are counted here and handed on uncompressed.
    rows = zlib.decompressobj().decompress(compressed, header.filtered_bytes())
    if len(rows) < header.filtered_bytes():
        raise _damaged("it holds fewer pixels than its header claims")
    stored = zlib.compress(rows, 0)

    def unfiltered(mode: str, packing: str) -> Array:
        image = Image.frombytes(mode, header[:2], stored, "zip", packing, header.interlaced)
        return np.frombuffer(image.tobytes(), np.uint8).reshape(header.height, header.width, -1)

    if header.bits < 8:
        return unfiltered("P", f"P;{header.bits}")
    if mode := _MODES_BY_BYTES.get(_CHANNELS[header.colour] * header.bits // 8):
        raw = unfiltered(mode, mode)
        return raw if header.bits == 8 else raw.view(">u2").astype(np.uint16)
    mode = _MODES_BY_BYTES[_CHANNELS[header.colour]]  # Pillow keeps one byte of two, so ask for each
    return unfiltered(mode, f"{mode};16B").astype(np.uint16) << 8 | unfiltered(mode, f"{mode};16L")


def _palette(colours: bytes, opacities: bytes) -> Array:
    if not colours or len(colours) % 3 or len(colours) > 768:
        raise _damaged("its palette is missing or malformed")
    table = np.frombuffer(colours.ljust(768, b"\0"), np.uint8).reshape(256, 3)
    if not opacities:
        return table
    return np.column_stack([table, np.frombuffer(opacities.ljust(256, b"\xff"), np.uint8, 256)])


def _with_channels(pixels: Array, channels: int, transparent: Array) -> Array:
    """Grey or colour, with or without alpha, as asked. `transparent` is a colour, or is empty."""
    depth, opaque = pixels.shape[2], np.iinfo(pixels.dtype).max
    if channels in (0, depth):
        return pixels
    colour = pixels[..., : 1 if depth < 3 else 3]
    if channels == 1:
        rounding = 16384 * (pixels.itemsize == 2)
        return colour if depth < 3 else ((colour @ _LUMA + rounding) >> 15).astype(pixels.dtype)[..., None]
    result = np.full((*pixels.shape[:2], channels), opaque, pixels.dtype)
    for channel in range(3):
        result[..., channel] = colour[..., channel % colour.shape[2]]
    if channels == 4 and depth == 2:
        result[..., 3] = pixels[..., 1]
    elif channels == 4 and len(transparent) == depth:
        result[(colour == transparent).all(-1), 3] = 0
    return result


def decode(data: bytes, channels: int) -> Array:
    """The pixels, as uint16 if the file has 16 bits and else as uint8."""
    chunks = _chunks(data)
    header = _Header(*struct.unpack(">IIBBBBB", chunks[b"IHDR"])) if len(chunks[b"IHDR"]) == 13 else None
    if header is None or not header.is_valid():
        raise _damaged("its header is missing or malformed")
    check_size("PNG", header.height, header.width)
    try:
        pixels = _samples(header, chunks[b"IDAT"])
    except (zlib.error, ValueError) as error:
        raise _damaged(error) from None
    transparent = np.frombuffer(chunks[b"tRNS"], ">u2", len(chunks[b"tRNS"]) // 2)
    if header.colour == _PALETTE:
        pixels, transparent = (
            _palette(chunks[b"PLTE"], chunks[b"tRNS"]).take(pixels[..., 0], 0),
            transparent[:0],
        )
    elif header.bits < 8:
        level = 255 // (2**header.bits - 1)
        pixels, transparent = pixels * level, transparent * level
    return _with_channels(pixels, channels, transparent)


def _chunk(kind: bytes, body: bytes) -> bytes:
    return len(body).to_bytes(4) + kind + body + zlib.crc32(body, zlib.crc32(kind)).to_bytes(4)


def encode(pixels: Array, compression: int) -> bytes:
    """A file of uint8 or uint16 [height, width, 1 to 4]."""
    height, width, depth = pixels.shape
    rows = np.ascontiguousarray(pixels, f">u{pixels.itemsize}").view(np.uint8).reshape(height, -1)
    step = depth * pixels.itemsize
    left, above = np.zeros_like(rows), np.zeros_like(rows)
    left[:, step:], above[1:] = rows[:, :-step], rows[:-1]
    # Each row takes whichever of the first four filters leaves the smallest differences.
    filtered = np.stack([rows, rows - left, rows - above, rows - (left & above) - ((left ^ above) >> 1)])
    best = np.minimum(filtered, -filtered).sum(2, np.uint32).argmin(0).astype(np.uint8)
    body = np.column_stack([best, filtered[best, np.arange(height)]])
    packer = zlib.compressobj(compression, strategy=zlib.Z_FILTERED)
    colour = (_GREY, _GREY_ALPHA, _RGB, _RGBA)[depth - 1]
    header = struct.pack(">IIBBBBB", width, height, 8 * pixels.itemsize, colour, 0, 0, 0)
    packed = packer.compress(body.tobytes()) + packer.flush()
    return SIGNATURE + _chunk(b"IHDR", header) + _chunk(b"IDAT", packed) + _chunk(b"IEND", b"")

"""A checkpoint's index: sorted keys and values in LevelDB's table format. Damage raises ValueError."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator

from google_crc32c import value as crc32c

from headrace.wire.records import mask

_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER = 48  # bytes: the places of two blocks, padding and the magic number
_TRAILER = 5  # bytes after a block: its compression and its checksum
_PLAIN, _SNAPPY = 0, 1
_MOST_SNAPPY_GROWTH = 32  # its longest copy makes 64 bytes from 3
_BLOCK_SIZE = 1 << 18

Pair = tuple[bytes, bytes]


def varint(number: int) -> bytes:
    """A natural number in groups of seven bits, lowest first."""
    groups = bytearray()
    while number >= 0x80:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    groups.append(number)
    return bytes(groups)


def read_varints(data: bytes, position: int, count: int) -> tuple[list[int], int]:
    """The `count` numbers at `position`, and the position after them."""
    numbers: list[int] = []
    number = shift = 0
    while len(numbers) < count:
        if position >= len(data) or shift > 63:
            raise ValueError("a number in it has no end")
        byte = data[position]
        position += 1
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            numbers.append(number)
            number = shift = 0
    return numbers, position


def _block_at(table: bytes, offset: int, size: int) -> bytes:
    end = offset + size
    if end + _TRAILER > len(table):
        raise ValueError("a block lies past its end")
    if mask(crc32c(table[offset : end + 1])) != struct.unpack_from("<I", table, end + 1)[0]:
        raise ValueError(f"the block at byte {offset} fails its checksum")
    block = table[offset:end]
    if table[end] == _PLAIN:
        return block
    if table[end] != _SNAPPY or read_varints(block, 0, 1)[0][0] > size * _MOST_SNAPPY_GROWTH:
        raise ValueError(f"the block at byte {offset} has an unknown compression")
    import cramjam

    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise ValueError(str(error)) from None


def _pairs(block: bytes) -> Iterator[Pair]:
    restarts = int.from_bytes(block[-4:], "little")
    position, end, key = 0, len(block) - 4 * (restarts + 1), b""
    while position != end:
        (shared, own, size), start = read_varints(block, position, 3)
        position = start + own + size
        if position > end or shared > len(key):
            raise ValueError("an entry does not fit in its block")
        key = key[:shared] + block[start : start + own]
        yield key, block[start + own : position]


def decode(table: bytes) -> dict[bytes, bytes]:
    """All that a table holds."""
    if len(table) < _FOOTER or not table.endswith(_MAGIC):
        raise ValueError("it is cut short, or is not a checkpoint's index")
    (_, _, *index), _ = read_varints(table, len(table) - _FOOTER, 4)
    found: dict[bytes, bytes] = {}
    reached = 0
    for _, place in _pairs(_block_at(table, *index)):
        (offset, size), _ = read_varints(place, 0, 2)
        if offset < reached:
            raise ValueError("its blocks overlap")
        reached = offset + size
        found.update(_pairs(_block_at(table, offset, size)))
    return found


def _add_block(table: bytearray, pairs: Iterable[Pair]) -> bytes:
    """Append a block whose keys are all spelled in full, and return its place."""
    block, restarts = bytearray(), []
    for key, value in pairs:
        restarts.append(len(block))
        block += b"\0" + varint(len(key)) + varint(len(value)) + key + value
    restarts = restarts or [0]
    block += struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
    place = varint(len(table)) + varint(len(block))
    block.append(_PLAIN)
    table += block + struct.pack("<I", mask(crc32c(bytes(block))))
    return place


def encode(entries: dict[bytes, bytes]) -> bytes:
    """A table that holds `entries`."""
    groups: list[list[Pair]] = []
    size = _BLOCK_SIZE
    for key in sorted(entries):
        if size >= _BLOCK_SIZE:
            groups.append([])
            size = 0
        groups[-1].append((key, entries[key]))
        size += len(key) + len(entries[key])
    table = bytearray()
    index = [(group[-1][0], _add_block(table, group)) for group in groups]
    places = _add_block(table, []) + _add_block(table, index)
    return bytes(table) + places.ljust(_FOOTER - len(_MAGIC), b"\0") + _MAGIC

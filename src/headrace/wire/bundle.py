"""Reads tensor bundles, the files of a checkpoint: `PREFIX.index` and its `PREFIX.data-*` shards."""

from __future__ import annotations

import contextlib
import math
import struct
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from google_crc32c import extend as extend_crc

from headrace.core import dtypes, errors
from headrace.core.dtypes import DType
from headrace.core.tensor import Array, EagerTensor
from headrace.wire import bundle_table, files
from headrace.wire.bundle_protos import BundleEntryProto, BundleHeaderProto
from headrace.wire.records import mask

CHUNK = 1 << 20  # bytes: few enough to be still in the cache for their checksum
VERSION = 1
_DTYPES = {dtype.as_datatype_enum: dtype for dtype in dtypes.ANY}
_QUANTIZED = {11: dtypes.int8, 12: dtypes.uint8, 13: dtypes.int32, 15: dtypes.int16, 16: dtypes.uint16}
_SLICE = b"\0"  # begins the key of a part of a tensor


def shard_path(prefix: str, shard: int, count: int) -> str:
    """The name of one of `count` data files."""
    return f"{prefix}.data-{shard:05d}-of-{count:05d}"


def lengths_checksum(lengths: list[int]) -> tuple[bytes, int]:
    """The checksum that follows a string tensor's lengths, and the tensor's running CRC after it."""
    crc = extend_crc(0, np.array(lengths, np.uint64).astype("<u4").tobytes())
    checksum = struct.pack("<I", mask(crc))
    return checksum, extend_crc(crc, checksum)


def as_octets(array: Array) -> Array:
    """The memory of a contiguous array."""
    return array.reshape(-1).view(np.uint8)


def _ordered(number: int) -> bytes:
    """An integer as bytes that sort as it does. They open with a one bit for each byte."""
    size = max(number, ~number).bit_length() // 7 + 1
    return ((number % 256**size) ^ ((2**size - 1) << 7 * size)).to_bytes(size, "big")


def _slice_key(name: str, extents: Any) -> bytes:
    rank = bytes([1, len(extents)]) if extents else b"\0"
    spans = [
        _ordered(each.start) + _ordered(each.length if each.HasField("length") else -1) for each in extents
    ]
    return b"".join([_SLICE, name.encode().replace(b"\0", b"\0\xff"), b"\0\1", rank, *spans])


@contextlib.contextmanager
def reporting_damage(path: str) -> Iterator[None]:
    """Turn a failure to make sense of a file into a DataLossError that names it."""
    try:
        yield
    except (ValueError, DecodeError) as error:
        message = (
            f"The checkpoint file {path} is damaged: {error}. Use another copy, or an earlier checkpoint."
        )
        raise errors.DataLossError(None, None, message) from None


def _shape_of(entry: Any) -> tuple[int, ...]:
    return tuple(dim.size for dim in entry.shape.dim)


def _close_all(shards: dict[int, Any]) -> None:
    for file, _ in shards.values():
        file.close()


class Reader:
    """The tensors of one checkpoint by name. Every read checks sizes first, and then a checksum."""

    def __init__(self, prefix: files.Path) -> None:
        self.prefix = files.as_path(prefix)
        self.index_path = f"{self.prefix}.index"
        try:
            with files.open_read(self.index_path) as file:
                table = file.read()
        except errors.NotFoundError:
            raise errors.NotFoundError(None, None, self._absence()) from None
        with reporting_damage(self.index_path):
            stored = bundle_table.decode(table)
            header = BundleHeaderProto.FromString(stored.pop(b"", b""))
            self._entries = {key: BundleEntryProto.FromString(value) for key, value in stored.items()}
            self.names = [key.decode() for key in sorted(stored) if not key.startswith(_SLICE)]
            if header.num_shards < 1:
                raise ValueError("it has no header")
        if header.endianness or header.version.min_consumer > VERSION:
            message = f"{self.index_path} is big-endian or of a newer format, which headrace cannot read."
            raise errors.UnimplementedError(None, None, message)
        self.shard_count: int = header.num_shards
        self._shards: dict[int, Any] = {}
        self._lock = threading.Lock()
        weakref.finalize(self, _close_all, self._shards)

    def _absence(self) -> str:
        message = f"There is no checkpoint at {self.prefix}: {self.index_path} does not exist."
        if files.isdir(self.prefix):
            return f"{message} To find one in a folder, use tf.train.latest_checkpoint."
        if files.exists(self.prefix):
            return (
                f"{message} Pass the prefix without `.index` or `.data-...`. The one-file checkpoints of "
                "TensorFlow 0.x are not supported."
            )
        return message

    def __contains__(self, name: str) -> bool:
        return name.encode() in self._entries

    def _entry(self, name: str) -> Any:
        if name not in self:
            raise errors.NotFoundError(None, None, f"Key {name} not found in checkpoint {self.prefix}.")
        return self._entries[name.encode()]

    def shape(self, name: str) -> tuple[int, ...]:
        """The shape of a tensor."""
        return _shape_of(self._entry(name))

    def dtype(self, name: str) -> DType:
        """The dtype of a tensor. Quantized ones count as the integers that they are stored as."""
        number = self._entry(name).dtype
        if (dtype := _DTYPES.get(number) or _QUANTIZED.get(number)) is None:
            message = f"{name} in {self.index_path} has the dtype number {number}, which headrace lacks."
            raise errors.UnimplementedError(None, None, message)
        return dtype

    def size(self, name: str) -> int:
        """About how many bytes a tensor takes."""
        return max(self._entry(name).size, math.prod(self.shape(name)) * self.dtype(name).size)

    def hold_open(self) -> None:
        """Open the data files now, so that later reads work even if the checkpoint is deleted or replaced."""
        for number in {entry.shard_id for entry in self._entries.values()}:
            with contextlib.suppress(errors.NotFoundError):  # reported if it is ever read
                self._shard(number)

    def _shard(self, number: int) -> tuple[Any, int]:
        """An open data file and its length."""
        with self._lock:
            if number not in self._shards:
                file = files.open_read(shard_path(self.prefix, number, self.shard_count))
                self._shards[number] = file, file.seek(0, 2)
            return self._shards[number]

    def _parts(self, name: str) -> list[tuple[tuple[slice, ...], Any]]:
        """Each stored part of a tensor with its place in the whole, having checked their sizes."""
        entry, dtype, shape = self._entry(name), self.dtype(name), self.shape(name)
        if not dtype.is_numpy_compatible:
            message = (
                f"{name} in {self.prefix} is a {dtype.name} tensor, such as the inner state of one of "
                "TensorFlow's iterators, which headrace cannot read. Restore without the object that owns it."
            )
            raise errors.UnimplementedError(None, None, message)
        with reporting_damage(self.index_path):
            if min(shape, default=0) < 0:
                raise ValueError(f"{name} has the shape {shape}")
            parts = [self._slice(name, each.extent) for each in entry.slices] or [((), entry)]
            if sum(math.prod(_shape_of(part)) for _, part in parts) != math.prod(shape):
                raise ValueError(f"the slices of {name} do not add up to it")
            for number, (place, _) in enumerate(parts):
                if any(_overlap(place, other) for other, _ in parts[:number]):
                    raise ValueError(f"the slices of {name} overlap")
        for _, part in parts:
            self._check_size(name, part, dtype)
        return parts

    def _slice(self, name: str, extents: Any) -> tuple[tuple[slice, ...], Any]:
        shape, part = self.shape(name), self._entries.get(_slice_key(name, extents))
        if part is None or len(extents) != len(shape):
            raise ValueError(f"a slice of {name} is missing")
        place = tuple(
            slice(each.start, each.start + each.length) if each.HasField("length") else slice(0, size)
            for each, size in zip(extents, shape)
        )
        is_inside = all(0 <= span.start <= span.stop <= size for span, size in zip(place, shape))
        if not is_inside or _shape_of(part) != tuple(span.stop - span.start for span in place):
            raise ValueError(f"a slice of {name} does not fit in it")
        return place, part

    def _check_size(self, name: str, part: Any, dtype: DType) -> None:
        count = math.prod(_shape_of(part))
        with reporting_damage(self.index_path):
            fits = part.size >= count + 4 if dtype is dtypes.string else part.size == count * dtype.size
            if not fits or part.offset < 0:
                raise ValueError(f"{part.size} bytes cannot be {count} values of {name}")
        _, length = self._shard(part.shard_id)
        with self._reporting(part):
            if (end := part.offset + part.size) > length:
                raise ValueError(f"it is cut short at byte {length}, and {name} goes on to byte {end}")

    def _reporting(self, part: Any) -> contextlib.AbstractContextManager[None]:
        return reporting_damage(shard_path(self.prefix, part.shard_id, self.shard_count))

    def _read_bytes(self, part: Any, target: Array | None) -> int:
        """Read a part into `target`, or through a small buffer if there is none, and return its CRC."""
        file, _ = self._shard(part.shard_id)
        scratch = np.empty(min(CHUNK, part.size), np.uint8)
        crc = 0
        for start in range(0, part.size, CHUNK):
            chunk = scratch[: part.size - start] if target is None else target[start : start + CHUNK]
            with self._lock:
                if files.read_at(file, chunk, part.offset + start) != len(chunk):
                    raise ValueError("it was cut short while being read")
            crc = extend_crc(crc, chunk)
        return crc

    def _read_strings(self, part: Any, target: Array) -> int:
        octets = np.empty(part.size, np.uint8)
        self._read_bytes(part, octets)
        data = octets.tobytes()
        lengths, position = bundle_table.read_varints(data, 0, target.size)
        if position + 4 + sum(lengths) != len(data):
            raise ValueError("the lengths of some strings are wrong")
        checksum, crc = lengths_checksum(lengths)
        if data[position : (position := position + 4)] != checksum:
            raise ValueError("the lengths of some strings fail their checksum")
        crc = extend_crc(crc, octets[position:])
        target.reshape(-1)[:] = [data[position : (position := position + length)] for length in lengths]
        return crc

    def _read_part(self, name: str, part: Any, target: Array | None) -> None:
        with self._reporting(part):
            if self.dtype(name) is dtypes.string:
                crc = self._read_strings(
                    part, np.empty(_shape_of(part), object) if target is None else target
                )
            else:
                crc = self._read_bytes(part, None if target is None else as_octets(target))
            if mask(crc) != part.crc32c:
                raise ValueError(f"{name} fails its checksum")

    def verify(self, name: str) -> None:
        """Raise if a tensor cannot be read, without holding it in memory."""
        for _, part in self._parts(name):
            self._read_part(name, part, None)

    def read(self, name: str, into: Array | None = None) -> Array:
        """A whole tensor, even if it is stored in slices. `into` is a contiguous array to fill and return."""
        parts = self._parts(name)
        with reporting_damage(self.index_path):
            whole = np.empty(self.shape(name), self.dtype(name).numpy) if into is None else into
        for place, part in parts:
            view = whole[place] if place else whole
            target = view if view.flags.c_contiguous else np.empty(view.shape, view.dtype)
            self._read_part(name, part, target)
            if target is not view:
                view[...] = target
        return whole

    def tensor(self, name: str) -> EagerTensor:
        """What `read` gives, as a tensor."""
        return EagerTensor(self.read(name), self.dtype(name))


def _overlap(one: tuple[slice, ...], other: tuple[slice, ...]) -> bool:
    return all(max(a.start, b.start) < min(a.stop, b.stop) for a, b in zip(one, other))

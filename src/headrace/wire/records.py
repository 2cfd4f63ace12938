"""TFRecord files. A record is a 64-bit length, its checksum, the data, and the data's checksum."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import struct
import threading
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from google_crc32c import value as crc32c

from headrace.core import errors
from headrace.wire import files
from headrace.wire.gfile import as_bytes
from headrace.wire.streams import WINDOW_BITS, Deflating

_HEADER, _FOOTER = 12, 4  # bytes
LONGEST_RECORD = 1 << 32
_CHUNK = 1 << 18
_MOST_KNOWN_HEADERS = 1 << 14


def mask(crc: Any) -> Any:
    """A CRC-32C, or an array of them, in the form that TensorFlow's files store."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@functools.lru_cache(_MOST_KNOWN_HEADERS)
def _header(length: int) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + struct.pack("<I", mask(crc32c(packed)))


def frame(record: bytes) -> bytes:
    """A record as it stands in a file."""
    if len(record) > LONGEST_RECORD:
        message = f"A record may have {LONGEST_RECORD:,} bytes, but this one has {len(record):,}. Split it."
        raise errors.InvalidArgumentError(None, None, message)
    return b"".join([_header(len(record)), record, struct.pack("<I", mask(crc32c(record)))])


class _Lengths(dict[bytes, int]):
    """The length that a header states. Lengths recur, so each header's checksum is computed once."""

    def __missing__(self, header: bytes) -> int:
        length = int.from_bytes(header[:8], "little")
        if header != _header(length):
            raise KeyError(header)
        if len(self) < _MOST_KNOWN_HEADERS:
            self[header] = length
        return length


def _split(data: bytes, lengths: _Lengths) -> tuple[list[bytes], int, int | None]:
    """The sound records at the start of `data`, the bytes that they take, and how many the next one needs.

    The last is None if the next record is damaged.
    """
    records: list[bytes] = []
    ends = []
    position, last_end = 0, len(data) - _FOOTER
    try:
        while (end := (start := position + _HEADER) + lengths[data[position:start]]) <= last_end:
            records.append(data[start:end])
            ends.append(end)
            position = end + _FOOTER
        needed: int | None = end + _FOOTER - position
    except KeyError:
        needed = _HEADER if start > len(data) else None
    if records:
        words = np.ndarray(last_end + 1, "<u4", data, strides=(1,))
        sound = words[ends] == mask(np.fromiter(map(crc32c, records), np.uint32, len(records)))
        if not sound.all():
            count = int(sound.argmin())
            return records[:count], ends[count] - len(records[count]) - _HEADER, None
    return records, position, needed


def _damage(path: files.Path, offset: int, problem: str, data: bytes) -> errors.DataLossError:
    message = f"The record at offset {offset} of {files.as_path(path)} {problem}."
    if offset == 0 and data.startswith((b"\x1f\x8b", b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")):
        message += (
            f" The file looks compressed: pass compression_type={'GZIP' if data[0] == 0x1F else 'ZLIB'!r}."
        )
    return errors.DataLossError(None, None, message)


def read_batches(path: files.Path, compression: str = "", offset: int = 0) -> Iterator[list[bytes]]:
    """A file's records, many at a time. Damage raises `DataLossError` after the records before it."""
    lengths, data = _Lengths(), b""
    needed: int | None = _HEADER
    with files.open_read(path, compression) as file:
        if offset and not compression:
            file.seek(offset)
        for skipped in range(0, offset if compression else 0, _CHUNK):
            file.read(min(_CHUNK, offset - skipped))
        while needed is not None:
            if (length := needed - _HEADER - _FOOTER) > LONGEST_RECORD:
                problem = f"claims {length:,} bytes, which is over the limit of {LONGEST_RECORD:,}"
                raise _damage(path, offset, problem, b"")
            pieces, size = [data], len(data)
            while size < needed:
                try:
                    pieces.append(file.read1(_CHUNK))
                except errors.DataLossError as error:
                    raise _damage(path, offset, f"cannot be read: {error.message[:-1]}", b"") from None
                if not pieces[-1]:
                    if size:
                        raise _damage(path, offset, "is truncated", data)
                    return
                size += len(pieces[-1])
            data = b"".join(pieces)
            records, used, needed = _split(data, lengths)
            offset, data = offset + used, data[used:]
            if records:
                yield records
    raise _damage(path, offset, "is corrupted: its checksum is wrong", data)


class RecordIterator(Iterator[bytes]):
    """Keeps its place at the end of the file and at a truncated record, and tries again from there.

    That is how TensorBoard follows a file that is still being written.
    """

    def __init__(self, path: files.Path, compression: str) -> None:
        self._path, self._compression, self._offset = path, compression, 0
        self._records: Iterator[bytes] | None = None

    def __next__(self) -> bytes:
        if self._records is None:
            batches = read_batches(self._path, self._compression, self._offset)
            self._records = itertools.chain.from_iterable(batches)
        try:
            record = next(self._records)
        except BaseException:
            self.close()
            raise
        self._offset += _HEADER + len(record) + _FOOTER
        return record

    def close(self) -> None:
        """Let go of the file. It is opened again for the next record."""
        self._records = None

    reopen = close


def read(path: files.Path, compression: str = "") -> RecordIterator:
    """A file's records, one at a time."""
    return RecordIterator(path, compression)


_NUMBERED_COMPRESSIONS = {0: "", 1: "ZLIB", 2: "GZIP"}


@dataclasses.dataclass(eq=False)
class TFRecordOptions:
    """How a record file is compressed: "GZIP", "ZLIB" or not at all. The other fields are zlib's."""

    compression_type: Any = None
    flush_mode: int | None = None
    input_buffer_size: int | None = None
    output_buffer_size: int | None = None
    window_bits: int | None = None
    compression_level: int | None = None
    compression_method: int | None = None
    mem_level: int | None = None
    compression_strategy: int | None = None

    def __post_init__(self) -> None:
        self.get_compression_type_string(self)

    @classmethod
    def get_compression_type_string(cls, options: Any) -> str:
        """The compression that options, a name or a number stand for."""
        if isinstance(options, TFRecordOptions):
            options = options.compression_type
        return files.check_compression(_NUMBERED_COMPRESSIONS.get(options, options))

    def _deflater(self, compression: str) -> Any:
        given = {
            "level": self.compression_level,
            "method": self.compression_method,
            "wbits": WINDOW_BITS[compression] if self.window_bits is None else self.window_bits,
            "memLevel": 9 if self.mem_level is None else self.mem_level,
            "strategy": self.compression_strategy,
        }
        settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        try:
            return zlib.compressobj(**settings)
        except (ValueError, zlib.error):
            raise errors.InvalidArgumentError(None, None, f"zlib does not accept {self}.") from None


class TFRecordWriter:
    """Writes records to a file. `options` is a `TFRecordOptions` or the name of a compression."""

    def __init__(self, path: files.Path, options: Any = None) -> None:
        if not isinstance(options, TFRecordOptions):
            options = TFRecordOptions(options)
        compression = options.get_compression_type_string(options)
        deflater = options._deflater(compression) if compression else None
        self._flush_mode = options.flush_mode if compression else None
        self._lock = threading.Lock()
        self._file: Any = (
            files.open_write(path) if deflater is None else Deflating(files.open_write(path), deflater)
        )

    def _open_file(self) -> Any:
        if self._file.closed:
            raise errors.FailedPreconditionError(None, None, "This TFRecordWriter is closed.")
        return self._file

    def write(self, record: bytes | str) -> None:
        """Add one record."""
        framed = frame(record if type(record) is bytes else as_bytes(record))
        with self._lock:
            self._open_file().write(framed)
            if self._flush_mode:
                self._file.flush()

    def flush(self) -> None:
        """Make the records so far readable."""
        with self._lock:
            self._open_file().flush()

    def close(self) -> None:
        """Finish the file."""
        with self._lock:
            self._file.close()

    def __enter__(self) -> TFRecordWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

"""Raw streams that wrap others: one reports TensorFlow's errors, and two compress."""

from __future__ import annotations

import contextlib
import io
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from headrace.core import errors
from headrace.wire.filesystem import reporting

WINDOW_BITS = {"ZLIB": zlib.MAX_WBITS, "GZIP": zlib.MAX_WBITS + 16}
_CHUNK = 1 << 16


class ReportingFile(io.RawIOBase):
    """An open file whose failures are TensorFlow's exceptions."""

    def __init__(self, raw: io.RawIOBase, path: str) -> None:
        self._raw, self.name = raw, path

    def readable(self) -> bool:
        return self._raw.readable()

    def writable(self) -> bool:
        return self._raw.writable()

    def seekable(self) -> bool:
        return self._raw.seekable()

    def fileno(self) -> int:
        return self._raw.fileno()

    def readinto(self, buffer: Any) -> int | None:
        with reporting(self.name):
            return self._raw.readinto(buffer)

    def readall(self) -> bytes:
        with reporting(self.name):
            return self._raw.readall()

    def write(self, data: Any) -> int | None:
        with reporting(self.name):
            return self._raw.write(data)

    def seek(self, offset: int, whence: int = 0) -> int:
        with reporting(self.name):
            return self._raw.seek(offset, whence)

    def flush(self) -> None:
        if not self._raw.closed:
            with reporting(self.name):
                self._raw.flush()

    def close(self) -> None:
        try:
            with reporting(self.name):
                self._raw.close()
        finally:
            super().close()


class FlushingWriter(io.BufferedWriter):
    """For raw files that hold data back too, as remote ones do."""

    def flush(self) -> None:
        super().flush()
        self.raw.flush()


def inflate(source: BinaryIO, compression: str, name: str) -> Iterator[bytes]:
    """The contents of one or more compressed streams, in pieces. All that precedes damage comes first."""
    inflater, offset = None, 0
    while data := source.read(_CHUNK):
        offset += len(data)
        while data:
            inflater = inflater or zlib.decompressobj(WINDOW_BITS[compression])
            before = inflater.copy()
            try:
                yield inflater.decompress(data)
            except zlib.error as error:
                # A failing call drops its output, so go over the same bytes again one at a time.
                with contextlib.suppress(zlib.error):
                    for position in range(len(data)):
                        yield before.decompress(data[position : position + 1])
                place = offset - len(data) + position
                message = f"{name} is damaged near byte {place}, or is not {compression} data"
                raise errors.DataLossError(None, None, f"{message} ({error}).") from None
            data = inflater.unused_data
            if inflater.eof:
                inflater = None
    if inflater is not None:
        raise errors.DataLossError(
            None, None, f"{name} is cut short: its {compression} data stops at byte {offset}."
        )


class Inflating(io.RawIOBase):
    """Reads a compressed file."""

    def __init__(self, source: BinaryIO, compression: str, path: str) -> None:
        self._source, self.name = source, path
        self._pieces = filter(None, inflate(source, compression, path))
        self._pending = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        pending = self._pending or memoryview(next(self._pieces, b""))
        count = min(len(buffer), len(pending))
        buffer[:count], self._pending = pending[:count], pending[count:]
        return count

    def close(self) -> None:
        super().close()
        self._source.close()


class Deflating(io.RawIOBase):
    """Writes a compressed file, through a `zlib.compressobj`."""

    def __init__(self, target: BinaryIO, deflater: Any) -> None:
        self._target, self._deflater = target, deflater

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._target.write(self._deflater.compress(data))
        return len(data)

    def flush(self) -> None:
        if not self._target.closed:
            self._target.write(self._deflater.flush(zlib.Z_SYNC_FLUSH))
            self._target.flush()

    def close(self) -> None:
        if not self._target.closed:
            with self._target:
                self._target.write(self._deflater.flush())
        super().close()

"""`tf.io.gfile.GFile`."""

from __future__ import annotations

import codecs
import io
from typing import Any, BinaryIO

from headrace.core import errors
from headrace.wire import files


def as_bytes(data: Any) -> bytes:
    """Text as UTF-8, or the bytes of a buffer."""
    if isinstance(data, str):
        return data.encode()
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    hint = " Pass its .numpy()." if hasattr(data, "numpy") else ""
    raise TypeError(f"Expected bytes or text, not a {type(data).__name__}.{hint}")


class GFile:
    """A file that opens on first use. Text is UTF-8, and sizes and positions count bytes."""

    def __init__(self, name: files.Path, mode: str = "r") -> None:
        self._name, self._mode, self._is_binary = name, mode, "b" in mode
        self._access = mode.replace("b", "")
        self._reader: BinaryIO | None = None
        self._writer: BinaryIO | None = None
        self._closed = False
        if self._access not in ("r", "w", "a", "r+", "w+", "a+"):
            message = f"The mode must be r, w, a, r+, w+ or a+, with or without b, not {mode!r}."
            raise errors.InvalidArgumentError(None, None, message)

    @property
    def name(self) -> files.Path:
        return self._name

    @property
    def mode(self) -> str:
        return self._mode

    @property
    def closed(self) -> bool:
        return self._closed

    def _for_reading(self) -> BinaryIO:
        if self._access in ("w", "a"):
            raise errors.PermissionDeniedError(None, None, f"{self._name!r} is not open for reading.")
        if self._writer is not None:
            self._writer.flush()
        if self._reader is None:
            self._reader, self._closed = files.open_read(self._name), False
        return self._reader

    def _for_writing(self) -> BinaryIO:
        if self._access == "r":
            raise errors.PermissionDeniedError(None, None, f"{self._name!r} is not open for writing.")
        if self._writer is None:
            self._writer, self._closed = files.open_write(self._name, self._access[0] == "a"), False
        return self._writer

    def _in_use(self) -> BinaryIO:
        return self._for_writing() if self._access in ("w", "a") else self._for_reading()

    def size(self) -> int:
        """The length of the file in bytes."""
        return files.stat(self._name).length

    def write(self, file_content: str | bytes) -> int:
        """Add to the end of the file, and return the number of bytes."""
        return self._for_writing().write(as_bytes(file_content))

    def read(self, n: int | None = -1) -> Any:
        """The next `n` bytes, or all that are left. Text goes on to the end of its last character."""
        file = self._for_reading()
        data = file.read(-1 if n is None else n)
        if self._is_binary:
            return data
        decoder = codecs.getincrementaldecoder("utf-8")()
        text = decoder.decode(data)
        while decoder.getstate()[0]:
            following = file.read(1)
            text += decoder.decode(following, final=not following)
        return text

    def readline(self) -> Any:
        """The next line with its newline. A line of text loses its carriage returns."""
        line = self._for_reading().readline()
        return line if self._is_binary else line.decode().replace("\r", "")

    def readlines(self) -> list[Any]:
        """All the lines that are left."""
        return list(self)

    def seek(self, offset: int | None = None, whence: int = 0, position: int | None = None) -> int:
        """Move the reading position. `position` is an older name for `offset`."""
        given = [each for each in (offset, position) if each is not None]
        if len(given) != 1:
            raise TypeError("seek() takes one offset.")
        if whence not in (0, 1, 2):
            raise errors.InvalidArgumentError(None, None, f"`whence` must be 0, 1 or 2, not {whence}.")
        return self._for_reading().seek(given[0], whence)

    def tell(self) -> int:
        """The position in bytes."""
        return self._in_use().tell()

    def seekable(self) -> bool:
        return True

    def fileno(self) -> int:
        """Not available, as a file may be remote. Libraries take this error as a cue to call `write`."""
        raise io.UnsupportedOperation("A GFile has no file descriptor.")

    def flush(self) -> None:
        """Hand what was written to the file system."""
        if self._writer is not None:
            self._writer.flush()

    def close(self) -> None:
        reader, writer = self._reader, self._writer
        self._reader, self._writer, self._closed = None, None, True
        for file in filter(None, (reader, writer)):
            file.close()

    def __enter__(self) -> GFile:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> GFile:
        return self

    def __next__(self) -> Any:
        if line := self.readline():
            return line
        raise StopIteration

    next = __next__

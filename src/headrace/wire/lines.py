"""Text files as editors and spreadsheets save them."""

from __future__ import annotations

import codecs
from collections.abc import Iterator

from headrace.core import errors
from headrace.wire import files

LONGEST_LINE = 1 << 30  # bytes
_CHUNK = 1 << 18


def text_chunks(path: files.Path, compression: str = "") -> Iterator[bytes]:
    """A text file in parts that end where a line does, without a byte-order mark or a blank last line."""
    with files.open_read(path, compression) as file:
        blank, is_first = b"", True
        while chunk := file.read1(_CHUNK):
            rest = b"" if chunk.endswith(b"\n") else file.readline(LONGEST_LINE)
            if len(rest) == LONGEST_LINE:
                raise _refusal(path, f"has a line of over {LONGEST_LINE:,} bytes. Is it a text file?")
            chunk = blank + chunk + rest
            if is_first:
                chunk, is_first = _opening(path, chunk), False
            last_line = chunk.rfind(b"\n", 0, -1) + 1
            blank = b"" if chunk[last_line:].strip(b"\r\n") else chunk[last_line:]
            if chunk := chunk[: len(chunk) - len(blank)]:
                yield chunk


def _opening(path: files.Path, chunk: bytes) -> bytes:
    if chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise _refusal(path, "is UTF-16. Save it as UTF-8.")
    chunk = chunk.removeprefix(codecs.BOM_UTF8)
    # With no line feed, this is the whole file, and its lines may end as on older Macs.
    return chunk if b"\n" in chunk else chunk.replace(b"\r", b"\n")


def _refusal(path: files.Path, problem: str) -> errors.OpError:
    return errors.InvalidArgumentError(None, None, f"{files.as_path(path)} {problem}")

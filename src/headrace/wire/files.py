"""Paths and whole files, on any file system, failing with TensorFlow's exceptions."""

from __future__ import annotations

import contextlib
import fnmatch
import importlib.util
import io
import os
import re
import shutil
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, TypeAlias

from headrace.core import errors
from headrace.wire.filesystem import FILE_SYSTEMS, FileStatistics, for_path, reporting, split_scheme
from headrace.wire.streams import WINDOW_BITS, FlushingWriter, Inflating, ReportingFile

Path: TypeAlias = str | bytes | os.PathLike[str]
_BUFFER = 1 << 16
_WILDCARD = re.compile(r"[*?\[\\]")


def as_path(path: Path) -> str:
    """A path as text."""
    return os.fsdecode(path)


def _call(method: str, path: Path, *arguments: Any) -> Any:
    name = as_path(path)
    with reporting(name):
        return getattr(for_path(name), method)(name, *arguments)


def check_compression(compression: str | bytes | None) -> str:
    """The name of a compression: "", "GZIP" or "ZLIB"."""
    name = compression.decode() if isinstance(compression, bytes) else compression or ""
    if name and name not in WINDOW_BITS:
        raise ValueError(f"The compression type must be 'GZIP', 'ZLIB' or '', not {name!r}.")
    return name


def open_read(path: Path, compression: str = "") -> io.BufferedReader[Any]:
    """A binary file to read, decompressed if `compression` is "GZIP" or "ZLIB"."""
    compression = check_compression(compression)
    file = io.BufferedReader(ReportingFile(_call("open", path, "r"), as_path(path)), _BUFFER)
    return io.BufferedReader(Inflating(file, compression, as_path(path)), _BUFFER) if compression else file


def open_write(path: Path, append: bool = False) -> BinaryIO:
    """A binary file to write."""
    raw = ReportingFile(_call("open", path, "a" if append else "w"), as_path(path))
    return (io.BufferedWriter if is_local(path) else FlushingWriter)(raw, _BUFFER)


def read_at(file: io.BufferedReader[Any], target: Any, offset: int) -> int:
    """Fill a buffer from `offset` in an open file. Forked processes may share a local one."""
    if not is_local(file.name) or not hasattr(os, "preadv"):
        file.seek(offset)
        return file.readinto(target)
    view, filled = memoryview(target), 0
    with reporting(file.name):
        while filled < len(view) and (count := os.preadv(file.fileno(), [view[filled:]], offset + filled)):
            filled += count
    return filled


@contextlib.contextmanager
def publishing(path: Path) -> Iterator[BinaryIO]:
    """A binary file to write. It replaces `path` whole and durably when the block ends, or not at all."""
    with reporting(as_path(path)), _call("publishing", path) as raw:
        file = io.BufferedWriter(raw, _BUFFER)
        yield file
        file.detach()  # which flushes it


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file, so that after a crash it has either its earlier contents or `data`."""
    with publishing(path) as file:
        file.write(data)


def link(source: Path, target: Path) -> None:
    """Replace `target` at once by `source`, which stays. Not all storage can."""
    _call("link", source, as_path(target))


def locking(folder: Path) -> contextlib.AbstractContextManager[None]:
    """A block in which no other thread or process holds this lock on a local folder. It does not nest."""
    return _call("locking", folder)


def is_local(path: Path) -> bool:
    """Whether a path is on this machine's own file systems."""
    return split_scheme(as_path(path))[0] in ("", "file")


def stat(path: Path) -> FileStatistics:
    """A file's `length`, `mtime_nsec` and `is_directory`."""
    return _call("stat", path)


def _find(path: Path) -> FileStatistics | None:
    try:
        return stat(path)
    except errors.OpError as error:
        if isinstance(error, errors.NotFoundError) or is_local(path):
            return None
        raise  # a server that does not answer has not said that the file is missing


def exists(path: Path) -> bool:
    """Whether there is a file or folder at `path`."""
    return _find(path) is not None


def isdir(path: Path) -> bool:
    """Whether there is a folder at `path`."""
    found = _find(path)
    return found is not None and found.is_directory


def listdir(path: Path) -> list[str]:
    """The names in a folder, in no particular order."""
    if not isdir(path):
        raise errors.NotFoundError(None, None, f"There is no folder {as_path(path)}.")
    return _call("listdir", path)


def makedirs(path: Path) -> None:
    """Make a folder and any missing parents. It may exist already."""
    if exists(path) and not isdir(path):
        raise errors.FailedPreconditionError(None, None, f"{as_path(path)} exists, and is not a folder.")
    _call("makedirs", path)


def mkdir(path: Path) -> None:
    """Make a folder whose parent exists. It may exist already."""
    stat(os.path.dirname(as_path(path).rstrip("/")) or ".")
    if not exists(path):
        _call("makedirs", path)


def remove(path: Path) -> None:
    """Delete a file."""
    _call("remove", path)


def rmtree(path: Path) -> None:
    """Delete a folder and all that it holds."""
    _call("rmtree", path)


def _refuse_overwriting(target: Path) -> None:
    if exists(target):
        message = f"{as_path(target)} exists already. Pass overwrite=True to replace it."
        raise errors.AlreadyExistsError(None, None, message)


def rename(src: Path, dst: Path, overwrite: bool = False) -> None:
    """Move a file or folder within one file system."""
    if not overwrite:
        _refuse_overwriting(dst)
    if type(for_path(as_path(src))) is not type(for_path(as_path(dst))):
        message = f"{as_path(src)} and {as_path(dst)} are on different file systems. Copy, then remove."
        raise errors.UnimplementedError(None, None, message)
    _call("rename", src, as_path(dst))


def copy(src: Path, dst: Path, overwrite: bool = False) -> None:
    """Copy one file."""
    if not overwrite:
        _refuse_overwriting(dst)
    with open_read(src) as source:
        if _is_same_file(source, dst):
            return  # opening the target would empty the source
        with open_write(dst) as target:
            shutil.copyfileobj(source, target)


def _is_same_file(file: BinaryIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), os.stat(as_path(path).removeprefix("file://")))
    except OSError:
        return file.name == as_path(path)


def join(path: Path, *paths: Path) -> str:
    """Join the parts of a path or URL."""
    return os.path.join(as_path(path), *map(as_path, paths))


def get_registered_schemes() -> list[str]:
    """The URL schemes that can be opened."""
    has_s3 = importlib.util.find_spec("obstore") is not None
    return sorted({*FILE_SYSTEMS, "s3"} if has_s3 else FILE_SYSTEMS)


def walk(
    top: Path, topdown: bool = True, onerror: Callable[[Exception], Any] | None = None
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each folder from `top` down, with the names of its folders and of its files."""
    top = as_path(top)
    try:
        names = listdir(top)
    except errors.NotFoundError as error:
        if onerror is not None:
            onerror(error)
        return
    folders: list[str] = []
    plain: list[str] = []
    for name in names:
        (folders if isdir(join(top, name)) else plain).append(name)
    if topdown:
        yield top, folders, plain
    for folder in folders:
        yield from walk(join(top, folder), topdown, onerror)
    if not topdown:
        yield top, folders, plain


def _matches(folder: str, part: str) -> list[str]:
    """The names in `folder` that one part of a pattern stands for."""
    if _WILDCARD.search(part) and isdir(folder):
        pattern = re.sub(r"\\(.)|\[\^", lambda found: _literally(found[1]) if found[1] else "[!", part)
        try:
            if names := [name for name in listdir(folder) if fnmatch.fnmatchcase(name, pattern)]:
                return names
        except errors.PermissionDeniedError:
            return []
    # A part that matches nothing may be a name that only looks like a pattern, as `layers=[64,32]` does.
    return [part] if exists(join(folder, part)) else []


def _literally(character: str) -> str:
    return f"[{character}]" if character in "*?[" else character


def glob(pattern: Any) -> list[str]:
    """The sorted paths that match a pattern of `*`, `?` and `[...]`, or each of several patterns."""
    if not isinstance(pattern, str | bytes | os.PathLike):
        return [path for each in pattern for path in glob(each)]
    pattern = as_path(pattern)
    wildcard = _WILDCARD.search(pattern)
    if wildcard is None:
        return [pattern] if exists(pattern) else []
    start = pattern.rfind("/", 0, wildcard.start()) + 1
    start = max(start, len(pattern) - len(split_scheme(pattern)[1]))
    paths = [pattern[:start] or "./"]
    for part in filter(None, pattern[start:].split("/")):
        paths = [join(folder, name) for folder in paths for name in _matches(folder, part)]
    return sorted(paths)

"""The few calls that a file system must offer, and the local one. `files.py` builds the rest on them."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import re
import shutil
import stat
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from headrace.core import errors
from headrace.core.extras import how_to_install

UNFINISHED = r"\.unfinished-[0-9a-f]{8}"  # ends the name of a file that is not published yet
_WRITE_BACK = 1 << 23  # bytes


class FileStatistics(NamedTuple):
    length: int
    mtime_nsec: int
    is_directory: bool


class FileSystem(Protocol):
    """Storage for one URL scheme. Its calls, and its open files, fail with `OSError`."""

    def open(self, path: str, mode: str) -> io.RawIOBase:
        """An unbuffered file. `mode` is "r", "w" or "a"."""

    def stat(self, path: str) -> FileStatistics: ...
    def listdir(self, path: str) -> list[str]: ...
    def makedirs(self, path: str) -> None: ...
    def remove(self, path: str) -> None: ...

    def rmtree(self, path: str) -> None:
        """Delete a file, or a folder with all that it holds. Links are not followed."""

    def rename(self, source: str, target: str) -> None:
        """Move, replacing the target."""

    def publishing(self, path: str) -> contextlib.AbstractContextManager[io.RawIOBase]:
        """A file to write, which replaces `path` at once and durably if the block ends without an error."""

    def link(self, source: str, target: str) -> None:
        """Publish a file's contents under a second name, without reading them."""

    def locking(self, folder: str) -> contextlib.AbstractContextManager[None]:
        """Wait for others who hold this lock, where the storage has locks."""


class _EagerlyWrittenFile(io.FileIO):
    """Has the disk start on its data as they come, so that the final sync has little to wait for."""

    _started = 0

    def write(self, data: Any) -> int:
        count = super().write(data)
        if (waiting := self.tell() - self._started) >= _WRITE_BACK and hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self.fileno(), self._started, waiting, os.POSIX_FADV_DONTNEED)
            self._started += waiting
        return count


@contextlib.contextmanager
def _opened_folder(path: str) -> Iterator[int]:
    descriptor = os.open(path or ".", os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _sync_name(path: str) -> None:
    """Make a file's entry in its folder durable."""
    try:
        with _opened_folder(os.path.dirname(path)) as folder:
            os.fsync(folder)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):  # not all folders can be synced
            raise


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[str]:
    """A name for the block to make a file under, which then moves to `path`."""
    draft = f"{path}.unfinished-{os.urandom(4).hex()}"
    try:
        yield draft
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.remove(draft)
        raise
    _sync_name(path)


class LocalFileSystem:
    def open(self, path: str, mode: str) -> io.RawIOBase:
        return io.FileIO(_local(path), mode)

    def stat(self, path: str) -> FileStatistics:
        found = os.stat(_local(path))
        return FileStatistics(found.st_size, found.st_mtime_ns, stat.S_ISDIR(found.st_mode))

    def listdir(self, path: str) -> list[str]:
        return os.listdir(_local(path))

    def makedirs(self, path: str) -> None:
        os.makedirs(_local(path) or ".", exist_ok=True)

    def remove(self, path: str) -> None:
        os.remove(_local(path))

    def rmtree(self, path: str) -> None:
        path = _local(path)
        if stat.S_ISDIR(os.lstat(path).st_mode):
            shutil.rmtree(path)
        else:
            os.remove(path)

    def rename(self, source: str, target: str) -> None:
        os.replace(_local(source), _local(target))

    @contextlib.contextmanager
    def publishing(self, path: str) -> Iterator[io.RawIOBase]:
        with _replacing(_local(path)) as draft, _EagerlyWrittenFile(draft, "x") as file:
            yield file
            os.fsync(file.fileno())

    def link(self, source: str, target: str) -> None:
        with _replacing(_local(target)) as draft:
            os.link(_local(source), draft)

    @contextlib.contextmanager
    def locking(self, folder: str) -> Iterator[None]:
        import fcntl

        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # network file systems may refuse
                descriptor = stack.enter_context(_opened_folder(_local(folder)))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a forked child may share it
            yield


def _local(path: str) -> str:
    return path.removeprefix("file://")


FILE_SYSTEMS: dict[str, FileSystem] = {"": LocalFileSystem(), "file": LocalFileSystem()}
SCHEME = re.compile(r"(?:([A-Za-z][A-Za-z0-9.]*)://)?")


def split_scheme(path: str) -> tuple[str, str]:
    """The scheme, which is empty for a plain path, and what follows its `://`."""
    match = SCHEME.match(path)
    assert match is not None
    return match[1] or "", path[match.end() :]


def _load_s3(path: str) -> FileSystem:
    try:
        from headrace.wire.s3 import S3FileSystem
    except ModuleNotFoundError as error:
        if error.name != "obstore":
            raise
        message = f"Opening {path!r} needs the extra `s3`. {how_to_install('s3')}"
        raise errors.UnimplementedError(None, None, message) from None
    return S3FileSystem()


def for_path(path: str) -> FileSystem:
    """The file system that holds `path`."""
    scheme, _ = split_scheme(path)
    if scheme == "s3" and scheme not in FILE_SYSTEMS:
        FILE_SYSTEMS[scheme] = _load_s3(path)
    if scheme not in FILE_SYSTEMS:
        message = (
            f"headrace cannot open {scheme}:// paths, such as {path!r}. Copy the data to a local folder."
        )
        raise errors.UnimplementedError(None, None, message)
    if "\0" in path:
        raise errors.InvalidArgumentError(None, None, f"The path {path[:200]!r} holds a zero byte.")
    return FILE_SYSTEMS[scheme]


_ERROR_CLASSES: list[tuple[type[errors.OpError], set[int]]] = [
    (errors.NotFoundError, {errno.ENOENT, errno.ENODEV, errno.ENXIO}),
    (errors.AlreadyExistsError, {errno.EEXIST}),
    (errors.PermissionDeniedError, {errno.EPERM, errno.EACCES, errno.EROFS}),
    (
        errors.FailedPreconditionError,
        {errno.ENOTEMPTY, errno.EISDIR, errno.ENOTDIR, errno.EBUSY, errno.EPIPE},
    ),
    (errors.ResourceExhaustedError, {errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM}),
    (errors.OutOfRangeError, {errno.EFBIG, errno.EOVERFLOW}),
    (errors.InvalidArgumentError, {errno.EINVAL, errno.ENAMETOOLONG, errno.ESPIPE}),
    (errors.UnavailableError, {errno.EHOSTUNREACH}),
    (errors.AbortedError, {errno.ESTALE}),
    (errors.UnimplementedError, {errno.EXDEV, errno.ENOTSUP}),
]


@contextlib.contextmanager
def reporting(path: str) -> Iterator[None]:
    """Turn an `OSError` into the exception that TensorFlow raises for it."""
    try:
        yield
    except OSError as error:
        kind = next((kind for kind, codes in _ERROR_CLASSES if error.errno in codes), errors.UnknownError)
        raise kind(None, None, f"{path}; {error.strerror or error}") from None

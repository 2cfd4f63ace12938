"""`s3://bucket/key` as a file system, configured by the AWS_* environment variables."""

from __future__ import annotations

import contextlib
import errno
import functools
import io
import os
import posixpath
import queue
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import obstore
from obstore import exceptions
from obstore.store import S3Store

from headrace.wire.filesystem import FileStatistics, split_scheme

_MARKER = ".headrace-folder"  # S3 has no empty folders, so this empty object stands in one
_PART = 1 << 24  # bytes in a request. An object has at most 10,000 parts.
_FIRST_READ = 1 << 18
_PARTS_IN_FLIGHT = 4
_ATTEMPTS = 8
_CODES: list[tuple[Any, int]] = [
    (FileNotFoundError | exceptions.NotFoundError, errno.ENOENT),
    (exceptions.PermissionDeniedError | exceptions.UnauthenticatedError, errno.EACCES),
    (exceptions.PreconditionError, errno.ESTALE),
    (exceptions.InvalidPathError | ValueError, errno.EINVAL),
]
_STATUSES = {"404 Not Found": errno.ENOENT, "403 Forbidden": errno.EACCES, "400 Bad Request": errno.EINVAL}


@functools.cache
def _first_user() -> int:
    return os.getpid()


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    """Surrounds every request."""
    # The client's event loop does not survive a fork: a child that used it would hang, and crash its parent.
    if _first_user() != os.getpid():
        problem = "S3 cannot be used in a fork of a process that has used it. Start workers with 'spawn'"
        raise OSError(errno.EBUSY, problem)
    try:
        yield
    except (exceptions.BaseError, FileNotFoundError, ValueError) as error:
        text = str(error).partition("\n\nDebug source")[0]
        codes = [code for kind, code in _CODES if isinstance(error, kind)]
        codes += [code for status, code in _STATUSES.items() if status in text]  # listing has no classes
        code = codes[0] if codes else errno.EHOSTUNREACH
        raise OSError(code, os.strerror(code) if code == errno.ENOENT else text) from None


@functools.lru_cache(16)
def _connect(bucket: str, settings: tuple[tuple[str, str], ...]) -> Any:
    """A client. A change in the environment gets a new one."""
    variables = dict(settings)
    endpoint = variables.get("AWS_ENDPOINT_URL_S3") or variables.get("AWS_ENDPOINT_URL")
    config: Any = {"endpoint": endpoint} if endpoint else {}
    return S3Store(
        bucket,
        config=config,
        client_options={"allow_http": bool(endpoint and endpoint.startswith("http://")), "timeout": "120s"},
        retry_config={"max_retries": max(int(variables.get("AWS_MAX_ATTEMPTS", _ATTEMPTS)) - 1, 0)},
    )


def _locate(path: str) -> tuple[Any, str]:
    """The client for a URL's bucket, and its key."""
    bucket, _, key = split_scheme(path)[1].partition("/")
    if not bucket:
        raise ValueError("An S3 path is s3://BUCKET/KEY")
    settings = tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_")))
    return _connect(bucket, settings), posixpath.normpath(f"/{key}").strip("/")


def _keys_under(store: Any, key: str) -> list[str]:
    return [found["path"] for page in obstore.list(store, key, chunk_size=1000) for found in page]


class _Download(io.RawIOBase):
    """One version of an object. Requests grow for as long as it is read in order."""

    def __init__(self, store: Any, key: str) -> None:
        found = obstore.head(store, key)
        self._store, self._key, self._size, self._tag = store, key, found["size"], found["e_tag"]
        self._position = self._start = 0
        self._window = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "Cannot seek to before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        if not 0 <= self._position - self._start < len(self._window):
            self._fetch(len(buffer))
        piece = self._window[self._position - self._start :][: len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def _fetch(self, wanted: int) -> None:
        ahead = 2 * len(self._window) if self._position == self._start + len(self._window) else 0
        end = min(self._size, self._position + min(_PART, max(wanted, ahead, _FIRST_READ)))
        options: Any = {"range": (self._position, end), "if_match": self._tag}
        with _as_os_errors():
            self._window = memoryview(obstore.get(self._store, self._key, options=options).bytes())
        self._start = self._position


class _Upload(io.RawIOBase):
    """An object that appears whole when it is closed. A long one goes up in parts while it is written."""

    def __init__(self, store: Any, key: str) -> None:
        self._store, self._key = store, key
        self._held, self._is_changed = bytearray(), True
        self._parts: queue.Queue[Any] = queue.Queue(1)
        self._sending: Future[Any] | None = None

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        taken = memoryview(data).cast("B")[: _PART - len(self._held)]
        self._held += taken
        self._is_changed = True
        if len(self._held) == _PART:
            self._send_held()
        return len(taken)

    def _stream(self) -> Iterator[bytes]:
        while (part := self._parts.get()) is not None:
            if isinstance(part, Exception):
                raise part  # which has the parts so far deleted
            yield part

    def _send_held(self) -> None:
        if self._sending is None:
            self._sending = _in_background(
                lambda: obstore.put(
                    self._store, self._key, self._stream(), chunk_size=_PART, max_concurrency=_PARTS_IN_FLIGHT
                )
            )
        part, self._held = bytes(self._held), bytearray()
        self._hand_over(part)

    def _hand_over(self, item: Any) -> None:
        """Queue a part, or else end the upload and wait for it. Raises if it has failed."""
        assert self._sending is not None
        if sys.is_finalizing():  # the sending thread has been stopped
            raise OSError(errno.ECANCELED, "The file was still open at exit, and is lost")
        with _as_os_errors():
            while not self._sending.done():
                with contextlib.suppress(queue.Full):
                    self._parts.put(item, timeout=0.05)
                    if isinstance(item, bytes):
                        return
                    break
            self._sending.result()

    def flush(self) -> None:
        """Publish what there is so far, unless it is already going up in parts."""
        if self._is_changed and self._sending is None:
            with _as_os_errors():
                obstore.put(self._store, self._key, bytes(self._held), use_multipart=False)
            self._is_changed = False

    def abandon(self) -> None:
        """Close, leaving the earlier object as it is."""
        self._is_changed = False
        if self._sending is not None:
            with contextlib.suppress(Exception):
                self._hand_over(InterruptedError("The upload was abandoned"))
        super().close()

    def close(self) -> None:
        if self.closed:
            return
        try:
            if self._sending is not None:
                self._send_held()
                self._hand_over(None)
        finally:
            super().close()  # which flushes


def _in_background(work: Callable[[], Any]) -> Future[Any]:
    """Run in a thread that does not keep the process alive, as a file may never be closed."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class S3FileSystem:
    """A folder is whatever keys share a prefix."""

    @_as_os_errors()
    def open(self, path: str, mode: str) -> io.RawIOBase:
        store, key = _locate(path)
        if mode == "r":
            return _Download(store, key)
        earlier = None
        if mode == "a":
            with contextlib.suppress(FileNotFoundError):
                earlier = _Download(store, key)
        upload = _Upload(store, key)
        try:
            if earlier is not None:
                writer = io.BufferedWriter(upload)
                shutil.copyfileobj(earlier, writer)
                writer.detach()
        except BaseException:
            upload.abandon()
            raise
        return upload

    @_as_os_errors()
    def stat(self, path: str) -> FileStatistics:
        store, key = _locate(path)
        if key:
            with contextlib.suppress(FileNotFoundError):
                found = obstore.head(store, key)
                return FileStatistics(found["size"], int(found["last_modified"].timestamp() * 1e9), False)
        if next(iter(obstore.list(store, key, chunk_size=1)), None) or not key:
            return FileStatistics(0, 0, True)
        raise FileNotFoundError(path)

    @_as_os_errors()
    def listdir(self, path: str) -> list[str]:
        store, key = _locate(path)
        listing = obstore.list_with_delimiter(store, key)
        keys = [*listing["common_prefixes"], *(found["path"] for found in listing["objects"])]
        return sorted({posixpath.basename(found) for found in keys if found != key} - {_MARKER})

    @_as_os_errors()
    def makedirs(self, path: str) -> None:
        store, key = _locate(path)
        try:
            self.stat(path)
        except FileNotFoundError:
            obstore.put(store, posixpath.join(key, _MARKER), b"")

    @_as_os_errors()
    def remove(self, path: str) -> None:
        if self.stat(path).is_directory:
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        obstore.delete(*_locate(path))

    @_as_os_errors()
    def rmtree(self, path: str) -> None:
        store, key = _locate(path)
        obstore.delete(store, _keys_under(store, key) if self.stat(path).is_directory else key)

    @_as_os_errors()
    def rename(self, source: str, target: str) -> None:
        (store, old), (other, new) = _locate(source), _locate(target)
        if store is not other:
            raise OSError(errno.EXDEV, "Cannot move between buckets. Copy, then remove")
        keys = _keys_under(store, old) if self.stat(source).is_directory else [old]
        if old != new:
            for key in keys:
                obstore.copy(store, key, new + key.removeprefix(old))
            obstore.delete(store, keys)

    @contextlib.contextmanager
    def publishing(self, path: str) -> Iterator[io.RawIOBase]:
        with _as_os_errors():
            upload = _Upload(*_locate(path))
        try:
            yield upload
        except BaseException:
            upload.abandon()
            raise
        upload.close()

    @_as_os_errors()
    def link(self, source: str, target: str) -> None:
        obstore.copy(*_locate(source), _locate(target)[1])

    def locking(self, folder: str) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

"""Which files a graph from a file may touch: its own folder, what its caller passes, and what is allowed."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from typing import Any

from headrace.core import errors
from headrace.core.op import REQUIRED, Effect, Op
from headrace.core.tensor import Array
from headrace.wire import files
from headrace.wire.filesystem import split_scheme

_LONGEST_PATH = 4096
_allowed: list[str] = []


def allow_paths(*paths: str | os.PathLike[str]) -> None:
    """Let loaded graphs read and write these files, and all within these folders, from now on."""
    _allowed.extend(_resolved(files.as_path(path)) for path in paths)


def _resolved(path: str) -> str:
    """One spelling for each file, with links followed."""
    scheme, rest = split_scheme(path)
    return os.path.realpath(rest) if scheme in ("", "file") else path.rstrip("/")


def is_within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies in it, once links are followed."""
    return _is_under(_resolved(path), _resolved(folder))


def _is_under(path: str, root: str) -> bool:
    return (path + "/").startswith(root.rstrip("/") + "/") and ".." not in path.split("/")


class _UntrustedCaller(threading.local):
    """Within this block, arguments open no files: they come from a stranger, such as a server's client."""

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1


untrusted_caller = _UntrustedCaller()


class Sandbox:
    """The paths that are open to one loaded graph."""

    def __init__(self, *folders: str) -> None:
        self._roots = [_resolved(folder) for folder in folders]
        self._call = threading.local()

    def add(self, path: str) -> None:
        """Open a file or folder for good."""
        self._roots.append(_resolved(path))

    def grant(self, strings: Iterable[Array]) -> None:
        """Open whatever the caller's string tensors name, to this thread and until its next call."""
        self._call.strings = [] if untrusted_caller.depth else list(strings)

    def require(self, path: str | bytes) -> None:
        """Raise PermissionDeniedError unless the graph may touch `path`."""
        name = os.fsdecode(path)
        if "\0" not in name:
            target = _resolved(name)
            if any(_is_under(target, root) for root in self._roots + _allowed) or self._was_passed(name):
                return
        if untrusted_caller.depth:
            problem = f"The file {name!r} is outside the model's folder, and outside every --allow_path."
            raise errors.PermissionDeniedError(None, None, problem)
        raise errors.PermissionDeniedError(
            None,
            None,
            f"A loaded graph tried to use the file {name!r}, which is neither in its own folder nor among "
            f"its inputs. If you trust it, call headrace.allow_paths({name!r}) first.",
        )

    def require_all(self, path: bytes, kind: str) -> None:
        """The same for all that a path stands for, as a "file", a checkpoint's "prefix" or a "pattern"."""
        self.require(path)
        name = os.fsdecode(path)
        if kind == "file" or self._was_named(name):
            return
        if kind == "pattern":  # a wildcard may match a link
            for match in files.glob(name):
                self.require(match)
        elif files.isdir(name):  # the checkpoint would lie beside that folder, not in it
            self.require(f"{name}.index")

    def _passed(self) -> list[bytes]:
        return [text for array in getattr(self._call, "strings", ()) for text in array.flat]

    def _was_named(self, name: str) -> bool:
        return os.fsencode(name) in self._passed()

    def _was_passed(self, name: str) -> bool:
        if self._was_named(name):
            return True
        target, passed = _resolved(name), self._passed()
        roots = (
            _resolved(os.fsdecode(text)) for text in passed if 0 < len(text) < _LONGEST_PATH and 0 not in text
        )
        # A saver writes its shards beside the prefix that it is given, in a folder named after it.
        return any(_is_under(target, root) or target.startswith(root + "_temp") for root in roots)


# A writer of graphs leaves both out.
GrantPaths = Op(
    "_GrantPaths(strings: string[])", attrs={"sandbox": REQUIRED}, effect=Effect.WRITES, differentiable=False
)
PermittedPath = Op(
    "_PermittedPath(path: string) -> output: string",
    attrs={"sandbox": REQUIRED, "kind": "file"},
    effect=Effect.READS,
    differentiable=False,
)
GrantPaths.kernel(lambda *strings, sandbox: sandbox.grant(strings))
PermittedPath.shape(lambda path, **attrs: path._shape)


@PermittedPath.kernel
def _permitted_kernel(path: Array, sandbox: Sandbox, kind: str) -> Any:
    for each in path.flat:
        sandbox.require_all(each, kind)
    return path

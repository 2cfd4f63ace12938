"""Reading, writing and finding files from inside a graph."""

from __future__ import annotations

import os
from typing import Any

from headrace.core.op import Effect
from headrace.core.tensor import Array, Tensor
from headrace.core.variable import Variable
from headrace.ops import control_flow
from headrace.text.kernels import host_op, items, objects, require_scalar
from headrace.wire import files

ReadFile = host_op("ReadFile(filename: string) -> contents: string", effect=Effect.READS)
WriteFile = host_op("WriteFile(filename: string, contents: string)", effect=Effect.WRITES)
MatchingFiles = host_op("MatchingFiles(pattern: string) -> filenames: string", effect=Effect.READS)
MatchingFiles.shape(lambda pattern: (None,))


@ReadFile.shape
def _read_shape(filename: Tensor) -> tuple[()]:
    require_scalar(filename, "filename")
    return ()


@ReadFile.kernel
def _read_kernel(filename: Array) -> bytes:
    with files.open_read(filename.item()) as file:
        return file.read()


@WriteFile.shape
def _write_shape(filename: Tensor, contents: Tensor) -> None:
    require_scalar(filename, "filename")
    require_scalar(contents, "contents")


@WriteFile.kernel
def _write_kernel(filename: Array, contents: Array) -> None:
    files.makedirs(os.path.dirname(filename.item()))
    with files.open_write(filename.item()) as file:
        file.write(contents.item())


@MatchingFiles.kernel
def _matching_kernel(pattern: Array) -> Array:
    return objects(sorted(map(os.fsencode, files.glob(items(pattern)))))


def path_operand(path: Any) -> Any:
    """A path in a form that converts to a tensor."""
    return os.fsencode(path) if isinstance(path, str | os.PathLike) else path


def read_file(filename: Any, name: str | None = None) -> Tensor:
    """The whole of a file, as a string scalar."""
    return ReadFile(path_operand(filename), name=name)


def write_file(filename: Any, contents: Any, name: str | None = None) -> Any:
    """Write a string scalar to a file, making its folder if need be."""
    WriteFile(path_operand(filename), contents, name=name)
    return control_flow.last_node()


def matching_files(pattern: Any, name: str | None = None) -> Tensor:
    """The sorted paths that match one glob pattern or several."""
    return MatchingFiles(path_operand(pattern), name=name)


def match_filenames_once(pattern: Any, name: str | None = None) -> Variable:
    """A variable that holds the paths that match now."""
    return Variable(lambda: matching_files(pattern), trainable=False, name=name or "matching_filenames")

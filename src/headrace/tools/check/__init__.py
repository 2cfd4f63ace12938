"""`headrace check`: what a program or model uses that headrace lacks. Nothing of it is run."""

from __future__ import annotations

from pathlib import Path

from headrace.tools.analysis import sources
from headrace.tools.check.code import check_code
from headrace.tools.findings import Finding, Place, in_order

_GRAPH_SUFFIXES = (".pb", ".pbtxt", ".meta")


def files_in(path: Path) -> list[Path]:
    """The file itself, or those in a folder that may hold code or a graph."""
    if not path.is_dir():
        return [path]
    return [each for each in sources.walk(path) if each.suffix in sources.SUFFIXES + _GRAPH_SUFFIXES]


def check_file(path: Path, is_named: bool) -> list[Finding]:
    """A file's findings. Unless the user named it, one that has nothing to do with TensorFlow has none."""
    try:
        if path.suffix in _GRAPH_SUFFIXES:
            from headrace.tools.check.graphs import check_graph_file

            return check_graph_file(path, is_named)
        data = path.read_bytes()
    except OSError as error:
        return [Finding(Place(str(path)), "problem", "", f"It cannot be read: {error.strerror or error}")]
    if path.suffix not in sources.SUFFIXES and b"\0" in data:
        message = "It is not Python, a notebook, a SavedModel or a graph (.pb, .pbtxt or .meta)."
        return [Finding(Place(str(path)), "problem", "", message)]
    if not is_named and not sources.may_use_tensorflow(data):
        return []
    return in_order(check_code(sources.Document(path, data)))

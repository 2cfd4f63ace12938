"""Finds Python files and notebooks, and reads them as pieces of parsed code."""

from __future__ import annotations

import ast
import functools
import os
import tokenize
import warnings
from collections.abc import Iterator
from pathlib import Path

from headrace.tools.analysis import notebooks
from headrace.tools.findings import Finding, Place

SUFFIXES = (".py", ".pyw", ".ipynb")
_UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)  # the last two: nested too deeply


def walk(root: Path) -> Iterator[Path]:
    """The files of a project in order, without hidden folders and installed packages. Raises OSError."""
    with os.scandir(root) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        path = root / entry.name
        if entry.name.startswith("."):
            continue
        if entry.is_dir(follow_symlinks=False):
            if not _is_installed(path):
                yield from walk(path)
        elif entry.is_file():
            yield path


def _is_installed(folder: Path) -> bool:
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    return is_environment or folder.name in ("site-packages", "node_modules", "__pycache__")


class Piece:
    """A Python file, or one cell of a notebook."""

    def __init__(self, place: Place, source: str) -> None:
        self.place = place
        with warnings.catch_warnings(action="ignore"):  # such as of invalid escapes in the user's strings
            self.cell = notebooks.MaskedCell(source) if place.cell else None
            self.code, self.tree = (
                (self.cell.code, self.cell.tree) if self.cell else (source, ast.parse(source))
            )

    @functools.cached_property
    def _lines(self) -> list[str]:
        return notebooks.split_lines(self.code)

    def position(self, line: int, offset: int) -> tuple[int, int]:
        """A line of `code` and a column in characters, from the offset in bytes that `ast` gives."""
        return line, len(self._lines[line - 1].encode()[:offset].decode(errors="ignore"))

    def place_of(self, node: ast.expr | ast.stmt | ast.alias) -> Place:
        """Where the user finds a node."""
        line, column = self.position(node.lineno, node.col_offset)
        return self.place._replace(line=line - (self.cell.added_lines if self.cell else 0), column=column + 1)


class Document:
    """A file's code. What cannot be read is left out of `pieces`, and explained in `failures`."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.place, self.pieces, self.failures = Place(str(path)), list[Piece](), list[Finding]()
        self.is_notebook = path.suffix == ".ipynb"
        try:
            self._encoding = tokenize.detect_encoding(iter(data.splitlines(keepends=True)).__next__)[0]
            self._text = data.decode(self._encoding)
            sources = notebooks.code_cells(self._text).items() if self.is_notebook else [(None, self._text)]
        except (*_UNPARSABLE, LookupError) as error:
            self.failures.append(Finding(self.place, "problem", "", f"It cannot be read: {error}."))
            return
        for cell, source in sources:
            place = self.place._replace(cell=cell)
            try:
                self.pieces.append(Piece(place, source))
            except _UNPARSABLE as error:
                message = f"It does not parse as Python 3: {getattr(error, 'msg', error)}"
                place = place._replace(line=getattr(error, "lineno", None))
                self.failures.append(Finding(place, "problem", "", message))

    def with_code(self, codes: dict[Piece, str]) -> bytes:
        """The file's bytes, with new code for these pieces."""
        if not self.is_notebook:
            return codes[self.pieces[0]].encode(self._encoding)
        sources = {each.place.cell or 0: each.cell.unmask(code) for each, code in codes.items() if each.cell}
        return notebooks.with_sources(self._text, sources).encode(self._encoding)


def may_use_tensorflow(data: bytes) -> bool:
    """A quick look, which spares parsing most of a big tree."""
    return b"tensorflow" in data or b"tf." in data

"""Jupyter notebooks: their code cells as Python, and new sources put back without touching the rest."""

from __future__ import annotations

import ast
import io
import json
import re
from collections.abc import Iterator
from typing import Any

_MASK = "_headrace_magic_{}_"
_MAGIC = re.compile(
    r"""[%!?] | [\w\s,.()\[\]]+ = \s* [%!] | [\w.*]+ \?\?? \s*$
    | (cat|cd|conda|cp|env|ls|matplotlib|mkdir|mv|pip|pwd|rm|run|time|timeit) \s""",
    re.VERBOSE,
)
_TIMED = re.compile(r"%(time|timeit|prun)\s+(-\w\s*\d*\s+)*")
_PYTHON_CELL = re.compile(r"%%(time|timeit|capture|prun)\b|%%(writefile|file)\s.*\.py\s*$")
_SOURCE_KEY = re.compile(r'"(source|input)"\s*:\s*')
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


def split_lines(text: str) -> list[str]:
    """The lines that Python sees, with their ends. `str.splitlines` also splits at form feeds."""
    return io.StringIO(text, newline="").readlines()


def _cells(notebook: Any) -> list[tuple[bool, Any]]:
    """Whether each cell is code, and its source."""
    sheets = notebook.get("worksheets", [notebook])  # version 3 of the format has them
    cells = [cell for sheet in sheets for cell in sheet["cells"]]
    return [(cell["cell_type"] == "code", cell.get("source", cell.get("input"))) for cell in cells]


def code_cells(text: str) -> dict[int, str]:
    """The source of each cell that holds Python, by its number among all cells. Raises ValueError."""
    try:
        notebook = json.loads(text)
        if notebook.get("metadata", {}).get("language_info", {}).get("name", "python") != "python":
            return {}
        cells = enumerate(_cells(notebook), start=1)
        sources = {number: "".join(source or "") for number, (is_code, source) in cells if is_code}
    except (AttributeError, KeyError, TypeError):
        raise ValueError("it is JSON, but not a notebook") from None
    return {number: source for number, source in sources.items() if _is_python(source.lstrip())}


def _is_python(source: str) -> bool:
    return not source.startswith("%%") or bool(_PYTHON_CELL.match(split_lines(source)[0]))


class MaskedCell:
    """A cell as plain Python: names stand in for its magics and shell lines. Raises SyntaxError.

    Only a line that Python rejects is masked, so a `%` that continues an expression stays what it is.
    """

    def __init__(self, source: str) -> None:
        self._originals: dict[str, str] = {}
        lines = split_lines(source)
        first = next((line for line in lines if line.strip() and not line.lstrip().startswith("#")), "")
        self.added_lines = int(first[:1] in (" ", "\t"))  # IPython lets a whole cell be indented
        if self.added_lines:
            lines.insert(0, self._stand_in("", "if {}:\n"))
        while True:
            self.code = "".join(lines)
            try:
                self.tree = ast.parse(self.code)
                return
            except SyntaxError as error:
                if not self._mask(lines, min(error.lineno or 1, len(lines)) - 1):
                    error.lineno = (error.lineno or 1) - self.added_lines
                    raise

    def _stand_in(self, original: str, form: str = "{}") -> str:
        mask = form.format(_MASK.format(len(self._originals)))
        self._originals[mask] = original
        return mask

    def _mask(self, lines: list[str], index: int) -> bool:
        text = lines[index].lstrip()
        if not _MAGIC.match(text):
            return False
        indent = lines[index].removesuffix(text)
        if (timed := _TIMED.match(text)) and _is_simple_statement(text[timed.end() :]):
            lines[index] = indent + self._stand_in(timed[0], "{};") + text[timed.end() :]
            return True
        for number in range(index, len(lines)):
            whole = lines[number].rstrip("\r\n")
            kept, form = (indent, "{}") if number == index else ("", "#{}")
            mask = self._stand_in(whole.removeprefix(kept), form)
            lines[number] = kept + mask + lines[number].removeprefix(whole)
            if not whole.endswith("\\"):
                break
        return True

    def unmask(self, code: str) -> str:
        """The cell's source, from its `code` or a rewritten form of that."""
        for mask, original in self._originals.items():
            code = code.replace(mask, original)
        return code


def _is_simple_statement(text: str) -> bool:
    try:
        ast.parse(f"pass;{text}")
    except SyntaxError:
        return False
    return True


def with_sources(text: str, sources: dict[int, str]) -> str:
    """The notebook `text` with new sources for these cells, and every other character as it was."""
    parts, done = [], 0
    for number, start, end in _source_spans(text):
        if number in sources:
            parts += [text[done:start], _encode_like(text[start:end], sources[number])]
            done = end
    return "".join(parts) + text[done:]


def _source_spans(text: str) -> Iterator[tuple[int, int, int]]:
    keys, decoder = _SOURCE_KEY.finditer(text), json.JSONDecoder()
    for number, (_, source) in enumerate(_cells(json.loads(text)), start=1):
        for key in keys if source is not None else ():
            value, end = decoder.raw_decode(text, key.end())
            if value == source:
                yield number, key.end(), end
                break


def _encode_like(old: str, source: str) -> str:
    """`source` as JSON in the manner of `old`, which is a string or a list of lines."""
    strings = list(_STRING.finditer(old))
    spellings = {json.loads(each[0]): each[0] for each in strings}
    lines = split_lines(source) if old.startswith("[") else [source]
    opening, closing = old[: strings[0].start()], old[strings[-1].end() :]
    separator = old[strings[0].end() : strings[1].start()] if strings[1:] else f",{opening[1:]}"
    encoded = (spellings.get(line) or json.dumps(line, ensure_ascii=old.isascii()) for line in lines)
    return opening + separator.join(encoded) + closing

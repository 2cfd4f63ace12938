"""Finds the syntax tree that a code object was compiled from."""

from __future__ import annotations

import ast
import functools
import linecache
import os
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any

from headrace.function.autograph import IMPORT_TIME
from headrace.function.autograph.syntax import define

_NAME_FIELDS = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg", ast.FunctionDef: "name"}


def definition_of(code: CodeType, module_globals: dict[str, Any]) -> ast.FunctionDef | None:
    """A private copy of the function's tree, or None if its source is missing or has changed."""
    text = "".join(linecache.getlines(code.co_filename, module_globals))
    tree = _parse(text)
    if tree is None or (_written_lately(code.co_filename) and code not in _code_objects(text)):
        return None
    nearby = list(_nodes_on_line(tree, code.co_firstlineno))
    if code.co_name == "<lambda>":
        node = _matching_lambda(nearby, code)
    else:
        found = (n for n in nearby if isinstance(n, ast.FunctionDef) and n.name == code.co_name)
        node = next((n for n in found if _first_line(n) == code.co_firstlineno), None)
    return None if node is None else _copy(node, _enclosing_class(nearby))


@functools.lru_cache(maxsize=8)
def _parse(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python gave them when it first read the file
            return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


def _written_lately(path: str) -> bool:
    try:
        return os.stat(path).st_mtime > IMPORT_TIME
    except (OSError, ValueError):
        return False


@functools.lru_cache(maxsize=8)
def _code_objects(text: str) -> list[CodeType]:
    try:
        with warnings.catch_warnings(action="ignore"):
            found = [compile(text, "", "exec", dont_inherit=True)]
    except SyntaxError:
        return []
    for code in found:
        found.extend(constant for constant in code.co_consts if isinstance(constant, CodeType))
    return found


def _first_line(node: Any) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])


def _nodes_on_line(node: ast.AST, line: int) -> Iterator[Any]:
    """The nodes that span `line`, each before those inside it."""
    for child in ast.iter_child_nodes(node):
        if not hasattr(child, "end_lineno") or _first_line(child) <= line <= child.end_lineno:
            yield child
            yield from _nodes_on_line(child, line)


def _matching_lambda(nodes: list[Any], code: CodeType) -> ast.FunctionDef | None:
    """Of the lambdas on a line, the innermost one whose body holds the most of the code's instructions."""
    candidates = [n for n in reversed(nodes) if isinstance(n, ast.Lambda) and n.lineno == code.co_firstlineno]
    spans: list[Any] = [span for span in code.co_positions() if None not in span]

    def covered(node: Any) -> int:
        start, end = (
            (node.body.lineno, node.body.col_offset),
            (node.body.end_lineno, node.body.end_col_offset),
        )
        return sum(start <= (line, column) and (last, stop) <= end for line, last, column, stop in spans)

    best = max(candidates, key=covered, default=None)
    if best is None or (len(candidates) > 1 and not covered(best)):
        return None
    return define("lambda_", best.args, [ast.copy_location(ast.Return(best.body), best.body)], best)


def _enclosing_class(nodes: list[Any]) -> str:
    return next((node.name.lstrip("_") for node in reversed(nodes) if isinstance(node, ast.ClassDef)), "")


def _copy(node: Any, class_name: str) -> Any:
    """A deep copy, with private names such as `__x` spelled as they are outside the class."""
    if type(node) is list:
        return [_copy(item, class_name) for item in node]
    if not isinstance(node, ast.AST) or not node._fields:
        return node
    if isinstance(node, ast.ClassDef):
        class_name = node.name.lstrip("_")
    fields = {name: _copy(getattr(node, name, None), class_name) for name in node._fields}
    if field := _NAME_FIELDS.get(type(node)):
        fields[field] = _mangled(fields[field], class_name)
    elif isinstance(node, ast.Global | ast.Nonlocal):
        fields["names"] = [_mangled(name, class_name) for name in node.names]
    return ast.copy_location(type(node)(**fields), node)


def _mangled(name: str, class_name: str) -> str:
    return (
        f"_{class_name}{name}" if class_name and name.startswith("__") and not name.endswith("__") else name
    )

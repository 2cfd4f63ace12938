"""Small builders and walkers for syntax trees."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

Located = TypeVar("Located", bound=ast.AST)

OPERATORS = "ag__"  # what converted code calls the module `operators`; its own variables start the same way
RETURNED, RESULT = "ag__returned", "ag__result"
BREAK, CONTINUE = "ag__break", "ag__continue"  # each followed by the number of its loop
FLAGS = (RETURNED, BREAK, CONTINUE)

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
SCOPES = (*FUNCTIONS, ast.ClassDef)


def at(node: Located, origin: Any) -> Located:
    """Place a new node on the first line of `origin`, which is where errors in it should point."""
    placed: Any = node
    placed.lineno = placed.end_lineno = origin.lineno
    placed.col_offset = origin.col_offset
    placed.end_col_offset = origin.end_col_offset if origin.end_lineno == origin.lineno else origin.col_offset
    return node


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assign(name: str, value: ast.expr, origin: Any) -> ast.Assign:
    return at(ast.Assign([ast.Name(name, ast.Store())], value), origin)


def tuple_of(items: Iterable[ast.expr]) -> ast.Tuple:
    return ast.Tuple(list(items), ast.Load())


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def deferred(value: ast.expr) -> ast.Lambda:
    return ast.Lambda(parameters(), value)


def define(name: str, arguments: ast.arguments, body: list[ast.stmt], origin: Any) -> ast.FunctionDef:
    fields: dict[str, Any] = {"type_params": []} if "type_params" in ast.FunctionDef._fields else {}
    return at(ast.FunctionDef(name, arguments, body or [ast.Pass()], [], None, **fields), origin)


def operator(name: str, origin: Any, *arguments: ast.expr) -> ast.Call:
    """A call of one of `operators`."""
    return at(ast.Call(ast.Attribute(load(OPERATORS), name, ast.Load()), list(arguments), []), origin)


def in_scope(nodes: Iterable[Any]) -> Iterator[Any]:
    """`nodes` and all below them, but for what is inside nested functions and classes."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, SCOPES):
            pending.extend(ast.iter_child_nodes(node))


def blocks(statement: Any) -> list[list[ast.stmt]]:
    """The lists of statements directly inside a statement, if they belong to the same function."""
    if isinstance(statement, SCOPES):
        return []
    clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    own = [
        getattr(statement, field) for field in ("body", "orelse", "finalbody") if hasattr(statement, field)
    ]
    return own + [clause.body for clause in clauses]

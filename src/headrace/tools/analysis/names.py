"""Finds where code uses TensorFlow's names, through imports, aliases and scopes."""

from __future__ import annotations

import ast
import collections
import dataclasses
import sys
from collections.abc import Iterable
from typing import NamedTuple

from headrace.tools.analysis.sources import Document, Piece

Name = tuple[str, ...]  # the parts after `tensorflow`
Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_PROBES = {"hasattr", "getattr", "__version__", "VERSION", "TYPE_CHECKING"}
_FRAMES_PER_LEVEL = 20
_SHORT_TRY = 6  # statements. A longer `try` that catches everything reports failures; it is no fallback


class Guard(NamedTuple):
    """A block in which the program is ready for a failure."""

    block: ast.AST
    caught: frozenset[str]  # names of exception classes
    is_fallback: bool = False  # the `except` of that block, which runs only if it failed


@dataclasses.dataclass
class Use:
    """A dotted name in an expression, or one name of an import."""

    piece: Piece
    node: ast.expr | ast.alias
    name: Name
    base: Name  # what the first word of the expression stands for, or the module that is imported
    guards: tuple[Guard, ...]
    statement: ast.Import | ast.ImportFrom | None = None
    call: ast.Call | None = None
    is_guess: bool = False  # nothing in the file says what `tf` is


class Uses(NamedTuple):
    names: list[Use]
    libraries: list[tuple[Piece, ast.stmt, str]]  # imports of other packages
    methods: list[tuple[Piece, ast.Attribute]]  # attributes of anything else


def find_uses(document: Document) -> Uses:
    """The uses in a file. A notebook's cells share their names, in order."""
    finder = _Finder()
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit * _FRAMES_PER_LEVEL)  # whatever Python could parse must fit
    try:
        for finder.piece in document.pieces:
            finder.visit(finder.piece.tree)
        while finder.functions:
            finder.enter(*finder.functions.popleft())
    finally:
        sys.setrecursionlimit(limit)
    own = [use for use in finder.found.names if not any(use.name[: len(n)] == n for n in finder.patched)]
    return finder.found._replace(names=own)


def words_of(node: ast.expr) -> tuple[ast.expr, Name]:
    """For `a.b.c`, the node `a` and the names after it."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    return node, tuple(reversed(attributes))


def _under_tensorflow(module: str) -> Name | None:
    first, *rest = module.split(".")
    return tuple(rest) if first == "tensorflow" else None


def _mentioned(nodes: Iterable[ast.AST]) -> frozenset[str]:
    inner = (each for node in nodes for each in ast.walk(node))
    return frozenset(
        filter(None, (getattr(each, "id", None) or getattr(each, "attr", None) for each in inner))
    )


def _caught(node: ast.Try | ast.TryStar) -> frozenset[str]:
    names: set[str] = set()
    for handler in node.handlers:
        if not isinstance(handler.body[-1], ast.Raise):
            names |= _mentioned([handler.type]) if handler.type else {"Exception"}
    if sum(isinstance(each, ast.stmt) for first in node.body for each in ast.walk(first)) > _SHORT_TRY:
        names -= {"Exception", "BaseException"}
    return frozenset(names)


class _Finder(ast.NodeVisitor):
    """Follows bindings in the order of the code. A function is read last, when its globals are known."""

    piece: Piece

    def __init__(self) -> None:
        self.found = Uses([], [], [])
        self.patched: set[Name] = set()  # names that the program itself assigns
        self.scope: collections.ChainMap[str, Name | None] = collections.ChainMap()  # None: something else
        self.functions: collections.deque[tuple[Function, Piece, collections.ChainMap]] = collections.deque()
        self.guards: tuple[Guard, ...] = ()
        self.globals: set[str] = set()
        self.evaluates_annotations = True

    def enter(self, function: Function, piece: Piece, scope: collections.ChainMap) -> None:
        arguments = function.args
        named = [
            *arguments.posonlyargs,
            *arguments.args,
            *arguments.kwonlyargs,
            arguments.vararg,
            arguments.kwarg,
        ]
        self.piece, self.scope = piece, scope.new_child({each.arg: None for each in named if each})
        self.globals = set()
        self._all(function.body if isinstance(function.body, list) else [function.body])

    def _all(self, nodes: Iterable[ast.AST | None], guard: Guard | None = None) -> None:
        outer = self.guards
        self.guards += (guard,) if guard else ()
        for node in filter(None, nodes):
            self.visit(node)
        self.guards = outer

    def _bind(self, word: str, name: Name | None) -> None:
        self.scope.maps[-1 if word in self.globals else 0][word] = name

    def _alternatives(self, first: list[ast.stmt], others: Iterable[ast.AST], *guards: Guard | None) -> None:
        """Visit branches. Where both bind a word the first counts, as programs put their choice first."""
        before = dict(self.scope.maps[0])
        self._all(first, guards[0])
        chosen = {word: name for word, name in self.scope.maps[0].items() if before.get(word) != name}
        self.scope.maps[0].update(before)
        self._all(others, guards[1])
        self.scope.maps[0].update({word: name for word, name in chosen.items() if name is not None})

    def _use(self, node: ast.expr, call: ast.Call | None = None) -> Name | None:
        """Visit an expression. Returns the name that it stands for, if any."""
        first, attributes = words_of(node)
        if not isinstance(first, ast.Name):
            self.visit(first)
        elif (base := self.scope.get(first.id, () if first.id == "tf" and attributes else None)) is not None:
            use = Use(self.piece, node, base + attributes, base, self.guards, call=call)
            use.is_guess = first.id not in self.scope
            self.found.names.append(use)
            return use.name
        if isinstance(node, ast.Attribute):
            self.found.methods.append((self.piece, node))
        return None

    def visit_Constant(self, node: ast.Constant) -> None:
        """Nothing to find. The inherited method is slow."""

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Load):
            self._use(node)
        else:
            self._bind(node.id, None)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if isinstance(node.ctx, ast.Load):
            self._use(node)
        elif (owner := self._use(node.value)) is not None:
            self.patched.add((*owner, node.attr))

    def visit_Call(self, node: ast.Call) -> None:
        self._use(node.func, node)
        self._all([*node.args, *node.keywords])

    def visit_Assign(self, node: ast.Assign) -> None:
        name = self._use(node.value)
        is_none = isinstance(node.value, ast.Constant) and node.value.value is None
        for target in node.targets:
            if not isinstance(target, ast.Name):
                self.visit(target)
            elif not (is_none and self.scope.maps[0].get(target.id) is not None):
                self._bind(target.id, name)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        is_evaluated = self.evaluates_annotations and len(self.scope.maps) == 1
        self._all([node.value, node.annotation if is_evaluated else None, node.target])

    def visit_Global(self, node: ast.Global) -> None:
        self.globals.update(node.names)

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            name, package = _under_tensorflow(alias.name), alias.name.partition(".")[0]
            self._bind(alias.asname or package, name if alias.asname or name is None else ())
            if name is None:
                self.found.libraries.append((self.piece, node, package))
            else:
                self.found.names.append(Use(self.piece, alias, name, name, self.guards, node))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        source = "" if node.level else node.module or ""
        module = _under_tensorflow(source)
        if source == "__future__" and any(alias.name == "annotations" for alias in node.names):
            self.evaluates_annotations = False
        if module is None:
            self.found.libraries.append((self.piece, node, source.partition(".")[0]))
        for alias in node.names:
            name = module if module is None or alias.name == "*" else (*module, alias.name)
            if module is None and alias.name == "tf" and not alias.asname:
                continue  # another file's TensorFlow, of either version, like a `tf` that `import *` brings
            self._bind(alias.asname or alias.name, name)
            if module is not None and name is not None:
                self.found.names.append(Use(self.piece, alias, name, module, self.guards, node))

    def visit_FunctionDef(self, node: Function) -> None:
        if isinstance(node, ast.Lambda):
            self._all([node.args])
        else:
            self._all([*node.decorator_list, node.args, node.returns if self.evaluates_annotations else None])
            self._bind(node.name, None)
        visible = [each for each in self.scope.maps if "<class>" not in each]
        self.functions.append((node, self.piece, collections.ChainMap(*visible)))

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def visit_arg(self, node: ast.arg) -> None:
        self._all([node.annotation if self.evaluates_annotations else None])

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self._all([*node.decorator_list, *node.bases, *node.keywords])
        self.scope = self.scope.new_child({"<class>": None})
        self._all(node.body)
        self.scope = self.scope.parents
        self._bind(node.name, None)

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> None:
        self.scope = self.scope.new_child()
        for loop in node.generators:
            self._all([loop.iter, loop.target, *loop.ifs])
        self._all([node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt])
        self.scope = self.scope.parents

    visit_SetComp = visit_GeneratorExp = visit_DictComp = visit_ListComp

    def _probe(self, test: ast.expr) -> Guard | None:
        """The guard of a test such as `hasattr(tf, ...)`, after which a missing name may never be reached."""
        words = _mentioned([test])
        is_about_tensorflow = any(self.scope.get(word) is not None for word in words)
        if words & _PROBES and (is_about_tensorflow or "TYPE_CHECKING" in words):
            return Guard(test, frozenset({"Exception"}))
        return None

    def visit_If(self, node: ast.If | ast.IfExp) -> None:
        self.visit(node.test)
        guard = self._probe(node.test)
        if isinstance(node, ast.If):
            self._alternatives(node.body, node.orelse, guard, guard)
        else:
            self._all([node.body, node.orelse], guard)

    visit_IfExp = visit_If

    def visit_BoolOp(self, node: ast.BoolOp) -> None:
        self.visit(node.values[0])
        self._all(node.values[1:], self._probe(node.values[0]))

    def visit_Try(self, node: ast.Try | ast.TryStar) -> None:
        guard = Guard(node, _caught(node))
        self._alternatives(node.body, node.handlers, guard, guard._replace(is_fallback=True))
        self._all([*node.orelse, *node.finalbody])

    visit_TryStar = visit_Try

    def visit_With(self, node: ast.With) -> None:
        self._all(node.items)
        words = _mentioned(node.items)
        expects = any(word in ("suppress", "raises") or word.startswith("assertRaises") for word in words)
        self._all(node.body, Guard(node, words) if expects else None)

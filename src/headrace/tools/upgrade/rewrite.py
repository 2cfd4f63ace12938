"""Applies edits with LibCST, which keeps every other character."""

from __future__ import annotations

import ast
import bisect
import collections
import functools
from typing import Any

import libcst as cst
from libcst.helpers import parse_template_expression
from libcst.metadata import MetadataWrapper, PositionProvider

from headrace.tools.analysis.names import Name
from headrace.tools.analysis.sources import Piece
from headrace.tools.upgrade.edits import (
    AddStatement,
    Argument,
    AsFunction,
    DropAttribute,
    Edit,
    MoveImport,
    Rename,
)

_EQUAL = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
_ATOMS = cst.Name, cst.Attribute, cst.Call, cst.Subscript, cst.BaseNumber
_KINDS = {"alias": "ImportAlias"}  # where LibCST's name for a node is not Python's


class CannotRewrite(Exception):
    """The code is Python, but would not survive being rewritten."""


def rewrite(piece: Piece, edits: list[Edit]) -> str:
    """The piece's code after the edits. Raises `CannotRewrite`."""
    try:
        module = cst.parse_module(piece.code)
        if module.code != piece.code:
            raise CannotRewrite("its layout would not be kept")
        rewriter = _Rewriter(
            piece, edits, MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
        )
        code = module.visit(rewriter).code
    except (cst.ParserSyntaxError, cst.CSTValidationError, RecursionError) as error:
        raise CannotRewrite(str(error).partition("\n")[0]) from None
    for missed, *_ in rewriter.waiting.values():
        raise CannotRewrite(f"line {missed.node.lineno} must be changed by hand")
    return code


class _Rewriter(cst.CSTTransformer):
    def __init__(self, piece: Piece, edits: list[Edit], positions: Any) -> None:
        self.positions = positions
        self.lines = sorted(edit.node.end_lineno or 0 for edit in edits)
        self.waiting: dict[Any, list[Edit]] = collections.defaultdict(list)  # by the kind and end of a node
        for edit in edits:
            kind = type(edit.node).__name__
            end = piece.position(edit.node.end_lineno or 0, edit.node.end_col_offset or 0)
            self.waiting[_KINDS.get(kind, kind), end].append(edit)
        self.functions: dict[cst.CSTNode, str] = {}
        self.added = False  # whether the current line has got a statement

    def on_visit(self, node: cst.CSTNode) -> bool:
        """Only statements with an edit are entered, which is most of the speed."""
        if not isinstance(node, cst.SimpleStatementLine):
            return True
        span = self.positions[node]
        return bisect.bisect_left(self.lines, span.start.line) < bisect.bisect_right(
            self.lines, span.end.line
        )

    def on_visit_attribute(self, node: cst.CSTNode, attribute: str) -> None:
        """Not needed, and slow as inherited."""

    def on_leave_attribute(self, original_node: cst.CSTNode, attribute: str) -> None:
        """Not needed, and slow as inherited."""

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        node = updated_node
        if isinstance(node, cst.Call) and original_node.func in self.functions:
            return _as_function(node, self.functions[original_node.func])
        if isinstance(node, cst.SimpleStatementLine) and self.added and len(original_node.body) == 1:
            self.added = False
            first, *added = node.body  # each gets a line of its own
            lines = [node.with_changes(body=[first]), *(cst.SimpleStatementLine([each]) for each in added)]
            return cst.FlattenSentinel(lines)
        if isinstance(node, cst.SimpleStatementLine | cst.SimpleStatementSuite):
            self.added = False
        if (span := self.positions.get(original_node)) is not None:
            for edit in self.waiting.pop((type(node).__name__, (span.end.line, span.end.column)), ()):
                node = self._apply(edit, original_node, node)
        return node

    def _apply(self, edit: Edit, original: Any, node: Any) -> Any:
        match edit:
            case Rename(ast.Call(), old, new, arguments):
                changed = _with_arguments(node, arguments, _first(node.func).value)
                return changed.with_changes(func=_renamed(node.func, old, new))
            case Rename(_, old, new):
                return _renamed(node, old, new)
            case MoveImport(ast.ImportFrom(), module):
                return node.with_changes(module=cst.parse_expression(module))
            case MoveImport(_, module, word):
                asname = node.asname or (word and cst.AsName(cst.Name(word)))
                return node.with_changes(name=cst.parse_expression(module), asname=asname)
            case AddStatement(_, code):
                statements = (cst.parse_statement(each) for each in code.split("; "))
                self.added = True
                added = (cst.ensure_type(each, cst.SimpleStatementLine).body[0] for each in statements)
                return cst.FlattenSentinel([node, *added])
            case DropAttribute():
                inner = node.value
                return inner.with_changes(lpar=[*node.lpar, *inner.lpar], rpar=[*inner.rpar, *node.rpar])
            case AsFunction(_, function):
                self.functions[original] = function
        return node


def _first(node: Any) -> cst.Name:
    return _first(node.value) if isinstance(node, cst.Attribute) else node


def _renamed(node: Any, old: Name, new: Name) -> Any:
    """A dotted name with other attributes. Those that both end in keep their layout."""
    if old and new and old[-1] == new[-1]:
        return node.with_changes(value=_renamed(node.value, old[:-1], new[:-1]))
    first: Any = _first(node).with_changes(lpar=(), rpar=())
    chain = functools.reduce(lambda value, part: cst.Attribute(value, cst.Name(part)), new, first)
    return chain.with_changes(lpar=node.lpar, rpar=node.rpar)


def _as_function(call: Any, function: str) -> cst.Call:
    return call.with_changes(func=cst.parse_expression(function), args=[cst.Arg(call.func.value), *call.args])


def _with_arguments(call: cst.Call, changes: list[Argument], word: str) -> cst.Call:
    by_key = {change.key: change for change in changes}
    kept: list[cst.Arg] = []
    for position, argument in enumerate(call.args):
        change = by_key.get(argument.keyword.value if argument.keyword else position)
        if change is None:
            kept.append(argument)
        elif change.keyword is not None:
            value = _formed(change.form, argument.value) if change.form else argument.value
            equal = argument.equal if argument.keyword else _EQUAL
            kept.append(argument.with_changes(keyword=cst.Name(change.keyword), equal=equal, value=value))
        elif kept:
            kept[-1] = _absorbing(kept[-1], argument)
    if added := by_key.get(None):
        value = cst.parse_expression(added.form.format(tf=word))
        kept.append(cst.Arg(value, cst.Name(str(added.keyword)), _EQUAL))
    return call.with_changes(args=kept)


def _absorbing(previous: cst.Arg, dropped: cst.Arg) -> cst.Arg:
    """`previous`, followed by what followed a dropped argument. Neither loses a comment."""
    if not _has_comment(previous.comma):
        return previous.with_changes(comma=dropped.comma, whitespace_after_arg=dropped.whitespace_after_arg)
    if _has_comment(dropped.comma) or _has_comment(dropped.whitespace_after_arg):
        after = dropped.comma.whitespace_after if isinstance(dropped.comma, cst.Comma) else None
        return previous.with_changes(whitespace_after_arg=after or dropped.whitespace_after_arg)
    return previous


def _has_comment(node: Any) -> bool:
    return isinstance(node, cst.CSTNode) and "#" in cst.Module([]).code_for_node(node)


def _formed(form: str, value: Any) -> cst.BaseExpression:
    if not isinstance(value, _ATOMS) and not value.lpar:
        value = value.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
    return parse_template_expression(form, value=value)

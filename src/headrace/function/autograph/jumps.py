"""Turns return, break and continue into flags, so that every block can become a function.

A jump sets its flag, and what it would have skipped is guarded by that flag. Notes on the new tree tell
the later passes where control really goes:

    jump      on a flag's assignment: the flag's name
    flags     on an `if` or a loop: the flags that may be set inside it and are read outside
    stops     on a loop: the flags that end it
    else_of   on the `if` that holds a loop's else clause: that loop
    own       on a loop: the flags of its own break and continue
"""

from __future__ import annotations

import ast
import itertools
from typing import Any

from headrace.function.autograph import syntax
from headrace.function.autograph.syntax import RESULT, RETURNED, assign, at, load

_JUMPS = (ast.Return, ast.Break, ast.Continue, ast.Raise)


def lower_jumps(body: list[ast.stmt]) -> list[ast.stmt]:
    """A function's body with no jump inside an `if` or a loop. It changes the statements in place."""
    branching = [node for node in syntax.in_scope(body) if isinstance(node, ast.If | ast.For | ast.While)]
    if not any(isinstance(node, ast.Return) for node in syntax.in_scope(branching)):
        return _Lowering(returns=False).block(body, ("", ""))[0]
    first, last = body[0], body[-1]
    if not _always_jumps(body):
        body = [*body, at(ast.Return(None), last)]
    lowered, _ = _Lowering(returns=True).block(body, ("", ""))
    return [assign(RETURNED, ast.Constant(False), first), *lowered, at(ast.Return(load(RESULT)), last)]


def _always_jumps(block: list[ast.stmt]) -> bool:
    return any(map(_never_falls_through, block))


def _never_falls_through(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        return _always_jumps(statement.body) and _always_jumps(statement.orelse)
    if isinstance(statement, ast.While) and isinstance(statement.test, ast.Constant) and statement.test.value:
        return not _breaks(statement.body)
    return isinstance(statement, _JUMPS)


def _breaks(block: list[ast.stmt]) -> bool:
    """Whether `block` holds a break of the loop around it."""
    for statement in block:
        inner = [statement.orelse] if isinstance(statement, ast.For | ast.While) else syntax.blocks(statement)
        if isinstance(statement, ast.Break) or any(map(_breaks, inner)):
            return True
    return False


class _Lowering:
    def __init__(self, returns: bool) -> None:
        self.returns = returns
        self.loop_numbers = itertools.count()

    def block(self, block: list[ast.stmt], loop: tuple[str, str]) -> tuple[list[ast.stmt], set[str]]:
        """The lowered statements, and the flags that they may set. `loop` has the nearest loop's flags."""
        lowered: list[ast.stmt] = []
        for index, statement in enumerate(block):
            rest = block[index + 1 :]
            if isinstance(statement, _JUMPS):
                rest = []
            elif isinstance(statement, ast.If) and (branch := _only_open_branch(statement)) is not None:
                branch.extend(rest)  # which needs no guard there
                rest = []
            statements, flags = self.statement(statement, loop)
            lowered += statements
            if not rest:
                return lowered, flags
            if flags:
                guarded, later = self.block(rest, loop)
                return lowered + _guard(guarded, later, flags), flags | later
        return lowered, set()

    def statement(self, node: Any, loop: tuple[str, str]) -> tuple[list[ast.stmt], set[str]]:
        if isinstance(node, ast.Return) and self.returns:
            result = assign(RESULT, node.value or ast.Constant(None), node)
            return [result, _set_flag(RETURNED, node)], {RETURNED}
        if isinstance(node, ast.Break | ast.Continue):
            flag = loop[isinstance(node, ast.Continue)]
            return [_set_flag(flag, node)], {flag}
        if isinstance(node, ast.For | ast.While):
            return self.loop(node, loop)
        flags: set[str] = set()
        for block in syntax.blocks(node):
            block[:], found = self.block(block, loop)
            if isinstance(node, ast.Try | ast.TryStar) and block is node.orelse:
                block[:] = _guard(block[:], found, flags)
            flags |= found
        node.flags = flags
        return [node], flags

    def loop(self, node: Any, outer: tuple[str, str]) -> tuple[list[ast.stmt], set[str]]:
        number = next(self.loop_numbers)
        broke, continued = node.own = f"{syntax.BREAK}{number}", f"{syntax.CONTINUE}{number}"
        node.body, flags = self.block(node.body, node.own)
        node.flags = node.stops = flags - {continued}
        if continued in flags:
            node.body.insert(0, assign(continued, ast.Constant(False), node))
        statements = [assign(broke, ast.Constant(False), node), node] if broke in flags else [node]
        otherwise, later = self.block(node.orelse, outer)
        node.orelse = []
        if otherwise and broke in flags:
            clause: Any = _unless(broke, otherwise, [], later)
            clause.else_of, otherwise = node, [clause]
        leaving = node.stops - {broke}
        return statements + _guard(otherwise, later, leaving), leaving | later


def _guard(block: list[ast.stmt], sets: set[str], skipped_by: set[str]) -> list[ast.stmt]:
    """`block`, to be run unless a flag in `skipped_by` is set. It may itself set those in `sets`."""
    for flag in sorted(skipped_by) if block else ():
        # Setting the flag again turns a tensor that must be true there into a plain True.
        sets = sets | {flag}
        block = [_unless(flag, block, [_set_flag(flag, block[0])], sets)]
    return block


def _unless(flag: str, body: list[ast.stmt], otherwise: list[ast.stmt], flags: set[str]) -> ast.stmt:
    node: Any = at(ast.If(syntax.operator("none_of", body[0], load(flag)), body, otherwise), body[0])
    node.flags = flags
    return node


def _only_open_branch(node: ast.If) -> list[ast.stmt] | None:
    """The one branch from which control reaches what follows, if the other always jumps."""
    if _always_jumps(node.body):
        return node.orelse
    return node.body if _always_jumps(node.orelse) else None


def _set_flag(flag: str, origin: ast.stmt) -> ast.stmt:
    assignment: Any = assign(flag, ast.Constant(True), origin)
    assignment.jump = flag
    return assignment

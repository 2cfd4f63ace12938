"""Rewrites a function's tree so that its control flow and calls go through `operators`.

Each block becomes a nested function that declares its variables `nonlocal`. So variables stay real
variables, with Python's own rules for unbound ones, and `state` reaches them through their cells.
"""

from __future__ import annotations

import ast
from typing import Any

from headrace.function.autograph import analysis, syntax
from headrace.function.autograph.jumps import lower_jumps
from headrace.function.autograph.syntax import at, deferred, load, operator, tuple_of

_NEEDS_ITS_FRAME = frozenset({"locals", "vars", "dir", "eval", "exec"})


def rewrite_function(node: ast.FunctionDef) -> None:
    """Convert a function's body, in place."""
    nodes = list(syntax.in_scope(node.body))
    if any(isinstance(part, ast.Yield | ast.YieldFrom) for part in nodes):
        return
    names = analysis.parameter_names(node.args)
    if any(map(_pins_control_flow, nodes)):
        node.body = _Calls().block(node.body)
        return
    docstring = node.body[:1] if ast.get_docstring(node, clean=False) is not None else []
    body = lower_jumps(node.body[len(docstring) :])
    in_module, outside = analysis.declared(body, ast.Global), analysis.declared(body, ast.Nonlocal)
    own = analysis.written(node.body + body) - in_module - outside - set(names)
    analysis.Liveness(body)
    rewriter = _ControlFlow(names[:1], in_module, analysis.read_by_closures(body) | in_module | outside)
    # An annotation makes a name local without binding it.
    local = [ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(...), None, 1) for name in sorted(own)]
    node.body = [*docstring, *_declarations(in_module, outside), *local, *rewriter.block(body)]


def _pins_control_flow(node: Any) -> bool:
    """Whether `node` would mean something else inside a nested function, or with jumps as flags."""
    if isinstance(node, ast.Try | ast.TryStar):
        return any(
            isinstance(n, ast.Return | ast.Break | ast.Continue) for n in syntax.in_scope(node.finalbody)
        )
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in _NEEDS_ITS_FRAME:
        return len(node.args) == (node.func.id in ("eval", "exec"))
    return False


def _declarations(in_module: set[str], outside: set[str]) -> list[ast.stmt]:
    return [
        kind(sorted(names)) for kind, names in ((ast.Global, in_module), (ast.Nonlocal, outside)) if names
    ]


def _last_name(node: ast.expr) -> str:
    """`c` for `a.b.c` or `a.b.c(...)`."""
    node = node.func if isinstance(node, ast.Call) else node
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _binds(*nodes: ast.expr) -> bool:
    """Whether there is a walrus, which would bind the wrong variable if it moved into a lambda."""
    return any(isinstance(part, ast.NamedExpr) for part in syntax.in_scope(nodes))


class _Calls(ast.NodeTransformer):
    """Converts callees and nested functions, and leaves control flow as it is."""

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return self.generic_visit(ast.Module(statements, [])).body  # type: ignore[attr-defined]

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and getattr(node.func.value, "id", "") == syntax.OPERATORS:
            return node
        if isinstance(node.func, ast.Attribute) and node.func.end_lineno != node.lineno:
            node.lineno, node.col_offset = node.func.end_lineno or node.lineno, 0  # as in a chain of methods
        node.func = operator("callee", node, node.func)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        if "do_not_convert" not in map(_last_name, node.decorator_list):
            rewrite_function(node)
        return node

    def _leave(self, node: ast.AST) -> Any:
        return node

    # Methods are converted when they are called.
    visit_ClassDef = visit_AsyncFunctionDef = _leave

    def visit_Constant(self, node: ast.Constant) -> Any:
        return node


class _ControlFlow(_Calls):
    def __init__(self, first_parameter: list[str], in_module: set[str], escaping: set[str]) -> None:
        self.first_parameter, self.in_module, self.escaping = first_parameter, in_module, escaping

    def visit_Call(self, node: ast.Call) -> Any:
        if (
            isinstance(node.func, ast.Name)
            and node.func.id == "super"
            and not node.args
            and self.first_parameter
        ):
            node.args = [load("__class__"), load(self.first_parameter[0])]
        return super().visit_Call(node)

    def visit_Global(self, node: ast.stmt) -> Any:
        return at(ast.Pass(), node)  # each new function has its own declarations

    visit_Nonlocal = visit_Global

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if node.value is None:
            return at(ast.Pass(), node)
        return self.visit(ast.copy_location(ast.Assign([node.target], node.value), node))

    def visit_Assert(self, node: ast.Assert) -> Any:
        self.generic_visit(node)
        if node.msg is None or not _binds(node.msg):
            node.test = operator("assert_", node, node.test, deferred(node.msg or ast.Constant(None)))
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        return operator("not_", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        if _binds(*node.values[1:]):
            return self.generic_visit(node)
        name = "and_" if isinstance(node.op, ast.And) else "or_"
        *others, result = map(self.visit, node.values)
        for value in reversed(others):
            result = operator(name, node, value, deferred(result))
        return result

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) == 1 or _binds(*node.comparators):
            return self.generic_visit(node)
        links = []
        for op, right in zip(node.ops, node.comparators):
            test = ast.Lambda(syntax.parameters("a", "b"), ast.Compare(load("a"), [op], [load("b")]))
            links.append(tuple_of([test, deferred(self.visit(right))]))
        return operator("compare", node, self.visit(node.left), *links)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if _binds(node.body, node.orelse):
            return self.generic_visit(node)
        branches = [deferred(self.visit(node.body)), deferred(self.visit(node.orelse))]
        return operator("choose", node, self.visit(node.test), *branches)

    def visit_If(self, node: ast.If) -> Any:
        names, usage = self.usage(node, node.body + node.orelse)
        return [
            self.function("ag__if_body", names, node.body, node),
            self.function("ag__else_body", names, node.orelse, node),
            self.run("if_", node, self.visit(node.test), load("ag__if_body"), load("ag__else_body"), usage),
        ]

    def visit_While(self, node: ast.While) -> Any:
        options = self.loop_options(node)
        names, usage = self.usage(node, [node.test, *node.body])
        binds = ast.Constant(_binds(node.test))
        return [
            self.function("ag__loop_test", names, [at(ast.Return(node.test), node.test)], node),
            self.function("ag__loop_body", names, node.body, node),
            self.run("while_", node, load("ag__loop_test"), binds, *self.loop_parts(node, usage, options)),
        ]

    def visit_For(self, node: ast.For) -> Any:
        options = self.loop_options(node)
        body = [at(ast.Assign([node.target], load("ag__item")), node), *node.body]
        names, usage = self.usage(node, body)
        return [
            self.function("ag__loop_body", names, body, node, "ag__item"),
            self.run("for_", node, self.visit(node.iter), *self.loop_parts(node, usage, options)),
        ]

    def loop_options(self, node: ast.For | ast.While) -> ast.expr:
        """Take a leading call of `set_loop_options` out of the loop, to be made before it."""
        for index, statement in enumerate(node.body):
            if isinstance(statement, ast.Expr) and _last_name(statement.value) == "set_loop_options":
                del node.body[index]
                return deferred(statement.value)
        return ast.Constant(None)

    def loop_parts(self, node: Any, usage: ast.expr, options: ast.expr) -> list[ast.expr]:
        going = deferred(operator("none_of", node, *map(load, sorted(node.stops)))) if node.stops else None
        return [load("ag__loop_body"), going or ast.Constant(None), usage, options]

    def usage(self, node: Any, parts: list[Any]) -> tuple[set[str], ast.expr]:
        """The variables that `parts` write, and the arguments for a `State` of them."""
        names = analysis.written(parts)
        lowered = node.flags | ({syntax.RESULT} if syntax.RETURNED in node.flags else set())
        needed = names & (node.after | node.after_jump | lowered)
        optional = needed - lowered - self.escaping
        groups = [needed, names & self.escaping - needed, names - self.escaping - needed]
        groups.append(optional - node.after)
        places = {ast.unparse(place): place for place in analysis.places(parts, names)}
        located = []
        for text, place in sorted(places.items()):
            is_item = isinstance(place, ast.Subscript)
            key = place.slice if isinstance(place, ast.Subscript) else ast.Constant(place.attr)
            located.append(
                tuple_of([ast.Constant(text), deferred(tuple_of([place.value, key])), ast.Constant(is_item)])
            )
        by_flag = sorted(getattr(node, "after_flag", {}).items())
        moot = tuple_of(
            tuple_of(map(ast.Constant, [flag, *sorted(optional - live)])) for flag, live in by_flag
        )
        listed = [tuple_of(map(ast.Constant, sorted(group))) for group in groups]
        return names, tuple_of([*listed, moot, tuple_of(located)])

    def function(
        self, name: str, names: set[str], body: list[ast.stmt], origin: Any, *parameters: str
    ) -> Any:
        declarations = _declarations(self.in_module, names - self.in_module)
        return syntax.define(name, syntax.parameters(*parameters), declarations + self.block(body), origin)

    def run(self, name: str, origin: Any, *arguments: ast.expr) -> ast.stmt:
        return at(ast.Expr(operator(name, origin, *arguments)), origin)

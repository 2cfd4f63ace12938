"""Which variables a piece of code reads and writes, and which are read later."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import Any

from headrace.function.autograph import syntax

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_BINDERS = (
    ast.FunctionDef,
    ast.AsyncFunctionDef,
    ast.ClassDef,
    ast.ExceptHandler,
    ast.MatchAs,
    ast.MatchStar,
)


def written(nodes: Iterable[Any]) -> set[str]:
    """The names that `nodes` may bind or delete in their own scope."""
    found = list(syntax.in_scope(nodes))
    private = {id(part) for n in found if isinstance(n, ast.comprehension) for part in ast.walk(n.target)}
    names: set[Any] = set()
    for node in found:
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load) and id(node) not in private:
                names.add(node.id)
        elif isinstance(node, _BINDERS):
            names.add(node.name)
        elif isinstance(node, ast.MatchMapping):
            names.add(node.rest)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return names - {None}


def declared(body: Iterable[Any], kind: Any) -> set[str]:
    """The names in the `global` or `nonlocal` statements of a function's body."""
    return {name for node in syntax.in_scope(body) if isinstance(node, kind) for name in node.names}


def parameter_names(arguments: ast.arguments) -> list[str]:
    listed = [
        *arguments.posonlyargs,
        *arguments.args,
        arguments.vararg,
        *arguments.kwonlyargs,
        arguments.kwarg,
    ]
    return [argument.arg for argument in listed if argument is not None]


def read(node: Any) -> set[str]:
    """The names that `node` may read from the scope that it stands in, now or when it is called."""
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Store) else {node.id}
    if isinstance(node, syntax.FUNCTIONS):
        body = node.body if isinstance(node.body, list) else [node.body]
        own = written(body).union(parameter_names(node.args)) - declared(body, ast.Nonlocal)
        return (_read_all(body) - own) | _read_all([node.args, *getattr(node, "decorator_list", ())])
    names = _read_all(ast.iter_child_nodes(node))
    if isinstance(node, _COMPREHENSIONS):
        return names - written(each.target for each in node.generators) | read(node.generators[0].iter)
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        names.add(node.target.id)
    return names


def _read_all(nodes: Iterable[Any]) -> set[str]:
    return set().union(*map(read, nodes))


def read_by_closures(body: list[ast.stmt]) -> set[str]:
    """The names that nested functions may read at any later time.

    A lambda that is an argument of a call counts as used on the spot.
    """
    nodes = list(syntax.in_scope(body))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    passed = {id(value) for call in calls for value in [*call.args, *(k.value for k in call.keywords)]}
    closures = (*syntax.SCOPES, ast.GeneratorExp)
    return _read_all(node for node in nodes if isinstance(node, closures) and id(node) not in passed)


def places(nodes: Iterable[Any], changing: set[str]) -> Iterator[ast.Attribute | ast.Subscript]:
    """The attributes and items that `nodes` assign to, if they can be named before `nodes` run."""
    for node in syntax.in_scope(nodes):
        is_place = isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)
        if is_place and _is_fixed_path(node, changing):
            yield node


def _is_fixed_path(node: ast.expr, changing: set[str]) -> bool:
    if isinstance(node, ast.Subscript):
        plain = ast.Name | ast.Constant | ast.Attribute | ast.UnaryOp | ast.BinOp | ast.Tuple
        parts = [part for part in ast.walk(node.slice) if isinstance(part, ast.expr)]
        if not all(isinstance(part, plain) for part in parts) or read(node.slice) & changing:
            return False
    if isinstance(node, ast.Subscript | ast.Attribute):
        return _is_fixed_path(node.value, changing)
    return isinstance(node, ast.Name)


def _before(node: Any, after: set[str]) -> set[str]:
    """What is live before an expression or a simple statement."""
    parts = list(syntax.in_scope([node]))
    skippable = [part for whole in parts for part in _skippable_parts(whole)]
    return after - (written([node]) - written(skippable)) | read(node)


def _skippable_parts(node: Any) -> list[Any]:
    if isinstance(node, ast.BoolOp):
        return node.values[1:]
    if isinstance(node, ast.IfExp):
        return [node.body, node.orelse]
    if isinstance(node, ast.Compare):
        return node.comparators[1:]
    if isinstance(node, ast.AnnAssign) and node.value is None:
        return [node.target]
    return [node] if isinstance(node, _COMPREHENSIONS) else []


class Liveness:
    """Notes on each `if` and loop of a lowered body which names may be read later.

    `after` has those for when it ends normally, and `after_jump` those for when a jump leaves it. For a
    loop, both include the names that its next round may read. An `if` also has `after_flag`, for each jump.
    """

    def __init__(self, body: list[ast.stmt]) -> None:
        self.at_target: dict[str, set[str]] = {syntax.RETURNED: set()}  # what is live where a jump leads
        self.on_exception: set[str] = set()
        self.block(body, set())

    def block(self, block: list[ast.stmt], live: set[str]) -> set[str]:
        """The names that are live before `block`, from those that are live after it."""
        for statement in reversed(block):
            live = self.statement(statement, live | self.on_exception)
        return live

    def statement(self, node: Any, after: set[str]) -> set[str]:
        if hasattr(node, "jump"):
            return self.at_target[node.jump] | self.on_exception
        if isinstance(node, ast.Return | ast.Raise):
            return read(node) | self.on_exception
        if isinstance(node, ast.If):
            return self.branch(node, after)
        if isinstance(node, ast.For | ast.While):
            return self.loop(node, after)
        if isinstance(node, ast.Try | ast.TryStar):
            return self.attempt(node, after)
        if isinstance(node, ast.With):
            return self.block(node.body, after) - written(node.items) | _read_all(node.items)
        if isinstance(node, ast.Match):
            heads = [part for case in node.cases for part in (case.pattern, case.guard) if part]
            bodies = [self.block(case.body, after) for case in node.cases]
            return after.union(*bodies, _read_all([node.subject, *heads]))
        return _before(node, after)

    def branch(self, node: Any, after: set[str]) -> set[str]:
        node.after_flag = {flag: self.on_exception | self.at_target[flag] for flag in node.flags}
        node.after, node.after_jump = after, self.on_exception.union(*node.after_flag.values())
        if hasattr(node, "else_of"):
            node.else_of.after_break = after
            return self.block(node.body, after) | read(node.test)
        return _before(node.test, self.block(node.body, after) | self.block(node.orelse, after))

    def loop(self, node: Any, after: set[str]) -> set[str]:
        is_for = isinstance(node, ast.For)
        broke, continued = node.own
        self.at_target[broke] = getattr(node, "after_break", after)
        head = after if is_for else _before(node.test, after)
        while True:
            self.at_target[continued] = head
            inside = self.block(node.body, head)
            entering = _before(node.target if is_for else node.test, inside)
            if entering <= head:
                break
            head = head | entering
        # A walrus in the test binds before its round begins.
        node.after = head | after | (set() if is_for else inside)
        node.after_jump = node.after | self.at_target[broke]
        return head | read(node.iter) if is_for else head

    def attempt(self, node: Any, after: set[str]) -> set[str]:
        outer = self.on_exception
        after = self.block(node.finalbody, after)
        self.on_exception = outer | _read_all(node.finalbody)
        handled: set[str] = set()
        for handler in node.handlers:
            handled |= self.block(handler.body, after) - {handler.name}
            handled |= read(handler.type) if handler.type else set()
        after = self.block(node.orelse, after)
        self.on_exception = self.on_exception | handled
        before = self.block(node.body, after) | self.on_exception
        self.on_exception = outer
        return before

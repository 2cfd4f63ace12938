"""What converted code calls. Each does what Python would, unless a tensor decides the outcome."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sized
from types import MethodType
from typing import Any

from headrace.core.context import context
from headrace.core.op import Effect
from headrace.function.autograph import branches, conversion, loops
from headrace.function.autograph.iteration import cursor_for
from headrace.function.autograph.overloads import REPLACEMENTS, is_staged
from headrace.function.autograph.public import CALLS_BACK
from headrace.function.autograph.state import NO_USAGE, State, Usage
from headrace.ops import assertions, comparison, control_flow
from headrace.transforms.loops import foldl, foldr, map_fn, scan

Thunk = Callable[[], Any]


def _converting_callbacks(function: Callable[..., Any]) -> Callable[..., Any]:
    def converted(value: Any) -> Any:
        return conversion.convert(value) if callable(value) else value

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*map(converted, args), **{name: converted(value) for name, value in kwargs.items()})

    return call


_TRACE_CALLBACKS = (control_flow.cond, control_flow.while_loop, map_fn, scan, foldl, foldr)
_SUBSTITUTES = REPLACEMENTS | {id(function): _converting_callbacks(function) for function in _TRACE_CALLBACKS}


def callee(function: Any) -> Any:
    """What to call in place of `function`."""
    if type(function) is MethodType and hasattr(function, CALLS_BACK):
        return _converting_callbacks(function)
    return _SUBSTITUTES.get(id(function)) or conversion.convert(function)


def not_(value: Any) -> Any:
    """`not value`."""
    return comparison.logical_not(value) if is_staged(value) else not value


def and_(left: Any, right: Thunk) -> Any:
    """`left and right()`."""
    return branches.choose(left, right, lambda: left, "`and`") if is_staged(left) else left and right()


def or_(left: Any, right: Thunk) -> Any:
    """`left or right()`."""
    return branches.choose(left, lambda: left, right, "`or`") if is_staged(left) else left or right()


def compare(left: Any, link: tuple[Callable[[Any, Any], Any], Thunk], *later: Any) -> Any:
    """A chain such as `a < b < c`. Each link is a comparison and its right operand."""
    right = link[1]()
    result = link[0](left, right)
    return and_(result, lambda: compare(right, *later)) if later else result


def choose(test: Any, then: Thunk, otherwise: Thunk) -> Any:
    """`then() if test else otherwise()`."""
    if is_staged(test):
        return branches.choose(test, then, otherwise, "a conditional expression")
    return then() if test else otherwise()


def assert_(test: Any, message: Thunk) -> Any:
    """What is left of `test` for Python to assert. A tensor is checked when the graph runs."""
    if not is_staged(test):
        return test
    text = message()
    assertions.Assert(branches.as_condition(test, "`assert`"), ["assertion failed" if text is None else text])
    return True


def none_of(*flags: Any) -> Any:
    """Whether no jump has been taken."""
    if any(flag is True for flag in flags):
        return False
    unknown = [flag for flag in flags if flag is not False]
    return comparison.logical_not(functools.reduce(comparison.logical_or, unknown)) if unknown else True


def if_(test: Any, body: Thunk, otherwise: Thunk, usage: Usage) -> None:
    """An `if` statement."""
    if is_staged(test):
        branches.branch(test, body, otherwise, State(body, usage))
    elif test:
        body()
    else:
        otherwise()


def while_(
    test: Thunk, binds: bool, body: Thunk, going: Thunk | None, usage: Usage, options: Thunk | None
) -> None:
    """A `while` statement. It runs in Python until its condition is a tensor, and from then on in the graph.

    `binds` says that the test assigns to a variable. `going` is false after a break or return.
    """
    graph = context.graph

    def holds() -> Any:
        proceed = True if going is None else going()
        if not is_staged(proceed):
            return proceed and test()
        state = State(body, usage if binds else NO_USAGE)
        return branches.branch(
            proceed, lambda: branches.as_condition(test(), "`while`"), lambda: False, state, "`while`"
        )

    while True:
        earlier = 0 if graph is None else len(graph.nodes)
        first = holds()
        if graph is not None and is_staged(first):
            repeatable = not binds and all(node.effect is not Effect.WRITES for node in graph.nodes[earlier:])
            loops.while_loop(holds, None if repeatable else first, body, State(body, usage), options)
            return
        if not first:
            return
        body()


def for_(
    iterable: Any, body: Callable[[Any], None], going: Thunk | None, usage: Usage, options: Thunk | None
) -> None:
    """A `for` statement."""
    cursor = cursor_for(iterable)
    if cursor is not None:
        loops.for_loop(cursor, body, going, State(body, usage), options)
        return
    proceed = True
    for item in iterable:
        if proceed is True:
            body(item)
        elif isinstance(iterable, Sized | enumerate | zip | reversed):
            branches.branch(proceed, functools.partial(body, item), lambda: None, State(body, usage))
        else:
            raise NotImplementedError(
                f"A tensor decides when to leave this loop over a {type(iterable).__name__}, which may never "
                "end while tracing. Loop over a list, a tensor or tf.range."
            )
        if going is not None and (proceed := going()) is False:
            return

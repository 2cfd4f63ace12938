"""Simplifications, tried on each value as it is made. A rule returns a replacement, or None."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from headrace.compiler.index import Window, compose
from headrace.compiler.ir import Scatter, Value

if TYPE_CHECKING:
    from headrace.compiler.program import Program

Rule = Callable[["Program", Value], Value | None]

_ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative,
}  # fmt: skip


def bounds(value: Value) -> tuple[int, int] | None:
    """The least and greatest that an integer value's elements can be, if that is easy to see."""
    if not value.dtype.is_integer:
        return None
    if value.op == "iota":
        return 0, value.size - 1
    known = [operand.bounds for operand in value.inputs]
    match value.op, known:
        case "view" | "cast", [(low, high), *_]:
            pass
        case "add", [(a, b), (c, d)]:
            low, high = a + c, b + d
        case "sub", [(a, b), (c, d)]:
            low, high = a - d, b - c
        case "mul", [(a, b), (c, d)]:
            low, high = min(a * c, a * d, b * c, b * d), max(a * c, a * d, b * c, b * d)
        case "select", [_, (a, b), (c, d)]:
            low, high = min(a, c), max(b, d)
        case "floormod", [_, (c, d)] if c > 0:
            low, high = 0, d - 1
        case _:
            return None
    return (low, high) if value.dtype.min <= low and high <= value.dtype.max else None


def whole_view(program: Program, value: Value) -> Value | None:
    source = value.inputs[0]
    return source if len(value.inputs) == 1 and value.attr == Window.whole(source.size) else None


def view_of_view(program: Program, value: Value) -> Value | None:
    source = value.inputs[0]
    if source.op != "view" or len(source.inputs) > 1:
        return None
    if source.inputs[0].size == 1:
        return program.view(source.inputs[0], Window.of([value.size], [0]))
    window = compose(value.attr, source.attr) if len(value.inputs) == 1 else None
    return window and program.view(source.inputs[0], window)


def constant_shift(program: Program, value: Value) -> Value | None:
    """A shift that turned out to be constant belongs in the window's offset."""
    shift = value.inputs[1].uniform if len(value.inputs) > 1 else None
    if shift is None:
        return None
    return program.view(value.inputs[0], value.attr._replace(offset=value.attr.offset + int(shift)))


def element_of_constant(program: Program, value: Value) -> Value | None:
    source = value.inputs[0]
    if value.size == 1 and source.op == "const" and len(value.inputs) == 1:
        return program.constant(source.attr[value.attr.offset], value.dtype)
    return None


def view_of_piece(program: Program, value: Value) -> Value | None:
    """Taking back out what was just put in."""
    source = value.inputs[0]
    if source.op == "place" and len(value.inputs) == 1 and value.attr in source.attr:
        return source.inputs[1 + source.attr.index(value.attr)]
    return None


def one_piece_or_none(program: Program, value: Value) -> Value | None:
    if not value.attr:
        return value.inputs[0]
    return value.inputs[1] if value.attr == (Window.whole(value.size),) else None


def constant_scatter(program: Program, value: Value) -> Value | None:
    base, updates, shift = value.inputs
    window, combine, collides = value.attr
    if shift.uniform is None or combine or collides:
        return None
    return program.place(base, [(window._replace(offset=window.offset + int(shift.uniform)), updates)])


def known_from_bounds(program: Program, value: Value) -> Value | None:
    answer: int | None = None
    match value.op, value.bounds, [operand.bounds for operand in value.inputs]:
        case _, (low, high), _ if low == high:
            answer = low
        case "lt", _, [(a, b), (c, d)] if b < c or a >= d:
            answer = b < c
        case "le", _, [(a, b), (c, d)] if b <= c or a > d:
            answer = b <= c
        case "eq" | "ne", _, [(a, b), (c, d)] if b < c or a > d or a == b == c == d:
            answer = (a == c) == (value.op == "eq")
    return None if answer is None else program.fill(answer, value.size, value.dtype)


def neutral_operand(program: Program, value: Value) -> Value | None:
    """Only identities that hold bit for bit: x + 0 is not one for floats, as -0 + 0 is 0."""
    exact = not value.dtype.is_floating
    match value.op, [operand.uniform for operand in value.inputs]:
        case "cast", _ if value.inputs[0].dtype is value.dtype:
            return value.inputs[0]
        case "mul" | "div", [_, 1]:
            return value.inputs[0]
        case "mul", [1, _]:
            return value.inputs[1]
        case "add" | "sub" | "or", [_, 0] if exact:
            return value.inputs[0]
        case "add" | "or", [0, _] if exact:
            return value.inputs[1]
        case "and", [first, second] if value.dtype.is_bool and (first, second) != (None, None):
            constant, other = value.inputs if first is not None else reversed(value.inputs)
            return other if constant.uniform else constant
        case "select", [condition, _, _] if condition is not None:
            return value.inputs[1 if condition else 2]
    return None


def constant_arithmetic(program: Program, value: Value) -> Value | None:
    """So that a factor such as 2 / n is one number, whatever the size of the array that it fills."""
    numbers = [operand.uniform for operand in value.inputs]
    if value.op not in _ARITHMETIC or not value.dtype.is_floating or any(each is None for each in numbers):
        return None
    with np.errstate(all="ignore"):
        return program.fill(_ARITHMETIC[value.op](*numbers), value.size, value.dtype)


def before_broadcast(program: Program, value: Value) -> Value | None:
    """Compute on operands that are all broadcast alike, and broadcast the result."""
    if not all(operand.op == "view" and len(operand.inputs) == 1 for operand in value.inputs):
        return None
    varied = {(view.attr, view.inputs[0].size) for view in value.inputs if view.inputs[0].size > 1}
    if len(varied) > 1:
        return None
    window, size = varied.pop() if varied else (value.inputs[0].attr, 1)
    if size >= value.size:
        return None
    sources = [view.inputs[0] for view in value.inputs]
    operands = [each if each.size == size else program.view(each, Window.of([size], [0])) for each in sources]
    return program.view(program.apply(value.op, *operands, dtype=value.dtype), window)


def _on_zeros(value: Value, op: str) -> bool:
    return value.op == op and bool(value.inputs) and value.inputs[0].uniform == 0


def sum_of_separate_pieces(program: Program, value: Value) -> Value | None:
    """The gradients of slices that do not overlap join into one array."""
    first, second = value.inputs
    if not (_on_zeros(first, "place") and _on_zeros(second, "place")):
        return None
    if not all(ours.avoids(theirs) for ours in first.attr for theirs in second.attr):
        return None
    pieces = zip(first.attr + second.attr, first.inputs[1:] + second.inputs[1:], strict=True)
    return program.place(first.inputs[0], list(pieces))


def accumulate_in_place(program: Program, value: Value) -> Value | None:
    """Adding zeros with a few elements scattered in touches just those, not the whole array."""
    for total, sparse in (value.inputs, value.inputs[::-1]):
        if _on_zeros(sparse, "scatter"):
            window, combine, collides = sparse.attr
            if combine == "add" or (combine is None and not collides):
                attr = Scatter(window, "add", collides)
                return program.pure("scatter", (total, *sparse.inputs[1:]), attr, value.size, value.dtype)
    return None


def update_of_own_element(program: Program, value: Value) -> Value | None:
    """Reading a part, adding to it and writing it back is adding in place."""
    (base, updates, shift), (window, combine, collides) = value.inputs, value.attr
    if updates.op == "add" and not combine and not collides:
        for old, change in (updates.inputs, updates.inputs[::-1]):
            if old.op == "view" and old.inputs == (base, shift) and old.attr == window:
                attr = Scatter(window, "add", collides=False)
                return program.pure("scatter", (base, change, shift), attr, value.size, value.dtype)
    return None


_ESSENTIAL: dict[str, list[Rule]] = {"view": [whole_view], "place": [one_piece_or_none]}
_ELEMENTWISE: list[Rule] = [known_from_bounds, neutral_operand, constant_arithmetic, before_broadcast]
_RULES: dict[str, list[Rule]] = {
    "view": [whole_view, constant_shift, view_of_view, element_of_constant, view_of_piece],
    "place": [one_piece_or_none],
    "scatter": [constant_scatter, update_of_own_element],
    "add": [*_ELEMENTWISE, sum_of_separate_pieces, accumulate_in_place],
    "copy": [],
}


def simplify(program: Program, value: Value, optimize: bool) -> Value:
    if optimize:
        rules = _RULES.get(value.op, _ELEMENTWISE if value.is_elementwise else [])
    else:
        rules = _ESSENTIAL.get(value.op, [])
    for rule in rules:
        if (replacement := rule(program, value)) is not None:
            return replacement
    return value

"""Work that need not be repeated: what depends only on constants, and on variables that are not assigned.

It moves to a prologue, which runs again only after one of those variables has changed.
"""

from __future__ import annotations

import math

from headrace.compiler.index import Axis, Domain, Window, compose, row_major_strides
from headrace.compiler.ir import Block, Value
from headrace.compiler.prune import Live

_PURE = frozenset({"view", "place", "scatter", "reduce", "scan", "dot", "total"})
_WORTH_PACKING_BYTES = 16 << 10
_ROWS_THAT_REPAY_PACKING = 1024  # with this many, a product can afford to pack its panels on each run


def move_to_prologue(root: Block, live: Live) -> Block:
    prologue = Block(None, depth=root.depth - 1)
    if any(value.op == "host" and value.attr.touches_variables for value in live.values):
        return prologue
    assigned = {value.attr for value in live.values if value.op == "store"}
    for value in live.by_block[root]:
        if value.op == "load":
            is_steady = value.attr[0] not in assigned
        else:
            is_pure = value.op == "iota" or (
                bool(value.inputs) and (value.is_elementwise or value.op in _PURE)
            )
            sources = [
                operand for operand in value.inputs if operand.op != "const" and operand.uniform is None
            ]
            is_steady = is_pure and value.uniform is None and all(each.block is prologue for each in sources)
        if is_steady:
            value.block = prologue
            for operand in value.inputs:  # constants and fills go with it
                operand.block = prologue if operand.op != "const" else operand.block
    return prologue


def pack_weights(live: Live, panel_bytes: int) -> None:
    """Where a product's right operand outlives it, store that once in the order in which tiles read it."""
    for dot in live.values:
        if (
            dot.op == "dot"
            and not dot.attr.pattern
            and _is_reused(dot)
            and dot.inputs[1].size * dot.dtype.size >= _WORTH_PACKING_BYTES
        ):
            _pack(dot, panel_bytes // dot.dtype.size)


def _is_reused(dot: Value) -> bool:
    block, home = dot.block, dot.inputs[1].block
    while block is not home and block.parent is not None and not block.is_loop:
        block = block.parent
    return block is not home


def _pack(dot: Value, widest: int) -> None:
    (left, right), windows, terms = dot.inputs, dot.attr[:2], dot.attr.terms
    domain = Domain([Axis(dot.attr.left.size // terms), Axis(terms, reduced=True)])
    # Both operands cut the loops: a panel must not straddle two groups of a convolution.
    _, index = domain.solve(lambda: [domain.through(window, domain.flat()) for window in windows])
    extents, strides = [axis.extent for axis in domain.axes], [*map(index.stride, range(len(domain.axes)))]
    column = max(number for number, axis in enumerate(domain.axes) if not axis.reduced)
    width = next(
        (width for width in (widest, widest * 3 // 4, widest // 2) if extents[column] % width == 0), None
    )
    rows = math.prod(extent for extent, stride in zip(extents, strides, strict=True) if not stride)
    if width is None or extents[column] == width or rows >= _ROWS_THAT_REPAY_PACKING:
        return
    extents[column : column + 1], strides[column : column + 1] = [extents[column] // width, width], [width, 1]
    order = [axis for axis, stride in enumerate(strides) if stride and axis != column + 1] + [column + 1]
    picked = Window.of([extents[axis] for axis in order], [strides[axis] for axis in order], index.constant)
    if picked.size > right.size or picked == Window.whole(right.size):
        return
    if right.op == "view" and len(right.inputs) == 1 and (direct := compose(picked, right.attr)):
        right, picked, home = right.inputs[0], direct, right.block
    else:
        home = right.block
    packed = Value("view", (right,), picked, picked.size, dot.dtype, home, dot.order - 0.5, dot.origin)
    new_strides = dict(zip(order, row_major_strides([extents[axis] for axis in order]), strict=True))
    dot.inputs = left, packed
    dot.attr = dot.attr._replace(
        right=Window.of(extents, [new_strides.get(axis, 0) for axis in range(len(extents))])
    )

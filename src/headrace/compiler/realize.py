"""Decides which values are computed once, and which are recomputed inside each of their users."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from headrace.compiler.ir import Block, Value
from headrace.compiler.prune import Live

_CHEAP_OPS = frozenset(
    "add sub mul fma neg abs max min eq ne lt le and or xor not shl shr select cast bitcast".split()
)
_WORTH_REPEATING = 3  # at most a load and one cheap op
_LARGEST_EXPRESSION = 150


class Expression(NamedTuple):
    """What evaluating a value inline involves."""

    reads: dict[Value, bool]  # realized values, and whether each is read only at the element being computed
    cost: int
    strided: bool  # some read is not along its buffer's rows

    def __add__(self, other: Expression) -> Expression:  # type: ignore[override]
        reads = dict(self.reads)
        for value, pointwise in other.reads.items():
            reads[value] = pointwise and reads.get(value, True)
        return Expression(reads, self.cost + other.cost, self.strided or other.strided)


NOTHING = Expression({}, 0, False)

# Given a value, its expression and the uses of each element: whether to compute it anew for each use.
Recomputes = Callable[[Value, Expression, float], bool]


def _may_inline(value: Value) -> bool:
    return value.op in ("view", "iota", "total") or (value.is_elementwise and value.op != "copy")


class Realization:
    def __init__(self, root: Block, live: Live, inline: bool, recomputes: Recomputes | None = None) -> None:
        self._recomputes = recomputes
        self.in_memory = set(root.results)  # because something other than a fused expression reads them
        for value in live.values:
            if value.op in ("store", "host", "loop", "branch"):
                self.in_memory.update(live.operands(value))
            elif value.op in ("dot", "total"):
                self.in_memory.update(value.inputs)
            elif value.op == "view" and len(value.inputs) > 1:
                self.in_memory.add(value.inputs[0])
        self.realized: set[Value] = set()
        self.expressions: dict[Value, Expression] = {}
        uses = self._count_uses(live)
        for value in live.values:
            if value.is_elementwise or value.op in ("view", "iota", "total"):
                self.expressions[value] = self._expression(value)
            must_stand_alone = not _may_inline(value) or (value.is_elementwise and not inline)
            if must_stand_alone or value in self.in_memory or self._is_worth_keeping(value, uses[value]):
                self.realized.add(value)
            if value.op in ("place", "scatter") and value.inputs:
                # An update that reads its own target could not be done in place.
                base, *updates = value.inputs
                self.realized.update(update for update in updates if base in self.operand(update).reads)

    def _count_uses(self, live: Live) -> dict[Value, float]:
        """How often each element of each value would be computed, if the value were inlined."""
        uses: dict[Value, float] = defaultdict(float)
        for value in reversed(live.values):
            times = min(uses[value], 2) if value.op == "view" and value not in self.in_memory else 1
            for operand in dict.fromkeys(value.inputs):
                share = value.size / operand.size if value.op == "view" else 1
                uses[operand] += times * share + 2 * (operand.block is not value.block)
        return uses

    def _is_worth_keeping(self, value: Value, uses: float) -> bool:
        cost = self.expressions[value].cost
        if value.op == "view" and not _is_gather(value):
            return False
        if self._recomputes and self._recomputes(value, self.expressions[value], uses):
            return False
        return cost > _LARGEST_EXPRESSION or (uses > 1.001 and cost > _WORTH_REPEATING)

    def is_read(self, value: Value) -> bool:
        """Whether users load the value, rather than compute it."""
        return value in self.realized and value.uniform is None

    def operand(self, value: Value) -> Expression:
        if value.uniform is not None:
            return NOTHING
        return Expression({value: True}, 2, False) if value in self.realized else self.expressions[value]

    def _expression(self, value: Value) -> Expression:
        if value.op == "total":
            return Expression({value.inputs[0]: False}, 10, False)
        total = sum(map(self.operand, dict.fromkeys(value.inputs)), NOTHING)
        if value.op != "view":
            return total._replace(cost=total.cost + (1 if value.op in _CHEAP_OPS else 10))
        if not total.reads and value.uniform is not None:
            return NOTHING
        dims = value.attr.dims
        strided = bool(dims) and (dims[-1][1] not in (0, 1) or (len(dims) > 1 and dims[-1][0] < 8))
        cost = total.cost - (value.attr.repeats and total.cost > 1)
        return Expression(dict.fromkeys(total.reads, False), cost, total.strided or strided)


def _is_gather(view: Value) -> bool:
    shift = view.inputs[-1]
    return len(view.inputs) > 1 and (shift.inputs[0] if shift.op == "view" else shift).size > 1

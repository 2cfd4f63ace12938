"""Decides when a function that keeps meeting new shapes should stop making a plan for each at once.

A plan costs as much as interpreting a graph dozens of times. Only counts and sizes decide, never a
clock, so a program takes the same path, and gives the same bits, in every run.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextvars import ContextVar

from headrace.core import config
from headrace.core.graph import Const, Node
from headrace.core.op import Effect
from headrace.core.tensor import Tensor

_FREE_PLANS = 16  # made at first sight, as for some buckets and their last batches
_WAIT = 8  # after those, so many calls of a new shape are interpreted
_PLANNING = 200_000  # nanoseconds for each op
_MOST_WAITING = 4096  # shapes

# For a caller that chooses when, and on which thread, plans are made.
plans_at_once = ContextVar("plans_at_once", default=False)


def _all_nodes(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for graph in node.subgraphs:
            yield from _all_nodes(graph.live_nodes())


def _needs_a_plan(node: Node) -> bool:
    """A loop may run for any length of time, and calls that change state take turns only when compiled."""
    return node.type == "While" or (node.op.effect is Effect.WRITES and node.type != "Assert")


def _elements(arguments: Sequence[Tensor]) -> list[int]:
    return [max(tensor._storage.size, 1) for tensor in arguments]


class Patience:
    """Counts the plans of one graph, and the calls of each shape that has none yet."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes, self._plans = nodes, 0
        self._calls: dict[Hashable, int] = {}
        self._planning = 0  # nanoseconds; 0 for a graph that must not be interpreted
        self._last: tuple[int, list[int]] = 0, []  # a plan's work, and the sizes of its arguments

    def note_plan(self, arguments: Sequence[Tensor], nanoseconds: int) -> None:
        """A plan was made for these arguments, and its kernels should take about so long."""
        self._plans += 1
        self._last = nanoseconds, _elements(arguments)
        if self._plans == _FREE_PLANS:
            ops = [node for node in _all_nodes(self._nodes) if node.op is not Const]
            self._planning = 0 if any(map(_needs_a_plan, ops)) else len(ops) * _PLANNING

    def waits(self, key: Hashable, arguments: Sequence[Tensor]) -> bool:
        """Whether this call, whose shapes have no plan, should be interpreted."""
        if not self._planning or plans_at_once.get() or config.is_op_determinism_enabled():
            return False
        nanoseconds, sizes = self._last
        growth = max([1.0, *(now / then for now, then in zip(_elements(arguments), sizes, strict=True))])
        calls = self._calls.pop(key, 0) + 1
        # Attention grows with the square of a length. Large work repays a plan at once, and needs its arena.
        if calls > _WAIT or calls * nanoseconds * growth**2 > self._planning:
            return False
        if len(self._calls) >= _MOST_WAITING:
            self._calls.clear()
        self._calls[key] = calls
        return True

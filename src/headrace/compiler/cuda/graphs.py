"""Builds a stretch of a schedule into one CUDA graph, its loops and branches included."""

from __future__ import annotations

import ctypes
from collections import defaultdict
from collections.abc import Callable, Iterable
from ctypes import c_void_p
from typing import Any

from headrace.compiler.cuda import jit
from headrace.compiler.cuda.api import (
    Code,
    Conditional,
    GraphNode,
    KernelNode,
    answer,
    array,
    driver,
    made,
)
from headrace.compiler.cuda.card import card, pool
from headrace.compiler.cuda.point import THREADS
from headrace.compiler.cuda.schedule import SET_CONDITION, Addresses, Branch, Call, Item, Launch, Loop
from headrace.compiler.steps import Buffer

MOST_UNROLLED = 2048  # nodes: a counted loop up to this size is written out, which saves its tests
_WORKSPACE = "the libraries' workspace"


class Graph:
    """Ready to launch. With `side_by_side`, steps that share no buffer may run at the same time."""

    handle = _graph = 0

    def __init__(self, items: list[Item], addresses: Addresses, side_by_side: bool) -> None:
        self._pool, self._graph = pool, made(driver.cuGraphCreate, 0)
        _Builder(self._graph, addresses, side_by_side).add_all(items)
        self.handle = made(driver.cuGraphInstantiateWithFlags, self._graph, 0)

    def __del__(self) -> None:
        if handle := self.handle:
            self._pool.when_idle.append(lambda: driver.cuGraphExecDestroy(handle))
        if graph := self._graph:
            self._pool.when_idle.append(lambda: driver.cuGraphDestroy(graph))


def _nodes(items: list[Item]) -> int:
    total = 0
    for item in items:
        if isinstance(item, Loop):
            total += _nodes(item.body) * (item.count if item.count and _is_unrolled(item) else 1)
        elif isinstance(item, Branch):
            total += _nodes(item.sides[0] + item.sides[1])
        total += 1
    return total


def _is_unrolled(loop: Loop) -> bool:
    return bool(loop.count and loop.count * _nodes(loop.body) <= MOST_UNROLLED)


class _Builder:
    """Adds nodes to one graph. Sets of nodes are integers, with a bit for each."""

    def __init__(self, graph: int, addresses: Addresses, side_by_side: bool) -> None:
        self.graph, self.addresses, self.side_by_side, self.card = graph, addresses, side_by_side, card()
        self.nodes: list[int] = []
        self.ancestry: list[int] = []  # of each node, itself included
        self.writer: dict[object, int] = defaultdict(int)
        self.readers: dict[object, int] = defaultdict(int)
        self.barrier = 0

    def add_all(self, items: list[Item]) -> None:
        for item in items:
            if isinstance(item, Launch):
                self._launch(item, item.reads, item.writes)
            elif isinstance(item, Call):
                self._call(item)
            elif isinstance(item, Loop) and _is_unrolled(item):
                self.add_all(item.body * (item.count or 0))
            elif isinstance(item, Loop):
                handle, (body,) = self._conditional(item.condition, Code.CU_GRAPH_COND_TYPE_WHILE, 1)
                body.add_all(item.body)
                body.set_condition(item.condition, handle)
            elif isinstance(item, Branch):
                count = 1 + bool(item.sides[1])
                _, bodies = self._conditional(item.condition, Code.CU_GRAPH_COND_TYPE_IF, count)
                for body, side in zip(bodies, item.sides, strict=False):
                    body.add_all(side)
                    if not body.nodes:
                        made(driver.cuGraphAddEmptyNode, body.graph, None, 0)

    def _add(
        self, make: Callable[[Any, int], int], reads: Iterable[object], writes: set[object] | None
    ) -> None:
        """A node after those that it conflicts with. Without `writes`, it conflicts with all."""
        bit, needed = 1 << len(self.nodes), self.barrier
        if writes is None or not self.side_by_side:
            needed, self.barrier = bit - 1, bit
        else:
            for buffer in writes:
                needed |= self.writer[buffer] | self.readers.pop(buffer, 0)
                self.writer[buffer] = bit
            for buffer in set(reads) - writes:
                needed |= self.writer[buffer]
                self.readers[buffer] |= bit
        before, ancestry = [], bit
        while needed:  # the latest first, as it may imply others
            latest = needed.bit_length() - 1
            before.append(self.nodes[latest])
            ancestry |= self.ancestry[latest]
            needed &= ~ancestry
        self.nodes.append(make(array(c_void_p, before) if before else None, len(before)))
        self.ancestry.append(ancestry)

    def _launch(self, launch: Launch, reads: Iterable[object], writes: set[object] | None) -> None:
        parameters = launch.parameters(self.addresses)
        node = KernelNode(
            launch.function, launch.blocks, 1, 1, THREADS, 1, 1, 0, ctypes.addressof(parameters)
        )
        add = driver.cuGraphAddKernelNode_v2
        self._add(lambda *before: made(add, self.graph, *before, ctypes.byref(node)), reads, writes)

    def _call(self, call: Call) -> None:
        """What a library launches is only known to it, so the stream is captured while it does."""
        call.rehearse()
        driver.cuStreamBeginCapture_v2(self.card.stream, Code.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            call.run(self.addresses)
        finally:
            child = answer(driver.cuStreamEndCapture, self.card.stream)
        add, writes = driver.cuGraphAddChildGraphNode, {*call.step.writes, _WORKSPACE}
        try:
            self._add(lambda *before: made(add, self.graph, *before, child), call.step.reads, writes)
        finally:
            driver.cuGraphDestroy(child)

    def set_condition(self, condition: Buffer, handle: int) -> None:
        function = jit.functions([SET_CONDITION])[SET_CONDITION]
        numbers = [handle, self.card.flag.address]
        self._launch(Launch(SET_CONDITION, 1, [(condition, 0)], numbers, set(), set(), function), (), None)

    def _conditional(self, condition: Buffer, kind: Code, count: int) -> tuple[int, list[_Builder]]:
        """Its handle, and a builder for each of its bodies."""
        create, context = driver.cuGraphConditionalHandleCreate, self.card.context
        handle = made(create, self.graph, context, 0, 0, kind=ctypes.c_uint64)
        self.set_condition(condition, handle)
        node = GraphNode(
            type=Code.CU_GRAPH_NODE_TYPE_CONDITIONAL,
            conditional=Conditional(handle=handle, type=kind, size=count, ctx=context),
        )

        def make(before: Any, length: int) -> int:
            return made(driver.cuGraphAddNode_v2, self.graph, before, None, length, ctypes.byref(node))

        self._add(make, (), None)
        graphs = node.conditional.phGraph_out[:count]
        return handle, [_Builder(graph, self.addresses, self.side_by_side) for graph in graphs]

"""Runs a small graph many times, with nothing to compile and little to look up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.core.context import context
from headrace.core.graph import Const, Graph
from headrace.core.tensor import EagerTensor, Tensor


class Interpreter:
    """A graph as a list of steps over numbered slots. No graph may be tracing and no tape listening."""

    def __init__(self, graph: Graph) -> None:
        slots = {id(tensor): slot for slot, tensor in enumerate(graph.inputs)}
        nodes = graph.live_nodes()
        self.constants: list[Tensor] = []
        for node in nodes:
            if node.op is Const:
                slots[id(node.outputs[0])] = len(slots)
                self.constants.append(EagerTensor(node.attrs["value"], node.attrs["dtype"]))
        self.steps: list[tuple[Any, ...]] = []
        for node in nodes:
            if node.op is not Const:
                self.steps.append((node.op.run, [slots[id(t)] for t in node.inputs], node.attrs, node.source))
                for tensor in node.outputs:
                    slots[id(tensor)] = len(slots)
        self.outputs = [slots[id(tensor)] for tensor in graph.outputs]

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        values = [*inputs, *self.constants]
        outer_source = context.source
        try:
            for run, operands, attrs, context.source in self.steps:
                values += run([values[slot] for slot in operands], attrs)
        finally:
            context.source = outer_source
        return [values[slot] for slot in self.outputs]

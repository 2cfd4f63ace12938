"""Runs a graph on eager tensors."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.core.graph import Graph
from headrace.core.tensor import Tensor


class Executable:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.nodes, self.captured = graph, graph.live_nodes(), graph.captured

    def __call__(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        """The graph's outputs for eager `arguments`, one for each of `graph.inputs`. No tape may be listening."""
        return self.graph.replay(arguments, self.nodes)

"""The rest of a graph as a graph of its own, to be compiled once a host op has revealed its shapes."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.core.errors import NotKnown
from headrace.core.graph import Const, Graph, Node
from headrace.core.op import Effect
from headrace.core.tensor import EagerTensor, Tensor

_HEAVY = ("MatMul", "Einsum", "Conv", "ResourceGather", "Pool")


class FewShapes(NotKnown):
    """A result's shape is only known at run time, but will be one of a few."""


def is_heavy(node: Node) -> bool:
    """Whether a node suggests that what follows is a model, and worth compiling for each of its shapes."""
    is_lookup = node.type == "GatherV2" and node.outputs[0].dtype.is_floating
    return is_lookup or node.type in ("PartitionedCall", "While") or any(word in node.type for word in _HEAVY)


class Tail(Graph):
    """`nodes` of `whole`, given the `values` of what came before. It shares their tensors."""

    def __init__(self, whole: Graph, nodes: Sequence[Node], values: dict[int, Tensor]) -> None:
        super().__init__(whole.name)
        used = {id(tensor): tensor for node in nodes for tensor in node.inputs if id(tensor) in values}
        for key, tensor in used.items():
            value = values[key]
            if isinstance(value, EagerTensor) and value.dtype.is_numpy_compatible:
                self.nodes.append(
                    Node(self, Const, [], {"value": value._storage, "dtype": value.dtype}, "Const")
                )
                self.nodes[-1].outputs = [tensor]
            else:
                self.parameters.append(tensor)
        self.nodes += nodes
        self.outputs = list(
            {id(tensor): tensor for tensor in whole.outputs if id(tensor) not in values}.values()
        )
        self.effect = max([Effect.NONE, *(node.effect for node in nodes)])

    def live_nodes(self, wanted: Sequence[Tensor] | None = None) -> list[Node]:
        return self.nodes

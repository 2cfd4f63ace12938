"""Custom gradients in files: an IdentityN of results and arguments, whose gradient is a library function.

That function takes a cotangent for each output of the IdentityN, and then tensors of the forward function.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from headrace.core import dtypes, nest
from headrace.core.context import context, override
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Graph, Node
from headrace.core.tensor import EagerTensor, Tensor
from headrace.transforms.custom_gradient import CustomGradient

MARK = "_gradient_op_type"  # the attribute that names an IdentityN's gradient


class SavedGradient(NamedTuple):
    """What an object graph says of a gradient function."""

    function: str
    captures: list[str | Tensor]  # the name of a tensor in the forward function, or a value or handle
    structure: list[Any]  # for each input of the IdentityN, the spec of its gradient or None


def attach(inputs: list[Tensor], named: list[Tensor], saved: SavedGradient, call: Callable[..., Any]) -> Any:
    """`inputs` with a saved gradient, or None if this graph lacks something that the gradient uses."""
    remaining = iter(named)
    captured = [next(remaining, None) if isinstance(each, str) else _here(each) for each in saved.captures]
    if any(tensor is None for tensor in captured):
        return None

    def backward(operands: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list[Any]:
        results = iter(call(saved.function, [*map(convert_to_tensor, cotangents), *operands[len(inputs) :]]))
        flat = [None if spec is None else next(results) for spec in nest.flatten(saved.structure, True)]
        return list(nest.pack_sequence_as(saved.structure, flat, expand_composites=True))

    return CustomGradient(*inputs, *inputs, *captured, backward=backward, Tout=tuple(t.dtype for t in inputs))


def _here(tensor: Tensor) -> Tensor | None:
    """A constant or a variable's handle as a tensor of the current graph, which may not capture any."""
    graph, held = context.graph, tensor.handle_data
    assert graph is not None
    if tensor.dtype.is_numpy_compatible:
        return graph.constant(tensor._storage, tensor.dtype)
    same = (t for t in graph.inputs if held and t.handle_data and t.handle_data.owner is held.owner)
    return next(same, None)


def attach_none(inputs: list[Tensor], node_name: str) -> list[Tensor]:
    """`inputs`, through which no gradient can be taken."""

    def backward(*_: Any) -> Any:
        raise LookupError(f"The node {node_name!r} has a custom gradient, which was not saved with it.")

    return CustomGradient(*inputs, *inputs, backward=backward, Tout=tuple(t.dtype for t in inputs))


def trace(node: Node) -> tuple[Graph, list[Tensor]] | None:
    """The gradient function of a `_CustomGradient` node, and the inputs that it has gradients for."""
    count = len(node.outputs)
    operands = node.inputs[count:]
    with Graph("custom_gradient", node.graph).as_default() as graph, override(name_scope=""):
        cotangents = [graph.parameter(t.dtype, t._shape, "cotangent") for t in node.outputs]
        try:
            found = node.attrs["backward"](operands, cotangents)
            graph.finish([convert_to_tensor(each) for each in found if each is not None])
        except Exception:
            return None  # a model with a broken gradient can still be served
        for output in graph.outputs:
            graph.parameter(output.dtype, None, "unused")
    sources = [tensor for tensor, each in zip(operands, found) if each is not None]
    own = set(map(id, node.inputs))
    if any(isinstance(tensor, EagerTensor) or id(tensor) not in own for tensor in graph.captured):
        return None
    if any(tensor.dtype is dtypes.variant for tensor in (*node.outputs, *sources)):
        return None
    return graph, sources

"""Graph passes: functions that change a traced graph before it is compiled."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from headrace.core.context import override, settings
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Const, Graph, Node, shape_or_handle
from headrace.core.shape import compatible
from headrace.core.tensor import EagerTensor, Tensor

GraphPass = Callable[[Graph], Graph]
Rule = Callable[[Node, list[Tensor]], Any]

registered: dict[str, GraphPass] = {}


class PluginWarning(UserWarning):
    """A plug-in or a graph pass is broken, and has been left out."""


def register_graph_pass(name: str, graph_pass: GraphPass) -> None:
    """Have each function that is compiled from now on go through `graph_pass` first.

    It returns a graph that computes the same, and leaves the one that it gets as it is. See `rewrite`.
    """
    if not callable(graph_pass):
        raise TypeError(f"The graph pass {name!r} must be a function, not {graph_pass!r}.")
    if name in registered:
        raise ValueError(f"A graph pass named {name!r} is already registered.")
    registered[name] = graph_pass
    settings.transform_graph = _apply_all


def _apply_all(graph: Graph) -> Graph:
    for name, graph_pass in list(registered.items()):
        try:
            with override(graph=None, recorders=(), device="", name_scope=""):
                result = graph_pass(graph)
            if not isinstance(result, Graph):
                raise TypeError(f"It must return a graph, not {result!r}.")
            _require_like(result.parameters, graph.parameters, "parameters")
            _require_like(result.inputs, graph.inputs, "inputs")
            _require_like(result.outputs, graph.outputs, "outputs")
            graph = result
        except Exception as error:
            message = f"The graph pass {name!r} failed on `{graph.name}`, and was skipped: {error!r}"
            warnings.warn(message, PluginWarning, stacklevel=2)
    return graph


def _require_like(new: Sequence[Tensor], old: Sequence[Tensor], what: str) -> None:
    if len(new) != len(old) or not all(
        a.dtype is b.dtype and compatible(a._shape, b._shape) for a, b in zip(new, old)
    ):
        raise ValueError(f"It changed the {what} from {list(old)} to {list(new)}.")


class _Rewritten(Graph):
    def capture(self, tensor: Tensor) -> Tensor:
        """Callers pass the inputs of the original, so what a rule brings in is a constant."""
        if isinstance(tensor, EagerTensor):
            if not tensor.dtype.is_numpy_compatible:
                raise ValueError("A rule cannot use a variable or another handle that the graph lacks.")
            return self.constant(tensor._storage, tensor.dtype)
        return super().capture(tensor)

    def twin_of(self, tensor: Tensor) -> Tensor:
        twin = self.placeholder(tensor.dtype, shape_or_handle(tensor), tensor.op.name)
        twin._known = tensor._known
        return twin


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """A copy of `graph`, and of the graphs in it, with the nodes replaced that `rule` has an answer for.

    `rule(node, inputs)` gets each node in order, with its inputs in the copy. It returns None to keep the
    node, or else the tensor or list of tensors that it has computed from `inputs`.
    """
    copy = _Rewritten(graph.name)
    copy.family = graph.family
    copy.parameters = [copy.twin_of(tensor) for tensor in graph.parameters]
    copy.captures = {
        key: (outside, copy.twin_of(inside)) for key, (outside, inside) in graph.captures.items()
    }
    twins = dict(zip(map(id, graph.inputs), copy.inputs))
    with copy.as_default():
        for node in graph.live_nodes():
            inputs = [twins[id(tensor)] for tensor in node.inputs]
            with override(source=node.source):
                answer = rule(node, inputs)
                if answer is None:
                    outputs = _copy_node(copy, node, inputs, rule)
                else:
                    outputs = [
                        *map(convert_to_tensor, answer if isinstance(answer, list | tuple) else [answer])
                    ]
            _require_like(outputs, node.outputs, f"outputs of {node.name}")
            for old, new in zip(node.outputs, outputs):
                if old.handle_data is None and answer is None:
                    new.set_shape(old._shape)
                twins[id(old)] = new
        copy.finish([twins[id(tensor)] for tensor in graph.outputs])
    return copy


def _copy_node(copy: Graph, node: Node, inputs: list[Tensor], rule: Rule) -> list[Tensor]:
    def rewritten(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(rewritten, value))
        return rewrite(value, rule) if isinstance(value, Graph) else value

    if node.op is Const:
        return [copy.constant(node.attrs["value"], node.attrs["dtype"], node.name)]
    return node.op.apply(inputs, {key: rewritten(value) for key, value in node.attrs.items()}, node.name)

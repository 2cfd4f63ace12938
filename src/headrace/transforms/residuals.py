"""The backward graph of a forward graph, and the values of the forward one that it needs: its residuals."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any

from headrace.core import dtypes
from headrace.core.graph import Const, Graph, Node, shape_or_handle
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.op import Op
from headrace.core.shape import Shape, is_static
from headrace.core.tensor import Handle, SymbolicTensor, Tensor
from headrace.ops import arithmetic, creation, lists, scatter, shapes, slicing
from headrace.transforms.backprop import DIFFERENTIABLE, Cotangent, add_cotangents, zeros_for


def copy_graph(graph: Graph) -> Graph:
    """The live part of a graph, with all its inputs as parameters. Graphs are shared, so we extend copies."""
    result = Graph(graph.name)
    result.effect, result._names = graph.effect, dict(graph._names)
    twins: dict[int, Tensor] = {}
    for node in [*(tensor.op for tensor in graph.inputs), *graph.live_nodes()]:
        twin = copy.copy(node)
        twin.graph, twin.attrs, twin.outputs = result, dict(node.attrs), []
        twin.inputs = [twins[id(tensor)] for tensor in node.inputs]
        for tensor in node.outputs:
            twins[id(tensor)] = output = add_output(twin, tensor.dtype, shape_or_handle(tensor))
            output._known = tensor._known
        result.nodes.append(twin)
    result.parameters = [twins[id(tensor)] for tensor in graph.inputs]
    result.outputs = [twins[id(tensor)] for tensor in graph.outputs]
    return result


def add_output(node: Node, dtype: dtypes.DType, shape: Shape | Handle) -> SymbolicTensor:
    """Give a node one more output. The tapes that recorded it share its list, and see that too."""
    output = SymbolicTensor(node, len(node.outputs), dtype, shape)
    node.outputs.append(output)
    return output


def carries_gradient(tensor: Tensor) -> bool:
    """Whether a tensor holds floats, itself or behind a handle."""
    held = tensor.handle_data
    if held is None:
        return tensor.dtype in DIFFERENTIABLE and tensor.dtype is not dtypes.resource
    return held.dtype in DIFFERENTIABLE


def output_sources(graph: Graph) -> list[set[int]]:
    """For each output, the positions of the inputs that a gradient might flow back to."""
    sources = {id(tensor): {slot} for slot, tensor in enumerate(graph.inputs) if carries_gradient(tensor)}
    for node in graph.nodes:
        for output, slots in zip(node.outputs, _operand_slots(node)):
            if carries_gradient(output):
                sources[id(output)] = set().union(*(sources.get(id(node.inputs[slot]), ()) for slot in slots))
    return [sources.get(id(tensor), set()) for tensor in graph.outputs]


def _operand_slots(node: Node) -> Sequence[Iterable[int]]:
    """For each output of a node, the positions of the operands that a gradient might flow back to."""
    if not node.op.differentiable or not node.inputs:
        return []
    if node.type not in ("PartitionedCall", "If", "Case"):
        return [range(len(node.inputs))] * len(node.outputs)
    first = len(node.inputs) - len(node.subgraphs[0].inputs)  # a branch does not get the selector
    by_output = zip(*map(output_sources, node.subgraphs))
    return [[first + slot for slot in set().union(*by_branch)] for by_branch in by_output]


def zeros_if_missing(cotangent: Cotangent, tensor: Tensor) -> Cotangent:
    """As in TensorFlow, an input that only feeds results without a cotangent gets zeros rather than None."""
    is_missing = cotangent is None and tensor.dtype is not dtypes.variant and carries_gradient(tensor)
    return zeros_for(tensor) if is_missing else cotangent


def position_of(tensor: Tensor, tensors: Sequence[Tensor]) -> int | None:
    """Where this very tensor first stands."""
    return next((index for index, each in enumerate(tensors) if each is tensor), None)


class BackwardGraph(Graph):
    """Takes cotangents. What it captures from the graph around it are the residuals."""

    def __init__(self, forward: Graph) -> None:
        super().__init__(f"{forward.name}_gradient", outer=forward)

    def cotangent_for(self, tensor: Tensor) -> Tensor:
        """Add a parameter for the cotangent of a forward tensor."""
        return self.parameter(*cotangent_type(tensor))

    def capture(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, SymbolicTensor) and tensor.graph is self.outer and tensor.op.op is Const:
            return self.constant(tensor.op.attrs["value"], tensor.dtype)
        return super().capture(tensor)

    def add(self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any], name: str | None) -> list[Any]:
        # Adding the gradient of reading one element would cost the whole list, on each turn of a loop.
        if op is arithmetic.AddN and len(inputs) == 2 and inputs[0].dtype is dtypes.variant:
            for total, term in (inputs, inputs[::-1]):
                writes = self._single_writes(term)
                if writes and not self._single_writes(total):
                    for _, index, item in (write.inputs for write in writes):
                        item = add_cotangents(lists.item_like(total, index, item), item)
                        total = lists.TensorListSetItem(total, index, item)
                    return [total]
        return super().add(op, inputs, attrs, name)

    def _single_writes(self, cotangent: Tensor) -> list[Node]:
        """If a list is a sum of single elements written into zeros, the nodes that write them."""
        writes, pending = [], [cotangent]
        while pending:
            node = getattr(pending.pop(), "op", None)
            if node is None or node.graph is not self:
                return []
            if node.op is arithmetic.AddN:
                pending += node.inputs
            elif node.op is lists.TensorListSetItem and node.inputs[0].op.op is creation.ZerosLike:
                writes.append(node)
            else:
                return []
        return writes

    def finish(self, outputs: Sequence[Tensor]) -> None:
        """Also forget the captures that nothing live uses, so that they do not become residuals."""
        super().finish(outputs)
        live = self.live_nodes()
        used = {id(tensor) for node in live for tensor in node.inputs} | set(map(id, self.outputs))
        self.captures = {key: pair for key, pair in self.captures.items() if id(pair[1]) in used}
        self.nodes = [*(tensor.op for tensor in self.inputs), *live]


def cotangent_type(tensor: Tensor) -> tuple[dtypes.DType, Shape | Handle]:
    """The dtype and static shape of a tensor's cotangent."""
    held = tensor.handle_data
    if tensor.dtype is dtypes.resource and held is not None:
        return held.dtype, held.shape
    return tensor.dtype, shape_or_handle(tensor)


def accumulate(total: Tensor, cotangent: Cotangent) -> Tensor:
    """A dense total plus a cotangent. One that is zero outside some rows or a slice touches only those."""
    if isinstance(cotangent, IndexedSlices):
        return scatter.TensorScatterAdd(total, shapes.expand_dims(cotangent.indices, -1), cotangent.values)
    pending = [cotangent]
    while pending:
        term = pending.pop()
        node = term.op if isinstance(term, SymbolicTensor) and term.graph is total.graph else None
        if node is not None and node.op is slicing.StridedSliceGrad:
            _, *bounds, part = node.inputs
            part = slicing.StridedSlice(total, *bounds, **node.attrs) + part
            total = slicing.TensorStridedSliceUpdate(total, *bounds, part, **node.attrs)
        elif node is not None and _adds_a_slice(node):
            pending += node.inputs
        else:
            total = add_cotangents(total, term)
    return total


def _adds_a_slice(node: Node) -> bool:
    """Whether a node is a sum of terms of its own shape, with the gradient of a slice among them."""
    while node.op is arithmetic.AddV2:
        shape = node.outputs[0]._shape
        if not is_static(shape) or any(term._shape != shape for term in node.inputs):
            return False
        if any(term.op.op is slicing.StridedSliceGrad for term in node.inputs):
            return True
        node = node.inputs[0].op
    return False

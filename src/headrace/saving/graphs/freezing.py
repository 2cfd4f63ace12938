"""Turns a concrete function's variables into constants, so that its graph alone is the model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.core import nest
from headrace.core.context import context, init_scope, override
from headrace.core.graph import Const, Graph, Node, shape_or_handle
from headrace.core.op import OPS, Effect
from headrace.core.storage import Cell
from headrace.core.tensor import Tensor
from headrace.function.concrete import ConcreteFunction
from headrace.function.tracing import FuncGraph
from headrace.ops import control_flow, gather, shapes
from headrace.saving.graphs import exporting

# While a graph is copied, a variable's handle stands as its cell.
Value = Tensor | Cell


def convert_variables_to_constants_v2(
    func: ConcreteFunction, lower_control_flow: bool = True, aggressive_inlining: bool = False
) -> ConcreteFunction:
    """A copy of `func` with calls inlined and each variable's present value as a constant.

    It returns a flat list of tensors. Loops and branches stay While and If, whatever `lower_control_flow` is.
    """
    if not isinstance(func, ConcreteFunction):
        raise TypeError(f"Only a concrete function can be frozen, not {func!r}. Use get_concrete_function.")
    graph = FuncGraph(func.graph.name)
    graph.structured_input_signature = func.structured_input_signature
    with init_scope(), graph.as_default(), override(name_scope=""):
        inputs: list[Value] = [graph.parameter(t.dtype, t._shape, t.op.name) for t in func.graph.parameters]
        inputs += map(_frozen, func.captured_inputs)
        results = _tensors(_copy(func.graph, inputs))
        graph.structured_outputs = [shapes.identity(tensor) for tensor in results]
        graph.finish(graph.structured_outputs)
    return ConcreteFunction(graph, func._declared, func._key)


def convert_variables_to_constants_v2_as_graph(
    func: ConcreteFunction, lower_control_flow: bool = True, aggressive_inlining: bool = False
) -> tuple[ConcreteFunction, Any]:
    """The frozen function, and its `GraphDef`."""
    frozen = convert_variables_to_constants_v2(func, lower_control_flow, aggressive_inlining)
    return frozen, exporting.graph_def(frozen.graph)


def _frozen(captured: Tensor) -> Value:
    assert context.graph is not None
    if captured.dtype.is_numpy_compatible:
        return context.graph.constant(captured._storage, captured.dtype)
    held = captured._storage[()]
    if not isinstance(held, Cell):
        raise ValueError(
            "The function uses a table or an iterator, which cannot be frozen. Use a SavedModel."
        )
    return held


def _tensors(values: Sequence[Value]) -> list[Tensor]:
    return [value for value in values if isinstance(value, Tensor)]


def _copy(graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    """Add `graph` to the current one."""
    values: dict[int, Value] = {id(inside): value for inside, value in zip(graph.inputs, inputs, strict=True)}
    constants: dict[int, Tensor] = {}
    results = {id(tensor.op) for tensor in graph.outputs}
    for node in graph.live_nodes():
        operands: list[Any] = [values[id(tensor)] for tensor in node.inputs]
        with override(source=node.source):
            if node.op is shapes.Identity and id(node) in results:
                outputs = operands  # only the frozen function's own results are called Identity
            else:
                outputs = _copy_node(node, operands, constants)
        values.update(zip(map(id, node.outputs), outputs, strict=True))
    return [values[id(tensor)] for tensor in graph.outputs]


def _copy_node(node: Node, operands: list[Any], constants: dict[int, Tensor]) -> list[Any]:
    graph = context.graph
    assert graph is not None
    if node.op is Const:
        return [graph.constant(node.attrs["value"], node.attrs["dtype"], node.name)]
    if node.op is control_flow.PartitionedCall:
        return _copy(node.attrs["f"], operands)
    if node.type == "_CustomGradient":
        return operands[: len(node.outputs)]
    if not any(isinstance(operand, Cell) for operand in operands):
        return node.op.apply(operands, node.attrs, node.name)
    if isinstance(node.op, control_flow.GraphOp):
        return _copy_control_flow(node, operands)
    if node.type in ("Identity", "IdentityN", "StopGradient"):
        return operands
    if node.type == "DisableCopyOnRead":
        return []
    cell, *rest = operands
    if node.effect is Effect.WRITES or node.type not in _READERS:
        raise ValueError(
            f"The op {node.type}, made at {node.source}, changes a variable or needs its handle, so the "
            "function cannot be frozen. Trace it for inference, with training=False."
        )
    if id(cell) not in constants:
        constants[id(cell)] = graph.constant(cell.read(), cell.handle_data.dtype, f"{node.name}/resource")
    return [_READERS[node.type](node, constants[id(cell)], *rest)]


def _gather(node: Node, value: Tensor, indices: Tensor) -> Tensor:
    batch_dims = node.attrs.get("batch_dims", 0)
    return gather.gather(value, indices, axis=batch_dims, batch_dims=batch_dims, name=node.name)


_READERS: dict[str, Any] = {
    "ReadVariableOp": lambda node, value: value,
    "ResourceGather": _gather,
    "ResourceGatherNd": lambda node, value, indices: gather.gather_nd(value, indices, name=node.name),
    "VariableShape": lambda node, value: OPS["Shape"](value, out_type=node.attrs["out_type"]),
}


def _copy_control_flow(node: Node, operands: list[Value]) -> list[Value]:
    """A loop or a branch whose graphs hold the constants, and no longer take or return the handles."""
    is_loop = node.op is control_flow.While
    passed = operands if is_loop else operands[1:]
    results: list[Value] = []

    def without_handles(graph: Graph) -> Graph:
        with Graph(graph.name).as_default() as copy:
            inputs = [
                value if isinstance(value, Cell) else copy.parameter(t.dtype, shape_or_handle(t), t.op.name)
                for t, value in zip(graph.inputs, passed)
            ]
            results[:] = _copy(graph, inputs)
            copy.finish(_tensors(results))
        return copy

    attrs = nest.map_structure(without_handles, node.attrs)
    outputs = iter(node.op.apply(_tensors(operands), attrs, node.name))
    return [value if isinstance(value, Cell) else next(outputs) for value in (passed if is_loop else results)]

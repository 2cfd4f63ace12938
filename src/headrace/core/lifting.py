"""Computes a variable's initial value once, now, even while a function is being traced."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from headrace.core.context import context, init_scope, override
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType
from headrace.core.graph import Graph, Placeholder
from headrace.core.static import static_value
from headrace.core.tensor import EagerTensor, SymbolicTensor, Tensor

# While an initializer runs outside the graph that asked for it: that graph, whose random seeds it uses.
lifted_from: ContextVar[Graph | None] = ContextVar("lifted_from", default=None)


def initial_tensor(value: Any, dtype: DType | None) -> EagerTensor:
    """`value`, or what it returns if it is callable, as an eager tensor."""
    with override(recorders=()):
        if callable(value):
            value = _call_outside_graphs(value)
        if isinstance(value, list | tuple):  # which may hold symbolic tensors
            value = convert_to_tensor(value, dtype)
    with init_scope():
        return _evaluate(convert_to_tensor(value, dtype))


def _call_outside_graphs(function: Any) -> Any:
    token = lifted_from.set(context.graph)
    try:
        with init_scope():
            return function()
    except TypeError as error:
        if context.graph is None or "is out of scope" not in str(error):
            raise
    finally:
        lifted_from.reset(token)
    return function()  # It uses tensors of the graph, so it has to be traced.


def _evaluate(wanted: Tensor) -> EagerTensor:
    """Run just the nodes that `wanted` depends on, in whichever graphs they are."""
    values: dict[int, Any] = {}
    pending = [wanted]
    while pending:
        tensor = pending.pop()
        if id(tensor) in values:
            continue
        if not isinstance(tensor, SymbolicTensor):
            values[id(tensor)] = tensor
            continue
        if (known := static_value(tensor)) is not None:
            values[id(tensor)] = EagerTensor(known, tensor.dtype)
            continue
        node = tensor.op
        sources = [_fed_by(tensor)] if node.op is Placeholder else node.inputs
        if missing := [source for source in sources if id(source) not in values]:
            pending += [tensor, *reversed(missing)]
            continue
        results = [values[id(source)] for source in sources]
        if node.op is not Placeholder:
            with override(source=node.source):
                results = node.op.apply(results, node.attrs)
        values.update(zip(map(id, node.outputs), results, strict=True))
    return values[id(wanted)]


def _fed_by(placeholder: SymbolicTensor) -> Tensor:
    graph = placeholder.graph
    for outside, inside in graph.captures.values():
        if inside is placeholder:
            return outside
    argument = getattr(graph, "argument_values", {}).get(id(placeholder))
    if argument is None:
        raise ValueError(
            f"The initial value of this tf.Variable depends on {placeholder!r}, which has no value until "
            f"`{graph.name}` runs. Start the variable from a constant and assign to it afterwards."
        )
    return argument

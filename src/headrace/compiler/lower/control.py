"""Lowerings of calls, branches, assertions and variables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.compiler.lower.layout import Layout
from headrace.compiler.lower.memory import Variable
from headrace.compiler.lower.rules import special_lowering
from headrace.compiler.lower.shaped import Shaped
from headrace.compiler.lower.specialize import Specializer
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType
from headrace.core.errors import NotKnown
from headrace.core.graph import Graph
from headrace.core.tensor import Tensor
from headrace.ops import assertions, control_flow


@special_lowering("Identity", "StopGradient")
def _identity(lower: Specializer, x: Tensor) -> Tensor:
    return x


@special_lowering("PartitionedCall")
def _call(lower: Specializer, *operands: Tensor, f: Graph) -> list[Tensor]:
    return lower.inline(f, operands)


def _variable(lower: Specializer, handle: Tensor, dtype: DType) -> Variable:
    held = lower.held(handle)
    if not isinstance(held, Variable) or held.dtype is not dtype:
        raise NotKnown("the variable is not a numeric one of fixed shape")
    return held


@special_lowering("ReadVariableOp")
def _read(lower: Specializer, handle: Tensor, dtype: DType) -> Tensor:
    variable = _variable(lower, handle, dtype)
    return lower.tensor(Shaped(lower.ir, lower.memory.read(variable), variable.shape))


@special_lowering("AssignVariableOp")
def _assign(lower: Specializer, handle: Tensor, value: Tensor, validate_shape: bool) -> None:
    variable, array = _variable(lower, handle, value.dtype), lower.array(value)
    if array.shape != variable.shape:
        raise NotKnown("the value does not fit the variable")
    lower.memory.write(variable, array.value)


@special_lowering("Assert")
def _assert(lower: Specializer, condition: Tensor, *data: Tensor, **attrs: Any) -> None:
    holds = truth(lower, condition)
    lower.host.raise_if(
        holds.apply("not"), [condition, *data], lambda tensors: assertions.Assert.run(tensors, attrs)
    )


def truth(lower: Specializer, condition: Tensor) -> Shaped:
    """A condition as one native boolean."""
    held = lower.held(condition)
    if isinstance(held, Shaped) and held.size == 1:
        return held.cast(dtypes.bool_).reshape(())
    reason = "Python holds the condition"
    (flag,) = lower.host.call(lower.host.raising(_truth_on_host), [condition], [(dtypes.bool_, ())], reason)
    return lower.array(flag)


def _truth_on_host(tensors: list[Tensor]) -> list[Tensor]:
    return [convert_to_tensor(control_flow.is_true(tensors[0]))]


@special_lowering("If")
def _if(
    lower: Specializer, condition: Tensor, *operands: Tensor, then_branch: Graph, else_branch: Graph
) -> Any:
    return _choose(lower, [truth(lower, condition)], [then_branch, else_branch], operands)


@special_lowering("Case")
def _case(lower: Specializer, index: Tensor, *operands: Tensor, branches: Sequence[Graph]) -> Any:
    chosen = lower.array(index)
    if chosen.shape:
        raise NotKnown("the index is not a scalar")
    return _choose(
        lower, [chosen.apply("eq", number) for number in range(len(branches) - 1)], branches, operands
    )


def _choose(
    lower: Specializer, conditions: Sequence[Shaped], graphs: Sequence[Graph], operands: Sequence[Tensor]
) -> list[Any]:
    """Run the graph of the first true condition, or else the last."""
    if not conditions or conditions[0].value.uniform:
        return lower.inline(graphs[0], operands)
    if conditions[0].value.uniform is not None:
        return _choose(lower, conditions[1:], graphs[1:], operands)

    groups, memories, results = (graphs[:1], graphs[1:]), [], []
    for remaining, group in zip(((), conditions[1:]), groups, strict=True):
        with lower.nested(is_loop=False) as memory:
            memories.append(memory)
            results.append(_choose(lower, remaining, group, operands))
    outputs, layouts = list(results[0]), {}
    for position in range(len(outputs)):
        # A FakeParam stands for a value that only the other side makes, and is never read.
        real = [
            side[position]
            for side, group in zip(results, groups, strict=True)
            if not _is_fake(group, position)
        ]
        if len(real) < 2 or real[0] is not real[1] or not any(real[0] is operand for operand in operands):
            real = real or [outputs[position]]
            layouts[position] = Layout.of(lower, real[0]).join(Layout.of(lower, real[-1]))
    for memory, side, group in zip(memories, results, groups, strict=True):
        with lower.resumed(memory):
            memory.block.results = [
                layout.undefined(lower)
                if _is_fake(group, at) and not layout.is_boxed
                else layout.pack(lower, side[at])
                for at, layout in layouts.items()
            ]
    node = lower.ir.node("branch", (conditions[0].value,), tuple(memory.block for memory in memories))
    if any(memory.block.effects for memory in memories):
        lower.memory.happen(node, memories[0].writes | memories[1].writes)
    for number, (position, layout) in enumerate(layouts.items()):
        traced = control_flow.common_shape([graph.outputs[position] for graph in graphs])
        outputs[position] = layout.receive(lower, "result", (node,), number, traced)
    return outputs


def _is_fake(graphs: Sequence[Graph], position: int) -> bool:
    return all(graph.outputs[position].op.op is control_flow.FakeParam for graph in graphs)

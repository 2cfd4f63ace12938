"""The gradient of While: a second loop, which walks back over lists that the first one fills."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from headrace.core import dtypes
from headrace.core.context import context
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Graph, Node, shape_or_handle
from headrace.core.op import Call, Effect
from headrace.core.static import static_value
from headrace.core.tensor import SymbolicTensor, Tensor
from headrace.ops import arithmetic, lists, variables
from headrace.ops.control_flow import PartitionedCall, While, add_loop
from headrace.transforms.backprop import Cotangent, graph_gradients, variable_of, zeros_for
from headrace.transforms.residuals import (
    BackwardGraph,
    accumulate,
    add_output,
    carries_gradient,
    copy_graph,
    cotangent_type,
    output_sources,
    position_of,
    zeros_if_missing,
)

# Ops that only pick from their inputs, so that running them again is cheaper than keeping their results.
_PICKS = frozenset({"TensorListGetItem", "StridedSlice", "GatherV2", "Identity", "Reshape", "ExpandDims"})
_RESIZES = "resize_if_index_out_of_bounds"


class _ForwardLoop:
    """A While node, with graphs of its own that can be made to keep what the backward loop needs."""

    def __init__(self, call: Call) -> None:
        self.node: Node = call.outputs[0].op
        self.operands = call.inputs
        self.cond, self.body = (copy_graph(self.node.attrs[name]) for name in ("cond", "body"))
        self.node.attrs.update(cond=self.cond, body=self.body)
        slots = range(len(self.operands))
        self.invariants = {slot for slot in slots if self._is_invariant(slot)}
        self.counters = [slot for slot in slots if self._is_counter(slot)]
        self._written = _written_variables([self.cond, self.body])

    def _is_invariant(self, slot: int) -> bool:
        result = self.body.outputs[slot]
        while result.op.type == "Identity":
            result = result.op.inputs[0]
        return result is self.body.parameters[slot]

    def _is_counter(self, slot: int) -> bool:
        """Whether a loop variable is the number of iterations done."""
        count, step = self.body.parameters[slot], self.body.outputs[slot].op
        if count.dtype is not dtypes.int32 or count._shape != () or step.op is not arithmetic.AddV2:
            return False
        start, stride = static_value(self.node.inputs[slot]), static_value(step.inputs[1])
        return bool(step.inputs[0] is count and start == 0 and stride == 1)

    def growing_writes(self, slot: int) -> list[Node]:
        """The writes that may lengthen a list, if the body uses the list's elements for nothing else."""
        uses = Counter(map(id, self.body.outputs))
        for node in self.body.nodes:
            uses.update(map(id, node.inputs) if node.op is not lists.TensorListLength else ())
        result, writes = self.body.outputs[slot], []
        while uses[id(result)] == 1 and (result.op.type == "Identity" or result.op.attrs.get(_RESIZES)):
            writes += [result.op] if result.op.type != "Identity" else []
            result = result.op.inputs[0]
        return writes if result is self.body.parameters[slot] and uses[id(result)] == 1 else []

    def typical(self, slot: int) -> Tensor:
        """The tensor whose static shape holds for a loop variable in every iteration."""
        result = self.body.outputs[slot]
        return result if result.dtype is dtypes.variant else self.body.parameters[slot]

    @contextlib.contextmanager
    def _placing(self, offset: int) -> Iterator[None]:
        """Put the ops of a block just before the loop (0) or just after it (1)."""
        nodes = self.node.graph.nodes
        count = len(nodes)
        with self.node.graph.as_default():
            yield
        added, place = nodes[count:], nodes.index(self.node) + offset
        del nodes[count:]
        nodes[place:place] = added

    def _add_variable(self, initial: Tensor) -> Tensor:
        """Add a loop variable, and return the body's parameter for it. The caller adds the body's output."""
        shape = shape_or_handle(initial)
        self.node.inputs.append(initial)
        add_output(self.node, initial.dtype, shape)
        self.cond.parameter(initial.dtype, shape)
        return self.body.parameter(initial.dtype, shape)

    def count(self) -> Tensor:
        """The number of iterations that ran."""
        if not self.counters:
            with self._placing(0):
                zero = convert_to_tensor(0)
            self.counters.append(len(self.node.inputs))
            with self.body.as_default():
                self.body.outputs.append(self._add_variable(zero) + 1)
        return self.node.outputs[self.counters[0]]

    def history(self, tensor: Tensor) -> Tensor:
        """The list of the values that a tensor of the body had."""
        for slot, (initial, result) in enumerate(zip(self.node.inputs, self.body.outputs)):
            if initial.op.op is lists.EmptyTensorList and result.op.op is lists.TensorListPushBack:
                earlier, pushed = result.op.inputs
                if earlier is self.body.parameters[slot] and pushed is tensor:
                    return self.node.outputs[slot]
        with self._placing(0):
            empty = lists.EmptyTensorList(lists.encode_shape(tensor._shape), -1, element_dtype=tensor.dtype)
        with self.body.as_default():
            self.body.outputs.append(lists.TensorListPushBack(self._add_variable(empty), tensor))
        return self.node.outputs[-1]

    def steady_read(self, node: Node) -> int | None:
        """The slot of the variable that a node reads, if the loop never assigns it."""
        if node.op is not variables.ReadVariableOp or None in self._written:
            return None
        variable, slot = variable_of(node.inputs[0]), position_of(node.inputs[0], self.body.parameters)
        is_written = bool(self._written) if variable is None else id(variable) in self._written
        return slot if slot in self.invariants and not is_written else None

    def value_during_loop(self, slot: int, attrs: dict[str, Any]) -> Tensor:
        """A variable's value, read right after the loop, as it may be assigned before the backward one."""
        handle, nodes = self.node.inputs[slot], self.node.graph.nodes
        value = None
        for node in nodes[nodes.index(self.node) + 1 :]:
            if node.op is not variables.ReadVariableOp:
                break
            value = node.outputs[0] if node.inputs[0] is handle else value
        if value is None:
            with self._placing(1):
                value = variables.ReadVariableOp(handle, **attrs)
        for recorder in context.recorders:
            if not recorder.watches(value):  # type: ignore[attr-defined]
                recorder.record(variables.ReadVariableOp, [self.operands[slot]], value.op.outputs, attrs)
        return value


def _written_variables(graphs: Sequence[Graph]) -> set[int | None]:
    """The ids of the variables that graphs may assign. None stands for any."""
    written: set[int | None] = set()
    for node in (node for graph in graphs for node in graph.nodes):
        if node.subgraphs:
            written |= _written_variables(node.subgraphs)
        elif node.op.effect is Effect.WRITES:
            owners = [variable_of(t) for t in node.inputs if t.dtype is dtypes.resource and t.handle_data]
            written |= {None if owner is None else id(owner) for owner in owners}
            written |= {None} if node.op.on_tensors else set()
    return written


class _Residuals:
    """Gives the backward body the forward body's values. Only those that cannot be had again are kept."""

    def __init__(self, loop: _ForwardLoop, wanted: Sequence[Tensor]) -> None:
        self.loop, self.wanted = loop, wanted
        parameters = loop.body.parameters
        self.counters = {id(parameters[slot]) for slot in loop.counters}
        self.outside = {id(parameters[slot]): loop.operands[slot] for slot in loop.invariants}
        self.repeated: list[Node] = []
        repeatable = self._repeatable()
        needed = set(map(id, wanted))
        for node in reversed(loop.body.nodes):
            if needed.isdisjoint(map(id, node.outputs)) or node not in repeatable:
                continue
            slot = loop.steady_read(node)
            if slot is None:
                self.repeated.insert(0, node)
                needed.update(map(id, node.inputs))
            else:
                self.outside[id(node.outputs[0])] = loop.value_during_loop(slot, node.attrs)
        self.kept = [
            (tensor, loop.history(tensor))
            for tensor in wanted
            if isinstance(tensor, SymbolicTensor)
            and not (tensor.op in repeatable or id(tensor) in self.outside or id(tensor) in self.counters)
        ]

    def _repeatable(self) -> set[Node]:
        """The nodes whose results never change, and the cheap ones that also depend on the counter."""
        steady, counted, nodes = set(self.outside), set(self.counters), set()
        for node in self.loop.body.nodes:
            changing = [id(tensor) for tensor in node.inputs if id(tensor) not in steady]
            is_pure = node.effect is Effect.NONE and not node.op.on_tensors and node.type != "Placeholder"
            is_cheap = node.type in _PICKS or not any(map(carries_gradient, node.outputs))
            if (is_pure and not changing) or self.loop.steady_read(node) is not None:
                steady.update(map(id, node.outputs))
            elif is_pure and is_cheap and counted.issuperset(changing):
                counted.update(map(id, node.outputs))
            else:
                continue
            nodes.add(node)
        return nodes

    def at(self, iteration: Tensor) -> list[Tensor]:
        """The wanted tensors as they were in one iteration."""
        values = self.outside | dict.fromkeys(self.counters, iteration)
        for tensor, history in self.kept:
            item = lists.TensorListGetItem(
                history, iteration, lists.encode_shape(tensor._shape), element_dtype=tensor.dtype
            )
            values[id(tensor)], item.handle_data = item, tensor.handle_data
        for node in self.repeated:
            results = node.op.apply([values[id(tensor)] for tensor in node.inputs], node.attrs)
            values.update(zip(map(id, node.outputs), results))
        return [values.get(id(tensor), tensor) for tensor in self.wanted]


def _slots_between(body: Graph, starts: set[int], ends: set[int]) -> set[int]:
    """The loop variables on a differentiable path, over any number of iterations, from `starts` to `ends`."""
    edges = [(start, end) for end, sources in enumerate(output_sources(body)) for start in sources]
    return _closure(starts, edges) & _closure(ends, [(end, start) for start, end in edges])


def _closure(slots: set[int], edges: Sequence[tuple[int, int]]) -> set[int]:
    while more := {end for start, end in edges if start in slots} - slots:
        slots = slots | more
    return slots


@contextlib.contextmanager
def _without_resizing(writes: Sequence[Node]) -> Iterator[None]:
    for node in writes:
        node.attrs[_RESIZES] = False
    try:
        yield
    finally:
        for node in writes:
            node.attrs[_RESIZES] = True


def _backward_body(loop: _ForwardLoop, carried: list[int], summed: list[int]) -> tuple[Graph, list[int]]:
    """One step back, on the cotangents of `carried` and the totals of those of `summed` that get any."""
    body = loop.body
    backward = BackwardGraph(body)
    with backward.as_default():
        incoming = [backward.cotangent_for(loop.typical(slot)) for slot in carried]
        sources = [body.parameters[slot] for slot in carried + summed]
        found = graph_gradients(body, [body.outputs[slot] for slot in carried], incoming, sources)
        results = [
            zeros_for(source) if cotangent is None else convert_to_tensor(cotangent)
            for source, cotangent in zip(sources[: len(carried)], found)
        ]
        slots = carried[:]
        for slot, cotangent in zip(summed, found[len(carried) :]):
            if cotangent is not None:
                results.append(accumulate(backward.cotangent_for(body.parameters[slot]), cotangent))
                slots.append(slot)
        backward.finish(results)
    return backward, slots


@While.gradient
def _while_gradient(call: Call, *cotangents: Cotangent) -> list[Cotangent]:
    found = _run_backward(call, cotangents)
    return [
        zeros_if_missing(each, t) if needed else None
        for each, t, needed in zip(found, call.inputs, call.needs)
    ]


def _run_backward(call: Call, cotangents: Sequence[Cotangent]) -> list[Cotangent]:
    loop = _ForwardLoop(call)
    starts = {slot for slot, needed in enumerate(call.needs) if needed}
    ends = {slot for slot, cotangent in enumerate(cotangents) if cotangent is not None}
    active = _slots_between(loop.body, starts, ends)
    carried = sorted(active - loop.invariants)
    results = [cotangent if slot in loop.invariants else None for slot, cotangent in enumerate(cotangents)]
    if not carried:
        return results
    # A cotangent that keeps its length during the loop stays in native code, so it is cut once, afterwards.
    growing = {
        slot: loop.growing_writes(slot) for slot in carried if loop.typical(slot).dtype is dtypes.variant
    }
    with _without_resizing([node for writes in growing.values() for node in writes]):
        backward, slots = _backward_body(loop, carried, sorted(active & loop.invariants))
    count = loop.count()
    residuals = _Residuals(loop, backward.captured)
    primals = [call.inputs[slot] if slot in loop.invariants else call.outputs[slot] for slot in slots]
    initial = [
        zeros_for(t) if cotangents[slot] is None else cotangents[slot] for slot, t in zip(slots, primals)
    ]
    last = count - 1

    def step(values: list[Tensor]) -> list[Tensor]:
        done, *incoming = values
        return [done + 1, *PartitionedCall(*incoming, *residuals.at(last - done), f=backward)]

    static_shapes = [(), *(cotangent_type(loop.typical(slot))[1] for slot in slots)]
    final = add_loop(
        lambda v: v[0] < count, step, [convert_to_tensor(0), *initial], static_shapes, "while_grad"
    )
    for slot, cotangent in zip(slots, final[1:]):
        if growing.get(slot):
            cotangent = lists.TensorListResize(cotangent, lists.TensorListLength(call.inputs[slot]))
        results[slot] = cotangent
    return results


_while_gradient.accepts_none = True  # type: ignore[attr-defined]
